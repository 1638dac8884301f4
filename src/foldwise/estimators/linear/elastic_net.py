"""The lasso and the elastic net: single fits, paths, and cross-validated paths."""

from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse
from sklearn.base import MultiOutputMixin, clone

from foldwise.engines.linear.elastic_net import Path, Settings, alpha_grid, elastic_net_path, largest_l1, penalties_of
from foldwise.engines.linear.least_squares import LeastSquares
from foldwise.engines.linear.moments import Problem
from foldwise.engines.linear.validation import ValidatedPath
from foldwise.errors import InputError
from foldwise.estimators.linear.base import AMOUNT, CONSTRAINTS, COUNT, SHARE, LinearRegressor, read_strengths, weighed
from foldwise.estimators.linear.folds import read_folds
from foldwise.models.linear import Solution
from foldwise.sklearn_private import Interval, StrOptions

_AMPLE_SWEEPS = 1000
_CONSTRAINTS = CONSTRAINTS | {
    **dict.fromkeys(("copy_X", "positive"), ["boolean"]),  # noqa: RUF024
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


def _alphas(alphas: Any, l1_ratio: float, eps: float, largest: Any) -> np.ndarray:
    """Those given, or that many from `largest()`, the l1 that leaves no coefficient."""
    if not isinstance(alphas, Integral):
        return read_strengths(alphas, "alphas")
    if not l1_ratio or int(alphas) < 1 or not 0 < eps <= 1:
        raise InputError("A grid needs l1_ratio above 0, at least one alpha, and eps in (0, 1]. Or list the alphas.")
    return alpha_grid(largest(), l1_ratio, int(alphas), eps)


def enet_path(
    X: Any,
    y: Any,
    *,
    l1_ratio: float = 0.5,
    eps: float = 1e-3,
    alphas: Any = 100,
    positive: bool = False,
    tol: float = 1e-4,
    max_iter: int = 1000,
    return_n_iter: bool = False,
    precompute: Any = "auto",
    Xy: Any = None,
    copy_X: bool = True,
    coef_init: Any = None,
    verbose: bool = False,
    check_input: bool = True,
    n_jobs: int | None = None,
) -> tuple[Any, ...]:
    """The alphas from the largest down, (columns, alphas) coefficients, duality gaps and, if asked, sweeps.

    There is no intercept. The parameters from `precompute` to `check_input` are scikit-learn's, and change nothing.
    """
    if np.ndim(y) != 1:
        raise InputError("y must have one dimension: there is no multi-task penalty. Take one path for each column.")
    options: dict[str, Any] = {"positive": positive, "tol": tol, "max_iter": max_iter, "n_jobs": n_jobs}
    fits = ElasticNet(l1_ratio=l1_ratio, fit_intercept=False, **options).fit_path(X, y, alphas, eps=eps)
    fits.sort(key=lambda fit: -fit.alpha)
    found, coefficients, gaps = zip(*((fit.alpha, fit.coef_, fit.dual_gap_) for fit in fits), strict=True)
    path = np.array(found), np.column_stack(coefficients), np.array(gaps)
    return (*path, [fit.n_iter_ for fit in fits]) if return_n_iter else path


def lasso_path(X: Any, y: Any, **options: Any) -> tuple[Any, ...]:
    """`enet_path` with `l1_ratio=1`."""
    return enet_path(X, y, l1_ratio=1.0, **options)


class _Net(LinearRegressor):
    l1_ratio: Any = 1.0

    @property
    def _settings(self) -> Settings:
        return Settings(self.positive, self.tol, self.max_iter)

    def _keep_step(self, paths: list[Path], step: int) -> None:
        """`paths` has one for each output."""
        coefficients = np.zeros((len(paths), self.n_features_in_))
        for line, path in zip(coefficients, paths, strict=True):
            line[path.columns] = path.coefficients[step]
        intercepts, sweeps, converged, gaps = np.array([[part[step] for part in path[2:]] for path in paths]).T
        self._keep_solution(Solution(coefficients, intercepts, converged=converged.all()))
        self.n_iter_, self.dual_gap_ = sweeps.astype(int).tolist(), gaps
        if len(paths) == 1:
            self.coef_, self.n_iter_, self.dual_gap_ = coefficients[0], self.n_iter_[0], gaps[0]


class _SingleNet(MultiOutputMixin, _Net):
    def _shareable(self, only_predicts: bool) -> tuple[str, ...]:
        # A fit that is cut short, or may have many optima, depends on where it starts.
        return ("alpha",) if self.max_iter >= _AMPLE_SWEEPS and self.alpha else ()

    def _path(self, problem: Problem, alphas: np.ndarray, start: np.ndarray | None = None) -> Path:
        penalties = penalties_of(alphas, self.l1_ratio)
        if self.positive or penalties[:, 0].any():
            return elastic_net_path(problem, penalties, self._settings, self._threads, start)
        solver = LeastSquares(problem, self._threads, self.tol / 100)
        fits = solver.ridges((penalties[:, 1] * problem.total_weight).tolist())
        coefficients, intercepts, sweeps, converged = map(np.array, zip(*fits, strict=True))
        return Path(np.arange(self.n_features_in_), coefficients[:, 0], intercepts[:, 0], sweeps, converged, 0 * alphas)

    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        self._validate_params()
        before = self.__dict__.get("coef_") if self.warm_start else None
        parts = weighed(self._read(X, y, sample_weight)).outputs()
        is_warm = before is not None and np.atleast_2d(before).shape == (len(parts), self.n_features_in_)
        starts: Any = np.atleast_2d(np.asarray(before)) if is_warm else [None] * len(parts)
        alphas = np.array([self.alpha], float)
        self._keep_step([self._path(part, alphas, start) for part, start in zip(parts, starts, strict=True)], 0)
        return self

    def fit_path(self, X: Any, y: Any, alphas: Any = 100, sample_weight: Any = None, eps: float = 1e-3) -> list[Self]:
        """A fitted copy for each of `alphas`: a list, or how many to take from the largest down to `eps` of it."""
        self._validate_params()
        reader = clone(self)
        parts = weighed(reader._read(X, y, sample_weight)).outputs()
        alphas = _alphas(
            alphas, self.l1_ratio, eps, lambda: max(largest_l1(part, self.positive, self._threads) for part in parts)
        )
        order = np.argsort(-alphas, kind="stable")
        paths, copies = [reader._path(part, alphas[order]) for part in parts], reader._copies("alpha", alphas.tolist())
        for step, place in enumerate(order):
            copies[place]._keep_step(paths, step)
        return copies

    @property
    def sparse_coef_(self) -> Any:
        return scipy.sparse.csr_array(np.atleast_2d(self.coef_))


class ElasticNet(_SingleNet):
    """Half the mean squared error, plus `alpha`·(`l1_ratio`·‖w‖₁ + (1 - `l1_ratio`)·‖w‖²/2)."""

    _parameter_constraints: ClassVar = _FIT_CONSTRAINTS | {"l1_ratio": [SHARE]}
    path = staticmethod(enet_path)

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        l1_ratio: float = 0.5,
        fit_intercept: bool = True,
        precompute: Any = False,
        max_iter: int = 1000,
        copy_X: bool = True,
        tol: float = 1e-4,
        warm_start: bool = False,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())


