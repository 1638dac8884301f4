"""What a caller can choose about boosting, and those hyperparameters in the kernel's terms, at the data's scale."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from foldwise.engines.trees.binning import BinnedTable
from foldwise.engines.trees.boosting import quantization
from foldwise.engines.trees.boosting.losses import pinball_slopes
from foldwise.engines.trees.boosting.parallelism import BY_CLASSES, BY_ROWS, Parallelism
from foldwise.engines.trees.boosting.state import LANES, PANEL, PARAMS, RUN
from foldwise.models.trees.boosted import PINBALL, POISSON, SQUARED, BoostingLoss

_STRIPES_PER_SHARD = 16
# Where a score is a logarithm, the hessian of a rare outcome is tiny and an unlimited Newton step overshoots wildly.
_MAX_LOG_STEP = 2.0
# Rows' worth of hessian that pulls each level of a category towards its node's mean when levels are ranked.
_LEVEL_SMOOTHING = 10.0


@dataclass(frozen=True)
class BoostingSettings:
    rounds: int = 100
    learning_rate: float = 0.1
    max_leaves: int | None = 31
    max_depth: int | None = None
    min_leaf_rows: int = 20
    l1: float = 0.0
    l2: float = 0.0
    min_gain: float = 0.0  # of G_L²/(H_L + l2) + G_R²/(H_R + l2) - G²/(H + l2), not halved
    min_hessian: float = 1e-3  # in each child; in units of the mean weight
    row_share: float = 1.0  # drawn for each round
    column_share: float = 1.0  # drawn for each node
    random_thresholds: bool = False  # try one threshold of each column, drawn among those with both sides large enough
    monotonic: tuple[int, ...] | None = None  # -1, 0 or 1 for each column
    interactions: tuple[tuple[int, ...], ...] | None = None  # the columns on a path must all be in one of these sets
    max_path_columns: int | None = None  # distinct columns on a path
    start: tuple[float, ...] | None = None  # raw scores before the first tree; by default the best constant
    patience: int | None = None  # stop when none of this many rounds has gained `tolerance`
    tolerance: float = 1e-7
    tolerance_shrinks: bool = True  # with a loss that stays tiny, as on a target of tiny scale
    seed: int = 0


class TargetStats(NamedTuple):
    """What the hyperparameters need to know of all the training rows."""

    rows: int
    mean_weight: float
    size: float  # of the target, where the gradient has its scale
    hessian_size: float


class BoostingProblem(NamedTuple):
    """What is fitted. `y` (numbers, or class codes) and `weight` have an entry for every row of `table`."""

    table: BinnedTable
    y: np.ndarray
    weight: np.ndarray | None
    loss: BoostingLoss

    def stats(self) -> TargetStats:
        table, y, weight, loss = self
        training, size = ~table.is_validation, 1.0
        if loss.kind in (SQUARED, POISSON):
            size = max(float(y.max(where=training, initial=0)), -float(y.min(where=training, initial=0)))
        mean_weight = 1.0 if weight is None else float(weight.mean(where=training))
        hessian_size = float(y.mean(where=training)) if loss.kind == POISSON else 1.0
        return TargetStats(int(training.sum()), mean_weight, size, hessian_size)


def tree_limits(settings: BoostingSettings, rows: int) -> tuple[int, int, int, int]:
    """The least rows in a leaf, the greatest depth, the leaves that those two allow, and the most leaves."""
    min_leaf_rows, max_depth = min(settings.min_leaf_rows, rows), min(settings.max_depth or rows, rows)
    possible_leaves = min(rows // min_leaf_rows, 2 ** min(max_depth, 31))
    return min_leaf_rows, max_depth, possible_leaves, min(settings.max_leaves or possible_leaves, possible_leaves)


def make_params(
    problem: BoostingProblem, settings: BoostingSettings, parallelism: Parallelism, stats: TargetStats
) -> np.ndarray:
    rows, columns, loss = len(problem.y), len(problem.table.columns), problem.loss
    training_rows, mean_weight, size, hessian_size = stats
    min_leaf_rows, max_depth, possible_leaves, max_leaves = tree_limits(settings, training_rows)
    shards = parallelism.split_by(BY_ROWS)
    count_bits, gradient_shift, dither = quantization.layout(training_rows, min_leaf_rows)
    # Powers of two change no digit.
    weight_unit, size_unit = 2.0 ** -np.frexp(mean_weight)[1], 2.0 ** -np.frexp(size or 1.0)[1]
    runs = -(-rows // RUN)
    stripes = shards * max(1, min(_STRIPES_PER_SHARD, runs // (4 * shards))) if shards > 1 else parallelism.tasks
    groups = -(-columns // LANES)
    values = {
        "loss": loss.kind,
        "below": pinball_slopes(loss)[0],
        "above": pinball_slopes(loss)[1],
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
        "unconstrained": not (settings.l1 or any(settings.monotonic or ())),
        "restricts_columns": bool(settings.column_share < 1 or settings.interactions or settings.max_path_columns),
        "leaf_limit_binds": max_leaves < possible_leaves,
        "count_bits": count_bits,
        "gradient_shift": gradient_shift,
        "dither": dither,
        "rows": rows,
        "stripe": -(-runs // stripes) * RUN,
        "shards": shards,
        "output_step": parallelism.split_by(BY_CLASSES),
        "barriers": parallelism.barriers,
        # Sharding a node costs a histogram for each shard; sharing out its groups instead reads each row many times.
        "shard_from_rows": rows + 1 if shards == 1 or groups >= 2 * PANEL * shards else 512 * min(groups, 2 * shards),
    }
    for name in ("learning_rate", "l1", "l2", "min_gain", "row_share", "column_share", "random_thresholds", "seed"):
        values[name] = getattr(settings, name)
    params = np.zeros(1, PARAMS)
    for name, value in values.items():
        params[name] = value
    return params
