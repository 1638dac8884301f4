"""The X of an estimator whose engine takes only finite floats."""

from typing import Any

import numpy as np

from foldwise.errors import InputError
from foldwise.estimators.matrices import filled, read_matrix


def read_finite(estimator: Any, X: Any, *, reset: bool, keeps_sparse: bool = False) -> Any:
    """A C-ordered float32 or float64 array, which may be X itself, or with `keeps_sparse` a CSR matrix."""
    matrix = read_matrix(estimator, X, reset=reset)
    if not keeps_sparse and not isinstance(matrix, np.ndarray):
        matrix = filled(matrix)
    if isinstance(matrix, np.ndarray):
        values = matrix = np.asarray(matrix, np.float32 if matrix.dtype == np.float32 else np.float64, order="C")
    else:
        values = matrix.data
    if not np.isfinite(values).all():
        raise InputError("X contains NaN or infinity. Impute or drop those values; foldwise.fit does so for you.")
    return matrix
