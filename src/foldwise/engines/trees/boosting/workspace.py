"""Allocate the state for one fit."""

from typing import Any

import numpy as np

from foldwise.engines.trees import heap
from foldwise.engines.trees.binning import BinnedTable
from foldwise.engines.trees.boosting import state as layout
from foldwise.engines.trees.boosting.arrangement import arrange
from foldwise.engines.trees.boosting.rules import Totals, make_rules, tree_limits
from foldwise.engines.trees.boosting.settings import BoostingSettings
from foldwise.engines.trees.boosting.sharing import BY_CLASSES, BY_COLUMNS, BY_ROWS, Sharing, choose_sharing
from foldwise.engines.trees.boosting.state import CHUNK, LANES, OVERRUN, PANEL, RUN
from foldwise.models.trees.boosted import BoostingLoss
from foldwise.models.trees.search import BINS
from foldwise.runtime.kernels import aligned_zeros, as_input

# Beyond this, waiting leaves lose their histograms and have them built again when needed.
HISTOGRAM_BYTES = 256 << 20
_MAX_SLOTS = 512
_MAX_BATCH = 8
_BATCH_BYTES = 256 << 10
_FINISHED_NODES = 1 << 13


def allocate(
    table: BinnedTable,
    target: np.ndarray,
    weight: np.ndarray | None,
    loss: BoostingLoss,
    settings: BoostingSettings,
    threads: int,
    whole: Totals | None = None,
) -> layout.State:
    """For a part of a table, give the `whole`. Parts with equal `threads` lay out their histograms alike."""
    totals = whole or Totals.of(~table.watched, target, weight, loss)
    columns, leaves = len(table.columns), tree_limits(settings, totals.rows)[-1]
    group_bins = (np.sort(table.bins.counts)[::-LANES] + 1).tolist()
    sharing = choose_sharing(len(target), columns, group_bins, leaves, loss.outputs, threads)
    sharing = Sharing(BY_ROWS, threads) if whole else sharing
    rules = make_rules(table, target, weight, loss, settings, sharing, totals)
    arranged = arrange(table, settings, sharing.scanners, threads)

    rule, tasks, growers = rules[0], sharing.tasks, sharing.split_by(BY_CLASSES)
    size = int(arranged.groups["bins"].sum()) * LANES
    # The batch decides how nodes are numbered, so it must not follow `size`, which depends on the tasks.
    fitting = _BATCH_BYTES // (sum(group_bins) * LANES * 8)
    batch = rule["batch_size"] = 1 if rule["leaf_limit_binds"] else max(1, min(_MAX_BATCH, fitting))
    # Best first, a leaf that waits behind half the limit is never split, so its histogram is never missed.
    useful = leaves // 2 + 1 if rule["leaf_limit_binds"] else leaves
    slots = rule["slots"] = max(2 * batch + 1, min(useful, _MAX_SLOTS, HISTOGRAM_BYTES // (growers * size * 8)))
    progress = aligned_zeros(tasks, layout.PROGRESS)
    progress["output"] = np.arange(tasks) % growers
    frontier = layout.Frontier(
        _copies(tasks, (2 * leaves + _FINISHED_NODES,), layout.NODE),
        _copies(tasks, (batch,), layout.ENTRY),
        _copies(tasks, (batch, 2, arranged.lane_columns.size), np.uint8),
        _copies(tasks, (leaves,), heap.ENTRY),
        *(_copies(tasks, (count,), np.int32) for count in (slots, slots, columns)),
    )
    frontier.allowed[:] = (arranged.lane_columns >= 0).ravel()
    return layout.State(
        rules,
        progress,
        arranged,
        _objective(table, target, weight, loss, sharing.split_by(BY_COLUMNS)),
        _rows(table, int(rule["stripe"]), leaves, sharing),
        layout.Histograms(
            aligned_zeros((growers, slots, size), np.int64),
            aligned_zeros((batch * (rule["shards"] - 1), size), np.int64),
        ),
        aligned_zeros((growers, 2, sharing.scanners, batch, 2), layout.SPLIT),
        frontier,
        layout.Scratch(
            aligned_zeros((tasks, PANEL + 1, CHUNK + OVERRUN), np.uint64),
            aligned_zeros((tasks, 2, BINS, LANES), np.int32),
            aligned_zeros((tasks, BINS), np.uint8),
        ),
        aligned_zeros((tasks, layout.LOGGED_ROUNDS, 2), np.float64),
    )


def _copies(tasks: int, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """An array for each task, with unused room after it so that the copies share no cache line."""
    room = -(-128 // (np.dtype(dtype).itemsize * int(np.prod(shape[1:]))))
    return aligned_zeros((tasks, shape[0] + room, *shape[1:]), dtype)


def _rows(table: BinnedTable, stripe: int, leaves: int, sharing: Sharing) -> layout.Rows:
    shards = sharing.split_by(BY_ROWS)
    copies, capacity = sharing.tasks // shards, -(-len(table.watched) // (shards * stripe)) * stripe + OVERRUN
    order, spare = (aligned_zeros((copies, shards, capacity), np.uint32) for _ in range(2))
    return layout.Rows(
        order,
        spare,
        spare.reshape(copies, -1),
        aligned_zeros((copies, shards, 2 * leaves + 4, 4), np.int64),
        aligned_zeros((copies, shards, 2 * leaves + 4, 4), np.int64),
    )


def _objective(
    table: BinnedTable, target: np.ndarray, weight: np.ndarray | None, loss: BoostingLoss, copies: int
) -> layout.Objective:
    rows, padded = len(target), table.columns.shape[1]
    return layout.Objective(
        as_input(target, np.float64),
        as_input(() if weight is None else weight, np.float64),
        row_roles(table),
        aligned_zeros((copies, loss.outputs, padded), np.float64),
        aligned_zeros((copies, loss.outputs, padded), np.uint64),
        np.zeros((copies, loss.outputs, -(-rows // RUN), 3)),
        np.zeros((copies, -(-rows // RUN), 2)),
    )


def row_roles(table: BinnedTable) -> np.ndarray:
    rows, roles = len(table.watched), aligned_zeros(table.columns.shape[1], np.uint8)
    roles[:rows] = layout.TRAINING
    roles[:rows][table.watched] = layout.WATCHED
    return roles
