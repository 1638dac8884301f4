"""The kernel functions, and rows prepared for them.

A prepared row is its scaled columns and then a term of its own. In float32, which serves only the RBF kernel,
K = 2^(own + own' + x·x'). In float64 the RBF kernel is exp(own + own' - |x - x'|²), which no offset can spoil,
and the others are (own + own' + x·x')^degree.
"""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from foldwise.engines.shapes import require
from foldwise.errors import InputError
from foldwise.runtime.threads import spans

_SINGLE_ROUNDING = 2.0**-24
_CACHED_CELLS = 16_384
_LARGEST_VALUE = 1e150


class Form(NamedTuple):
    """What compiled code knows of a kernel."""

    is_rbf: bool
    degree: int


@dataclass(frozen=True)
class Kernel:
    name: Literal["linear", "poly", "rbf"]
    gamma: float = 1.0
    degree: int = 3
    coef0: float = 0.0

    def __post_init__(self) -> None:
        require(self, "gamma", 0 <= self.gamma < np.inf)
        require(self, "degree", 0 <= self.degree < 2**63)

    @property
    def form(self) -> Form:
        return Form(self.name == "rbf", int(self.degree) if self.name == "poly" else 1)

    def centre(self, rows: np.ndarray) -> np.ndarray:
        """An origin that keeps digits. It leaves an RBF machine as it is, and moves only a linear one's intercept."""
        if self.name == "poly" or not len(rows):
            return np.zeros(rows.shape[1])
        return rows.mean(axis=0, dtype=np.float64)

    def prepare(self, rows: np.ndarray, centre: np.ndarray, dtype: Any) -> np.ndarray:
        prepared = np.empty((len(rows), rows.shape[1] + 1), dtype)
        scaled, is_single = prepared[:, :-1], dtype == np.float32
        factor = 1.0 if self.name == "linear" else self.gamma * (2 / np.log(2) if is_single else 1)
        with np.errstate(over="ignore", invalid="ignore"):
            for first, last in spans(len(rows), _CACHED_CELLS // prepared.shape[1] + 1):
                np.multiply(rows[first:last] - centre, factor**0.5, out=scaled[first:last], casting="same_kind")
            if is_single:
                prepared[:, -1] = np.einsum("ij,ij->i", scaled, scaled, dtype=np.float64) / -2
            else:
                prepared[:, -1] = self.coef0 / 2 if self.name == "poly" else 0
        return prepared

    def check_range(self, prepared: np.ndarray) -> None:
        with np.errstate(over="ignore"):
            largest = np.einsum("ij,ij->i", prepared[:, :-1], prepared[:, :-1]).max() + abs(self.coef0)
            if not largest**self.form.degree < _LARGEST_VALUE:
                raise InputError("The kernel's values are too large to compute. Scale the columns, or lower gamma.")


def single_errors(prepared: np.ndarray) -> np.ndarray:
    """About how far off each float32 row's kernel values are: the further from the centre, the more digits cancel."""
    return _SINGLE_ROUNDING * (1 - prepared[:, -1].astype(np.float64))


def gamma_for(setting: float | str, rows: np.ndarray, weights: np.ndarray | None = None) -> float:
    """A number, or what scikit-learn means by "scale" or "auto"."""
    if setting != "scale":
        return 1 / rows.shape[1] if setting == "auto" else float(setting)
    with np.errstate(over="ignore", invalid="ignore"):
        mean, squares = np.average(np.einsum("ij->i", rows, dtype=np.float64), weights=weights) / rows.shape[1], []
        for first, last in spans(len(rows), _CACHED_CELLS // rows.shape[1] + 1):
            gaps = rows[first:last] - mean
            squares.append(np.einsum("ij,ij->i", gaps, gaps))
        variance = float(np.average(np.concatenate(squares), weights=weights)) / rows.shape[1]
    if not variance < np.inf:
        raise InputError("X has numbers too large to square. Scale its columns down.")
    return 1 / (rows.shape[1] * variance) if variance > 1 / _LARGEST_VALUE**2 else 1.0
