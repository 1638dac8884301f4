"""The smallest few of a stream of (value, row) pairs; of equal values, the earlier row counts as smaller.

A shortlist is `size` slots from `base` in two arrays, with the largest pair first. A short one is kept in descending
order and a long one as a binary heap. Fill it with the largest possible pairs before use.
"""

import numpy as np

from foldwise.runtime.kernels import kernel
from foldwise.runtime.memory import get, put

NO_ROW = np.iinfo(np.int64).max
_HEAP_FROM_SIZE = 40


@kernel(inline=True)
def follows(value: float, row: int, other_value: float, other_row: int) -> bool:
    return (value > other_value) | ((value == other_value) & (row > other_row))


@kernel(inner=True)
def _sift(values: np.ndarray, rows: np.ndarray, base: int, size: int, value: float, row: int) -> None:
    slot, end = base, base + size
    while 2 * slot - base + 1 < end:
        left = 2 * slot - base + 1
        right = min(left + 1, end - 1)
        child = left + follows(get(values, right), get(rows, right), get(values, left), get(rows, left))
        if not follows(get(values, child), get(rows, child), value, row):
            break
        put(values, slot, get(values, child))
        put(rows, slot, get(rows, child))
        slot = child
    put(values, slot, value)
    put(rows, slot, row)


@kernel(inline=True)
def push_if_smaller(values: np.ndarray, rows: np.ndarray, base: int, size: int, value: float, row: int) -> None:
    """Let a pair replace the largest, if it is smaller."""
    if not follows(get(values, base), get(rows, base), value, row):
        return
    if size >= _HEAP_FROM_SIZE:
        _sift(values, rows, base, size, value, row)
        return
    slot = base
    while slot < base + size - 1 and follows(get(values, slot + 1), get(rows, slot + 1), value, row):
        put(values, slot, get(values, slot + 1))
        put(rows, slot, get(rows, slot + 1))
        slot += 1
    put(values, slot, value)
    put(rows, slot, row)


@kernel(inner=True)
def sort_ascending(values: np.ndarray, rows: np.ndarray, base: int, size: int) -> None:
    """Put the smallest pair first. No pair may be offered afterwards."""
    is_heap = size >= _HEAP_FROM_SIZE
    for step in range(size - 1 if is_heap else size // 2):
        first, last = base if is_heap else base + step, base + size - 1 - step
        value, row = get(values, last), get(rows, last)
        put(values, last, get(values, first))
        put(rows, last, get(rows, first))
        _sift(values, rows, first, last - base if is_heap else 1, value, row)
