"""The lasso and the elastic net: single fits, paths, and cross-validated paths."""

from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike
from sklearn.base import MultiOutputMixin, clone

from foldwise.annotations import MatrixLike, SparseMatrix
from foldwise.engines.linear.cross_validation import CrossValidatedPath
from foldwise.engines.linear.elastic_net import alpha_grid, fits_along, largest_l1
from foldwise.engines.linear.fitting import LinearSettings, fit_many
from foldwise.engines.linear.problem import LinearFit, RegressionProblem, SolverOptions
from foldwise.errors import InputError
from foldwise.estimators.base import AMOUNT, COUNT, SHARE
from foldwise.estimators.linear.base import (
    CONSTRAINTS,
    LinearRegressor,
    PenalisedLinear,
    drop_unweighted,
    read_folds,
    read_strengths,
)
from foldwise.sklearn_private import Interval, StrOptions

_AMPLE_EPOCHS = 1000
_CONSTRAINTS = CONSTRAINTS | {
    "copy_X": ["boolean"],
    "positive": ["boolean"],
    "precompute": ["boolean", "array-like", StrOptions({"auto"})],
    "max_iter": [COUNT],
    "random_state": ["random_state"],
    "selection": [StrOptions({"cyclic", "random"})],
}
_FIT_CONSTRAINTS = _CONSTRAINTS | {"alpha": [AMOUNT], "warm_start": ["boolean"]}
_VALIDATED_CONSTRAINTS = _CONSTRAINTS | {
    "eps": [Interval(Real, 0, 1, closed="right")],
    "alphas": [COUNT, "array-like"],
    "cv": ["cv_object"],
    "verbose": ["verbose"],
}


def _alphas(alphas: ArrayLike, l1_ratio: float, eps: float, largest: Callable[[], float]) -> np.ndarray:
    """Those given, or that many from `largest()`, the l1 that leaves no coefficient."""
    if not isinstance(alphas, Integral):
        return read_strengths(alphas, "alphas")
    if not l1_ratio or int(alphas) < 1 or not 0 < eps <= 1:
        raise InputError("A grid needs l1_ratio above 0, at least one alpha, and eps in (0, 1]. Or list the alphas.")
    return alpha_grid(largest(), l1_ratio, int(alphas), eps)


def enet_path(
    X: MatrixLike,
    y: ArrayLike,
    *,
    l1_ratio: float = 0.5,
    eps: float = 1e-3,
    alphas: ArrayLike = 100,
    positive: bool = False,
    tol: float = 1e-4,
    max_iter: int = 1000,
    return_n_iter: bool = False,
    precompute: bool | str | ArrayLike = "auto",
    Xy: ArrayLike | None = None,
    copy_X: bool = True,
    coef_init: ArrayLike | None = None,
    verbose: bool = False,
    check_input: bool = True,
    n_jobs: int | None = None,
) -> tuple[np.ndarray | list[int], ...]:
    """The elastic net's coefficients along a path of penalties, with no intercept.

    Args:
        X: An array, a data frame or a sparse matrix of numbers, with a row for each sample.
        y: The target of each row.
        l1_ratio: The share of the penalty that is L1, from 0 (ridge) to 1 (lasso).
        eps: The least alpha of an automatic grid, as a share of the largest.
        alphas: A list of strengths, or how many to take on a log scale, from the least that leaves no coefficient down.
        positive: Whether to keep every coefficient at 0 or above.
        tol: The duality gap that counts as converged, as a share of the variance of y. The solver usually goes well
            past it.
        max_iter: The most epochs of coordinate descent for each penalty.
        return_n_iter: Whether to return the epochs too.
        precompute: Accepted and ignored: the solver decides whether a Gram matrix pays.
        Xy: Accepted and ignored.
        copy_X: Accepted and ignored: X is never changed.
        coef_init: Accepted and ignored.
        verbose: Accepted and ignored.
        check_input: Accepted and ignored: the input is always checked.
        n_jobs: The number of threads; by default, all the cores. It does not change the result.

    Returns:
        The alphas from the largest down, the (columns, alphas) coefficients, the duality gaps and, with
        `return_n_iter`, the epochs.

    Examples:
        >>> import foldwise as fw
        >>> X, y = [[0, 1], [1, 0], [2, 1], [3, 0], [4, 1], [5, 0]], [1, 3, 5, 7, 9, 11]
        >>> alphas, coefficients, gaps = fw.enet_path(X, y, alphas=[0.1, 10])
        >>> alphas.tolist(), coefficients.shape
        ([10.0, 0.1], (2, 2))
    """
    if np.ndim(y) != 1:
        raise InputError("y must have one dimension: there is no multi-task penalty. Take one path for each column.")
    model = ElasticNet(
        l1_ratio=l1_ratio, fit_intercept=False, max_iter=max_iter, tol=tol, positive=positive, n_jobs=n_jobs
    )
    fits = model.fit_path(X, y, alphas, eps=eps)
    fits.sort(key=lambda fit: -fit.alpha)
    found, coefficients, gaps = zip(*((fit.alpha, fit.coef_, fit.dual_gap_) for fit in fits), strict=True)
    path = np.array(found), np.column_stack(coefficients), np.array(gaps)
    return (*path, [fit.n_iter_ for fit in fits]) if return_n_iter else path


