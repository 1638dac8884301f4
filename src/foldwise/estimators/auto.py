"""The whole pipeline as a scikit-learn estimator."""

from typing import Any, ClassVar, Self

import numpy as np
import polars as pl
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from foldwise import pipeline
from foldwise.errors import InputError
from foldwise.estimators.base import Estimator
from foldwise.estimators.targets import draw_seed, encode_labels, read_target, read_weights
from foldwise.pipeline.forked import fork_safe
from foldwise.table.values import tidied

_SHARED_DOC = """

    The parameters are those of `foldwise.fit`, with `random_state` for its seed and `n_jobs` for its threads. By
    default no test rows are held out and nothing is explained, since the caller has a test of its own. X may have
    text, categories, dates and missing values; `group`, `time`, `drop`, `keep` and `types` name its columns.

    Attributes:
        model_: The `foldwise.Model`, to save, export, explain or report.
        leaderboard_: Every candidate, best first.
        best_score_: The chosen model's `cv_corrected`, which is never negated.
    """


class _Auto(Estimator):
    _parameter_constraints: ClassVar = {"random_state": ["random_state"]}  # `fit` checks the others
    random_state: Any
    group: str | None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.input_tags.sparse = False
        return tags

    def _table(self, X: Any, *, reset: bool) -> Any:
        """Named columns stay as they are, so that the pipeline sees their types. Others go by position."""
        if not reset:
            check_is_fitted(self)
        is_frame = hasattr(X, "columns")
        X = X if is_frame else _as_array(X)
        validate_data(self, X, reset=reset, skip_check_array=True)
        return _as_array(X) if is_frame and not hasattr(self, "feature_names_in_") else X

    def _fit(self, table: Any, target: np.ndarray, sample_weight: Any, groups: Any, **settled: Any) -> Self:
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


class AutoClassifier(ClassifierMixin, _Auto):
    __doc__ = "Audits a table, searches every family of classifiers, and keeps the best." + _SHARED_DOC
    positive: Any

    def __init__(
        self,
        *,
        metric: str | None = None,
        positive: Any = None,
        models: Any = None,
        effort: str = "standard",
        time_limit: float | None = None,
        prefer: str = "accuracy",
        split: str = "auto",
        folds: Any = None,
        repeats: int | None = None,
        group: str | None = None,
        time: str | None = None,
        types: Any = None,
        drop: Any = (),
        keep: Any = (),
        test_size: float = 0,
        calibration: str = "auto",
        diagnostics: bool = False,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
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
        task = "binary" if len(classes) == 2 else "multiclass"
        self._fit(table, names[codes], sample_weight, groups, task=task, positive=positive)
        self.classes_ = classes
        return self

    def predict(self, X: Any) -> np.ndarray:
        """By the rule that was tuned for `metric`, if it has one, and else the likeliest class."""
        probabilities = self.predict_proba(X)
        return self.classes_[self.model_.fitted.decision.decide(probabilities)]

    def predict_proba(self, X: Any) -> np.ndarray:
        table = self._table(X, reset=False)
        return self.model_.predict_proba(table, threads=self._threads)


class AutoRegressor(RegressorMixin, _Auto):
    __doc__ = "Audits a table, searches every family of regressors, and keeps the best." + _SHARED_DOC

    def __init__(
        self,
        *,
        metric: str | None = None,
        models: Any = None,
        effort: str = "standard",
        time_limit: float | None = None,
        prefer: str = "accuracy",
        split: str = "auto",
        folds: Any = None,
        repeats: int | None = None,
        group: str | None = None,
        time: str | None = None,
        types: Any = None,
        drop: Any = (),
        keep: Any = (),
        test_size: float = 0,
        diagnostics: bool = False,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Rows with the same value in `groups` stay on one side of every split."""
        table = self._table(X, reset=True)
        return self._fit(table, read_target(self, y, table, numeric=True), sample_weight, groups, task="regression")

    def predict(self, X: Any) -> np.ndarray:
        table = self._table(X, reset=False)
        return self.model_.predict(table, threads=self._threads)


def _as_array(X: Any) -> np.ndarray:
    return check_array(X, dtype=None, ensure_all_finite=False)


@fork_safe
def _read_as_they_are(labels: np.ndarray) -> bool:
    if labels.dtype.kind != "U":
        return labels.dtype.kind in "biuf"
    return tidied(pl.Series(labels)).to_list() == labels.tolist() and len(set(np.char.lower(labels))) == len(labels)
