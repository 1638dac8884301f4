"""The neighbour index, which picks a k-d tree, an IVF or brute force by speed alone: all give the same bits."""

from collections.abc import Callable, Iterator
from dataclasses import field, fields
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from foldwise.annotations import MatrixLike
from foldwise.errors import InputError
from foldwise.models.neighbors import ivf, kd_tree
from foldwise.models.neighbors.brute_force import BruteForce
from foldwise.models.neighbors.distance import unit_rows
from foldwise.models.neighbors.quantizer import MAX_COLUMNS
from foldwise.runtime.kernels import as_input
from foldwise.runtime.threads import spans
from foldwise.store.checks import require, require_array
from foldwise.store.records import record

_TREE_TO_COLUMNS = 4
# Among many columns a tree is no help for what the IVF leaves uncertain, and with very many it leaves nearly all so.
_BRUTE_FROM_COLUMNS, _ONLY_BRUTE_FROM_COLUMNS = 128, 2048
_CELLS_PER_BATCH = 4_000_000
_GROWTH = 4
_OVERFLOW = 1e300


def _read_only(rows: MatrixLike, dtype: DTypeLike | None = None) -> MatrixLike:
    return as_input(rows, dtype) if isinstance(rows, np.ndarray) else rows


class NeighborBatch(NamedTuple):
    """Some queries' neighbours, nearest first."""

    queries: np.ndarray  # (queries,) their numbers
    distances: np.ndarray  # (queries, neighbours)
    rows: np.ndarray


@record("neighbor_clusters", eq=False)
class Clusters:
    """The coarse quantizer of an approximate index: a query searches only its `probes` nearest clusters (nprobe)."""

    centres: np.ndarray  # (clusters, columns) float64
    labels: np.ndarray  # (rows,) uint16: each row's cluster
    probes: int
    recall: float  # as measured on a sample of the rows

    def __post_init__(self) -> None:
        require_array(self, "centres", np.float64, None, None)
        require_array(self, "labels", np.uint16, None, below=len(self.centres))
        require(self, "probes", 0 < self.probes <= len(self.centres))


