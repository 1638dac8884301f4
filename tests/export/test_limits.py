"""Models near the databases' limits."""

from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl
import pytest

from benchmarks.export_runtimes import TARGETS
from foldwise import InputError
from foldwise.export.sql.arrays import SQLiteArrays
from foldwise.export.sql.dialects import DIALECTS, SQLite
from foldwise.models.trees.nodes import LEAF, NODE
from tests.export.models import assembled, assert_agrees, mixed_model, mixed_table, quick_fit


def with_tree(children, thresholds):
    """One tree on the first column. A negative child marks a leaf."""
    fitted, is_leaf = mixed_model("regression", ("tree", {})), np.array(children) < 0
    nodes = np.zeros(len(children), NODE)
    nodes["threshold"], nodes["test"] = thresholds, is_leaf * LEAF
    nodes["child"] = np.where(is_leaf, is_leaf.cumsum() - 1, children)
    (member,) = fitted.blend.members
    values = np.arange(is_leaf.sum(), dtype=np.float64)[:, None]
    trees = replace(member.predictor.trees, roots=np.array([0, len(nodes)]), nodes=nodes, values=values)
    member = replace(member, predictor=replace(member.predictor, trees=trees))
    return fitted.with_pipeline(blend=replace(fitted.blend, members=(member,)))


def full_tree(depth):
    splits = 2**depth - 1
    cuts = np.concatenate([(np.arange(2**level) + 0.5) / 2**level * 2 - 1 for level in range(depth + 1)])
    return with_tree([*range(1, 2 * splits, 2), *[-1] * (splits + 1)], cuts)


@pytest.mark.parametrize("target", TARGETS)
def test_a_path_of_over_a_thousand_splits(runtimes, target):
    children = [-1 if node % 2 or node == 2_400 else node + 1 for node in range(2_401)]
    fitted, rows = with_tree(children, np.linspace(-1, 1, 2_401)), mixed_table("regression")[:50]
    assert_agrees(runtimes.run(target, fitted, rows), fitted, rows)


@pytest.mark.parametrize("excess", [0, 1])
def test_sqlite_parses_the_bushiest_case_and_walks_a_bushier_tree(runtimes, excess):
    fitted, rows = full_tree(SQLite.max_nesting + excess), mixed_table("regression")[:50]
    query = runtimes.write("sqlite", fitted).read_text("utf-8")
    assert_agrees(runtimes.query("sqlite", f"SELECT * FROM ({query})", rows), fitted, rows)
    assert ("walk" in query) == bool(excess)


@pytest.mark.parametrize("target", ["sqlite", "postgres"])
def test_a_model_with_too_many_terms_is_written_as_loops(runtimes, target, monkeypatch):
    monkeypatch.setattr(DIALECTS[target], "max_branches", 5_000)
    trees = {"rounds": 100, "max_leaves": 16, "min_leaf_rows": 3}
    fitted = mixed_model("multiclass", ("network", {"width": 80, "work": 0.02}), ("boosting", trees))
    rows, query = mixed_table("multiclass")[:30], runtimes.write(target, fitted).read_text("utf-8")
    assert_agrees(runtimes.query(target, f"SELECT * FROM ({query}) AS scored", rows), fitted, rows, 1e-5)


@cache
def wide():
    cells = np.random.default_rng(0).normal(size=(40, 700))
    table = pl.DataFrame(cells).with_columns(y=cells[:, 0] > 0)
    fitted = quick_fit(table, ["baseline"]).fitted
    return assembled(fitted, table, ("linear", {}), ("bayes", {}), ("forest", {"trees": 90})), table[:5]


@pytest.mark.parametrize("target", ["sqlite", "postgres"])
def test_a_wide_table_stays_within_the_limit_on_columns(runtimes, target):
    fitted, rows = wide()
    assert_agrees(runtimes.run(target, fitted, rows), fitted, rows)


def test_sqlite_parses_a_walk_over_many_columns(runtimes, monkeypatch):
    monkeypatch.setattr(SQLiteArrays, "suit", lambda *_: True)
    cells = np.random.default_rng(0).integers(0, 4, size=(200, 200))
    table = pl.DataFrame(cells).with_columns(pl.first().cast(pl.String) + "x", y=cells[:, :2].sum(axis=1) % 3)
    fitted = assembled(quick_fit(table, ["baseline"]).fitted, table, ("forest", {"trees": 20}))
    query = runtimes.write("sqlite", fitted).read_text("utf-8")
    assert_agrees(runtimes.query("sqlite", f"SELECT * FROM ({query})", table[:9]), fitted, table[:9])


def test_a_table_that_is_too_wide_is_refused(runtimes, monkeypatch):
    monkeypatch.setattr(SQLite, "max_columns", 8)
    with pytest.raises(InputError, match=r"columns at once, and SQLite allows 8\. Fit with fewer"):
        runtimes.write("sqlite", mixed_model("regression", ("linear", {})))


def test_postgres_does_not_compile_the_query_however_long_the_table(runtimes):
    fitted = mixed_model("multiclass", ("boosting", {"rounds": 5}))
    cells = ", ".join(f'{"now()" if one.kind == "date" else "number"} AS "{one.name}"' for one in fitted.schema.columns)
    query = runtimes.write("postgres", fitted, table=["pg_temp", "long"]).read_text("utf-8")
    with runtimes.connect().transaction(force_rollback=True):
        execute = runtimes.connect().execute
        execute(f"CREATE TEMP VIEW long AS SELECT {cells} FROM generate_series(1, 2000000000) AS number")
        cost = execute(f"EXPLAIN (FORMAT JSON) {query}").fetchone()[0][0]["Plan"]["Total Cost"]
        assert cost < float(execute("SHOW jit_above_cost").fetchone()[0]) / 100
