"""The device against the CPU. `test_device.py` runs this file in the simulator, and on a device if there is one."""

import pickle
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple

import numpy as np
import pytest

import foldwise as fw
from foldwise.engines.device import SIMULATED, memory, trees
from foldwise.engines.device.boosting import histograms, state
from foldwise.engines.device.neighbors import on_device
from foldwise.engines.trees import binning, boosting
from foldwise.engines.trees.boosting import BoostingSettings, quantization
from foldwise.models.neighbors.index import NeighborIndex
from foldwise.models.trees.boosted import BoostingLoss

# Sums wrap on purpose, and NumPy's scalars remark on it.
pytestmark = pytest.mark.filterwarnings("ignore:overflow encountered")
ROWS, QUERIES = (131, 11) if SIMULATED else (300_007, 1001)
MAX_BINS = 12 if SIMULATED else 255


@pytest.fixture(autouse=True)
def patient_simulator(monkeypatch):
    """The simulator polls its threads without a pause, which starves them."""
    if SIMULATED:
        from numba.cuda.simulator.kernel import BlockThread

        is_alive = BlockThread.is_alive
        monkeypatch.setattr(BlockThread, "is_alive", lambda thread: time.sleep(1e-6) or is_alive(thread))


def make_table(columns=4, rows=ROWS):
    random = np.random.default_rng(columns)
    features = random.normal(size=(rows, columns)).astype(np.float32)
    features[:, 2] = random.integers(6, size=rows)
    signal = features[:, 0] + features[:, 1] * features[:, -1] + features[:, 2] % 2 + random.normal(size=rows) / 4
    features[signal + random.normal(size=rows) > 2, 1] = np.nan
    return features, np.arange(columns) == 2, signal.astype(np.float64)


def assert_same_model(ours, theirs, features):
    """Only the numbering of the nodes may differ."""
    assert len(theirs.model.trees.values) > 2 * len(theirs.model.trees.outputs)
    for name in ("threshold", "test"):
        np.testing.assert_array_equal(*(np.sort(one.model.trees.nodes[name]) for one in (ours, theirs)))
    np.testing.assert_array_equal(ours.model.trees.predict(features), theirs.model.trees.predict(features))
    np.testing.assert_array_equal(ours.gains, theirs.gains)
    np.testing.assert_allclose(ours.training_loss, theirs.training_loss, rtol=1e-11)
    np.testing.assert_allclose(ours.validation_loss, theirs.validation_loss, rtol=1e-11)


def compare_boosting(loss, columns=4, weighted=False, validates=False, **settings):
    features, categorical, signal = make_table(columns)
    y = np.exp(signal / 2) if loss.name in ("poisson", "gamma") else signal
    if loss.classes:
        y = np.digitize(signal, [0.5, 1.5][: loss.classes - 1])
    weight = np.linspace(0.1, 3, ROWS) if weighted else None
    is_validation = np.arange(ROWS) % 5 == 0 if validates else None
    settings = BoostingSettings(**{"rounds": 2 if SIMULATED else 10, "max_leaves": 4, "min_leaf_rows": 3, **settings})
    results = [
        boost(
            bin_table(features, categorical, is_validation=is_validation, max_bins=MAX_BINS), y, weight, loss, settings
        )
        for bin_table, boost in ((trees.bin_table, trees.boost), (binning.bin_table, boosting.boost))
    ]
    assert_same_model(*results, features)


@pytest.mark.parametrize(
    ("loss", "options"),
    [
        (BoostingLoss("log_loss", 2), {"max_leaves": None, "max_depth": 3 if SIMULATED else 8, "columns": 19}),
        (
            BoostingLoss("squared_error"),
            {"weighted": True, "validates": True, "row_share": 0.7, "column_share": 0.7, "l2": 1},
        ),
        (BoostingLoss("log_loss", 3), {"rounds": 1, "random_thresholds": True, "validates": True}),
        (
            BoostingLoss("poisson"),
            {"rounds": 1, "monotonic": (1, -1, 0, 0), "l1": 0.1, "interactions": ((0, 2), (1, 3))},
        ),
        (BoostingLoss("gamma"), {"rounds": 1, "max_path_columns": 1}),
    ],
)
def test_trees_equal_the_cpus(loss, options):
    compare_boosting(loss, **options)


def test_trees_equal_the_cpus_with_a_large_tables_wrapped_counts_and_random_rounding(monkeypatch):
    monkeypatch.setattr(quantization, "_EXACT_COUNT_BITS", 2)
    monkeypatch.setattr(quantization, "_UNITS_FOR_PLAIN_ROUNDING", 2**40)
    compare_boosting(BoostingLoss("log_loss", 2), min_leaf_rows=1, rounds=1)


@pytest.mark.parametrize("max_leaves", [8, None])
def test_histograms_that_lose_their_slot_are_built_again(monkeypatch, max_leaves):
    monkeypatch.setattr(state, "HISTOGRAM_BYTES", 1)
    compare_boosting(BoostingLoss("squared_error"), rounds=1, max_leaves=max_leaves, max_depth=4, min_leaf_rows=8)


