"""Gradient-boosted trees. Candidates share one binning, and find their number of rounds on an inner split."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from foldwise.engines.trees.binning import BinnedTable, bin_table
from foldwise.engines.trees.boosting import BoostedTrees, BoostingSettings, boost
from foldwise.engines.trees.ensemble import TreeEnsemble
from foldwise.engines.trees.losses import Loss
from foldwise.families.base import Family, Fit, Problem, Sample, Settings, share_threads
from foldwise.families.parameters import AMOUNT, FLAG, SHARE, Parameter, count_from, one_of
from foldwise.table.target import Task

MAX_ROUNDS = 3_000
# A handful of watched rows can all be classed correctly, and then their loss falls for ever while the model overfits.
MAX_ROUNDS_PER_ROW = 1.5
LOG_LOSS_TOLERANCE = 1e-5
WATCHED_SHARE = 0.15
MAX_WATCHED_ROWS = 20_000
# Rounds times learning rate without a gain before a fit stops: slow learners get more rounds to prove themselves.
PATIENT_DISTANCE = 2.0
# The refit has more rows than a fold's inner training set, so it can go further before it overfits.
REFIT_EXTRA_ROUNDS = 1.2

_PARAMETERS = {
    "rounds": count_from(1),
    "learning_rate": SHARE,
    "max_leaves": count_from(2).or_none(),
    "max_depth": count_from(1).or_none(),
    "min_leaf_rows": count_from(1),
    **dict.fromkeys(("l1", "l2", "min_gain", "min_hessian"), AMOUNT),
    **dict.fromkeys(("row_share", "column_share"), SHARE),
    "random_thresholds": FLAG,
}
_SHAPES: tuple[Settings, ...] = (
    {"max_leaves": 31, "min_leaf_rows": 10, "column_share": 0.5},
    {"max_leaves": 6, "min_leaf_rows": 5, "column_share": 0.5},
    {"max_leaves": 63, "min_leaf_rows": 3, "random_thresholds": True},
    {"max_leaves": 127, "min_leaf_rows": 20, "column_share": 0.7},
    {"max_leaves": 15, "min_leaf_rows": 3, "column_share": 0.3, "random_thresholds": True},
    {"max_leaves": 15, "min_leaf_rows": 20},
)
# Slow learning and more shapes buy a little accuracy, which only cheap rounds can afford. By rows times trees a round:
_BUDGETS = (
    (100_000, 0.05, {"quick": 1, "standard": 3, "thorough": 6}),
    (300_000, 0.1, {"quick": 1, "standard": 2, "thorough": 4}),
    (np.inf, 0.15, {"quick": 1, "standard": 2, "thorough": 4}),
)
_RATE_FACTORS = {"quick": 2.0, "standard": 1.0, "thorough": 0.5}


class Boosting(Family):
    record_types = (BoostedTrees, TreeEnsemble, Loss)

    def portfolio(self, problem: Problem) -> list[Settings]:
        rows_per_round = problem.rows * (problem.classes if problem.task == "multiclass" else 1)
        rate, counts = next((rate, counts) for limit, rate, counts in _BUDGETS if rows_per_round < limit)
        common: Settings = {"learning_rate": rate * _RATE_FACTORS[problem.effort], "row_share": 0.8, "l2": 1.0}
        if problem.metric == "mae":
            common["loss"] = "absolute_error"
        return [common | shape for shape in _SHAPES[: counts[problem.effort]]]

    def parameters(self, task: Task) -> dict[str, Parameter]:
        return _PARAMETERS | ({"loss": one_of("squared_error", "absolute_error")} if task == "regression" else {})

    def fit(self, sample: Sample, candidates: Sequence[Settings], seed: int, threads: int) -> list[Fit]:
        modes = {"rounds" not in settings for settings in candidates}
        tables = {stops_early: _bin(sample, stops_early, seed, threads) for stops_early in modes}

        def fit_one(settings: Settings, threads: int) -> Fit:
            stops_early = "rounds" not in settings
            loss = Loss(str(settings.get("loss", "log_loss" if sample.classes else "squared_error")), sample.classes)
            rows, table = tables[stops_early]
            result = boost(table, rows.truth, rows.weight, loss, _engine_settings(settings, rows, seed), threads)
            if not stops_early:
                return Fit(result.model, settings)
            return Fit(result.model.first(result.best_rounds), settings | {"best_rounds": result.best_rounds})

        return share_threads(fit_one, candidates, threads)

    def settle(self, by_fold: Sequence[Settings]) -> Settings:
        settings = dict(by_fold[0])
        if settings.pop("best_rounds", None) is not None:
            typical = np.median(np.array([fold["best_rounds"] for fold in by_fold]))
            settings["rounds"] = max(1, round(REFIT_EXTRA_ROUNDS * typical))
        return settings


def _bin(sample: Sample, stops_early: bool, seed: int, threads: int) -> tuple[Sample, BinnedTable]:
    rows = len(sample.truth)
    watched = np.zeros(rows, dtype=bool)
    if stops_early:
        split = sample.layout.hold_out(min(max(WATCHED_SHARE, 1 / rows), MAX_WATCHED_ROWS / rows), seed)
        watched[split.held_out] = True
        if len(split.training) + len(split.held_out) < rows:
            used = np.union1d(split.training, split.held_out)
            sample, watched = sample.take(used), watched[used]
    return sample, bin_table(sample.features, sample.categorical, watched=watched, seed=seed, threads=threads)


def _engine_settings(settings: Settings, sample: Sample, seed: int) -> BoostingSettings:
    given: dict[str, Any] = {name: value for name, value in settings.items() if name != "loss"}
    if "rounds" in given:
        return BoostingSettings(**given, patience=None, seed=seed)
    rate = BoostingSettings(**given).learning_rate
    patience = max(10, round(min(PATIENT_DISTANCE / rate, MAX_ROUNDS)))
    rounds = min(MAX_ROUNDS, patience + round(MAX_ROUNDS_PER_ROW * len(sample.truth)))
    tolerance = LOG_LOSS_TOLERANCE if sample.classes else 0.0  # a regression's loss has the target's own scale
    return BoostingSettings(**given, rounds=rounds, patience=patience, tolerance=tolerance, seed=seed)


FAMILY = Boosting()
