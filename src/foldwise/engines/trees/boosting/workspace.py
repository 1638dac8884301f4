"""Allocate the state for one fit, with the binned table in the order that histograms read it."""

from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from foldwise.engines.trees import heap
from foldwise.engines.trees.binning import BinnedTable
from foldwise.engines.trees.boosting import state as layout
from foldwise.engines.trees.boosting.parallelism import BY_CLASSES, BY_COLUMNS, BY_ROWS, Parallelism, choose_parallelism
from foldwise.engines.trees.boosting.settings import (
    BoostingProblem,
    BoostingSettings,
    TargetStats,
    make_params,
    tree_limits,
)
from foldwise.engines.trees.boosting.state import CHUNK, LANES, OVERRUN, PANEL, RUN
from foldwise.models.trees.search import BINS
from foldwise.runtime.kernels import aligned_zeros, as_input, kernel
from foldwise.runtime.memory import put
from foldwise.runtime.threads import map_tasks, spans
from foldwise.runtime.vectors import convert, lane, load, splat

# Beyond this, waiting leaves lose their histograms and have them built again when needed.
HISTOGRAM_BYTES = 256 << 20
_MAX_SLOTS = 512
_MAX_BATCH = 8
_BATCH_BYTES = 256 << 10
_FINISHED_NODES = 1 << 13


