import json
import pickle
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import foldwise as fw
from benchmarks.decisions import classes, noisy_values
from foldwise.models.decision.rule import DecisionRule

QUICK = {"models": ["linear"], "effort": "quick"}
TARGET = "<b>kind</b>"


def frame(features, y):
    return pl.DataFrame(features, list("abcde")).with_columns(pl.Series(TARGET, y))


def labelled(rows, seed, rate):
    features, labels, _ = classes(rows, seed, [1 - rate, rate])
    return frame(features, np.array(["no", "yes"])[labels])


@pytest.fixture(scope="module")
def classifier():
    return fw.fit(labelled(4_000, 0, 0.5), TARGET, costs={"fp": 1, "fn": 4}, **QUICK)


@pytest.fixture(scope="module")
def regressor():
    return fw.fit(frame(*noisy_values(1_000, 0)[:2]), TARGET, **QUICK)


def test_predictions_follow_the_costs(classifier):
    later = labelled(500, 1, 0.5)
    flagged, real = classifier.predict(later) == "yes", later[TARGET].to_numpy() == "yes"
    assert (flagged == (classifier.predict_proba(later)[:, 1] > 0.2)).all()
    assert classifier.evaluate(later)["cost"] == pytest.approx(np.mean((flagged & ~real) + 4 * (real & ~flagged)))


def test_the_test_scores_have_the_cost_that_evaluate_gives():
    later = labelled(200, 1, 0.5)
    model = fw.fit(labelled(300, 0, 0.5), TARGET, test=later, costs={"fn": 4}, diagnostics=False, **QUICK)
    assert model.summary()["test"] == model.evaluate(later)
    assert model.summary()["test"]["cost"] > 0
    assert "<tr><td>Cost</td>" in model.report().html


def test_the_confusion_matrix_and_sets_follow_a_prevalence_and_the_test_scores_go(classifier):
    moved, later = classifier.with_prevalence(0.05), labelled(40_000, 1, 0.05)
    y, summary = (later[TARGET] == "yes").to_numpy().astype(int), moved.summary()
    counted = np.bincount(2 * y + (moved.predict(later) == "yes")) / len(later)
    assert np.ravel(summary["decision"]["expected"]["confusion"]) == pytest.approx(counted, abs=0.01)
    assert moved.predict_set(later)[np.arange(len(later)), y].mean() == pytest.approx(0.9, abs=0.02)
    assert summary["test"] is summary["test_interval"] is None and "test rows" not in repr(moved)
    assert classifier.summary()["test"] is not None


def test_moves_do_not_pile_up_and_equal_a_prevalence_given_to_fit(classifier):
    direct = fw.fit(labelled(4_000, 0, 0.5), TARGET, costs={"fp": 1, "fn": 4}, prevalence=0.05, **QUICK)
    assert classifier.with_prevalence(0.3).with_prevalence(0.05).summary()["decision"] == direct.summary()["decision"]
    assert direct.with_prevalence(None).summary()["decision"] == classifier.summary()["decision"]
    again = direct.with_prevalence(0.1).refit(labelled(1_000, 1, 0.5)).fitted.decision
    assert (again.rule.threshold, again.prevalence.real[1]) == pytest.approx((0.2, 0.1))


def test_test_rows_are_weighted_to_a_stated_prevalence_but_evaluated_rows_are_not():
    even = labelled(10_000, 2, 0.5)
    model = fw.fit(labelled(2_000, 0, 0.5), TARGET, test=even, prevalence=0.05, **QUICK)
    real = model.evaluate(labelled(60_000, 1, 0.05))["log_loss"]
    assert model.summary()["test"]["log_loss"] == pytest.approx(real, rel=0.1)
    assert model.evaluate(even)["log_loss"] > 3 * real


@pytest.mark.parametrize(
    ("options", "metric", "least"), [({"min_precision": 0.6}, "precision", 0.57), ({"metric": "f1"}, "f1", 0.47)]
)
def test_a_tuned_threshold_follows_a_prevalence(options, metric, least):
    model, later = fw.fit(labelled(6_000, 0, 0.5), TARGET, **options, **QUICK), labelled(40_000, 1, 0.05)
    assert model.evaluate(later)[metric] < least < model.with_prevalence(0.05).evaluate(later)[metric]


