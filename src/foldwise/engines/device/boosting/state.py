"""What a fit keeps on the device, and the jobs that blocks share. `engines.trees.boosting.state` defines the terms."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from foldwise.engines.device import SIMULATED
from foldwise.engines.device.binning import count_below
from foldwise.engines.device.launching import THREADS, device_function
from foldwise.engines.device.memory import to_device, zeros
from foldwise.engines.trees import heap
from foldwise.engines.trees.boosting import BoostingSettings
from foldwise.engines.trees.boosting import state as layout
from foldwise.engines.trees.boosting.parallelism import BY_ROWS, Parallelism
from foldwise.engines.trees.boosting.settings import BoostingProblem, make_params
from foldwise.engines.trees.boosting.state import LANES
from foldwise.engines.trees.boosting.workspace import group_columns, row_data
from foldwise.models.trees.nodes import record

# The nodes that one cycle of launches can split: a whole level, down to this many.
MAX_BATCH = 1024
HISTOGRAM_BYTES = 1 << 30
# A node's in-bag or out-of-bag rows, which are in `order[side]` from `start`.
JOB = record(node="i8", is_out_of_bag="i8", side="i8", start="i8")
# Fewer rows would not repay clearing and flushing a block's histogram.
_LEAST_SHARE = 8 if SIMULATED else 2048


class Jobs(NamedTuple):
    """The rows that the next kernel works on. Blocks take equal shares of them, whatever the nodes' sizes."""

    length: np.ndarray  # (1,) int64
    parts: np.ndarray  # JOB
    ends: np.ndarray  # int64: 0, then the running total of their rows


class DevicePartition(NamedTuple):
    order: np.ndarray  # (2, rows) int32: a node's rows are in the half that its depth's parity names
    ranges: np.ndarray  # (1, nodes, 4) int64, as on the CPU
    packed: np.ndarray  # (padded rows,) int64: each row's packed sums for this tree
    leaf_sums: np.ndarray  # (1, nodes, 2) int64


class DeviceState(NamedTuple):
    params: np.ndarray
    progress: np.ndarray
    table: layout.GroupedTable  # its `words` are (padded rows, groups) int64
    data: layout.RowData
    rows: DevicePartition
    jobs: Jobs
    frontier: layout.Frontier
    slots: np.ndarray
    candidates: np.ndarray  # (groups, batch size, 2) SPLIT
    losses: np.ndarray  # (THREADS, 2) float64: parts of the training and the validation loss


def allocate(problem: BoostingProblem, settings: BoostingSettings, with_loss: bool) -> DeviceState:
    table, rows = problem.table, len(problem.y)
    columns, padded = table.columns.shape
    params = make_params(problem, settings, Parallelism(BY_ROWS, 1), problem.stats())
    grouped = group_columns(replace(table, columns=np.zeros((columns, 0), np.uint8)), settings, 1, 1)
    param, groups, size = params[0], len(grouped.groups), int(grouped.groups["bins"].sum()) * LANES
    leaves, affordable = int(param["max_leaves"]), HISTOGRAM_BYTES // (size * 8)
    batch = 1 if param["leaf_limit_binds"] else max(1, min(MAX_BATCH, -(-leaves // 2), affordable // 4))
    slots = max(2 * batch + 1, min(leaves, 8 * MAX_BATCH, affordable))
    param["batch_size"], param["slots"], param["with_loss"] = batch, slots, with_loss
    frontier = layout.Frontier(
        zeros(2 * leaves, layout.NODE),
        zeros(batch, layout.ENTRY),
        np.tile((grouped.lane_columns >= 0).ravel().astype(np.uint8), (batch, 2, 1)),
        zeros(leaves, heap.ENTRY),
        *(zeros(count, np.int32) for count in (slots, slots, columns)),
    )
    plan = DeviceState(
        params,
        zeros(1, layout.PROGRESS),
        grouped._replace(columns=np.empty(0), words=zeros((padded, groups), np.int64)),
        row_data(problem, zeros),
        DevicePartition(
            zeros((2, rows), np.int32),
            zeros((1, 2 * leaves, 4), np.int64),
            zeros(padded, np.int64),
            zeros((1, 2 * leaves, 2), np.int64),
        ),
        Jobs(zeros(1, np.int64), zeros(2 * leaves, JOB), zeros(2 * leaves + 1, np.int64)),
        frontier,
        zeros((slots, size), np.int64),
        zeros((groups, batch, 2), layout.SPLIT),
        zeros((THREADS, 2), np.float64),
    )
    state = to_device(plan, "Boosting")
    return state._replace(table=state.table._replace(columns=table.columns))


@device_function
def add_job(jobs: Jobs, nodes: np.ndarray, ranges: np.ndarray, node: int, is_out_of_bag: int) -> None:
    start, stop, count = ranges[0, node, 2 * is_out_of_bag], ranges[0, node, 2 * is_out_of_bag + 1], jobs.length[0]
    if start < stop:
        job = jobs.parts[count]
        job.node, job.is_out_of_bag, job.side, job.start = node, is_out_of_bag, nodes[node].depth & 1, start
        jobs.ends[count + 1] = jobs.ends[count] + stop - start
        jobs.length[0] = count + 1


@device_function
def share_of(jobs: Jobs, block: int, blocks: int) -> tuple[int, int, int, int]:
    """The first and the stop of a block's jobs, and of its rows among those of all the jobs."""
    ends, total = jobs.ends[: jobs.length[0] + 1], jobs.ends[jobs.length[0]]
    size = max((total + blocks - 1) // blocks, _LEAST_SHARE)
    low, high = min(block * size, total), min(block * size + size, total)
    return count_below(ends, low + 1) - 1, count_below(ends, high), low, high


@device_function
def piece_of(jobs: Jobs, index: int, low: int, high: int) -> tuple[int, int]:
    """Where in `order` a share's rows of one job are."""
    shift = jobs.parts[index].start - jobs.ends[index]
    return max(low, jobs.ends[index]) + shift, min(high, jobs.ends[index + 1]) + shift
