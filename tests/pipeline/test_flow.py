import json
import pickle
import random
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import foldwise as fw
from foldwise.families import FAMILIES

SMALL = {"boosting": {"max_leaves": [4], "learning_rate": [0.3]}}


def customers(rows=400, seed=0):
    generator = np.random.default_rng(seed)
    age, plan = generator.normal(40, 10, rows), generator.choice(["basic", "plus", "pro", "trial"], rows)
    risk = (age - 40) / 5 + 3 * (plan == "plus") + generator.normal(size=rows)
    age[::17] = np.nan
    return pl.DataFrame({"age": age, "plan": plan, "churn": np.where(risk > 1.5, "yes", "no")})


@pytest.fixture(scope="module")
def model():
    return fw.fit(customers(), "churn", models="boosting", folds=5)


def test_boosting_beats_the_baseline_and_the_test_rows_agree(model):
    summary = json.loads(json.dumps(model.summary(), allow_nan=False))
    assert (summary["task"], summary["metric"], summary["positive"]) == ("binary", "log_loss", "yes")
    assert summary["rows"] == {"train": 320, "test": 80}
    assert summary["fits"] == 5 * (len(summary["leaderboard"]) - 1) + 1
    assert summary["chosen"] == model.leaderboard["name"][0] != "baseline"
    assert model.leaderboard["cv_mean"].is_sorted()
    assert summary["test"]["roc_auc"] > 0.85
    assert summary["chosen"] in repr(model)


def test_scores_can_be_recomputed_from_the_rows(model):
    data, oof = customers(), model.oof
    assert oof["truth"].to_list() == data["churn"].gather(oof["row"]).to_list()
    loss = -pl.when(pl.col("truth") == "yes").then("proba_yes").otherwise("proba_no").log().mean()
    by_fold = oof.group_by("fold").agg(loss=loss)["loss"]
    best = model.summary()["leaderboard"][0]
    assert best["cv_mean"] == pytest.approx(by_fold.mean())
    assert best["cv_se"] >= by_fold.std() / np.sqrt(5) - 1e-9
    assert model.evaluate(data[np.setdiff1d(range(400), oof["row"])]) == model.summary()["test"]


def test_the_seed_fixes_the_file_for_any_thread_count_and_no_global_state_moves(tmp_path):
    before = random.getstate(), pickle.dumps(np.random.get_state())
    for name, seed, threads in [("one", 1, 1), ("many", 1, 7), ("other", 2, 1)]:
        fw.fit(customers(), "churn", seed=seed, threads=threads, models=SMALL).save(tmp_path / name)
    assert (tmp_path / "one").read_bytes() == (tmp_path / "many").read_bytes() != (tmp_path / "other").read_bytes()
    assert before == (random.getstate(), pickle.dumps(np.random.get_state()))


def test_test_rows_change_nothing_but_the_test_scores_and_the_verdict(tmp_path):
    garbage = customers(seed=2).with_columns(age=pl.col("age") * 1e6, plan=pl.lit("unheard of"))
    first, second = (fw.fit(customers(), "churn", test=test, models=SMALL) for test in (customers(seed=1), garbage))
    assert first.summary()["test"] != second.summary()["test"]
    for key in ("chosen", "members", "cv_corrected", "decision", "insights", "columns", "fits"):
        assert first.summary()[key] == second.summary()[key]
    assert_frame_equal(first.leaderboard.drop("tied"), second.leaderboard.drop("tied"))
    assert_frame_equal(first.oof, second.oof)
    for name, one in {"first": first, "second": second}.items():
        fw.Model(replace(one.fitted, results=first.fitted.results)).save(tmp_path / name)
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()
    np.testing.assert_array_equal(first.predict_proba(garbage), second.predict_proba(garbage))


