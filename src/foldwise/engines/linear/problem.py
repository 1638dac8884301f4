"""What the solvers take and give. Each minimises Σ weight·loss + l1·‖w‖₁ + l2·‖w‖²/2, with a free intercept."""

from typing import NamedTuple, Self

import numpy as np

from foldwise.annotations import SparseMatrix
from foldwise.engines.linear.basis import ColumnBasis
from foldwise.engines.linear.design import Design
from foldwise.engines.linear.losses import BINARY, SOFTMAX, LinearLoss


class LinearFit(NamedTuple):
    """The last four fields are filled only by the solvers that they name."""

    coefficients: np.ndarray  # (outputs, columns)
    intercepts: np.ndarray  # (outputs,)
    iterations: int | np.ndarray = 1  # an array if each output was solved apart
    converged: bool = True
    duality_gaps: float | np.ndarray = 0.0  # coordinate descent: for each output, in units of the mean loss
    is_separable: bool = False  # unpenalised logistic regression: there is no finite optimum
    basis: ColumnBasis | None = None  # the same: of the Hessian, whose intercepts apply at `means`
    means: np.ndarray | None = None

    def scores(self, features: np.ndarray | SparseMatrix) -> np.ndarray:
        return features @ self.coefficients.T + self.intercepts


def fit_through_means(means: np.ndarray, coefficients: np.ndarray, biases: float | np.ndarray = 0.0) -> LinearFit:
    """From (columns, outputs) coefficients, and the means of the columns and then of the targets."""
    columns = len(coefficients)
    return LinearFit(coefficients.T, means[columns:] - means[:columns] @ coefficients - biases)


class SolverOptions(NamedTuple):
    tolerance: float = 1e-4
    max_iter: int = 1000  # epochs of coordinate descent, or iterations of logistic regression
    positive: bool = False  # for least squares only
    cg_tolerance: float = 1e-6  # for least squares by conjugate gradients
    cg_max_iter: int | None = None


class RegressionProblem(NamedTuple):
    """The loss is half the squared error. Every weight is positive."""

    design: Design
    targets: np.ndarray  # (rows, outputs), float64
    weight: np.ndarray | None
    fit_intercept: bool

    @property
    def total_weight(self) -> float:
        return self.design.shape[0] if self.weight is None else float(self.weight.sum())

    def take_rows(self, rows: np.ndarray) -> Self:
        weight = None if self.weight is None else self.weight[rows]
        return self._replace(design=self.design.take_rows(rows), targets=self.targets[rows], weight=weight)

    def outputs(self) -> list[Self]:
        return [self._replace(targets=target[:, None]) for target in self.targets.T]

    def target_means(self) -> np.ndarray:
        sums = self.targets.sum(axis=0) if self.weight is None else self.weight @ self.targets
        return self.fit_intercept * sums / self.total_weight


def unlabelled(design: Design, weight: np.ndarray | None, fit_intercept: bool) -> RegressionProblem:
    """With no targets, for what depends on X alone."""
    return RegressionProblem(design, np.empty((design.shape[0], 0)), weight, fit_intercept)


class LogisticProblem(NamedTuple):
    """The loss is the log loss. Every weight is positive."""

    design: Design
    codes: np.ndarray
    classes: int
    weight: np.ndarray | None
    fit_intercept: bool

    @property
    def loss(self) -> int:
        return BINARY if self.classes == 2 else SOFTMAX

    @property
    def outputs(self) -> int:
        return 1 if self.classes == 2 else self.classes

    def take_rows(self, rows: np.ndarray) -> Self:
        weight = None if self.weight is None else self.weight[rows]
        return self._replace(design=self.design.take_rows(rows), codes=self.codes[rows], weight=weight)

    def mean_loss(self, solution: LinearFit) -> float:
        evaluate = LinearLoss(self.design, self.loss, self.codes, self.weight, self.outputs, 1)
        return evaluate(*solution[:2])[0] / (len(self.codes) if self.weight is None else self.weight.sum())


class Penalty(NamedTuple):
    l1: float
    l2: float


type LinearProblem = RegressionProblem | LogisticProblem
