"""A table as int32 keys that sort as its values do, so that no two distinct values are ever merged.

A key is a value's rank in its column. For random thresholds, which are uniform between two values, it is instead the
bits of a float32 that is spaced as the values are. A category's key is its bin.

A sparse table's stored cells are *entries*, which are sorted once, by column and then by value.
"""

from typing import NamedTuple

import numpy as np

from foldwise.annotations import SparseMatrix, Vector
from foldwise.engines.trees import heap
from foldwise.engines.trees.binning import bin_table, gather_columns
from foldwise.engines.trees.cart.settings import CartData
from foldwise.errors import InputError
from foldwise.models.trees.search import BINS, as_matrix
from foldwise.runtime.csr import rows_of
from foldwise.runtime.kernels import aligned_zeros, as_input, kernel
from foldwise.runtime.memory import get, put
from foldwise.runtime.randomness import below, derive
from foldwise.runtime.threads import map_tasks, spans
from foldwise.runtime.vectors import reinterpret

LANES, HALF = 8, 4
LANE_IDS = np.arange(LANES, dtype=np.int32)
MISSING, TOP = -(2**31), 2**31 - 1
# Keys, with the margin that stands for missing, and node numbers must fit 31 bits.
MAX_ROWS, _MAX_ENTRIES = 2**29, 2**31 - 1
_TASK_VALUES = 1 << 16
# Hashing beats sorting while a value has this many rows on average, and the table stays in the cache.
_ROWS_PER_FEW, _MAX_FEW = 6, 1 << 14


class Keys(NamedTuple):
    by_column: np.ndarray  # (columns, rows) int32: for nodes that hold much of the table
    by_row: np.ndarray  # (rows, columns rounded up to LANES) int32: for the others
    categorical: np.ndarray  # (columns,) bool
    has_missing: bool
    has_categories: bool


class SparseKeys(NamedTuple):
    """Each column in use has one more entry, a zero in the row after the last, which gives zero its key."""

    rows: np.ndarray  # (entries,) int32
    columns: np.ndarray  # (entries,) int32
    keys: np.ndarray  # (entries,) int32
    column_starts: np.ndarray  # (columns + 1,) int64: among the entries
    zero_keys: np.ndarray  # (columns,) int32
    row_starts: np.ndarray  # (rows + 1,) int64: in the next two
    columns_by_row: np.ndarray  # int32
    entries_by_row: np.ndarray  # int32
    categorical: np.ndarray  # (columns,) bool, all False
    has_categories: bool = False


type AnyKeys = Keys | SparseKeys
type Presorted = tuple[AnyKeys, np.ndarray]  # the keys, and the levels of the category columns


class _HashScratch(NamedTuple):
    slots: np.ndarray
    distinct: np.ndarray
    queue: np.ndarray
    order: np.ndarray
    keys: np.ndarray


@kernel(inline=True)
def flip_negatives(bits: Vector) -> Vector:
    """Turns a float32's bits into an int32 that sorts as it does, and back."""
    return bits ^ (bits >> 31 & 0x7FFFFFFF)


def class_order(data: CartData) -> np.ndarray:
    """The rows in order of class, which is how keys and growing trees number them."""
    if not data.classes:
        return np.arange(len(data.y), dtype=np.int64)
    return np.argsort(data.y.astype(np.min_scalar_type(data.classes)), kind="stable").astype(np.int64)


def presort(data: CartData, random_thresholds: bool, threads: int, levels: np.ndarray | None = None) -> Presorted:
    """The one sort that serves every tree on these rows. The categories' levels are found unless given."""
    if (rows := len(data.y)) > MAX_ROWS:
        raise InputError(f"The table has {rows:,} rows, and trees take at most {MAX_ROWS:,}. Train on a sample.")
    if isinstance(data.features, np.ndarray):
        return make_keys(data, random_thresholds, threads, levels)
    return make_sparse_keys(data.features, class_order(data), random_thresholds), np.empty((0, BINS))


