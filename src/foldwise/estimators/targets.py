"""An estimator's y, sample weights and seed."""

import pickle
from functools import lru_cache
from hashlib import sha256

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.preprocessing import LabelEncoder
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length

from foldwise.annotations import MatrixLike
from foldwise.errors import InputError
from foldwise.sklearn_private import _check_sample_weight, _check_y


def count_outputs(y: MatrixLike) -> int:
    shape = y.shape if hasattr(y, "shape") else np.asarray(y).shape
    return shape[1] if len(shape) == 2 else 1


def read_target(estimator: BaseEstimator, y: MatrixLike, features: np.ndarray, *, numeric: bool = False) -> np.ndarray:
    if y is None:
        raise InputError(f"{type(estimator).__name__} requires y to be passed, but the target y is None.")
    # On a small table scikit-learn's checks take longer than the fit, so input that needs none skips them.
    if isinstance(getattr(y, "dtype", None), np.dtype) and hasattr(y, "to_numpy"):
        y = y.to_numpy()
    is_plain = (
        type(y) is np.ndarray and y.shape == features.shape[:1] and y.dtype.kind in ("biuf" if numeric else "biuU")
    )
    if not is_plain:
        if (outputs := count_outputs(y)) > 1:
            raise InputError(
                f"{type(estimator).__name__} takes one target: y should be a 1d array, and has {outputs} columns. "
                f"Wrap the model in scikit-learn's MultiOutput{'Regressor' if numeric else 'Classifier'}."
            )
        y = _check_y(y, y_numeric=numeric, estimator=estimator)
        check_consistent_length(features, y)
    if numeric and not np.isfinite(y := y.astype(np.float64, copy=False)).all():
        raise InputError("Input y contains NaN or infinity. Leave those rows out.")
    return y


def read_classes(estimator: BaseEstimator, y: MatrixLike, features: MatrixLike) -> tuple[np.ndarray, np.ndarray]:
    return encode_labels(read_target(estimator, y, features))


def encode_labels(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes, and each row's index among them in the narrowest type."""
    if y.dtype.kind in "iu" and (most := int(y.max())) - (least := int(y.min())) <= 250 and abs(least) <= 2**62:
        # Counting small whole numbers is far quicker than finding unique values.
        codes = (y - y.dtype.type(least) if least else y).astype(np.uint8)
        is_found = np.bincount(codes) > 0 if most - least > 1 else np.ones(most - least + 1, bool)
        classes = (least + np.flatnonzero(is_found)).astype(y.dtype)
        return classes, codes if is_found.all() else (is_found.cumsum(dtype=np.uint8) - 1).take(codes)
    if y.dtype == object:
        check_classification_targets(y[:1])
        encoder = LabelEncoder()
        codes, classes = encoder.fit_transform(y), encoder.classes_
    else:
        classes = np.unique(y)
        if y.dtype.kind == "f":
            check_classification_targets(classes[[np.argmax(classes % 1)]])
        codes = y != classes[0] if len(classes) == 2 else np.searchsorted(classes, y)
    return classes, codes.astype(np.min_scalar_type(len(classes)))


def known_labels(classes: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Each row's index among `classes`, which must hold all its labels."""
    found, codes = encode_labels(y)
    if not np.isin(found, classes).all():
        raise InputError(
            f"The labels {np.setdiff1d(found, classes).tolist()} are not among the classes {classes.tolist()}."
        )
    return np.searchsorted(classes, found)[codes]


def read_weights(sample_weight: ArrayLike | None, features: np.ndarray) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weight = _check_sample_weight(sample_weight, features, dtype=np.float64, ensure_non_negative=True)
    if not weight.any():
        raise InputError("Sample weights must contain at least one non-zero number.")
    return weight


def with_class_weights(
    weight: np.ndarray | None,
    class_weight: dict[object, float] | str | None,
    classes: np.ndarray,
    codes: np.ndarray,
    by_weight: bool = False,
) -> np.ndarray | None:
    """Balanced weights even out the classes' rows or, `by_weight`, their sample weights."""
    if class_weight is None:
        return weight
    sizes = np.bincount(codes, weight if by_weight else None, len(classes))
    with np.errstate(divide="ignore"):
        factors = compute_class_weight(class_weight, classes=classes, y=classes, sample_weight=sizes)
    factors = np.where(sizes > 0, factors, 0)[codes]
    return read_weights(factors if weight is None else weight * factors, codes)


@lru_cache(maxsize=1)
def _generator_after(global_state: bytes) -> np.random.Generator:
    return np.random.default_rng(int.from_bytes(sha256(global_state).digest()))


def draw_seed(random_state: int | np.random.RandomState | None) -> int:
    """None follows NumPy's global generator, so that a script with `np.random.seed` repeats, but never advances it."""
    if isinstance(random_state, int | np.integer):
        return int(random_state)
    if random_state is None:
        return int(_generator_after(pickle.dumps(np.random.get_state(legacy=False))).integers(2**32))
    return int(random_state.randint(2**32, dtype=np.int64))
