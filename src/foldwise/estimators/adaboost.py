"""AdaBoost, under scikit-learn's name."""

from collections.abc import Iterator, Sequence
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import tree
from sklearn.base import clone
from sklearn.metrics import accuracy_score
from sklearn.utils.validation import check_is_fitted

from foldwise.engines.trees.cart.adaboost import AdaBoostResult, adaboost
from foldwise.errors import InputError
from foldwise.estimators import targets, tree_options
from foldwise.estimators.base import Run
from foldwise.estimators.tree import DecisionTreeClassifier
from foldwise.estimators.tree_base import TreeClassifier, TreeCollection
from foldwise.objectives.links import softmax
from foldwise.sklearn_private import HasMethods, Interval

# A subclass may fit in a way of its own.
_PLAIN_TREES = (DecisionTreeClassifier, tree.DecisionTreeClassifier, tree.ExtraTreeClassifier)
_SHOWN = ("estimator_", "estimator_weights_", "estimator_errors_", "classes_", "n_classes_", "n_features_in_")


class AdaBoostClassifier(TreeClassifier, TreeCollection):
    """SAMME on stumps, or on trees with the parameters of `estimator`: our DecisionTreeClassifier or scikit-learn's.

    Any other estimator is boosted by scikit-learn's code.
    """

    _general: Any = None  # scikit-learn's, where that did the boosting
    _parameter_constraints: ClassVar = {
        "n_estimators": [Interval(Integral, 1, None, closed="left")],
        "learning_rate": [Interval(Real, 0, None, closed="neither")],
        **{name: tree_options.CONSTRAINTS[name] for name in ("random_state", "categorical_features", "n_jobs")},
        "estimator": [HasMethods(["fit", "predict"]), None],
    }

    def __init__(
        self,
        estimator: Any = None,
        *,
        n_estimators: int = 50,
        learning_rate: float = 1.0,
        random_state: Any = None,
        categorical_features: Any = "from_dtype",
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        self._validate_params()
        self._forget("_grown", "_general", "_estimators", "feature_names_in_")
        if self._grows_trees:
            return self._hold(self._boost(X, y, sample_weight))
        from foldwise.sklearn_private import AdaBoostClassifier as General

        if not isinstance(self.categorical_features, str | None):
            raise InputError("categorical_features needs a tree with no class_weight or ccp_alpha as the estimator.")
        options = {"n_estimators": self.n_estimators, "learning_rate": self.learning_rate}
        general = General(self.estimator, random_state=targets.draw_seed(self.random_state), **options)
        learnt = vars(general.fit(X, y, sample_weight))
        self.__dict__.update({name: learnt[name] for name in (*_SHOWN, "feature_names_in_") if name in learnt})
        self._general = general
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

    def _boost(self, X: Any, y: Any, sample_weight: Any) -> AdaBoostResult:
        limits = {"max_depth": 1} if self.estimator is None else clone(self.estimator).get_params()
        self.estimator_ = DecisionTreeClassifier(**limits)
        self.estimator_._validate_params()
        training = self._training(X, y, sample_weight)
        settings = tree_options.settings_of(self.estimator_, training, targets.draw_seed(self.random_state))
        return adaboost(training, settings, int(self.n_estimators), self.learning_rate, self._threads)

    def _hold(self, longer: AdaBoostResult) -> Self:
        rounds = min(int(self.n_estimators), len(longer.says))
        result = AdaBoostResult(longer.grown.first(rounds), longer.errors[:rounds], longer.says[:rounds])
        self._grown, self._votes, self._says = result.grown, result.vote().trees, result.says
        unused = self.n_estimators - len(result.says)
        self.estimator_weights_, self.estimator_errors_ = (
            np.r_[result.says, np.zeros(unused)],
            np.r_[result.errors, np.ones(unused)],
        )
        return self

    def _shareable(self, only_predicts: bool) -> tuple[str, ...] | None:
        return ("n_estimators",) if self._grows_trees else None

    def _runs(self, candidates: Sequence[Self], X: Any, y: Any, sample_weight: Any) -> list[Run]:
        def fit(threads: int) -> list[Self]:
            longest = self._with(n_estimators=max(one.n_estimators for one in candidates), n_jobs=threads)
            result = longest._boost(X, y, sample_weight)
            return [longest._like(candidate, threads)._hold(result) for candidate in candidates]

        return [Run(range(len(candidates)), fit)]

    def __sklearn_is_fitted__(self) -> bool:
        return self._general is not None or super().__sklearn_is_fitted__()

    def __len__(self) -> int:
        return super().__len__() if self._general is None else len(self._general)

    def _members(self) -> list[Any]:
        check_is_fitted(self)
        if self._general is not None:
            return self._general.estimators_
        return self.estimator_._members(self, numbers_classes=False)

    @property
    def feature_importances_(self) -> np.ndarray:
        if self._general is not None:
            return self._general.feature_importances_
        return self._trees.shares_of_importance(self._says)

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

    def decision_function(self, X: Any) -> np.ndarray:
        if self._general is not None:
            return self._general.decision_function(X)
        features = self._features(X)
        return self._decision(self._votes.predict(features, self._threads) / self._says.sum())

    def predict_proba(self, X: Any) -> np.ndarray:
        return softmax(self._scores(self.decision_function(X)))

    def predict(self, X: Any) -> np.ndarray:
        return self._likeliest(self._scores(self.decision_function(X)))

    def staged_decision_function(self, X: Any) -> Iterator[np.ndarray]:
        if self._general is not None:
            yield from self._general.staged_decision_function(X)
            return
        features, votes = self._features(X), 0
        for number in range(len(self._says)):
            votes = votes + self._votes.select(np.array([number])).predict(features, self._threads)
            yield self._decision(votes / self._says[: number + 1].sum())

    def staged_predict_proba(self, X: Any) -> Iterator[np.ndarray]:
        return (softmax(self._scores(decision)) for decision in self.staged_decision_function(X))

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        return (self._likeliest(self._scores(decision)) for decision in self.staged_decision_function(X))

    def staged_score(self, X: Any, y: Any, sample_weight: Any = None) -> Iterator[float]:
        return (accuracy_score(y, labels, sample_weight=sample_weight) for labels in self.staged_predict(X))
