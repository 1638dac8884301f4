"""Random tables, written in each format and dialect, give the same values back."""

import csv
import gzip
import io
import json
import zipfile
from datetime import UTC, datetime, timedelta, timezone
from unittest import mock

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from foldwise import InputError
from foldwise.table import limits
from foldwise.table.fields import infer_fields
from foldwise.table.options import Expected, Reading
from foldwise.table.sources import read_batches, read_table

WORDS = st.text("abé,;|\"' \t\n=", max_size=6).map(lambda middle: f"w{middle}z") | st.sampled_from(["NA", "None", "?"])
CELLS = {
    "amount": st.integers(-(10**9), 10**9).map(lambda cents: cents / 100),
    "count": st.integers(0, 10**6),
    "flag": st.booleans(),
    "word": WORDS,
    "key": st.integers(2**60, 2**63 - 1),
    "moment": st.datetimes(datetime(1970, 1, 1), datetime(2060, 1, 1)).map(
        lambda moment: moment.replace(microsecond=0)
    ),
}
# One row that leaves no spelling open.
ANCHOR = {
    "amount": 1234.5,
    "count": 7,
    "flag": True,
    "word": "café crème",
    "key": 2**62 + 1,
    "moment": datetime(2024, 1, 31, 5),
}
ROWS = st.lists(st.fixed_dictionaries({name: st.none() | cells for name, cells in CELLS.items()}), max_size=25).map(
    lambda rows: [*rows, ANCHOR]
)
DATE_FORMS = [
    "%Y-%m-%d %H:%M:%S",
    "%d/%m/%Y %H:%M:%S",
    "%m/%d/%Y %I:%M:%S %p",
    "%d.%m.%Y %H:%M:%S",
    "%b %d, %Y %H:%M:%S",
]
DATE_FORMS += ["%a, %d %B %Y %H:%M:%S GMT", "%Y%m%dT%H%M%SZ", "%Y-%m-%dT%H:%M:%S%z"]
DIALECTS = st.fixed_dictionaries(
    {
        "separator": st.sampled_from(",;\t|"),
        "encoding": st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
        "line_end": st.sampled_from(["\n", "\r\n", "\r"]),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        "marks": st.sampled_from([("", "."), (",", "."), (".", ","), ("\xa0", ","), ("'", "."), ("", ",")]),
        "symbol": st.sampled_from(["{}", "${}", "{} €", "{}%"]),
        "truth": st.sampled_from([("false", "true"), ("FALSE", "TRUE"), ("No", "Yes")]),
        "date": st.sampled_from(DATE_FORMS),
        "missing": st.sampled_from(["", "NA", "?"]),
        "padding": st.sampled_from(["", " "]),
        "title": st.booleans(),
        "empty_column": st.booleans(),
        "gzip": st.booleans(),
        "block": st.sampled_from([4096, 10**6]),
    }
)


def values_of(data, **options):
    table = read_table(data, Reading(**options), Expected(("amount",)))
    found = {}
    for field in infer_fields(table, list(table.columns), {}):
        cells = np.append(field.values.values, None)[field.values.codes] if field.kind == "category" else field.values
        found[field.name] = [None if blank else cell for cell, blank in zip(cells, field.missing, strict=True)]
    return found


def expected(rows):
    plain = {"key": str, "word": str, "moment": lambda moment: moment.replace(tzinfo=UTC).timestamp()}
    return {name: [None if row[name] is None else plain.get(name, float)(row[name]) for row in rows] for name in CELLS}


