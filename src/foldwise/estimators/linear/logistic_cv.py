"""Logistic regression with a cross-validated penalty."""

from copy import copy
from inspect import signature
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np

from foldwise.engines.linear.logistic import Labelled, LogisticFit, LogisticPath, penalty_of
from foldwise.engines.linear.validation import Fold, map_folds
from foldwise.errors import InputError
from foldwise.estimators.linear.base import COUNT, read_strengths, weighed
from foldwise.estimators.linear.folds import read_folds
from foldwise.estimators.linear.logistic import LOGISTIC_CONSTRAINTS, Logistic, choices_of
from foldwise.models.linear import Solution
from foldwise.runtime.blas import one_blas_thread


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


class LogisticRegressionCV(Logistic):
    """`LogisticRegression` with the C and l1 ratio of best cross-validated `scoring`, by default accuracy.

    The attributes have the shapes that scikit-learn gives for `use_legacy_attributes`, which here defaults to False.
    """

    _parameter_constraints: ClassVar = LOGISTIC_CONSTRAINTS | {
        "alphas": [COUNT, "array-like"],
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
        alphas: Any = 10,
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
            return float(np.average(choices_of(solution.scores(features)) == codes, weights=weight))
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
        given = [name for name in ("alphas", "Cs") if not np.array_equal(getattr(self, name), 10)] or ["Cs"]
        if len(given) > 1:
            raise InputError("Both alphas and Cs are set, and one is the inverse of the other. Give only one.")
        with np.errstate(divide="ignore"):
            if isinstance(grid := getattr(self, given[0]), Integral):
                self.Cs_ = np.logspace(-4, 4, int(grid))
            else:
                self.Cs_ = read_strengths(grid, given[0], allow_infinite=True) ** (1 if given == ["Cs"] else -1)
            self.alphas_ = 1 / self.Cs_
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
        self.alpha_ = 1 / self.C_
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
