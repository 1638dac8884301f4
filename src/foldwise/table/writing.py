"""Tables out, as Parquet or as CSV that is safe to open in a spreadsheet."""

from pathlib import Path
from typing import BinaryIO

import polars as pl

from foldwise.errors import InputError
from foldwise.store.output import replacing
from foldwise.table.sources import PARQUET_SUFFIXES

_FORMULA_START = r"^(\s*[-=+@]|[\t\r])"


def write_table(frame: pl.DataFrame, path: Path) -> None:
    """Replace the file at `path`, in the format that its suffix names."""
    with replacing(path) as stream:
        if path.suffix.lower() in PARQUET_SUFFIXES:
            frame.write_parquet(stream)
        else:
            write_csv(frame, stream, separator="\t" if path.suffix.lower() == ".tsv" else ",")


def write_csv(frame: pl.DataFrame, stream: BinaryIO, separator: str = ",") -> None:
    """Write UTF-8 CSV, with an apostrophe before any text that a spreadsheet would run as a formula."""
    names = _escaped(pl.Series(frame.columns))
    safe = pl.DataFrame([_escaped(column).alias(name) for name, column in zip(names, frame, strict=True)])
    try:
        text = safe.write_csv(separator=separator)
    except pl.exceptions.PolarsError as error:
        raise InputError(f"Cannot write CSV: {error}. Write a .parquet file.") from error
    stream.write(text.encode())


def _escaped(column: pl.Series) -> pl.Series:
    if column.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return column
    text = column.cast(pl.String)
    is_number = text.str.strip_chars().cast(pl.Float64, strict=False).is_finite().fill_null(False)
    return ("'" + text).zip_with(text.str.contains(_FORMULA_START) & ~is_number, text)
