"""Python values, one at a time: a shortcut past the readers of columns for the spellings that leave nothing open.

Each function gives what the column's reader would, whatever the other cells hold, or raises `Unusual`.
"""

import math
import re
import unicodedata
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np

from foldwise.table.limits import MAX_CELL_BYTES
from foldwise.table.values import BOOLEAN_LEVELS, MISSING_MARKERS, WHOLE_NUMBER

_LONGEST = MAX_CELL_BYTES // 4  # characters that cannot pass the limit
_WHOLE_NUMBER = re.compile(WHOLE_NUMBER)
_POINTED = re.compile(r" *[-+]?\d{1,99}(\.\d{1,99})?([eE][-+]?\d{1,3})? *", re.ASCII)
_WITH_COMMA = re.compile(r" *[-+]?\d{1,99}(,(\d\d?|\d{4,99}))? *", re.ASCII)  # 1,234 could be either
_CLOCK = r"((?:[T ](?:[01]\d|2[0-3]):\d\d(?::\d\d(?:\.\d{1,6})?)?(?:Z|[-+]\d\d:[0-5]\d)?)?)"
_YEAR_FIRST = re.compile(rf"[12]\d{{3}}-\d\d-\d\d{_CLOCK}", re.ASCII)
_YEAR_LAST = re.compile(rf"(\d\d?)([-/.])(\d\d?)\2([12]\d{{3}}){_CLOCK}", re.ASCII)
_EPOCH, _ZONED_EPOCH, _MICROSECOND = datetime(1970, 1, 1), datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)


class Unusual(Exception):
    """A cell that needs the reader of its whole column."""


def is_blank(cell: object) -> bool:
    """Whether a cell that is no string is None, NaN, or one of the markers of pandas and NumPy."""
    return cell is None or (not isinstance(cell, str) and str(cell) in ("nan", "NaT", "<NA>"))


def number(cell: object, has_point: bool = True) -> float:
    """`has_point` says that the fitted table had no decimal comma."""
    if type(cell) is float:
        return cell
    if type(cell) is int and cell.bit_length() < 1024:
        return float(cell)
    if type(cell) is str:
        if (_POINTED if has_point else _WITH_COMMA).fullmatch(cell):
            return float(cell.replace(",", "."))
    elif isinstance(cell, bool | float | Decimal) or (isinstance(cell, np.generic) and cell.dtype.kind in "biuf"):
        return float(cell)
    return _missing(cell)


def boolean(cell: object) -> float:
    return float(cell) if type(cell) is bool else BOOLEAN_LEVELS.get((level(cell) or "").lower(), math.nan)


def seconds(cell: object, order: str | None = None) -> float:
    """`order` is that of the fitted table. It holds for as long as it can read every cell."""
    if type(cell) is str:
        cell = _parse_iso(cell, order)
    elif type(cell) is date:
        cell = datetime(cell.year, cell.month, cell.day)
    if isinstance(cell, datetime) and cell == cell:
        return datetime.__sub__(cell, _ZONED_EPOCH if cell.tzinfo else _EPOCH) // _MICROSECOND / 1e6
    return _missing(cell)


def _parse_iso(cell: str, order: str | None) -> datetime | str:
    written = cell
    if order and (match := _YEAR_LAST.fullmatch(cell)):
        day, month = match.group(1, 3) if order == "dmy" else match.group(3, 1)
        written = f"{match[4]}-{month:0>2}-{day:0>2}{match[5]}"
    try:
        return datetime.fromisoformat(written) if _YEAR_FIRST.fullmatch(written) else cell
    except ValueError:
        return cell


def level(cell: object) -> str | None:
    if type(cell) is str:
        if len(cell) < _LONGEST and cell.isprintable() and (cell.isascii() or unicodedata.is_normalized("NFC", cell)):
            cell = cell.strip()
            if cell.casefold() in ("true", "false"):
                return cell.lower()
            return _WHOLE_NUMBER.sub(r"\1", cell) if "." in cell else cell or None
    elif cell is None or (type(cell) is float and cell != cell):
        return None
    elif isinstance(cell, np.generic) and (cell.dtype.kind in "biuU" or cell.dtype == np.float64):
        return level(cell.item())
    # Past these sizes, Python and Polars differ in where they begin to write an exponent.
    elif (type(cell) is float or type(cell) is int or type(cell) is bool) and (
        cell == 0 or 1e-4 <= abs(cell) < (1e15 if type(cell) is float else 1e30)
    ):
        return level(str(cell))
    elif is_blank(cell):
        return None
    raise Unusual


def text(cell: object) -> str | None:
    if type(cell) is str and len(cell) < _LONGEST:
        return cell if cell.strip() else None
    if is_blank(cell):
        return None
    raise Unusual


def _missing(cell: object) -> float:
    if is_blank(cell) or (type(cell) is str and cell.strip(" ").lower() in MISSING_MARKERS):
        return math.nan
    raise Unusual
