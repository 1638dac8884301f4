"""Score cuts of eight columns at once, a column in each lane."""

from typing import Any

import numpy as np

from foldwise.engines.trees.cart.keys import LANES
from foldwise.engines.trees.cart.left_sums import (
    ALL_WEIGHTS,
    KEYS,
    LEFT_TERMS,
    RIGHT_TERMS,
    ROWS,
    VALUES,
    WEIGHTS,
    Cuts,
    narrow_x_log_x,
    sum_left,
)
from foldwise.engines.trees.cart.state import CENTRED, GINI, Scratch
from foldwise.engines.trees.cart.summary import LOG_2, UNITS
from foldwise.runtime.kernels import kernel
from foldwise.runtime.vectors import (
    convert,
    load,
    maximum,
    reinterpret,
    select,
    splat,
)


@kernel(inline=True)
def _score(visit: Any, scoring: int, sums: np.ndarray, cell: int, units: Any, drift: float) -> Any:
    left, right = convert(maximum(units, 1), np.float32), convert(maximum(visit.weight_units - units, 1), np.float32)
    if scoring == CENTRED:
        surplus = convert(load(sums, VALUES + cell, LANES), np.float32) - left * drift
        return surplus * surplus / (left * right)
    left, right = left * (1 / UNITS), right * (1 / UNITS)
    left_terms = reinterpret(load(sums, LEFT_TERMS + cell, LANES), np.float32)
    right_terms = reinterpret(load(sums, RIGHT_TERMS + cell, LANES), np.float32)
    if scoring == GINI:
        return maximum(left_terms / left + right_terms / right - visit.parent_score, 0.0)
    return maximum(
        (left_terms - narrow_x_log_x(left)) + (right_terms - narrow_x_log_x(right)) - visit.parent_score, 0.0
    )


@kernel(inline=True)
def _best(rules: Any, visit: Any, scoring: int, limited: bool, cuts: Cuts, sums: np.ndarray) -> tuple[Any, Any]:
    # Rounding leaves the centred values a small sum, which is taken out again in proportion to weight.
    drift, least = visit.value_units / visit.weight_units, np.int64(visit.min_weight * visit.weight_scale * (1 - 1e-6))
    best, best_keys = splat(np.float32(-1), LANES), cuts.lowest
    for cell in range(0, cuts.size * LANES, LANES):
        keys, units = (
            load(sums, KEYS + cell, LANES),
            load(sums, (WEIGHTS if scoring == CENTRED else ALL_WEIGHTS) + cell, LANES),
        )
        score = select(
            (keys >= cuts.lowest) & (keys < cuts.highest), _score(visit, scoring, sums, cell, units, drift), -1.0
        )
        if limited:
            score = select((units >= least) & (visit.weight_units - units >= least), score, -1.0)
            if rules.min_leaf_rows > 1:
                rows = load(sums, ROWS + cell, LANES)
                score = select((rows >= rules.min_leaf_rows) & (visit.rows - rows >= rules.min_leaf_rows), score, -1.0)
            # Cuts come in the order of rows, and among equals the lowest is wanted.
            best_keys = select((score == best) & (keys < best_keys), keys, best_keys)
        best_keys = select(score > best, keys, best_keys)
        best = maximum(score, best)
    return best, best_keys


@kernel(inline=True)
def score_cuts(rules: Any, visit: Any, keys: np.ndarray, cuts: Cuts, scratch: Scratch) -> tuple[Any, Any]:
    """Each lane's best score (-1 if it has none) and cut."""
    sum_left(rules, visit, keys, cuts, scratch)
    limited = rules.exact or rules.min_leaf_rows > 1 or visit.min_weight > 0
    if visit.scoring == CENTRED and not limited:
        return _best(rules, visit, CENTRED, False, cuts, scratch.sums)
    return _best(rules, visit, visit.scoring, limited, cuts, scratch.sums)


@kernel(inline=True)
def gain_of(rules: Any, visit: Any, score: float) -> float:
    """A score as the fall in impurity times weight."""
    if visit.scoring == CENTRED:
        return score * visit.weight * (visit.weight_scale / visit.value_scale) ** 2 * (2 if rules.classes else 1)
    return score * visit.weight / (1.0 if visit.scoring == GINI else LOG_2)
