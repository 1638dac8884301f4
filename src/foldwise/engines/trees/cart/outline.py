"""One tree laid out for reading: scikit-learn's node numbers and arrays, decision paths, and rules."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from foldwise.engines.trees.cart.grown import GrownTrees
from foldwise.models.trees.ensemble import TreeEnsemble
from foldwise.models.trees.nodes import CATEGORY, FLAG_BITS, LEAF, MISSING_RIGHT
from foldwise.runtime.kernels import as_input, kernel

_NO_CHILD, _UNDEFINED = -1, -2
# Deeper rules are indented no further, so that a very deep tree's text grows with its nodes and not their square.
_MAX_INDENT = 40


class Outline:
    """The attributes are those of scikit-learn's `tree_`. A category split's `threshold` is NaN."""

    def __init__(self, grown: GrownTrees, *, depth_first: bool) -> None:
        nodes = grown.trees.nodes
        numbers, depths = np.zeros((2, len(nodes)), np.int64)
        _number_in_preorder(as_input(nodes), np.ones(len(nodes), np.int64), numbers, depths)
        self._grown, self._numbers = grown, numbers if depth_first else np.arange(len(nodes))
        self._order = order = np.argsort(self._numbers)
        self._nodes, facts, self.depths = nodes[order], grown.facts[order], depths[order]
        is_leaf, tests = self._nodes["test"] == LEAF, self._nodes["test"]
        left = np.where(is_leaf, -1, self._nodes["child"])
        self.children_left, self.children_right = (
            np.where(is_leaf, _NO_CHILD, self._numbers[left + side]) for side in (0, 1)
        )
        self.feature = np.where(is_leaf, _UNDEFINED, tests >> FLAG_BITS)
        self.threshold = np.where(is_leaf, _UNDEFINED, np.where(tests & CATEGORY, np.nan, self._nodes["threshold"]))
        self.missing_go_to_left = (~is_leaf & (tests & MISSING_RIGHT == 0)).astype(np.uint8)
        self.impurity, self.weighted_n_node_samples = facts["impurity"].astype(float), facts["weight"].astype(float)
        self.n_node_samples = facts["rows"].astype(np.int64)
        self.node_count, self.n_leaves, self.max_depth = len(nodes), int(is_leaf.sum()), int(depths.max())
        self.n_features, self.n_outputs, self.n_classes = grown.trees.columns, 1, np.array([len(grown.trees.start)])

    @cached_property
    def value(self) -> np.ndarray:
        return self._grown.node_values()[self._order, None, :]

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
        nodes, places = np.zeros(starts[-1], np.int64), starts[1:] - 1
        while len(leaves):
            nodes[places] = leaves
            leaves, places = parents[leaves[leaves > 0]], places[leaves > 0] - 1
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
        fitted, trees, column = self._nodes[node], self._grown.trees, int(self.feature[node])
        if fitted["test"] & CATEGORY:
            levels = trees.levels[np.searchsorted(trees.category_columns, column)]
            sides = np.unpackbits(trees.level_sets[int(fitted["threshold"])], bitorder="little")
            # Missing and unknown levels go one way together, so the other way is the one that can be listed.
            listed = (level_name(column, level) for level in levels[:-1][sides[1:] != sides[0]] if level == level)
            return f"{names[column]} {'not in' if right == sides[0] else 'in'} {{{', '.join(listed)}}}"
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


@kernel
def _number_in_preorder(nodes: np.ndarray, sizes: np.ndarray, numbers: np.ndarray, depths: np.ndarray) -> None:
    for index in range(len(nodes) - 1, -1, -1):
        if not nodes[index].test & LEAF:
            sizes[index] += sizes[nodes[index].child] + sizes[nodes[index].child + 1]
    for index in range(len(nodes)):
        if not nodes[index].test & LEAF:
            child = nodes[index].child
            numbers[child], numbers[child + 1] = numbers[index] + 1, numbers[index] + 1 + sizes[child]
            depths[child] = depths[child + 1] = depths[index] + 1