@pytest.mark.parametrize("order", "CF")
def test_bins_equal_the_cpus_when_the_sample_misses_values(monkeypatch, order):
    monkeypatch.setattr(binning, "_SAMPLE_ROWS", 20)
    monkeypatch.setattr(memory, "PIECE_BYTES", ROWS * 8)
    features, categorical, _ = make_table(5)
    features[:, 3] = 0
    features[[7, 50], 3], features[9, 2], features[10, 2], features[11:13, 0] = (1, 2), 17, 99, (np.inf, -np.inf)
    features, is_validation = np.asarray(features, order=order), np.arange(ROWS) % 10 == 0
    ours, theirs = (
        engine.bin_table(features, categorical, is_validation=is_validation, max_bins=12) for engine in (trees, binning)
    )
    assert theirs.bins.counts[2:4].tolist() == [7, 2]
    np.testing.assert_equal(astuple(ours.bins), astuple(theirs.bins))
    np.testing.assert_array_equal(memory.read(ours.columns)[:, :ROWS], theirs.columns[:, :ROWS])


def test_a_boosting_estimator_resumes_stops_early_and_predicts_as_on_the_cpu():
    features, categorical, signal = make_table()
    models = [
        fw.HistGradientBoostingRegressor(
            max_depth=2, max_bins=MAX_BINS, min_samples_leaf=3, categorical_features=categorical, random_state=0
        ).set_params(warm_start=True, early_stopping=True, n_iter_no_change=1, tol=9, scoring="r2", device=device)
        for device in ("cuda", "cpu")
    ]
    for model in models:
        model.set_params(max_iter=1).fit(features, signal).set_params(max_iter=5).fit(features, signal)
    assert models[0].n_iter_ == 2
    assert_same_model(models[0]._result, models[1]._result, features)
    features[:3, 2], features[3:6, 0] = (np.nan, 77, 5), np.nan
    expected = models[1].predict(features)
    np.testing.assert_array_equal(models[0].predict(features), expected)
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(models[0])).set_params(device="cpu").predict(features), expected
    )


def spoil(kind, rows):
    if kind == "ties":
        return np.round(rows)
    if kind == "below float32":
        return np.where(np.arange(len(rows))[:, None] % 3, 0, 1e4 / 3) + rows * 1e-4
    return rows * {"plain": 1, "huge": 1e100, "tiny": 1e-22}[kind]


@pytest.mark.parametrize(
    ("kind", "power", "columns", "count"),
    [
        *((kind, 2.0, 3, 4) for kind in ("plain", "ties", "below float32", "huge", "tiny")),
        ("ties", 2.0, 2, 1),
        ("below float32", 1.0, 5, 45),
        ("plain", 1.0, 130, 3),
        ("ties", np.inf, 4, 2),
    ],
)
def test_neighbours_equal_the_cpus(kind, power, columns, count):
    random = np.random.default_rng(columns)
    index = NeighborIndex(spoil(kind, random.normal(size=(ROWS, columns))), power)
    searcher = on_device(index)
    # With few queries, the rows are searched in parts.
    for queries in (spoil(kind, random.normal(size=(QUERIES, columns))), index.rows[:3]):
        np.testing.assert_equal(searcher.search(queries, count), index.search(queries, count))


def test_neighbour_estimators_agree_from_several_threads_and_pickle():
    features, _, signal = make_table(rows=min(ROWS, 5000))
    features = np.nan_to_num(features)
    ours, theirs = (
        fw.KNeighborsRegressor(metric="cosine", ties="all", device=device).fit(features, signal)
        for device in ("cuda", "cpu")
    )
    with ThreadPoolExecutor(3) as pool:
        answers = list(pool.map(ours.predict, np.split(features[:9], 3)))
    np.testing.assert_array_equal(np.concatenate(answers), theirs.predict(features[:9]))
    assert b"DeviceIndex" not in pickle.dumps(ours)


def test_the_pipeline_gives_the_cpus_scores_and_a_model_that_saves(tmp_path):
    features, _, signal = make_table(rows=40)
    grids = {"boosting": {"rounds": [1], "max_depth": [1], "min_leaf_rows": [2]}, "knn": {"n_neighbors": [3]}}
    options = {"models": grids, "folds": 2, "split": "random", "effort": "quick", "threads": 2, "diagnostics": False}
    ours, theirs = (fw.fit(features, signal, device=device, **options) for device in ("cuda", "cpu"))
    assert not ours.summary()["failed"]
    assert ours.summary()["leaderboard"] == theirs.summary()["leaderboard"]
    ours.save(tmp_path / "model.fw")
    np.testing.assert_array_equal(fw.load(tmp_path / "model.fw").predict(features), theirs.predict(features))


def test_too_little_memory_is_refused_before_any_tree_is_grown(monkeypatch):
    features, categorical, signal = make_table()
    table = trees.bin_table(features, categorical)
    monkeypatch.setattr(memory, "free_bytes", lambda: 1000)
    monkeypatch.delattr(histograms, "interleave")
    with pytest.raises(fw.InputError, match=r"Boosting needs .* MB more of device memory"):
        trees.boost(table, signal, None, BoostingLoss("squared_error"), BoostingSettings())
    with pytest.raises(fw.InputError, match="neighbour search needs"):
        fw.NearestNeighbors(device="cuda").fit(np.nan_to_num(features)).kneighbors()


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (fw.HistGradientBoostingRegressor(loss="absolute_error"), "absolute_error"),
        (fw.KNeighborsRegressor(p=3), "p=3"),
        (fw.KNeighborsRegressor(recall=0.9), "recall=0.9"),
    ],
)
def test_what_the_device_lacks_is_refused_by_name(model, name):
    with pytest.raises(fw.InputError, match=name):
        model.set_params(device="cuda").fit(np.eye(9), np.arange(9.0))
