"""Explain one stump, so that the kernels are compiled."""

import numpy as np

from foldwise.engines.shapley.forest import LEAF, MISSING_LEFT, FlatForest, PreparedForest
from foldwise.engines.shapley.trees import shapley_values


def warm_up() -> None:
    parts = [0, 3], [0], [MISSING_LEFT, LEAF, LEAF], [0, 0, 0], [1, 0, 1], [0, 1, 1], [[0], [1]], [[0]]
    for rows in (np.ones((1, 1)), np.ones((8, 1))):
        shapley_values(PreparedForest.of(FlatForest(*map(np.array, parts)), 1), rows, rows)
