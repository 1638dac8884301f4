"""Metrics of the classes that are decided: functions of the confusion matrix."""

import numpy as np

from foldwise.objectives.intervals import ScoreSample, beta_interval, class_pulls, mean_pull
from foldwise.objectives.metrics.base import MeanMetric, Metric
from foldwise.objectives.outcome import Outcome
from foldwise.objectives.tasks import CLASSIFICATION


class DecisionMetric(Metric):
    tasks = CLASSIFICATION
    higher_is_better = True
    reads = "decisions"
    bounds = (0, 1)


class Accuracy(MeanMetric, DecisionMetric):
    name = "accuracy"
    pseudo_count = 0.75
    is_percentage = True

    def row_values(self, outcome: Outcome) -> np.ndarray:
        return outcome.decisions == outcome.y


class FScore(DecisionMetric):
    """A class's right decisions over a mix of its rows and its decisions; of the positive class, or macro averaged."""

    recall_weight: float  # the share of its rows in the mix

    def averaged_classes(self, outcome: Outcome) -> np.ndarray:
        return outcome.scored_classes

    def by_class(self, outcome: Outcome) -> np.ndarray:
        true, decided, right = outcome.class_totals[:, self.averaged_classes(outcome)]
        mix = self.recall_weight * true + (1 - self.recall_weight) * decided
        return np.where(mix > 0, right / mix, 0)

    def compute(self, outcome: Outcome) -> float:
        return float(self.by_class(outcome).mean())

    def gradient(self, outcome: Outcome, score: float) -> np.ndarray:
        (true, decided, right), share = outcome.class_totals, self.recall_weight
        classes, mix = self.averaged_classes(outcome), share * true + (1 - share) * decided
        counted, inverse = classes[mix[classes] > 0], np.zeros(len(mix))
        inverse[counted] = 1 / mix[counted]
        by_mix = -right * inverse**2
        return _row_gradient(outcome, share * by_mix, (1 - share) * by_mix, inverse) / len(classes)

    def interval_ends(self, sample: ScoreSample) -> np.ndarray:
        # A mean over classes is in doubt mostly by the rarest, so it moves in their range, and with their skew.
        outcome = sample.outcome
        codes = outcome.y if self.recall_weight else outcome.decisions
        pulls = class_pulls(outcome, codes)[self.averaged_classes(outcome)]
        doubts = np.sqrt(pulls)
        span = doubts.mean() ** 2 / pulls.mean()
        start = sample.score - span * np.average(self.by_class(outcome), weights=doubts)
        return beta_interval(sample, start, span, np.full(2, mean_pull(pulls) / span), self.pseudo_count)


class Precision(FScore):
    name = "precision"
    recall_weight = 0.0
    pseudo_count = 0.4
    is_percentage = True


class Recall(FScore):
    name = "recall"
    recall_weight = 1.0
    is_percentage = True


class F1(FScore):
    name, title = "f1", "F1"
    recall_weight = 0.5
    tunes_rule = True

    def threshold_merits(self, true_positives: np.ndarray, flagged: np.ndarray) -> np.ndarray:
        return true_positives / (true_positives[-1] + flagged)


class BalancedAccuracy(Recall):
    name = "balanced_accuracy"
    tunes_rule = True

    def averaged_classes(self, outcome: Outcome) -> np.ndarray:
        return outcome.present_classes

    def threshold_merits(self, true_positives: np.ndarray, flagged: np.ndarray) -> np.ndarray:
        """The covariance of label and decision."""
        return true_positives - true_positives[-1] * flagged


class MatthewsCorrelation(DecisionMetric):
    name, title = "mcc", "MCC"
    bounds = (-1, 1)
    tunes_rule = True

    def compute(self, outcome: Outcome) -> float:
        true, decided, right = outcome.class_totals
        if np.count_nonzero(true) < 2 or np.count_nonzero(decided) < 2:
            return np.nan if np.count_nonzero(true) < 2 else 0.0
        return (right.sum() - (true * decided).sum()) / np.sqrt((1 - (true**2).sum()) * (1 - (decided**2).sum()))

    def gradient(self, outcome: Outcome, score: float) -> np.ndarray:
        true, decided, _ = outcome.class_totals
        if np.count_nonzero(decided) < 2:
            return np.zeros(len(outcome.y))
        true_variance, decided_variance = 1 - (true**2).sum(), 1 - (decided**2).sum()
        scale = np.sqrt(true_variance * decided_variance)
        by_true = score * true / true_variance - decided / scale
        by_decided = score * decided / decided_variance - true / scale
        return _row_gradient(outcome, by_true, by_decided, np.full(len(true), 1 / scale))

    def pull(self, outcome: Outcome) -> float:
        return mean_pull(class_pulls(outcome, outcome.y)[outcome.present_classes])

    def threshold_merits(self, true_positives: np.ndarray, flagged: np.ndarray) -> np.ndarray:
        return (true_positives - true_positives[-1] * flagged) / np.sqrt(np.maximum(flagged * (1 - flagged), 1e-12))


def _row_gradient(outcome: Outcome, true: np.ndarray, decided: np.ndarray, right: np.ndarray) -> np.ndarray:
    """From the derivatives by each class's three `class_totals`."""
    y, decisions = outcome.y, outcome.decisions
    return true[y] + decided[decisions] + right[y] * (y == decisions)
