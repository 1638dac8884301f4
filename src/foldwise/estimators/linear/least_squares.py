"""Least squares and ridge."""

from numbers import Real
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import LinAlgWarning
from sklearn.base import MultiOutputMixin, clone

from foldwise.annotations import MatrixLike
from foldwise.engines.linear.fitting import LinearSettings, fit_many
from foldwise.engines.linear.least_squares import LeastSquares, OrdinaryFit
from foldwise.engines.linear.problem import LinearFit, SolverOptions
from foldwise.errors import InputError
from foldwise.estimators.base import AMOUNT, COUNT
from foldwise.estimators.linear.base import (
    CONSTRAINTS,
    LinearRegressor,
    PenalisedLinear,
    read_strengths,
    warn,
)
from foldwise.sklearn_private import StrOptions

_CONSTRAINTS = CONSTRAINTS | {"copy_X": ["boolean"], "positive": ["boolean"]}
_POSITIVE_EPOCHS = 10_000
_NAMED_COLUMNS = 10


class LinearRegression(MultiOutputMixin, LinearRegressor):
    """Ordinary least squares. If columns depend on each other, it warns, and gives the coefficients of least norm.

    `coefficient_table()` has the standard errors and intervals. A fit that is `positive`, or large and sparse, has none
    of those, and none of the attributes from `rank_` to `vif_`.

    Args:
        fit_intercept: Whether to fit an intercept, which is never penalised.
        copy_X: Accepted and ignored: X is never changed.
        tol: The tolerance of the iterative solvers, which serve large sparse X and `positive`.
        n_jobs: The number of threads; by default, all the cores. It does not change the result.
        positive: Whether to keep every coefficient at 0 or above.

    Attributes:
        coef_: The (columns,) coefficients, or (targets, columns) for several targets.
        intercept_: The intercept, or one for each target.
        rank_: The rank of X, centred if there is an intercept.
        singular_: The singular values of the same matrix.
        dependent_columns_: The names of the columns that are constant, or combinations of earlier ones.
        vif_: The variance inflation factor of each column.
        n_features_in_: The number of columns.
        feature_names_in_: The names of the columns, if X had names.

    Examples:
        >>> import foldwise as fw
        >>> X, y = [[0, 1], [1, 0], [2, 1], [3, 0], [4, 1], [5, 0]], [1, 3, 5, 7, 9, 11]
        >>> model = fw.LinearRegression().fit(X, y)
        >>> model.predict([[10, 0]]).round(6).tolist(), model.rank_
        ([21.0], 2)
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

    def fit(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model, and warn if columns depend on each other.

        Args:
            X: An array, a data frame or a sparse matrix of numbers, with a row for each sample.
            y: The target of each row, or a column for each of several targets.
            sample_weight: A weight from 0 up for each row.
        """
        self._validate_params()
        problem = self._read_problem(X, y, sample_weight)
        if self.positive:
            options = SolverOptions(self.tol, _POSITIVE_EPOCHS, positive=True)
            self._fit = OrdinaryFit(fit_many(problem, [LinearSettings(0.0)], options, self._threads)[0])
        else:
            self._fit = LeastSquares(problem, self._threads, self.tol).ordinary()
        self._sample = len(problem.targets), problem.total_weight, problem.fit_intercept
        self._keep_fit(self._fit.solution)
        kept, columns = self._fit.kept, self.n_features_in_
        if kept is not None and len(kept) < min(columns, len(problem.targets) - problem.fit_intercept):
            names = self.dependent_columns_
            listed = ", ".join(names[:_NAMED_COLUMNS]) + ", …" * (len(names) > _NAMED_COLUMNS)
            warn(
                f"X has rank {len(kept)} and {columns} columns. These are constant or depend on earlier ones: "
                f"{listed}. The coefficients are those of least norm.",
                LinAlgWarning,
            )
        return self

    @property
    def _kept(self) -> np.ndarray:
        if not self.__sklearn_is_fitted__() or self._fit.kept is None:
            raise AttributeError("Only a direct fit finds the rank: not one that is positive, or large and sparse.")
        return self._fit.kept

    @property
    def rank_(self) -> int:
        """The rank of X, centred if there is an intercept."""
        return len(self._kept)

    @property
    def dependent_columns_(self) -> list[str]:
        """The columns that are constant, or combinations of those before them."""
        kept = set(self._kept.tolist())
        return [name for column, name in enumerate(self._names()) if column not in kept]

    @property
    def singular_(self) -> np.ndarray:
        """The singular values of X, centred if there is an intercept."""
        rank, basis, row_products = self.rank_, self._fit.basis, self._fit.row_products
        if basis is None:
            assert row_products is not None
            values = np.sqrt(np.linalg.eigvalsh(row_products)[::-1][:rank].clip(0))
        else:
            values = np.linalg.svd(basis.upper @ basis.spanning(), compute_uv=False)
        return np.pad(values, (0, min(self._sample[0], self.n_features_in_) - rank))

    @property
    def vif_(self) -> np.ndarray:
        """Variance inflation factors; infinite for columns that depend on each other."""
        basis = self._kept is not None and self._fit.basis
        return basis.variance_inflation() if basis else np.full(self.n_features_in_, np.inf)

    def _uncertainty(self) -> tuple[np.ndarray, float] | None:
        return self._fit.standard_errors(*self._sample)


