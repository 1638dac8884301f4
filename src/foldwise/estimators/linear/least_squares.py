"""Least squares and ridge."""

import warnings
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from scipy.linalg import LinAlgWarning
from sklearn.base import MultiOutputMixin, clone

from foldwise.engines.linear.elastic_net import Settings, elastic_net_path
from foldwise.engines.linear.inference import ordinary_errors
from foldwise.engines.linear.least_squares import LeastSquares, Ordinary
from foldwise.engines.linear.moments import Problem
from foldwise.errors import InputError
from foldwise.estimators.linear.base import AMOUNT, CONSTRAINTS, COUNT, LinearRegressor, read_strengths, weighed
from foldwise.models.linear import Solution
from foldwise.sklearn_private import StrOptions

_CONSTRAINTS = CONSTRAINTS | {"copy_X": ["boolean"], "positive": ["boolean"]}
_POSITIVE_SWEEPS = 10_000
_NAMED_COLUMNS = 10


def _positive(problem: Problem, ridge: float, tolerance: float, sweeps: int | None, threads: int) -> Solution:
    penalty, settings = (
        np.array([[0, ridge / problem.total_weight]]),
        Settings(True, tolerance, sweeps or _POSITIVE_SWEEPS),
    )
    paths = [elastic_net_path(part, penalty, settings, threads) for part in problem.outputs()]
    return Solution(
        np.vstack([path.full(problem.design.shape[1]) for path in paths]),
        np.concatenate([path.intercepts for path in paths]),
        max(path.sweeps[0] for path in paths),
        all(path.converged[0] for path in paths),
    )


class LinearRegression(MultiOutputMixin, LinearRegressor):
    """Least squares. If columns depend on each other, it warns, and gives the coefficients of least norm.

    Beyond scikit-learn's attributes there are `dependent_columns_` (names), `vif_`, and standard errors and
    intervals in `coefficient_table()`. `tol` applies to the iterative solver for large sparse X.
    """

    _parameter_constraints: ClassVar = _CONSTRAINTS

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        tol: float = 1e-6,
        n_jobs: int | None = None,
        positive: bool = False,
    ) -> None:
        self._keep(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        self._validate_params()
        problem = weighed(self._read(X, y, sample_weight))
        if self.positive:
            self._fit = Ordinary(_positive(problem, 0.0, self.tol, None, self._threads))
        else:
            self._fit = LeastSquares(problem, self._threads, self.tol).ordinary()
        self._sample = len(problem.targets), problem.total_weight, problem.centred
        self._keep_solution(self._fit.solution)
        kept, columns = self._fit.kept, self.n_features_in_
        if kept is not None and len(kept) < min(columns, len(problem.targets) - problem.centred):
            names = self.dependent_columns_
            listed = ", ".join(names[:_NAMED_COLUMNS]) + ", …" * (len(names) > _NAMED_COLUMNS)
            warnings.warn(
                f"X has rank {len(kept)} and {columns} columns. These are constant or depend on earlier ones: "
                f"{listed}. The coefficients are those of least norm.",
                LinAlgWarning,
                stacklevel=3,
            )
        return self

    @property
    def _kept(self) -> np.ndarray:
        if not self.__sklearn_is_fitted__() or self._fit.kept is None:
            raise AttributeError("Only a direct fit finds the rank: not one that is positive, or large and sparse.")
        return self._fit.kept

    @property
    def rank_(self) -> int:
        return len(self._kept)

    @property
    def dependent_columns_(self) -> list[str]:
        """The columns that are constant, or combinations of those before them."""
        kept = set(self._kept.tolist())
        return [name for column, name in enumerate(self._names()) if column not in kept]

    @property
    def singular_(self) -> np.ndarray:
        rank, basis = self.rank_, self._fit.basis
        if basis is None:
            values = np.sqrt(np.linalg.eigvalsh(self._fit.row_products)[::-1][:rank].clip(0))  # type: ignore[arg-type]
        else:
            values = np.linalg.svd(basis.upper @ basis.spanning(), compute_uv=False)
        return np.pad(values, (0, min(self._sample[0], self.n_features_in_) - rank))

    @property
    def vif_(self) -> np.ndarray:
        """Variance inflation factors; infinite for columns that depend on each other."""
        basis = self._kept is not None and self._fit.basis
        return basis.variance_inflation() if basis else np.full(self.n_features_in_, np.inf)

    def _uncertainty(self) -> tuple[np.ndarray, float] | None:
        return ordinary_errors(self._fit, *self._sample)


class Ridge(MultiOutputMixin, LinearRegressor):
    """Least squares plus `alpha`·‖w‖². `max_iter` and `tol` apply to large sparse X and to `positive`."""

    _parameter_constraints: ClassVar = _CONSTRAINTS | {
        "alpha": [AMOUNT, np.ndarray],
        "max_iter": [COUNT, None],
        "solver": [StrOptions({"auto", "svd", "cholesky", "lsqr", "sparse_cg", "sag", "saga", "lbfgs"})],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-4,
        solver: str = "auto",
        positive: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    def _shareable(self, only_predicts: bool) -> tuple[str, ...]:
        return ("alpha",) if isinstance(self.alpha, Real) else ()

    def _solve(self, problem: Problem, alphas: np.ndarray) -> list[Solution]:
        if self.positive:
            return [_positive(problem, alpha, self.tol, self.max_iter, self._threads) for alpha in alphas]
        return LeastSquares(problem, self._threads, self.tol, self.max_iter).ridges(alphas.tolist())

    def _keep_solution(self, solution: Solution) -> None:
        super()._keep_solution(solution)
        self.coef_ = self.coef_[0] if self.coef_.shape[:-1] == (1,) else self.coef_
        self.n_iter_ = np.full(len(solution.intercepts), solution.iterations)
        self.solver_ = "lbfgs" if self.positive else "sparse_cg" if solution.iterations > 1 else "cholesky"

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        self._validate_params()
        problem, alphas = weighed(self._read(X, y, sample_weight)), read_strengths(self.alpha, "alpha")
        if len(alphas) not in (1, outputs := problem.targets.shape[1]):
            raise InputError(f"alpha has {len(alphas)} values and y has {outputs} columns. Give one, or one for each.")
        solution, *others = self._solve(problem, alphas)
        for output, other in enumerate(others, 1):
            solution.coefficients[output], solution.intercepts[output] = (part[output] for part in other[:2])
            solution = solution._replace(converged=solution.converged and other.converged)
        self._keep_solution(solution)
        return self

    def fit_path(self, X: Any, y: Any, alphas: Any, sample_weight: Any = None) -> list[Self]:
        """A fitted copy for each of `alphas`, from one pass over X."""
        self._validate_params()
        reader, alphas = clone(self), read_strengths(alphas, "alphas")
        solutions = reader._solve(weighed(reader._read(X, y, sample_weight)), alphas)
        copies = reader._copies("alpha", alphas.tolist())
        for fitted, solution in zip(copies, solutions, strict=True):
            fitted._keep_solution(solution)
        return copies
