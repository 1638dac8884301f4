"""Rows as dicts against the readers of columns, which are the oracle."""

from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from foldwise import InputError
from foldwise.table import scalars
from foldwise.table.cells import CellError
from foldwise.table.fields import Column, inputs_of, read_fields, spelled
from foldwise.table.inputs import Coded
from foldwise.table.options import Reading
from foldwise.table.schema import Schema
from foldwise.table.sources import read_table
from foldwise.table.values import MISSING_MARKERS

MOMENTS = st.datetimes(datetime(900, 1, 1), datetime(3100, 1, 1))
ZONES = st.sampled_from([UTC, timezone(timedelta(hours=5, minutes=30)), timezone(timedelta(hours=-8))])
FORMS = ["%Y-%m-%d", "%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%S.%fZ", "%Y-%m-%dT%H:%M:%S-03:30", "%d/%m/%Y", "%m/%d/%Y %H:%M"]
FORMS += ["%d.%m.%Y", "%m-%d-%YT%H:%M:%S", "%d %b %Y", "%Y%m%d", "%d/%m/%y"]
WORDS = st.sampled_from([*sorted(MISSING_MARKERS), "True", "FALSE", "Yes", "n", "1", "0.0", "3.00", "inf", "e\u0301"])
PADDED = st.tuples(st.sampled_from(["", "", " ", "\t", "\xa0", "\x1c"]), WORDS, st.sampled_from(["", " ", "\r\n"]))
ANY_STRING = st.one_of(PADDED.map("".join), st.text(max_size=5))
STRINGS = {
    "number": st.one_of(
        st.floats().map(repr),
        st.from_regex(r" ?[-+$(]?[0-9]{1,4}([.,][0-9]{1,4}){0,2}(e-?[0-9]{1,3})?[ %)]?", fullmatch=True),
        ANY_STRING,
    ),
    "date": st.one_of(
        st.builds(datetime.strftime, MOMENTS, st.sampled_from(FORMS)),
        st.from_regex(r"[0-3]?[0-9][-/.][0-3]?[0-9][-/.]20[0-9]{2}( [0-2][0-9]:[0-6][0-9])?", fullmatch=True),
        ANY_STRING,
    ),
}
TYPED = [
    st.floats(),
    st.floats(-1e3, 1e3).map(lambda value: round(value, 2)),
    st.integers(-(2**63), 2**63 - 1),
    st.integers(-2, 2).map(float),
    st.booleans(),
    st.decimals(-(10**6), 10**6, places=3),
    MOMENTS,
    MOMENTS.map(datetime.date),
    st.builds(lambda moment, zone: moment.replace(tzinfo=zone).astimezone(UTC), MOMENTS, ZONES),
]
KINDS = [("number", "."), ("number", ","), ("number", None), ("date", "dmy"), ("date", "mdy"), ("date", None)]
KINDS += [("boolean", None), ("category", None), ("text", None)]


def listed(inputs):
    def cells(coded: Coded):
        return [None if code < 0 else coded.values[code] for code in coded.codes]

    texts = [(cells(text.words), text.starts.tolist()) for text in inputs.texts]
    return [inputs.numbers, inputs.dates, inputs.absolute, [*map(cells, inputs.categories)], texts]


def as_rows(schema, rows):
    reader = schema.row_reader
    cells = reader.cells(rows)
    try:
        values = reader.values(cells)
    except scalars.Unusual:
        values = reader.unusual_values(cells, Reading())
    return listed(reader.inputs(values))


def as_table(schema, data):
    table = read_table(data, expected=schema.expected())
    return listed(inputs_of(read_fields(table, spelled(table, schema.columns)), table.height))


def outcome(read, *arguments):
    try:
        return read(*arguments)
    except InputError:
        return "refused"


