"""What the knn and svm families add to the battery that every family goes through."""

import numpy as np
import polars as pl
import pytest

import foldwise
from foldwise.families import FAMILIES
from foldwise.families.base import Predictor, Problem, Sample
from foldwise.objectives.objective import Objective
from foldwise.store.archive import load_record, save_record
from foldwise.store.records import record
from foldwise.table.target import Target

GRIDS = {
    "knn": [
        {"n_neighbors": 40, "metric": "cosine"},
        {"n_neighbors": 1, "ties": "all"},
        {"n_neighbors": 7, "weights": "distance"},
        {"n_neighbors": 10_000, "max_rows": 50},
    ],
    "svm": [
        {"C": 4, "landmarks": 30},
        {"C": 3},
        {"C": 0.5, "landmarks": 30},
        {"C": 0.5},
        {"kernel": "linear", "solver": "nystrom", "max_rows": 100},
        {"kernel": "poly", "degree": 2, "coef0": 1},
    ],
}


@record("test_saved_distances")
class Saved:
    predictor: Predictor


def draw(rows, classes):
    random = np.random.default_rng(0)
    features = random.integers(4, size=(rows, 6)) - 1.5
    signal = features[:, 0] + features[:, 1] + random.normal(size=rows) / 2
    y = np.digitize(signal, [0, 1.5][: classes - 1]) if classes else 1e3 * signal + 1e6
    return Sample(features, np.zeros(6, bool), y, random.uniform(1, 2, rows), classes)


@pytest.mark.parametrize("name", GRIDS)
@pytest.mark.parametrize("classes", [0, 2, 4])
def test_a_shared_grid_equals_separate_fits_that_were_saved_and_loaded(name, classes, tmp_path):
    family, sample = FAMILIES[name], draw(300, classes)
    trials = family.try_out(sample, GRIDS[name], sample.features, 0, 2)
    for settings, trial in zip(GRIDS[name], trials, strict=True):
        predictor = family.fit(sample, [settings], 0, 1)[0].predictor
        save_record(Saved(predictor), tmp_path / "saved")
        prediction = load_record(tmp_path / "saved", Saved).predictor.predict(sample.features)
        np.testing.assert_array_equal(prediction, predictor.predict(sample.features))
        tolerance = (1e-12 if name == "knn" else 1e-2) * (1 if classes else 1e3)
        np.testing.assert_allclose(trial.prediction, prediction, rtol=1e-14, atol=tolerance)
    best = trials[2].prediction
    assert (best.argmax(axis=1) == sample.y).mean() > 0.7 if classes else np.std(best - sample.y) < 800


def test_an_approximate_index_is_saved(tmp_path):
    family, sample = FAMILIES["knn"], draw(11_000, 2)
    predictor = family.fit(sample, [{"recall": 0.9}], 0, 1)[0].predictor
    save_record(Saved(predictor), tmp_path / "saved")
    loaded = load_record(tmp_path / "saved", Saved).predictor
    assert loaded.index.clusters.recall >= 0.9
    np.testing.assert_array_equal(loaded.predict(sample.features[:99]), predictor.predict(sample.features[:99]))


@pytest.mark.parametrize("name", GRIDS)
@pytest.mark.parametrize("classes", [0, 2])
def test_held_out_rows_cannot_alter_a_fit(name, classes):
    family, sample = FAMILIES[name], draw(200, classes)
    queries = sample.features[:40] + 0.1
    spoiled = np.vstack([queries[:5], np.full((35, 6), 1e5)])
    clean, dirty = (family.try_out(sample, GRIDS[name], asked, 0, 1) for asked in (queries, spoiled))
    for one, other in zip(clean, dirty, strict=True):
        np.testing.assert_array_equal(one.prediction[:5], other.prediction[:5])
        assert one.settings == other.settings


def test_large_tables_get_approximations_that_the_settings_name():
    problem = Problem(Objective.of(Target.unnamed(2)), 1_000_000, 20, "standard")
    assert all(one["max_rows"] <= 20_000 for name in GRIDS for one in FAMILIES[name].portfolio(problem))
    assert {one["solver"] for one in FAMILIES["svm"].portfolio(problem)} == {"nystrom"}
    exact, nystrom = {"C": 1, "solver": "exact"}, {"C": 1, "solver": "nystrom", "landmarks": 9}
    assert FAMILIES["svm"].settle([exact | {"converged": False}, nystrom, exact]) == nystrom | {"converged": False}


def test_the_leaderboard_names_nystrom():
    sample = draw(3000, 2)
    table = pl.DataFrame(sample.features).with_columns(label=sample.y)
    model = foldwise.fit(table, "label", models=["knn", "svm"], effort="quick", split="random", folds=2)
    settings = dict(model.leaderboard["family", "settings"].iter_rows())
    assert "solver=nystrom" in settings["svm"]
    assert "max_rows" not in settings["knn"]
    assert (model.predict(table) == sample.y).mean() > 0.8


@pytest.mark.parametrize("name", GRIDS)
@pytest.mark.parametrize(("rows", "columns"), [(2, 1), (5, 300), (30, 0)])
@pytest.mark.parametrize("classes", [0, 3])
def test_tiny_wide_and_constant_tables(name, rows, columns, classes):
    features = np.hstack([np.random.default_rng(0).normal(size=(rows, columns)), np.zeros((rows, 1))])
    sample = Sample(features, np.zeros(columns + 1, bool), np.arange(rows) % 2 * (1 if classes else 1.0), None, classes)
    for trial in FAMILIES[name].try_out(sample, GRIDS[name], features, 0, 1):
        assert np.isfinite(trial.prediction).all()
