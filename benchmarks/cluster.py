"""Sharded boosting against xgboost.dask and our own threads, and the search, on worker processes of one thread."""

import math
import multiprocessing
import os
import re
import threading
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import dask.array
import numpy as np
import polars as pl
import psutil
import xgboost.dask
from distributed import Client
from xgboost.collective import Config

import foldwise
from benchmarks import report
from benchmarks.cases import Case, generate
from benchmarks.race import race
from foldwise.cluster import cluster_for
from foldwise.cluster.boosting import Trained, boost_sharded
from foldwise.cluster.connection import local_cluster
from foldwise.engines.trees.binning import Bins, apply_bins, bin_table
from foldwise.engines.trees.boosting import BoostingSettings, boost
from foldwise.models.trees.boosted import BoostedTrees, BoostingLoss

ROWS, COLUMNS, PIECES = 5_000_000, 28, 20
SETTINGS, LOSS = BoostingSettings(rounds=100, max_leaves=63), BoostingLoss("log_loss", 2)
SEARCH_ROWS = 20_000
EDGE_ROWS = 100_000
# The network of the estimates: seconds for a message to arrive and be handled, and bytes in a second (10 Gbit/s).
LATENCY, BANDWIDTH = 2e-4, 1.25e9


def _chunk(bins: Bins, features: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray, None]:
    return apply_bins(features, bins).columns[:, : len(target)], target, None


def _edges(case: Case) -> Bins:
    return bin_table(case.X[:EDGE_ROWS], np.zeros(COLUMNS, bool)).bins


def _on_threads(case: Case, threads: int) -> BoostedTrees:
    return boost(apply_bins(case.X, _edges(case), threads), case.y, None, LOSS, SETTINGS, threads).model


def _sharded(client: Client, case: Case, blocks: list[tuple[Any, Any]]) -> Trained:
    bins = _edges(case)
    with cluster_for(client, 1) as cluster:
        chunks = [cluster.submit("bin", partial(_chunk, bins), *block) for block in blocks]
        return boost_sharded(cluster, chunks, bins, [(LOSS, SETTINGS)])


def _xgboost(client: Client, blocks: list[tuple[Any, Any]], rows: int) -> xgboost.Booster:
    features, target = (
        dask.array.concatenate([dask.array.from_delayed(block[side], shape, dtype) for block in blocks])
        for side, shape, dtype in ((0, (rows, COLUMNS), np.float32), (1, (rows,), np.int64))
    )
    options = {"objective": "binary:logistic", "max_leaves": SETTINGS.max_leaves, "max_depth": 0, "max_bin": 255}
    options |= {"grow_policy": "lossguide", "eta": SETTINGS.learning_rate}
    with client.as_current():
        data = xgboost.dask.DaskQuantileDMatrix(client, features, target, max_bin=255)
        tracker = Config(tracker_host_ip="127.0.0.1")
        return xgboost.dask.train(client, options, data, SETTINGS.rounds, coll_cfg=tracker)["booster"]


