"""A quasi-Newton solver that computes only as much of the Hessian as saves time.

It starts from the Hessian's diagonal, which is free. When progress is so slow that a Hessian would cost less than the
steps still needed, it takes one from a sample of the rows, and larger samples if that recurs. Well-conditioned
problems thus end in a few passes over X, and ill-conditioned ones end by Newton's method. With several classes there
is a stage between the two: the Hessian's blocks within each class.
"""

import math

import numpy as np

from foldwise.engines.linear.cholesky import cholesky
from foldwise.engines.linear.design import Precision
from foldwise.engines.linear.logistic.directions import LBFGS, OWLQN, ProximalNewton, Solve, by_blocks, scaling
from foldwise.engines.linear.logistic.objective import Iterate, LogisticObjective
from foldwise.engines.linear.problem import Penalty
from foldwise.runtime.threads import checkpoint

MOST_HESSIAN_PARAMETERS = 2500
_PYTHON_COST = 60_000
_ROWS_PER_PARAMETER = 24
_LEAST_SAMPLE = 1024
_BLOCK_ROWS_PER_PARAMETER = 12
# The share of the diagonal that blocks gain, for the rare columns that their samples miss.
_BLOCK_DAMPING = 1e-3
_MOST_STEPS_PER_ITERATION = 30
SUFFICIENT_DECREASE = 1e-4
TRIALS = 30
_DIAGONAL_SAFETY, HESSIAN_SAFETY = 10_000, 30
# The share of the loss that is noise from its `exp` and `log`.
LOSS_NOISE = 1e-11
# By precision: the share of its diagonal that is added to a Hessian, to outweigh rounding.
_DAMPING: dict[Precision, float] = {np.float32: 1e-6, np.float64: 1e-12}
_LEAST_SINGLE_PIVOT = 3e-3
_MOST_SINGLE_HESSIANS = 8
# A far row's curvature hides what the other rows have to gain, so above this `outlier_ratio` a fit is finer.
_USUAL_OUTLIER_RATIO, _FINEST_ACCURACY = 100, 1e-12


