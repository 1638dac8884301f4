"""Compile this engine's kernels."""

import numpy as np
import scipy.sparse

from foldwise.engines.bayes.fitting import Categorical, Gaussian, fit_many
from foldwise.engines.bayes.statistics import ClassLabels
from foldwise.models.bayes.blocks import blocked_rows
from foldwise.models.bayes.posterior import CHOICE, posterior


def warm_up() -> None:
    # A column this far from 0 makes sparse rows take their dense detour too.
    features, labels = 10_000 + np.eye(2), ClassLabels(np.zeros(2, int), 1, None)
    for matrix in (features, scipy.sparse.csr_array(features)):
        table = blocked_rows(matrix, 1)
        for (fit,) in (fit_many(Gaussian(), table, labels, [0.0], 1), fit_many(Categorical(), table, labels, [1.0], 1)):
            posterior(table, fit.likelihood, np.zeros(1), CHOICE, 1)
