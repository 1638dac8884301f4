"""Logistic regression: single fits, paths, and cross-validated paths."""

import warnings
from copy import copy
from inspect import signature
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from scipy.sparse import csr_array
from scipy.special import log_expit, log_softmax
from sklearn.base import ClassifierMixin, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.validation import check_is_fitted

from foldwise.engines.linear.design import design_of
from foldwise.engines.linear.inference import logistic_errors
from foldwise.engines.linear.logistic import Labelled, LogisticFit, LogisticPath, penalty_of
from foldwise.engines.linear.model import Solution, probabilities
from foldwise.engines.linear.validation import Fold, map_folds
from foldwise.errors import InputError
from foldwise.estimators import targets
from foldwise.estimators.linear.base import CONSTRAINTS, COUNT, SHARE, Linear, read_strengths, weighed
from foldwise.estimators.linear.folds import read_folds
from foldwise.runtime.blas import one_blas_thread

_AMPLE_ITERATIONS = 100
_CONSTRAINTS = CONSTRAINTS | {
    "penalty": [StrOptions({"l1", "l2", "elasticnet", "deprecated"}), None],
    "dual": ["boolean"],
    "intercept_scaling": [Real],
    "class_weight": [dict, StrOptions({"balanced"}), None],
    "random_state": ["random_state"],
    "solver": [StrOptions({"lbfgs", "liblinear", "newton-cg", "newton-cholesky", "sag", "saga"})],
    "max_iter": [Interval(Integral, 0, None, closed="left")],
    "verbose": ["verbose"],
}


def _log_probabilities(scores: np.ndarray) -> np.ndarray:
    return log_expit(scores * [-1.0, 1.0]) if scores.shape[1] == 1 else log_softmax(scores, axis=1)


def _choices(scores: np.ndarray) -> np.ndarray:
    return (scores[:, 0] > 0).view(np.uint8) if scores.shape[1] == 1 else scores.argmax(axis=1)


def _fold_scorer(scoring: Any, classes: np.ndarray) -> Any:
    """A metric is told all the classes, if it can be, since a fold may lack some."""
    from sklearn.metrics import get_scorer

    scorer = get_scorer(scoring)
    takes = signature(scorer._score_func).parameters if hasattr(scorer, "_score_func") else ()
    if "labels" in takes:
        positive = {"pos_label": classes[-1]} if len(classes) == 2 and "pos_label" in takes else {}
        scorer = copy(scorer)
        scorer._kwargs = {"labels": classes} | positive | scorer._kwargs
    return scorer


def _scored(scorer: Any, model: Any, X: Any, y: Any, weight: Any) -> float:
    return scorer(model, X, y) if weight is None else scorer(model, X, y, sample_weight=weight)


