"""Kernel functions in training: their gamma and range, and those that `tiles` cannot compute.

A `PairwiseKernel` gives a block of float64 values at a time, as `pairwise_kernels` does: of sparse rows, the sigmoid,
or the user's own matrix. Its models serve the estimators, and are never saved.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from foldwise.annotations import MatrixLike, SparseMatrix
from foldwise.errors import InputError
from foldwise.models.svm.expansion import KernelExpansion
from foldwise.models.svm.kernel_function import CACHED_CELLS, KernelFunction
from foldwise.runtime.blas import one_blas_thread
from foldwise.runtime.sparse_products import LANES, row_sums, sparse_products
from foldwise.runtime.threads import map_tasks, spans

_VALUES_PER_TASK = 250_000
# An RBF exponent is a difference of terms. Those beyond this size, as from a column of dates, leave it too few digits.
_LARGEST_TERM = 1e7
_UNDERFLOW_EXPONENT = -750
_LARGEST_VALUE = 1e150


@dataclass(frozen=True)
class PairwiseKernel:
    """With the name "precomputed", a row is its values with all training rows. Other rows are CSR, or all dense."""

    name: str
    gamma: float = 1.0
    degree: int = 3
    coef0: float = 0.0

    def vectors(self, X: MatrixLike, chosen: np.ndarray) -> MatrixLike:
        """What must be kept of some training rows, to compare others with them."""
        return chosen if self.name == "precomputed" else X[chosen].astype(np.float64, copy=False)

    def values_with(self, vectors: MatrixLike) -> Callable[..., np.ndarray]:
        """A function from queries (and `log_scale`; see `KernelExpansion`) to the (vectors, queries) values."""
        if self.name == "precomputed":
            return lambda queries, _=0: require_small(queries.take(vectors, axis=1).T.astype(np.float64, copy=False))
        own = self._own_terms(vectors)[:, None]

        @np.errstate(over="ignore", invalid="ignore")
        def values(queries: MatrixLike, log_scale: np.ndarray | float = 0) -> np.ndarray:
            products = vectors @ queries.T if isinstance(vectors, np.ndarray) else sparse_products(vectors, queries)
            if self.name == "linear":
                return require_small(products)
            products *= self.gamma * (2 if self.name == "rbf" else 1)
            products += own
            if self.name == "rbf":
                products += (query_terms := self._own_terms(queries)) + log_scale
                if own.min() + query_terms.min() < -_LARGEST_TERM:
                    scales = np.broadcast_to(log_scale, queries.shape[0])
                    self._recompute(vectors, queries, -own - query_terms, scales, products)
                return require_small(np.exp(np.minimum(products, 0, out=products), out=products))
            return require_small(np.tanh(products, out=products) if self.name == "sigmoid" else products**self.degree)

        return values

    def _recompute(
        self, vectors: SparseMatrix, queries: SparseMatrix, terms: np.ndarray, scales: np.ndarray, out: np.ndarray
    ) -> None:
        """Take from the rows' differences each exponent that has lost digits, and may count."""
        is_inexact = (terms > _LARGEST_TERM) & (out + 1e-12 * terms > _UNDERFLOW_EXPONENT)
        for query in np.flatnonzero(is_inexact.any(axis=0)):
            near = np.flatnonzero(is_inexact[:, query])
            differences = vectors[near] - queries[np.full(len(near), query)]
            out[near, query] = scales[query] + self._own_terms(differences)

    def _own_terms(self, rows: SparseMatrix) -> np.ndarray:
        if self.name != "rbf":
            return np.array([self.coef0])
        with np.errstate(over="ignore", invalid="ignore"):
            return -self.gamma * row_sums(rows.indptr, rows.data**2)


class PairwiseExpansion(KernelExpansion):
    """`kernel` is `PairwiseKernel`, and `vectors` is what it keeps. No compiled code trusts the other arrays."""

    kernel: Any
    vectors: MatrixLike

    def __post_init__(self) -> None:
        pass

    @cached_property
    def _values(self) -> Callable[..., np.ndarray]:
        return self.kernel.values_with(self.vectors)

    @cached_property
    def coefficients(self) -> SparseMatrix:
        """As a sparse matrix."""
        from scipy.sparse import csr_array

        outputs = self.outputs.repeat(np.diff(self.starts), axis=0)
        cells = outputs.ravel(), np.arange(len(outputs)).repeat(outputs.shape[1])
        return csr_array((self.weights.ravel(), cells), shape=(len(self.intercepts), len(outputs))) @ self.vectors

    @one_blas_thread()
    def predict(self, features: MatrixLike, threads: int = 1, log_scale: np.ndarray | None = None) -> np.ndarray:
        scores = np.tile(self.intercepts, (features.shape[0], 1))

        def predict_span(span: tuple[int, int]) -> None:
            part = slice(*span)
            values = self._values(features[part], 0 if log_scale is None else log_scale[part])
            for outputs, first, last in zip(self.outputs, self.starts, self.starts[1:], strict=False):
                scores[part, outputs] += values[first:last].T @ self.weights[first:last]

        if len(self.weights):
            size = LANES * (_VALUES_PER_TASK // (LANES * len(self.weights)) + 1)
            map_tasks(predict_span, spans(len(scores), size), threads)
        return scores


type AnyKernel = KernelFunction | PairwiseKernel


def require_small(values: np.ndarray) -> np.ndarray:
    if not max(values.max(), -values.min()) < _LARGEST_VALUE:
        raise InputError("The kernel's values are too large to compute. Scale the columns, or lower gamma.")
    return values


def check_range(kernel: KernelFunction, prepared: np.ndarray) -> None:
    with np.errstate(over="ignore"):
        largest = np.einsum("ij,ij->i", prepared[:, :-1], prepared[:, :-1]).max() + abs(kernel.coef0)
        require_small(largest ** kernel.bind(prepared).degree)


def _variance(rows: MatrixLike, weights: np.ndarray | None) -> float:
    """Of all the cells, those that a CSR matrix leaves out included."""
    (count, columns), is_dense = rows.shape, isinstance(rows, np.ndarray)
    sums = np.einsum("ij->i", rows, dtype=np.float64) if is_dense else row_sums(rows.indptr, rows.data)
    mean = np.average(sums, weights=weights) / columns
    if is_dense:
        gaps = (rows[first:last] - mean for first, last in spans(count, CACHED_CELLS // columns + 1))
        squares = np.concatenate([np.einsum("ij,ij->i", part, part) for part in gaps])
    else:
        squares = row_sums(rows.indptr, (rows.data - mean) ** 2) + (columns - np.diff(rows.indptr)) * mean**2
    return float(np.average(squares, weights=weights)) / columns


def resolve_gamma(setting: float | str, rows: MatrixLike, weights: np.ndarray | None = None) -> float:
    """A number, or what scikit-learn means by "scale" or "auto"."""
    if setting != "scale":
        return 1 / rows.shape[1] if setting == "auto" else float(setting)
    with np.errstate(over="ignore", invalid="ignore"):
        variance = _variance(rows, weights)
    if not variance < np.inf:
        raise InputError("X has numbers too large to square. Scale its columns down.")
    return 1 / (rows.shape[1] * variance) if variance > 1 / _LARGEST_VALUE**2 else 1.0
