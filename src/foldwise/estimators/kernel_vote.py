"""A classifier in which every training row votes."""

from numbers import Integral
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.base import ClassifierMixin

from foldwise.annotations import MatrixLike
from foldwise.engines.neighbors.fitting import IndexSettings, build_index
from foldwise.engines.svm.fitting import expansion_of
from foldwise.engines.svm.kernel_functions import PairwiseKernel, resolve_gamma
from foldwise.engines.svm.platt import class_rows
from foldwise.estimators import targets
from foldwise.estimators.base import Estimator
from foldwise.estimators.finite import for_comparing, in_layout, read_finite
from foldwise.estimators.svm import (
    CLASS_WEIGHT,
    GAMMA,
    ClassWeight,
    read_weights,
    weigh_classes,
)
from foldwise.models.svm.kernel_function import KernelFunction
from foldwise.sklearn_private import _fit_context

_NEAR_UNDERFLOW = 1e-150


class KernelVoteClassifier(ClassifierMixin, Estimator):
    """A Parzen window classifier: every training row votes for its class with the weight exp(-gamma·distance²).

    Nothing else is fitted. A tied vote goes to the class that comes first in `classes_`.

    Args:
        gamma: The kernel's scale: a number that is not negative, `"scale"` for 1 / (columns · the variance of X), or
            `"auto"` for 1 / columns.
        class_weight: A factor on each class's weights: a dict from label to factor, `"balanced"` for factors inverse
            to the classes' sizes, or None for 1.
        n_jobs: The number of threads; None or -1 uses every core. No result depends on it.

    Attributes:
        classes_: The class labels, sorted.
        gamma_: The number that `gamma` stands for.
        n_features_in_: The number of columns of X.
        feature_names_in_: The column names of X, if it had names and all were strings.

    Examples:
        >>> from foldwise import KernelVoteClassifier
        >>> model = KernelVoteClassifier(gamma=1.0).fit([[0], [1], [3], [4]], ["a", "a", "b", "b"])
        >>> model.predict([[0.5], [100]]).tolist()
        ['a', 'b']
        >>> model.vote_shares([[2]]).round(2).tolist()
        [[0.5, 0.5]]
    """

    _parameter_constraints: ClassVar = {"gamma": GAMMA, "class_weight": CLASS_WEIGHT, "n_jobs": [Integral, None]}

    def __init__(
        self, gamma: float | str = "scale", *, class_weight: ClassWeight = None, n_jobs: int | None = None
    ) -> None:
        self._keep(locals())

    @_fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model, and return it.

        Args:
            X: The training rows: an array, a data frame or a sparse matrix of finite numbers.
            y: A label for each row.
            sample_weight: A factor on each row's vote, 0 or more.
        """
        features = for_comparing(read_finite(self, X, reset=True, keeps_sparse=True))
        self.classes_, codes = targets.read_classes(self, y, features)
        weights, classes = read_weights(sample_weight, features), len(self.classes_)
        self.gamma_ = resolve_gamma(self.gamma, features, weights)
        factors = weigh_classes(self.class_weight, self.classes_, codes, weights)
        weights = read_weights(weights * factors[codes], features)
        kernel = (PairwiseKernel if issparse(features) else KernelFunction)("rbf", self.gamma_)
        groups, outputs = class_rows(codes, weights, classes), np.arange(classes, dtype=np.int64)[:, None]
        self._expansion = expansion_of(kernel, features, groups, weights[:, None], outputs)
        return self

    def _shareable(self, only_predicts: bool) -> tuple[str, ...]:
        return ()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_expansion")

    def _queries(self, X: MatrixLike) -> MatrixLike:
        return in_layout(read_finite(self, X, reset=False, keeps_sparse=True), issparse(self._expansion.vectors))

    def decision_function(self, X: MatrixLike) -> np.ndarray:
        """Each class's votes; for two classes, the second's less the first's.

        Args:
            X: The rows to score.
        """
        queries = self._queries(X)
        votes = self._expansion.predict(queries, self._threads)
        return votes[:, 1] - votes[:, 0] if len(self.classes_) == 2 else votes

    def vote_shares(self, X: MatrixLike) -> np.ndarray:
        """Each class's share of the votes. It is no `predict_proba`, which must rank rows as the decision does.

        Args:
            X: The rows to predict.
        """
        queries = self._queries(X)
        votes = self._expansion.predict(queries, self._threads)
        if len(far := np.flatnonzero(votes.sum(axis=1) < _NEAR_UNDERFLOW)):
            # Far from every row the weights underflow, so they are taken relative to the nearest row's.
            index = build_index(self._expansion.vectors, IndexSettings("minkowski"))
            distances, rows = index.search(queries[far], 1, self._threads)
            votes[far] = self._expansion.predict(queries[far], self._threads, self.gamma_ * distances[:, 0] ** 2)
            votes[far, np.searchsorted(self._expansion.starts, rows[:, 0], side="right") - 1] += np.finfo(float).tiny
        return votes / votes.sum(axis=1, keepdims=True)

    def predict(self, X: MatrixLike) -> np.ndarray:
        """The class with the most votes.

        Args:
            X: The rows to predict.
        """
        winners = self.vote_shares(X).argmax(axis=1)
        return self.classes_[winners]
