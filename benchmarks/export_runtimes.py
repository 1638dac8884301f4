"""Running exported files as a user would: in onnxruntime, DuckDB, SQLite and a throwaway PostgreSQL server."""

import os
import shutil
import sqlite3
import subprocess
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
import pytest

from foldwise.export import export

TARGETS = ("onnx", "duckdb", "sqlite", "postgres")


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def postgres_programs():
    """The folder of the server's programs, or None."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return found and Path(found).parent


@contextmanager
def postgres_server():
    """A connection to a new server, which listens only on a socket in its own temporary folder."""
    import psycopg

    programs, user = postgres_programs(), "postgres" if os.geteuid() == 0 else None
    with TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [programs / program, "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "--auth=trust", "--username=postgres", "--encoding=UTF8", "--locale=C", "--no-sync")
        run("pg_ctl", "start", "-l", f"{folder}/log", "-o", f"-c listen_addresses='' -c fsync=off -k {folder}")
        try:
            with psycopg.connect(host=folder, port=5432, user="postgres", autocommit=True) as connection:
                connection.execute("SET TIME ZONE 'Asia/Kathmandu'")  # which must not matter
                yield connection
        finally:
            run("pg_ctl", "stop", "-m", "immediate")


def _frame(cursor):
    return pl.DataFrame(cursor.fetchall(), schema=[column[0] for column in cursor.description], orient="row")


def in_duckdb(query, rows, table="rows"):
    import duckdb

    with duckdb.connect() as connection:
        connection.execute("SET TimeZone = 'Asia/Kathmandu'")
        connection.from_arrow(rows.to_arrow()).to_view("given")
        connection.execute(f"CREATE TABLE {quoted(table)} AS FROM given")
        return _frame(connection.execute(query))


def in_sqlite(query, rows, table="rows"):
    cells = [[cell.isoformat() if hasattr(cell, "isoformat") else cell for cell in row] for row in rows.iter_rows()]
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute(f"CREATE TABLE {quoted(table)} ({', '.join(map(quoted, rows.columns))})")
        connection.executemany(f"INSERT INTO {quoted(table)} VALUES ({', '.join('?' * rows.width)})", cells)
        return _frame(connection.execute(query))


def _postgres_type(dtype):
    if dtype == pl.Datetime:
        return "timestamptz" if dtype.time_zone else "timestamp"
    if dtype.is_numeric():
        return "bigint" if dtype.is_integer() else "float8"
    return {pl.Boolean: "boolean", pl.Date: "date"}.get(dtype.base_type(), "text")


def in_postgres(connection, query, rows, table="rows"):
    columns = ", ".join(f"{quoted(name)} {_postgres_type(dtype)}" for name, dtype in rows.schema.items())
    with connection.transaction(force_rollback=True), connection.cursor() as cursor:
        cursor.execute(f"CREATE TABLE {quoted(table)} ({columns})")
        with cursor.copy(f"COPY {quoted(table)} FROM STDIN") as copy:
            for row in rows.iter_rows():
                copy.write_row(row)
        return _frame(cursor.execute(query))


def _tensor(column, kind):
    if kind == "tensor(string)":
        return column.cast(pl.String).fill_null("").to_numpy()
    return (column.dt.epoch("us").to_numpy() / 1e6) if column.dtype.is_temporal() else column.cast(float).to_numpy()


def in_onnx(path, rows, classes):
    onnxruntime = pytest.importorskip("onnxruntime", reason="onnxruntime has no build for Python 3.15")

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    feed = {one.name: _tensor(rows.to_series(rows.columns.index(one.name)), one.type) for one in session.get_inputs()}
    prediction, *matrices = session.run(None, feed)
    names = [f"{kind}_{label}" for kind in ("proba", "in_set") for label in classes] or ["lower", "upper"]
    columns = [column for matrix in matrices for column in matrix.T]
    return pl.DataFrame({"prediction": prediction.tolist()} | dict(zip(names, columns, strict=False)))


class Runtimes:
    """`connect` gives the PostgreSQL connection, and is called only if that is needed."""

    def __init__(self, folder, connect):
        self.folder, self.connect = folder, connect

    def write(self, target, fitted, **options):
        path = self.folder / f"model.{'onnx' if target == 'onnx' else 'sql'}"
        export(fitted, path, "duckdb" if target == "onnx" else target, **options)
        return path

    def query(self, target, query, rows, table="rows"):
        if target == "postgres":
            return in_postgres(self.connect(), query, rows, table)
        return {"duckdb": in_duckdb, "sqlite": in_sqlite}[target](query, rows, table)

    def read(self, target, path, fitted, rows, table="rows"):
        if target == "onnx":
            return in_onnx(path, rows, fitted.target.classes)
        return self.query(target, path.read_text("utf-8"), rows, table)

    def run(self, target, fitted, rows, table="rows", **options):
        return self.read(target, self.write(target, fitted, table=table, **options), fitted, rows, table)


def largest_gap(found, expected):
    """Between probabilities, or between values as a share of their size (of 1, if they are smaller)."""
    if expected.width > 1:
        return np.abs(found.drop("prediction").to_numpy() - expected.drop("prediction").to_numpy()).max()
    return (np.abs(found.to_numpy() - expected.to_numpy()) / np.maximum(np.abs(expected.to_numpy()), 1)).max()
