"""The input of estimators that take only numbers, dense or sparse. Their engines find NaN and infinity."""

import math

import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from foldwise.annotations import MatrixLike, SparseMatrix
from foldwise.errors import InputError
from foldwise.estimators.base import Estimator
from foldwise.runtime.csr import checked_rows

# 2 GB of float64.
_MOST_FILLED_CELLS = 250_000_000
# Trees grow faster on a sparse table that stores less than this share of its cells, unless it is small.
_SPARSE_SHARE, _SPARSE_FROM_CELLS = 1 / 16, 1_000_000


class MatrixEstimator(Estimator):
    _parallel_from_cells = 200_000


def filled(X: MatrixLike) -> np.ndarray:
    """A sparse matrix as an array, for the engines that read every cell."""
    if math.prod(X.shape) > _MOST_FILLED_CELLS:
        raise InputError(
            f"This model makes sparse X dense, which it does up to {_MOST_FILLED_CELLS:,} cells, and X has shape "
            f"{X.shape}. Keep fewer columns, use a linear model or naive Bayes, or pass X.toarray()."
        )
    return X.toarray()


def frame_numbers(estimator: BaseEstimator, X: MatrixLike, *, reset: bool) -> np.ndarray | None:
    """A pandas frame of plain numbers as an array, if its names are those of the fit; with `reset` they become so."""
    if not hasattr(X, "iloc") or X.ndim != 2 or not all(X.shape):
        return None
    names = X.columns.tolist()
    if not reset and names != list(estimator.__dict__.get("feature_names_in_", ())):
        return None
    is_named = all(type(name) is str for name in names) and X.columns.is_unique
    if not is_named or not all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in X.dtypes.tolist()):
        return None
    if reset:
        estimator.feature_names_in_, estimator.n_features_in_ = np.array(names, object), len(names)
    return X.to_numpy()


def kept_sparse(X: MatrixLike) -> SparseMatrix | None:
    """X as a sound CSR matrix, if full trees should take it so; otherwise None."""
    if not scipy.sparse.issparse(X) or X.ndim != 2 or X.dtype.kind not in "biuf":
        return None
    cells = math.prod(X.shape)
    if cells < _SPARSE_FROM_CELLS or (X.nnz > _SPARSE_SHARE * cells and cells <= _MOST_FILLED_CELLS):
        return None
    rows = checked_rows(X)
    return None if np.isnan(rows.values).any() else scipy.sparse.csr_matrix(tuple(rows), X.shape)


def read_matrix(estimator: BaseEstimator, X: MatrixLike, *, reset: bool) -> MatrixLike:
    """An array, in its own numeric type and layout, or a CSR matrix."""
    known = estimator.__dict__
    is_plain = type(X) is np.ndarray or (scipy.sparse.issparse(X) and X.format == "csr")
    # scikit-learn's checks take longer than a small fit, so input that needs none skips them.
    if is_plain and X.ndim == 2 and X.dtype.kind in "biuf" and all(X.shape) and "feature_names_in_" not in known:
        if reset:
            estimator.n_features_in_ = X.shape[1]
        if known.get("n_features_in_") == X.shape[1] and (reset or estimator.__sklearn_is_fitted__()):
            return X
    if not reset:
        check_is_fitted(estimator)
    if (numbers := frame_numbers(estimator, X, reset=reset)) is not None:
        return numbers
    return validate_data(estimator, X, reset=reset, accept_sparse="csr", ensure_all_finite=False)
