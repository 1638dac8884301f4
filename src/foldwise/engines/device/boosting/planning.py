"""Kernels of one block, in which one thread runs the CPU's planner and lists the jobs of the kernel after it."""

from functools import partial

import numpy as np

from foldwise.engines.device.boosting.state import DevicePartition, Jobs, add_job
from foldwise.engines.device.launching import FEW_THREADS, THREADS, DeviceKernel, cuda
from foldwise.engines.device.porting import portable
from foldwise.engines.trees.boosting import frontier as plans
from foldwise.engines.trees.boosting import gradients, leaves, quantization
from foldwise.engines.trees.boosting.state import Frontier, GroupedTable, RowData

_sum_losses = portable(gradients.sum_losses)
_sum_runs = portable(quantization.sum_runs)
_start_tree = portable(plans.start_tree)
_plan_histograms = portable(plans.plan_histograms)
_choose_splits = portable(plans.choose_splits)
_plan_splits = portable(plans.plan_splits)
_set_leaf_values = portable(leaves.set_leaf_values)


@DeviceKernel
def sum_losses(run_losses: np.ndarray, losses: np.ndarray) -> None:
    _sum_losses(run_losses, cuda.threadIdx.x, THREADS, losses[cuda.threadIdx.x])


@DeviceKernel
def start_tree(params: np.ndarray, progress: np.ndarray, data: RowData, frontier: Frontier, ranges: np.ndarray) -> None:
    folded, thread = cuda.shared.array((THREADS, 3), np.float64), cuda.threadIdx.x
    gradient, hessian, largest = _sum_runs(data.run_sums[progress[0].output], thread, THREADS)
    folded[thread, 0], folded[thread, 1], folded[thread, 2] = gradient, hessian, largest
    cuda.syncthreads()
    if thread == 0:
        _start_tree(params[0], progress[0], frontier, folded, len(data.raw))
        ranges[0, 0, 0] = ranges[0, 0, 1] = 0
        ranges[0, 0, 2] = ranges[0, 0, 3] = params[0].rows


@DeviceKernel
def plan_histograms(
    params: np.ndarray,
    progress: np.ndarray,
    table: GroupedTable,
    frontier: Frontier,
    ranges: np.ndarray,
    jobs: Jobs,
    slots: np.ndarray,
) -> None:
    if cuda.threadIdx.x == 0:
        _plan_histograms(params[0], progress[0], table, frontier, ranges)
        jobs.length[0] = 0
        for index in range(progress[0].batch):
            add_job(jobs, frontier.nodes, ranges, frontier.batch[index].smaller, 0)
    cuda.syncthreads()
    for index in range(progress[0].batch):
        sums = slots[frontier.nodes[frontier.batch[index].smaller].slot]
        for cell in range(cuda.threadIdx.x, len(sums), THREADS):
            sums[cell] = 0


@partial(DeviceKernel, threads=FEW_THREADS)
def plan_splits(
    params: np.ndarray,
    progress: np.ndarray,
    table: GroupedTable,
    frontier: Frontier,
    ranges: np.ndarray,
    jobs: Jobs,
    candidates: np.ndarray,
) -> None:
    """Children start empty at either end of their parent's range, and the partition grows them until they meet."""
    if cuda.threadIdx.x:
        return
    _choose_splits(params[0], progress[0], frontier, candidates)
    _plan_splits(params[0], progress[0], table, frontier)
    jobs.length[0] = 0
    for index in range(progress[0].batch):
        parent = frontier.batch[index].parent
        for is_out_of_bag in range(2 if parent >= 0 else 0):
            add_job(jobs, frontier.nodes, ranges, parent, is_out_of_bag)
            for side in range(2):
                child, end = frontier.nodes[parent].child + side, ranges[0, parent, 2 * is_out_of_bag + side]
                ranges[0, child, 2 * is_out_of_bag] = ranges[0, child, 2 * is_out_of_bag + 1] = end


@DeviceKernel
def list_leaves(progress: np.ndarray, nodes: np.ndarray, rows: DevicePartition, jobs: Jobs) -> None:
    if cuda.threadIdx.x:
        return
    jobs.length[0] = 0
    for node in range(progress[0].nodes):
        rows.leaf_sums[0, node, 0] = rows.leaf_sums[0, node, 1] = 0
        for is_out_of_bag in range(0 if nodes[node].child else 2):
            add_job(jobs, nodes, rows.ranges, node, is_out_of_bag)


@DeviceKernel
def set_leaf_values(params: np.ndarray, progress: np.ndarray, nodes: np.ndarray, leaf_sums: np.ndarray) -> None:
    if cuda.threadIdx.x == 0:
        _set_leaf_values(params[0], progress[0], nodes, leaf_sums)