def lasso_path(X: MatrixLike, y: ArrayLike, **options: Any) -> tuple[np.ndarray | list[int], ...]:
    """The lasso's coefficients along a path of penalties, with no intercept.

    Args:
        X: An array, a data frame or a sparse matrix of numbers, with a row for each sample.
        y: The target of each row.
        **options: Any keyword of `enet_path` but `l1_ratio`, which is 1.

    Returns:
        What `enet_path` does.

    Examples:
        >>> import foldwise as fw
        >>> X, y = [[0, 1], [1, 0], [2, 1], [3, 0], [4, 1], [5, 0]], [1, 3, 5, 7, 9, 11]
        >>> alphas, coefficients, gaps = fw.lasso_path(X, y, alphas=[100, 5])
        >>> (coefficients != 0).sum(axis=0).tolist()
        [0, 1]
    """
    return enet_path(X, y, l1_ratio=1.0, **options)


class _Net(LinearRegressor):
    l1_ratio = 1.0

    @property
    def _options(self) -> SolverOptions:
        return SolverOptions(self.tol, self.max_iter, self.positive, cg_tolerance=self.tol / 100)

    def _keep_fit(self, fit: LinearFit) -> None:
        super()._keep_fit(fit)
        outputs = len(fit.intercepts)
        self.n_iter_, self.dual_gap_ = np.full(outputs, fit.iterations).tolist(), np.full(outputs, fit.duality_gaps)
        if outputs == 1:
            self.coef_, self.n_iter_, self.dual_gap_ = self.coef_.ravel(), self.n_iter_[0], self.dual_gap_[0]


class _SingleNet(MultiOutputMixin, _Net, PenalisedLinear):
    def _shareable(self, only_predicts: bool) -> tuple[str, ...]:
        # A fit that is cut short, or may have many optima, depends on where it starts.
        return ("alpha",) if self.max_iter >= _AMPLE_EPOCHS and self.alpha else ()

    def _read_problem(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None) -> RegressionProblem:
        problem = super()._read_problem(X, y, sample_weight)
        self._total_weight = problem.total_weight
        return problem

    @property
    def _settings(self) -> LinearSettings:
        """`alpha` weighs against the mean loss."""
        return LinearSettings(float(self.alpha) * self._total_weight, float(self.l1_ratio))

    def fit(
        self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None, check_input: bool = True
    ) -> Self:
        """Fit the model.

        Args:
            X: An array, a data frame or a sparse matrix of numbers, with a row for each sample.
            y: The target of each row, or a column for each of several targets.
            sample_weight: A weight from 0 up for each row.
            check_input: Accepted and ignored: the input is always checked.
        """
        self._validate_params()
        before = np.atleast_2d(self.coef_) if self.warm_start and self.__sklearn_is_fitted__() else np.empty(0)
        problem = self._read_problem(X, y, sample_weight)
        is_warm = before.shape == (problem.targets.shape[1], self.n_features_in_)
        start = LinearFit(before, np.zeros(len(before))) if is_warm else None
        self._keep_fit(fit_many(problem, [self._settings], self._options, self._threads, start)[0])
        return self

    def fit_path(
        self,
        X: MatrixLike,
        y: ArrayLike,
        alphas: ArrayLike = 100,
        sample_weight: ArrayLike | None = None,
        eps: float = 1e-3,
    ) -> list[Self]:
        """A fitted copy for each of `alphas`, each warm-started from the next stronger one.

        Args:
            X: An array, a data frame or a sparse matrix of numbers, with a row for each sample.
            y: The target of each row, or a column for each of several targets.
            alphas: A list of strengths, or how many to take on a log scale, from the least that leaves no coefficient
                down.
            sample_weight: A weight from 0 up for each row.
            eps: The least alpha of an automatic grid, as a share of the largest.
        """
        self._validate_params()
        reader = clone(self)
        problem = reader._read_problem(X, y, sample_weight)

        def largest() -> float:
            return max(largest_l1(part, self.positive, self._threads) for part in problem.outputs())

        grid = _alphas(alphas, self.l1_ratio, eps, largest)
        return reader._fit_copies([{"alpha": alpha} for alpha in grid.tolist()], problem)

    @property
    def sparse_coef_(self) -> SparseMatrix:
        """`coef_` as a sparse array."""
        return scipy.sparse.csr_array(np.atleast_2d(self.coef_))


