"""What the linear estimators share: reading rows, scoring them, and reporting on a fit."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_array, check_consistent_length, check_is_fitted

from foldwise.annotations import MatrixLike, SparseMatrix
from foldwise.engines.linear.cross_validation import LinearFold
from foldwise.engines.linear.design import design_of, require_finite
from foldwise.engines.linear.fitting import fit_many
from foldwise.engines.linear.least_squares import LeastSquares
from foldwise.engines.linear.problem import LinearFit, LinearProblem, LogisticProblem, RegressionProblem, unlabelled
from foldwise.errors import InputError
from foldwise.estimators import targets
from foldwise.estimators.base import AMOUNT, Run
from foldwise.estimators.matrices import MatrixEstimator, read_matrix
from foldwise.runtime.threads import thread_count
from foldwise.sklearn_private import _check_y

if TYPE_CHECKING:
    import polars as pl

CONSTRAINTS = {"fit_intercept": ["boolean"], "tol": [AMOUNT], "n_jobs": [Integral, None]}


def variance_inflation(
    X: MatrixLike, sample_weight: ArrayLike | None = None, *, n_jobs: int | None = None
) -> np.ndarray:
    """The variance inflation factor of each column: 1 / (1 - R²) of its regression on the others and an intercept.

    Args:
        X: An array, a data frame or a sparse matrix of numbers, with a row for each sample.
        sample_weight: A weight from 0 up for each row.
        n_jobs: The number of threads; by default, all the cores. It does not change the result.

    Returns:
        A factor for each column, which is infinite if the column takes part in an exact dependence.

    Examples:
        >>> import foldwise as fw
        >>> fw.variance_inflation([[0, 0], [1, 2], [2, 1], [3, 3]]).round(2).tolist()
        [2.78, 2.78]
    """
    features, threads = check_array(X, accept_sparse="csr", ensure_all_finite=False), thread_count(n_jobs)
    weight = targets.read_weights(sample_weight, features)
    problem = unlabelled(design_of(features, threads), weight, True)
    return LeastSquares(drop_unweighted(problem), threads).basis().variance_inflation()


def drop_unweighted[Data: (RegressionProblem, LogisticProblem)](problem: Data) -> Data:
    if problem.weight is None or problem.weight.all():
        return problem
    return problem.take_rows(np.flatnonzero(problem.weight))


def read_strengths(values: ArrayLike, name: str, *, allow_infinite: bool = False) -> np.ndarray:
    strengths = np.atleast_1d(np.asarray(values, float))
    is_allowed = strengths > 0 if allow_infinite else (strengths >= 0) & np.isfinite(strengths)
    if strengths.ndim > 1 or not len(strengths) or not is_allowed.all():
        raise InputError(f"{name} must be a list of {'positive' if allow_infinite else 'non-negative'} numbers.")
    return strengths


def read_folds(
    cv: object,
    problem: LinearProblem,
    y: np.ndarray,
    groups: ArrayLike | None,
    *,
    stratified: bool,
) -> list[LinearFold]:
    """Folds among the rows that have weight, numbered as they are once the others are dropped."""
    rows, weight = len(y), problem.weight
    has_weight = None if weight is None or weight.all() else weight > 0
    count = 5 if cv is None else cv
    if isinstance(count, Integral) and not stratified and has_weight is None and 2 <= int(count) <= rows:
        # These are KFold's folds. Listing their training rows would take longer than a tall table's whole path.
        size, longer = divmod(rows, int(count))
        edges = [fold * size + min(fold, longer) for fold in range(int(count) + 1)]
        return [LinearFold(None, range(edges[fold], edges[fold + 1])) for fold in range(int(count))]

    from sklearn.model_selection import check_cv

    numbers = np.arange(rows) if has_weight is None else np.where(has_weight, has_weight.cumsum() - 1, -1)
    splits = check_cv(cv, y, classifier=stratified).split(problem.design.matrix, y, groups)
    sides = [[side[side >= 0] for side in (numbers[training], numbers[held_out])] for training, held_out in splits]
    if not sides or not all(len(training) and len(held_out) for training, held_out in sides):
        raise InputError("cv must give folds that each have weighted rows to train on and to hold out.")
    kept = numbers.max() + 1

    def covers(*parts: np.ndarray) -> bool:
        return sum(map(len, parts)) == kept and bool(np.bincount(np.concatenate(parts), minlength=kept).all())

    is_partition = covers(*(held_out for _, held_out in sides)) and all(covers(*pair) for pair in sides)
    return [LinearFold(None if is_partition else training, held_out) for training, held_out in sides]


def warn(message: str, category: type[Warning]) -> None:
    """At the caller's line."""
    warnings.warn(message, category, skip_file_prefixes=(str(Path(__file__).parent),))


