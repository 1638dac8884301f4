"""Scores, never negated. A score that the rows leave undefined, such as the ROC AUC of one class, is None."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any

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

    def scored_by(self, function: str, truth: np.ndarray, guess: np.ndarray, **options: Any) -> float:
        # Imported here because scikit-learn takes a second to import, and predicting needs none of it.
        return getattr(import_module("sklearn.metrics"), function)(truth, guess, sample_weight=self.weight, **options)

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
        value = float(self.compute(outcome))
        return value if np.isfinite(value) else None


def _of_values(function: str) -> Callable[[Outcome], float]:
    return lambda outcome: outcome.scored_by(function, outcome.truth, outcome.response)


def _r2(outcome: Outcome) -> float:
    return _of_values("r2_score")(outcome) if np.ptp(outcome.truth) else np.nan


def _of_probabilities(function: str) -> Callable[[Outcome], float]:
    def compute(outcome: Outcome) -> float:
        return outcome.scored_by(function, outcome.truth, outcome.response, labels=range(len(outcome.target.classes)))

    return compute


def _of_ranking(function: str) -> Callable[[Outcome], float]:
    def compute(outcome: Outcome) -> float:
        if not np.ptp(outcome.truth):
            return np.nan
        truth, response = outcome.truth, outcome.response
        return np.mean([outcome.scored_by(function, truth == k, response[:, k]) for k in outcome.judged_classes]).item()

    return compute


def _of_decisions(function: str, **options: Any) -> Callable[[Outcome], float]:
    return lambda outcome: outcome.scored_by(function, outcome.truth, outcome.response.argmax(axis=1), **options)


def _of_classes(function: str, every_class: bool = False) -> Callable[[Outcome], float]:
    def compute(outcome: Outcome) -> float:
        labels = np.unique(outcome.truth) if every_class else outcome.judged_classes
        return _of_decisions(function, labels=labels, average="macro", zero_division=0.0)(outcome)

    return compute


def _mcc(outcome: Outcome) -> float:
    return _of_decisions("matthews_corrcoef")(outcome) if np.ptp(outcome.truth) else np.nan


# The first of each is the default.
_CLASSIFICATION = {
    "log_loss": Metric(_of_probabilities("log_loss"), higher_is_better=False),
    "brier": Metric(_of_probabilities("brier_score_loss"), higher_is_better=False),
    "roc_auc": Metric(_of_ranking("roc_auc_score"), higher_is_better=True),
    "average_precision": Metric(_of_ranking("average_precision_score"), higher_is_better=True),
    "accuracy": Metric(_of_decisions("accuracy_score"), higher_is_better=True),
    "balanced_accuracy": Metric(_of_classes("recall_score", every_class=True), higher_is_better=True),
    "precision": Metric(_of_classes("precision_score"), higher_is_better=True),
    "recall": Metric(_of_classes("recall_score"), higher_is_better=True),
    "f1": Metric(_of_classes("f1_score"), higher_is_better=True),
    "mcc": Metric(_mcc, higher_is_better=True),
}
_REGRESSION = {
    "rmse": Metric(_of_values("root_mean_squared_error"), higher_is_better=False),
    "mae": Metric(_of_values("mean_absolute_error"), higher_is_better=False),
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
