"""The elastic net by coordinate descent on the columns themselves, where they are too many for their cross-products.

Every few sweeps the iterates are extrapolated: Bertrand and Massias, "Anderson acceleration of coordinate descent".
"""

from contextlib import suppress
from typing import Any

import numpy as np

from foldwise.engines.csr import Rows, rows_of
from foldwise.engines.linear.design import Dense
from foldwise.engines.linear.moments import Problem
from foldwise.engines.linear.products import add_multiple, dot
from foldwise.engines.linear.quadratic import shrink
from foldwise.engines.linear.spread import spread
from foldwise.runtime.fused import multiply_add
from foldwise.runtime.kernels import as_input, kernel
from foldwise.runtime.memory import add, get, put
from foldwise.runtime.threads import checkpoint

_SWEEPS_PER_EXTRAPOLATION = 5


def duality_gap(coefficients: np.ndarray, slope: np.ndarray, squares: float, penalty: Any) -> tuple[float, float]:
    """A bound on how far the objective is above its minimum, and the objective. `slope` is Xᵀ·residual."""
    l1, l2, positive = penalty
    ridge, pull = l2 * (coefficients @ coefficients), slope - l2 * coefficients
    lasso, strongest = l1 * np.abs(coefficients).sum(), (pull if positive else np.abs(pull)).max()
    share = l1 / strongest if strongest > l1 else 1.0
    gap = (1 - share) ** 2 * (squares + ridge) / 2 + lasso - share * (coefficients @ pull)
    if l2:
        excess = np.maximum((slope if positive else np.abs(slope)) - l1, 0)
        gap = min(gap, lasso + ridge / 2 + excess @ excess / (2 * l2) - coefficients @ slope)
    return max(gap, 0.0), (squares + ridge) / 2 + lasso


@kernel(inline=True)
def _product(columns: Rows, column: int, residual: np.ndarray) -> float:
    """A dense column has no indices."""
    values, indices, starts = columns
    if not len(indices):
        return dot(values, get(starts, column), residual, 0, get(starts, column + 1) - get(starts, column))
    a = b = 0.0
    for cell in range(get(starts, column), get(starts, column + 1)):
        a, b = b, multiply_add(get(values, cell), get(residual, get(indices, cell)), a)
    return a + b


@kernel
def _sweep(columns: Rows, facts: np.ndarray, penalty: Any, state: np.ndarray, slope: np.ndarray, moves: bool) -> None:
    """`facts` is each column's mean, weighted sum and centred sum of squares.

    `state` is the coefficients, the weighted sum of the residual, and the residual, which leaves out the intercept.
    """
    (values, indices, starts), (l1, l2, positive), count = columns, penalty, len(slope)
    residual = state[count + 1 :]
    for column in range(count):
        old, own = get(state, column), get(facts, 2 * count + column)
        pull = _product(columns, column, residual) - get(facts, column) * get(state, count) if own > 0 else 0.0
        put(slope, column, pull)
        new = shrink(pull + own * old, l1, positive) / (own + l2) if own > 0 else 0.0
        if moves and new != old:
            put(state, column, new)
            add(state, count, (old - new) * get(facts, count + column))
            start, stop = get(starts, column), get(starts, column + 1)
            if not len(indices):
                add_multiple(residual, 0, old - new, values, start, stop - start)
                continue
            for cell in range(start, stop):
                add(residual, get(indices, cell), (old - new) * get(values, cell))


class Coordinates:
    """Like `Quadratic`, for a problem with one target that is already centred."""

    def __init__(self, problem: Problem, start: np.ndarray, threads: int) -> None:
        design, targets, weight, centred = problem
        rows, count = design.shape
        roots = np.ones(rows) if weight is None else np.sqrt(weight)
        if isinstance(design, Dense) and not design.by_column:
            design = design.take_columns(np.arange(count))
        self.means, squares = spread(design, weight, centred, threads)
        if isinstance(design, Dense):
            values = as_input((design.matrix if weight is None else design.matrix * roots[:, None]).T, np.float64)
            self._columns = Rows(values.reshape(-1), as_input([], np.int32), as_input(np.arange(count + 1) * rows))
        else:
            self._columns = stored = rows_of(design.matrix.tocsc())
            if weight is not None:
                self._columns = stored._replace(values=as_input(stored.values * roots[stored.indices]))
        self._facts = np.concatenate([self.means, self.means * problem.total_weight, squares])
        self._centring = centred / problem.total_weight
        residual = roots * (targets[:, 0] - design.matrix @ start)
        self._state, self.slope = np.concatenate([start, [roots @ residual], residual]), np.zeros(count)
        self.coefficients = self._state[:count]

    def _squares(self, state: np.ndarray) -> float:
        residual = state[len(self.slope) + 1 :]
        return residual @ residual - self._centring * state[len(self.slope)] ** 2

    def _objective(self, state: np.ndarray, penalty: Any) -> float:
        (l1, l2, positive), coefficients = penalty, state[: len(self.slope)]
        if positive and coefficients.min() < 0:
            return np.inf
        return (self._squares(state) + l2 * (coefficients @ coefficients)) / 2 + l1 * np.abs(coefficients).sum()

    def _extrapolate(self, states: np.ndarray, penalty: Any) -> None:
        steps = np.diff(states[:, : len(self.slope)], axis=0)
        with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
            shares = np.linalg.solve(steps @ steps.T, np.ones(len(steps)))
            guess = states[-1] + (shares / shares.sum()) @ (states[1:] - states[-1])
            if self._objective(guess, penalty) < self._objective(self._state, penalty):
                self._state[:] = guess

    def minimise(self, l1: float, l2: float, positive: bool, tolerance: float, sweeps: int) -> tuple[int, bool]:
        """Until the duality gap is within `tolerance` of the objective: the sweeps made, and whether it came to be."""
        penalty, done = (float(l1), float(l2), bool(positive)), 0
        states = np.empty((_SWEEPS_PER_EXTRAPOLATION + 1, len(self._state)))
        while done < sweeps:
            if done:
                self._extrapolate(states, penalty)
            states[0], before = self._state, self._objective(self._state, penalty)
            for state in states[1 : 1 + sweeps - done]:
                checkpoint()
                _sweep(self._columns, self._facts, penalty, self._state, self.slope, True)
                state[:], done = self._state, done + 1
            _sweep(self._columns, self._facts, penalty, self._state, self.slope, False)
            gap, objective = duality_gap(self.coefficients, self.slope, self._squares(self._state), penalty)
            # With no penalty the gap says nothing, and only the end of progress does.
            if gap <= tolerance * objective or abs(before - objective) <= tolerance**3 * objective:
                return done, True
        return done, False
