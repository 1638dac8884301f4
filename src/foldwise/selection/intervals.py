"""How far a test score could be from the truth.

The variance comes from the rows' influences, summed by group or block of time. A small sample often lacks the rare bad
rows that matter most, and then looks both better and surer than it is. So each end of an interval allows for a part of
an *unseen row* that pulls its way, as Jeffreys's interval does for a proportion. benchmarks/honesty.py measures the
coverage, by which the constants were set.
"""

import math

import numpy as np
from scipy.special import betaincinv, ndtri, stdtrit

from foldwise.folds import Layout
from foldwise.objectives.metrics import (
    ROW_VALUES,
    SHARES_OF_TRUTH,
    Outcome,
    averaged_classes,
    metrics_for,
    scores_by_class,
    squared_errors,
)
from foldwise.selection.influence import assess
from foldwise.selection.units import Dependence

TAIL = 0.025
_UNSEEN_ROWS = {"log_loss": 0.1, "accuracy": 0.75, "precision": 0.4, "rmse": 0.75}
_USUAL_UNSEEN_ROWS = 0.5
# An unseen error lies this many steps of the tail beyond the worst one. A step is capped, as most errors may be 0.
_STEPS_BEYOND, _LONGEST_STEP = 1.5, 1.5
_RANKING_METRICS = ("roc_auc", "average_precision")

Interval = tuple[float, ...]


@np.errstate(all="ignore")
def score_intervals(outcome: Outcome, layout: Layout) -> dict[str, Interval | None]:
    """For each metric of the task, the low and high ends of a 95% interval, or None if the rows cannot give one."""
    dependence = Dependence.of(layout, outcome.shares)
    return {metric: _interval(outcome, metric, dependence) for metric in metrics_for(outcome.target)}


def _interval(outcome: Outcome, metric: str, dependence: Dependence) -> Interval | None:
    if len(dependence.units) < 2 or (assessed := assess(outcome, metric)) is None:
        return None
    (score, influence), unseen = assessed, _UNSEEN_ROWS.get(metric, _USUAL_UNSEEN_ROWS)
    if metric == "log_loss":
        # A mistake too rare to have shown among n rows had a probability of about 1 / n, and so a loss of log n.
        share = np.square(outcome.shares).sum()
        low, high = _of_loss(score, influence, dependence, unseen, least_pull=-share * np.log(share))
    elif metric == "mae":
        low, high = _of_errors(ROW_VALUES["mae"](outcome), outcome, dependence, unseen)
    elif metric == "rmse":
        low, high = np.sqrt(_of_errors(squared_errors(outcome), outcome, dependence, unseen))
    elif metric == "r2":
        low, high = _of_r2(score, influence, dependence, unseen, outcome)
    else:
        low, high = _of_bounded(score, influence, dependence, unseen, outcome, metric)
    return (float(min(low, score)), float(max(high, score))) if np.isfinite([low, high]).all() else None


def _variance(influence: np.ndarray, dependence: Dependence) -> float:
    """Rows on both sides of a boundary in time still depend on each other, so neighbouring blocks may covary."""
    variance = float(dependence.variance(influence))
    if dependence.blocks is None:
        return variance
    sums = dependence.blocks.sums(influence)
    # The sums add up to 0, which by itself makes neighbours covary negatively.
    return variance + 2 * max(sums[1:] @ sums[:-1] + np.square(sums).mean(), 0)


def _of_loss(
    loss: float,
    influence: np.ndarray,
    dependence: Dependence,
    unseen_above: float,
    unseen_below: float = 0,
    least_pull: float = 0,
) -> np.ndarray:
    """Student's interval for the logarithm of a loss. An unseen row is as extreme as the most extreme row or group."""
    if loss <= 0:
        return np.zeros(2)
    variance, sums = _variance(influence / loss, dependence), (dependence.groups or dependence.rows).sums(influence)
    unseen, pulls = np.array([unseen_below, unseen_above]), np.array([-sums.min(), max(sums.max(), least_pull)]) / loss
    shifts = 1 + unseen * pulls
    reach = stdtrit(dependence.freedom, 1 - TAIL) * np.sqrt(variance + unseen * pulls**2) / shifts + np.log(shifts)
    return loss * np.exp(reach * [-1, 1])


