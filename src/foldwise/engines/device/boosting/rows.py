"""The kernels that pass over rows: gradients, the partition, and the leaves' sums and scores."""

from functools import partial

import numpy as np

from foldwise.engines.device.boosting.state import DevicePartition, Jobs, piece_of, share_of
from foldwise.engines.device.launching import FEW_THREADS, THREADS, DeviceKernel, cuda, device_function
from foldwise.engines.device.porting import portable
from foldwise.engines.trees.boosting import gradients
from foldwise.engines.trees.boosting.partition import bag_rows
from foldwise.engines.trees.boosting.quantization import FINE, make_pairs, pack
from foldwise.engines.trees.boosting.state import RUN, GroupedTable, Params, Progress, RowData, Split
from foldwise.runtime.vectors import load, reinterpret, store

# A thread moves this many neighbouring rows, which keeps a node's rows nearly in order. It is also what `pack` takes.
EIGHT = 8
_TILE = EIGHT * THREADS
_LANE_INDICES = np.arange(EIGHT, dtype=np.uint32)

_compute_gradients = portable(gradients.compute_gradients)


@DeviceKernel
def fill_scores(raw: np.ndarray, start: np.ndarray, rows: int) -> None:
    for row in range(cuda.grid(1), rows, cuda.gridsize(1)):
        for output in range(len(raw)):
            raw[output, row] = start[output]


@partial(DeviceKernel, threads=FEW_THREADS)
def compute_gradients(params: np.ndarray, data: RowData) -> None:
    for run in range(cuda.grid(1), len(data.run_losses), cuda.gridsize(1)):
        _compute_gradients(params[0], data, run * RUN, run * RUN + RUN)


@device_function
def _reserve(count: int, sides: int, left_stop: np.ndarray, right_start: np.ndarray) -> tuple[int, int]:
    """Where a thread's rows go on each side; `sides` has a bit for each that goes right. The whole block must call."""
    taken = cuda.shared.array(1, np.int32)
    bases = cuda.shared.array(2, np.int64)
    rights = np.int64(cuda.popc(sides))
    if cuda.threadIdx.x == 0:
        taken[0] = 0
    cuda.syncthreads()
    before = cuda.atomic.add(taken, 0, np.int32(rights << 16 | count - rights))
    cuda.syncthreads()
    if cuda.threadIdx.x == 0:
        bases[0] = cuda.atomic.add(left_stop, 0, taken[0] & 0xFFFF)
        bases[1] = cuda.atomic.add(right_start, 0, -(taken[0] >> 16)) - (taken[0] >> 16)
    cuda.syncthreads()
    return bases[0] + (before & 0xFFFF), bases[1] + (before >> 16)


@portable
def _pack_rows(params: Params, progress: Progress, data: RowData, first: int, packed: np.ndarray) -> int:
    """Pack eight rows' sums, and give a bit for each that is out of bag."""
    pairs, numbers = load(data.pairs[progress.output], first, EIGHT), load(_LANE_INDICES, 0, EIGHT) + first
    scales = make_pairs(progress.gradient_scale, progress.hessian_scale)
    words = pack(pairs, numbers, scales, progress.key, params.count_bits, params.gradient_shift, params.dither)
    store(packed, first, reinterpret(words, np.int64))
    return bag_rows(params, progress, data.roles, first)[1]


@DeviceKernel
def init_root(params: np.ndarray, progress: np.ndarray, data: RowData, rows: DevicePartition) -> None:
    for tile in range(cuda.blockIdx.x * _TILE, params[0].rows, cuda.gridDim.x * _TILE):
        first = tile + cuda.threadIdx.x * EIGHT
        count = max(0, min(EIGHT, params[0].rows - first))
        sides = _pack_rows(params[0], progress[0], data, first, rows.packed) if count else 0
        left, right = _reserve(count, sides, rows.ranges[0, 0][1:], rows.ranges[0, 0][2:])
        for step in range(count):
            side = sides >> step & 1
            rows.order[0, right if side else left] = first + step
            left, right = left + 1 - side, right + side


