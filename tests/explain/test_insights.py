import json
import re
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.linear_model import LinearRegression

import foldwise as fw
from foldwise.explain.coefficients import extract_coefficients, inflation_factors
from foldwise.explain.losses import stratified_sample
from foldwise.fitted.insights import Importance, PartialDependence
from foldwise.models.linear import LinearModel
from foldwise.pipeline.new_data import batches
from foldwise.table.dataset import Dataset
from foldwise.table.inputs import Inputs
from foldwise.table.options import Reading
from tests.explain.tables import MARKS, PASSED, STUDENTS, fit, shop, shop_model
from tests.explain.test_contributions import with_predictor

UNPENALISED = {"linear": {"penalty": [0]}}


def normal(rows, columns, seed=0):
    return np.random.default_rng(seed).normal(size=(rows, columns))


def by_term(model):
    return {term.term: term for term in model.fitted.insights.coefficients.terms}


def test_importances_and_dependence_on_given_rows_match_scikit_learn():
    features, unseen = normal(500, 4), normal(400, 4, seed=1)
    target, y = (rows @ [3, 2, 0, 1] for rows in (features, unseen))
    model, peer = fit(features[:, :3], target, UNPENALISED), LinearRegression().fit(features[:, :3], target)
    names = [column.name for column in model.fitted.schema.columns]
    explanation = model.explain(unseen[:, :3], target=y, rows=0, columns=names[0])
    scoring = "neg_root_mean_squared_error"
    wanted = permutation_importance(peer, unseen[:, :3], y, scoring=scoring, n_repeats=10, random_state=0)
    found = explanation.importances
    assert found["column"].to_list() == names
    assert (abs(found["mean"] - wanted.importances_mean) < 3 * found["spread"]).all()
    curve = explanation.dependence
    means = partial_dependence(peer, unseen[:, :3], [0], custom_values={0: curve["position"].to_numpy()})["average"]
    np.testing.assert_allclose(curve["response"], means[0], atol=1e-8)


def test_the_spread_is_that_of_the_importance_over_fresh_rows():
    def table(seed):
        rows = normal(150, 3, seed)
        return rows[:, :2], rows.sum(axis=1)

    model = fit(*table(0), UNPENALISED)
    runs = [model.explain(rows, target=y, rows=0).importances.sort("column") for rows, y in map(table, range(40))]
    assert np.std([run["mean"][0] for run in runs]) == pytest.approx(
        np.mean([run["spread"][0] for run in runs]), rel=0.4
    )


def test_a_many_valued_noise_column_that_a_forest_memorises_has_no_importance():
    noise, flag = normal(600, 2).T, np.arange(600) % 2
    table = pl.DataFrame({"noise": noise[0], "flag": flag})
    model = fit(table, 3 * flag + noise[1], {"forest": {"trees": [20], "min_leaf_rows": [1]}})
    first, second = model.fitted.insights.importances.columns
    assert (first.column, second.column) == ("flag", "noise")
    assert abs(second.mean) < 3 * second.spread < first.mean


@pytest.mark.parametrize("family", ["linear", "boosting", "bayes"])
def test_the_sensors_that_matter_are_found_among_hundreds(family):
    sensors = normal(300, 400)
    model = fit(sensors, sensors[:, [17, 230, 399]] @ [1.2, -1, 1] > 0, [family], metric="roc_auc")
    found, columns = model.fitted.insights.importances, model.fitted.schema.columns
    assert {one.column for one in found.columns[:3]} == {columns[index].name for index in (17, 230, 399)}
    assert len(found.columns) + found.unmeasured == 400


def test_a_sample_has_rows_of_a_rare_class_and_weights_that_undo_that():
    y = (np.arange(50_000) % 500 == 0).astype(np.int64)
    rows = Dataset(Inputs.of(len(y)), y, None, np.arange(len(y)))
    positions, weight = stratified_sample(rows, rows.rows, 400, np.random.default_rng(0))
    assert len(positions) == 400 and y[positions].sum() > 15
    assert np.average(y[positions], weights=weight) == pytest.approx(0.002, rel=0.1)


def test_the_students_coefficients_and_inflation_factors():
    terms = by_term(fit(STUDENTS.with_columns(pl.col("x2") * 1000), MARKS, UNPENALISED, task="regression"))
    assert [terms[name].value for name in ("x1", "x2")] == pytest.approx([1, 0.002])
    assert [term.vif for term in terms.values()] == pytest.approx([40 / 39] * 2)
    assert terms["x1"].standardised == pytest.approx(1.414214) and terms["x1"].odds_ratio is None
    students = STUDENTS.to_numpy()
    others = np.column_stack([students, students.sum(axis=1), students[:, 0] ** 2, np.ones(8)])
    np.testing.assert_array_equal(np.isinf(inflation_factors(others)), [True, True, True, False, False])


