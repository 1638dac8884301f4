"""Metrics of a regression's errors."""

from dataclasses import replace

import numpy as np

from foldwise.objectives.intervals import ScoreSample, heavy_tail_interval, log_interval
from foldwise.objectives.losses import ABSOLUTE_ERROR, SQUARED_ERROR, Loss
from foldwise.objectives.metrics.base import MeanMetric, Metric
from foldwise.objectives.outcome import Outcome
from foldwise.objectives.tasks import REGRESSION
from foldwise.table.target import Target


class RootMeanSquaredError(Metric):
    name, title = "rmse", "RMSE"
    tasks = REGRESSION
    higher_is_better = False
    bounds = (0, np.inf)
    pseudo_count = 0.75

    def compute(self, outcome: Outcome) -> float:
        return np.sqrt(outcome.mean(_squared_errors(outcome)))

    def gradient(self, outcome: Outcome, score: float) -> np.ndarray:
        return _squared_errors(outcome) / (2 * score or 1)

    def interval_ends(self, sample: ScoreSample) -> np.ndarray:
        return np.sqrt(heavy_tail_interval(_squared_errors(sample.outcome), sample, self.pseudo_count))


class MeanAbsoluteError(MeanMetric):
    name, title = "mae", "MAE"
    tasks = REGRESSION
    higher_is_better = False
    bounds = (0, np.inf)
    pseudo_count = 0.65

    def row_values(self, outcome: Outcome) -> np.ndarray:
        return ABSOLUTE_ERROR(outcome.y, outcome.prediction)

    def interval_ends(self, sample: ScoreSample) -> np.ndarray:
        return heavy_tail_interval(self.row_values(sample.outcome), sample, self.pseudo_count)

    def loss(self, target: Target) -> Loss:
        return ABSOLUTE_ERROR


class RSquared(Metric):
    name, title = "r2", "R²"
    tasks = REGRESSION
    higher_is_better = True
    bounds = (-np.inf, 1)

    def compute(self, outcome: Outcome) -> float:
        variance = np.float64(outcome.mean(_squared_deviations(outcome)))
        return float(1 - outcome.mean(_squared_errors(outcome)) / variance) if np.ptp(outcome.y) else np.nan

    def gradient(self, outcome: Outcome, score: float) -> np.ndarray:
        deviations = _squared_deviations(outcome)
        return ((1 - score) * deviations - _squared_errors(outcome)) / outcome.mean(deviations)

    def interval_ends(self, sample: ScoreSample) -> np.ndarray:
        # What is left unexplained is a ratio, which a rare row can also lower, by adding to the target's variance.
        score, outcome = sample.score, sample.outcome
        unexplained = replace(sample, score=1 - score, influence=-sample.influence)
        ends = 1 - log_interval(unexplained, (self.pseudo_count, self.pseudo_count))
        errors = _squared_errors(outcome)
        if 0 < score < 1:
            # The errors may be anywhere in their own interval, while the variance that is explained stays.
            ratios = heavy_tail_interval(errors, sample, RootMeanSquaredError.pseudo_count) / outcome.mean(errors)
            ends = np.append(ends, score / (score + (1 - score) * ratios))
        if ((parts := errors * outcome.shares) > parts.sum() / 2).any():
            # One outlier in the target makes up most of both sums. Their ratio is then near 1, and only seems sure.
            without = self.score(outcome.take(parts < parts.max()))
            ends = np.append(ends, score if without is None else without)
        return np.array([ends.min(), ends.max()])


def _squared_errors(outcome: Outcome) -> np.ndarray:
    return SQUARED_ERROR(outcome.y, outcome.prediction)


def _squared_deviations(outcome: Outcome) -> np.ndarray:
    return np.square(outcome.y - outcome.mean(outcome.y))
