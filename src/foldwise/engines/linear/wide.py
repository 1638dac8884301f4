"""Least squares with more columns than rows, through the rows' products with each other."""

from typing import Any

import numpy as np

from foldwise.engines.linear.basis import DEPENDENT_SHARE
from foldwise.engines.linear.cholesky import cholesky
from foldwise.engines.linear.design import require_finite, task_count
from foldwise.engines.linear.factor import independent_columns
from foldwise.engines.linear.gram import fits_single
from foldwise.engines.linear.moments import Problem
from foldwise.engines.linear.spread import without_offsets
from foldwise.models.linear import Solution, solution_through
from foldwise.runtime.threads import map_tasks, spans

# By the precision of the products: the least health that refinement can repair.
_LEAST_HEALTH = {np.float64: 1e-11, np.float32: 1e-5}
_ACCURACY = 1e-10
# Products with Z are made from X and its means, so an offset of this many times a column's reach is taken out first.
_FARTHEST_OFFSET = 10
# A block of X this large stays in the cache between two products.
_BLOCK_CELLS = 1 << 16


def wide_cost(rows: int, columns: int, dtype: Any = np.float64) -> float:
    return rows * columns * (2 + rows * np.dtype(dtype).itemsize / 320)


class Wide:
    """Z is the centred, weighted X, and is never made whole. The coefficients are Zᵀ(ZZᵀ + ridge)⁻¹y.

    `dtype` is the precision of ZZᵀ. The coefficients are refined against X, and keep their digits either way.
    """

    def __init__(self, problem: Problem, threads: int, dtype: Any = np.float64) -> None:
        _, targets, weight, centred = problem
        design, offsets = without_offsets(problem.design, centred, _FARTHEST_OFFSET)
        (rows, columns), self._matrix, self.dtype = design.shape, design.matrix, dtype
        self._shares = centred * (np.ones(rows) if weight is None else weight) / problem.total_weight
        self._roots, self._means = np.ones((rows, 1)) if weight is None else np.sqrt(weight)[:, None], np.zeros(columns)
        self._is_weighted, self._products = weight is not None, np.zeros((rows, rows))

        def multiply(span: tuple[int, int]) -> np.ndarray:
            with np.errstate(all="ignore"):
                self._means[slice(*span)] = self._shares @ self._matrix[:, slice(*span)]
                block = self._block(*span, dtype)
                return block @ block.T

        parts = min(task_count(wide_cost(rows, columns), rows**2), columns // rows * 2)
        tasks = spans(columns, -(-columns // parts))
        with np.errstate(all="ignore"):
            # Parts are summed in waves, in order, which bounds the memory that they take.
            for first, last in spans(len(tasks), threads):
                for part in map_tasks(multiply, tasks[first:last], threads):
                    self._products += part
            if dtype is np.float64:
                require_finite(self._products.diagonal())
            # Centring leaves ZZᵀ singular in one direction, in which the targets are 0 too. Filling it changes nothing.
            self._filling = np.sqrt(self._shares * (self._products.trace() / rows))
            self._products += np.multiply.outer(self._filling, self._filling)
        self.means, self.rank = np.concatenate([self._means + offsets, problem.target_means()]), rows - centred
        self._targets = (targets - self.means[columns:]) * self._roots

    def _block(self, first: int, last: int, dtype: Any) -> np.ndarray:
        """Some columns of Z."""
        part = self._matrix[:, first:last]
        block = np.subtract(part, self._means[first:last], out=np.empty_like(part, dtype))
        return np.multiply(block, self._roots, out=block) if self._is_weighted else block

    def _parts(self) -> list[np.ndarray]:
        rows, columns = self._matrix.shape
        return [self._matrix[:, slice(*span)] for span in spans(columns, max(_BLOCK_CELLS // rows, 256))]

    def _by_row(self, dual: np.ndarray) -> np.ndarray:
        """The v for which Xᵀ·v = Zᵀ·dual."""
        weighted = dual * self._roots
        return weighted - np.multiply.outer(self._shares, weighted.sum(axis=0))

    def ridge(self, ridge: float) -> Solution | None:
        """None if the rows are too nearly dependent for the precision."""
        if self.dtype is np.float32 and not fits_single(self._products.diagonal()).all():
            return None
        factor = cholesky(self._products, ridge)
        if factor is None or (health := factor.health()) < _LEAST_HEALTH[self.dtype]:
            return None
        dual = factor.solve(self._targets)
        shrinkage = error = np.finfo(self.dtype).eps / health
        while error > _ACCURACY:
            by_row = self._by_row(dual)
            fitted = sum(part @ (part.T @ by_row) for part in self._parts())
            dual += factor.solve(self._targets - ridge * dual - self._roots * (fitted - self._shares @ fitted))
            error *= shrinkage
        return solution_through(self.means, self.combine(dual))

    def combine(self, dual: np.ndarray) -> np.ndarray:
        """Zᵀ·dual"""
        by_row = self._by_row(dual)
        return np.vstack([part.T @ by_row for part in self._parts()])

    def first_independent(self) -> np.ndarray | None:
        """The first columns that span the rest, if they are among the leading ones. The rows must be independent."""
        for width in (self.rank + 8, 2 * self.rank + 8):
            leading = self._block(0, width, np.float64)
            # A constant column is left with the rounding error of its mean.
            leading[:, self._shares.any() & (self._matrix[:, :width] == self._matrix[0, :width]).all(axis=0)] = 0
            if len(kept := independent_columns(leading.T @ leading, DEPENDENT_SHARE)) >= self.rank:
                return kept[: self.rank]
        return None

    def products(self) -> np.ndarray:
        """ZZᵀ"""
        return self._products - np.multiply.outer(self._filling, self._filling)
