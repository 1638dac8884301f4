"""The input of estimators that take only numbers, dense or sparse. Their engines find NaN and infinity."""

from typing import Any

import numpy as np
import scipy.sparse
from sklearn.utils.validation import check_is_fitted, validate_data

from foldwise.estimators.base import Estimator


class MatrixEstimator(Estimator):
    _parallel_from_cells = 200_000

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def read_matrix(estimator: Any, X: Any, *, reset: bool) -> Any:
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
    return validate_data(estimator, X, reset=reset, accept_sparse="csr", ensure_all_finite=False)
