"""CSV files as cells of text.

Polars is fast, but pads short rows and names no line. So `csv` reads the head, and any block that is in doubt.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import numpy as np
import polars as pl

from foldwise.errors import InputError
from foldwise.table.cells import Piece, Table
from foldwise.table.formats.grid import HEAD_ROWS, Header, find_header, named_cells, tables_of
from foldwise.table.formats.text import Text
from foldwise.table.limits import MAX_COLUMNS, MAX_ROW_BYTES, require_columns
from foldwise.table.options import Expected, Reading

SEPARATORS = "\t;|,"  # between equals the earlier wins, because commas also stand in numbers
_LINE = re.compile(rb"[^\r\n]*(?:\r\n|\n|\r)|[^\r\n]+")
_HEAD_BYTES = 200_000
_MAX_LINES_OF_LAST_CELL = 1_000
# A batch has a cost for each column, so a wide file's batches are larger.
_COLUMNS_FOR_A_BLOCK, _MAX_BLOCKS = 1_000, 8


@dataclass(frozen=True)
class _Record:
    cells: list[str]
    line: int  # where it starts
    end: int  # the bytes of `Text.pending` that it and those before it take
    next_line: int


def read_delimited(text: Text, reading: Reading, expected: Expected) -> Iterator[Table]:
    # The setting belongs to the process, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_ROW_BYTES))
    separator = reading.separator
    if declared := re.match(rb'"?sep=([^\w\r\n"])"?[,;\t]*(\r\n|\n|\r)', text.pending):  # a hint for Excel
        separator = separator or declared[1].decode("latin-1")
        text.take(declared.end(), 1)
    while not text.is_last and len(list(islice(_LINE.finditer(text.pending.lstrip()), 3))) < 3:
        text.extend()
    first = re.search(rb"[^\s,;|]", text.pending)
    if first is None:
        return
    line = next(_LINE.finditer(text.pending, first.start()))[0]
    if b'"' not in line and len(line) > MAX_COLUMNS:
        require_columns(1 + max(line.count(mark.encode()) for mark in separator or SEPARATORS), text.origin)
    separator = separator or max(SEPARATORS, key=lambda mark: _separator_score(text, mark, expected))
    while not (head := _head(text, separator, reading.header or 0)) and text.extend():
        pass
    rows = [record.cells for record in head]
    if not any(cell.strip() for row in rows for cell in row):
        return
    require_columns(max(map(len, rows)), text.origin)
    header = find_header(rows, [record.line for record in head], reading, expected, f"line {{}} of {text.origin}")
    if header.skipped:
        last = head[header.skipped - 1]
        text.take(last.end, last.next_line - text.line)
    yield from tables_of(_blocks(text, separator, header, reading.pad_rows), header, separator)


def _separator_score(text: Text, separator: str, expected: Expected) -> tuple[int, int]:
    """How many expected names a row has when split so, and how many rows split into the same number of cells."""
    rows: list[list[str]] = []
    if separator.encode() in text.pending[: 10 * _HEAD_BYTES] or separator == ",":
        with suppress(InputError):
            rows.extend(record.cells for record in _head(text, separator, 0, strict=False))
    widths = Counter(len(row) for row in rows if len(row) > 1)
    names = max((named_cells(row, expected) for row in rows[:20]), default=0)
    return names, 2 * max(widths.values(), default=0) + (not widths and separator == ",")


def _head(text: Text, separator: str, min_lines: int, strict: bool = True) -> list[_Record]:
    head, filled = [], 0
    for record in _records(text, separator, strict):
        head.append(record)
        filled += any(map(str.strip, record.cells))
        if record.line > min_lines and (filled >= HEAD_ROWS or (filled > 5 and record.end > _HEAD_BYTES)):
            break
    return head


def _records(text: Text, separator: str, strict: bool = True) -> Iterator[_Record]:
    """The pending rows that are known to be whole."""
    end, ran_out = 0, False

    def lines() -> Iterator[str]:
        nonlocal end, ran_out
        for match in _LINE.finditer(text.pending):
            if match.end() == len(text.pending) and not text.is_last:
                break
            end = match.end()
            yield match[0].decode()
        ran_out = True

    # Lenient about text after a closing quote, as spreadsheets are; an unclosed quote shows by running out of lines.
    reader, line = csv.reader(lines(), delimiter=separator, skipinitialspace=separator != " "), text.line
    for cells in reader:
        if ran_out:
            if strict and text.is_last:
                raise InputError(
                    f"A quote that opens in line {line} of {text.origin} never closes. "
                    "Close every quote, and double a quote inside a cell."
                )
            return
        yield _Record(cells, line, end, line := text.line + reader.line_num)


def _blocks(text: Text, separator: str, header: Header, pad_rows: bool) -> Iterator[tuple[pl.DataFrame, Piece]]:
    schema = {f"c{position}": pl.String for position in range(len(header.names))}
    while True:
        piece = Piece(text.origin, first=text.line, unit="line")
        frame = _parse_fast(text, separator, schema) if text.pending else None
        yield _parse_strictly(text, separator, schema, header, pad_rows) if frame is None else frame, piece
        if not text.extend(min(1 + len(schema) // _COLUMNS_FOR_A_BLOCK, _MAX_BLOCKS)):
            return


def _parse_fast(text: Text, separator: str, schema: dict[str, type[pl.String]]) -> pl.DataFrame | None:
    """The pending whole rows, or None if Polars might misread them."""
    pending, mark = text.pending, separator.encode()
    octets = np.frombuffer(pending, np.uint8)
    end = len(pending) if text.is_last else pending.rfind(b"\n") + 1
    quotes = np.flatnonzero(octets == ord('"')) if b'"' in pending else np.empty(0, np.intp)
    for _ in range(_MAX_LINES_OF_LAST_CELL):
        if text.is_last or np.searchsorted(quotes, end) % 2 == 0:
            break
        end = pending.rfind(b"\n", 0, end - 1) + 1
    octets, quotes = octets[:end], quotes[quotes < end]
    if not end or not _quotes_enclose_cells(octets, quotes, mark) or _has_lone_return(pending, octets):
        return None
    # A first line of ours fixes the width, and keeps Polars from taking the block for a compressed file.
    block = b"".join([separator.join(schema).encode(), b"\n", memoryview(pending)[:end]])
    try:
        frame = pl.read_csv(block, separator=separator, schema=schema)
    except pl.exceptions.PolarsError:
        return None
    if frame.to_series(-1).has_nulls() and _unquoted(octets == mark[0], quotes) != frame.height * (frame.width - 1):
        return None
    text.take(end, int(np.count_nonzero(octets == ord("\n"))) if len(quotes) else frame.height)
    return frame


def _quotes_enclose_cells(octets: np.ndarray, quotes: np.ndarray, mark: bytes) -> bool:
    opening, closing = quotes[::2], quotes[1::2]
    neighbours = np.concatenate([opening[opening > 0] - 1, closing[closing < len(octets) - 1] + 1])
    return len(opening) == len(closing) and bool(np.isin(octets[neighbours], list(mark + b'"\r\n')).all())


def _has_lone_return(pending: bytes, octets: np.ndarray) -> bool:
    if b"\r" not in pending:
        return False
    returns = np.flatnonzero(octets == ord("\r"))
    return bool((octets.take(returns + 1, mode="clip") != ord("\n")).any())


def _unquoted(found: np.ndarray, quotes: np.ndarray) -> int:
    """How many of the bytes that were found stand outside quotes."""
    opening, lengths = quotes[::2], np.diff(quotes)[::2]
    inside = np.arange(lengths.sum()) + np.repeat(opening - np.cumsum(lengths) + lengths, lengths)
    return int(np.count_nonzero(found) - np.count_nonzero(found[inside]))


def _parse_strictly(
    text: Text, separator: str, schema: dict[str, type[pl.String]], header: Header, pad_rows: bool
) -> pl.DataFrame:
    width, rows, last = len(schema), [], None
    # Separators at the end of the header, with no names after them, promise no cells.
    least = max((number for number, name in enumerate(header.names, 1) if name not in header.unnamed), default=width)
    for last in _records(text, separator):
        cells = last.cells
        if len(cells) != width:
            is_short = len(cells) < least and not pad_rows and any(map(str.strip, cells))
            if is_short or any(map(str.strip, cells[width:])):
                raise _ragged(last, text.origin, separator, header)
            cells = (cells + [""] * width)[:width]
        rows.append(cells)
    if last is not None:
        text.take(last.end, last.next_line - text.line)
    columns = zip(*rows, strict=True) if rows else [()] * width
    return pl.DataFrame(
        {name: [cell or None for cell in cells] for name, cells in zip(schema, columns, strict=True)}, schema
    )


def _ragged(record: _Record, origin: str, separator: str, header: Header) -> InputError:
    found, width = len(record.cells), len(header.names)
    reference = f"the header on line {header.line}" if header.line else "the first row"
    cure = (
        "Remove notes below the table, or fill short rows with blanks by --pad-rows"
        if found < width
        else f"Quote any cell that holds {separator!r}, or set --separator or --header"
    )
    return InputError(f"Line {record.line} of {origin} has {found} cells, but {reference} has {width}. {cure}.")
