"""A forest's y with several columns. The engine grows trees on one target, so each column gets a forest of its own."""

from typing import Any, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.base import clone, is_classifier
from sklearn.utils.validation import check_array

from foldwise.engines.trees.cart.grown import GrownTrees
from foldwise.errors import InputError
from foldwise.estimators import targets
from foldwise.estimators.tree_base import TreeCollection


class ForestPerOutput(TreeCollection):
    """After a fit on several outputs, `forests_` takes the place of the trees."""

    forests_: list[Self]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        if tags.classifier_tags:
            tags.classifier_tags.multi_label = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return super().__sklearn_is_fitted__() or self._has_forests

    @property
    def _has_forests(self) -> bool:
        return "forests_" in self.__dict__

    def _class_weights(self, outputs: int) -> list[Any]:
        given = getattr(self, "class_weight", None)
        if isinstance(given, list) and (len(given) != outputs or not all(isinstance(one, dict) for one in given)):
            raise InputError(f"class_weight, as a list, must hold a dict for each of y's {outputs} columns.")
        if isinstance(given, dict) and outputs > 1:
            raise InputError(f"y has {outputs} columns, so give class_weight as a list with a dict for each.")
        return given if isinstance(given, list) else [given] * outputs

    def _fit_each(self, X: Any, y: Any, sample_weight: Any) -> None:
        if issparse(y):
            raise InputError("y is sparse. Pass y.toarray().")
        columns = check_array(y, dtype=None, input_name="y").T
        earlier = self.__dict__.get("forests_") if self.warm_start else None
        # With one seed, the forests draw the same rows.
        options = self.get_params() | {"random_state": targets.draw_seed(self.random_state)}
        forests = earlier or [clone(self) for _ in columns]
        for forest, column, weights in zip(forests, columns, self._class_weights(len(columns)), strict=True):
            vars(forest).update(options, oob_score=bool(self.oob_score))
            if is_classifier(self):
                forest.class_weight = weights
            forest.fit(X, column, sample_weight)
        self._forget("_grown", "_predictor", "feature_names_in_")
        self.__dict__.update(forests[0]._learnt("n_features_in_", "feature_names_in_", "is_categorical_"))
        self.forests_, self.n_outputs_ = forests, len(forests)
        if is_classifier(self):
            self.classes_ = [forest.classes_ for forest in forests]
            self.n_classes_ = [forest.n_classes_ for forest in forests]

    @property
    def _trees(self) -> GrownTrees:
        if self._has_forests:
            raise AttributeError("With several outputs, each has its own trees. Ask the forests in forests_.")
        return super()._trees

    def _for_each(self, method: str, X: Any) -> list[np.ndarray]:
        return [getattr(forest._with(n_jobs=self.n_jobs), method)(X) for forest in self.forests_]

    @property
    def feature_importances_(self) -> np.ndarray:
        if not self._has_forests:
            return super().feature_importances_
        shares = np.sum([forest.feature_importances_ for forest in self.forests_], axis=0)
        return shares / (shares.sum() or 1.0)
