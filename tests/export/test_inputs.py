"""Raw cells, names and labels."""

import json
import sqlite3
from dataclasses import replace
from datetime import datetime
from functools import cache

import duckdb
import numpy as np
import onnx
import polars as pl
import psycopg
import pytest

import foldwise as fw
from benchmarks.export_probes import as_doubles, changed
from benchmarks.export_runtimes import TARGETS
from foldwise.export.sql.dialects import DIALECTS
from tests.export.models import assembled, assert_agrees, mixed_model, mixed_table, quick_fit

DATABASES = TARGETS[1:]
NAMES = [
    'say "hi"',
    "it's; -- {0}",
    "100% ?",
    "größe\t名",
    "back\\slash",
    "select",
    "prediction",
    "v1",
    "source",
    "state",
]
LEVELS = ["O'Brien", "a\\", "\\'; --", "{0} %s ?", "two\nlines", 'q"', "名", "A", "a"]


@cache
def linear():
    return mixed_model("regression", ("linear", {}))


def usual_rows():
    return as_doubles(linear(), mixed_table("regression")[:40])


@pytest.mark.parametrize("target", TARGETS)
def test_levels_and_booleans_are_tidied_as_foldwise_does(runtimes, target):
    cells = {
        "colour": [
            "  dark red ",
            "dark\u00a0red",
            "cafe\u0301",
            "TRUE",
            "tRue ",
            "",
            "  ",
            "Dark Red",
            "NA",
            "dark  red",
        ],
        "code": ["10.0", " 20.00", "0.0", "10.", "10.5", "010", "1-0.0", "100", "-.0", ".0"],
        "answer": ["YES", " n", "T", "false", "1", "0.0", "maybe", "", "NA"],
    }
    if target != "onnx":
        cells["colour"] += ["\tcafé\r\n", "\u3000café\u00a0"]
        cells["code"] += ["30.0000"]
    rows = changed(usual_rows(), [(0, name, cell) for name, column in cells.items() for cell in column])
    assert_agrees(runtimes.run(target, linear(), rows), linear(), rows)


@pytest.mark.parametrize("target", DATABASES)
@pytest.mark.parametrize("dtype", [pl.Int64, pl.Float64])
def test_codes_and_booleans_may_be_stored_as_numbers(runtimes, target, dtype):
    rows = mixed_table("regression")[:40].with_columns(pl.col("code", "flag", "count").cast(dtype))
    assert_agrees(runtimes.run(target, linear(), rows), linear(), rows)


@pytest.mark.parametrize("target", TARGETS)
def test_dates_at_the_ends_of_months_and_in_other_zones(runtimes, target):
    firsts = [datetime(year, month, 1) for year in (1900, 1969, 1970, 2000, 2100) for month in range(1, 13)]
    moments = (np.array(firsts, "datetime64[us]")[:, None] - np.arange(2)).ravel().tolist()
    rows = changed(usual_rows(), [(0, "start", moment) for moment in moments])
    zoned = rows.with_columns(pl.col("start").dt.replace_time_zone("UTC"))
    for table in (rows, zoned):
        assert_agrees(runtimes.run(target, linear(), table), linear(), table)


@pytest.mark.parametrize("target", DATABASES)
def test_dates_and_numbers_may_be_stored_as_text(runtimes, target):
    dates = ["2024-02-29", "2024-02-29 23:30", "2024-02-29T23:59:59.9999", "2024-02-29 23:30:00-02:00"]
    dates += ["2024-03-01T00:30:00.25+05:45", "2024-02-29T23:30:00Z", None]
    numbers = ["1", "-0.5", "1e-3", " 2 ", "NaN", "0", None]
    rows = usual_rows()[:7].with_columns(start=pl.Series(dates), size=pl.Series(numbers))
    assert_agrees(runtimes.run(target, linear(), rows), linear(), rows)


