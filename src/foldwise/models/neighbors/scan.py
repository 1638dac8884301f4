"""Search by comparing queries with the rows of the lists that are near them, on the integer grid.

A tile is six queries against a panel of sixteen rows, and stays in registers. A row's *score* is its grid distance
less the query's own term. Rows that score under the query's *bar* go into its log; the bar follows the k-th best
score, with room for the grid's error. Logged rows are then measured exactly. An answer is *certain* if the bar proves
that no row left out could be as near as the k-th; the caller must answer the other queries some other way.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import intrinsic

from foldwise.models.neighbors.distance import extend
from foldwise.models.neighbors.grid import FAR, PANEL, Grid, paired_products, round_rows, rounding_room
from foldwise.models.neighbors.lists import Lists, measure_boxes
from foldwise.models.neighbors.tree import arrange
from foldwise.runtime.kernels import aligned_zeros, as_input, kernel
from foldwise.runtime.memory import get, prefetch, put
from foldwise.runtime.shortlist import NO_ROW, push_if_smaller, sort_ascending
from foldwise.runtime.threads import map_tasks, spans
from foldwise.runtime.vectors import (
    _shuffle,
    load,
    load_indices,
    lowest_bit,
    mask_bits,
    maximum,
    minimum,
    reinterpret,
    splat,
    store,
)

_TILE = 6
_PANEL_VALUES = 2 * PANEL
_BLOCK_WORDS = 40_000  # A block of panels stays in the second-level cache while every query passes it.
_CELLS_PER_TASK = 12_000_000_000
_QUERIES_PER_TASK = 2048
_NEIGHBORS_PER_TASK = 100_000
_CELLS_PER_NEIGHBOR = 10_000  # Finding one costs about as much as scanning this many cells.
_THREADS_FROM_CELLS = 50_000_000
_SORT_FROM_LISTS = 32
_NEAR_DIVISOR = 5
_SPARE_LOG = 96
MAX_NEIGHBORS = 1024  # Keeping the best scores in order takes time in proportion to their number.
_SHUT = -(2**28) - 1  # Under every score, and yet a score less it does not overflow.


class _Hunt(NamedTuple):
    """The state of some queries. A few more, which nothing passes, pad them to whole tiles and panels."""

    queries: np.ndarray  # (padded queries, pairs + 1, 1) int32
    bars: np.ndarray  # (padded queries,) int32
    limits: np.ndarray  # (padded queries,) int32: the bound that a list must be under in this pass
    bounds: np.ndarray  # (lists, padded queries) int32: no score in the list is lower; FAR if it is not to be visited
    visitors: np.ndarray  # (queries + 8,) int64: those due in one list
    logged: np.ndarray  # (queries,) int64
    log: np.ndarray  # (queries, capacity, 2) int32: score and place
    best: np.ndarray  # (queries, k rounded up to panels) int32: the lowest scores, ascending
    neighbors: int  # k
    errors: np.ndarray  # (padded queries,) float64: the most that rounding can have changed a distance
    tile: np.ndarray  # (_TILE, PANEL) int32


@kernel(inline=True)
def _step(is_euclidean: bool, values: Any, queries: np.ndarray, cell: int) -> Any:
    """What two columns add to a score: (x - q)² = x² - 2·x·q + q², and |x - q| = x - 2·min(x, q) + q."""
    pair = reinterpret(splat(get(queries, cell), PANEL), np.int16)
    if is_euclidean:
        return paired_products(values, pair)
    return paired_products(minimum(values, pair), splat(np.int16(-2), _PANEL_VALUES))


@intrinsic
def _shifted(_: Any, before: Any, vector: Any) -> Any:
    """`vector` moved up a lane, with the last lane of `before` in its first."""
    order = list(range(vector.lanes - 1, 2 * vector.lanes - 1))
    return vector(before, vector), lambda _, builder, __, values: _shuffle(builder, values[0], values[1], order)


@kernel(inline=True)
def _prune(log: np.ndarray, query: int, logged: int, bar: int) -> int:
    first, kept = query * log.shape[1], 0
    for entry in range(first, first + logged):
        store(log, 2 * (first + kept), load(log, 2 * entry, 2))
        kept += get(log, 2 * entry) < bar
    return kept


@kernel(inline=True)
def _record(grid: Grid, hunt: _Hunt, panel: int, query: int, slot: int) -> None:
    """Log the rows of a panel that pass a query's bar, and lower the bar."""
    capacity, best, logged, bar = hunt.log.shape[1], hunt.best, get(hunt.logged, query), get(hunt.bars, query)
    passed = mask_bits(load(hunt.tile, slot * PANEL, PANEL) < bar)
    while passed:
        lane = lowest_bit(passed)
        score, before = get(hunt.tile, slot * PANEL + lane), splat(np.int32(_SHUT), PANEL)
        put(hunt.log, (query * capacity + logged) * 2, score)
        put(hunt.log, (query * capacity + logged) * 2 + 1, panel * PANEL + lane)
        passed, logged = passed & (passed - np.uint64(1)), logged + 1
        for place in range(query * best.shape[1], (query + 1) * best.shape[1], PANEL):
            scores = load(best, place, PANEL)
            store(best, place, minimum(scores, maximum(_shifted(before, scores), score)))
            before = scores
    kth = get(best, query * best.shape[1] + hunt.neighbors - 1)
    room = 2 * get(hunt.errors, query)
    if grid.is_euclidean:
        room *= room + 2 * np.sqrt(np.float32(kth + get(hunt.queries, (query + 1) * hunt.queries.shape[1] - 1)))
    bar = min(bar, kth + np.int64(room) + 2)
    if logged > capacity - PANEL:
        logged = _prune(hunt.log, query, logged, bar)
        if logged > capacity - 2 * PANEL:
            # A crowd at the k-th distance is dropped. The answer is certain only if nearer rows turn up.
            bar = min(bar, kth)
            logged = _prune(hunt.log, query, logged, bar)
    put(hunt.bars, query, bar)
    put(hunt.logged, query, logged)


