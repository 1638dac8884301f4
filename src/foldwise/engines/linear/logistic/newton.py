"""Newton's method in one kernel, for L2 problems so small that driving them from Python would be most of the work.

As in `solver`, a Hessian is kept, and corrected by L-BFGS, until a new one would cost less than the steps it saves.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from foldwise.engines.linear.design import Dense, require_finite
from foldwise.engines.linear.factor import Factor, append, empty_factor, solve
from foldwise.engines.linear.logistic.directions import Pairs, empty_pairs, remember, rewind, unwind
from foldwise.engines.linear.logistic.objective import Labelled
from foldwise.engines.linear.logistic.solver import LOSS_NOISE, SUFFICIENT_DECREASE, TRIALS, UNTESTED_HESSIAN_DOUBT
from foldwise.engines.linear.losses import BINARY, BLOCK_ROWS, Targets, differentiate, read_targets, targets_of
from foldwise.engines.linear.products import add_dots, add_lines, add_multiple, dot, padded
from foldwise.engines.linear.spread import few
from foldwise.models.linear import Solution
from foldwise.runtime.kernels import aligned_zeros, as_input, kernel
from foldwise.runtime.memory import get, put
from foldwise.runtime.threads import checkpoint
from foldwise.runtime.vectors import load, store

_MOST_COST = 250_000
_MOST_STEPS = 1000
# Added to the Hessian's diagonal, as a share of it, to outweigh rounding.
_DAMPING = 1e-12
_PARAMETERS, _GRADIENT, _STEP, _TRIAL, _SLOPE, _RIDGES = range(6)


class _Work(NamedTuple):
    """Parameters are each output's coefficients for the `lines`, in one flat vector."""

    lines: np.ndarray  # Xᵀ less a centre, and ones for an intercept; zeros pad it to a multiple of 4 by one of 8
    vectors: np.ndarray  # the parameters and their gradient, a step, a trial point and its gradient, and the ridges
    hessian: np.ndarray  # of the loss, on and below the diagonal
    kept: np.ndarray
    block: np.ndarray


def _hessian_cost(problem: Labelled) -> float:
    (rows, columns), outputs = problem.design.shape, problem.outputs
    size = outputs * (columns + 1)
    return rows * size * (size + 20) / 50 + size**3 / 12


def is_small(problem: Labelled) -> bool:
    return isinstance(problem.design, Dense) and _hessian_cost(problem) <= _MOST_COST


@kernel(inner=True)
def _try_step(targets: Targets, work: _Work, length: float) -> float:
    """Set the trial point and its gradient, and give the objective there."""
    lines, vectors, _, kept, block = work
    (width, stride), rows, trial, slope = lines.shape, len(targets.y), vectors[_TRIAL], vectors[_SLOPE]
    for place in range(len(trial)):
        put(trial, place, vectors[_PARAMETERS, place] + length * vectors[_STEP, place])
        put(slope, place, vectors[_RIDGES, place] * get(trial, place))
    value, zero = dot(trial, 0, slope, 0, len(trial)) / 2, np.int64(0)
    for first in range(0, rows, BLOCK_ROWS):
        count = min(BLOCK_ROWS, rows - first)
        block[:] = 0.0
        for output in range(len(kept)):
            add_lines(lines, (first, stride, width, count), zero, trial, output * width, block, output * BLOCK_ROWS)
        value += differentiate(targets, first, count, block, kept)
        for output in range(len(kept)):
            add_dots(lines, (first, stride, width, count), zero, block, output * BLOCK_ROWS, slope, output * width)
    return value


@kernel(inner=True)
def _add_curvature(targets: Targets, work: _Work, first: int, one: int, other: int, shift: float) -> None:
    """What the block of rows from `first` adds to the Hessian between two outputs."""
    lines, _, hessian, kept, block = work
    (width, stride), count, zero = lines.shape, min(BLOCK_ROWS, len(targets.y) - first), np.int64(0)
    for place in range(0, count, 8):
        curvature = load(kept, one * kept.shape[1] + first + place, 8)
        if targets.loss != BINARY:
            curvature *= 1.0 * (one == other) - load(kept, other * kept.shape[1] + first + place, 8)
            curvature = curvature * read_targets(targets, first + place, count - place)[1] + shift
        store(block, BLOCK_ROWS + place, curvature)
    for line in range(width):
        for place in range(0, count, 8):
            store(block, place, load(block, BLOCK_ROWS + place, 8) * load(lines, line * stride + first + place, 8))
        strip = first, stride, line + 1 if one == other else width, count
        add_dots(lines, strip, zero, block, zero, hessian, (one * width + line) * len(hessian) + other * width)


@kernel(inner=True)
def _factorise(targets: Targets, work: _Work, factor: Factor, value: float, is_new: bool) -> None:
    """With `is_new`, of the Hessian at the trial point, where the objective is `value`."""
    hessian, rows, outputs = work.hessian, len(targets.y), len(work.kept)
    if is_new:
        hessian[:] = 0.0
        for first in range(0, rows, BLOCK_ROWS):
            for one in range(outputs):
                for other in range(one + 1):
                    # Moving every class alike changes no probability, so curvature of the usual size forbids it.
                    _add_curvature(targets, work, first, one, other, value / (rows * outputs**2))
    factor.size[0] = 0
    for place in range(len(hessian)):
        diagonal = hessian[place, place] * (1 + _DAMPING) + work.vectors[_RIDGES, place]
        if not append(factor, hessian, place, diagonal, 0.0):
            append(factor, hessian, place, np.inf, 0.0)


