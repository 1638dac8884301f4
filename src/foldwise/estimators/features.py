"""A tree estimator's X: numbers, missing values and categories, as one float array."""

from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from foldwise.annotations import MatrixLike
from foldwise.errors import InputError
from foldwise.estimators.matrices import filled, frame_numbers
from foldwise.sklearn_private import _safe_indexing

_FLOATS = (np.float64, np.float32)
_CHECKS = {"dtype": list(_FLOATS), "ensure_all_finite": False}


class TreeFeatures:
    """Sets `is_categorical_` and scikit-learn's record of the columns, and holds later input to them."""

    categorical_features: ArrayLike | None
    n_features_in_: int
    # For each category column, the code of each value; or None where the values are numbers, and their own codes.
    _codes: dict[int, dict[object, int] | None]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.input_tags.allow_nan = True
        return tags

    def _learn_features(self, X: MatrixLike) -> np.ndarray:
        X = _as_dense(X)
        self._codes = {}
        self.is_categorical_ = _category_mask(X, self.categorical_features)
        for column in np.flatnonzero(self._category_mask(0)).tolist():
            values = () if _is_plain(X) else _factorize(_column(X, column))[0]
            if all(isinstance(value, Real) and not 2**53 < abs(float(value)) < np.inf for value in values):
                self._codes[column] = None
            else:
                self._codes[column] = {value: code for code, value in enumerate(sorted(values, key=str))}
        return self._convert(X, reset=True)

    def _category_mask(self, columns: int) -> np.ndarray:
        return np.zeros(columns, bool) if self.is_categorical_ is None else self.is_categorical_

    def _features(self, X: MatrixLike) -> np.ndarray:
        # scikit-learn's checks take ten times as long as predicting one row, so input that needs none skips them.
        if "_codes" in self.__dict__ and not any(self._codes.values()):
            names, plain = self.__dict__.get("feature_names_in_"), X
            if names is not None:
                plain = (
                    X.to_numpy()
                    if hasattr(X, "to_numpy") and list(getattr(X, "columns", ())) == names.tolist()
                    else None
                )
            if _is_plain(plain) and plain.shape[1] == self.n_features_in_:
                return plain
        check_is_fitted(self)
        return self._convert(_as_dense(X), reset=False)

    def _convert(self, X: MatrixLike, *, reset: bool) -> np.ndarray:
        if reset and _is_plain(X) and not any(self._codes.values()):
            self.__dict__.pop("feature_names_in_", None)
            self.n_features_in_ = X.shape[1]
            return X
        if not self._codes and (numbers := frame_numbers(self, X, reset=reset)) is not None:
            return numbers if numbers.dtype in _FLOATS else numbers.astype(np.float64)
        is_numeric = isinstance(X, np.ndarray) and X.dtype.kind in "biuf"
        if not self._codes or (is_numeric and not any(self._codes.values())):
            return validate_data(self, X, reset=reset, **_CHECKS)
        X = (
            X
            if hasattr(X, "columns")
            else check_array(X, dtype=None if is_numeric else object, ensure_all_finite=False)
        )
        validate_data(self, X, reset=reset, skip_check_array=True)
        features = np.empty(X.shape, order="F")
        numeric = np.flatnonzero(~self._category_mask(0))
        if len(numeric):
            features[:, numeric] = check_array(_safe_indexing(X, numeric, axis=1), **_CHECKS)
        for column, codes in self._codes.items():
            values, indices = _factorize(_column(X, column))
            code: Callable[..., object] = (
                codes.get if codes else lambda value, other: value if isinstance(value, Real) else other
            )
            features[:, column] = np.array([*(code(value, np.nan) for value in values), np.nan], np.float64)[indices]
        return check_array(features, **_CHECKS)


def _is_plain(X: MatrixLike) -> bool:
    return type(X) is np.ndarray and X.dtype in _FLOATS and X.ndim == 2 and X.size > 0


def _as_dense(X: MatrixLike) -> MatrixLike:
    """An Arrow table as a frame, and a sparse matrix as an array."""
    if issparse(X):
        return filled(X)
    if hasattr(X, "column_names"):
        import polars as pl

        return pl.from_arrow(X)
    return X


def _column(X: MatrixLike, column: int) -> MatrixLike:
    if hasattr(X, "columns"):
        return X.iloc[:, column] if hasattr(X, "iloc") else X.to_series(column)
    return (X if isinstance(X, np.ndarray) else np.array(X, object))[:, column]


def _factorize(column: Any) -> tuple[Sequence[object], np.ndarray]:
    """The distinct values, and each row's index among them: -1 where it is missing."""
    if hasattr(column, "factorize"):
        indices, values = column.factorize()
        return values.tolist(), indices
    if hasattr(column, "rank"):
        column = column.cast(str) if _is_category_type(column.dtype) else column
        return column.drop_nulls().unique().sort().to_list(), column.rank("dense").fill_null(0).to_numpy().astype(
            np.int64
        ) - 1
    if column.dtype != object:
        values = np.unique(column)
        return values.tolist(), np.searchsorted(values, column)
    found: dict[object, int] = {}
    indices = [
        -1 if value is None or (value != value) is not False else found.setdefault(value, len(found))
        for value in _plain(column)
    ]
    return list(found), np.array(indices, np.int64)


def _plain(column: np.ndarray) -> list[object]:
    return [value.item() if isinstance(value, np.generic) else value for value in column]


def _is_category_type(dtype: object) -> bool:
    return type(dtype).__name__ in ("CategoricalDtype", "Categorical", "Enum")


def _category_mask(X: MatrixLike, chosen: Any) -> np.ndarray | None:
    """`chosen` is scikit-learn's `categorical_features`."""
    if isinstance(chosen, str):
        chosen = [_is_category_type(dtype) for dtype in X.dtypes] if hasattr(X, "columns") else None
    if chosen is None or not len(chosen) or len(shape := np.shape(X)) != 2:
        return None
    chosen = np.asarray(chosen)
    if chosen.dtype.kind in "OU":
        chosen = np.array([column_number(getattr(X, "columns", None), name, "categorical_features") for name in chosen])
    if chosen.dtype.kind in "iu" and chosen.min() >= 0 and chosen.max() < shape[1]:
        chosen = np.isin(np.arange(shape[1]), chosen)
    if chosen.dtype != bool or chosen.shape != shape[1:]:
        raise InputError(
            f"categorical_features must be names, numbers from 0 to {shape[1] - 1}, or {shape[1]} booleans."
        )
    return chosen if chosen.any() else None


def column_number(names: Sequence[object] | None, name: object, parameter: str) -> int:
    if names is None or name not in list(names):
        raise InputError(f"{parameter} names the column {name!r}, which X does not have. Pass a data frame with it.")
    return list(names).index(name)
