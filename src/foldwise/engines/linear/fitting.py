"""The engine's entry: many penalties on one problem, fitted along regularisation paths."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from foldwise.engines.linear.elastic_net import elastic_net_path, fits_along
from foldwise.engines.linear.least_squares import LeastSquares
from foldwise.engines.linear.logistic.path import LogisticPath
from foldwise.engines.linear.problem import (
    LinearFit,
    LinearProblem,
    LogisticProblem,
    Penalty,
    RegressionProblem,
    SolverOptions,
)


class LinearSettings(NamedTuple):
    strength: float  # of the penalty, against the summed loss
    l1_ratio: float = 0.0


def _regression_path(
    problem: RegressionProblem, penalties: list[Penalty], options: SolverOptions, threads: int, start: LinearFit | None
) -> list[LinearFit]:
    """Coordinate descent takes the penalties that are not smooth, which come first, and ridge takes the rest."""
    fits: list[LinearFit] = []
    if not_smooth := [penalty for penalty in penalties if penalty.l1 or options.positive]:
        paths = [
            elastic_net_path(part, np.array(not_smooth), options, threads, start.coefficients[i] if start else None)
            for i, part in enumerate(problem.outputs())
        ]
        fits = fits_along(paths, problem.design.shape[1])
    if ridges := [penalty.l2 for penalty in penalties[len(fits) :]]:
        fits += LeastSquares(problem, threads, options.cg_tolerance, options.cg_max_iter).ridges(ridges)
    return fits


def fit_many(
    problem: LinearProblem,
    settings: Sequence[LinearSettings],
    options: SolverOptions,
    threads: int,
    start: LinearFit | None = None,
) -> list[LinearFit]:
    """A fit for each of `settings`. Those with one `l1_ratio` form a path, which is solved from the strongest down.

    A path shares its Gram matrix or Hessian, and each fit starts from the last; the first starts from `start`.
    """
    fits: dict[LinearSettings, LinearFit] = {}
    for l1_ratio in {one.l1_ratio for one in settings}:
        path = sorted({one for one in settings if one.l1_ratio == l1_ratio}, reverse=True)
        penalties = [Penalty(strength * l1_ratio, strength * (1 - l1_ratio)) for strength, _ in path]
        if isinstance(problem, LogisticProblem):
            solver = LogisticPath(problem, options, threads, start)
            found = [solver.fit(penalty) for penalty in penalties]
        else:
            found = _regression_path(problem, penalties, options, threads, start)
        fits.update(zip(path, found, strict=True))
    return [fits[one] for one in settings]
