"""What single trees, forests and AdaBoost share: their parameters, reading the rows, fitting and predicting."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from numbers import Integral, Real
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, is_classifier
from sklearn.utils.validation import check_is_fitted, validate_data

from foldwise.annotations import MatrixLike
from foldwise.engines.trees.cart.grown import GrownTrees
from foldwise.engines.trees.cart.keys import presort
from foldwise.engines.trees.cart.settings import CartData, TreeSettings
from foldwise.engines.trees.cart.training import fit_many, group_settings
from foldwise.errors import InputError
from foldwise.estimators import targets
from foldwise.estimators.base import AMOUNT, COUNT, Estimator, Run
from foldwise.estimators.features import TreeFeatures
from foldwise.estimators.matrices import kept_sparse
from foldwise.models.trees import walk
from foldwise.models.trees.forest import AveragedTrees
from foldwise.models.trees.search import as_matrix
from foldwise.sklearn_private import Interval, RealNotInt, StrOptions

CONSTRAINTS = {
    "max_depth": [COUNT, None],
    "min_samples_split": [Interval(Integral, 2, None, closed="left"), Interval(RealNotInt, 0, 1, closed="right")],
    "min_samples_leaf": [COUNT, Interval(RealNotInt, 0, 1, closed="neither")],
    "min_weight_fraction_leaf": [Interval(Real, 0, 0.5, closed="both")],
    "max_features": [COUNT, Interval(RealNotInt, 0, 1, closed="right"), StrOptions({"sqrt", "log2"}), None],
    "random_state": ["random_state"],
    "max_leaf_nodes": [Interval(Integral, 2, None, closed="left"), None],
    "min_impurity_decrease": [AMOUNT],
    "ccp_alpha": [AMOUNT],
    "monotonic_cst": [None],
    "categorical_features": ["array-like", StrOptions({"from_dtype"}), None],
    "n_jobs": [Integral, None],
}
CLASS_CRITERIA = [StrOptions({"gini", "entropy", "log_loss"})]
# The two choose the same splits.
NUMBER_CRITERIA = [StrOptions({"squared_error", "friedman_mse"})]
# Trees that differ only in these share one sort of the columns.
GROWTH = ("criterion", *(name for name in CONSTRAINTS if name.startswith(("max_", "min_", "ccp_"))))
# Planning a sweep costs as much as walking about this many rows.
_SWEEP_FROM_ROWS = 4000


def resolve_max_features(max_features: float | str | None, columns: int) -> int:
    if isinstance(max_features, str):
        return max(1, int(math.sqrt(columns) if max_features == "sqrt" else math.log2(columns)))
    return int(max_features) if isinstance(max_features, Integral) else max(1, int((max_features or 1) * columns))


def tree_settings(estimator: BaseEstimator, data: CartData, seed: int) -> TreeSettings:
    """What the parameters that trees and forests share mean on this table."""
    rows, columns = data.features.shape

    def as_rows(size: float) -> int:
        return int(size) if isinstance(size, Integral) else math.ceil(size * rows)

    return TreeSettings(
        entropy=estimator.criterion in ("entropy", "log_loss"),
        random_thresholds=estimator._splitter == "random",
        max_depth=estimator.max_depth and int(estimator.max_depth),
        max_leaf_nodes=estimator.max_leaf_nodes and int(estimator.max_leaf_nodes),
        min_samples_split=as_rows(estimator.min_samples_split),
        min_samples_leaf=as_rows(estimator.min_samples_leaf),
        min_weight_fraction_leaf=estimator.min_weight_fraction_leaf,
        min_impurity_decrease=estimator.min_impurity_decrease,
        max_features=resolve_max_features(estimator.max_features, columns),
        ccp_alpha=estimator.ccp_alpha,
        seed=seed,
    )


def missing_columns(features: MatrixLike) -> np.ndarray:
    return np.isnan(features).any(axis=0) if isinstance(features, np.ndarray) else np.zeros(features.shape[1], bool)


class TreeEstimator(TreeFeatures, Estimator):
    _walks_few_rows = False  # as a single tree does, and a grid's candidates, which predict once
    _balances_weights = False  # whether balanced class weights even out the sample weights, or the rows
    _grown: GrownTrees
    _predictor: AveragedTrees
    _seed: int
    classes_: np.ndarray
    n_classes_: int

    def _learn_features(self, X: MatrixLike) -> MatrixLike:
        if not isinstance(self.categorical_features, str | None) or (rows := kept_sparse(X)) is None:
            return super()._learn_features(X)
        self._codes, self.is_categorical_ = {}, None
        return validate_data(self, rows, reset=True, skip_check_array=True)

    def _features(self, X: MatrixLike) -> MatrixLike:
        if type(X) is np.ndarray or self.__dict__.get("_codes") != {} or (rows := kept_sparse(X)) is None:
            return super()._features(X)
        return validate_data(self, rows, reset=False, skip_check_array=True)

    def _read(self, X: MatrixLike, y: MatrixLike, sample_weight: ArrayLike | None, *, reset: bool = True) -> CartData:
        """With `reset`, also learn the columns and classes, and draw the seed."""
        if reset:
            self._forget("_grown")
        features = self._learn_features(X) if reset else self._features(X)
        self._had_missing, self.n_outputs_ = missing_columns(features), 1
        y = targets.read_target(self, y, features, numeric=not is_classifier(self))
        weight, classes = targets.read_weights(sample_weight, features), 0
        if is_classifier(self):
            if reset:
                self.classes_, y = targets.encode_labels(y)
            else:
                y = targets.known_labels(self.classes_, y)
            classes = self.n_classes_ = len(self.classes_)
            weight = targets.with_class_weights(weight, self._class_weight, self.classes_, y, self._balances_weights)
        if reset:
            self._seed = targets.draw_seed(self.random_state)
        return CartData(features, self._category_mask(self.n_features_in_), y, weight, classes)

    @property
    def _class_weight(self) -> dict[object, float] | str | None:
        return getattr(self, "class_weight", None)

    def _settings(self, data: CartData) -> TreeSettings:
        return tree_settings(self, data, self._seed)

    def _hold(self, grown: GrownTrees, data: CartData) -> Self:
        """Set the fitted attributes."""
        raise NotImplementedError

    def _grow(self, data: CartData, warm_start: GrownTrees | None = None) -> Self:
        (grown,) = fit_many(data, [self._settings(data)], self._threads, warm_start=warm_start)
        return self._hold(grown, data)

    def _runs(
        self, candidates: Sequence[Self], X: MatrixLike, y: MatrixLike, sample_weight: ArrayLike | None
    ) -> list[Run]:
        data, self._walks_few_rows = self._read(X, y, sample_weight), True
        settings = [self._like(candidate, 1)._settings(data) for candidate in candidates]
        presorted = presort(data, settings[0].random_thresholds, self._threads)

        def fit(group: list[int], threads: int) -> list[Self]:
            models = [self._like(candidates[index], threads) for index in group]
            fitted = fit_many(data, [settings[index] for index in group], threads, presorted=presorted)
            return [model._hold(grown, data) for model, grown in zip(models, fitted, strict=True)]

        return [Run(group, partial(fit, group)) for group in group_settings(data, settings)]

    def _predict(self, X: MatrixLike) -> np.ndarray:
        features = self._features(X)
        if self._walks_few_rows and isinstance(features, np.ndarray) and len(features) < _SWEEP_FROM_ROWS:
            trees, divisor = self._predictor.trees, self._predictor.divisor
            scores = np.empty((len(features), len(trees.start)))
            walk.predict(trees.arrays, as_matrix(features), trees.columns, scores, self._threads)
            scores /= divisor
            return scores if self._predictor.for_classes else scores[:, 0]
        return self._predictor.predict(features, self._threads if features.shape[0] > 1 else 1)

    @property
    def _trees(self) -> GrownTrees:
        check_is_fitted(self)
        return self._grown

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share of the decrease in impurity. It favours columns with many distinct values."""
        return self._trees.feature_importances()

    def __sklearn_is_fitted__(self) -> bool:
        return "_grown" in self.__dict__


