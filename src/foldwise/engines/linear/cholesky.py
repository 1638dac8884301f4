"""LAPACK's Cholesky factor of a matrix scaled to a unit diagonal, so that the units of its columns do not matter."""

from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack


class Cholesky(NamedTuple):
    upper: np.ndarray  # of the scaled matrix
    norms: np.ndarray  # the roots of the diagonal

    def solve(self, right: np.ndarray) -> np.ndarray:
        if not len(self.norms):
            return right
        norms = self.norms if right.ndim == 1 else self.norms[:, None]
        return lapack.dpotrs(self.upper, right / norms)[0] / norms

    def health(self) -> float:
        """Roughly the scaled matrix's least eigenvalue: rounding errors grow by its reciprocal."""
        return lapack.dpocon(self.upper, 2.0)[0] if len(self.norms) else 1.0


def cholesky(matrix: np.ndarray, ridge: Any = 0.0) -> Cholesky | None:
    """Of `matrix` with `ridge` added to its diagonal; None unless that is positive definite."""
    diagonal = matrix.diagonal() + ridge
    if not len(diagonal):
        return Cholesky(matrix, diagonal)
    if not diagonal.min() > 0:
        return None
    inverse = 1 / (norms := np.sqrt(diagonal))
    scaled = matrix * inverse
    scaled *= inverse[:, None]
    scaled.flat[:: len(scaled) + 1] = 1
    upper, failed = lapack.dpotrf(scaled.T, overwrite_a=True)
    return None if failed else Cholesky(upper, norms)
