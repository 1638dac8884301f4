"""A column's type, from its values."""

import re

import numpy as np
import polars as pl

from foldwise.choices import Kind
from foldwise.errors import InputError
from foldwise.table import names
from foldwise.table.cells import Cells
from foldwise.table.dates import DATE_SHAPE, MONTH, SHEET_DAY_OF_1970, WEEKDAY, as_seconds
from foldwise.table.numbers import CURRENCY_CODES, plain_numbers
from foldwise.table.spelling import DATES, NUMBERS, Notation, proven_mark
from foldwise.table.values import (
    BLANK_MARKERS,
    BOOLEANS,
    HEAD_ROWS,
    folded_text,
    is_all_read,
    is_marker,
    probe_of,
    simplified,
    unreadable,
    without_nan,
)

EXACT_INTEGERS = 2**53  # past this, a float loses digits
ALL_BUT_UNIQUE, MIN_ROWS_OF_IDENTIFIER = 0.95, 20
# With this share of its distinct values readable, a column is damaged numbers or dates, and not a category.
_LOOKALIKE_SHARE = 0.9
_MAX_GRADES, _MIN_ROWS_OF_GRADE = 30, 3
_SENTENCE_WORDS, _MIN_TEXTS = 6, 20
_PHRASE = r"\p{L}{3}\S*\s.*\p{L}|\p{L}.*\s\S*\p{L}{3}|[\p{Han}\p{Hiragana}\p{Katakana}]{6}"
_FIGURE_START = re.compile(
    rf"\W*(\d|true|false|inf|[a-z]{{1,2}}\$|({CURRENCY_CODES}|{MONTH}|{WEEKDAY})[a-z]*\W*(\d|{MONTH}))", re.IGNORECASE
)
_EPOCHS = (631_152_000, 2_524_608_000)  # 1990 to 2050


def infer_kind(cells: Cells) -> tuple[Kind, pl.Series | None]:
    """The kind, and the numbers too if they turned out to be plain ones."""
    column = simplified(cells)
    if column.dtype.is_temporal():
        return "date", None
    if column.dtype == pl.Boolean:
        return "boolean", None
    if column.dtype != pl.String:
        return _kind_of_numbers(cells, column, numbers := column.cast(pl.Float64)), numbers
    decimal, head = proven_mark(column) or ".", column.head(HEAD_ROWS)
    if is_all_read(head, plain_numbers(head, decimal)):
        numbers = without_nan(plain := plain_numbers(column, decimal))
        # With no number among them, missing markers are words like any other.
        if (numbers.count() or plain.count() == column.count()) and is_all_read(column, plain):
            return _kind_of_numbers(cells, column, numbers), numbers if decimal == "." else None
    probe = probe_of(column)
    if _are_booleans(probe) and _are_booleans(column):
        return "boolean", None
    notation = notation_of(cells, "or set its type to category")
    if notation is NUMBERS:
        return _kind_of_numbers(cells, column, NUMBERS.legible(column)), None
    return "date" if notation is DATES else _kind_of_strings(column, probe), None


def notation_of(cells: Cells, cure: str) -> Notation | None:
    """Whether a column of text spells numbers or dates. If all but a few cells do, that is an error."""
    column = simplified(cells)
    # Parsing words is slow and hopeless. Rare figures among many missing markers still count.
    filled = _without_markers(probe_of(column).unique(maintain_order=True))
    if filled.is_empty():
        filled = _without_markers(column.unique(maintain_order=True))
    if 2 * sum(bool(_FIGURE_START.match(cell)) for cell in filled.head(100).to_list()) <= min(100, len(filled)):
        return None
    for notation in (DATES, NUMBERS) if filled.str.contains(DATE_SHAPE).any() else (NUMBERS, DATES):
        if _share_like(notation, filled[:100]) < 1 / 2:
            continue
        if notation is DATES and notation.legible(filled).count() == len(filled):
            return notation  # parsing dates twice is dear, and reading them will name any bad cell
        wrong = unreadable(column, notation.legible(column))
        if wrong.is_empty():
            return notation
        distinct = column.drop_nulls().unique()
        if _share_like(notation, distinct) >= _LOOKALIKE_SHARE and not _are_levels(column.gather(wrong), len(distinct)):
            raise InputError(
                f"{cells.describe(wrong[0])}, but seems to hold {notation.noun}s. "
                f"Write them like {notation.example}, {cure}."
            )
    return None


def _without_markers(distinct: pl.Series) -> pl.Series:
    return pl.Series([cell for cell in distinct.to_list() if not is_marker(cell)], dtype=pl.String)


def _share_like(notation: Notation, distinct: pl.Series) -> float:
    read = notation.legible(distinct)
    alike = read.is_not_null()
    if notation is DATES:
        alike = (alike | distinct.str.contains(DATE_SHAPE)) & ~distinct.str.contains(r"^\s*\d+\s*$")
    return int(alike.sum()) / max(1, len(_without_markers(distinct)))


