"""An inverted file (IVF) of scalar-quantised rows, with exact re-ranking, like FAISS's IVF-SQ with refinement.

Near rows share an inverted *list*. An exact search skips the lists whose bounding box is too far, and an approximate
one scans only the lists that it probes.

A tile is six queries against a panel of sixteen rows, and stays in registers. A row's *score* is its quantised distance
less the query's own term. Rows that score under the query's *threshold* become its *candidates*. The threshold follows
the k-th best score, with a margin for quantisation error. Candidates are re-ranked by their exact distance. An answer
is *certain* if the threshold proves that no other row is as near as the k-th; the caller must redo the rest.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import intrinsic

from foldwise.annotations import Vector
from foldwise.models.neighbors.distance import extend
from foldwise.models.neighbors.kd_tree import NODE, START, STOP, partition
from foldwise.models.neighbors.quantizer import (
    FAR,
    PANEL,
    ScalarQuantizer,
    fit_quantizer,
    pack,
    paired_products,
    quantize_rows,
    quantizer_buffers,
)
from foldwise.runtime.kernels import aligned_zeros, as_input, kernel
from foldwise.runtime.memory import get, prefetch, put
from foldwise.runtime.shortlist import NO_ROW, push_if_smaller, sort_ascending
from foldwise.runtime.threads import map_tasks, spans
from foldwise.runtime.vectors import (
    _shuffle,
    greatest,
    least,
    load,
    load_indices,
    lowest_bit,
    mask_bits,
    maximum,
    minimum,
    reinterpret,
    select,
    splat,
    store,
)

_ONE_LIST_TO_ROWS = 1200
_MIN_LIST_ROWS = 128
_LIST_ROWS_PER_COLUMN = 12  # Boxes prune less in many dimensions, where longer lists waste less on padding.
_WORDS_PER_TASK = 2_000_000
_PANEL_VALUES = 2 * PANEL
_TILE = 6
_BLOCK_WORDS = 40_000  # A block of panels stays in the second-level cache while every query passes it.
_CELLS_PER_TASK = 12_000_000_000
_QUERIES_PER_TASK = 2048
_NEIGHBORS_PER_TASK = 100_000
_CELLS_PER_NEIGHBOR = 10_000  # Finding one costs about as much as scanning this many cells.
_THREADS_FROM_CELLS = 50_000_000
_SORT_FROM_LISTS = 32
_NEAR_DIVISOR = 5
_SPARE_CANDIDATES = 96
MAX_NEIGHBORS = 1024  # Keeping the best scores in order takes time in proportion to their number.
_LOWEST = -(2**28) - 1  # Under every score, and yet a score less it does not overflow.


class InvertedLists(NamedTuple):
    quantizer: ScalarQuantizer
    panels: np.ndarray  # (panels, pairs + 1, PANEL) int32
    order: np.ndarray  # (panels * PANEL,) int64: the row in each lane, or -1
    starts: np.ndarray  # (lists + 1,) int64: each list's first panel
    boxes: np.ndarray  # (lists, pairs, 2) int32: the lowest and the highest values of two columns, where needed
    error: float  # the largest of any row


@kernel
def _fill_boxes(lists: InvertedLists, first: int, last: int) -> None:
    panels, words = lists.panels, lists.panels.shape[1]
    for number in range(first, last):
        start, stop = lists.starts[number], lists.starts[number + 1]
        for pair in range(words - 1 if start < stop else 0):
            known = panels[start, pair, 0]
            low = high = reinterpret(splat(known, PANEL), np.int16)
            for panel in range(start, stop):
                is_row = load(panels, (panel * words + words - 1) * PANEL, PANEL) != FAR
                codes = load(panels, (panel * words + pair) * PANEL, PANEL)
                values = reinterpret(select(is_row, codes, known), np.int16)
                low, high = minimum(low, values), maximum(high, values)
            lows, highs = reinterpret(low, np.int32), reinterpret(high, np.int32)
            lists.boxes[number, pair, 0] = least(lows) & -0x10000 | (least(lows << 16) >> 16) & 0xFFFF
            lists.boxes[number, pair, 1] = greatest(highs) & -0x10000 | (greatest(highs << 16) >> 16) & 0xFFFF


def _layout(rows: np.ndarray, labels: np.ndarray | None, count: int, threads: int) -> tuple[np.ndarray, np.ndarray]:
    if labels is None and len(rows) <= _ONE_LIST_TO_ROWS:
        order = np.arange(-(-len(rows) // PANEL) * PANEL, dtype=np.int64)
        order[len(rows) :] = -1
        return order, np.array([0, len(order) // PANEL], np.int64)
    if labels is None:
        longest = max(_MIN_LIST_ROWS, int(len(rows) ** 0.5), _LIST_ROWS_PER_COLUMN * rows.shape[1])
        members, levels = partition(rows, longest, threads)
        links = np.concatenate(levels).reshape(-1, 4)
        sizes = np.diff(np.sort(links[(links[:, NODE] == 0) & (links[:, STOP] > 0), START]), append=len(rows))
    else:
        members, sizes = np.argsort(labels, kind="stable"), np.bincount(labels, minlength=count)
    starts = np.concatenate([[0], np.cumsum(-(-sizes // PANEL))]).astype(np.int64)
    order = np.full(starts[-1] * PANEL, -1, np.int64)
    order[np.arange(len(rows)) + np.repeat(starts[:-1] * PANEL - (np.cumsum(sizes) - sizes), sizes)] = members
    return order, starts


def build_lists(rows: np.ndarray, power: float, labels: np.ndarray | None, count: int, threads: int) -> InvertedLists:
    """`labels` gives each row's list, of `count`. Without it, the lists are the large leaves of a k-d tree."""
    (order, starts), quantizer = _layout(rows, labels, count, threads), fit_quantizer(rows, power)
    count = len(starts) - 1
    panels, errors = pack(rows, order, quantizer, PANEL, threads)
    boxes = np.zeros((count, panels.shape[1] - 1, 2), np.int32)
    lists = InvertedLists(quantizer, panels, order, starts, boxes, errors.max())
    tasks = spans(count, count * _WORDS_PER_TASK // panels.size + 1)
    if labels is None and count > 1:
        map_tasks(lambda span: _fill_boxes(lists, *span), tasks, threads)
    return lists


@kernel(inner=True)
def _box_bounds(lists: InvertedLists, queries: np.ndarray, lanes: np.ndarray, bounds: np.ndarray) -> None:
    """(lists, queries) quantised distances to the boxes, less each query's own term. `lanes` is room for a panel."""
    words, is_euclidean = queries.shape[1], lists.quantizer.is_euclidean
    for first in range(0, len(queries), PANEL):
        for lane in range(PANEL):
            for word in range(words):
                lanes[word, lane] = queries[first + lane, word, 0]
        for pair in range(words - 1 if is_euclidean else 0):
            doubled = reinterpret(load(lanes, pair * PANEL, PANEL), np.int16)
            store(lanes, pair * PANEL, reinterpret(0 - (doubled >> 1), np.int32))
        for number in range(len(bounds)):
            bound = 0 - load(lanes, (words - 1) * PANEL, PANEL)
            for pair in range(words - 1):
                box, values = (number * (words - 1) + pair) * 2, reinterpret(load(lanes, pair * PANEL, PANEL), np.int16)
                low, high = splat(get(lists.boxes, box), PANEL), splat(get(lists.boxes, box + 1), PANEL)
                gaps = maximum(reinterpret(low, np.int16), values) - minimum(reinterpret(high, np.int16), values)
                bound += paired_products(gaps, gaps if is_euclidean else splat(np.int16(1), _PANEL_VALUES))
            store(bounds, number * len(queries) + first, bound)


class _ScanState(NamedTuple):
    """The state of some queries. A few more, which nothing passes, pad them to whole tiles and panels."""

    queries: np.ndarray  # (padded queries, pairs + 1, 1) int32
    thresholds: np.ndarray  # (padded queries,) int32
    limits: np.ndarray  # (padded queries,) int32: the bound that a list must be under in this pass
    bounds: np.ndarray  # (lists, padded queries) int32: no score in the list is lower; FAR if it is not to be visited
    pending: np.ndarray  # (queries + 8,) int64: the queries that must scan one list
    counts: np.ndarray  # (queries,) int64: of candidates
    candidates: np.ndarray  # (queries, capacity, 2) int32: score and index in `order`
    best: np.ndarray  # (queries, k rounded up to panels) int32: the lowest scores, ascending
    neighbors: int  # k
    errors: np.ndarray  # (padded queries,) float64: the most that rounding can have changed a distance
    tile: np.ndarray  # (_TILE, PANEL) int32
    lanes: np.ndarray  # (pairs + 1, PANEL) int32: room for a panel of queries
    buffers: tuple[np.ndarray, np.ndarray]  # for `quantize_rows`


@kernel(inline=True)
def _step(is_euclidean: bool, values: Vector, queries: np.ndarray, cell: int) -> Vector:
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
def _prune(candidates: np.ndarray, query: int, held: int, threshold: int) -> int:
    first, kept = query * candidates.shape[1], 0
    for entry in range(first, first + held):
        store(candidates, 2 * (first + kept), load(candidates, 2 * entry, 2))
        kept += get(candidates, 2 * entry) < threshold
    return kept


@kernel(inline=True)
def _add_candidates(quantizer: ScalarQuantizer, state: _ScanState, panel: int, query: int, slot: int) -> None:
    """Add the rows of a panel that are under a query's threshold, and lower it."""
    capacity, best = state.candidates.shape[1], state.best
    held, threshold = get(state.counts, query), get(state.thresholds, query)
    passed = mask_bits(load(state.tile, slot * PANEL, PANEL) < threshold)
    while passed:
        lane = lowest_bit(passed)
        score, before = get(state.tile, slot * PANEL + lane), splat(np.int32(_LOWEST), PANEL)
        put(state.candidates, (query * capacity + held) * 2, score)
        put(state.candidates, (query * capacity + held) * 2 + 1, panel * PANEL + lane)
        passed, held = passed & (passed - np.uint64(1)), held + 1
        for index in range(query * best.shape[1], (query + 1) * best.shape[1], PANEL):
            scores = load(best, index, PANEL)
            store(best, index, minimum(scores, maximum(_shifted(before, scores), score)))
            before = scores
    kth = get(best, query * best.shape[1] + state.neighbors - 1)
    margin = 2 * get(state.errors, query)
    if quantizer.is_euclidean:
        margin *= margin + 2 * np.sqrt(np.float32(kth + get(state.queries, (query + 1) * state.queries.shape[1] - 1)))
    threshold = min(threshold, kth + np.int64(margin) + 2)
    if held > capacity - PANEL:
        held = _prune(state.candidates, query, held, threshold)
        if held > capacity - 2 * PANEL:
            # A crowd at the k-th distance is dropped. The answer is certain only if nearer rows turn up.
            threshold = min(threshold, kth)
            held = _prune(state.candidates, query, held, threshold)
    put(state.thresholds, query, threshold)
    put(state.counts, query, held)


@kernel(inline=True)
def _next_passing(
    is_euclidean: bool, panels: np.ndarray, first: int, last: int, state: _ScanState, six: tuple[int, ...]
) -> int:
    """The first of these panels with a row under a threshold. Its scores go to `state.tile`."""
    queries, words = state.queries, panels.shape[1]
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
        thresholds = state.thresholds
        signs = (a - get(thresholds, six[0])) | (b - get(thresholds, six[1])) | (c - get(thresholds, six[2]))
        signs = signs | (d - get(thresholds, six[3])) | (e - get(thresholds, six[4])) | (f - get(thresholds, six[5]))
        if mask_bits(signs < 0):
            store(state.tile, 0, a)
            store(state.tile, PANEL, b)
            store(state.tile, 2 * PANEL, c)
            store(state.tile, 3 * PANEL, d)
            store(state.tile, 4 * PANEL, e)
            store(state.tile, 5 * PANEL, f)
            return panel
    return last


@kernel(inline=True)
def _scan_panels(lists: InvertedLists, state: _ScanState, panel: int, last: int, pending: np.ndarray, at: int) -> None:
    six = load_indices(pending, at, _TILE)
    while True:
        if lists.quantizer.is_euclidean:
            panel = _next_passing(True, lists.panels, panel, last, state, six)
        else:
            panel = _next_passing(False, lists.panels, panel, last, state, six)
        if panel == last:
            return
        slots = np.uint64(0)
        for slot in range(_TILE):
            passed = mask_bits(load(state.tile, slot * PANEL, PANEL) < get(state.thresholds, get(pending, at + slot)))
            slots |= np.uint64(passed != 0) << np.uint64(slot)
        while slots:
            _add_candidates(lists.quantizer, state, panel, get(pending, at + lowest_bit(slots)), lowest_bit(slots))
            slots &= slots - np.uint64(1)
        panel += 1


@kernel(inline=True)
def _scan_lists(lists: InvertedLists, state: _ScanState) -> None:
    """Scan the lists whose bound is under both a query's limit and its threshold, and mark those as done."""
    bounds, limits, pending = state.bounds, state.limits, state.pending
    block = _BLOCK_WORDS // (lists.panels.shape[1] * PANEL) + 1
    for number in range(len(bounds)):
        count = 0
        for query in range(0, len(limits), PANEL):
            own = load(bounds, number * len(limits) + query, PANEL)
            due = mask_bits(own < minimum(load(limits, query, PANEL), load(state.thresholds, query, PANEL)))
            while due:
                put(pending, count, query + lowest_bit(due))
                put(bounds, number * len(limits) + query + lowest_bit(due), FAR)
                count, due = count + 1, due & (due - np.uint64(1))
        store(pending, count, splat(len(state.counts), 8))
        for panel in range(lists.starts[number], lists.starts[number + 1], block):
            for at in range(0, count, _TILE):
                _scan_panels(lists, state, panel, min(panel + block, lists.starts[number + 1]), pending, at)


@kernel(inline=True)
def _initialise(lists: InvertedLists, state: _ScanState, probed: np.ndarray) -> None:
    """Set the thresholds and bounds, and limits that admit only each query's nearest lists."""
    bounds, size = state.bounds, len(state.counts)
    for cell in range(state.best.size):
        put(state.best, cell, FAR)
    for query in range(len(state.thresholds)):
        state.thresholds[query] = FAR if query < size else _LOWEST
    if probed.shape[1]:
        for cell in range(bounds.size):
            put(bounds, cell, FAR)
    else:
        _box_bounds(lists, state.queries, state.lanes, bounds)
    for query in range(size):
        state.counts[query], state.errors[query] = 0, state.errors[query] + lists.error
        for rank in range(probed.shape[1]):
            bounds[probed[query, rank], query] = min(rank, 1) - state.queries[query, -1, 0]
    for query in range(0, len(state.thresholds), PANEL):
        lowest = load(bounds, query, PANEL)
        for number in range(1, len(bounds)):
            lowest = minimum(lowest, load(bounds, number * len(state.thresholds) + query, PANEL))
        store(state.limits, query, lowest + 1)


@kernel
def _scan(lists: InvertedLists, state: _ScanState, queries: np.ndarray, order: np.ndarray, probed: np.ndarray) -> None:
    """Three passes, over the nearest lists, the near ones and the rest, so that thresholds fall early."""
    quantize_rows(queries, order, lists.quantizer, (state.queries, state.errors), state.buffers)
    _initialise(lists, state, probed)
    for divisor in (_NEAR_DIVISOR, 1, 1):
        _scan_lists(lists, state)
        for query in range(len(state.counts)):
            own = state.queries[query, -1, 0]
            state.limits[query] = (state.thresholds[query] + own) // divisor - own


@kernel
def _rerank(
    lists: InvertedLists, state: _ScanState, rows: np.ndarray, queries: np.ndarray, found: tuple[np.ndarray, ...]
) -> None:
    distances, nearest, certain = found
    quantizer, columns, count = lists.quantizer, rows.shape[1], state.neighbors
    for query in range(len(queries)):
        base, threshold = query * count, state.thresholds[query]
        held = _prune(state.candidates, query, state.counts[query], threshold)
        for entry in range(held):
            for column in range(0, min(columns, 64), 8):
                prefetch(rows, lists.order[state.candidates[query, entry, 1]] * columns + column)
        for index in range(base, base + count):
            put(distances, index, np.inf)
            put(nearest, index, NO_ROW)
        for entry in range(held):
            row, reduced = lists.order[state.candidates[query, entry, 1]], 0.0
            for column in range(columns):
                gap = get(rows, row * columns + column) - get(queries, query * columns + column)
                reduced = extend(2.0, reduced, gap) if quantizer.is_euclidean else extend(1.0, reduced, gap)
            push_if_smaller(distances, nearest, base, count, reduced, row)
        kth, outside = get(distances, base), np.float64(threshold) + state.queries[query, -1, 0]
        if quantizer.is_euclidean:
            kth, outside = np.sqrt(kth), np.sqrt(outside)
        certain[query] = kth * quantizer.scale < outside - state.errors[query]
        sort_ascending(distances, nearest, base, count)


def _find_candidates(lists: InvertedLists, queries: np.ndarray, count: int, probed: np.ndarray) -> _ScanState:
    (size, columns), words = queries.shape, lists.panels.shape[1]
    padded, panels = (size // PANEL + 1) * PANEL, -(-count // PANEL)
    lines = aligned_zeros((_TILE + words + size * panels, PANEL), np.int32)
    state = _ScanState(
        queries=np.empty((padded, words, 1), np.int32),
        thresholds=np.empty(padded, np.int32),
        limits=np.empty(padded, np.int32),
        bounds=np.empty((len(lists.boxes), padded), np.int32),
        pending=np.empty(size + 8, np.int64),
        counts=np.empty(size, np.int64),
        candidates=np.empty((size, 2 * count + _SPARE_CANDIDATES, 2), np.int32),
        best=lines[_TILE + words :].reshape(size, -1),
        neighbors=count,
        errors=np.empty(padded),
        tile=lines[:_TILE],
        lanes=lines[_TILE : _TILE + words],
        buffers=quantizer_buffers(columns),
    )
    _scan(lists, state, queries, np.arange(padded) % size, probed)
    return state


def search(
    lists: InvertedLists, rows: np.ndarray, queries: np.ndarray, count: int, probed: np.ndarray | None, threads: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Reduced distances and rows of the nearest in each query's `probed` lists (or all), and which are certain."""
    distances, nearest = np.empty((len(queries), count)), np.empty((len(queries), count), np.int64)
    certain, size = np.empty(len(queries), bool), min(_QUERIES_PER_TASK, _NEIGHBORS_PER_TASK // count + 1)
    cells = rows.size if probed is None else rows.size * probed.shape[1] // len(lists.boxes) + 1
    tasks, order = -(-len(queries) // min(size, _CELLS_PER_TASK // cells + _TILE)), None
    # A lone list is always visited, and so needs no box.
    chosen = np.zeros((len(queries), int(len(lists.boxes) == 1)), np.int64) if probed is None else probed
    if len(queries) * (cells + _CELLS_PER_NEIGHBOR * count) > _THREADS_FROM_CELLS:
        tasks = -(-tasks // threads) * threads
    # Near queries visit the same lists, and so fill each other's tiles.
    if tasks > 1 and len(lists.boxes) >= _SORT_FROM_LISTS:
        order = partition(queries, size // 4 + 1, threads)[0] if probed is None else np.argsort(probed[:, 0])

    def answer(span: tuple[int, int]) -> None:
        part = slice(*span) if order is None else order[slice(*span)]
        batch, shape = as_input(queries[part]), (span[1] - span[0], count)
        found = np.empty(shape), np.empty(shape, np.int64), np.empty(len(batch), bool)
        _rerank(lists, _find_candidates(lists, batch, count, chosen[part]), rows, batch, found)
        distances[part], nearest[part], certain[part] = found

    map_tasks(answer, spans(len(queries), -(-len(queries) // tasks)), threads)
    return distances, nearest, certain
