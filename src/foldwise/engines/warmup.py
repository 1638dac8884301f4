"""Compile every kernel, by running each engine on a tiny table."""

import numpy as np

from foldwise.engines.neighbors import warmup as neighbors
from foldwise.engines.svm import warmup as svm
from foldwise.engines.trees.binning import bin_table
from foldwise.engines.trees.boosting import BoostingSettings, boost
from foldwise.engines.trees.losses import Loss


def warm_up() -> None:
    neighbors.warm_up()
    svm.warm_up()
    generator = np.random.default_rng(0)
    target = generator.normal(size=64)
    for dtype in (np.float32, np.float64):
        features = generator.normal(size=(64, 2)).astype(dtype)
        table = bin_table(features, np.zeros(2, bool))
        model = boost(table, target, None, Loss("absolute_error"), BoostingSettings(rounds=1)).model
        model.predict(features)
        model.predict(features[:1])
