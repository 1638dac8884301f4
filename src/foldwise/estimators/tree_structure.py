"""A tree estimator's `tree_`: scikit-learn's node numbers, arrays and methods, and the tree as rules."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_array

from foldwise.annotations import MatrixLike, SparseMatrix
from foldwise.engines.trees.cart.grown import GrownTrees, split_gains
from foldwise.errors import InputError
from foldwise.estimators.finite import public_csr
from foldwise.estimators.matrices import filled
from foldwise.models.trees.ensemble import TreeEnsemble
from foldwise.models.trees.nodes import CATEGORY, FLAG_BITS, LEAF, MISSING_RIGHT

_NO_CHILD, _UNDEFINED = -1, -2
# Deeper rules are indented no further, so that a very deep tree's text grows with its nodes and not their square.
_MAX_INDENT = 40


class TreeStructure:
    """The attributes are those of scikit-learn's `tree_`. A category split's `threshold` is NaN."""

    def __init__(self, grown: GrownTrees, *, depth_first: bool) -> None:
        nodes, (numbers, depths) = grown.trees.nodes, grown.preorder()
        self._grown, self._numbers = grown, numbers if depth_first else np.arange(len(nodes))
        self._order = order = np.argsort(self._numbers)
        self._nodes, stats, self.depths = nodes[order], grown.stats[order], depths[order]
        is_leaf, tests = self._nodes["test"] == LEAF, self._nodes["test"]
        left = np.where(is_leaf, -1, self._nodes["child"])
        self.children_left, self.children_right = (
            np.where(is_leaf, _NO_CHILD, self._numbers[left + side]) for side in (0, 1)
        )
        self.feature = np.where(is_leaf, _UNDEFINED, tests >> FLAG_BITS)
        self.threshold = np.where(is_leaf, _UNDEFINED, np.where(tests & CATEGORY, np.nan, self._nodes["threshold"]))
        self.split_kind = np.where(is_leaf, -1, tests & CATEGORY > 0).astype(np.int8)  # 0 for numbers, 1 for levels
        self.missing_go_to_left = (~is_leaf & (tests & MISSING_RIGHT == 0)).astype(np.uint8)
        self.impurity, self.weighted_n_node_samples = stats["impurity"].astype(float), stats["weight"].astype(float)
        self.n_node_samples = stats["rows"].astype(np.int64)
        self.node_count, self.n_leaves, self.max_depth = len(nodes), int(is_leaf.sum()), int(depths.max())
        self.n_features, self.n_outputs, self.n_classes = grown.trees.columns, 1, np.array([len(grown.trees.start)])

    @cached_property
    def value(self) -> np.ndarray:
        """Where the classes' weights are whole, their shares are exact, so that a plot prints 50 and not 50.0."""
        shares, weights = self._grown.node_values()[self._order, None, :], self.weighted_n_node_samples[:, None, None]
        counts = np.rint(shares * weights)
        is_whole = self.max_n_classes > 1 and np.allclose(counts, shares * weights, rtol=1e-12, atol=0)
        return counts / weights if is_whole else shares

    @cached_property
    def _leaf_finder(self) -> TreeEnsemble:
        return self._grown.with_values(self._numbers[:, None])

    def leaves(self, features: np.ndarray, threads: int = 1) -> np.ndarray:
        return self._leaf_finder.predict(features, threads)[:, 0].astype(np.intp)

    def paths(self, leaves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The nodes from the root to each leaf, one path after another, and where each path starts."""
        parents, splits = np.zeros(self.node_count, np.int64), np.flatnonzero(self.feature >= 0)
        parents[self.children_left[splits]] = parents[self.children_right[splits]] = splits
        starts = np.concatenate([[0], np.cumsum(self.depths[leaves] + 1)])
        nodes, positions = np.zeros(starts[-1], np.int64), starts[1:] - 1
        while len(leaves):
            nodes[positions] = leaves
            leaves, positions = parents[leaves[leaves > 0]], positions[leaves > 0] - 1
        return nodes, starts

    def condition(
        self,
        node: int,
        right: bool,
        names: Sequence[str],
        with_missing: np.ndarray,
        level_name: Callable[[int, float], str],
    ) -> str:
        """What holds for rows that go one way at a split. Only columns `with_missing` mention missing values."""
        fitted, column = self._nodes[node], int(self.feature[node])
        if fitted["test"] & CATEGORY:
            levels, go_right = self._listed_levels(node)
            listed = ", ".join(level_name(column, level) for level in levels)
            return f"{names[column]} {'in' if right == go_right else 'not in'} {{{listed}}}"
        if fitted["threshold"] == np.inf:
            return f"{names[column]} is {'' if right else 'not '}missing"
        takes_missing = with_missing[column] and right == bool(fitted["test"] & MISSING_RIGHT)
        comparison = f"{names[column]} {'>' if right else '<='} {fitted['threshold']:.15g}"
        return f"{comparison} or missing" if takes_missing else comparison

    def rules(self, condition: Callable[[int, bool], str], outcome: Callable[[int], str], max_depth: int | None) -> str:
        lines, pending = [], [(0, "")]
        while pending:
            node, text = pending.pop()
            is_end = self.feature[node] < 0 or self.depths[node] == max_depth
            indent = "    " * min(self.depths[node] - 1, _MAX_INDENT)
            if node or is_end:
                lines.append(f"{indent}{text}{' ' * bool(node)}{outcome(node) if is_end else ''}".rstrip())
            if not is_end:
                pending.append((self.children_right[node], f"if {condition(node, True)}:"))
                pending.append((self.children_left[node], f"if {condition(node, False)}:"))
        return "\n".join(lines)

    @property
    def capacity(self) -> int:
        return self.node_count

    @property
    def max_n_classes(self) -> int:
        return int(self.n_classes[0])

    def apply(self, X: MatrixLike) -> np.ndarray:
        dense = filled(X) if sparse.issparse(X) else X
        features = check_array(dense, dtype=(np.float64, np.float32), ensure_all_finite=False)
        if features.shape[1] != self.n_features:
            raise InputError(f"X has {features.shape[1]} columns, and the tree has {self.n_features}.")
        return self.leaves(features)

    def predict(self, X: MatrixLike) -> np.ndarray:
        return self.value[self.apply(X), 0]

    def decision_path(self, X: MatrixLike) -> SparseMatrix:
        return self.path_matrix(self.apply(X))

    def path_matrix(self, leaves: np.ndarray) -> SparseMatrix:
        nodes, starts = self.paths(leaves)
        return public_csr((np.ones(len(nodes), np.intp), nodes, starts), (len(starts) - 1, self.node_count))

    def compute_node_depths(self) -> np.ndarray:
        return self.depths + 1

    def compute_feature_importances(self, normalize: bool = True) -> np.ndarray:
        if normalize:
            return self._grown.feature_importances()
        return np.bincount(*split_gains(self._grown.trees.nodes, self._grown.stats), self.n_features).astype(float)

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
        levels, go_right = self._listed_levels(node)
        return np.isin(values, levels) == go_right

    def _listed_levels(self, node: int) -> tuple[np.ndarray, bool]:
        """The levels that go the other way from missing and unknown ones, and whether that is right."""
        trees = self._grown.trees
        levels = trees.levels[np.searchsorted(trees.category_columns, self.feature[node]), :-1]
        sides = np.unpackbits(trees.level_sets[int(self._nodes["threshold"][node])], bitorder="little")
        return levels[(sides[1:] != sides[0]) & ~np.isnan(levels)], not sides[0]