class ElasticNet(_SingleNet):
    """The elastic net: minimises half the mean squared error plus a mix of L1 and L2 penalties.

    The penalty is `alpha`·(`l1_ratio`·‖w‖₁ + (1 - `l1_ratio`)·‖w‖²/2).

    Args:
        alpha: The strength of the penalty, from 0 up.
        l1_ratio: The share of the penalty that is L1, from 0 (ridge) to 1 (lasso).
        fit_intercept: Whether to fit an intercept, which is never penalised.
        precompute: Accepted and ignored: the solver decides whether a Gram matrix pays.
        max_iter: The most epochs of coordinate descent for each penalty.
        copy_X: Accepted and ignored: X is never changed.
        tol: The duality gap that counts as converged, as a share of the variance of y. The solver usually goes well
            past it.
        warm_start: Whether `fit` starts from the coefficients of the last fit.
        positive: Whether to keep every coefficient at 0 or above.
        random_state: Accepted and ignored: the fit is deterministic.
        selection: "cyclic" or "random". Accepted and ignored: the columns are visited in order.
        n_jobs: The number of threads; by default, all the cores. It does not change the result.

    Attributes:
        coef_: The (columns,) coefficients, or (targets, columns) for several targets.
        intercept_: The intercept, or one for each target.
        sparse_coef_: `coef_` as a sparse array.
        n_iter_: The epochs that were run; a list for several targets.
        dual_gap_: A bound on how far the objective is above its minimum; an array for several targets.
        n_features_in_: The number of columns.
        feature_names_in_: The names of the columns, if X had names.

    Examples:
        >>> import foldwise as fw
        >>> X, y = [[0, 1], [1, 0], [2, 1], [3, 0], [4, 1], [5, 0]], [1, 3, 5, 7, 9, 11]
        >>> fw.ElasticNet(alpha=1.0).fit(X, y).coef_.round(2).tolist()
        [1.56, 0.0]
    """

    _parameter_constraints: ClassVar = _FIT_CONSTRAINTS | {"l1_ratio": [SHARE]}
    path = staticmethod(enet_path)

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        l1_ratio: float = 0.5,
        fit_intercept: bool = True,
        precompute: bool | str | ArrayLike = False,
        max_iter: int = 1000,
        copy_X: bool = True,
        tol: float = 1e-4,
        warm_start: bool = False,
        positive: bool = False,
        random_state: int | np.random.RandomState | None = None,
        selection: str = "cyclic",
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())


