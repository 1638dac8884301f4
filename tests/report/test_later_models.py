"""The report on a model that was moved to another prevalence or refitted, and the files that it must spare."""

import numpy as np
import polars as pl
import pytest

import foldwise as fw
from foldwise.report.wording import number
from tests.report.test_page import page_of, words_of

_A, _NOISE = np.random.default_rng(0).normal(size=(2, 300))
DATA = pl.DataFrame({"a": _A, "y": _A + _NOISE > 0})


def fit(**options):
    return fw.fit(DATA, "y", **{"models": ["linear", "tree"], "effort": "quick", "diagnostics": False} | options)


def test_the_verdict_compares_at_one_prevalence(tmp_path):
    words = words_of(page_of(fit(prevalence=0.25).fitted, tmp_path))
    assert "weighted to the prevalence that was given, it gets" in words and "against 75.0% for always" in words
    assert "own prevalence" in words and "as the test scores are" in words


def test_the_verdict_gives_the_cost_beside_the_best_single_answer(tmp_path):
    model = fit(costs={"fp": 1, "fn": 5})
    test, baseline = model.summary()["test"], model.summary()["test_baseline"]
    said = f"cost {number(test['cost'])} a row, against {number(baseline['cost'])} for always answering “True”"
    assert said in words_of(page_of(model.fitted, tmp_path))


def test_a_missing_test_score_is_accounted_for(tmp_path):
    model = fit()
    refitted = model.refit(DATA, candidate="baseline")
    assert "refitted after the search" in page_of(refitted.fitted, tmp_path) and "tied" not in repr(refitted)
    assert "measured at another prevalence" in page_of(model.with_prevalence(0.1).fitted, tmp_path)


@pytest.mark.parametrize(("method", "name"), [("report", "data.csv"), ("report", "model.fw"), ("save", "data.PARQUET")])
def test_no_table_or_model_is_replaced(method, name, tmp_path):
    (tmp_path / name).write_text("old")
    with pytest.raises(fw.InputError, match="would replace"):
        getattr(fit(), method)(tmp_path / name)
    assert (tmp_path / name).read_text() == "old"


def test_a_test_score_far_behind_validation_is_a_worry():
    x, noise = np.random.default_rng(0).normal(size=(2, 400))
    table = pl.DataFrame({"x": x, "y": 3 * x + noise})
    for later, is_worry in ((table[200:], False), (table[200:].with_columns(pl.col("y") + 3), True)):
        for metric in ("rmse", "r2"):
            options = {"models": "linear", "effort": "quick", "folds": 2, "diagnostics": False}
            page = fw.fit(table[:200], "y", test=later, metric=metric, **options).report().html
            assert ("It did worse on the test rows" in page) == ("Check the test score" in page) == is_worry
