"""What is refused, and the command."""

import ast
import re
import sys
from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl
import pytest

from benchmarks.export_runtimes import in_sqlite
from foldwise import InputError
from foldwise.cli import main
from foldwise.export import export
from foldwise.export.sql.dialects import SQLite
from tests.export.models import assert_agrees, mixed_model, mixed_table, quick_fit


@cache
def rings():
    points = np.random.default_rng(0).normal(size=(200, 2))
    return pl.DataFrame(points).with_columns(y=(points**2).sum(axis=1))


def refused(fitted, path, **options):
    with pytest.raises(InputError) as caught:
        export(fitted, path, **options)
    assert not path.exists()
    assert len(str(caught.value).splitlines()) <= 2
    return str(caught.value)


def test_a_refusal_names_the_best_entry_that_works_and_the_call_that_gets_it(tmp_path):
    model = quick_fit(rings(), ["svm", "knn", "linear", "tree", "ensemble"])
    message = refused(model.fitted, tmp_path / "model.sql")
    assert re.search("Cannot export .* to SQL: .*(svm|knn)", message)
    best = model.leaderboard.filter(pl.col("family").is_in(["linear", "tree"]))["name"][0]
    assert f"model.refit(data, candidate={best!r})" in message
    families = ast.literal_eval(re.search(r"models=(\[.*\])", message)[1])
    assert "ensemble" in families
    quick_fit(rings(), families).export(tmp_path / "again.sql")
    model.refit(rings(), candidate=best).export(tmp_path / "model.sql")


@pytest.mark.parametrize(
    ("settings", "cause"), [({"metric": ["cosine"]}, "cosine distance"), ({"recall": [0.9]}, "approximate k-NN")]
)
def test_neighbours_with_no_exact_form(tmp_path, settings, cause):
    message = refused(quick_fit(rings().with_columns(y=pl.first()), {"knn": settings}).fitted, tmp_path / "model.onnx")
    assert cause in message
    assert "No other model" in message


@pytest.mark.parametrize("name", ["model.onnx", "model.sql"])
def test_free_text(tmp_path, name):
    notes = [f"this is note {row} and it says {'high' if y > 1.4 else 'low'}" for row, y in enumerate(rings()["y"])]
    fitted = quick_fit(rings().with_columns(note=pl.Series(notes))).fitted
    assert "'note' is free text. Fit again with drop=['note']" in refused(fitted, tmp_path / name)


def test_a_model_that_is_too_large_names_a_small_one(tmp_path, monkeypatch):
    monkeypatch.setattr(SQLite, "max_branches", 50)
    message = refused(quick_fit(rings(), ["network", "linear"]).fitted, tmp_path / "m.sql", dialect="sqlite")
    assert "over 50 branches" in message
    assert "candidate='linear" in message


def renamed(*names):
    fitted = mixed_model("binary", ("linear", {}))
    columns = [replace(column, name=name) for column, name in zip(fitted.schema.columns, names, strict=False)]
    return fitted.with_pipeline(schema=replace(fitted.schema, columns=(*columns, *fitted.schema.columns[len(names) :])))


@pytest.mark.parametrize(
    ("names", "options", "cause"),
    [
        (["a", "A"], {"dialect": "sqlite"}, "cannot tell column 'A' from 'a'"),
        (["a", "A"], {"dialect": "duckdb"}, "cannot tell column 'A' from 'a'"),
        (["é" * 32 + "1", "é" * 32 + "2"], {"dialect": "postgres"}, "cannot tell column"),
        (["a\0b"], {}, "cannot be a name"),
        ([], {"dialect": "postgres", "carry": ["x" * 64]}, "63 bytes"),
        ([], {"carry": "Prediction"}, "already has a column named 'Prediction'"),
        ([], {"table": ""}, "cannot be a name"),
        ([], {"table": None}, "Give a name"),
        ([], {"dialect": "oracle"}, "Choose duckdb, sqlite or postgres"),
    ],
)
def test_names_and_options(tmp_path, names, options, cause):
    assert cause in refused(renamed(*names), tmp_path / "model.sql", **options)


def test_formats_and_the_missing_extra(tmp_path, monkeypatch):
    assert ".onnx or .sql" in refused(renamed(), tmp_path / "model.txt")
    assert "Only SQL" in refused(renamed(), tmp_path / "model.onnx", carry=["size"])
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert "'.[onnx]'" in refused(renamed(), tmp_path / "model.onnx")


def test_the_command_writes_a_query_and_keeps_it_when_refused(tmp_path, monkeypatch, capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(["export", "model.fw", "--out", "model.sql", *arguments])
        return stop.value.code

    monkeypatch.chdir(tmp_path)
    rows = mixed_table("binary")
    model = quick_fit(rows)
    model.save("model.fw")
    assert run("--dialect", "sqlite", "--schema", "main", "--table", "new", "--carry", "y") == 0
    assert run("--carry", "prediction") == 2
    assert "already has a column" in capsys.readouterr().err
    found = in_sqlite((tmp_path / "model.sql").read_text("utf-8"), rows, "new")
    assert found["y"].equals(rows["y"])
    assert_agrees(found.drop("y"), model.fitted, rows)


def test_free_text_is_named_before_a_family_since_no_other_entry_would_do(tmp_path):
    notes = [f"this is note {row} and it says {'high' if y > 1.4 else 'low'}" for row, y in enumerate(rings()["y"])]
    fitted = quick_fit(rings().select("y", note=pl.Series(notes)), ["svm"]).fitted
    assert "free text. The model has no other feature" in refused(fitted, tmp_path / "model.sql")