class QuasiNewton:
    """Minimises under one penalty after another, and keeps its estimate of the Hessian between them."""

    def __init__(self, objective: LogisticObjective, start: Iterate, is_hard: bool = False) -> None:
        """`is_hard` says that a problem like this one needed a Hessian."""
        self.objective, self.point, self.is_hard = objective, start, is_hard
        self._outlier_ratio = objective.outlier_ratio(start.gradient)
        self._hessian: np.ndarray | None = None
        self._sample = max(_ROWS_PER_PARAMETER * objective.size, _LEAST_SAMPLE)
        self._precision: Precision = np.float32
        self._hessians = self._age = 0  # the age counts steps since the last Hessian
        self._blocks: np.ndarray | None = None
        self._block_sample, self._blocks_from = max(_BLOCK_ROWS_PER_PARAMETER * objective.shape[1], _LEAST_SAMPLE), 0
        self._step_cost = objective.evaluate.cost + _PYTHON_COST + 20 * objective.size

    def _hessian_cost(self) -> float:
        size = self.objective.size
        if size > MOST_HESSIAN_PARAMETERS:
            return np.inf
        products = self.objective.hessian_cost(self._sample, self.objective.outputs, self._precision)
        return products + size**2 * (8 + size / 100) + _PYTHON_COST

    def _blocks_cost(self) -> float:
        outputs, width = self.objective.shape
        if outputs == 1 or self._penalty.l1 or outputs * width**2 > MOST_HESSIAN_PARAMETERS**2:
            return np.inf
        products = self.objective.hessian_cost(self._block_sample, 1, np.float64)
        return outputs * (products + width**2 * (20 + width / 20) + 2 * _PYTHON_COST)

    def _take_hessian(self) -> None:
        self._hessians, self._age = self._hessians + 1, 0
        if self._hessians > _MOST_SINGLE_HESSIANS:
            self._precision = np.float64
        self._hessian = self.objective.hessian(self._sample, self._precision)
        self._sample = min(2 * self._sample, self.objective.rows)
        self._direct_by_hessian()

    def _direct_by_hessian(self) -> None:
        assert self._hessian is not None
        objective, hessian, (l1, l2) = self.objective, self._hessian.copy(), self._penalty
        diagonal = hessian.diagonal() * (1 + _DAMPING[self._precision]) + l2 * objective.penalised
        np.fill_diagonal(hessian, np.where(diagonal > 0, diagonal, 1.0))
        if objective.outputs > 1:
            # Moving every class alike changes no probability. Where no L1 penalty favours that, curvature forbids it.
            blocks = hessian.reshape(*objective.shape, *objective.shape)
            positions = np.arange(objective.columns if l1 else 0, objective.shape[1])
            typical = diagonal.reshape(objective.shape).mean(axis=0) / objective.outputs
            blocks[:, positions, :, positions] += typical[positions, None, None]
        if l1:
            self._model: LBFGS | ProximalNewton = ProximalNewton(hessian, self._penalty, objective.penalised)
            return
        factor = cholesky(hessian)
        if self._precision is np.float32 and (factor is None or factor.upper.diagonal().min() < _LEAST_SINGLE_PIVOT):
            self._precision = np.float64
            self._take_hessian()
            return
        factor = factor or cholesky(hessian, 1e-8 * hessian.diagonal())
        self._model = LBFGS(objective.size, factor.solve if factor else self._diagonal_solve())

    def _diagonal_solve(self) -> Solve:
        data = self.objective.diagonal()
        return scaling((data > 0) / (data + self._l2_weights + 1e-300))

    def _block_solve(self, blocks: np.ndarray) -> Solve:
        return by_blocks(blocks, _BLOCK_DAMPING * self.objective.diagonal() + self._l2_weights)

    def _renew_guess(self, decrements: list[float], goal: float) -> None:
        """Renew L-BFGS's initial inverse Hessian, while there is no whole Hessian."""
        assert isinstance(self._model, LBFGS)
        if self._is_worth_renewing(self._blocks_cost(), self._age - self._blocks_from, decrements, goal):
            self._blocks, self._blocks_from = self.objective.blocks(self._block_sample), self._age
            self._model.solve = self._block_solve(self._blocks)
        elif self._blocks is None or self._penalty.l1:
            self._model.solve = self._diagonal_solve()

    def _begin(self, penalty: Penalty) -> None:
        self._penalty = penalty
        self._l1_weights, self._l2_weights = (strength * self.objective.penalised for strength in penalty)
        self.point = self.point._replace(parameters=self._sum_to_zero(self.point.parameters))
        self._value = self._value_at(self.point)
        if self._hessian is not None:
            self._direct_by_hessian()
        elif self._hessian_cost() < (8 if self.is_hard else 1.5) * self._step_cost:
            self._take_hessian()
        elif penalty.l1:
            self._model = OWLQN(self._diagonal_solve(), self._l1_weights)
        else:
            solve = self._diagonal_solve() if self._blocks is None else self._block_solve(self._blocks)
            self._model = LBFGS(self.objective.size, solve)

    def _value_at(self, point: Iterate) -> float:
        value = point.loss + (self._l2_weights * point.parameters) @ point.parameters / 2
        return value + self._l1_weights @ np.abs(point.parameters) if self._penalty.l1 else value

    def _line_search(self, step: np.ndarray, decrement: float) -> bool:
        """Backtrack along `step` until Armijo's condition holds. False if it never does."""
        before, length = self.point, min(1.0, 4 * self._value / decrement)
        for _ in range(TRIALS):
            checkpoint()
            point = self.objective.at(self._model.advance(before.parameters, step * length))
            value = self._value_at(point)
            if value <= self._value * (1 + LOSS_NOISE) - SUFFICIENT_DECREASE * length * decrement:
                moved = point.parameters - before.parameters
                self._model.update(moved, point.gradient - before.gradient + self._l2_weights * moved)
                self.point, self._value, self._age = point, value, self._age + 1
                return True
            parabola = decrement * length / (2 * (value - self._value + decrement * length))
            length *= min(parabola, 0.5) if parabola > 0.1 else 0.1
        self.point = self.objective.at(before.parameters)
        return False

    def _direction(self) -> tuple[np.ndarray, float]:
        parameters, _, gradient = self.point
        step, decrement = self._model.direction(parameters, gradient + self._l2_weights * parameters)
        return self._sum_to_zero(step), decrement

    def _sum_to_zero(self, parameters: np.ndarray) -> np.ndarray:
        """Without an L1 penalty, each column's coefficients are best when they sum to 0 over the classes."""
        if self.objective.outputs == 1 or self._penalty.l1:
            return parameters
        table = parameters.reshape(self.objective.shape)
        return (table - table.sum(axis=0) / len(table)).reshape(-1)

    def _is_worth_renewing(self, cost: float, age: int, decrements: list[float], goal: float) -> bool:
        """Whether to renew curvature that is `age` steps old. `decrements` are those since the last Hessian."""
        price, recent = cost / self._step_cost, decrements[-4:]
        if len(decrements) < 2 or age < price / 3:
            return False
        rate = math.log(recent[0] / recent[-1]) / (len(recent) - 1)
        return math.log(decrements[-1] / goal) > rate * (price + 2)

    def _safety_factor(self, steps: int) -> float:
        """By how much the model may understate what is left to gain: more if untested, or if progress is slow."""
        if self._hessian is not None and not self._age:
            return 1
        if steps < 2:
            return _DIAGONAL_SAFETY if self._hessian is None else HESSIAN_SAFETY
        # The square of the steps taken is of the order of the condition number that the model leaves.
        return max(1, min(self._age, steps) ** 2 / (8 if isinstance(self._model, OWLQN) else 32))

    def minimise(
        self, penalty: Penalty, accuracy: float, iterations: int, floor: float
    ) -> tuple[np.ndarray, int, bool]:
        """Until the objective is within a share `accuracy` of its minimum, or below `floor`.

        Gives the parameters, the number of iterations, and whether it got there. An iteration is a run of steps with
        one estimate of the curvature.
        """
        self._begin(penalty)
        steps, decrements = 0, []
        if self._outlier_ratio > _USUAL_OUTLIER_RATIO:
            accuracy = min(accuracy, max(accuracy * _USUAL_OUTLIER_RATIO / self._outlier_ratio, _FINEST_ACCURACY))
        for iteration in range(1, iterations + 1):
            for _ in range(min(2 * iteration - 1, _MOST_STEPS_PER_ITERATION)):
                (step, decrement), goal = self._direction(), 2 * accuracy * self._value
                if self._value < floor:
                    return self.point.parameters, iteration, True
                if decrement < -goal - LOSS_NOISE * self._value:  # uphill: rounding has spoilt the model
                    return self.point.parameters, iteration, False
                if decrement * self._safety_factor(steps) <= goal or decrement <= 1e-24 * self._value:
                    return self._model.advance(self.point.parameters, step), iteration, True
                decrements.append(decrement)
                if self._is_worth_renewing(self._hessian_cost(), self._age, decrements, goal):
                    self.is_hard = True
                    self._take_hessian()
                    decrements.clear()
                    break
                if not self._line_search(step, decrement):
                    return self.point.parameters, iteration, decrement <= 1e3 * LOSS_NOISE * self._value
                steps += 1
            if self._hessian is None:
                self._renew_guess(decrements, goal)
        return self.point.parameters, iterations, False