def written(name, value, dialect):
    if value is None:
        return "" if name in ("word", "key") else dialect["missing"]
    if name in ("amount", "count"):
        text = f"{value:,.2f}" if name == "amount" else f"{value:,}"
        return dialect["symbol"].format(text.translate(dict(zip(b",.", dialect["marks"], strict=True))))
    if name == "moment" and dialect["date"].endswith("%z"):
        value = value.replace(tzinfo=UTC).astimezone(timezone(timedelta(hours=5, minutes=30)))
    return (
        value.strftime(dialect["date"])
        if name == "moment"
        else dialect["truth"][value]
        if name == "flag"
        else str(value)
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("tables")


@settings(phases=[Phase.generate])  # shrinking a table takes a minute
@given(ROWS, DIALECTS)
def test_every_dialect_of_csv(folder, rows, dialect):
    rows = [ANCHOR, *rows * 8]
    stream, padding = io.StringIO(), dialect["padding"]
    writer = csv.writer(stream, delimiter=dialect["separator"], lineterminator="\r\n", quoting=dialect["quoting"])
    lines = [[*CELLS], *([written(name, row[name], dialect) for name in CELLS] for row in rows)]
    lines = [[padding + cell + padding for cell in line] + [""] * dialect["empty_column"] for line in lines]
    writer.writerows([["Report for May"], []] * dialect["title"] + lines + [[]])
    content = stream.getvalue().replace("\r\n", dialect["line_end"]).encode(dialect["encoding"])
    (folder / "table").write_bytes(gzip.compress(content) if dialect["gzip"] else content)
    with (
        mock.patch("foldwise.table.formats.BLOCK_BYTES", dialect["block"]),
        mock.patch("foldwise.table.formats.text.BLOCK_BYTES", dialect["block"]),
    ):
        assert values_of(folder / "table") == expected(rows)


def write_workbook(path, **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yy hh:mm", "strings_to_formulas": False}) as book:
        for name, lines in sheets.items():
            sheet = book.add_worksheet(name)
            for number, line in enumerate(lines):
                sheet.write_row(number, 1, line)


@given(ROWS, st.sampled_from(["parquet", "ipc", "ipc_stream", "ndjson", "json", "excel"]), st.booleans())
def test_every_other_format(folder, rows, form, is_gzipped):
    path = folder / "table"
    if form == "excel":
        lines = [[str(row[name]) if name == "key" and row[name] else row[name] for name in CELLS] for row in rows]
        write_workbook(path, empty=[], data=[["Report"], [], list(CELLS), *lines])
    elif form == "json":  # as Python writes it: with NaN, and with no key for other missing values
        objects = ({"amount": np.nan} | {name: cell for name, cell in row.items() if cell is not None} for row in rows)
        path.write_text("\n".join(json.dumps(row, default=str) for row in objects))
    else:
        getattr(pl.DataFrame(rows, infer_schema_length=None), f"write_{form}")(path)
    if is_gzipped:
        path.write_bytes(gzip.compress(path.read_bytes()))
    assert values_of(path) == expected(rows)


def test_a_glob_is_its_files_in_numeric_order(tmp_path):
    (tmp_path / "part10.csv").write_text("b;amount\nz;10\n")
    (tmp_path / "part9.csv").write_text("amount,b\n9,y\n")
    pl.DataFrame({"amount": [1], "b": ["x"]}).write_parquet(tmp_path / "part1.parquet")
    assert values_of(tmp_path / "part*") == {"amount": [1, 9, 10], "b": ["x", "y", "z"]}
    (tmp_path / "part11.csv").write_text("amount,c\n1,2\n")
    with pytest.raises(InputError, match=r"Only one of .* has the column 'b'"):
        read_table(tmp_path / "part*")
    with pytest.raises(InputError, match="No file matches"):
        read_table(tmp_path / "other*")


def test_sheets_are_chosen_by_their_columns_or_by_the_user(tmp_path):
    path = tmp_path / "book.xlsx"
    write_workbook(path, notes=[["who"], ["Ann"]], data=[["amount"], [1e-12], [1.234], [0.1234567890123]])
    assert values_of(path, decimal=",") == {"amount": [1e-12, 1.234, 0.1234567890123]}
    assert values_of(path, sheet="notes") == values_of(path, sheet=1) == {"who": ["Ann"]}
    with pytest.raises(InputError, match="Choose with --sheet"):
        read_table(path)
    with pytest.raises(InputError, match="no sheet 'other'"):
        values_of(path, sheet="other")


def test_a_long_parquet_file_comes_in_batches(tmp_path, monkeypatch):
    monkeypatch.setattr("foldwise.table.formats.columnar.BATCH_CELLS", 100)
    pl.DataFrame({"a": range(1000)}).write_parquet(tmp_path / "long", row_group_size=100)
    batches = list(read_batches(tmp_path / "long"))
    assert len(batches) > 5
    assert [cell for batch in batches for cell in batch.columns["a"]] == list(range(1000))


def zipped(content):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", content)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: b"a," * 100_001 + b"\n1\n", "100,002 columns, and the limit is 100,000"),
        (lambda: b"a,b\n1," + b"x" * 10_000_001, "a cell of over 10 MB, the limit, in line 2"),
        (lambda: b'a,b\n1,2\n3,4\n5,"' + b"x" * 25_000_000, "The row on line 4 .* is over 11 MB"),
        (lambda: gzip.compress(b"0,0\n" * 5_000_000), "expands to over"),
        (lambda: zipped(b" " * 20_000_000), "expands to over"),
        (lambda: zipped(b'<dimension ref="A1:XFD1048576"/>'), "reaches to cell XFD1048576"),
        (lambda: b"a,b\n" + b"1,2\n" * 2_500_000, "would need about 0.2 GB of memory, and the limit is 0.1"),
        (lambda: gzip.compress(b"a,b\n1,2\n")[:-9], "Cannot read"),
        (lambda: zipped(b"no workbook"), "as a workbook"),
        (lambda: b'{"a": 1}\n\n{"a": }\n', "Line 3 .* is not a JSON object"),
    ],
)
def test_input_past_a_limit_or_damaged_is_refused(tmp_path, monkeypatch, content, cause):
    monkeypatch.setenv(limits.MEMORY_VARIABLE, "0.1")
    monkeypatch.setattr(limits, "SUSPECT_BYTES", 10_000_000)
    monkeypatch.setattr("foldwise.table.formats.text.MAX_ROW_BYTES", 11_000_000)
    (tmp_path / "table").write_bytes(content())
    with pytest.raises(InputError, match=cause):
        read_table(tmp_path / "table")


def test_a_guessed_code_page_is_named_with_a_line_as_it_was_read(tmp_path, caplog):
    path = tmp_path / "towns.csv"
    path.write_bytes("town,x\nМосква,1\nКазань,2\n".encode("cp1251"))  # noqa: RUF001
    read_table(path, Reading(encoding="cp1251"))
    assert not caplog.text
    read_table(path, Reading())
    assert "is not Unicode, so it is read as" in caplog.text
    assert ",1'" in caplog.text
    assert "--encoding" in caplog.text
