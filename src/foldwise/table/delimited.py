"""CSV files as cells of text. What the text means is the schema's business."""

import csv
import io
from collections import Counter
from pathlib import Path

import polars as pl

from foldwise.errors import InputError

SEPARATORS = ",;\t|"


def read_delimited(path: Path, origin: str) -> pl.DataFrame:
    """Read a UTF-8 file whose first filled line is the header. Blank rows after the last filled one are ignored."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"Line {line} of {origin} is not UTF-8 text. Save the file as CSV UTF-8.") from error
    if "\0" in text:
        raise InputError(f"{origin} holds zero bytes, so it is not UTF-8 text. Save the file as CSV UTF-8.")
    text = text.rstrip("\x1a")  # the end-of-file mark of DOS programs
    first_cell = len(text) - len(text.lstrip(SEPARATORS + " \n"))
    if first_cell == len(text):
        return pl.DataFrame()
    header_start = text.rfind("\n", 0, first_cell) + 1
    header = text[header_start:].partition("\n")[0]
    separator = max(SEPARATORS, key="".join(header.split('"')[::2]).count)
    cells = _parse(text[header_start:], separator, origin, header_line=text.count("\n", 0, header_start) + 1)
    return _under_header(cells, origin)


def _parse(text: str, separator: str, origin: str, header_line: int) -> pl.DataFrame:
    """Polars is fast but pads short rows, and names no line; `csv` has the last word when there is a doubt."""
    try:
        cells = pl.read_csv(text.encode(), has_header=False, separator=separator, infer_schema=False)
    except pl.exceptions.PolarsError:
        return _parse_strictly(text, separator, origin, header_line)
    quotes_in_doubt = f'{separator} "' in text
    if quotes_in_doubt or cells.to_series(-1).has_nulls():
        return _parse_strictly(text, separator, origin, header_line)
    return cells


def _parse_strictly(text: str, separator: str, origin: str, header_line: int) -> pl.DataFrame:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    rows: list[list[str]] = []
    line = header_line
    try:
        for row in reader:
            if rows and len(row) != len(rows[0]):
                if any(cell.strip() for cell in row):
                    raise InputError(
                        f"Line {line} of {origin} has {len(row)} cells, but the header on line {header_line} has "
                        f"{len(rows[0])}. Remove titles and notes, and quote any cell that holds {separator!r}."
                    )
                row = [""] * len(rows[0])
            rows.append(row)
            line = header_line + reader.line_num
    except csv.Error as error:
        raise InputError(
            f"Cannot read line {line} of {origin}: {error}. Close every quote, and double a quote inside a cell."
        ) from error
    return pl.DataFrame(rows, orient="row").select(pl.all().replace("", None))


def _under_header(cells: pl.DataFrame, origin: str) -> pl.DataFrame:
    names = [(name or "").strip() for name in cells.row(0)]
    filled = cells.select(pl.all().str.contains(r"\S").fill_null(False))
    last_row = filled.select(pl.any_horizontal(pl.all())).to_series().arg_true()[-1]
    kept = [position for position, column in enumerate(filled) if column.any()]
    # The first column may go unnamed: that is how pandas and R write row numbers.
    if unnamed := [position for position in kept[1:] if not names[position]]:
        raise InputError(
            f"Column {unnamed[0] + 1} of {origin} has no name. Name it, or remove any title above the header."
        )
    if repeated := [name for name, count in Counter(names[position] for position in kept).items() if count > 1]:
        raise InputError(f"{origin} has two columns named {repeated[0]!r}. Rename one, or add a header row.")
    _refuse_second_header(cells[:, kept], origin)
    return pl.DataFrame({names[position]: cells.to_series(position) for position in kept}).slice(1, last_row)


def _refuse_second_header(cells: pl.DataFrame, origin: str) -> None:
    """Files joined end to end keep their headers, which would turn every number into a category."""
    if cells.width > 1 and cells.select(pl.all_horizontal(pl.all().eq_missing(pl.all().first())).sum()).item() > 1:
        raise InputError(f"The first row of {origin} appears again below. Give the file exactly one header row.")