class TreeCollection(TreeEstimator):
    """An ensemble, which is also a sequence of its trees."""

    def _members(self) -> list[BaseEstimator]:
        raise NotImplementedError

    @property
    def estimators_(self) -> list[BaseEstimator]:
        """A copy of each tree as an estimator, made on first use."""
        if "_estimators" not in self.__dict__:
            self._estimators = self._members()
        return self._estimators

    @estimators_.setter
    def estimators_(self, _: object) -> None:
        raise InputError(
            "estimators_ holds copies, so setting it would change no prediction. Set n_estimators and fit."
        )

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in super().__getstate__().items() if name != "_estimators"}

    def __len__(self) -> int:
        return len(self._trees)

    def __getitem__(self, index: int | slice) -> BaseEstimator | list[BaseEstimator]:
        return self.estimators_[index]

    def __iter__(self) -> Iterator[BaseEstimator]:
        return iter(self.estimators_)

    def __bool__(self) -> bool:
        """Otherwise `if model:` would ask an unfitted one for its length."""
        return True


class TreeClassifier(ClassifierMixin):
    classes_: np.ndarray
    _predict: Callable[[MatrixLike], np.ndarray]

    def predict_proba(self, X: MatrixLike) -> np.ndarray:
        """(rows, classes) probabilities, in the order of `classes_`."""
        return self._predict(X)

    def predict_log_proba(self, X: MatrixLike) -> np.ndarray:
        """The logarithm of `predict_proba`, which is -inf where that is 0."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def predict(self, X: MatrixLike) -> np.ndarray:
        """The likeliest class; among equals, the first in `classes_`."""
        return self._argmax_labels(self._predict(X))

    def _argmax_labels(self, proba: np.ndarray) -> np.ndarray:
        # NumPy's argmax is slow along short rows.
        return self.classes_.take(proba[:, 1] > proba[:, 0] if proba.shape[1] == 2 else proba.argmax(axis=1))
