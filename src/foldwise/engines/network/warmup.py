"""Compile this engine's kernels."""

import numpy as np

from foldwise.engines.network.settings import Settings
from foldwise.engines.network.training import fit


def warm_up() -> None:
    rows = np.random.default_rng(0).normal(size=(20, 2))
    fit(rows, rows[:, 0], None, 0, Settings(width=16, members=1), 0, 1).predict(rows)
