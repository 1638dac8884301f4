"""Kernel values between *sources* (prepared rows) and *targets* (prepared rows in panels), and their weighted sums.

The loops are blocked as in a matrix product (GEMM). A *line* is one wide SIMD vector. A packed *panel* is one line wide
and holds a target in each lane, so a target's sums depend neither on its neighbours nor on the width. A *tile* is four
sources against one panel, and stays in registers. Training can keep a source's values in a *slot* of a `cache`.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba.core import types
from numba.core.registry import cpu_target
from numba.extending import overload

from foldwise.annotations import Kernel, Vector
from foldwise.models.svm.kernel_function import KernelRows
from foldwise.runtime import vectors
from foldwise.runtime.elementary import exp
from foldwise.runtime.kernels import aligned_zeros, kernel
from foldwise.runtime.memory import get, prefetch, put
from foldwise.runtime.threads import checkpoint, map_tasks, spans
from foldwise.runtime.vectors import convert, load, maximum, minimum, multiply_add, reinterpret, select, store

# A tile of four lines must fill eight registers, or its multiplications wait for each other.
LINE_BYTES = 128 if "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2].split(",") else 64
MOST_LANES = 32
# Sources are taken this many at a time, and those with no row of their own in `cache` pass through its first rows.
GROUP = 4
_BLOCK_BYTES = 200_000  # of panels, to stay in the second-level cache
_MAX_BLOCK_PANELS = 3072 // LINE_BYTES
_CELLS_PER_CALL = 1_000_000_000
_THREADS_FROM_CELLS = 12_000_000
_EXP_CELLS = 12  # An exponential costs about as much as this many columns.
_ROUNDER = 1.5 * 2.0**23
type _Four = tuple[int, int, int, int]
_INLINE = {"forceinline": True, "_nrt": False, "no_cpython_wrapper": True}


class RowBatch(NamedTuple):
    rows: np.ndarray  # (sources,) int64: which prepared rows
    slots: np.ndarray  # (sources,) int64: the row of `cache` for each one's values, or 0 for none
    weights: np.ndarray  # (sources, outputs) float64
    uncached: int  # the values of the sources from this one on are in `cache` already


def overloaded(choose: Callable[..., Callable[..., object]]) -> Kernel:
    """A function for compiled code only. `choose` takes the arguments' Numba types, and gives the code to inline."""
    overload(choose, jit_options=_INLINE, strict=False)(choose)
    return choose


@overloaded
def line(array: types.Array, offset: types.Integer) -> Callable[..., Vector]:
    """A line of elements as a vector."""
    lanes = LINE_BYTES * 8 // array.dtype.bitwidth
    return lambda array, offset: load(array, offset, lanes)


@overloaded
def _add_line(sums: types.Array, cell: types.Integer, part: vectors.VectorType) -> Callable[..., None]:
    """Add a line of either precision to float64 sums."""
    lanes = part.lanes
    return lambda sums, cell, part: store(sums, cell, load(sums, cell, lanes) + convert(part, np.float64))


@overloaded
def _apply_kernel(data: types.Type, total: vectors.VectorType) -> Callable[..., Vector]:
    """Kernel values from the sums over columns."""

    def single(data: KernelRows, total: Vector) -> Vector:
        """2^k · 2^r with |r| ≤ 1/2, good to 1e-7. The floor keeps products clear of slow subnormal numbers."""
        power = minimum(maximum(total, -80.0), 0.0)
        rounded = power + _ROUNDER
        r = power - (rounded - _ROUNDER)
        series = multiply_add(multiply_add(r, 1.535336188e-4, 1.339887440e-3), r, 9.618437357e-3)
        series = multiply_add(multiply_add(series, r, 5.550332471e-2), r, 2.402264791e-1)
        series = multiply_add(multiply_add(series, r, 6.931472028e-1), r, 1.0)
        return reinterpret(reinterpret(series, np.int32) + (reinterpret(rounded, np.int32) << 23), np.float32)

    def double(data: KernelRows, total: Vector) -> Vector:
        if data.is_rbf:
            return select(total > -500.0, exp(minimum(total, 0.0)), 0.0)
        value, left = select(total == total, 1.0, total), data.degree
        while left:
            if left & 1:
                value = value * total
            total, left = total * total, left >> 1
        return value

    return single if total.dtype == types.float32 else double


@kernel(inline=True)
def _compute_tile(
    data: KernelRows, panels: np.ndarray, first: int, last: int, at: _Four, cache: np.ndarray, to: _Four
) -> None:
    """The values of the sources that start `at` these offsets, for some panels, into the rows that start at `to`."""
    prepared, columns, lanes = data.prepared, panels.shape[1] - 1, LINE_BYTES // panels.itemsize
    for panel in range(first, last):
        base = panel * (columns + 1) * lanes
        own = line(panels, base + columns * lanes)
        a, b = own + get(prepared, at[0] + columns), own + get(prepared, at[1] + columns)
        c, d = own + get(prepared, at[2] + columns), own + get(prepared, at[3] + columns)
        if panels.itemsize == 8 and data.is_rbf:
            for column in range(columns):
                values = line(panels, base + column * lanes)
                e, f = values - get(prepared, at[0] + column), values - get(prepared, at[1] + column)
                g, h = values - get(prepared, at[2] + column), values - get(prepared, at[3] + column)
                a, b, c, d = a - e * e, b - f * f, c - g * g, d - h * h
        else:
            for column in range(columns):
                values = line(panels, base + column * lanes)
                a = multiply_add(values, get(prepared, at[0] + column), a)
                b = multiply_add(values, get(prepared, at[1] + column), b)
                c = multiply_add(values, get(prepared, at[2] + column), c)
                d = multiply_add(values, get(prepared, at[3] + column), d)
        store(cache, to[0] + panel * lanes, _apply_kernel(data, a))
        store(cache, to[1] + panel * lanes, _apply_kernel(data, b))
        store(cache, to[2] + panel * lanes, _apply_kernel(data, c))
        store(cache, to[3] + panel * lanes, _apply_kernel(data, d))


