"""Lay out the shared state for one fit."""

import numpy as np

from foldwise.engines.trees.binning import BinnedTable
from foldwise.engines.trees.boosting import packing
from foldwise.engines.trees.boosting import state as layout
from foldwise.engines.trees.boosting.settings import BoostingSettings
from foldwise.engines.trees.boosting.state import CHUNK, LANES, OVERRUN, PANEL, RUN
from foldwise.engines.trees.losses import PINBALL, POISSON, SQUARED, Loss
from foldwise.engines.trees.search import BINS
from foldwise.runtime.kernels import aligned_zeros, kernel
from foldwise.runtime.memory import put
from foldwise.runtime.threads import map_tasks, spans
from foldwise.runtime.vectors import convert, lane, load, splat

# Beyond this, waiting leaves lose their histograms and have them built again when needed.
HISTOGRAM_BYTES = 256 << 20
_MAX_SLOTS = 512
_MAX_BATCH = 8
_BATCH_BYTES = 256 << 10
# A thread needs about this many rows times groups to repay meeting the others three times for each split.
_WORK_PER_SHARD = 1000
_STRIPES_PER_SHARD = 16
# Where a score is a logarithm, the hessian of a rare outcome is tiny and an unlimited Newton step overshoots wildly.
_MAX_LOG_STEP = 2.0
# Rows' worth of hessian that pulls each level of a category towards its node's mean when levels are ranked.
_LEVEL_SMOOTHING = 10.0
_FINISHED_NODES = 1 << 14


