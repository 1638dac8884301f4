"""The extremes across a vector's lanes."""

from typing import Any

from numba.core import cgutils
from numba.extending import intrinsic

from foldwise.runtime.vectors import _compare, _shuffle


def _across(symbol: str, vector: Any) -> Any:
    def lower(_: Any, builder: Any, __: Any, values: Any) -> Any:
        value, half = values[0], vector.lanes // 2
        while half:
            sides = [_shuffle(builder, value, value, list(range(start, start + half))) for start in (0, half)]
            value, half = builder.select(_compare(builder, vector.dtype, symbol, *sides), *sides), half // 2
        return builder.extract_element(value, cgutils.int32_t(0))

    return vector.dtype(vector), lower


@intrinsic
def least(_: Any, vector: Any) -> Any:
    """The smallest of a power-of-two number of lanes, none of which is NaN."""
    return _across("<", vector)


@intrinsic
def greatest(_: Any, vector: Any) -> Any:
    """The largest of a power-of-two number of lanes, none of which is NaN."""
    return _across(">", vector)
