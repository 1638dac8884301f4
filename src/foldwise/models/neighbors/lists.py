"""Rows on the grid, in lists of near ones. A list's box bounds the distance to all its rows from below."""

from typing import NamedTuple

import numpy as np

from foldwise.models.neighbors.grid import FAR, PANEL, Grid, fit_grid, pack, paired_products
from foldwise.models.neighbors.tree import NODE, START, STOP, arrange
from foldwise.runtime.kernels import kernel
from foldwise.runtime.memory import get
from foldwise.runtime.threads import map_tasks, spans
from foldwise.runtime.vectors import greatest, least, load, maximum, minimum, reinterpret, select, splat, store

_ONE_LIST_TO_ROWS = 1200
_MIN_LIST_ROWS = 128
_LIST_ROWS_PER_COLUMN = 12  # Boxes prune less in many dimensions, where longer lists waste less on padding.
_WORDS_PER_TASK = 2_000_000
_PANEL_VALUES = 2 * PANEL


class Lists(NamedTuple):
    grid: Grid
    panels: np.ndarray  # (panels, pairs + 1, PANEL) int32
    order: np.ndarray  # (panels * PANEL,) int64: the row in each place, or -1
    starts: np.ndarray  # (lists + 1,) int64: each list's first panel
    boxes: np.ndarray  # (lists, pairs, 2) int32: the lowest and the highest values of two columns, where needed
    error: float  # the largest of any row


@kernel
def _fill_boxes(lists: Lists, first: int, last: int) -> None:
    panels, words = lists.panels, lists.panels.shape[1]
    for number in range(first, last):
        start, stop = lists.starts[number], lists.starts[number + 1]
        for pair in range(words - 1 if start < stop else 0):
            known = panels[start, pair, 0]
            low = high = reinterpret(splat(known, PANEL), np.int16)
            for panel in range(start, stop):
                is_row = load(panels, (panel * words + words - 1) * PANEL, PANEL) != FAR
                values = reinterpret(
                    select(is_row, load(panels, (panel * words + pair) * PANEL, PANEL), known), np.int16
                )
                low, high = minimum(low, values), maximum(high, values)
            lows, highs = reinterpret(low, np.int32), reinterpret(high, np.int32)
            lists.boxes[number, pair, 0] = least(lows) & -0x10000 | (least(lows << 16) >> 16) & 0xFFFF
            lists.boxes[number, pair, 1] = greatest(highs) & -0x10000 | (greatest(highs << 16) >> 16) & 0xFFFF


def _places(rows: np.ndarray, homes: np.ndarray | None, count: int, threads: int) -> tuple[np.ndarray, np.ndarray]:
    if homes is None and len(rows) <= _ONE_LIST_TO_ROWS:
        order = np.arange(-(-len(rows) // PANEL) * PANEL, dtype=np.int64)
        order[len(rows) :] = -1
        return order, np.array([0, len(order) // PANEL], np.int64)
    if homes is None:
        longest = max(_MIN_LIST_ROWS, int(len(rows) ** 0.5), _LIST_ROWS_PER_COLUMN * rows.shape[1])
        members, levels = arrange(rows, longest, threads)
        links = np.concatenate(levels).reshape(-1, 4)
        sizes = np.diff(np.sort(links[(links[:, NODE] == 0) & (links[:, STOP] > 0), START]), append=len(rows))
    else:
        members, sizes = np.argsort(homes, kind="stable"), np.bincount(homes, minlength=count)
    starts = np.concatenate([[0], np.cumsum(-(-sizes // PANEL))]).astype(np.int64)
    order = np.full(starts[-1] * PANEL, -1, np.int64)
    order[np.arange(len(rows)) + np.repeat(starts[:-1] * PANEL - (np.cumsum(sizes) - sizes), sizes)] = members
    return order, starts


def make_lists(rows: np.ndarray, power: float, homes: np.ndarray | None, count: int, threads: int) -> Lists:
    """`homes` gives each row's list, of `count`. Without it, the lists are the large leaves of a k-d tree."""
    (order, starts), grid = _places(rows, homes, count, threads), fit_grid(rows, power)
    count = len(starts) - 1
    panels, errors = pack(rows, order, grid, PANEL, threads)
    lists = Lists(grid, panels, order, starts, np.zeros((count, panels.shape[1] - 1, 2), np.int32), errors.max())
    tasks = spans(count, count * _WORDS_PER_TASK // panels.size + 1)
    if homes is None and count > 1:
        map_tasks(lambda span: _fill_boxes(lists, *span), tasks, threads)
    return lists


@kernel(inner=True)
def measure_boxes(lists: Lists, queries: np.ndarray, lanes: np.ndarray, bounds: np.ndarray) -> None:
    """(lists, queries) grid distances to the boxes, less each query's own term. `lanes` is room for a panel."""
    words, is_euclidean = queries.shape[1], lists.grid.is_euclidean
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