@kernel(inner=True)
def _accept(vectors: np.ndarray) -> None:
    """Move to the trial point. The step and the trial's gradient become the changes that this made."""
    for place in range(vectors.shape[1]):
        parameter, slope = vectors[_TRIAL, place], vectors[_SLOPE, place]
        vectors[_STEP, place] = parameter - vectors[_PARAMETERS, place]
        vectors[_SLOPE, place] = slope - vectors[_GRADIENT, place]
        vectors[_PARAMETERS, place], vectors[_GRADIENT, place] = parameter, slope


@kernel
def _minimise(targets: Targets, work: _Work, factor: Factor, pairs: Pairs, age: int, price: float, limits: Any) -> Any:
    """The steps made, whether they converged, and the Hessian's `age` in steps, which is -1 until there is one."""
    vectors, size, (accuracy, steps, floor) = work.vectors, len(work.hessian), limits
    gradient, step = vectors[_GRADIENT], vectors[_STEP]
    step[:] = 0.0
    value = _try_step(targets, work, 0.0)
    _accept(vectors)
    _factorise(targets, work, factor, value, age < 0)
    age, learnt, before = max(age, 0), np.int64(0), np.inf
    for made in range(steps + 1):
        if value < floor:
            return made, True, age
        for place in range(size):
            put(step, place, -get(gradient, place))
        unwind(pairs, learnt, step)
        solve(factor, step)
        rewind(pairs, learnt, step)
        fall, goal = -dot(step, 0, gradient, 0, size), 2 * accuracy * value
        if not fall >= -goal - LOSS_NOISE * value:  # uphill, or NaN
            break
        if fall * (UNTESTED_HESSIAN_DOUBT if age else 1) <= goal or fall <= 1e-24 * value:
            add_multiple(vectors[_PARAMETERS], 0, 1.0, step, 0, size)
            return made, True, age
        if made == steps:
            break
        if learnt and age >= price / 3 and math.log(fall / goal) > math.log(before / fall) * (price + 2):
            age, learnt = 0, np.int64(0)
            _factorise(targets, work, factor, value, age == 0)
            continue
        length, before = min(1.0, 4 * value / fall), fall
        for _ in range(TRIALS):
            found = _try_step(targets, work, length)
            if found <= value * (1 + LOSS_NOISE) - SUFFICIENT_DECREASE * length * fall:
                break
            length /= 3
        else:
            return made, fall <= 1e3 * LOSS_NOISE * value, age
        _accept(vectors)
        remember(pairs, learnt, step, vectors[_SLOPE])
        value, learnt, age = found, learnt + 1, age + 1
    return steps, False, age


class Newton:
    """Minimises under one penalty after another, each from the answer to the last."""

    def __init__(self, problem: Labelled, start: Solution) -> None:
        matrix, centred, outputs = problem.design.matrix, problem.centred, problem.outputs
        (rows, columns), self._columns = matrix.shape, matrix.shape[1]
        # A median stays among the rows that have curvature, wherever the outliers are.
        sample = np.sort(matrix[few(rows)], axis=0)
        self._centre = sample[len(sample) // 2].astype(np.float64) if centred else np.zeros(columns)
        # An odd number of cache lines spreads the lines over the cache's sets.
        lines = aligned_zeros((columns // 4 * 4 + 4, padded(rows) | 8), np.float64)
        with np.errstate(all="ignore"):
            np.subtract(matrix.T, self._centre[:, None], out=lines[:columns, :rows])
        lines[columns, :rows], size = centred, outputs * len(lines)
        scratch = np.empty((outputs, padded(rows))), aligned_zeros((max(outputs, 2), BLOCK_ROWS), np.float64)
        self._work = _Work(as_input(lines), np.zeros((6, size)), np.empty((size, size)), *scratch)
        self._table, self._ridges = (self._work.vectors[row].reshape(outputs, -1) for row in (_PARAMETERS, _RIDGES))
        self._table[:, :columns] = start.coefficients
        self._table[:, columns] = centred * (start.intercepts + start.coefficients @ self._centre)
        if outputs > 1:
            self._table -= self._table.mean(axis=0)
        self._given = targets_of(problem.loss, problem.codes, problem.weight), self._work
        self._memory, self._age = (empty_factor(size), empty_pairs(size)), -1
        self._price = _hessian_cost(problem) / (rows * outputs * (2 + len(lines) / 12) + size**2)

    def minimise(self, l2: float, accuracy: float, iterations: int, floor: float) -> Solution:
        """As in `solver`, `iterations` allow their square in steps."""
        checkpoint()
        self._ridges[:, : self._columns], limits = l2, (float(accuracy), min(int(iterations) ** 2, _MOST_STEPS), floor)
        steps, converged, self._age = _minimise(*self._given, *self._memory, self._age, self._price, limits)
        require_finite(self._work.hessian.diagonal())
        coefficients = self._table[:, : self._columns]
        intercepts = self._table[:, self._columns] - coefficients @ self._centre
        return Solution(coefficients, intercepts, min(math.isqrt(steps) + 1, iterations), converged)