def allocate(
    table: BinnedTable, target: np.ndarray, weight: np.ndarray | None, loss: Loss, settings: BoostingSettings, threads: int
) -> layout.State:
    groups = -(-len(table.columns) // LANES)
    shards = max(1, min(threads, len(target) * groups // _WORK_PER_SHARD))
    rules = _rules(table, target, weight, loss, settings, shards)
    arranged = _arrange(table, settings, shards, threads)
    rule = rules[0]

    size = int(arranged.groups["bins"].sum()) * LANES
    batch = 1 if rule["leaf_limit_binds"] else max(1, min(_MAX_BATCH, _BATCH_BYTES // (size * 8)))
    slots = max(2 * batch + 1, min(rule["max_leaves"], _MAX_SLOTS, HISTOGRAM_BYTES // (size * 8)))
    capacity = -(-len(target) // (shards * rule["stripe"])) * rule["stripe"] + OVERRUN
    # Rounded up so that no two shards write to one cache line.
    nodes = rule["max_nodes"] // 4 * 4 + 4
    return layout.State(
        rules,
        np.zeros(1, layout.PROGRESS),
        arranged,
        _objective(table, target, weight, loss),
        layout.Rows(
            aligned_zeros((shards, capacity), np.uint32),
            aligned_zeros((shards, capacity), np.uint32),
            aligned_zeros((shards, nodes, 4), np.int64),
            aligned_zeros((shards, nodes, 4), np.int64),
        ),
        layout.Histograms(aligned_zeros((slots, size), np.int64), aligned_zeros((batch * (shards - 1), size), np.int64)),
        layout.Frontier(
            aligned_zeros(nodes + _FINISHED_NODES, layout.NODE),
            np.zeros(batch, layout.ENTRY),
            np.tile((arranged.lane_columns >= 0).ravel().astype(np.uint8), (batch, 2, 1)),
            aligned_zeros((shards, batch, 2), layout.SPLIT),
            np.zeros(rule["max_leaves"] + 1, np.int32),
            np.zeros(slots, np.int32),
            np.zeros(slots, np.int32),
            _interactions(settings, len(table.columns)),
            np.zeros(len(table.columns), np.int32),
        ),
        layout.Scratch(
            aligned_zeros((shards, PANEL + 1, CHUNK + OVERRUN), np.uint64),
            aligned_zeros((shards, 2, BINS, LANES), np.int32),
            aligned_zeros((shards, BINS), np.uint8),
        ),
    )


def _rules(
    table: BinnedTable, target: np.ndarray, weight: np.ndarray | None, loss: Loss, settings: BoostingSettings, shards: int
) -> np.ndarray:
    rows, columns, training = len(target), len(table.columns), ~table.watched
    counted = int(training.sum())
    min_leaf_rows = min(settings.min_leaf_rows, counted)
    max_depth = min(settings.max_depth or counted, counted)
    possible_leaves = min(max(1, counted // min_leaf_rows), 2 ** min(max_depth, 31))
    max_leaves = min(settings.max_leaves or possible_leaves, possible_leaves)
    count_bits, gradient_shift, dither = packing.layout(counted, min_leaf_rows)
    mean_weight = 1.0 if weight is None else float(weight.mean(where=training))
    size = 1.0
    if loss.kind in (SQUARED, POISSON):
        size = max(float(target.max(where=training, initial=0)), -float(target.min(where=training, initial=0))) or 1.0
    # Powers of two change no digit.
    weight_unit, size_unit = 2.0 ** -np.frexp(mean_weight)[1], 2.0 ** -np.frexp(size)[1]
    hessian_size = float(target.mean(where=training)) if loss.kind == POISSON else 1.0
    runs = -(-rows // RUN)
    stripes = shards * max(1, min(_STRIPES_PER_SHARD, runs // (4 * shards)))
    groups = -(-columns // LANES)
    values = {
        "loss": loss.kind,
        "below": loss.slopes[0],
        "above": loss.slopes[1],
        "gradient_unit": weight_unit * size_unit,
        "hessian_unit": weight_unit * (size_unit if loss.kind == POISSON else 1.0),
        "max_step": np.inf if loss.kind in (SQUARED, PINBALL) else _MAX_LOG_STEP,
        "min_hessian": settings.min_hessian * mean_weight * hessian_size,
        "level_smoothing": _LEVEL_SMOOTHING * mean_weight * hessian_size,
        "max_leaves": max_leaves,
        "max_nodes": 2 * max_leaves - 1,
        "max_depth": max_depth,
        "min_leaf_rows": min_leaf_rows,
        "max_path_columns": settings.max_path_columns or columns,
        "all_counted": counted == rows and settings.row_share == 1,
        "plain": not (settings.l1 or settings.random_thresholds or any(settings.monotonic or ())),
        "restricts_columns": bool(settings.column_share < 1 or settings.interactions or settings.max_path_columns),
        "leaf_limit_binds": max_leaves < possible_leaves,
        "count_bits": count_bits,
        "gradient_shift": gradient_shift,
        "dither": dither,
        "rows": rows,
        "stripe": -(-runs // stripes) * RUN,
        "shards": shards,
        # Sharding a node costs a histogram for each shard; sharing out its groups instead reads each row many times.
        "shard_from_rows": rows + 1 if shards == 1 or groups >= 2 * PANEL * shards else 512 * min(groups, 2 * shards),
    }
    for name in ("learning_rate", "l1", "l2", "min_gain", "row_share", "column_share", "random_thresholds", "seed"):
        values[name] = getattr(settings, name)
    rules = np.zeros(1, layout.RULES)
    for name, value in values.items():
        rules[name] = value
    return rules


def _objective(table: BinnedTable, target: np.ndarray, weight: np.ndarray | None, loss: Loss) -> layout.Objective:
    rows, padded = len(target), table.columns.shape[1]
    objective = layout.Objective(
        aligned_zeros(padded, np.float64),
        aligned_zeros(0 if weight is None else padded, np.float64),
        aligned_zeros(padded, np.uint8),
        aligned_zeros((loss.outputs, padded), np.float64),
        aligned_zeros((loss.outputs, padded), np.uint64),
        np.zeros((loss.outputs, -(-rows // RUN), 3)),
        np.zeros((-(-rows // RUN), 2)),
    )
    objective.target[:rows] = target
    objective.roles[:rows] = layout.TRAINING
    objective.roles[:rows][table.watched] = layout.WATCHED
    if weight is not None:
        objective.weight[:rows] = weight
    return objective


def _interactions(settings: BoostingSettings, columns: int) -> np.ndarray:
    if settings.interactions is None:
        return np.ones((1, columns), bool)
    members = np.zeros((len(settings.interactions), columns), bool)
    for row, chosen in zip(members, settings.interactions, strict=True):
        row[list(chosen)] = True
    return members


def _arrange(table: BinnedTable, settings: BoostingSettings, shards: int, threads: int) -> layout.Table:
    """Deal the columns into groups of equal width and similar bin counts, and the groups to the tasks."""
    columns, padded = table.columns.shape
    about = np.zeros(columns, layout.COLUMN)
    about["bins"], about["categorical"] = table.bins.counts + 1, table.bins.categorical
    order = np.lexsort((-about["bins"], about["categorical"]))
    groups = np.zeros(-(-columns // LANES), layout.GROUP)
    groups["width"] = columns // len(groups) + (np.arange(len(groups)) >= len(groups) - columns % len(groups))
    lane_columns = np.full((len(groups), LANES), -1, np.int32)
    used = np.arange(LANES) < groups["width"][:, None]
    lane_columns[used] = order
    about["group"][order], about["lane"][order] = np.nonzero(used)
    groups["bins"] = np.where(used, about["bins"][lane_columns], 0).max(axis=1)
    groups["offset"] = (np.cumsum(groups["bins"]) - groups["bins"]) * LANES
    lane_signs = np.zeros(lane_columns.shape, np.float32)
    lane_signs[used] = np.array(settings.monotonic or [0] * columns)[order]

    cost = groups["bins"] + BINS // 2
    middles = (np.cumsum(cost) - cost / 2) / cost.sum()
    owners = np.searchsorted(middles, np.arange(shards + 1) / shards, side="right").astype(np.int64)
    words = aligned_zeros(len(groups) * padded, np.uint64)
    task_rows = max(1, (1 << 12) // len(groups)) * 64
    map_tasks(lambda span: _interleave(table.columns, lane_columns, *span, words), spans(padded, task_rows), threads)
    return layout.Table(table.columns, words, about, groups, lane_columns, lane_signs, owners)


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
