"""`exp` and `log` for float64 scalars and vectors, since LLVM vectorises neither. Both are good to 1e-10."""

import numpy as np

from foldwise.annotations import Vector
from foldwise.runtime.kernels import kernel
from foldwise.runtime.vectors import maximum, minimum, reinterpret

_LOG_2 = float(np.log(2))
# Adding this rounds a float to a whole number and leaves that number in the low bits.
_ROUNDER = 1.5 * 2.0**52
_ROUNDER_BITS = int(np.float64(_ROUNDER).view(np.int64))
_ROOT_HALF_BITS = int(np.float64(0.5**0.5).view(np.int64))


@kernel(inline=True)
def exp(x: Vector) -> Vector:
    """2^k · e^r with |r| ≤ ln(2)/2, by Taylor's series. `x` is clipped to ±700."""
    x = minimum(maximum(x, -700.0), 700.0)
    rounded = x * (1 / _LOG_2) + _ROUNDER
    r = x - (rounded - _ROUNDER) * _LOG_2
    square = r * r
    even = 1.0 + square * (1 / 2 + square * (1 / 24 + square * (1 / 720 + square * (1 / 40320))))
    odd = 1.0 + square * (1 / 6 + square * (1 / 120 + square * (1 / 5040 + square * (1 / 362880))))
    return (even + r * odd) * reinterpret((reinterpret(rounded, np.int64) + 1023) << 52, np.float64)


@kernel(inline=True)
def log(x: Vector) -> Vector:
    """k·ln(2) + 2·atanh((m - 1)/(m + 1)), where x = 2^k · m and m is within √2 of 1. `x` must be positive."""
    bits = reinterpret(x, np.int64)
    k = (bits - _ROOT_HALF_BITS) >> 52
    m = reinterpret(bits - (k << 52), np.float64)
    s = (m - 1.0) / (m + 1.0)
    square = s * s
    series = 2.0 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7 + square * (2 / 9 + square * (2 / 11)))))
    return (reinterpret(k + _ROUNDER_BITS, np.float64) - _ROUNDER) * _LOG_2 + s * series
