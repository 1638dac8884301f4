"""The elastic net by coordinate descent on the columns themselves, where they are too many for their cross-products.

Every few sweeps the iterates are extrapolated: Bertrand and Massias, "Anderson acceleration of coordinate descent".
"""

from contextlib import suppress
from typing import Any

import numpy as np

from foldwise.engines.linear.design import Dense
from foldwise.engines.linear.losses import SQUARED
from foldwise.engines.linear.moments import Problem
from foldwise.engines.linear.products import add_multiple, dot
from foldwise.engines.linear.quadratic import shrink
from foldwise.engines.linear.spread import spread
from foldwise.engines.linear.sweep import Sweep
from foldwise.runtime.csr import CsrRows, rows_of
from foldwise.runtime.kernels import as_input, kernel
from foldwise.runtime.memory import add, get, put
from foldwise.runtime.threads import checkpoint, spans
from foldwise.runtime.vectors import multiply_add

_SWEEPS_PER_EXTRAPOLATION = 5
# A coefficient of 0 is visited only while its pull is this share of the penalty.
_NEAR_SHARE = 0.9
# All the columns are measured once the sweeps between have cost this many times as much.
_PASSES_PER_MEASURE = 4
_COPIED_COLUMNS = 64
# Dense columns are rounded to float32 if the objective needs no more than this share, and their scale is ordinary.
_LEAST_SINGLE_SHARE, _SINGLE_DECADES = 1e-6, 20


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
def _product(columns: CsrRows, column: int, residual: np.ndarray) -> float:
    """A dense column has no indices."""
    values, indices, starts = columns
    if not len(indices):
        return dot(values, get(starts, column), residual, 0, get(starts, column + 1) - get(starts, column))
    a = b = 0.0
    for cell in range(get(starts, column), get(starts, column + 1)):
        a, b = b, multiply_add(get(values, cell), get(residual, get(indices, cell)), a)
    return a + b


@kernel
def _sweep(
    columns: CsrRows,
    facts: np.ndarray,
    penalty: Any,
    visited: np.ndarray,
    state: np.ndarray,
    slope: np.ndarray,
    moves: bool,
) -> None:
    """`facts` is each column's mean, weighted sum and centred sum of squares.

    `state` is the coefficients, the weighted sum of the residual, and the residual, which leaves out the intercept.
    """
    (values, indices, starts), (l1, l2, positive), count = columns, penalty, len(slope)
    residual = state[count + 1 :]
    for column in visited:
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


def _dense_columns(design: Dense, means: np.ndarray, roots: Any, dtype: Any) -> np.ndarray:
    """(columns, rows), centred and weighted."""
    values = np.empty(design.shape[::-1], dtype)
    for first, last in spans(len(values), _COPIED_COLUMNS):
        checkpoint()
        part = design.take_columns(np.arange(first, last)).stored
        np.subtract(part, means[first:last, None], out=values[first:last])
        if roots is not None:
            values[first:last] *= roots
    return values


class Coordinates:
    """Like `Quadratic`, for a problem with one target that is already centred."""

    def __init__(self, problem: Problem, start: np.ndarray, share: float, threads: int) -> None:
        """It will bring the objective within `share` of its minimum."""
        design, targets, weight, centred = problem
        (rows, count), self._share = design.shape, share
        roots = np.ones(rows) if weight is None else np.sqrt(weight)
        self.means, squares = spread(design, weight, centred, threads)
        means = self.means
        if isinstance(design, Dense):
            # Sweeps wait on memory, so half the bytes take less than half the time.
            variances = np.concatenate([squares[squares > 0] / problem.total_weight, roots**2])
            is_single = share >= _LEAST_SINGLE_SHARE and np.abs(np.log10(variances)).max() < _SINGLE_DECADES
            values = _dense_columns(
                design, means, None if weight is None else roots, np.float32 if is_single else float
            )
            starts = as_input(np.arange(count + 1) * rows)
            self._columns, means = CsrRows(as_input(values.reshape(-1)), as_input([], np.int32), starts), 0 * means
        else:
            self._columns = stored = rows_of(design.matrix.tocsc())
            if weight is not None:
                self._columns = stored._replace(values=as_input(stored.values * roots[stored.indices]))
        self._facts = np.concatenate([means, means * problem.total_weight, squares])
        self._centring = centred / problem.total_weight
        errors = Sweep(design, SQUARED, targets[:, 0], weight, 1, threads)
        errors(start, (means - self.means) @ start)
        residual = -roots * errors.kept[0]
        self._state, self.slope = np.concatenate([start, [roots @ residual], residual]), np.zeros(count)
        self.coefficients, self.passes = self._state[:count], 0.0  # the work so far, in sweeps of every column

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

    def _in_play(self, penalty: Any, share: float) -> np.ndarray:
        """A mask of the columns that are in use, or whose last pull was `share` of the penalty."""
        l1, _, positive = penalty
        return (self.coefficients != 0) | ((self.slope if positive else np.abs(self.slope)) >= share * l1)

    def _gap(self, penalty: Any) -> float:
        _sweep(self._columns, self._facts, penalty, np.arange(len(self.slope)), self._state, self.slope, False)
        self.passes += 1
        return duality_gap(self.coefficients, self.slope, self._squares(self._state), penalty)[0]

    def _descend(self, visited: np.ndarray, states: np.ndarray, penalty: Any) -> None:
        """A sweep for each of `states` but the first, which are left with the iterates."""
        starts, states[0] = self._columns.starts, self._state
        for state in states[1:]:
            checkpoint()
            _sweep(self._columns, self._facts, penalty, visited, self._state, self.slope, True)
            state[:] = self._state
        self.passes += (len(states) - 1) * (starts[visited + 1] - starts[visited]).sum() / max(starts[-1], 1)

    def minimise(self, penalty: Any, largest_gap: float, sweeps: int, passes: float) -> tuple[int, bool]:
        """The sweeps made, within `passes` more work, and whether the objective came within `share` of its minimum.

        The duality gap proves that, but shrinks only as the root of what is left to gain. So once it is below
        `largest_gap`, it is enough that the last half of the sweeps gained no more than `share`.
        """
        states, done = np.empty((_SWEEPS_PER_EXTRAPOLATION + 1, len(self._state))), 0
        share = self._share
        objectives, limit = [self._objective(self._state, penalty)], self.passes + passes
        if not (measured := self.passes):
            self._gap(penalty)
        while done < sweeps and self.passes < limit:
            if done:
                self._extrapolate(states, penalty)
            is_visited, batch = self._in_play(penalty, _NEAR_SHARE), states[: 1 + sweeps - done]
            self._descend(np.flatnonzero(is_visited), batch, penalty)
            done += len(batch) - 1
            objectives.append(objective := self._objective(self._state, penalty))
            gain = objectives[(len(objectives) - 1) // 2] - objective
            # With no penalty the gap says nothing, and only the end of progress does.
            is_slow, has_stopped = gain <= share * objective, gain <= share**3 * objective
            if has_stopped or self.passes >= measured + (1 if is_slow else _PASSES_PER_MEASURE):
                gap, measured = self._gap(penalty), self.passes
                is_settled = has_stopped or (is_slow and gap <= largest_gap)
                if gap <= share * objective or (is_settled and is_visited[self._in_play(penalty, 1)].all()):
                    return done, True
        return done, False
