"""A classifier in which every training row votes."""

from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.base import ClassifierMixin

from foldwise.engines.neighbors.unsaved import SparseIndex
from foldwise.engines.svm.machines import class_rows, expansion_of
from foldwise.engines.svm.pairwise import Pairwise
from foldwise.estimators import targets
from foldwise.estimators.base import Estimator
from foldwise.estimators.finite import for_comparing, in_layout, read_finite
from foldwise.estimators.svm_options import (
    CLASS_WEIGHT,
    GAMMA,
    read_weights,
    weigh_classes,
)
from foldwise.models.neighbors.index import NeighborIndex
from foldwise.models.svm.similarity import KernelFunction, gamma_for
from foldwise.sklearn_private import _fit_context

_FAINT = 1e-150


class KernelVoteClassifier(ClassifierMixin, Estimator):
    """Every training row votes for its class with the weight exp(-gamma·distance²). Nothing else is fitted.

    `gamma` and `class_weight` are as in `SVC`. A level vote goes to the class that comes first in `classes_`.
    """

    _parameter_constraints: ClassVar = {
        "gamma": GAMMA,
        "class_weight": CLASS_WEIGHT,
        "n_jobs": [Integral, None],
    }

    def __init__(self, gamma: float | str = "scale", *, class_weight: Any = None, n_jobs: int | None = None) -> None:
        self._keep(locals())

    @_fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        features = for_comparing(read_finite(self, X, reset=True, keeps_sparse=True))
        self.classes_, codes = targets.encode_labels(targets.read_labels(self, y, features))
        weights, classes = read_weights(sample_weight, features), len(self.classes_)
        self.gamma_ = gamma_for(self.gamma, features, weights)
        factors = weigh_classes(self.class_weight, self.classes_, codes, weights)
        weights = read_weights(weights * factors[codes], features)
        kernel = (Pairwise if issparse(features) else KernelFunction)("rbf", self.gamma_)
        groups, outputs = class_rows(codes, weights, classes), np.arange(classes, dtype=np.int64)[:, None]
        self._voters = expansion_of(kernel, features, groups, weights[:, None], outputs, np.zeros(classes))
        return self

    def _shareable(self, only_predicts: bool) -> tuple[str, ...]:
        return ()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_voters")

    def _queries(self, X: Any) -> Any:
        return in_layout(read_finite(self, X, reset=False, keeps_sparse=True), issparse(self._voters.vectors))

    def decision_function(self, X: Any) -> np.ndarray:
        """Each class's votes; for two classes, the second's less the first's."""
        queries = self._queries(X)
        votes = self._voters.predict(queries, self._threads)
        return votes[:, 1] - votes[:, 0] if len(self.classes_) == 2 else votes

    def vote_shares(self, X: Any) -> np.ndarray:
        """Each class's share of the votes. It is no `predict_proba`, which must rank rows as the decision does."""
        queries = self._queries(X)
        votes = self._voters.predict(queries, self._threads)
        if len(far := np.flatnonzero(votes.sum(axis=1) < _FAINT)):
            # Far from every row the weights underflow, so they are taken relative to the nearest row's.
            index = (SparseIndex if issparse(queries) else NeighborIndex)(self._voters.vectors)
            distances, rows = index.search(queries[far], 1, self._threads)
            votes[far] = self._voters.predict(queries[far], self._threads, lift=self.gamma_ * distances[:, 0] ** 2)
            votes[far, np.searchsorted(self._voters.starts, rows[:, 0], side="right") - 1] += np.finfo(float).tiny
        return votes / votes.sum(axis=1, keepdims=True)

    def predict(self, X: Any) -> np.ndarray:
        winners = self.vote_shares(X).argmax(axis=1)
        return self.classes_[winners]