class LinearEstimator(MatrixEstimator):
    coef_: np.ndarray | SparseMatrix
    n_features_in_: int
    fit_intercept: bool

    def _read_features(self, X: MatrixLike) -> np.ndarray | SparseMatrix:
        """A fit that fails from here on must not leave the last one's coefficients with the new columns."""
        self._forget("coef_")
        return read_matrix(self, X, reset=True)

    def _current_fit(self) -> LinearFit:
        """From the attributes, which a user may have set, or made sparse."""
        coefficients: SparseMatrix = self.coef_
        return LinearFit(coefficients.toarray() if issparse(coefficients) else coefficients, self.intercept_)

    def _scores(self, X: MatrixLike) -> np.ndarray:
        features = read_matrix(self, X, reset=False)
        with np.errstate(all="ignore"):
            return require_finite(self._current_fit().scores(features))

    def _names(self) -> list[str]:
        return list(self.__dict__.get("feature_names_in_", [f"x{column}" for column in range(self.n_features_in_)]))

    def _warn_unless(self, converged: bool) -> None:
        if not converged:
            cure = "Raise max_iter or tol, or scale the columns."
            warn(f"{type(self).__name__} did not converge. {cure}", ConvergenceWarning)

    def _shareable(self, only_predicts: bool) -> tuple[str, ...]:
        return ()

    def _terms(self) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """(outputs, 1 + columns) estimates, intercept first, and the column that names the outputs if there is one."""
        coefficients = np.atleast_2d(self._current_fit().coefficients)
        estimates = np.column_stack([np.broadcast_to(self.intercept_, len(coefficients)), coefficients])
        return estimates, {"output": np.arange(len(estimates))} if len(estimates) > 1 else {}

    def _uncertainty(self) -> tuple[np.ndarray, float] | None:
        """The standard errors of `_terms`, and their degrees of freedom."""
        return None

    def coefficient_table(self, level: float = 0.95) -> "pl.DataFrame":
        """A Polars frame of the coefficients, in the units of X.

        An unpenalised fit adds standard errors, p-values and confidence intervals.

        Args:
            level: The confidence of the intervals, between 0 and 1.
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
            errors, student = uncertainty[0][:, first:].ravel(), stats.t(uncertainty[1])
            margin = student.ppf((1 + level) / 2) * errors
            with np.errstate(all="ignore"):
                table |= {"standard_error": errors, "p_value": 2 * student.sf(np.abs(values / errors))}
            table |= {"lower": values - margin, "upper": values + margin}
        return pl.DataFrame(table)

    def __sklearn_is_fitted__(self) -> bool:
        return "coef_" in self.__dict__


class PenalisedLinear(LinearEstimator):
    """An estimator with one penalty, so that its copies can be fitted along a path.

    A subclass gives `_read_problem`, the engine's `_settings` and `_options`, and `_keep_fit`.
    """

    def _fit_copies(self, changes: Iterable[Mapping[str, object]], problem: LinearProblem) -> list[Self]:
        """A fitted copy for each change of the penalty. This estimator has read the `problem`."""
        copies = [self._with(**change) for change in changes]
        fits = fit_many(problem, [copy._settings for copy in copies], self._options, self._threads)
        for copy, fit in zip(copies, fits, strict=True):
            copy._keep_fit(fit)
        return copies

    def _runs(
        self, candidates: Sequence[Self], X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None
    ) -> list[Run]:
        def fit(threads: int) -> list[Self]:
            reader = self._with(n_jobs=threads)
            changes = [vars(candidate) | {"n_jobs": threads} for candidate in candidates]
            return reader._fit_copies(changes, reader._read_problem(X, y, sample_weight))

        return [Run(range(len(candidates)), fit)]


class LinearRegressor(RegressorMixin, LinearEstimator):
    _parallel_from_cells = 1_000_000
    _is_flat: bool  # whether the coefficients have no axis for the outputs

    def _read(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None) -> RegressionProblem:
        features = self._read_features(X)
        if not (type(y) is np.ndarray and y.dtype.kind == "f" and y.shape == features.shape[:1]):
            if y is None or not isinstance(self, MultiOutputMixin):
                y = targets.read_target(self, y, features, numeric=True)
            y = _check_y(y, multi_output=True, y_numeric=True, estimator=self)
            check_consistent_length(features, y)
        if not isinstance(y, np.ndarray) or not np.isfinite(y := y.astype(np.float64, copy=False)).all():
            raise InputError("y must be dense, with no NaN or infinity. Leave such rows out.")
        self._is_flat, weight = y.ndim == 1, targets.read_weights(sample_weight, features)
        return RegressionProblem(
            design_of(features, self._threads), y.reshape(len(y), -1), weight, bool(self.fit_intercept)
        )

    def _read_problem(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None) -> RegressionProblem:
        return drop_unweighted(self._read(X, y, sample_weight))

    def _keep_fit(self, fit: LinearFit) -> None:
        coefficients, intercepts = np.ascontiguousarray(fit.coefficients), fit.intercepts
        self.coef_ = coefficients[0] if self._is_flat else coefficients
        self.intercept_ = (intercepts[0] if self._is_flat else intercepts) if self.fit_intercept else 0.0
        self._warn_unless(fit.converged)

    def predict(self, X: MatrixLike) -> np.ndarray:
        """The predicted target of each row.

        Args:
            X: Rows with the columns of the fit.
        """
        return self._scores(X)
