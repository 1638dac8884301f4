"""JSON lines: one object for each row. A key that a row lacks is a missing value."""

import json
from collections.abc import Iterator

import polars as pl

from foldwise.errors import InputError
from foldwise.table.cells import Piece, Table
from foldwise.table.formats.text import Text
from foldwise.table.frames import columns_of, columns_of_rows
from foldwise.table.limits import require_columns


def read_json_lines(text: Text) -> Iterator[Table]:
    names: dict[str, None] = {}
    rows = 0
    while True:
        end = len(text.pending) if text.is_last else text.pending.rfind(b"\n") + 1
        if (block := text.pending[:end]).strip():
            columns, height = _parse(block, text)
            names |= dict.fromkeys(columns)
            blank = pl.Series().clear(height)
            yield Table({name: columns.get(name, blank) for name in names}, height, (Piece(text.origin, 0, rows + 1),))
            rows += height
        text.take(end, block.count(b"\n"))
        if not text.extend():
            return


def _parse(block: bytes, text: Text) -> tuple[dict[str, pl.Series], int]:
    """Polars is fast. `json` names the line at fault, and takes the NaN and Infinity that Python writes."""
    try:
        require_columns(len(pl.scan_ndjson(block, infer_schema_length=None).collect_schema()), text.origin)
        frame = pl.read_ndjson(block, infer_schema_length=None)
        return columns_of(frame), frame.height
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
        lines = enumerate(block.splitlines(), start=text.line)
        rows = [_object(line, number, text.origin) for number, line in lines if line.strip()]
    return columns_of_rows(rows, text.origin), len(rows)


def _object(line: bytes, number: int, origin: str) -> dict[str, object]:
    try:
        row = json.loads(line)
    except (ValueError, RecursionError):
        row = None
    if not isinstance(row, dict):
        raise InputError(f"Line {number} of {origin} is not a JSON object. Write one object on each line.")
    return {name: json.dumps(cell) if isinstance(cell, list | dict) else cell for name, cell in row.items()}