class Lasso(_SingleNet):
    """The lasso: minimises half the mean squared error plus `alpha`·‖w‖₁, which sets some coefficients to 0.

    Args:
        alpha: The strength of the penalty, from 0 up.
        fit_intercept: Whether to fit an intercept, which is never penalised.
        precompute: Accepted and ignored: the solver decides whether a Gram matrix pays.
        copy_X: Accepted and ignored: X is never changed.
        max_iter: The most epochs of coordinate descent for each penalty.
        tol: The duality gap that counts as converged, as a share of the variance of y. The solver usually goes well
            past it.
        warm_start: Whether `fit` starts from the coefficients of the last fit.
        positive: Whether to keep every coefficient at 0 or above.
        random_state: Accepted and ignored: the fit is deterministic.
        selection: "cyclic" or "random". Accepted and ignored: the columns are visited in order.
        n_jobs: The number of threads; by default, all the cores. It does not change the result.

    Attributes:
        coef_: The (columns,) coefficients, or (targets, columns) for several targets.
        intercept_: The intercept, or one for each target.
        sparse_coef_: `coef_` as a sparse array.
        n_iter_: The epochs that were run; a list for several targets.
        dual_gap_: A bound on how far the objective is above its minimum; an array for several targets.
        n_features_in_: The number of columns.
        feature_names_in_: The names of the columns, if X had names.

    Examples:
        >>> import foldwise as fw
        >>> X, y = [[0, 1], [1, 0], [2, 1], [3, 0], [4, 1], [5, 0]], [1, 3, 5, 7, 9, 11]
        >>> fw.Lasso(alpha=1.0).fit(X, y).coef_.round(2).tolist()
        [1.66, 0.0]
    """

    _parameter_constraints: ClassVar = _FIT_CONSTRAINTS
    path = staticmethod(lasso_path)

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        fit_intercept: bool = True,
        precompute: bool | str | ArrayLike = False,
        copy_X: bool = True,
        max_iter: int = 1000,
        tol: float = 1e-4,
        warm_start: bool = False,
        positive: bool = False,
        random_state: int | np.random.RandomState | None = None,
        selection: str = "cyclic",
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())


