"""Neighbour search against scikit-learn, scikit-learn-intelex and FAISS: build, then find 10 for each query."""

import re
import time
import warnings
from argparse import Namespace
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import faiss
import numpy as np
import sklearn.neighbors
from sklearn.metrics.pairwise import paired_distances
from threadpoolctl import threadpool_limits

import foldwise
from benchmarks import report
from benchmarks.cases import Case, chosen, generate
from benchmarks.numeric import standardised
from benchmarks.race import OURS, entrants, fastest_peer, race
from foldwise.engines.neighbors.warmup import warm_up

NEIGHBORS = 10
RECALL = 0.95
COLUMNS = range(3, 201)
MAX_TABLE_ROWS, MAX_TABLE_QUERIES = 100_000, 10_000
# Beyond these sizes a peer's method is many times slower than its other one, and would take most of the run.
TREES_TO_COLUMNS, BRUTE_FORCE_TO_PAIRS = 16, 2e9
MILLION_QUERIES = 20_000


def _normal(rows: int, columns: int, queries: int, dtype: Any = np.float32) -> Case:
    case = generate(rows, columns)
    return Case(case.X.astype(dtype), case.y, case.X_test[:queries].astype(dtype), case.y_test, 2, [])


def _clustered(rows: int, columns: int, queries: int, latent: int = 12, clusters: int = 100) -> Case:
    """Overlapping clusters in a few latent dimensions, mapped to the columns, with noise in every column."""
    random, count = np.random.default_rng([rows, columns]), rows + queries
    hidden = random.standard_normal((count, latent), np.float32)
    hidden += random.standard_normal((clusters, latent), np.float32)[random.integers(clusters, size=count)]
    X = hidden @ random.standard_normal((latent, columns), np.float32) / np.float32(latent**0.5)
    X += random.standard_normal(X.shape, np.float32) / 4
    return Case(X[:rows], np.zeros(rows), X[rows:], np.zeros(queries), 2, [])


GENERATED = {
    "3 columns, small": partial(_normal, 5000, 3, 5000),
    "3 columns": partial(_normal, 100_000, 3, 20_000),
    "3 columns, large": partial(_normal, 1_000_000, 3, 50_000, np.float64),
    "8 columns": partial(_normal, 100_000, 8, 10_000),
    "16 columns": partial(_normal, 50_000, 16, 5000, np.float64),
    "28 columns, small": partial(_normal, 3000, 28, 1000),
    "28 columns": partial(_normal, 100_000, 28, 10_000),
    "28 columns, Manhattan": partial(_normal, 20_000, 28, 2000),
    "64 columns, clustered": partial(_clustered, 100_000, 64, 5000),
    "100 columns, cosine": partial(_normal, 30_000, 100, 3000),
    "200 columns, float64": partial(_normal, 10_000, 200, 2000, np.float64),
    "200 columns": partial(_normal, 50_000, 200, 5000),
}
APPROXIMATE = {
    "approximate, 32 columns": partial(_clustered, 1_000_000, 32, MILLION_QUERIES),
    "approximate, 96 columns": partial(_clustered, 1_000_000, 96, MILLION_QUERIES, 16, 1000),
}
# FAISS's lists and k-means rounds. Its own defaults are 10 rounds on 256 rows for each list; fewer build faster.
INVERTED_FILES = ((512, 4), (1024, 4))
RECALL_QUERIES = 1000


def _estimator(library: Any, case: Case, **settings: Any) -> np.ndarray:
    return library.NearestNeighbors(n_neighbors=NEIGHBORS, **settings).fit(case.X).kneighbors(case.X_test)[1]


def _flat(case: Case, metric: str) -> np.ndarray:
    rows, queries = (np.array(part, np.float32, copy=metric == "cosine" or None) for part in (case.X, case.X_test))
    if metric == "cosine":
        faiss.normalize_L2(rows), faiss.normalize_L2(queries)
    kinds = {"euclidean": faiss.METRIC_L2, "manhattan": faiss.METRIC_L1, "cosine": faiss.METRIC_INNER_PRODUCT}
    return faiss.knn(queries, rows, NEIGHBORS, kinds[metric])[1]


def _searchers(case: Case, metric: str, threads: int) -> dict[str, Callable[[], np.ndarray]]:
    libraries = {"scikit-learn": sklearn.neighbors}
    with suppress(ImportError):
        import sklearnex.neighbors

        libraries["intelex"] = sklearnex.neighbors
    runners = {OURS: partial(_estimator, foldwise, case, metric=metric, n_jobs=threads)}
    methods = ["kd_tree"] * (case.X.shape[1] <= TREES_TO_COLUMNS and metric != "cosine")
    if not methods or len(case.X) * len(case.X_test) < BRUTE_FORCE_TO_PAIRS:
        methods.append("brute")
        runners["FAISS"] = partial(_flat, case, metric)
    for name, library in libraries.items():
        for method in methods:
            runners[f"{name} {method}"] = partial(
                _estimator, library, case, metric=metric, algorithm=method, n_jobs=threads
            )
    return runners


