"""The forward pass of fully connected layers.

A batch is a float32 matrix of *units* with a row for each table row. Each level (the inputs, a hidden layer's outputs,
the scores) has a range of its columns, padded to whole vectors and followed by a 1 that multiplies the next layer's
biases. All layers' weights lie in one flat array, each as a matrix of (inputs + `ROWS`, outputs), biases after inputs.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numba.core import types
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from foldwise.annotations import Vector
from foldwise.runtime.kernels import aligned_zeros, kernel
from foldwise.runtime.memory import element_address, get, put
from foldwise.runtime.vectors import load, maximum, minimum, multiply_add, splat, store

LANES, ROWS = 16, 4
# A tile's sums must fit the registers. Each sum runs in one order, so the tile's width changes no result.
_TILE = 64 if "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2].split(",") else LANES


def padded(count: int, multiple: int = LANES) -> int:
    return -(-count // multiple) * multiple


class LayerLayout(NamedTuple):
    """Each is (levels,) int64."""

    widths: np.ndarray  # padded
    units: np.ndarray  # the level's first column in a batch
    weights: np.ndarray  # where the weights that read the level start; the last is their number

    @classmethod
    def of(cls, sizes: Sequence[int]) -> Self:
        widths = np.array([padded(size) for size in sizes], np.int64)
        starts = [np.cumsum([0, *lengths]) for lengths in (widths[:-1] + LANES, (widths[:-1] + ROWS) * widths[1:])]
        return cls(widths, *starts)

    def batch(self, rows: int) -> np.ndarray:
        """Rows are an odd number of cache lines long, so that they do not compete for the same cache sets."""
        return aligned_zeros((padded(rows, ROWS), int(self.units[-1] + self.widths[-1]) | LANES), np.float32)

    def matrix(self, weights: np.ndarray, layer: int) -> np.ndarray:
        """A view of (inputs + 1, outputs), padded, whose last row holds the biases."""
        block = weights[self.weights[layer] : self.weights[layer + 1]]
        return block.reshape(-1, self.widths[layer + 1])[: self.widths[layer] + 1]


# A matrix inside an array: the array, the matrix's start in it, and the step between its rows.
type Strided = tuple[np.ndarray, int, int]


@kernel(inline=True)
def _tile(left: Strided, left_step: int, right: Strided, out: Strided, depth: int, scales: bool, zeros: Vector) -> None:
    """`ROWS` rows of the product c = a @ b, as wide as `zeros`."""
    (a, a_start, a_row), (b, b_start, b_row), (c, to, c_row) = left, right, out
    first = second = third = fourth = zeros
    for step in range(depth):
        values, at = _load_like(b, b_start + step * b_row, zeros), a_start + step * left_step
        first = multiply_add(values, get(a, at), first)
        second = multiply_add(values, get(a, at + a_row), second)
        third = multiply_add(values, get(a, at + 2 * a_row), third)
        fourth = multiply_add(values, get(a, at + 3 * a_row), fourth)
    for sums in (first, second, third, fourth):
        store(c, to, sums * _load_like(c, to, zeros) if scales else sums)
        to += c_row


@intrinsic
def _load_like(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    """`load`, with as many lanes as `vector` has."""

    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        address = element_address(context, builder, array, values[0], values[1], vector.lanes)
        return builder.load(builder.bitcast(address, values[2].type.as_pointer()), align=1)

    return vector(array, types.intp, vector), lower


@kernel(inner=True)
def matmul(left: Strided, left_step: int, right: Strided, out: Strided, shape: tuple[int, int, int, bool]) -> None:
    """The product of two matrices, written to a third or, with `scales`, multiplied into it.

    `left_step` is between the columns of `left`, which can so be transposed. `shape` is (rows, depth, columns, scales),
    with rows a multiple of `ROWS` and columns of `LANES`.
    """
    rows, depth, columns, scales = shape
    column = 0
    while column < columns:
        is_wide = _TILE > LANES and column + _TILE <= columns
        for row in range(0, rows, ROWS):
            a, b = (left[0], left[1] + row * left[2], left[2]), (right[0], right[1] + column, right[2])
            c = out[0], out[1] + row * out[2] + column, out[2]
            if is_wide:
                _tile(a, left_step, b, c, depth, scales, splat(np.float32(0), _TILE))
            else:
                _tile(a, left_step, b, c, depth, scales, splat(np.float32(0), LANES))
        column += _TILE if is_wide else LANES


@kernel(inline=True)
def apply_layer(layout: LayerLayout, layer: int, weights: np.ndarray, units: np.ndarray, rows: int) -> None:
    """The next level's sums, for the first `rows` rows."""
    inputs, outputs, stride = layout.widths[layer], layout.widths[layer + 1], units.shape[1]
    start, step = layout.units[layer], np.int64(1)
    for row in range(rows):
        put(units, row * stride + start + inputs, 1)
    out, shape = (units, layout.units[layer + 1], stride), (rows, inputs + 1, outputs, np.bool_(False))
    matmul((units, start, stride), step, (weights, layout.weights[layer], outputs), out, shape)


@kernel(inline=True)
def activate(sums: Vector, sharpness: float) -> Vector:
    """x · clip(1/2 + sharpness · x, 0, 1): hard swish at 1/6, and towards ReLU as sharpness grows."""
    return sums * minimum(maximum(multiply_add(sums, sharpness, 0.5), 0.0), 1.0)


@kernel
def forward(layout: LayerLayout, weights: np.ndarray, sharpness: float, units: np.ndarray, rows: int) -> None:
    """From the inputs to the scores, for a multiple of `ROWS` rows."""
    layers = len(layout.widths) - 1
    for layer in range(layers):
        apply_layer(layout, layer, weights, units, rows)
        for row in range(rows if layer + 1 < layers else 0):
            start = row * units.shape[1] + layout.units[layer + 1]
            for at in range(start, start + layout.widths[layer + 1], LANES):
                store(units, at, activate(load(units, at, LANES), sharpness))
