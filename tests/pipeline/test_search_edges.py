"""The search at its edges: unruly guests, Ctrl-C after the search, extreme scales, and what a fold may see."""

from importlib import import_module

import numpy as np
import polars as pl
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import LinearSVC

import foldwise as fw
from foldwise.engines.trees import binning
from foldwise.families import FAMILIES
from foldwise.features.crosses import TargetEncodedCross
from foldwise.folds import Split
from foldwise.selection.plan import Candidate
from foldwise.selection.trials import Trials
from foldwise.store.records import are_equal
from foldwise.table.dataset import Dataset
from foldwise.table.inputs import Inputs

A, B, NOISE = np.random.default_rng(0).normal(size=(3, 300))
TABLE = pl.DataFrame({"a": A, "b": B, "y": A + B + NOISE > 0})


def fit(models, data=TABLE, **options):
    return fw.fit(
        data, "y", models=models, **{"test_size": 0, "diagnostics": False, "folds": 3, "threads": 1} | options
    )


def scores(model):
    return dict(model.leaderboard["name", "cv_mean"].iter_rows())


class Says(ClassifierMixin, BaseEstimator):
    def __init__(self, shares=(0.5, 0.5), n_jobs=None):
        self.shares, self.n_jobs = shares, n_jobs

    def fit(self, X, y):
        if self.n_jobs != 1:
            raise RuntimeError(f"{self.n_jobs} threads")
        return self

    def predict_proba(self, X):
        return np.tile(self.shares, (len(X), 1))


def test_a_guest_that_writes_to_its_input_changes_no_other_score():
    writer = make_pipeline(MinMaxScaler((5, 9), copy=False), LogisticRegression())
    alone, beside = fit({"other": LogisticRegression()}), fit({"writer": writer, "other": LogisticRegression()})
    assert scores(alone)["other"] == scores(beside)["other"]


def test_a_guest_is_ranked_only_on_true_probabilities_and_takes_one_thread_unless_told():
    guests = {"fair": Says(), "sure": Says((1, 1)), "wild": Says((-1, 2)), "mute": Says((np.nan, np.nan))}
    model = fit(guests | {"told": Says(n_jobs=3)})
    reasons = {failure["name"]: failure["reason"] for failure in model.summary()["failed"]}
    assert scores(model)["fair"] == pytest.approx(np.log(2))
    assert "sum to 1" in reasons["sure"]
    assert "negative" in reasons["wild"]
    assert "not finite" in reasons["mute"]
    assert "3 threads" in reasons["told"]


def test_a_calibrated_pipeline_learns_from_the_weights():
    is_trusted = np.arange(300) % 3 == 0
    data = TABLE.with_columns(y=np.where(is_trusted, A > 0, B > 0))
    model = fit(make_pipeline(StandardScaler(), LinearSVC()), data, weight=np.where(is_trusted, 1, 1e-3))
    assert np.mean(model.predict(data) == (A > 0)) > 0.93


def test_a_guest_that_takes_no_weights_fails_even_inside_the_calibrator():
    class Voter(KNeighborsClassifier):
        predict_proba = property()

    (failure,) = fit(Voter(), weight=1 + np.arange(300) % 2).summary()["failed"]
    assert "takes no sample_weight" in failure["reason"]


def interrupt(monkeypatch, *sizes):
    learn = type(FAMILIES["linear"]).fit

    def interrupted(family, sample, *rest):
        if len(sample.y) in sizes:
            raise KeyboardInterrupt
        return learn(family, sample, *rest)

    monkeypatch.setattr(type(FAMILIES["linear"]), "fit", interrupted)


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_in_the_refit_gives_the_fold_models(monkeypatch, threads):
    interrupt(monkeypatch, 300)
    model = fit("linear", threads=threads)
    summary = model.summary()
    assert summary["members_from"] == "folds"
    assert {"interrupted", "no_refit"} <= {finding["kind"] for finding in summary["findings"]}
    assert model.evaluate(TABLE)["roc_auc"] > 0.8


@pytest.mark.parametrize("size", [200, 300])  # a fold, and all rows
def test_ctrl_c_in_a_later_refit_is_raised(monkeypatch, size):
    model = fit("linear")
    interrupt(monkeypatch, size)
    with pytest.raises(KeyboardInterrupt):
        model.refit(TABLE)


def test_a_grid_of_boosters_bins_each_fold_once_and_scores_as_each_would_alone(monkeypatch):
    alone, sizes, bin_table = fit({"boosting": {"max_leaves": 5}}), [], binning.bin_table

    def counted(features, *rest, **options):
        sizes.append(len(features))
        return bin_table(features, *rest, **options)

    monkeypatch.setattr(binning, "bin_table", counted)
    assert scores(fit({"boosting": {"max_leaves": [2, 3, 5]}}))["boosting_3"] == scores(alone)["boosting"]
    assert sizes.count(200) == 3


