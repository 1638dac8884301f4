"""Common scores without scikit-learn's checks, which take longer than a small fit.

Whatever is unusual, such as a class that is missing or a score that is undefined, is left to scikit-learn's scorer.
"""

from collections.abc import Callable
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from foldwise.choices import Task
from foldwise.estimators.grid.stages import RoutedData
from foldwise.objectives.metrics import METRICS, Outcome
from foldwise.objectives.tasks import ALL_TASKS, BINARY
from foldwise.sklearn_private import _BaseScorer, _MultimetricScorer, _PassthroughScorer
from foldwise.table.target import Target


class _FastScorer(NamedTuple):
    metric: str
    reads: str  # values, labels, ranks or probabilities
    tasks: tuple[Task, ...] = ALL_TASKS
    finds_one: bool = False  # whether the positive class is the label 1, and not just the last
    finish: Callable[[float], float] = float


_FAST_SCORERS = {
    "r2": _FastScorer("r2", "values"),
    "neg_root_mean_squared_error": _FastScorer("rmse", "values", finish=lambda error: -error),
    "neg_mean_squared_error": _FastScorer("rmse", "values", finish=lambda error: -(error**2)),
    "neg_mean_absolute_error": _FastScorer("mae", "values", finish=lambda error: -error),
    "accuracy": _FastScorer("accuracy", "labels"),
    "balanced_accuracy": _FastScorer("balanced_accuracy", "labels"),
    "matthews_corrcoef": _FastScorer("mcc", "labels"),
    **{name: _FastScorer(name, "labels", BINARY, finds_one=True) for name in ("f1", "precision", "recall")},
    **{f"{name}_macro": _FastScorer(name, "labels", ("multiclass",)) for name in ("f1", "recall")},
    "roc_auc": _FastScorer("roc_auc", "ranks", BINARY),
    "average_precision": _FastScorer("average_precision", "ranks", BINARY, finds_one=True),
    "neg_log_loss": _FastScorer("log_loss", "probabilities", finish=lambda loss: -loss),
}
_DEFAULTS = {ClassifierMixin.score: "accuracy", RegressorMixin.score: "r2"}


def only_predicts(scorer: object) -> bool:
    """Whether a scorer asks nothing of a model but predictions. A function of the user's may read anything."""
    scorers = scorer._scorers.values() if isinstance(scorer, _MultimetricScorer) else [scorer]
    return all(isinstance(one, _BaseScorer | _PassthroughScorer) for one in scorers)


_target = cache(Target.unnamed)


class QuickScorer:
    """For the models of our own that one fold's training rows gave, which all have the same classes."""

    def __init__(self, scoring: Any, rows: RoutedData, model: BaseEstimator) -> None:
        self._X, self._y, weight = rows.X, np.asarray(rows.y), rows.options.get("sample_weight")
        self._weight = None if weight is None else np.asarray(weight, np.float64)
        self._classes = np.asarray(getattr(model, "classes_", ())) if self._y.ndim == 1 else np.empty(0)
        self._is_single = scoring is None or isinstance(scoring, str)
        names = [scoring or _DEFAULTS.get(type(model).score)] if self._is_single else scoring
        names = {} if callable(names) else names if isinstance(names, dict) else {name: name for name in names}
        self._metrics: dict[str, Any] = {
            key: isinstance(name, str) and _FAST_SCORERS.get(name) for key, name in names.items()
        }
        self._applies = bool(names) and all(map(self._suits, self._metrics.values())) and self._y_encoded is not None

    def _suits(self, fast: _FastScorer | None) -> bool:
        classes = self._classes
        if not fast or len(classes) == 1 or (fast.reads == "values") != (len(classes) == 0):
            return False
        return _target(len(classes)).task in fast.tasks and not (fast.finds_one and classes[-1] != 1)

    @cached_property
    def _y_encoded(self) -> np.ndarray | None:
        y, classes, weight = self._y, self._classes, self._weight
        if y.ndim != 1 or len(y) < 2 or (weight is not None and (weight.shape != y.shape or not weight.min() >= 0)):
            return None
        if not len(classes):
            return y.astype(np.float64, copy=False) if y.dtype.kind in "iuf" else None
        codes = classes.searchsorted(y).clip(max=len(classes) - 1)
        return codes if (classes[codes] == y).all() and np.bincount(codes, weight, len(classes)).all() else None

    def _outcome(self, model: BaseEstimator, reads: str) -> Outcome:
        X, classes, decided = self._X, self._classes, None
        if reads == "values":
            prediction = model.predict(X)
        elif reads == "labels":
            prediction, decided = np.empty((0, len(classes))), classes.searchsorted(model.predict(X))
        elif reads == "ranks" and hasattr(model, "decision_function"):
            prediction = np.outer(model.decision_function(X), [-1, 1])
        else:
            prediction = model.predict_proba(X)
        return Outcome(_target(len(classes)), self._y_encoded, prediction, self._weight, decided)  # type: ignore[arg-type]

    def score(self, model: BaseEstimator) -> float | dict[str, float] | None:
        if not self._applies:
            return None
        outcomes: dict[str, Outcome] = {}
        scores = {}
        for key, fast in self._metrics.items():
            if fast.reads not in outcomes:
                outcomes[fast.reads] = self._outcome(model, fast.reads)
            # A score of 0 may stand for a division by 0, of which scikit-learn warns.
            if not (score := METRICS[fast.metric].score(outcomes[fast.reads])):
                return None
            scores[key] = fast.finish(score)
        return scores.popitem()[1] if self._is_single else scores
