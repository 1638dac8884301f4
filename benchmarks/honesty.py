"""Seeded simulations of what the leaderboard and the test interval claim, against a truth that is known."""

import re
from argparse import Namespace
from collections import Counter
from collections.abc import Callable
from functools import partial

import numpy as np
import polars as pl

import foldwise
from benchmarks import report
from benchmarks.honesty_cases import (
    GROUP_ROWS,
    OUTLIERS,
    POPULATIONS,
    UNTUNED,
    Population,
    context_of,
    dependent_noise,
    layout_of,
    least_squares,
)
from foldwise.objectives.metrics import score_all, score_intervals
from foldwise.selection.ranking import rank

MANY_ROWS = 400_000
ROWS, NOISE_MODELS = 200, 40
TEST_SETS, CONTESTS, FITS = 1_500, 200, 24
SCHEMES = ("5 folds", "repeated", "overlapping", "leave-one-out", "one fold", "groups", "time")
VERDICT_ROWS, VERDICTS = 600, 200
# Each makes a target from a standard normal score, so that all can be given the same signal.
TARGETS: dict[str, Callable[[np.ndarray, np.random.Generator], np.ndarray]] = {
    "normal": lambda score, random: score,
    "Student(1.5)": lambda score, random: score / np.sqrt(random.chisquare(1.5, len(score)) / 1.5),
    "lognormal(2)": lambda score, random: np.exp(2 * score),
    "two classes": lambda score, random: score > 0,
    "5% positive": lambda score, random: score > 1.645,
}
# The target, how the rows are split, whether they are weighted, and the metric.
VERDICT_CASES = [
    *((target, split, False, None) for target in TARGETS for split in ("random", "time")),
    ("two classes", "random", False, "roc_auc"),
    ("two classes", "time", False, "roc_auc"),
    ("normal", "groups", False, None),
    ("two classes", "groups", False, None),
    ("lognormal(2)", "random", True, None),
    ("two classes", "random", True, None),
]


def _rows_for(scheme: str) -> int:
    return {"leave-one-out": 60, "one fold": 4 * ROWS, "groups": 2 * ROWS, "time": 4 * ROWS}.get(scheme, ROWS)


def _claims(summary: dict) -> tuple[float, float, bool]:
    return summary["leaderboard"][0]["cv_mean"], summary["cv_corrected"], summary["beats_baseline"]


def on_noise(metric: str, scheme: str, runs: int) -> np.ndarray:
    """Means of the best score, the corrected score, and the claim to beat the baseline, where chance is 0.5."""
    claims, rows = [], _rows_for(scheme)
    for seed in range(runs):
        random = np.random.default_rng(seed)
        noise = dependent_noise((rows, 1 + 3 * NOISE_MODELS), scheme, random)
        context = context_of((noise[:, 0] > 0).astype(np.int64), metric, scheme, seed)
        claims.append(
            _claims(rank(least_squares(np.hsplit(noise[:, 1:], NOISE_MODELS), context), [], context).summary())
        )
    return np.mean(claims, axis=0)


def fit_on_noise(metric: str, runs: int, threads: int) -> np.ndarray:
    """The same, from the whole pipeline."""
    claims = []
    for seed in range(runs):
        random = np.random.default_rng(seed)
        table, labels = random.normal(size=(ROWS, 10)), random.permutation(ROWS) % 2
        options = {"effort": "quick", "split": "random", "test_size": 0, "diagnostics": False}
        claims.append(
            _claims(foldwise.fit(table, labels, metric=metric, seed=seed, threads=threads, **options).summary())
        )
    return np.mean(claims, axis=0)


