"""What every fitted model provides, and the simplest one."""

from collections.abc import Sequence
from typing import Protocol, Self, runtime_checkable

import numpy as np

from foldwise.annotations import MatrixLike
from foldwise.store.records import record


@runtime_checkable
class Predictor(Protocol):
    """A fitted model: a frozen dataclass of arrays that validates itself."""

    def predict(self, features: MatrixLike, threads: int = 1) -> np.ndarray:
        """(rows, classes) probabilities, or (rows,) values. A matrix of another width raises ValueError."""


@runtime_checkable
class JointPredictor(Predictor, Protocol):
    """A predictor that can share its work with others of its class, as k-NN models share one search."""

    def shared_state(self) -> tuple[object, ...]:
        """Arrays, records and scalars. Predictors for which they are equal may predict together."""

    @classmethod
    def predict_together(cls, models: Sequence[Self], features: np.ndarray, threads: int) -> list[np.ndarray]:
        """What each model's `predict` gives."""


@record("constant")
class Constant:
    """The same prediction for every row."""

    prediction: np.ndarray  # (classes,) probabilities, or a value with no dimensions

    def __post_init__(self) -> None:
        if self.prediction.dtype != np.float64 or self.prediction.ndim > 1:
            raise ValueError("a constant is one float, or one for each class")

    def predict(self, features: np.ndarray, threads: int = 1) -> np.ndarray:
        return np.repeat(self.prediction[np.newaxis], len(features), axis=0)
