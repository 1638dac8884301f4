"""A table as its source had it, and where each cell came from."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches

import polars as pl

from foldwise.annotations import ColumnLike
from foldwise.errors import InputError
from foldwise.table.frames import series_of
from foldwise.table.limits import MAX_CELL_BYTES, MEGABYTE, require_columns
from foldwise.table.options import Reading

_NAMES_SHOWN = 8


class CellError(InputError):
    """A mistake in one row, for callers that point at it: `row` is a position from 0."""

    def __init__(self, message: str, row: int = 0, column: str | None = None) -> None:
        super().__init__(message)
        self.row, self.column = row, column


@dataclass(frozen=True)
class Piece:
    """Consecutive rows from one source."""

    origin: str  # how messages refer to it
    start: int = 0  # its first row's position in the table
    first: int = 1  # that row's number in the source
    unit: str = "row"


@dataclass(frozen=True)
class Table:
    """Named columns. The series themselves have no names, because Polars takes some names for patterns."""

    columns: dict[str, pl.Series]
    height: int
    pieces: tuple[Piece, ...] = (Piece("the table"),)
    typed: bool = True  # false for CSV and Excel, where every cell is text whatever it stands for
    separator: str | None = None  # of a CSV file
    unnamed: frozenset[str] = frozenset()  # the columns whose names are ours
    reading: Reading = field(default_factory=Reading)

    @property
    def origin(self) -> str:
        return self.pieces[0].origin

    def column(self, name: str) -> "Cells":
        """The column of that name, or an error that suggests what was meant."""
        if name in self.columns:
            return Cells(name, self.columns[name], self)
        names = list(self.columns)
        by_folded_name = {other.casefold(): other for other in names}
        if self.unnamed.issuperset(names):
            cure = f"It seems to have no header, so its columns are {names[0]!r} to {names[-1]!r}; or set --header."
        elif close := get_close_matches(str(name).casefold(), by_folded_name, n=1, cutoff=0.8):
            cure = f"Did you mean {by_folded_name[close[0]]!r}?"
        else:
            more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
            shown = ", ".join(repr(other[:60]) for other in names[:_NAMES_SHOWN])
            cure = f"Check the name and the header row, which has {shown}{more}."
        raise InputError(f"There is no column {name!r} in {self.origin}. {cure}")

    def column_or_values(self, given: ColumnLike, role: str) -> "Cells":
        """The column that `given` names, or `given` itself if it holds a value for each row."""
        if isinstance(given, str):
            return self.column(given)
        values = series_of(role, given)
        if len(values) != self.height:
            raise InputError(
                f"The {role} has {len(values)} values for {self.height} rows. Give one value for each row."
            )
        return Cells(role, values, replace(self, typed=True, separator=None))

    def require_within_limits(self) -> None:
        require_columns(len(self.columns), self.origin)
        for name, cells in self.columns.items():
            if cells.dtype == pl.String and cells.estimated_size() > MAX_CELL_BYTES:
                for position in (cells.str.len_bytes() > MAX_CELL_BYTES).arg_true():
                    raise CellError(
                        f"Column {name!r} has a cell of over {MAX_CELL_BYTES // MEGABYTE} MB, the limit, in "
                        f"{self.location(position)}. Shorten it, or look for an unclosed quote.",
                        position,
                        name,
                    )

    def location(self, position: int) -> str:
        """Where the row at `position` stands in its source."""
        piece = next(piece for piece in reversed(self.pieces) if piece.start <= position)
        number = piece.first + position - piece.start
        if piece.unit == "line" and self.separator:
            earlier = (cells[piece.start : position] for cells in self.columns.values() if cells.dtype == pl.String)
            number += sum(int(cells.str.count_matches("\n", literal=True).sum()) for cells in earlier)
        return f"{piece.unit} {number} of {piece.origin}"


@dataclass(frozen=True)
class Cells:
    """One column."""

    name: str
    values: pl.Series
    table: Table

    def describe(self, position: int) -> str:
        """The start of a message about one cell."""
        return f"Column {self.name!r} has {str(self.values[position])[:60]!r} in {self.table.location(position)}"

    def error(self, position: int, complaint: str) -> CellError:
        return CellError(f"{self.describe(position)}, {complaint}.", position, self.name)


def stacked(tables: Sequence[Table]) -> Table:
    """The rows of all `tables`, in order. A column that some lack is blank there."""
    if len(tables) == 1:
        return tables[0]
    pieces: list[Piece] = []
    height = 0
    for table in tables:
        pieces += [replace(piece, start=height + piece.start) for piece in table.pieces]
        height += table.height
    names = dict.fromkeys(name for table in tables for name in table.columns)
    columns = {name: _joined(name, tables) for name in names}
    typed = all(table.typed for table in tables)
    return replace(tables[0], columns=columns, height=height, pieces=tuple(pieces), typed=typed)


def _joined(name: str, tables: Sequence[Table]) -> pl.Series:
    parts = [table.columns[name] if name in table.columns else pl.Series().clear(table.height) for table in tables]
    if len({part.dtype for part in parts}) == 1:
        return pl.concat(parts, rechunk=False)
    try:
        return pl.concat([part.to_frame("cells") for part in parts], how="vertical_relaxed").to_series().alias("")
    except pl.exceptions.PolarsError:
        return pl.Series(dtype=pl.Binary).clear(sum(map(len, parts)))  # refused by name if it is ever used
