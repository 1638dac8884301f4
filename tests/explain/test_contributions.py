import gc
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import pytest

import foldwise as fw
from foldwise.explain import contributions
from foldwise.explain.reasons import top_reasons
from foldwise.models.linear import LinearModel
from foldwise.pipeline.new_data import batches
from foldwise.table.options import Reading
from tests.explain.tables import MARKS, PASSED, STUDENTS, blended, fit, shop, shop_model

M = pl.DataFrame({"x1": [2.5, 6], "x2": [3.5, 5]})


@dataclass(frozen=True)
class Opaque:
    """Hides a predictor's kind, so that its contributions are sampled."""

    function: object

    def predict(self, features, threads=1):
        return self.function(features)


def with_predictor(model, predictor):
    blend = model.fitted.blend
    family = "guest" if isinstance(predictor, Opaque) else blend.members[0].family
    member = replace(blend.members[0], family=family, predictor=predictor)
    return fw.Model(model.fitted.with_pipeline(blend=replace(blend, members=(member,))))


def check_adds_up(model, rows, **options):
    explanation = model.explain(rows, **options)
    found = explanation.predictions
    if model.classes is None:
        seen = model.predict(rows)
    else:
        seen = model.predict_proba(rows)[
            np.arange(len(rows)), np.searchsorted(model.classes, found["output"].to_list())
        ]
    seen = np.log(seen / (1 - seen)) if explanation.scale == "log_odds" else seen
    np.testing.assert_allclose(found["base"] + explanation.contributions.sum_horizontal(), seen, atol=1e-8)
    np.testing.assert_allclose(found["value"], seen, atol=1e-8)
    assert found["prediction"].to_list() == model.predict(rows).tolist()
    return explanation


@pytest.mark.parametrize("task", ["regression", "binary", "multiclass"])
def test_a_blend_of_families_adds_up_to_what_the_user_sees(task):
    families = ["linear", "boosting", "forest", "knn", *(["adaboost", "bayes"] if task == "multiclass" else [])]
    model, rows = blended(*(shop_model(task, family) for family in families)), shop()[0].head(12)
    explanation = check_adds_up(model, rows, samples=4)
    assert explanation.contributions.columns == rows.columns
    sizes = explanation.contributions.select(pl.all().abs().mean()).row(0, named=True)
    assert max(sizes, key=sizes.get) == "age"
    if task != "regression":
        shifted = model.with_prevalence(0.02 if task == "binary" else {"low": 0.8, "mid": 0.15, "top": 0.05})
        check_adds_up(shifted, rows, samples=4)
        check_adds_up(shifted, rows, samples=3, scale="log_odds", label=model.classes[1])


@pytest.mark.parametrize(
    ("task", "calibration"), [("multiclass", "temperature"), ("multiclass", "sigmoid"), ("binary", "isotonic")]
)
def test_they_add_up_through_calibration(task, calibration):
    table, targets = shop()
    rows = table.select("age", "city", "member")
    check_adds_up(fit(rows, targets[task], ["linear"], calibration=calibration), rows.head(30))


def test_generated_columns_credit_the_columns_that_they_come_from():
    features = np.random.default_rng(0).uniform(1, 9, (400, 3))
    model = fit(features, features[:, 0] / features[:, 1], {"boosting": {"crosses": [True], "rounds": [30]}})
    assert model.fitted.blend.encoders[0].crosses
    first, second, unused = np.abs(check_adds_up(model, features[:50]).contributions.to_numpy()).mean(axis=0)
    assert min(first, second) > 10 * unused


def test_a_linear_model_gives_each_coefficient_times_the_distance_from_the_mean():
    model = fit(STUDENTS, MARKS, {"linear": {"penalty": [0]}}, task="regression")
    explanation = check_adds_up(model, STUDENTS)
    np.testing.assert_allclose(explanation.contributions, (STUDENTS.to_numpy() - 3) * [1, 2], atol=1e-9)
    assert explanation.predictions["reasons"][1].to_list() == ["x2 = 1 lowers target by 4", "x1 = 2 lowers target by 1"]
    assert explanation.predictions["reasons"][4].to_list() == ["x2 = 4 raises target by 2"]


