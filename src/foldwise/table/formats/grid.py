"""What CSV files and sheets share: cells of text, in which the header and the last row must be found."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import polars as pl

from foldwise.errors import InputError
from foldwise.table.cells import Piece, Table
from foldwise.table.options import Expected, Reading, folded
from foldwise.table.values import is_marker

HEAD_ROWS = 100  # filled rows among which the header is sought
_BLANK_CELLS_AT_ONCE = 1_000_000
_FIGURE = re.compile(r"[^\w]*\d[\d\W]*([eET][-+]?\d[\d\W]*Z?)?")  # a number or a date

type Row = Sequence[str]


@dataclass(frozen=True)
class Header:
    """The names of the columns, and how many rows come before the data."""

    names: tuple[str, ...]
    unnamed: frozenset[str]
    skipped: int
    line: int  # 0 if the file has no header


def find_header(rows: Sequence[Row], lines: Sequence[int], reading: Reading, expected: Expected, where: str) -> Header:
    """From the first rows and their line numbers. `where` is a phrase with {} for such a number."""
    filled = [sum(map(_is_filled, row)) for row in rows]
    if reading.header:
        if reading.header not in lines or not filled[first := lines.index(reading.header)]:
            raise InputError(f"There is no header in {where.replace('{}', str(reading.header), 1)}. Check --header.")
        is_header = True
    else:
        first, is_header = _top_of_table(rows, filled, expected)
        is_header = is_header and reading.header is None
    if not is_header:
        width = len(rows[first])
        if width == len(expected.positional):
            return Header(expected.positional, frozenset(), first, 0)
        ours = tuple(f"column_{number}" for number in range(1, width + 1))
        return Header(ours, frozenset(ours), first, 0)
    given = [cell.strip() for cell in rows[first]]
    repeated = [name for name, count in Counter(filter(None, given)).items() if count > 1]
    if repeated and not reading.rename_repeats:
        raise InputError(
            f"Two columns are named {repeated[0]!r} in {where.replace('{}', str(lines[first]), 1)}. Rename one, number "
            "them with --rename-repeats, or set --header if that is not the header."
        )
    names = _distinct(given)
    unnamed = frozenset(name for name, cell in zip(names, given, strict=True) if not cell)
    return Header(names, unnamed, first + 1, lines[first])


def named_cells(row: Row, expected: Expected) -> int:
    """How many of the expected names the row has."""
    return len(expected.folded_names.intersection(map(folded, row)))


def _top_of_table(rows: Sequence[Row], filled: Sequence[int], expected: Expected) -> tuple[int, bool]:
    """The first row below any titles and notes, and whether it is a header."""
    wide = [number for number, count in enumerate(filled) if 2 * count > max(filled)]
    width = Counter(len(rows[number]) for number in wide).most_common(1)[0][0]
    top = next(number for number in wide if len(rows[number]) >= width or filled[number] == max(filled))
    # A name that is a number, such as a year, could be a cell of any later row.
    words = {folded(name) for name in expected.names if not _FIGURE.fullmatch(name)}
    hits = {number: len(words.intersection(map(folded, rows[number]))) for number in wide if words}
    if any(hits.values()):
        notes = {number for number in wide if filled[number] < max(filled) and not any(rows[number][2:])}
        return max(hits, key=lambda number: (hits[number], number not in notes)), True
    if filled[top] == len({*rows[top]} - {""}) and named_cells(rows[top], expected) == len(expected.names) > 0:
        return top, True
    if _looks_like_data(rows[top], rows[top + 1 :], expected):
        # A row of data may have few cells filled, and must not be lost as a title.
        while top and filled[top - 1] and len(rows[top - 1]) == width and not _is_title(rows[top - 1], rows[top:]):
            top -= 1
        return top, False
    return top, True


def _looks_like_data(row: Row, below: Sequence[Row], expected: Expected) -> bool:
    cells = [cell.strip() for cell in row]
    if len(cells) > 2 and cells == [str(number) for number in range(len(cells))]:
        return False  # how pandas names the columns of an array
    if _is_title(row, below):
        return False
    if any(map(_FIGURE.fullmatch, cells)) or any(name.startswith("column_") for name in expected.positional[:1]):
        return True
    others = [other for other in below if other != row and len(other) == len(row)]
    return 2 * sum(cell in column for cell, *column in zip(row, *others, strict=True) if cell) > len(row)


def _is_title(row: Row, below: Sequence[Row]) -> bool:
    """Whether the row has a word above a column of figures."""
    for cell, *column in zip(row, *(other for other in below if len(other) == len(row)), strict=True):
        values = [value for value in column if not is_marker(value)]
        is_word = not is_marker(cell) and not _FIGURE.fullmatch(cell.strip())
        if is_word and sum(bool(_FIGURE.fullmatch(value.strip())) for value in values) > 0.9 * len(values):
            return True
    return False


def _distinct(given: Sequence[str]) -> tuple[str, ...]:
    taken = set(given)
    names: dict[str, None] = {}
    for number, cell in enumerate(given, start=1):
        name, suffix = cell or f"column_{number}", 1
        while name in names or (name != cell and name in taken):
            suffix += 1
            name = f"{cell or f'column_{number}'}_{suffix}"
        names[name] = None
    return tuple(names)


def _is_filled(cell: str) -> bool:
    return bool(cell.strip())


def tables_of(
    blocks: Iterable[tuple[pl.DataFrame, Piece]], header: Header, separator: str | None = None
) -> Iterator[Table]:
    """Name the cells under the header. Blank rows wait for a filled one, so those at the end are left out."""
    waiting: list[tuple[int, Piece]] = []
    for frame, piece in blocks:
        if height := _filled_height(frame):
            for count, blank in waiting:
                step = max(1, _BLANK_CELLS_AT_ONCE // frame.width)
                for start in range(0, count, step):
                    later = replace(blank, first=blank.first + start)
                    yield _table(frame.clear(min(step, count - start)), later, header, separator)
            waiting.clear()
            table = _table(frame[:height], piece, header, separator)
            _refuse_second_header(table, header)
            yield table
        waiting.append((frame.height - height, replace(piece, first=piece.first + height)))


def _table(frame: pl.DataFrame, piece: Piece, header: Header, separator: str | None) -> Table:
    columns = {name: cells.alias("") for name, cells in zip(header.names, frame, strict=True)}
    return Table(columns, frame.height, (piece,), False, separator, header.unnamed)


def _filled_height(frame: pl.DataFrame) -> int:
    if frame.is_empty() or any(cell and cell.strip() for cell in frame.row(-1)):
        return frame.height
    filled = filled_rows(frame)
    return filled[-1] + 1 if len(filled) else 0


def filled_rows(frame: pl.DataFrame) -> pl.Series:
    """The positions of the rows that are not blank."""
    return frame.select(pl.any_horizontal(pl.all().str.contains(r"\S"))).to_series().arg_true()


def _refuse_second_header(table: Table, header: Header) -> None:
    """Files joined end to end keep their headers, which would turn every number into a category."""
    names = [name for name in header.names if name not in header.unnamed and not _FIGURE.fullmatch(name)]
    if not header.line or len(names) < 2:
        return
    positions = (table.columns[names[0]] == names[0]).arg_true()
    for name in names[1:]:
        if positions.is_empty():
            return
        positions = positions.filter(table.columns[name].gather(positions) == name)
    for position in positions:
        raise InputError(
            f"The header appears again in {table.location(position)}. Remove it, or give the files as a glob."
        )
