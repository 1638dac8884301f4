"""Newton's method in one kernel, for L2 problems so small that driving them from Python would be most of the work.

As in `solver`, a Hessian is kept, and corrected by L-BFGS, until a new one would cost less than the steps it saves.
"""

import math
from typing import NamedTuple

import numpy as np

from foldwise.engines.linear.cholesky import GrowingCholesky, append, empty_factor, solve
from foldwise.engines.linear.design import Dense, require_finite, sampled_rows
from foldwise.engines.linear.logistic.directions import Corrections, empty_pairs, first_loop, second_loop, store_pair
from foldwise.engines.linear.logistic.solver import HESSIAN_SAFETY, LOSS_NOISE, SUFFICIENT_DECREASE, TRIALS
from foldwise.engines.linear.losses import BINARY, BLOCK_ROWS, LossTargets, differentiate, read_targets, targets_of
from foldwise.engines.linear.problem import LinearFit, LogisticProblem
from foldwise.engines.linear.products import add_dots, add_lines, add_multiple, dot, padded
from foldwise.runtime.kernels import aligned_zeros, as_input, kernel
from foldwise.runtime.memory import get, put
from foldwise.runtime.threads import checkpoint
from foldwise.runtime.vectors import load, store

_MOST_COST = 250_000
_MOST_STEPS = 1000
# Added to the Hessian's diagonal, as a share of it, to outweigh rounding.
_DAMPING = 1e-12
_PARAMETERS, _GRADIENT, _STEP, _TRIAL, _TRIAL_GRADIENT, _RIDGES = range(6)


class _NewtonState(NamedTuple):
    """Parameters are each output's coefficients for the `lines`, in one flat vector."""

    lines: np.ndarray  # Xᵀ less a centre, and ones for an intercept; zeros pad it to a multiple of 4 by one of 8
    vectors: np.ndarray  # the parameters and their gradient, a step, a trial point and its gradient, and the ridges
    hessian: np.ndarray  # of the loss, on and below the diagonal
    pointwise: np.ndarray
    block: np.ndarray


def _hessian_cost(problem: LogisticProblem) -> float:
    (rows, columns), outputs = problem.design.shape, problem.outputs
    size = outputs * (columns + 1)
    return rows * size * (size + 20) / 50 + size**3 / 12


def is_small(problem: LogisticProblem) -> bool:
    return isinstance(problem.design, Dense) and _hessian_cost(problem) <= _MOST_COST


@kernel(inner=True)
def _try_step(targets: LossTargets, work: _NewtonState, length: float) -> float:
    """Set the trial point and its gradient, and give the objective there."""
    lines, vectors, _, pointwise, block = work
    (width, stride), rows, trial, gradient = lines.shape, len(targets.y), vectors[_TRIAL], vectors[_TRIAL_GRADIENT]
    for index in range(len(trial)):
        put(trial, index, vectors[_PARAMETERS, index] + length * vectors[_STEP, index])
        put(gradient, index, vectors[_RIDGES, index] * get(trial, index))
    value, zero = dot(trial, 0, gradient, 0, len(trial)) / 2, np.int64(0)
    for first in range(0, rows, BLOCK_ROWS):
        count = min(BLOCK_ROWS, rows - first)
        block[:] = 0.0
        for output in range(len(pointwise)):
            add_lines(lines, (first, stride, width, count), zero, trial, output * width, block, output * BLOCK_ROWS)
        value += differentiate(targets, first, count, block, pointwise)
        for output in range(len(pointwise)):
            add_dots(lines, (first, stride, width, count), zero, block, output * BLOCK_ROWS, gradient, output * width)
    return value


@kernel(inner=True)
def _add_curvature(targets: LossTargets, work: _NewtonState, first: int, one: int, other: int, shift: float) -> None:
    """What the block of rows from `first` adds to the Hessian between two outputs."""
    lines, _, hessian, pointwise, block = work
    (width, stride), count, zero = lines.shape, min(BLOCK_ROWS, len(targets.y) - first), np.int64(0)
    for index in range(0, count, 8):
        curvature = load(pointwise, one * pointwise.shape[1] + first + index, 8)
        if targets.loss != BINARY:
            curvature *= 1.0 * (one == other) - load(pointwise, other * pointwise.shape[1] + first + index, 8)
            curvature = curvature * read_targets(targets, first + index, count - index)[1] + shift
        store(block, BLOCK_ROWS + index, curvature)
    for line in range(width):
        for index in range(0, count, 8):
            store(block, index, load(block, BLOCK_ROWS + index, 8) * load(lines, line * stride + first + index, 8))
        strip = first, stride, line + 1 if one == other else width, count
        add_dots(lines, strip, zero, block, zero, hessian, (one * width + line) * len(hessian) + other * width)


@kernel(inner=True)
def _factorise(targets: LossTargets, work: _NewtonState, factor: GrowingCholesky, value: float, is_new: bool) -> None:
    """With `is_new`, of the Hessian at the trial point, where the objective is `value`."""
    hessian, rows, outputs = work.hessian, len(targets.y), len(work.pointwise)
    if is_new:
        hessian[:] = 0.0
        for first in range(0, rows, BLOCK_ROWS):
            for one in range(outputs):
                for other in range(one + 1):
                    # Moving every class alike changes no probability, so curvature of the usual size forbids it.
                    _add_curvature(targets, work, first, one, other, value / (rows * outputs**2))
    factor.size[0] = 0
    for index in range(len(hessian)):
        diagonal = hessian[index, index] * (1 + _DAMPING) + work.vectors[_RIDGES, index]
        if not append(factor, hessian, index, diagonal, 0.0):
            append(factor, hessian, index, np.inf, 0.0)


