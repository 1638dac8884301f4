"""AdaBoost, under scikit-learn's name."""

from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import tree
from sklearn.base import BaseEstimator, clone
from sklearn.metrics import accuracy_score
from sklearn.utils.validation import check_is_fitted

from foldwise.annotations import MatrixLike
from foldwise.engines.trees.cart.adaboost import weighted_votes
from foldwise.engines.trees.cart.grown import GrownTrees
from foldwise.engines.trees.cart.settings import CartData, TreeSettings
from foldwise.errors import InputError
from foldwise.estimators import targets
from foldwise.estimators.base import COUNT, POSITIVE
from foldwise.estimators.tree import DecisionTreeClassifier
from foldwise.estimators.tree_base import CONSTRAINTS, TreeClassifier, TreeCollection, tree_settings
from foldwise.objectives.links import softmax
from foldwise.sklearn_private import HasMethods

# A subclass may fit in a way of its own.
_PLAIN_TREES = (DecisionTreeClassifier, tree.DecisionTreeClassifier, tree.ExtraTreeClassifier)
_FITTED_ATTRIBUTES = (
    "estimator_",
    "estimator_weights_",
    "estimator_errors_",
    "classes_",
    "n_classes_",
    "n_features_in_",
)


class AdaBoostClassifier(TreeClassifier, TreeCollection):
    """AdaBoost by SAMME (Zhu, Zou, Rosset and Hastie, 2009): a weighted vote of small trees.

    Each round gives more weight to the rows that the last tree got wrong.

    Args:
        estimator: The weak learner; None is a stump. A DecisionTreeClassifier, ours or scikit-learn's, only lends its
            parameters. Any other classifier that takes `sample_weight`, or a tree with `class_weight` or `ccp_alpha`,
            is boosted by scikit-learn's slower loop.
        n_estimators: The most rounds, from 1. Boosting stops after a perfect tree, or before one that is no better than
            chance.
        learning_rate: A factor of each tree's weight, above 0. A lower one needs more rounds.
        random_state: An int or a RandomState makes the fit repeat, on any number of threads. None draws from NumPy's
            global generator.
        categorical_features: The columns to split by sets of levels: their names, their indices or a boolean mask;
            "from_dtype" for a data frame's category columns; or None for none.
        n_jobs: The number of threads. None and -1 use every available core, -2 all but one, and so on.

    Attributes:
        classes_: The sorted labels.
        n_classes_: The number of classes.
        estimator_: The unfitted weak learner.
        estimators_: Each round's fitted learner. Trees are copies.
        estimator_weights_: Each round's weight in the vote; 0 for rounds that were not run.
        estimator_errors_: Each round's weighted error; 1 for rounds that were not run.
        feature_importances_: Each column's share of the decrease in impurity, averaged by the rounds' weights.
        is_categorical_: Whether each column was taken as a category, or None if none was.
        n_features_in_: The number of columns.
        feature_names_in_: The columns' names, if X was a data frame whose names are all strings.
        n_outputs_: Always 1. It and `is_categorical_` are not set where scikit-learn's loop did the boosting.

    Examples:
        >>> from foldwise import AdaBoostClassifier
        >>> X, y = [[1], [2], [3], [4], [5], [6]], [0, 0, 1, 1, 0, 0]
        >>> model = AdaBoostClassifier(n_estimators=10, random_state=0).fit(X, y)
        >>> model.predict(X).tolist()  # which no single stump can do
        [0, 0, 1, 1, 0, 0]
    """

    _fallback: BaseEstimator | None = None  # scikit-learn's, where that did the boosting
    _parameter_constraints: ClassVar = {
        "n_estimators": [COUNT],
        "learning_rate": [POSITIVE],
        **{name: CONSTRAINTS[name] for name in ("random_state", "categorical_features", "n_jobs")},
        "estimator": [HasMethods(["fit", "predict"]), None],
    }

    def __init__(
        self,
        estimator: BaseEstimator | None = None,
        *,
        n_estimators: int = 50,
        learning_rate: float = 1.0,
        random_state: int | np.random.RandomState | None = None,
        categorical_features: ArrayLike | None = "from_dtype",
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    def fit(self, X: MatrixLike, y: MatrixLike, sample_weight: ArrayLike | None = None) -> Self:
        """Boost for up to `n_estimators` rounds.

        Args:
            X: An array, data frame or sparse matrix. With trees, it may hold missing values and categories.
            y: One label for each row.
            sample_weight: Each row's weight in the first round, of 0 or more. By default they are equal.
        """
        self._validate_params()
        self._forget("_grown", "_fallback", "_estimators", "feature_names_in_")
        if self._grows_trees:
            return self._grow(self._read(X, y, sample_weight))
        from foldwise.sklearn_private import AdaBoostClassifier as SklearnAdaBoost

        if not isinstance(self.categorical_features, str | None):
            raise InputError("categorical_features needs a tree with no class_weight or ccp_alpha as the estimator.")
        options = {"n_estimators": self.n_estimators, "learning_rate": self.learning_rate}
        fallback = SklearnAdaBoost(self.estimator, random_state=targets.draw_seed(self.random_state), **options)
        learnt = vars(fallback.fit(X, y, sample_weight))
        self.__dict__.update(
            {name: learnt[name] for name in (*_FITTED_ATTRIBUTES, "feature_names_in_") if name in learnt}
        )
        self._fallback = fallback
        return self

    @property
    def _grows_trees(self) -> bool:
        """Whether the engine can stand for `estimator`."""
        learner = self.estimator
        return learner is None or (
            type(learner) in _PLAIN_TREES
            and not (learner.class_weight or learner.ccp_alpha)
            and learner.monotonic_cst is None
            and isinstance(getattr(learner, "categorical_features", None), str | None)
        )

    def _read(self, X: MatrixLike, y: MatrixLike, sample_weight: ArrayLike | None, *, reset: bool = True) -> CartData:
        limits = {"max_depth": 1} if self.estimator is None else clone(self.estimator).get_params()
        self.estimator_ = DecisionTreeClassifier(**limits)
        self.estimator_._validate_params()
        return super()._read(X, y, sample_weight)

    def _settings(self, data: CartData) -> TreeSettings:
        weak = tree_settings(self.estimator_, data, self._seed)
        return replace(weak, method="adaboost", n_estimators=int(self.n_estimators), learning_rate=self.learning_rate)

    def _hold(self, grown: GrownTrees, data: CartData) -> Self:
        self._grown, self._votes, self._weights = grown, weighted_votes(grown), np.array(grown.estimator_weights)
        unused = self.n_estimators - len(grown)
        self.estimator_weights_ = np.r_[self._weights, np.zeros(unused)]
        self.estimator_errors_ = np.r_[grown.estimator_errors, np.ones(unused)]
        return self

    def _shareable(self, only_predicts: bool) -> tuple[str, ...] | None:
        return ("n_estimators",) if self._grows_trees else None

    def __sklearn_is_fitted__(self) -> bool:
        return self._fallback is not None or super().__sklearn_is_fitted__()

    def __len__(self) -> int:
        return super().__len__() if self._fallback is None else len(self._fallback)

    def _members(self) -> list[BaseEstimator]:
        check_is_fitted(self)
        if self._fallback is not None:
            return self._fallback.estimators_
        return self.estimator_._members(self, numbers_classes=False)

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share of the decrease in impurity, averaged over the trees by their weights."""
        if self._fallback is not None:
            return self._fallback.feature_importances_
        return super().feature_importances_

    def _decision(self, shares: np.ndarray) -> np.ndarray:
        """From each class's share of the vote. A vote counts 1 for its class and -1/(K - 1) for each other."""
        if self.n_classes_ == 2:
            return 2 * (shares[:, 1] - shares[:, 0])
        return (self.n_classes_ * shares - 1) / max(self.n_classes_ - 1, 1)

    def _scores(self, decision: np.ndarray) -> np.ndarray:
        """The logarithms of the probabilities, but for a constant in each row."""
        if self.n_classes_ == 2:
            return np.column_stack([decision / -2, decision / 2])
        return decision / max(self.n_classes_ - 1, 1)

    def decision_function(self, X: MatrixLike) -> np.ndarray:
        """The weighted vote: (rows,) for two classes, positive for the second, and else (rows, classes)."""
        if self._fallback is not None:
            return self._fallback.decision_function(X)
        features = self._features(X)
        return self._decision(self._votes.predict(features, self._threads) / self._weights.sum())

    def predict_proba(self, X: MatrixLike) -> np.ndarray:
        """(rows, classes) probabilities: the softmax of the decision function, scaled as scikit-learn's is."""
        return softmax(self._scores(self.decision_function(X)))

    def predict(self, X: MatrixLike) -> np.ndarray:
        """The class with the most weight in the vote."""
        return self._argmax_labels(self._scores(self.decision_function(X)))

    def staged_decision_function(self, X: MatrixLike) -> Iterator[np.ndarray]:
        """`decision_function` after each round."""
        if self._fallback is not None:
            yield from self._fallback.staged_decision_function(X)
            return
        features, votes = self._features(X), 0
        for number in range(len(self._weights)):
            votes = votes + self._votes.select(np.array([number])).predict(features, self._threads)
            yield self._decision(votes / self._weights[: number + 1].sum())

    def staged_predict_proba(self, X: MatrixLike) -> Iterator[np.ndarray]:
        """`predict_proba` after each round."""
        return (softmax(self._scores(decision)) for decision in self.staged_decision_function(X))

    def staged_predict(self, X: MatrixLike) -> Iterator[np.ndarray]:
        """`predict` after each round."""
        return (self._argmax_labels(self._scores(decision)) for decision in self.staged_decision_function(X))

    def staged_score(self, X: MatrixLike, y: MatrixLike, sample_weight: ArrayLike | None = None) -> Iterator[float]:
        """The accuracy on these rows after each round."""
        return (accuracy_score(y, labels, sample_weight=sample_weight) for labels in self.staged_predict(X))
