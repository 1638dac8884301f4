"""The operations that a model is translated into. ONNX and SQL each provide them.

A block is some columns of doubles, for any number of rows. NaN stands for a missing value: arithmetic passes it on, and
no comparison with it holds. A constant beside a block is one number, or one for each column.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from foldwise.models.trees.ensemble import TreeEnsemble
from foldwise.models.trees.nodes import CATEGORY, FLAG_BITS, LEAF, MISSING_RIGHT

# Comparisons and `missing` serve only as the conditions of `case`: condition, value, condition, value, ..., otherwise.
Operation = Literal[
    "add", "subtract", "multiply", "divide", "exp", "log", "floor", "abs", "greater", "equal", "missing", "case"
]

type Operand = Block | np.ndarray | float


@dataclass
class Obstacle(Exception):
    """Raised while translating. Without a cure, the refusal names another entry of the leaderboard."""

    cause: str
    cure: str | None = None
    is_size: bool = False


@dataclass(frozen=True, eq=False)
class Block:
    graph: Graph
    width: int
    handle: Any  # the back end's own; None if there are no columns

    __array_ufunc__ = None  # so that an array on the left defers to these operators

    def __add__(self, other: Operand) -> Block:
        return self.graph.apply("add", self, other)

    def __sub__(self, other: Operand) -> Block:
        return self.graph.apply("subtract", self, other)

    def __rsub__(self, other: Operand) -> Block:
        return self.graph.apply("subtract", other, self)

    def __mul__(self, other: Operand) -> Block:
        return self.graph.apply("multiply", self, other)

    def __truediv__(self, other: Operand) -> Block:
        return self.graph.apply("divide", self, other)

    def __rtruediv__(self, other: Operand) -> Block:
        return self.graph.apply("divide", other, self)

    def __gt__(self, other: Operand) -> Block:  # type: ignore[misc]
        return self.graph.apply("greater", self, other)

    def __lt__(self, other: Operand) -> Block:  # type: ignore[misc]
        return self.graph.apply("greater", other, self)

    def __getitem__(self, columns: int | np.integer | slice | np.ndarray) -> Block:
        """Columns as NumPy would choose them. One number gives a block too."""
        indices = np.atleast_1d(np.arange(self.width)[columns])
        return self.graph.take(self, indices) if len(indices) else self.graph.nothing

    def of(self, operation: Operation, *others: Operand) -> Block:
        return self.graph.apply(operation, self, *others)

    def then(self, *branches: Operand) -> Block:
        """`case`, with this block as the first condition."""
        return self.of("case", *branches)

    def clipped(self, lowest: Operand, highest: Operand) -> Block:
        return (self < lowest).then(lowest, self > highest, highest, self)

    def filled(self, value: Operand) -> Block:
        return self.of("missing").then(value, self)


class MixedBlocks(NamedTuple):
    """What Naive Bayes takes. Codes are -1 or missing where they say nothing."""

    numbers: Block
    codes: Block


class Graph(ABC):
    """A computation under construction."""

    @property
    def nothing(self) -> Block:
        return Block(self, 0, None)

    def apply(self, operation: Operation, *operands: Operand) -> Block:
        """Cell by cell. A block of one column is repeated to the others' width."""
        widths = [operand.width if isinstance(operand, Block) else np.size(operand) for operand in operands]
        return self._apply(operation, operands, max(widths)) if min(widths) else self.nothing

    def join(self, blocks: Sequence[Block]) -> Block:
        """Side by side."""
        filled = [block for block in blocks if block.width]
        return self._join(filled) if len(filled) > 1 else next(iter(filled), self.nothing)

    def linear(self, block: Block, weights: np.ndarray, intercepts: np.ndarray) -> Block:
        """block @ weights.T + intercepts"""
        return self._linear(block, weights, intercepts) if block.width else self.constant(intercepts)

    def tree_sums(self, features: Block, trees: TreeEnsemble) -> Block:
        """`trees.predict(features)`"""
        forest = FlatTrees.of(trees)
        if not len(forest.roots):
            return self.constant(forest.start)
        blocks, order = [features], np.arange(features.width)
        for (column, bins), levels in zip(forest.bins.items(), trees.levels, strict=True):
            order[column] = features.width + len(blocks) - 1
            known = levels[: bins - 1].astype(np.int64)
            blocks.append(self.lookup(features[column], known, np.arange(1.0, bins)[:, None]))
        return self.trees(self.join(blocks)[order], forest) + forest.start

    def in_batches(self, block: Block, cells_per_row: int, width: int, function: Callable[[Block], Block]) -> Block:
        """`function`, which needs that many cells for each row. A database takes rows in batches by itself."""
        return function(block)

    @abstractmethod
    def number(self, column: str) -> Block:
        """An input."""

    @abstractmethod
    def seconds(self, column: str) -> Block:
        """An input of dates, as seconds since 1970."""

    @abstractmethod
    def match(self, column: str, meanings: Mapping[str, float], other: float, any_case: bool = False) -> Block:
        """What each cell of an input means, once it is tidied as a level. A missing cell is the empty string."""

    @abstractmethod
    def constant(self, values: np.ndarray) -> Block:
        """The same row for every row."""

    @abstractmethod
    def take(self, block: Block, indices: np.ndarray) -> Block: ...

    @abstractmethod
    def formula(self, operation: Operation, left: Block, right: Block) -> Block:
        """Arithmetic on any doubles at all, which is missing where it would not be finite."""

    @abstractmethod
    def lookup(self, key: Block, keys: np.ndarray, table: np.ndarray) -> Block:
        """The row of `table` for one column of whole numbers, or zeros. `keys` ascend."""

    @abstractmethod
    def curves(self, block: Block, knots: np.ndarray, heights: np.ndarray) -> Block:
        """Column `i * channels + c` is `np.interp(block[i], knots[i], heights[i, :, c])`. No cell is missing."""

    @abstractmethod
    def reduce(self, block: Block, to: Literal["sum", "largest"]) -> Block:
        """One column, from a block with no missing value."""

    @abstractmethod
    def first_largest(self, block: Block) -> Block:
        """Its index in each row."""

    @abstractmethod
    def trees(self, features: Block, forest: FlatTrees) -> Block:
        """The sums of the leaves, without the start. Category columns hold bins."""

    @abstractmethod
    def finish(self, prediction: Block, probabilities: Block, bounds: Block, classes: np.ndarray) -> bytes:
        """The file. With classes, the prediction is a code. Any bounds are an interval's ends, or a set as 0 and 1."""

    @abstractmethod
    def _apply(self, operation: Operation, operands: Sequence[Operand], width: int) -> Block: ...

    @abstractmethod
    def _join(self, blocks: Sequence[Block]) -> Block: ...

    @abstractmethod
    def _linear(self, block: Block, weights: np.ndarray, intercepts: np.ndarray) -> Block: ...


