"""The kernel values that the dual solver works on, held in a *pool* of memory within `cache_size`.

A small problem keeps its full kernel matrix. A large one keeps the block among its working set, and a cache of the
rows that tend to move again.
"""

from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Protocol

import numpy as np
from numpy.typing import DTypeLike

from foldwise.annotations import MatrixLike
from foldwise.engines.svm import smo
from foldwise.engines.svm.kernel_functions import AnyKernel, PairwiseKernel
from foldwise.models.svm import tiles
from foldwise.models.svm.kernel_function import KernelRows
from foldwise.models.svm.tiles import GROUP, LINE_BYTES, MOST_LANES, RowBatch
from foldwise.runtime.blas import one_blas_thread
from foldwise.runtime.kernels import aligned_zeros
from foldwise.runtime.sparse_products import LANES
from foldwise.runtime.threads import checkpoint, map_tasks, spans

_MAX_MEMBERS = 256  # of a working set. A problem with no more rows gains nothing by shrinking.
_STEPS_PER_MEMBER = 400
_FULL_TO_BYTES = 8192  # of a row. A step reads two, so with longer ones a working set is quicker.
_FULL_INNER_TOLERANCE = 1e-3
_ROWS_PER_TASK = 128
_THREADS_FROM_CELLS = 12_000_000
_MIRROR_FROM_COLUMNS = 64
_CACHE_FROM_COLUMNS = 12
_KEEP_ALL_FROM_COLUMNS = 64
_MIN_MEMBERS = 16
_INNER_TOLERANCE = 0.1
_ALWAYS_FULL_TO_ROWS = 640
_FULL_TO_ROWS_PER_COLUMN = 4


