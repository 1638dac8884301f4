"""LAPACK's Cholesky factor of a matrix scaled to a unit diagonal, so that the units of its columns do not matter."""

from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack


class Cholesky(NamedTuple):
    upper: np.ndarray  # of the scaled matrix
    norms: np.ndarray  # the roots of the diagonal
    bound: float  # the scaled matrix's 1-norm

    def solve(self, right: np.ndarray) -> np.ndarray:
        if not len(self.norms):
            return right
        norms = self.norms if right.ndim == 1 else self.norms[:, None]
        return lapack.dpotrs(self.upper, right / norms)[0] / norms

    def health(self) -> float:
        """An estimate of the reciprocal of the condition number."""
        return lapack.dpocon(self.upper, self.bound)[0] if len(self.norms) else 1.0


def cholesky(matrix: np.ndarray, ridge: Any = 0.0) -> Cholesky | None:
    """Of `matrix` with `ridge` added to its diagonal; None unless that is positive definite."""
    diagonal = matrix.diagonal() + ridge
    if not len(diagonal):
        return Cholesky(matrix, diagonal, 1.0)
    if not diagonal.min() > 0:
        return None
    inverse = 1 / (norms := np.sqrt(diagonal))
    scaled = matrix * inverse
    scaled *= inverse[:, None]
    scaled.flat[:: len(scaled) + 1] = 1
    bound = lapack.dlange("1", scaled.T)
    upper, failed = lapack.dpotrf(scaled.T, overwrite_a=True)
    return None if failed else Cholesky(upper, norms, bound)
