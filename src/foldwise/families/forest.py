"""Random forests and extra trees."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from foldwise.engines.trees.cart.forest import AveragedTrees, grow_forest
from foldwise.families.base import Fit, Problem, Sample, Settings
from foldwise.families.parameters import FLAG, SHARE, Parameter, count_from
from foldwise.families.tree_settings import LIMITS, TreeFamily, class_shares, full_tree_work, training_of, tree_settings
from foldwise.table.target import Task

_TREES = {"quick": 50, "standard": 100, "thorough": 300}
_FEWEST_TREES = 30
# Past this many rows, leaves grow and bootstraps shrink, which bounds a tree's time and the model's size.
_FULL_TREE_ROWS, _FULL_TREE_CLASSES = 10_000, 25
_MAX_DRAWS = 100_000
_REGRESSION_COLUMN_SHARE = 0.4
# Trees' worth of the table's class shares in the average, so that no class gets a probability of 0.
_SMOOTHING_TREES = 0.1


class Forest(TreeFamily):
    shares_work = False

    def portfolio(self, problem: Problem) -> list[Settings]:
        return [self._sized(problem, {"min_leaf_rows": _leaf_rows(problem) + 2}, problem.allowance / 3)]

    def reserve(self, problem: Problem) -> list[Settings]:
        leaf = _leaf_rows(problem)
        kinds: list[Settings] = [
            {"min_leaf_rows": leaf + 1, "random_thresholds": True, "column_share": 0.4, "crosses": True},
            {"min_leaf_rows": leaf, "random_thresholds": True},
            {"min_leaf_rows": leaf + 7, "column_share": 0.3, "crosses": True},
        ]
        return [self._sized(problem, kind, problem.allowance) for kind in kinds] if problem.rows <= _MAX_DRAWS else []

    def _sized(self, problem: Problem, settings: Settings, allowance: float) -> Settings:
        affordable = allowance / self.work(problem, settings | {"trees": 1})
        return {"trees": int(round(min(max(affordable, _FEWEST_TREES), _TREES[problem.effort]), -1))} | settings

    def work(self, problem: Problem, settings: Any) -> float:
        columns = _column_share(settings, problem.columns, problem.classes) * problem.columns
        tree = full_tree_work(problem, min(problem.rows, _MAX_DRAWS), columns)
        return settings.get("trees", _TREES["standard"]) * tree * (3 if settings.get("random_thresholds") else 1.3)

    def parameters(self, task: Task) -> dict[str, Parameter]:
        return LIMITS | {"trees": count_from(1), "column_share": SHARE, "random_thresholds": FLAG, "crosses": FLAG}

    def fit(self, sample: Sample, candidates: Sequence[Settings], seed: int, threads: int) -> list[Fit]:
        return [Fit(_fit(sample, settings, seed, threads), settings) for settings in candidates]


def _leaf_rows(problem: Problem) -> int:
    """A leaf holds a share for each class, so many classes get fewer leaves."""
    return math.ceil(min(problem.rows, _MAX_DRAWS) * max(1, problem.classes / _FULL_TREE_CLASSES) / _FULL_TREE_ROWS)


def _column_share(settings: Settings, columns: int, classes: int) -> float:
    return float(settings.get("column_share") or (columns**-0.5 if classes else _REGRESSION_COLUMN_SHARE))


def _fit(sample: Sample, settings: Settings, seed: int, threads: int) -> AveragedTrees:
    training, count = training_of(sample), int(settings.get("trees") or _TREES["standard"])
    rows, columns = training.features.shape
    share = _column_share(settings, columns, sample.classes)
    is_extra = bool(settings.get("random_thresholds"))
    growth = tree_settings(settings, seed, random_thresholds=is_extra, columns=max(1, round(share * columns)))
    trees = grow_forest(training, growth, count, threads, draws=0 if is_extra else min(rows, _MAX_DRAWS)).trees
    if not sample.classes:
        return AveragedTrees(trees, float(count), False)
    return AveragedTrees(replace(trees, start=_SMOOTHING_TREES * class_shares(sample)), count + _SMOOTHING_TREES, True)


FAMILY = Forest()
