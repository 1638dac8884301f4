"""A fitted linear model."""

from typing import Literal

import numpy as np

from foldwise.annotations import SparseMatrix
from foldwise.objectives.links import IDENTITY, Link, class_link
from foldwise.store.records import record


@record("linear_model")
class LinearModel:
    coefficients: np.ndarray  # (outputs, columns); two classes have one output
    intercepts: np.ndarray  # (outputs,)
    link: Literal["identity", "logit"]

    def __post_init__(self) -> None:
        parts = self.coefficients, self.intercepts
        is_shaped = self.coefficients.ndim == 2 and self.intercepts.shape == self.coefficients.shape[:1]
        if not is_shaped or not len(self.intercepts) or (self.link == "identity" and len(self.intercepts) > 1):
            raise ValueError("a linear model's coefficients and intercepts do not match")
        if not all(part.dtype == np.float64 and np.isfinite(part).all() for part in parts):
            raise ValueError("a linear model holds a coefficient that is not a finite float")

    @property
    def link_function(self) -> Link:
        return class_link(len(self.intercepts)) if self.link == "logit" else IDENTITY

    def predict(self, features: np.ndarray | SparseMatrix, threads: int = 1) -> np.ndarray:
        """(rows, classes) probabilities, or (rows,) values."""
        return self.link_function.inverse(features @ self.coefficients.T + self.intercepts)
