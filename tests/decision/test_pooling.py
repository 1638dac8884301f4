"""What a default model file keeps of the out-of-fold rows, and what can still be done with it."""

import pickle
from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl
import pytest

import foldwise as fw
from benchmarks.decisions import classes, noisy_values
from foldwise.choices import MIN_COUNT
from foldwise.decision.calibration import calibrate
from foldwise.decision.calibration_set import CalibrationSet
from foldwise.decision.pooling import MAX_GROUPS
from foldwise.fitted.record import validated_outcome
from tests.fitted.make_fixtures import FORMAT_1, customers

RATES = {"binary": [0.7, 0.3], "multiclass": [0.3, 0.3, 0.2, 0.1, 0.1], "regression": None}
QUICK = {"models": "linear", "effort": "quick", "threads": 1, "diagnostics": False}


def table(task, rows, seed=0, rates=None):
    features, y, _ = classes(rows, seed, rates or RATES[task]) if RATES[task] else noisy_values(rows, seed)
    return pl.DataFrame(features).with_columns(y=y)


@cache
def fresh(task, rows=1_500, **options):
    return fw.fit(table(task, rows), "y", **QUICK | options)


def reloaded(model, folder):
    model.save(folder / "model.fw")
    return fw.load(folder / "model.fw")


@pytest.mark.parametrize("task", RATES)
@pytest.mark.parametrize(("rows", "repeats"), [(60, 3), (1_500, 1), (20_000, 1)])
def test_groups_are_large_enough_and_few(task, rows, repeats):
    fitted = fresh(task, rows, repeats=repeats).fitted
    sizes = np.bincount(fitted.pooled.groups, fitted.pooled.counts)
    assert sizes.min() > (MIN_COUNT - 1) * repeats and len(sizes) < 1.1 * MAX_GROUPS
    assert np.array_equal(np.sort(fitted.validated.rows), fitted.out_of_fold.rows)
    assert not np.isin(fitted.out_of_fold.prediction, fitted.validated.prediction).any()
    assert not np.ptp(fitted.validated.weight)


@pytest.mark.parametrize("task", RATES)
def test_the_pooled_rows_score_about_as_the_real_ones(task):
    fitted = fresh(task).fitted
    pooled, real = (
        fitted.pipeline.scores(validated_outcome(one, fitted.pipeline))
        for one in (fitted.validated, fitted.out_of_fold)
    )
    assert fitted.validated_scores == real
    for name in real.keys() - {"rmse", "r2"}:  # which hang on the largest errors, and those are what pooling hides
        assert pooled[name] == pytest.approx(real[name], rel=0.05)
    assert pooled.get("accuracy") == pytest.approx(real.get("accuracy"))


def test_equal_predictions_stay_together_in_a_table_that_is_sorted_by_its_target():
    model = fw.fit(table("binary", 400).sort("y"), "y", **QUICK | {"models": "baseline"})
    assert len(model.fitted.pooled.prediction) <= len(np.unique(model.oof["proba_1"]))


@pytest.mark.parametrize("task", RATES)
def test_a_loaded_model_has_no_oof_but_the_same_report(task, tmp_path):
    loaded = reloaded(model := fresh(task), tmp_path)
    with pytest.raises(fw.InputError, match="store_rows=True"):
        _ = loaded.oof
    assert loaded.report().html == model.report().html and loaded.summary() == model.summary()
    assert loaded.explain(table(task, 3)).text(3) == model.explain(table(task, 3)).text(3)
    assert pickle.loads(pickle.dumps(model)).oof.equals(model.oof)
    assert loaded.refit(table(task, 200)).oof.height


@pytest.mark.parametrize(("task", "rates"), [("binary", [0.95, 0.05]), ("multiclass", [0.05, 0.05, 0.1, 0.3, 0.5])])
def test_a_loaded_model_moves_to_another_prevalence_as_a_fresh_one_does(task, rates, tmp_path):
    model, later = fresh(task, metric="f1"), table(task, 20_000, 1, rates)
    exact, moved = model.with_prevalence(rates), reloaded(model, tmp_path).with_prevalence(rates)
    assert np.array_equal(moved.predict_proba(later), exact.predict_proba(later))
    assert moved.evaluate(later)["f1"] == pytest.approx(exact.evaluate(later)["f1"], abs=0.01)
    covered, expected = (one.predict_set(later)[np.arange(len(later)), later["y"]].mean() for one in (moved, exact))
    assert expected - 0.01 < covered < expected + 0.03
    assert reloaded(exact, tmp_path).report().html == exact.report().html


@pytest.mark.parametrize("task", RATES)
def test_rounded_scores_cover_no_less_and_hardly_more(task):
    later = table(task, 5_000, 1)
    for coverage in (0.5, 0.9, 0.99):
        if task == "regression":
            ours, exact = (
                np.diff(fresh(task, store_rows=kept).predict_interval(later, coverage)) for kept in (False, True)
            )
            assert (exact <= ours + 1e-9).all() and (ours <= exact * (1 + 1 / 64)).all()
        else:
            ours, exact = (fresh(task, store_rows=kept).predict_set(later, coverage) for kept in (False, True))
            assert (exact <= ours).all() and ours.sum() < 1.01 * exact.sum()
    assert not np.isin(*(fresh(task, store_rows=kept).fitted.decision.conformal.scores for kept in (False, True))).any()


def test_no_isotonic_knot_is_one_rows_probability():
    proba = np.sort(np.random.default_rng(0).random(60))
    y = (np.random.default_rng(1).random(60) < proba) | (proba == proba[0])
    rows = CalibrationSet.of(np.r_[0, y[:-1]].astype(np.int64), np.c_[1 - proba, proba], np.ones(60), np.arange(60))
    assert np.isin(calibrate(rows, "isotonic", 0).knots, proba).any()
    assert not np.isin(calibrate(rows, "isotonic", 0, MIN_COUNT).knots, proba).any()


def test_a_loaded_model_knows_its_training_table(tmp_path):
    loaded = reloaded(fresh("binary", test_size=0), tmp_path)
    assert loaded.explain(table("binary", 1_500, seed=1), rows=0).summary()["importances"]
    assert not loaded.explain(table("binary", 1_500), rows=0).summary()["importances"]


def test_a_file_in_format_1_keeps_its_rows_and_its_refit_does_not(tmp_path):
    old = fw.load(FORMAT_1 / "linear.fw")
    assert reloaded(old, tmp_path).oof.equals(old.oof)
    assert reloaded(old.refit(customers(300, 0)), tmp_path).fitted.results.out_of_fold is None
    assert reloaded(old.refit(customers(300, 0), store_rows=True), tmp_path).oof.height


@pytest.mark.parametrize("name", ["groups", "y", "counts", "weight", "prediction"])
def test_a_pool_that_does_not_fit_is_damage(name):
    fitted = fresh("binary").fitted
    for wrong in (getattr(fitted.pooled, name)[:1], getattr(fitted.pooled, name) * np.nan):
        with pytest.raises(ValueError):
            replace(fitted, pooled=replace(fitted.pooled, **{name: wrong}))
