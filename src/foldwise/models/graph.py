"""The operations that a model is translated into. ONNX and SQL each provide them.

A block is some columns of doubles, for any number of rows. NaN stands for a missing value: arithmetic passes it on, and
no comparison with it holds. A constant beside a block is one number, or one for each column.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from foldwise.export.forest import Forest

# Comparisons and `missing` serve only as the conditions of `case`: condition, value, condition, value, ..., otherwise.
Operation = Literal[
    "add", "subtract", "multiply", "divide", "exp", "log", "floor", "abs", "greater", "equal", "missing", "case"
]


@dataclass(frozen=True, eq=False)
class Block:
    graph: Graph
    width: int
    handle: Any  # the back end's own; None if there are no columns

    __array_ufunc__ = None  # so that an array on the left defers to these operators

    def __add__(self, other: Any) -> Block:
        return self.graph.apply("add", self, other)

    def __sub__(self, other: Any) -> Block:
        return self.graph.apply("subtract", self, other)

    def __rsub__(self, other: Any) -> Block:
        return self.graph.apply("subtract", other, self)

    def __mul__(self, other: Any) -> Block:
        return self.graph.apply("multiply", self, other)

    def __truediv__(self, other: Any) -> Block:
        return self.graph.apply("divide", self, other)

    def __rtruediv__(self, other: Any) -> Block:
        return self.graph.apply("divide", other, self)

    def __gt__(self, other: Any) -> Block:
        return self.graph.apply("greater", self, other)

    def __lt__(self, other: Any) -> Block:
        return self.graph.apply("greater", other, self)

    def __getitem__(self, columns: Any) -> Block:
        """Columns as NumPy would choose them. One number gives a block too."""
        places = np.atleast_1d(np.arange(self.width)[columns])
        return self.graph.take(self, places) if len(places) else self.graph.nothing

    def of(self, operation: Operation, *others: Any) -> Block:
        return self.graph.apply(operation, self, *others)

    def then(self, *branches: Any) -> Block:
        """`case`, with this block as the first condition."""
        return self.of("case", *branches)

    def clipped(self, lowest: Any, highest: Any) -> Block:
        return (self < lowest).then(lowest, self > highest, highest, self)

    def filled(self, value: Any) -> Block:
        return self.of("missing").then(value, self)


class Graph(ABC):
    """A computation under construction."""

    @property
    def nothing(self) -> Block:
        return Block(self, 0, None)

    def apply(self, operation: Operation, *operands: Any) -> Block:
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
    def take(self, block: Block, places: np.ndarray) -> Block: ...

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
        """Its place in each row."""

    @abstractmethod
    def trees(self, features: Block, forest: Forest) -> Block:
        """The sums of the leaves, without the start. Category columns hold bins."""

    @abstractmethod
    def finish(self, prediction: Block, probabilities: Block, bounds: Block, classes: np.ndarray) -> bytes:
        """The file. With classes, the prediction is a code. Any bounds are an interval's ends, or a set as 0 and 1."""

    @abstractmethod
    def _apply(self, operation: Operation, operands: Sequence[Any], width: int) -> Block: ...

    @abstractmethod
    def _join(self, blocks: Sequence[Block]) -> Block: ...

    @abstractmethod
    def _linear(self, block: Block, weights: np.ndarray, intercepts: np.ndarray) -> Block: ...
