"""Run boosting on a tiny table, so that its kernels are compiled."""

import numpy as np

from foldwise.engines.trees.boosting import BoostingSettings, fit_small
from foldwise.models.encoders.crossed import CROSS, bins_of, generate


def warm_up_boosting() -> None:
    for dtype in (np.float64, np.float32):
        features = np.random.default_rng(0).normal(size=(64, 2)).astype(dtype)
        y, settings = features.sum(axis=1), BoostingSettings(rounds=1)
        model = fit_small(features, np.zeros(2, bool), y, None, settings, loss="absolute_error").model
        model.predict(features)
        model.predict(features[:1])
    generate(np.empty(0, CROSS), bins_of(np.empty(0), 0, 1, 1), np.empty(0), 0, np.empty((0, 0)))