def allocate(
    problem: BoostingProblem, settings: BoostingSettings, threads: int, whole: TargetStats | None = None
) -> layout.BoostingState:
    """Where machines share a table, give the `whole`. Those with equal `threads` lay out their histograms alike."""
    table, stats = problem.table, whole or problem.stats()
    columns, leaves = len(table.columns), tree_limits(settings, stats.rows)[-1]
    group_bins = (np.sort(table.bins.counts)[::-LANES] + 1).tolist()
    parallelism = choose_parallelism(len(problem.y), columns, group_bins, leaves, problem.loss.outputs, threads)
    parallelism = Parallelism(BY_ROWS, threads) if whole else parallelism
    params = make_params(problem, settings, parallelism, stats)
    grouped = group_columns(table, settings, parallelism.scanners, threads)

    param, tasks, growers = params[0], parallelism.tasks, parallelism.split_by(BY_CLASSES)
    size = int(grouped.groups["bins"].sum()) * LANES
    # The batch decides how nodes are numbered, so it must not follow `size`, which depends on the tasks.
    fitting = _BATCH_BYTES // (sum(group_bins) * LANES * 8)
    batch = param["batch_size"] = 1 if param["leaf_limit_binds"] else max(1, min(_MAX_BATCH, fitting))
    # Best first, a leaf that waits behind half the limit is never split, so its histogram is never missed.
    useful = leaves // 2 + 1 if param["leaf_limit_binds"] else leaves
    slots = param["slots"] = max(2 * batch + 1, min(useful, _MAX_SLOTS, HISTOGRAM_BYTES // (growers * size * 8)))
    progress = aligned_zeros(tasks, layout.PROGRESS)
    progress["output"] = np.arange(tasks) % growers
    frontier = layout.Frontier(
        _copies(tasks, (2 * leaves + _FINISHED_NODES,), layout.NODE),
        _copies(tasks, (batch,), layout.ENTRY),
        _copies(tasks, (batch, 2, grouped.lane_columns.size), np.uint8),
        _copies(tasks, (leaves,), heap.ENTRY),
        *(_copies(tasks, (count,), np.int32) for count in (slots, slots, columns)),
    )
    frontier.allowed[:] = (grouped.lane_columns >= 0).ravel()
    histograms = aligned_zeros((growers, slots, size), np.int64)
    scorers = parallelism.split_by(BY_COLUMNS)
    return layout.BoostingState(
        params,
        progress,
        grouped,
        row_data(problem, lambda shape, dtype: aligned_zeros((scorers, *shape), dtype)),
        _rows(table, int(param["stripe"]), leaves, parallelism),
        layout.Histograms(
            histograms,
            aligned_zeros((batch * (param["shards"] - 1), size), np.int64),
            aligned_zeros(histograms.shape, np.int64) if whole else histograms,
        ),
        aligned_zeros((growers, 2, parallelism.scanners, batch, 2), layout.SPLIT),
        frontier,
        layout.TaskScratch(
            aligned_zeros((tasks, PANEL + 1, CHUNK + OVERRUN), np.uint64),
            aligned_zeros((tasks, 2, BINS, LANES), np.int32),
            aligned_zeros((tasks, BINS), np.uint8),
        ),
        aligned_zeros((tasks, layout.LOGGED_ROUNDS, 2), np.float64),
    )


def _copies(tasks: int, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """An array for each task, with unused room after it so that the copies share no cache line."""
    room = -(-128 // (np.dtype(dtype).itemsize * int(np.prod(shape[1:]))))
    return aligned_zeros((tasks, shape[0] + room, *shape[1:]), dtype)


def _rows(table: BinnedTable, stripe: int, leaves: int, parallelism: Parallelism) -> layout.DataPartition:
    shards = parallelism.split_by(BY_ROWS)
    copies, capacity = parallelism.tasks // shards, -(-len(table.is_validation) // (shards * stripe)) * stripe + OVERRUN
    order, spare = (aligned_zeros((copies, shards, capacity), np.uint32) for _ in range(2))
    return layout.DataPartition(
        order,
        spare,
        spare.reshape(copies, -1),
        aligned_zeros((copies, shards, 2 * leaves + 4, 4), np.int64),
        aligned_zeros((copies, shards, 2 * leaves + 4, 4), np.int64),
    )


def row_data(problem: BoostingProblem, zeros: Callable[..., np.ndarray]) -> layout.RowData:
    """`zeros(shape, dtype)` makes the arrays that are written to."""
    table, y, weight, loss = problem
    padded, runs = table.columns.shape[1], -(-len(y) // RUN)
    roles = aligned_zeros(padded, np.uint8)
    roles[: len(y)] = layout.TRAINING
    roles[: len(y)][table.is_validation] = layout.VALIDATION
    return layout.RowData(
        as_input(y, np.float64),
        as_input(() if weight is None else weight, np.float64),
        roles,
        zeros((loss.outputs, padded), np.float64),
        zeros((loss.outputs, padded), np.uint64),
        zeros((loss.outputs, runs, 3), np.float64),
        zeros((runs, 2), np.float64),
    )


def _interactions(settings: BoostingSettings, columns: int) -> np.ndarray:
    if settings.interactions is None:
        return np.ones((1, columns), bool)
    members = np.zeros((len(settings.interactions), columns), bool)
    for row, chosen in zip(members, settings.interactions, strict=True):
        row[list(chosen)] = True
    return members


def group_columns(table: BinnedTable, settings: BoostingSettings, scanners: int, threads: int) -> layout.GroupedTable:
    """Deal the columns into groups of equal width and similar bin counts, and the groups to the tasks."""
    columns, padded = table.columns.shape
    info = np.zeros(columns, layout.COLUMN)
    info["bins"], info["categorical"] = table.bins.counts + 1, table.bins.categorical
    order = np.lexsort((-info["bins"], info["categorical"]))
    groups = np.zeros(-(-columns // LANES), layout.GROUP)
    groups["width"] = columns // len(groups) + (np.arange(len(groups)) < columns % len(groups))
    if scanners == 1 and len(groups) > 1:
        # With no tasks to balance, full groups leave the fewest tall ones to scan. Counting costs at least 4 lanes.
        groups["width"] = LANES
        groups["width"][-1] = max(4, (columns - 1) % LANES + 1)
        groups["width"][-2] -= groups["width"].sum() - columns
    lane_columns = np.full((len(groups), LANES), -1, np.int32)
    used = np.arange(LANES) < groups["width"][:, None]
    lane_columns[used] = order
    info["group"][order], info["lane"][order] = np.nonzero(used)
    groups["bins"] = (np.where(used, info["bins"][lane_columns], 0).max(axis=1) + 1) // 2 * 2
    is_numeric = used & ~info["categorical"][lane_columns]
    groups["numeric"] = is_numeric @ (1 << np.arange(LANES))
    groups["offset"] = (np.cumsum(groups["bins"]) - groups["bins"]) * LANES
    lane_signs = np.zeros(lane_columns.shape, np.float32)
    lane_signs[used] = np.array(settings.monotonic or [0] * columns)[order]

    # In units of one bin's scan.
    level_scans = np.where(used, info["categorical"][lane_columns] * (info["bins"][lane_columns] + 8), 0).sum(axis=1)
    cost = np.where(is_numeric, info["bins"][lane_columns], 0).max(axis=1) + level_scans + padded // 40
    middles = (np.cumsum(cost) - cost / 2) / cost.sum()
    owners = np.searchsorted(middles, np.arange(scanners + 1) / scanners, side="right").astype(np.int64)
    words = aligned_zeros(len(groups) * padded, np.uint64)
    task_rows = max(1, (1 << 12) // len(groups)) * 64
    map_tasks(lambda span: _interleave(table.columns, lane_columns, *span, words), spans(padded, task_rows), threads)
    return layout.GroupedTable(
        table.columns, words, info, groups, lane_columns, lane_signs, _interactions(settings, columns), owners
    )


@kernel
def _interleave(columns: np.ndarray, lane_columns: np.ndarray, start: int, stop: int, words: np.ndarray) -> None:
    groups, padded = len(lane_columns), columns.shape[1]
    for first in range(start, stop, 64):
        for group in range(groups):
            panel = group // PANEL * PANEL
            base, step = panel * padded + group - panel, min(PANEL, groups - panel)
            for row in range(first, first + 64, 8):
                gathered = splat(np.uint64(0), 8)
                for index in range(LANES):
                    column = lane_columns[group, index]
                    if column >= 0:
                        gathered |= convert(load(columns, column * padded + row, 8), np.uint64) << (8 * index)
                for index in range(8):
                    put(words, base + (row + index) * step, lane(gathered, index))