class Ridge(MultiOutputMixin, LinearRegressor, PenalisedLinear):
    """Ridge regression: minimises the sum of squared errors plus `alpha`·‖w‖².

    Args:
        alpha: The strength of the penalty, from 0 up, or an array with one for each target.
        fit_intercept: Whether to fit an intercept, which is never penalised.
        copy_X: Accepted and ignored: X is never changed.
        max_iter: The most steps of the iterative solvers, which serve large X and `positive`. None sets it by the size.
        tol: The tolerance of those solvers.
        solver: Any of scikit-learn's names. Accepted and ignored: the method follows the shape and condition of X.
        positive: Whether to keep every coefficient at 0 or above.
        random_state: Accepted and ignored: the fit is deterministic.
        n_jobs: The number of threads; by default, all the cores. It does not change the result.

    Attributes:
        coef_: The (columns,) coefficients, or (targets, columns) for several targets.
        intercept_: The intercept, or one for each target.
        n_iter_: The steps taken, for each target; 1 for a direct solve.
        solver_: scikit-learn's name for the kind of method that was used: "cholesky", "sparse_cg", or "lbfgs" if
            `positive`.
        n_features_in_: The number of columns.
        feature_names_in_: The names of the columns, if X had names.

    Examples:
        >>> import foldwise as fw
        >>> X, y = [[0, 1], [1, 0], [2, 1], [3, 0], [4, 1], [5, 0]], [1, 3, 5, 7, 9, 11]
        >>> fw.Ridge(alpha=1.0).fit(X, y).coef_.round(2).tolist()
        [1.89, -0.07]
    """

    _parameter_constraints: ClassVar = _CONSTRAINTS | {
        "alpha": [AMOUNT, np.ndarray],
        "max_iter": [COUNT, None],
        "solver": [StrOptions({"auto", "svd", "cholesky", "lsqr", "sparse_cg", "sag", "saga", "lbfgs"})],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        alpha: ArrayLike = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-4,
        solver: str = "auto",
        positive: bool = False,
        random_state: int | np.random.RandomState | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    def _shareable(self, only_predicts: bool) -> tuple[str, ...]:
        # With `positive` the solver iterates, and a fit that is cut short depends on where it starts.
        return ("alpha",) if isinstance(self.alpha, Real) and not self.positive else ()

    @property
    def _settings(self) -> LinearSettings:
        return LinearSettings(float(self.alpha))

    @property
    def _options(self) -> SolverOptions:
        return SolverOptions(self.tol, self.max_iter or _POSITIVE_EPOCHS, self.positive, self.tol, self.max_iter)

    def _keep_fit(self, fit: LinearFit) -> None:
        super()._keep_fit(fit)
        self.coef_ = self.coef_[0] if self.coef_.shape[:-1] == (1,) else self.coef_
        self.n_iter_ = np.full(len(fit.intercepts), fit.iterations)
        self.solver_ = "lbfgs" if self.positive else "sparse_cg" if fit.iterations > 1 else "cholesky"

    def fit(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model.

        Args:
            X: An array, a data frame or a sparse matrix of numbers, with a row for each sample.
            y: The target of each row, or a column for each of several targets.
            sample_weight: A weight from 0 up for each row.
        """
        self._validate_params()
        problem, alphas = self._read_problem(X, y, sample_weight), read_strengths(self.alpha, "alpha")
        if len(alphas) not in (1, outputs := problem.targets.shape[1]):
            raise InputError(f"alpha has {len(alphas)} values and y has {outputs} columns. Give one, or one for each.")
        fit, *others = fit_many(problem, list(map(LinearSettings, alphas.tolist())), self._options, self._threads)
        for output, other in enumerate(others, 1):
            fit.coefficients[output], fit.intercepts[output] = other.coefficients[output], other.intercepts[output]
            fit = fit._replace(converged=fit.converged and other.converged)
        self._keep_fit(fit)
        return self

    def fit_path(
        self, X: MatrixLike, y: ArrayLike, alphas: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> list[Self]:
        """A fitted copy for each of `alphas`, from one pass over X.

        Args:
            X: An array, a data frame or a sparse matrix of numbers, with a row for each sample.
            y: The target of each row, or a column for each of several targets.
            alphas: The strengths of the penalty, from 0 up, in any order.
            sample_weight: A weight from 0 up for each row.
        """
        self._validate_params()
        reader, changes = clone(self), [{"alpha": alpha} for alpha in read_strengths(alphas, "alphas").tolist()]
        return reader._fit_copies(changes, reader._read_problem(X, y, sample_weight))
