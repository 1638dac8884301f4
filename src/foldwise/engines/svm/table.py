"""The rows of a linear machine, and their products on several threads."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from foldwise.engines.svm.products import SLACK, score_rows, sum_rows
from foldwise.errors import InputError
from foldwise.runtime.csr import CsrRows, rows_of
from foldwise.runtime.kernels import as_input
from foldwise.runtime.sparse_products import row_sums
from foldwise.runtime.threads import checkpoint, map_tasks, spans

# Work is cut by its size alone, so that sums do not depend on the thread count.
_CELLS_PER_TASK = 600_000
_MAX_SHORT_TASKS = 16
_MAX_CELLS_PER_TASK = 100_000_000
_GRAM_CELLS = 400_000
_TURNED_ROWS = 256
_NO_VECTOR = np.empty(0)


@dataclass(frozen=True)
class Table:
    """See `products.py` for the layout of `stored` and of vectors."""

    stored: np.ndarray | CsrRows
    rows: int
    columns: int
    bias: float

    @cached_property
    def cells(self) -> int:
        return len(self.stored.values) if isinstance(self.stored, CsrRows) else self.stored.size

    def zeros(self) -> np.ndarray:
        return np.zeros(self.columns + SLACK + 1)

    @cached_property
    def squared_lengths(self) -> np.ndarray:
        with np.errstate(over="ignore"):
            if isinstance(self.stored, CsrRows):
                lengths = row_sums(self.stored.starts, self.stored.values**2)
            else:
                lengths = np.einsum("ij,ij->i", self.stored, self.stored, dtype=np.float64)
        return finite(lengths + self.bias**2)

    @cached_property
    def by_column(self) -> np.ndarray | CsrRows:
        """The transpose, with a last row for the bias."""
        if isinstance(self.stored, CsrRows):
            from scipy import sparse

            columns = sparse.csr_array(self.stored, shape=(self.rows, self.columns)).T.tocsr()
            return rows_of(sparse.vstack([columns, sparse.csr_array(np.full((1, self.rows), self.bias))], "csr"))
        # float32 would round the bias.
        turned = np.full((self.columns + 1, self.rows), self.bias)
        for first, last in spans(self.rows, _TURNED_ROWS):
            turned[:-1, first:last] = self.stored[first:last].T
        return as_input(turned)

    def _spans(self, rows: int, overhead: int) -> list[tuple[int, int]]:
        cells = self.cells * rows // self.rows + 8 * rows
        short = min(_MAX_SHORT_TASKS, cells // (_CELLS_PER_TASK + overhead))
        tasks = max(1, short & -2, cells // _MAX_CELLS_PER_TASK)
        return spans(rows, rows // tasks + 1)

    def scores(self, vector: np.ndarray, threads: int) -> np.ndarray:
        scores = np.empty(self.rows)
        if self.cells < _CELLS_PER_TASK:
            checkpoint()
            score_rows(self.stored, self.bias, 0, self.rows, vector, scores)
            return scores
        map_tasks(
            lambda span: score_rows(self.stored, self.bias, *span, vector, scores), self._spans(self.rows, 0), threads
        )
        return scores

    def total(
        self, rows: np.ndarray, factors: np.ndarray, threads: int, *, squared: bool = False, times: Any = _NO_VECTOR
    ) -> np.ndarray:
        """See `sum_rows`."""

        def add(span: tuple[int, int]) -> np.ndarray:
            sums, part = self.zeros(), slice(*span)
            sum_rows(self.stored, self.bias, rows[part], factors[part], squared, times, sums)
            return sums

        if self.cells < _CELLS_PER_TASK:
            return add((0, len(rows)))
        return sum(map_tasks(add, self._spans(len(rows), 8 * self.columns), threads), self.zeros())

    def gram(self, rows: np.ndarray, factors: np.ndarray, threads: int) -> np.ndarray:
        """Σ factor·x·xᵀ over some rows of a dense table, the bias last and with no slack. No factor is negative."""
        stored, size = np.asarray(self.stored), self.columns + 1

        def multiply(span: tuple[int, int]) -> np.ndarray:
            roots, block = np.sqrt(factors[slice(*span)]), np.empty((span[1] - span[0], size))
            np.multiply(stored.take(rows[slice(*span)], axis=0), roots[:, None], out=block[:, :-1])
            block[:, -1] = roots * self.bias
            with np.errstate(over="ignore", invalid="ignore"):
                return block.T @ block

        gram, tasks = np.zeros((size, size)), spans(len(rows), max(_GRAM_CELLS // size, 2 * size) // 2)
        for first, last in spans(len(tasks), _MAX_SHORT_TASKS):
            gram = sum(map_tasks(multiply, tasks[first:last], threads), gram)
        return finite(gram)


def finite(values: np.ndarray) -> np.ndarray:
    if not np.isfinite(values).all():
        raise InputError("X has numbers too large to square. Scale its columns down.")
    return values
