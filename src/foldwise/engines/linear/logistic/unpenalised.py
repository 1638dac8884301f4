"""After an unpenalised fit: is there a finite optimum at all, and how well do the data fix it?

Near a finite optimum, Newton's steps shrink fast. If some direction separates the classes, even in part, each step
moves the scores of the separated rows by about 1 for ever.
"""

from typing import NamedTuple

import numpy as np

from foldwise.engines.linear.basis import Basis, basis_of
from foldwise.engines.linear.logistic.objective import Objective
from foldwise.engines.linear.moments import Problem, moments_of

_NEWTON_STEPS = 6
_SETTLED_SCORE = 1e-5
_DRIFTING_SCORE = 0.3


class Verdict(NamedTuple):
    parameters: np.ndarray
    is_separable: bool
    basis: Basis | None = None  # of the Hessian, with the first of several classes held still


def _design_rank(objective: Objective, threads: int) -> int:
    design, _, _, weight, centred = objective.problem
    scatter = moments_of(Problem(design, np.empty((objective.rows, 0)), weight, centred), threads).scatter
    return centred + (len(found[0].kept) if (found := basis_of(scatter, 0.0)) else 0)


def examine(objective: Objective, parameters: np.ndarray, threads: int) -> Verdict:
    held = objective.shape[1] if objective.outputs > 1 else 0
    point, basis, drift = objective.at(parameters), None, 0.0
    for _ in range(_NEWTON_STEPS):
        if not (found := basis_of(objective.hessian(objective.rows, np.float64)[held:, held:], 0.0)):
            return Verdict(point.parameters, drift > _DRIFTING_SCORE)
        basis, factor, _ = found
        step = np.zeros(objective.size)
        step[held + basis.kept] = -factor.solve(point.gradient[held + basis.kept])
        coefficients, intercepts = objective.split(step)
        drift = np.abs(objective.problem.design.matrix @ coefficients.T + intercepts).max()
        if drift < _SETTLED_SCORE:
            point = point._replace(parameters=point.parameters + step)
            break
        point = objective.at(point.parameters + step / max(1, drift / 2))
    assert basis is not None
    # Rows that are separated very widely have no curvature left, and the Hessian then has less rank than X gives it.
    blocks = objective.problem.classes - 1
    if drift > _DRIFTING_SCORE or (
        len(basis.dependent) and len(basis.kept) < blocks * _design_rank(objective, threads)
    ):
        return Verdict(parameters, True)
    return Verdict(point.parameters, False, basis)
