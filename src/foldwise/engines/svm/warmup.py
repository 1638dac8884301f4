"""Compile this engine's kernels."""

import numpy as np
from scipy.sparse import csr_array

from foldwise.engines.svm import dual, linear, machines
from foldwise.models.svm.similarity import KernelFunction


def warm_up() -> None:
    rows = np.random.default_rng(0).normal(size=(700, 70))
    signs = np.sign(rows[:, 0])
    # Each precision, on enough rows for a working set and enough columns for it to keep whole rows.
    for tolerance in (1e-5, 1e-3):
        limits = dual.Limits(tolerance, max_steps=1)
        machines.classify_path(KernelFunction("rbf"), rows, signs > 0, np.ones((1, len(rows))), 2, limits, 1)
    for matrix in (rows, rows.astype(np.float32), csr_array(rows)):
        for squared in (False, True):
            settings = linear.Settings(squared, 0.1, 2, 0)
            linear.fit(linear.table_of(matrix, 1, 1), signs > 0, np.ones(len(rows)), np.ones(2), settings, 1)
