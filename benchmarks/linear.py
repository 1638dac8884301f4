"""Linear models against scikit-learn, scikit-learn-intelex, glum and skglm, at the same objective value."""

import re
import time
import warnings
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

import foldwise
from benchmarks import linear_peers as peers
from benchmarks import report
from benchmarks.linear_cases import Table, dense, encoded, review_words, tf_idf, word_counts
from benchmarks.linear_peers import Penalty
from benchmarks.race import OURS, entrants, fastest_peer, race

TOLERANCES = (1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-8)
TUNING_REPEATS, TUNING_SECONDS = 3, 0.25
SAME_OBJECTIVE = 1e-5
SAME_VALIDATION = 1e-3
# A race is repeated for this share of `--seconds`, since there are many.
SECONDS_SHARE = 1 / 8
# OpenBLAS's threads spin for about this long after a peer has used them, which would take a core from the next runner.
REST_SECONDS = 0.1
FIT, PATH, DIRECT = "One logistic, lasso or elastic-net fit", "A cross-validated path", "Least squares and ridge"

# Each table, and what is fitted to it.
GENERATED: dict[str, tuple[Callable[[int], Table], str]] = {
    "small": (partial(dense, 1000, 20, correlation=0.5), "logistic, lasso, lasso path, logistic path, ridge, OLS"),
    "narrow": (partial(dense, 500_000, 20), "logistic, lasso, ridge, OLS"),
    "tall": (partial(dense, 100_000, 100), "logistic, elastic net, lasso path, ridge, OLS"),
    "float32": (partial(dense, 100_000, 100, dtype=np.float32), "logistic, lasso, ridge"),
    "column-major": (partial(dense, 100_000, 100, order="F"), "logistic, lasso, ridge"),
    "correlated": (
        partial(dense, 30_000, 50, correlation=0.9),
        "logistic, L1 logistic, net logistic, multinomial, lasso, net path, logistic path",
    ),
    "square": (partial(dense, 10_000, 500, correlation=0.5), "logistic, lasso, ridge"),
    "wide": (
        partial(dense, 300, 3000, correlation=0.5),
        "logistic, L1 logistic, lasso, elastic net, lasso path, ridge, OLS",
    ),
    "words": (lambda classes: tf_idf(word_counts(20_000, 30_000, classes)), "logistic, L1 logistic, lasso, ridge"),
}
REAL = {
    "adult": "logistic",
    "spambase": "logistic, L1 logistic, logistic path",
    "credit_scoring": "logistic, L1 logistic path",
    "parkinsons_speech": "logistic, L1 logistic",
    "shuttle": "logistic",
    "food_reviews": "logistic, L1 logistic, logistic path",
    "diamonds": "lasso, lasso path, ridge, OLS",
    "ames_housing": "lasso, elastic net, lasso path, ridge",
    "concrete": "lasso, net path",
}


class Result(NamedTuple):
    group: str
    is_tall: bool
    ratio: float
    cells: list[str]


def _penalty(table: Table, model: str) -> Penalty:
    """L2 is C=1 or alpha=1. L1 is a share of the least that leaves no coefficient."""
    rows, columns = table.X.shape
    ratio = 0.5 if "net" in model else 1.0 if "lasso" in model or "L1" in model else 0.0
    if not ratio:
        return Penalty(np.logspace(3, -1, 10) / rows if "path" in model else 0 if model == "OLS" else 1 / rows, 0.0)
    largest = float(np.abs(table.X.T @ (table.y - table.y.mean())).max()) / rows / ratio
    if "path" in model:
        return Penalty(largest * np.geomspace(1, 1e-2 if columns > rows else 1e-3, 10 if table.classes else 100), ratio)
    return Penalty(largest * (0.05 if columns > rows else 0.01), ratio)


def _best_time(runner: Callable[[], Any]) -> tuple[float, Any]:
    """A short run is repeated, since one stall would otherwise put the fastest peer out of the race."""
    times: list[float] = []
    while len(times) < TUNING_REPEATS and sum(times) < TUNING_SECONDS:
        start = time.perf_counter()
        result = runner()
        times.append(time.perf_counter() - start)
    return min(times), result


