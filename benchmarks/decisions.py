"""Simulations with a known truth: coverage, the cost rule, a shifted prevalence, and the time that deciding takes."""

from argparse import Namespace
from collections.abc import Callable
from timeit import repeat
from typing import Any

import numpy as np

import foldwise as fw
from benchmarks import report
from foldwise.fitted.results import OutOfFold
from foldwise.objectives.objective import Objective
from foldwise.pipeline.finishing import fit_decision
from foldwise.pipeline.recipe import DecisionOptions
from foldwise.table.dataset import Dataset
from foldwise.table.inputs import Inputs
from foldwise.table.target import Target

COLUMNS = 5
SEEDS = range(5)
QUICK: dict[str, Any] = {"effort": "quick", "split": "random", "test_size": 0}


def noisy_values(rows: int, seed: int, heavy_tails: bool = False) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Features, values and the size of their noise, which depends on a column that says nothing of their mean."""
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(rows, COLUMNS))
    noise = np.exp(0.6 * features[:, 2])
    errors = rng.standard_t(2, rows) if heavy_tails else rng.normal(size=rows)
    return features, 3 * features[:, 0] - 2 * features[:, 1] + noise * errors, noise


def classes(rows: int, seed: int, rates: list[float], gap: float = 2.0) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Features, labels and their true probabilities. Each class is a normal cloud, `gap` from the others."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(len(rates), rows, p=rates)
    centres = gap / np.sqrt(2) * np.eye(len(rates), COLUMNS)
    features = centres[labels] + rng.normal(size=(rows, COLUMNS))
    odds = rates * np.exp(features @ centres.T)
    return features, labels, odds / odds.sum(axis=1, keepdims=True)


def interval_coverage(rows: int, seed: int, heavy_tails: bool = False, **options: Any) -> tuple[float, float, float]:
    """What 90% intervals cover: of all new rows, of their quietest third, and of their noisiest."""
    model = fw.fit(*noisy_values(rows, seed, heavy_tails)[:2], **QUICK, **options)
    features, values, noise = noisy_values(30_000, seed + 1_000, heavy_tails)
    low, high = model.predict_interval(features).T
    covered = (low <= values) & (values <= high)
    quiet, _, noisy = np.array_split(covered[np.argsort(noise)], 3)
    return covered.mean(), quiet.mean(), noisy.mean()


def set_coverage(rows: int, seed: int, rates: list[float], gap: float = 2.0, **options: Any) -> tuple[float, float]:
    """What 90% sets cover, and their mean size."""
    model = fw.fit(*classes(rows, seed, rates, gap)[:2], **QUICK, **options)
    features, labels, _ = classes(30_000, seed + 1_000, rates, gap)
    sets = model.predict_set(features)
    return sets[np.arange(len(labels)), labels].mean(), sets.sum(axis=1).mean()


def excess_cost(
    rows: int, seed: int, rates: list[float], costs: list[list[float]], **options: Any
) -> tuple[float, float]:
    """How much more than the best possible rule costs ours, and the likeliest class, by the true probabilities."""
    model = fw.fit(*classes(rows, seed, rates, 2.5)[:2], costs=costs, **QUICK, **options)
    features, _, chances = classes(200_000, seed + 1_000, rates, 2.5)
    expected, best = chances @ costs, (chances @ costs).min(axis=1).mean()
    answers = model.predict(features), model.predict_proba(features).argmax(axis=1)
    ours, likeliest = (expected[np.arange(len(features)), answer].mean() / best - 1 for answer in answers)
    return ours, likeliest


def shifted_prevalence(rows: int, seed: int, rate: float, **options: Any) -> tuple[float, float, float]:
    """A model of even classes at another rate: its mean probability, and its calibration error after and before.

    All are in units of the rate. The error is the mean gap to the true probability, within 20 bins of equal mass.
    """
    model = fw.fit(*classes(rows, seed, [0.5, 0.5])[:2], **QUICK, **options)
    features, _, chances = classes(200_000, seed + 1_000, [1 - rate, rate])

    def error(said: np.ndarray) -> float:
        order = np.argsort(said)
        bins = np.minimum(20 * np.cumsum(said[order]) // said.sum(), 19).astype(int)
        return np.abs(np.bincount(bins, (said - chances[:, 1])[order])).sum() / chances[:, 1].sum()

    moved = model.with_prevalence(rate).predict_proba(features)[:, 1]
    return moved.sum() / chances[:, 1].sum(), error(moved), error(model.predict_proba(features)[:, 1])


def deciding_seconds(count: int, threads: int, rows: int = 30_000) -> tuple[float, float]:
    """The time to fit the decision for `count` classes, or a regression at 0, and to apply it to one row."""
    rng = np.random.default_rng(0)
    if count:
        scores = 3 * rng.normal(size=(rows, count))
        y, odds = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1), np.exp(0.7 * scores)
        features, prediction = scores, odds / odds.sum(axis=1, keepdims=True)
        target = Target("y", "binary" if count == 2 else "multiclass", np.arange(count), 1 if count == 2 else None)
    else:
        features, y, _ = noisy_values(rows, 0)
        prediction, target = 3 * features[:, 0] - 2 * features[:, 1], Target("y", "regression", np.empty(0))
    indices = np.arange(rows)
    training = Dataset(Inputs.of(rows, features.T), y, None, indices)
    record = OutOfFold(indices, indices % 5, 0 * indices, y, np.ones(rows), prediction)
    options = DecisionOptions(costs=1 - np.eye(count), prevalence=[1 / count] * count) if count else DecisionOptions()
    arguments = options, Objective.of(target), training
    decision, row = fit_decision(*arguments, record, 0, threads), prediction[:1]
    fitting = np.median(repeat(lambda: fit_decision(*arguments, record, 0, threads), number=1, repeat=5))
    return fitting, np.median(
        repeat(lambda: decision.decide(decision.adjust(row)), number=1_000)
    ) / 1_000 if count else 0


def run(options: Namespace) -> str:
    common = {"models": ["linear", "boosting"], "threads": options.threads}
    even, skewed, three = [0.5, 0.5], [0.998, 0.002], [0.7, 0.2, 0.1]

    def table(header: list[str], simulate: Callable[..., Any], form: str, cases: dict[str, tuple[Any, ...]]) -> str:
        lines, means = [], []
        for name, (rows, *settings) in cases.items():
            figures = np.array([simulate(rows, seed, *settings, **common) for seed in SEEDS]).T
            cells = [f"{one.mean():{form}} ({one.min():{form}} to {one.max():{form}})" for one in figures]
            lines.append([name, f"{rows:,}", *cells])
            means.append(figures[0].mean())
            report.progress(*lines[-1])
        extent = report.extent(means, lambda mean: format(mean, form))
        figure = f"- {header[0].capitalize().removesuffix(' to')}, {header[1]}: {extent}."
        return f"{figure}\n\n{report.table([header[0], 'rows', *header[1:]], lines)}"

    timings = {count: deciding_seconds(count, options.threads) for count in (2, 10, 26, 0)}
    tables = [
        table(
            ["90% intervals", "coverage", "quietest third", "noisiest third"], interval_coverage, ".1%",
            {"normal noise": (5_000,), "heavy tails": (5_000, True), "few rows": (500,)},
        ),
        table(
            ["90% sets", "coverage", "classes in a set"], set_coverage, ".3f",
            {"2 classes": (5_000, even), "5 classes": (5_000, [0.2] * 5), "98% accurate": (5_000, even, 4.0)},
        ),
        table(
            ["cost above the best possible", "the cost rule", "the likeliest class"], excess_cost, ".1%",
            {
                "10% positive, a miss costs 10": (5_000, [0.9, 0.1], [[0, 1], [10, 0]]),
                "0.2% positive, a miss costs 200": (50_000, skewed, [[0, 1], [200, 0]]),
                "3 classes, a matrix": (5_000, three, [[0, 1, 2], [5, 0, 1], [20, 5, 0]]),
            },
        ),
        table(
            ["moved from 50% to", "mean probability / rate", "calibration error / rate", "the same, not moved"],
            shifted_prevalence, ".3f", {"5%": (5_000, 0.05), "0.2%": (5_000, 0.002)},
        ),
        report.table(
            ["30,000 rows", "fitting the decision", "applying it to one row"],
            [
                (f"{count} classes", report.seconds(fitting), f"{1e6 * applying:.1f} µs") if count
                else ("regression", report.seconds(fitting), "")
                for count, (fitting, applying) in timings.items()
            ],
        ),
    ]  # fmt: skip
    method = f"Each cell is the mean of {len(SEEDS)} seeds, with their range."
    return "\n\n".join([f"{report.setting(options.threads, ('numpy',))} {method}", *tables])
