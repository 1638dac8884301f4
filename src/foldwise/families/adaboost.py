"""AdaBoost. Candidates that differ only in their number of rounds are the first rounds of one fit."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from foldwise.engines.trees.cart.adaboost import WeightedVote, adaboost
from foldwise.families.base import Fit, Problem, Sample, Settings, TreeScores
from foldwise.families.parameters import SHARE, Parameter, count_from
from foldwise.families.tree_settings import LIMITS, TreeFamily, training_of, tree_settings
from foldwise.models.trees.ensemble import TreeEnsemble
from foldwise.table.target import Task

_ROUNDS = {"quick": (30,), "standard": (20, 60), "thorough": (20, 60, 200)}
_DEFAULTS: Settings = {"rounds": 50, "learning_rate": 0.5, "max_depth": 2}
# Every round reads every row, and AdaBoost gains little from more than these.
_MAX_ROWS = 30_000


class AdaBoost(TreeFamily):
    tasks = ("binary", "multiclass")
    complexity = 60
    title = "AdaBoost"
    caption = "Small trees vote, each fitted to the rows that the earlier ones got wrong."
    overfitting_remedy = "Lower max_depth or rounds."
    subsample_overrun = 3

    def portfolio(self, problem: Problem) -> list[Settings]:
        # A tree names at most one class in each leaf, and must beat chance.
        depth = min(max(2, (problem.classes - 1).bit_length() + 1), 6)
        sample: Settings = {"max_rows": _MAX_ROWS} if problem.rows > _MAX_ROWS else {}
        return [{"rounds": rounds, "max_depth": depth} | sample for rounds in _ROUNDS[problem.effort]]

    def work(self, problem: Problem, settings: Any) -> float:
        given = _DEFAULTS | settings
        rows = min(problem.rows, given.get("max_rows") or problem.rows)
        return _rounds(settings) * (2e-4 + 1e-9 * rows * (10 + problem.columns) * (given["max_depth"] or 10))

    def parameters(self, task: Task) -> dict[str, Parameter]:
        return LIMITS | {"rounds": count_from(1), "learning_rate": SHARE, "max_rows": count_from(2)}

    def fit(self, sample: Sample, candidates: Sequence[Settings], seed: int, threads: int) -> list[Fit]:
        votes: dict[str, TreeEnsemble] = {}
        fits = {}
        for place in sorted(range(len(candidates)), key=lambda place: -_rounds(candidates[place])):
            settings = _DEFAULTS | candidates[place]
            rest = repr(sorted((settings | {"rounds": 0}).items()))
            if rest not in votes:
                votes[rest] = _vote(sample, settings, seed, threads)
            rounds = min(_rounds(settings), len(votes[rest].outputs))
            fits[place] = Fit(WeightedVote(votes[rest].select(np.arange(rounds))), candidates[place])
        return [fits[place] for place in range(len(candidates))]

    def additive_form(self, predictor: WeightedVote) -> TreeScores:
        return TreeScores(predictor.trees, "logit")


def _rounds(settings: Settings) -> int:
    return int((_DEFAULTS | settings)["rounds"] or 0)


def _vote(sample: Sample, settings: Settings, seed: int, threads: int) -> TreeEnsemble:
    if settings.get("max_rows"):
        sample = sample.take(sample.layout.subset(int(settings["max_rows"] or 0), seed))
    result = adaboost(
        training_of(sample),
        tree_settings(settings, seed),
        _rounds(settings),
        float(settings["learning_rate"] or 0),
        threads,
    )
    trees = result.vote().trees
    # The totals are log-probabilities only once the fit has converged; for many classes they run far ahead of that.
    return replace(trees, values=trees.values / np.sqrt(sample.classes - 1))


FAMILY = AdaBoost()
