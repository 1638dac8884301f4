"""A fitted node, in 16 bytes.

- `test` is `column << FLAG_BITS | flags`.
- A number goes right if it is above `threshold`, and a missing one if MISSING_RIGHT is set.
- With CATEGORY, `threshold` is a row of `level_sets`, which has a bit for each bin that goes right.
- `child` is the left child, counted from the tree's root; the right one follows it. Children come after their parent.
- With LEAF, `child` is a row of `values` instead, and `threshold` is the leaf's cover, which explanations need: the
  weight of its training rows or, in a boosted tree, their number.
"""

from typing import NamedTuple

import numpy as np

from foldwise.models.trees.search import BINS
from foldwise.runtime.kernels import kernel

NODE = np.dtype([("threshold", "<f8"), ("child", "<i4"), ("test", "<i4")])
MISSING_RIGHT, CATEGORY, LEAF = 1, 2, 4
FLAG_BITS = 3
SET_BYTES = BINS // 8


def record(**fields: object) -> np.dtype:
    """A record type for kernels' own state."""
    return np.dtype(list(fields.items()), align=True)


class Trees(NamedTuple):
    """A `TreeEnsemble`'s arrays, as kernels take them."""

    start: np.ndarray
    roots: np.ndarray
    outputs: np.ndarray
    nodes: np.ndarray
    values: np.ndarray
    level_sets: np.ndarray
    category_columns: np.ndarray
    levels: np.ndarray


@kernel(inline=True)
def count_below(ascending: np.ndarray, value: float) -> int:
    """How many entries are below `value`. Trailing NaNs count as above."""
    low, high = 0, len(ascending)
    while low < high:
        middle = (low + high) // 2
        if ascending[middle] < value:
            low = middle + 1
        else:
            high = middle
    return low


@kernel(inline=True)
def level_goes_right(trees: Trees, node: np.record, value: float) -> bool:
    levels = trees.levels[count_below(trees.category_columns, node.test >> FLAG_BITS)]
    found = count_below(levels, value)
    level = found + 1 if levels[found] == value else 0
    return trees.level_sets[np.int64(node.threshold), level >> 3] >> (level & 7) & 1 != 0


@kernel
def copy_nodes(source: np.ndarray, leaves_before: int, sets_before: int, target: np.ndarray) -> None:
    for index in range(len(source)):
        node, copy = source[index], target[index]
        copy.threshold = node.threshold + sets_before * (node.test & CATEGORY != 0)
        copy.child, copy.test = node.child + leaves_before * (node.test & LEAF != 0), node.test


@kernel
def are_sound(trees: Trees, columns: int, reached: np.ndarray) -> bool:
    """Whether these are trees that read only entries that exist. The roots must be sound, and `reached` all False."""
    categories = trees.category_columns
    for tree in range(len(trees.outputs)):
        root, size = trees.roots[tree], trees.roots[tree + 1] - trees.roots[tree]
        for index in range(size):
            node = trees.nodes[root + index]
            if node.test & LEAF:
                if node.test != LEAF or not 0 <= node.child < len(trees.values):
                    return False
                continue
            column = node.test >> FLAG_BITS
            if not (index < node.child < size - 1 and 0 <= column < columns) or np.isnan(node.threshold):
                return False
            if reached[root + node.child] or reached[root + node.child + 1]:
                return False
            reached[root + node.child] = reached[root + node.child + 1] = True
            position = count_below(categories, column)
            is_category = position < len(categories) and categories[position] == column
            if is_category != bool(node.test & CATEGORY):
                return False
            if is_category and not 0 <= node.threshold < len(trees.level_sets):
                return False
    return True
