"""Preconditioned conjugate gradients (Hestenes and Stiefel, 1952), for every engine.

SciPy's `cg` takes one right-hand side, judges the residual without the preconditioner, and cannot give up early.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

type Operator = Callable[[np.ndarray], np.ndarray]

_TINY = np.finfo(np.float64).tiny  # keeps 0 / 0 out of a column that is solved before the others
_STEPS_TO_SHOW_RATE = 4


class ConjugateGradientResult(NamedTuple):
    solution: np.ndarray
    steps: int
    converged: bool


def _inner(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return left @ right if left.ndim == 1 else (left * right).sum(axis=0)


def conjugate_gradients(
    multiply: Operator,
    right: np.ndarray,
    max_steps: int,
    tolerance: float = 0.0,
    precondition: Operator | None = None,
    *,
    minimum_norm: bool = False,
    gives_up: bool = False,
) -> ConjugateGradientResult:
    """Solve A·x = `right` from x = 0, where `multiply` applies A, which is symmetric and positive semi-definite.

    `right` is a vector, or has a column for each system. `precondition` applies M⁻¹. The steps end when the residual's
    norm √(rᵀM⁻¹r) has fallen to the share `tolerance`. With `minimum_norm`, M serves only for that norm, since
    preconditioned steps leave the range of A. With `gives_up`, they end once their rate shows `max_steps` too few.
    """
    solution, direction, residual = np.zeros_like(right), np.zeros_like(right), right.copy()
    previous: np.ndarray | float = np.inf
    for step in range(max_steps + 1):
        scaled = precondition(residual) if precondition else residual
        size = _inner(residual, scaled)
        if not step:
            first, goal = size, tolerance**2 * size
        converged = bool((size <= goal).all())
        if converged or step == max_steps:
            break
        if gives_up and step >= _STEPS_TO_SHOW_RATE and ((size / first) ** (max_steps / step) > tolerance**2).any():
            break
        if minimum_norm:
            scaled, size = residual, _inner(residual, residual)
        direction *= size / (previous + _TINY)
        direction += scaled
        image = multiply(direction)
        length, previous = size / (_inner(direction, image) + _TINY), size
        solution += length * direction
        residual -= length * image
    return ConjugateGradientResult(solution, step, converged)
