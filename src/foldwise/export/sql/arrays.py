"""Large trees, tables and matrices as arrays of numbers, and each database's short loops that read them.

A traversal's state is a split's number times 65,536 plus the index of the feature that it tests. A leaf's is minus its
row of values. Numbers, indices and rows count from 1, and those for numbers come before those for categories.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from itertools import batched

import numpy as np

from foldwise.export.sql import dialects
from foldwise.export.sql.cases import WORD, masks, search
from foldwise.export.sql.steps import Expression, Steps
from foldwise.models.graph import FlatTrees

_INDEX_BITS = 16  # a query has fewer columns than half of what these can count
_FEW_BRANCHES = 40
TERMS = 40  # in one sum or call, since each is a level of the expression's tree
# From the text of an index to that of the element there.
Array = Callable[[str], str]


class ArrayBackend(ABC):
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
    def _traverse(self, roots: np.ndarray, depths: np.ndarray, step: str, needs: list[Expression]) -> str:
        """A list of where each tree's traversal ends, if `step` replaces its `state` until that is negative."""

    @abstractmethod
    def _total(self, leaves: str, values: Array) -> str: ...

    @abstractmethod
    def products(self, cells: list[Expression], weights: np.ndarray) -> list[Expression]:
        """The sum of the cells, of which none is NULL, times each row of weights."""

    def _product(self, cells: list[Expression], weights: np.ndarray, index: str, needs: list[Expression]) -> str:
        """The one of `products` at `index`."""
        needs += cells
        pairs = zip(cells, self._arrays(weights.astype(np.float64), needs), strict=True)
        terms = [f"{cell.column()} * {array(index)}" for cell, array in pairs]
        return " + ".join(f"({' + '.join(part)})" for part in batched(terms, TERMS, strict=False))

    def sums(self, features: list[Expression], forest: FlatTrees) -> list[list[Expression]]:
        """For each output, the terms that add up to it."""
        splits = forest.splits[np.lexsort([forest.column[forest.splits], forest.level_set[forest.splits] >= 0])]
        # A column is tested in two indices if its missing values go both ways.
        tests, shape = (forest.level_set >= 0, forest.column, forest.missing_right), (2, len(features), 2)
        codes, indices = np.unique(np.ravel_multi_index([one[splits] for one in tests], shape), return_inverse=True)
        states = -1 - forest.child
        states[splits] = (np.arange(1, len(splits) + 1) << _INDEX_BITS) + indices + 1
        depths = np.bincount(np.concatenate([np.unique(forest.tree[layer]) for layer in forest.layers]))

        needs: list[Expression] = []
        _, columns, sides = np.unravel_index(codes, shape)
        used = [features[column] for column in columns]
        cells = [f"coalesce({one.column()}, {self.fillers[side]})" for one, side in zip(used, sides, strict=True)]
        side = self._side(forest, splits, self._row(cells, used, needs), needs)
        (children,) = self._arrays(states[forest.children(splits)].reshape(-1, 1), needs)
        step = children(f"2 * (state >> {_INDEX_BITS}) - 1 + {side}")

        stored: list[Expression] = []
        values, terms = self._arrays(forest.values, stored), [list[Expression]() for _ in forest.start]
        for output in np.unique(forest.outputs):
            own, all_needs = forest.outputs == output, needs.copy()
            walk = self._traverse(states[forest.roots[own]], depths[own], step, all_needs)
            leaves = self.steps.final(walk, *all_needs)
            for offset, array in enumerate(values):
                terms[output + offset].append(self.steps.final(self._total(leaves.name, array), leaves, *stored))
        return terms

    def _side(self, forest: FlatTrees, splits: np.ndarray, row: Array, needs: list[Expression]) -> str:
        """1 if the traversal goes right, and else 0."""
        split, value = f"(state >> {_INDEX_BITS})", row(f"(state & {2**_INDEX_BITS - 1})")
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
    """For splits on categories, in the order of their columns: the index of each one's first mask, and the masks."""
    firsts, words, first = [], [], 1
    for column in forest.bins:
        sets, indices = np.unique(forest.level_set[splits[forest.column[splits] == column]], return_inverse=True)
        table = masks(forest.goes_right(sets, column))
        firsts.append(first + indices * table.shape[1])
        words.append(table.ravel())
        first += table.size
    return np.concatenate(firsts), np.concatenate(words)


def _recursion(roots: str, step: str) -> str:
    return f"WITH RECURSIVE walk(state) AS ({roots} UNION ALL SELECT {step} FROM walk WHERE state >= 0)"


class NativeArrays(ArrayBackend):
    fillers = "CAST('-inf' AS float8)", "CAST('NaN' AS float8)"
    brackets: str

    def _column(self, values: np.ndarray, needs: list[Expression]) -> str:
        """A string is parsed far faster than an array. As a subquery it is built once, not for each batch of rows."""
        text = self.brackets.replace("*", ",".join(repr(value).removesuffix(".0") for value in values.tolist()))
        kind = "float8" if values.dtype.kind == "f" else "int8"
        needs.append(self.steps.final(f"(SELECT CAST('{text}' AS {kind}[]))"))
        return needs[-1].name

    def _arrays(self, table: np.ndarray, needs: list[Expression]) -> list[Array]:
        name = self._column(table.T.ravel(), needs)
        return [f"{name}[{f'{first} + ' * bool(first)}{{}}]".format for first in range(0, table.size, len(table))]

    def _row(self, cells: list[str], features: list[Expression], needs: list[Expression]) -> Array:
        needs.append(self.steps.final(f"ARRAY[{', '.join(cells)}]", *features))
        return f"{needs[-1].name}[{{}}]".format

    def lookup(self, key: Expression, keys: np.ndarray, table: np.ndarray) -> list[Expression]:
        needs = [key]
        index = self.steps.final(f"array_position({self._column(keys, needs)}, CAST({key.column()} AS int8))", *needs)
        needs = [index]
        arrays = self._arrays(table, needs)
        return [self.steps.final(f"coalesce({array(index.name)}, 0)", *needs) for array in arrays]