@pytest.mark.parametrize("target", DATABASES)
@pytest.mark.parametrize(("name", "cell"), [("size", "1,234"), ("size", "big"), ("start", "01/02/2024")])
def test_text_that_a_database_could_misread_is_an_error(runtimes, target, name, cell):
    rows = usual_rows()[:1].with_columns(pl.lit(cell).alias(name))
    with pytest.raises((duckdb.Error, sqlite3.Error, psycopg.Error), match=f"{cell}|Column {name}"):
        runtimes.run(target, linear(), rows)


@pytest.mark.parametrize("target", DATABASES)
def test_a_table_that_lacks_a_column_is_an_error(runtimes, target):
    with pytest.raises((duckdb.Error, sqlite3.Error, psycopg.Error), match="colour"):
        runtimes.run(target, linear(), usual_rows().drop("colour"))


def test_sqlite_reads_blanks_and_seconds(runtimes):
    rows = usual_rows()[:3].with_columns(size=pl.Series(["", " NA", "?"]), start=pl.lit(1_700_000_000))
    assert_agrees(runtimes.run("sqlite", linear(), rows), linear(), rows)


@pytest.mark.parametrize("target", DATABASES)
def test_literals_are_exact(runtimes, target):
    random = np.random.default_rng(0)
    values = np.concatenate(
        [random.normal(size=600) * 10.0 ** random.integers(-30, 30, 600), random.random(600).round(6)]
    )
    values = [*values.tolist(), np.inf, -np.inf, 2.0**60, 0.0]
    query = "VALUES " + ", ".join(f"({DIALECTS[target].literal(value)})" for value in values)
    assert runtimes.query(target, query, pl.DataFrame({"unused": [1]})).to_series().to_list() == values


@cache
def awkward():
    random = np.random.default_rng(0)
    columns = {
        name: np.array(LEVELS)[random.integers(0, len(LEVELS), 200)] if index % 2 else random.normal(size=200)
        for index, name in enumerate(NAMES)
    }
    table = pl.DataFrame(columns | {"y": np.array(LEVELS[:7])[random.integers(0, 7, 200)]})
    fitted = assembled(quick_fit(table, ["baseline"]).fitted, table, ("linear", {}), ("tree", {"max_leaves": 12}))
    return fitted, table


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", ['my "rows"; --', "step_1"])
def test_awkward_names_levels_and_labels_stay_text(runtimes, target, name):
    fitted, table = awkward()
    assert [column.name for column in fitted.schema.columns] == NAMES
    assert_agrees(runtimes.run(target, fitted, table, name), fitted, table)


def test_backslashes_stay_text_whatever_postgres_is_set_to(runtimes):
    fitted, table = awkward()
    with runtimes.connect().transaction(force_rollback=True):
        runtimes.connect().execute("SET LOCAL standard_conforming_strings = off")
        assert_agrees(runtimes.run("postgres", fitted, table), fitted, table)


def test_onnx_names_its_inputs_outputs_and_classes(runtimes):
    model = onnx.load(runtimes.write("onnx", awkward()[0]))
    assert [one.name for one in model.graph.input] == NAMES
    assert [one.name for one in model.graph.output] == ["prediction_", "probabilities"]
    assert json.loads(model.metadata_props[0].value) == sorted(LEVELS[:7])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("labels", [[False, True], [-1.5, 2.25], [-3, 2**62]], ids=str)
def test_labels_keep_their_type(runtimes, target, labels):
    fitted, rows = mixed_model("binary", ("linear", {})), mixed_table("binary")[:20]
    fitted = fitted.with_pipeline(target=replace(fitted.target, classes=np.array(labels)))
    assert_agrees(runtimes.run(target, fitted, rows), fitted, rows)


@pytest.mark.parametrize("target", DATABASES)
def test_carried_columns_come_first_and_the_query_can_be_nested(runtimes, target):
    rows = usual_rows().with_columns(pl.format("key {}", pl.row_index() + 100).alias("row's key"))
    query = runtimes.write(target, linear(), carry=["row's key", "count"]).read_text("utf-8")
    found = runtimes.query(target, f"SELECT * FROM ({query}) AS scored ORDER BY 1", rows.reverse())
    assert found[:, :2].equals(rows["row's key", "count"])
    assert np.allclose(found["prediction"], fw.Model(linear()).predict(rows))
