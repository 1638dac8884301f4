from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import foldwise as fw
from benchmarks.export_runtimes import Runtimes
from foldwise.explain.background import background_of
from foldwise.explain.contributions import contribute
from foldwise.families.base import Problem
from foldwise.models.blend import Blend
from foldwise.objectives.objective import Objective
from foldwise.selection.plan import make_plan
from foldwise.table.target import Target
from tests.export.models import assert_agrees

ROWS, COLUMNS, USEFUL = 200, 300, ["x7", "x150", "x299"]
OPTIONS = {"effort": "quick", "folds": 3, "split": "random", "test_size": 0}


@pytest.fixture(scope="module")
def table():
    numbers = np.random.default_rng(0).normal(size=(ROWS, COLUMNS))
    features = pl.DataFrame(numbers, [f"x{place}" for place in range(COLUMNS)])
    return features.with_columns(y=pl.sum_horizontal(USEFUL) > 0)


def test_each_encoding_of_a_grid_is_validated_on_its_own(table):
    grid = {"screen": [False, True], "weigh": [False, True]}
    found = fw.fit(table, "y", models={"svm": grid}, diagnostics=False, **OPTIONS).summary()["leaderboard"]
    losses = {tuple(map(entry["settings"].get, grid)): entry["cv_mean"] for entry in found if entry["family"] == "svm"}
    assert len(set(losses.values())) == 4
    assert max(losses[True, False], losses[False, True], losses[True, True]) < 0.8 * losses[False, False]


def test_a_screened_model_is_saved_refitted_explained_and_exported(table, tmp_path):
    model = fw.fit(table, "y", models={"svm": {"screen": True, "weigh": True}}, **OPTIONS)
    expected = model.predict_proba(table)
    model.save(tmp_path / "model.fw")
    np.testing.assert_array_equal(fw.load(tmp_path / "model.fw").predict_proba(table), expected)
    assert model.refit(table).fitted.blend.encoders[0].kept.tolist() == model.fitted.blend.encoders[0].kept.tolist()
    assert set(model.explain(table).importances["column"][:3]) == set(USEFUL)
    assert_agrees(Runtimes(tmp_path, None).run("onnx", model.fitted, table), model.fitted, table)


@pytest.mark.parametrize("diagnostics", [True, False])
def test_a_column_that_was_screened_out_gets_no_credit(table, diagnostics):
    model = fw.fit(table, "y", models={"svm": {"screen": True}}, diagnostics=diagnostics, **OPTIONS)
    found = contribute(model.fitted, replace(model.fitted.schema.blank_row(), numbers=np.ones((COLUMNS, 1))), 1)
    assert np.flatnonzero(found.parts).tolist() == model.fitted.blend.encoders[0].kept.tolist()
    assert {f"x{place}" for place in np.argsort(found.parts[0])[-3:]} == set(USEFUL)
    assert found.bases + found.parts.sum() == pytest.approx(found.totals)


def test_without_diagnostics_the_typical_row_has_every_number_that_some_member_reads(table):
    narrow, whole = (
        fw.fit(table, "y", models={"linear": {"screen": screen}}, diagnostics=False, metric="roc_auc", **OPTIONS).fitted
        for screen in (True, False)
    )
    members = replace(narrow.blend.members[0], weight=0.5), replace(whole.blend.members[0], weight=0.5, encoder=1)
    blended = narrow.with_pipeline(blend=Blend(narrow.blend.encoders + whole.blend.encoders, members))
    np.testing.assert_allclose(background_of(blended).quantiles, background_of(whole).quantiles, equal_nan=False)


def test_a_screen_finds_nothing_in_noise(table):
    labels = np.random.default_rng(1).permutation(ROWS) % 2
    found = fw.fit(table.drop("y"), labels, models="linear", metric="roc_auc", diagnostics=False, **OPTIONS)
    screened = [entry["cv_mean"] for entry in found.summary()["leaderboard"] if entry["settings"].get("screen")]
    assert screened and max(screened) < 0.6


@pytest.mark.parametrize(
    ("rows", "columns", "knn", "boosting"),
    [
        (200, 100, [False], [False]),
        (200, 101, [False, True], [False, True]),
        (100_000, 800, [False], [False]),
        (100_000, 1_001, [True], [True, False]),
    ],
)
def test_only_a_wide_table_is_screened(rows, columns, knn, boosting):
    specs = make_plan(None, Problem(Objective.of(Target.unnamed(2)), rows, columns, "standard")).specs
    for family, expected in {"baseline": [False], "knn": knn, "boosting": boosting}.items():
        assert [one.is_screened for one in specs if one.name == family] == expected
