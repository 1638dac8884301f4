"""The first two steps of growth: a histogram for each shard, and their sum with the sibling's by subtraction."""

import numpy as np

from foldwise.engines.trees.boosting.quantization import make_pairs, pack
from foldwise.engines.trees.boosting.state import (
    CHUNK,
    LANES,
    OVERRUN,
    PANEL,
    BoostingState,
    GroupedTable,
    Params,
    Progress,
)
from foldwise.runtime.kernels import kernel
from foldwise.runtime.memory import add, get, prefetch
from foldwise.runtime.vectors import gather, load, load_indices, splat, store

_STRIDE = CHUNK + OVERRUN
_PACKED = PANEL * _STRIDE
_AHEAD = 32
_BURST = 32
# A table of fewer words stays in the second-level cache, and gains nothing by fetching ahead.
_CACHED_WORDS = 1 << 16


@kernel(inline=True)
def build_shard(state: BoostingState, nodes: np.ndarray, index: int, shard: int) -> None:
    """One shard's histogram for the smaller child of an entry of the batch."""
    smaller, groups = state.frontier.batch[index].smaller, len(state.table.groups)
    sums = state.histograms.slots[nodes[smaller].slot]
    if shard:
        sums = state.histograms.partials[index * (state.params[0].shards - 1) + shard - 1]
    for first in range(0, groups, PANEL):
        stop = min(first + PANEL, groups)
        start, end = _extent(state.table, first, stop)
        _clear(sums, start, end)
        _add_node(state, smaller, shard, first, stop, shard, sums)


@kernel(inline=True)
def sum_shards(state: BoostingState, nodes: np.ndarray, index: int, first: int, last: int, task: int) -> int:
    """Finish an entry's two histograms from group `first` to `last` or the end of its panel, and say which.

    A small node is not sharded: all its rows are read here, which saves a barrier.
    """
    entry, shards, slots = state.frontier.batch[index], state.params[0].shards, state.histograms.slots
    sums, stop = slots[nodes[entry.smaller].slot], min(first // PANEL * PANEL + PANEL, last)
    start, end = _extent(state.table, first, stop)
    if entry.sharded:
        for other in range(shards - 1):
            _combine(sums, state.histograms.partials[index * (shards - 1) + other], start, end, False)
    else:
        _clear(sums, start, end)
        for shard in range(shards):
            _add_node(state, entry.smaller, shard, first, stop, task, sums)
    if entry.larger >= 0:  # its slot holds the parent's histogram
        _combine(slots[nodes[entry.larger].slot], sums, start, end, True)
    return stop


@kernel(inline=True)
def _add_node(state: BoostingState, node: int, shard: int, first: int, stop: int, task: int, sums: np.ndarray) -> None:
    progress, ranges = state.progress[0], state.rows.ranges
    rows, count = state.rows.order[shard][ranges[shard, node, 0] :], ranges[shard, node, 1] - ranges[shard, node, 0]
    pairs, scratch = state.data.pairs[progress.output], state.scratch.words[task]
    _accumulate(state.params[0], progress, state.table, pairs, rows, count, first, stop, scratch, sums)


@kernel(inline=True)
def _add_to_bins(sums: np.ndarray, scratch: np.ndarray, first: int, start: int, stop: int, width: int) -> None:
    """The innermost loop: add each row's packed gradient, hessian and count to its bin of each column of a group.

    `width` is a constant at each call, so the loop over columns unrolls.
    """
    for index in range(start, stop):
        word, packed = np.int64(get(scratch, first + index)), get(scratch, _PACKED + index)
        for lane in range(width):
            add(sums, (word >> (8 * lane) & 255) * LANES + lane, packed)


@kernel(inline=True)
def _add_any_width(sums: np.ndarray, scratch: np.ndarray, first: int, start: int, stop: int, width: int) -> None:
    if width == 8:
        _add_to_bins(sums, scratch, first, start, stop, 8)
    elif width == 7:
        _add_to_bins(sums, scratch, first, start, stop, 7)
    elif width == 6:
        _add_to_bins(sums, scratch, first, start, stop, 6)
    elif width == 5:
        _add_to_bins(sums, scratch, first, start, stop, 5)
    else:
        _add_to_bins(sums, scratch, first, start, stop, 4)


@kernel(inner=True)
def _accumulate(
    params: Params,
    progress: Progress,
    table: GroupedTable,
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
    key, count_bits, gradient_shift, dither = progress.key, params.count_bits, params.gradient_shift, params.dither
    first_row = np.uint32(params.first_row)
    fetches = len(table.words) + len(pairs) > _CACHED_WORDS
    burst = _BURST if fetches and count > CHUNK else CHUNK
    for start in range(0, count, CHUNK):
        chunk, size = rows[start:], min(CHUNK, count - start)
        # Copy the chunk's words and sums, so that each group's pass reads them in order.
        for index in range(0, size, 8):
            eight, numbers = load_indices(chunk, index, 8), load(chunk, index, 8) + first_row
            for later in range(index + _AHEAD, index + _AHEAD + 8 * (fetches and not start)):
                prefetch(table.words, base + np.int64(get(chunk, later)) * step)
                prefetch(pairs, get(chunk, later))
            packed = pack(gather(pairs, 0, eight, 1), numbers, scales, key, count_bits, gradient_shift, dither)
            store(scratch, _PACKED + index, packed)
            for group in range(stop - first):
                store(scratch, group * _STRIDE + index, gather(table.words, base + group, eight, step))
        # Adding leaves the memory bus idle, so the next chunk's rows are fetched in between. Dense nodes need that
        # too: the CPU's own fetching ahead stops when the copy does.
        fetched, share = start + size, -(-_BURST // (stop - first)) * fetches
        for group in range(first, stop):
            sums, width = histogram[table.groups[group].offset :], table.groups[group].width
            index = 0
            while index < size:
                for later in range(fetched, min(fetched + share, count)):
                    prefetch(table.words, base + np.int64(get(rows, later)) * step)
                    prefetch(pairs, get(rows, later))
                fetched += share
                _add_any_width(sums, scratch, (group - first) * _STRIDE, index, min(index + burst, size), width)
                index += burst


@kernel(inline=True)
def _extent(table: GroupedTable, first: int, stop: int) -> tuple[int, int]:
    """Where groups `first` to `stop` - 1 lie in a histogram."""
    last = table.groups[stop - 1]
    return table.groups[first].offset, last.offset + last.bins * LANES


@kernel(inline=True)
def _clear(histogram: np.ndarray, start: int, stop: int) -> None:
    for cell in range(start, stop, LANES):
        store(histogram, cell, splat(np.int64(0), LANES))


@kernel(inline=True)
def _combine(histogram: np.ndarray, other: np.ndarray, start: int, stop: int, subtract: bool) -> None:
    for cell in range(start, stop, LANES):
        own, theirs = load(histogram, cell, LANES), load(other, cell, LANES)
        store(histogram, cell, own - theirs if subtract else own + theirs)
