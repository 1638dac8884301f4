"""Compile this engine's kernels."""

import numpy as np
from scipy.sparse import csr_array

from foldwise.engines.svm import dual, linear
from foldwise.engines.svm.similarity import Kernel


def warm_up() -> None:
    rows = np.random.default_rng(0).normal(size=(300, 70))
    signs = np.sign(rows[:, 0])
    problem = dual.Problem(rows, signs, np.minimum(signs, 0), np.maximum(signs, 0))
    for table_rows in (0, 10**6):  # float64, then float32
        dual.solve(Kernel("rbf"), problem, dual.Limits(), 1, table_rows=table_rows)
    for matrix in (rows, rows.astype(np.float32), csr_array(rows)):
        for squared in (False, True):
            settings = linear.Settings(squared, 0.1, 2, 0)
            linear.fit(linear.table_of(matrix, 1, 1), signs > 0, np.ones(len(rows)), np.ones(2), settings, 1)
