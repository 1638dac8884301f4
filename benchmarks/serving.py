"""One raw row in Python, `foldwise predict` as a process, and the service under `wrk` beside an empty FastAPI route."""

import json
import logging
import re
import socket
import subprocess
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median, quantiles
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl
import psutil
from fastapi import FastAPI

from benchmarks.report import extent, progress, seconds, setting, table

TABLES = ("adult", "hotel_rates", "ames_housing", "food_reviews")
# Forward in time, boosting alone can lose to the baseline, which would then be timed in its place.
KINDS = {"boosting": {"models": "boosting", "split": "random"}, "default": {}}
ROWS, CONNECTIONS, LOAD_SECONDS = 500, (1, 8, 64), 2
_WRK_SCRIPT = """
wrk.method = "POST"
wrk.headers["Content-Type"] = "application/json"
local requests, turn = {}, 0
function init(arguments)
  for body in io.lines(arguments[1]) do requests[#requests + 1] = wrk.format(nil, nil, nil, body) end
end
function request()
  turn = turn % #requests + 1
  return requests[turn]
end
"""

empty = FastAPI()


@empty.post("/predict")
async def _parsing(body: dict[str, Any]) -> dict[str, list[int]]:
    return {"predictions": [0]}


def _tables(options: Namespace) -> Iterator[tuple[str, pl.DataFrame, str]]:
    from benchmarks.reading import mixed_table

    if not options.tables:
        yield "generated", mixed_table(5_000).drop("note", "refund"), "churn"
        return
    targets = dict(pl.read_csv(options.tables / "manifest.csv")["name", "target"].iter_rows())
    for name in TABLES:
        if name in targets and re.search(options.only or "", name):
            yield name, pl.read_parquet(options.tables / f"{name}.parquet"), targets[name]


def _microseconds(value: float) -> str:
    return f"{1e6 * value:,.0f} µs"


def _row_times(model: Any, rows: list[dict[str, Any]]) -> tuple[float, float]:
    """The median and the 99th percentile, over rows that are each seen once."""
    model.predict(rows[0])
    times = []
    for row in rows[1:]:
        start = time.perf_counter()
        model.predict(row)
        times.append(time.perf_counter() - start)
    return median(times), quantiles(times, n=100)[-1]


def _process_time(model: Path, rows: Path) -> float:
    def once() -> float:
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "foldwise", "predict", model, rows], check=True, capture_output=True)
        return time.perf_counter() - start

    return median(once() for _ in range(3))


@contextmanager
def _listening(*command: Any) -> Iterator[tuple[psutil.Process, int]]:
    with socket.create_server(("127.0.0.1", 0)) as trial:
        port = trial.getsockname()[1]
    with psutil.Popen([sys.executable, "-m", *command, "--port", str(port)], stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.05)
            yield server, port
        finally:
            server.terminate()


def _load(port: int, bodies: Path, connections: int) -> tuple[float, int]:
    """Requests a second, and how many failed."""
    (script := bodies.with_suffix(".lua")).write_text(_WRK_SCRIPT)
    flags = ["-t1", f"-c{connections}", f"-d{LOAD_SECONDS}s", "-s", script]
    command = ["wrk", *flags, f"http://127.0.0.1:{port}/predict", "--", bodies]
    said = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    failures = re.findall(r"(?:connect|read|write|timeout|responses:) (\d+)", said)
    return float(re.findall(r"Requests/sec:\s*([\d.]+)", said)[0]), sum(map(int, failures))


def under_load(name: str, models: dict[str, Path], bodies: Path) -> Iterator[list[Any]]:
    quiet = "--no-access-log", "--no-proxy-headers"
    with _listening("uvicorn", f"{__name__}:empty", *quiet) as (_, port):
        floors = {count: _load(port, bodies, count)[0] for count in CONNECTIONS}
    for kind, path in models.items():
        with _listening("foldwise", "serve", path, "--threads", "1") as (server, port):
            for count in CONNECTIONS:
                before = server.memory_info().rss
                rate, failures = _load(port, bodies, count)
                memory = f"{before / 1e6:,.0f} to {server.memory_info().rss / 1e6:,.0f} MB"
                rates = f"{rate:,.0f}", f"{floors[count]:,.0f}", f"{rate / floors[count]:.0%}"
                yield [name, kind, count, *rates, failures, memory]


def run(options: Namespace) -> str:
    import foldwise as fw

    logging.disable(logging.WARNING)
    latencies, loads, found = [], [], {kind: [] for kind in KINDS}
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for name, data, target in _tables(options):
            sample, paths = data.drop(target).sample(ROWS, seed=0), {kind: folder / f"{kind}.fw" for kind in KINDS}
            sample.head(100).write_csv(folder / "rows.csv")
            for kind, path in paths.items():
                fw.fit(data, target, threads=options.threads, **KINDS[kind]).save(path)
                model = fw.load(path)
                sizes = len(model.fitted.schema.columns), kind, len(model.fitted.blend.members)
                times = *_row_times(model, sample.to_dicts()), _process_time(path, folder / "rows.csv")
                found[kind].append(times)
                latencies.append([name, *sizes, *map(_microseconds, times[:2]), seconds(times[2])])
                progress(*latencies[-1])
            if not loads:
                lines = (json.dumps({"rows": [row]}, default=str) for row in sample.to_dicts())
                (folder / "bodies").write_text("\n".join(lines))
                loads = list(under_load(name, paths, folder / "bodies"))
    first = ["table", "features", "model", "members", "one row", "99th percentile", "`foldwise predict`"]
    second = ["table", "model", "connections", "requests a second", "empty route", "share", "errors", "memory"]
    packages = ["numba", "fastapi", "uvicorn", "uvloop", "httptools"]
    figures = [
        f"- The {kind} model: one row takes {extent(row, _microseconds)}, `foldwise predict` {extent(whole, seconds)}."
        for kind, times in found.items()
        for row, _, whole in [zip(*times, strict=True)]
    ]
    shares = {count: " and ".join(row[5] for row in loads if row[2] == count) for count in CONNECTIONS}
    served = "; ".join(f"{share} at {count}" for count, share in shares.items())
    figures.append(f"- Their shares of an empty route's request rate, by connections: {served}.")
    return "\n\n".join([setting(options.threads, packages), *figures, table(first, latencies), table(second, loads)])
