"""The cells of one column as numbers, dates or levels, whichever type the source gave them.

Each reader returns null for a cell that is missing and for one that it cannot read; `unreadable` tells them apart.
"""

import polars as pl

from foldwise.errors import InputError

MISSING_MARKERS = ("", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n", "?", "-", "--", ".")
_BOOLEANS = {"true": 1.0, "false": 0.0}
_ISO_FORMATS = (
    "%Y-%m-%d",
    "%Y-%m-%dT%H:%M:%S%.f",
    "%Y-%m-%dT%H:%M:%S%.f%#z",
    "%Y-%m-%dT%H:%M",
    "%Y-%m-%dT%H:%M%#z",
)


def simplified(column: pl.Series) -> pl.Series:
    """The column as numbers, booleans, dates or text."""
    dtype = column.dtype
    if dtype.is_nested() or dtype in (pl.Binary, pl.Object):
        raise InputError(f"Column {column.name!r} holds {dtype.base_type()} values. Convert it to text or drop it.")
    if dtype == pl.Duration:
        return column.dt.total_microseconds() / 1e6
    if dtype.is_float():
        return column.fill_nan(None)
    if dtype.is_numeric() or dtype in (pl.Boolean, pl.Date, pl.Datetime):
        return column
    return column.cast(pl.String)


def as_numbers(column: pl.Series) -> pl.Series:
    """Float64 values, with true and false as 1 and 0."""
    if column.dtype.is_temporal():
        column = column.cast(pl.String)
    if column.dtype != pl.String:
        return column.cast(pl.Float64)
    numbers = column.cast(pl.Float64, strict=False)
    if numbers.null_count() > column.null_count():
        text = _folded(column)
        booleans = text.replace_strict(_BOOLEANS, default=None, return_dtype=pl.Float64)
        numbers = text.cast(pl.Float64, strict=False).fill_null(booleans)
    return numbers.fill_nan(None)


def as_seconds(column: pl.Series) -> pl.Series:
    """Seconds since 1970 from dates or ISO 8601 text. A time without a zone counts as UTC."""
    if not column.dtype.is_temporal():
        cell = pl.first().cast(pl.String).str.extract(r"^\s*(\d{4}-\d\d-\d\d.*?)\s*$").str.replace(" ", "T")
        readings = [cell.str.to_datetime(form, time_unit="us", time_zone="UTC", strict=False) for form in _ISO_FORMATS]
        column = column.to_frame().select(pl.coalesce(readings)).to_series()
    return column.dt.epoch("us") / 1e6


def as_levels(column: pl.Series) -> pl.Series:
    """Text that is equal for equal values: 3, 3.0 and " 3" are one level, as are True and "TRUE"."""
    text = column.cast(pl.String).str.strip_chars().str.replace_all("\u00a0", " ", literal=True)
    text = text.str.replace(r"^(-?\d+)\.0+$", "${1}")
    return text.str.replace("(?i)^true$", "true").str.replace("(?i)^false$", "false").replace("", None)


def unreadable(column: pl.Series, read: pl.Series) -> pl.Series:
    """Positions where `read` is null although the cell holds something other than a missing marker."""
    lost = (read.is_null() & column.is_not_null()).arg_true()
    if lost.is_empty():
        return lost
    return lost.filter(~_folded(column.gather(lost).cast(pl.String)).is_in(MISSING_MARKERS))


def describe_cell(column: pl.Series, position: int) -> str:
    """The start of a message about one cell. Rows count from 1, under the header."""
    return f"Column {column.name!r} has {str(column[position])[:60]!r} in row {position + 1}"


def _folded(text: pl.Series) -> pl.Series:
    return text.str.strip_chars().str.to_lowercase()