def test_log_odds_of_a_logistic_model_are_linear():
    model = fit(STUDENTS, PASSED, {"linear": {"penalty": [0.1]}})
    explanation = check_adds_up(model, pl.concat([STUDENTS, pl.DataFrame({"x1": [4], "x2": [2]})]), scale="log_odds")
    slopes = explanation.coefficients.sort("term")["value"].to_numpy()
    np.testing.assert_allclose(explanation.contributions[:8], (STUDENTS.to_numpy() - 3) * slopes, atol=1e-7)


def test_sampling_agrees_with_the_exact_answer():
    model, rows = shop_model("regression", "linear"), shop()[0].head(5)
    hidden = with_predictor(model, Opaque(model.fitted.blend.members[0].predictor.predict))
    exact, sampled = model.explain(rows), check_adds_up(hidden, rows, samples=256)
    assert (exact.summary()["sampled_share"], sampled.summary()["sampled_share"]) == (0, 1)
    # The two dates take one step, and share it evenly.
    halves = (pl.col("joined") + pl.col("paid")) / 2
    np.testing.assert_allclose(
        sampled.contributions, exact.contributions.with_columns(joined=halves, paid=halves), atol=0.05
    )


def test_sampling_splits_an_interaction_evenly_and_gives_an_unused_column_nothing():
    features = np.random.default_rng(0).uniform(-1, 1, (200, 3))
    model = with_predictor(fit(features, features.sum(axis=1), ["linear"]), Opaque(lambda x: x[:, 0] * x[:, 1]))
    explanation = check_adds_up(model, np.array([[3.0, 3.0, 1.0]]), samples=128)
    first, second, third = explanation.contributions.row(0)
    assert (first, third) == (pytest.approx(second, rel=0.1), 0)


def test_a_wide_table_is_sampled_in_groups_with_its_leading_columns_apart():
    random = np.random.default_rng(0)
    features = random.normal(size=(150, 100))
    model = fit(features, 5 * features[:, 90] + random.normal(size=150), ["linear"])
    hidden = with_predictor(model, Opaque(model.fitted.blend.members[0].predictor.predict))
    exact, sampled = model.explain(features[:3]), check_adds_up(hidden, features[:3], samples=64)
    np.testing.assert_allclose(sampled.contributions[:, 90], exact.contributions[:, 90], atol=0.15)


def test_a_row_is_explained_alike_in_any_batch_and_from_a_file(tmp_path):
    model, rows = blended(shop_model("binary", "boosting"), shop_model("binary", "knn")), shop()[0].head(9)
    model.save(tmp_path / "model.fw")
    together = model.explain(rows, threads=2).contributions
    np.testing.assert_allclose(fw.load(tmp_path / "model.fw").explain(rows[8:]).contributions, together[8:], atol=1e-12)
    check_adds_up(fw.Model(replace(model.fitted, insights=None)), rows)


def test_what_is_prepared_goes_with_its_model():
    model = blended(shop_model("binary", "linear"))
    model.explain(shop()[0].head(1))
    key = id(model.fitted), contributions.PERMUTATIONS
    assert key in contributions._prepared
    del model
    gc.collect()
    assert key not in contributions._prepared


def test_reasons_give_each_kind_of_value_as_the_row_has_it():
    model, row = shop_model("binary", "linear"), shop()[0].filter(pl.col("noise").is_null()).head(1)
    ((_, inputs),) = batches(model.fitted.pipeline, row, Reading())
    (reasons,) = top_reasons(model.fitted, inputs, 8, 1)
    assert reasons == model.explain(row, reasons=8).predictions["reasons"][0].to_list()
    assert all(" the probability of 'big' by " in reason for reason in reasons)
    cells = row.row(0, named=True)
    starts = [f"city = {cells['city']!r} ", f"joined = {cells['joined']} ", f"age = {cells['age']:.6g} "]
    starts += [f"member = {cells['member']} ".lower(), "noise being missing ", f"note = '{cells['note'][:15]} ...' "]
    assert [start for start in starts if not any(reason.startswith(start) for reason in reasons)] == []


