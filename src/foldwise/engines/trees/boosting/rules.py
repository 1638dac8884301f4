"""The settings in the kernel's terms, fitted to the size and scale of the data."""

from typing import NamedTuple, Self

import numpy as np

from foldwise.engines.trees.binning import BinnedTable
from foldwise.engines.trees.boosting import packing
from foldwise.engines.trees.boosting import state as layout
from foldwise.engines.trees.boosting.losses import pinball_slopes
from foldwise.engines.trees.boosting.settings import BoostingSettings
from foldwise.engines.trees.boosting.sharing import BY_CLASSES, BY_COLUMNS, BY_ROWS, Sharing
from foldwise.engines.trees.boosting.state import (
    CHOOSE,
    GRADIENTS,
    HISTOGRAM,
    LANES,
    PANEL,
    PARTITION,
    PLANT,
    RUN,
    TALLY,
    UPDATE,
)
from foldwise.models.trees.boosted import PINBALL, POISSON, SQUARED, BoostingLoss

_STRIPES_PER_SHARD = 16
# Where a score is a logarithm, the hessian of a rare outcome is tiny and an unlimited Newton step overshoots wildly.
_MAX_LOG_STEP = 2.0
# Rows' worth of hessian that pulls each level of a category towards its node's mean when levels are ranked.
_LEVEL_SMOOTHING = 10.0
# The phases whose results other tasks read, or whose input they overwrite.
_MEETINGS = {
    BY_ROWS: (GRADIENTS, PLANT, HISTOGRAM, CHOOSE, PARTITION, TALLY, UPDATE),
    BY_COLUMNS: (CHOOSE,),
    BY_CLASSES: (GRADIENTS,),
}


class Totals(NamedTuple):
    """What the rules need to know of all the training rows."""

    rows: int
    mean_weight: float
    size: float  # of the target, where the gradient has its scale
    hessian_size: float

    @classmethod
    def of(cls, training: np.ndarray, target: np.ndarray, weight: np.ndarray | None, loss: BoostingLoss) -> Self:
        size = 1.0
        if loss.kind in (SQUARED, POISSON):
            size = max(float(target.max(where=training, initial=0)), -float(target.min(where=training, initial=0)))
        return cls(
            int(training.sum()),
            1.0 if weight is None else float(weight.mean(where=training)),
            size,
            float(target.mean(where=training)) if loss.kind == POISSON else 1.0,
        )


def tree_limits(settings: BoostingSettings, rows: int) -> tuple[int, int, int, int]:
    """The least rows in a leaf, the greatest depth, the leaves that those two allow, and the most leaves."""
    min_leaf_rows, max_depth = min(settings.min_leaf_rows, rows), min(settings.max_depth or rows, rows)
    possible_leaves = min(rows // min_leaf_rows, 2 ** min(max_depth, 31))
    return min_leaf_rows, max_depth, possible_leaves, min(settings.max_leaves or possible_leaves, possible_leaves)


def make_rules(
    table: BinnedTable,
    target: np.ndarray,
    weight: np.ndarray | None,
    loss: BoostingLoss,
    settings: BoostingSettings,
    sharing: Sharing,
    totals: Totals | None = None,
) -> np.ndarray:
    rows, columns = len(target), len(table.columns)
    counted, mean_weight, size, hessian_size = totals or Totals.of(~table.watched, target, weight, loss)
    min_leaf_rows, max_depth, possible_leaves, max_leaves = tree_limits(settings, counted)
    shards = sharing.split_by(BY_ROWS)
    count_bits, gradient_shift, dither = packing.layout(counted, min_leaf_rows)
    # Powers of two change no digit.
    weight_unit, size_unit = 2.0 ** -np.frexp(mean_weight)[1], 2.0 ** -np.frexp(size or 1.0)[1]
    runs = -(-rows // RUN)
    stripes = (
        sharing.tasks * max(1, min(_STRIPES_PER_SHARD, runs // (4 * sharing.tasks))) if shards > 1 else sharing.tasks
    )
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
        "plain": not (settings.l1 or any(settings.monotonic or ())),
        "restricts_columns": bool(settings.column_share < 1 or settings.interactions or settings.max_path_columns),
        "leaf_limit_binds": max_leaves < possible_leaves,
        "count_bits": count_bits,
        "gradient_shift": gradient_shift,
        "dither": dither,
        "rows": rows,
        "stripe": -(-runs // stripes) * RUN,
        "shards": shards,
        "output_step": sharing.split_by(BY_CLASSES),
        "meetings": sum(1 << phase for phase in _MEETINGS[sharing.kind]) if sharing.tasks > 1 else 0,
        # Sharding a node costs a histogram for each shard; sharing out its groups instead reads each row many times.
        "shard_from_rows": rows + 1 if shards == 1 or groups >= 2 * PANEL * shards else 512 * min(groups, 2 * shards),
    }
    for name in ("learning_rate", "l1", "l2", "min_gain", "row_share", "column_share", "random_thresholds", "seed"):
        values[name] = getattr(settings, name)
    rules = np.zeros(1, layout.RULES)
    for name, value in values.items():
        rules[name] = value
    return rules
