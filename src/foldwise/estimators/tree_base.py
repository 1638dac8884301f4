"""What the estimators made of full trees share: reading their training rows, and predicting."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, is_classifier
from sklearn.utils.validation import check_is_fitted, validate_data

from foldwise.engines.trees.cart.grown import GrownTrees
from foldwise.engines.trees.cart.settings import Training
from foldwise.errors import InputError
from foldwise.estimators import targets
from foldwise.estimators.base import Estimator
from foldwise.estimators.features import TreeFeatures
from foldwise.estimators.matrices import kept_sparse
from foldwise.models.trees import walk
from foldwise.models.trees.search import as_matrix

# Planning a sweep costs as much as walking about this many rows.
_ROWS_TO_REPAY_A_PLAN = 4000


def missing_columns(features: Any) -> Any:
    return np.isnan(features).any(axis=0) if isinstance(features, np.ndarray) else np.zeros(features.shape[1], bool)


class TreeEstimator(TreeFeatures, Estimator):
    _walks_few_rows = False  # as a single tree does, and a grid's candidates, which predict once
    _balances_weights = False  # whether balanced class weights even out the sample weights, or the rows
    _grown: GrownTrees
    _predictor: Any
    # Lists, in a forest of several outputs.
    classes_: Any
    n_classes_: Any

    def _learn_features(self, X: Any) -> Any:
        if not isinstance(self.categorical_features, str | None) or (rows := kept_sparse(X)) is None:
            return super()._learn_features(X)
        self._codes, self.is_categorical_ = {}, None
        return validate_data(self, rows, reset=True, skip_check_array=True)

    def _features(self, X: Any) -> Any:
        if type(X) is np.ndarray or self.__dict__.get("_codes") != {} or (rows := kept_sparse(X)) is None:
            return super()._features(X)
        return validate_data(self, rows, reset=False, skip_check_array=True)

    def _training(
        self, X: Any, y: Any, sample_weight: Any, class_weight: Any = None, *, learn: bool = True
    ) -> Training:
        if learn:
            self._forget("_grown")
        features = self._learn_features(X) if learn else self._features(X)
        self._had_missing = missing_columns(features)
        target = targets.read_target(self, y, features, numeric=not is_classifier(self))
        weight, self.n_outputs_ = targets.read_weights(sample_weight, features), 1
        if is_classifier(self):
            if learn:
                self.classes_, target = targets.encode_labels(target)
            else:
                target = targets.known_labels(self.classes_, target)
            self.n_classes_ = len(self.classes_)
            weight = targets.with_class_weights(weight, class_weight, self.classes_, target, self._balances_weights)
        return Training(
            features, self._category_mask(self.n_features_in_), target, weight, getattr(self, "n_classes_", 0)
        )

    def _response(self, X: Any) -> np.ndarray:
        features = self._features(X)
        if self._walks_few_rows and isinstance(features, np.ndarray) and len(features) < _ROWS_TO_REPAY_A_PLAN:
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
        """Each column's share of the fall in impurity. It favours columns with many distinct values."""
        return self._trees.shares_of_importance()

    def __sklearn_is_fitted__(self) -> bool:
        return "_grown" in self.__dict__


class TreeCollection(TreeEstimator):
    """An ensemble, which is also a sequence of its trees."""

    def _members(self) -> list[Any]:
        raise NotImplementedError

    @property
    def estimators_(self) -> list[Any]:
        """A copy of each tree as an estimator, made on first use."""
        if "_estimators" not in self.__dict__:
            self._estimators = self._members()
        return self._estimators

    @estimators_.setter
    def estimators_(self, _: Any) -> None:
        raise InputError(
            "estimators_ holds copies, so setting it would change no prediction. Set n_estimators and fit."
        )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_estimators"}

    def __len__(self) -> int:
        return len(self._trees)

    def __getitem__(self, index: Any) -> Any:
        return self.estimators_[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.estimators_)

    def __bool__(self) -> bool:
        """Otherwise `if model:` would ask an unfitted one for its length."""
        return True


class TreeClassifier(ClassifierMixin):
    classes_: np.ndarray
    _response: Any

    def predict_proba(self, X: Any) -> np.ndarray:
        return self._response(X)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class; among equals, the first in `classes_`."""
        return self._likeliest(self._response(X))

    def _likeliest(self, shares: np.ndarray) -> np.ndarray:
        # NumPy's argmax is slow along short rows.
        return self.classes_.take(shares[:, 1] > shares[:, 0] if shares.shape[1] == 2 else shares.argmax(axis=1))