def test_a_folds_held_out_rows_cannot_alter_what_it_fitted():
    data = customers().drop("churn").with_columns(y=pl.col("age").fill_nan(0) // 3 + 0.5)
    clean = fw.fit(data, "y", models=SMALL, test_size=0, split="random").oof.filter(fold=0)
    spoiled = pl.int_range(pl.len()).is_in(clean["row"][1:].to_list())
    garbage = {"age": -1e3, "plan": "aaa", "y": 41.0}
    data = data.with_columns(pl.when(spoiled).then(pl.lit(v)).otherwise(k).alias(k) for k, v in garbage.items())
    assert fw.fit(data, "y", models=SMALL, test_size=0, split="random").oof.filter(fold=0).row(0) == clean.row(0)


def test_saving_and_pickling_change_nothing(model, tmp_path):
    model.save(tmp_path / "model.fw")
    for copy in (fw.load(tmp_path / "model.fw"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.predict_proba(customers()), model.predict_proba(customers()))
        assert copy.summary() == model.summary()
    assert_frame_equal(copy.oof, model.oof)  # which the pickle holds, and the file does not


def test_the_schema_rules_at_predict_time(model, caplog):
    data = customers(20)
    expected = model.predict_proba(data)
    shuffled = data.select(pl.lit([1]).alias("extra"), pl.col("plan").cast(pl.Categorical), pl.col("age").cast(str))
    np.testing.assert_array_equal(model.predict_proba(shuffled), expected)
    np.testing.assert_array_equal(model.predict_proba(data.drop("churn").to_numpy()), expected)
    np.testing.assert_array_equal(np.vstack([model.predict_proba(data[row]) for row in range(20)]), expected)
    assert not caplog.text
    blank, new = (model.predict_proba(pl.DataFrame({"age": [None], "plan": [plan]})) for plan in (None, "new"))
    np.testing.assert_array_equal(blank, new)
    assert "'plan' has new categories, such as 'new', in 1 of 1 rows" in caplog.text
    with pytest.raises(fw.InputError, match="no column 'age'"):
        model.predict(data.drop("age"))


@pytest.mark.parametrize("labels", [[False, True], [7, 30, 100], ["1", "2"], [0.5, 2.5]])
def test_arrays_in_and_labels_back_in_their_own_type(labels):
    codes = np.arange(120) % len(labels)
    features, y = codes.reshape(-1, 1).astype(np.float32), np.array(labels)[codes]
    model = fw.fit(features, y, test=(features, y), models=SMALL)
    np.testing.assert_array_equal(model.predict(features), y, strict=True)
    assert model.classes.tolist() == labels
    assert model.evaluate(features, y)["accuracy"] == model.summary()["test"]["accuracy"] == 1
    with pytest.raises(fw.InputError, match="has 2 columns"):
        model.predict(np.zeros((1, 2)))


def test_weights_count_in_fitting_and_scoring_and_unlabelled_rows_are_counted():
    data = pl.DataFrame({"x": np.arange(42) / 2, "y": [0.5, 4.5] * 20 + [None, 1e9], "w": [3, 1] * 20 + [None, 0]})
    model = fw.fit(data, "y", task="regression", weight="w", models="baseline", test_size=0)
    assert model.predict(data[0]) == pytest.approx([1.5])
    assert model.evaluate(data)["rmse"] == pytest.approx(np.sqrt(3))
    assert (model.summary()["columns"], model.summary()["test"]) == ({"x": "number"}, None)
    assert model.summary()["findings"][0]["message"].endswith("weight of 0: 2.")


def test_refit_all_keeps_the_test_score_and_trains_on_every_row():
    data = pl.DataFrame({"x": range(50), "y": np.arange(50.0) ** 2})
    tested, shipped = (fw.fit(data, "y", models="baseline", refit=refit) for refit in ("auto", "all"))
    assert tested.summary()["test"] == shipped.summary()["test"]
    assert shipped.predict(data)[0] == pytest.approx(data["y"].mean()) != tested.predict(data)[0]


@pytest.mark.parametrize("metric", ["roc_auc", "mae"])
def test_the_chosen_metric_ranks_in_its_own_direction(metric):
    data = customers().with_columns(spend=pl.col("age").fill_nan(0) // 3)
    board = fw.fit(data, "churn" if metric == "roc_auc" else "spend", metric=metric, models=SMALL).leaderboard
    assert board["family"][-1] == "baseline"
    assert board["cv_mean"].is_sorted(descending=metric == "roc_auc")


def test_a_class_of_one_row_is_trained_on_and_named():
    data = customers().with_columns(churn=pl.when(pl.int_range(400) == 3).then(pl.lit("died")).otherwise("churn"))
    model = fw.fit(data, "churn", models=SMALL, types={"age": "category"})
    assert 3 in model.oof["row"]
    assert model.summary()["columns"]["age"] == "category"
    assert any("'died'" in finding["message"] for finding in model.summary()["findings"])


def test_a_totals_row_is_refused(tmp_path):
    (tmp_path / "sales.csv").write_text("day,sales\n" + "".join(f"{day},{day}\n" for day in range(1, 21)) + ",210")
    with pytest.raises(fw.InputError, match="Remove the totals row"):
        fw.fit(tmp_path / "sales.csv", "sales")


@pytest.mark.parametrize("rows", [4, 5, 9])
def test_the_smallest_tables_fit(rows):
    data = pl.DataFrame({"x": range(rows), "y": np.arange(rows) % 2})
    for task in ("binary", "regression"):
        assert not fw.fit(data, "y", task=task, folds=2, test_size=0, models="boosting").summary()["failed"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"target": "chrun"}, "Did you mean 'churn'"),
        ({"target": [0, 1]}, "2 values for 400 rows"),
        ({"target": ["a"] + ["b"] * 399}, "Add rows of the rare classes"),
        ({"data": customers(4)}, "for 5 folds"),
        ({"data": customers().clear()}, "no rows"),
        ({"data": 5}, "has type int"),
        ({"drop": ["age", "plan"]}, "nothing to learn from"),
        ({"drop": "height"}, "no column 'height'"),
        ({"types": {"age": "float"}}, "Unknown type 'float'"),
        ({"types": {"plan": "number"}}, "not a number"),
        ({"metric": "rmse"}, "no metric 'rmse' for a binary task"),
        ({"weight": [-1.0] * 400}, "weight of 0 or more"),
        ({"test": customers().drop("plan")}, "no column 'plan'"),
        ({"split": "later"}, "Choose from auto, random"),
        ({"split": "time"}, "No column holds the dates"),
        ({"split": "group"}, "No column looks like the code"),
        ({"split": "random", "group": "plan"}, "obeys no group"),
        ({"time": "plan"}, "neither dates nor numbers"),
        ({"group": [0] * 400}, "too few groups"),
        ({"keep": "age", "drop": "age"}, "Choose one"),
        ({"group": "churn"}, "is the target"),
        ({"decimal": ";"}, "decimal is ';'"),
        ({"encoding": "klingon"}, "no encoding"),
        ({"folds": 1}, "folds is 1"),
        ({"test_size": 20}, "test_size is 20"),
        ({"seed": -1}, "seed is -1"),
        ({"threads": 0}, "thread count is 0"),
    ],
)
def test_a_mistake_is_named(options, cause):
    with pytest.raises(fw.InputError, match=cause):
        fw.fit(**{"data": customers(), "target": "churn", "models": "baseline"} | options)