def _are_levels(unread: pl.Series, distinct: int) -> bool:
    """Whether the cells that are no numbers belong there: as codes like V57, or as a grade like "10+"."""
    are_codes = unread.n_unique() > 2 and unread.str.contains(r"^\s*([A-Za-z]+[-. ]?\d|\d+[A-Z]\d*\s*$)").all()
    return are_codes or (distinct <= _MAX_GRADES and len(unread) >= _MIN_ROWS_OF_GRADE * unread.n_unique())


def _are_booleans(text: pl.Series) -> bool:
    distinct = text.unique()
    if distinct.count() > len(BOOLEANS) * 3:
        return False
    words = {cell.strip().lower() for cell in distinct.to_list() if cell} - {*BLANK_MARKERS}
    are_words = bool(words) and (words <= {"true", "false"} or words <= {"yes", "no"})
    return are_words or words in ({"t", "f"}, {"y", "n"})


def _kind_of_numbers(cells: Cells, column: pl.Series, numbers: pl.Series) -> Kind:
    has_fraction = any(value and 0 < value % 1 < 1 for value in numbers.head(HEAD_ROWS).to_list())
    if has_fraction and not (names.is_time(cells.name) or names.is_date(cells.name)):
        return "number"
    sample = probe_of(numbers).to_numpy()
    if len(sample) and _are_timestamps(cells.name, numbers, sample):
        return "date"
    if not len(sample) or (sample != np.floor(sample)).any():
        return "number"
    if is_code(column, numbers):
        return "identifier" if _is_all_but_unique(column) else "category"
    return "number"


def is_code(column: pl.Series, numbers: pl.Series) -> bool:
    """Whether whole numbers have leading zeros, or more digits than a float holds."""
    if column.dtype == pl.String and has_leading_zeros(column):
        return True
    ends = numbers.min(), numbers.max()
    if column.dtype.is_float() or not any(isinstance(end, int | float) and abs(end) >= EXACT_INTEGERS for end in ends):
        return False
    text = column.cast(pl.String)
    return bool(text.filter(numbers.is_not_null()).str.contains(r"^\s*-?[0-9]+\s*$").all())


def has_leading_zeros(text: pl.Series) -> bool:
    # Comparing is much quicker than matching, and leaves only cells that start with a zero, a sign or a space.
    suspects = (text < "0:") & (text != "0")
    return suspects.any() and text.filter(suspects).str.contains(r"^\s*0[0-9]+\s*$").any()


def _are_timestamps(name: str, numbers: pl.Series, sample: np.ndarray) -> bool:
    """Whole numbers like 20240131, or a spreadsheet's days or seconds since 1970 under a name that says so."""
    lowest, highest = sample.min(), sample.max()
    if lowest >= 19_000_101 and highest <= 20_991_231 and (names.is_time(name) or len(np.unique(sample)) > _MIN_TEXTS):
        return not as_seconds(numbers.drop_nulls().unique()).has_nulls()
    if lowest > SHEET_DAY_OF_1970 and highest < _EPOCHS[0] and names.is_date(name):
        return bool(((numbers - SHEET_DAY_OF_1970) * 86_400).is_between(*_EPOCHS).all())
    if lowest < _EPOCHS[0] or not names.is_time(name):
        return False
    return any(numbers.is_between(_EPOCHS[0] * unit, _EPOCHS[1] * unit).all() for unit in (1, 1e3, 1e6, 1e9))


def _kind_of_strings(column: pl.Series, probe: pl.Series) -> Kind:
    if probe.n_unique() < _MIN_TEXTS or len(distinct := folded_text(probe).unique()) < _MIN_TEXTS:
        return "category"
    if 2 * distinct.str.contains(_PHRASE).sum() >= len(distinct):
        words = distinct.str.count_matches(r"[\p{Han}\p{Hiragana}\p{Katakana}]|[^\s\p{Han}\p{Hiragana}\p{Katakana}]+")
        are_sentences = words.sum() >= _SENTENCE_WORDS * len(distinct)
        return "text" if are_sentences or 2 * _count_distinct(column) > column.count() else "category"
    return "identifier" if 2 * len(distinct) > len(probe) and _is_all_but_unique(column) else "category"


def _is_all_but_unique(column: pl.Series) -> bool:
    """A code that most rows lack still says something by being there, so it stays a category."""
    filled = column.count()
    return filled >= max(MIN_ROWS_OF_IDENTIFIER, len(column) / 2) and _count_distinct(column) >= ALL_BUT_UNIQUE * filled


def _count_distinct(column: pl.Series) -> int:
    """For a million distinct strings, `n_unique` takes four times as long."""
    hashes = np.sort(column.drop_nulls().hash().to_numpy())
    return 1 + int(np.count_nonzero(hashes[1:] != hashes[:-1]))
