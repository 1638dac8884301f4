"""The Python on the page runs as it stands, and gives the model again."""

import html
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression

import foldwise as fw
from foldwise.cli import main

_A, _NOISE = np.random.default_rng(0).normal(size=(2, 300))
DATA = pl.DataFrame({"a": _A, "y": _A + _NOISE > 0})
QUICK = {"models": ["linear", "tree"], "effort": "quick", "diagnostics": False}


@pytest.fixture(autouse=True)
def beside_the_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    DATA.write_csv("data.csv")


def fit(data="data.csv", target="y", **options):
    return fw.fit(data, target, **QUICK | options)


def code_of(page):
    return html.unescape(re.search(r"<pre><code>(.*?)</code></pre>", page, re.S)[1])


def check(model, **given):
    """Run all that the page shows, with no name defined, and call its function if it has one."""
    names = {}
    exec(code_of(model.report().html), names)
    again = names["reproduce"](**given) if given else names["model"]
    np.testing.assert_allclose(again.predict_proba(DATA), model.predict_proba(DATA))
    assert Path("report.html").exists()


@pytest.mark.parametrize(
    "make",
    [
        lambda: fit(costs={"fp": 1, "fn": 5}),
        lambda: fit(Path("data.csv").resolve(), test="data.csv"),
        lambda: fit(prevalence=0.1),
        lambda: fit(prevalence=0.1).with_prevalence(0.3),
        lambda: fit(prevalence=0.1).with_prevalence(None),
        lambda: fit(test_size=0),
        lambda: fit(DATA[::2].write_csv("half.csv") or "half.csv").refit("data.csv"),
    ],
)
def test_a_run_on_a_file_is_a_script(make):
    check(make())


def test_a_loaded_model_asks_for_its_table():
    fit().save("model.fw")
    check(fw.load("model.fw"), data="data.csv")


@pytest.mark.parametrize(
    "given",
    [
        {"data": DATA},
        {"data": _A[:, None], "target": DATA["y"].to_numpy()},
        {"weight": 1 + _NOISE**2, "group": np.arange(300) // 3},
        {"models": [LogisticRegression()]},
        {"test": DATA[:50]},
    ],
    ids=" ".join,
)
def test_what_the_page_cannot_hold_is_an_argument(given):
    model, names = fit(**given), {}
    exec(code_of(model.report().html), names)
    rows = given.get("data", DATA)
    np.testing.assert_allclose(names["reproduce"](**given).predict_proba(rows), model.predict_proba(rows))


def test_a_refit_takes_its_rows():
    half, weight = DATA[::2], 1 + _NOISE**2
    check(fit().refit(half), rows=half)
    check(fit(test_size=0).refit(half), rows=half)
    check(fit().refit(half, candidate="baseline").with_prevalence(0.2), rows=half)
    check(fit(weight=weight).refit(half, weight=weight[::2]), weight=weight, rows=half, rows_weight=weight[::2])


def test_long_and_odd_names_stay_whole_and_stay_text():
    names = ["'''\"\n</code>", *(f"a long name for column number {number}" for number in range(60))]
    DATA.with_columns(pl.lit(1).alias(name) for name in names).write_parquet("it's.parquet")
    check(fit("it's.parquet", drop=names))


def test_the_folders_above_the_table_are_not_named(tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    model = fit(tmp_path / "data.csv")
    model.save("model.fw")
    assert tmp_path.name not in model.report().html and tmp_path.name.encode() not in Path("model.fw").read_bytes()
    monkeypatch.chdir(tmp_path)
    check(model)


def test_a_command_shows_only_the_flags_that_were_given():
    with pytest.raises(SystemExit):
        main(["fit", "data.csv", "--target", "y", "--models", "baseline", "--report", "first.html"])
    page = Path("first.html").read_text("utf-8")
    assert re.findall(r"(\w+)=", code_of(page)) == ["models"]
    assert "ignores every column" in page and "nothing to worry" not in page and "1 candidate in" in page
    exec(code_of(page), {})