def verdict(target: str, split: str, is_weighted: bool, metric: str | None, seed: int, explained: float = 0) -> str:
    """`fit`'s answer on a table whose first column explains this share of the score behind the target."""
    random = np.random.default_rng(seed)
    columns = dependent_noise((VERDICT_ROWS, 9), "groups" if split == "groups" else "rows", random)
    score = np.sqrt(1 - explained) * columns[:, 8] + np.sqrt(explained) * columns[:, 0]
    table = pl.DataFrame(columns[:, :8]).with_columns(y=TARGETS[target](score, random))
    options: dict = {"weight": random.lognormal(size=VERDICT_ROWS)} if is_weighted else {}
    if split == "time":
        table, options["time"] = table.with_columns(day=pl.row_index().cast(pl.Date)), "day"
    elif split == "groups":
        table, options["group"] = table.with_columns(site=pl.row_index() // GROUP_ROWS), "site"
    model = foldwise.fit(table, "y", metric=metric, seed=seed, effort="quick", diagnostics=False, threads=1, **options)
    return model.summary()["against_baseline"]


def ties(metric: str, scheme: str, runs: int) -> np.ndarray:
    """How often two equally good models are both tied, and how often a clearly worse one is.

    The two see different noisy copies of the signal, which explain 72% of the target. The third's explains 18%.
    """
    found, rows = [], _rows_for(scheme)
    for seed in range(runs):
        noise = dependent_noise((rows, 14), scheme, np.random.default_rng(seed))
        signal, blocks = noise[:, 0], np.hsplit(noise[:, 2:], 3)
        for block, blur in zip(blocks, (0.5, 0.5, 2), strict=True):
            block[:, 0] = signal + blur * block[:, 0]
        y = signal + noise[:, 1] / 3
        y = y if metric in ("rmse", "mae", "r2") else (y > 0).astype(np.int64)
        context = context_of(y, metric, scheme, seed, ensembles=False)
        tied = rank(least_squares(blocks, context), [], context).tied
        found.append(({"model_1", "model_2"} <= set(tied), "model_3" in tied))
    return np.mean(found, axis=0)


def coverage(case: Population, runs: int, many_rows: int = MANY_ROWS) -> dict[str, float]:
    """For each metric, the share of test sets whose interval holds the same model's score on a great many rows."""
    random, training = np.random.default_rng(0), np.random.default_rng(1)
    y = score_all(case.sample(many_rows, random))
    covered: dict[str, list[bool]] = {metric: [] for metric in y}
    for _ in range(runs):
        outcome, validated = case.sample(case.rows, random), case.validated(training)
        for metric, ends in score_intervals(outcome, layout_of(outcome.y, case.kind), validated).items():
            covered[metric].append(ends is not None and ends[0] <= y[metric] <= ends[1])
    return {metric: float(np.mean(found)) for metric, found in covered.items()}


def changed_by_test_rows(threads: int, **options) -> set[str]:
    """What differs once the labels, or the features, of a separate test table are replaced."""
    random = np.random.default_rng(0)
    table, test, other = random.normal(size=(3, ROWS, 5))
    labels, test_labels = (rows[:, 0] + random.normal(size=ROWS) > 0 for rows in (table, test))

    def everything(test: tuple) -> dict:
        model = foldwise.fit(table, labels, test=test, refit="train", effort="quick", threads=threads, **options)
        rows = {"leaderboard": model.leaderboard.drop("tied").rows(), "oof": model.oof.rows()}
        return model.summary() | rows | {"predictions": model.predict_proba(other).tolist()}

    first, *changed = map(everything, [(test, test_labels), (test, ~test_labels), (9 * other + 5, test_labels)])
    return {key for key, value in first.items() for run in changed if run[key] != value}


def _noise_table(options: Namespace) -> str:
    cases = [(metric, "5 folds") for metric in ("accuracy", "roc_auc", "balanced_accuracy")]
    cases += [("accuracy", scheme) for scheme in SCHEMES[1:]]
    found = {("least squares", *case): on_noise(*case, CONTESTS // 2) for case in cases}
    for metric in ("accuracy", "roc_auc"):
        found["`fit`", metric, "default"] = fit_on_noise(metric, FITS, options.threads)
    rows = [[*case, f"{best:.3f}", f"{fair:.3f}", f"{beats:.0%}"] for case, (best, fair, beats) in found.items()]
    best, fair, _ = (report.extent(column, "{:.3f}".format) for column in zip(*found.values(), strict=True))
    table = report.table(["models", "metric", "split", "best `cv_mean`", "`cv_corrected`", "beats the baseline"], rows)
    return f"- Where chance is 0.5, the best raw score averages {best}, and `cv_corrected` {fair}.\n\n{table}"


def _verdict_table(runs: int, explained: float, options: Namespace) -> str:
    rows, shares = [], []
    for target, split, is_weighted, metric in VERDICT_CASES:
        report.progress(f"{target}, {split}")
        found = Counter(verdict(target, split, is_weighted, metric, seed, explained) for seed in range(runs))
        shares.append(found["better"] / runs)
        cells = (f"{found[answer] / runs:.1%}" for answer in ("better", "not_shown", "no_better"))
        rows.append([target + ", weighted" * is_weighted, split, metric or "default", *cells])
    table = report.table(["target", "split", "metric", "better", "not shown", "no better"], rows)
    return f"- Of {runs} tables of each kind, {report.extent(shares, '{:.1%}'.format)} are called better.\n\n{table}"


def _ties_table(options: Namespace) -> str:
    metrics = "log_loss", "roc_auc", "accuracy", "rmse"
    found = np.array([[ties(metric, scheme, CONTESTS) for metric in metrics] for scheme in SCHEMES])
    rows = [
        [scheme, _rows_for(scheme), *("{:.0%} / {:.0%}".format(*shares) for shares in line)]
        for scheme, line in zip(SCHEMES, found, strict=True)
    ]
    equal, worse = (report.extent(shares, "{:.0%}".format) for shares in found.reshape(-1, 2).T)
    return f"- {equal} / {worse}.\n\n{report.table(['split', 'rows', *metrics], rows)}"


def _coverage_tables(cases: dict[str, Population], options: Namespace) -> str:
    tables: dict[tuple[str, ...], list] = {}
    shares: list[float] = []
    for name, case in cases.items():
        found = coverage(case, TEST_SETS)
        shares += found.values()
        cells = [f"{share:.1%}" if 0.92 <= share <= 0.98 else f"**{share:.1%}**" for share in found.values()]
        tables.setdefault(tuple(found), []).append([name, case.rows, *cells])
    within, extent = sum(0.92 <= share <= 0.98 for share in shares), report.extent(shares, "{:.1%}".format)
    figure = f"- From 92% to 98% in {within} of {len(shares)} cases; over all, {extent}."
    return "\n\n".join([figure, *(report.table(["test set", "rows", *names], rows) for names, rows in tables.items())])


def _isolation(options: Namespace) -> str:
    changed = ", ".join(f"`{key}`" for key in sorted(changed_by_test_rows(options.threads)))
    return f"Other labels or features in the test table changed only {changed}."


_PARTS: dict[str, Callable[[Namespace], str]] = {
    "Pure noise": _noise_table,
    "The verdict on noise": partial(_verdict_table, VERDICTS, 0),
    "The verdict on a modest signal": partial(_verdict_table, VERDICTS // 10, 0.1),
    "Tied: both equal models / the worse one": _ties_table,
    "Coverage of the test interval": partial(_coverage_tables, POPULATIONS),
    "Coverage on other distributions": partial(_coverage_tables, UNTUNED),
    "Coverage under rare outliers": partial(_coverage_tables, OUTLIERS),
    "A separate test table": _isolation,
}


def run(options: Namespace) -> str:
    sections = []
    for title, part in _PARTS.items():
        if re.search(options.only or "", title):
            report.progress(title)
            sections += [f"## {title}", part(options)]
    return "\n\n".join(sections)
