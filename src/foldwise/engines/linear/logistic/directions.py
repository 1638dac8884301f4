"""Quasi-Newton directions: L-BFGS (Liu and Nocedal, 1989), OWL-QN, and proximal Newton with BFGS updates."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from foldwise.engines.linear.coordinate_descent import GramDescent
from foldwise.engines.linear.problem import Penalty
from foldwise.engines.linear.products import add_multiple, dot
from foldwise.runtime.kernels import kernel
from foldwise.runtime.memory import get, put

type Solve = Callable[[np.ndarray], np.ndarray]

_MEMORY = 10
_BLOCK_ROUNDING = 1e-6
_PROXIMAL_EPOCHS = 300
# A step is solved for until an epoch gains less than this share of what the gradient predicts.
_PROXIMAL_ACCURACY = 1e-7


def scaling(factors: np.ndarray) -> Solve:
    # Not `factors.__mul__`: NumPy would take a large array that only the method holds for a temporary, and reuse it.
    return lambda vector: factors * vector


def by_blocks(blocks: np.ndarray, added: np.ndarray) -> Solve:
    """Division by the matrix that has `blocks` along its diagonal, and `added` on it."""
    shape, own = blocks.shape[:2], np.arange(blocks.shape[1])
    diagonals = blocks[:, own, own] * (1 + _BLOCK_ROUNDING) + added.reshape(shape)
    scales = (diagonals > 0) / np.sqrt(diagonals + 1e-300)
    scaled = blocks * scales[:, :, None] * scales[:, None]
    scaled[:, own, own] = 1
    inverses = np.linalg.inv(scaled)
    return lambda vector: (scales * (inverses @ (scales * vector.reshape(shape))[..., None])[..., 0]).reshape(-1)


class Corrections(NamedTuple):
    """The last steps of L-BFGS: the s and y of the paper."""

    ring: np.ndarray  # (memory, 2, parameters): a step, and the change of gradient over it
    products: np.ndarray  # of those two
    shares: np.ndarray  # work space


def empty_pairs(size: int) -> Corrections:
    return Corrections(np.empty((_MEMORY, 2, size)), np.zeros(_MEMORY), np.zeros(_MEMORY))


@kernel
def store_pair(pairs: Corrections, count: int, step: np.ndarray, change: np.ndarray) -> None:
    """`count` pairs came before this one."""
    slot, size = count % _MEMORY, len(step)
    for index in range(size):
        put(pairs.ring, 2 * slot * size + index, get(step, index))
        put(pairs.ring, (2 * slot + 1) * size + index, get(change, index))
    pairs.products[slot] = dot(step, 0, change, 0, size)


@kernel
def first_loop(pairs: Corrections, count: int, vector: np.ndarray) -> None:
    """The first loop of the two-loop recursion."""
    (ring, products, shares), size = pairs, len(vector)
    for back in range(1, min(count, _MEMORY) + 1):
        slot = (count - back) % _MEMORY
        if products[slot] > 0:
            shares[slot] = dot(ring, 2 * slot * size, vector, 0, size) / products[slot]
            add_multiple(vector, 0, -shares[slot], ring, (2 * slot + 1) * size, size)


@kernel
def second_loop(pairs: Corrections, count: int, vector: np.ndarray) -> None:
    """The second, after the initial inverse Hessian is applied."""
    (ring, products, shares), size = pairs, len(vector)
    for back in range(min(count, _MEMORY), 0, -1):
        slot = (count - back) % _MEMORY
        if products[slot] > 0:
            share = shares[slot] - dot(ring, (2 * slot + 1) * size, vector, 0, size) / products[slot]
            add_multiple(vector, 0, share, ring, 2 * slot * size, size)


class LBFGS:
    """L-BFGS around `solve`, a first guess at the inverse Hessian."""

    def __init__(self, size: int, solve: Solve) -> None:
        self.solve, self._pairs, self._count = solve, empty_pairs(size), 0

    def update(self, step: np.ndarray, change: np.ndarray) -> None:
        store_pair(self._pairs, self._count, step, change)
        self._count += 1

    def _divide(self, vector: np.ndarray, pairs: Corrections, solve: Solve) -> np.ndarray:
        if not self._count:
            return solve(vector)
        first_loop(pairs, self._count, vector)
        vector, slot = solve(vector), (self._count - 1) % _MEMORY
        if pairs.products[slot] > 0 and (guessed := pairs.ring[slot, 1] @ solve(pairs.ring[slot, 1])) > 0:
            vector *= pairs.products[slot] / guessed
        second_loop(pairs, self._count, vector)
        return vector

    def direction(self, parameters: np.ndarray, gradient: np.ndarray) -> tuple[np.ndarray, float]:
        """A step, and its decrement: how fast the objective falls along it."""
        step = self._divide(-gradient, self._pairs, self.solve)
        return step, -(step @ gradient)

    def advance(self, parameters: np.ndarray, step: np.ndarray) -> np.ndarray:
        return parameters + step


class OWLQN(LBFGS):
    """Orthant-wise L-BFGS for an L1 penalty. It moves the parameters that are not optimal at 0, and flips no sign.

    After Andrew and Gao, "Scalable training of L1-regularized log-linear models". `solve` must be diagonal.
    """

    def __init__(self, solve: Solve, l1_weights: np.ndarray) -> None:
        super().__init__(len(l1_weights), solve)
        self._l1_weights = l1_weights

    def direction(self, parameters: np.ndarray, gradient: np.ndarray) -> tuple[np.ndarray, float]:
        descent = steepest_descent(parameters, gradient, self._l1_weights)
        free = np.flatnonzero((parameters != 0) | (descent != 0))
        ring = self._pairs.ring[: self._count].take(free, axis=2)
        pairs = Corrections(ring, np.einsum("ij,ij->i", ring[:, 0], ring[:, 1]), self._pairs.shares)
        step, scale = np.zeros_like(parameters), self.solve(np.ones_like(parameters))[free]
        step[free] = self._divide(descent[free], pairs, scaling(scale))
        step[(parameters == 0) & (step * descent <= 0)] = 0
        return step, step @ descent

    def advance(self, parameters: np.ndarray, step: np.ndarray) -> np.ndarray:
        moved = parameters + step
        moved[(moved * parameters < 0) & (self._l1_weights > 0)] = 0
        return moved


def steepest_descent(parameters: np.ndarray, gradient: np.ndarray, l1_weights: np.ndarray) -> np.ndarray:
    """The negative pseudo-gradient."""
    balance = np.where(parameters == 0, gradient.clip(-l1_weights, l1_weights), np.copysign(l1_weights, -parameters))
    return balance - gradient


class ProximalNewton:
    """Steps to the minimum of a quadratic model plus the L1 penalty."""

    def __init__(self, hessian: np.ndarray, penalty: Penalty, penalised: np.ndarray) -> None:
        self._hessian, self._l1, self._penalised = hessian, penalty.l1, penalised

    def update(self, step: np.ndarray, change: np.ndarray) -> None:
        expected = self._hessian @ step
        if (found := step @ change) > 1e-6 * (guessed := step @ expected) > 0:
            both = np.array([change, expected])
            self._hessian += (both.T / [found, -guessed]) @ both

    def direction(self, parameters: np.ndarray, gradient: np.ndarray) -> tuple[np.ndarray, float]:
        l1_weights, diagonal = self._l1 * self._penalised, self._hessian.diagonal()
        predicted = steepest_descent(parameters, gradient, l1_weights) ** 2 / np.where(diagonal > 0, diagonal, np.inf)
        solver = GramDescent(self._hessian, parameters, -gradient, self._penalised)
        solver.minimise(self._l1, 0.0, False, _PROXIMAL_ACCURACY * predicted.sum(), _PROXIMAL_EPOCHS)
        step = solver.coefficients - parameters
        return step, l1_weights @ (np.abs(parameters) - np.abs(solver.coefficients)) - step @ gradient

    def advance(self, parameters: np.ndarray, step: np.ndarray) -> np.ndarray:
        return parameters + step
