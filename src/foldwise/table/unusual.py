"""Rows given as dicts, of which some cells need the readers of whole columns."""

from collections.abc import Collection
from typing import Any

import numpy as np

from foldwise.table.cells import CellError, Table
from foldwise.table.frames import series_of
from foldwise.table.inputs import Coded
from foldwise.table.options import Reading
from foldwise.table.rows import PLACE, Lines, RowReader
from foldwise.table.schema import Field, read_fields, spelled
from foldwise.table.sources import require_within_limits


def unusual_values(reader: RowReader, cells: Lines, reading: Reading) -> Lines:
    """What `reader.values` cannot give. Numbers stay out of the table, where strings beside them would respell them."""
    usual, rows = reader.usual_values(cells), range(len(cells))
    places = [place for place in range(len(reader.names)) if not all((row, place) in usual for row in rows)]
    columns = {}
    for place in places:
        name = reader.names[place]
        rest = [None if (row, place) in usual else _single(cells[row][place], row, name) for row in rows]
        columns[name] = series_of(name, rest)
    table = Table(columns, len(cells), (PLACE,), reading=reading)
    require_within_limits(table)
    fields = read_fields(table, spelled(table, [reader.columns[place] for place in places]))
    read = dict(zip(places, map(_listed, fields), strict=True))
    return [
        [usual[row, place] if (row, place) in usual else read[place][row] for place in range(len(reader.names))]
        for row in rows
    ]


def _single(cell: Any, row: int, name: str) -> Any:
    if isinstance(cell, str):
        if cell.encode(errors="replace").decode() == cell:
            return cell
        found = "text that is not valid Unicode"
    elif isinstance(cell, Collection):
        found = f"a {type(cell).__name__}"
    else:
        return cell.astype("M8[us]").item() if isinstance(cell, np.datetime64) else cell
    raise CellError(f"Column {name!r} has {found} in row {row + 1} of {PLACE.origin}. Give one plain value.", row, name)


def _listed(field: Field) -> list[Any]:
    if isinstance(field.values, Coded):
        return np.append(field.values.values, np.array([None]))[field.values.codes].tolist()
    return field.values.to_list() if field.kind == "text" else field.values.tolist()