@kernel(inline=True)
def _next_passing(is_euclidean: bool, panels: np.ndarray, first: int, last: int, hunt: _Hunt, six: Any) -> int:
    """The first of these panels with a row under a bar. Its scores go to `hunt.tile`."""
    queries, words = hunt.queries, panels.shape[1]
    for panel in range(first, last):
        a = b = c = d = e = f = load(panels, (panel * words + words - 1) * PANEL, PANEL)
        for pair in range(words - 1):
            values = reinterpret(load(panels, (panel * words + pair) * PANEL, PANEL), np.int16)
            a += _step(is_euclidean, values, queries, six[0] * words + pair)
            b += _step(is_euclidean, values, queries, six[1] * words + pair)
            c += _step(is_euclidean, values, queries, six[2] * words + pair)
            d += _step(is_euclidean, values, queries, six[3] * words + pair)
            e += _step(is_euclidean, values, queries, six[4] * words + pair)
            f += _step(is_euclidean, values, queries, six[5] * words + pair)
        bars = hunt.bars
        signs = (a - get(bars, six[0])) | (b - get(bars, six[1])) | (c - get(bars, six[2]))
        if mask_bits((signs | (d - get(bars, six[3])) | (e - get(bars, six[4])) | (f - get(bars, six[5]))) < 0):
            store(hunt.tile, 0, a)
            store(hunt.tile, PANEL, b)
            store(hunt.tile, 2 * PANEL, c)
            store(hunt.tile, 3 * PANEL, d)
            store(hunt.tile, 4 * PANEL, e)
            store(hunt.tile, 5 * PANEL, f)
            return panel
    return last


