"""The first three steps of growth. A block is a shard: it builds its histogram in shared memory."""

from functools import partial

import numpy as np

from foldwise.engines.device.boosting.state import DevicePartition, Jobs, piece_of, share_of
from foldwise.engines.device.launching import FEW_THREADS, THREADS, DeviceKernel, cuda, device_function
from foldwise.engines.device.porting import portable
from foldwise.engines.trees.boosting import splitting
from foldwise.engines.trees.boosting.state import LANES, Frontier, GroupedTable, Node, Params, Progress, Split
from foldwise.models.trees.search import BINS

# A block counts two groups: 32 KB, within the 48 KB that every device gives without asking.
GROUPS_PER_BLOCK = 2
_WIDTH = GROUPS_PER_BLOCK * LANES
_COUNTED_CELLS, _GROUP_CELLS, _RANKS = BINS * _WIDTH, BINS * LANES, 2 * BINS * LANES
_LOW = 2**32 - 1

_may_split = portable(splitting.may_split)
_node_terms = portable(splitting.node_terms)
_scan_group = portable(splitting.scan_group)


@DeviceKernel
def interleave(table: GroupedTable) -> None:
    for row in range(cuda.grid(1), len(table.words), cuda.gridsize(1)):
        for group in range(len(table.groups)):
            word = np.int64(0)
            for lane in range(table.groups[group].width):
                word |= np.int64(table.columns[table.lane_columns[group, lane], row]) << 8 * lane
            table.words[row, group] = word


@device_function
def _count_row(lows: np.ndarray, highs: np.ndarray, word: int, packed: int) -> None:
    """Shared memory adds 32 bits in hardware but 64 only in a loop, so the carry goes by hand."""
    thread = cuda.threadIdx.x
    for step in range(LANES):
        # Neighbouring threads start at different lanes, and so in different banks.
        lane = (step + thread // GROUPS_PER_BLOCK) % LANES
        cell = (word >> 8 * lane & 255) * _WIDTH + thread % GROUPS_PER_BLOCK * LANES + lane
        before = np.int64(cuda.atomic.add(lows, cell, np.uint32(packed & _LOW)))
        cuda.atomic.add(highs, cell, np.uint32((packed >> 32) + (before + (packed & _LOW) >> 32) & _LOW))


@device_function
def _sum_shard(
    lows: np.ndarray, highs: np.ndarray, cells: int, groups: np.ndarray, base: int, sums: np.ndarray
) -> None:
    """Add a block's histogram of the groups from `base` to the node's."""
    for cell in range(cuda.threadIdx.x, cells, THREADS):
        total = np.int64(highs[cell]) << 32 | np.int64(lows[cell])
        if total:
            offset = groups[base + cell % _WIDTH // LANES].offset
            cuda.atomic.add(sums, offset + cell // _WIDTH * LANES + cell % LANES, total)


@DeviceKernel
def build_histograms(
    words: np.ndarray, groups: np.ndarray, rows: DevicePartition, jobs: Jobs, nodes: np.ndarray, slots: np.ndarray
) -> None:
    """Neighbouring blocks take the same rows for different groups, so that one fetch serves them all."""
    lows = cuda.shared.array(_COUNTED_CELLS, np.uint32)
    highs = cuda.shared.array(_COUNTED_CELLS, np.uint32)
    thread, sets = cuda.threadIdx.x, (len(groups) + GROUPS_PER_BLOCK - 1) // GROUPS_PER_BLOCK
    base = cuda.blockIdx.x % sets * GROUPS_PER_BLOCK
    cells = _WIDTH * max(groups[base].bins, groups[min(base + 1, len(groups) - 1)].bins)
    group = base + thread % GROUPS_PER_BLOCK
    first, last, low, high = share_of(jobs, cuda.blockIdx.x // sets, cuda.gridDim.x // sets)
    for index in range(first, last):
        for cell in range(thread, cells, THREADS):
            lows[cell] = highs[cell] = 0
        cuda.syncthreads()
        start, stop = piece_of(jobs, index, low, high)
        order, sums = rows.order[jobs.parts[index].side], slots[nodes[jobs.parts[index].node].slot]
        if group < len(groups):
            for position in range(start + thread // GROUPS_PER_BLOCK, stop, THREADS // GROUPS_PER_BLOCK):
                row = np.uint32(order[position])
                _count_row(lows, highs, words[row, group], rows.packed[row])
        cuda.syncthreads()
        _sum_shard(lows, highs, cells, groups, base, sums)


@device_function
def _scan(
    params: Params,
    progress: Progress,
    table: GroupedTable,
    group: int,
    node: Node,
    allowed: np.ndarray,
    sums: np.ndarray,
    candidate: Split,
) -> None:
    ranks = cuda.shared.array(_RANKS, np.int32)
    terms = _node_terms(params, progress, node, sums, table.groups[group].bins, candidate)
    _scan_group(params, terms, table, group, node, allowed, sums, ranks, candidate)


@partial(DeviceKernel, threads=FEW_THREADS)
def find_splits(
    params: np.ndarray,
    progress: np.ndarray,
    table: GroupedTable,
    frontier: Frontier,
    slots: np.ndarray,
    candidates: np.ndarray,
) -> None:
    """A block for each node and group. It finishes a sibling by subtraction, and one thread scans its shared copy."""
    sums = cuda.shared.array(_GROUP_CELLS, np.int64)
    for task in range(cuda.blockIdx.x, progress[0].batch * 2 * len(table.groups), cuda.gridDim.x):
        index, side, group = task // len(table.groups) // 2, task // len(table.groups) % 2, task % len(table.groups)
        entry, offset = frontier.batch[index], table.groups[group].offset
        if side and entry.larger < 0:
            continue
        node = frontier.nodes[entry.larger if side else entry.smaller]
        own, smaller = slots[node.slot][offset:], slots[frontier.nodes[entry.smaller].slot][offset:]
        for cell in range(cuda.threadIdx.x, table.groups[group].bins * LANES, FEW_THREADS):
            if side:
                own[cell] -= smaller[cell]
            sums[cell] = own[cell]
        cuda.syncthreads()
        if cuda.threadIdx.x == 0:
            candidate = candidates[group, index, side]
            candidate.gain, candidate.column = -np.inf, 0
            if _may_split(params[0], node):
                _scan(params[0], progress[0], table, group, node, frontier.allowed[index, side], sums, candidate)
        cuda.syncthreads()
