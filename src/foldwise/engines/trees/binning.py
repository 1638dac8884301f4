"""Bin edges from training rows, and a table as one byte for each value."""

from dataclasses import dataclass

import numpy as np

from foldwise.models.trees.search import (
    BINS,
    BLOCK,
    Matrix,
    as_matrix,
    bin_block,
    clear_unseen,
    read_block,
    search_tables,
)
from foldwise.runtime.kernels import aligned_zeros, as_input, kernel
from foldwise.runtime.memory import get, put
from foldwise.runtime.threads import map_tasks, spans

# Places each of 255 quantiles within about 5% of a bin's width.
_SAMPLE_ROWS = 100_000
# Fewer values than this are not worth waking a thread for, and many more would delay Ctrl-C.
_TASK_VALUES = 1 << 18
_COLUMNS_AT_ONCE = 8


@dataclass(frozen=True)
class Bins:
    """For each column, `counts` bins for values, besides bin 0 for missing ones."""

    categorical: np.ndarray  # (columns,) bool
    counts: np.ndarray  # (columns,) int64
    edges: np.ndarray  # (columns, BINS): the upper edge of bin 1, 2, ..., padded with infinity
    levels: np.ndarray  # (columns, BINS): the one value of bin 1, 2, ..., padded with NaN; all NaN for ranges


@dataclass(frozen=True)
class BinnedTable:
    bins: Bins
    columns: np.ndarray  # (columns, rows rounded up to BLOCK) uint8
    is_validation: np.ndarray  # (rows,) bool: scored as trees are added, never trained on


def bin_table(
    features: np.ndarray,
    categorical: np.ndarray,
    *,
    is_validation: np.ndarray | None = None,
    max_bins: int = BINS - 1,
    seed: int = 0,
    threads: int = 1,
    levels: np.ndarray | None = None,
) -> BinnedTable:
    """Bin `features` by edges found on the rows that are not marked in `is_validation`.

    A category column keeps its `max_bins` most frequent codes, or else the given `levels` (a row for each such column).
    """
    rows, columns = features.shape
    is_validation = np.zeros(rows, bool) if is_validation is None else is_validation
    matrix, training = as_matrix(features), np.flatnonzero(~is_validation)
    sample = sample_rows(training, seed)
    bins = Bins(
        np.array(categorical, bool),
        np.zeros(columns, np.int64),
        np.full((columns, BINS), np.inf),
        np.full((columns, BINS), np.nan),
    )
    everything = np.arange(columns)
    find_bins(matrix, sample, everything, max_bins, bins, threads)
    if levels is not None:
        bins.levels[bins.categorical] = levels
        bins.counts[bins.categorical] = (~np.isnan(levels)).sum(axis=1)
    table = blank_table(bins, is_validation)
    has_unseen = _fill(matrix, everything, table, threads, by_level=len(sample) < len(training))
    if len(sample) < len(training):
        # The sample missed a value of a column that has few, and a rare flag must keep its own bin. Columns are
        # judged by training rows alone, so that a validation row cannot change an edge.
        again = np.flatnonzero(has_unseen & ~(bins.categorical & (levels is not None)))
        missed = again[[((table.columns[column, :rows] == 0) & ~is_validation).any() for column in again]].astype(
            np.int64
        )
        find_bins(matrix, training, missed, max_bins, bins, threads)
        _fill(matrix, again, table, threads, by_level=False)
    return table


def apply_bins(features: np.ndarray, bins: Bins, threads: int = 1) -> BinnedTable:
    """Bin `features` by edges that were found on other rows."""
    table = blank_table(bins, np.zeros(len(features), bool))
    _fill(as_matrix(features), np.arange(len(bins.counts)), table, threads, by_level=False)
    return table


