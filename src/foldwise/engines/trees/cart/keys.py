"""A table as int32 keys that sort as its values do, so that no two distinct values are ever merged.

A key is a value's rank in its column. For random thresholds, which are uniform between two values, it is instead the
bits of a float32 that is spaced as the values are. A category's key is its bin.
"""

from typing import Any, NamedTuple

import numpy as np

from foldwise.engines.trees import heap
from foldwise.engines.trees.binning import bin_table, gather_columns
from foldwise.models.trees.search import BINS, as_matrix
from foldwise.runtime.kernels import aligned_zeros, as_input, kernel
from foldwise.runtime.memory import get, put
from foldwise.runtime.randomness import below, derive
from foldwise.runtime.threads import map_tasks, spans
from foldwise.runtime.vectors import reinterpret

LANES, HALF = 8, 4
PLACES = np.arange(LANES, dtype=np.int32)
MISSING, TOP = -(2**31), 2**31 - 1
KEYS_IN_A_LINE = 16
_TASK_VALUES = 1 << 16
# Hashing beats sorting while a value has this many rows on average, and the table stays in the cache.
_ROWS_PER_FEW, _MAX_FEW = 6, 1 << 14


class Keys(NamedTuple):
    by_column: np.ndarray  # (columns, rows) int32: for nodes that hold much of the table
    by_row: np.ndarray  # (rows, columns rounded up to LANES) int32: for the others
    categorical: np.ndarray  # (columns,) bool
    has_missing: bool
    has_categories: bool


class _Scratch(NamedTuple):
    slots: np.ndarray
    distinct: np.ndarray
    queue: np.ndarray
    order: np.ndarray
    keys: np.ndarray


@kernel(inline=True)
def flip_negatives(bits: Any) -> Any:
    """Turns a float32's bits into an int32 that sorts as it does, and back."""
    return bits ^ (bits >> 31 & 0x7FFFFFFF)


