"""Compile this engine's kernels."""

import numpy as np
import scipy.sparse

from foldwise.engines.linear.coordinate_descent import ResidualDescent
from foldwise.engines.linear.design import design_of
from foldwise.engines.linear.fitting import LinearSettings, fit_many
from foldwise.engines.linear.moments import moments_of
from foldwise.engines.linear.problem import LogisticProblem, RegressionProblem, SolverOptions


def warm_up() -> None:
    values = np.random.default_rng(0).normal(size=(16, 2))
    features, targets = values[:, :1].repeat(2, axis=1), values[:, 1:]
    settings, options = [LinearSettings(1.0), LinearSettings(0.0), LinearSettings(0.1, 0.5)], SolverOptions(max_iter=9)
    for matrix in (features, features.astype(np.float32), scipy.sparse.csr_array(features)):
        problem = RegressionProblem(design_of(matrix), targets, None, True)
        moments_of(problem, 1, dtype=np.float32)
        fit_many(problem, settings, options, 1)
        problem.design.take_columns(np.arange(1))
        ResidualDescent(problem, np.zeros(2), 1, 1).minimise((1.0, 1.0, False), 1, 1, 9)
        fit_many(LogisticProblem(problem.design, np.arange(16) % 2, 2, None, True), settings[:2], options, 1)
