"""What the families of trees share: their settings, their rows and their probabilities."""

import math
from typing import Protocol

import numpy as np

from foldwise.engines.trees.cart.settings import CartData, TreeSettings
from foldwise.families.base import Encoding, Family, Problem, Sample, Settings
from foldwise.families.parameters import FLAG, count_from
from foldwise.models.encoders import CrossedEncoder
from foldwise.models.trees.ensemble import TreeEnsemble

LIMITS = {
    "max_depth": count_from(1).or_none(),
    "max_leaves": count_from(2).or_none(),
    "min_leaf_rows": count_from(1),
    "entropy": FLAG,
}


class _HoldsTrees(Protocol):
    @property
    def trees(self) -> TreeEnsemble: ...


class TreeFamily(Family):
    export_formats = ("ONNX", "SQL")

    def encoder_for(self, settings: Settings) -> Encoding:
        plain = super().encoder_for(settings)
        return plain._replace(kind=CrossedEncoder) if settings.get("crosses") else plain

    def prediction_cost(self, predictor: _HoldsTrees) -> float:
        count = len(predictor.trees.outputs)
        nodes = len(predictor.trees.nodes) / max(count, 1)
        # Small trees are swept for many rows at once; large ones are walked, and miss the cache.
        return 0.01 + count * math.log2(1 + nodes) * (5e-4 if nodes < 256 else 2e-3)


def full_tree_work(problem: Problem, rows: int, columns: float) -> float:
    """See `Family.work`: for one tree grown to the end, which looks at this many columns in each node."""
    return rows * math.log2(2 + rows) * (3e-9 + 1.2e-9 * columns)


def cart_data(sample: Sample) -> CartData:
    return CartData(np.asarray(sample.features), sample.categorical, sample.y, sample.weight, sample.classes)


def with_leaf_floor(settings: Settings, sample: Sample, default: int = 1) -> Settings:
    """A smaller leaf than `min_count` would store its few rows' targets, whoever asked for it."""
    asked = int(settings.get("min_leaf_rows") or default)
    return settings | {"min_leaf_rows": sample.min_count} if asked < sample.min_count else settings


def tree_settings(settings: Settings, seed: int) -> TreeSettings:
    """The engine's settings, from those that the single tree, the forest and AdaBoost name alike."""
    return TreeSettings(
        entropy=bool(settings.get("entropy")),
        random_thresholds=bool(settings.get("random_thresholds")),
        max_depth=int(settings.get("max_depth") or 0) or None,
        max_leaf_nodes=int(settings.get("max_leaves") or 0) or None,
        min_samples_leaf=int(settings.get("min_leaf_rows") or 1),
        ccp_alpha=float(settings.get("pruning") or 0),
        relative_alpha=True,
        seed=seed,
    )


def class_shares(sample: Sample) -> np.ndarray:
    """The classes' shares of the weight, as if each had half an average row more, so that none is 0."""
    totals = np.bincount(sample.y, sample.weight, sample.classes)
    totals = totals + totals.sum() / len(sample.y) / 2
    return totals / totals.sum()