@pytest.mark.parametrize(
    ("coefficient", "start", "ratio", "chances"),
    [
        (1.2, 0.8, 3.3201, (0.6900, 0.8808)),
        (-0.5, 0.5, 0.6065, (0.6225, 0.5)),
        (np.log(3.5), np.log(1 / 99), 3.5, (0.01, 0.0341)),
        (np.log(3.5), np.log(40 / 60), 3.5, (0.4, 0.7)),
    ],
)
def test_an_odds_ratio_is_what_one_more_unit_does_to_the_odds(coefficient, start, ratio, chances):
    fixed = LinearModel(np.array([[coefficient * np.sqrt(2), 0]]), np.array([start]), "logit")
    model = with_predictor(fit(STUDENTS, PASSED, ["linear"]), fixed)
    ((_, inputs),) = batches(model.fitted.pipeline, STUDENTS, Reading())
    term = extract_coefficients(model.fitted, Dataset(inputs, np.array(PASSED), None, np.arange(8)), 0).terms[0]
    assert (term.term, term.value, term.odds_ratio) == (
        "x1",
        pytest.approx(coefficient),
        pytest.approx(ratio, abs=1e-4),
    )
    before, after = model.explain(pl.DataFrame({"x1": [3, 4], "x2": [3, 3]})).predictions["value"]
    assert (before, after) == pytest.approx(chances, abs=1e-4)
    assert after / (1 - after) == pytest.approx(term.odds_ratio * before / (1 - before))


@pytest.mark.parametrize("task", ["regression", "binary", "multiclass"])
def test_a_coefficient_is_the_change_that_its_term_makes(task):
    model, row = shop_model(task, "linear"), shop()[0].head(1)

    def score(output, **cells):
        changed = row.with_columns(**{name: pl.lit(cell) for name, cell in cells.items()})
        if task == "regression":
            return model.predict(changed)[0]
        logs = np.log(model.predict_proba(changed)[0])
        return (logs - logs.mean())[model.classes.tolist().index(output)] * (2 if task == "binary" else 1)

    checked = set()
    for term in model.fitted.insights.coefficients.terms:
        if term.column in ("age", "member", "city", "branch"):
            after, before = term.term.split("'")[1::2] or (1, 0)
            change = score(term.output, **{term.column: after}) - score(term.output, **{term.column: before})
            assert term.value == pytest.approx(change, abs=1e-5)
            checked.add(term.column)
    assert checked >= {"age", "member", "city"}


def test_a_sign_that_turns_is_noted():
    size, rest, noise = normal(300, 3).T
    rooms = size + 0.2 * rest
    terms = by_term(fit(pl.DataFrame({"size": size, "rooms": rooms}), 5 * size - 3 * rooms + noise, UNPENALISED))
    assert terms["rooms"].value < 0 and "Taken alone, it goes up" in terms["rooms"].note
    assert "Taken alone" not in terms["size"].note and "nearly give it" in terms["size"].note


def test_the_students_tree_as_rules():
    many = pl.concat([STUDENTS] * 5)
    rules = fit(many, PASSED * 5, {"tree": {"pruning": [0]}}).fitted.insights.rules
    assert [(leaf.conditions, leaf.output, leaf.share) for leaf in rules.leaves] == [
        (("x1 <= 2.5",), "0", 3 / 8),
        (("x1 > 2.5", "x2 <= 2.5"), "0", 1 / 8),
        (("x1 > 2.5", "x2 > 2.5"), "1", 4 / 8),
    ]
    assert rules.source.endswith("the shipped model.")


def test_coefficients_and_rules_of_other_models_say_whose_they_are():
    table = shop()[0].select("age", "city", "member")
    target = (
        10 * (table["member"] & (table["city"] == "Oslo")).to_numpy()
        + 4 * np.sin(table["age"].to_numpy() / 3)
        + normal(240, 1)[:, 0] / 9
    )
    models = {
        "linear": {"penalty": [1]},
        "tree": {"max_depth": [1]},
        "boosting": {"rounds": [60], "min_leaf_rows": [3]},
    }
    insights = fit(table, target, models).fitted.insights
    assert insights.coefficients.weight == 0 and "has no linear part" in insights.coefficients.source
    assert "no part of the shipped model" in insights.rules.source
    best = max(insights.rules.leaves, key=lambda leaf: leaf.value)
    assert {"member is true", "city is 'Oslo'"} <= set(best.conditions)
    assert sum(leaf.share for leaf in insights.rules.leaves) == pytest.approx(1)


def test_insights_repeat_on_any_threads_and_survive_a_file(tmp_path):
    table, targets = shop()
    one, three = (fit(table, targets["binary"], ["linear", "tree"], threads=threads) for threads in (1, 3))
    three.save(tmp_path / "model.fw")
    summary = fw.load(tmp_path / "model.fw").fitted.insights.summary()
    assert json.loads(json.dumps(summary, allow_nan=False)) == one.fitted.insights.summary()


def test_the_background_does_not_depend_on_which_values_share_a_row():
    features = normal(100, 3)
    shuffled = np.random.default_rng(0).permuted(features, axis=0)
    first, second = (
        fit(rows, rows.sum(axis=1), ["linear"]).fitted.insights.background for rows in (features, shuffled)
    )
    np.testing.assert_array_equal(first.quantiles, second.quantiles)


