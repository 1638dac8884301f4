"""Coordinate descent for the elastic net, in two forms, and the choice of a working set for either.

On the Gram matrix, it finds which coefficients are not 0. Whenever it has spent as much as a direct solve on those
would cost, that solve is made. So easy problems cost no more, and ill-conditioned ones end exactly.

On the columns themselves, where they are too many for a Gram matrix, it updates the residual. Every few epochs the
iterates are extrapolated: Bertrand and Massias, "Anderson acceleration of coordinate descent".
"""

from contextlib import suppress

import numpy as np

from foldwise.engines.linear.cholesky import GrowingCholesky, append, empty_factor, remove, solve
from foldwise.engines.linear.design import Dense, Precision, column_moments
from foldwise.engines.linear.losses import SQUARED, LinearLoss
from foldwise.engines.linear.problem import RegressionProblem
from foldwise.engines.linear.products import add_multiple, dot
from foldwise.runtime.csr import CsrRows, rows_of
from foldwise.runtime.kernels import as_input, kernel
from foldwise.runtime.memory import add, get, put
from foldwise.runtime.threads import checkpoint, spans
from foldwise.runtime.vectors import multiply_add

type NetPenalty = tuple[float, float, bool]  # l1, l2, and whether the coefficients must not be negative

# Added to the factor's diagonal, as a share of it, so that dependent columns can join. It only damps the step.
_DAMPING = 1e-11
_OPERATIONS_PER_CALL = 300_000_000
_EPOCHS_PER_EXTRAPOLATION = 5
# A coefficient of 0 is visited only while its correlation is this share of the penalty.
_NEAR_SHARE = 0.9
# All the columns are measured once the epochs between have cost this many times as much.
_PASSES_PER_MEASURE = 4
_COPIED_COLUMNS = 64
# Dense columns are rounded to float32 if the objective needs no more than this share, and their scale is ordinary.
_LEAST_SINGLE_SHARE, _SINGLE_DECADES = 1e-6, 20
_LEAST_ADDED_COLUMNS = 100
_CROWDED_SHARE = 0.75


@kernel(inline=True)
def soft_threshold(value: float, l1: float, positive: bool) -> float:
    return value - l1 if value > l1 else value + l1 if value < -l1 and not positive else 0.0


@kernel(inner=True)
def _move(gram: np.ndarray, column: int, value: float, coefficients: np.ndarray, correlation: np.ndarray) -> None:
    add_multiple(correlation, 0, get(coefficients, column) - value, gram, column * len(gram), len(gram))
    put(coefficients, column, value)


@kernel(inner=True)
def _match_support(
    gram: np.ndarray, l2: float, coefficients: np.ndarray, factor: GrowingCholesky, marks: np.ndarray
) -> None:
    marks[:] = 0.0
    for index in range(factor.size[0] - 1, -1, -1):
        marks[factor.members[index]] = 1.0
        if coefficients[factor.members[index]] == 0:
            remove(factor, index)
    for column in range(len(gram)):
        if coefficients[column] != 0 and not marks[column]:
            append(factor, gram, column, gram[column, column] * (1 + _DAMPING) + l2, 0.0)


@kernel(inner=True)
def _solve_support(gram: np.ndarray, penalty: NetPenalty, state: np.ndarray, factor: GrowingCholesky) -> None:
    """Head for the optimum with these signs. A coefficient that reaches 0 on the way stays there."""
    (l1, l2, positive), members = penalty, factor.members
    coefficients, correlation, penalised = state[0], state[1], state[2]
    target, descent, step = state[3], state[4], state[5]
    _match_support(gram, l2, coefficients, factor, target)
    for column in range(len(gram)):
        target[column] = value = coefficients[column]
        descent[column] = correlation[column] - l2 * value - np.copysign(l1 * penalised[column], value)
    while factor.size[0]:
        for index in range(factor.size[0]):
            step[index] = descent[members[index]]
        solve(factor, step)
        length, first_to_cross = 1.0, -1
        for index in range(factor.size[0]):
            value, is_bounded = target[members[index]], positive or l1 * penalised[members[index]] > 0
            if is_bounded and coefficients[members[index]] * (value + length * step[index]) < 0:
                length, first_to_cross = max(-value / step[index], 0.0), index
        for index in range(factor.size[0]):
            target[members[index]] += length * step[index]
            descent[members[index]] *= 1 - length
        if first_to_cross < 0:
            break
        target[members[first_to_cross]] = 0.0
        remove(factor, first_to_cross)
    for column in range(len(gram)):
        if target[column] != coefficients[column]:
            _move(gram, column, target[column], coefficients, correlation)


