"""Trees and tables as CASE expressions."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import batched, pairwise

import numpy as np

from foldwise.export.sql.steps import Expression, Steps
from foldwise.models.graph import FlatTrees, Obstacle

WORD = 62  # bins in one mask, which then fits a signed 64-bit integer
_TREES_PER_COLUMN = 40
_BIT = "CASE WHEN {{0}} BETWEEN {0} AND {1} THEN CAST(1 AS BIGINT) << CAST({{0}} - {0} AS INTEGER) ELSE 0 END"
_WAYS = 16  # of each level of a search. Three levels then reach all of a row, and SQLite can parse that many.


def search(key: str, pairs: Sequence[tuple[int, str]], otherwise: str) -> str:
    """What is paired with the key, in logarithmic time. The keys ascend."""
    if len(pairs) <= _WAYS:
        branches = [f"WHEN {key} = {one} THEN {value}" for one, value in pairs]
    else:
        parts = batched(pairs, -(-len(pairs) // _WAYS), strict=False)
        branches = [f"WHEN {key} <= {part[-1][0]} THEN {search(key, part, otherwise)}" for part in parts]
    return f"CASE {' '.join(branches)} ELSE {otherwise} END" if pairs else otherwise


def lookup(steps: Steps, key: Expression, keys: np.ndarray, values: np.ndarray) -> Expression:
    literal = steps.dialect.literal
    pairs = [(one, literal(value)) for one, value in zip(keys.tolist(), values.tolist(), strict=True) if value]
    return steps.final(search(key.column(), pairs, literal(0.0)), key)


def masks(goes_right: np.ndarray) -> np.ndarray:
    """(sets, words), from (sets, bins) bits."""
    bits = goes_right.astype(np.int64) << np.arange(goes_right.shape[1]) % WORD
    return np.add.reduceat(bits, np.arange(0, bits.shape[1], WORD), axis=1)


def _outcomes(forest: FlatTrees) -> Iterator[np.ndarray]:
    """For each column of the leaves: each node's value, or NaN where that depends on the row.

    A CASE gives one number, so a tree is written once for each class. But most of a deep tree is 0 for any one class.
    """
    for values in forest.values.T:
        outcomes = np.zeros(len(forest.is_leaf))
        outcomes[forest.is_leaf] = values[forest.child[forest.is_leaf]]
        for splits in reversed(forest.layers):
            left, right = outcomes[forest.children(splits)].T
            outcomes[splits] = np.where(left == right, left, np.nan)
        yield outcomes


def count_branches(forest: FlatTrees) -> int:
    return sum(int(np.isnan(outcomes).sum()) for outcomes in _outcomes(forest))


def sums(steps: Steps, features: list[Expression], forest: FlatTrees) -> list[list[Expression]]:
    """For each output, the terms that add up to it."""
    writer = _CaseWriter(steps, features, forest)
    terms: list[list[Expression]] = [[] for _ in forest.start]
    for offset, outcomes in enumerate(_outcomes(forest)):
        texts = writer.trees(outcomes)
        for output in np.unique(forest.outputs):
            own = [texts[tree] for tree in np.flatnonzero(forest.outputs == output)]
            for part in batched(own, _TREES_PER_COLUMN, strict=False):
                terms[output + offset].append(steps.final("\n    + ".join(part), *writer.operands))
    return terms


class _CaseWriter:
    def __init__(self, steps: Steps, features: list[Expression], forest: FlatTrees) -> None:
        self.dialect, self.forest, self.literal = steps.dialect, forest, cache(steps.dialect.literal)
        self.operands: list[Expression] = []
        self._names: dict[int, list[str]] = {}
        self._masks = cache(lambda row, column: masks(forest.goes_right(np.array([row]), column))[0].tolist())
        for column in np.unique(forest.column[forest.splits]).tolist():
            parts = [features[column]]
            if column in forest.bins:
                # The bin's bit in each word, or 0. A list after IN would cost a join or an index for each split.
                firsts = range(0, forest.bins[column], WORD)
                parts = [steps.of(_BIT.format(first, first + WORD - 1), parts[0]) for first in firsts]
            self._names[column] = [part.column() for part in parts]
            self.operands += parts

    def trees(self, outcomes: np.ndarray) -> list[str]:
        """Each split's shallower side goes after THEN, and the other continues the same CASE.

        So a tree nests no deeper than the logarithm of its leaves, however long its paths are.
        """
        forest, splits = self.forest, np.flatnonzero(np.isnan(outcomes))[::-1]
        tests = forest.column, forest.threshold, forest.missing_right, forest.level_set
        rows = zip(splits.tolist(), *(array[splits].tolist() for array in (forest.child, *tests)), strict=True)
        chains: dict[int, tuple[int, str]] = {}  # the nesting and the text between CASE and END

        def take(node: int) -> tuple[int, str]:
            return chains.pop(node, None) or (0, self.literal(outcomes.item(node)))

        for split, left, *test in rows:
            sides = take(left), take(left + 1)
            is_right = sides[1][0] <= sides[0][0]
            near, far = sides[::-1] if is_right else sides
            rest = far[1] if far[0] else f"ELSE {far[1]}"
            text = f"WHEN {self._condition(is_right, *test)} THEN {_closed(*near)} {rest}"
            chains[split] = max(near[0] + 1, far[0]), text
        roots = [take(root) for root in forest.roots.tolist()]
        if max(roots)[0] > self.dialect.max_nesting:
            cause = f"a tree needs {max(roots)[0]} levels of CASE, which is more than {self.dialect.title} parses"
            raise Obstacle(cause, is_size=True)
        return [_closed(*root) for root in roots]

    def _condition(self, is_right: bool, column: int, threshold: float, missing_right: bool, level_set: int) -> str:
        names = self._names[column]
        if level_set >= 0:
            words = zip(names, self._masks(level_set, column), strict=True)
            bits = "|".join(f"({name}&{self.dialect.bound(str(mask), name)})" for name, mask in words if mask) or "0"
            return f"{bits}{'>' if is_right else '='}0"
        bound = self.dialect.bound(self.literal(threshold), names[0])
        return f"{names[0]} {'>' if is_right else '<='} {bound}{' IS NOT FALSE' * (missing_right == is_right)}"


def _closed(nesting: int, text: str) -> str:
    return f"CASE {text} END" if nesting else text


def curve(steps: Steps, operand: Expression, knots: np.ndarray, heights: np.ndarray) -> Expression:
    """`np.interp`, with a branch for each piece."""
    x, dialect = operand.column(), steps.dialect

    def spelled(value: float) -> str:
        return dialect.bound(dialect.literal(float(value)), x)

    branches = [f"WHEN {x} <= {spelled(knots[0])} THEN {spelled(heights[0])}"]
    for (start, end), (low, high) in zip(pairwise(knots), pairwise(heights), strict=True):
        if start < end:
            line = f"{spelled(low)} + ({x} - {spelled(start)}) * {spelled((high - low) / (end - start))}"
            branches.append(f"WHEN {x} <= {spelled(end)} THEN {line}")
    return steps.final(f"CASE {' '.join(branches)} ELSE {spelled(heights[-1])} END", operand)
