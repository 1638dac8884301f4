"""Compile this engine's kernels."""

import numpy as np
import scipy.sparse

from foldwise.engines.linear.coordinates import Coordinates
from foldwise.engines.linear.design import design_of
from foldwise.engines.linear.elastic_net import Settings, elastic_net_path
from foldwise.engines.linear.least_squares import LeastSquares
from foldwise.engines.linear.logistic import Labelled, LogisticPath, Penalty
from foldwise.engines.linear.moments import Problem, moments_of


def warm_up() -> None:
    values = np.random.default_rng(0).normal(size=(16, 2))
    features, targets = values[:, :1].repeat(2, axis=1), values[:, 1:]
    for matrix in (features, features.astype(np.float32), scipy.sparse.csr_array(features)):
        problem = Problem(design_of(matrix), targets, None, True)
        moments_of(problem, 1, dtype=np.float32)
        LeastSquares(problem, 1).ordinary()
        elastic_net_path(problem, np.full((1, 2), 0.01), Settings(), 1)
        problem.design.take_columns(np.arange(1))
        Coordinates(problem, np.zeros(2), 1, 1).minimise((1.0, 1.0, False), 1, 1, 9)
        path = LogisticPath(Labelled(problem.design, np.arange(16) % 2, 2, None, True), 1e-4, 9, 1)
        for penalty in (Penalty(0, 1), Penalty(0, 0)):
            path.fit(penalty)
