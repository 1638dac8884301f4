"""Random forests and extra trees."""

import math
from collections.abc import Sequence
from dataclasses import replace

from foldwise.engines.trees.cart.forest import AveragedTrees, grow_forest
from foldwise.engines.trees.ensemble import TreeEnsemble
from foldwise.families.base import Family, Fit, Problem, Sample, Settings
from foldwise.families.parameters import FLAG, SHARE, Parameter, count_from
from foldwise.families.tree_settings import LIMITS, class_shares, training_of, tree_settings
from foldwise.table.target import Task

_TREES = {"quick": 50, "standard": 100, "thorough": 300}
# Past this many rows, leaves grow and bootstraps shrink, which bounds a tree's time and the model's size.
_FULL_TREE_ROWS = 10_000
_MAX_DRAWS = 100_000
_REGRESSION_COLUMN_SHARE = 0.4
# Trees' worth of the table's class shares in the average, so that no class gets a probability of 0.
_SMOOTHING_TREES = 0.1


class Forest(Family):
    record_types = (AveragedTrees, TreeEnsemble)

    def portfolio(self, problem: Problem) -> list[Settings]:
        common: Settings = {"trees": _TREES[problem.effort]}
        leaf = math.ceil(min(problem.rows, _MAX_DRAWS) / _FULL_TREE_ROWS)
        kinds = [common | {"min_leaf_rows": leaf + 2}]
        if problem.effort != "quick" and problem.rows <= _MAX_DRAWS:
            kinds.append(common | {"min_leaf_rows": leaf, "random_thresholds": True})
        return [*kinds, common | {"min_leaf_rows": leaf}] if problem.effort == "thorough" else kinds

    def parameters(self, task: Task) -> dict[str, Parameter]:
        return LIMITS | {"trees": count_from(1), "column_share": SHARE, "random_thresholds": FLAG}

    def fit(self, sample: Sample, candidates: Sequence[Settings], seed: int, threads: int) -> list[Fit]:
        return [Fit(_fit(sample, settings, seed, threads), settings) for settings in candidates]


def _fit(sample: Sample, settings: Settings, seed: int, threads: int) -> AveragedTrees:
    training, count = training_of(sample), int(settings.get("trees") or _TREES["standard"])
    rows, columns = training.features.shape
    share = float(settings.get("column_share") or (columns**-0.5 if sample.classes else _REGRESSION_COLUMN_SHARE))
    is_extra = bool(settings.get("random_thresholds"))
    growth = tree_settings(settings, seed, random_thresholds=is_extra, columns=max(1, round(share * columns)))
    trees = grow_forest(training, growth, count, threads, draws=0 if is_extra else min(rows, _MAX_DRAWS)).trees
    if not sample.classes:
        return AveragedTrees(trees, float(count), False)
    return AveragedTrees(replace(trees, start=_SMOOTHING_TREES * class_shares(sample)), count + _SMOOTHING_TREES, True)


FAMILY = Forest()
