"""Kernels of one block, in which one thread runs the CPU's planner and lists the jobs of the kernel after it."""

from functools import partial
from typing import Any

import numpy as np

from foldwise.engines.device.boosting.jobs import add_job
from foldwise.engines.device.boosting.state import Jobs, Rows
from foldwise.engines.device.launching import FEW_THREADS, THREADS, Kernel, cuda
from foldwise.engines.device.porting import portable
from foldwise.engines.trees.boosting import frontier as plans
from foldwise.engines.trees.boosting import grower, leaves
from foldwise.engines.trees.boosting.state import Frontier, Objective, Table
from foldwise.runtime.randomness import derive

_set_scales = portable(grower._set_scales)
_start_tree = portable(plans.start_tree)
_plan_histograms = portable(plans.plan_histograms)
_accept_offers = portable(plans.accept_offers)
_plan_splits = portable(plans.plan_splits)
_set_values = portable(leaves.set_values)


@portable
def _name_tree(rules: Any, progress: Any, outputs: int) -> int:
    """Set its key, and give its place in the model."""
    progress.key = derive(derive(rules.seed, progress.round), progress.output)
    return progress.round * outputs + progress.output


@Kernel
def sum_losses(run_losses: Any, losses: Any) -> None:
    thread, training, watched = cuda.threadIdx.x, 0.0, 0.0
    for run in range(thread, len(run_losses), THREADS):
        training += run_losses[run, 0]
        watched += run_losses[run, 1]
    losses[thread, 0], losses[thread, 1] = training, watched


@Kernel
def start_tree(rules: Any, progress: Any, objective: Objective, frontier: Frontier, ranges: Any) -> None:
    folded = cuda.shared.array((THREADS, 3), np.float64)
    thread, run_sums = cuda.threadIdx.x, objective.run_sums[progress[0].output]
    gradient = hessian = largest = 0.0
    for run in range(thread, len(run_sums), THREADS):
        gradient += run_sums[run, 0]
        hessian += run_sums[run, 1]
        largest = max(largest, run_sums[run, 2])
    folded[thread, 0], folded[thread, 1], folded[thread, 2] = gradient, hessian, largest
    cuda.syncthreads()
    if thread == 0:
        _set_scales(rules[0], progress[0], folded)
        _start_tree(rules[0], progress[0], frontier, _name_tree(rules[0], progress[0], len(objective.raw)))
        ranges[0, 0, 0] = ranges[0, 0, 1] = 0
        ranges[0, 0, 2] = ranges[0, 0, 3] = rules[0].rows


@Kernel
def plan_histograms(
    rules: Any, progress: Any, table: Table, frontier: Frontier, ranges: Any, jobs: Jobs, slots: Any
) -> None:
    if cuda.threadIdx.x == 0:
        _plan_histograms(rules[0], progress[0], table, frontier, ranges)
        jobs.count[0] = 0
        for index in range(progress[0].batch):
            add_job(jobs, frontier.nodes, ranges, frontier.batch[index].built, 0)
    cuda.syncthreads()
    for index in range(progress[0].batch):
        sums = slots[frontier.nodes[frontier.batch[index].built].slot]
        for cell in range(cuda.threadIdx.x, len(sums), THREADS):
            sums[cell] = 0


@partial(Kernel, threads=FEW_THREADS)
def plan_splits(
    rules: Any, progress: Any, table: Table, frontier: Frontier, ranges: Any, jobs: Jobs, offers: Any
) -> None:
    """Children start empty at either end of their parent's range, and the partition grows them until they meet."""
    if cuda.threadIdx.x:
        return
    _accept_offers(rules[0], progress[0], frontier, offers)
    _plan_splits(rules[0], progress[0], table, frontier)
    jobs.count[0] = 0
    for index in range(progress[0].batch):
        parent = frontier.batch[index].parent
        for is_passenger in range(2 if parent >= 0 else 0):
            add_job(jobs, frontier.nodes, ranges, parent, is_passenger)
            for side in range(2):
                child, end = frontier.nodes[parent].child + side, ranges[0, parent, 2 * is_passenger + side]
                ranges[0, child, 2 * is_passenger] = ranges[0, child, 2 * is_passenger + 1] = end


@Kernel
def list_leaves(progress: Any, nodes: Any, rows: Rows, jobs: Jobs) -> None:
    if cuda.threadIdx.x:
        return
    jobs.count[0] = 0
    for node in range(progress[0].nodes):
        rows.leaf_sums[0, node, 0] = rows.leaf_sums[0, node, 1] = 0
        for is_passenger in range(0 if nodes[node].child else 2):
            add_job(jobs, nodes, rows.ranges, node, is_passenger)


@Kernel
def set_values(rules: Any, progress: Any, nodes: Any, leaf_sums: Any) -> None:
    if cuda.threadIdx.x == 0:
        _set_values(rules[0], progress[0], nodes, leaf_sums)