@kernel(inline=True)
def _add_group(
    sources: RowBatch, group: _Four, to: _Four, cache: np.ndarray, start: int, stop: int, sums: np.ndarray
) -> None:
    outputs = sources.weights.shape[1]
    for output in range(outputs):
        # A short group repeats its last source, which must count once.
        a = cache.dtype.type(get(sources.weights, group[0] * outputs + output))
        b = cache.dtype.type(get(sources.weights, group[1] * outputs + output) * (group[1] > group[0]))
        c = cache.dtype.type(get(sources.weights, group[2] * outputs + output) * (group[2] > group[1]))
        d = cache.dtype.type(get(sources.weights, group[3] * outputs + output) * (group[3] > group[2]))
        for target in range(start, stop, LINE_BYTES // cache.itemsize):
            part = multiply_add(line(cache, to[1] + target), b, line(cache, to[0] + target) * a)
            part = multiply_add(line(cache, to[3] + target), d, multiply_add(line(cache, to[2] + target), c, part))
            _add_line(sums, output * sums.shape[1] + target, part)


@kernel
def accumulate(
    data: KernelRows, panels: np.ndarray, first: int, last: int, sources: RowBatch, cache: np.ndarray, sums: np.ndarray
) -> None:
    """Add the sources' weighted values to `sums`, which is (outputs, targets), for a range of panels."""
    width, lanes, stride = panels.shape[1], panels.shape[2], cache.shape[1]
    block = min(_BLOCK_BYTES // (width * LINE_BYTES) + 1, _MAX_BLOCK_PANELS)
    rows, slots = sources.rows, sources.slots
    for start in range(first, last, block):
        stop, source = min(start + block, last), 0
        while source < len(rows):
            end = (sources.uncached if source < sources.uncached else len(rows)) - 1
            group = (source, min(source + 1, end), min(source + 2, end), min(source + 3, end))
            to = (
                get(slots, group[0]) * stride,
                max(get(slots, group[1]), 1) * stride,
                max(get(slots, group[2]), 2) * stride,
                max(get(slots, group[3]), 3) * stride,
            )
            if source < sources.uncached:
                at = (rows[group[0]] * width, rows[group[1]] * width, rows[group[2]] * width, rows[group[3]] * width)
                _compute_tile(data, panels, start, stop, at, cache, to)
            else:
                for ahead in range(source + GROUP, min(source + 2 * GROUP, len(rows))):
                    for panel in range(start, min(start + 8, stop)):
                        prefetch(cache, get(slots, ahead) * stride + panel * lanes)
            _add_group(sources, group, to, cache, start * lanes, stop * lanes, sums)
            source = group[3] + 1


@kernel
def fill_panels(prepared: np.ndarray, chosen: np.ndarray, panels: np.ndarray) -> None:
    width, lanes = panels.shape[1], LINE_BYTES // panels.itemsize
    for index in range(len(chosen)):
        row, first = chosen[index] * width, index // lanes * width * lanes + index % lanes
        for column in range(width):
            put(panels, first + column * lanes, get(prepared, row + column))


def to_panels(prepared: np.ndarray, chosen: np.ndarray | None = None) -> np.ndarray:
    """(panels, columns + 1, lanes)."""
    chosen = np.arange(len(prepared), dtype=np.int64) if chosen is None else chosen
    lanes = LINE_BYTES // prepared.itemsize
    panels = aligned_zeros((-(-len(chosen) // lanes), prepared.shape[1], lanes), prepared.dtype)
    fill_panels(prepared, chosen, panels)
    return panels


def row_length(targets: int, itemsize: int) -> int:
    """The length for rows of `cache`: an odd number of lines, so that rows do not compete for the same cache sets."""
    lanes = LINE_BYTES // itemsize
    return (-(-targets // lanes) | 1) * lanes


def uncached_sources(rows: np.ndarray, weights: np.ndarray) -> RowBatch:
    return RowBatch(rows, np.zeros(len(rows), np.int64), np.array(weights, np.float64, order="C"), len(rows))


def add_sums(
    data: KernelRows, panels: np.ndarray, sources: RowBatch, cache: np.ndarray | None, sums: np.ndarray, threads: int
) -> None:
    """`accumulate` over all panels. With no `cache`, no values are kept."""
    if cache is None:
        cache = aligned_zeros((GROUP, row_length(len(panels) * panels.shape[2], panels.itemsize)), panels.dtype)
    per_target = sources.uncached * (panels.shape[1] + _EXP_CELLS) + len(sources.rows) * (4 + sums.shape[0])
    cells = per_target * len(panels) * panels.shape[2]
    threads = min(threads, cells // _THREADS_FROM_CELLS + 1)
    tasks = -(-(cells // _CELLS_PER_CALL + 1) // threads) * threads

    def add(span: tuple[int, int]) -> None:
        accumulate(data, panels, *span, sources, cache, sums)

    if tasks == 1:
        checkpoint()
        add((0, len(panels)))
    else:
        map_tasks(add, spans(len(panels), -(-len(panels) // tasks)), threads)


def weighted_sums(data: KernelRows, panels: np.ndarray, sources: RowBatch, threads: int) -> np.ndarray:
    """(outputs, targets and the padding of their last panel)."""
    sums = np.zeros((sources.weights.shape[1], len(panels) * panels.shape[2]))
    add_sums(data, panels, sources, None, sums, threads)
    return sums
