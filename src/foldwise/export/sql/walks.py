"""Large trees and tables as arrays of numbers, and a short loop that walks them.

A walker's state is a split's number times 65,536 plus the place of the feature that it tests. A leaf's is minus its row
of values. Numbers, places and rows count from 1, and those for numbers come before those for categories.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from foldwise.export.sql.cases import WORD, masks
from foldwise.export.sql.steps import Expression, Steps
from foldwise.models.graph import FlatTrees

_PLACE_BITS = 16  # a query has fewer columns than half of what these can count
_FEW_BRANCHES = 40
# From the text of a place to that of the element there.
Array = Callable[[str], str]


class Walks(ABC):
    """The loop, in terms of a database's own arrays and iteration."""

    cheap_branches = 20_000  # past this many in a query, CASE takes the planner too long
    fillers: tuple[str, str]  # below and above every threshold

    def __init__(self, steps: Steps) -> None:
        self.steps, self.dialect = steps, steps.dialect

    def suit(self, branches: int, spent: int, forest: FlatTrees | None = None) -> bool:
        """Whether to use arrays for trees, or else for a table, with that many branches."""
        return branches > max(_FEW_BRANCHES, self.cheap_branches - spent)

    @abstractmethod
    def _arrays(self, table: np.ndarray, needs: list[Expression]) -> list[Array]:
        """An array of each of a table's columns. The columns that they read are added to `needs`."""

    @abstractmethod
    def _row(self, cells: list[str], features: list[Expression], needs: list[Expression]) -> Array:
        """As `_arrays`, for cells that are made of `features`."""

    @abstractmethod
    def _walk(self, roots: np.ndarray, depths: np.ndarray, step: str, needs: list[Expression]) -> str:
        """A list of where each walker ends, if `step` replaces its `state` until that is negative."""

    @abstractmethod
    def _total(self, leaves: str, values: Array) -> str: ...

    def sums(self, features: list[Expression], forest: FlatTrees) -> list[list[Expression]]:
        """For each output, the terms that add up to it."""
        splits = forest.splits[np.lexsort([forest.column[forest.splits], forest.level_set[forest.splits] >= 0])]
        # A column is tested in two places if its missing values go both ways.
        tests, shape = (forest.level_set >= 0, forest.column, forest.missing_right), (2, len(features), 2)
        codes, places = np.unique(np.ravel_multi_index([one[splits] for one in tests], shape), return_inverse=True)
        states = -1 - forest.child
        states[splits] = (np.arange(1, len(splits) + 1) << _PLACE_BITS) + places + 1
        depths = np.bincount(np.concatenate([np.unique(forest.tree[layer]) for layer in forest.layers]))

        needs: list[Expression] = []
        _, columns, sides = np.unravel_index(codes, shape)
        used = [features[column] for column in columns]
        cells = [f"coalesce({one.column()}, {self.fillers[side]})" for one, side in zip(used, sides, strict=True)]
        side = self._side(forest, splits, self._row(cells, used, needs), needs)
        (children,) = self._arrays(states[forest.children(splits)].reshape(-1, 1), needs)
        step = children(f"2 * (state >> {_PLACE_BITS}) - 1 + {side}")

        stored: list[Expression] = []
        values, terms = self._arrays(forest.values, stored), [list[Expression]() for _ in forest.start]
        for output in np.unique(forest.outputs):
            own, all_needs = forest.outputs == output, needs.copy()
            walk = self._walk(states[forest.roots[own]], depths[own], step, all_needs)
            leaves = self.steps.final(walk, *all_needs)
            for offset, array in enumerate(values):
                terms[output + offset].append(self.steps.final(self._total(leaves.name, array), leaves, *stored))
        return terms

    def _side(self, forest: FlatTrees, splits: np.ndarray, row: Array, needs: list[Expression]) -> str:
        """1 if the walker goes right, and else 0."""
        split, value = f"(state >> {_PLACE_BITS})", row(f"(state & {2**_PLACE_BITS - 1})")
        numbers, branches = int((forest.level_set[splits] < 0).sum()), []
        if numbers:
            (thresholds,) = self._arrays(forest.threshold[splits[:numbers], None], needs)
            branches.append(f"WHEN {split} <= {numbers} THEN CAST({value} > {thresholds(split)} AS INTEGER)")
        if numbers < len(splits):
            (firsts,), (words,) = (self._arrays(one[:, None], needs) for one in _words(forest, splits[numbers:]))
            word = words(f"{firsts(f'{split} - {numbers}')} + CAST(floor({value} / {WORD}) AS INTEGER)")
            branches.append(f"WHEN {split} > {numbers} THEN ({word} >> (CAST({value} AS INTEGER) % {WORD})) & 1")
        return f"CASE {' '.join(branches)} END"


def _words(forest: FlatTrees, splits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For splits on categories, in the order of their columns: the place of each one's first mask, and the masks."""
    firsts, words, first = [], [], 1
    for column in forest.bins:
        sets, places = np.unique(forest.level_set[splits[forest.column[splits] == column]], return_inverse=True)
        table = masks(forest.goes_right(sets, column))
        firsts.append(first + places * table.shape[1])
        words.append(table.ravel())
        first += table.size
    return np.concatenate(firsts), np.concatenate(words)
