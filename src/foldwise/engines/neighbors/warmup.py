"""Compile this engine's kernels."""

import numpy as np

from foldwise.models.neighbors.index import NeighborIndex


def warm_up() -> None:
    for dtype in (np.float32, np.float64):
        for shape in ((1300, 2), (1300, 16), (2, 2048)):  # the k-d tree, the IVF and brute force
            rows = np.random.default_rng(0).normal(size=shape).astype(dtype)
            NeighborIndex(rows).search(rows[:1], 1)
