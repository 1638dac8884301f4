"""Ways to turn a gradient into a step, each of which learns from the steps taken (BFGS)."""

from collections.abc import Callable

import numpy as np

from foldwise.engines.linear.logistic.objective import Penalty
from foldwise.engines.linear.products import add_multiple, dot
from foldwise.engines.linear.quadratic import Quadratic
from foldwise.runtime.kernels import kernel

Solve = Callable[[np.ndarray], np.ndarray]

_MEMORY = 10
_PROXIMAL_SWEEPS = 300
# A step is solved for until a sweep gains less than this share of what the gradient promises.
_PROXIMAL_ACCURACY = 1e-7


@kernel
def _unwind(pairs: np.ndarray, count: int, vector: np.ndarray, shares: np.ndarray) -> None:
    """The first of the two loops of L-BFGS. `pairs` is a ring of (step, change of gradient)."""
    size = len(vector)
    for back in range(1, min(count, _MEMORY) + 1):
        slot = (count - back) % _MEMORY
        if shares[1, slot] > 0:
            shares[0, slot] = dot(pairs, 2 * slot * size, vector, 0, size) / shares[1, slot]
            add_multiple(vector, 0, -shares[0, slot], pairs, (2 * slot + 1) * size, size)


@kernel
def _rewind(pairs: np.ndarray, count: int, vector: np.ndarray, shares: np.ndarray) -> None:
    size = len(vector)
    for back in range(min(count, _MEMORY), 0, -1):
        slot = (count - back) % _MEMORY
        if shares[1, slot] > 0:
            share = shares[0, slot] - dot(pairs, (2 * slot + 1) * size, vector, 0, size) / shares[1, slot]
            add_multiple(vector, 0, share, pairs, 2 * slot * size, size)


class Secants:
    """L-BFGS around `solve`, a first guess at the inverse Hessian."""

    def __init__(self, size: int, solve: Solve) -> None:
        self.solve, self._pairs, self._count = solve, np.empty((_MEMORY, 2, size)), 0
        self._shares = np.zeros((2, _MEMORY))

    def learn(self, step: np.ndarray, change: np.ndarray) -> None:
        slot = self._count % _MEMORY
        self._pairs[slot, 0], self._pairs[slot, 1], self._shares[1, slot] = step, change, step @ change
        self._count += 1

    def _divide(self, vector: np.ndarray, pairs: np.ndarray, solve: Solve) -> np.ndarray:
        if not self._count:
            return solve(vector)
        _unwind(pairs, self._count, vector, self._shares)
        vector, slot = solve(vector), (self._count - 1) % _MEMORY
        if self._shares[1, slot] > 0 and (guessed := pairs[slot, 1] @ solve(pairs[slot, 1])) > 0:
            vector *= self._shares[1, slot] / guessed
        _rewind(pairs, self._count, vector, self._shares)
        return vector

    def direction(self, parameters: np.ndarray, gradient: np.ndarray) -> tuple[np.ndarray, float]:
        """A step, and how fast the objective falls along it."""
        step = self._divide(-gradient, self._pairs, self.solve)
        return step, -(step @ gradient)

    def advance(self, parameters: np.ndarray, step: np.ndarray) -> np.ndarray:
        return parameters + step


class Orthants(Secants):
    """L-BFGS under an L1 penalty, among the parameters that are not 0 or want to leave it. None may change sign.

    After Andrew and Gao, "Scalable training of L1-regularized log-linear models". `solve` must be diagonal.
    """

    def __init__(self, solve: Solve, kinks: np.ndarray) -> None:
        super().__init__(len(kinks), solve)
        self._kinks = kinks

    def direction(self, parameters: np.ndarray, gradient: np.ndarray) -> tuple[np.ndarray, float]:
        descent = steepest_descent(parameters, gradient, self._kinks)
        free = np.flatnonzero((parameters != 0) | (descent != 0))
        pairs = self._pairs[: self._count].take(free, axis=2)
        self._shares[1, : len(pairs)] = np.einsum("ij,ij->i", pairs[:, 0], pairs[:, 1])
        step, scale = np.zeros_like(parameters), self.solve(np.ones_like(parameters))[free]
        step[free] = self._divide(descent[free], pairs, scale.__mul__)
        step[(parameters == 0) & (step * descent <= 0)] = 0
        return step, step @ descent

    def advance(self, parameters: np.ndarray, step: np.ndarray) -> np.ndarray:
        moved = parameters + step
        moved[(moved * parameters < 0) & (self._kinks > 0)] = 0
        return moved


def steepest_descent(parameters: np.ndarray, gradient: np.ndarray, kinks: np.ndarray) -> np.ndarray:
    return np.where(parameters == 0, gradient.clip(-kinks, kinks), np.copysign(kinks, -parameters)) - gradient


class Proximal:
    """Steps to the minimum of a quadratic model plus the L1 penalty."""

    def __init__(self, hessian: np.ndarray, penalty: Penalty, penalised: np.ndarray) -> None:
        self._hessian, self._l1, self._penalised = hessian, penalty.l1, penalised

    def learn(self, step: np.ndarray, change: np.ndarray) -> None:
        expected = self._hessian @ step
        if (found := step @ change) > 1e-6 * (guessed := step @ expected) > 0:
            both = np.array([change, expected])
            self._hessian += (both.T / [found, -guessed]) @ both

    def direction(self, parameters: np.ndarray, gradient: np.ndarray) -> tuple[np.ndarray, float]:
        kinks, diagonal = self._l1 * self._penalised, self._hessian.diagonal()
        promise = steepest_descent(parameters, gradient, kinks) ** 2 / np.where(diagonal > 0, diagonal, np.inf)
        solver = Quadratic(self._hessian, parameters, -gradient, self._penalised)
        solver.minimise(self._l1, 0.0, False, _PROXIMAL_ACCURACY * promise.sum(), _PROXIMAL_SWEEPS)
        step = solver.coefficients - parameters
        return step, kinks @ (np.abs(parameters) - np.abs(solver.coefficients)) - step @ gradient

    def advance(self, parameters: np.ndarray, step: np.ndarray) -> np.ndarray:
        return parameters + step
