"""Tables out, batch by batch, as Parquet or as CSV that is safe to open in a spreadsheet."""

import io
from collections.abc import Buffer, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO, Self

import polars as pl

from foldwise.errors import InputError
from foldwise.store.output import check_output, replacing

Batch = Mapping[str, pl.Series]

_PARQUET_SUFFIXES = (".parquet", ".pq")
_UNWRITTEN_SUFFIXES = (".xlsx", ".xls", ".json", ".jsonl", ".ndjson", ".arrow", ".feather", ".gz", ".zip")
_FORMULA_START = r"^(\s*[-=+@]|[\t\r])"
_NUMBER = r"^ *[-+] ?\p{Sc}?[.,]?\d[\d.,' ]*([eE][-+]?\d+)? ?[%\p{Sc}]? *$"


def write_table(batches: Iterable[Batch], path: Path) -> None:
    """Replace the file at `path`, in the format that its suffix names."""
    suffix = path.suffix.lower()
    if suffix in _UNWRITTEN_SUFFIXES:
        raise InputError(f"Cannot write a {suffix} file. Name a .csv, .tsv or .parquet file.")
    with replacing(path) as stream:
        if suffix in _PARQUET_SUFFIXES:
            _write_parquet(batches, stream, check_output(path).parent)
        else:
            write_csv(batches, stream, separator="\t" if suffix == ".tsv" else ",")


def write_csv(batches: Iterable[Batch], stream: BinaryIO, separator: str = ",") -> None:
    """Write UTF-8 CSV, with an apostrophe before any text that a spreadsheet would run as a formula."""
    for number, batch in enumerate(batches):
        if not number:
            stream.write(_csv_rows((pl.Series([name]) for name in batch), separator))
        stream.write(_csv_rows(batch.values(), separator))


def _csv_rows(columns: Iterable[pl.Series], separator: str) -> bytes:
    safe = pl.DataFrame([_escaped(column).alias(str(index)) for index, column in enumerate(columns)])
    try:
        return safe.write_csv(separator=separator, include_header=False).encode()
    except pl.exceptions.PolarsError as error:
        raise InputError(f"Cannot write CSV: {error}. Write a .parquet file.") from error


def _write_parquet(batches: Iterable[Batch], stream: BinaryIO, folder: Path) -> None:
    """Polars cannot append to a file, so the batches wait on disk and are streamed into one."""
    with TemporaryDirectory(prefix=".foldwise-", dir=folder) as waiting:
        parts = []
        for number, batch in enumerate(batches):
            with (part := Path(waiting) / str(number)).open("wb") as file, _Relay(file).relaying() as relay:
                pl.DataFrame(dict(batch)).write_parquet(relay)
            parts.append(pl.scan_parquet(part, glob=False, hive_partitioning=False))
        with _Relay(stream).relaying() as relay:
            pl.concat(parts, how="vertical_relaxed").sink_parquet(relay)


class _Relay(io.BytesIO):
    """Passes Polars' writes on, and keeps the failure of one, which Polars would report as a fault of the format."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._failure: OSError | None = None

    def write(self, content: Buffer) -> int:
        try:
            return self._stream.write(content)
        except OSError as error:
            self._failure = error
            raise

    @contextmanager
    def relaying(self) -> Iterator[Self]:
        try:
            yield self
        except pl.exceptions.PolarsError as error:
            raise InputError(f"Cannot write Parquet: {error}. Write a .csv file.") from error
        finally:
            if self._failure:
                raise self._failure


def _escaped(column: pl.Series) -> pl.Series:
    if column.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return column
    text = column.cast(pl.String).alias("")
    return ("'" + text).zip_with(text.str.contains(_FORMULA_START) & ~text.str.contains(_NUMBER), text)
