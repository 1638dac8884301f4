"""The grid search, under scikit-learn's name."""

import warnings
from time import perf_counter
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import get_config, model_selection
from sklearn.base import clone, is_classifier
from sklearn.utils import Tags, get_tags, indexable

from foldwise.annotations import MatrixLike
from foldwise.errors import InputError
from foldwise.estimators.base import Estimator
from foldwise.estimators.grid.candidates import GridCandidate, read_candidates
from foldwise.estimators.grid.evaluation import evaluate_candidates
from foldwise.estimators.grid.job import GridFold, GridJob
from foldwise.estimators.grid.scoring import only_predicts
from foldwise.estimators.grid.stages import RoutedData
from foldwise.sklearn_private import (
    _check_method_params,
    _insert_error_scores,
    _MultimetricScorer,
    _warn_or_raise_about_fit_failures,
)


class GridSearchCV(model_selection.GridSearchCV, Estimator):
    """scikit-learn's grid search, with its parameters and attributes, in which candidates share work on each fold.

    foldwise's estimators share sorts, bins, paths and searches, on `n_jobs` threads (by default, the estimator's own).
    A `Pipeline` fits each distinct prefix of transformers once. Any other estimator is searched by scikit-learn's code.

    Args:
        estimator: An estimator or a `Pipeline`, which is cloned for each fit.
        param_grid: {parameter: values}, all of whose combinations are tried, or a list of such grids.
        scoring: A scorer's name, a function, or a list or dict of them. By default, the estimator's `score`.
        n_jobs: Threads for foldwise's estimators, and processes for others.
        refit: Whether to fit the best candidate on all rows. With several scorers, the name of the one that decides.
            A function of `cv_results_` may return the best index instead.
        cv: A count of folds, a splitter, or (train, test) pairs of indices. By default five, stratified for classes.
        verbose: 1 prints the number of fits, 2 a line for each, and 3 adds its scores.
        pre_dispatch: How many tasks joblib queues at once, when processes are used.
        error_score: The score of a fit that fails, or "raise".
        return_train_score: Whether to score the training rows too.

    Attributes:
        cv_results_: Columns of parameters, scores, ranks and times, with an entry for each candidate.
        best_estimator_: The best candidate, fitted on all rows. Only with `refit`.
        best_index_: Its position in `cv_results_`.
        best_params_: Its parameters.
        best_score_: Its mean test score. Not set if `refit` is a function.
        scorer_: The scorer, or a dict of several.
        multimetric_: Whether there are several.
        n_splits_: The number of folds.
        refit_time_: The seconds that the refit took.
        classes_: Those of the best estimator, if it is a classifier.
        n_features_in_: The number of columns of X.
        feature_names_in_: Their names, if X had any.

    Examples:
        >>> from foldwise import GridSearchCV, Ridge
        >>> X, y = [[x] for x in range(10)], [2 * x for x in range(10)]
        >>> GridSearchCV(Ridge(), {"alpha": [0.1, 10.0]}).fit(X, y).best_params_
        {'alpha': 0.1}
    """

    def fit(self, X: MatrixLike, y: ArrayLike | None = None, **params: object) -> Self:
        """`groups` goes to the splitter, `sample_weight` to the estimator and the scorer, and the rest to its `fit`."""
        self._validate_params()
        scorer, refit_metric = self._get_scorers()
        if not (candidates := self._candidates(scorer, params)):
            return super().fit(X, y, **params)
        X, y = indexable(X, y)
        routed = self._get_routed_params_for_fit(_check_method_params(X, params=params))
        rows, folds = RoutedData(X, y, dict(routed.estimator.fit)), self._folds(X, y, routed.splitter.split)
        reporting = self.error_score, self.return_train_score, self.verbose, len(folds)
        job = GridJob(self.estimator, rows, dict(routed.scorer.score), self.scoring, scorer, *reporting)
        results = self._evaluate(job, candidates, folds)
        self.scorer_ = scorer._scorers if isinstance(scorer, _MultimetricScorer) else scorer
        if self.refit or not self.multimetric_:
            self._choose(results, self.refit if self.multimetric_ else refit_metric)
        if self.refit:
            self._refit(rows, candidates[self.best_index_])
        self.cv_results_ = results
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = get_tags(self.estimator).target_tags.multi_output
        return tags

    def _candidates(self, scorer: object, params: dict[str, object]) -> list[GridCandidate] | None:
        config = get_config()
        is_routed = config["enable_metadata_routing"] and params
        if is_routed or config["array_api_dispatch"] or hasattr(self, "_skl_callbacks"):
            return None
        grid = list(model_selection.ParameterGrid(self.param_grid))
        return read_candidates(self.estimator, grid, params.keys() - {"groups"}, only_predicts(scorer))

    def _folds(self, X: MatrixLike, y: MatrixLike, options: dict[str, object]) -> list[GridFold]:
        cv, classifies = 5 if self.cv is None else self.cv, is_classifier(self.estimator)
        # Finding out that these are labels takes as long as a small fit.
        if classifies and isinstance(cv, int) and type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind in "biuU":
            cv = model_selection.StratifiedKFold(cv)
        cv = model_selection.check_cv(cv, y, classifier=classifies)
        self.n_splits_ = cv.get_n_splits(X, y, **options)
        folds = [GridFold(number, *map(np.asarray, sides)) for number, sides in enumerate(cv.split(X, y, **options))]
        if len(folds) != self.n_splits_:
            raise InputError(
                "cv.split and cv.get_n_splits return inconsistent results. "
                f"Expected {self.n_splits_} splits, got {len(folds)}."
            )
        if not folds:
            raise InputError("No fits were performed, since cv gave no splits. A generator can be used only once.")
        return folds

    def _evaluate(self, job: GridJob, candidates: list[GridCandidate], folds: list[GridFold]) -> dict[str, Any]:
        if self.verbose:
            fits = len(candidates) * len(folds)
            print(f"Fitting {len(folds)} folds for each of {len(candidates)} candidates, totalling {fits} fits")
        # scikit-learn's checks set and restore the warning filters, which on threads can leave them changed.
        with warnings.catch_warnings():
            found = evaluate_candidates(job, candidates, folds, self.n_jobs, self.pre_dispatch)
        outcomes = [found[key] for key in sorted(found)]
        _warn_or_raise_about_fit_failures(outcomes, self.error_score)
        if callable(self.scoring):
            _insert_error_scores(outcomes, self.error_score)
        self.multimetric_ = isinstance(outcomes[0]["test_scores"], dict)
        if callable(self.scoring) and self.multimetric_:
            self._check_refit_for_multimetric(outcomes[0]["test_scores"])
        return self._format_results([candidate.parameters for candidate in candidates], len(folds), outcomes)

    def _choose(self, results: dict[str, Any], metric: object) -> None:
        self.best_index_ = self._select_best_index(self.refit, metric, results)
        self.best_params_ = results["params"][self.best_index_]
        if not callable(self.refit):
            self.best_score_ = results[f"mean_test_{metric}"][self.best_index_]

    def _refit(self, rows: RoutedData, best: GridCandidate) -> None:
        estimator = clone(self.estimator).set_params(**clone(best.parameters, safe=False))
        model, began = estimator[-1] if best.model.name else estimator, perf_counter()
        if lends_threads := best.is_ours and self.n_jobs is not None:
            model.n_jobs = self.n_jobs
        estimator.fit(rows.X, rows.y, **rows.options)
        if lends_threads:
            model.n_jobs = best.model.template.n_jobs
        self.best_estimator_, self.refit_time_ = estimator, perf_counter() - began
        if hasattr(estimator, "feature_names_in_"):
            self.feature_names_in_ = estimator.feature_names_in_