class _Logistic(ClassifierMixin, Linear):
    def _read(self, X: Any, y: Any, sample_weight: Any) -> Labelled:
        if self.intercept_scaling != 1:
            raise InputError("intercept_scaling is not supported: the intercept is never penalised. Leave it at 1.")
        features = self._read_features(X)
        self.classes_, codes = targets.encode_labels(targets.read_labels(self, y, features))
        if len(self.classes_) < 2:
            raise InputError(f"y has only one class, {self.classes_[0]!r}. Give rows of at least 2 classes.")
        weight = targets.read_weights(sample_weight, features)
        return Labelled(design_of(features, self._threads), codes, len(self.classes_), weight, bool(self.fit_intercept))

    def _with_class_weights(self, problem: Labelled) -> Labelled:
        if self.class_weight is None:
            return problem
        codes, weight = problem.codes, problem.weight
        present = self.classes_[np.unique(codes)] if self.class_weight == "balanced" else self.classes_
        factors = compute_class_weight(self.class_weight, classes=present, y=self.classes_[codes], sample_weight=weight)
        factors = factors[np.searchsorted(present, self.classes_).clip(max=len(present) - 1)][codes]
        return problem._replace(weight=targets.read_weights(factors if weight is None else factors * weight, codes))

    def _l1_ratio(self, given: float | None) -> float:
        if self.penalty == "elasticnet" and given is None:
            raise InputError("penalty='elasticnet' needs an l1_ratio from 0 to 1.")
        return {"l1": 1.0, "l2": 0.0}.get(self.penalty, given or 0.0)

    def _keep_fit(self, fit: LogisticFit) -> None:
        self._fit, (self.coef_, self.intercept_, _, converged) = fit, fit.solution
        if fit.is_separable:
            warnings.warn(
                "The classes are separable, wholly or in part, so an unpenalised fit has no finite optimum and these "
                "coefficients are arbitrary. Give a finite C.",
                ConvergenceWarning,
                stacklevel=4,
            )
        self.separable_ = fit.is_separable
        self._warn_unless(converged or fit.is_separable)

    def decision_function(self, X: Any) -> np.ndarray:
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> np.ndarray:
        choices = _choices(self._scores(X))
        return self.classes_[choices]

    def predict_proba(self, X: Any) -> np.ndarray:
        return probabilities(self._scores(X))

    def predict_log_proba(self, X: Any) -> np.ndarray:
        return _log_probabilities(self._scores(X))

    def sparsify(self) -> Self:
        check_is_fitted(self)
        self.coef_ = csr_array(self.coef_)
        return self

    def densify(self) -> Self:
        check_is_fitted(self)
        self.coef_ = self._solution().coefficients
        return self

    @property
    def odds_ratios_(self) -> np.ndarray:
        """By how much one more unit of a column multiplies the odds of each later class against the first."""
        with np.errstate(over="ignore"):
            return np.exp(self._terms()[0][:, 1:])

    def _terms(self) -> tuple[np.ndarray, dict[str, Any]]:
        estimates = super()._terms()[0]
        return (estimates, {}) if len(estimates) == 1 else (estimates[1:] - estimates[0], {"class": self.classes_[1:]})

    def _uncertainty(self) -> tuple[np.ndarray, float] | None:
        errors = logistic_errors(self._fit, bool(self.fit_intercept))
        return None if errors is None else (errors, np.inf)

    def coefficient_table(self, level: float = 0.95) -> Any:
        """A Polars frame of the log odds and odds ratios of each later class against the first, in the units of X.

        An unpenalised fit adds standard errors, p-values and the intervals that have confidence `level`.
        """
        table = super().coefficient_table(level)
        names = {"coefficient": "odds_ratio", "lower": "odds_ratio_lower", "upper": "odds_ratio_upper"}
        return table.with_columns(table[log].exp().alias(name) for log, name in names.items() if log in table.columns)


