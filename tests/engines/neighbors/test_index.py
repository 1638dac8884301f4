import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import cosine_distances

from foldwise import InputError
from foldwise.engines.neighbors.indexes import PairwiseIndex, SparseIndex
from foldwise.models.neighbors import ivf, kd_tree
from foldwise.models.neighbors.brute_force import BruteForce
from foldwise.models.neighbors.index import Clusters, NeighborIndex
from foldwise.runtime.kernels import as_input

TABLES = {
    "normal": lambda random, shape: random.normal(size=shape),
    "ties": lambda random, shape: random.integers(3, size=shape).astype(float),
    "offset": lambda random, shape: random.normal(size=shape) + 1e9,
    "outliers": lambda random, shape: random.standard_cauchy(size=shape) ** 3,
    "one wide column": lambda random, shape: random.normal(size=shape) * np.append(1e6, np.ones(shape[1] - 1)),
    "mostly zero rows": lambda random, shape: random.normal(size=shape) * (random.random((shape[0], 1)) < 0.3),
    "constant": lambda random, shape: np.ones(shape),
    "sorted": lambda random, shape: np.sort(random.normal(size=shape), axis=0),
    "tiny": lambda random, shape: random.normal(size=shape) * 1e-30,
}


def naive(rows, queries, count, power):
    gaps = np.abs(queries[:, None].astype(float) - rows)
    reduced = gaps.max(axis=2) if power == np.inf else np.cumsum(gaps**power, axis=2)[:, :, -1]
    nearest = np.argsort(reduced, axis=1, kind="stable")[:, :count]
    return np.take_along_axis(reduced, nearest, axis=1), nearest


def draw(kind, rows, columns, queries=20, seed=0):
    table = TABLES[kind](np.random.default_rng(seed), (rows + queries, columns))
    return as_input(table[:rows]), as_input(np.vstack([table[rows:], table[:3]]))


@pytest.mark.parametrize("kind", TABLES)
@pytest.mark.parametrize("power", [1.0, 2.0, np.inf])
@pytest.mark.parametrize(("columns", "count"), [(1, 1), (3, 7), (9, 60), (40, 5)])
def test_search_gives_the_naive_answer(kind, power, columns, count):
    rows, queries = draw(kind, 1500, columns)
    reduced, nearest = naive(rows, queries, count, power)
    distances, found = NeighborIndex(rows, power).search(queries, count)
    np.testing.assert_array_equal(found, nearest)
    np.testing.assert_allclose(distances, reduced if power == np.inf else reduced ** (1 / power), rtol=1e-15)


@given(
    st.sampled_from(list(TABLES)),
    st.sampled_from([1, 15, 16, 17, 48, 49, 65, 530]),
    st.sampled_from([1, 2, 7, 8, 9, 16, 17, 33]),
    st.integers(1, 13),
    st.sampled_from([1.0, 2.0]),
    st.sampled_from([np.float32, np.float64]),
    st.floats(0, 1),
)
def test_the_tree_and_the_certain_answers_of_the_ivf_have_the_same_bits(
    kind, size, columns, asked, power, dtype, share
):
    rows, queries = draw(kind, size, columns, asked)
    rows, count = as_input(rows, dtype), max(1, int(share * size))
    expected = naive(rows, queries, count, power)
    *scanned, certain = ivf.search(ivf.build_lists(rows, power, None, 1, 1), rows, queries, count, None, 1)
    descended = kd_tree.search(kd_tree.build(rows, 1), power, queries, count, 1)[:2]
    for y, by_scan, by_tree in zip(expected, scanned, descended, strict=True):
        np.testing.assert_array_equal(by_tree, y)
        np.testing.assert_array_equal(by_scan[certain], y[certain])


@pytest.mark.parametrize("power", [1.0, 2.0])
@pytest.mark.parametrize("kind", ["normal", "offset", "tiny", "ties"])
def test_the_ivf_is_certain_on_ordinary_tables(kind, power):
    rows, queries = draw(kind, 3000, 30)
    assert ivf.search(ivf.build_lists(rows, power, None, 1, 1), rows, queries, 5, None, 1)[2].mean() > 0.9


