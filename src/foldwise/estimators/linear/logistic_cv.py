"""Logistic regression with a cross-validated penalty."""

from collections.abc import Callable
from copy import copy
from inspect import signature
from numbers import Integral
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from foldwise.annotations import MatrixLike
from foldwise.engines.linear.cross_validation import LinearFold, map_folds
from foldwise.engines.linear.fitting import LinearSettings, fit_many
from foldwise.engines.linear.problem import LinearFit, LogisticProblem
from foldwise.errors import InputError
from foldwise.estimators.linear.base import COUNT, drop_unweighted, read_folds, read_strengths
from foldwise.estimators.linear.logistic import (
    DEPRECATED,
    LOGISTIC_CONSTRAINTS,
    LogisticClassifier,
    is_given,
    predicted_codes,
)
from foldwise.runtime.blas import one_blas_thread

type Scorer = Callable[..., float]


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


def _scored(scorer: Scorer, model: LogisticClassifier, X: MatrixLike, y: ArrayLike, weight: ArrayLike | None) -> float:
    return scorer(model, X, y) if weight is None else scorer(model, X, y, sample_weight=weight)


class LogisticRegressionCV(LogisticClassifier):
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

    _parameter_constraints: ClassVar = LOGISTIC_CONSTRAINTS | {
        "alphas": [COUNT, "array-like"],
        "Cs": [COUNT, "array-like", DEPRECATED],
        "l1_ratios": ["array-like", None],
        "cv": ["cv_object"],
        "scoring": [str, callable, None],
        "refit": ["boolean"],
        "use_legacy_attributes": ["boolean", DEPRECATED],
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
            return float(np.average(predicted_codes(solution.scores(features)) == codes, weights=weight))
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
        if is_given(self.Cs) and not np.array_equal(self.alphas, 10):
            raise InputError("Both alphas and Cs are set, and one is the inverse of the other. Give only one.")
        if isinstance(grid := self.Cs if is_given(self.Cs) else self.alphas, Integral):
            self.alphas_, self.Cs_ = np.logspace(4, -4, int(grid)), np.logspace(-4, 4, int(grid))
        elif is_given(self.Cs):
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
        if is_given(self.use_legacy_attributes) and self.use_legacy_attributes:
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
        mean = (self.Cs_ if is_given(self.Cs) else self.alphas_)[steps[chosen]].mean()
        both = float(mean), float(_inverse(mean))
        self.C_, self.alpha_ = both if is_given(self.Cs) else both[::-1]
        self.l1_ratio_ = float(self.l1_ratios_[ratios[chosen]].mean())
        table = tables[np.arange(len(tables)), ratios, steps].mean(axis=0)
        fit = LinearFit(table[:, :-1], table[:, -1])
        if self.refit:
            settings = LinearSettings(self.alpha_, self.l1_ratio_)
            (fit,) = fit_many(self._with_class_weights(problem), [settings], self._options, self._threads, fit)
        self._keep_fit(fit)
