"""A model's features, and rows that give them as dicts.

Common spellings of a cell are read with no table, by `scalars`, and the others by the readers of whole columns.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from operator import call
from typing import Any

import numpy as np

from foldwise.store.records import record
from foldwise.table import scalars
from foldwise.table.cells import CellError, Piece, Table
from foldwise.table.fields import Column, Field, read_fields, spelled
from foldwise.table.frames import series_of
from foldwise.table.inputs import Coded, Inputs, Words
from foldwise.table.options import Expected, Reading

type Lines = list[list[Any]]  # for each row, an item for each of a reader's columns

_INPUT = Piece("the input")
_BLOCKS = {"number": 0, "boolean": 0, "date": 1, "category": 2, "text": 3}  # as in `Inputs`
_MAX_CACHED_LEVEL = 200


@record("schema")
class Schema:
    """The features, and the names that the columns of a plain array stand for."""

    columns: tuple[Column, ...]
    array_columns: tuple[str, ...]

    def __post_init__(self) -> None:
        if not self.columns or len({column.name for column in self.columns}) != len(self.columns):
            raise ValueError("a schema needs columns with distinct names")
        if any(column.kind == "identifier" for column in self.columns):
            raise ValueError("an identifier is no feature")

    def expected(self, *others: str | None) -> Expected:
        """What to look for in a later table."""
        return Expected((*(column.name for column in self.columns), *filter(None, others)), self.array_columns)

    @cached_property
    def row_reader(self) -> "RowReader":
        return RowReader(self.columns)

    def blank_row(self) -> Inputs:
        """One row with every value missing."""
        return self.row_reader.inputs(self.row_reader.values([[None] * len(self.columns)]))


class RowReader:
    """A schema's columns, in the order of `Inputs`. A cell's value is a float, a level or text, or None for those."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self.columns = sorted(columns, key=lambda column: _BLOCKS[column.kind])
        self.names = tuple(column.name for column in self.columns)
        self.readers = [*map(_reader, self.columns)]
        blocks = [_BLOCKS[column.kind] for column in self.columns]
        self._dates, self.first_category, self._texts = (sum(block < end for block in blocks) for end in (1, 2, 3))
        self._absolute = np.array([column.absolute for column in self.columns if column.kind == "date"], bool)

    def cells(self, rows: Sequence[Mapping[str, object]]) -> Lines:
        """The cells as they were given. Other keys are ignored."""
        return [self._cells_of(row, position) for position, row in enumerate(rows)]

    def _cells_of(self, row: Mapping[str, object], position: int) -> list[object]:
        if type(row) is dict:  # a subclass may invent what it lacks
            try:
                return [*map(row.__getitem__, self.names)]
            except KeyError:
                pass
        where = f"row {position + 1} of {_INPUT.origin}"
        if not isinstance(row, Mapping):
            raise CellError(f"There is a {type(row).__name__} in {where}. Give names with their values.", position)
        cells = {str(name): cell for name, cell in row.items()}
        cells |= {name: cells[found] for found, name in Expected(self.names).matches(cells).items()}
        for name in self.names:
            if name not in cells:
                cure = "Check the name, and give None (null in JSON) for a missing value."
                raise CellError(f"There is no column {name!r} in {where}. {cure}", position, name)
        return [cells[name] for name in self.names]

    def values(self, cells: Lines) -> Lines:
        """Raises `Unusual` unless every cell has a common spelling."""
        return [[*map(call, self.readers, line)] for line in cells]

    def unusual_values(self, cells: Lines, reading: Reading) -> Lines:
        """What `values` cannot give. Numbers stay out of the table, where strings beside them would respell them."""
        usual, rows, indices = self._usual_values(cells), range(len(cells)), range(len(self.names))
        unusual = [index for index in indices if not all((row, index) in usual for row in rows)]
        columns = {}
        for index in unusual:
            name = self.names[index]
            rest = [None if (row, index) in usual else _scalar(cells[row][index], row, name) for row in rows]
            columns[name] = series_of(name, rest)
        table = Table(columns, len(cells), (_INPUT,), reading=reading)
        table.require_within_limits()
        fields = read_fields(table, spelled(table, [self.columns[index] for index in unusual]))
        read = dict(zip(unusual, map(_listed, fields), strict=True))
        return [[usual[row, index] if (row, index) in usual else read[index][row] for index in indices] for row in rows]

    def _usual_values(self, cells: Lines) -> dict[tuple[int, int], object]:
        """By row and column, the values that depend on no other cell, whatever their spelling."""
        found = {}
        for row, line in enumerate(cells):
            for index, cell in enumerate(line):
                if index >= self.first_category or not isinstance(cell, str):
                    with suppress(scalars.Unusual):
                        found[row, index] = self.readers[index](cell)
        return found

    def inputs(self, values: Lines) -> Inputs:
        first, texts = self.first_category, self._texts
        amounts = np.array([line[:first] for line in values], np.float64).T.copy()
        if len(values) == 1:
            levels = values[0][first:texts]
            is_short = len("".join(filter(None, levels))) < _MAX_CACHED_LEVEL * len(levels)
            categories = tuple(map(_coded_level if is_short else _coded_level.__wrapped__, levels))
        else:
            categories = tuple(map(Coded.of, zip(*(line[first:texts] for line in values), strict=True)))
        words = tuple(Words.split(line[index] for line in values) for index in range(texts, len(self.names)))
        return Inputs(amounts[: self._dates], amounts[self._dates :], self._absolute, categories, words)


@lru_cache(maxsize=4096)
def _coded_level(level: str | None) -> Coded:
    """Making two arrays for each category would take most of a row's time."""
    return Coded.of([level])


def _reader(column: Column) -> Callable[[object], object]:
    if column.kind == "date":
        return partial(scalars.seconds, order=column.spelling)
    if column.kind == "number":
        return partial(scalars.number, has_point=False) if column.spelling == "," else scalars.number
    return {"boolean": scalars.boolean, "category": scalars.level, "text": scalars.text}[column.kind]


def _scalar(cell: object, row: int, name: str) -> object:
    if isinstance(cell, str):
        if cell.encode(errors="replace").decode() == cell:
            return cell
        found = "text that is not valid Unicode"
    elif isinstance(cell, Collection):
        found = f"a {type(cell).__name__}"
    else:
        return cell.astype("M8[us]").item() if isinstance(cell, np.datetime64) else cell
    raise CellError(
        f"Column {name!r} has {found} in row {row + 1} of {_INPUT.origin}. Give one plain value.", row, name
    )


def _listed(field: Field) -> list[object]:
    if isinstance(field.values, Coded):
        return np.append(field.values.values, np.array([None]))[field.values.codes].tolist()
    return field.values.to_list() if field.kind == "text" else field.values.tolist()
