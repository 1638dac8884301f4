"""What the linear estimators share: reading rows, scoring them, and reporting on a fit."""

import warnings
from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_array, check_consistent_length, check_is_fitted

from foldwise.engines.linear.design import design_of, require_finite
from foldwise.engines.linear.least_squares import LeastSquares
from foldwise.engines.linear.moments import Problem
from foldwise.errors import InputError
from foldwise.estimators import targets
from foldwise.estimators.base import Run
from foldwise.estimators.matrices import MatrixEstimator, read_matrix
from foldwise.models.linear import Solution
from foldwise.runtime.threads import thread_count
from foldwise.sklearn_private import Interval, _check_y

AMOUNT = Interval(Real, 0, None, closed="left")
SHARE = Interval(Real, 0, 1, closed="both")
COUNT = Interval(Integral, 1, None, closed="left")
CONSTRAINTS = {"fit_intercept": ["boolean"], "tol": [AMOUNT], "n_jobs": [Integral, None]}


def variance_inflation(X: Any, sample_weight: Any = None, *, n_jobs: int | None = None) -> np.ndarray:
    """For each column, 1 / (1 - R²) of its regression on the others and an intercept; infinite if it is dependent."""
    features, threads = check_array(X, accept_sparse="csr", ensure_all_finite=False), thread_count(n_jobs)
    weight = targets.read_weights(sample_weight, features)
    problem = Problem(design_of(features, threads), np.zeros((features.shape[0], 0)), weight, True)
    return LeastSquares(weighed(problem), threads).basis().variance_inflation()


def weighed(problem: Any) -> Any:
    """Without the rows of no weight."""
    is_whole = problem.weight is None or problem.weight.all()
    return problem if is_whole else problem.take_rows(np.flatnonzero(problem.weight))


def read_strengths(values: Any, name: str, *, allow_infinite: bool = False) -> np.ndarray:
    strengths = np.atleast_1d(np.asarray(values, float))
    is_allowed = strengths > 0 if allow_infinite else (strengths >= 0) & np.isfinite(strengths)
    if strengths.ndim > 1 or not len(strengths) or not is_allowed.all():
        raise InputError(f"{name} must be a list of {'positive' if allow_infinite else 'non-negative'} numbers.")
    return strengths


class Linear(MatrixEstimator):
    coef_: Any
    intercept_: Any
    n_features_in_: int
    fit_intercept: bool

    def _read_features(self, X: Any) -> Any:
        """A fit that fails from here on must not leave the last one's coefficients with the new columns."""
        self.__dict__.pop("coef_", None)
        return read_matrix(self, X, reset=True)

    def _solution(self) -> Solution:
        """From the attributes, which a user may have set, or made sparse."""
        return Solution(self.coef_.toarray() if issparse(self.coef_) else self.coef_, self.intercept_)

    def _scores(self, X: Any) -> np.ndarray:
        features = read_matrix(self, X, reset=False)
        with np.errstate(all="ignore"):
            return require_finite(self._solution().scores(features))

    def _names(self) -> list[str]:
        return list(self.__dict__.get("feature_names_in_", [f"x{column}" for column in range(self.n_features_in_)]))

    def _warn_unless(self, converged: Any) -> None:
        if not converged:
            warnings.warn(
                f"{type(self).__name__} did not converge. Raise max_iter or tol, or scale the columns.",
                ConvergenceWarning,
                stacklevel=4,
            )

    def _copies(self, parameter: str, values: Iterable[float]) -> list[Self]:
        return [self._with(**{parameter: value}) for value in values]

    def _shareable(self, only_predicts: bool) -> tuple[str, ...]:
        return ()

    def _runs(self, candidates: Sequence[Self], X: Any, y: Any, sample_weight: Any) -> list[Run]:
        (parameter,) = self._shareable(True)
        values = [getattr(candidate, parameter) for candidate in candidates]
        # A ridge that needs more precision keeps it for the rest of its path, so the weakest come last.
        places = sorted(range(len(values)), key=values.__getitem__, reverse=True)
        path = [values[place] for place in places]
        return [Run(places, lambda threads: self._with(n_jobs=threads).fit_path(X, y, path, sample_weight))]

    def _terms(self) -> tuple[np.ndarray, dict[str, Any]]:
        """(outputs, 1 + columns) estimates, intercept first, and the column that names the outputs if there is one."""
        coefficients = np.atleast_2d(self._solution().coefficients)
        estimates = np.column_stack([np.broadcast_to(self.intercept_, len(coefficients)), coefficients])
        return estimates, {"output": np.arange(len(estimates))} if len(estimates) > 1 else {}

    def _uncertainty(self) -> tuple[np.ndarray, float] | None:
        """The standard errors of `_terms`, and their degrees of freedom."""
        return None

    def coefficient_table(self, level: float = 0.95) -> Any:
        """A Polars frame of the coefficients, in the units of X.

        An unpenalised fit adds standard errors, p-values and the intervals that have confidence `level`.
        """
        import polars as pl
        from scipy import stats

        check_is_fitted(self)
        if not 0 < level < 1:
            raise InputError(f"level is {level!r}. Give a number between 0 and 1, such as 0.95.")
        (estimates, outputs), first = self._terms(), int(not self.fit_intercept)
        names, values = ["intercept", *self._names()][first:], estimates[:, first:].ravel()
        table = {name: np.repeat(labels, len(names)).tolist() for name, labels in outputs.items()}
        table |= {"term": names * len(estimates), "coefficient": values}
        if uncertainty := self._uncertainty():
            errors, spread = uncertainty[0][:, first:].ravel(), stats.t(uncertainty[1])
            margin = spread.ppf((1 + level) / 2) * errors
            with np.errstate(all="ignore"):
                table |= {"standard_error": errors, "p_value": 2 * spread.sf(np.abs(values / errors))}
            table |= {"lower": values - margin, "upper": values + margin}
        return pl.DataFrame(table)

    def __sklearn_is_fitted__(self) -> bool:
        return "coef_" in self.__dict__


class LinearRegressor(RegressorMixin, Linear):
    _parallel_from_cells = 1_000_000
    _is_flat: bool  # whether the coefficients have no axis for the outputs

    def _read(self, X: Any, y: Any, sample_weight: Any) -> Problem:
        features = self._read_features(X)
        if not (type(y) is np.ndarray and y.dtype.kind == "f" and y.shape == features.shape[:1]):
            if y is None or not isinstance(self, MultiOutputMixin):
                y = targets.read_target(self, y, features, numeric=True)
            y = _check_y(y, multi_output=True, y_numeric=True, estimator=self)
            check_consistent_length(features, y)
        if not isinstance(y, np.ndarray) or not np.isfinite(y := y.astype(np.float64, copy=False)).all():
            raise InputError("y must be dense, with no NaN or infinity. Leave such rows out.")
        self._is_flat, weight = y.ndim == 1, targets.read_weights(sample_weight, features)
        return Problem(design_of(features, self._threads), y.reshape(len(y), -1), weight, bool(self.fit_intercept))

    def _keep_solution(self, solution: Solution) -> None:
        coefficients, intercepts = np.ascontiguousarray(solution.coefficients), solution.intercepts
        self.coef_ = coefficients[0] if self._is_flat else coefficients
        self.intercept_ = (intercepts[0] if self._is_flat else intercepts) if self.fit_intercept else 0.0
        self._warn_unless(solution.converged)

    def predict(self, X: Any) -> np.ndarray:
        return self._scores(X)