def test_a_second_grid_does_not_silently_replace_the_first():
    with pytest.raises(fw.InputError, match="named twice"):
        fit([{"linear": {"penalty": 1}}, {"linear": {"penalty": 2}}])


@pytest.mark.parametrize("scale", [1e-200, 1e300])
def test_targets_and_weights_that_cannot_be_squared_are_refused(scale):
    with pytest.raises(fw.InputError, match=r"largest 'y' .* Rescale"):
        fit("linear", TABLE.with_columns(y=A * scale))
    with pytest.raises(fw.InputError, match=r"largest weight .* Rescale"):
        fit("linear", weight=np.full(300, scale))


def test_held_out_rows_cannot_alter_a_fold_with_crosses():
    random = np.random.default_rng(0)
    numbers = np.vstack([random.integers(12, size=(2, 3_000)), random.uniform(1, 5, (2, 3_000))])
    cells = random.normal(size=(12, 12))[tuple(numbers[:2].astype(int))]
    y = cells + numbers[2] / numbers[3] + random.normal(size=3_000) / 3
    fold = Split(np.arange(2_400), np.arange(2_400, 3_000))
    candidate = Candidate("boosting", "boosting", {"crosses": True, "learning_rate": 0.5})

    def fitted():
        rows = Dataset(Inputs.of(3_000, numbers.copy()), y.copy(), None, np.arange(3_000))
        return Trials(rows, [fold], 0, 0).run([candidate], 0, 1)[0].model

    before = fitted()
    numbers[:, fold.held_out], y[fold.held_out] = random.normal(size=(4, 600)) * 100, 1e6
    assert any(isinstance(cross, TargetEncodedCross) for cross in before[0].crosses)
    assert are_equal(before, fitted())


def test_a_refit_asks_for_the_weight_column():
    model = fit("linear", TABLE.with_columns(share=1 + np.arange(300) % 3), weight="share")
    with pytest.raises(fw.InputError, match="weighted by 'share'"):
        model.refit(TABLE)


def test_a_refit_asks_for_weights_that_were_values_and_uses_them():
    weight = np.where(TABLE["y"], 9, 1)
    model = fit("baseline", weight=weight)
    with pytest.raises(fw.InputError, match="weighted by values"):
        model.refit(TABLE)
    assert model.refit(TABLE, weight=weight).predict_proba(TABLE)[0, 1] > 0.85


def test_ctrl_c_in_the_retraining_keeps_the_tested_model_and_says_so(monkeypatch):
    interrupt(monkeypatch, 300)
    summary = fit("linear", test_size=0.2, refit="all").summary()
    assert summary["members_from"] == "refit"
    assert {"interrupted", "no_refit"} <= {finding["kind"] for finding in summary["findings"]}


def press_ctrl_c(monkeypatch, step, times=1):
    module, _, name = f"foldwise.{step}".rpartition(".")
    original, presses = getattr(import_module(module), name), list(range(times))

    def interrupted(*arguments):
        if presses:
            presses.pop()
            raise KeyboardInterrupt
        return original(*arguments)

    monkeypatch.setattr(import_module(module), name, interrupted)


@pytest.mark.parametrize(
    ("step", "source"),
    [
        ("pipeline.choosing.rank", "folds"),
        ("pipeline.finishing.fit_decision", "refit"),
        ("pipeline.local.score_intervals", "refit"),
        ("explain.insights.compute_insights", "refit"),
        ("explain.regions.draw_regions", "refit"),
    ],
)
def test_ctrl_c_after_the_search_keeps_its_result_and_starts_no_more_fits(monkeypatch, step, source):
    whole = fit("linear", test_size=0.2).summary()
    press_ctrl_c(monkeypatch, step)
    summary = fit("linear", test_size=0.2, diagnostics=True, refit="all").summary()
    assert (summary["leaderboard"], summary["members_from"], summary["refit"]) == (
        whole["leaderboard"],
        source,
        "train",
    )
    assert [finding["kind"] for finding in summary["findings"]].count("interrupted") == 1
    assert summary["test"] == pytest.approx(whole["test"], abs=0.05 if source == "folds" else 0)


def test_a_second_ctrl_c_is_raised(monkeypatch):
    press_ctrl_c(monkeypatch, "pipeline.choosing.rank", times=2)
    with pytest.raises(KeyboardInterrupt):
        fit("linear")
