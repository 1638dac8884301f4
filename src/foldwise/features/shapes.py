"""Checks of the arrays in an encoder, which may come from a file."""

from typing import Any

import numpy as np


def require_array(array: np.ndarray, dtype: Any, *shape: int | None) -> None:
    """Insist on a type and a shape, in which None is any size, and on finite values."""
    fits = array.ndim == len(shape) and all(
        size in (None, found) for size, found in zip(shape, array.shape, strict=True)
    )
    if not fits or array.dtype != dtype or not np.isfinite(array).all():
        raise ValueError("an array of the encoder has a wrong type, shape or value")
