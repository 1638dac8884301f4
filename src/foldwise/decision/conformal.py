"""From the nonconformity scores of out-of-fold predictions to conformal bounds."""

from dataclasses import replace

import numpy as np

from foldwise.decision.calibration_set import CalibrationSet
from foldwise.models.decision.conformal import USUAL_COVERAGE, Conformal, ResidualScale

# A model keeps the scores at every thousandth of coverage, and these many of the highest.
STEPS, TOP_SCORES = 1_000, 200
_MANTISSAS = 128  # a rounded score is at most 1/64 larger


def fit_conformal(
    cal_set: CalibrationSet, scores: np.ndarray, folds_in_time: np.ndarray | None, spread: ResidualScale | None = None
) -> Conformal:
    """`folds_in_time` numbers each entry's fold, earliest first, if the split was by time."""
    later = None if folds_in_time is None else _later_coverage(cal_set, scores, folds_in_time)
    classes = cal_set.prediction.shape[1] if cal_set.prediction.ndim == 2 else 0
    by_class = tuple(_of_class(cal_set, scores, code) for code in range(classes))
    shared = _ranked(cal_set, scores)
    return replace(shared, in_time=folds_in_time is not None, later_coverage=later, spread=spread, by_class=by_class)


def coarsened(conformal: Conformal, of_classes: bool) -> Conformal:
    """With its scores rounded up, which can only add coverage. An exact one is a row's error or its probability."""
    scores = _rounded_class_scores(conformal.scores) if of_classes else _rounded_up(conformal.scores)
    scores = np.maximum.accumulate(np.maximum(scores, conformal.scores))
    is_last = np.append(np.diff(scores) > 0, True)
    by_class = tuple(own and coarsened(own, of_classes) for own in conformal.by_class)
    return replace(conformal, scores=scores[is_last], coverages=conformal.coverages[is_last], by_class=by_class)


def _rounded_up(values: np.ndarray) -> np.ndarray:
    mantissas, exponents = np.frexp(values)
    return np.ldexp(np.ceil(mantissas * _MANTISSAS) / _MANTISSAS, exponents)


def _rounded_class_scores(scores: np.ndarray) -> np.ndarray:
    """By their distance from the nearest whole number, which is where a sure model's probabilities crowd."""
    whole = np.rint(scores)
    return whole + _rounded_up(scores - whole)


def _of_class(cal_set: CalibrationSet, scores: np.ndarray, code: int) -> Conformal | None:
    """Weighed afresh, so that the class's rows count the same at any prevalence."""
    entries = np.flatnonzero(cal_set.y == code)
    if not len(entries):
        return None
    own = cal_set.take(entries)
    return _ranked(own.reweighted(own.weight), scores[entries])


def _ranked(cal_set: CalibrationSet, scores: np.ndarray) -> Conformal:
    """The k-th of n scores bounds a new one with a chance of k / (n + 1): the new row may be the least conforming."""
    order = np.argsort(scores, kind="stable")
    totals = np.cumsum(cal_set.weight[order])
    coverages = totals / (totals[-1] + 1)
    is_kept = np.arange(len(scores) + 1) >= len(scores) - TOP_SCORES
    is_kept[np.searchsorted(coverages, np.arange(STEPS) / STEPS - 1e-12)] = True
    kept = np.flatnonzero(is_kept[:-1])
    return Conformal(scores[order[kept]], coverages[kept], cal_set.distinct_rows)


def _later_coverage(cal_set: CalibrationSet, scores: np.ndarray, folds: np.ndarray) -> float | None:
    """The share of each fold that the usual bounds from the folds before it covered."""
    covered = total = 0.0
    for fold in np.unique(folds)[1:]:
        earlier, own = np.flatnonzero(folds < fold), folds == fold
        conformal = fit_conformal(cal_set.take(earlier), scores[earlier], None)
        if conformal.index(USUAL_COVERAGE) < len(conformal.scores):
            bounds = conformal.class_bounds(USUAL_COVERAGE)[cal_set.y if conformal.by_class else 0]
            covered += cal_set.weight[own & (scores <= bounds)].sum()
            total += cal_set.weight[own].sum()
    return float(covered / total) if total else None
