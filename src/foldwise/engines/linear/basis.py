"""Which columns are independent, and how the others are made of them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import qr, solve_triangular

from foldwise.engines.linear.cholesky import Cholesky, cholesky
from foldwise.engines.linear.factor import independent_columns

# Cross-products cannot tell a column that is explained up to this share from one that is explained wholly.
DEPENDENT_SHARE = 1e-11
# A column that gives less than this share of a dependent column's length is rounding noise in its recipe.
_NOISE_SHARE = 1e-9


@dataclass(frozen=True)
class Basis:
    """X[:, kept] = Q·upper for an orthonormal Q, and X[:, dependent] = X[:, kept]·recipes."""

    kept: np.ndarray
    upper: np.ndarray
    recipes: np.ndarray

    @property
    def columns(self) -> int:
        return sum(self.recipes.shape)

    @cached_property
    def dependent(self) -> np.ndarray:
        return np.delete(np.arange(self.columns), self.kept)

    @property
    def entangled(self) -> np.ndarray:
        """The columns that take part in a dependence. The data cannot tell their coefficients apart."""
        return np.union1d(self.dependent, self.kept[self.recipes.any(axis=1)])

    def spanning(self) -> np.ndarray:
        """The (rank, columns) matrix A for which X = X[:, kept]·A."""
        matrix = np.zeros((len(self.kept), self.columns))
        matrix[np.arange(len(self.kept)), self.kept], matrix[:, self.dependent] = 1, self.recipes
        return matrix

    def shortest(self, basic: np.ndarray) -> np.ndarray:
        """The (columns, outputs) coefficients of least norm that predict as `basic` does from the kept columns."""
        result = np.zeros((self.columns, basic.shape[1]))
        result[self.kept] = basic
        if (used := self.recipes.any(axis=1)).any():
            columns = np.concatenate([self.kept[used], self.dependent])
            orthonormal, upper = qr(np.vstack([np.eye(used.sum()), self.recipes[used].T]), mode="economic")
            result[columns] = orthonormal @ solve_triangular(upper, basic[used], trans="T")
        return result

    def covariance_root(self) -> np.ndarray:
        """The (columns, rank) matrix whose product with its transpose is (XᵀX)⁻¹ among the kept columns."""
        root = np.zeros((self.columns, len(self.kept)))
        root[self.kept] = solve_triangular(self.upper, np.eye(len(self.kept)))
        return root

    def variance_inflation(self) -> np.ndarray:
        factors = (self.covariance_root() ** 2).sum(axis=1)
        factors[self.kept] *= (self.upper**2).sum(axis=0)
        factors[self.entangled] = np.inf
        return factors


def basis_with(kept: np.ndarray, upper: np.ndarray, projections: np.ndarray) -> Basis:
    """`projections` is Qᵀ·X[:, dependent]."""
    if not projections.size:
        return Basis(kept, upper, projections)
    recipes = solve_triangular(upper, projections)
    lengths = np.linalg.norm(upper, axis=0)[:, None] * np.abs(recipes)
    recipes[lengths <= _NOISE_SHARE * np.linalg.norm(projections, axis=0)] = 0
    return Basis(kept, upper, recipes)


def basis_of(gram: np.ndarray, least_health: float) -> tuple[Basis, Cholesky, float] | None:
    """From XᵀX, with the kept columns' factor and its health. None if they are too ill-conditioned."""
    if (factor := cholesky(gram)) and (health := factor.health()) > max(least_health, DEPENDENT_SHARE):
        return Basis(np.arange(len(gram)), factor.upper * factor.norms, np.empty((len(gram), 0))), factor, health
    kept = independent_columns(gram, DEPENDENT_SHARE)
    factor = cholesky(gram[np.ix_(kept, kept)])
    if factor is None or (health := factor.health()) <= least_health:
        return None
    upper = factor.upper * factor.norms
    projections = solve_triangular(upper, np.delete(gram[kept], kept, axis=1), trans="T")
    return basis_with(kept, upper, projections), factor, health