def blank_table(bins: Bins, is_validation: np.ndarray) -> BinnedTable:
    return BinnedTable(
        bins, aligned_zeros((len(bins.counts), -(-len(is_validation) // BLOCK) * BLOCK), np.uint8), is_validation
    )


def sample_rows(training: np.ndarray, seed: int) -> np.ndarray:
    """Those of the `training` rows that edges are first found on."""
    if len(training) <= _SAMPLE_ROWS:
        return training
    return training[np.sort(np.random.default_rng(seed).choice(len(training), _SAMPLE_ROWS, replace=False))]


def find_bins(matrix: Matrix, rows: np.ndarray, columns: np.ndarray, max_bins: int, bins: Bins, threads: int) -> None:
    def find(span: tuple[int, int]) -> None:
        chosen = columns[span[0] : span[1]]
        values = np.empty((len(chosen), len(rows)), matrix.values.dtype)
        gather_columns(matrix, as_input(rows), as_input(chosen), values)
        values.sort(axis=1)
        starts = np.empty(len(rows) + 1, np.int64)
        for column, ordered in zip(chosen, values, strict=True):
            bins.edges[column], bins.levels[column] = np.inf, np.nan
            distinct = _find_runs(ordered, starts)
            if bins.categorical[column] or distinct <= max_bins:
                kept = starts[:distinct]
                if distinct > max_bins:
                    kept = np.sort(kept[np.argsort(-np.diff(starts[: distinct + 1]), kind="stable")[:max_bins]])
                bins.levels[column, : len(kept)] = ordered[kept]
                bins.counts[column] = len(kept)
            if not bins.categorical[column]:
                bins.counts[column] = _place_edges(ordered, starts, distinct, max_bins, bins.edges[column])

    at_once = (
        1
        if len(rows) > _SAMPLE_ROWS
        else max(min(_COLUMNS_AT_ONCE, -(-len(columns) // threads)), _TASK_VALUES // 4 // len(rows))
    )
    map_tasks(find, spans(len(columns), at_once), threads)


def _fill(matrix: Matrix, columns: np.ndarray, table: BinnedTable, threads: int, *, by_level: bool) -> np.ndarray:
    """Bin `columns`. Categories (with `by_level`, all that have levels) match exactly; say which had a miss."""
    bins = table.bins
    exact = bins.categorical | (by_level & ~np.isnan(bins.levels[:, 0]))
    tables = search_tables(np.where(exact[:, None], bins.levels, bins.edges), matrix.values.dtype)
    has_unseen = np.zeros(len(exact), bool)

    def fill(span: tuple[int, int]) -> None:
        values = aligned_zeros(BLOCK, matrix.values.dtype)
        _bin_rows(
            matrix, *span, as_input(columns), tables, bins.counts, exact, bins.levels, values, table.columns, has_unseen
        )

    if len(columns):
        map_tasks(fill, spans(len(table.is_validation), BLOCK * max(1, _TASK_VALUES // BLOCK // len(columns))), threads)
    return has_unseen


@kernel
def gather_columns(matrix: Matrix, rows: np.ndarray, columns: np.ndarray, values: np.ndarray) -> None:
    """values[i, j] = matrix[rows[j], columns[i]]"""
    count, step = len(rows), matrix.row_step
    for first in range(0, count, BLOCK):
        for index in range(len(columns)):
            start = columns[index] * matrix.column_step
            for row in range(first, min(first + BLOCK, count)):
                put(values, index * count + row, get(matrix.values, start + get(rows, row) * step))


@kernel
def _find_runs(ordered: np.ndarray, starts: np.ndarray) -> int:
    """Count the runs of equal values. Run i is `starts[i]` to `starts[i + 1]`; NaNs, sorted last, are in none."""
    present = len(ordered)
    while present and np.isnan(get(ordered, present - 1)):
        present -= 1
    runs = min(present, 1)
    starts[0] = 0
    for row in range(1, present):
        put(starts, runs, row)
        runs += get(ordered, row) != get(ordered, row - 1)
    starts[runs] = present
    return runs


@kernel(inline=True)
def midpoint(low: float, high: float) -> float:
    """A threshold with `low` at or below it and `high` above, also for neighbouring, huge or infinite values."""
    middle = min(np.float64(low) / 2 + np.float64(high) / 2, np.finfo(np.float64).max)
    return middle if low <= middle < high else np.float64(low)


@kernel
def _place_edges(ordered: np.ndarray, starts: np.ndarray, runs: int, max_bins: int, edges: np.ndarray) -> int:
    """Give the bin count. A value that fills a bin alone gets one, and the other values share the rest equally."""
    heavy = starts[runs] / max_bins
    light_rows, light_bins = starts[runs], max_bins
    for run in range(runs):
        size = get(starts, run + 1) - get(starts, run)
        if size >= heavy:
            light_rows -= size
            light_bins -= 1
    placed = filled = 0
    for run in range(runs - 1):
        end = get(starts, run + 1)
        size = end - get(starts, run)
        filled += size if size < heavy else 0
        is_full = filled * light_bins >= light_rows or max(size, get(starts, run + 2) - end) >= heavy
        if placed < max_bins - 1 and (is_full or runs - run <= max_bins - placed):
            edges[placed] = midpoint(ordered[end - 1], ordered[end])
            placed += 1
            light_rows -= filled
            light_bins -= filled > 0
            filled = 0
    return placed + 1


@kernel
def _bin_rows(
    matrix: Matrix,
    start: int,
    stop: int,
    columns: np.ndarray,
    tables: np.ndarray,
    counts: np.ndarray,
    exact: np.ndarray,
    levels: np.ndarray,
    values: np.ndarray,
    binned: np.ndarray,
    has_unseen: np.ndarray,
) -> None:
    for first in range(start, stop, BLOCK):
        count = min(BLOCK, stop - first)
        for column in columns:
            offset = column * binned.shape[1] + first
            read_block(matrix, column, first, count, values)
            bin_block(values, tables, column, counts[column] - 1, binned, offset)
            if exact[column] and clear_unseen(values, count, levels, column, binned, offset):
                has_unseen[column] = True
