"""A `TreeEnsemble` unpacked into one array for each field, with nodes numbered across its trees."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from foldwise.models.trees.ensemble import TreeEnsemble
from foldwise.models.trees.nodes import CATEGORY, FLAG_BITS, LEAF, MISSING_RIGHT


@dataclass(frozen=True, eq=False)
class Forest:
    """Every tree has a split. A category's bin is 0 for a level that the trees do not know."""

    start: np.ndarray
    roots: np.ndarray  # (trees,)
    outputs: np.ndarray  # (trees,): the first output that each adds to
    values: np.ndarray  # (distinct leaves, width)
    sets: np.ndarray  # (distinct sets, bytes): a bit for each bin that goes right
    bins: dict[int, int]  # how many each category column has
    # For each node:
    tree: np.ndarray
    is_leaf: np.ndarray
    child: np.ndarray  # the left one, which the right one follows; for a leaf, its row of `values`
    column: np.ndarray
    threshold: np.ndarray
    missing_right: np.ndarray
    level_set: np.ndarray  # a row of `sets`, or -1 for a split on a number

    @classmethod
    def of(cls, ensemble: TreeEnsemble) -> Self:
        is_bare = ensemble.nodes["test"][ensemble.roots[:-1]] == LEAF
        start, width = ensemble.start.copy(), ensemble.values.shape[1]
        for root, output in zip(ensemble.roots[:-1][is_bare], ensemble.outputs[is_bare], strict=True):
            start[output : output + width] += ensemble.values[ensemble.nodes["child"][root]]
        kept = ensemble.select(np.flatnonzero(~is_bare))
        test, threshold = kept.nodes["test"], kept.nodes["threshold"]
        is_leaf, is_category = test == LEAF, test & CATEGORY > 0
        tree = np.repeat(np.arange(len(kept.outputs)), np.diff(kept.roots))
        (values, value_rows), (sets, set_rows) = _distinct(kept.values), _distinct(kept.level_sets)
        child, level_set = kept.nodes["child"] + kept.roots[tree], np.full(len(test), -1)
        child[is_leaf] = value_rows[kept.nodes["child"][is_leaf]]
        level_set[is_category] = set_rows[threshold[is_category].astype(np.int64)]
        counts = 1 + np.count_nonzero(~np.isnan(kept.levels), axis=1)
        bins = dict(zip(kept.category_columns.tolist(), counts.tolist(), strict=True))
        nodes = tree, is_leaf, child, test >> FLAG_BITS, threshold, test & MISSING_RIGHT > 0, level_set
        return cls(start, kept.roots[:-1], kept.outputs, values, sets, bins, *nodes)

    @cached_property
    def layers(self) -> list[np.ndarray]:
        """The splits at each depth."""
        layers, splits = [], self.roots
        while len(splits):
            layers.append(splits)
            children = self.children(splits).ravel()
            splits = children[~self.is_leaf[children]]
        return layers

    @cached_property
    def splits(self) -> np.ndarray:
        """Ascending, so tree by tree."""
        return np.sort(np.concatenate(self.layers))

    def children(self, splits: np.ndarray) -> np.ndarray:
        """(splits, 2)"""
        return self.child[splits, None] + np.arange(2)

    def goes_right(self, sets: np.ndarray, column: int) -> np.ndarray:
        """(sets, the column's bins) of 0 and 1."""
        return np.unpackbits(self.sets[sets], axis=1, count=self.bins[column], bitorder="little")


def _distinct(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows, and each row's place among them. Sorting rows as bytes is many times faster."""
    whole = np.ascontiguousarray(rows).view(f"V{rows.shape[1] * rows.itemsize}")[:, 0]
    _, firsts, places = np.unique(whole, return_index=True, return_inverse=True)
    return rows[firsts], places
