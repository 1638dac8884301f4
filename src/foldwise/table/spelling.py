"""The two things that one cell can leave open: the decimal mark, and whether the day or the month comes first.

In order, these settle a column: the user's option, its own cells, the table's other columns, the fitted table, and
the file's separator. If none does, a cell with two readings is an error.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import polars as pl

from foldwise.table.cells import Cells
from foldwise.table.dates import as_seconds
from foldwise.table.numbers import as_numbers
from foldwise.table.values import HEAD_ROWS, is_all_read, probe_of, simplified, unreadable

Spelling = Literal[".", ",", "dmy", "mdy"]

_POINTED = re.compile(r"-?(\d*\.(\d\d?|\d{4,})|(0|\d{4,})\.\d{3})")  # where no mark of thousands could stand
_MIXED_VALUES = 3  # this many bare whole numbers, beside as many like 1,234, show that the mark groups digits


@dataclass(frozen=True)
class Notation:
    """Numbers or dates."""

    noun: str
    read: Callable[[pl.Series, str], pl.Series]
    spellings: tuple[Spelling, Spelling]
    ambiguous: str  # matches every cell that the spellings might read differently
    option: str
    example: str

    def legible(self, column: pl.Series) -> pl.Series:
        """The values in whichever spelling reads each cell."""
        first = self.read(column, self.spellings[0])
        return first.fill_null(self.read(column, self.spellings[1])) if len(unreadable(column, first)) else first

    def values(self, cells: Cells, spelling: Spelling | None) -> pl.Series:
        """Float64 values. A cell of another kind is an error, never a missing value."""
        column = simplified(cells)
        values = self.read(column, spelling or self.spellings[0])
        if spelling is None and column.dtype == pl.String and column.str.contains(self.ambiguous).any():
            other = self.read(column, self.spellings[1])
            for position in (values != other).arg_true():
                raise cells.error(position, f"which has two readings. Choose with {self.option}")
            values = values.fill_null(other)
        for position in unreadable(column, values):
            if self.legible(column[position : position + 1])[0] is not None:
                cure = f"but other {self.noun}s are spelled another way. Respell it, or choose with {self.option}"
            else:
                cure = f"which is not a {self.noun}. Write {self.noun}s like {self.example}, or leave the cell blank"
            raise cells.error(position, cure)
        return values

    def infer_spelling(self, column: pl.Series) -> Spelling | None:
        """The spelling that reads more of the cells."""
        if self is NUMBERS and (mark := proven_mark(column)):
            return mark
        probe = probe_of(column)
        marked = probe.filter(probe.str.contains(self.ambiguous))
        if marked.is_empty():
            return None
        found = self._better(marked)
        return self._better(column.unique()) if found is None and len(probe) < column.count() else found

    def _better(self, text: pl.Series) -> Spelling | None:
        first, second = (self.read(text, spelling).count() for spelling in self.spellings)
        return None if first == second else self.spellings[second > first]


NUMBERS = Notation("number", as_numbers, (".", ","), r"[.,]\d", "--decimal . or --decimal ,", "-1234.5")
DATES = Notation(
    "date",
    as_seconds,
    ("dmy", "mdy"),
    r"^\D*\d\d?[-/.] ?\d\d?[-/.]",
    "--date-order dmy or --date-order mdy",
    "2024-01-31 or 2024-01-31 14:30",
)


def proven_mark(text: pl.Series) -> Spelling | None:
    """The decimal mark, if the first cells have only one mark and prove it so: the usual proof, and the quickest."""
    head = [cell for cell in text.head(HEAD_ROWS).to_list() if cell]
    marks = [mark for mark in NUMBERS.spellings if mark in "".join(head)]
    is_proven = len(marks) == 1 and any(_POINTED.fullmatch(cell.replace(",", ".")) for cell in head)
    return marks[0] if is_proven else None


def settle(notation: Notation, columns: Sequence[Cells], saved: Sequence[Spelling | None]) -> list[Spelling | None]:
    """The spelling of each column of one table. `saved` are those of the fitted table."""
    inferred = [notation.infer_spelling(simplified(cells)) if _is_text(cells) else None for cells in columns]
    # Only a column that departs from the fitted table says that this whole table is spelled differently.
    departures = {found for found, before in zip(inferred, saved, strict=True) if found not in (None, before)}
    common = departures.pop() if len(departures) == 1 else None
    settled = []
    for cells, found, before in zip(columns, inferred, saved, strict=True):
        if not _is_text(cells):
            settled.append(before)
        elif notation is DATES:
            settled.append(cells.table.reading.date_order or found or common or before)
        elif _is_from_sheet(cells):
            settled.append(found or common or ".")
        else:
            settled.append(cells.table.reading.decimal or found or common or before or _customary_decimal(cells))
    return settled


def _is_text(cells: Cells) -> bool:
    return isinstance(cells.values.dtype, pl.String | pl.Categorical | pl.Enum)


def _is_from_sheet(cells: Cells) -> bool:
    """Whether these look like a sheet's own numbers, which we spelled ourselves."""
    if cells.table.typed or cells.table.separator:
        return False
    return is_all_read(cells.values, cells.values.cast(pl.Float64, strict=False))


def _customary_decimal(cells: Cells) -> Spelling | None:
    """Only a file with semicolons casts doubt on a point, and only one with commas settles a comma."""
    separator = cells.table.separator
    if separator == ",":
        return "."
    distinct = simplified(cells).unique()
    commas, points = (int(distinct.str.contains(mark, literal=True).sum()) for mark in ",.")
    if separator != ";" and not commas:
        return "."
    if min(commas + points, int(distinct.str.contains(r"^\W*\d+\W*$").sum())) >= _MIXED_VALUES:
        return "." if commas else ","
    return None
