"""Scores, never negated. A score that the rows leave undefined, such as the ROC AUC of one class, is None.

They equal scikit-learn's, which takes a second to import and longer to check its input than to score a fold.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from foldwise.errors import InputError
from foldwise.table.target import Target

_LEAST_PROBABILITY = np.finfo(np.float64).eps


class Curve(NamedTuple):
    """One class against the rest. A *level* is a distinct probability of the class, numbered from the highest."""

    is_class: np.ndarray  # of each row
    levels: np.ndarray  # of each row
    hits: np.ndarray  # the class's share of all the weight, at each level
    alarms: np.ndarray  # that of the other rows


@dataclass(frozen=True)
class Outcome:
    """Predictions beside the truth."""

    target: Target
    y: np.ndarray
    prediction: np.ndarray
    weight: np.ndarray | None
    decided: np.ndarray | None = None  # class codes, if a rule other than the likeliest class gave them

    @cached_property
    def decisions(self) -> np.ndarray:
        return self.prediction.argmax(axis=1) if self.decided is None else self.decided

    @cached_property
    def shares(self) -> np.ndarray:
        """Each row's share of the weight."""
        weight = np.ones(len(self.y)) if self.weight is None else self.weight
        return weight / weight.sum()

    def mean(self, values: np.ndarray) -> float:
        if self.weight is None:
            return float(values.sum(dtype=np.float64) / len(values))
        return float((values * self.weight).sum() / self.weight.sum())

    @cached_property
    def tallies(self) -> np.ndarray:
        """(3, classes): each class's share of the truth, of the decisions, and of the right decisions."""
        decided, classes = self.decisions, self.prediction.shape[1]
        weight = np.ones(len(decided)) if self.weight is None else self.weight
        parts = (self.y, weight), (decided, weight), (decided, weight * (decided == self.y))
        return np.array([np.bincount(codes, counted, classes) for codes, counted in parts]) / weight.sum()

    @cached_property
    def present_classes(self) -> np.ndarray:
        return np.flatnonzero(np.bincount(self.y))

    @property
    def judged_classes(self) -> np.ndarray:
        """The positive class of a binary task; otherwise every class present, to be averaged."""
        return self.present_classes if self.target.positive is None else np.array([self.target.positive])

    def curves(self) -> Iterator[Curve]:
        """One for each judged class."""
        for code, levels in zip(self.judged_classes, self._levels, strict=True):
            is_class = self.y == code
            hits = np.bincount(levels[is_class], self.shares[is_class], levels.max() + 1)
            yield Curve(is_class, levels, hits, np.bincount(levels, self.shares * ~is_class))

    @cached_property
    def _levels(self) -> np.ndarray:
        """Kept, because the sort is most of the cost of every score and interval that ranks rows."""
        levels = np.empty((len(self.judged_classes), len(self.y)), np.int32)
        for of_class, code in zip(levels, self.judged_classes, strict=True):
            negated = -self.prediction[:, code]
            order = np.argsort(negated)
            of_class[order] = np.cumsum(np.diff(negated[order], prepend=negated[order[0]]) != 0)
        return levels


@dataclass(frozen=True)
class Metric:
    """One way to score predictions."""

    compute: Callable[[Outcome], float]
    higher_is_better: bool

    def score(self, outcome: Outcome) -> float | None:
        with np.errstate(all="ignore"):
            value = float(self.compute(outcome))
        return value if np.isfinite(value) else None


def squared_errors(outcome: Outcome) -> np.ndarray:
    return np.square(outcome.y - outcome.prediction)


def squared_deviations(outcome: Outcome) -> np.ndarray:
    return np.square(outcome.y - outcome.mean(outcome.y))


def _r2(outcome: Outcome) -> float:
    variance = np.float64(outcome.mean(squared_deviations(outcome)))
    return float(1 - outcome.mean(squared_errors(outcome)) / variance) if np.ptp(outcome.y) else np.nan


def _given_to_truth(outcome: Outcome) -> np.ndarray:
    return outcome.prediction[np.arange(len(outcome.y)), outcome.y].astype(np.float64, copy=False)


def _log_losses(outcome: Outcome) -> np.ndarray:
    return -np.log(np.minimum(np.maximum(_given_to_truth(outcome), _LEAST_PROBABILITY), 1 - _LEAST_PROBABILITY))


def _brier_losses(outcome: Outcome) -> np.ndarray:
    errors = outcome.prediction.astype(np.float64)
    errors[np.arange(len(errors)), outcome.y] -= 1
    return np.einsum("ij,ij->i", errors, errors) / (2 if outcome.target.task == "binary" else 1)