def test_a_row_on_the_boundary_is_undecided():
    model = fit(STUDENTS, PASSED, ["linear"])
    deviations = STUDENTS.to_numpy().std(axis=0)
    found = with_predictor(model, LinearModel(deviations[None], np.zeros(1), "logit")).explain(M).predictions
    assert found["undecided"].to_list() == [True, False]
    assert "the row lies on the boundary" in found["reasons"][0][0]


def test_the_boundary_follows_the_costs():
    model = fit(STUDENTS, PASSED, ["linear"], costs=[[0, 1], [4, 0]])
    for chance, is_undecided in ((0.5, False), (0.2, True)):
        flat = LinearModel(np.zeros((1, 2)), np.log([chance / (1 - chance)]), "logit")
        assert with_predictor(model, flat).explain(M).predictions["undecided"][0] == is_undecided


def test_a_level_vote_is_undecided_though_class_frequencies_break_the_tie():
    sizes = pl.DataFrame({"size": [1.0, 2, 3, 4, 5, 6, 7, 8, 11, 12, 13, 14]})
    model = fit(sizes, [0] * 8 + [1] * 4, {"knn": {"n_neighbors": [2]}}, keep="size")
    found = model.explain(pl.DataFrame({"size": [9.5, 13.0]})).predictions
    assert found["value"][0] < 0.46
    assert found["undecided"].to_list() == [True, False]
    assert found["reasons"][0][0].endswith("votes are level")


@pytest.mark.parametrize("task", ["binary", "regression"])
def test_a_reason_about_a_text_names_the_word_that_matters(task):
    random = np.random.default_rng(0)
    is_glad, filler = random.random(300) < 0.5, random.choice(list("abcdefghij"), (300, 8))
    notes = [" ".join([*row, "great" if glad else "awful"]) for glad, row in zip(is_glad, filler, strict=True)]
    value, table = 3 * is_glad + random.normal(size=300), pl.DataFrame({"note": notes})
    model = fit(table, value > 1.5 if task == "binary" else value, ["linear"], types={"note": "text"})
    found = model.explain(pl.DataFrame({"note": [*notes[:6], None]})).predictions["reasons"].to_list()
    assert all(f"through {note[-5:]!r}" in reasons[0] for note, reasons in zip(notes[:6], found, strict=False))
    assert "through" not in "".join(found[6])


def test_a_reason_about_a_text_names_negations_but_no_filler():
    is_glad = np.arange(100) % 2
    table = pl.DataFrame({"note": np.array(["was not with the rest", "fine"])[is_glad]})
    model = fit(table, is_glad, ["linear"], types={"note": "text"}, split="random", keep="note")
    reason = model.explain(table.head(1)).predictions["reasons"][0][0]
    assert sorted(reason.partition("through ")[2].split(", ")) == ["'not'", "'rest'"]


@pytest.mark.parametrize("family", ["linear", "svm"])
def test_a_model_without_insights_has_about_the_same_base(family):
    first, second, noise = np.random.default_rng(0).normal(size=(3, 300))
    has_missing = pl.DataFrame({"a": first + 5, "b": np.where(noise > 1.5, np.nan, second)}, nan_to_null=True)
    model = fit(has_missing, first + second + 8 * (noise > 1.5), [family])
    bare = fw.Model(replace(model.fitted, insights=None))
    bases = [one.explain(has_missing.head(1)).predictions["base"][0] for one in (model, bare)]
    assert bases[1] == pytest.approx(bases[0], abs=1)
