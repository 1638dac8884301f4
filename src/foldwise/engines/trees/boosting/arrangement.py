"""A binned table in the order that histograms read it."""

import numpy as np

from foldwise.engines.trees.binning import BinnedTable
from foldwise.engines.trees.boosting import state as layout
from foldwise.engines.trees.boosting.settings import BoostingSettings
from foldwise.engines.trees.boosting.state import LANES, PANEL
from foldwise.runtime.kernels import aligned_zeros, kernel
from foldwise.runtime.memory import put
from foldwise.runtime.threads import map_tasks, spans
from foldwise.runtime.vectors import convert, lane, load, splat


def _interactions(settings: BoostingSettings, columns: int) -> np.ndarray:
    if settings.interactions is None:
        return np.ones((1, columns), bool)
    members = np.zeros((len(settings.interactions), columns), bool)
    for row, chosen in zip(members, settings.interactions, strict=True):
        row[list(chosen)] = True
    return members


def arrange(table: BinnedTable, settings: BoostingSettings, scanners: int, threads: int) -> layout.Table:
    """Deal the columns into groups of equal width and similar bin counts, and the groups to the tasks."""
    columns, padded = table.columns.shape
    about = np.zeros(columns, layout.COLUMN)
    about["bins"], about["categorical"] = table.bins.counts + 1, table.bins.categorical
    order = np.lexsort((-about["bins"], about["categorical"]))
    groups = np.zeros(-(-columns // LANES), layout.GROUP)
    groups["width"] = columns // len(groups) + (np.arange(len(groups)) < columns % len(groups))
    if scanners == 1 and len(groups) > 1:
        # With no tasks to balance, full groups leave the fewest tall ones to scan. Counting costs at least 4 lanes.
        groups["width"] = LANES
        groups["width"][-1] = max(4, (columns - 1) % LANES + 1)
        groups["width"][-2] -= groups["width"].sum() - columns
    lane_columns = np.full((len(groups), LANES), -1, np.int32)
    used = np.arange(LANES) < groups["width"][:, None]
    lane_columns[used] = order
    about["group"][order], about["lane"][order] = np.nonzero(used)
    groups["bins"] = (np.where(used, about["bins"][lane_columns], 0).max(axis=1) + 1) // 2 * 2
    is_numeric = used & ~about["categorical"][lane_columns]
    groups["numeric"] = is_numeric @ (1 << np.arange(LANES))
    groups["offset"] = (np.cumsum(groups["bins"]) - groups["bins"]) * LANES
    lane_signs = np.zeros(lane_columns.shape, np.float32)
    lane_signs[used] = np.array(settings.monotonic or [0] * columns)[order]

    # In units of one bin's scan.
    level_scans = np.where(used, about["categorical"][lane_columns] * (about["bins"][lane_columns] + 8), 0).sum(axis=1)
    cost = np.where(is_numeric, about["bins"][lane_columns], 0).max(axis=1) + level_scans + padded // 40
    middles = (np.cumsum(cost) - cost / 2) / cost.sum()
    owners = np.searchsorted(middles, np.arange(scanners + 1) / scanners, side="right").astype(np.int64)
    words = aligned_zeros(len(groups) * padded, np.uint64)
    task_rows = max(1, (1 << 12) // len(groups)) * 64
    map_tasks(lambda span: _interleave(table.columns, lane_columns, *span, words), spans(padded, task_rows), threads)
    return layout.Table(
        table.columns, words, about, groups, lane_columns, lane_signs, _interactions(settings, columns), owners
    )


@kernel
def _interleave(columns: np.ndarray, lane_columns: np.ndarray, start: int, stop: int, words: np.ndarray) -> None:
    groups, padded = len(lane_columns), columns.shape[1]
    for first in range(start, stop, 64):
        for group in range(groups):
            panel = group // PANEL * PANEL
            base, step = panel * padded + group - panel, min(PANEL, groups - panel)
            for row in range(first, first + 64, 8):
                gathered = splat(np.uint64(0), 8)
                for index in range(LANES):
                    column = lane_columns[group, index]
                    if column >= 0:
                        gathered |= convert(load(columns, column * padded + row, 8), np.uint64) << (8 * index)
                for index in range(8):
                    put(words, base + (row + index) * step, lane(gathered, index))
