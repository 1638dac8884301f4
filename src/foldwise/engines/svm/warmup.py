"""Compile this engine's kernels."""

import numpy as np
from scipy.sparse import csr_array

from foldwise.engines.svm import linear
from foldwise.engines.svm.design import design_of
from foldwise.engines.svm.dual import SmoOptions
from foldwise.engines.svm.fitting import SvmSettings, fit_many
from foldwise.models.svm.kernel_function import KernelFunction


def warm_up() -> None:
    rows = np.random.default_rng(0).normal(size=(700, 70))
    signs = np.sign(rows[:, 0])
    # Each precision, on enough rows for a working set and enough columns for it to keep whole rows.
    for tolerance in (1e-5, 1e-3):
        options = SmoOptions(tolerance, max_steps=1)
        fit_many(rows, signs > 0, np.ones(len(rows)), 2, [SvmSettings(KernelFunction("rbf"), options=options)], 1)
    for matrix in (rows, rows.astype(np.float32), csr_array(rows)):
        for squared in (False, True):
            settings = linear.LinearSvmSettings(squared, 0.1, 2, 0)
            linear.fit(design_of(matrix, 1, 1), signs > 0, np.ones(len(rows)), np.ones(2), settings, 1)
