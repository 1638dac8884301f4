"""A fitted linear model, and what its solver reports."""

from typing import Any, Literal, NamedTuple

import numpy as np

from foldwise.objectives.links import softmax
from foldwise.store.records import record


class Solution(NamedTuple):
    coefficients: np.ndarray  # (outputs, columns)
    intercepts: np.ndarray  # (outputs,)
    iterations: int = 1
    converged: bool = True

    def scores(self, features: Any) -> np.ndarray:
        return features @ self.coefficients.T + self.intercepts


def solution_through(means: np.ndarray, coefficients: np.ndarray, biases: Any = 0.0) -> Solution:
    """From (columns, outputs) coefficients, and the means of the columns and then of the targets."""
    columns = len(coefficients)
    return Solution(coefficients.T, means[columns:] - means[:columns] @ coefficients - biases)


def probabilities(scores: np.ndarray) -> np.ndarray:
    """(rows, classes) from (rows, outputs); two classes have one output, the log odds of the second."""
    if scores.shape[1] == 1:
        with np.errstate(over="ignore"):
            return 1 / (1 + np.exp(np.hstack([scores, -scores])))
    return softmax(scores)


@record("linear_model")
class LinearModel:
    coefficients: np.ndarray
    intercepts: np.ndarray
    link: Literal["identity", "logit"]

    def __post_init__(self) -> None:
        parts = self.coefficients, self.intercepts
        is_shaped = self.coefficients.ndim == 2 and self.intercepts.shape == self.coefficients.shape[:1]
        if not is_shaped or not len(self.intercepts) or (self.link == "identity" and len(self.intercepts) > 1):
            raise ValueError("a linear model's coefficients and intercepts do not match")
        if not all(part.dtype == np.float64 and np.isfinite(part).all() for part in parts):
            raise ValueError("a linear model holds a coefficient that is not a finite float")

    def predict(self, features: Any, threads: int = 1) -> np.ndarray:
        """(rows, classes) probabilities, or (rows,) values."""
        scores = Solution(self.coefficients, self.intercepts).scores(features)
        return probabilities(scores) if self.link == "logit" else scores[:, 0]
