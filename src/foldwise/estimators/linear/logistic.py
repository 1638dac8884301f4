"""Logistic regression: single fits, paths, and cross-validated paths."""

from collections.abc import Callable
from copy import copy
from inspect import signature
from numbers import Integral, Real
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array
from sklearn.base import ClassifierMixin, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.validation import check_is_fitted

from foldwise.annotations import MatrixLike
from foldwise.engines.linear.cross_validation import LinearFold, map_folds
from foldwise.engines.linear.design import design_of
from foldwise.engines.linear.fitting import LinearSettings, fit_many
from foldwise.engines.linear.logistic.unpenalised import standard_errors
from foldwise.engines.linear.problem import LinearFit, LogisticProblem, SolverOptions
from foldwise.errors import InputError
from foldwise.estimators import targets
from foldwise.estimators.base import AMOUNT, COUNT, SHARE
from foldwise.estimators.linear.base import (
    CONSTRAINTS,
    LinearEstimator,
    PenalisedLinear,
    drop_unweighted,
    read_folds,
    read_strengths,
    warn,
)
from foldwise.objectives.links import class_link
from foldwise.runtime.blas import one_blas_thread
from foldwise.sklearn_private import Interval, StrOptions

if TYPE_CHECKING:
    import polars as pl

_AMPLE_ITERATIONS = 100
_SOLVERS = {"auto", "lbfgs", "liblinear", "newton-cd", "newton-cd-gram", "newton-cg", "newton-cholesky", "sag", "saga"}
_DEPRECATED = StrOptions({"deprecated"})
_CONSTRAINTS = CONSTRAINTS | {
    "penalty": [StrOptions({"l1", "l2", "elasticnet", "deprecated"}), None],
    "dual": ["boolean", _DEPRECATED],
    "intercept_scaling": [Real, _DEPRECATED],
    "class_weight": [dict, StrOptions({"balanced"}), None],
    "random_state": ["random_state"],
    "solver": [StrOptions(_SOLVERS)],
    "max_iter": [Interval(Integral, 0, None, closed="left")],
    "verbose": ["verbose"],
}

type Scorer = Callable[..., float]


def _is_given(value: object) -> bool:
    """scikit-learn's default for a parameter that it is phasing out is "deprecated"."""
    return not (isinstance(value, str) and value == "deprecated")


def _predicted_codes(scores: np.ndarray) -> np.ndarray:
    return (scores[:, 0] > 0).view(np.uint8) if scores.shape[1] == 1 else scores.argmax(axis=1)


