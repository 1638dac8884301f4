"""The search through `fit`: folds, waves, limits, guests and refits."""

import pickle
from collections import Counter
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from sklearn import ensemble, linear_model, model_selection, neighbors, svm
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import foldwise as fw
from foldwise.families import FAMILIES
from foldwise.selection import clock, validation


def table(rows=600, seed=0):
    random = np.random.default_rng(seed)
    a, b, c = random.normal(size=(3, rows))
    return pl.DataFrame({"a": a, "b": b, "c": c, "y": 2 * a * b + c + random.normal(size=rows) / 2 > 0})


def fit(data=None, **options):
    defaults = {"models": "linear", "test_size": 0, "diagnostics": False}
    return fw.fit(table() if data is None else data, "y", **defaults | options)


def families(model):
    return Counter(model.leaderboard["family"])


def test_three_grids_of_eight_on_five_folds_make_121_fits(monkeypatch):
    sizes = Counter()
    for name in ("linear", "tree", "forest"):
        learn = type(FAMILIES[name]).fit

        def counted(family, sample, candidates, seed, threads, learn=learn):
            sizes[len(sample.y)] += len(candidates)
            return learn(family, sample, candidates, seed, threads)

        monkeypatch.setattr(type(FAMILIES[name]), "fit", counted)
    eight = range(1, 9)
    grids = {"linear": {"penalty": eight}, "tree": {"max_depth": eight}, "forest": {"trees": eight}}
    model = fit(table(500), models=grids, threads=1)
    assert sizes == {400: 120, 500: 1}
    assert model.summary()["fits"] == 121


STUDENTS = np.array([[1, 2, 2, 3, 3, 4, 3, 6], [3, 1, 3, 2, 4, 3, 5, 3]], float).T
PASSED = np.repeat([0, 1], 4)