@pytest.mark.parametrize("kind", TABLES)
@pytest.mark.parametrize(("size", "columns", "count"), [(2100, 6, 50), (60, 700, 3)])
def test_brute_force_and_a_measuring_function_give_the_naive_answer(kind, size, columns, count):
    rows, queries = draw(kind, size, columns)
    expected = naive(rows, queries, count, 2)
    np.testing.assert_array_equal(BruteForce(rows, 2.0).search(queries, count, 2), expected)
    measured = PairwiseIndex(rows, measure=lambda asked, kept: cdist(asked, kept, "chebyshev"))
    np.testing.assert_array_equal(measured.search(queries, count), naive(rows, queries, count, np.inf))
    rows, queries = (part * (np.random.default_rng(0).random(part.shape) < 0.4) for part in (rows, queries))
    for power in (1, 2):
        found = SparseIndex(csr_array(rows), power).search(csr_array(queries), count, 2)[1]
        np.testing.assert_array_equal(found, naive(rows, queries, count, power)[1])


def test_very_wide_rows_need_no_tree_and_may_outgrow_float32():
    rows, queries = (part.copy() for part in draw("normal", 150, 2048, 2))
    rows[1], queries[0] = rows[1] * 1e60, rows[1] * 0.9e60
    index = NeighborIndex(rows)
    np.testing.assert_array_equal(index.search(queries, 4)[1], naive(rows, queries, 4, 2)[1])
    assert "tree" not in index._built


def test_a_crowd_of_duplicates_is_not_searched_row_by_row():
    rows, queries = draw("ties", 50_000, 2)
    assert kd_tree.search(kd_tree.build(rows, 1), 2.0, queries, 5, 1)[2] < 500 * len(queries)


@pytest.mark.parametrize("power", [0.5, 1.5, 3.0])
def test_other_powers(power):
    rows, queries = draw("normal", 700, 5)
    distances = NeighborIndex(rows, power).search(queries, 4)[0]
    np.testing.assert_allclose(distances, np.sort(cdist(queries, rows, "minkowski", p=power))[:, :4], rtol=1e-8)


@pytest.mark.parametrize("kind", ["normal", "mostly zero rows"])
@pytest.mark.parametrize("columns", [2, 20])
def test_cosine_puts_rows_of_zeros_at_distance_one(kind, columns):
    rows, queries = draw(kind, 100, columns)
    queries = np.vstack([queries, np.zeros(columns)])
    distances, found = NeighborIndex(rows * 1e-200, is_cosine=True).search(queries, 90)
    expected = cosine_distances(queries, rows)
    np.testing.assert_allclose(distances, np.sort(expected)[:, :90], atol=1e-12)
    np.testing.assert_allclose(distances, np.take_along_axis(expected, found, axis=1), atol=1e-12)


@pytest.mark.parametrize("columns", [3, 8, 30])
def test_neither_threads_nor_the_batch_nor_pickling_change_a_bit(columns):
    rows, queries = draw("normal", 45_000, columns, 900)
    index = NeighborIndex(rows)
    alone = index.search(queries, 3)
    np.testing.assert_array_equal(NeighborIndex(rows).search(queries, 3, threads=3), alone)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(index)).search(queries[:2], 3), np.array(alone)[:, :2])
    np.testing.assert_array_equal(alone[1][:10], naive(rows, queries[:10], 3, 2)[1])


@pytest.mark.parametrize("columns", [2, 20])
def test_distances_that_overflow_are_refused(columns):
    rows, queries = draw("normal", 200, columns)
    with pytest.raises(InputError, match="too large"):
        NeighborIndex(rows * 1e200).search(queries, 2)


def test_a_broken_record_is_refused():
    rows, labels = np.zeros((4, 8)), np.zeros(4, np.uint16)
    for make in (
        lambda: NeighborIndex(rows.astype(int)),
        lambda: NeighborIndex(rows, 0.0),
        lambda: Clusters(rows, labels + 4, 1, 1.0),
        lambda: NeighborIndex(rows, clusters=Clusters(rows, labels[:3], 1, 1.0)),
    ):
        with pytest.raises(ValueError, match="wrong"):
            make()
