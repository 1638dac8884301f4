"""Run the tree engines on a tiny table, so that their kernels are compiled."""

import numpy as np

from foldwise.engines.trees.binning import bin_table
from foldwise.engines.trees.boosting import BoostingSettings, boost
from foldwise.engines.trees.cart.adaboost import adaboost
from foldwise.engines.trees.cart.forest import grow_forest
from foldwise.engines.trees.cart.grower import grow_tree
from foldwise.engines.trees.cart.out_of_bag import out_of_bag
from foldwise.engines.trees.cart.outline import Outline
from foldwise.engines.trees.cart.settings import Training, TreeSettings
from foldwise.models.encoders.cross_kernel import CROSS, generate, steps_of
from foldwise.models.trees.boosted import BoostingLoss


def _table(dtype: type) -> Training:
    features = np.random.default_rng(0).normal(size=(64, 2)).astype(dtype)
    return Training(features, np.zeros(2, bool), (features.sum(axis=1) > 0).astype(np.int64), None, 2)


def warm_up_boosting() -> None:
    for dtype in (np.float64, np.float32):
        features, categorical, target, *_ = _table(dtype)
        model = boost(
            bin_table(features, categorical), target, None, BoostingLoss("absolute_error"), BoostingSettings(rounds=1)
        ).model
        model.predict(features)
        model.predict(features[:1])
    generate(np.empty(0, CROSS), steps_of(np.empty(0), 0, 1, 1), np.empty(0), 0, np.empty((0, 0)))


def warm_up_full_trees() -> None:
    for dtype in (np.float64, np.float32):
        training = _table(dtype)
        grown = grow_tree(training, TreeSettings(pruning=1e-3))
        grow_forest(training, TreeSettings(), 2)
        Outline(grown, depth_first=True)
        out_of_bag(grown.trees, training, seed=0, draws=64, threads=1)
        adaboost(training, TreeSettings(max_depth=1), rounds=2, rate=1.0)