@pytest.mark.parametrize("scale", [1e-99, 1e99])
@pytest.mark.parametrize("family", ["linear", "tree"])
def test_awkward_columns_weights_and_scales(scale, family):
    features = normal(120, 4)
    target = scale * (features[:, 0] + features[:, 1] / 9 + features[:, 3] / 9)
    features[::5, 1], features[1::9, 1], features[2:, 2] = np.inf, -np.inf, np.nan
    model = fit(features[:, :3], target, [family], weight=np.exp(5 * features[:, 3].clip(-1, 1)) * 1e-100)
    explanation = model.explain(features[:, :3])
    assert explanation.importances["column"][0] == model.fitted.schema.columns[0].name
    total = explanation.predictions["base"] + explanation.contributions.sum_horizontal()
    np.testing.assert_allclose(total / scale, model.predict(features[:, :3]) / scale, atol=1e-9)


def test_damaged_records_are_refused():
    with pytest.raises(ValueError, match="mean"):
        Importance("age", np.nan, 0.0)
    with pytest.raises(ValueError, match="responses"):
        replace(PartialDependence("age", ("1",), (1.0,), ("yes",), ((0.5,),)), responses=((0.5, 0.6),))


def test_dates_that_keep_close_are_shuffled_together():
    found = {one.column: one.mean for one in shop_model("regression", "linear").fitted.insights.importances.columns}
    assert found["joined"] == pytest.approx(found["paid"]) and abs(found["paid"]) < found["member"] / 2


@pytest.mark.parametrize("has_classes", [False, True])
def test_a_shuffled_or_filtered_copy_gets_the_stored_importances_and_new_rows_their_own(has_classes, caplog):
    features = normal(1_200, 3)
    target = features[:, 0] + normal(1_200, 1, seed=1)[:, 0]
    target = target > 0 if has_classes else target
    model = fit(features[:600], target[:600], {"forest": {"min_leaf_rows": 1}})
    stored = model.explain().importances
    for new in (np.arange(600, 1_200), np.arange(600, 640)):
        assert not model.explain(features[new], target=target[new], rows=0).importances.equals(stored)
    assert "seem to be training rows" not in caplog.text
    for copy in (np.random.default_rng(0).permutation(600), np.flatnonzero(features[:600, 1] > 0)):
        assert model.explain(features[copy], target=target[copy], rows=0).importances.equals(stored)
    assert caplog.text.count("seem to be training rows") == 2


def test_importances_are_never_measured_on_the_fitted_tables_training_rows(caplog):
    features = normal(300, 3)
    target, forest = features[:, 0] + normal(300, 1, seed=1)[:, 0], ["forest"]
    model = fit(features, target, forest)
    for count in (300, 100):
        assert model.explain(features[:count], target=target[:count], rows=0).importances.equals(
            model.explain().importances
        )
    bare = fit(features, target, forest, diagnostics=False, test_size=0.2)
    assert bare.explain(features, target=target, rows=0).summary()["importances"]["rows"] == 60
    bare = fit(features, target, forest, diagnostics=False, test_size=0.2, refit="all")
    assert bare.explain(features, target=target, rows=0).importances.is_empty()
    assert "trained on these rows" in caplog.text


def test_nothing_stored_is_a_value_of_single_rows():
    random = np.random.default_rng(0)
    size, noise = random.lognormal(size=400), random.normal(size=400)
    city = np.append(["Rare"] * 4, random.choice(["Oslo", "Rome"], 396))
    target = np.log(size) + (city != "Oslo") + noise * np.where((size > 1) & (size < 1.6), 2, 0.1)
    insights = fit(pl.DataFrame({"size": size, "city": city}), target, ["linear", "tree"]).fitted.insights
    text = json.dumps(insights.summary())
    assert insights.segments and len(insights.dependence) == 2 and "Rare" not in text
    assert not np.isin(insights.background.quantiles, size).any()
    assert not [value for value in size if len(f"{value:.6g}") > 5 and re.search(rf"\b{value:.6g}\b", text)]
    (condition,) = (one for one in insights.segments if one.column == "size")
    low, high = map(float, re.fullmatch(r"(.*) < size <= (.*)", condition.condition).groups())
    assert np.count_nonzero((size > low) & (size <= high)) == condition.rows


def test_the_learning_curve_ends_at_the_leaderboards_score_when_folds_differ():
    x, noise = normal(8000, 2).T
    table = pl.DataFrame({"day": np.datetime64("2000-01-01") + np.arange(8000), "x": x})
    target = x + noise * np.where(np.arange(8000) < 5200, 4, 1)
    model = fit(table, target, ["linear"], split="time", time="day", folds=5)
    curve, choice = model.fitted.insights.learning_curve, model.fitted.results.ranking.choice
    assert curve.validation[-1] == pytest.approx(choice.cv_mean, rel=0.1) and "held-out rows from" in curve.source
