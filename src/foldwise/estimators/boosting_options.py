"""The boosting estimators' parameters: what they may be, and the engine's settings that they mean."""

from numbers import Integral, Real
from typing import Any

import numpy as np

from foldwise.engines.trees.boosting import BoostingSettings
from foldwise.errors import InputError
from foldwise.models.trees.boosted import BoostingLoss
from foldwise.sklearn_private import Interval, RealNotInt, StrOptions, _check_monotonic_cst

_NOT_NEGATIVE = [Interval(Real, 0, None, closed="left")]
_COUNT = Interval(Integral, 1, None, closed="left")
CONSTRAINTS = {
    "learning_rate": [Interval(Real, 0, None, closed="neither")],
    "max_iter": [_COUNT],
    "max_leaf_nodes": [Interval(Integral, 2, None, closed="left"), None],
    "max_depth": [_COUNT, None],
    "min_samples_leaf": [_COUNT],
    "l2_regularization": _NOT_NEGATIVE,
    "max_features": [Interval(RealNotInt, 0, 1, closed="right")],
    "max_bins": [Interval(Integral, 2, 255, closed="both")],
    "categorical_features": ["array-like", StrOptions({"from_dtype"}), None],
    "monotonic_cst": ["array-like", dict, None],
    "interaction_cst": [list, tuple, StrOptions({"pairwise", "no_interactions"}), None],
    "warm_start": ["boolean"],
    "early_stopping": [StrOptions({"auto"}), "boolean"],
    "scoring": [str, callable, None],
    "validation_fraction": [Interval(RealNotInt, 0, 1, closed="neither"), _COUNT, None],
    "n_iter_no_change": [_COUNT],
    "tol": _NOT_NEGATIVE,
    "verbose": ["verbose"],
    "random_state": ["random_state"],
    "l1_regularization": _NOT_NEGATIVE,
    "min_gain": _NOT_NEGATIVE,
    "min_hessian": _NOT_NEGATIVE,
    "subsample": [Interval(Real, 0, 1, closed="right")],
    "random_thresholds": ["boolean"],
    "start_score": [Interval(Real, None, None, closed="neither"), "array-like", None],
    "n_jobs": [Integral, None],
    "device": [StrOptions({"cpu", "cuda"})],
}
# Fits that differ only in these share one binning.
GROWTH = (
    *("learning_rate", "max_leaf_nodes", "max_depth", "min_samples_leaf", "max_features", "subsample"),
    *("l1_regularization", "l2_regularization", "min_gain", "min_hessian", "random_thresholds"),
)


def settings_of(estimator: Any, loss: BoostingLoss, seed: int) -> BoostingSettings:
    sets, scoring = estimator.interaction_cst, estimator.scoring
    return BoostingSettings(
        rounds=int(estimator.max_iter),
        learning_rate=estimator.learning_rate,
        max_leaves=estimator.max_leaf_nodes and int(estimator.max_leaf_nodes),
        max_depth=estimator.max_depth and int(estimator.max_depth),
        min_leaf_rows=int(estimator.min_samples_leaf),
        l1=estimator.l1_regularization,
        l2=estimator.l2_regularization,
        min_gain=estimator.min_gain,
        min_hessian=estimator.min_hessian,
        row_share=estimator.subsample,
        column_share=estimator.max_features,
        random_thresholds=estimator.random_thresholds,
        monotonic=_monotonic(estimator, loss),
        interactions=None if sets is None or isinstance(sets, str) else _interactions(sets, estimator.n_features_in_),
        max_path_columns={"no_interactions": 1, "pairwise": 2}[sets] if isinstance(sets, str) else None,
        start=_start(estimator.start_score, loss.outputs),
        patience=estimator.n_iter_no_change if estimator.do_early_stopping_ else None,
        tolerance=estimator.tol,
        # Other scores, such as R², can be near 0 on a target of any scale.
        tolerance_shrinks=isinstance(scoring, str) and (scoring == "loss" or scoring.startswith("neg_")),
        seed=seed,
    )


def _monotonic(estimator: Any, loss: BoostingLoss) -> tuple[int, ...] | None:
    if estimator.monotonic_cst is None:
        return None
    if loss.outputs > 1:
        raise InputError("monotonic constraints are not supported for multiclass classification.")
    signs = _check_monotonic_cst(estimator, estimator.monotonic_cst)
    if estimator.is_categorical_ is not None and signs[estimator.is_categorical_].any():
        raise InputError("Categorical features cannot have monotonic constraints. Set theirs to 0.")
    return tuple(signs.tolist())


def _interactions(sets: Any, columns: int) -> tuple[tuple[int, ...], ...]:
    """The columns that no set names form one more set."""
    for members in sets:
        if not np.iterable(members) or not all(
            isinstance(one, Integral) and 0 <= int(one) < columns for one in members
        ):
            raise InputError(
                f"Interaction constraints must be sets of column numbers below {columns}, not {members!r}."
            )
    return tuple(tuple(members) for members in (*sets, set(range(columns)).difference(*sets)))


def _start(score: Any, outputs: int) -> tuple[float, ...] | None:
    if score is None:
        return None
    if np.shape(score) not in ((), (outputs,)) or not np.isfinite(score).all():
        raise InputError(f"start_score must be one finite number, or {outputs} of them.")
    return tuple(np.broadcast_to(score, outputs).tolist())
