"""Scores, never negated. A score that the rows leave undefined, such as the ROC AUC of one class, is None.

They equal scikit-learn's, which takes a second to import and longer to check its input than to score a fold.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from foldwise.errors import InputError
from foldwise.table.target import Target


@dataclass(frozen=True)
class Outcome:
    """Predictions beside the truth."""

    target: Target
    truth: np.ndarray
    response: np.ndarray
    weight: np.ndarray | None
    decided: np.ndarray | None = None  # class codes, if a rule other than the likeliest class gave them

    @cached_property
    def decisions(self) -> np.ndarray:
        return self.response.argmax(axis=1) if self.decided is None else self.decided

    def mean(self, values: np.ndarray) -> float:
        return float(np.average(values, weights=self.weight))

    @cached_property
    def tallies(self) -> np.ndarray:
        """(3, classes): each class's share of the truth, of the decisions, and of the right decisions."""
        decided, classes = self.decisions, self.response.shape[1]
        weight = np.ones(len(decided)) if self.weight is None else self.weight
        parts = (self.truth, weight), (decided, weight), (decided, weight * (decided == self.truth))
        return np.array([np.bincount(codes, counted, classes) for codes, counted in parts]) / weight.sum()

    @property
    def judged_classes(self) -> np.ndarray:
        """The positive class of a binary task; otherwise every class present, to be averaged."""
        return np.unique(self.truth) if self.target.positive is None else np.array([self.target.positive])


@dataclass(frozen=True)
class Metric:
    """One way to score predictions."""

    compute: Callable[[Outcome], float]
    higher_is_better: bool

    def score(self, outcome: Outcome) -> float | None:
        with np.errstate(all="ignore"):
            value = float(self.compute(outcome))
        return value if np.isfinite(value) else None


def _squared_error(outcome: Outcome) -> float:
    return outcome.mean(np.square(outcome.truth - outcome.response))


def _r2(outcome: Outcome) -> float:
    variance = np.float64(outcome.mean(np.square(outcome.truth - outcome.mean(outcome.truth))))
    return float(1 - _squared_error(outcome) / variance) if np.ptp(outcome.truth) else np.nan


def _log_loss(outcome: Outcome) -> float:
    right, least = outcome.response[np.arange(len(outcome.truth)), outcome.truth], np.finfo(np.float64).eps
    return outcome.mean(-np.log(np.clip(right.astype(np.float64), least, 1 - least)))


def _brier(outcome: Outcome) -> float:
    errors = outcome.response - (outcome.truth[:, None] == np.arange(outcome.response.shape[1]))
    return outcome.mean(np.square(errors).sum(axis=1)) / (2 if outcome.target.task == "binary" else 1)


def _of_ranking(area: Callable[[np.ndarray, np.ndarray], float]) -> Callable[[Outcome], float]:
    """`area` takes the weight of the class's rows and of the others at or above each distinct probability."""

    def of_class(outcome: Outcome, code: int) -> float:
        order = np.argsort(-outcome.response[:, code])
        ends = np.append(np.diff(outcome.response[order, code]) != 0, True)
        is_class, weight = outcome.truth[order] == code, 1.0 if outcome.weight is None else outcome.weight[order]
        return area(np.cumsum(weight * is_class)[ends], np.cumsum(weight * ~is_class)[ends])

    def compute(outcome: Outcome) -> float:
        if not np.ptp(outcome.truth):
            return np.nan
        return float(np.mean([of_class(outcome, code) for code in outcome.judged_classes]))

    return compute


def _roc_area(hits: np.ndarray, alarms: np.ndarray) -> float:
    return float(np.trapezoid(np.append(0, hits) / hits[-1], np.append(0, alarms) / alarms[-1]))


def _precision_area(hits: np.ndarray, alarms: np.ndarray) -> float:
    return float((np.diff(hits, prepend=0) * hits / (hits + alarms)).sum() / hits[-1])


def _of_classes(share_of_truth: float, every_class: bool = False) -> Callable[[Outcome], float]:
    """Right decisions over a mix of the class's rows and its decisions: recall at 1, precision at 0, F1 between."""

    def compute(outcome: Outcome) -> float:
        true, decided, right = outcome.tallies[:, np.unique(outcome.truth) if every_class else outcome.judged_classes]
        return float(np.nan_to_num(right / (share_of_truth * true + (1 - share_of_truth) * decided)).mean())

    return compute


def _mcc(outcome: Outcome) -> float:
    true, decided, right = outcome.tallies
    if np.count_nonzero(true) < 2 or np.count_nonzero(decided) < 2:
        return np.nan if np.count_nonzero(true) < 2 else 0.0
    return float((right.sum() - (true * decided).sum()) / np.sqrt((1 - (true**2).sum()) * (1 - (decided**2).sum())))


def _accuracy(outcome: Outcome) -> float:
    return outcome.mean(outcome.decisions == outcome.truth)


# The first of each is the default.
_CLASSIFICATION = {
    "log_loss": Metric(_log_loss, higher_is_better=False),
    "brier": Metric(_brier, higher_is_better=False),
    "roc_auc": Metric(_of_ranking(_roc_area), higher_is_better=True),
    "average_precision": Metric(_of_ranking(_precision_area), higher_is_better=True),
    "accuracy": Metric(_accuracy, higher_is_better=True),
    "balanced_accuracy": Metric(_of_classes(1, every_class=True), higher_is_better=True),
    "precision": Metric(_of_classes(0), higher_is_better=True),
    "recall": Metric(_of_classes(1), higher_is_better=True),
    "f1": Metric(_of_classes(1 / 2), higher_is_better=True),
    "mcc": Metric(_mcc, higher_is_better=True),
}
_REGRESSION = {
    "rmse": Metric(lambda outcome: np.sqrt(_squared_error(outcome)), higher_is_better=False),
    "mae": Metric(lambda outcome: outcome.mean(np.abs(outcome.truth - outcome.response)), higher_is_better=False),
    "r2": Metric(_r2, higher_is_better=True),
}
METRICS = _CLASSIFICATION | _REGRESSION


def choose_metric(name: str | None, target: Target) -> str:
    """`name` if it suits the task, or the task's default."""
    suitable = _metrics_for(target)
    if name is None:
        return next(iter(suitable))
    if name not in suitable:
        raise InputError(f"There is no metric {name!r} for a {target.task} task. Choose from {', '.join(suitable)}.")
    return name


def score_all(outcome: Outcome) -> dict[str, float | None]:
    """Every metric of the task."""
    return {name: metric.score(outcome) for name, metric in _metrics_for(outcome.target).items()}


def _metrics_for(target: Target) -> dict[str, Metric]:
    return _REGRESSION if target.task == "regression" else _CLASSIFICATION
