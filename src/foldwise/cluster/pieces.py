"""A table that only the workers read, a piece at a time. A piece is a file, or a partition of a Dask data frame."""

import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import numpy as np
from dask import delayed
from distributed import Future

from foldwise.annotations import TableLike
from foldwise.cluster.connection import Cluster
from foldwise.cluster.keys import plain_field, value_keys
from foldwise.cluster.tasks import cancellable, unique_name
from foldwise.errors import InputError
from foldwise.runtime.threads import checkpoint
from foldwise.table.cells import Table
from foldwise.table.formats import read_file
from foldwise.table.options import Expected, Reading
from foldwise.table.sources import is_folder, paths_of, read_batches
from foldwise.table.target import MAX_CLASSES

# Each batch of a piece, after the positions of its rows in the whole table.
Batches = Iterator[tuple[np.ndarray, Table]]


def pieces_of(data: TableLike) -> list[TableLike]:
    return [path.absolute() for path in paths_of(data)] if is_folder(data) else list(data.to_delayed())


def has_rows(piece: TableLike) -> bool:
    if isinstance(piece, Path):
        return any(batch.height for batch, _ in read_file(piece, Reading(), Expected()))
    return bool(len(piece))


def deal(sizes: Sequence[int], workers: Mapping[str, int]) -> list[str]:
    """A worker for each piece, such that each has consecutive pieces and about as many rows."""
    middles = (np.cumsum(sizes) - np.array(sizes) / 2) / sum(sizes)
    return np.array(list(workers))[np.minimum(middles * len(workers), len(workers) - 1).astype(int)].tolist()


class PieceSummary(NamedTuple):
    """Of one piece."""

    rows: int
    names: frozenset[str]
    origin: str
    labels: Counter[int] | None  # the rows of each key of the target, unless it has too many for classes
    checksum: int  # of the target, in order


@dataclass(frozen=True)
class Reader:
    reading: Reading
    expected: Expected
    target: str

    def count(self, piece: TableLike) -> PieceSummary:
        rows, checksum, names, origin = 0, 0, frozenset[str](), ""
        labels: Counter[int] | None = Counter()
        for table in read_batches(piece, self.reading, self.expected) if has_rows(piece) else ():
            keys = self.labels(table)
            distinct, counts = np.unique(keys, return_counts=True)
            if labels is not None and max(len(distinct), len(labels)) <= MAX_CLASSES:
                labels.update(dict(zip(distinct.tolist(), counts.tolist(), strict=True)))
            else:
                labels = None
            rows, checksum = rows + table.height, zlib.crc32(keys.data, checksum)
            names, origin = frozenset(table.columns), table.origin
        return PieceSummary(rows, names, origin, labels, checksum)

    def labels(self, table: Table) -> np.ndarray:
        return value_keys(plain_field(table, self.target))

    def visit[T](self, function: Callable[[Batches], T], first: int, counted: tuple[int, int], piece: TableLike) -> T:
        """Rows are known by their positions, so a piece that has changed could put a test row among those to train."""

        def batches() -> Batches:
            rows = checksum = 0
            for table in read_batches(piece, self.reading, self.expected):
                checkpoint()
                yield first + rows + np.arange(table.height), table
                rows, checksum = rows + table.height, zlib.crc32(self.labels(table).data, checksum)
            if (rows, checksum) != counted:
                raise InputError(
                    "The table's rows or their order changed between two readings. "
                    "Leave its files alone during a fit, or write the data frame to Parquet first."
                )

        with cancellable():
            return function(batches())


class Pieces:
    def __init__(self, cluster: Cluster, data: TableLike, reader: Reader) -> None:
        self.cluster, self.reader = cluster, reader
        pieces = pieces_of(data)
        found = cluster.results(self._submit(pieces, [reader.count] * len(pieces), [None] * len(pieces)))
        self._pieces = [piece for piece, summary in zip(pieces, found, strict=True) if summary.rows]
        self.summaries: list[PieceSummary] = [summary for summary in found if summary.rows]
        if not self.summaries:
            raise InputError("There are no rows in the table. Give one with at least one row.")
        first = self.summaries[0]
        for other in self.summaries:
            if differing := first.names ^ other.names:
                raise InputError(
                    f"Only one of {first.origin} and {other.origin} has the column {min(differing)!r}. "
                    "Give files with the same columns."
                )
        self.rows = sum(summary.rows for summary in self.summaries)

    def map(self, function: Callable[[Batches], object]) -> list[Future]:
        """`function` of each piece. It must read all the batches."""
        sizes = [summary.rows for summary in self.summaries]
        visits = [
            partial(self.reader.visit, function, first, (summary.rows, summary.checksum))
            for first, summary in zip(accumulate(sizes, initial=0), self.summaries, strict=False)
        ]
        return self._submit(self._pieces, visits, deal(sizes, self.cluster.workers()))

    def gather[T](self, function: Callable[[Batches], T]) -> list[T]:
        return self.cluster.results(self.map(function))

    def _submit(
        self, pieces: list[TableLike], functions: Sequence[Callable[..., object]], homes: Sequence[str | None]
    ) -> list[Future]:
        """A file is read where it will be needed, and a partition where Dask has it."""
        if isinstance(pieces[0], Path):
            return [
                self.cluster.submit("read", function, piece, workers=home, allow_other_workers=bool(home))
                for piece, function, home in zip(pieces, functions, homes, strict=True)
            ]
        calls = [
            delayed(function, name=unique_name("read"))(piece)
            for piece, function in zip(pieces, functions, strict=True)
        ]
        return list(self.cluster.client.compute(calls))
