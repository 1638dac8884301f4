"""What models are trained to make small, and the smooth surrogate of it on which an ensemble is selected.

The engines have their own compiled gradients, which they pick by a loss's `name`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from foldwise.objectives.links import IDENTITY, Link, class_link

type Elementwise = Callable[[np.ndarray], np.ndarray]

MIN_PROBABILITY = np.finfo(np.float64).eps
_MAX_ERROR = 1e100  # whose square is still finite
_ROUNDED_SHARE = 0.2  # of the best mean absolute error: how wide its corner is rounded


@dataclass(frozen=True)
class Surrogate:
    """A smooth loss of one value for each row. Values are linear in predictions, so a blend has the blend of values."""

    values: np.ndarray  # (candidates, rows)
    loss: Elementwise  # of blended values
    gradient: Elementwise
    hessian: Elementwise
    has_pole: bool = False  # the loss is infinite at a value of 0


class Loss(ABC):
    name: str  # as in scikit-learn's `loss` parameters
    metric: str  # the name of the metric that reports its mean
    degree: int  # scaling `y` and the predictions by c scales the loss by c ** degree
    quantile: float | None = None  # of the target, that makes the loss least; None for the mean

    def link(self, n_outputs: int) -> Link:
        return IDENTITY

    @abstractmethod
    def __call__(self, y: np.ndarray, prediction: np.ndarray) -> np.ndarray:
        """Each row's loss."""

    @abstractmethod
    def surrogate(self, y: np.ndarray, predictions: np.ndarray, shares: np.ndarray) -> Surrogate:
        """`predictions` is (candidates, rows): values, or the probabilities of the true classes. It is overwritten."""

    def to_score(self, mean: float) -> float:
        """`metric`, from the mean loss."""
        return mean


@dataclass(frozen=True)
class LogLoss(Loss):
    name, metric, degree = "log_loss", "log_loss", 0
    # Added to the surrogate's probabilities: a metric that ranks or decides does not care how confident a mistake was.
    floor: float = 1e-3

    def link(self, n_outputs: int) -> Link:
        return class_link(n_outputs)

    def __call__(self, y: np.ndarray, prediction: np.ndarray) -> np.ndarray:
        proba = prediction[np.arange(len(y)), y].astype(np.float64, copy=False)
        return -np.log(np.minimum(np.maximum(proba, MIN_PROBABILITY), 1 - MIN_PROBABILITY))

    def surrogate(self, y: np.ndarray, predictions: np.ndarray, shares: np.ndarray) -> Surrogate:
        proba = np.clip(predictions, 0, _MAX_ERROR, out=predictions)
        proba += self.floor
        proba /= max(proba.max(), 1)
        return Surrogate(proba, lambda p: -np.log(p), lambda p: -1 / p, lambda p: 1 / p**2, has_pole=True)


class SquaredError(Loss):
    name, metric, degree = "squared_error", "rmse", 2

    def __call__(self, y: np.ndarray, prediction: np.ndarray) -> np.ndarray:
        return np.square(y - prediction)

    def surrogate(self, y: np.ndarray, predictions: np.ndarray, shares: np.ndarray) -> Surrogate:
        return Surrogate(_errors(y, predictions), np.square, lambda e: 2 * e, lambda e: np.full(len(e), 2.0))

    def to_score(self, mean: float) -> float:
        return float(np.sqrt(max(mean, 0)))


class AbsoluteError(Loss):
    name, metric, degree = "absolute_error", "mae", 1
    quantile = 0.5

    def __call__(self, y: np.ndarray, prediction: np.ndarray) -> np.ndarray:
        return np.abs(y - prediction)

    def surrogate(self, y: np.ndarray, predictions: np.ndarray, shares: np.ndarray) -> Surrogate:
        """The pseudo-Huber loss."""
        errors = _errors(y, predictions)
        corner = (_ROUNDED_SHARE * (np.abs(errors) @ shares).min()) ** 2 + 1 / _MAX_ERROR

        def rounded(error: np.ndarray) -> np.ndarray:
            return np.sqrt(error**2 + corner)

        return Surrogate(errors, rounded, lambda e: e / rounded(e), lambda e: corner / rounded(e) ** 3)


def _errors(y: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    predictions -= y
    return np.clip(predictions, -_MAX_ERROR, _MAX_ERROR, out=predictions)


LOG_LOSS, SQUARED_ERROR, ABSOLUTE_ERROR = LogLoss(), SquaredError(), AbsoluteError()


def default_loss(n_classes: int) -> Loss:
    """What is fitted where the metric asks for nothing else. A regression has 0 classes."""
    return LOG_LOSS if n_classes else SQUARED_ERROR
