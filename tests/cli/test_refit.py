import json
import re
import shlex
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import foldwise as fw
from benchmarks.export_runtimes import in_sqlite
from foldwise.cli.options import as_flags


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
