from datetime import UTC, date, datetime, time
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

from foldwise import InputError
from foldwise.table.fields import Column, infer_fields, read_fields, spelled
from foldwise.table.inputs import Coded, Words
from foldwise.table.options import Reading
from foldwise.table.sources import read_table

FRAME = pl.DataFrame(
    {
        "size (cm)": [1.5, None, 3.0],
        "*": [1, 2, None],
        "member": [True, None, False],
        "colour": ["red", None, "NA"],
        "key": [2**62 + 1, None, 2**62],
        "day": [date(2024, 1, 31), None, date(1960, 2, 1)],
        "moment": [datetime(2024, 1, 31, 5, 6, 7, tzinfo=UTC), None, datetime(2024, 2, 1, tzinfo=UTC)],
    }
)


def plain(field):
    cells = np.append(field.values.values, None)[field.values.codes] if field.kind == "category" else field.values
    return [None if blank else cell for cell, blank in zip(cells, field.missing, strict=True)]


def inferred(data, **options):
    table = read_table(data, Reading(**options))
    return {field.name: (field.kind, plain(field)) for field in infer_fields(table, list(table.columns), {})}


def one(values, name="x"):
    return inferred(pl.DataFrame({name: values}))[name]


def test_every_source_gives_the_same_features(tmp_path):
    FRAME.write_csv(tmp_path / "table.csv")
    FRAME.write_parquet(tmp_path / "table.parquet")
    pandas = FRAME.to_arrow().to_pandas(integer_object_nulls=True)
    pandas.to_csv(tmp_path / "pandas.csv", index=False)
    sources = [*tmp_path.iterdir(), FRAME.lazy(), FRAME.to_arrow(), pandas, pandas.astype(object)]
    nullable = pandas.convert_dtypes().assign(key=pd.array(FRAME["key"].to_list(), "Int64"))
    sources += [nullable, nullable.astype("category"), FRAME.to_arrow().to_pandas(types_mapper=pd.ArrowDtype)]
    expected = inferred(FRAME)
    assert [cells[0] for _, cells in expected.values()] == [1.5, 1, 1, "red", str(2**62 + 1), 1706659200, 1706677567]
    for source in sources:
        assert inferred(source) == expected


def test_arrays_are_read_with_their_missing_values():
    mixed = np.array([[1, "a", 1], [np.nan, None, "b"]], dtype=object)
    assert [cells for _, cells in inferred(mixed).values()] == [[1, None], ["a", None], ["1", "b"]]
    assert inferred(np.ma.masked_equal([[1, 2], [-9, 3]], -9))["x0"][1] == [1, None]
    assert list(inferred(pd.DataFrame([[1, 2]]))) == ["0", "1"]


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (["TRUE", "false", "NA"], "boolean"),
        (["yes", "no", "unknown"], "category"),
        ([Decimal("1.50")], "number"),
        (["02134", "10001"], "category"),
        (["0", "1", "2", "3 or more"], "category"),
        ([*map(str, range(100)), "V57", "E88", "V10"], "identifier"),
        (["1.2.10", "1.3.11"], "category"),
        (["None", None], "category"),
        ([f"{number}-X" for number in range(30)], "identifier"),
        ([f"Mr. John Smith {number}" for number in range(30)], "text"),
        ([f"Customer No. {number % 30}" for number in range(300)], "category"),
        ([f"今日はとても良い天気です{number}" for number in range(30)], "text"),
        (list(range(20240101, 20240131)), "date"),
        (list(range(20240101, 20240141)), "number"),
    ],
)
def test_kinds_are_inferred_from_values(values, kind):
    assert one(values)[0] == kind


@pytest.mark.parametrize(
    ("values", "numbers"),
    [
        (["1", " 2.5 ", "NA", "?", " ", "1e3", "#DIV/0!", "-inf"], [1, 2.5, None, None, None, 1000, None, -np.inf]),
        (["$1,200.50", "(3)", "-$4", "5-", "\u22126", "USD 7", "12,34,567"], [1200.5, -3, -4, -5, -6, 7, 1234567]),
        (["1.234,5", "1.000", "2 000 €", "0,5%"], [1234.5, 1000, 2000, 0.5]),
        (["1,234", "2,000", "3,500", "12", "950", "7"], [1234, 2000, 3500, 12, 950, 7]),
        (["1.234", "2"], [1.234, 2]),
        (["08:30", "1:15 PM", "12:00 am"], [8.5, 13.25, 0]),
        ([time(8, 30)], [8.5]),
    ],
)
def test_numbers_as_people_write_them(values, numbers):
    assert one(values) == ("number", numbers)


@pytest.mark.parametrize(
    "text",
    [
        *("2024-01-31", "2024/1/31", "31/1/24", "1/31/2024", "31.01.2024", "31-Jan-24", "31JAN2024", "2024年1月31日"),
        *("January 31st, 2024", "Wed, 31 Jan 2024 00:00:00 GMT", "2024-01-31T05:30+05:30", "1/31/2024 12:00 AM"),
    ],
)
def test_dates_as_people_write_them(text):
    assert one([text, "NA"]) == ("date", [1706659200, None])