class TensorGraph(Graph):
    """A graph that also takes ONNX's own operators, for models that SQL cannot express."""

    @abstractmethod
    def node(self, operator: str, *inputs: object, outputs: int = 1, **attributes: object) -> Any:
        """The name of its output, or a list of several. An input is a name, a block or a constant."""

    @abstractmethod
    def loop(self, trips: int | str, start: str, step: Callable[[str, str], str], is_sequence: bool = False) -> str:
        """`state = step(trip, state)`, that many times from `start`. The state holds doubles."""

    def block(self, width: int, operator: str, *inputs: object, **attributes: Any) -> Block:
        return Block(self, width, self.node(operator, *inputs, **attributes))


def graph_of(block: Block) -> TensorGraph:
    assert isinstance(block.graph, TensorGraph)
    return block.graph


@dataclass(frozen=True, eq=False)
class FlatTrees:
    """A `TreeEnsemble` as one array for each field, with nodes numbered across its trees.

    Every tree has a split. A category's bin is 0 for a level that the trees do not know.
    """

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
    """The distinct rows, and each row's index among them. Sorting rows as bytes is many times faster."""
    whole = np.ascontiguousarray(rows).view(f"V{rows.shape[1] * rows.itemsize}")[:, 0]
    _, firsts, indices = np.unique(whole, return_index=True, return_inverse=True)
    return rows[firsts], indices