@kernel(inner=True)
def _accept(vectors: np.ndarray) -> None:
    """Move to the trial point. The step and the trial's gradient become the changes that this made."""
    for index in range(vectors.shape[1]):
        parameter, gradient = vectors[_TRIAL, index], vectors[_TRIAL_GRADIENT, index]
        vectors[_STEP, index] = parameter - vectors[_PARAMETERS, index]
        vectors[_TRIAL_GRADIENT, index] = gradient - vectors[_GRADIENT, index]
        vectors[_PARAMETERS, index], vectors[_GRADIENT, index] = parameter, gradient


@kernel
def _minimise(
    targets: LossTargets,
    work: _NewtonState,
    factor: GrowingCholesky,
    pairs: Corrections,
    age: int,
    price: float,
    limits: tuple[float, int, float],
) -> tuple[int, bool, int]:
    """The steps made, whether they converged, and the Hessian's `age` in steps, which is -1 until there is one."""
    vectors, size, (accuracy, steps, floor) = work.vectors, len(work.hessian), limits
    gradient, step = vectors[_GRADIENT], vectors[_STEP]
    step[:] = 0.0
    value = _try_step(targets, work, 0.0)
    _accept(vectors)
    _factorise(targets, work, factor, value, age < 0)
    age, pair_count, before = max(age, 0), np.int64(0), np.inf
    for made in range(steps + 1):
        if value < floor:
            return made, True, age
        for index in range(size):
            put(step, index, -get(gradient, index))
        first_loop(pairs, pair_count, step)
        solve(factor, step)
        second_loop(pairs, pair_count, step)
        decrement, goal = -dot(step, 0, gradient, 0, size), 2 * accuracy * value
        if not decrement >= -goal - LOSS_NOISE * value:  # uphill, or NaN
            break
        if decrement * (HESSIAN_SAFETY if age else 1) <= goal or decrement <= 1e-24 * value:
            add_multiple(vectors[_PARAMETERS], 0, 1.0, step, 0, size)
            return made, True, age
        if made == steps:
            break
        if pair_count and age >= price / 3 and math.log(decrement / goal) > math.log(before / decrement) * (price + 2):
            age, pair_count = 0, np.int64(0)
            _factorise(targets, work, factor, value, age == 0)
            continue
        length, before = min(1.0, 4 * value / decrement), decrement
        for _ in range(TRIALS):
            found = _try_step(targets, work, length)
            if found <= value * (1 + LOSS_NOISE) - SUFFICIENT_DECREASE * length * decrement:
                break
            length /= 3
        else:
            return made, decrement <= 1e3 * LOSS_NOISE * value, age
        _accept(vectors)
        store_pair(pairs, pair_count, step, vectors[_TRIAL_GRADIENT])
        value, pair_count, age = found, pair_count + 1, age + 1
    return steps, False, age


class SmallNewton:
    """Minimises under one penalty after another, each from the answer to the last."""

    def __init__(self, problem: LogisticProblem, start: LinearFit) -> None:
        matrix, fit_intercept, outputs = problem.design.matrix, problem.fit_intercept, problem.outputs
        (rows, columns), self._columns = matrix.shape, matrix.shape[1]
        # A median stays among the rows that have curvature, wherever the outliers are.
        sample = np.sort(matrix[sampled_rows(rows)], axis=0)
        self._centre = sample[len(sample) // 2].astype(np.float64) if fit_intercept else np.zeros(columns)
        # An odd number of cache lines spreads the lines over the cache's sets.
        lines = aligned_zeros((columns // 4 * 4 + 4, padded(rows) | 8), np.float64)
        with np.errstate(all="ignore"):
            np.subtract(matrix.T, self._centre[:, None], out=lines[:columns, :rows])
        lines[columns, :rows], size = fit_intercept, outputs * len(lines)
        scratch = np.empty((outputs, padded(rows))), aligned_zeros((max(outputs, 2), BLOCK_ROWS), np.float64)
        self._work = _NewtonState(as_input(lines), np.zeros((6, size)), np.empty((size, size)), *scratch)
        self._table, self._ridges = (self._work.vectors[row].reshape(outputs, -1) for row in (_PARAMETERS, _RIDGES))
        self._table[:, :columns] = start.coefficients
        self._table[:, columns] = fit_intercept * (start.intercepts + start.coefficients @ self._centre)
        if outputs > 1:
            self._table -= self._table.mean(axis=0)
        self._given = targets_of(problem.loss, problem.codes, problem.weight), self._work
        self._memory, self._age = (empty_factor(size), empty_pairs(size)), -1
        self._price = _hessian_cost(problem) / (rows * outputs * (2 + len(lines) / 12) + size**2)

    def minimise(self, l2: float, accuracy: float, iterations: int, floor: float) -> LinearFit:
        """As in `solver`, `iterations` allow their square in steps."""
        checkpoint()
        self._ridges[:, : self._columns], limits = l2, (float(accuracy), min(int(iterations) ** 2, _MOST_STEPS), floor)
        steps, converged, self._age = _minimise(*self._given, *self._memory, self._age, self._price, limits)
        require_finite(self._work.hessian.diagonal())
        coefficients = self._table[:, : self._columns]
        intercepts = self._table[:, self._columns] - coefficients @ self._centre
        return LinearFit(coefficients, intercepts, min(math.isqrt(steps) + 1, iterations), converged)
