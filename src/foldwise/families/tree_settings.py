"""What the families of trees share: their settings, their rows and their probabilities."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from foldwise.engines.trees.cart.settings import Training, TreeSettings
from foldwise.families.base import Encoding, Family, Problem, Sample, Settings
from foldwise.families.parameters import FLAG, count_from
from foldwise.features import CrossedEncoder

LIMITS = {
    "max_depth": count_from(1).or_none(),
    "max_leaves": count_from(2).or_none(),
    "min_leaf_rows": count_from(1),
    "entropy": FLAG,
}


class TreeFamily(Family):
    """A family whose predictors hold `trees`."""

    export_formats = ("ONNX", "SQL")

    def encoder_for(self, settings: Settings) -> Encoding:
        plain = super().encoder_for(settings)
        return plain._replace(kind=CrossedEncoder) if settings.get("crosses") else plain

    def prediction_cost(self, predictor: Any) -> float:
        count = len(predictor.trees.outputs)
        nodes = len(predictor.trees.nodes) / max(count, 1)
        # Small trees are swept for many rows at once; large ones are walked, and miss the cache.
        return 0.01 + count * math.log2(1 + nodes) * (5e-4 if nodes < 256 else 2e-3)


def full_tree_work(problem: Problem, rows: int, columns: float) -> float:
    """See `Family.work`: for one tree grown to the end, which looks at this many columns in each node."""
    return rows * math.log2(2 + rows) * (3e-9 + 1.2e-9 * columns)


def training_of(sample: Sample) -> Training:
    return Training(np.asarray(sample.features), sample.categorical, sample.y, sample.weight, sample.classes)


def tree_settings(settings: Settings, seed: int, **more: Any) -> TreeSettings:
    limits: dict[str, Any] = {name: settings[name] for name in LIMITS if name in settings}
    return replace(TreeSettings(**limits), seed=seed, **more)


def class_shares(sample: Sample) -> np.ndarray:
    """The classes' shares of the weight, as if each had half an average row more, so that none is 0."""
    totals = np.bincount(sample.y, sample.weight, sample.classes)
    totals = totals + totals.sum() / len(sample.y) / 2
    return totals / totals.sum()
