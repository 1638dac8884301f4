"""Under an L2 penalty the coefficients lie in the span of the rows, so a wide X can be traded for a square one."""

import numpy as np
from scipy.linalg import lapack, solve_triangular

from foldwise.engines.linear.design import design_of
from foldwise.engines.linear.logistic.objective import Labelled
from foldwise.engines.linear.moments import Problem
from foldwise.engines.linear.wide import Wide
from foldwise.models.linear import Solution

# The rows' products are rounded to about 1e-16 of the largest, which must stay far below the penalty.
_LEAST_PENALTY_SHARE = 1e-10


class RowSpace:
    """`problem` has the rows' coordinates in an orthonormal basis of their span, which keeps every norm."""

    def __init__(self, problem: Labelled, threads: int) -> None:
        rows = len(problem.codes)
        self._wide = Wide(Problem(problem.design, np.empty((rows, 0)), None, problem.centred), threads)
        products = self._wide.products()
        largest = products.diagonal().max()
        factor, pivots, rank, _ = lapack.dpstrf(products, tol=1e-13 * largest, lower=True)
        lower, self._pivots = np.tril(factor[:, :rank]), pivots - 1
        self._corner, self.least_l2 = lower[:rank], _LEAST_PENALTY_SHARE * largest if rank else np.inf
        self.problem = problem._replace(design=design_of(lower[np.argsort(self._pivots)] if rank else products[:, :1]))

    def lift(self, solution: Solution) -> Solution:
        dual = np.zeros((len(self._pivots), len(solution.intercepts)))
        dual[self._pivots[: len(self._corner)]] = solve_triangular(
            self._corner, solution.coefficients.T, trans="T", lower=True
        )
        coefficients = self._wide.combine(dual).T
        return Solution(coefficients, solution.intercepts - coefficients @ self._wide.means, *solution[2:])
