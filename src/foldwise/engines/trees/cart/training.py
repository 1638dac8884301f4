"""Fit trees, forests and AdaBoost for many settings at once.

All share one presort. Within a *group*, one growth serves every member: a smaller ensemble is the first trees of a
larger one, a shallower tree is a trim of a deeper one, and each `ccp_alpha` prunes the same tree.
"""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from foldwise.engines.trees.cart.adaboost import adaboost
from foldwise.engines.trees.cart.forest import grow_forests
from foldwise.engines.trees.cart.grower import CartGrower
from foldwise.engines.trees.cart.grown import GrownTrees, collect
from foldwise.engines.trees.cart.keys import Presorted, presort
from foldwise.engines.trees.cart.settings import CartData, TreeSettings
from foldwise.errors import InputError

# The trees of a group are all in memory at once, but AdaBoost's members hold the same ones.
_MAX_GROUP = {"tree": 128, "forest": 16, "adaboost": math.inf}


def fit_many(
    data: CartData,
    settings: Sequence[TreeSettings],
    threads: int = 1,
    *,
    presorted: Presorted | None = None,
    warm_start: GrownTrees | None = None,
) -> list[GrownTrees]:
    """The trees of each of the settings, with every bit that they would have if fitted alone.

    `presorted` spares the sort, if the settings agree on `random_thresholds`. `warm_start` has the first trees of a
    single forest.
    """
    if any(one.method == "adaboost" and one.ccp_alpha for one in settings):
        raise InputError("AdaBoost's trees cannot be pruned. Set ccp_alpha to 0, and limit their depth or leaves.")
    levels = None if warm_start is None else warm_start.trees.levels
    kinds = {one.random_thresholds for one in settings}
    sorts = {kind: presorted or presort(data, kind, threads, levels) for kind in kinds}
    fitted: dict[int, GrownTrees] = {}
    for group in group_settings(data, settings):
        members = [settings[index] for index in group]
        leader, keys = members[0], sorts[members[0].random_thresholds]
        if leader.method == "forest":
            grown = grow_forests(data, members, keys, threads, warm_start)
        elif leader.method == "adaboost":
            grown = [adaboost(data, leader, keys, threads)] * len(members)
        else:
            grown = [collect([batch]) for batch in CartGrower(data, members, keys).grow(0, 1, threads)]
        for index, trees in zip(group, grown, strict=True):
            fitted[index] = trees.first(settings[index].n_estimators)
    return [fitted[index] for index in range(len(settings))]


def group_settings(data: CartData, settings: Sequence[TreeSettings]) -> list[list[int]]:
    """The indices of the settings that one growth serves, each group led by the one to grow."""
    if len(settings) == 1:
        return [[0]]
    can_trim = cache(lambda leader: _trims_are_exact(data, settings[leader]))

    def size(index: int) -> tuple[float, ...]:
        one = settings[index]
        depth = one.max_depth or math.inf
        return one.max_leaf_nodes or 0, depth, -one.min_samples_split, -one.min_impurity_decrease, one.n_estimators

    def admits(group: list[int], other: TreeSettings) -> bool:
        leader = settings[group[0]]
        if len(group) >= _MAX_GROUP[leader.method] or leader.n_estimators < other.n_estimators:
            return False
        return leader.growth == other.growth or (can_trim(group[0]) and leader.covers(other))

    groups: list[list[int]] = []
    for index in sorted(range(len(settings)), key=size, reverse=True):
        if group := next((group for group in groups if admits(group, settings[index])), None):
            group.append(index)
        else:
            groups.append([index])
    return groups


def _trims_are_exact(data: CartData, settings: TreeSettings) -> bool:
    """Whether a trim has every bit of the tree that its settings grow alone.

    Deeper splits have reordered a trimmed leaf's rows, so its classes' weights must add up alike in any order. And
    AdaBoost's later trees depend on the whole of the earlier ones.
    """
    weight = data.weight
    if settings.balance or settings.method == "adaboost":
        return False
    if settings.bootstrap_size or weight is None or not data.classes:
        return True
    by_class = np.zeros(data.classes)
    by_class[data.y] = weight
    return bool((by_class[data.y] == weight).all() or (not (weight % 1).any() and weight.sum() < 2**53))
