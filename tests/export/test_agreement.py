from dataclasses import replace
from functools import cache

import numpy as np
import onnx
import polars as pl
import pytest

import foldwise as fw
from benchmarks.export_probes import EXTREMES, as_doubles, at_thresholds, changed, with_missing_and_unseen
from benchmarks.export_runtimes import TARGETS, largest_gap
from foldwise.export.refusals import exportable_families
from foldwise.export.sql.arrays import ArrayBackend, SQLiteArrays
from foldwise.families import FAMILIES
from foldwise.features.fitting import fit_encoder
from foldwise.models.decision.calibrator import Calibrator
from foldwise.models.decision.record import Decision, Prevalence
from foldwise.models.decision.rule import DecisionRule
from foldwise.models.encoders import TreeEncoder
from foldwise.models.encoders.crossed import ArithmeticCross, CrossAxis, CrossedEncoder, TargetEncodedCross
from tests.export.models import TASKS, assembled, assert_agrees, mixed_model, mixed_table, plain_fit, quick_fit

IN_SQL = {
    "baseline": {},
    "linear": {"penalty": 1.0},
    "bayes": {},
    "tree": {"pruning": 0.3},
    "adaboost": {"rounds": 5},
    "forest": {"trees": 3},
    "boosting": {"rounds": 12, "max_leaves": 8, "min_leaf_rows": 3},
}
ONLY_IN_ONNX = [
    ("knn", {"n_neighbors": 5, "metric": "manhattan", "weights": "distance"}),
    ("knn", {"n_neighbors": 3, "metric": "euclidean", "ties": "all"}),
    ("svm", {"C": 2.0}),
    ("svm", {"kernel": "linear", "max_rows": 100}),
    ("svm", {"kernel": "poly", "degree": 2, "coef0": 1.0, "landmarks": 20}),
]
NETWORK = ("network", {"width": 8, "work": 0.02})


def hard_rows(fitted, table, extremes=EXTREMES):
    rows = as_doubles(fitted, table)
    return pl.concat([rows[:60], with_missing_and_unseen(fitted, rows, extremes), at_thresholds(fitted, rows)])


@cache
def blend_of_all(task):
    fitted = mixed_model(task, *(pair for pair in IN_SQL.items() if task in FAMILIES[pair[0]].tasks))
    return fitted, hard_rows(fitted, mixed_table(task))


def test_every_family_is_covered():
    assert {*IN_SQL, NETWORK[0]} == set(exportable_families("SQL"))
    assert {*exportable_families("SQL"), *dict(ONLY_IN_ONNX)} == set(exportable_families("ONNX")) == set(FAMILIES)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("task", TASKS)
def test_a_blend_agrees_on_missing_unseen_extreme_and_threshold_values(runtimes, task, target):
    fitted, rows = blend_of_all(task)
    assert_agrees(runtimes.run(target, fitted, rows), fitted, rows)


def test_the_rows_at_thresholds_fall_on_both_sides():
    fitted = mixed_model("regression", ("tree", {}))
    below, on, above = (
        fw.Model(fitted).predict(at_thresholds(fitted, as_doubles(fitted, mixed_table("regression")))).reshape(-1, 3).T
    )
    assert (below == on).all()
    assert (on != above).mean() > 0.9


@pytest.mark.parametrize("target", TARGETS[1:])
@pytest.mark.parametrize("task", TASKS)
def test_large_models_are_walked_as_arrays(runtimes, task, target, monkeypatch):
    monkeypatch.setattr(ArrayBackend, "cheap_branches", 0)
    monkeypatch.setattr(SQLiteArrays, "least_branches_of_tree", 0)
    fitted, rows = blend_of_all(task)
    path = runtimes.write(target, fitted)
    assert "state" in path.read_text("utf-8")
    assert_agrees(runtimes.read(target, path, fitted, rows), fitted, rows)


def test_onnx_takes_trees_in_groups_and_any_number_of_rows_in_batches(runtimes, monkeypatch):
    monkeypatch.setattr("foldwise.export.onnx._COLUMNS_PER_GROUP", 30)
    monkeypatch.setattr("foldwise.export.onnx._CELLS_AT_ONCE", 2_000)
    fitted, rows = blend_of_all("multiclass")
    path = runtimes.write("onnx", fitted)
    onnx.checker.check_model(path, full_check=True)
    for part in (rows, rows[:1], rows.clear(1)):
        assert_agrees(runtimes.read("onnx", path, fitted, part), fitted, part)
    assert runtimes.read("onnx", path, fitted, rows.clear()).is_empty()


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("candidate", ONLY_IN_ONNX, ids=str)
def test_the_other_families_agree_in_onnx(runtimes, task, candidate):
    fitted = mixed_model(task, candidate, weighted=True)
    rows = hard_rows(fitted, mixed_table(task))
    # The RBF kernel predicts in single precision.
    assert_agrees(runtimes.run("onnx", fitted, rows), fitted, rows, 1e-9 if candidate[0] == "knn" else 1e-5)


@cache
def network_of(task):
    fitted = mixed_model(task, NETWORK, weighted=True)
    return fitted, hard_rows(fitted, mixed_table(task))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("task", TASKS[1:])
def test_a_network_agrees_to_single_precision(runtimes, task, target, monkeypatch):
    monkeypatch.setattr("foldwise.export.sql.graph._MANY_WEIGHTS", 100)  # so that the first layer has many
    fitted, rows = network_of(task)
    assert_agrees(runtimes.run(target, fitted, rows), fitted, rows, 1e-5)