def test_saved_and_pickled_models_give_the_same_bounds(classifier, regressor, tmp_path):
    isotonic = fw.fit(labelled(300, 0, 0.3), TARGET, calibration="isotonic", min_recall=0.9, prevalence=0.1, **QUICK)
    later = labelled(50, 1, 0.5).drop(TARGET)
    for model, method in ((classifier, "predict_set"), (isotonic, "predict_set"), (regressor, "predict_interval")):
        model.save(tmp_path / "model.fw")
        bounds = getattr(model, method)(later, 0.8)
        for copy in (fw.load(tmp_path / "model.fw"), pickle.loads(pickle.dumps(model))):
            assert (getattr(copy, method)(later, coverage=0.8) == bounds).all()
            assert json.dumps(copy.summary()["decision"], allow_nan=False) == json.dumps(model.summary()["decision"])
        assert getattr(model, method)(later.row(0, named=True), 0.8) == pytest.approx(bounds[:1])
    assert regressor.summary()["decision"]["conformal"]["varies"]


def test_a_split_in_time_says_once_what_the_coverage_is_worth(caplog):
    rows = frame(*noisy_values(600, 0)[:2])
    model = fw.fit(rows, TARGET, time=np.arange(600), **QUICK)
    for _ in range(2):
        model.predict_interval(rows)
    assert caplog.text.count("not guaranteed") == 1
    assert 0.8 < model.summary()["decision"]["conformal"]["later_coverage"] < 1


@pytest.mark.parametrize(
    ("count", "aims", "fault"),
    [
        (0, {"costs": {"fp": 1}}, "takes no costs"),
        (0, {"prevalence": 0.1}, "takes no prevalence"),
        (0, {"calibration": "sigmoid"}, "no calibration 'sigmoid'"),
        (2, {"costs": {"fp": 1}, "min_recall": 0.9}, "Give one of them"),
        (2, {"min_precision": 90}, "such as 0.9"),
        (2, {"calibration": "platt"}, "Choose from auto, none, temperature, sigmoid, isotonic"),
        (3, {"calibration": "isotonic"}, "no calibration 'isotonic'"),
        (3, {"min_recall": 0.9}, "needs two classes"),
    ],
)
def test_aims_that_do_not_suit_the_task_are_refused(count, aims, fault):
    features, y, _ = classes(60, 0, [1 / count] * count) if count else noisy_values(60, 0)
    with pytest.raises(fw.InputError, match=fault):
        fw.fit(features, y, **aims, **QUICK)


def test_questions_that_do_not_suit_the_model_are_refused(classifier, regressor):
    rows = labelled(5, 0, 0.5).drop(TARGET)
    for ask, fault in (
        (lambda: classifier.predict_interval(rows), "Use predict_set"),
        (lambda: regressor.predict_set(rows), "Use predict_interval"),
        (lambda: regressor.with_prevalence(0.1), "takes no prevalence"),
        (lambda: regressor.predict_interval(rows, 90), "such as 0.9"),
        (lambda: regressor.predict_interval(rows, 0.99999), "cannot vouch"),
    ):
        with pytest.raises(fw.InputError, match=fault):
            ask()


def test_a_decision_for_another_task_is_damage(classifier, regressor):
    own = classifier.fitted.decision
    for fitted, decision in (
        (regressor.fitted, own),
        (classifier.fitted, replace(own, rule=DecisionRule("costs", 1, costs=np.ones((3, 3))))),
        (classifier.fitted, replace(own, rule=DecisionRule(positive=0))),
        (classifier.fitted, replace(own, conformal=replace(own.conformal, by_class=(None,) * 3))),
    ):
        with pytest.raises(ValueError, match="does not fit the task"):
            fitted.with_pipeline(decision=decision)


def test_a_model_shows_its_ties_and_keeps_markup_as_text(classifier):
    results = classifier.fitted.results
    for tied in (False, True):
        first = replace(results.ranking.choice, tied=True)
        rows = first, replace(first, name="rival", tied=tied)
        ranked = replace(results, ranking=replace(results.ranking, leaderboard=rows))
        model = type(classifier)(replace(classifier.fitted, results=ranked))
        assert ("tied with" in repr(model)) == (">tied</td>" in model._repr_html_()) == tied
    assert TARGET not in model._repr_html_() and "&lt;b&gt;kind" in model._repr_html_()
