"""Kernel values between *sources* (prepared rows) and *targets* (prepared rows in panels), and their weighted sums.

A panel is one *line* wide and holds a target in each lane, so a target's sums depend neither on its neighbours nor on
the width.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.core import types
from numba.core.registry import cpu_target
from numba.extending import overload

from foldwise.models.svm.similarity import Form
from foldwise.runtime.elementary import exp
from foldwise.runtime.kernels import aligned_zeros, kernel
from foldwise.runtime.memory import get, prefetch, put
from foldwise.runtime.threads import checkpoint, map_tasks, spans
from foldwise.runtime.vectors import convert, load, maximum, minimum, multiply_add, reinterpret, select, store

# A tile of four lines must fill eight registers, or its multiplications wait for each other.
LINE_BYTES = 128 if "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2].split(",") else 64
MOST_LANES = 32
# Sources are taken this many at a time, and those with no row of their own in `memory` pass through its first rows.
GROUP = 4
_BLOCK_BYTES = 200_000  # of panels, to stay in the second-level cache
_MAX_BLOCK_PANELS = 3072 // LINE_BYTES
_CELLS_PER_CALL = 1_000_000_000
_THREADS_FROM_CELLS = 12_000_000
_EXP_CELLS = 12  # An exponential costs about as much as this many columns.
_ROUNDER = 1.5 * 2.0**23
INLINE = {"forceinline": True, "_nrt": False, "no_cpython_wrapper": True}


class Sources(NamedTuple):
    rows: np.ndarray  # (sources,) int64: which prepared rows
    slots: np.ndarray  # (sources,) int64: the row of `memory` for each one's values, or 0 for none
    weights: np.ndarray  # (sources, outputs) float64
    fresh: int  # the values of the sources from this one on are in `memory` already


def line(array: np.ndarray, offset: int) -> Any:
    """In compiled code, a line of elements as a vector."""
    raise NotImplementedError


@overload(line, jit_options=INLINE)
def _line(array: Any, offset: Any) -> Any:
    lanes = LINE_BYTES * 8 // array.dtype.bitwidth

    def load_line(array: Any, offset: Any) -> Any:
        return load(array, offset, lanes)

    return load_line


def _add_line(sums: np.ndarray, cell: int, part: Any) -> None:
    """In compiled code, add a line of either precision to float64 sums."""
    raise NotImplementedError


@overload(_add_line, jit_options=INLINE)
def _add_line_for(sums: Any, cell: Any, part: Any) -> Any:
    lanes = part.lanes

    def add_line(sums: Any, cell: Any, part: Any) -> None:
        store(sums, cell, load(sums, cell, lanes) + convert(part, np.float64))

    return add_line


def _finish(form: Form, total: Any) -> Any:
    """In compiled code, kernel values from the sums over columns."""
    raise NotImplementedError


@overload(_finish, jit_options=INLINE)
def _finish_for(form: Any, total: Any) -> Any:
    def single(form: Any, total: Any) -> Any:
        """2^k · 2^r with |r| ≤ 1/2, good to 1e-7. The floor keeps products clear of slow subnormal numbers."""
        power = minimum(maximum(total, -80.0), 0.0)
        rounded = power + _ROUNDER
        r = power - (rounded - _ROUNDER)
        series = multiply_add(multiply_add(r, 1.535336188e-4, 1.339887440e-3), r, 9.618437357e-3)
        series = multiply_add(multiply_add(series, r, 5.550332471e-2), r, 2.402264791e-1)
        series = multiply_add(multiply_add(series, r, 6.931472028e-1), r, 1.0)
        return reinterpret(reinterpret(series, np.int32) + (reinterpret(rounded, np.int32) << 23), np.float32)

    def double(form: Any, total: Any) -> Any:
        if form.is_rbf:
            return select(total > -500.0, exp(minimum(total, 0.0)), 0.0)
        value, left = select(total == total, 1.0, total), form.degree
        while left:
            if left & 1:
                value = value * total
            total, left = total * total, left >> 1
        return value

    return single if total.dtype == types.float32 else double


@kernel(inline=True)
def _four_rows(form: Form, panels: Any, first: int, last: int, prepared: Any, at: Any, memory: Any, to: Any) -> None:
    """The values of the sources that start `at` these offsets, for some panels, into the rows that start at `to`."""
    columns, lanes = panels.shape[1] - 1, LINE_BYTES // panels.itemsize
    for panel in range(first, last):
        base = panel * (columns + 1) * lanes
        own = line(panels, base + columns * lanes)
        a, b = own + get(prepared, at[0] + columns), own + get(prepared, at[1] + columns)
        c, d = own + get(prepared, at[2] + columns), own + get(prepared, at[3] + columns)
        if panels.itemsize == 8 and form.is_rbf:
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
        store(memory, to[0] + panel * lanes, _finish(form, a))
        store(memory, to[1] + panel * lanes, _finish(form, b))
        store(memory, to[2] + panel * lanes, _finish(form, c))
        store(memory, to[3] + panel * lanes, _finish(form, d))


@kernel(inline=True)
def _add_group(sources: Sources, group: Any, to: Any, memory: np.ndarray, start: int, stop: int, sums: Any) -> None:
    outputs = sources.weights.shape[1]
    for output in range(outputs):
        # A short group repeats its last source, which must count once.
        a = memory.dtype.type(get(sources.weights, group[0] * outputs + output))
        b = memory.dtype.type(get(sources.weights, group[1] * outputs + output) * (group[1] > group[0]))
        c = memory.dtype.type(get(sources.weights, group[2] * outputs + output) * (group[2] > group[1]))
        d = memory.dtype.type(get(sources.weights, group[3] * outputs + output) * (group[3] > group[2]))
        for target in range(start, stop, LINE_BYTES // memory.itemsize):
            part = multiply_add(line(memory, to[1] + target), b, line(memory, to[0] + target) * a)
            part = multiply_add(line(memory, to[3] + target), d, multiply_add(line(memory, to[2] + target), c, part))
            _add_line(sums, output * sums.shape[1] + target, part)


@kernel
def accumulate(
    form: Form, panels: Any, first: int, last: int, prepared: Any, sources: Sources, memory: Any, sums: Any
) -> None:
    """Add the sources' weighted values to `sums`, which is (outputs, targets), for a range of panels."""
    words, lanes, stride = panels.shape[1], panels.shape[2], memory.shape[1]
    block = min(_BLOCK_BYTES // (words * LINE_BYTES) + 1, _MAX_BLOCK_PANELS)
    rows, slots = sources.rows, sources.slots
    for start in range(first, last, block):
        stop, source = min(start + block, last), 0
        while source < len(rows):
            end = (sources.fresh if source < sources.fresh else len(rows)) - 1
            group = (source, min(source + 1, end), min(source + 2, end), min(source + 3, end))
            to = (
                get(slots, group[0]) * stride,
                max(get(slots, group[1]), 1) * stride,
                max(get(slots, group[2]), 2) * stride,
                max(get(slots, group[3]), 3) * stride,
            )
            if source < sources.fresh:
                at = (rows[group[0]] * words, rows[group[1]] * words, rows[group[2]] * words, rows[group[3]] * words)
                _four_rows(form, panels, start, stop, prepared, at, memory, to)
            else:
                for ahead in range(source + GROUP, min(source + 2 * GROUP, len(rows))):
                    for panel in range(start, min(start + 8, stop)):
                        prefetch(memory, get(slots, ahead) * stride + panel * lanes)
            _add_group(sources, group, to, memory, start * lanes, stop * lanes, sums)
            source = group[3] + 1


@kernel
def fill_panels(prepared: np.ndarray, chosen: np.ndarray, panels: np.ndarray) -> None:
    words, lanes = panels.shape[1], LINE_BYTES // panels.itemsize
    for place in range(len(chosen)):
        row, first = chosen[place] * words, place // lanes * words * lanes + place % lanes
        for column in range(words):
            put(panels, first + column * lanes, get(prepared, row + column))


def to_panels(prepared: np.ndarray, chosen: np.ndarray | None = None) -> np.ndarray:
    """(panels, columns + 1, lanes)."""
    chosen = np.arange(len(prepared), dtype=np.int64) if chosen is None else chosen
    lanes = LINE_BYTES // prepared.itemsize
    panels = aligned_zeros((-(-len(chosen) // lanes), prepared.shape[1], lanes), prepared.dtype)
    fill_panels(prepared, chosen, panels)
    return panels


def row_length(targets: int, itemsize: int) -> int:
    """The length for rows of `memory`: an odd number of lines, so that rows do not compete for the same cache sets."""
    lanes = LINE_BYTES // itemsize
    return (-(-targets // lanes) | 1) * lanes


def unstored(rows: np.ndarray, weights: np.ndarray) -> Sources:
    return Sources(rows, np.zeros(len(rows), np.int64), np.array(weights, np.float64, order="C"), len(rows))


def add_sums(
    form: Form, panels: np.ndarray, prepared: np.ndarray, sources: Sources, memory: Any, sums: Any, threads: int
) -> None:
    """`accumulate` over all panels. With no `memory`, no values are kept."""
    if memory is None:
        memory = aligned_zeros((GROUP, row_length(len(panels) * panels.shape[2], panels.itemsize)), panels.dtype)
    per_target = sources.fresh * (panels.shape[1] + _EXP_CELLS) + len(sources.rows) * (4 + sums.shape[0])
    cells = per_target * len(panels) * panels.shape[2]
    threads = min(threads, cells // _THREADS_FROM_CELLS + 1)
    tasks = -(-(cells // _CELLS_PER_CALL + 1) // threads) * threads

    def add(span: tuple[int, int]) -> None:
        accumulate(form, panels, *span, prepared, sources, memory, sums)

    if tasks == 1:
        checkpoint()
        add((0, len(panels)))
    else:
        map_tasks(add, spans(len(panels), -(-len(panels) // tasks)), threads)


def weighted_sums(form: Form, panels: np.ndarray, prepared: np.ndarray, sources: Sources, threads: int) -> np.ndarray:
    """(outputs, targets and the padding of their last panel)."""
    sums = np.zeros((sources.weights.shape[1], len(panels) * panels.shape[2]))
    add_sums(form, panels, prepared, sources, None, sums, threads)
    return sums


def add_stored(slots: np.ndarray, weights: np.ndarray, memory: np.ndarray, sums: np.ndarray) -> None:
    """Add some rows of `memory`, each times its weight, to the vector `sums`."""
    checkpoint()
    lanes, sources = LINE_BYTES // memory.itemsize, Sources(slots, slots, weights.reshape(-1, 1), 0)
    no_panels, lines = np.empty((0, 1, lanes), memory.dtype), min(memory.shape[1], len(sums)) // lanes
    accumulate(Form(False, 1), no_panels, 0, lines, memory, sources, memory, sums[None])


def matrix(form: Form, sources: np.ndarray, targets: np.ndarray, threads: int) -> np.ndarray:
    """(sources, targets) kernel values of prepared rows."""
    panels, rows = to_panels(targets), np.arange(len(sources), dtype=np.int64)
    memory = aligned_zeros((GROUP + len(rows), row_length(len(targets), targets.itemsize)), panels.dtype)
    stored = Sources(rows, rows + GROUP, np.empty((len(rows), 0)), len(rows))
    add_sums(form, panels, sources, stored, memory, np.empty((0, 0)), threads)
    return memory[GROUP:, : len(targets)]
