"""95% confidence intervals for a score, by the delta method. Each metric picks the one that suits its range.

The variance comes from the rows' influences, summed by group or block of time. A small sample often lacks the rare bad
rows that matter most, and then looks both better and surer than it is. So each end of an interval allows for a
*pseudo-count*: a part of an unseen row that pulls its way, as in Jeffreys's interval for a proportion.
benchmarks/honesty.py measures the coverage, by which the constants were set.

SciPy is imported on first use, as loading a model imports the metrics.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from foldwise.objectives.dependence import Dependence
from foldwise.objectives.outcome import Outcome

TAIL = 0.025
# An unseen error lies this many steps of the tail beyond the worst one: fewer where validated rows show that part of
# it, by their number for each scored row. A step is capped, as most errors may be 0.
_VALIDATED_PER_ROW, _STEPS_BEYOND, _LONGEST_STEP = (0, 4), (1.5, 0.75), 1.5
# A training row is an outlier if it pulls the score several times as far as any scored row: by the ratio of these
# quantiles of all the pulls, within limits. That is 3.6 for normal errors, and more where a heavy tail explains a gap.
_TAIL_QUANTILES, _OUTLIER_RATIOS = (0.8, 0.97), (3, 5)
# Outliers are few, and their sizes vary widely, so their true weight may be many times what the training rows show.
_OUTLIER_WEIGHT = 16


@dataclass(frozen=True)
class ScoreSample:
    """A score, and what its interval is made from."""

    outcome: Outcome
    dependence: Dependence
    score: float
    influence: np.ndarray
    validated_rows: int = 0  # that are searched for outliers

    @property
    def variance(self) -> float:
        return _variance(self.influence, self.dependence)

    @property
    def critical_value(self) -> float:
        from scipy.special import stdtrit

        return stdtrit(self.dependence.degrees_of_freedom, 1 - TAIL)


def _variance(influence: np.ndarray, dependence: Dependence) -> float:
    """Rows on both sides of a boundary in time still depend on each other, so neighbouring blocks may covary."""
    variance = float(dependence.variance(influence))
    if dependence.blocks is None:
        return variance
    sums = dependence.blocks.sums(influence)
    # The sums add up to 0, which by itself makes neighbours covary negatively.
    return variance + 2 * max(sums[1:] @ sums[:-1] + np.square(sums).mean(), 0)


def student_interval(sample: ScoreSample) -> np.ndarray:
    return sample.score + sample.critical_value * np.sqrt(sample.variance) * np.array([-1, 1])


def log_interval(sample: ScoreSample, pseudo_counts: tuple[float, float], min_pull: float = 0) -> np.ndarray:
    """Student's interval for the logarithm of a loss, with `pseudo_counts` below and above.

    An unseen row is as extreme as the most extreme row or group, and one above pulls by at least `min_pull`.
    """
    loss, dependence = sample.score, sample.dependence
    if loss <= 0:
        return np.zeros(2)
    variance = _variance(sample.influence / loss, dependence)
    sums = (dependence.groups or dependence.rows).sums(sample.influence)
    pulls = np.array([-sums.min(), max(sums.max(), min_pull)]) / loss
    shifts = 1 + pulls * pseudo_counts
    reach = sample.critical_value * np.sqrt(variance + pulls**2 * pseudo_counts) / shifts + np.log(shifts)
    return loss * np.exp(reach * [-1, 1])


def heavy_tail_interval(errors: np.ndarray, sample: ScoreSample, pseudo_count: float) -> np.ndarray:
    """For the mean of the rows' `errors`. They have no bound, so the heavier their tail, the further out an unseen one.

    A *step* is Hill's estimate of the tail's index: the mean logarithm of the √n largest errors over the next one.
    It comes from many rows, and so still shows a heavy tail in a sample that lacks the extremes.
    """
    outcome, dependence = sample.outcome, sample.dependence
    units, loss = dependence.groups or dependence.rows, outcome.mean(errors)
    influence = (errors - loss) * outcome.shares
    largest = np.sort(units.sums(errors * outcome.shares))[-1 - math.ceil(math.sqrt(len(units))) :]
    step = np.fmin(np.log(largest[1:] / largest[0]).mean(), _LONGEST_STEP)
    steps = np.interp(sample.validated_rows / len(errors), _VALIDATED_PER_ROW, _STEPS_BEYOND)
    pull = units.sums(influence).max() * np.exp(steps * step)
    return log_interval(ScoreSample(outcome, dependence, loss, influence), (0, pseudo_count), pull)


def with_unseen_outliers(
    outcome: Outcome, validated: Outcome, scored: Callable[[Outcome], tuple[float, np.ndarray] | None]
) -> Iterator[Outcome]:
    """For each direction, the scored rows, joined by any `validated` ones that pull the score far beyond them all.

    No interval from a sample alone can allow for a kind of row that the sample lacks. `scored` gives the influences.
    """
    rows, others = len(outcome.y), len(validated.y)
    decided = None if outcome.decided is None else np.append(outcome.decided, validated.decisions)
    weight = np.append(outcome.shares * rows, validated.shares * others)
    y, prediction = np.append(outcome.y, validated.y), np.concatenate([outcome.prediction, validated.prediction])
    pooled = Outcome(outcome.target, y, prediction, weight, decided)
    if (found := scored(pooled)) is None:
        return
    # Influences are measured from the mean, which outliers move, and pulls from the median.
    upwards = found[1] - np.nanmedian(found[1] / weight) * weight
    weighted = replace(pooled, weight=np.append(outcome.shares, _OUTLIER_WEIGHT * validated.shares))
    for pulls in (upwards, -upwards):
        near, far = np.quantile(pulls, _TAIL_QUANTILES)
        ratio = np.clip(far / near if near > 0 else np.inf, *_OUTLIER_RATIOS)
        if len(outliers := np.flatnonzero(pulls > ratio * max(pulls[:rows].max(), 0))):
            yield weighted.take(np.append(np.arange(rows), outliers))


def beta_interval(
    sample: ScoreSample, start: float, span: float, pulls: np.ndarray, pseudo_count: float, inflation: float = 1
) -> np.ndarray:
    """Quantiles of the beta distribution on `start` to `start + span` that has the score's mean and variance.

    `pulls` are the shares of the span by which an unseen row moves the score down and up.
    """
    from scipy.special import betaincinv, ndtri

    share, widening = min(max((sample.score - start) / span, 0), 1), sample.critical_value / ndtri(1 - TAIL)
    variance = sample.variance * (widening / span) ** 2 * inflation
    mean = (share + pseudo_count * pulls[1]) / (1 + pseudo_count * pulls.sum())
    count = mean * (1 - mean) / (variance + pseudo_count * np.square(pulls * [mean, 1 - mean]).sum())
    return start + span * betaincinv(count * mean, count * (1 - mean), [TAIL, 1 - TAIL])


def class_pulls(outcome: Outcome, codes: np.ndarray) -> np.ndarray:
    """For each class, the share of a score over its rows that rests on one row: one over Kish's count of them."""
    n_classes = outcome.prediction.shape[1]
    totals, squares = (np.bincount(codes, shares, n_classes) for shares in (outcome.shares, np.square(outcome.shares)))
    return np.where(totals > 0, squares / totals**2, 1)


def mean_pull(pulls: np.ndarray) -> float:
    """On a mean of scores that have these pulls."""
    return float(np.linalg.norm(pulls) / len(pulls))