@pytest.mark.parametrize(("kind", "spelling"), KINDS)
@settings(max_examples=15)
@given(data=st.data())
def test_every_spelling_reads_as_it_does_in_a_table(kind, spelling, data):
    schema, height = (
        Schema((Column("a", kind, spelling), Column("b", kind, data.draw(st.sampled_from([spelling, None])))), ()),
        data.draw(st.integers(1, 2)),
    )
    sorts = st.sampled_from([STRINGS.get(kind, ANY_STRING)] * len(TYPED) + TYPED)
    columns = {
        name: data.draw(st.lists(st.none() | data.draw(sorts), min_size=height, max_size=height)) for name in "ab"
    }
    frame = pl.DataFrame(columns)
    np.testing.assert_equal(outcome(as_rows, schema, frame.to_dicts()), outcome(as_table, schema, frame))


@pytest.mark.parametrize(("kind", "spelling"), KINDS)
@settings(max_examples=2)
@given(data=st.data())
def test_each_shortcut_agrees_with_the_reader_of_its_column(kind, spelling, data):
    schema = Schema((Column("a", kind, spelling),), ())
    (read,) = schema.row_reader.readers
    usual = []
    for cell in data.draw(st.lists(STRINGS.get(kind, ANY_STRING), min_size=40, max_size=40)):
        try:
            read(cell)
        except scalars.Unusual:
            continue
        usual.append({"a": cell})
    usual.append({"a": ""})
    np.testing.assert_equal(as_rows(schema, usual), as_table(schema, pl.DataFrame(usual)))


def test_the_values_of_pandas_and_numpy_need_no_table():
    frame = pd.DataFrame(
        {
            "number": np.array([0.1, np.nan], np.float32),
            "boolean": pd.array([True, None], "boolean"),
            "date": pd.to_datetime(["1960-02-29 23:59:59.123456", None]).tz_localize("Asia/Tokyo"),
            "category": pd.array([3, None], "Int64"),
            "text": ["Some words", np.nan],
        }
    )
    schema = Schema(tuple(Column(kind, kind) for kind in frame), ())
    reader = schema.row_reader
    for rows in (frame.to_dict("records"), [{name: frame[name][row] for name in frame} for row in (0, 1)]):
        np.testing.assert_equal(listed(reader.inputs(reader.values(reader.cells(rows)))), as_table(schema, frame))


def test_a_number_keeps_its_value_beside_strings_with_another_decimal_mark():
    schema = Schema((Column("a", "number"),), ())
    cells = [1.234, "1.234,5", Decimal("2.500"), "2,5", True]
    assert as_rows(schema, [{"a": cell} for cell in cells])[0].tolist() == [[1.234, 1234.5, 2.5, 2.5, 1]]


def test_names_match_as_in_a_table_and_other_keys_are_ignored():
    schema = Schema((Column("Unit price", "number"), Column("0", "date")), ())
    numbers, dates, *_ = as_rows(schema, [{"unit_price": 2, 0: date(1970, 1, 2), "other": [1]}])
    assert (numbers.tolist(), dates.tolist()) == ([[2]], [[86_400]])


@pytest.mark.parametrize(
    ("row", "column", "cause"),
    [
        ({"a": "many", "b": "x"}, "a", "'many' in row 2 of the input, which is not a number"),
        ({"a": 1}, "b", "no column 'b' in row 2"),
        ({"a": 1, "b": ["x"]}, "b", "has a list in row 2"),
        ({"a": 1, "b": "\ud800"}, "b", "not valid Unicode"),
        ({"a": 1, "b": "x" * 10_000_001}, "b", "over 10 MB"),
        ([1, "x"], None, "a list in row 2"),
    ],
)
def test_a_mistake_has_its_row_and_column(row, column, cause):
    with pytest.raises(CellError, match=cause) as caught:
        as_rows(Schema((Column("a", "number"), Column("b", "category")), ()), [{"a": 1, "b": "x"}, row])
    assert (caught.value.row, caught.value.column) == (1, column)


def test_dicts_are_tables_too():
    for data in ({"a": [1, 2], "b": np.array(["x", "y"])}, [{"a": 1, "b": "x"}, {"b": "y", "a": 2}]):
        assert {name: cells.to_list() for name, cells in read_table(data).columns.items()} == {
            "a": [1, 2],
            "b": ["x", "y"],
        }
    with pytest.raises(InputError, match="from 1 to 2 values"):
        read_table({"a": [1, 2], "b": [1]})
