"""Indexes that serve the estimators and are never saved: of sparse rows, by haversine distance, and by any function."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from foldwise.annotations import MatrixLike, SparseMatrix
from foldwise.models.neighbors.index import NeighborIndex
from foldwise.runtime.sparse_products import row_sums
from foldwise.runtime.threads import checkpoint, spans

_DISTANCES_PER_BATCH = 2_000_000


class SparseIndex(NeighborIndex):
    """The power is 1 or 2. Rows and queries are sound float64 CSR, with each row's columns in order."""

    def __post_init__(self) -> None:
        pass

    @staticmethod
    def _is_zero(rows: SparseMatrix) -> np.ndarray:
        return row_sums(rows.indptr, np.abs(rows.data)) == 0

    @staticmethod
    def _unit_rows(rows: SparseMatrix, spare_column: bool) -> SparseMatrix:
        from scipy import sparse

        sizes, largest = np.diff(rows.indptr), abs(rows).max(axis=1).toarray().ravel()
        values = rows.data / np.where(largest > 0, largest, 1).repeat(sizes)
        values /= np.maximum(np.sqrt(row_sums(rows.indptr, values**2)), 1).repeat(sizes)
        unit = sparse.csr_array((values, rows.indices, rows.indptr), shape=rows.shape)
        return sparse.hstack([unit, sparse.csr_array(largest[:, None] == 0)], "csr") if spare_column else unit

    _nearest = NeighborIndex._brute_force


class HaversineIndex(NeighborIndex):
    """Rows are a latitude and a longitude, in radians. The shortest arc has the shortest chord."""

    def search(self, queries: np.ndarray, count: int, threads: int = 1) -> tuple[np.ndarray, np.ndarray]:
        index = self._once("sphere", lambda: NeighborIndex(_on_sphere(self.rows)))
        chords, rows = index.search(_on_sphere(queries), count, threads)
        return 2 * np.arcsin(np.minimum(chords / 2, 1)), rows


def _on_sphere(points: np.ndarray) -> np.ndarray:
    latitude, longitude = points.T.astype(np.float64)
    radius = np.cos(latitude)
    return np.column_stack([radius * np.cos(longitude), radius * np.sin(longitude), np.sin(latitude)])


@dataclass(frozen=True, eq=False, kw_only=True)
class PairwiseIndex(NeighborIndex):
    """Every distance comes from `measure(queries, rows)`, on the caller's thread."""

    measure: Callable[[MatrixLike, MatrixLike], np.ndarray]

    def __post_init__(self) -> None:
        pass

    def search(self, queries: MatrixLike, count: int, threads: int = 1) -> tuple[np.ndarray, np.ndarray]:
        distances, rows = np.empty((queries.shape[0], count)), np.empty((queries.shape[0], count), np.int64)
        for first, last in spans(len(rows), _DISTANCES_PER_BATCH // self.rows.shape[0] + 1):
            checkpoint()
            measured = self.measure(queries[first:last], self.rows)
            query, near = np.nonzero(measured <= np.partition(measured, count - 1)[:, count - 1, None])
            # The sort is stable, so of rows at the same distance the earlier stays first.
            order = np.lexsort((measured[query, near], query))
            rows[first:last] = near[order[np.searchsorted(query, np.arange(last - first))[:, None] + np.arange(count)]]
            distances[first:last] = np.take_along_axis(measured, rows[first:last], axis=1)
        return distances, rows
