"""The X of an estimator whose engine takes only finite floats."""

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.base import BaseEstimator

from foldwise.annotations import MatrixLike, SparseMatrix
from foldwise.errors import InputError
from foldwise.estimators.matrices import filled, read_matrix
from foldwise.runtime.csr import checked_rows

# In comparing two rows, a stored cell costs as much as this many dense ones, and being sparse at all this many more.
_CELL_COST, _ROW_COST = 8, 200
_MOST_CELLS_FILLED_BY_CHOICE = 25_000_000


def read_finite(estimator: BaseEstimator, X: MatrixLike, *, reset: bool, keeps_sparse: bool = False) -> MatrixLike:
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


def in_layout(matrix: MatrixLike, is_sparse: bool) -> MatrixLike:
    """What `read_finite` gave, as an array or else as sound float64 CSR with each row's columns in order."""
    if not is_sparse:
        return matrix if isinstance(matrix, np.ndarray) else filled(in_layout(matrix, True))
    if isinstance(matrix, np.ndarray):
        return sparse.csr_array(matrix, dtype=np.float64)
    values, indices, starts = checked_rows(matrix)
    # SciPy would widen the indices to the type of the starts, and each search would then narrow them again.
    starts = starts.astype(np.int32) if starts[-1] < 2**31 else starts
    sound = sparse.csr_array((values, indices, starts), shape=matrix.shape, copy=True)
    sound.sort_indices()
    return sound


def for_comparing(matrix: MatrixLike) -> MatrixLike:
    """What `read_finite` gave, in the layout in which pairs of its rows are quicker to compare."""
    if isinstance(matrix, np.ndarray):
        return matrix
    rows, columns = matrix.shape
    is_quicker = _CELL_COST * matrix.nnz / rows + _ROW_COST < columns
    return in_layout(matrix, is_quicker or rows * columns > max(_MOST_CELLS_FILLED_BY_CHOICE, _CELL_COST * matrix.nnz))


def public_csr(*arguments: object, **options: object) -> SparseMatrix:
    """A sparse result, of the class that scikit-learn is set to give."""
    kind = sparse.csr_array if get_config().get("sparse_interface") == "sparray" else sparse.csr_matrix
    return kind(*arguments, **options)
