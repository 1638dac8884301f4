"""After an unpenalised fit: is there a finite optimum at all, and how well do the data fix it?

Near a finite optimum, Newton's steps shrink fast. If some direction separates the classes, even in part, each step
moves the scores of the separated rows by about 1 for ever.
"""

import numpy as np

from foldwise.engines.linear.basis import basis_of
from foldwise.engines.linear.logistic.objective import LogisticObjective
from foldwise.engines.linear.moments import moments_of
from foldwise.engines.linear.problem import LinearFit, unlabelled

_NEWTON_STEPS = 6
_SETTLED_SCORE = 1e-5
_DRIFTING_SCORE = 0.3


def _design_rank(objective: LogisticObjective, threads: int) -> int:
    design, _, _, weight, fit_intercept = objective.problem
    scatter = moments_of(unlabelled(design, weight, fit_intercept), threads).scatter
    return fit_intercept + (len(found[0].kept) if (found := basis_of(scatter, 0.0)) else 0)


def check_separation(objective: LogisticObjective, parameters: np.ndarray, threads: int) -> LinearFit:
    """Finish the fit by Newton's method. The basis is that of the Hessian, with the first of several classes fixed."""
    held = objective.shape[1] if objective.outputs > 1 else 0
    point, basis, drift = objective.at(parameters), None, 0.0
    for _ in range(_NEWTON_STEPS):
        if not (found := basis_of(objective.hessian(objective.rows, np.float64)[held:, held:], 0.0)):
            return LinearFit(*objective.split(point.parameters), is_separable=drift > _DRIFTING_SCORE)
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
    has_lost_rank = len(basis.dependent) and len(basis.kept) < blocks * _design_rank(objective, threads)
    if drift > _DRIFTING_SCORE or has_lost_rank:
        return LinearFit(*objective.split(parameters), is_separable=True)
    return LinearFit(*objective.split(point.parameters), basis=basis)


def standard_errors(fit: LinearFit, fit_intercept: bool) -> np.ndarray | None:
    """(classes - 1, 1 + columns) errors of the log odds against the first class, intercept first."""
    if fit.basis is None or fit.means is None:
        return None
    roots, width = fit.basis.covariance_root(), len(fit.means) + fit_intercept
    blocks = [(fit_intercept * roots[first + width - 1], first) for first in range(0, len(roots), width)]
    return np.array([fit.basis.standard_errors(roots, fit.means, *block) for block in blocks])