@kernel(inline=True)
def reads_by_column(keys: Keys, rows: int, columns: int) -> bool:
    """Whether these many rows and columns touch fewer cache lines in that copy of the keys."""
    all_rows, padded = keys.by_row.shape
    return columns * min(rows, all_rows // KEYS_IN_A_LINE) < rows * min(columns, -(-padded // KEYS_IN_A_LINE))


def make_keys(
    features: np.ndarray,
    order: np.ndarray,
    categorical: np.ndarray,
    spaced: bool,
    threads: int,
    levels: np.ndarray | None = None,
) -> tuple[Keys, np.ndarray]:
    """The keys of the rows in this `order`, and the levels of the category columns, found unless given."""
    rows, columns = features.shape
    by_column, by_row = (
        np.empty((columns, rows), np.int32),
        aligned_zeros((rows, -(-columns // LANES) * LANES), np.int32),
    )
    matrix, numeric, everyone = as_matrix(features), np.flatnonzero(~categorical), as_input(order, np.int64)

    def rank_span(span: tuple[int, int]) -> bool:
        chosen = as_input(numeric[span[0] : span[1]])
        values = np.empty((len(chosen), rows), matrix.values.dtype)
        gather_columns(matrix, everyone, chosen, values)
        missing = np.isnan(values)
        has_missing, few = bool(missing.any()), min(rows // _ROWS_PER_FEW, _MAX_FEW) + 1
        scratch = _Scratch(
            np.empty(1 << (2 * few).bit_length(), np.int32),
            np.empty(few),
            np.empty(few, heap.ENTRY),
            np.empty(few, np.int64),
            np.empty(few, np.int32),
        )
        many = np.flatnonzero(
            [not _rank_few(one, spaced, scratch, by_column[column]) for one, column in zip(values, chosen, strict=True)]
        )
        values = values if len(many) == len(values) else values[many]
        # NumPy's vectorised sort gives way to a slow one if it meets a NaN.
        orders = (np.where(missing[many], np.inf, values) if has_missing else values).argsort(axis=1)
        _rank_many(values, orders, chosen[many], spaced, by_column)
        return has_missing

    at_once = max(_TASK_VALUES // rows, min(4, columns // (2 * threads)) if rows < 1 << 20 else 1, 1)
    has_missing = any(map_tasks(rank_span, spans(len(numeric), at_once), threads))
    if categorical.any():
        table = bin_table(features[:, categorical], categorical[categorical], threads=threads, levels=levels)
        by_column[categorical], levels = table.columns[:, order], table.bins.levels
    map_tasks(
        lambda span: _transpose(by_column, *span, by_row), spans(rows, max(16, 8 * _TASK_VALUES // columns)), threads
    )
    keys = Keys(by_column, by_row, np.array(categorical), has_missing, bool(categorical.any()))
    return keys, np.empty((0, BINS)) if levels is None else levels


@kernel(inner=True)
def rank(column: np.ndarray, order: np.ndarray, spaced: bool, keys: np.ndarray) -> None:
    centre, scale = _spacing(column, order) if spaced else (0.0, 0.0)
    key, last = MISSING + 2 if spaced else 0, np.nan
    for row in order:
        value = np.float64(get(column, row))
        if value != value:
            put(keys, row, MISSING)
            continue
        key += value != last
        if spaced and value != last:  # Or 0 would rank above -0, and no threshold parts them.
            position = np.float32(min(max((value / 2 - centre / 2) * scale, -2.0), 2.0))
            key = max(key, flip_negatives(reinterpret(position, np.int32)))
        put(keys, row, key)
        last = value


@kernel
def _rank_many(
    values: np.ndarray, orders: np.ndarray, columns: np.ndarray, spaced: bool, by_column: np.ndarray
) -> None:
    for place in range(len(columns)):
        rank(values[place], orders[place], spaced, by_column[columns[place]])


@kernel
def _rank_few(column: np.ndarray, spaced: bool, scratch: _Scratch, keys: np.ndarray) -> bool:
    """Rank a column by hashing it and sorting only its distinct values, or give up if they are too many."""
    slots, distinct, count = scratch.slots, scratch.distinct, 0
    for slot in range(len(slots)):
        put(slots, slot, -1)
    for row in range(len(column)):
        value = np.float64(get(column, row))
        if value != value:
            put(keys, row, -1)
            continue
        slot = below(derive(reinterpret(value, np.uint64), 0), len(slots))
        while get(slots, slot) >= 0 and get(distinct, get(slots, slot)) != value:
            slot = (slot + 1) & (len(slots) - 1)
        if get(slots, slot) < 0:
            if count == len(distinct):
                return False
            slots[slot], distinct[count] = count, value
            count += 1
        put(keys, row, get(slots, slot))
    for size in range(count):
        heap.push(scratch.queue, size, -distinct[size], size)
    for place in range(count):
        scratch.order[place] = heap.pop(scratch.queue, count - place)
    rank(distinct, scratch.order[:count], spaced, scratch.keys)
    for row in range(len(column)):
        put(keys, row, get(scratch.keys, get(keys, row)) if get(keys, row) >= 0 else MISSING)
    return True


@kernel(inline=True)
def _spacing(column: np.ndarray, order: np.ndarray) -> tuple[float, float]:
    """The median of the finite values, and a factor that brings half their range to 1."""
    first, last = 0, len(order) - 1
    while first < last and not np.isfinite(column[order[first]]):
        first += 1
    while first < last and not np.isfinite(column[order[last]]):
        last -= 1
    if first >= last:
        return 0.0, 1.0
    half_range = np.float64(column[order[last]]) / 2 - np.float64(column[order[first]]) / 2
    return np.float64(column[order[(first + last) // 2]]), 1 / max(half_range, 1e-300)


@kernel
def _transpose(by_column: np.ndarray, start: int, stop: int, by_row: np.ndarray) -> None:
    columns, rows = by_column.shape
    for first in range(start, stop, 16):
        for column in range(columns):
            for row in range(first, min(first + 16, stop)):
                put(by_row, row * by_row.shape[1] + column, get(by_column, column * rows + row))