@kernel
def _descend(
    gram: np.ndarray, penalty: NetPenalty, threshold: float, epochs: int, state: np.ndarray, factor: GrowingCholesky
) -> tuple[int, bool]:
    """The number of epochs made, and whether the last gained less than `threshold` from every coefficient."""
    l1, l2, positive = penalty
    coefficients, correlation, penalised, spent = state[0], state[1], state[2], state[6]
    columns, operations = len(gram), 0.0
    for epoch in range(1, epochs + 1):
        largest, support = 0.0, 0
        for column in range(columns):
            own, old = get(gram, column * (columns + 1)), get(coefficients, column)
            new = soft_threshold(get(correlation, column) + own * old, l1 * get(penalised, column), positive)
            new = new / (own + l2) if own > 0 else 0.0
            support += new != 0
            gain = (own + l2) * (new - old) ** 2
            if gain > 0.01 * threshold or (new == 0) != (old == 0):
                largest = max(largest, gain)
                _move(gram, column, new, coefficients, correlation)
        if largest <= threshold:
            return epoch, True
        epoch_cost, size = support * (columns + 40.0), float(factor.size[0])
        spent[0] += epoch_cost
        operations += epoch_cost
        solve_cost = abs(float(support) ** 3 - size**3) / 6 + abs(support - size) * support * 20
        if spent[0] >= solve_cost / 2:
            _solve_support(gram, penalty, state, factor)
            spent[0] = 0.0
        if operations > _OPERATIONS_PER_CALL:
            return epoch, False
    return epochs, False


class GramDescent:
    """Minimises ½wᵀGw - bᵀw + l1·‖w‖₁ + l2·‖w‖²/2, under one penalty after another, each with a warm start."""

    def __init__(
        self, gram: np.ndarray, start: np.ndarray, correlation: np.ndarray, penalised: float | np.ndarray = 1.0
    ) -> None:
        """`correlation` is b - G·start; `penalised` is 1 where l1 applies and 0 elsewhere."""
        # The state's rows: the coefficients, the correlation, `penalised`, three of work space, and the work spent.
        self._gram, self._factor, self._l2 = as_input(gram, np.float64), empty_factor(len(gram)), 0.0
        self._state = np.zeros((7, max(len(gram), 1)))
        self.coefficients, self.correlation = self._state[:2, : len(gram)]
        self.coefficients[:], self.correlation[:], self._state[2] = start, correlation, penalised

    def minimise(self, l1: float, l2: float, positive: bool, threshold: float, epochs: int) -> tuple[int, bool]:
        """The number of epochs made, and whether they converged."""
        if l2 != self._l2:
            self._factor.size[0], self._l2, self._state[6, 0] = 0, l2, 0
        done, converged, penalty = 0, False, (float(l1), float(l2), bool(positive))
        while done < epochs and not converged:
            checkpoint()
            made, converged = _descend(self._gram, penalty, threshold, int(epochs - done), self._state, self._factor)
            done += made
        return done, converged


