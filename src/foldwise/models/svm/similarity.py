"""The kernel functions, and rows prepared for them.

A prepared row is its scaled columns and then a term of its own. In float32, which serves only the RBF kernel,
K = 2^(own + own' + x·x'). In float64 the RBF kernel is exp(own + own' - |x - x'|²), which no offset can spoil,
and the others are (own + own' + x·x')^degree.
"""

from typing import Any, Literal, NamedTuple

import numpy as np

from foldwise.errors import InputError
from foldwise.runtime.sparse_products import row_sums
from foldwise.runtime.threads import spans
from foldwise.store.checks import require
from foldwise.store.records import record

_SINGLE_ROUNDING = 2.0**-24
_CACHED_CELLS = 16_384
_LARGEST_VALUE = 1e150


class Form(NamedTuple):
    """What compiled code knows of a kernel."""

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

    @property
    def form(self) -> Form:
        return Form(self.name == "rbf", int(self.degree) if self.name == "poly" else 1)

    def centre(self, rows: np.ndarray) -> np.ndarray:
        """An origin that keeps digits. It leaves an RBF machine as it is, and moves only a linear one's intercept."""
        if self.name == "poly" or not len(rows):
            return np.zeros(rows.shape[1])
        return rows.sum(axis=0, dtype=np.float64) / len(rows)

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
            require_small(largest**self.form.degree)


def require_small(values: Any) -> Any:
    if not max(values.max(), -values.min()) < _LARGEST_VALUE:
        raise InputError("The kernel's values are too large to compute. Scale the columns, or lower gamma.")
    return values


def single_errors(prepared: np.ndarray) -> np.ndarray:
    """About how far off each float32 row's kernel values are: the further from the centre, the more digits cancel."""
    return _SINGLE_ROUNDING * (1 - prepared[:, -1].astype(np.float64))


def _variance(rows: Any, weights: np.ndarray | None) -> float:
    """Of all the cells, those that a CSR matrix leaves out included."""
    (count, columns), is_dense = rows.shape, isinstance(rows, np.ndarray)
    sums = np.einsum("ij->i", rows, dtype=np.float64) if is_dense else row_sums(rows.indptr, rows.data)
    mean = np.average(sums, weights=weights) / columns
    if is_dense:
        gaps = (rows[first:last] - mean for first, last in spans(count, _CACHED_CELLS // columns + 1))
        squares = np.concatenate([np.einsum("ij,ij->i", part, part) for part in gaps])
    else:
        squares = row_sums(rows.indptr, (rows.data - mean) ** 2) + (columns - np.diff(rows.indptr)) * mean**2
    return float(np.average(squares, weights=weights)) / columns


def gamma_for(setting: float | str, rows: Any, weights: np.ndarray | None = None) -> float:
    """A number, or what scikit-learn means by "scale" or "auto"."""
    if setting != "scale":
        return 1 / rows.shape[1] if setting == "auto" else float(setting)
    with np.errstate(over="ignore", invalid="ignore"):
        variance = _variance(rows, weights)
    if not variance < np.inf:
        raise InputError("X has numbers too large to square. Scale its columns down.")
    return 1 / (rows.shape[1] * variance) if variance > 1 / _LARGEST_VALUE**2 else 1.0
