"""A large problem's kernel values: those among its members, and a cache of the rows that tend to move again."""

from copy import copy
from functools import partial
from typing import Any

import numpy as np

from foldwise.engines.svm import smo
from foldwise.engines.svm.pairwise import Pairwise
from foldwise.engines.svm.rounds import Values
from foldwise.engines.svm.whole import (
    MEMBERS,
    STEPS_PER_MEMBER,
    WHOLE_TO_BYTES,
    Whole,
    bench_of,
    empty_pool,
    fill_square,
    matrix_cells,
    suits_whole,
    whole_cells,
)
from foldwise.models.svm import tiles
from foldwise.models.svm.similarity import Form
from foldwise.models.svm.tiles import GROUP, MOST_LANES, Sources
from foldwise.runtime.blas import one_blas_thread
from foldwise.runtime.kernels import aligned_zeros
from foldwise.runtime.sparse_products import LANES
from foldwise.runtime.threads import map_tasks, spans

CACHE_FROM_COLUMNS = 12
_KEEP_ALL_FROM_COLUMNS = 64
_MIN_MEMBERS = 16
_ROUND_GAP = 0.1


def pool_cells(rows: int, caches: bool) -> int:
    return max(whole_cells(min(rows, WHOLE_TO_BYTES // 4)), matrix_cells(rows) * caches)


class _WorkingSet:
    """The members, and the cache. A subclass computes the values."""

    round_gap = _ROUND_GAP

    def __init__(self, rows: int, dtype: Any, cache_bytes: int, caches: bool) -> None:
        cells = cache_bytes // np.dtype(dtype).itemsize
        size = min(MEMBERS, max(_MIN_MEMBERS, int((cells / 2) ** 0.5)))
        self._block = aligned_zeros((GROUP + size, tiles.row_length(size, np.dtype(dtype).itemsize)), dtype)
        self._moved = tiles.unstored(np.empty(size, np.int64), np.empty((size, 1)))
        wanted = min(pool_cells(rows, caches), cells - self._block.size)
        self._pool = empty_pool(max(wanted, GROUP * (rows + 2 * MOST_LANES)), dtype)
        self._caches, self.round_steps = caches, STEPS_PER_MEMBER * size
        self._begin(rows)

    def _begin(self, rows: int) -> None:
        self.rows, self._count = rows, 0
        self.bench = bench_of(np.empty_like(self._moved.rows), self._block, rows)
        self._empty_cache()

    def _empty_cache(self) -> None:
        length = tiles.row_length(self.rows, self._pool.itemsize)
        slots = min(len(self._pool) // length, GROUP + self.rows * self._caches)
        vacant = np.arange(slots, GROUP - 1, -1, dtype=np.int64)
        vacant[0] = slots - GROUP
        self._memory = self._pool[: slots * length].reshape(slots, length)
        self._cache, self._fits_all = smo.Cache(np.zeros(self.rows, np.int64), vacant), slots == GROUP + self.rows

    def _choose(self, state: smo.State) -> np.ndarray:
        self._count = smo.choose(state, self.bench, self._count, len(self.bench.members) // 2)
        return self.bench.members[: self._count]

    def _book(self, state: smo.State, keeps_all: bool) -> Sources:
        fresh, moved = smo.book(state, self.bench, self._count, self._cache, keeps_all, self._moved)
        rows, slots, weights, _ = self._moved
        return Sources(rows[:moved], slots[:moved], weights[:moved], fresh)


class Tiled(_WorkingSet):
    """Of prepared rows, whose values cost little more to compute than to read."""

    def __init__(self, form: Form, prepared: np.ndarray, cache_bytes: int, threads: int) -> None:
        super().__init__(len(prepared), prepared.dtype, cache_bytes, prepared.shape[1] > CACHE_FROM_COLUMNS)
        self._form, self._threads, size = form, threads, len(self._moved.rows)
        self._member_panels = tiles.to_panels(prepared, np.zeros(size, np.int64))
        self._block_slots, self._no_weights = np.arange(GROUP, GROUP + size, dtype=np.int64), np.empty((size, 0))
        self._take(prepared)

    def _take(self, prepared: np.ndarray) -> None:
        self._prepared, self._panels = prepared, tiles.to_panels(prepared)
        # With many columns, a value is too costly to compute twice: members get whole rows, and no part empties them.
        self._keeps_all = prepared.shape[1] > _KEEP_ALL_FROM_COLUMNS and self._fits_all
        self.shrinks = self.rows > len(self._block_slots) and not self._keeps_all

    def _store(self, panels: np.ndarray, rows: np.ndarray, slots: np.ndarray, memory: np.ndarray) -> None:
        sources = Sources(rows, slots, self._no_weights, len(rows))
        tiles.add_sums(self._form, panels, self._prepared, sources, memory, self._no_weights[:0], self._threads)

    def gather(self, state: smo.State) -> int:
        members = self._choose(state)
        if self._keeps_all:
            fresh = smo.reserve(members, self._cache, self._moved)
            self._store(self._panels, self._moved.rows[:fresh], self._moved.slots, self._memory)
            smo.copy_block(members, self._cache.slots[members], self._memory, self._block)
        else:
            tiles.fill_panels(self._prepared, members, self._member_panels)
            panels = self._member_panels[: -(-len(members) // self._panels.shape[2])]
            self._store(panels, members, self._block_slots, self._block)
        return len(members)

    def spread(self, state: smo.State) -> bool:
        moved, residuals = self._book(state, self._keeps_all), state.residuals[None]
        tiles.add_sums(self._form, self._panels, self._prepared, moved, self._memory, residuals, self._threads)
        return len(moved.rows) > 0

    def sums(self, rows: np.ndarray, weights: np.ndarray, targets: np.ndarray) -> np.ndarray:
        panels, sources = tiles.to_panels(self._prepared, targets), tiles.unstored(rows, weights[:, None])
        return tiles.weighted_sums(self._form, panels, self._prepared, sources, self._threads)[0, : len(targets)]

    def part(self, rows: np.ndarray) -> Values:
        self._empty_cache()
        prepared = self._prepared[rows]
        if suits_whole(len(rows), prepared.itemsize, len(self._pool)):
            return Whole(len(rows), self._pool, partial(fill_square, self._form, prepared, self._threads))
        part = copy(self)
        part._begin(len(rows))
        part._take(prepared)
        return part


class Fetched(_WorkingSet):
    """Of the `chosen` rows of a table, from a kernel that gives blocks of values."""

    shrinks = False

    def __init__(self, kernel: Pairwise, table: Any, chosen: np.ndarray, cache_bytes: int, threads: int) -> None:
        super().__init__(len(chosen), np.float64, cache_bytes, True)
        self._kernel, self._table, self._chosen, self._threads = kernel, table, chosen, threads
        self._with_all = kernel.against(kernel.vectors(table, chosen))

    @one_blas_thread()
    def gather(self, state: smo.State) -> int:
        members = self._chosen[self._choose(state)]
        values = self._kernel.against(self._kernel.vectors(self._table, members))(self._table[members])
        self._block[GROUP : GROUP + len(members), : len(members)] = values.T
        return len(members)

    @one_blas_thread()
    def _fetch(self, rows: np.ndarray, weights: np.ndarray, slots: np.ndarray) -> np.ndarray:
        """Every row's weighted sum of its values with these rows, which are kept where they have a slot."""

        def fetch(span: tuple[int, int]) -> np.ndarray:
            part = slice(*span)
            values = self._with_all(self._table[self._chosen[rows[part]]])
            for place in np.flatnonzero(slots[part]):
                self._memory[slots[part][place], : self.rows] = values[:, place]
            return values @ weights[part]

        sums, tasks = np.zeros(self.rows), spans(len(rows), LANES)
        for first, last in spans(len(tasks), MEMBERS // LANES):
            sums = sum(map_tasks(fetch, tasks[first:last], self._threads), sums)
        return sums

    def spread(self, state: smo.State) -> bool:
        rows, slots, weights, fresh = self._book(state, self._fits_all)
        state.residuals[: self.rows] += self._fetch(rows[:fresh], weights[:fresh, 0], slots[:fresh])
        self._memory[slots[:fresh], self.rows :] = 0
        tiles.add_stored(slots[fresh:], weights[fresh:, 0], self._memory, state.residuals)
        return len(rows) > 0

    def sums(self, rows: np.ndarray, weights: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return self._fetch(rows, weights, np.zeros_like(rows))[targets]

    def part(self, rows: np.ndarray) -> Values:
        raise NotImplementedError
