"""Checks for the arrays of a fitted record, which may come from a file and which kernels trust."""

import numpy as np
from numpy.typing import DTypeLike


def require(record: object, name: str, holds: object) -> None:
    if not holds:
        raise ValueError(f"{type(record).__name__}.{name} has a wrong type, shape or value")


def require_array(
    record: object,
    name: str,
    dtypes: DTypeLike | tuple[DTypeLike, ...],
    *shape: int | None,
    below: int | None = None,
    finite: bool = False,
) -> None:
    """The field has one of `dtypes` and this shape, where None is any size; with `below`, it holds such indices."""
    array = getattr(record, name)
    allowed = dtypes if isinstance(dtypes, tuple) else (dtypes,)
    require(record, name, isinstance(array, np.ndarray) and array.dtype in allowed and array.ndim == len(shape))
    require(record, name, all(size in (None, found) for size, found in zip(shape, array.shape, strict=True)))
    require(record, name, below is None or not array.size or (array.min() >= 0 and array.max() < below))
    require(record, name, not finite or np.isfinite(array).all())
