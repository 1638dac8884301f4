"""Feature crosses: columns generated from other columns, which trees could only approach by many splits.

One kernel makes them all: one at a time, they would take most of a single row's time.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Literal

import numpy as np

from foldwise.models.encoders.base import Arrays, Blocks
from foldwise.models.encoders.sources import Source, Sources
from foldwise.models.encoders.tree import TreeEncoder
from foldwise.models.graph import Block, Graph, Operation
from foldwise.runtime.kernels import as_input, kernel
from foldwise.store.checks import require_array
from foldwise.store.records import record
from foldwise.table.inputs import Inputs

MAX_CELLS = 2**40  # an exported graph counts cells in doubles

DIFFERENCE, PRODUCT, RATIO, TARGET_ENCODING = range(4)
_KINDS = {"difference": DIFFERENCE, "product": PRODUCT, "ratio": RATIO}
_GRAPH_OPERATIONS: dict[str, Operation] = {"difference": "subtract", "product": "multiply", "ratio": "divide"}
# Arithmetic reads the columns `left` and `right`. So does a target encoding, as axes of `sizes` bins; with one axis,
# the first has none. Its cells are `cells[first:last]`, and each has `width` values, from `offset` on.
CROSS = np.dtype(
    [
        *((name, np.int64) for name in ("kind", "left", "right", "first", "last", "offset", "width")),
        *((name, np.float64, 2) for name in ("origins", "steps")),
        ("sizes", np.int64, 2),
    ]
)


@record("arithmetic_feature")
class ArithmeticCross:
    """Arithmetic on two columns. A ratio with a divisor of 0 is missing, and so is any result that is not finite."""

    operation: Literal["difference", "product", "ratio"]
    left: int
    right: int

    width = 1

    @property
    def columns(self) -> tuple[int, ...]:
        return self.left, self.right

    def translate(self, columns: Block) -> Block:
        return columns.graph.formula(_GRAPH_OPERATIONS[self.operation], columns[self.left], columns[self.right])


@record("cross_axis")
class CrossAxis:
    """A column cut into `size` bins of equal width. Bin number `size` takes missing values and those outside."""

    column: int
    origin: float
    step: float
    size: int

    def __post_init__(self) -> None:
        if not (np.isfinite([self.origin, self.step]).all() and self.step > 0 and 0 < self.size < MAX_CELLS):
            raise ValueError("an axis has no steps")

    def bins(self, columns: np.ndarray) -> np.ndarray:
        return bins_of(columns[self.column], self.origin, self.step, self.size)

    def translate(self, columns: Block) -> Block:
        graph = columns.graph
        origin, step = (graph.constant(np.array([value])) for value in (self.origin, self.step))
        bins = graph.formula("divide", graph.formula("subtract", columns[self.column], origin), step).of("floor")
        return (bins < 0).then(self.size, bins < self.size, bins, self.size)


@record("crossed_target_encoding")
class TargetEncodedCross:
    """The shrunk mean of a small booster's residuals in each cell of one or two axes. Other cells get 0."""

    axes: tuple[CrossAxis, ...]
    cells: np.ndarray  # ascending: see `cells_of`
    means: np.ndarray  # (cells, outcomes)

    def __post_init__(self) -> None:
        require_array(self, "cells", np.int64, None)
        require_array(self, "means", np.float64, len(self.cells), None, finite=True)
        if not (0 < len(self.axes) <= 2 and len(self.cells) and (np.diff(self.cells, append=MAX_CELLS) > 0).all()):
            raise ValueError("a statistic's cells are not in order")

    @property
    def width(self) -> int:
        return self.means.shape[1]

    @property
    def columns(self) -> tuple[int, ...]:
        return tuple(axis.column for axis in self.axes)

    def translate(self, columns: Block) -> Block:
        cells = cells_of(self.axes, [axis.translate(columns) for axis in self.axes])
        return columns.graph.lookup(cells, self.cells, self.means)


type Cross = ArithmeticCross | TargetEncodedCross


def cells_of[Bins: (np.ndarray, Block)](axes: tuple[CrossAxis, ...], bins: list[Bins]) -> Bins:
    return bins[0] if len(axes) == 1 else bins[0] * (axes[1].size + 1) + bins[1]


