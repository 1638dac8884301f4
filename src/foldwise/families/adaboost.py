"""AdaBoost. Candidates that differ only in their number of rounds are the first rounds of one fit."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from foldwise.choices import Task
from foldwise.engines.trees.cart.adaboost import weighted_votes
from foldwise.engines.trees.cart.grown import GrownTrees
from foldwise.engines.trees.cart.settings import TreeSettings
from foldwise.engines.trees.cart.training import fit_many
from foldwise.families.base import Fit, Problem, Sample, Settings, TreeScores
from foldwise.families.parameters import SHARE, Parameter, count_from
from foldwise.families.tree_settings import LIMITS, TreeFamily, cart_data, tree_settings, with_leaf_floor
from foldwise.models.trees.forest import WeightedVote
from foldwise.objectives.links import SOFTMAX
from foldwise.objectives.tasks import CLASSIFICATION

_ROUNDS = {"quick": (30,), "standard": (20, 60), "thorough": (20, 60, 200)}
_DEFAULTS: Settings = {"rounds": 50, "learning_rate": 0.5, "max_depth": 2}
# Every round reads every row, and AdaBoost gains little from more than these.
_MAX_ROWS = 30_000


class AdaBoostFamily(TreeFamily):
    tasks = CLASSIFICATION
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

    def work(self, problem: Problem, settings: Settings) -> float:
        given, rows = _for_engine(settings, 0), min(problem.rows, _max_rows(settings) or problem.rows)
        return given.n_estimators * (2e-4 + 1e-9 * rows * (10 + problem.columns) * (given.max_depth or 10))

    def parameters(self, task: Task) -> dict[str, Parameter]:
        return LIMITS | {"rounds": count_from(1), "learning_rate": SHARE, "max_rows": count_from(2)}

    def fit(self, sample: Sample, candidates: Sequence[Settings], seed: int, threads: int) -> list[Fit]:
        fits, candidates = {}, [with_leaf_floor(settings, sample) for settings in candidates]
        for limit in set(map(_max_rows, candidates)):
            rows = sample.take(sample.layout.subset(limit, seed)) if limit else sample
            group = [index for index, settings in enumerate(candidates) if _max_rows(settings) == limit]
            fitted = fit_many(cart_data(rows), [_for_engine(candidates[index], seed) for index in group], threads)
            for index, grown in zip(group, fitted, strict=True):
                fits[index] = Fit(_vote(grown, sample.classes), candidates[index])
        return [fits[index] for index in range(len(candidates))]

    def additive_form(self, predictor: WeightedVote) -> TreeScores:
        return TreeScores(predictor.trees, SOFTMAX)


def _max_rows(settings: Settings) -> int:
    return int(settings.get("max_rows") or 0)


def _for_engine(settings: Settings, seed: int) -> TreeSettings:
    given = _DEFAULTS | settings
    rounds, rate = int(given["rounds"] or 0), float(given["learning_rate"] or 0)
    return replace(tree_settings(given, seed), method="adaboost", n_estimators=rounds, learning_rate=rate)


def _vote(grown: GrownTrees, classes: int) -> WeightedVote:
    trees = weighted_votes(grown).select(np.arange(len(grown)))  # which drops the level sets of any later rounds
    # The totals are log-probabilities only once the fit has converged; for many classes they run far ahead of that.
    return WeightedVote(replace(trees, values=trees.values / np.sqrt(classes - 1)))


FAMILY = AdaBoostFamily()
