import json
import re
import shlex
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import foldwise as fw
from benchmarks.export_runtimes import in_sqlite
from foldwise.cli.flags import as_flags


@pytest.fixture
def rings(run):
    points = np.random.default_rng(0).normal(size=(200, 3))
    table = pl.DataFrame(points, schema=["a", "b", "noise"]).with_columns(y=(points[:, :2] ** 2).sum(axis=1))
    table.write_csv("data.csv")
    said = run("fit", "data.csv", "--target", "y", "--effort", "quick", "--models", "svm,tree", "--out", "my model.fw")
    assert re.search("relies most on '[ab]'(,| and) '[ab]'", said.out)
    return table


def test_the_command_in_a_refusal_leads_to_a_query_with_intervals(run, rings):
    refusal = run("export", "my model.fw", "--out", "model.sql", code=2).err
    command = shlex.split(re.search("`foldwise (.*)`", refusal)[1].replace("DATA", "data.csv"))
    assert "no test score" in run(*command).out
    run("export", command[-1], "--out", "model.sql", "--dialect", "sqlite", "--coverage", "0.9")
    found = in_sqlite(Path("model.sql").read_text("utf-8"), rings)
    np.testing.assert_allclose(found["lower", "upper"], fw.load(command[-1]).predict_interval(rings))


def test_refit_keeps_the_choice_and_spares_its_inputs(run, rings):
    summary = json.loads(run("refit", "my model.fw", "data.csv", "--json").out)
    assert summary == fw.load("refit.fw").summary()
    assert (summary["chosen"], summary["rows"]["train"]) == (fw.load("my model.fw").summary()["chosen"], 200)
    assert "no candidate 'oak'" in run("refit", "my model.fw", "data.csv", "--candidate", "oak", code=2).err
    assert "input" in run("refit", "my model.fw", "data.csv", "--out", "my model.fw", code=2).err


@pytest.mark.parametrize("name", ["id", "Customer ID", "it's", "a=['b'], \"c\"", "$(x)\\"])
def test_advice_is_spelled_as_flags(name):
    assert shlex.split(as_flags(f"keep={[name, 'x']} or time={name!r}")) == [
        *("--keep", name, "--keep", "x", "or", "--time", name)
    ]


@pytest.mark.parametrize("advice", ["keep=['a\\nb']", "drop=['time=\"a\"' and 3 more]"])
def test_advice_that_no_shell_takes_stays_as_it_is(advice):
    assert as_flags(advice) == advice


@pytest.mark.parametrize("role", ["group", "time", "weight"])
def test_a_missing_column_is_asked_for_by_its_flag(run, role):
    table = pl.DataFrame({"a": np.sin(np.arange(100)), "y": np.cos(np.arange(100)), "k": 1 + np.arange(100) // 2})
    fw.fit(table, "y", models="baseline", diagnostics=False, **{role: "k"}).save("model.fw")
    table.drop("k").write_csv("data.csv")
    assert f"--{role}" in run("refit", "model.fw", "data.csv", code=2).err


def test_kept_training_rows_are_noted_once_and_the_cure_works(run, rings, caplog):
    model = fw.load("my model.fw")
    keepers = [one["name"] for one in model.summary()["members"] if one["family"] == "svm"]
    assert model.summary()["rows_kept_by"] == keepers != []
    said = run("refit", "my model.fw", "data.csv", "--report", "report.html")
    note = said.out.splitlines()[-2]
    assert "holds training rows" in note and repr(keepers[0]) in note and "holds training rows" not in said.err
    assert '<p class="note">The model file holds training rows' in Path("report.html").read_text("utf-8")
    model.save("copy.fw")
    assert caplog.text.count("holds training rows") == 1 and "models=['linear'" in caplog.text
    cure = note.removesuffix(".").split()[-2:]
    said = run("fit", "data.csv", "--target", "y", "--effort", "quick", "--folds", "2", "--report", "a.html", *cure)
    assert "holds training rows" not in said.out + said.err + Path("a.html").read_text("utf-8")
