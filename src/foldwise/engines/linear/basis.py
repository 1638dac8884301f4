"""Rank detection: which columns are independent, and how the others are linear combinations of them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import qr, solve_triangular

from foldwise.engines.linear.cholesky import Cholesky, cholesky, independent_columns

# Cross-products cannot tell a column that is explained up to this share from one that is explained wholly.
DEPENDENT_SHARE = 1e-11
# A column that gives less than this share of a dependent column's length is rounding noise in its combination.
_NOISE_SHARE = 1e-9


@dataclass(frozen=True)
class ColumnBasis:
    """X[:, kept] = Q·upper for an orthonormal Q, and X[:, dependent] = X[:, kept]·combinations."""

    kept: np.ndarray
    upper: np.ndarray
    combinations: np.ndarray

    @property
    def columns(self) -> int:
        return sum(self.combinations.shape)

    @cached_property
    def dependent(self) -> np.ndarray:
        return np.delete(np.arange(self.columns), self.kept)

    @property
    def aliased(self) -> np.ndarray:
        """The columns that take part in a dependence. The data cannot tell their coefficients apart."""
        return np.union1d(self.dependent, self.kept[self.combinations.any(axis=1)])

    def spanning(self) -> np.ndarray:
        """The (rank, columns) matrix A for which X = X[:, kept]·A."""
        matrix = np.zeros((len(self.kept), self.columns))
        matrix[np.arange(len(self.kept)), self.kept], matrix[:, self.dependent] = 1, self.combinations
        return matrix

    def minimum_norm(self, basic: np.ndarray) -> np.ndarray:
        """The (columns, outputs) coefficients of least norm that predict as `basic` does from the kept columns."""
        result = np.zeros((self.columns, basic.shape[1]))
        result[self.kept] = basic
        if (used := self.combinations.any(axis=1)).any():
            columns = np.concatenate([self.kept[used], self.dependent])
            orthonormal, upper = qr(np.vstack([np.eye(used.sum()), self.combinations[used].T]), mode="economic")
            result[columns] = orthonormal @ solve_triangular(upper, basic[used], trans="T")
        return result

    def covariance_root(self) -> np.ndarray:
        """The (columns, rank) matrix whose product with its transpose is (XᵀX)⁻¹ among the kept columns."""
        root = np.zeros((self.columns, len(self.kept)))
        root[self.kept] = solve_triangular(self.upper, np.eye(len(self.kept)))
        return root

    def standard_errors(self, roots: np.ndarray, means: np.ndarray, centre_root: np.ndarray, first: int) -> np.ndarray:
        """Of an intercept, then of the columns from `first`; NaN where the data cannot fix a coefficient.

        `roots` is the covariance's root. The intercept is a centre, with `centre_root`, less means · coefficients.
        """
        root = roots[first : first + len(means)]
        errors = np.linalg.norm(np.vstack([centre_root - means @ root, root]), axis=1)
        is_aliased = np.isin(np.arange(first, first + len(means)), self.aliased)
        errors[1:][is_aliased] = np.nan
        if means[is_aliased].any():
            errors[0] = np.nan
        return errors

    def variance_inflation(self) -> np.ndarray:
        factors = (self.covariance_root() ** 2).sum(axis=1)
        factors[self.kept] *= (self.upper**2).sum(axis=0)
        factors[self.aliased] = np.inf
        return factors


def basis_with(kept: np.ndarray, upper: np.ndarray, projections: np.ndarray) -> ColumnBasis:
    """`projections` is Qᵀ·X[:, dependent]."""
    if not projections.size:
        return ColumnBasis(kept, upper, projections)
    combinations = solve_triangular(upper, projections)
    lengths = np.linalg.norm(upper, axis=0)[:, None] * np.abs(combinations)
    combinations[lengths <= _NOISE_SHARE * np.linalg.norm(projections, axis=0)] = 0
    return ColumnBasis(kept, upper, combinations)


def basis_of(gram: np.ndarray, least_rcond: float) -> tuple[ColumnBasis, Cholesky, float] | None:
    """From XᵀX, with the kept columns' factor and its `rcond`. None if they are too ill-conditioned."""
    if (factor := cholesky(gram)) and (rcond := factor.rcond()) > max(least_rcond, DEPENDENT_SHARE):
        return ColumnBasis(np.arange(len(gram)), factor.upper * factor.norms, np.empty((len(gram), 0))), factor, rcond
    kept = independent_columns(gram, DEPENDENT_SHARE)
    factor = cholesky(gram[np.ix_(kept, kept)])
    if factor is None or (rcond := factor.rcond()) <= least_rcond:
        return None
    upper = factor.upper * factor.norms
    projections = solve_triangular(upper, np.delete(gram[kept], kept, axis=1), trans="T")
    return basis_with(kept, upper, projections), factor, rcond
