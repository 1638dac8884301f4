"""Parquet and Arrow files."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from foldwise.table.cells import Piece, Table
from foldwise.table.frames import columns_of
from foldwise.table.limits import require_columns, require_memory
from foldwise.table.options import Expected, Reading

BATCH_CELLS = 2_000_000


def read_parquet(path: Path, origin: str, reading: Reading, expected: Expected) -> Iterator[tuple[Table, float]]:
    with path.open("rb") as stream:  # Polars would look for patterns and partitions in a path
        yield from _batches(pl.scan_parquet(stream), origin)


def read_arrow(path: Path, origin: str, reading: Reading, expected: Expected) -> Iterator[tuple[Table, float]]:
    with path.open("rb") as stream:
        yield from _batches(pl.scan_ipc(stream), origin)


def read_arrow_stream(path: Path, origin: str, reading: Reading, expected: Expected) -> Iterator[tuple[Table, float]]:
    """Polars reads Arrow's stream format only whole."""
    require_memory(2 * path.stat().st_size, f"The Arrow stream {origin}", "Write an Arrow file or Parquet")
    with path.open("rb") as stream:
        yield from _batches(pl.read_ipc_stream(stream).lazy(), origin)


def _batches(source: pl.LazyFrame, origin: str) -> Iterator[tuple[Table, float]]:
    width = len(source.collect_schema())
    require_columns(width, origin)
    rows, step, done = source.select(pl.len()).collect().item(), max(1, BATCH_CELLS // max(width, 1)), 0
    for frame in source.collect_batches(chunk_size=step) if rows > step else [source.collect()]:
        piece = Piece(origin, first=done + 1)
        done += frame.height
        yield Table(columns_of(frame), frame.height, (piece,)), done / max(rows, 1)
