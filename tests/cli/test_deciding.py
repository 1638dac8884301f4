import io
import json

import numpy as np
import polars as pl
import pytest

import foldwise as fw
from benchmarks.decisions import classes, noisy_values

FIT = ["fit", "data.csv", "--target", "y", "--effort", "quick", "--models", "linear"]


def write(features, y, _):
    pl.DataFrame(features).with_columns(y=y).write_csv("data.csv")


def test_costs_are_shown_beside_constant_answers_and_predict_moves_the_model(run):
    write(*classes(400, 0, [0.5, 0.5]))
    shown = run(*FIT, "--cost-fn", "9").out
    assert all(part in shown for part in ("Rule: 1 if its probability is above 0.1,", "always 0", "always 1", "%"))
    written = pl.read_csv(
        io.StringIO(run("predict", "model.fw", "data.csv", "--prevalence", ".02", "--coverage", ".95").out)
    )
    moved = fw.load("model.fw").with_prevalence(0.02)
    assert written.columns == ["prediction", "proba_0", "proba_1", "in_set_0", "in_set_1"]
    assert (written["prediction"].to_numpy() == moved.predict("data.csv")).all()
    assert (written[:, 3:].to_numpy() == moved.predict_set("data.csv", 0.95)).all()


def test_a_matrix_and_shares_come_as_json(run):
    write(*classes(300, 0, [0.4, 0.3, 0.3]))
    flags = "--cost-matrix", '{"2": {"0": 8}}', "--prevalence", "[0.8, 0.1, 0.1]"
    decision = json.loads(run(*FIT, *flags, "--json").out)["decision"]
    assert decision["rule"]["costs"] == [[0, 1, 1], [1, 0, 1], [8, 1, 0]]
    assert np.sum(decision["expected"]["confusion"], axis=1) == pytest.approx([0.8, 0.1, 0.1])
    assert "to 0.8" in run(*FIT, *flags).out


def test_coverage_adds_the_ends_of_intervals(run):
    write(*noisy_values(300, 0))
    assert "Intervals: " in run(*FIT).out
    written = pl.read_csv(io.StringIO(run("predict", "model.fw", "data.csv", "--coverage", "0.8").out))
    assert written["lower", "upper"].to_numpy() == pytest.approx(fw.load("model.fw").predict_interval("data.csv", 0.8))
    assert not run("predict", "model.fw", "data.csv", "--coverage", "80", code=2).out


@pytest.mark.parametrize(
    ("flags", "fault"),
    [
        (["--cost-matrix", "0,1;5,0"], "Write JSON"),
        (["--cost-matrix", "[]", "--cost-fp", "1"], "Leave out"),
        (["--prevalence", "2%"], "such as 0.02"),
    ],
)
def test_flags_that_cannot_be_read_name_the_cure(run, flags, fault):
    assert fault in run(*FIT, *flags, code=2).err
