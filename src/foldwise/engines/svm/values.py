"""The choice of how to hold a problem's kernel values. Each way keeps them in a *pool*, within the cache's size."""

from functools import partial
from typing import Any

import numpy as np

from foldwise.engines.svm.pairwise import Pairwise
from foldwise.engines.svm.rounds import Values
from foldwise.engines.svm.whole import MEMBERS, Whole, empty_pool, fill_square, matrix_cells, suits_whole, whole_cells
from foldwise.engines.svm.working_sets import CACHE_FROM_COLUMNS, Fetched, Tiled, pool_cells
from foldwise.models.svm.similarity import Form, KernelFunction
from foldwise.models.svm.tiles import GROUP
from foldwise.runtime.blas import one_blas_thread
from foldwise.runtime.sparse_products import LANES
from foldwise.runtime.threads import map_tasks, spans

_ALWAYS_WHOLE_TO_ROWS = 640
_WHOLE_TO_ROWS_PER_COLUMN = 4


def bytes_wanted(kernel: KernelFunction | Pairwise, rows: int, columns: int) -> int:
    """The most that a problem can use for kernel values."""
    caches = isinstance(kernel, Pairwise) or columns >= CACHE_FROM_COLUMNS
    return 8 * (matrix_cells(MEMBERS) + pool_cells(rows, caches))


def of_prepared(form: Form, prepared: np.ndarray, cache_bytes: int, threads: int, is_shared: bool) -> Values:
    rows, words = prepared.shape
    # A lone problem may need few of its rows, unless it is small or has columns enough to make most rows count.
    is_repaid = is_shared or rows <= max(_ALWAYS_WHOLE_TO_ROWS, _WHOLE_TO_ROWS_PER_COLUMN * words)
    if is_repaid and suits_whole(rows, prepared.itemsize, cache_bytes // prepared.itemsize):
        pool = empty_pool(whole_cells(rows), prepared.dtype)
        return Whole(rows, pool, partial(fill_square, form, prepared, threads))
    return Tiled(form, prepared, cache_bytes, threads)


@one_blas_thread()
def of_pairwise(kernel: Pairwise, table: Any, chosen: np.ndarray, cache_bytes: int, threads: int) -> Values:
    rows = len(chosen)
    if not suits_whole(rows, 8, cache_bytes // 8):
        return Fetched(kernel, table, chosen, cache_bytes, threads)
    with_all = kernel.against(kernel.vectors(table, chosen))

    def fill(memory: np.ndarray) -> None:
        def fill_span(span: tuple[int, int]) -> None:
            memory[GROUP:][slice(*span), :rows] = with_all(table[chosen[slice(*span)]]).T

        map_tasks(fill_span, spans(rows, 4 * LANES), threads)

    return Whole(rows, empty_pool(whole_cells(rows), np.float64), fill)
