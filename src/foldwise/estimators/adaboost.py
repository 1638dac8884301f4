"""AdaBoost, under scikit-learn's name."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import _fit_context, clone
from sklearn.metrics import accuracy_score
from sklearn.utils._param_validation import Interval
from sklearn.utils.validation import check_is_fitted

from foldwise.engines.trees.cart.adaboost import AdaBoostResult, adaboost
from foldwise.engines.trees.losses import softmax
from foldwise.errors import InputError
from foldwise.estimators import targets, tree_options
from foldwise.estimators.base import Run
from foldwise.estimators.tree import DecisionTreeClassifier
from foldwise.estimators.tree_base import TreeClassifier, TreeCollection


class AdaBoostClassifier(TreeClassifier, TreeCollection):
    """SAMME on stumps, or on trees with the parameters of `estimator`: our DecisionTreeClassifier or scikit-learn's."""

    _parameter_constraints: ClassVar = {
        "n_estimators": [Interval(Integral, 1, None, closed="left")],
        "learning_rate": [Interval(Real, 0, None, closed="neither")],
        **{name: tree_options.CONSTRAINTS[name] for name in ("random_state", "categorical_features", "n_jobs")},
        "estimator": "no_validation",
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

    @_fit_context(prefer_skip_nested_validation=False)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        return self._hold(self._boost(X, y, sample_weight))

    def _boost(self, X: Any, y: Any, sample_weight: Any) -> AdaBoostResult:
        self.estimator_ = tree = self._learner()
        training = self._training(X, y, sample_weight)
        settings = tree_options.settings_of(tree, training, targets.draw_seed(self.random_state))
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
        self.__dict__.pop("estimators_", None)
        return self

    def _shareable(self, only_predicts: bool) -> tuple[str, ...]:
        return ("n_estimators",)

    def _runs(self, candidates: Sequence[Self], X: Any, y: Any, sample_weight: Any) -> list[Run]:
        def fit(threads: int) -> list[Self]:
            longest = self._with(n_estimators=max(one.n_estimators for one in candidates), n_jobs=threads)
            result = longest._boost(X, y, sample_weight)
            return [longest._like(candidate, threads)._hold(result) for candidate in candidates]

        return [Run(range(len(candidates)), fit)]

    def _learner(self) -> DecisionTreeClassifier:
        if self.estimator is None:
            return DecisionTreeClassifier(max_depth=1)
        if type(self.estimator).__name__ not in ("DecisionTreeClassifier", "ExtraTreeClassifier"):
            raise InputError(
                f"estimator must be None or a DecisionTreeClassifier, not {type(self.estimator).__name__}."
            )
        tree = DecisionTreeClassifier(**clone(self.estimator).get_params())
        tree._validate_params()
        if tree.class_weight is not None or not isinstance(tree.categorical_features, str | None):
            raise InputError(
                "The estimator takes no class_weight or categorical_features. Give AdaBoost those, or weights."
            )
        return tree

    @cached_property
    def estimators_(self) -> list[Any]:
        """A copy of each round's tree as an estimator, made on first use."""
        check_is_fitted(self)
        return self.estimator_._members(self)

    @property
    def feature_importances_(self) -> np.ndarray:
        check_is_fitted(self)
        return self._grown.shares_of_importance(self._says)

    def _shares(self, X: Any) -> np.ndarray:
        """Each class's share of the vote."""
        features = self._features(X)
        return self._votes.predict(features, self._threads) / self._says.sum()

    def _staged_shares(self, X: Any) -> Iterator[np.ndarray]:
        features, votes = self._features(X), 0
        for number in range(len(self._says)):
            votes = votes + self._votes.select(np.array([number])).predict(features, self._threads)
            yield votes / self._says[: number + 1].sum()

    def _decision(self, shares: np.ndarray) -> np.ndarray:
        """A vote counts 1 for its class and -1/(K - 1) for each other."""
        scores = (self.n_classes_ * shares - 1) / max(self.n_classes_ - 1, 1)
        return scores[:, 1] - scores[:, 0] if self.n_classes_ == 2 else scores

    def _probabilities(self, shares: np.ndarray) -> np.ndarray:
        return softmax(shares * (self.n_classes_ / max(self.n_classes_ - 1, 1) ** 2))

    def _response(self, X: Any) -> np.ndarray:
        return self._probabilities(self._shares(X))

    def decision_function(self, X: Any) -> np.ndarray:
        return self._decision(self._shares(X))

    def staged_decision_function(self, X: Any) -> Iterator[np.ndarray]:
        return map(self._decision, self._staged_shares(X))

    def staged_predict_proba(self, X: Any) -> Iterator[np.ndarray]:
        return map(self._probabilities, self._staged_shares(X))

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        return (self.classes_.take(shares.argmax(axis=1)) for shares in self.staged_predict_proba(X))

    def staged_score(self, X: Any, y: Any, sample_weight: Any = None) -> Iterator[float]:
        return (accuracy_score(y, labels, sample_weight=sample_weight) for labels in self.staged_predict(X))