def duality_gap(
    coefficients: np.ndarray, correlation: np.ndarray, squares: float, penalty: NetPenalty
) -> tuple[float, float]:
    """A bound on how far the objective is above its minimum, and the objective. `correlation` is Xᵀ·residual."""
    l1, l2, positive = penalty
    ridge, score = l2 * (coefficients @ coefficients), correlation - l2 * coefficients
    lasso, strongest = l1 * np.abs(coefficients).sum(), (score if positive else np.abs(score)).max()
    share = l1 / strongest if strongest > l1 else 1.0
    gap = (1 - share) ** 2 * (squares + ridge) / 2 + lasso - share * (coefficients @ score)
    if l2:
        excess = np.maximum((correlation if positive else np.abs(correlation)) - l1, 0)
        gap = min(gap, lasso + ridge / 2 + excess @ excess / (2 * l2) - coefficients @ correlation)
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
def _residual_epoch(
    columns: CsrRows,
    statistics: np.ndarray,
    penalty: NetPenalty,
    visited: np.ndarray,
    state: np.ndarray,
    correlation: np.ndarray,
    moves: bool,
) -> None:
    """`statistics` is each column's mean, weighted sum and centred sum of squares.

    `state` is the coefficients, the weighted sum of the residual, and the residual, which leaves out the intercept.
    """
    (values, indices, starts), (l1, l2, positive), count = columns, penalty, len(correlation)
    residual = state[count + 1 :]
    for column in visited:
        old, own = get(state, column), get(statistics, 2 * count + column)
        score = _product(columns, column, residual) - get(statistics, column) * get(state, count) if own > 0 else 0.0
        put(correlation, column, score)
        new = soft_threshold(score + own * old, l1, positive) / (own + l2) if own > 0 else 0.0
        if moves and new != old:
            put(state, column, new)
            add(state, count, (old - new) * get(statistics, count + column))
            start, stop = get(starts, column), get(starts, column + 1)
            if not len(indices):
                add_multiple(residual, 0, old - new, values, start, stop - start)
                continue
            for cell in range(start, stop):
                add(residual, get(indices, cell), (old - new) * get(values, cell))


def _dense_columns(design: Dense, means: np.ndarray, roots: np.ndarray | None, dtype: Precision) -> np.ndarray:
    """(columns, rows), centred and weighted."""
    values = np.empty(design.shape[::-1], dtype)
    for first, last in spans(len(values), _COPIED_COLUMNS):
        checkpoint()
        part = design.take_columns(np.arange(first, last)).stored
        np.subtract(part, means[first:last, None], out=values[first:last])
        if roots is not None:
            values[first:last] *= roots
    return values


