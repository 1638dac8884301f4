"""The whole pipeline as a scikit-learn estimator."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import polars as pl
from numpy.random import RandomState
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from foldwise import pipeline
from foldwise.annotations import MatrixLike
from foldwise.errors import InputError
from foldwise.estimators.base import Estimator
from foldwise.estimators.targets import draw_seed, encode_labels, read_target, read_weights
from foldwise.objectives.tasks import task_for
from foldwise.pipeline.forked import fork_safe
from foldwise.pipeline.recipe import Label, Recipe, SearchOptions, ValidationOptions
from foldwise.table.values import tidied


@dataclass(kw_only=True, eq=False, repr=False)
class _Auto(Estimator, SearchOptions, ValidationOptions):
    """Its parameters are the inherited options of `fit`, and these."""

    _parameter_constraints: ClassVar = {"random_state": ["random_state"]}  # `fit` checks the others
    test_size: float = 0
    diagnostics: bool = False
    random_state: int | RandomState | None = 0
    n_jobs: int | None = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.input_tags.sparse = False
        return tags

    def _table(self, X: MatrixLike, *, reset: bool) -> MatrixLike:
        """Named columns stay as they are, so that the pipeline sees their types. Others go by position."""
        if not reset:
            check_is_fitted(self)
        is_frame = hasattr(X, "columns")
        X = X if is_frame else _as_array(X)
        validate_data(self, X, reset=reset, skip_check_array=True)
        return _as_array(X) if is_frame and not hasattr(self, "feature_names_in_") else X

    def _fit(
        self,
        table: MatrixLike,
        target: np.ndarray,
        sample_weight: ArrayLike | None,
        groups: ArrayLike | None,
        **settled: object,
    ) -> Self:
        self._validate_params()
        if len(target) < 2:
            raise InputError(f"X has {len(target)} sample(s). Give enough rows to cross-validate.")
        if groups is not None and self.group is not None:
            raise InputError("Both group and groups are given. Name a column, or pass the values.")
        options = self.get_params(deep=False) | settled | {"group": self.group if groups is None else groups}
        seed, _ = draw_seed(options.pop("random_state")), options.pop("n_jobs")
        weight = read_weights(sample_weight, target)
        self.model_ = pipeline.fit(table, target, weight=weight, seed=seed, threads=self._threads, **options)
        self.leaderboard_ = self.model_.leaderboard
        self.best_score_ = self.model_.fitted.results.ranking.cv_corrected
        return self


@dataclass(kw_only=True, eq=False, repr=False)
class AutoClassifier(ClassifierMixin, _Auto):
    """Audits a table, searches every family of classifiers, and keeps the best.

    It runs `foldwise.fit`. By default no test rows are held out and nothing is explained, since the caller has a test
    of its own. X may have text, categories, dates and missing values.

    Args:
        metric: What candidates are ranked by; log_loss by default.
        types: Overrides of inferred types, as {column: type}: number, boolean, category, date, text or identifier.
        drop: Columns that must not be features.
        keep: Columns that stay features whatever the audit finds.
        split: "auto" follows the audit; "group" and "time" insist; "random" declares the rows independent.
        group: A column of X whose values stay on one side of every split.
        time: A column of X by which every split goes forward.
        folds: A count, "loo", a scikit-learn splitter, or pairs of row positions. By default five.
        repeats: Of the folds; by default 3 on a small table, and else 1.
        test_size: The share of rows held out for the test scores of `model_`.
        store_rows: Whether the model may hold training rows: rare levels and words, and k-NN or SVM members.
        models: Family names, {family: {setting: values}} or scikit-learn estimators. The baseline always runs.
        effort: How much work the search plans: "quick", "standard" or "thorough".
        time_limit: Seconds for the whole fit. The plan is cut or extended, so runs may differ.
        prefer: What ships among tied models: "accuracy", "simple" or "fast".
        diagnostics: Whether `model_` stores the importances and diagnoses that its report shows.
        random_state: Fixes every random choice.
        n_jobs: Threads; every allowed core by default. The model does not depend on it.
        positive: The positive class of two: by default true, 1 or yes, or else the rarer one.
        calibration: "auto" calibrates only where that helps; or "none", "temperature", "sigmoid" or "isotonic".

    Attributes:
        model_: The `foldwise.Model`, to save, export, explain or report.
        leaderboard_: Every candidate, best first, as a Polars frame.
        best_score_: The chosen model's cross-validated score, corrected for selection bias. A loss is not negated.
        classes_: The sorted labels, in the order of the columns of `predict_proba`.
        n_features_in_: The number of columns of X.
        feature_names_in_: Their names, if X had any.

    Examples:
        >>> from foldwise import AutoClassifier
        >>> from sklearn.datasets import load_wine
        >>> X, y = load_wine(return_X_y=True)
        >>> AutoClassifier(models="linear", effort="quick").fit(X, y).predict(X[[0, 70, 170]]).tolist()
        [0, 1, 2]
    """

    positive: Label | None = Recipe.positive
    calibration: str = Recipe.calibration

    def fit(
        self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Self:
        """Rows with the same value in `groups` stay on one side of every split."""
        table = self._table(X, reset=True)
        classes, codes = encode_labels(read_target(self, y, table, numeric=False))
        if len(classes) < 2:
            raise InputError("y has only one class. Give rows of at least two.")
        if self.positive is not None and self.positive not in classes.tolist():
            raise InputError(f"The positive class {self.positive!r} is not a label. Choose from {classes.tolist()}.")
        # The pipeline reads " a" as "a" and "" as missing, where an estimator must give back the labels that it got.
        names = np.array(classes.tolist())
        names = names if _read_as_they_are(names) else np.arange(len(classes))
        positive = None if self.positive is None else names[classes.tolist().index(self.positive)].item()
        self._fit(table, names[codes], sample_weight, groups, task=task_for(len(classes)), positive=positive)
        self.classes_ = classes
        return self

    def predict(self, X: MatrixLike) -> np.ndarray:
        """By the rule that was tuned for `metric`, if it has one, and else the likeliest class."""
        probabilities = self.predict_proba(X)
        return self.classes_[self.model_.fitted.decision.decide(probabilities)]

    def predict_proba(self, X: MatrixLike) -> np.ndarray:
        """For each row, the calibrated probability of each of `classes_`."""
        table = self._table(X, reset=False)
        return self.model_.predict_proba(table, threads=self._threads)


class AutoRegressor(RegressorMixin, _Auto):
    """Audits a table, searches every family of regressors, and keeps the best.

    It runs `foldwise.fit`. By default no test rows are held out and nothing is explained, since the caller has a test
    of its own. X may have text, categories, dates and missing values.

    Args:
        metric: What candidates are ranked by; rmse by default.
        types: Overrides of inferred types, as {column: type}: number, boolean, category, date, text or identifier.
        drop: Columns that must not be features.
        keep: Columns that stay features whatever the audit finds.
        split: "auto" follows the audit; "group" and "time" insist; "random" declares the rows independent.
        group: A column of X whose values stay on one side of every split.
        time: A column of X by which every split goes forward.
        folds: A count, "loo", a scikit-learn splitter, or pairs of row positions. By default five.
        repeats: Of the folds; by default 3 on a small table, and else 1.
        test_size: The share of rows held out for the test scores of `model_`.
        store_rows: Whether the model may hold training rows: rare levels and words, and k-NN or SVM members.
        models: Family names, {family: {setting: values}} or scikit-learn estimators. The baseline always runs.
        effort: How much work the search plans: "quick", "standard" or "thorough".
        time_limit: Seconds for the whole fit. The plan is cut or extended, so runs may differ.
        prefer: What ships among tied models: "accuracy", "simple" or "fast".
        diagnostics: Whether `model_` stores the importances and diagnoses that its report shows.
        random_state: Fixes every random choice.
        n_jobs: Threads; every allowed core by default. The model does not depend on it.

    Attributes:
        model_: The `foldwise.Model`, to save, export, explain or report.
        leaderboard_: Every candidate, best first, as a Polars frame.
        best_score_: The chosen model's cross-validated score, corrected for selection bias. A loss is not negated.
        n_features_in_: The number of columns of X.
        feature_names_in_: Their names, if X had any.

    Examples:
        >>> from foldwise import AutoRegressor
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True)
        >>> round(AutoRegressor(models="linear", effort="quick").fit(X, y).score(X, y), 1)
        0.5
    """

    def fit(
        self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Self:
        """Rows with the same value in `groups` stay on one side of every split."""
        table = self._table(X, reset=True)
        return self._fit(table, read_target(self, y, table, numeric=True), sample_weight, groups, task=task_for(0))

    def predict(self, X: MatrixLike) -> np.ndarray:
        """A value for each row."""
        table = self._table(X, reset=False)
        return self.model_.predict(table, threads=self._threads)


def _as_array(X: MatrixLike) -> np.ndarray:
    return check_array(X, dtype=None, ensure_all_finite=False)


@fork_safe
def _read_as_they_are(labels: np.ndarray) -> bool:
    if labels.dtype.kind != "U":
        return labels.dtype.kind in "biuf"
    return tidied(pl.Series(labels)).to_list() == labels.tolist() and len(set(np.char.lower(labels))) == len(labels)