@device_function
def _side_of(split: Split, is_category: bool, level: np.int64) -> np.int64:
    if is_category:
        return np.int64(split.level_set[level >> 3]) >> (level & 7) & 1
    return np.int64(level > split.bin if level else split.missing_right)


@DeviceKernel
def partition(table: GroupedTable, rows: DevicePartition, jobs: Jobs, nodes: np.ndarray) -> None:
    """The order within a child depends on timing, which integer sums cannot see."""
    first_job, last_job, low, high = share_of(jobs, cuda.blockIdx.x, cuda.gridDim.x)
    for index in range(first_job, last_job):
        job = jobs.parts[index]
        split, child = nodes[job.node].split, nodes[job.node].child
        column, is_category = table.columns[split.column], table.column_info[split.column].categorical
        source, destination = rows.order[job.side], rows.order[1 - job.side]
        left_stop = rows.ranges[0, child][2 * job.is_out_of_bag + 1 :]
        right_start = rows.ranges[0, child + 1][2 * job.is_out_of_bag :]
        start, stop = piece_of(jobs, index, low, high)
        for tile in range(start, stop, _TILE):
            first, sides = tile + cuda.threadIdx.x * EIGHT, 0
            count = max(0, min(EIGHT, stop - first))
            # A fixed count and no branch, so that all eight reads are in flight together.
            for step in range(EIGHT):
                sides |= _side_of(split, is_category, np.int64(column[source[min(first + step, stop - 1)]])) << step
            sides &= (1 << count) - 1
            left, right = _reserve(count, sides, left_stop, right_start)
            for step in range(count):
                side = sides >> step & 1
                destination[right if side else left] = source[first + step]
                left, right = left + 1 - side, right + side


@portable
def _fine_sums(
    progress: Progress, pairs: np.ndarray, order: np.ndarray, start: int, stop: int
) -> tuple[np.int64, np.int64]:
    gradient_scale, hessian_scale = progress.gradient_scale * FINE, progress.hessian_scale * FINE
    hessians = gradients = np.int64(0)
    for position in range(start, stop, THREADS):
        pair = pairs[order[position]]
        hessians += np.int64(reinterpret(np.uint32(pair), np.float32) * hessian_scale)
        gradients += np.int64(reinterpret(np.uint32(pair >> np.uint64(32)), np.float32) * gradient_scale)
    return hessians, gradients


@DeviceKernel
def sum_leaves(progress: np.ndarray, pairs: np.ndarray, rows: DevicePartition, jobs: Jobs) -> None:
    first, last, low, high = share_of(jobs, cuda.blockIdx.x, cuda.gridDim.x)
    for index in range(first, last):
        job = jobs.parts[index]
        start, stop = piece_of(jobs, index, low, high)
        start += cuda.threadIdx.x
        if start < stop and not job.is_out_of_bag:
            hessians, gradients = _fine_sums(progress[0], pairs[progress[0].output], rows.order[job.side], start, stop)
            cuda.atomic.add(rows.leaf_sums[0, job.node], 0, hessians)
            cuda.atomic.add(rows.leaf_sums[0, job.node], 1, gradients)


@DeviceKernel
def update_scores(progress: np.ndarray, raw: np.ndarray, order: np.ndarray, jobs: Jobs, nodes: np.ndarray) -> None:
    first, last, low, high = share_of(jobs, cuda.blockIdx.x, cuda.gridDim.x)
    for index in range(first, last):
        job = jobs.parts[index]
        scores, members, value = raw[progress[0].output], order[job.side], nodes[job.node].value
        start, stop = piece_of(jobs, index, low, high)
        for position in range(start + cuda.threadIdx.x, stop, THREADS):
            scores[members[position]] += value