def test_counts_of_seconds_or_days_are_dates_only_under_such_a_name():
    assert one([1706659200_000], "created_at") == one([1706659200], "timestamp") == ("date", [1706659200])
    assert one([45322], "date") == one([20240131.0], "date") == ("date", [1706659200])
    assert one([1706659200], "revenue")[0] == one([45322], "revenue")[0] == "number"


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (["1,234", "5"], "'1,234' in row 1 .* two readings.*--decimal"),
        (["1,5", "2,5", "3.5"], "'3.5' in row 3 .* spelled another way"),
        ([*map(str, range(3_000)), "oops"], "'oops' in row 3001"),
        (["01/01/2024", "03/04/2024"], "'03/04/2024' in row 2 .* two readings.*--date-order"),
        (["13/01/2024", "14/01/2024", "01/15/2024"], "row 3 .* spelled another way"),
        (["2024-01-31", "2024-02-31"], "'2024-02-31' in row 2 .* seems to hold dates"),
        ([[1], [2]], "holds List values"),
    ],
)
def test_a_doubtful_cell_is_named(values, cause):
    with pytest.raises(InputError, match=cause):
        one(values)


def test_other_columns_and_options_settle_a_spelling(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("a;b;start;end\n1.234;0,5;01/02/2024;01/13/2024\n")
    assert [inferred(path)[name][1] for name in ("a", "start")] == [[1234], [1704153600]]
    path.write_text('note;a;start\n"two\nlines";1;\n;1.234;01/02/2024\n')
    with pytest.raises(InputError, match=r"'1\.234' in line 4"):
        inferred(path, date_order="dmy")
    found = inferred(path, decimal=".", date_order="dmy")
    assert (found["a"][1][1], found["start"][1][1]) == (1.234, 1706745600)


def test_the_fitted_spelling_settles_a_batch_of_one_row():
    columns = [Column("a", "number", ","), Column("start", "date", "mdy"), Column("end", "date", "dmy")]
    table = read_table(pl.DataFrame({"a": ["1.234"], "start": ["01/02/2024"], "end": ["31/01/2024"]}))
    assert [plain(field) for field in read_fields(table, spelled(table, columns))] == [
        [1234],
        [1704153600],
        [1706659200],
    ]


def later(values, kind):
    return plain(read_fields(read_table(pl.DataFrame({"x": values})), [Column("x", kind)])[0])


def test_categories_match_by_value_whatever_type_the_batch_has():
    for batch in ([3, None], [3.0, np.nan], [" 3", ""], ["3.0", None]):
        assert later(batch, "category") == ["3", None]
    assert later([2**63 - 1], "category") == ["9223372036854775807"]


@pytest.mark.parametrize(("values", "kind"), [(["red"], "number"), ([date(2024, 1, 1)], "number"), ([5], "date")])
def test_a_cell_of_another_kind_is_an_error(values, kind):
    with pytest.raises(InputError, match=f"in row 1 of the table, which is not a {kind}"):
        later(values, kind)


@pytest.mark.parametrize("first", ["5", "500", "500000", "500000000"])
@pytest.mark.parametrize("zone", ["", "Z", "+00:00"])
def test_fractions_of_a_second_may_change_their_width(first, zone):
    fractions = [first] * 100 + ["25", "125", "062500"]
    cells = [f"1970-01-02T00:00:01.{fraction}{zone}" for fraction in fractions]
    assert one(cells) == ("date", [86_401 + float(f"0.{fraction}") for fraction in fractions])


def test_the_head_of_a_column_does_not_hide_the_rest():
    assert one([None] * 30 + ["red", "blue"])[0] == "category"
    assert one(["1.5"] * 30 + ["NA", "$2"]) == ("number", [1.5] * 30 + [None, 2])
    assert one([1.5, np.inf, -np.inf, np.nan]) == ("number", [1.5, np.inf, -np.inf, None])


def test_ascii_texts_have_the_words_that_others_have():
    texts = [f"A{chr(code)}b_2 " for code in range(128)]
    plain, accented = Words.split(texts), Words.split(text + "é" for text in texts)
    assert [word for word in accented.words.values[accented.words.codes] if word != "é"] == list(
        plain.words.values[plain.words.codes]
    )


def test_pruning_keeps_every_cell():
    coded = Coded.of([None, *map(str, range(1_000))]).take(np.array([700, 0, 5, 700]))
    pruned = coded.pruned()
    assert (pruned.values.tolist(), pruned.codes.tolist()) == (["4", "699"], [1, -1, 0, 1])


@pytest.mark.parametrize(
    ("values", "kind", "read"),
    [
        (["NA", "0.125", " n/a", "1.234"], "number", [None, 0.125, None, 1.234]),
        (["NA", "0,125", "1,234", "1.234,5"], "number", [None, 0.125, 1.234, 1234.5]),
        (["NA", "007", "12"], "category", ["NA", "007", "12"]),
        (["None", "Unknown", "NaN"], "category", ["None", "Unknown", "NaN"]),
        (["NaN", None, "nan"], "number", [None, None, None]),
    ],
)
def test_missing_markers_among_plain_numbers(values, kind, read):
    assert one(values) == (kind, read)


@pytest.mark.parametrize("dtype", [object, "string[python]", "string[pyarrow]"])
def test_every_kind_of_pandas_string(dtype):
    frame = pd.DataFrame({"x": pd.Series(["red", None, "blue", "red"], dtype=dtype)})
    assert inferred(frame[1:])["x"] == ("category", [None, "blue", "red"])
