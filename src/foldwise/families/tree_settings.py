"""What the tree, forest and AdaBoost families share: their settings, their rows and their probabilities."""

from dataclasses import replace
from typing import Any

import numpy as np

from foldwise.engines.trees.cart.settings import Training, TreeSettings
from foldwise.families.base import Sample, Settings
from foldwise.families.parameters import FLAG, count_from

LIMITS = {
    "max_depth": count_from(1).or_none(),
    "max_leaves": count_from(2).or_none(),
    "min_leaf_rows": count_from(1),
    "entropy": FLAG,
}


def training_of(sample: Sample) -> Training:
    return Training(np.asarray(sample.features), sample.categorical, sample.truth, sample.weight, sample.classes)


def tree_settings(settings: Settings, seed: int, **more: Any) -> TreeSettings:
    limits: dict[str, Any] = {name: settings[name] for name in LIMITS if name in settings}
    return replace(TreeSettings(**limits), seed=seed, **more)


def class_shares(sample: Sample) -> np.ndarray:
    """The classes' shares of the weight, as if each had half an average row more, so that none is 0."""
    totals = np.bincount(sample.truth, sample.weight, sample.classes)
    totals = totals + totals.sum() / len(sample.truth) / 2
    return totals / totals.sum()
