"""The input of estimators that take only numbers, dense or sparse. Their engines find NaN and infinity."""

import inspect
from functools import cache
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.utils._param_validation import validate_parameter_constraints
from sklearn.utils.validation import check_is_fitted, validate_data

from foldwise.estimators import targets
from foldwise.estimators.base import Estimator


@cache
def _defaults(kind: type) -> dict[str, Any]:
    return {name: parameter.default for name, parameter in inspect.signature(kind).parameters.items()}


class MatrixEstimator(Estimator):
    def _validate_params(self) -> None:
        """Only those that were changed: checking them all takes longer than a small fit."""
        kind: type = type(self)
        defaults = _defaults(kind)
        changed = {name: value for name, value in vars(self).items() if defaults.get(name, value) is not value}
        validate_parameter_constraints(self._parameter_constraints, changed, kind.__name__)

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


def encode_labels(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `targets.encode_labels`. Small whole numbers are counted, which is far quicker than finding unique values."""
    if y.dtype.kind not in "iu" or (most := int(y.max())) - (least := int(y.min())) > 250 or abs(least) > 2**62:
        return targets.encode_labels(y)
    codes = (y - y.dtype.type(least) if least else y).astype(np.uint8)
    is_found = np.bincount(codes) > 0 if most - least > 1 else np.ones(most - least + 1, bool)
    classes = (least + np.flatnonzero(is_found)).astype(y.dtype)
    return classes, codes if is_found.all() else (is_found.cumsum(dtype=np.uint8) - 1).take(codes)


def read_labels(estimator: Any, y: Any, features: Any) -> np.ndarray:
    if type(y) is np.ndarray and y.dtype.kind in "biuU" and y.shape == features.shape[:1]:
        return y
    return targets.read_target(estimator, y, features, numeric=False)