class LogisticRegression(_Logistic):
    """`C`·Σ log loss + `l1_ratio`·‖w‖₁ + (1 - `l1_ratio`)·‖w‖²/2, for two classes or many.

    `C=np.inf` is unpenalised; it warns, and sets `separable_`, if no finite optimum exists. Beyond scikit-learn's
    attributes there are `odds_ratios_` and `coefficient_table()`.
    """

    _parameter_constraints: ClassVar = _CONSTRAINTS | {
        "C": [Interval(Real, 0, None, closed="right")],
        "l1_ratio": [SHARE, None],
        "warm_start": ["boolean"],
    }

    def __init__(
        self,
        penalty: str | None = "deprecated",
        *,
        C: float = 1.0,
        l1_ratio: float | None = 0.0,
        dual: bool = False,
        tol: float = 1e-4,
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        random_state: Any = None,
        solver: str = "lbfgs",
        max_iter: int = 100,
        verbose: int = 0,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    def _shareable(self, only_predicts: bool) -> tuple[str, ...]:
        # A fit that is cut short, or may have no optimum, depends on where it starts.
        return ("C",) if self.max_iter >= _AMPLE_ITERATIONS and self.penalty and np.isfinite(self.C) else ()

    def _path(self, X: Any, y: Any, sample_weight: Any) -> LogisticPath:
        start = self._solution() if self.warm_start and self.__sklearn_is_fitted__() else None
        problem = weighed(self._with_class_weights(weighed(self._read(X, y, sample_weight))))
        shape = 1 if problem.classes == 2 else problem.classes, self.n_features_in_
        start = start if start and start.coefficients.shape == shape else None
        return LogisticPath(problem, self.tol, self.max_iter, self._threads, start)

    def _fit_on(self, path: LogisticPath) -> Self:
        fit = path.fit(penalty_of(self.C if self.penalty else np.inf, self._l1_ratio(self.l1_ratio)))
        self.n_iter_ = np.array([fit.solution.iterations], np.int32)
        self._keep_fit(fit)
        if self.verbose:
            print(f"Fit C={self.C:.6g} in {fit.solution.iterations} iterations")
        return self

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        self._validate_params()
        return self._fit_on(self._path(X, y, sample_weight))

    def fit_path(self, X: Any, y: Any, Cs: Any, sample_weight: Any = None) -> list[Self]:
        """A fitted copy for each of `Cs`, each started from the one before."""
        self._validate_params()
        reader, Cs = clone(self), read_strengths(Cs, "Cs", allow_infinite=True)
        path, copies = reader._path(X, y, sample_weight), reader._copies("C", Cs.tolist())
        for place in np.argsort(Cs, kind="stable"):
            copies[place]._fit_on(path)
        return copies


class LogisticRegressionCV(_Logistic):
    """`LogisticRegression` with the C and l1 ratio of best cross-validated `scoring`, by default accuracy.

    The attributes have the shapes that scikit-learn gives for `use_legacy_attributes`, which here defaults to False.
    """

    _parameter_constraints: ClassVar = _CONSTRAINTS | {
        "Cs": [COUNT, "array-like"],
        "l1_ratios": ["array-like", None],
        "cv": ["cv_object"],
        "scoring": [str, callable, None],
        "refit": ["boolean"],
        "use_legacy_attributes": ["boolean"],
    }

    def __init__(
        self,
        *,
        Cs: Any = 10,
        l1_ratios: Any = None,
        fit_intercept: bool = True,
        cv: Any = None,
        dual: bool = False,
        penalty: str = "deprecated",
        scoring: Any = None,
        solver: str = "lbfgs",
        tol: float = 1e-4,
        max_iter: int = 100,
        class_weight: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        refit: bool = True,
        intercept_scaling: float = 1.0,
        random_state: Any = None,
        use_legacy_attributes: bool = False,
    ) -> None:
        self._keep(locals())

    def _score(self, solution: Solution, held_out: Labelled) -> float:
        features, codes, weight = held_out.design.matrix, held_out.codes, held_out.weight
        if self.scoring in (None, "accuracy"):
            return float(np.average(_choices(solution.scores(features)) == codes, weights=weight))
        if self.scoring == "neg_log_loss":
            return -held_out.mean_loss(solution)

        # A scorer that calls the model's own `score` gets accuracy.
        stand_in = self._with(scoring=None)
        stand_in.__dict__.pop("feature_names_in_", None)
        stand_in.coef_, stand_in.intercept_ = solution[:2]
        return _scored(_fold_scorer(self.scoring, self.classes_), stand_in, features, self.classes_[codes], weight)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """By `scoring`."""
        from sklearn.metrics import get_scorer

        return _scored(get_scorer(self.scoring or "accuracy"), self._with(scoring=None), X, y, sample_weight)

    def _fit_fold(self, problem: Labelled, fold: Fold, ratio: float, threads: int) -> list[tuple[Solution, float]]:
        training = weighed(self._with_class_weights(problem.take_rows(fold.training_rows(len(problem.codes)))))
        path, held_out = LogisticPath(training, self.tol, self.max_iter, threads), problem.take_rows(fold.held_out)
        fits = {C: path.fit(penalty_of(C, ratio)).solution for C in np.unique(self.Cs_).tolist()}
        return [(fits[C], self._score(fits[C], held_out)) for C in self.Cs_.tolist()]

    def _read_grid(self) -> None:
        if self.penalty is None:
            raise InputError("penalty=None leaves no C to choose. Use LogisticRegression.")
        is_count = isinstance(self.Cs, Integral)
        self.Cs_ = np.logspace(-4, 4, self.Cs) if is_count else read_strengths(self.Cs, "Cs", allow_infinite=True)
        is_fixed = self.l1_ratios is None or self.penalty in ("l1", "l2")
        self.l1_ratios_ = read_strengths(self._l1_ratio(None) if is_fixed else self.l1_ratios, "l1_ratios")
        if self.l1_ratios_.max() > 1:
            raise InputError(f"l1_ratios is {self.l1_ratios!r}. Give numbers from 0 to 1.")

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        self._validate_params()
        self._read_grid()
        problem = self._read(X, y, sample_weight)
        folds, problem = read_folds(self.cv, problem, problem.codes, groups, stratified=True), weighed(problem)
        tasks = [(fold, ratio) for fold in folds for ratio in self.l1_ratios_.tolist()]
        cost = problem.design.read_cost * (problem.classes - 1)
        with one_blas_thread():
            paths = map_folds(
                lambda task, threads: self._fit_fold(problem, task[0], task[1], threads), tasks, cost, self._threads
            )
        fits, scores = zip(*(step for path in paths for step in path), strict=True)
        self._warn_unless(all(fit.converged for fit in fits))
        shape = len(folds), len(self.l1_ratios_), len(self.Cs_)
        self.scores_, self.n_iter_ = np.reshape(scores, shape), np.reshape([fit.iterations for fit in fits], shape)
        tables = np.array([np.column_stack(fit[:2]) for fit in fits]).reshape(*shape, *fits[0].intercepts.shape, -1)
        self.coefs_paths_ = tables if self.fit_intercept else tables[..., :-1]
        self._choose(problem, tables)
        if self.verbose:
            print(f"Fit {len(fits)} models on {len(folds)} folds, and chose C={self.C_:.6g}")
        if self.use_legacy_attributes:
            self._arrange_by_class()
        return self

    def _arrange_by_class(self) -> None:
        """scikit-learn's older layout: an entry for each class, with Cs before l1 ratios, if any were given."""
        labels = self.classes_[-len(self.coef_) :]

        def turned(table: np.ndarray) -> np.ndarray:
            return table[:, 0] if self.l1_ratios is None else table.swapaxes(1, 2)

        self.__dict__.update(
            C_=np.full(len(labels), self.C_),
            l1_ratio_=np.full(len(labels), self.l1_ratio_),
            n_iter_=turned(self.n_iter_)[None],
            scores_={label: turned(self.scores_) for label in labels},
            coefs_paths_={label: turned(self.coefs_paths_[..., at, :]) for at, label in enumerate(labels)},
        )

    def _choose(self, problem: Labelled, tables: np.ndarray) -> None:
        """The best in the mean over the folds, or without `refit` the mean of each fold's best."""
        scores = np.nan_to_num(self.scores_, nan=-np.inf).reshape(len(tables), -1)
        best = np.full(len(tables), scores.sum(axis=0).argmax()) if self.refit else scores.argmax(axis=1)
        ratios, steps = np.divmod(best, len(self.Cs_))
        chosen = slice(1 if self.refit else None)
        self.C_, self.l1_ratio_ = float(self.Cs_[steps[chosen]].mean()), float(self.l1_ratios_[ratios[chosen]].mean())
        table = tables[np.arange(len(tables)), ratios, steps].mean(axis=0)
        fit = LogisticFit(Solution(table[:, :-1], table[:, -1]))
        if self.refit:
            problem = weighed(self._with_class_weights(problem))
            path = LogisticPath(problem, self.tol, self.max_iter, self._threads, fit.solution)
            fit = path.fit(penalty_of(self.C_, self.l1_ratio_))
        self._keep_fit(fit)
