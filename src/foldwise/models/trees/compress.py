"""Dividing eight rows between two lists at once."""

import numpy as np

from foldwise.annotations import Vector
from foldwise.runtime.kernels import kernel
from foldwise.runtime.vectors import count_bits, load, permute, store

# For each set of eight lanes, as bits: the order that moves them to the front.
_FORWARD = np.argsort(~np.arange(256)[:, None] >> np.arange(8) & 1, axis=1, kind="stable").astype(np.int32)


@kernel(inline=True)
def append(rows: np.ndarray, end: int, eight: Vector, chosen: int) -> int:
    """Write the `chosen` lanes from `end`, and count them. All eight positions are overwritten."""
    store(rows, end, permute(eight, load(_FORWARD, chosen * 8, 8)))
    return count_bits(chosen)