def _boosting(client: Client, case: Case, options: Namespace) -> str:
    """Every runner starts from float32 rows in its own memory."""
    workers, rows = sorted(client.nthreads()), len(case.X)
    blocks = [
        tuple(client.scatter(list(block), workers=workers[number * len(workers) // PIECES], hash=False, direct=True))
        for number, block in enumerate(zip(np.split(case.X, PIECES), np.split(case.y, PIECES), strict=True))
    ]
    runners: dict[str, Callable[[], Any]] = {
        "sharded": partial(_sharded, client, case, blocks),
        "threads": partial(_on_threads, case, options.threads),
    }
    if re.search(options.peers or "", "xgboost.dask"):
        runners["xgboost.dask"] = partial(_xgboost, client, blocks, rows // PIECES)
    times, results = race(runners, options.seconds)
    trained, alone = results["sharded"], results["threads"]
    predictors = {"sharded": trained.models[0].predict, "threads": alone.predict}
    predictors |= {name: results[name].inplace_predict for name in results.keys() - predictors.keys()}
    lines = [
        (
            name,
            report.seconds(taken),
            f"{taken / times['sharded']:.2f}x",
            f"{case.loss(predictors[name](case.X_test)):.5f}",
        )
        for name, taken in times.items()
    ]
    is_same = all(
        getattr(trained.models[0].trees, part).tobytes() == getattr(alone.trees, part).tobytes()
        for part in ("start", "nodes", "values")
    )
    sent, collectives = trained.bytes_sent / SETTINGS.rounds, trained.collectives / SETTINGS.rounds
    step = SETTINGS.rounds * (collectives * LATENCY + sent / BANDWIDTH)
    work = times["threads"] * options.threads
    estimates = [
        (count, *(report.seconds(work * scale / count + steps * step) for scale in (1, 100)))
        for count in (10, 100)
        for steps in [int(math.log2(count)) + 2]
    ]
    against = [f"- `{name}` takes **{times[name] / times['sharded']:.2f}x** as long." for name in [*times][2:]]
    return "\n\n".join(
        [
            f"### Boosting: {case.shape}, {SETTINGS.rounds} trees of {SETTINGS.max_leaves} leaves",
            report.table(["run", "time", "over the sharded time", "log loss"], lines),
            f"- Sharding takes **{times['sharded'] / times['threads']:.2f}x** the time of threads, and gives "
            f"{'the same' if is_same else 'A DIFFERENT'} model. For each tree, a worker sends "
            f"**{sent / 1e6:.2f} MB** in {collectives:.0f} messages.",
            *against,
            f"Estimated, not measured, for {LATENCY * 1e3:g} ms a message and {BANDWIDTH * 8e-9:g} Gbit/s:",
            report.table(["workers", f"{rows:,} rows", f"{100 * rows:,} rows"], estimates),
        ]
    )


def _search(client: Client, options: Namespace) -> str:
    small, case = generate(300, 4), generate(SEARCH_ROWS, COLUMNS)
    runners = {}
    for name, scheduler in (("cluster", client), ("threads", None)):
        fit = partial(foldwise.fit, threads=options.threads, scheduler=scheduler)
        fit(small.X, small.y, effort="quick")
        runners[name] = partial(fit, case.X, case.y)
    times, models = race(runners, options.seconds)
    is_same = models["cluster"].summary() == models["threads"].summary()
    for remote, local in zip(*(model.summary()["leaderboard"] for model in models.values()), strict=False):
        if remote != local:
            report.progress(remote, local)
    return (
        f"### The search: {case.shape}, default effort\n\n- `fit` takes {report.seconds(times['cluster'])} on the "
        f"cluster and {report.seconds(times['threads'])} on threads: **{times['cluster'] / times['threads']:.2f}x**, "
        f"with {'the same' if is_same else 'A DIFFERENT'} summary."
    )


@contextmanager
def _rises(processes: list[int]) -> Iterator[list[int]]:
    """How far each one's resident memory rises during the block."""
    watched, done = [*map(psutil.Process, processes)], threading.Event()
    before, rises = [one.memory_info().rss for one in watched], [0] * len(processes)

    def watch() -> None:
        while not done.wait(0.05):
            rises[:] = [
                max(rise, one.memory_info().rss - at) for rise, one, at in zip(rises, watched, before, strict=True)
            ]

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield rises
    finally:
        done.set()


def _fit_folder(folder: str, threads: int) -> tuple[str, str, str]:
    grid, fit = {"boosting": {"rounds": 10, "max_leaves": SETTINGS.max_leaves}}, foldwise.fit
    with local_cluster(threads) as workers, Client(workers) as client:
        began = time.perf_counter()
        with _rises([os.getpid(), *client.run(os.getpid).values()]) as rises:
            fit(folder, "y", models=grid, diagnostics=False, threads=threads, scheduler=client)
        return report.seconds(time.perf_counter() - began), f"{rises[0] / 1e6:.0f} MB", f"{max(rises[1:]) / 1e6:.0f} MB"


def _folders(case: Case, threads: int) -> str:
    """The whole of `fit`. Each size has new processes, so that none reuses freed memory."""
    lines, rows = [], len(case.X) // PIECES
    with TemporaryDirectory() as folder:
        for number in range(PIECES):
            part = slice(number * rows, (number + 1) * rows)
            frame = pl.DataFrame(case.X[part]).with_columns(y=case.y[part])
            frame.write_parquet(Path(folder) / f"part-{number}.parquet", compression="lz4")
            if number + 1 in (PIECES // 4 + 1, PIECES):
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                    lines.append((f"{part.stop:,}", *pool.submit(_fit_folder, folder, threads).result()))
    header = ["rows", "time", "rise in the client's memory", "in a worker's"]
    return f"### `fit` on a folder: {COLUMNS} columns, 10 trees\n\n{report.table(header, lines)}"


def run(options: Namespace) -> str:
    """`--only` picks among boosting, search and folder; with `small`, the tables have a fifth of the rows."""
    case = generate(ROWS // 5 if "small" in (options.only or "") else ROWS, COLUMNS)
    parts = [report.setting(options.threads, ["numba", "distributed"]) + f" XGBoost {xgboost.__version__}."]
    with local_cluster(options.threads) as workers, Client(workers) as client:
        if re.search(options.only or "", "boosting"):
            warm = generate(1_000, COLUMNS)
            client.run(_on_threads, warm, 1), _on_threads(warm, 1)
            parts.append(_boosting(client, case, options))
            report.progress(parts[-1])
        if re.search(options.only or "", "search"):
            parts.append(_search(client, options))
            report.progress(parts[-1])
    if re.search(options.only or "", "folder"):
        parts.append(_folders(case, options.threads))
    return "\n\n".join(parts)
