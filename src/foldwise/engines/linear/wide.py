"""Least squares with more columns than rows, through the rows' products with each other."""

import numpy as np

from foldwise.engines.linear.basis import DEPENDENT_SHARE
from foldwise.engines.linear.cholesky import cholesky
from foldwise.engines.linear.design import require_finite, task_count
from foldwise.engines.linear.factor import independent_columns
from foldwise.engines.linear.moments import Problem
from foldwise.runtime.threads import map_tasks, spans

_LEAST_HEALTH = 1e-11
_EXACT_HEALTH = 1e-6
_REFINEMENTS = 2


def wide_cost(rows: int, columns: int) -> float:
    return rows * columns * (2 + rows / 40)


class Wide:
    """Z is the centred, weighted X, held in blocks of columns. The coefficients are Zᵀ(ZZᵀ + ridge)⁻¹y."""

    def __init__(self, problem: Problem, threads: int) -> None:
        design, targets, weight, centred = problem
        rows, columns = design.shape
        shares = (np.ones(rows) if weight is None else weight) / problem.total_weight
        roots, means = np.sqrt(shares * problem.total_weight), np.zeros(columns)

        def multiply(span: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
            with np.errstate(all="ignore"):
                part = design.matrix[:, slice(*span)]
                block = np.subtract(part, part[0] if centred else 0.0, dtype=np.float64)
                if centred:
                    block -= (rest := shares @ block)
                    means[slice(*span)] = part[0] + rest
                if weight is not None:
                    block *= roots[:, None]
                return block, block @ block.T

        parts = min(task_count(wide_cost(rows, columns), rows**2), columns // rows * 2)
        self._blocks, products = zip(*map_tasks(multiply, spans(columns, -(-columns // parts)), threads), strict=True)
        with np.errstate(all="ignore"):
            self._products = require_finite(sum(products[1:], products[0]))
        # Centring leaves ZZᵀ singular in one direction, in which the targets are 0 too. Filling it changes nothing.
        self._filling = np.sqrt(shares * (centred * self._products.trace() / rows))
        self._products += np.multiply.outer(self._filling, self._filling)
        self.means, self.rank = np.concatenate([means, problem.target_means()]), rows - centred
        self._targets = (targets - self.means[columns:]) * roots[:, None]

    def coefficients(self, ridge: float) -> np.ndarray | None:
        """(columns, outputs), or None if the rows are nearly dependent."""
        factor = cholesky(self._products, ridge)
        if factor is None or (health := factor.health()) < _LEAST_HEALTH:
            return None
        dual = factor.solve(self._targets)
        for _ in range(_REFINEMENTS if health < _EXACT_HEALTH else 0):
            dual += factor.solve(self._targets - ridge * dual - sum(part @ (part.T @ dual) for part in self._blocks))
        return self.combine(dual)

    def combine(self, dual: np.ndarray) -> np.ndarray:
        """Zᵀ·dual"""
        return np.vstack([block.T @ dual for block in self._blocks])

    def first_independent(self) -> np.ndarray | None:
        """The first columns that span the rest, if they are among the leading ones. The rows must be independent."""
        for width in (self.rank + 8, 2 * self.rank + 8):
            count = -(-width // self._blocks[0].shape[1])
            leading = np.hstack([block[:, :width] for block in self._blocks[:count]])[:, :width]
            if len(kept := independent_columns(leading.T @ leading, DEPENDENT_SHARE)) >= self.rank:
                return kept[: self.rank]
        return None

    def products(self) -> np.ndarray:
        """ZZᵀ"""
        return self._products - np.multiply.outer(self._filling, self._filling)
