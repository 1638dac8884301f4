"""A classifier in which every training row votes."""

from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin, _fit_context

from foldwise.engines.neighbors.index import NeighborIndex
from foldwise.engines.svm.expansion import Expansion
from foldwise.engines.svm.machines import class_rows
from foldwise.engines.svm.similarity import Kernel, gamma_for
from foldwise.estimators import svm, targets
from foldwise.estimators.base import Estimator
from foldwise.estimators.finite import read_finite

_FAINT = 1e-150


class KernelVoteClassifier(ClassifierMixin, Estimator):
    """Every training row votes for its class with the weight exp(-gamma·distance²). Nothing else is fitted.

    `gamma` and `class_weight` are as in `SVC`. A level vote goes to the class that comes first in `classes_`.
    """

    _parameter_constraints: ClassVar = {
        "gamma": svm.GAMMA,
        "class_weight": svm.CLASS_WEIGHT,
        "n_jobs": [Integral, None],
    }

    def __init__(self, gamma: float | str = "scale", *, class_weight: Any = None, n_jobs: int | None = None) -> None:
        self._keep(locals())

    @_fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        features = read_finite(self, X, reset=True).astype(np.float64, copy=False)
        self.classes_, codes = targets.encode_labels(targets.read_labels(self, y, features))
        weights, classes = svm.read_weights(sample_weight, features), len(self.classes_)
        self.gamma_ = gamma_for(self.gamma, features, weights)
        factors = svm.weigh_classes(self.class_weight, self.classes_, codes, weights)
        weights = svm.read_weights(weights * factors[codes], features)
        groups = class_rows(codes, weights, classes)
        voters, starts = np.concatenate(groups), np.cumsum([0, *map(len, groups)], dtype=np.int64)
        kernel, outputs = Kernel("rbf", self.gamma_), np.arange(classes, dtype=np.int64)[:, None]
        self._voters = Expansion(kernel, features[voters], starts, weights[voters, None], outputs, np.zeros(classes))
        return self

    def _shareable(self, only_predicts: bool) -> tuple[str, ...]:
        return ()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_voters")

    def decision_function(self, X: Any) -> np.ndarray:
        """Each class's votes; for two classes, the second's less the first's."""
        queries = read_finite(self, X, reset=False)
        votes = self._voters.predict(queries, self._threads)
        return votes[:, 1] - votes[:, 0] if len(self.classes_) == 2 else votes

    def vote_shares(self, X: Any) -> np.ndarray:
        """Each class's share of the votes. It is no `predict_proba`, which must rank rows as the decision does."""
        queries = read_finite(self, X, reset=False)
        votes = self._voters.predict(queries, self._threads)
        if len(far := np.flatnonzero(votes.sum(axis=1) < _FAINT)):
            # Far from every row the weights underflow, so they are taken relative to the nearest row's.
            distances, rows = NeighborIndex(self._voters.vectors).search(queries[far], 1, self._threads)
            votes[far] = self._voters.predict(queries[far], self._threads, lift=self.gamma_ * distances[:, 0] ** 2)
            votes[far, np.searchsorted(self._voters.starts, rows[:, 0], side="right") - 1] += np.finfo(float).tiny
        return votes / votes.sum(axis=1, keepdims=True)

    def predict(self, X: Any) -> np.ndarray:
        winners = self.vote_shares(X).argmax(axis=1)
        return self.classes_[winners]
