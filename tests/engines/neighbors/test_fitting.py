import numpy as np
import pytest

from foldwise.engines.neighbors.fitting import IndexSettings, approximate, fit_many, prototypes
from foldwise.models.neighbors.index import NeighborIndex


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    rows = random.normal(size=(21_000, 8)) @ random.normal(size=(8, 24)) + random.normal(size=(21_000, 24))
    return rows[:20_000], rows[20_000:]


@pytest.mark.parametrize("metric", [{}, {"power": 1.0}, {"is_cosine": True}])
@pytest.mark.parametrize("recall", [0.7, 0.95])
def test_new_queries_get_the_recall_that_was_measured(table, metric, recall):
    rows, queries = table
    exact = NeighborIndex(rows, **metric)
    index = approximate(exact, 10, recall, 0, 2)
    found, y = index.search(queries, 10)[1], exact.search(queries, 10)[1]
    measured = (found[:, :, None] == y[:, None]).any(axis=1).mean()
    assert measured >= recall
    assert measured == pytest.approx(index.clusters.recall, abs=0.03)
    assert index.clusters.probes < len(index.clusters.centres) / 3


def test_an_approximate_answer_depends_on_neither_threads_nor_batch(table):
    rows, queries = table
    one, two = (approximate(NeighborIndex(rows), 5, 0.8, 0, threads) for threads in (1, 2))
    np.testing.assert_array_equal(one.search(queries[:7], 5), np.array(two.search(queries, 5, 2))[:, :7])


def test_more_neighbors_than_the_probed_clusters_hold_are_still_found(table):
    rows, queries = table
    found = approximate(NeighborIndex(rows), 1, 0.5, 0, 1).search(queries[:3], 5000)[1]
    np.testing.assert_array_equal(found, NeighborIndex(rows).search(queries[:3], 5000)[1])


def test_prototypes_keep_a_rare_class_whole(table):
    rows = table[0]
    codes = (rows[:, 0] > 0).astype(np.uint8)
    codes[:7] = 2
    index, kept = prototypes(NeighborIndex(rows), codes, 3, 300, 5, 0, 1)
    np.testing.assert_array_equal(index.rows[kept == 2], rows[:7])
    assert 280 <= len(kept) <= 300
    assert (kept[index.search(table[1], 1)[1][:, 0]] == (table[1][:, 0] > 0)).mean() > 0.8


def test_prototypes_of_duplicates_can_still_fill_a_vote():
    codes = np.arange(1000) % 2
    index, kept = prototypes(NeighborIndex(codes[:, None] * 1.0), codes, 2, 50, 5, 0, 1)
    assert np.bincount(kept).tolist() == [5, 5]
    np.testing.assert_allclose(index.rows[:, 0], kept)


def test_equal_settings_share_an_index(table):
    rows, plain = table[0][:500], IndexSettings("minkowski")
    settings = [plain, IndexSettings("cosine"), IndexSettings("minkowski"), plain._replace(prototypes=50)]
    (first, y), (cosine, _), (again, _), (reduced, means) = fit_many(rows, rows[:, 0], 0, settings, 1)
    assert first is again
    assert cosine.is_cosine and not first.is_cosine
    assert len(y) == 500 and len(means) == len(reduced.rows) <= 50
