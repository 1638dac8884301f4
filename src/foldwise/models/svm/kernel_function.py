"""The kernel functions, and rows prepared for them.

A prepared row is its scaled columns and then a term of its own. In float32, which serves only the RBF kernel,
K = 2^(own + own' + x·x'). In float64 the RBF kernel is exp(own + own' - |x - x'|²), which no offset can spoil,
and the others are (own + own' + x·x')^degree.
"""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from foldwise.runtime.threads import spans
from foldwise.store.checks import require
from foldwise.store.records import record

CACHED_CELLS = 16_384


class KernelRows(NamedTuple):
    """Prepared rows, with what is left of their kernel function."""

    prepared: np.ndarray
    is_rbf: bool
    degree: int


@record("kernel_function")
class KernelFunction:
    name: Literal["linear", "poly", "rbf"]
    gamma: float = 1.0
    degree: int = 3
    coef0: float = 0.0

    def __post_init__(self) -> None:
        require(self, "gamma", 0 <= self.gamma < np.inf)
        require(self, "degree", 0 <= self.degree < 2**63)

    def bind(self, prepared: np.ndarray) -> KernelRows:
        return KernelRows(prepared, self.name == "rbf", int(self.degree) if self.name == "poly" else 1)

    def centre(self, rows: np.ndarray) -> np.ndarray:
        """An origin that keeps digits. It leaves an RBF SVM as it is, and moves only a linear one's intercept."""
        if self.name == "poly" or not len(rows):
            return np.zeros(rows.shape[1])
        return rows.sum(axis=0, dtype=np.float64) / len(rows)

    def prepare(self, rows: np.ndarray, centre: np.ndarray, dtype: DTypeLike) -> np.ndarray:
        prepared = np.empty((len(rows), rows.shape[1] + 1), dtype)
        scaled, is_float32 = prepared[:, :-1], dtype == np.float32
        factor = 1.0 if self.name == "linear" else self.gamma * (2 / np.log(2) if is_float32 else 1)
        with np.errstate(over="ignore", invalid="ignore"):
            for first, last in spans(len(rows), CACHED_CELLS // prepared.shape[1] + 1):
                np.multiply(rows[first:last] - centre, factor**0.5, out=scaled[first:last], casting="same_kind")
            if is_float32:
                prepared[:, -1] = np.einsum("ij,ij->i", scaled, scaled, dtype=np.float64) / -2
            else:
                prepared[:, -1] = self.coef0 / 2 if self.name == "poly" else 0
        return prepared