class _Logistic(ClassifierMixin, LinearEstimator):
    def _read(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None) -> LogisticProblem:
        if _is_given(self.intercept_scaling) and self.intercept_scaling != 1:
            raise InputError("intercept_scaling is not supported: the intercept is never penalised. Leave it at 1.")
        features = self._read_features(X)
        self.classes_, codes = targets.read_classes(self, y, features)
        if len(self.classes_) < 2:
            raise InputError(f"y has only one class, {self.classes_[0]!r}. Give rows of at least 2 classes.")
        weight = targets.read_weights(sample_weight, features)
        return LogisticProblem(
            design_of(features, self._threads), codes, len(self.classes_), weight, bool(self.fit_intercept)
        )

    def _with_class_weights(self, problem: LogisticProblem) -> LogisticProblem:
        if self.class_weight is None:
            return problem
        codes, weight = problem.codes, problem.weight
        present = self.classes_[np.unique(codes)] if self.class_weight == "balanced" else self.classes_
        factors = compute_class_weight(self.class_weight, classes=present, y=self.classes_[codes], sample_weight=weight)
        factors = factors[np.searchsorted(present, self.classes_).clip(max=len(present) - 1)][codes]
        weight = targets.read_weights(factors if weight is None else factors * weight, codes)
        return drop_unweighted(problem._replace(weight=weight))

    def _l1_ratio(self, given: float | None) -> float:
        if self.penalty == "elasticnet" and given is None:
            raise InputError("penalty='elasticnet' needs an l1_ratio from 0 to 1.")
        return {"l1": 1.0, "l2": 0.0}.get(self.penalty, given or 0.0)

    @property
    def _options(self) -> SolverOptions:
        return SolverOptions(self.tol, self.max_iter)

    def _name_solver(self, problem: LogisticProblem, has_l1: bool) -> None:
        rows, columns = problem.design.shape
        automatic = "lbfgs" if not has_l1 else "newton-cd-gram" if rows >= columns else "newton-cd"
        self.solver_ = automatic if self.solver == "auto" else self.solver

    def _keep_fit(self, fit: LinearFit) -> None:
        self._fit, self.coef_, self.intercept_ = fit, fit.coefficients, fit.intercepts
        if fit.is_separable:
            warn(
                "The classes are separable, wholly or in part, so an unpenalised fit has no finite optimum and these "
                "coefficients are arbitrary. Give a finite C or an alpha above 0.",
                ConvergenceWarning,
            )
        self.separable_ = fit.is_separable
        self._warn_unless(fit.converged or fit.is_separable)

    def decision_function(self, X: MatrixLike) -> np.ndarray:
        """The (rows, classes) raw scores, or for two classes the log odds of the second.

        Args:
            X: Rows with the columns of the fit.
        """
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: MatrixLike) -> np.ndarray:
        """The likeliest class of each row.

        Args:
            X: Rows with the columns of the fit.
        """
        choices = _predicted_codes(self._scores(X))
        return self.classes_[choices]

    def predict_proba(self, X: MatrixLike) -> np.ndarray:
        """The (rows, classes) probabilities, in the order of `classes_`.

        Args:
            X: Rows with the columns of the fit.
        """
        scores = self._scores(X)
        return class_link(scores.shape[1]).inverse(scores)

    def predict_log_proba(self, X: MatrixLike) -> np.ndarray:
        """The logarithms of `predict_proba`, which stay finite where it rounds to 0.

        Args:
            X: Rows with the columns of the fit.
        """
        scores = self._scores(X)
        return class_link(scores.shape[1]).log_inverse(scores)

    def sparsify(self) -> Self:
        """Store `coef_` as a sparse array."""
        check_is_fitted(self)
        self.coef_ = csr_array(self.coef_)
        return self

    def densify(self) -> Self:
        """Store `coef_` as a NumPy array again."""
        check_is_fitted(self)
        self.coef_ = self._current_fit().coefficients
        return self

    @property
    def odds_ratios_(self) -> np.ndarray:
        """By how much one more unit of a column multiplies the odds of each later class against the first."""
        with np.errstate(over="ignore"):
            return np.exp(self._terms()[0][:, 1:])

    def _terms(self) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        estimates = super()._terms()[0]
        return (estimates, {}) if len(estimates) == 1 else (estimates[1:] - estimates[0], {"class": self.classes_[1:]})

    def _uncertainty(self) -> tuple[np.ndarray, float] | None:
        errors = standard_errors(self._fit, bool(self.fit_intercept))
        return None if errors is None else (errors, np.inf)

    def coefficient_table(self, level: float = 0.95) -> "pl.DataFrame":
        """A Polars frame of the log odds and odds ratios of each later class against the first, in the units of X.

        An unpenalised fit adds standard errors, p-values and confidence intervals.

        Args:
            level: The confidence of the intervals, between 0 and 1.
        """
        table = super().coefficient_table(level)
        names = {"coefficient": "odds_ratio", "lower": "odds_ratio_lower", "upper": "odds_ratio_upper"}
        return table.with_columns(table[log].exp().alias(name) for log, name in names.items() if log in table.columns)


