"""Rows given as dicts. Common spellings are read with no table, and the others by the readers of columns."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from operator import call
from typing import TYPE_CHECKING, Any

import numpy as np

from foldwise.table import scalars
from foldwise.table.cells import CellError, Piece
from foldwise.table.inputs import Coded, Inputs, Words
from foldwise.table.options import Expected

if TYPE_CHECKING:
    from foldwise.table.schema import Column

Row = Mapping[Any, Any]
Lines = list[list[Any]]  # for each row, an item for each of a reader's columns

PLACE = Piece("the input")
_BLOCKS = {"number": 0, "boolean": 0, "date": 1, "category": 2, "text": 3}  # as in `Inputs`
_LONGEST_KEPT_LEVEL = 200


class RowReader:
    """A schema's columns, in the order of `Inputs`. A cell's value is a float, a level or text, or None for those."""

    def __init__(self, columns: Sequence["Column"]) -> None:
        self.columns = sorted(columns, key=lambda column: _BLOCKS[column.kind])
        self.names = tuple(column.name for column in self.columns)
        self.readers = [*map(_reader, self.columns)]
        blocks = [_BLOCKS[column.kind] for column in self.columns]
        self._dates, self.first_category, self._texts = (sum(block < end for block in blocks) for end in (1, 2, 3))
        self._absolute = np.array([column.absolute for column in self.columns if column.kind == "date"], bool)

    def cells(self, rows: Sequence[Row]) -> Lines:
        """The cells as they were given. Other keys are ignored."""
        return [self._cells_of(row, position) for position, row in enumerate(rows)]

    def _cells_of(self, row: Row, position: int) -> list[Any]:
        if type(row) is dict:  # a subclass may invent what it lacks
            try:
                return [*map(row.__getitem__, self.names)]
            except KeyError:
                pass
        where = f"row {position + 1} of {PLACE.origin}"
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

    def usual_values(self, cells: Lines) -> dict[tuple[int, int], Any]:
        """By row and column, the values that depend on no other cell, whatever their spelling."""
        found = {}
        for row, line in enumerate(cells):
            for place, cell in enumerate(line):
                if place >= self.first_category or not isinstance(cell, str):
                    with suppress(scalars.Unusual):
                        found[row, place] = self.readers[place](cell)
        return found

    def inputs(self, values: Lines) -> Inputs:
        first, texts = self.first_category, self._texts
        amounts = np.array([line[:first] for line in values], np.float64).T.copy()
        if len(values) == 1:
            levels = values[0][first:texts]
            is_short = len("".join(filter(None, levels))) < _LONGEST_KEPT_LEVEL * len(levels)
            categories = tuple(map(_alone if is_short else _alone.__wrapped__, levels))
        else:
            categories = tuple(map(Coded.of, zip(*(line[first:texts] for line in values), strict=True)))
        words = tuple(Words.split(line[place] for line in values) for place in range(texts, len(self.names)))
        return Inputs(amounts[: self._dates], amounts[self._dates :], self._absolute, categories, words)


@lru_cache(maxsize=4096)
def _alone(level: str | None) -> Coded:
    """Making two arrays for each category would take most of a row's time."""
    return Coded.of([level])


def _reader(column: "Column") -> Callable[[Any], Any]:
    if column.kind == "date":
        return partial(scalars.seconds, order=column.spelling)
    if column.kind == "number":
        return partial(scalars.number, has_point=False) if column.spelling == "," else scalars.number
    return {"boolean": scalars.boolean, "category": scalars.level, "text": scalars.text}[column.kind]
