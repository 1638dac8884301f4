import numpy as np
import polars as pl
import pytest

import foldwise as fw
from foldwise.selection import validation

QUICK = {"models": "linear", "effort": "quick", "diagnostics": False, "threads": 1}


def table(rows, seed, signal=1.0, above=None):
    random = np.random.default_rng(seed)
    x, other, noise = random.normal(size=(3, rows))
    y = signal * x + noise
    return pl.DataFrame({"x": x, "other": other, "y": y if above is None else y > above})


@pytest.mark.parametrize(("metric", "constant"), [("rmse", np.mean), ("mae", np.median)])
def test_the_training_rows_constant_is_scored_on_the_test_rows(metric, constant):
    training, test = table(301, 0), table(100, 1).with_columns(pl.col("y") + 0.5)
    summary = fw.fit(training, "y", test=test, metric=metric, store_rows=True, **QUICK).summary()
    errors = test["y"].to_numpy() - constant(training["y"].to_numpy())
    assert summary["test_baseline"].keys() == summary["test"].keys()
    assert summary["test_baseline"]["mae"] == pytest.approx(np.abs(errors).mean())
    assert summary["test_gain"] == summary["test_baseline"][metric] - summary["test"][metric]
    low, high = summary["test_gain_interval"]
    assert 0 < low < summary["test_gain"] < high


@pytest.mark.parametrize(
    ("options", "flags"),
    [
        ({}, False),
        ({"costs": {"fp": 1, "fn": 9}}, True),
        ({"costs": {"fp": 1, "fn": 9}, "prevalence": 0.02}, False),
        ({"metric": "f1"}, True),
        ({"metric": "balanced_accuracy"}, False),
        ({"min_recall": 0.8}, True),
        ({"min_precision": 0.6}, False),
    ],
)
def test_the_baseline_gives_the_one_answer_that_suits_the_rule(options, flags):
    test = table(200, 1, above=1)
    model = fw.fit(table(500, 0, above=1), "y", test=test, **options, **QUICK)
    summary, share = model.summary(), options.get("prevalence", test["y"].mean())
    baseline = summary["test_baseline"]
    assert baseline.keys() == summary["test"].keys()
    assert (baseline["recall"], baseline["roc_auc"]) == (flags, pytest.approx(0.5))
    assert baseline["accuracy"] == pytest.approx(share if flags else 1 - share)
    if "costs" in options:
        assert baseline["cost"] == pytest.approx(min(1 - share, 9 * share))
        low, high = summary["test_gain_intervals"]["cost"]
        assert low <= baseline["cost"] - summary["test"]["cost"] <= high
    assert model.with_prevalence(0.5).summary()["test_baseline"] is None


def test_the_test_rows_move_the_verdict_and_never_the_model(tmp_path):
    training, fits = table(120, 3, 0.25), {}
    for name, signal in ("none", None), ("same", 0.25), ("reversed", -1):
        options = {"test_size": 0} if signal is None else {"test": table(3000, 1, signal)}
        fw.fit(training, "y", refit="train", **options, **QUICK).save(tmp_path / f"{name}.fw")
        fits[name] = fw.load(tmp_path / f"{name}.fw")
    summaries = [model.summary() for model in fits.values()]
    assert [one["against_baseline"] for one in summaries] == ["not_shown", "better", "no_better"]
    assert summaries[0]["test_baseline"] is summaries[0]["test_gain"] is None
    for summary, model in zip(summaries, fits.values(), strict=True):
        has_finding = any(finding["kind"] == "no_signal" for finding in summary["findings"])
        assert summary["beats_baseline"] != has_finding == ("baseline" in summary["tied"])
        assert model.predict(training).tolist() == fits["none"].predict(training).tolist()


def test_the_folds_that_a_large_table_spares_settle_an_open_verdict(monkeypatch):
    monkeypatch.setitem(validation._VALIDATED_ROWS, "quick", 1_000)
    model = fw.fit(table(6000, 0, 0.09), "y", test_size=0, **QUICK)
    summary = model.summary()
    assert (summary["split"]["folds"], summary["against_baseline"]) == (1, "better")
    assert summary["fits"] == len(summary["leaderboard"]) - 1 + 1 + 4


def test_a_candidate_that_is_named_for_a_refit_is_judged_anew():
    rows = table(300, 0)
    model = fw.fit(rows, "y", **QUICK)
    constant = model.refit(rows, candidate="baseline")
    assert (model.summary()["against_baseline"], constant.summary()["against_baseline"]) == ("better", "no_better")
    assert constant.refit(rows, candidate=model.summary()["chosen"]).summary()["beats_baseline"]
