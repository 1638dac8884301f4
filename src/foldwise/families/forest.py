"""Random forests and extra trees."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from foldwise.choices import Task
from foldwise.engines.trees.cart.settings import TreeSettings
from foldwise.engines.trees.cart.training import fit_many
from foldwise.families.base import MORE_COLUMNS, WORTHWHILE_GAIN, Fit, FoldModel, Problem, Sample, Settings, TreeScores
from foldwise.families.parameters import FLAG, SHARE, Parameter, count_from
from foldwise.families.tree_settings import (
    LIMITS,
    TreeFamily,
    cart_data,
    class_shares,
    full_tree_work,
    tree_settings,
    with_leaf_floor,
)
from foldwise.fitted.insights import Diagnosis
from foldwise.models.trees.ensemble import TreeEnsemble
from foldwise.models.trees.forest import AveragedTrees
from foldwise.objectives.links import IDENTITY

_TREES = {"quick": 50, "standard": 100, "thorough": 300}
_FEWEST_TREES = 30
# Past this many rows, leaves grow and bootstraps shrink, which bounds a tree's time and the model's size.
_FULL_TREE_ROWS, _FULL_TREE_CLASSES = 10_000, 25
_MAX_BOOTSTRAP = 100_000
_REGRESSION_COLUMN_SHARE = 0.4
# Trees' worth of the table's class shares in the average, so that no class gets a probability of 0.
_SMOOTHING_TREES = 0.1
_TREES_IN_GROUP, _DIAGNOSIS_ROWS = 8, 500


class ForestFamily(TreeFamily):
    shares_work = False
    complexity = 70
    unscreened_at = ("standard", "thorough")
    may_be_large = True
    title = "the forest"
    caption = "The mean of many different trees, which softens each one\u2019s boxes."
    overfitting_remedy = "Raise min_leaf_rows. More trees will not close the gap."
    is_flexible = True
    defining_settings = ("random_thresholds",)

    def portfolio(self, problem: Problem) -> list[Settings]:
        return [self._sized(problem, {"min_leaf_rows": _leaf_rows(problem) + 2}, problem.allowance / 3)]

    def reserve(self, problem: Problem) -> list[Settings]:
        leaf = _leaf_rows(problem)
        kinds: list[Settings] = [
            {"min_leaf_rows": leaf + 1, "random_thresholds": True, "column_share": 0.4, "crosses": True},
            {"min_leaf_rows": leaf, "random_thresholds": True},
            {"min_leaf_rows": leaf + 7, "column_share": 0.3, "crosses": True},
        ]
        return (
            [self._sized(problem, kind, problem.allowance) for kind in kinds] if problem.rows <= _MAX_BOOTSTRAP else []
        )

    def _sized(self, problem: Problem, settings: Settings, allowance: float) -> Settings:
        affordable = allowance / self.work(problem, settings | {"trees": 1})
        return {"trees": int(round(min(max(affordable, _FEWEST_TREES), _TREES[problem.effort]), -1))} | settings

    def work(self, problem: Problem, settings: Settings) -> float:
        columns = _column_share(settings, problem.columns, problem.classes) * problem.columns
        tree = full_tree_work(problem, min(problem.rows, _MAX_BOOTSTRAP), columns)
        return _trees(settings) * tree * (3 if settings.get("random_thresholds") else 1.3)

    def parameters(self, task: Task) -> dict[str, Parameter]:
        return LIMITS | {"trees": count_from(1), "column_share": SHARE, "random_thresholds": FLAG, "crosses": FLAG}

    def fit(self, sample: Sample, candidates: Sequence[Settings], seed: int, threads: int) -> list[Fit]:
        candidates = [_floored(settings, sample) for settings in candidates]
        fitted = fit_many(cart_data(sample), [_for_engine(sample, settings, seed) for settings in candidates], threads)
        return list(map(Fit, [_averaged(grown.trees, sample) for grown in fitted], candidates))

    def additive_form(self, predictor: AveragedTrees) -> TreeScores:
        return TreeScores(predictor.trees, IDENTITY, predictor.divisor)

    def diagnose(self, model: FoldModel[AveragedTrees]) -> Diagnosis | None:
        """The squared error of n trees is that of endless trees plus a single tree's variance over n."""
        forest, count = model.predictor, len(model.predictor.trees.outputs)
        if not (group := min(_TREES_IN_GROUP, count // 2)):
            return None
        rows = model.held_out(_DIAGNOSIS_ROWS)
        first, second = (forest.trees.select(np.arange(group) + shift).predict(rows.features) for shift in (0, group))
        wanted = rows.y[:, None] == np.arange(first.shape[1]) if model.classes else rows.y[:, None]
        errors = forest.predict(rows.features).reshape(first.shape) - wanted
        if not (unit := np.abs(errors).max()):
            return None
        noise, error = (
            np.average(np.square(one / unit).sum(axis=1), weights=rows.weight) for one in (first - second, errors)
        )
        if (share := noise / (2 * group * count) / error) >= WORTHWHILE_GAIN:
            return None
        evidence = (
            f"The luck of its {count} trees is {share:.1%} of the squared error of {model.name} on held-out "
            "rows. The trees share the rest, so no number of them averages it away."
        )
        remedies = ("Tune min_leaf_rows and column_share.", "Try boosting, which attacks bias.", MORE_COLUMNS)
        return Diagnosis("enough_trees", False, "More trees cannot help the forest.", evidence, remedies)


def _leaf_rows(problem: Problem) -> int:
    """A leaf holds a share for each class, so many classes get fewer leaves."""
    return math.ceil(min(problem.rows, _MAX_BOOTSTRAP) * max(1, problem.classes / _FULL_TREE_CLASSES) / _FULL_TREE_ROWS)


def _column_share(settings: Settings, columns: int, classes: int) -> float:
    return float(settings.get("column_share") or (columns**-0.5 if classes else _REGRESSION_COLUMN_SHARE))


def _floored(settings: Settings, sample: Sample) -> Settings:
    """Larger leaves leave fewer splits, so by default each chooses among as many times more columns.

    On ten tables, that won back all that the floor had added to the mean loss, in about the time of the smaller leaves.
    """
    floored = with_leaf_floor(settings, sample)
    if floored == settings or "column_share" in settings:
        return floored
    growth = sample.min_count / int(settings.get("min_leaf_rows") or 1)
    share = growth * _column_share(settings, sample.features.shape[1], sample.classes)
    return floored | {"column_share": float(f"{min(share, 1):.2g}")}


def _trees(settings: Settings) -> int:
    return int(settings.get("trees") or _TREES["standard"])


def _for_engine(sample: Sample, settings: Settings, seed: int) -> TreeSettings:
    (rows, columns), tree = sample.features.shape, tree_settings(settings, seed)
    drawn = max(1, round(_column_share(settings, columns, sample.classes) * columns))
    size = 0 if tree.random_thresholds else min(rows, _MAX_BOOTSTRAP)
    return replace(tree, method="forest", n_estimators=_trees(settings), max_features=drawn, bootstrap_size=size)


def _averaged(trees: TreeEnsemble, sample: Sample) -> AveragedTrees:
    count = len(trees.outputs)
    if not sample.classes:
        return AveragedTrees(trees, float(count), False)
    return AveragedTrees(replace(trees, start=_SMOOTHING_TREES * class_shares(sample)), count + _SMOOTHING_TREES, True)


FAMILY = ForestFamily()