class DuckDBArrays(NativeArrays):
    brackets = "[*]"

    def products(self, cells: list[Expression], weights: np.ndarray) -> list[Expression]:
        row = self.steps.of(f"[{', '.join(f'{{{index}}}' for index in range(len(cells)))}]", *cells)
        lists = (f"CAST('{line}' AS DOUBLE[])" for line in weights.tolist())
        return [self.steps.final(f"list_inner_product({row.column()}, {line})", row) for line in lists]

    def _traverse(self, roots: np.ndarray, depths: np.ndarray, step: str, needs: list[Expression]) -> str:
        move = f"lambda state, depth: CASE WHEN state < 0 THEN state ELSE {step} END"
        descent = f"list_reduce(range({self._column(depths, needs)}[tree]), {move}, root)"
        return f"list_transform({self._column(roots, needs)}, lambda root, tree: {descent})"

    def _total(self, leaves: str, values: Array) -> str:
        return f"list_sum(list_transform({leaves}, lambda leaf: {values('-leaf')}))"


class PostgreSQLArrays(NativeArrays):
    brackets = "{*}"

    def products(self, cells: list[Expression], weights: np.ndarray) -> list[Expression]:
        needs: list[Expression] = []
        product = self._product(cells, weights, "unit", needs)
        sums = self.steps.final(f"ARRAY(SELECT {product} FROM generate_series(1, {len(weights)}) AS unit)", *needs)
        return [self.steps.of(f"{{0}}[{unit + 1}]", sums) for unit in range(len(weights))]

    def _traverse(self, roots: np.ndarray, depths: np.ndarray, step: str, needs: list[Expression]) -> str:
        states = _recursion(f"SELECT unnest({self._column(roots, needs)})", step)
        return f"ARRAY({states} SELECT state FROM walk WHERE state < 0)"

    def _total(self, leaves: str, values: Array) -> str:
        return f"(SELECT sum({values('-leaf')}) FROM unnest({leaves}) AS leaf)"


class SQLiteArrays(ArrayBackend):
    """Numbers of one width in a blob. It stands where it is read, since SQLite would copy a column for every row."""

    fillers = "-9e999", "'above'"  # text sorts after every number
    # A step costs many branches of a CASE, which pays only where most of a tree is never visited.
    least_branches_of_tree = 200

    def suit(self, branches: int, spent: int, forest: FlatTrees | None = None) -> bool:
        if forest is None or forest.outputs.any():  # each output's traversal would repeat the blobs
            return False
        return branches > self.least_branches_of_tree * len(forest.roots) and super().suit(branches, spent, forest)

    def products(self, cells: list[Expression], weights: np.ndarray) -> list[Expression]:
        needs: list[Expression] = []
        product, units = self._product(cells, weights, "value", needs), list(range(1, len(weights) + 1))
        sums = self.steps.final(f"(SELECT json_group_array({product}) FROM json_each('{units}'))", *needs)
        return [self.steps.of(f"json_extract({{0}}, '$[{unit - 1}]')", sums) for unit in units]

    def _array(self, values: np.ndarray) -> Array:
        kind, spell = ("REAL", self.dialect.literal) if values.dtype.kind == "f" else ("INTEGER", str)
        distinct, indices = np.unique(values, return_inverse=True)
        texts = [*map(spell, distinct.tolist())]
        width = max(map(len, texts))
        blob = np.array([text.rjust(width) for text in texts], "S")[indices].tobytes().decode()
        return lambda index: f"CAST(substr(CAST('{blob}' AS BLOB), ({index} - 1) * {width} + 1, {width}) AS {kind})"

    def _arrays(self, table: np.ndarray, needs: list[Expression]) -> list[Array]:
        return [self._array(values) for values in table.T]

    def _row(self, cells: list[str], features: list[Expression], needs: list[Expression]) -> Array:
        needs += features
        return lambda index: search(index, list(enumerate(cells, 1)), "NULL")

    def _traverse(self, roots: np.ndarray, depths: np.ndarray, step: str, needs: list[Expression]) -> str:
        states = _recursion(f"SELECT value FROM json_each('{roots.tolist()}')", step)
        return f"({states} SELECT json_group_array(state) FROM walk WHERE state < 0)"

    def _total(self, leaves: str, values: Array) -> str:
        return f"(SELECT sum({values('-value')}) FROM json_each({leaves}))"


ARRAY_BACKENDS: dict[type, type[DuckDBArrays | PostgreSQLArrays | SQLiteArrays]] = {
    dialects.DuckDB: DuckDBArrays,
    dialects.PostgreSQL: PostgreSQLArrays,
    dialects.SQLite: SQLiteArrays,
}
