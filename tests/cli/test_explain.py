import json

import numpy as np
import polars as pl
import pytest

import foldwise as fw
from foldwise.cli import main
from tests.explain.tables import fit, shop

HOSTILE = "=[/b]\x1b[2J"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, (table, targets) = tmp_path_factory.mktemp("explain"), shop()
    table = table.select(pl.col("age").alias("base"), pl.col("city").alias(HOSTILE), size=targets["binary"])
    table.write_csv(folder / "data.csv")
    table.reverse().write_csv(folder / "other.csv")
    table.drop("size").write_csv(folder / "new.csv")
    table.with_columns(size=None).write_csv(folder / "blank.csv")
    fit(table, "size", ["linear", "tree"], positive="big").save(folder / "model.fw")
    return folder


@pytest.fixture
def run(folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)

    def run(*arguments, code=0):
        with pytest.raises(SystemExit) as stop:
            main(["explain", "model.fw", *arguments])
        assert stop.value.code == code
        return capsys.readouterr()

    return run


def test_text_has_every_part_and_no_control_character(run):
    stored, with_rows = run().out, run("new.csv", "--rows", "2").out
    assert stored == repr(fw.load("model.fw").explain()) + "\n" and with_rows.startswith(stored)
    assert all(part in stored for part in ("held-out rows", "Partial dependence", "odds ratio", "Rules", r"\x1b[2J"))
    assert "Row 1:" in with_rows and "Row 2:" not in with_rows and "\x1b" not in with_rows


@pytest.mark.parametrize(
    ("name", "source"),
    [("other", "data"), ("data", "cross-validation"), ("new", "cross-validation"), ("blank", "cross-validation")],
)
def test_importances_are_measured_anew_only_on_new_labelled_rows(run, name, source):
    summary = json.loads(run(f"{name}.csv", "--json", "--label", "small", "--column", HOSTILE).out)
    assert summary["importances_from"] == source and len(summary["rows"]) == 10
    assert [curve["column"] for curve in summary["dependence"]] == [HOSTILE]
    row = summary["rows"][0]
    assert (row["output"], row["value"]) == ("small", pytest.approx(row["base"] + sum(row["contributions"].values())))


def test_out_has_every_row_and_keeps_names_apart(run):
    run("new.csv", "--out", "why.csv", "--reasons", "2")
    found, model = pl.read_csv("why.csv"), fw.load("model.fw")
    total = found["base"] + found["contribution_base"] + found[f"contribution_{HOSTILE}"]
    np.testing.assert_allclose(total, model.predict_proba("new.csv")[:, 0])
    assert not any(found[f"reason_{rank}"].str.starts_with("=").any() for rank in (1, 2))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--out why.csv", "Give DATA"),
        ("--column base", "Give data"),
        ("new.csv --out new.csv", "new.csv"),
        ("new.csv --column age", "no partial dependence on 'age'"),
        ("new.csv --label huge", "no class 'huge'"),
        ("new.csv --scale odds", "no scale 'odds'"),
        ("new.csv --direction up", "no direction 'up'"),
        ("new.csv --carry size", "Give --out"),
        ("new.csv --carry base --out why.csv", "Cannot carry 'base'"),
        ("new.csv --carry key --out why.csv", "'key'"),
        ("new.csv --rows -1", "rows is -1"),
        ("new.csv --target size", "no column 'size'"),
    ],
)
def test_mistakes_are_named(run, arguments, message):
    assert message in run(*arguments.split(), code=2).err


def test_reasons_against_a_row_come_with_its_key(run, folder):
    keys = [f"{row:05}" for row in range(20)]
    pl.read_csv("new.csv").head(20).with_columns(key=pl.Series(keys)).write_csv("keyed.csv")
    run("keyed.csv", "--out", "why.csv", "--carry", "key", "--direction", "raises", "--reasons", "1")
    found = pl.read_csv("why.csv", schema_overrides={"key": pl.String})
    assert found.columns[0] == "key" and found["key"].to_list() == keys
    has_reason = found.select(pl.max_horizontal("^contribution_.*$") > 0).to_series()
    assert 0 < has_reason.sum() < 20 and found["reason_1"].is_not_null().to_list() == has_reason.to_list()
    assert found["reason_1"].drop_nulls().str.contains(" raises ").all()
