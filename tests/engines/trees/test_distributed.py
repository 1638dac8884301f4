"""A table in parts gives the model of the whole table. Threads stand in for the machines."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import reduce
from itertools import pairwise

import numpy as np
import pytest

from foldwise.engines.trees.binning import apply_bins, bin_table
from foldwise.engines.trees.boosting import BoostingProblem, BoostingSettings, boost, losses, workspace
from foldwise.engines.trees.boosting.distributed import best_constant, boost_part
from foldwise.models.trees.boosted import BoostingLoss
from foldwise.store.records import as_tree


class ThreadCommunicator:
    def __init__(self, rank, values_by_rank, barrier):
        self.rank, self._values_by_rank, self._barrier = rank, values_by_rank, barrier
        self.size = len(values_by_rank)

    def all_reduce(self, values):
        self._values_by_rank[self.rank] = values
        self._barrier.wait()
        total = reduce(np.add, self._values_by_rank)
        self._barrier.wait()
        return total


def in_parts(function, cuts):
    """`function(rows, network)` for each part."""
    parts = [slice(*ends) for ends in pairwise(cuts)]
    values_by_rank, barrier = [None] * len(parts), threading.Barrier(len(parts), timeout=300)

    def run(rank):
        try:
            return function(parts[rank], ThreadCommunicator(rank, values_by_rank, barrier))
        except threading.BrokenBarrierError:
            return None
        except BaseException:
            barrier.abort()
            raise

    with ThreadPoolExecutor(len(parts)) as pool:
        return list(pool.map(run, range(len(parts))))


def make(rows, loss, weighted):
    """Sorted by a strong column, so that parts disagree on the smaller child, and often have no row of a node."""
    random = np.random.default_rng(rows)
    features = random.normal(size=(rows, 11))
    features[:, 0].sort()
    features[:, 1] = random.integers(9, size=rows)
    signal = features[:, 0] + features[:, 1] % 3 + features[:, 2] * features[:, 3] + random.normal(size=rows)
    features[random.random(rows) < 0.1, 2] = np.nan
    if loss.classes:
        y = np.searchsorted(np.linspace(0, 2, loss.classes - 1), signal)
    else:
        y = np.exp(signal / 3) if loss.name in ("poisson", "gamma") else signal
    return features, y, random.exponential(size=rows) if weighted else None


def saved(record):
    return as_tree(record, lambda array: array.tobytes())


def assert_same_model(loss, settings, cuts, weighted=False, threads=1):
    features, y, weight = make(cuts[-1], loss, weighted)
    table = bin_table(features, np.arange(11) == 1)
    expected = boost(table, y, weight, loss, settings).model

    def fit(rows, network):
        part, own = apply_bins(features[rows], table.bins), None if weight is None else weight[rows]
        return boost_part(BoostingProblem(part, y[rows], own, loss), settings, threads + network.rank, network)

    assert len(expected.trees.nodes) > 3 * settings.rounds
    assert all(saved(model) == saved(expected) for model in in_parts(fit, cuts))


LOSSES = [
    BoostingLoss("log_loss", 2),
    BoostingLoss("log_loss", 3),
    BoostingLoss("squared_error"),
    BoostingLoss("poisson"),
    BoostingLoss("gamma"),
    BoostingLoss("absolute_error"),
    BoostingLoss("quantile", quantile=0.8),
]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("loss", LOSSES, ids=str)
def test_every_loss(loss, weighted):
    assert_same_model(loss, BoostingSettings(rounds=4, max_leaves=12), [0, 700, 701, 2_000], weighted)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    "changes",
    [
        {"row_share": 0.6, "column_share": 0.5, "random_thresholds": True, "seed": 3},
        {"max_leaves": None, "max_depth": 5, "min_leaf_rows": 60},
        {"max_leaves": None, "min_leaf_rows": 100},
        {"monotonic": (1,) + (0,) * 10, "l1": 0.5, "start": (0.3,)},
    ],
    ids=str,
)
def test_every_way_to_grow(changes, threads):
    assert_same_model(LOSSES[0], replace(BoostingSettings(rounds=3), **changes), [0, 1_234, 3_000], threads=threads)


def test_random_rounding_is_keyed_by_the_row_of_the_whole_table():
    assert_same_model(LOSSES[0], BoostingSettings(rounds=2, max_leaves=8), [0, 100_001, 300_000])


def test_histograms_that_are_built_again_and_trees_that_are_collected_early(monkeypatch):
    monkeypatch.setattr(workspace, "HISTOGRAM_BYTES", 1)
    monkeypatch.setattr(workspace, "_FINISHED_NODES", 1)
    assert_same_model(LOSSES[2], BoostingSettings(rounds=3, min_leaf_rows=2), [0, 500, 1_100, 2_000])


@pytest.mark.parametrize("cuts", [[0, 1, 2], [0, 5, 130, 131, 1_000], [0, 33_333, 100_003]])
def test_the_start_has_the_digits_of_one_machine(cuts):
    _, y, weight = make(cuts[-1], LOSSES[2], True)
    found = in_parts(
        lambda rows, network: best_constant(network, np.diff(cuts), y[rows], weight[rows], LOSSES[2]), cuts
    )
    assert all(start == losses.best_constant(LOSSES[2], y, weight) for start in found)


def test_applied_bins_equal_those_found():
    features = make(1_000, LOSSES[0], False)[0]
    table = bin_table(features, np.arange(11) == 1)
    assert np.array_equal(apply_bins(features[300:], table.bins).columns[:, :700], table.columns[:, 300:1_000])