@record("neighbor_index", eq=False)
class NeighborIndex:
    """Of rows at the same distance, the earlier is the nearer. Search structures are built on first use."""

    rows: np.ndarray  # (rows, columns) float32 or float64, finite
    power: float = 2.0  # of the Minkowski distance
    is_cosine: bool = False
    clusters: Clusters | None = None
    _built: dict[str, Any] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        require_array(self, "rows", (np.float32, np.float64), None, None)
        require(self, "rows", self.rows.size > 0 and len(self.rows) < 2**30)
        require(self, "power", self.power == 2 if self.is_cosine else self.power > 0)
        if self.clusters is not None:
            shape = len(self.clusters.labels), self.clusters.centres.shape[1]
            require(self, "clusters", self.can_quantize and shape == self.points.shape)

    def __getstate__(self) -> dict[str, object]:
        return {one.name: getattr(self, one.name) if one.init else {} for one in fields(self)}

    def _once[Built](self, name: str, make: Callable[[], Built]) -> Built:
        if name not in self._built:
            self._built[name] = make()
        return self._built[name]

    @property
    def can_quantize(self) -> bool:
        return self.power in (1, 2) and _TREE_TO_COLUMNS < self.rows.shape[1] < MAX_COLUMNS

    _unit_rows = staticmethod(unit_rows)

    @staticmethod
    def _is_zero(rows: np.ndarray) -> np.ndarray:
        return np.asarray(~rows.any(axis=1))

    def _make_points(self) -> np.ndarray:
        return self._unit_rows(self.rows, bool(self._is_zero(self.rows).any())) if self.is_cosine else self.rows

    @property
    def points(self) -> np.ndarray:
        """The rows, in the space where the Minkowski distance is taken."""
        return self._once("points", lambda: _read_only(self._make_points()))

    def search(self, queries: np.ndarray, count: int, threads: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """The distances and rows of each query's `count` nearest, nearest first."""
        if queries.ndim != 2 or queries.shape[1] != self.rows.shape[1] or not 0 < count <= self.rows.shape[0]:
            raise ValueError(f"Cannot find {count} of {self.rows.shape} rows for queries of shape {queries.shape}.")
        parts, size = [], queries.shape[0]
        for first, last in spans(size, _CELLS_PER_BATCH * size // max(queries.size, 1) + 1):
            batch = queries[first:last]
            points = self._unit_rows(batch, self.points.shape[1] > batch.shape[1]) if self.is_cosine else batch
            reduced, rows = self._nearest(_read_only(points, np.float64), int(count), threads)
            if not reduced[:, -1].max() < _OVERFLOW:
                raise InputError("The distances between rows are too large to compute. Scale the columns down.")
            if self.is_cosine:
                is_zero = self._is_zero(batch)
                reduced[is_zero], rows[is_zero] = 2, np.arange(count)
                reduced /= 2
            elif self.power != np.inf:
                reduced **= 1 / self.power
            parts.append((reduced, rows))
        if len(parts) == 1:
            return parts[0]
        parts.append((np.empty((0, count)), np.empty((0, count), np.int64)))
        return np.concatenate([part[0] for part in parts]), np.concatenate([part[1] for part in parts])

    def search_until(
        self, queries: np.ndarray, count: int, suffices: Callable[[np.ndarray], np.ndarray], threads: int
    ) -> Iterator[NeighborBatch]:
        """Every query once, with at least `count` neighbours, and more until its distances suffice or rows run out."""
        size, most = queries.shape[0], self.rows.shape[0]
        pending = [(np.arange(size), count)]
        while pending:
            waiting, count = pending.pop()
            count = min(count, most)
            for span in spans(len(waiting), _CELLS_PER_BATCH // count + 1):
                subset = waiting[slice(*span)]
                distances, rows = self.search(queries if len(subset) == size else queries[subset], count, threads)
                is_done = suffices(distances) | (count == most)
                if is_done.all():
                    yield NeighborBatch(subset, distances, rows)
                else:
                    yield NeighborBatch(subset[is_done], distances[is_done], rows[is_done])
                    pending.append((subset[~is_done], count * _GROWTH))

    def _nearest(self, queries: np.ndarray, count: int, threads: int) -> tuple[np.ndarray, np.ndarray]:
        clusters, power, probed = self.clusters, float(self.power), None
        is_too_wide = power == 2 and self.rows.shape[1] >= _ONLY_BRUTE_FROM_COLUMNS and clusters is None
        if not self.can_quantize or count > ivf.MAX_NEIGHBORS or is_too_wide:
            return self._unquantized_nearest(queries, count, threads)
        if clusters is not None:
            centres = self._once("centres", lambda: NeighborIndex(clusters.centres, power))
            probed = centres.search(queries, clusters.probes, threads)[1]
        labels, size = (None, 1) if clusters is None else (clusters.labels, len(clusters.centres))
        lists = self._once("lists", lambda: ivf.build_lists(self.points, power, labels, size, threads))
        reduced, rows, certain = ivf.search(lists, self.points, queries, count, probed, threads)
        if not certain.all():
            reduced[~certain], rows[~certain] = self._unquantized_nearest(as_input(queries[~certain]), count, threads)
        return reduced, rows

    def _unquantized_nearest(self, queries: np.ndarray, count: int, threads: int) -> tuple[np.ndarray, np.ndarray]:
        points, power = self.points, float(self.power)
        if power != 2 or points.shape[1] < _BRUTE_FROM_COLUMNS:
            built = self._once("tree", lambda: kd_tree.build(points, threads))
            return kd_tree.search(built, power, queries, count, threads)[:2]
        return self._brute_force(queries, count, threads)

    def _brute_force(self, queries: MatrixLike, count: int, threads: int) -> tuple[np.ndarray, np.ndarray]:
        searcher = self._once("brute force", lambda: BruteForce(self.points, float(self.power)))
        return searcher.search(queries, count, threads)
