"""Parquet and Arrow files."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

import polars as pl

from foldwise.table.cells import Piece, Table
from foldwise.table.frames import columns_of
from foldwise.table.limits import require_columns, require_memory
from foldwise.table.options import Expected, Reading

BATCH_CELLS = 2_000_000


def read_columnar(
    scan: Callable[[IO[bytes]], pl.LazyFrame], path: Path, origin: str, reading: Reading, expected: Expected
) -> Iterator[tuple[Table, float]]:
    with path.open("rb") as stream:  # Polars would look for patterns and partitions in a path
        source = scan(stream)
        width = len(source.collect_schema())
        require_columns(width, origin)
        rows, step, done = source.select(pl.len()).collect().item(), max(1, BATCH_CELLS // max(width, 1)), 0
        for frame in source.collect_batches(chunk_size=step) if rows > step else [source.collect()]:
            piece = Piece(origin, first=done + 1)
            done += frame.height
            yield Table(columns_of(frame), frame.height, (piece,)), done / max(rows, 1)


def read_arrow_stream(path: Path, origin: str, reading: Reading, expected: Expected) -> Iterator[tuple[Table, float]]:
    """Polars reads Arrow's stream format only whole."""
    require_memory(2 * path.stat().st_size, f"The Arrow stream {origin}", "Write an Arrow file or Parquet")
    return read_columnar(lambda stream: pl.read_ipc_stream(stream).lazy(), path, origin, reading, expected)