class ResidualDescent:
    """Coordinate descent on the columns themselves, for one target that is already centred."""

    def __init__(self, problem: RegressionProblem, start: np.ndarray, share: float, threads: int) -> None:
        """It will bring the objective within `share` of its minimum."""
        design, targets, weight, fit_intercept = problem
        (rows, count), self._share = design.shape, share
        roots = np.ones(rows) if weight is None else np.sqrt(weight)
        self.means, squares = column_moments(design, weight, fit_intercept, threads)
        means = self.means
        if isinstance(design, Dense):
            # Epochs wait on memory, so half the bytes take less than half the time.
            variances = np.concatenate([squares[squares > 0] / problem.total_weight, roots**2])
            is_single = share >= _LEAST_SINGLE_SHARE and np.abs(np.log10(variances)).max() < _SINGLE_DECADES
            dtype = np.float32 if is_single else np.float64
            values = _dense_columns(design, means, None if weight is None else roots, dtype)
            starts = as_input(np.arange(count + 1) * rows)
            self._columns, means = CsrRows(as_input(values.reshape(-1)), as_input([], np.int32), starts), 0 * means
        else:
            self._columns = stored = rows_of(design.matrix.tocsc())
            if weight is not None:
                self._columns = stored._replace(values=as_input(stored.values * roots[stored.indices]))
        self._statistics = np.concatenate([means, means * problem.total_weight, squares])
        self._centring = fit_intercept / problem.total_weight
        errors = LinearLoss(design, SQUARED, targets[:, 0], weight, 1, threads)
        errors(start, (means - self.means) @ start)
        residual = -roots * errors.pointwise[0]
        self._state, self.correlation = np.concatenate([start, [roots @ residual], residual]), np.zeros(count)
        self.coefficients, self.passes = self._state[:count], 0.0  # the work so far, in epochs of every column

    def _squares(self, state: np.ndarray) -> float:
        residual = state[len(self.correlation) + 1 :]
        return residual @ residual - self._centring * state[len(self.correlation)] ** 2

    def _objective(self, state: np.ndarray, penalty: NetPenalty) -> float:
        (l1, l2, positive), coefficients = penalty, state[: len(self.correlation)]
        if positive and coefficients.min() < 0:
            return np.inf
        return (self._squares(state) + l2 * (coefficients @ coefficients)) / 2 + l1 * np.abs(coefficients).sum()

    def _extrapolate(self, states: np.ndarray, penalty: NetPenalty) -> None:
        steps = np.diff(states[:, : len(self.correlation)], axis=0)
        with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
            shares = np.linalg.solve(steps @ steps.T, np.ones(len(steps)))
            guess = states[-1] + (shares / shares.sum()) @ (states[1:] - states[-1])
            if self._objective(guess, penalty) < self._objective(self._state, penalty):
                self._state[:] = guess

    def _active(self, penalty: NetPenalty, share: float) -> np.ndarray:
        """A mask of the columns that are in use, or whose last correlation was `share` of the penalty."""
        l1, _, positive = penalty
        return (self.coefficients != 0) | ((self.correlation if positive else np.abs(self.correlation)) >= share * l1)

    def _gap(self, penalty: NetPenalty) -> float:
        every = np.arange(len(self.correlation))
        _residual_epoch(self._columns, self._statistics, penalty, every, self._state, self.correlation, False)
        self.passes += 1
        return duality_gap(self.coefficients, self.correlation, self._squares(self._state), penalty)[0]

    def _descend(self, visited: np.ndarray, states: np.ndarray, penalty: NetPenalty) -> None:
        """An epoch for each of `states` but the first, which are left with the iterates."""
        starts, states[0] = self._columns.starts, self._state
        for state in states[1:]:
            checkpoint()
            _residual_epoch(self._columns, self._statistics, penalty, visited, self._state, self.correlation, True)
            state[:] = self._state
        self.passes += (len(states) - 1) * (starts[visited + 1] - starts[visited]).sum() / max(starts[-1], 1)

    def minimise(self, penalty: NetPenalty, largest_gap: float, epochs: int, passes: float) -> tuple[int, bool]:
        """The epochs made, within `passes` more work, and whether the objective came within `share` of its minimum.

        The duality gap proves that, but shrinks only as the root of what is left to gain. So once it is below
        `largest_gap`, it is enough that the last half of the epochs gained no more than `share`.
        """
        states, done = np.empty((_EPOCHS_PER_EXTRAPOLATION + 1, len(self._state))), 0
        share = self._share
        objectives, limit = [self._objective(self._state, penalty)], self.passes + passes
        if not (measured := self.passes):
            self._gap(penalty)
        while done < epochs and self.passes < limit:
            if done:
                self._extrapolate(states, penalty)
            is_visited, batch = self._active(penalty, _NEAR_SHARE), states[: 1 + epochs - done]
            self._descend(np.flatnonzero(is_visited), batch, penalty)
            done += len(batch) - 1
            objectives.append(objective := self._objective(self._state, penalty))
            gain = objectives[(len(objectives) - 1) // 2] - objective
            # With no penalty the gap says nothing, and only the end of progress does.
            is_slow, has_stopped = gain <= share * objective, gain <= share**3 * objective
            if has_stopped or self.passes >= measured + (1 if is_slow else _PASSES_PER_MEASURE):
                gap, measured = self._gap(penalty), self.passes
                is_settled = has_stopped or (is_slow and gap <= largest_gap)
                if gap <= share * objective or (is_settled and is_visited[self._active(penalty, 1)].all()):
                    return done, True
        return done, False


def working_set(support: np.ndarray, score: np.ndarray, l1: float, size_before: int) -> np.ndarray:
    """The columns `support` (a mask) and as many again with the largest `score`; more if the last set filled up."""
    used = int(support.sum())
    size = used + max(_LEAST_ADDED_COLUMNS, used * (3 if used > _CROWDED_SHARE * size_before > 0 else 1))
    # A somewhat larger set is cheaper than another round, if it takes every column whose correlation exceeds `l1`.
    wanted = int(((score > l1) | support).sum())
    if used and size < wanted < 1.5 * size:
        size = wanted
    if 2 * size > len(score):
        return np.arange(len(score))
    return np.sort(np.argpartition(np.where(support, -np.inf, -score), size)[:size])
