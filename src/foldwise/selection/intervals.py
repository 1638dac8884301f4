"""How far a test score could be from the truth.

The variance comes from the rows' influences, summed by group or block of time. A small sample often lacks the rare bad
rows that matter most, and then looks both better and surer than it is. So each end of an interval allows for a part of
an *unseen row* that pulls its way, as Jeffreys's interval does for a proportion. benchmarks/honesty.py measures the
coverage, by which the parts were set.
"""

import numpy as np
from scipy.special import betaincinv, ndtri, stdtrit

from foldwise.folds import Layout
from foldwise.metrics import Outcome, averaged_classes, metrics_for
from foldwise.selection.influence import assess
from foldwise.selection.units import Dependence

TAIL = 0.025
_UNSEEN_ROWS = {
    "log_loss": 0.1,
    "accuracy": 0.75,
    "precision": 0.75,
    "recall": 0.75,
    "rmse": 1.5,
    "mae": 0.5,
    "r2": 0.75,
}
_USUAL_UNSEEN_ROWS = 0.5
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
        low, high = _of_loss(score, influence, dependence, unseen)
    elif metric == "rmse":
        low, high = np.sqrt(_of_loss(score**2, 2 * score * influence, dependence, unseen))
    elif metric == "r2":
        # What is left unexplained is a ratio, which a rare row can also lower, by adding to the target's variance.
        high, low = 1 - _of_loss(1 - score, -influence, dependence, unseen, unseen_below=unseen)
    else:
        low, high = _of_bounded(score, influence, dependence, unseen, outcome, metric)
    return (float(min(low, score)), float(max(high, score))) if np.isfinite([low, high]).all() else None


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
    variance, sums = dependence.variance(influence / loss), (dependence.groups or dependence.rows).sums(influence)
    unseen, pulls = np.array([unseen_below, unseen_above]), np.array([-sums.min(), max(sums.max(), least_pull)]) / loss
    shifts = 1 + unseen * pulls
    reach = stdtrit(dependence.freedom, 1 - TAIL) * np.sqrt(variance + unseen * pulls**2) / shifts + np.log(shifts)
    return loss * np.exp(reach * [-1, 1])


def _of_bounded(
    score: float, influence: np.ndarray, dependence: Dependence, unseen: float, outcome: Outcome, metric: str
) -> np.ndarray:
    """Quantiles of the beta distribution with the score's mean and variance, after unseen rows at both bounds."""
    least, most = -1 if metric == "mcc" else 0, 2 if (metric, outcome.target.task) == ("brier", "multiclass") else 1
    share, pull = min(max((score - least) / (most - least), 0), 1), _largest_pull(outcome, metric)
    widening = stdtrit(dependence.freedom, TAIL) / ndtri(TAIL)
    variance = dependence.variance(influence) * (widening / (most - least)) ** 2
    pulls = np.array([pull, pull])  # down and up
    if metric in _RANKING_METRICS:
        # Under a good ranking, a misplaced row is misplaced by a little, and not behind all the others.
        pulls *= min(np.sqrt(1 - share) + 0.75 * np.sqrt(pull), 1), 1 - share
    if metric == "average_precision":
        variance *= 1 + 8 * pull  # Derivatives understate what the first few rows can do to a precision.
    mean = (share + unseen * pulls[1]) / (1 + unseen * pulls.sum())
    count = mean * (1 - mean) / (variance + unseen * np.square(pulls * [mean, 1 - mean]).sum())
    return least + (most - least) * betaincinv(count * mean, count * (1 - mean), [TAIL, 1 - TAIL])


def _largest_pull(outcome: Outcome, metric: str) -> float:
    """The share of a score that rests on one row: one over the count of rows that it is a mean of."""
    if metric in ("accuracy", "brier"):
        return float(np.square(outcome.shares).sum())
    codes, classes = outcome.decisions if metric == "precision" else outcome.truth, outcome.response.shape[1]
    totals, squares = (np.bincount(codes, shares, classes) for shares in (outcome.shares, np.square(outcome.shares)))
    pulls = np.where(totals > 0, squares / totals**2, 1)
    if metric == "roc_auc" and classes == 2:
        return float(pulls.max())
    pulls = pulls[outcome.present_classes if metric == "mcc" else averaged_classes(outcome, metric)]
    return float(np.linalg.norm(pulls) / len(pulls))
