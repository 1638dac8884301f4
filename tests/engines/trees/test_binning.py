import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from foldwise.engines.trees import binning
from foldwise.engines.trees.binning import bin_table


def one_column(values, categorical=False, **options):
    table = bin_table(np.asarray(values)[:, None], np.array([categorical]), **options)
    return table.bins.edges[0, : table.bins.counts[0] - 1], table.columns[0, : len(values)]


@given(
    st.sampled_from([np.float32, np.float64]).flatmap(lambda dtype: arrays(dtype, st.integers(1, 600))),
    st.integers(2, 255),
)
def test_bins_equal_a_search_of_the_edges(values, max_bins):
    edges, bins = one_column(values, max_bins=max_bins)
    assert len(edges) < max_bins
    assert (edges[1:] > edges[:-1]).all()
    np.testing.assert_array_equal(bins, np.where(np.isnan(values), 0, 1 + np.searchsorted(edges, values)))
    assert len(set(bins) - {0}) == min(len(np.unique(values[~np.isnan(values)])), len(edges) + 1)


@pytest.mark.parametrize("rows", [255, 256, 257, 3000])
@pytest.mark.parametrize("order", "CF")
def test_many_distinct_values_fill_the_bins_evenly(rows, order):
    features = np.asarray(np.random.default_rng(rows).lognormal(size=(rows, 3)), order=order)
    table = bin_table(features, np.zeros(3, bool))
    for column in range(3):
        bins = table.columns[column, :rows]
        np.testing.assert_array_equal(bins, 1 + np.searchsorted(table.bins.edges[column], features[:, column]))
        assert np.ptp(np.bincount(bins)[1:]) <= 1
        assert bins.max() == 255


@pytest.mark.parametrize(
    ("values", "edge"),
    [
        ([20180130.0, 20180131.0], 20180130.5),
        ([1e60, 3e60], 2e60),
        ([1.0, np.nextafter(1, 2)], 1.0),
        ([1.6e308, 1.7e308], 1.65e308),
    ],
)
def test_close_and_huge_values_split_at_their_midpoint(values, edge):
    edges, bins = one_column(values)
    assert edges[0] == pytest.approx(edge, rel=1e-15)
    assert bins.tolist() == [1, 2]


def test_a_dominant_value_leaves_the_other_bins_to_the_rest():
    values = np.r_[np.zeros(9000), np.random.default_rng(0).random(1000)]
    assert one_column(values)[1].max() == 255


def test_a_value_that_the_sample_missed_keeps_its_own_bin(monkeypatch):
    monkeypatch.setattr(binning, "_SAMPLE_ROWS", 50)
    values = np.arange(5000) % 2.0
    values[[77, 4000]] = 7, np.nan
    edges, bins = one_column(values)
    assert edges.tolist() == [0.5, 4]
    assert bins[[0, 1, 77, 4000]].tolist() == [1, 2, 3, 0]
    assert one_column(values, categorical=True)[1][77] == 3


@pytest.mark.parametrize("sample", [50, 10_000])
def test_validation_rows_move_no_edge(monkeypatch, sample):
    monkeypatch.setattr(binning, "_SAMPLE_ROWS", sample)
    values, is_validation = np.r_[np.arange(1000) % 3, 0.75, 99.0], np.arange(1002) >= 1000
    edges, bins = one_column(values, is_validation=is_validation)
    assert edges.tolist() == [0.5, 1.5]
    assert bins[-2:].tolist() == [2, 3]


def test_rare_levels_beyond_the_limit_count_as_missing():
    assert one_column([5.0, 5, 5, -1, -1, 9, np.nan], categorical=True, max_bins=2)[1].tolist() == [2, 2, 2, 1, 1, 0, 0]