class KernelValues(Protocol):
    """The kernel values among a problem's rows."""

    rows: int
    working: smo.WorkingSet
    inner_tolerance: float  # A subproblem is left when its KKT gap is this share of the whole gap,
    inner_steps: int  # or after this many steps.
    shrinking: bool

    def select(self, state: smo.DualState) -> int:
        """Select the next working set, fill its block, and give its size."""

    def update_residuals(self, state: smo.DualState) -> bool:
        """Take the members' moves off every residual. False if none moved."""

    def sums(self, rows: np.ndarray, weights: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Each target's weighted sum of its values with some rows."""

    def shrunk(self, rows: np.ndarray) -> "KernelValues":
        """The values among up to half of the rows. They borrow memory, so they last only until these are next used."""


def _add_cached(slots: np.ndarray, weights: np.ndarray, cache: np.ndarray, sums: np.ndarray) -> None:
    """Add some rows of `cache`, each times its weight, to the vector `sums`."""
    checkpoint()
    lanes, sources = LINE_BYTES // cache.itemsize, RowBatch(slots, slots, weights.reshape(-1, 1), 0)
    no_panels, lines = np.empty((0, 1, lanes), cache.dtype), min(cache.shape[1], len(sums)) // lanes
    tiles.accumulate(KernelRows(cache, False, 1), no_panels, 0, lines, sources, cache, sums[None])


def _matrix_cells(rows: int) -> int:
    return (GROUP + rows) * (rows + 2 * MOST_LANES)


def _full_cells(rows: int) -> int:
    """With room for a shrunk problem, a shrunk form of that, and so on."""
    return _matrix_cells(rows) + (_full_cells(rows // 2) if rows > _MAX_MEMBERS else 0)


def _suits_full(rows: int, itemsize: int, cells: int) -> bool:
    return rows * itemsize <= _FULL_TO_BYTES and _full_cells(rows) <= cells


def _empty_pool(cells: int, dtype: DTypeLike) -> np.ndarray:
    """Pages that nothing is stored in are never touched."""
    pool = np.empty(cells + MOST_LANES, dtype)
    return pool[-pool.ctypes.data % LINE_BYTES // pool.itemsize :]


def _working_set_of(members: np.ndarray, block: np.ndarray, rows: int) -> smo.WorkingSet:
    size, work = len(members), aligned_zeros((5, block.shape[1]), block.dtype)
    heaps = np.empty(size), np.empty_like(members)
    return smo.WorkingSet(members, np.empty(size), block, work, *heaps, np.zeros(rows, bool))


def _fill_matrix(data: KernelRows, threads: int, cached: np.ndarray) -> None:
    """The values among prepared rows, into `cached` after its first `GROUP` rows."""
    (count, width), panels = data.prepared.shape, tiles.to_panels(data.prepared)
    values, mirrors = cached[GROUP:, :count], width > _MIRROR_FROM_COLUMNS

    def fill(span: tuple[int, int]) -> None:
        (first, last), rows = span, np.arange(*span, dtype=np.int64)
        sources = RowBatch(rows, rows + GROUP, np.empty((len(rows), 0)), len(rows))
        skipped = first // panels.shape[2] if mirrors else 0
        tiles.accumulate(data, panels, skipped, len(panels), sources, cached, np.empty((0, 0)))
        if mirrors:
            values[last:, first:last] = values[first:last, last:].T

    map_tasks(fill, spans(count, _ROWS_PER_TASK), threads if count * count * width > _THREADS_FROM_CELLS else 1)


class FullMatrix:
    """Every row is in the working set, so this is plain SMO. `fill` writes a row in each slot from `GROUP` on."""

    inner_tolerance = _FULL_INNER_TOLERANCE

    def __init__(self, rows: int, pool: np.ndarray, fill: Callable[[np.ndarray], object]) -> None:
        length = tiles.row_length(rows, pool.itemsize)
        cached, self._spare = pool[: (GROUP + rows) * length].reshape(-1, length), pool[(GROUP + rows) * length :]
        cached[:, rows:] = 0
        fill(cached)
        self.rows, self.shrinking = rows, rows > _MAX_MEMBERS
        self.working = _working_set_of(np.arange(rows), cached, rows)
        self.inner_steps = rows if self.shrinking else _STEPS_PER_MEMBER * rows

    def select(self, state: smo.DualState) -> int:
        return self.rows

    def update_residuals(self, state: smo.DualState) -> bool:
        change = self.working.previous - state.multipliers[: self.rows]
        moved = change.nonzero()[0]
        _add_cached(moved + GROUP, change[moved], self.working.block, state.residuals)
        return len(moved) > 0

    def sums(self, rows: np.ndarray, weights: np.ndarray, targets: np.ndarray) -> np.ndarray:
        sums = np.zeros(self.working.block.shape[1])
        _add_cached(rows + GROUP, weights, self.working.block, sums)
        return sums[targets]

    def shrunk(self, rows: np.ndarray) -> KernelValues:
        return FullMatrix(len(rows), self._spare, partial(smo.copy_block, rows, rows + GROUP, self.working.block))


def _pool_cells(rows: int, caches: bool) -> int:
    return max(_full_cells(min(rows, _FULL_TO_BYTES // 4)), _matrix_cells(rows) * caches)


class _PartialCache:
    """The members, and the cache. A subclass computes the values."""

    inner_tolerance = _INNER_TOLERANCE

    def __init__(self, rows: int, dtype: DTypeLike, cache_bytes: int, caches: bool) -> None:
        cells = cache_bytes // np.dtype(dtype).itemsize
        size = min(_MAX_MEMBERS, max(_MIN_MEMBERS, int((cells / 2) ** 0.5)))
        self._block = aligned_zeros((GROUP + size, tiles.row_length(size, np.dtype(dtype).itemsize)), dtype)
        self._moved = tiles.uncached_sources(np.empty(size, np.int64), np.empty((size, 1)))
        wanted = min(_pool_cells(rows, caches), cells - self._block.size)
        self._pool = _empty_pool(max(wanted, GROUP * (rows + 2 * MOST_LANES)), dtype)
        self._caches, self.inner_steps = caches, _STEPS_PER_MEMBER * size
        self._begin(rows)

    def _begin(self, rows: int) -> None:
        self.rows, self._count = rows, 0
        self.working = _working_set_of(np.empty_like(self._moved.rows), self._block, rows)
        self._empty_cache()

    def _empty_cache(self) -> None:
        length = tiles.row_length(self.rows, self._pool.itemsize)
        slots = min(len(self._pool) // length, GROUP + self.rows * self._caches)
        free_slots = np.arange(slots, GROUP - 1, -1, dtype=np.int64)
        free_slots[0] = slots - GROUP
        self._cached, self._fits_all = self._pool[: slots * length].reshape(slots, length), slots == GROUP + self.rows
        self._cache = smo.RowCache(np.zeros(self.rows, np.int64), free_slots)

    def _select(self, state: smo.DualState) -> np.ndarray:
        self._count = smo.select_working_set(state, self.working, self._count, len(self.working.members) // 2)
        return self.working.members[: self._count]

    def _collect_changes(self, state: smo.DualState, keeps_all: bool) -> RowBatch:
        uncached, moved = smo.collect_changes(state, self.working, self._count, self._cache, keeps_all, self._moved)
        rows, slots, weights, _ = self._moved
        return RowBatch(rows[:moved], slots[:moved], weights[:moved], uncached)


class TiledCache(_PartialCache):
    """Of prepared rows, whose values cost little more to compute than to read."""

    def __init__(self, data: KernelRows, cache_bytes: int, threads: int) -> None:
        prepared = data.prepared
        super().__init__(len(prepared), prepared.dtype, cache_bytes, prepared.shape[1] > _CACHE_FROM_COLUMNS)
        self._threads, size = threads, len(self._moved.rows)
        self._member_panels = tiles.to_panels(prepared, np.zeros(size, np.int64))
        self._block_slots, self._no_weights = np.arange(GROUP, GROUP + size, dtype=np.int64), np.empty((size, 0))
        self._take(data)

    def _take(self, data: KernelRows) -> None:
        self._data, self._panels = data, tiles.to_panels(data.prepared)
        # With many columns, a value is too costly to compute twice: members get whole rows, and nothing shrinks.
        self._keeps_all = data.prepared.shape[1] > _KEEP_ALL_FROM_COLUMNS and self._fits_all
        self.shrinking = self.rows > len(self._block_slots) and not self._keeps_all

    def _store(self, panels: np.ndarray, rows: np.ndarray, slots: np.ndarray, cached: np.ndarray) -> None:
        sources = RowBatch(rows, slots, self._no_weights, len(rows))
        tiles.add_sums(self._data, panels, sources, cached, self._no_weights[:0], self._threads)

    def select(self, state: smo.DualState) -> int:
        members = self._select(state)
        if self._keeps_all:
            uncached = smo.reserve_slots(members, self._cache, self._moved)
            self._store(self._panels, self._moved.rows[:uncached], self._moved.slots, self._cached)
            smo.copy_block(members, self._cache.slots[members], self._cached, self._block)
        else:
            tiles.fill_panels(self._data.prepared, members, self._member_panels)
            panels = self._member_panels[: -(-len(members) // self._panels.shape[2])]
            self._store(panels, members, self._block_slots, self._block)
        return len(members)

    def update_residuals(self, state: smo.DualState) -> bool:
        moved, residuals = self._collect_changes(state, self._keeps_all), state.residuals[None]
        tiles.add_sums(self._data, self._panels, moved, self._cached, residuals, self._threads)
        return len(moved.rows) > 0

    def sums(self, rows: np.ndarray, weights: np.ndarray, targets: np.ndarray) -> np.ndarray:
        panels, sources = tiles.to_panels(self._data.prepared, targets), tiles.uncached_sources(rows, weights[:, None])
        return tiles.weighted_sums(self._data, panels, sources, self._threads)[0, : len(targets)]

    def shrunk(self, rows: np.ndarray) -> KernelValues:
        self._empty_cache()
        data = self._data._replace(prepared=self._data.prepared[rows])
        if _suits_full(len(rows), self._pool.itemsize, len(self._pool)):
            return FullMatrix(len(rows), self._pool, partial(_fill_matrix, data, self._threads))
        shrunk = copy(self)
        shrunk._begin(len(rows))
        shrunk._take(data)
        return shrunk


class PairwiseCache(_PartialCache):
    """Of the `chosen` rows of a table, from a kernel that gives blocks of values."""

    shrinking = False

    def __init__(
        self, kernel: PairwiseKernel, X: MatrixLike, chosen: np.ndarray, cache_bytes: int, threads: int
    ) -> None:
        super().__init__(len(chosen), np.float64, cache_bytes, True)
        self._kernel, self._X, self._chosen, self._threads = kernel, X, chosen, threads
        self._with_all = kernel.values_with(kernel.vectors(X, chosen))

    @one_blas_thread()
    def select(self, state: smo.DualState) -> int:
        members = self._chosen[self._select(state)]
        values = self._kernel.values_with(self._kernel.vectors(self._X, members))(self._X[members])
        self._block[GROUP : GROUP + len(members), : len(members)] = values.T
        return len(members)

    @one_blas_thread()
    def _compute(self, rows: np.ndarray, weights: np.ndarray, slots: np.ndarray) -> np.ndarray:
        """Every row's weighted sum of its values with these rows, which are kept where they have a slot."""

        def compute(span: tuple[int, int]) -> np.ndarray:
            part = slice(*span)
            values = self._with_all(self._X[self._chosen[rows[part]]])
            for index in np.flatnonzero(slots[part]):
                self._cached[slots[part][index], : self.rows] = values[:, index]
            return values @ weights[part]

        sums, tasks = np.zeros(self.rows), spans(len(rows), LANES)
        for first, last in spans(len(tasks), _MAX_MEMBERS // LANES):
            sums = sum(map_tasks(compute, tasks[first:last], self._threads), sums)
        return sums

    def update_residuals(self, state: smo.DualState) -> bool:
        rows, slots, weights, uncached = self._collect_changes(state, self._fits_all)
        state.residuals[: self.rows] += self._compute(rows[:uncached], weights[:uncached, 0], slots[:uncached])
        self._cached[slots[:uncached], self.rows :] = 0
        _add_cached(slots[uncached:], weights[uncached:, 0], self._cached, state.residuals)
        return len(rows) > 0

    def sums(self, rows: np.ndarray, weights: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return self._compute(rows, weights, np.zeros_like(rows))[targets]

    def shrunk(self, rows: np.ndarray) -> KernelValues:
        raise NotImplementedError


def bytes_wanted(kernel: AnyKernel, rows: int, columns: int) -> int:
    """The most that a problem can use for kernel values."""
    caches = isinstance(kernel, PairwiseKernel) or columns >= _CACHE_FROM_COLUMNS
    return 8 * (_matrix_cells(_MAX_MEMBERS) + _pool_cells(rows, caches))


def of_prepared(data: KernelRows, cache_bytes: int, threads: int, is_shared: bool) -> KernelValues:
    prepared, (rows, width) = data.prepared, data.prepared.shape
    # A lone problem may need few of its rows, unless it is small or has columns enough to make most rows count.
    is_worthwhile = is_shared or rows <= max(_ALWAYS_FULL_TO_ROWS, _FULL_TO_ROWS_PER_COLUMN * width)
    if is_worthwhile and _suits_full(rows, prepared.itemsize, cache_bytes // prepared.itemsize):
        pool = _empty_pool(_full_cells(rows), prepared.dtype)
        return FullMatrix(rows, pool, partial(_fill_matrix, data, threads))
    return TiledCache(data, cache_bytes, threads)


@one_blas_thread()
def of_pairwise(
    kernel: PairwiseKernel, X: MatrixLike, chosen: np.ndarray, cache_bytes: int, threads: int
) -> KernelValues:
    rows = len(chosen)
    if not _suits_full(rows, 8, cache_bytes // 8):
        return PairwiseCache(kernel, X, chosen, cache_bytes, threads)
    with_all = kernel.values_with(kernel.vectors(X, chosen))

    def fill(cached: np.ndarray) -> None:
        def fill_span(span: tuple[int, int]) -> None:
            cached[GROUP:][slice(*span), :rows] = with_all(X[chosen[slice(*span)]]).T

        map_tasks(fill_span, spans(rows, 4 * LANES), threads)

    return FullMatrix(rows, _empty_pool(_full_cells(rows), np.float64), fill)
