"""A sparse table's keys. Its stored cells are *entries*, sorted once by column and then by value."""

from typing import Any, NamedTuple

import numpy as np

from foldwise.engines.trees.cart.keys import rank
from foldwise.errors import InputError
from foldwise.runtime.csr import rows_of
from foldwise.runtime.kernels import kernel

_MAX_ENTRIES = 2**31 - 1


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


def make_sparse_keys(features: Any, order: np.ndarray, spaced: bool) -> SparseKeys:
    """The keys of the rows in this `order` of a sound CSR matrix that has no missing values."""
    (rows, columns), stored = features.shape, features.nnz
    if stored + columns > _MAX_ENTRIES:
        raise InputError(f"X stores {stored:,} values, and trees take {_MAX_ENTRIES - columns:,}. Train on a sample.")
    cells = rows_of(features[order])
    sizes = np.bincount(cells.indices, minlength=columns)
    used = np.flatnonzero(sizes).astype(np.int32)
    sizes[used] += 1
    values, own_columns = np.concatenate([cells.values, np.zeros(len(used))]), np.concatenate([cells.indices, used])
    own_rows = np.repeat(np.arange(rows + 1, dtype=np.int32), np.diff(cells.starts, append=len(values)))
    # Both sorts are vectorised, which a stable one by column would not be.
    by_value = values.argsort()
    ordered = by_value[np.sort(own_columns[by_value].astype(np.int64) << 32 | np.arange(len(values))) & 0xFFFFFFFF]
    starts, zero_keys = np.zeros(columns + 1, np.int64), np.zeros(columns, np.int32)
    sizes.cumsum(out=starts[1:])
    keys, entries = np.empty((2, len(values)), np.int32)
    _rank_columns(values, ordered, starts, spaced, keys)
    entries[ordered] = np.arange(len(values), dtype=np.int32)
    zero_keys[used] = keys[stored:]
    by_column = own_rows[ordered], own_columns[ordered], keys[ordered], starts, zero_keys
    return SparseKeys(*by_column, cells.starts, cells.indices, entries[:stored].copy(), np.zeros(columns, bool))


@kernel
def _rank_columns(values: np.ndarray, ordered: np.ndarray, starts: np.ndarray, spaced: bool, keys: np.ndarray) -> None:
    for column in range(len(starts) - 1):
        if starts[column] < starts[column + 1]:
            rank(values, ordered[starts[column] : starts[column + 1]], spaced, keys)
