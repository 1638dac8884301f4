"""Any source of rows (a path, an array, a pandas, Polars or Arrow table) as one kind of table."""

import os
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from foldwise.errors import InputError
from foldwise.table.delimited import read_delimited

PARQUET_SUFFIXES = (".parquet", ".pq")
_OTHER_FORMATS = (".xlsx", ".xlsm", ".xls", ".ods", ".json", ".jsonl", ".arrow", ".feather", ".gz", ".zip", ".fw")
_NAMES_SHOWN = 8


@dataclass(frozen=True)
class Table:
    """Cells as the source had them."""

    frame: pl.DataFrame
    origin: str = "the table"  # how messages refer to it
    typed: bool = True  # false for CSV, where every cell is text whatever it stands for

    def column(self, name: str) -> pl.Series:
        """The column of that name, or an error that suggests what was meant."""
        if name.startswith("^") and name.endswith("$"):
            raise InputError(f"Polars takes the column name {name!r} for a pattern. Rename it without the ^ or $.")
        series = self.frame.get_column(name, default=None)
        if series is not None:
            return series
        names = self.frame.columns
        by_folded_name = {other.casefold(): other for other in names}
        if close := get_close_matches(name.casefold(), by_folded_name, n=1, cutoff=0.8):
            cure = f"Did you mean {by_folded_name[close[0]]!r}?"
        else:
            more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
            cure = f"Check the name and the header row, which has {', '.join(map(repr, names[:_NAMES_SHOWN]))}{more}."
        raise InputError(f"There is no column {name!r} in {self.origin}. {cure}")

    def column_or_values(self, given: Any, role: str) -> pl.Series:
        """The column that `given` names, or `given` itself if it holds a value for each row."""
        if isinstance(given, str):
            return self.column(given)
        values = given if isinstance(given, pl.Series) else _from_values(role, given)
        if len(values) != self.frame.height:
            raise InputError(
                f"The {role} has {len(values)} values for {self.frame.height} rows. Give one value for each row."
            )
        return values.alias(role)


def read_table(data: Any, array_columns: Sequence[str] | None = None) -> Table:
    """Read `data`. A plain array has no names: its columns get `array_columns`, or else x0, x1 and so on."""
    if isinstance(data, Table):
        return data
    table = _read_file(data) if isinstance(data, str | os.PathLike) else Table(_from_memory(data, array_columns))
    if table.frame.is_empty():
        raise InputError(f"There are no rows in {table.origin}. Give a table with a header and at least one row.")
    return table


def _read_file(given: str | os.PathLike[str]) -> Table:
    path, origin = Path(given).expanduser(), repr(os.fspath(given))
    suffix = path.suffix.lower()
    if suffix in _OTHER_FORMATS:
        raise InputError(f"Cannot read {origin} as a table: {suffix} is not supported. Give a CSV or Parquet file.")
    try:
        if suffix not in PARQUET_SUFFIXES:
            return Table(read_delimited(path, origin), origin, typed=False)
        with path.open("rb") as stream:
            return Table(pl.read_parquet(stream), origin)
    except OSError as error:
        raise InputError(f"Cannot read {origin}: {error.strerror or error}. Check the path.") from error
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"Cannot read {origin}: {cause}. Export the table again.") from error


def _from_memory(data: Any, array_columns: Sequence[str] | None) -> pl.DataFrame:
    if isinstance(data, pl.DataFrame | pl.LazyFrame):
        return data.lazy().collect()
    if _is_pandas(data, "DataFrame"):
        # Column by column, because Polars' own conversion needs pyarrow.
        names = [str(name) for name in data.columns]
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise InputError(f"The table has two columns named {repeated[0]!r}. Rename one.")
        return pl.DataFrame({str(name): _from_values(str(name), column) for name, column in data.items()})
    if hasattr(data, "__arrow_c_stream__") and hasattr(data, "schema"):
        return pl.DataFrame(data)
    if isinstance(data, np.ndarray):
        return _from_array(data, array_columns)
    raise InputError(
        f"The data has type {type(data).__name__}. Give a path, an array, or a pandas, Polars or Arrow table."
    )


def _from_array(array: np.ndarray, names: Sequence[str] | None) -> pl.DataFrame:
    if array.dtype.names:
        return pl.DataFrame({name: _from_values(name, array[name]) for name in array.dtype.names})
    if array.ndim != 2:
        raise InputError(f"The array has shape {array.shape}. Give two dimensions: rows, then columns.")
    names = names or [f"x{position}" for position in range(array.shape[1])]
    if array.shape[1] != len(names):
        raise InputError(f"The array has {array.shape[1]} columns. Give the {len(names)} that the model was given.")
    return pl.DataFrame({name: _from_values(name, array[:, position]) for position, name in enumerate(names)})


def _from_values(name: str, values: Any) -> pl.Series:
    if _is_pandas(values, "Series"):
        plain = isinstance(values.dtype, np.dtype) and values.dtype != object
        values = values.to_numpy() if plain else np.where(values.isna(), None, values.astype(object))
    array = np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)
    if array.ndim != 1:
        raise InputError(f"{name!r} has shape {array.shape}. Give a column's name, or one value for each row.")
    if array.dtype.kind in "mM":
        array = array.astype(f"{array.dtype.kind}8[us]")  # Polars takes only some of NumPy's units
    if array.dtype == object:
        # NaN is how a missing string is often spelled, and the only value that differs from itself.
        cells = [None if isinstance(cell, float) and cell != cell else cell for cell in array.tolist()]
        series = pl.Series(name, cells, strict=False)
    else:
        series = pl.Series(name, array)
    return series.scatter(np.flatnonzero(values.mask), None) if np.ma.is_masked(values) else series


def _is_pandas(value: Any, type_name: str) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, getattr(pandas, type_name))
