"""Random choices of rows that any machine makes alike, since they are functions of a row's values or position."""

from collections.abc import Iterable
from hashlib import blake2b

import numpy as np
import polars as pl

from foldwise.runtime.randomness import derive
from foldwise.table.cells import Table
from foldwise.table.fields import read_field
from foldwise.table.schema import Column, Field
from foldwise.table.values import as_levels, simplified

# Each use of chance has a stream of its own.
SAMPLE, THINNING, TEST = range(3)


def mixed(keys: np.ndarray) -> np.ndarray:
    """SplitMix64's first output from each key. NumPy runs the kernel's source on the whole array."""
    return derive.py_func(keys, 0)


def draws(keys: np.ndarray, seed: int, stream: int) -> np.ndarray:
    """A number from 0 up to 1 for each key."""
    return (mixed(mixed(keys) ^ np.uint64(stream << 32 | int(seed))) >> 11) * 2.0**-53


def plain_field(table: Table, name: str) -> Field:
    """A column whose type is not yet known."""
    cells = table.column(name)
    return read_field(cells, Column(name, "number" if simplified(cells).dtype.is_numeric() else "category"))


def value_keys(field: Field) -> np.ndarray:
    """uint64 keys that are equal where the cells are. Polars' own hashes may differ between machines."""
    values = as_levels(field.values) if isinstance(field.values, pl.Series) else field.values
    if isinstance(values, np.ndarray):
        return np.where(np.isnan(values), np.nan, values + 0.0).view(np.uint64)
    digests = b"".join(blake2b(value.encode(), digest_size=8).digest() for value in values.values)
    return np.append(np.frombuffer(digests, "<u8"), np.uint64(0))[values.codes]


def row_keys(fields: Iterable[Field], rows: int) -> np.ndarray:
    keys = np.zeros(rows, np.uint64)
    for field in fields:
        keys = mixed(keys ^ value_keys(field))
    return keys


def find_sorted(ordered: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which of `keys` are in `ordered`, and where those are."""
    indices = np.searchsorted(ordered, keys)
    found = np.flatnonzero(indices < len(ordered))
    found = found[ordered[indices[found]] == keys[found]]
    return found, indices[found]
