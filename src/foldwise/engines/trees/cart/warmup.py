"""Fit each kind of model on a tiny table, so that the kernels are compiled."""

import numpy as np

from foldwise.engines.trees.cart.forest import out_of_bag
from foldwise.engines.trees.cart.settings import CartData, TreeSettings
from foldwise.engines.trees.cart.training import fit_many


def warm_up() -> None:
    settings = TreeSettings(ccp_alpha=1e-3), TreeSettings("forest", 2, bootstrap_size=64)
    features = np.random.default_rng(0).normal(size=(64, 2))
    for dtype in (np.float64, np.float32):
        data = CartData(features.astype(dtype), np.zeros(2, bool), (features.sum(axis=1) > 0).astype(np.int64), None, 2)
        tree, forest, _ = fit_many(data, [*settings, TreeSettings("adaboost", 2, max_depth=1)])
        tree.preorder()
        out_of_bag(forest.trees, data, settings[1], threads=1)
