import numpy as np
import polars as pl

from foldwise.features import MAX_LEVELS, CodeEncoder


def test_levels_come_from_training_rows_and_unknown_ones_are_missing():
    encoder = CodeEncoder.fit(pl.DataFrame({"count": ["b", "a", "b", None], "size": [1.0, 2.0, 3.0, 4.0]}))
    later = pl.DataFrame({"count": ["a", "new", None, "b"], "size": [None, np.inf, 1e60, 0.5]})
    np.testing.assert_array_equal(encoder.encode(later), [[1, np.nan], [np.nan, np.inf], [np.nan, 1e60], [0, 0.5]])
    assert encoder.categorical.tolist() == [True, False]
    assert encoder.unseen(later)["count"].to_list() == ["new"]


def test_a_crowded_category_keeps_its_frequent_levels_and_no_free_text():
    frequent = [f"code {number}" for number in range(300) for _ in range(5 + (number == 299))]
    sentences = [f"review {number}" for number in range(len(frequent))]
    features = pl.DataFrame({"code": frequent, "text": sentences})
    encoder = CodeEncoder.fit(features)
    codes, text = encoder.levels
    assert (len(codes.values), codes.values[0], text.values) == (MAX_LEVELS, "code 299", ())
    assert np.isnan(encoder.encode(features)[:, 1]).all()
    assert encoder.unseen(features) == {}
