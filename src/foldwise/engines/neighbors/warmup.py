"""Compile this engine's kernels."""

import numpy as np

from foldwise.engines.neighbors.index import NeighborIndex


def warm_up() -> None:
    for dtype in (np.float32, np.float64):
        for columns in (2, 16):  # the tree, then the scan
            rows = np.random.default_rng(0).normal(size=(1300, columns)).astype(dtype)
            NeighborIndex(rows).search(rows[:1], 1)
