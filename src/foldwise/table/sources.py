"""Any source of rows as one table, or as batches that together need not fit in memory."""

import glob
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import polars as pl

from foldwise.annotations import TableLike
from foldwise.errors import InputError
from foldwise.table.cells import Table, stacked
from foldwise.table.formats import STANDARD_INPUT, read_file
from foldwise.table.frames import columns_of
from foldwise.table.limits import BYTES_PER_CELL, require_memory
from foldwise.table.options import Expected, Reading


def read_table(data: TableLike, reading: Reading | None = None, expected: Expected | None = None) -> Table:
    """All of `data`. A table that will not fit in memory is refused as soon as its first rows show that."""
    batches, needed = [], 0
    for batch, share in _batches(data, reading or Reading(), expected or Expected()):
        batches.append(batch)
        needed += sum(BYTES_PER_CELL * batch.height + int(cells.estimated_size()) for cells in batch.columns.values())
        require_memory(needed / share, f"The whole of {batch.origin}")
    table = stacked(batches)
    columns = table.columns.items()
    return replace(
        table, columns={name: cells for name, cells in columns if name not in table.unnamed or _has_any(cells)}
    )


def read_batches(data: TableLike, reading: Reading | None = None, expected: Expected | None = None) -> Iterator[Table]:
    """The rows of `data` in order, some megabytes at a time."""
    return (batch for batch, _ in _batches(data, reading or Reading(), expected or Expected()))


def is_folder(data: object) -> bool:
    return isinstance(data, str | os.PathLike) and os.path.isdir(os.path.expanduser(data))  # noqa: PTH111, PTH112


def is_dask_frame(data: object) -> bool:
    frames = sys.modules.get("dask.dataframe")
    return frames is not None and isinstance(data, frames.DataFrame)


def paths_of(data: str | os.PathLike[str]) -> list[Path]:
    """The files that a path, a folder or a glob names, with numbers in their names in numeric order."""
    path = Path(_parquet_glob(data) if is_folder(data) else os.path.expanduser(data))  # noqa: PTH111  (Path.expanduser raises for an unknown user.)
    if os.path.lexists(path) or not re.search(r"[*?[]", str(path)):
        return [path]
    matches = [match for match in glob.glob(str(path), recursive=True) if not os.path.isdir(match)]  # noqa: PTH112, PTH207
    if not matches:
        raise InputError(f"No file matches {os.fspath(data)!r}. Check the path.")
    return [*map(Path, sorted(matches, key=lambda match: re.sub(r"\d+", lambda run: run[0].zfill(20), match)))]


def _parquet_glob(given: str | os.PathLike[str]) -> str:
    """A glob for a folder's Parquet files. Writers keep their own records under names that start with _ or a dot."""
    folder, shown = Path(given).expanduser(), os.fspath(given)
    entries = sorted(folder.glob("[!_.]*"))
    for entry in entries:
        if entry.is_dir() and any(entry.rglob("*.parquet")):
            raise InputError(
                f"{shown!r} has Parquet files in a subfolder, {entry.name!r}, whose name may stand for a column. "
                "Give one flat folder, a glob, or the data frame that dask.dataframe.read_parquet makes of it."
            )
        if entry.suffix.lower() in (".parquet", ".pq", ".parq") and entry.suffix != ".parquet":
            raise InputError(f"{entry.name!r} in {shown!r} would be left out. End its name with .parquet, or move it.")
    if not any(entry.suffix == ".parquet" for entry in entries):
        raise InputError(f"Cannot read {shown!r}: it is a directory with no .parquet file. Name a file, or a glob.")
    return str(Path(glob.escape(str(folder))) / "[!_]*.parquet")


def _batches(data: TableLike, reading: Reading, expected: Expected) -> Iterator[tuple[Table, float]]:
    """Each batch that has rows, and about what share of the source has been read by its end."""
    if isinstance(data, str | os.PathLike):
        origin = "standard input" if os.fspath(data) == STANDARD_INPUT else repr(os.fspath(data))
        found = _from_files(paths_of(data), reading, expected)
    else:
        origin, columns = "the table", columns_of(data.compute() if is_dask_frame(data) else data, expected.positional)
        found = iter([(_named(Table(columns, max(map(len, columns.values()), default=0)), expected), 1.0)])
    is_empty = True
    for batch, share in found:
        if batch.height:
            is_empty = False
            batch.require_within_limits()
            yield replace(batch, reading=reading), share
    if is_empty:
        raise InputError(f"There are no rows in {origin}. Give a table with a header and at least one row.")


def _from_files(paths: list[Path], reading: Reading, expected: Expected) -> Iterator[tuple[Table, float]]:
    sizes = [1 + (path.stat().st_size if os.access(path, os.F_OK) else 0) for path in paths]
    first, done, total = None, 0, sum(sizes)
    for path, size in zip(paths, sizes, strict=True):
        for number, (batch, share) in enumerate(read_file(path, reading, expected)):
            batch = _named(batch, expected)
            first = first or batch
            if not number:
                _require_same_columns(first, batch)
            yield batch, (done + share * size) / total
        done += size


def _named(table: Table, expected: Expected) -> Table:
    """Spell the expected columns as the caller does. A column with no name in the file also answers to its number."""
    if not set(expected.names) - table.columns.keys():
        return table
    names = expected.matches(table.columns)
    numbered = (name for name in expected.names if name not in table.columns and f"column_{name}" in table.unnamed)
    names |= {f"column_{name}": name for name in numbered}
    columns = {names.get(name, name): cells for name, cells in table.columns.items()}
    return replace(table, columns=columns, unnamed=frozenset(names.get(name, name) for name in table.unnamed))


def _require_same_columns(first: Table, other: Table) -> None:
    if differing := (first.columns.keys() - first.unnamed) ^ (other.columns.keys() - other.unnamed):
        raise InputError(
            f"Only one of {first.origin} and {other.origin} has the column {min(differing)!r}. "
            "Give files with the same columns."
        )


def _has_any(cells: pl.Series) -> bool:
    return cells.null_count() < len(cells) and bool(cells.str.contains(r"\S").any())
