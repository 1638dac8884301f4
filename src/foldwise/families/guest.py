"""Any scikit-learn estimator, on our folds. It gets the matrix of `DenseEncoder`, which every estimator can take."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from foldwise.choices import Task
from foldwise.errors import InputError
from foldwise.families.base import Family, Fit, Problem, Sample, Settings
from foldwise.models.encoders import DenseEncoder
from foldwise.objectives.tasks import REGRESSION

_CALIBRATION_FOLDS = 3
_ROUNDING = 1e-3
_CLASS_WEIGHTS = ("class_weight", "class_weights", "scale_pos_weight", "is_unbalance")
# Nothing is known of a guest's speed, so prefer="fast" takes any tied model of ours before it.
_UNKNOWN_COST = 1_000.0

type Estimator = Any  # of any library that follows scikit-learn's interface


@dataclass(frozen=True, eq=False)
class FittedExternalEstimator:
    """A fitted guest. It is code, not data, so it cannot go into a model file."""

    estimator: Estimator
    recipe: Estimator  # unfitted, for a refit
    present: np.ndarray  # the codes of the classes that it was trained on
    classes: int

    def predict(self, features: np.ndarray, threads: int = 1) -> np.ndarray:
        features = features.copy()  # Other members read the same matrix, and a guest may write to it.
        if not self.classes:
            return np.asarray(self.estimator.predict(features), np.float64).reshape(len(features))
        probabilities = np.zeros((len(features), self.classes))
        probabilities[:, self.present] = self.estimator.predict_proba(features)
        totals = probabilities.sum(axis=1, keepdims=True)
        if (probabilities < 0).any() or (np.abs(totals - 1) > _ROUNDING).any():
            raise InputError("A guest's probabilities are negative or do not sum to 1. Correct its predict_proba.")
        return probabilities / totals


class Guest(Family):
    encoder = DenseEncoder

    def __init__(self, estimator: Estimator) -> None:
        self.estimator = estimator

    def check(self, task: Task) -> None:
        from sklearn.base import is_classifier, is_regressor

        name = type(self.estimator).__name__
        kind, is_suitable = ("regressor", is_regressor) if task in REGRESSION else ("classifier", is_classifier)
        if isinstance(self.estimator, type):
            raise InputError(f"The guest {self.estimator.__name__} is a class. Give an instance of it.")
        if not hasattr(self.estimator, "__sklearn_tags__") or not is_suitable(self.estimator):
            raise InputError(f"The guest {name} does not suit a {task} task. Give a scikit-learn {kind}.")

    def portfolio(self, problem: Problem) -> list[Settings]:
        return [{}]

    def prediction_cost(self, predictor: FittedExternalEstimator) -> float:
        return _UNKNOWN_COST

    def fit(self, sample: Sample, candidates: Sequence[Settings], seed: int, threads: int) -> list[Fit]:
        estimator = _repeatable(self.estimator, seed)
        weights = _weights(estimator, sample.weight)
        present, y = np.arange(0), sample.y
        if sample.classes:
            present, y = np.unique(y, return_inverse=True)
            if not hasattr(estimator, "predict_proba") or _weighs_classes(estimator):
                splits = [(fold.training, fold.held_out) for fold in sample.layout.folds(_CALIBRATION_FOLDS, seed)]
                estimator = _calibrated(estimator, splits, bool(weights))
        estimator.fit(sample.features.copy(), y, **weights)
        predictor = FittedExternalEstimator(estimator, self.estimator, present, sample.classes)
        return [Fit(predictor, settings) for settings in candidates]


def _repeatable(recipe: Estimator, seed: int) -> Estimator:
    """A copy with the run's seed and one thread, where it leaves those unset."""
    from sklearn.base import clone

    estimator = clone(recipe)
    given = estimator.get_params()
    for name in (name for name, value in given.items() if value is None):
        owner = given.get(name.rpartition("__")[0], estimator)
        if name.endswith("random_state"):
            estimator.set_params(**{name: seed % 2**31})
        # To scikit-learn None is one thread. LightGBM and XGBoost would take every core, in each of our threads.
        elif name.endswith("n_jobs") and not type(owner).__module__.startswith("sklearn."):
            estimator.set_params(**{name: 1})
    return estimator


def _calibrated(estimator: Estimator, splits: list[tuple[np.ndarray, np.ndarray]], is_weighted: bool) -> Estimator:
    """The calibrator cannot pass weights into a pipeline, so with weights it goes round the last step alone."""
    from sklearn.calibration import CalibratedClassifierCV

    if not (is_weighted and hasattr(estimator, "steps")):
        return CalibratedClassifierCV(estimator, cv=splits)
    name, last = estimator.steps[-1]
    return estimator.set_params(**{name: _calibrated(last, splits, is_weighted)})


def _weighs_classes(estimator: Estimator) -> bool:
    """Class weights distort probabilities, by an amount that depends on the model."""
    given = estimator.get_params()
    return any(name.endswith(_CLASS_WEIGHTS) and value not in (None, False, 1) for name, value in given.items())


def _weights(estimator: Estimator, weight: np.ndarray | None) -> dict[str, np.ndarray]:
    from sklearn.utils.validation import has_fit_parameter

    if weight is None:
        return {}
    prefix = ""
    while hasattr(estimator, "steps"):
        name, estimator = estimator.steps[-1]
        prefix += f"{name}__"
    if not has_fit_parameter(estimator, "sample_weight"):
        raise InputError("it takes no sample_weight, and the rows have weights")
    return {f"{prefix}sample_weight": weight / weight.mean()}
