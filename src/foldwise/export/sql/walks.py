"""Large trees and tables as arrays of numbers, and a short loop that walks them, for the databases with arrays.

A walker's state is a split's number times 65,536 plus the place of the feature that it tests. A leaf's is minus the
place of its first value. Places count from 1.
"""

import numpy as np

from foldwise.export.forest import Forest
from foldwise.export.sql.cases import WORD, masks
from foldwise.export.sql.dialects import WithArrays
from foldwise.export.sql.steps import Expression, Steps

_PLACE_BITS = 16  # a query has fewer columns than half of what these can count


class Walks:
    def __init__(self, steps: Steps, dialect: WithArrays) -> None:
        self.steps, self.dialect = steps, dialect

    def _data(self, values: np.ndarray) -> Expression:
        """A string is parsed far faster than an array. As a subquery it is built once, not for each batch of rows."""
        text = ",".join(repr(value).removesuffix(".0") for value in values.ravel().tolist())
        kind, (left, right) = self.dialect.double if values.dtype.kind == "f" else "BIGINT", self.dialect.brackets
        return self.steps.final(f"(SELECT CAST('{left}{text}{right}' AS {kind}[]))")

    def lookup(self, key: Expression, keys: np.ndarray, table: np.ndarray) -> list[Expression]:
        steps, values = self.steps, self._data(table.T)
        place = steps.of("array_position({0}, CAST({1} AS BIGINT))", self._data(keys), key)
        place.column()
        firsts = range(0, table.size, len(keys))
        return [steps.of(f"coalesce({{0}}[{{1}} + {first}], 0)", values, place) for first in firsts]

    def sums(self, features: list[Expression], forest: Forest) -> list[list[Expression]]:
        """For each output, the terms that add up to it."""
        splits, width = forest.splits, forest.values.shape[1]
        # What the splits test: numbers before categories, and a column twice if its missing values go both ways.
        tests, shape = (forest.level_set >= 0, forest.column, forest.missing_right), (2, len(features), 2)
        codes, places = np.unique(np.ravel_multi_index([one[splits] for one in tests], shape), return_inverse=True)
        is_category, columns, missing_right = np.unravel_index(codes, shape)
        states = -1 - forest.child * width
        states[splits] = (np.arange(1, len(splits) + 1) << _PLACE_BITS) + places + 1
        depths = np.bincount(np.concatenate([np.unique(forest.tree[layer]) for layer in forest.layers]))

        arrays = [self._data(array) for array in (states[forest.children(splits)], *_bounds(forest))]
        arrays.append(self._row([features[column] for column in columns], missing_right))
        step = self._step(*(one.name for one in arrays), numbers=int((is_category == 0).sum()))
        values, terms = self._data(forest.values), [list[Expression]() for _ in forest.start]
        for output in np.unique(forest.outputs):
            own = forest.outputs == output
            starts = self._data(states[forest.roots[own]]), self._data(depths[own])
            leaves = self.steps.final(self.dialect.walk(starts[0].name, starts[1].name, step), *starts, *arrays)
            for offset in range(width):
                total = self.dialect.total(leaves.name, f"{values.name}[{offset} - leaf]")
                terms[output + offset].append(self.steps.final(total, leaves, values))
        return terms

    def _row(self, features: list[Expression], missing_right: np.ndarray) -> Expression:
        """In both databases, NaN is above every other number."""
        fillers = [f"CAST('{text}' AS {self.dialect.double})" for text in ("-inf", "NaN")]
        cells = [
            f"coalesce({one.column()}, {fillers[side]})" for one, side in zip(features, missing_right, strict=True)
        ]
        return self.steps.final(f"ARRAY[{', '.join(cells)}]", *features)

    def _step(self, children: str, bounds: str, words: str, row: str, numbers: int) -> str:
        place, split = f"(state & {2**_PLACE_BITS - 1})", f"(state >> {_PLACE_BITS})"
        value, bound = f"{row}[{place}]", f"{bounds}[{split}]"
        word = f"{words}[CAST({bound} + floor({value} / {WORD}) AS INTEGER)]"
        bit = f"({word} >> (CAST({value} AS INTEGER) % {WORD})) & 1"
        side = f"CASE WHEN {place} <= {numbers} THEN CAST({value} > {bound} AS INTEGER) ELSE {bit} END"
        return f"{children}[2 * {split} - 1 + {side}]"


def _bounds(forest: Forest) -> tuple[np.ndarray, np.ndarray]:
    """Each split's threshold or, for a category, the place of its first mask; and those masks."""
    splits, words = forest.splits, [np.zeros(0, np.int64)]
    bounds, first = forest.threshold[splits], 1
    for column in forest.bins:
        own = forest.column[splits] == column
        sets, places = np.unique(forest.level_set[splits[own]], return_inverse=True)
        table = masks(forest.goes_right(sets, column))
        bounds[own] = first + places * table.shape[1]
        words.append(table.ravel())
        first += table.size
    return bounds, np.concatenate(words)