def make_keys(data: CartData, spaced: bool, threads: int, levels: np.ndarray | None) -> Presorted:
    features, categorical, order = data.features, data.categorical, as_input(class_order(data))
    rows, columns = features.shape
    by_column = np.empty((columns, rows), np.int32)
    by_row = aligned_zeros((rows, -(-columns // LANES) * LANES), np.int32)
    matrix, numeric = as_matrix(features), np.flatnonzero(~categorical)

    def rank_span(span: tuple[int, int]) -> bool:
        chosen = as_input(numeric[span[0] : span[1]])
        values = np.empty((len(chosen), rows), matrix.values.dtype)
        gather_columns(matrix, order, chosen, values)
        missing = np.isnan(values)
        has_missing, few = bool(missing.any()), min(rows // _ROWS_PER_FEW, _MAX_FEW) + 1
        scratch = _HashScratch(
            np.empty(1 << (2 * few).bit_length(), np.int32),
            np.empty(few),
            np.empty(few, heap.ENTRY),
            np.empty(few, np.int64),
            np.empty(few, np.int32),
        )
        many = np.flatnonzero(
            [
                not _rank_by_hashing(one, spaced, scratch, by_column[column])
                for one, column in zip(values, chosen, strict=True)
            ]
        )
        values = values if len(many) == len(values) else values[many]
        # NumPy's vectorised sort gives way to a slow one if it meets a NaN.
        orders = (np.where(missing[many], np.inf, values) if has_missing else values).argsort(axis=1)
        _rank_sorted(values, orders, chosen[many], spaced, by_column)
        return has_missing

    at_once = max(_TASK_VALUES // rows, min(4, columns // (2 * threads)) if rows < 1 << 20 else 1, 1)
    has_missing = any(map_tasks(rank_span, spans(len(numeric), at_once), threads))
    if categorical.any():
        table = bin_table(features[:, categorical], categorical[categorical], threads=threads, levels=levels)
        by_column[categorical], levels = table.columns[:, order], table.bins.levels
    blocks = spans(rows, max(16, 8 * _TASK_VALUES // columns))
    map_tasks(lambda span: _transpose(by_column, *span, by_row), blocks, threads)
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
def _rank_sorted(
    values: np.ndarray, orders: np.ndarray, columns: np.ndarray, spaced: bool, by_column: np.ndarray
) -> None:
    for index in range(len(columns)):
        rank(values[index], orders[index], spaced, by_column[columns[index]])


@kernel
def _rank_by_hashing(column: np.ndarray, spaced: bool, scratch: _HashScratch, keys: np.ndarray) -> bool:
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
    for index in range(count):
        scratch.order[index] = heap.pop(scratch.queue, count - index)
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


def make_sparse_keys(features: SparseMatrix, order: np.ndarray, spaced: bool) -> SparseKeys:
    """The keys of the rows in this `order` of a sound CSR matrix that has no missing values."""
    (rows, columns), stored = features.shape, features.nnz
    if stored + columns > _MAX_ENTRIES:
        raise InputError(f"X stores {stored:,} values, and trees take {_MAX_ENTRIES - columns:,}. Train on a sample.")
    cells = rows_of(features[order])
    sizes = np.bincount(cells.indices, minlength=columns)
    used = np.flatnonzero(sizes).astype(np.int32)
    sizes[used] += 1
    values, entry_columns = np.concatenate([cells.values, np.zeros(len(used))]), np.concatenate([cells.indices, used])
    entry_rows = np.repeat(np.arange(rows + 1, dtype=np.int32), np.diff(cells.starts, append=len(values)))
    # Both sorts are vectorised, which a stable one by column would not be.
    by_value = values.argsort()
    ordered = by_value[np.sort(entry_columns[by_value].astype(np.int64) << 32 | np.arange(len(values))) & 0xFFFFFFFF]
    starts, zero_keys = np.zeros(columns + 1, np.int64), np.zeros(columns, np.int32)
    sizes.cumsum(out=starts[1:])
    keys, entries = np.empty((2, len(values)), np.int32)
    _rank_columns(values, ordered, starts, spaced, keys)
    entries[ordered] = np.arange(len(values), dtype=np.int32)
    zero_keys[used] = keys[stored:]
    by_column = entry_rows[ordered], entry_columns[ordered], keys[ordered], starts, zero_keys
    return SparseKeys(*by_column, cells.starts, cells.indices, entries[:stored].copy(), np.zeros(columns, bool))


@kernel
def _rank_columns(values: np.ndarray, ordered: np.ndarray, starts: np.ndarray, spaced: bool, keys: np.ndarray) -> None:
    for column in range(len(starts) - 1):
        if starts[column] < starts[column + 1]:
            rank(values, ordered[starts[column] : starts[column + 1]], spaced, keys)
