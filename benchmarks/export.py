"""Exports of default models of real tables: their sizes, their times and how far they are from foldwise's answers."""

import logging
import re
from argparse import Namespace
from collections.abc import Callable, Iterator
from importlib.metadata import version
from pathlib import Path
from sqlite3 import sqlite_version
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import polars as pl

import foldwise as fw
from benchmarks.export_probes import as_doubles, at_thresholds, with_missing_and_unseen
from benchmarks.export_runtimes import TARGETS, Runtimes, largest_gap, postgres_server
from benchmarks.report import progress, seconds, setting, table
from foldwise.export.refusals import exportable_families
from foldwise.families import FAMILIES

# Mixed tables of each task. `--only` chooses among all of the folder's.
TABLES = "^(credit_scoring|crash_deaths|hpc_jobs|soybean|hotel_rates|abalone)$"
ROWS, THRESHOLDS = 500, 300
HEADER = ["table", "runtime", "members", "rows", "largest gap", "other labels", "size", "export", "load and run"]


def _timed(function: Callable[..., Any], *arguments: Any) -> tuple[Any, str]:
    start = perf_counter()
    return function(*arguments), seconds(perf_counter() - start)


def measure(runtimes: Runtimes, model: fw.Model, data: pl.DataFrame, targets: tuple[str, ...]) -> Iterator[list[Any]]:
    fitted = model.fitted
    rows = as_doubles(fitted, data).sample(min(ROWS, len(data)), seed=0)
    rows = pl.concat([rows, with_missing_and_unseen(fitted, rows), at_thresholds(fitted, rows, THRESHOLDS)])
    expected = model.predict_frame(rows)
    members = f"{len(fitted.blend.members)}: {', '.join(sorted({one.family for one in fitted.blend.members}))}"
    for target in targets:
        try:
            path, writing = _timed(runtimes.write, target, fitted)
        except fw.InputError as error:
            yield [target, members, "", "refused: " + str(error).splitlines()[0].partition(": ")[2], "", "", "", ""]
            continue
        found, running = _timed(runtimes.read, target, path, fitted, rows)
        others = "" if model.classes is None else (found["prediction"] != expected["prediction"]).sum()
        size = f"{path.stat().st_size / 1e6:.2f} MB"
        yield [target, members, f"{len(rows):,}", f"{largest_gap(found, expected):.0e}", others, size, writing, running]


def run(options: Namespace) -> str:
    if not options.tables:
        raise SystemExit("This suite needs real tables: give --tables.")
    logging.getLogger("foldwise").setLevel(logging.ERROR)  # the new categories are meant
    results = []
    with TemporaryDirectory() as folder, postgres_server() as connection:
        runtimes = Runtimes(Path(folder), lambda: connection)
        for name, task, target in pl.read_csv(options.tables / "manifest.csv")["name", "task", "target"].iter_rows():
            if not re.search(options.only or TABLES, name):
                continue
            data = pl.read_parquet(options.tables / f"{name}.parquet")
            in_sql = [family for family in exportable_families("SQL") if task in FAMILIES[family].tasks]
            for models, targets in ((None, TARGETS[:1]), ([*in_sql, "ensemble"], TARGETS[1:])):
                model = fw.fit(data, target, task=task, models=models, threads=options.threads)
                for cells in measure(runtimes, model, data, targets):
                    results.append([name, *cells])
                    progress(*results[-1])
        postgres = connection.execute("SHOW server_version").fetchall()[0][0].split()[0]
    databases = f"DuckDB {version('duckdb')}, SQLite {sqlite_version}, PostgreSQL {postgres}."
    gaps = {target: [float(row[4]) for row in results if row[1] == target and row[3]] for target in TARGETS}
    figure = f"- The largest gap: {', '.join(f'{max(found):.0e} in {name}' for name, found in gaps.items() if found)}."
    return f"{setting(options.threads, ['onnxruntime'])} {databases}\n\n{figure}\n\n{table(HEADER, results)}"
