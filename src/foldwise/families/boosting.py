"""Gradient-boosted trees. Candidates share one binning, and find their number of rounds on an inner split."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from foldwise.choices import Task
from foldwise.engines.device import boosting_on
from foldwise.engines.trees.binning import BinnedTable
from foldwise.engines.trees.boosting import BoostingProblem, BoostingSettings, fit_many
from foldwise.families.base import Fit, Problem, Sample, Setting, Settings, TreeScores
from foldwise.families.parameters import AMOUNT, FLAG, SHARE, Parameter, count_from, one_of
from foldwise.families.tree_settings import TreeFamily, with_leaf_floor
from foldwise.models.trees.boosted import PINBALL, BoostedTrees, BoostingLoss
from foldwise.models.trees.nodes import LEAF
from foldwise.models.trees.search import BINS
from foldwise.objectives.losses import ABSOLUTE_ERROR
from foldwise.objectives.tasks import REGRESSION
from foldwise.table.disclosure import microaggregate

MAX_ROUNDS = 3_000
# A few validation rows can all be classed correctly, and then their loss falls for ever while the model overfits.
MAX_ROUNDS_PER_ROW = 1.5
LOG_LOSS_TOLERANCE = 1e-4
VALIDATION_SHARE = 0.15
MAX_VALIDATION_ROWS = 20_000
# Rounds times learning rate without a gain before a fit stops: slow learners get more rounds to prove themselves.
PATIENCE_TIMES_RATE = 2.0
# With more rows a fit can go further before it overfits: its rounds grow with this power of them.
ROUNDS_GROWTH = 0.5
# On 28 small tables, the fewer bins took a fifth off a full scan's time, and added nothing to the loss.
_MOST_BINS, _FEW_BINS, _FEW_BINS_TO_ROWS = BINS - 1, 63, 8_000

_PARAMETERS = {
    "rounds": count_from(1),
    "learning_rate": SHARE,
    "max_leaves": count_from(2).or_none(),
    "max_depth": count_from(1).or_none(),
    "min_leaf_rows": count_from(1),
    "max_bins": count_from(2, _MOST_BINS),
    **dict.fromkeys(("l1", "l2", "min_gain", "min_hessian"), AMOUNT),
    **dict.fromkeys(("row_share", "column_share"), SHARE),
    **dict.fromkeys(("random_thresholds", "crosses"), FLAG),
}
_NOT_FOR_THE_ENGINE = ("loss", "crosses", "screen", "max_bins")
_RANDOM: Settings = {"random_thresholds": True}
_CROSSED: Settings = {"crosses": True}
# In the order in which each added most to an ensemble of those before it, over 44 tables.
_SHAPES: tuple[Settings, ...] = (
    {"max_leaves": 24, "min_leaf_rows": 3, "column_share": 0.5, **_RANDOM, **_CROSSED},
    {"max_leaves": 31, "min_leaf_rows": 10, "column_share": 0.5},
    {"max_leaves": 31, "min_leaf_rows": 10, "column_share": 0.5, **_CROSSED},
    {"max_leaves": 8, "min_leaf_rows": 2, "column_share": 0.5, **_RANDOM, **_CROSSED},
    {"max_leaves": None, "max_depth": 6, "min_leaf_rows": 3, "column_share": 0.2, "l2": 5.0},
    {"max_leaves": 12, "min_leaf_rows": 2, "column_share": 0.4, **_RANDOM},
    {"max_leaves": 6, "min_leaf_rows": 5, "column_share": 0.3, **_CROSSED},
    {"max_leaves": 63, "min_leaf_rows": 3, **_RANDOM},
    {"max_leaves": 16, "min_leaf_rows": 2, "column_share": 0.12, "row_share": 0.5, "l2": 10.0, **_CROSSED},
    {"max_leaves": 6, "min_leaf_rows": 5, "column_share": 0.5},
)
_OPENING = {"quick": 1, "standard": 2, "thorough": 4}
# Later candidates are drawn from these, by a fixed seed.
_CHOICES: dict[str, tuple[Setting, ...]] = {
    "max_leaves": (4, 8, 12, 16, 24, 40, 64),
    "min_leaf_rows": (1, 2, 3, 5, 10, 30),
    "column_share": (0.15, 0.25, 0.4, 0.6, 1.0),
    "row_share": (0.5, 0.7, 0.9),
    "l2": (0.1, 1.0, 1.0, 5.0),
    "random_thresholds": (True, False),
    "crosses": (True, True, False),
}
_DRAWN = 30
_SLOWEST_RATES = {"quick": 0.12, "standard": 0.04, "thorough": 0.02}
_FASTEST_RATE = 0.25
# Rounds times learning rate that a fit usually takes, patience included.
_USUAL_ROUNDS_TIMES_RATE = 14.0
_ROWS_FOR_LARGER_TREES = 60_000
# Past this many columns, a tree's draw grows only with their root, and its histograms miss the cache.
_WIDE_COLUMNS = 200
# On a small share of the rows, a booster loses far more to their scarcity than to a high learning rate.
_HASTY_SHARE, _HASTY_RATE = 0.25, 0.15
_QUANTILE_LEAF_BITS = 7


class _Binning(NamedTuple):
    stops_early: bool
    bins: int

    @classmethod
    def of(cls, settings: Settings) -> Self:
        return cls("rounds" not in settings, bins_of(settings))


class Boosting(TreeFamily):
    shares_work = False
    complexity = 80
    priority = 1
    unscreened_at = ("standard", "thorough")
    may_be_large = True
    title = "the boosted trees"
    caption = "A sum of trees, each of which corrects those before it."
    overfitting_remedy = "Lower max_leaves or rounds, and raise min_leaf_rows and l2."
    is_flexible = True
    defining_settings = ("loss", "random_thresholds")
    subsample_overrun = 2

    def portfolio(self, problem: Problem) -> list[Settings]:
        shapes = _SHAPES[1:2] if problem.effort == "quick" else _SHAPES[: _OPENING[problem.effort]]
        return [self._sized(problem, shape) for shape in shapes]

    def reserve(self, problem: Problem) -> list[Settings]:
        random = np.random.default_rng(0)
        drawn = [
            {name: values[random.integers(len(values))] for name, values in _CHOICES.items()} for _ in range(_DRAWN)
        ]
        rest = (_SHAPES[0], *_SHAPES[2:]) if problem.effort == "quick" else _SHAPES[_OPENING[problem.effort] :]
        return [self._sized(problem, shape) for shape in (*rest, *drawn)]

    def _sized(self, problem: Problem, shape: Any) -> Settings:
        """Slow learning buys a little accuracy, so each learns as slowly as its allowance lets it."""
        settings: Settings = {"learning_rate": 1.0, "row_share": 0.8, "l2": 1.0, **shape}
        if shape["max_leaves"] and problem.rows > _ROWS_FOR_LARGER_TREES:
            settings["max_leaves"] = round(shape["max_leaves"] * (problem.rows / _ROWS_FOR_LARGER_TREES) ** 0.5)
        if problem.columns > _WIDE_COLUMNS:
            share = shape.get("column_share", 1) * (_WIDE_COLUMNS / problem.columns) ** 0.5
            settings["column_share"] = float(f"{share:.2g}")
        if problem.rows <= _FEW_BINS_TO_ROWS and not shape.get("random_thresholds"):
            settings["max_bins"] = _FEW_BINS
        if problem.objective.loss is ABSOLUTE_ERROR:
            settings["loss"] = "absolute_error"
        rate = min(max(self.work(problem, settings) / problem.allowance, _SLOWEST_RATES[problem.effort]), _FASTEST_RATE)
        return settings | {"learning_rate": round(rate, 2)}

    def work(self, problem: Problem, settings: Any) -> float:
        rounds = settings.get("rounds") or min(
            _USUAL_ROUNDS_TIMES_RATE / settings.get("learning_rate", 0.1), MAX_ROUNDS
        )
        most = settings.get("max_leaves", 31) or 2 ** min(settings.get("max_depth") or 10, 10)
        leaves = max(2, min(most, problem.rows / settings.get("min_leaf_rows", 20)))
        columns = problem.columns + 16 * problem.texts + 12 * bool(settings.get("crosses"))
        tree = problem.rows * (8e-9 + 2.5e-10 * columns * math.log2(leaves)) + leaves * (7e-7 + 2e-8 * columns)
        tree += leaves * 4e-7 * max(0, columns - _WIDE_COLUMNS) * settings.get("column_share", 1)
        return 2e-3 + rounds * problem.outputs * tree

    def parameters(self, task: Task) -> dict[str, Parameter]:
        return _PARAMETERS | ({"loss": one_of("squared_error", "absolute_error")} if task in REGRESSION else {})

    def fit(self, sample: Sample, candidates: Sequence[Settings], seed: int, threads: int) -> list[Fit]:
        _, boost = boosting_on(sample.device)
        fits = {}
        candidates = [with_leaf_floor(settings, sample, BoostingSettings.min_leaf_rows) for settings in candidates]
        keys = [(_Binning.of(settings), loss_of(settings, sample)) for settings in candidates]
        for binning, loss in set(keys):
            rows, table = _shared_bins(sample, binning, seed, threads)
            indices = [index for index, key in enumerate(keys) if key == (binning, loss)]
            settings = [engine_settings(candidates[index], rows, seed) for index in indices]
            results = fit_many(BoostingProblem(table, rows.y, rows.weight, loss), settings, threads, boost)
            for index, result in zip(indices, results, strict=True):
                found: Settings = {"best_rounds": result.best_rounds} if binning.stops_early else {}
                fits[index] = Fit(
                    without_targets(result.first(result.best_rounds).model, sample), candidates[index] | found
                )
        return [fits[index] for index in range(len(candidates))]

    def settle(self, by_fold: Sequence[Settings]) -> Settings:
        settings = dict(by_fold[0])
        if settings.pop("best_rounds", None) is not None:
            typical = np.median(np.array([fold["best_rounds"] for fold in by_fold]))
            settings["rounds"] = max(1, round(typical))
        return settings

    def grown(self, asked: Settings, settled: Any, growth: float) -> Settings:
        if "rounds" in asked:
            return settled
        return settled | {"rounds": round(settled["rounds"] * (growth / (1 - VALIDATION_SHARE)) ** ROUNDS_GROWTH)}

    def additive_form(self, predictor: BoostedTrees) -> TreeScores:
        return TreeScores(predictor.trees, predictor.loss.link)

    def subsample_settings(self, settings: Settings, share: float) -> Settings:
        """The rounds were chosen for all the rows, so each sample finds its own."""
        settings = {name: value for name, value in settings.items() if name != "rounds"}
        if share <= _HASTY_SHARE:
            settings["learning_rate"] = max(float(settings.get("learning_rate") or 0), _HASTY_RATE)
        return settings


def _shared_bins(sample: Sample, binning: _Binning, seed: int, threads: int) -> tuple[Sample, BinnedTable]:
    """Candidates come in separate calls. Two that come at once may both bin the rows, to the same result."""
    if (key := (binning, seed)) not in sample.memo:
        # A copy, since a sample that held itself would wait for the garbage collector.
        sample.memo[key] = _bin(replace(sample), binning, seed, threads)
    return sample.memo[key]


def _bin(sample: Sample, binning: _Binning, seed: int, threads: int) -> tuple[Sample, BinnedTable]:
    rows = len(sample.y)
    is_validation = np.zeros(rows, dtype=bool)
    if binning.stops_early:
        split = sample.layout.hold_out(min(max(VALIDATION_SHARE, 1 / rows), MAX_VALIDATION_ROWS / rows), seed)
        is_validation[split.held_out] = True
        if len(split.training) + len(split.held_out) < rows:
            used = np.union1d(split.training, split.held_out)
            sample, is_validation = sample.take(used), is_validation[used]
    bin_table, _ = boosting_on(sample.device)
    return sample, bin_table(
        sample.features,
        sample.categorical,
        is_validation=is_validation,
        max_bins=binning.bins,
        seed=seed,
        threads=threads,
    )


def without_targets(model: BoostedTrees, sample: Sample) -> BoostedTrees:
    """A quantile is one row's value: so the start becomes a mean of several, and each leaf keeps about two digits."""
    if model.loss.kind != PINBALL or sample.min_count == 1:
        return model
    trees = model.trees
    start, values = microaggregate(trees.start, sample.y, sample.min_count), trees.values.copy()
    if model.rounds:  # the first tree makes up for the start
        first = trees.nodes[: trees.roots[1]]
        values[first["child"][first["test"] == LEAF]] += trees.start - start
    fractions, exponents = np.frexp(values)
    values = np.ldexp(np.ldexp(fractions, _QUANTILE_LEAF_BITS).round(), exponents - _QUANTILE_LEAF_BITS)
    return replace(model, trees=replace(trees, start=start, values=values))


def bins_of(settings: Settings) -> int:
    return int(settings.get("max_bins") or _MOST_BINS)


def loss_of(settings: Settings, sample: Sample) -> BoostingLoss:
    return BoostingLoss.of(sample.classes, str(settings.get("loss", "")))


def engine_settings(settings: Settings, sample: Sample, seed: int) -> BoostingSettings:
    given: dict[str, Any] = {name: value for name, value in settings.items() if name not in _NOT_FOR_THE_ENGINE}
    if "rounds" in given:
        return BoostingSettings(**given, patience=None, seed=seed)
    rate = BoostingSettings(**given).learning_rate
    patience = max(10, round(min(PATIENCE_TIMES_RATE / rate, MAX_ROUNDS)))
    rounds = min(MAX_ROUNDS, patience + round(MAX_ROUNDS_PER_ROW * len(sample.y)))
    tolerance = LOG_LOSS_TOLERANCE if sample.classes else 0.0  # a regression's loss has the target's own scale
    return BoostingSettings(**given, rounds=rounds, patience=patience, tolerance=tolerance, seed=seed)


FAMILY = Boosting()
