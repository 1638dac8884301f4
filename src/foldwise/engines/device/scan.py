"""The kernels of exact neighbour search.

A thread owns two queries, and keeps their *rough* distances (float32, of centred rows) to a panel of 32 rows in
registers. Each query has a *bar*: the most that the rough distance can be for a row no further than its k-th so far.
Only rows under the bar are measured, by the CPU's own definition, so the answer has the CPU's bits.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from foldwise.annotations import Vector
from foldwise.engines.device import SIMULATED
from foldwise.engines.device.launching import DeviceKernel, cuda
from foldwise.engines.device.porting import portable
from foldwise.engines.device.primitives import load_aligned
from foldwise.models.neighbors.distance import extend
from foldwise.runtime import shortlist
from foldwise.runtime.memory import get
from foldwise.runtime.shortlist import NO_ROW, follows, push_if_smaller
from foldwise.runtime.vectors import absolute, lowest_bit, mask_bits, maximum, multiply_add, splat, store

PANEL = 32
SCAN_THREADS = 4 if SIMULATED else 128
QUERIES_PER_BLOCK = 2 * SCAN_THREADS
# Values in shared memory at a time: 16 KB, which leaves most of the first-level cache to the block's queries.
STAGE = 256 if SIMULATED else 4096
# Clipping never moves two rows apart, and keeps infinities out of the rough values.
_LARGEST = 1e30
# Four times the relative error of one float32 operation, and more than all underflow.
_ROUNDING, _UNDERFLOW = 2.0**-22, 1e-36

_push_if_smaller = portable(shortlist.push_if_smaller)
_sort_ascending = portable(shortlist.sort_ascending)


class DevicePoints(NamedTuple):
    exact: np.ndarray  # (rows, columns) float32 or float64
    rough: np.ndarray  # (panels * columns * PANEL,) float32: position p holds row p * step % rows
    step: int


class Shortlists(NamedTuple):
    """The rows may be searched in parts, and each part has a shortlist for each query."""

    reduced: np.ndarray  # (parts * queries * neighbors,) float64
    rows: np.ndarray  # like `reduced`, int64
    bars: np.ndarray  # (parts, queries rounded up to whole blocks) float32
    neighbors: int


@DeviceKernel
def fill_rough(points: DevicePoints, centre: np.ndarray) -> None:
    rows, columns = points.exact.shape
    for position in range(cuda.grid(1), rows, cuda.gridsize(1)):
        row, first = position * points.step % rows, position // PANEL * PANEL * columns + position % PANEL
        for column in range(columns):
            value = points.exact[row, column] - centre[column]
            points.rough[first + column * PANEL] = min(max(value, -_LARGEST), _LARGEST)


@portable
def _bar(power: float, reduced: float, size: float, columns: int) -> float:
    """Rounding moves a point by a share of its `size`, and a row within `reach` of the query is at most that larger."""
    reach = math.sqrt(reduced) if power == 2 else reduced
    reach = (reach + _ROUNDING * size) * (1 + _ROUNDING * (columns + 8))
    return (reach * reach if power == 2 else reach) + _UNDERFLOW


@portable
def _measure(
    power: float, points: DevicePoints, queries: DevicePoints, lists: Shortlists, part: int, query: int, position: int
) -> None:
    rows, columns = points.exact.shape
    row, base = position * points.step % rows, (part * len(queries.exact) + query) * lists.neighbors
    if position >= rows or not follows(lists.reduced[base], lists.rows[base], 0.0, row):
        return
    reduced, size, first = 0.0, 0.0, query // PANEL * PANEL * columns + query % PANEL
    for column in range(columns):
        reduced = extend(power, reduced, get(points.exact, row * columns + column) - queries.exact[query, column])
        size += abs(get(queries.rough, first + column * PANEL))
    push_if_smaller(lists.reduced, lists.rows, base, lists.neighbors, reduced, row)
    lists.bars[part, query] = _bar(power, lists.reduced[base], size, columns)


@portable
def _extend_roughly(power: float, sums: Vector, gaps: Vector) -> Vector:
    if power == 2:
        return multiply_add(gaps, gaps, sums)
    return sums + absolute(gaps) if power == 1 else maximum(sums, absolute(gaps))


@portable
def _scan_panels(
    power: float,
    points: DevicePoints,
    queries: DevicePoints,
    lists: Shortlists,
    part: int,
    query: int,
    panels: np.ndarray,
    first: int,
) -> None:
    """Compare `query` and its partner with `panels`, whose first has the number `first`."""
    columns, partner = points.exact.shape[1], query + SCAN_THREADS
    own = query // PANEL * PANEL * columns + query % PANEL
    other = partner // PANEL * PANEL * columns + partner % PANEL
    panel = first
    for start in range(0, len(panels), columns * PANEL):
        own_bar, other_bar = lists.bars[part, query], lists.bars[part, partner]
        own_sums = other_sums = splat(np.float32(0), PANEL)
        for cell in range(0, columns * PANEL, PANEL):
            values = load_aligned(panels, start + cell, PANEL)
            own_sums = _extend_roughly(power, own_sums, values - get(queries.rough, own + cell))
            other_sums = _extend_roughly(power, other_sums, values - get(queries.rough, other + cell))
        passed = mask_bits(own_sums <= own_bar) | mask_bits(other_sums <= other_bar) << np.uint64(PANEL)
        while passed:
            bit = lowest_bit(passed)
            passed &= passed - np.uint64(1)
            _measure(
                power, points, queries, lists, part, partner if bit >= PANEL else query, panel * PANEL + bit % PANEL
            )
        panel += 1


@portable
def _copy(rough: np.ndarray, first: int, cells: int, stage: np.ndarray, thread: int) -> None:
    for cell in range(4 * thread, cells, 4 * SCAN_THREADS):
        store(stage, cell, load_aligned(rough, first + cell, 4))


@DeviceKernel
def open_lists(lists: Shortlists, queries: int) -> None:
    for cell in range(cuda.grid(1), len(lists.rows), cuda.gridsize(1)):
        lists.reduced[cell], lists.rows[cell] = np.inf, NO_ROW
    for query in range(cuda.grid(1), lists.bars.shape[1], cuda.gridsize(1)):
        for part in range(len(lists.bars)):
            lists.bars[part, query] = np.inf if query < queries else -1.0


@cache
def scanner(power: float, is_staged: bool) -> DeviceKernel:
    """A block for each part and QUERIES_PER_BLOCK queries. Panels that fit pass through shared memory."""

    def scan(points: DevicePoints, queries: DevicePoints, lists: Shortlists) -> None:
        parts, size = len(lists.bars), points.exact.shape[1] * PANEL
        part, panels = cuda.blockIdx.x % parts, len(points.rough) // size
        query = cuda.blockIdx.x // parts * QUERIES_PER_BLOCK + cuda.threadIdx.x
        first, last = panels * part // parts, panels * (part + 1) // parts
        if not is_staged:
            _scan_panels(power, points, queries, lists, part, query, points.rough[first * size : last * size], first)
            return
        if SIMULATED:  # It refuses an alignment, but NumPy's own is enough.
            stage = cuda.shared.array(STAGE, np.float32)
        else:
            stage = cuda.shared.array(STAGE, np.float32, alignment=16)
        for panel in range(first, last, STAGE // size):
            cells = min(STAGE // size, last - panel) * size
            _copy(points.rough, panel * size, cells, stage, np.int64(cuda.threadIdx.x))
            cuda.syncthreads()
            _scan_panels(power, points, queries, lists, part, query, stage[:cells], panel)
            cuda.syncthreads()

    return DeviceKernel(scan, SCAN_THREADS)


@DeviceKernel
def merge_lists(lists: Shortlists, queries: int) -> None:
    """Leave the answers in the first part's lists, nearest first."""
    for query in range(cuda.grid(1), queries, cuda.gridsize(1)):
        base = query * lists.neighbors
        for first in range(base + queries * lists.neighbors, len(lists.rows), queries * lists.neighbors):
            for cell in range(first, first + lists.neighbors):
                _push_if_smaller(
                    lists.reduced, lists.rows, base, lists.neighbors, lists.reduced[cell], lists.rows[cell]
                )
        _sort_ascending(lists.reduced, lists.rows, base, lists.neighbors)
