"""One sheet of a workbook, as cells of text like those of a CSV file."""

import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import polars as pl

from foldwise.errors import InputError
from foldwise.table.cells import Piece, Table
from foldwise.table.formats.grid import HEAD_ROWS, filled_rows, find_header, named_cells, tables_of
from foldwise.table.limits import BYTES_PER_CELL, require_expansion, require_memory
from foldwise.table.options import Expected, Reading

if TYPE_CHECKING:
    from fastexcel import ExcelReader

_LAST_CELL = re.compile(rb'<dimension ref="[A-Z]+\d+:([A-Z]{1,3})(\d{1,7})"')


def read_excel(path: Path, origin: str, reading: Reading, expected: Expected) -> Iterator[tuple[Table, float]]:
    import fastexcel

    try:
        _require_within_limits(path, origin)
        book = fastexcel.read_excel(path.read_bytes())
        name, frame = _chosen_sheet(book, origin, reading.sheet, expected)
        frame = _with_exact_numbers(frame, _load(book, name, "float"))
    except (fastexcel.FastExcelError, zipfile.BadZipFile, RuntimeError) as error:
        cause = str(error).partition("\n")[0][:200]
        raise InputError(f"Cannot read {origin} as a workbook: {cause}. Save it again, with no password.") from error
    origin = f"sheet {name!r} of {origin}"
    if rows := _head(frame, reading.header or 0):
        header = find_header(rows, range(1, len(rows) + 1), reading, expected, f"row {{}} of {origin}")
        for table in tables_of([(frame[header.skipped :], Piece(origin, first=header.skipped + 1))], header):
            yield table, 1.0


def _require_within_limits(path: Path, origin: str) -> None:
    """The reader holds every cell up to a sheet's last one, filled or not."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
        require_expansion(path.stat().st_size, unpacked, origin)
        require_memory(2 * unpacked, f"The workbook {origin}", "Save it as CSV")
        for name in (name for name in archive.namelist() if name.startswith("xl/worksheets/")):
            with archive.open(name) as stream:
                for letters, rows in _LAST_CELL.findall(stream.read(4096)):
                    columns = sum((letter - ord("@")) * 26**power for power, letter in enumerate(reversed(letters)))
                    what = f"A sheet of {origin}, which reaches to cell {(letters + rows).decode()},"
                    require_memory(columns * int(rows) * BYTES_PER_CELL, what, "Delete stray cells")


def _chosen_sheet(
    book: "ExcelReader", origin: str, wanted: str | int | None, expected: Expected
) -> tuple[str, pl.DataFrame]:
    """The sheet asked for, or the only one with cells, or the only one with the expected columns."""
    names = book.sheet_names
    if wanted is not None:
        by_number = {str(number): name for number, name in enumerate(names, 1)}
        name = str(wanted) if str(wanted) in names else by_number.get(str(wanted))
        if name is None:
            raise InputError(f"There is no sheet {wanted!r} in {origin}. Choose from {', '.join(map(repr, names))}.")
        return name, _load(book, name, "string")
    best: list[str] = []
    most, chosen = -1, pl.DataFrame()
    for name in names:
        if head := _head(frame := _load(book, name, "string"), 0):
            found = max(named_cells(row, expected) for row in head)
            best = [name] if found > most else [*best, name] if found == most else best
            most, chosen = (found, frame) if found > most else (most, chosen)
    if len(best) > 1:
        raise InputError(f"The sheets {', '.join(map(repr, best))} of {origin} all hold tables. Choose with --sheet.")
    return (best or names)[0], chosen


def _load(book: "ExcelReader", name: str, dtype: Literal["string", "float"]) -> pl.DataFrame:
    sheet = book.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype)
    return pl.DataFrame(sheet) if sheet.width else pl.DataFrame()


def _head(frame: pl.DataFrame, least_rows: int) -> list[list[str]]:
    """The first rows, or none if the sheet is blank."""
    if frame.is_empty():
        return []
    filled = filled_rows(frame)
    height = max(filled[:HEAD_ROWS][-1] + 1, least_rows) if len(filled) else 0
    return [[cell or "" for cell in row] for row in frame[:height].iter_rows()]


def _with_exact_numbers(texts: pl.DataFrame, numbers: pl.DataFrame) -> pl.DataFrame:
    """As text, the reader rounds numbers to nine decimals and gives a time of day a date."""
    columns = []
    for text, number in zip(texts, numbers, strict=True):
        is_rounded = (text.cast(pl.Float64, strict=False) != number).fill_null(False)
        exact = number.cast(pl.String).zip_with(is_rounded, text)
        columns.append(exact.str.replace(r"^1899-12-3[01] ", "").str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", "${1}"))
    return pl.DataFrame(columns)
