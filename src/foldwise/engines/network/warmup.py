"""Compile this engine's kernels."""

import numpy as np

from foldwise.engines.network.settings import NetworkSettings
from foldwise.engines.network.training import fit_many


def warm_up() -> None:
    rows = np.random.default_rng(0).normal(size=(20, 2))
    fit_many(rows, rows[:, 0], None, 0, [NetworkSettings(width=16, members=1)], 0, 1)[0].predict(rows)