class LogisticRegression(_Logistic, PenalisedLinear):
    """Logistic regression, for two classes or many.

    It minimises Σ log loss + `alpha`·(`l1_ratio`·‖w‖₁ + (1 - `l1_ratio`)·‖w‖²/2). An unpenalised fit warns if the
    classes are separable, and otherwise has standard errors in `coefficient_table()`.

    Args:
        penalty: The older way to choose the penalty, which scikit-learn has removed. "l1" and "l2" override
            `l1_ratio`, "elasticnet" leaves it alone, and None fits with no penalty.
        alpha: The strength of the penalty, from 0 up.
        C: 1 / `alpha`, above 0 and up to `np.inf`. Give only one of the two.
        l1_ratio: The share of the penalty that is L1, from 0 (ridge) to 1 (lasso).
        dual: Accepted and ignored.
        tol: The fit ends when the objective is within an estimated 100·`tol`² of its minimum, as a share of it.
        fit_intercept: Whether to fit an intercept, which is never penalised.
        intercept_scaling: Only the default or 1 is accepted, since the intercept is never penalised.
        class_weight: A dict from class to weight, or "balanced" to give every class the same total weight.
        random_state: Accepted and ignored: the fit is deterministic.
        solver: Any of scikit-learn's names. Accepted and ignored: one solver takes every penalty.
        max_iter: The most iterations, each a run of steps with one estimate of the Hessian.
        verbose: If true, print one line when the fit ends.
        warm_start: Whether `fit` starts from the coefficients of the last fit.
        n_jobs: The number of threads; by default, all the cores. It does not change the result.

    Attributes:
        classes_: The classes, sorted.
        coef_: The (classes, columns) coefficients. Two classes have one row, for the log odds of the second.
        intercept_: The intercept for each row of `coef_`.
        odds_ratios_: By how much one more unit of a column multiplies the odds of each later class against the first.
        separable_: Whether an unpenalised fit found that it has no finite optimum.
        solver_: The name that scikit-learn would resolve `solver` to.
        n_iter_: The iterations that were run, in an array of length 1.
        n_features_in_: The number of columns.
        feature_names_in_: The names of the columns, if X had names.

    Examples:
        >>> import foldwise as fw
        >>> X, y = [[0], [1], [2], [3], [4], [5]], ["no", "no", "no", "yes", "yes", "yes"]
        >>> model = fw.LogisticRegression(alpha=0.1).fit(X, y)
        >>> model.predict([[1], [4]]).tolist(), model.predict_proba([[2.5]]).round(2).tolist()
        (['no', 'yes'], [[0.5, 0.5]])
    """

    _parameter_constraints: ClassVar = _CONSTRAINTS | {
        "alpha": [AMOUNT],
        "C": [Interval(Real, 0, None, closed="right"), _DEPRECATED],
        "l1_ratio": [SHARE, None],
        "warm_start": ["boolean"],
    }

    def __init__(
        self,
        penalty: str | None = "deprecated",
        *,
        alpha: float = 1.0,
        C: float | str = "deprecated",
        l1_ratio: float | None = 0.0,
        dual: bool | str = "deprecated",
        tol: float = 1e-4,
        fit_intercept: bool = True,
        intercept_scaling: float | str = "deprecated",
        class_weight: dict[object, float] | str | None = None,
        random_state: int | np.random.RandomState | None = None,
        solver: str = "auto",
        max_iter: int = 100,
        verbose: int = 0,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    @property
    def _parallel_from_cells(self) -> int:  # type: ignore[override]
        """A small L2 fit is one kernel, so it gains from threads sooner."""
        return super()._parallel_from_cells if self.l1_ratio or self.penalty == "l1" else 50_000

    def _shareable(self, only_predicts: bool) -> tuple[str, ...]:
        # A fit that is cut short, or may have no optimum, depends on where it starts.
        is_clear = not _is_given(self.C) or self.alpha == 1
        return ("C", "alpha") if is_clear and self.max_iter >= _AMPLE_ITERATIONS and self._strength > 0 else ()

    @property
    def _strength(self) -> float:
        if _is_given(self.C) and self.alpha != 1:
            raise InputError("Both alpha and C are set, and one is the inverse of the other. Give only one.")
        if self.penalty is None:
            return 0.0
        return 1 / float(self.C) if _is_given(self.C) else float(self.alpha)

    @property
    def _settings(self) -> LinearSettings:
        return LinearSettings(self._strength, self._l1_ratio(self.l1_ratio))

    def _read_problem(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None) -> LogisticProblem:
        problem = self._with_class_weights(drop_unweighted(self._read(X, y, sample_weight)))
        self._name_solver(problem, self._strength > 0 and self._l1_ratio(self.l1_ratio) > 0)
        return problem

    def _keep_fit(self, fit: LinearFit) -> None:
        self.n_iter_ = np.array([fit.iterations], np.int32)
        super()._keep_fit(fit)
        if self.verbose:
            print(f"Fit alpha={self._strength:.6g} in {fit.iterations} iterations")

    def fit(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model.

        Args:
            X: An array, a data frame or a sparse matrix of numbers, with a row for each sample.
            y: The class of each row.
            sample_weight: A weight from 0 up for each row.
        """
        self._validate_params()
        start = self._current_fit() if self.warm_start and self.__sklearn_is_fitted__() else None
        problem = self._read_problem(X, y, sample_weight)
        start = start if start and start.coefficients.shape == (problem.outputs, self.n_features_in_) else None
        self._keep_fit(fit_many(problem, [self._settings], self._options, self._threads, start)[0])
        return self

    def fit_path(
        self, X: MatrixLike, y: ArrayLike, Cs: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> list[Self]:
        """A fitted copy for each of `Cs`, each warm-started from the next stronger penalty.

        Args:
            X: An array, a data frame or a sparse matrix of numbers, with a row for each sample.
            y: The class of each row.
            Cs: The inverse strengths of the penalty, above 0, in any order.
            sample_weight: A weight from 0 up for each row.
        """
        self._validate_params()
        reader, Cs = clone(self).set_params(alpha=1.0), read_strengths(Cs, "Cs", allow_infinite=True)
        return reader._fit_copies([{"C": C} for C in Cs.tolist()], reader._read_problem(X, y, sample_weight))


@np.errstate(divide="ignore")
def _inverse(strengths: ArrayLike) -> np.ndarray:
    return np.divide(1, strengths)


def _fold_scorer(scoring: str | Scorer, classes: np.ndarray) -> Scorer:
    """A metric is told all the classes, if it can be, since a fold may lack some."""
    from sklearn.metrics import get_scorer

    scorer = get_scorer(scoring)
    takes = signature(scorer._score_func).parameters if hasattr(scorer, "_score_func") else ()
    if "labels" in takes:
        positive = {"pos_label": classes[-1]} if len(classes) == 2 and "pos_label" in takes else {}
        scorer = copy(scorer)
        scorer._kwargs = {"labels": classes} | positive | scorer._kwargs
    return scorer


def _scored(scorer: Scorer, model: _Logistic, X: MatrixLike, y: ArrayLike, weight: ArrayLike | None) -> float:
    return scorer(model, X, y) if weight is None else scorer(model, X, y, sample_weight=weight)


class LogisticRegressionCV(_Logistic):
    """`LogisticRegression` with the alpha and l1 ratio of best cross-validated `scoring`.

    Args:
        alphas: A list of strengths, or how many to take on a log scale from 1e4 down to 1e-4.
        Cs: The same for 1 / alpha. Give only one of the two.
        l1_ratios: The shares of L1 to choose from, each from 0 to 1.
        fit_intercept: Whether to fit an intercept, which is never penalised.
        cv: A number of stratified folds (5 by default), a splitter, or pairs of training and held-out row numbers.
        dual: Accepted and ignored.
        penalty: The older way to choose the penalty, which scikit-learn has removed. "l1" and "l2" override the l1
            ratio, and "elasticnet" leaves it alone.
        scoring: A scorer's name, or a function of a model, X and y. The default, and None, mean accuracy.
        solver: Any of scikit-learn's names. Accepted and ignored: one solver takes every penalty.
        tol: The fit ends when the objective is within an estimated 100·`tol`² of its minimum, as a share of it.
        max_iter: The most iterations, each a run of steps with one estimate of the Hessian.
        class_weight: A dict from class to weight, or "balanced" to give every class the same total weight.
        n_jobs: The number of threads; by default, all the cores. It does not change the result.
        verbose: If true, print one line when the fit ends.
        refit: Whether to refit on all the rows with the best penalty, or else to average each fold's best fit.
        intercept_scaling: Only the default or 1 is accepted, since the intercept is never penalised.
        random_state: Accepted and ignored: the fit is deterministic.
        use_legacy_attributes: If true, `alpha_`, `C_` and `l1_ratio_` have a value for each row of `coef_`, `scores_`
            and `coefs_paths_` are dicts by class, and the axis of alphas comes before that of ratios.

    Attributes:
        alpha_: The chosen strength.
        C_: Its inverse.
        l1_ratio_: The chosen share of L1.
        alphas_: The strengths that were tried.
        Cs_: Their inverses.
        l1_ratios_: The shares of L1 that were tried.
        scores_: The (folds, ratios, alphas) held-out scores.
        n_iter_: The iterations of each of those fits.
        coefs_paths_: The coefficients of each of those fits, with any intercept as a last column.
        classes_: The classes, sorted.
        coef_: The (classes, columns) coefficients. Two classes have one row, for the log odds of the second.
        intercept_: The intercept for each row of `coef_`.
        odds_ratios_: By how much one more unit of a column multiplies the odds of each later class against the first.
        separable_: Whether an unpenalised fit found that it has no finite optimum.
        solver_: The name that scikit-learn would resolve `solver` to.
        n_features_in_: The number of columns.
        feature_names_in_: The names of the columns, if X had names.

    Examples:
        >>> import foldwise as fw
        >>> X, y = [[0], [1], [2], [3], [4], [5]], ["no", "no", "no", "yes", "yes", "yes"]
        >>> model = fw.LogisticRegressionCV(alphas=[100, 1], cv=3, scoring="neg_log_loss").fit(X, y)
        >>> model.alpha_, model.scores_.shape
        (1.0, (3, 1, 2))
    """

    _parameter_constraints: ClassVar = _CONSTRAINTS | {
        "alphas": [COUNT, "array-like"],
        "Cs": [COUNT, "array-like", _DEPRECATED],
        "l1_ratios": ["array-like", None],
        "cv": ["cv_object"],
        "scoring": [str, callable, None],
        "refit": ["boolean"],
        "use_legacy_attributes": ["boolean", _DEPRECATED],
    }

    def __init__(
        self,
        *,
        alphas: ArrayLike = 10,
        Cs: ArrayLike = "deprecated",
        l1_ratios: ArrayLike | None = (0.0,),
        fit_intercept: bool = True,
        cv: object = None,
        dual: bool | str = "deprecated",
        penalty: str = "deprecated",
        scoring: str | Scorer | None = "warn",
        solver: str = "auto",
        tol: float = 1e-4,
        max_iter: int = 100,
        class_weight: dict[object, float] | str | None = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        refit: bool = True,
        intercept_scaling: float | str = "deprecated",
        random_state: int | np.random.RandomState | None = None,
        use_legacy_attributes: bool | str = "deprecated",
    ) -> None:
        self._keep(locals())

    @property
    def _scoring(self) -> str | Scorer:
        return "accuracy" if self.scoring in (None, "warn") else self.scoring

    def _score(self, solution: LinearFit, held_out: LogisticProblem) -> float:
        features, codes, weight = held_out.design.matrix, held_out.codes, held_out.weight
        if self._scoring == "accuracy":
            return float(np.average(_predicted_codes(solution.scores(features)) == codes, weights=weight))
        if self.scoring == "neg_log_loss":
            return -held_out.mean_loss(solution)

        # A scorer that calls the model's own `score` gets accuracy.
        stand_in = self._with(scoring=None)
        stand_in._forget("feature_names_in_")
        stand_in.coef_, stand_in.intercept_ = solution[:2]
        return _scored(_fold_scorer(self.scoring, self.classes_), stand_in, features, self.classes_[codes], weight)

    def score(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The score by `scoring`.

        Args:
            X: Rows with the columns of the fit.
            y: The class of each row.
            sample_weight: A weight from 0 up for each row.
        """
        from sklearn.metrics import get_scorer

        return _scored(get_scorer(self._scoring), self._with(scoring=None), X, y, sample_weight)

    def _fit_fold(
        self, problem: LogisticProblem, fold: LinearFold, ratio: float, threads: int
    ) -> list[tuple[LinearFit, float]]:
        training = self._with_class_weights(problem.take_rows(fold.training_rows(len(problem.codes))))
        path = [LinearSettings(alpha, ratio) for alpha in self.alphas_.tolist()]
        held_out = problem.take_rows(np.asarray(fold.held_out))
        return [(fit, self._score(fit, held_out)) for fit in fit_many(training, path, self._options, threads)]

    def _read_grid(self) -> None:
        if self.penalty is None:
            raise InputError("penalty=None leaves no C to choose. Use LogisticRegression.")
        if _is_given(self.Cs) and not np.array_equal(self.alphas, 10):
            raise InputError("Both alphas and Cs are set, and one is the inverse of the other. Give only one.")
        if isinstance(grid := self.Cs if _is_given(self.Cs) else self.alphas, Integral):
            self.alphas_, self.Cs_ = np.logspace(4, -4, int(grid)), np.logspace(-4, 4, int(grid))
        elif _is_given(self.Cs):
            self.Cs_ = read_strengths(grid, "Cs", allow_infinite=True)
            self.alphas_ = 1 / self.Cs_
        else:
            self.alphas_ = read_strengths(grid, "alphas")
            self.Cs_ = _inverse(self.alphas_)
        is_fixed = self.l1_ratios is None or self.penalty in ("l1", "l2")
        self.l1_ratios_ = read_strengths(self._l1_ratio(None) if is_fixed else self.l1_ratios, "l1_ratios")
        if self.l1_ratios_.max() > 1:
            raise InputError(f"l1_ratios is {self.l1_ratios!r}. Give numbers from 0 to 1.")

    def fit(
        self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Self:
        """Choose the penalty by cross-validation, and fit with it.

        Args:
            X: An array, a data frame or a sparse matrix of numbers, with a row for each sample.
            y: The class of each row.
            sample_weight: A weight from 0 up for each row.
            groups: The group of each row, for a `cv` that splits by group.
        """
        self._validate_params()
        self._read_grid()
        problem = self._read(X, y, sample_weight)
        folds, problem = read_folds(self.cv, problem, problem.codes, groups, stratified=True), drop_unweighted(problem)
        tasks = [(fold, ratio) for fold in folds for ratio in self.l1_ratios_.tolist()]
        cost = problem.design.read_cost * (problem.classes - 1)
        with one_blas_thread():
            paths = map_folds(lambda task, threads: self._fit_fold(problem, *task, threads), tasks, cost, self._threads)
        fits, scores = zip(*(step for path in paths for step in path), strict=True)
        self._warn_unless(all(fit.converged for fit in fits))
        shape = len(folds), len(self.l1_ratios_), len(self.alphas_)
        self.scores_, self.n_iter_ = np.reshape(scores, shape), np.reshape([fit.iterations for fit in fits], shape)
        tables = np.array([np.column_stack(fit[:2]) for fit in fits]).reshape(*shape, *fits[0].intercepts.shape, -1)
        self.coefs_paths_ = tables if self.fit_intercept else tables[..., :-1]
        self._choose(problem, tables)
        self._name_solver(problem, bool(self.l1_ratios_.any()))
        if self.verbose:
            print(f"Fit {len(fits)} models on {len(folds)} folds, and chose alpha={self.alpha_:.6g}")
        if _is_given(self.use_legacy_attributes) and self.use_legacy_attributes:
            self._arrange_by_class()
        return self

    def _arrange_by_class(self) -> None:
        """scikit-learn's older layout: an entry for each class, with alphas before l1 ratios."""
        labels = self.classes_[-len(self.coef_) :]
        self.__dict__.update(
            {name: np.full(len(labels), getattr(self, name)) for name in ("alpha_", "C_", "l1_ratio_")},
            n_iter_=self.n_iter_.swapaxes(1, 2)[None],
            scores_={label: self.scores_.swapaxes(1, 2) for label in labels},
            coefs_paths_={label: self.coefs_paths_[..., at, :].swapaxes(1, 2) for at, label in enumerate(labels)},
        )

    def _choose(self, problem: LogisticProblem, tables: np.ndarray) -> None:
        """The best in the mean over the folds, or without `refit` the mean of each fold's best."""
        scores = np.nan_to_num(self.scores_, nan=-np.inf).reshape(len(tables), -1)
        best = np.full(len(tables), scores.sum(axis=0).argmax()) if self.refit else scores.argmax(axis=1)
        ratios, steps = np.divmod(best, len(self.alphas_))
        chosen = slice(1 if self.refit else None)
        # The mean is taken on the scale on which the grid was given.
        mean = (self.Cs_ if _is_given(self.Cs) else self.alphas_)[steps[chosen]].mean()
        both = float(mean), float(_inverse(mean))
        self.C_, self.alpha_ = both if _is_given(self.Cs) else both[::-1]
        self.l1_ratio_ = float(self.l1_ratios_[ratios[chosen]].mean())
        table = tables[np.arange(len(tables)), ratios, steps].mean(axis=0)
        fit = LinearFit(table[:, :-1], table[:, -1])
        if self.refit:
            settings = LinearSettings(self.alpha_, self.l1_ratio_)
            (fit,) = fit_many(self._with_class_weights(problem), [settings], self._options, self._threads, fit)
        self._keep_fit(fit)
