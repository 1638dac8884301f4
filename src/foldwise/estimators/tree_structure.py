"""A tree estimator's `tree_`: the engine's outline, with the methods of scikit-learn's that scripts and plots call."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_array

from foldwise.engines.trees.cart.grown import split_gains
from foldwise.engines.trees.cart.outline import Outline
from foldwise.errors import InputError
from foldwise.estimators.matrices import filled


class Tree(Outline):
    @cached_property
    def value(self) -> np.ndarray:
        """Where the classes' weights are whole, their shares are exact, so that a plot prints 50 and not 50.0."""
        shares, weights = super().value, self.weighted_n_node_samples[:, None, None]
        counts = np.rint(shares * weights)
        is_whole = self.max_n_classes > 1 and np.allclose(counts, shares * weights, rtol=1e-12, atol=0)
        return counts / weights if is_whole else shares

    @property
    def capacity(self) -> int:
        return self.node_count

    @property
    def max_n_classes(self) -> int:
        return int(self.n_classes[0])

    def apply(self, X: Any) -> np.ndarray:
        features = check_array(
            filled(X) if sparse.issparse(X) else X, dtype=(np.float64, np.float32), ensure_all_finite=False
        )
        if features.shape[1] != self.n_features:
            raise InputError(f"X has {features.shape[1]} columns, and the tree has {self.n_features}.")
        return self.leaves(features)

    def predict(self, X: Any) -> np.ndarray:
        return self.value[self.apply(X), 0]

    def decision_path(self, X: Any) -> sparse.csr_matrix:
        return self.passed(self.apply(X))

    def passed(self, leaves: np.ndarray) -> sparse.csr_matrix:
        nodes, starts = self.paths(leaves)
        return sparse.csr_matrix((np.ones(len(nodes), np.intp), nodes, starts), (len(starts) - 1, self.node_count))

    def compute_node_depths(self) -> np.ndarray:
        return self.depths + 1

    def compute_feature_importances(self, normalize: bool = True) -> np.ndarray:
        if normalize:
            return self._grown.shares_of_importance()
        return np.bincount(*split_gains(self._grown.trees.nodes, self._grown.facts), self.n_features).astype(float)

    def partial_dependence(self, known: dict[int, np.ndarray]) -> np.ndarray:
        """The mean value given some columns. At a split on another, a point goes both ways as the training rows did."""
        means, weights = np.zeros(len(next(iter(known.values())))), self.weighted_n_node_samples
        pending = [(0, np.ones(len(means)))]
        while pending:
            node, shares = pending.pop()
            column, left, right = self.feature[node], self.children_left[node], self.children_right[node]
            if column < 0:
                means += shares * self.value[node, 0, 0]
            else:
                going = self._goes_right(node, known[column]) if column in known else weights[right] / weights[node]
                pending += [(left, shares * (1 - going)), (right, shares * going)]
        return means

    def _goes_right(self, node: int, values: np.ndarray) -> np.ndarray:
        if not np.isnan(self.threshold[node]):
            return np.where(np.isnan(values), not self.missing_go_to_left[node], values > self.threshold[node])
        trees = self._grown.trees
        levels = trees.levels[np.searchsorted(trees.category_columns, self.feature[node])]
        sides = np.unpackbits(trees.level_sets[int(self._nodes["threshold"][node])], bitorder="little")
        return np.isin(values, levels[:-1][sides[1:] != sides[0]]) != sides[0]
