"""The cells of one column as booleans or levels, and what all readers of cells share.

Each reader returns null for a cell that is missing and for one that it cannot read; `unreadable` tells them apart.
"""

import math
from collections.abc import Callable

import numpy as np
import polars as pl

from foldwise.errors import InputError
from foldwise.table.cells import Cells
from foldwise.table.inputs import Coded

_DASHES = ("-", "--", "\u2013", "\u2014")
BLANK_MARKERS = ("", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "\\n", "?", *_DASHES, ".")
_SHEET_ERRORS = ("#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!")
MISSING_MARKERS = frozenset((*BLANK_MARKERS, *_SHEET_ERRORS, "none", "missing", "unknown"))
BOOLEANS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0, "t": 1.0, "f": 0.0, "y": 1.0, "n": 0.0}
BOOLEAN_LEVELS = BOOLEANS | {"1": 1.0, "0": 0.0}
WHOLE_NUMBER = r"^(-?\d+)\.0+$"
PROBE_ROWS = 1_000
HEAD_ROWS = 20  # these settle much about a column, far sooner than a probe
_NO_POSITIONS = pl.Series(dtype=pl.UInt32)
_MAYBE_UNTIDY = r"[^ -~]|^ | $|^$|\.0+$|^(?i:true|false)$"


def simplified(cells: Cells) -> pl.Series:
    """The column as numbers, booleans, dates or text."""
    column, dtype = cells.values, cells.values.dtype
    if dtype == pl.String:
        return column
    if dtype.is_float():
        return without_nan(column)
    if dtype.is_nested() or dtype in (pl.Binary, pl.Object):
        raise InputError(f"Column {cells.name!r} holds {dtype.base_type()} values. Convert it to text or drop it.")
    if dtype == pl.Duration:
        return column.dt.total_microseconds() / 1e6
    if dtype.is_numeric() or dtype in (pl.Boolean, pl.Date, pl.Datetime):
        return column
    return column.cast(pl.String)


def without_nan(numbers: pl.Series) -> pl.Series:
    """NaN as null. A sum shows one with no query to plan, which in a wide table would take most of the time."""
    return numbers.fill_nan(None) if math.isnan(numbers.sum()) else numbers


def probe_of(column: pl.Series) -> pl.Series:
    """Filled cells from all over the column: enough to rule a type out without reading the rest."""
    if len(column) > max(20 * PROBE_ROWS, 2 * column.null_count()):
        return column.gather(np.linspace(0, len(column) - 1, PROBE_ROWS, dtype=np.int64)).drop_nulls()
    filled = column.drop_nulls() if column.has_nulls() else column
    return filled.gather_every(len(filled) // PROBE_ROWS) if len(filled) >= 2 * PROBE_ROWS else filled


def as_booleans(column: pl.Series) -> pl.Series:
    """1.0 and 0.0, from true and false, yes and no, their initials, or 1 and 0."""
    if column.dtype == pl.Boolean:
        return column.cast(pl.Float64)
    coded = as_levels(column)
    meanings = [BOOLEAN_LEVELS.get(value.lower(), np.nan) for value in coded.values]
    return pl.Series(np.array([*meanings, np.nan])[coded.codes], nan_to_null=True)


def as_levels(column: pl.Series) -> Coded:
    """Levels that are equal for equal values: 3, 3.0 and " 3" are one, as are True and "TRUE"."""
    codes, distinct = _factorised(column.cast(pl.String))
    if distinct.str.contains(_MAYBE_UNTIDY).any() and not (tidy := tidied(distinct)).equals(distinct):
        merged, distinct = _factorised(tidy)
        codes = np.append(merged, np.int32(-1))[codes]
    return Coded(codes, distinct.to_numpy())


def tidied(column: pl.Series) -> pl.Series:
    """The text of each cell's level."""
    text = pl.first().cast(pl.String).str.strip_chars().str.replace_all("\u00a0", " ", literal=True)
    text = text.str.replace_all("\r\n", "\n", literal=True).str.normalize("NFC").str.replace(WHOLE_NUMBER, "${1}")
    text = pl.when(text.str.contains("(?i)^(true|false)$")).then(text.str.to_lowercase()).otherwise(text)
    return column.to_frame("cells").select(text.replace("", None)).to_series().alias("")


def _factorised(text: pl.Series) -> tuple[np.ndarray, pl.Series]:
    """Positions among the sorted distinct strings, with -1 for null. Most columns show all of theirs in a probe."""
    distinct = (probe := probe_of(text)).unique().sort()
    is_promising = 2 * len(distinct) < PROBE_ROWS or len(probe) == text.count()
    codes = text.cast(pl.Enum(distinct), strict=False) if is_promising else None
    if codes is None or codes.null_count() > text.null_count():
        distinct = text.drop_nulls().unique().sort()
        codes = text.cast(pl.Enum(distinct))
    indices = codes.to_physical().cast(pl.Int32)
    return (indices.fill_null(-1) if indices.has_nulls() else indices).to_numpy(), distinct


def is_marker(cell: object) -> bool:
    return cell is None or str(cell).strip().lower() in MISSING_MARKERS


def is_all_read(column: pl.Series, read: pl.Series) -> bool:
    """Whether `read` is null only for missing markers."""
    if read.null_count() == column.null_count():
        return True
    lost = column.filter(read.is_null())
    return all(map(is_marker, lost.head(HEAD_ROWS).to_list())) and all(map(is_marker, lost.unique().to_list()))


def unreadable(column: pl.Series, read: pl.Series) -> pl.Series:
    """Positions where `read` is null although the cell holds something other than a missing marker."""
    if is_all_read(column, read):
        return _NO_POSITIONS
    lost = (read.is_null() & column.is_not_null()).arg_true()
    return lost.filter(~folded_text(column.gather(lost)).is_in(list(MISSING_MARKERS)))


def folded_text(column: pl.Series) -> pl.Series:
    return column.cast(pl.String).str.strip_chars().str.to_lowercase()


def with_leftovers(column: pl.Series, read: pl.Series, slower: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """`read`, with the cells that it missed given to a slower reader, each distinct one once."""
    if is_all_read(column, read):
        return read
    lost = (read.is_null() & column.is_not_null()).arg_true()
    codes, distinct = _factorised(column.gather(lost))
    return read.clone().scatter(lost, slower(distinct).gather(codes))
