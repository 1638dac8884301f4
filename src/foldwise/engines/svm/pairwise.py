"""Kernels that give a block of float64 values at a time: of sparse rows, the sigmoid, and the user's own matrix.

Their models serve the estimators, and are never saved.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from foldwise.models.svm.expansion import KernelExpansion
from foldwise.models.svm.similarity import require_small
from foldwise.runtime.blas import one_blas_thread
from foldwise.runtime.sparse_products import LANES, row_sums, sparse_products
from foldwise.runtime.threads import map_tasks, spans

_VALUES_PER_TASK = 250_000
# An RBF exponent is a difference of terms. Those beyond this size, as from a column of dates, leave it too few digits.
_LARGEST_TERM = 1e7
_FAINTEST_EXPONENT = -750


@dataclass(frozen=True)
class Pairwise:
    """With the name "precomputed", a row is its values with all training rows. Other rows are CSR, or all dense."""

    name: str
    gamma: float = 1.0
    degree: int = 3
    coef0: float = 0.0

    def vectors(self, table: Any, chosen: np.ndarray) -> Any:
        """What must be kept of some training rows, to compare others with them."""
        return chosen if self.name == "precomputed" else table[chosen].astype(np.float64, copy=False)

    def against(self, vectors: Any) -> Callable[..., np.ndarray]:
        """A function from queries (and the lift of RBF; see `KernelExpansion`) to the (vectors, queries) values."""
        if self.name == "precomputed":
            return lambda queries, lift=0: require_small(queries.take(vectors, axis=1).T.astype(np.float64, copy=False))
        own = self._own_terms(vectors)[:, None]

        @np.errstate(over="ignore", invalid="ignore")
        def values(queries: Any, lift: Any = 0) -> np.ndarray:
            products = vectors @ queries.T if isinstance(vectors, np.ndarray) else sparse_products(vectors, queries)
            if self.name == "linear":
                return require_small(products)
            products *= self.gamma * (2 if self.name == "rbf" else 1)
            products += own
            if self.name == "rbf":
                products += (asked := self._own_terms(queries)) + lift
                if own.min() + asked.min() < -_LARGEST_TERM:
                    self._measure(vectors, queries, -own - asked, lift, products)
                return require_small(np.exp(np.minimum(products, 0, out=products), out=products))
            return require_small(np.tanh(products, out=products) if self.name == "sigmoid" else products**self.degree)

        return values

    def _measure(self, vectors: Any, queries: Any, terms: np.ndarray, lift: Any, exponents: np.ndarray) -> None:
        """Take from the rows' differences each exponent that has lost digits, and may count."""
        is_rough = (terms > _LARGEST_TERM) & (exponents + 1e-12 * terms > _FAINTEST_EXPONENT)
        lifts = np.broadcast_to(lift, queries.shape[0])
        for query in np.flatnonzero(is_rough.any(axis=0)):
            near = np.flatnonzero(is_rough[:, query])
            exponents[near, query] = lifts[query] + self._own_terms(vectors[near] - queries[np.full(len(near), query)])

    def _own_terms(self, rows: Any) -> np.ndarray:
        if self.name != "rbf":
            return np.array([self.coef0])
        with np.errstate(over="ignore", invalid="ignore"):
            return -self.gamma * row_sums(rows.indptr, rows.data**2)


class PairwiseExpansion(KernelExpansion):
    """`kernel` is `Pairwise`, and `vectors` is what it keeps. No compiled code trusts the other arrays."""

    kernel: Any
    vectors: Any

    def __post_init__(self) -> None:
        pass

    @cached_property
    def _values(self) -> Callable[..., np.ndarray]:
        return self.kernel.against(self.vectors)

    @cached_property
    def coefficients(self) -> Any:
        """As a sparse matrix."""
        from scipy.sparse import csr_array

        outputs = self.outputs.repeat(np.diff(self.starts), axis=0)
        cells = outputs.ravel(), np.arange(len(outputs)).repeat(outputs.shape[1])
        return csr_array((self.weights.ravel(), cells), shape=(len(self.intercepts), len(outputs))) @ self.vectors

    @one_blas_thread()
    def predict(self, features: Any, threads: int = 1, lift: np.ndarray | None = None) -> np.ndarray:
        scores = np.tile(self.intercepts, (features.shape[0], 1))

        def predict_span(span: tuple[int, int]) -> None:
            part = slice(*span)
            values = self._values(features[part], 0 if lift is None else lift[part])
            for outputs, first, last in zip(self.outputs, self.starts, self.starts[1:], strict=False):
                scores[part, outputs] += values[first:last].T @ self.weights[first:last]

        if len(self.weights):
            size = LANES * (_VALUES_PER_TASK // (LANES * len(self.weights)) + 1)
            map_tasks(predict_span, spans(len(scores), size), threads)
        return scores
