"""Parameters, weights and calibration folds that the margin and kernel estimators share."""

from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils.class_weight import compute_class_weight

from foldwise.errors import InputError
from foldwise.estimators import targets
from foldwise.sklearn_private import Interval, StrOptions

POSITIVE = [Interval(Real, 0, None, closed="neither")]
GAMMA = [StrOptions({"scale", "auto"}), Interval(Real, 0, None, closed="left")]
CLASS_WEIGHT = [StrOptions({"balanced"}), dict, None]
_CALIBRATION_FOLDS = 5


def read_weights(sample_weight: Any, features: Any) -> np.ndarray:
    weights = targets.read_weights(sample_weight, features)
    return np.ones(features.shape[0]) if weights is None else weights


def weigh_classes(class_weight: Any, classes: np.ndarray, codes: np.ndarray, weights: Any = None) -> np.ndarray:
    if class_weight is None:
        return np.ones(len(classes))
    with np.errstate(divide="ignore"):
        factors = compute_class_weight(class_weight, classes=classes, y=classes[codes], sample_weight=weights)
    if class_weight == "balanced":
        return np.where(np.isfinite(factors), factors, 0)
    if not (np.isfinite(factors) & (factors >= 0)).all():
        raise InputError("class_weight has a negative or infinite weight. Give finite weights of 0 or more.")
    return factors


def require_two_classes(codes: np.ndarray, costs: np.ndarray) -> None:
    if (count := np.count_nonzero(np.bincount(codes, costs))) < 2:
        raise InputError(f"The number of classes has to be greater than one; got {count} class with any weight.")


def held_out_scores(
    score: Callable[[np.ndarray], np.ndarray], codes: np.ndarray, weights: np.ndarray, outputs: int, seed: int
) -> np.ndarray:
    """Each row's scores from a fit without it; `score(is_held_out)` fits the rest and scores those rows."""
    order = np.random.default_rng(seed).permutation(len(codes))
    folds, scores = np.empty(len(codes), int), np.empty((len(codes), outputs))
    folds[order[np.lexsort((codes[order], weights[order] > 0))]] = np.arange(len(codes)) % _CALIBRATION_FOLDS
    for fold in range(min(_CALIBRATION_FOLDS, len(codes))):
        scores[folds == fold] = score(folds == fold)
    return scores


def offers_probabilities(estimator: Any) -> bool:
    if estimator.probability == "deprecated" or not estimator.probability:
        raise AttributeError("predict_proba is not available when probability=False")
    return True
