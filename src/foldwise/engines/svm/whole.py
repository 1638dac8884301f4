"""A small problem's whole matrix of kernel values. Every row is a member, so a round is plain SMO."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from foldwise.engines.svm import smo
from foldwise.engines.svm.rounds import Values
from foldwise.models.svm import tiles
from foldwise.models.svm.similarity import Form
from foldwise.models.svm.tiles import GROUP, MOST_LANES, Sources
from foldwise.runtime.kernels import aligned_zeros
from foldwise.runtime.threads import map_tasks, spans

MEMBERS = 256  # of a working set. A problem with no more rows gains nothing by shrinking.
STEPS_PER_MEMBER = 400
WHOLE_TO_BYTES = 8192  # of a row. A step reads two, so with longer ones a working set is quicker.
_WHOLE_ROUND_GAP = 1e-3
_ROWS_PER_TASK = 128
_THREADS_FROM_CELLS = 12_000_000
_MIRROR_FROM_COLUMNS = 64


def matrix_cells(rows: int) -> int:
    return (GROUP + rows) * (rows + 2 * MOST_LANES)


def whole_cells(rows: int) -> int:
    """With room for a part, a part of that, and so on."""
    return matrix_cells(rows) + (whole_cells(rows // 2) if rows > MEMBERS else 0)


def suits_whole(rows: int, itemsize: int, cells: int) -> bool:
    return rows * itemsize <= WHOLE_TO_BYTES and whole_cells(rows) <= cells


def empty_pool(cells: int, dtype: Any) -> np.ndarray:
    """Pages that nothing is stored in are never touched."""
    pool = np.empty(cells + MOST_LANES, dtype)
    return pool[-pool.ctypes.data % tiles.LINE_BYTES // pool.itemsize :]


def bench_of(members: np.ndarray, block: np.ndarray, rows: int) -> smo.Bench:
    size, work = len(members), aligned_zeros((5, block.shape[1]), block.dtype)
    return smo.Bench(members, np.empty(size), block, work, np.empty(size), np.empty_like(members), np.zeros(rows, bool))


def fill_square(form: Form, prepared: np.ndarray, threads: int, memory: np.ndarray) -> None:
    """The values among prepared rows, into `memory` after its first `GROUP` rows."""
    (count, words), panels = prepared.shape, tiles.to_panels(prepared)
    values, mirrors = memory[GROUP:, :count], words > _MIRROR_FROM_COLUMNS

    def fill(span: tuple[int, int]) -> None:
        (first, last), rows = span, np.arange(*span, dtype=np.int64)
        sources = Sources(rows, rows + GROUP, np.empty((len(rows), 0)), len(rows))
        skipped = first // panels.shape[2] if mirrors else 0
        tiles.accumulate(form, panels, skipped, len(panels), prepared, sources, memory, np.empty((0, 0)))
        if mirrors:
            values[last:, first:last] = values[first:last, last:].T

    map_tasks(fill, spans(count, _ROWS_PER_TASK), threads if count * prepared.size > _THREADS_FROM_CELLS else 1)


class Whole:
    """`fill(memory)` writes the matrix, a row in each slot after the first `GROUP`."""

    round_gap = _WHOLE_ROUND_GAP

    def __init__(self, rows: int, pool: np.ndarray, fill: Callable[[np.ndarray], object]) -> None:
        length = tiles.row_length(rows, pool.itemsize)
        memory, self._spare = pool[: (GROUP + rows) * length].reshape(-1, length), pool[(GROUP + rows) * length :]
        memory[:, rows:] = 0
        fill(memory)
        self.rows, self.bench, self.shrinks = rows, bench_of(np.arange(rows), memory, rows), rows > MEMBERS
        self.round_steps = rows if self.shrinks else STEPS_PER_MEMBER * rows

    def gather(self, state: smo.State) -> int:
        return self.rows

    def spread(self, state: smo.State) -> bool:
        change = self.bench.before - state.multipliers[: self.rows]
        moved = change.nonzero()[0]
        tiles.add_stored(moved + GROUP, change[moved], self.bench.block, state.residuals)
        return len(moved) > 0

    def sums(self, rows: np.ndarray, weights: np.ndarray, targets: np.ndarray) -> np.ndarray:
        sums = np.zeros(self.bench.block.shape[1])
        tiles.add_stored(rows + GROUP, weights, self.bench.block, sums)
        return sums[targets]

    def part(self, rows: np.ndarray) -> Values:
        return Whole(len(rows), self._spare, partial(smo.copy_block, rows, rows + GROUP, self.bench.block))