def _tune(runners: dict[str, Any], gap: Callable[[Any], float], allowed: float) -> tuple[dict[str, Any], float]:
    """The fastest runner, at the loosest tolerance that is close enough, and the least gap seen.

    A runner drops out once it is slower than the best so far. If none comes close enough, the closest is raced.
    """
    best, limit, closest = {}, np.inf, (np.inf, {})
    for name, runner in runners.items():
        for tolerance in TOLERANCES:
            try:
                taken, result = _best_time(partial(runner, tolerance, limit))
            except TimeoutError:
                break
            except ValueError as error:
                report.progress(name, f"failed: {error}")
                break
            distance = gap(result)
            entry = {name: partial(runner, tolerance, np.inf)}
            closest = (distance, entry) if distance < closest[0] else closest
            if distance <= allowed and taken < limit:
                best, limit = entry, taken
            if distance <= allowed or taken > limit:
                break
    return best or closest[1], closest[0]


def _race(name: str, table: Table, model: str, options: Namespace) -> Result:
    penalty = _penalty(table, model)
    if "path" in model:
        ours = partial(peers.validated, foldwise, table, penalty, n_jobs=options.threads)
        curve, runners = ours(), peers.validated_paths(table, penalty, options.threads)
        tuned, gap = _tune(entrants(runners, options), lambda other: np.abs(other / curve - 1).mean(), SAME_VALIDATION)
    else:
        ours = partial(peers.ours(table, penalty, options.threads).fit, table.X, table.y)
        value = peers.objective(table, penalty, ours())
        # An exact fit has an objective of 0, which cannot be compared by a ratio.
        scale = value if value > 1e-9 else table.y.var()
        runners = {
            peer: lambda tol, _, make=make: make(tol=tol).fit(table.X, table.y)
            for peer, make in entrants(peers.single_fits(table, penalty), options).items()
        }
        tuned, gap = _tune(
            runners, lambda other: (peers.objective(table, penalty, other) - value) / scale, SAME_OBJECTIVE
        )
    times = race({OURS: ours, **tuned, "rest": partial(time.sleep, REST_SECONDS)}, options.seconds * SECONDS_SHARE)[0]
    del times["rest"]
    peer, ratio = fastest_peer(times)
    cells = [name, table.shape, report.seconds(times[OURS]), f"{report.seconds(times[peer])} {peer}"]
    group = PATH if "path" in model else DIRECT if model in ("ridge", "OLS") else FIT
    return Result(group, table.is_tall, ratio, [*cells, f"**{ratio:.1f}x**", f"{gap:+.0e}"])


def _cases(options: Namespace) -> Iterator[tuple[str, Table, str]]:
    def real(name: str, _: int) -> Table:
        return tf_idf(review_words(options.tables)) if name == "food_reviews" else encoded(options.tables, name)

    tables = GENERATED | {name: (partial(real, name), models) for name, models in REAL.items() if options.tables}
    for table, (make, models) in tables.items():
        for model in models.split(", "):
            if re.search(options.only or "", name := f"{table}: {model}"):
                yield name, make(5 if model == "multinomial" else 2 if "logistic" in model else 0), model


def _warm_up(table: Table, model: str, options: Namespace) -> None:
    """skglm compiles in every process, so each peer first fits a corner of the table."""
    rows = np.random.default_rng(0).permutation(len(table.y))[:200]
    corner = Table(table.X[rows][:, :8], table.y[rows], table.classes)
    penalty = _penalty(corner, model.removesuffix(" path"))
    for make in entrants(peers.single_fits(corner, penalty), options).values():
        with suppress(ValueError):
            make(tol=1e-3).fit(corner.X, corner.y)


def run(options: Namespace) -> str:
    warnings.simplefilter("ignore")
    threadpool_limits(options.threads)
    results = {}
    for name, table, model in _cases(options):
        _warm_up(table, model, options)
        results[name] = _race(name, table, model, options)
        report.progress(*results[name].cells)
    parts = [report.setting(options.threads, ("numba", "scikit-learn", "glum", "skglm"))]
    for group in (FIT, PATH, DIRECT):
        chosen = {name: result for name, result in results.items() if result.group == group}
        lines = [
            f"- {label}: {report.summary(ratios)}."
            for label, everything in (("All cases", True), ("Tall dense tables", False))
            if (ratios := {name: result.ratio for name, result in chosen.items() if everything or result.is_tall})
        ]
        header = ["case", "table", OURS, "fastest peer", "ratio", "gap"]
        parts += [f"## {group}", "\n".join(lines), report.table(header, [result.cells for result in chosen.values()])]
    return "\n\n".join(parts)