@pytest.mark.parametrize(
    ("folds", "counts", "expected"),
    [
        (range(8), [1, 3], [0.875, 1.0, 0.875, 0.875]),
        (range(8), [5], [0.75] * 4),
        ([0, 1, 2, 3] * 2, [1, 3, 5], [0.875, 1.0, 0.875, 0.875]),
        (np.arange(8) // 2, [1], [0.875, 0.75, 0.75, 0.875]),
        (np.arange(8) // 2, [3], [0.625, 0.5, 0.5, 0.625]),
        (np.arange(8) // 2, [5], [0] * 4),
    ],
)
def test_eight_students_under_each_rule_for_a_level_vote(folds, counts, expected):
    def outright(model, rows, y):
        shares = model.predict_proba(rows)
        return np.mean((shares.max(axis=1) > 0.5) & (model.predict(rows) == y))

    rules = [("all", PASSED, None), ("all", 1 - PASSED, None), ("all", PASSED, outright), ("first", PASSED, None)]
    for (ties, y, scoring), score in zip(rules, expected, strict=True):
        search = fw.GridSearchCV(
            fw.KNeighborsClassifier(ties=ties),
            {"n_neighbors": counts},
            cv=model_selection.PredefinedSplit(list(folds)),
            scoring=scoring,
        )
        assert search.fit(STUDENTS, y).cv_results_["mean_test_score"] == pytest.approx([score] * len(counts))


@pytest.mark.parametrize(
    ("rows", "options", "folds", "repeats"),
    [
        (200, {}, 5, 3),
        (200, {"folds": 4}, 4, 1),
        (600, {}, 5, 1),
        (600, {"repeats": 2}, 5, 2),
        (30, {"folds": "loo"}, 30, 1),
    ],
)
def test_each_repeat_holds_out_every_row_once(rows, options, folds, repeats):
    model = fit(table(rows), **options)
    assert (model.summary()["split"]["folds"], model.summary()["split"]["repeats"]) == (folds, repeats)
    assert sorted(model.oof["repeat", "row"].iter_rows()) == [(n, row) for n in range(repeats) for row in range(rows)]
    partitions = model.oof.group_by("fold").agg(pl.col("row").sort())["row"].to_list()
    assert len(set(map(tuple, partitions))) == folds * repeats


def test_leave_one_out_leaves_a_whole_group():
    oof = fit(table(60), folds="loo", group=np.arange(60) // 6).oof
    assert oof["fold"].n_unique() == 10
    assert oof.group_by("fold").agg((pl.col("row") // 6).n_unique())["row"].max() == 1


def test_the_users_folds_are_used_as_given_and_listed_positions_are_the_tables():
    splitter = model_selection.ShuffleSplit(3, test_size=0.5, random_state=0)
    pairs = list(splitter.split(np.zeros(600)))
    for folds, test_size in ((splitter, 0), (pairs, 0), (pairs, 0.2)):
        oof = fit(folds=folds, test_size=test_size).oof
        for number, (_, held_out) in enumerate(pairs):
            found = set(oof.filter(fold=number, repeat=number)["row"])
            assert found == set(held_out) if not test_size else set() < found < set(held_out)


def test_folds_that_break_the_groups_are_named():
    def kinds(splitter):
        return [finding["kind"] for finding in fit(folds=splitter, group=np.arange(600) % 50).summary()["findings"]]

    with pytest.warns(UserWarning, match="groups"):
        assert "own_folds" in kinds(model_selection.KFold(3))
    assert "own_folds" not in kinds(model_selection.GroupKFold(3))


def test_a_large_table_validates_on_a_sample_unless_folds_are_given(monkeypatch):
    monkeypatch.setattr(validation, "_VALIDATED_ROWS", {"standard": 100})
    data = table(6_000)
    capped, whole = fit(data), fit(data, folds=5)
    assert (capped.summary()["split"]["folds"], len(capped.oof), len(whole.oof)) == (1, 300, 6_000)
    assert capped.summary()["rows"]["train"] == 6_000
    rare = fit(data.with_columns(y=pl.col("a") + pl.col("b") / 5 > 3.1))
    assert len(rare.oof) > 3_000


def test_winning_families_get_more_and_the_seed_fixes_the_plan(tmp_path):
    for threads in (1, 3):
        model = fit(models=["linear", "boosting", "ensemble"], threads=threads)
        model.save(tmp_path / str(threads))
    assert (tmp_path / "1").read_bytes() == (tmp_path / "3").read_bytes()
    assert families(model)["boosting"] > 5
    assert "ensemble" in families(model)


def test_a_family_that_cannot_win_gets_no_more():
    values = np.random.default_rng(0).normal(size=(600, 40))
    model = fw.fit(values, values.sum(axis=1), models=["linear", "forest"], test_size=0, diagnostics=False)
    assert families(model)["forest"] == 1


@pytest.fixture
def seconds(monkeypatch):
    """A clock that moves only when a booster is fitted, by one second."""
    now = SimpleNamespace(value=0.0, interrupt_at=np.inf)
    learn = type(FAMILIES["boosting"]).fit

    def slowly(family, sample, candidates, seed, threads):
        now.value += 1
        if now.value == now.interrupt_at:
            raise KeyboardInterrupt
        return learn(family, sample, [settings | {"learning_rate": 0.5} for settings in candidates], seed, threads)

    monkeypatch.setattr(clock, "time", SimpleNamespace(monotonic=lambda: now.value))
    monkeypatch.setattr(type(FAMILIES["boosting"]), "fit", slowly)
    return now


@pytest.mark.parametrize("limit", [8, 30, 100])
def test_a_time_limit_is_kept_and_used(seconds, limit):
    model = fit(models="boosting", time_limit=limit, threads=1)
    assert 0.6 * limit <= seconds.value <= 1.1 * limit + 1
    assert model.summary()["chosen"].startswith("boosting")


def test_a_limit_too_small_for_anything_gives_the_baseline_and_says_why():
    model = fit(models="boosting", time_limit=1e-6, test_size=0.2)
    summary = model.summary()
    assert (summary["chosen"], summary["members_from"]) == ("baseline", "folds")
    assert {failure["reason"] for failure in summary["failed"]} == {"there was no time for it"}
    assert summary["test"]["log_loss"] == pytest.approx(np.log(2), abs=0.02)


def test_ctrl_c_gives_the_best_so_far_from_its_fold_models(seconds):
    seconds.interrupt_at = 8
    model = fit(models="boosting", threads=1, folds=5, test_size=0.2, diagnostics=True)
    summary = model.summary()
    assert (seconds.value, summary["chosen"], summary["members_from"]) == (8, "boosting_1", "folds")
    assert {"interrupted", "no_refit"} <= {finding["kind"] for finding in summary["findings"]}
    assert summary["test"]["roc_auc"] > 0.8


def test_ctrl_c_with_nothing_to_offer_is_raised(seconds):
    seconds.interrupt_at = 2
    with pytest.raises(KeyboardInterrupt):
        fit(models="boosting", threads=1)


def test_a_guest_is_scored_on_our_folds_and_is_never_saved(tmp_path):
    data, guest = table(), make_pipeline(StandardScaler(), neighbors.KNeighborsClassifier(30))
    model = fit(models=["linear", {"theirs": guest}])
    assert (model.summary()["chosen"], families(model)["guest"]) == ("theirs", 1)
    folds = model_selection.PredefinedSplit(model.oof["fold"])
    expected = model_selection.cross_val_predict(guest, data.drop("y"), data["y"], cv=folds, method="predict_proba")
    plain = fit(models=guest, calibration="none").oof
    np.testing.assert_allclose(plain["proba_True"], expected[:, 1], atol=1e-6)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model.refit(data))).predict(data), model.predict(data))
    with pytest.raises(fw.InputError, match="holds no code"):
        model.save(tmp_path / "model.fw")
    assert not list(tmp_path.iterdir())


def test_guests_with_class_weights_or_no_probabilities_get_true_ones():
    data = table(3_000).with_columns(y=pl.col("a") + pl.col("b") > 2.2).drop("b")
    guests = [linear_model.LogisticRegression(class_weight="balanced"), svm.LinearSVC()]
    scores = dict(fit(data, models=["linear", *guests]).leaderboard["name", "cv_mean"].iter_rows())
    ours = min(score for name, score in scores.items() if name.startswith("linear_"))
    assert [scores["LogisticRegression"], scores["LinearSVC"]] == pytest.approx([ours] * 2, rel=0.03)


def test_a_guest_that_ignores_weights_fails_by_name():
    guests = [neighbors.KNeighborsClassifier(), ensemble.RandomForestClassifier(3)]
    (failure,) = fit(models=guests, weight=np.arange(600) % 3 + 1).summary()["failed"]
    assert failure == {"name": "KNeighborsClassifier", "reason": "it takes no sample_weight, and the rows have weights"}


@pytest.fixture(scope="module")
def tested():
    return fit(models=["linear", "tree", "knn", "ensemble"], test_size=0.2, costs={"fp": 1, "fn": 4})


def test_a_refit_keeps_the_recipe_and_has_no_test_score(tested, tmp_path):
    flipped = table(seed=1).with_columns(~pl.col("y"))
    tested.save(tmp_path / "model.fw")
    again = fw.load(tmp_path / "model.fw").refit(flipped)
    before, after = tested.summary(), again.summary()
    assert (after["test"], after["test_interval"], after["rows"]) == (None, None, {"train": 600, "test": 0})
    assert sorted(after["members"], key=str) == sorted(before["members"], key=str)
    assert again.evaluate(flipped)["roc_auc"] > 0.85 > 0.15 > tested.evaluate(flipped)["roc_auc"]
    assert "cost" in again.evaluate(flipped)


def test_another_candidate_can_be_refitted(tested):
    again = tested.refit(table(), candidate="baseline")
    assert (again.summary()["chosen"], again.summary()["test"]) == ("baseline", None)
    assert "best mean" not in again.summary()["verdict"]
    assert np.ptp(again.predict_proba(table())[:, 0]) == 0
    with pytest.raises(fw.InputError, match="no candidate 'best'"):
        tested.refit(table(), candidate="best")


def test_a_refit_obeys_the_groups_and_asks_for_them():
    data = table().with_columns(shop=pl.int_range(600) % 30)
    model = fit(data, group="shop")
    assert model.refit(data).oof.group_by(pl.col("row") % 30).agg(pl.col("fold").n_unique())["fold"].max() == 1
    with pytest.raises(fw.InputError, match="obey 'shop'"):
        model.refit(table())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"time_limit": 0}, "time_limit is 0"),
        ({"prefer": "cheap"}, "no preference 'cheap'"),
        ({"folds": "all"}, "'loo' or a splitter"),
        ({"folds": [([0, 1, 2], [2, 3])]}, "on both sides"),
        ({"folds": [1, 2]}, "cannot be made"),
        ({"folds": model_selection.GroupKFold()}, "cannot be made"),
        ({"folds": "loo", "time": np.arange(600)}, "by time"),
        ({"repeats": 2, "time": np.arange(600)}, "can be repeated"),
        ({"models": linear_model.Ridge()}, "does not suit a binary task"),
        ({"models": svm.SVC}, "is a class"),
        ({"models": {"linear_2": svm.SVC()}}, "one of our names"),
    ],
)
def test_a_mistake_is_named(options, cause):
    with pytest.raises(fw.InputError, match=cause):
        fit(**options)
