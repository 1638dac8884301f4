"""How each row moves a score, which turns every metric into a sum over rows.

A row's *influence* is the derivative of the score by the logarithm of its weight. Influences sum to zero, and to first
order a resample that counts row i c[i] times scores `score + sum(c[i] * influence[i])`. So standard errors, paired
tests and bootstraps are sums and matrix products, whatever the metric.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from foldwise.objectives.metrics import (
    METRICS,
    ROW_VALUES,
    SHARES_OF_TRUTH,
    Curve,
    Outcome,
    averaged_classes,
    squared_deviations,
    squared_errors,
)


def assess(outcome: Outcome, metric: str) -> tuple[float, np.ndarray] | None:
    """The score and each row's influence on it, or None if the score is undefined."""
    if metric in ROW_VALUES:
        values = ROW_VALUES[metric](outcome)
        mean = outcome.mean(values)
        return (mean, (values - mean) * outcome.shares) if np.isfinite(mean) else None
    if (score := METRICS[metric].score(outcome)) is None:
        return None
    slopes = _SLOPES[metric](outcome, score)
    return score, (slopes - outcome.mean(slopes)) * outcome.shares


# Each function below gives the derivative by each row's share of the weight, up to a constant.


def _rmse(outcome: Outcome, score: float) -> np.ndarray:
    return squared_errors(outcome) / (2 * score or 1)


def _r2(outcome: Outcome, score: float) -> np.ndarray:
    deviations = squared_deviations(outcome)
    return ((1 - score) * deviations - squared_errors(outcome)) / outcome.mean(deviations)


def _over_curves(of_levels: Callable[[Curve], tuple[np.ndarray, np.ndarray]], outcome: Outcome, _: float) -> np.ndarray:
    """`of_levels` gives the derivatives for a row of the class, and for another row, at each level."""
    total = np.zeros(len(outcome.y))
    for curve in outcome.curves():
        of_class, of_others = of_levels(curve)
        slopes = of_others.take(curve.levels)
        slopes[curve.is_class] = of_class[curve.levels[curve.is_class]]
        total += slopes
    return total / len(outcome.judged_classes)


def _placements(curve: Curve) -> tuple[np.ndarray, np.ndarray]:
    """DeLong's: the share of its pairs that a row puts in the right order, less the mean of that."""
    hits, alarms = curve.hits.sum(), curve.alarms.sum()
    below = 1 - (np.cumsum(curve.alarms) - curve.alarms / 2) / alarms
    above = (np.cumsum(curve.hits) - curve.hits / 2) / hits
    area = (curve.hits * below).sum() / hits
    return (below - area) / hits, (above - area) / alarms


def _precisions(curve: Curve) -> tuple[np.ndarray, np.ndarray]:
    """A row changes the precision at its own level and at all lower ones, and a row of the class adds a term."""
    flagged, hits = np.cumsum(curve.hits + curve.alarms), curve.hits.sum()
    precision, pull = np.cumsum(curve.hits) / flagged, curve.hits / flagged
    diluted = np.cumsum((pull * precision)[::-1])[::-1]
    area = (curve.hits * precision).sum() / hits
    return (precision - area + np.cumsum(pull[::-1])[::-1] - diluted) / hits, -diluted / hits


def _by_tallies(outcome: Outcome, true: np.ndarray, decided: np.ndarray, right: np.ndarray) -> np.ndarray:
    """From the derivatives by each class's three tallies."""
    y, decisions = outcome.y, outcome.decisions
    return true[y] + decided[decisions] + right[y] * (y == decisions)


def _of_classes(metric: str, outcome: Outcome, _: float) -> np.ndarray:
    (true, decided, right), share = outcome.tallies, SHARES_OF_TRUTH[metric]
    classes, mix = averaged_classes(outcome, metric), share * true + (1 - share) * decided
    counted, inverse = classes[mix[classes] > 0], np.zeros(len(mix))
    inverse[counted] = 1 / mix[counted]
    by_mix = -right * inverse**2
    return _by_tallies(outcome, share * by_mix, (1 - share) * by_mix, inverse) / len(classes)


def _mcc(outcome: Outcome, score: float) -> np.ndarray:
    true, decided, _ = outcome.tallies
    if np.count_nonzero(decided) < 2:
        return np.zeros(len(outcome.y))
    true_spread, decided_spread = 1 - (true**2).sum(), 1 - (decided**2).sum()
    scale = np.sqrt(true_spread * decided_spread)
    by_true = score * true / true_spread - decided / scale
    by_decided = score * decided / decided_spread - true / scale
    return _by_tallies(outcome, by_true, by_decided, np.full(len(true), 1 / scale))


_SLOPES: dict[str, Callable[[Outcome, float], np.ndarray]] = {
    "rmse": _rmse,
    "r2": _r2,
    "roc_auc": partial(_over_curves, _placements),
    "average_precision": partial(_over_curves, _precisions),
    "mcc": _mcc,
    **{metric: partial(_of_classes, metric) for metric in SHARES_OF_TRUTH},
}