def _contenders(runners: dict[str, Callable[[], Any]], options: Namespace) -> tuple[dict[str, float], dict[str, Any]]:
    """One run of all, and then a race against those within twice the fastest peer's time."""
    times, results = race(entrants(runners, options), 0)
    limit = 2 * times[fastest_peer(times)[0]]
    close = {name: runners[name] for name in times if name == OURS or times[name] < limit}
    return race(close, options.seconds / 4)[0], results


def _reach(case: Case, found: np.ndarray, metric: str) -> np.ndarray:
    """The distance to each query's furthest neighbour. Rows at equal distance may differ, but this may not."""
    queries = case.X_test.astype(float)
    return np.max([paired_distances(queries, case.X[rows].astype(float), metric=metric) for rows in found.T], axis=0)


def _exact_row(name: str, case: Case, options: Namespace) -> tuple[float, list[str]]:
    metric = next((one for one in ("manhattan", "cosine") if one in name.lower()), "euclidean")
    times, found = _contenders(_searchers(case, metric, options.threads), options)
    peer, ratio = fastest_peer(times)
    ours, theirs = (_reach(case, found[one], metric) for one in (OURS, peer))
    cells = [
        name,
        case.shape,
        f"{len(case.X_test):,}",
        report.seconds(times[OURS]),
        f"{report.seconds(times[peer])} {peer}",
    ]
    return ratio, [*cells, f"**{ratio:.1f}x**", f"{np.mean(ours <= theirs * (1 + 1e-9)):.2%}"]


def _recall(found: np.ndarray, y: np.ndarray) -> float:
    return float((found[: len(y), :, None] == y[:, None]).any(axis=1).mean())


def _inverted_file(case: Case, y: np.ndarray, lists: int, rounds: int) -> tuple[float, float]:
    """The time to build and search, and the recall. Finding the fewest probes that suffice is not timed."""
    start, columns = time.perf_counter(), case.X.shape[1]
    index = faiss.IndexIVFFlat(faiss.IndexFlatL2(columns), columns, lists)
    index.cp.niter, index.cp.max_points_per_centroid = rounds, 40
    index.train(case.X)
    index.add(case.X)
    built = time.perf_counter() - start
    homes = index.quantizer.assign(case.X[y.ravel()], 1).reshape(y.shape)
    ranks = np.argsort(index.quantizer.assign(case.X_test[: len(y)], lists), axis=1)
    index.nprobe = int(np.quantile(np.take_along_axis(ranks, homes, axis=1), RECALL, method="higher")) + 1
    start = time.perf_counter()
    found = index.search(case.X_test, NEIGHBORS)[1]
    return built + time.perf_counter() - start, _recall(found, y)


def _approximate_row(name: str, case: Case, options: Namespace) -> tuple[float, list[str]]:
    y = foldwise.NearestNeighbors(n_neighbors=NEIGHBORS).fit(case.X).kneighbors(case.X_test[:RECALL_QUERIES])[1]
    times, found = race(
        {OURS: partial(_estimator, foldwise, case, recall=RECALL, n_jobs=options.threads)}, options.seconds / 2
    )
    (seconds, recall), lists = min((_inverted_file(case, y, *shape), shape[0]) for shape in INVERTED_FILES)
    ratio = seconds / times[OURS]
    ours = [report.seconds(times[OURS]), f"{_recall(found[OURS], y):.3f}"]
    theirs = [f"{report.seconds(seconds)}, {lists} lists", f"{recall:.3f}"]
    return ratio, [name, case.shape, f"{len(case.X_test):,}", *ours, *theirs, f"**{ratio:.1f}x**"]


def run(options: Namespace) -> str:
    warnings.simplefilter("ignore")
    threadpool_limits(options.threads)
    faiss.omp_set_num_threads(options.threads)
    warm_up()
    exact, approximate = {}, {}
    for name, make in chosen(GENERATED, options):
        case = make() if name in GENERATED else standardised(make(), MAX_TABLE_ROWS, MAX_TABLE_QUERIES)
        if case.X.shape[1] in COLUMNS:
            exact[name] = _exact_row(name, case, options)
            report.progress(*exact[name][1])
    for name, make in APPROXIMATE.items():
        if re.search(options.only or "", name):
            approximate[name] = _approximate_row(name, make(), options)
            report.progress(*approximate[name][1])
    parts = [report.setting(options.threads, ("numba", "scikit-learn", "scikit-learn-intelex", "faiss-cpu"))]
    for label, results, header in (
        ("Exact", exact, [OURS, "fastest peer", "ratio", "as near as the peer's"]),
        ("Approximate", approximate, [OURS, "recall", "FAISS", "recall", "ratio"]),
    ):
        if results:
            parts.append(f"- {label} search: {report.summary({name: one[0] for name, one in results.items()})}.")
            parts.append(report.table(["case", "table", "queries", *header], (one[1] for one in results.values())))
    return "\n\n".join(parts)