class _NetCV(_Net):
    def fit(
        self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Self:
        """Choose the penalty by cross-validation, and refit with it on all the rows.

        Args:
            X: An array, a data frame or a sparse matrix of numbers, with a row for each sample.
            y: The target of each row.
            sample_weight: A weight from 0 up for each row.
            groups: The group of each row, for a `cv` that splits by group.
        """
        self._validate_params()
        problem, ratios = self._read(X, y, sample_weight), read_strengths(self.l1_ratio, "l1_ratio")
        if ratios.max() > 1:
            raise InputError(f"l1_ratio is {self.l1_ratio!r}. Give numbers from 0 to 1.")
        folds = read_folds(self.cv, problem, problem.targets[:, 0], groups, stratified=False)
        steps = int(self.alphas) if isinstance(self.alphas, Integral) else np.size(self.alphas)
        search = CrossValidatedPath(drop_unweighted(problem), folds, self._options, steps * len(ratios), self._threads)
        grids = -np.sort([-_alphas(self.alphas, ratio, self.eps, lambda: search.largest_l1) for ratio in ratios])
        paths = np.array(
            [np.multiply.outer(grid, [ratio, 1 - ratio]) for grid, ratio in zip(grids, ratios, strict=True)]
        )
        errors, converged = search.errors(paths)
        self._warn_unless(converged)
        best = np.unravel_index(errors.mean(axis=2).argmin(), grids.shape)
        self.alpha_, self.mse_path_ = float(grids[best]), errors.squeeze()
        self.alphas_ = grids if len(ratios) > 1 and isinstance(self.alphas, Integral) else grids[0]
        if "l1_ratio" in self.__dict__:
            self.l1_ratio_ = float(ratios[best[0]])
        self._keep_fit(fits_along([search.refit(paths[best][None])], self.n_features_in_)[0])
        if self.verbose:
            print(f"Fit {errors.size} models on {len(folds)} folds, and chose alpha={self.alpha_:.6g}")
        return self


class ElasticNetCV(_NetCV):
    """`ElasticNet` with the alpha and `l1_ratio` of least cross-validated squared error.

    Args:
        l1_ratio: The share of the penalty that is L1, from 0 to 1, or a list of shares to choose from.
        eps: The least alpha of an automatic grid, as a share of the largest.
        alphas: A list of strengths, or how many to take on a log scale, from the least that leaves no coefficient down.
        fit_intercept: Whether to fit an intercept, which is never penalised.
        precompute: Accepted and ignored: the solver decides whether a Gram matrix pays.
        max_iter: The most epochs of coordinate descent for each penalty.
        tol: The duality gap that counts as converged, as a share of the variance of y. The solver usually goes well
            past it.
        cv: A number of folds (5 by default), a splitter, or pairs of training and held-out row numbers.
        copy_X: Accepted and ignored: X is never changed.
        verbose: If true, print one line when the fit ends.
        n_jobs: The number of threads; by default, all the cores. It does not change the result.
        positive: Whether to keep every coefficient at 0 or above.
        random_state: Accepted and ignored: the fit is deterministic.
        selection: "cyclic" or "random". Accepted and ignored: the columns are visited in order.

    Attributes:
        alpha_: The chosen strength.
        l1_ratio_: The chosen share of L1.
        alphas_: The alphas that were tried, from the largest down; a row for each ratio if their grids differ.
        mse_path_: The (ratios, alphas, folds) held-out mean squared errors, without any axis of length 1.
        coef_: The (columns,) coefficients, refitted on all the rows.
        intercept_: The intercept.
        n_iter_: The epochs of the refit.
        dual_gap_: A bound on how far the refit's objective is above its minimum.
        n_features_in_: The number of columns.
        feature_names_in_: The names of the columns, if X had names.

    Examples:
        >>> import foldwise as fw
        >>> X, y = [[0, 1], [1, 0], [2, 1], [3, 0], [4, 1], [5, 0]], [1, 3, 5, 7, 9, 11]
        >>> fw.ElasticNetCV(alphas=[0.01, 1, 100], cv=3).fit(X, y).alpha_
        0.01
    """

    _parameter_constraints: ClassVar = _VALIDATED_CONSTRAINTS | {"l1_ratio": [SHARE, "array-like"]}
    path = staticmethod(enet_path)

    def __init__(
        self,
        *,
        l1_ratio: ArrayLike = 0.5,
        eps: float = 1e-3,
        alphas: ArrayLike = 100,
        fit_intercept: bool = True,
        precompute: bool | str | ArrayLike = "auto",
        max_iter: int = 1000,
        tol: float = 1e-4,
        cv: object = None,
        copy_X: bool = True,
        verbose: int = 0,
        n_jobs: int | None = None,
        positive: bool = False,
        random_state: int | np.random.RandomState | None = None,
        selection: str = "cyclic",
    ) -> None:
        self._keep(locals())


class LassoCV(_NetCV):
    """`Lasso` with the alpha of least cross-validated squared error.

    Args:
        eps: The least alpha of an automatic grid, as a share of the largest.
        alphas: A list of strengths, or how many to take on a log scale, from the least that leaves no coefficient down.
        fit_intercept: Whether to fit an intercept, which is never penalised.
        precompute: Accepted and ignored: the solver decides whether a Gram matrix pays.
        max_iter: The most epochs of coordinate descent for each penalty.
        tol: The duality gap that counts as converged, as a share of the variance of y. The solver usually goes well
            past it.
        copy_X: Accepted and ignored: X is never changed.
        cv: A number of folds (5 by default), a splitter, or pairs of training and held-out row numbers.
        verbose: If true, print one line when the fit ends.
        n_jobs: The number of threads; by default, all the cores. It does not change the result.
        positive: Whether to keep every coefficient at 0 or above.
        random_state: Accepted and ignored: the fit is deterministic.
        selection: "cyclic" or "random". Accepted and ignored: the columns are visited in order.

    Attributes:
        alpha_: The chosen strength.
        alphas_: The alphas that were tried, from the largest down.
        mse_path_: The (alphas, folds) held-out mean squared errors.
        coef_: The (columns,) coefficients, refitted on all the rows.
        intercept_: The intercept.
        n_iter_: The epochs of the refit.
        dual_gap_: A bound on how far the refit's objective is above its minimum.
        n_features_in_: The number of columns.
        feature_names_in_: The names of the columns, if X had names.

    Examples:
        >>> import foldwise as fw
        >>> X, y = [[0, 1], [1, 0], [2, 1], [3, 0], [4, 1], [5, 0]], [1, 3, 5, 7, 9, 11]
        >>> fw.LassoCV(alphas=[0.01, 1, 100], cv=3).fit(X, y).alpha_
        0.01
    """

    _parameter_constraints: ClassVar = _VALIDATED_CONSTRAINTS
    path = staticmethod(lasso_path)

    def __init__(
        self,
        *,
        eps: float = 1e-3,
        alphas: ArrayLike = 100,
        fit_intercept: bool = True,
        precompute: bool | str | ArrayLike = "auto",
        max_iter: int = 1000,
        tol: float = 1e-4,
        copy_X: bool = True,
        cv: object = None,
        verbose: bool = False,
        n_jobs: int | None = None,
        positive: bool = False,
        random_state: int | np.random.RandomState | None = None,
        selection: str = "cyclic",
    ) -> None:
        self._keep(locals())
