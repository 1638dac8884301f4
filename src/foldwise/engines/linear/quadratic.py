"""Minimise ½wᵀGw - bᵀw + l1·Σ|w| + ½·l2·Σw², given G.

Coordinate descent finds which coefficients are not 0. Whenever it has spent as much as a direct solve on those would
cost, that solve is made. So easy problems cost what coordinate descent does, and ill-conditioned ones end exactly.
"""

from typing import Any

import numpy as np

from foldwise.engines.linear.factor import Factor, append, empty_factor, remove, solve
from foldwise.engines.linear.products import add_multiple
from foldwise.runtime.kernels import as_input, kernel
from foldwise.runtime.memory import get, put
from foldwise.runtime.threads import checkpoint

# Added to the factor's diagonal, as a share of it, so that dependent columns can join. It only damps the step.
_DAMPING = 1e-11
_OPERATIONS_PER_CALL = 300_000_000


@kernel(inline=True)
def shrink(value: float, l1: float, positive: bool) -> float:
    return value - l1 if value > l1 else value + l1 if value < -l1 and not positive else 0.0


@kernel(inner=True)
def _move(gram: np.ndarray, column: int, value: float, coefficients: np.ndarray, slope: np.ndarray) -> None:
    add_multiple(slope, 0, get(coefficients, column) - value, gram, column * len(gram), len(gram))
    put(coefficients, column, value)


@kernel(inner=True)
def _match_support(gram: np.ndarray, l2: float, coefficients: np.ndarray, factor: Factor, marks: np.ndarray) -> None:
    marks[:] = 0.0
    for place in range(factor.size[0] - 1, -1, -1):
        marks[factor.members[place]] = 1.0
        if coefficients[factor.members[place]] == 0:
            remove(factor, place)
    for column in range(len(gram)):
        if coefficients[column] != 0 and not marks[column]:
            append(factor, gram, column, gram[column, column] * (1 + _DAMPING) + l2, 0.0)


@kernel(inner=True)
def _solve_support(gram: np.ndarray, penalty: Any, state: np.ndarray, factor: Factor) -> None:
    """Head for the optimum with these signs. A coefficient that reaches 0 on the way stays there."""
    (l1, l2, positive), members = penalty, factor.members
    coefficients, slope, penalised, goal, pull, step = state[0], state[1], state[2], state[3], state[4], state[5]
    _match_support(gram, l2, coefficients, factor, goal)
    for column in range(len(gram)):
        goal[column] = value = coefficients[column]
        pull[column] = slope[column] - l2 * value - np.copysign(l1 * penalised[column], value)
    while factor.size[0]:
        for place in range(factor.size[0]):
            step[place] = pull[members[place]]
        solve(factor, step)
        length, blocker = 1.0, -1
        for place in range(factor.size[0]):
            value, is_kinked = goal[members[place]], positive or l1 * penalised[members[place]] > 0
            if is_kinked and coefficients[members[place]] * (value + length * step[place]) < 0:
                length, blocker = max(-value / step[place], 0.0), place
        for place in range(factor.size[0]):
            goal[members[place]] += length * step[place]
            pull[members[place]] *= 1 - length
        if blocker < 0:
            break
        goal[members[blocker]] = 0.0
        remove(factor, blocker)
    for column in range(len(gram)):
        if goal[column] != coefficients[column]:
            _move(gram, column, goal[column], coefficients, slope)


@kernel
def _descend(gram: np.ndarray, penalty: Any, threshold: float, sweeps: int, state: np.ndarray, factor: Factor) -> Any:
    """The number of sweeps made, and whether the last gained less than `threshold` from every coefficient."""
    l1, l2, positive = penalty
    coefficients, slope, penalised, spent = state[0], state[1], state[2], state[6]
    columns, operations = len(gram), 0.0
    for sweep in range(1, sweeps + 1):
        largest, support = 0.0, 0
        for column in range(columns):
            own, old = get(gram, column * (columns + 1)), get(coefficients, column)
            new = shrink(get(slope, column) + own * old, l1 * get(penalised, column), positive)
            new = new / (own + l2) if own > 0 else 0.0
            support += new != 0
            gain = (own + l2) * (new - old) ** 2
            if gain > 0.01 * threshold or (new == 0) != (old == 0):
                largest = max(largest, gain)
                _move(gram, column, new, coefficients, slope)
        if largest <= threshold:
            return sweep, True
        sweep_cost, size = support * (columns + 40.0), float(factor.size[0])
        spent[0] += sweep_cost
        operations += sweep_cost
        solve_cost = abs(float(support) ** 3 - size**3) / 6 + abs(support - size) * support * 20
        if spent[0] >= solve_cost / 2:
            _solve_support(gram, penalty, state, factor)
            spent[0] = 0.0
        if operations > _OPERATIONS_PER_CALL:
            return sweep, False
    return sweeps, False


class Quadratic:
    """One problem under any number of penalties, each solved from the solution of the last."""

    def __init__(self, gram: np.ndarray, start: np.ndarray, slope: np.ndarray, penalised: Any = 1.0) -> None:
        """`slope` is b - G·start; `penalised` is 1 where l1 applies and 0 elsewhere."""
        self._gram, self._factor, self._l2 = as_input(gram, np.float64), empty_factor(len(gram)), 0.0
        self._state = np.zeros((7, max(len(gram), 1)))
        self.coefficients, self.slope = self._state[:2, : len(gram)]
        self.coefficients[:], self.slope[:], self._state[2] = start, slope, penalised

    def minimise(self, l1: float, l2: float, positive: bool, threshold: float, sweeps: int) -> tuple[int, bool]:
        """The number of sweeps made, and whether they converged."""
        if l2 != self._l2:
            self._factor.size[0], self._l2, self._state[6, 0] = 0, l2, 0
        done, converged, penalty = 0, False, (float(l1), float(l2), bool(positive))
        while done < sweeps and not converged:
            checkpoint()
            made, converged = _descend(self._gram, penalty, threshold, int(sweeps - done), self._state, self._factor)
            done += made
        return done, converged
