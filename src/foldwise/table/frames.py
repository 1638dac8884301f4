"""Tables in memory (NumPy, pandas, Polars, Arrow) as nameless Polars series."""

import sys
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from types import NoneType

import numpy as np
import polars as pl

from foldwise.annotations import ColumnLike, TableLike
from foldwise.errors import InputError
from foldwise.table.limits import require_columns


def columns_of(data: TableLike, positional: Sequence[str] = ()) -> dict[str, pl.Series]:
    """A plain array has no names: its columns get `positional`, or else x0, x1 and so on."""
    if len(getattr(data, "shape", ())) == 2:
        require_columns(data.shape[1], "The table")
    if isinstance(data, pl.LazyFrame):
        data = data.collect()
    if isinstance(data, pl.DataFrame):
        return {column.name: column.alias("") for column in data}
    if _is_pandas(data, "DataFrame"):
        # Column by column, because Polars' own conversion needs pyarrow.
        _refuse_repeats(data.columns)
        return {str(name): series_of(str(name), column) for name, column in data.items()}
    if hasattr(data, "__arrow_c_stream__") and hasattr(data, "schema"):
        _refuse_repeats(data.schema.names)
        return columns_of(pl.DataFrame(data))
    if isinstance(data, np.ndarray):
        return _from_array(data, positional)
    if (rows := rows_of(data)) is not None:
        return columns_of_rows(rows)
    if isinstance(data, Mapping):
        return _from_columns(data)
    raise InputError(
        f"The data has type {type(data).__name__}. "
        "Give a path, an array, a list of dicts, or a pandas, Polars or Arrow table."
    )


def rows_of(data: TableLike) -> Sequence[Mapping[str, object]] | None:
    """The rows of a list of dicts, or a dict as one row, unless it holds nothing but columns."""
    if isinstance(data, list | tuple):
        return data if data and isinstance(data[0], Mapping) else None
    if isinstance(data, dict | Mapping):
        for cell in data.values():
            if isinstance(cell, str | float) or not isinstance(cell, Collection):
                return [data]
    return None


def columns_of_rows(rows: Sequence[object], origin: str = "The table") -> dict[str, pl.Series]:
    """A key that a row lacks is a missing value."""
    mappings = []
    for position, row in enumerate(rows):
        if not isinstance(row, Mapping):
            raise InputError(f"Row {position + 1} is a {type(row).__name__}. Give a dict for each row.")
        mappings.append(row)
    names = dict.fromkeys(name for row in mappings for name in row)
    require_columns(len(names), origin)
    return _from_columns({name: [row.get(name) for row in mappings] for name in names})


def _from_columns(columns: Mapping[object, ColumnLike]) -> dict[str, pl.Series]:
    _refuse_repeats(list(columns))
    if len(lengths := {len(values) for values in columns.values()}) > 1:
        raise InputError(f"The columns have from {min(lengths)} to {max(lengths)} values. Give one for each row.")
    return {str(name): series_of(str(name), values) for name, values in columns.items()}


def series_of(name: str, values: ColumnLike) -> pl.Series:
    """One column, from any sequence."""
    if isinstance(values, pl.Series):
        return values.alias("")
    if _is_pandas(values, "Series") and values.dtype.name == "category":
        # By way of its categories, because pandas would turn whole numbers into floats to make room for NaN.
        codes = values.cat.codes.to_numpy().astype(np.int64)
        return series_of(name, values.cat.categories.to_series()).extend_constant(None, 1).gather(codes)
    if _is_pandas(values, "Series") and values.dtype.name in ("str", "string") and values.dtype.storage == "pyarrow":
        return pl.Series(values.array.__arrow_array__()).alias("")
    if _is_pandas(values, "Series"):
        plain = isinstance(values.dtype, np.dtype) and values.dtype != object
        values = values.to_numpy() if plain else np.where(values.isna(), None, values.astype(object))
    array = np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)
    if array.ndim != 1:
        raise InputError(f"{name!r} has shape {array.shape}. Give a column's name, or one value for each row.")
    if array.dtype.kind in "mM":
        array = array.astype(f"{array.dtype.kind}8[us]")  # Polars takes only some of NumPy's units
    series = _from_objects(array.tolist()) if array.dtype == object else pl.Series(array)
    return series.scatter(np.flatnonzero(values.mask), None) if np.ma.is_masked(values) else series


def _from_objects(cells: list[object]) -> pl.Series:
    if set(map(type, cells)) - {NoneType} == {str}:
        return pl.Series(cells, dtype=pl.String)
    # NaN is how a missing string is often spelled, and the only value that differs from itself.
    cells = [None if isinstance(cell, float) and cell != cell else cell for cell in cells]
    try:
        series = pl.Series(cells, strict=False)
        if series.null_count() == sum(cell is None for cell in cells):
            return series
    except (TypeError, ValueError, OverflowError, pl.exceptions.PolarsError):
        pass
    # Polars would blank the cells that do not fit the type it chose.
    return pl.Series([None if cell is None else str(cell) for cell in cells], dtype=pl.String)


def _from_array(array: np.ndarray, positional: Sequence[str]) -> dict[str, pl.Series]:
    if array.dtype.names:
        return {name: series_of(name, array[name]) for name in array.dtype.names}
    if array.ndim != 2:
        raise InputError(f"The array has shape {array.shape}. Give two dimensions: rows, then columns.")
    names = positional or [f"x{position}" for position in range(array.shape[1])]
    if array.shape[1] != len(names):
        raise InputError(f"The array has {array.shape[1]} columns. Give the {len(names)} that the model was given.")
    return {name: series_of(name, array[:, position]) for position, name in enumerate(names)}


def _refuse_repeats(names: Sequence[object]) -> None:
    if repeated := [name for name, count in Counter(map(str, names)).items() if count > 1]:
        raise InputError(f"The table has two columns named {repeated[0]!r}. Rename one.")


def _is_pandas(value: object, type_name: str) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, getattr(pandas, type_name))