@kernel(inline=True)
def _sweep(lists: Lists, hunt: _Hunt, panel: int, last: int, visitors: np.ndarray, at: int) -> None:
    six = load_indices(visitors, at, _TILE)
    while True:
        if lists.grid.is_euclidean:
            panel = _next_passing(True, lists.panels, panel, last, hunt, six)
        else:
            panel = _next_passing(False, lists.panels, panel, last, hunt, six)
        if panel == last:
            return
        slots = np.uint64(0)
        for slot in range(_TILE):
            passed = mask_bits(load(hunt.tile, slot * PANEL, PANEL) < get(hunt.bars, get(visitors, at + slot)))
            slots |= np.uint64(passed != 0) << np.uint64(slot)
        while slots:
            _record(lists.grid, hunt, panel, get(visitors, at + lowest_bit(slots)), lowest_bit(slots))
            slots &= slots - np.uint64(1)
        panel += 1


@kernel(inline=True)
def _visit(lists: Lists, hunt: _Hunt) -> None:
    """Take queries through the lists whose bound is under both their limit and their bar, and mark those as done."""
    bounds, limits, visitors = hunt.bounds, hunt.limits, hunt.visitors
    block = _BLOCK_WORDS // (lists.panels.shape[1] * PANEL) + 1
    for number in range(len(bounds)):
        count = 0
        for query in range(0, len(limits), PANEL):
            own = load(bounds, number * len(limits) + query, PANEL)
            due = mask_bits(own < minimum(load(limits, query, PANEL), load(hunt.bars, query, PANEL)))
            while due:
                put(visitors, count, query + lowest_bit(due))
                put(bounds, number * len(limits) + query + lowest_bit(due), FAR)
                count, due = count + 1, due & (due - np.uint64(1))
        store(visitors, count, splat(len(hunt.logged), 8))
        for panel in range(lists.starts[number], lists.starts[number + 1], block):
            for at in range(0, count, _TILE):
                _sweep(lists, hunt, panel, min(panel + block, lists.starts[number + 1]), visitors, at)


@kernel(inline=True)
def _begin(lists: Lists, hunt: _Hunt, probed: np.ndarray, lanes: np.ndarray) -> None:
    """Set the bars and bounds, and limits that admit only each query's nearest lists."""
    bounds, size = hunt.bounds, len(hunt.logged)
    for cell in range(hunt.best.size):
        put(hunt.best, cell, FAR)
    for query in range(len(hunt.bars)):
        hunt.bars[query] = FAR if query < size else _SHUT
    if probed.shape[1]:
        for cell in range(bounds.size):
            put(bounds, cell, FAR)
    else:
        measure_boxes(lists, hunt.queries, lanes, bounds)
    for query in range(size):
        hunt.logged[query], hunt.errors[query] = 0, hunt.errors[query] + lists.error
        for rank in range(probed.shape[1]):
            bounds[probed[query, rank], query] = min(rank, 1) - hunt.queries[query, -1, 0]
    for query in range(0, len(hunt.bars), PANEL):
        lowest = load(bounds, query, PANEL)
        for number in range(1, len(bounds)):
            lowest = minimum(lowest, load(bounds, number * len(hunt.bars) + query, PANEL))
        store(hunt.limits, query, lowest + 1)


@kernel
def _scan(lists: Lists, hunt: _Hunt, queries: np.ndarray, order: np.ndarray, probed: np.ndarray, room: Any) -> None:
    """Three passes, over the nearest lists, the near ones and the rest, so that bars are low before most are tried."""
    round_rows(queries, order, lists.grid, hunt.queries, hunt.errors, room[0], room[1])
    _begin(lists, hunt, probed, room[2])
    for divisor in (_NEAR_DIVISOR, 1, 1):
        _visit(lists, hunt)
        for query in range(len(hunt.logged)):
            own = hunt.queries[query, -1, 0]
            hunt.limits[query] = (hunt.bars[query] + own) // divisor - own