@pytest.mark.parametrize("step", ["portfolio", "fit", "settle", "one candidate", "refit"])
def test_a_failure_is_listed_and_the_run_goes_on(monkeypatch, step):
    boosting = type(FAMILIES["boosting"])
    fit = boosting.fit

    def fail(*arguments):
        raise ZeroDivisionError("on purpose")

    def fail_some(family, sample, candidates, seed, threads):
        is_faulty = any(settings["rounds"] == 9 for settings in candidates) and (
            step != "refit" or len(sample.y) == 320
        )
        return (fail if is_faulty else fit)(family, sample, candidates, seed, threads)

    is_whole = hasattr(boosting, step)
    monkeypatch.setattr(boosting, *((step, fail) if is_whole else ("fit", fail_some)))
    models = "boosting" if is_whole else {"boosting": {"rounds": [2, 9]}}
    summary = fw.fit(customers(), "churn", models=models, effort="quick").summary()
    assert summary["failed"] == [
        {"name": "boosting" if is_whole else "boosting_2", "reason": "ZeroDivisionError: on purpose"}
    ]
    assert summary["chosen"] == ("baseline" if is_whole else "boosting_1")


def test_text_and_many_levels_are_learned_from_and_saved(tmp_path):
    generator = np.random.default_rng(0)
    liked, city = generator.random(600) < 0.5, generator.integers(0, 40, 600)
    filler = [" ".join(generator.choice(list("abcdefghij"), 6)) for _ in liked]
    review = [f"{words} was {'good' if like else 'bad'}" for words, like in zip(filler, liked, strict=True)]
    data = pl.DataFrame({"review": review, "city": [f"c{code}" for code in city], "y": 2 * liked + city % 2})
    fw.fit(data, "y", models=SMALL).save(tmp_path / "model.fw")
    model = fw.load(tmp_path / "model.fw")
    assert model.summary()["columns"] == {"review": "text", "city": "category"}
    assert model.summary()["test"]["accuracy"] > 0.95
    assert model.predict(pl.DataFrame({"review": ["GOOD!"], "city": ["c3"]})).tolist() == [3]


def test_any_column_name_works(tmp_path):
    names = ["^a.*$", "*", "", " padded ", "a\nb", "名前", "prediction", "count"]
    numbers = np.random.default_rng(0).normal(size=(len(names), 80))
    data = pl.DataFrame(dict(zip(names, numbers, strict=True)) | {"^y$": numbers[0] + numbers[1] > 0})
    data.write_parquet(tmp_path / "table.parquet")
    model = fw.fit(tmp_path / "table.parquet", "^y$", models=SMALL)
    assert list(model.summary()["columns"]) == names
    assert model.evaluate(data)["roc_auc"] > 0.9


def test_a_table_of_five_thousand_columns():
    features = np.random.default_rng(0).normal(size=(60, 5000))
    model = fw.fit(features, features[:, 4321] > 0, models={"boosting": {"rounds": 3, "min_leaf_rows": 5}}, folds=2)
    assert len(model.summary()["columns"]) == 5000
    assert {"wide", "small", "dominant"} <= {finding["kind"] for finding in model.summary()["findings"]}
    assert model.summary()["test"]["accuracy"] > 0.8