class Lasso(_SingleNet):
    """Half the mean squared error, plus `alpha`·‖w‖₁."""

    _parameter_constraints: ClassVar = _FIT_CONSTRAINTS
    path = staticmethod(lasso_path)

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        fit_intercept: bool = True,
        precompute: Any = False,
        copy_X: bool = True,
        max_iter: int = 1000,
        tol: float = 1e-4,
        warm_start: bool = False,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())


class _ValidatedNet(_Net):
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        self._validate_params()
        problem, ratios = self._read(X, y, sample_weight), read_strengths(self.l1_ratio, "l1_ratio")
        if ratios.max() > 1:
            raise InputError(f"l1_ratio is {self.l1_ratio!r}. Give numbers from 0 to 1.")
        folds = read_folds(self.cv, problem, problem.targets[:, 0], groups, stratified=False)
        steps = int(self.alphas) if isinstance(self.alphas, Integral) else np.size(self.alphas)
        search = ValidatedPath(weighed(problem), folds, self._settings, steps * len(ratios), self._threads)
        grids = -np.sort([-_alphas(self.alphas, ratio, self.eps, lambda: search.largest_l1) for ratio in ratios])
        paths = np.array([penalties_of(grid, ratio) for grid, ratio in zip(grids, ratios, strict=True)])
        errors, converged = search.errors(paths)
        self._warn_unless(converged)
        best = np.unravel_index(errors.mean(axis=2).argmin(), grids.shape)
        self.alpha_, self.mse_path_ = float(grids[best]), errors.squeeze()
        self.alphas_ = grids if len(ratios) > 1 and isinstance(self.alphas, Integral) else grids[0]
        if "l1_ratio" in self.__dict__:
            self.l1_ratio_ = float(ratios[best[0]])
        self._keep_step([search.refit(paths[best][None])], 0)
        if self.verbose:
            print(f"Fit {errors.size} models on {len(folds)} folds, and chose alpha={self.alpha_:.6g}")
        return self


class ElasticNetCV(_ValidatedNet):
    """`ElasticNet` with the alpha and `l1_ratio` of least cross-validated squared error."""

    _parameter_constraints: ClassVar = _VALIDATED_CONSTRAINTS | {"l1_ratio": [SHARE, "array-like"]}
    path = staticmethod(enet_path)

    def __init__(
        self,
        *,
        l1_ratio: Any = 0.5,
        eps: float = 1e-3,
        alphas: Any = 100,
        fit_intercept: bool = True,
        precompute: Any = "auto",
        max_iter: int = 1000,
        tol: float = 1e-4,
        cv: Any = None,
        copy_X: bool = True,
        verbose: int = 0,
        n_jobs: int | None = None,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
    ) -> None:
        self._keep(locals())


class LassoCV(_ValidatedNet):
    """`Lasso` with the alpha of least cross-validated squared error."""

    _parameter_constraints: ClassVar = _VALIDATED_CONSTRAINTS
    path = staticmethod(lasso_path)

    def __init__(
        self,
        *,
        eps: float = 1e-3,
        alphas: Any = 100,
        fit_intercept: bool = True,
        precompute: Any = "auto",
        max_iter: int = 1000,
        tol: float = 1e-4,
        copy_X: bool = True,
        cv: Any = None,
        verbose: bool = False,
        n_jobs: int | None = None,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
    ) -> None:
        self._keep(locals())
