from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from foldwise import InputError
from foldwise.table.schema import infer_kind, infer_schema, read_as
from foldwise.table.sources import read_table

FRAME = pl.DataFrame(
    {
        "size (cm)": [1.5, None, 3.0],
        "*": [1, 2, None],
        "member": [True, None, False],
        "colour": ["red", None, "NA"],
        "day": [date(2024, 1, 31), None, date(1960, 2, 1)],
        "moment": [datetime(2024, 1, 31, 5, 6, 7, tzinfo=UTC), None, datetime(2024, 2, 1, tzinfo=UTC)],
    }
)


def conformed(data):
    table = read_table(data)
    return infer_schema(table, None, (), {}).conform(table)


def test_every_source_gives_the_same_features(tmp_path):
    FRAME.write_csv(tmp_path / "table.csv")
    FRAME.write_parquet(tmp_path / "table.parquet")
    pandas = FRAME.to_arrow().to_pandas()
    pandas.to_csv(tmp_path / "indexed.csv")
    sources = [*tmp_path.iterdir(), FRAME.lazy(), FRAME.to_arrow(), pandas, pandas.astype(object)]
    sources += [pandas.convert_dtypes(), pandas.convert_dtypes(dtype_backend="pyarrow"), pandas.astype("category")]
    expected = conformed(FRAME)
    assert expected.row(0) == (1.5, 1.0, 1.0, "red", 1706659200.0, 1706677567.0)
    for source in sources:
        assert conformed(source).to_dict(as_series=False) == expected.to_dict(as_series=False)


def test_arrays_are_read_with_their_missing_values():
    expected = pl.DataFrame({"x0": [1.0, None], "x1": ["a", None]})
    assert_frame_equal(conformed(np.array([[1, "a"], [np.nan, None]], dtype=object)), expected)
    assert conformed(np.ma.masked_equal([[1, 2], [-9, 3]], -9))["x0"].to_list() == [1.0, None]
    assert conformed(pd.DataFrame([[1, 2]])).columns == ["0", "1"]


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (["1", " 2.5 ", "NA", "?", " ", "1e3"], "number"),
        (["TRUE", "false"], "number"),
        ([Decimal("1.50")], "number"),
        (["02134", "10001"], "category"),
        (["0", "1", "2", "3 or more"], "category"),
        (["2024-01-31", "2024-01-31 10:00", "2024-01-31T10:00:00.5+01:00", "NA"], "date"),
        (["NA", None], None),
        ([np.nan], None),
    ],
)
def test_kinds_are_inferred_from_values(values, kind):
    assert infer_kind(pl.Series(values)) == kind


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (["1,5", "2", "3,25"], "'1,5' in row 1"),
        (["950", "1,200.50"], "'1,200.50' in row 2"),
        (["$5", "$6"], "seems to hold numbers"),
        (["5%", "6 %"], "seems to hold numbers"),
        ([*map(str, range(3_000)), "oops"], "'oops' in row 3001"),
        (["01/02/2024", "03/04/2024"], "seems to hold dates"),
        ([[1], [2]], "holds List values"),
    ],
)
def test_numbers_and_dates_never_become_categories_silently(values, cause):
    with pytest.raises(InputError, match=cause):
        infer_kind(pl.Series(values))


def test_categories_match_by_value_whatever_type_the_batch_has():
    for batch in ([3, None], [3.0, np.nan], [" 3", ""], ["3.0", None]):
        assert read_as(pl.Series(batch), "category").to_list() == ["3", None]
    assert read_as(pl.Series([2**63 - 1]), "category").to_list() == ["9223372036854775807"]


@pytest.mark.parametrize(("values", "kind"), [(["red"], "number"), ([date(2024, 1, 1)], "number"), ([5], "date")])
def test_a_cell_of_another_kind_is_an_error(values, kind):
    with pytest.raises(InputError, match=f"in row 1, which is not a {kind}"):
        read_as(pl.Series(values), kind)
