"""From the scores of validated rows to conformal bounds."""

import numpy as np

from foldwise.decision.conformal import USUAL_COVERAGE, Conformal, Spread
from foldwise.decision.evidence import Evidence

# A model keeps the scores at every thousandth of coverage, and these many of the highest.
STEPS, TOP_SCORES = 1_000, 200


def fit_conformal(
    evidence: Evidence, scores: np.ndarray, folds_in_time: np.ndarray | None, spread: Spread | None = None
) -> Conformal:
    """`folds_in_time` numbers each entry's fold, earliest first, if the split was by time."""
    order = np.argsort(scores, kind="stable")
    scores, weight = scores[order], evidence.weight[order]
    coverages = _coverages(weight)
    steps = np.searchsorted(coverages, np.arange(STEPS) / STEPS - 1e-12)
    kept = np.union1d(steps[steps < len(scores)], np.arange(len(scores))[-TOP_SCORES:])
    later = None if folds_in_time is None else _later_coverage(scores, weight, folds_in_time[order])
    return Conformal(scores[kept], coverages[kept], evidence.distinct_rows, folds_in_time is not None, later, spread)


def _coverages(weight: np.ndarray) -> np.ndarray:
    """The k-th of n scores bounds a new one with a chance of k / (n + 1): the new row may be the strangest."""
    totals = np.cumsum(weight)
    return totals / (totals[-1] + 1)


def _later_coverage(scores: np.ndarray, weight: np.ndarray, folds: np.ndarray) -> float | None:
    """The share of each fold that the usual bound from the folds before it covered. `scores` ascend."""
    covered = total = 0.0
    for fold in np.unique(folds)[1:]:
        earlier, own = folds < fold, folds == fold
        place = np.searchsorted(_coverages(weight[earlier]), USUAL_COVERAGE)
        if place < earlier.sum():
            covered += weight[own & (scores <= scores[earlier][place])].sum()
            total += weight[own].sum()
    return float(covered / total) if total else None
