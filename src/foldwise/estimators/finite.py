"""The X of an estimator whose engine takes only finite floats."""

from typing import Any

import numpy as np

from foldwise.errors import InputError
from foldwise.estimators.matrices import read_matrix


def read_finite(estimator: Any, X: Any, *, reset: bool, takes_sparse: bool = False) -> Any:
    """A C-ordered float32 or float64 array, which may be X itself, or a CSR matrix."""
    matrix = read_matrix(estimator, X, reset=reset)
    if isinstance(matrix, np.ndarray):
        values = matrix = np.asarray(matrix, np.float32 if matrix.dtype == np.float32 else np.float64, order="C")
    elif takes_sparse:
        values = matrix.data
    else:
        raise InputError(f"{type(estimator).__name__} does not take sparse input. Convert it with X.toarray().")
    if not np.isfinite(values).all():
        raise InputError("X contains NaN or infinity. Impute or drop those values; foldwise.fit does so for you.")
    return matrix