def _of_errors(errors: np.ndarray, outcome: Outcome, dependence: Dependence, unseen: float) -> np.ndarray:
    """For their mean. Errors have no bound, so the heavier their tail, the further out an unseen one lies.

    A *step* is Hill's estimate of the tail's index: the mean logarithm of the √n largest errors over the next one.
    It comes from many rows, and so still shows a heavy tail in a sample that lacks the extremes.
    """
    units, loss = dependence.groups or dependence.rows, outcome.mean(errors)
    influence = (errors - loss) * outcome.shares
    largest = np.sort(units.sums(errors * outcome.shares))[-1 - math.ceil(math.sqrt(len(units))) :]
    step = np.fmin(np.log(largest[1:] / largest[0]).mean(), _LONGEST_STEP)
    pull = units.sums(influence).max() * np.exp(_STEPS_BEYOND * step)
    return _of_loss(loss, influence, dependence, unseen, least_pull=pull)


def _of_r2(score: float, influence: np.ndarray, dependence: Dependence, unseen: float, outcome: Outcome) -> np.ndarray:
    # What is left unexplained is a ratio, which a rare row can also lower, by adding to the target's variance.
    ends = 1 - _of_loss(1 - score, -influence, dependence, unseen, unseen_below=unseen)
    if 0 < score < 1:
        # The errors may be anywhere in their own interval, while the variance that is explained stays.
        errors = squared_errors(outcome)
        ratios = _of_errors(errors, outcome, dependence, _UNSEEN_ROWS["rmse"]) / outcome.mean(errors)
        ends = np.append(ends, score / (score + (1 - score) * ratios))
    return np.array([ends.min(), ends.max()])


def _of_bounded(
    score: float, influence: np.ndarray, dependence: Dependence, unseen: float, outcome: Outcome, metric: str
) -> np.ndarray:
    """Quantiles of the beta distribution with the score's mean and variance, after unseen rows at both bounds."""
    least, most = -1 if metric == "mcc" else 0, 2 if (metric, outcome.target.task) == ("brier", "multiclass") else 1
    by_class, start, span = _pulls(outcome, metric), float(least), float(most - least)
    pull = np.linalg.norm(by_class) / len(by_class)
    if metric in SHARES_OF_TRUTH:
        # A mean over classes is in doubt mostly by the rarest, so it moves in their range, and with their skew.
        doubts = np.sqrt(by_class)
        span = doubts.mean() ** 2 / by_class.mean()
        start, pull = score - span * np.average(scores_by_class(outcome, metric), weights=doubts), pull / span
    share, widening = min(max((score - start) / span, 0), 1), stdtrit(dependence.freedom, TAIL) / ndtri(TAIL)
    variance = _variance(influence, dependence) * (widening / span) ** 2
    pulls = np.array([pull, pull])  # down and up
    if metric in _RANKING_METRICS:
        # Under a good ranking, a misplaced row is misplaced by a little, and not behind all the others.
        pulls *= min(np.sqrt(1 - share) + 0.75 * np.sqrt(pull), 1), 1 - share
    if metric == "average_precision":
        variance *= 1 + 8 * pull  # Derivatives understate what the first few rows can do to a precision.
    mean = (share + unseen * pulls[1]) / (1 + unseen * pulls.sum())
    count = mean * (1 - mean) / (variance + unseen * np.square(pulls * [mean, 1 - mean]).sum())
    return np.clip(start + span * betaincinv(count * mean, count * (1 - mean), [TAIL, 1 - TAIL]), least, most)


def _pulls(outcome: Outcome, metric: str) -> np.ndarray:
    """For each score that the metric averages, the share of it that rests on one row: one over its count of rows."""
    if metric in ("accuracy", "brier"):
        return np.square(outcome.shares).sum(keepdims=True)
    codes, classes = outcome.decisions if metric == "precision" else outcome.y, outcome.prediction.shape[1]
    totals, squares = (np.bincount(codes, shares, classes) for shares in (outcome.shares, np.square(outcome.shares)))
    pulls = np.where(totals > 0, squares / totals**2, 1)
    if metric == "roc_auc" and classes == 2:
        return pulls.max(keepdims=True)
    return pulls[outcome.present_classes if metric == "mcc" else averaged_classes(outcome, metric)]