# The metrics that are a weighted mean of one value for each row.
ROW_VALUES: dict[str, Callable[[Outcome], np.ndarray]] = {
    "log_loss": _log_losses,
    "brier": _brier_losses,
    "accuracy": lambda outcome: outcome.decisions == outcome.y,
    "mae": lambda outcome: np.abs(outcome.y - outcome.prediction),
}
# The metrics that divide a class's right decisions by a mix of its rows and its decisions: the share of its rows.
SHARES_OF_TRUTH = {"balanced_accuracy": 1.0, "precision": 0.0, "recall": 1.0, "f1": 0.5}


def _of_rows(name: str) -> Callable[[Outcome], float]:
    return lambda outcome: outcome.mean(ROW_VALUES[name](outcome))


def _of_ranking(area: Callable[[Curve], float]) -> Callable[[Outcome], float]:
    def compute(outcome: Outcome) -> float:
        if len(outcome.present_classes) < 2:
            return np.nan
        return min(float(np.mean([area(curve) for curve in outcome.curves()])), 1.0)

    return compute


def roc_area(curve: Curve) -> float:
    above = np.cumsum(curve.hits)
    return float((curve.alarms * ((above - curve.hits / 2) / above[-1])).sum() / curve.alarms.sum())


def precision_area(curve: Curve) -> float:
    above = np.cumsum(curve.hits)
    return float((curve.hits * (above / (above + np.cumsum(curve.alarms)))).sum() / curve.hits.sum())


def averaged_classes(outcome: Outcome, name: str) -> np.ndarray:
    return outcome.present_classes if name == "balanced_accuracy" else outcome.judged_classes


def scores_by_class(outcome: Outcome, name: str) -> np.ndarray:
    """Of each class that the metric averages."""
    true, decided, right = outcome.tallies[:, averaged_classes(outcome, name)]
    mix = SHARES_OF_TRUTH[name] * true + (1 - SHARES_OF_TRUTH[name]) * decided
    return np.where(mix > 0, right / mix, 0)


def _of_classes(name: str) -> Callable[[Outcome], float]:
    return lambda outcome: float(scores_by_class(outcome, name).mean())


def _mcc(outcome: Outcome) -> float:
    true, decided, right = outcome.tallies
    if np.count_nonzero(true) < 2 or np.count_nonzero(decided) < 2:
        return np.nan if np.count_nonzero(true) < 2 else 0.0
    return float((right.sum() - (true * decided).sum()) / np.sqrt((1 - (true**2).sum()) * (1 - (decided**2).sum())))


# The first of each is the default.
_CLASSIFICATION = {
    "log_loss": Metric(_of_rows("log_loss"), higher_is_better=False),
    "brier": Metric(_of_rows("brier"), higher_is_better=False),
    "roc_auc": Metric(_of_ranking(roc_area), higher_is_better=True),
    "average_precision": Metric(_of_ranking(precision_area), higher_is_better=True),
    "accuracy": Metric(_of_rows("accuracy"), higher_is_better=True),
    "balanced_accuracy": Metric(_of_classes("balanced_accuracy"), higher_is_better=True),
    "precision": Metric(_of_classes("precision"), higher_is_better=True),
    "recall": Metric(_of_classes("recall"), higher_is_better=True),
    "f1": Metric(_of_classes("f1"), higher_is_better=True),
    "mcc": Metric(_mcc, higher_is_better=True),
}
_REGRESSION = {
    "rmse": Metric(lambda outcome: np.sqrt(outcome.mean(squared_errors(outcome))), higher_is_better=False),
    "mae": Metric(_of_rows("mae"), higher_is_better=False),
    "r2": Metric(_r2, higher_is_better=True),
}
METRICS = _CLASSIFICATION | _REGRESSION


def choose_metric(name: str | None, target: Target) -> str:
    """`name` if it suits the task, or the task's default."""
    suitable = metrics_for(target)
    if name is None:
        return next(iter(suitable))
    if name not in suitable:
        raise InputError(f"There is no metric {name!r} for a {target.task} task. Choose from {', '.join(suitable)}.")
    return name


def score_all(outcome: Outcome) -> dict[str, float | None]:
    """Every metric of the task."""
    return {name: metric.score(outcome) for name, metric in metrics_for(outcome.target).items()}


def metrics_for(target: Target) -> dict[str, Metric]:
    return _REGRESSION if target.task == "regression" else _CLASSIFICATION
