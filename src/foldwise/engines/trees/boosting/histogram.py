"""The first two steps of growth: a histogram for each shard, and their sum."""

from typing import Any

import numpy as np

from foldwise.engines.trees.boosting.packing import make_pairs, pack
from foldwise.engines.trees.boosting.state import CHUNK, LANES, OVERRUN, PANEL, Table
from foldwise.runtime.kernels import kernel
from foldwise.runtime.memory import add, get, prefetch, put
from foldwise.runtime.vectors import load, splat, store

_STRIDE = CHUNK + OVERRUN
_PACKED = PANEL * _STRIDE
_AHEAD = 32


@kernel(inline=True)
def _gather(
    words: np.ndarray, base: int, step: int, groups: int, pairs: np.ndarray, rows: np.ndarray, count: int, scratch: np.ndarray
) -> None:
    """Copy a chunk's pairs, and its words for `groups` groups, so that each group's pass reads them in order."""
    for index in range(count):
        later, row = np.int64(get(rows, index + _AHEAD)), np.int64(get(rows, index))
        prefetch(words, base + later * step)
        prefetch(pairs, later)
        put(scratch, _PACKED + index, get(pairs, row))
        for group in range(PANEL):
            if group < groups:
                put(scratch, group * _STRIDE + index, get(words, base + row * step + group))


@kernel(inline=True)
def _count(sums: np.ndarray, scratch: np.ndarray, first: int, count: int, width: int) -> None:
    """`width` is a constant at each call, so the inner loop unrolls to one addition for each column."""
    for index in range(count):
        word, packed = np.int64(get(scratch, first + index)), get(scratch, _PACKED + index)
        for lane in range(width):
            add(sums, (word >> (8 * lane) & 255) * LANES + lane, packed)


@kernel(inner=True)
def accumulate(
    rules: Any,
    progress: Any,
    table: Table,
    pairs: np.ndarray,
    rows: np.ndarray,
    count: int,
    first: int,
    stop: int,
    scratch: np.ndarray,
    histogram: np.ndarray,
) -> None:
    """Add the first `count` of `rows` to groups `first` to `stop` - 1, which must be in one panel."""
    panel = first // PANEL * PANEL
    base, step = panel * table.columns.shape[1] + first - panel, min(PANEL, len(table.groups) - panel)
    scales = make_pairs(progress.gradient_scale, progress.hessian_scale)
    key, count_bits, gradient_shift, dither = progress.key, rules.count_bits, rules.gradient_shift, rules.dither
    for start in range(0, count, CHUNK):
        chunk, size = rows[start:], min(CHUNK, count - start)
        _gather(table.words, base, step, stop - first, pairs, chunk, size, scratch)
        for index in range(0, size, 8):
            gathered, numbers = load(scratch, _PACKED + index, 8), load(chunk, index, 8)
            store(scratch, _PACKED + index, pack(gathered, numbers, scales, key, count_bits, gradient_shift, dither))
        for group in range(first, stop):
            sums, width = histogram[table.groups[group].offset :], table.groups[group].width
            words = (group - first) * _STRIDE
            if width == 8:
                _count(sums, scratch, words, size, 8)
            elif width == 7:
                _count(sums, scratch, words, size, 7)
            elif width == 6:
                _count(sums, scratch, words, size, 6)
            elif width == 5:
                _count(sums, scratch, words, size, 5)
            else:
                _count(sums, scratch, words, size, 4)


@kernel(inline=True)
def extent(table: Table, first: int, stop: int) -> tuple[int, int]:
    """Where groups `first` to `stop` - 1 lie in a histogram."""
    last = table.groups[stop - 1]
    return table.groups[first].offset, last.offset + last.bins * LANES


@kernel(inline=True)
def clear(histogram: np.ndarray, start: int, stop: int) -> None:
    for cell in range(start, stop, LANES):
        store(histogram, cell, splat(np.int64(0), LANES))


@kernel(inline=True)
def combine(histogram: np.ndarray, other: np.ndarray, start: int, stop: int, subtract: bool) -> None:
    for cell in range(start, stop, LANES):
        own, theirs = load(histogram, cell, LANES), load(other, cell, LANES)
        store(histogram, cell, own - theirs if subtract else own + theirs)