@cache
def with_widening_errors():
    random = np.random.default_rng(0)
    size, noise, kind = random.uniform(1, 9, 900), random.normal(size=900), random.integers(0, 2, 900)
    table = pl.DataFrame({"size": size, "kind": np.array(["a", "b"])[kind], "y": 9 * size + noise * size * (1 + kind)})
    return quick_fit(table), table[:100]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("varies", [True, False])
def test_intervals_agree(runtimes, target, varies):
    model, rows = with_widening_errors()
    assert model.fitted.pipeline.conformal.spread is not None
    if not varies:
        decision = replace(model.fitted.decision, conformal=replace(model.fitted.pipeline.conformal, spread=None))
        model = fw.Model(model.fitted.with_pipeline(decision=decision))
    found = runtimes.run(target, model.fitted, rows, coverage=0.8)
    assert found.columns == ["prediction", "lower", "upper"]
    np.testing.assert_allclose(found.drop("prediction").to_numpy(), model.predict_interval(rows, 0.8), atol=1e-9)


@pytest.mark.parametrize("target", TARGETS)
def test_sets_agree(runtimes, target):
    fitted, rows = plain_fit("multiclass"), mixed_table("multiclass")[:60]
    sizes = set()
    for coverage in (0.3, 0.9):
        expected = fw.Model(fitted).predict_set(rows, coverage)
        found = runtimes.run(target, fitted, rows, coverage=coverage).select(f"in_set_{code}" for code in range(4))
        assert (found.to_numpy() == expected).all()
        sizes |= set(expected.sum(axis=1))
    assert sizes >= {0, 1, 2}


@pytest.mark.parametrize("metric", ["manhattan", "euclidean"])
def test_neighbours_that_are_equally_far_are_chosen_alike(runtimes, metric):
    cells = np.random.default_rng(0).integers(0, 3, (600, 9))
    table = pl.DataFrame(cells).with_columns(y=cells.sum(axis=1) % 3)
    fitted = assembled(quick_fit(table[:300]).fitted, table[:300], ("knn", {"n_neighbors": 7, "metric": metric}))
    assert_agrees(runtimes.run("onnx", fitted, table), fitted, table)


def crossed(rows, seed):
    plain, matrix = fit_encoder(TreeEncoder, rows, seed)
    axes, cells = (CrossAxis(0, 0.0, 0.25, 3), CrossAxis(2, -2.0, 2.0, 2)), np.array([0, 1, 3, 5, 9, 11])
    crosses = (
        *(
            ArithmeticCross(operation, *pair)
            for operation in ("difference", "product", "ratio")
            for pair in ((0, 2), (2, 0))
        ),
        TargetEncodedCross(axes, cells, np.random.default_rng(0).normal(size=(6, 2))),
        TargetEncodedCross(axes[1:], cells[:2], np.array([[1.0], [-1.0]])),
    )
    encoder = CrossedEncoder(plain.calendar, plain.levels, (), plain.embedding, matrix.shape[1], crosses)
    return encoder, encoder.transform(rows.inputs)


@pytest.mark.parametrize("target", TARGETS)
def test_generated_columns_agree_on_every_pair_of_extremes(runtimes, target):
    fitted = mixed_model("regression", ("forest", {"trees": 6, "random_thresholds": True}), encoder=crossed)
    rows, values = as_doubles(fitted, mixed_table("regression")), (*EXTREMES, 0.25, 2.0)
    sized = changed(rows, [(index, "size", value) for index, value in enumerate(values)])
    rows = pl.concat([rows, changed(sized, [(index, "count", value) for index in range(12) for value in values])])
    assert_agrees(runtimes.run(target, fitted, rows), fitted, rows)


DECISIONS = [
    (
        "binary",
        Calibrator(
            "isotonic", np.ones(2), knots=np.array([0.1, 0.3, 0.5, 0.9]), levels=np.array([0.05, 0.2, 0.2, 0.97])
        ),
        DecisionRule("f1", positive=0, threshold=0.8 - 1e-6),
    ),
    ("binary", Calibrator("sigmoid", np.array([1.0, 2.5]), 10.0), DecisionRule("f1", positive=1, threshold=0.1)),
    (
        "multiclass",
        Calibrator("temperature", np.ones(4), 0.6, 1e-3),
        DecisionRule("mcc", scales=np.array([1.0, 5, 2, 1])),
    ),
    (
        "multiclass",
        Calibrator("none", np.ones(4)),
        DecisionRule("costs", costs=(1 - np.eye(4)) * np.arange(1.0, 17).reshape(4, 4)),
    ),
]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("task", "calibrator", "rule"), DECISIONS)
def test_calibration_prevalence_and_the_rule_are_inside(runtimes, target, task, calibrator, rule):
    classes = len(calibrator.factors)
    real = np.arange(1.0, classes + 1) / sum(range(classes + 1))
    decision = Decision(calibrator, Prevalence(np.full(classes, 1 / classes), real), rule)
    fitted, rows = mixed_model(task, ("bayes", {})), blend_of_all(task)[1][:120]
    fitted = fitted.with_pipeline(decision=decision, target=replace(fitted.target, positive=rule.positive))
    found, expected = runtimes.run(target, fitted, rows), fw.Model(fitted).predict_frame(rows)
    assert largest_gap(found, expected) < 1e-9
    assert found["prediction"].to_list() == expected["prediction"].to_list()
    assert found["prediction"].n_unique() > 1


@pytest.mark.parametrize("target", TARGETS)
def test_models_that_read_no_column_answer_every_row(runtimes, target):
    fitted, rows = mixed_model("binary", ("baseline", {}), ("tree", {"pruning": 1e9})), mixed_table("binary")[:5]
    found = runtimes.run(target, fitted, rows)
    assert len(found) == 5
    assert_agrees(found, fitted, rows)