@kernel
def _measure(lists: Lists, hunt: _Hunt, rows: np.ndarray, queries: np.ndarray, found: Any) -> None:
    distances, nearest, certain = found
    grid, columns, count = lists.grid, rows.shape[1], hunt.neighbors
    for query in range(len(queries)):
        base, bar = query * count, hunt.bars[query]
        logged = _prune(hunt.log, query, hunt.logged[query], bar)
        for entry in range(logged):
            for column in range(0, min(columns, 64), 8):
                prefetch(rows, lists.order[hunt.log[query, entry, 1]] * columns + column)
        for place in range(base, base + count):
            put(distances, place, np.inf)
            put(nearest, place, NO_ROW)
        for entry in range(logged):
            row, reduced = lists.order[hunt.log[query, entry, 1]], 0.0
            for column in range(columns):
                gap = get(rows, row * columns + column) - get(queries, query * columns + column)
                reduced = extend(2.0, reduced, gap) if grid.is_euclidean else extend(1.0, reduced, gap)
            push_if_smaller(distances, nearest, base, count, reduced, row)
        kth, outside = get(distances, base), np.float64(bar) + hunt.queries[query, -1, 0]
        if grid.is_euclidean:
            kth, outside = np.sqrt(kth), np.sqrt(outside)
        certain[query] = kth * grid.scale < outside - hunt.errors[query]
        sort_ascending(distances, nearest, base, count)


def _hunt(lists: Lists, queries: np.ndarray, count: int, probed: np.ndarray) -> _Hunt:
    (size, columns), words = queries.shape, lists.panels.shape[1]
    padded, panels = (size // PANEL + 1) * PANEL, -(-count // PANEL)
    lines = aligned_zeros((_TILE + words + size * panels, PANEL), np.int32)
    hunt = _Hunt(
        queries=np.empty((padded, words, 1), np.int32),
        bars=np.empty(padded, np.int32),
        limits=np.empty(padded, np.int32),
        bounds=np.empty((len(lists.boxes), padded), np.int32),
        visitors=np.empty(size + 8, np.int64),
        logged=np.empty(size, np.int64),
        log=np.empty((size, 2 * count + _SPARE_LOG, 2), np.int32),
        best=lines[_TILE + words :].reshape(size, -1),
        neighbors=count,
        errors=np.empty(padded),
        tile=lines[:_TILE],
    )
    room = *rounding_room(columns), lines[_TILE : _TILE + words]
    _scan(lists, hunt, queries, np.arange(padded) % size, probed, room)
    return hunt


def search(
    lists: Lists, rows: np.ndarray, queries: np.ndarray, count: int, probed: np.ndarray | None, threads: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Reduced distances and rows of the nearest in each query's `probed` lists (or all), and which are certain."""
    distances, nearest = np.empty((len(queries), count)), np.empty((len(queries), count), np.int64)
    certain, size = np.empty(len(queries), bool), min(_QUERIES_PER_TASK, _NEIGHBORS_PER_TASK // count + 1)
    cells = rows.size if probed is None else rows.size * probed.shape[1] // len(lists.boxes) + 1
    tasks, turns = -(-len(queries) // min(size, _CELLS_PER_TASK // cells + _TILE)), None
    # A lone list is always visited, and so needs no box.
    chosen = np.zeros((len(queries), int(len(lists.boxes) == 1)), np.int64) if probed is None else probed
    if len(queries) * (cells + _CELLS_PER_NEIGHBOR * count) > _THREADS_FROM_CELLS:
        tasks = -(-tasks // threads) * threads
    # Near queries visit the same lists, and so fill each other's tiles.
    if tasks > 1 and len(lists.boxes) >= _SORT_FROM_LISTS:
        turns = arrange(queries, size // 4 + 1, threads)[0] if probed is None else np.argsort(probed[:, 0])

    def answer(span: tuple[int, int]) -> None:
        part = slice(*span) if turns is None else turns[slice(*span)]
        asked, shape = as_input(queries[part]), (span[1] - span[0], count)
        found = np.empty(shape), np.empty(shape, np.int64), np.empty(len(asked), bool)
        _measure(lists, _hunt(lists, asked, count, chosen[part]), rows, asked, found)
        distances[part], nearest[part], certain[part] = found

    map_tasks(answer, spans(len(queries), -(-len(queries) // tasks)), threads)
    return distances, nearest, certain