class PackedCrosses:
    """Crosses as the arrays that their kernel reads."""

    def __init__(self, crosses: Sequence[Cross]) -> None:
        records: list[tuple[object, ...]] = []
        cells, means, first, offset = [np.empty(0, np.int64)], [np.empty(0)], 0, 0
        for one in crosses:
            if isinstance(one, ArithmeticCross):
                records.append((_KINDS[one.operation], one.left, one.right, 0, 0, 0, one.width, 0, 0, 0))
                continue
            left, right, last = one.axes[0], one.axes[-1], first + len(one.cells)
            axes = (left.origin, right.origin), (left.step, right.step), (left.size * (len(one.axes) - 1), right.size)
            records.append((TARGET_ENCODING, left.column, right.column, first, last, offset, one.width, *axes))
            cells.append(one.cells)
            means.append(one.means.ravel())
            first, offset = last, offset + one.means.size
        self._arrays = np.array(records, CROSS), np.concatenate(cells), np.concatenate(means)
        self._width = sum(one.width for one in crosses)

    def append_to(self, columns: np.ndarray) -> np.ndarray:
        """The (columns, rows) given, which must hold all that the crosses read, then those of each cross in turn."""
        widened = np.empty((len(columns) + self._width, columns.shape[1]))
        widened[: len(columns)] = columns
        generate(*self._arrays, len(columns), widened)
        return widened


@record("crossed_encoder")
class CrossedEncoder(TreeEncoder):
    """The `width` columns of `TreeEncoder`, then those of each cross in turn. Crosses read only the former."""

    width: int
    crosses: tuple[Cross, ...]

    def __post_init__(self) -> None:
        super().__post_init__()
        if not all(0 <= column < self.width for cross in self.crosses for column in cross.columns):
            raise ValueError("a cross reads a column that is not there")

    def categorical(self, width: int) -> np.ndarray:
        return np.append(super().categorical(self.width), np.zeros(width - self.width, bool))

    @cached_property
    def _packed(self) -> PackedCrosses:
        return PackedCrosses(self.crosses)

    def _transform(self, columns: Arrays) -> np.ndarray:
        plain = super()._transform(columns).T
        if len(plain) != self.width:
            raise ValueError("the crosses do not fit the columns")
        return self._packed.append_to(plain).T

    def _translate(self, graph: Graph, columns: Blocks) -> Block:
        plain = super()._translate(graph, columns)
        return graph.join([plain, *(cross.translate(plain) for cross in self.crosses)])

    def sources(self, like: Inputs) -> Sources:
        plain = super().sources(like)

        def source_of(cross: Cross) -> Source:
            inputs = {index for column in cross.columns for index in plain.at(column)[0].inputs}
            return Source("cross", tuple(sorted(inputs)), cross.width)

        return replace(plain, runs=(*plain.runs, *map(source_of, self.crosses)))


@kernel(inline=True)
def _bin(value: float, origin: float, step: float, size: int) -> int:
    number = np.floor((value - origin) / step)
    return int(number) if 0 <= number < size else size


@kernel
def _fill_bins(values: np.ndarray, origin: float, step: float, size: int, out: np.ndarray) -> None:
    for row in range(len(values)):
        out[row] = _bin(values[row], origin, step, size)


def bins_of(values: np.ndarray, origin: float, step: float, size: int) -> np.ndarray:
    """Each value's bin from 0, or `size` for one that is missing or outside."""
    _fill_bins(as_input(values, np.float64), float(origin), float(step), size, out := np.empty(len(values), np.int64))
    return out


@kernel(inline=True)
def _binary_search(cells: np.ndarray, first: int, last: int, cell: int) -> int:
    """Where `cell` is, if it is there."""
    count = last - first
    while count > 1:
        half = count >> 1
        first, count = first + half * (cells[first + half] <= cell), count - half
    return first


@kernel
def generate(crosses: np.ndarray, cells: np.ndarray, means: np.ndarray, width: int, columns: np.ndarray) -> None:
    """Fill the (columns, rows) after the first `width`, from those."""
    column = width
    for index in range(len(crosses)):
        cross = crosses[index]
        kind, sizes = cross.kind, cross.sizes
        for row in range(columns.shape[1]):
            left, right = columns[cross.left, row], columns[cross.right, row]
            if kind != TARGET_ENCODING:
                value = left - right if kind == DIFFERENCE else left * right if kind == PRODUCT else left / right
                columns[column, row] = value if np.isfinite(value) else np.nan
                continue
            cell = _bin(left, cross.origins[0], cross.steps[0], sizes[0]) * (sizes[1] + 1)
            cell += _bin(right, cross.origins[1], cross.steps[1], sizes[1])
            found = _binary_search(cells, cross.first, cross.last, cell)
            start = cross.offset + (found - cross.first) * cross.width
            for outcome in range(cross.width):
                columns[column + outcome, row] = means[start + outcome] if cells[found] == cell else 0.0
        column += cross.width
