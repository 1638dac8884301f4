"""From the scores of validated rows to conformal bounds."""

from dataclasses import replace

import numpy as np

from foldwise.decision.evidence import Evidence
from foldwise.models.decision.conformal import USUAL_COVERAGE, Conformal, Spread

# A model keeps the scores at every thousandth of coverage, and these many of the highest.
STEPS, TOP_SCORES = 1_000, 200


def fit_conformal(
    evidence: Evidence, scores: np.ndarray, folds_in_time: np.ndarray | None, spread: Spread | None = None
) -> Conformal:
    """`folds_in_time` numbers each entry's fold, earliest first, if the split was by time."""
    later = None if folds_in_time is None else _later_coverage(evidence, scores, folds_in_time)
    classes = evidence.prediction.shape[1] if evidence.prediction.ndim == 2 else 0
    by_class = tuple(_of_class(evidence, scores, code) for code in range(classes))
    shared = _ranked(evidence, scores)
    return replace(shared, in_time=folds_in_time is not None, later_coverage=later, spread=spread, by_class=by_class)


def _of_class(evidence: Evidence, scores: np.ndarray, code: int) -> Conformal | None:
    """Weighed afresh, so that the class's rows count the same at any prevalence."""
    entries = np.flatnonzero(evidence.y == code)
    if not len(entries):
        return None
    own = evidence.take(entries)
    return _ranked(own.weighed(own.weight), scores[entries])


def _ranked(evidence: Evidence, scores: np.ndarray) -> Conformal:
    """The k-th of n scores bounds a new one with a chance of k / (n + 1): the new row may be the strangest."""
    order = np.argsort(scores, kind="stable")
    totals = np.cumsum(evidence.weight[order])
    coverages = totals / (totals[-1] + 1)
    is_kept = np.arange(len(scores) + 1) >= len(scores) - TOP_SCORES
    is_kept[np.searchsorted(coverages, np.arange(STEPS) / STEPS - 1e-12)] = True
    kept = np.flatnonzero(is_kept[:-1])
    return Conformal(scores[order[kept]], coverages[kept], evidence.distinct_rows)


def _later_coverage(evidence: Evidence, scores: np.ndarray, folds: np.ndarray) -> float | None:
    """The share of each fold that the usual bounds from the folds before it covered."""
    covered = total = 0.0
    for fold in np.unique(folds)[1:]:
        earlier, own = np.flatnonzero(folds < fold), folds == fold
        conformal = fit_conformal(evidence.take(earlier), scores[earlier], None)
        if conformal.place(USUAL_COVERAGE) < len(conformal.scores):
            bounds = conformal.class_bounds(USUAL_COVERAGE)[evidence.y if conformal.by_class else 0]
            covered += evidence.weight[own & (scores <= bounds)].sum()
            total += evidence.weight[own].sum()
    return float(covered / total) if total else None
