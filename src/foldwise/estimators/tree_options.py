"""The parameters that single trees and forests share: what they may be, and the engine's settings that they mean."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

from foldwise.engines.trees.cart.settings import Training, TreeSettings
from foldwise.sklearn_private import Interval, RealNotInt, StrOptions

_COUNT = Interval(Integral, 1, None, closed="left")
_NOT_NEGATIVE = [Interval(Real, 0, None, closed="left")]
CONSTRAINTS = {
    "max_depth": [_COUNT, None],
    "min_samples_split": [Interval(Integral, 2, None, closed="left"), Interval(RealNotInt, 0, 1, closed="right")],
    "min_samples_leaf": [_COUNT, Interval(RealNotInt, 0, 1, closed="neither")],
    "min_weight_fraction_leaf": [Interval(Real, 0, 0.5, closed="both")],
    "max_features": [_COUNT, Interval(RealNotInt, 0, 1, closed="right"), StrOptions({"sqrt", "log2"}), None],
    "random_state": ["random_state"],
    "max_leaf_nodes": [Interval(Integral, 2, None, closed="left"), None],
    "min_impurity_decrease": _NOT_NEGATIVE,
    "ccp_alpha": _NOT_NEGATIVE,
    "monotonic_cst": [None],
    "categorical_features": ["array-like", StrOptions({"from_dtype"}), None],
    "n_jobs": [Integral, None],
}
CLASS_CRITERIA = [StrOptions({"gini", "entropy", "log_loss"})]
# The two choose the same splits.
NUMBER_CRITERIA = [StrOptions({"squared_error", "friedman_mse"})]
# Trees that differ only in these share one sort of the columns.
GROWTH = ("criterion", *(name for name in CONSTRAINTS if name.startswith(("max_", "min_", "ccp_"))))


def columns_drawn(max_features: Any, columns: int) -> int:
    if isinstance(max_features, str):
        return max(1, int(math.sqrt(columns) if max_features == "sqrt" else math.log2(columns)))
    return int(max_features) if isinstance(max_features, Integral) else max(1, int((max_features or 1) * columns))


def settings_of(estimator: Any, training: Training, seed: int) -> TreeSettings:
    rows, columns = training.features.shape

    def as_rows(size: float) -> int:
        return int(size) if isinstance(size, Integral) else math.ceil(size * rows)

    return TreeSettings(
        entropy=estimator.criterion in ("entropy", "log_loss"),
        random_thresholds=estimator._splitter == "random",
        max_depth=estimator.max_depth and int(estimator.max_depth),
        max_leaves=estimator.max_leaf_nodes and int(estimator.max_leaf_nodes),
        min_split_rows=as_rows(estimator.min_samples_split),
        min_leaf_rows=as_rows(estimator.min_samples_leaf),
        min_leaf_share=estimator.min_weight_fraction_leaf,
        min_decrease=estimator.min_impurity_decrease,
        columns=columns_drawn(estimator.max_features, columns),
        pruning=estimator.ccp_alpha,
        seed=seed,
    )


def nests(settings: Sequence[TreeSettings], counts: Sequence[int], trims: bool, most: int) -> list[list[int]]:
    """The places of up to `most` ensembles of `counts` trees that one growth serves, led by the one to grow."""

    def size(place: int) -> tuple[float, ...]:
        one = settings[place]
        return one.max_leaves or 0, one.max_depth or math.inf, -one.min_split_rows, -one.min_decrease, counts[place]

    def serves(leader: int, place: int) -> bool:
        own, other = settings[leader], settings[place]
        return counts[leader] >= counts[place] and (own.covers(other) if trims else own.unpruned == other.unpruned)

    found: list[list[int]] = []
    for place in sorted(range(len(settings)), key=size, reverse=True):
        if nest := next((nest for nest in found if len(nest) < most and serves(nest[0], place)), None):
            nest.append(place)
        else:
            found.append([place])
    return found
