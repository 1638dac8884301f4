"""Fit neighbour indexes. `fit_many` is the engine's entry.

Candidates that differ only in how neighbours vote share an index, and `vote` then serves them all from one search.
k-means has two uses: the coarse quantizer of an approximate (IVF) index, and prototypes in place of the rows.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from foldwise.annotations import MatrixLike
from foldwise.engines.neighbors.indexes import HaversineIndex, PairwiseIndex, SparseIndex
from foldwise.models.neighbors.index import Clusters, NeighborIndex

_LLOYD_ITERATIONS = 5
_SAMPLED_PER_CENTRE = 32
_EXACT_TO_ROWS = 10_000
_CLUSTERS_PER_ROOT_ROW = 0.5
_RECALL_QUERIES = 400
_STANDARD_ERRORS = 2  # by which the measured recall must clear the one asked for
_EVEN_SHARE = 0.5  # of the prototypes, which the classes share equally before their sizes count


class IndexSettings(NamedTuple):
    metric: Literal["minkowski", "cosine", "haversine"] | Callable[[MatrixLike, MatrixLike], np.ndarray]
    power: float = 2.0
    recall: float = 1.0
    prototypes: int | None = None
    neighbors: int = 1  # at which recall is measured, and the fewest prototypes of a class
    seed: int = 0  # of k-means


def build_index(X: MatrixLike, settings: IndexSettings) -> NeighborIndex:
    """An exact index, which keeps X itself."""
    if callable(settings.metric):
        return PairwiseIndex(X, measure=settings.metric)
    if settings.metric == "haversine":
        return HaversineIndex(X)
    return (NeighborIndex if isinstance(X, np.ndarray) else SparseIndex)(X, settings.power, settings.metric == "cosine")


def fit_many(
    X: MatrixLike, y: np.ndarray, classes: int, settings: Sequence[IndexSettings], threads: int
) -> list[tuple[NeighborIndex, np.ndarray]]:
    """For each of `settings`, an index and its rows' targets: class codes, or values if `classes` is 0."""
    fits = {}
    for one in set(settings):
        index, targets = build_index(X, one), y
        if one.prototypes is not None:
            index, targets = prototypes(index, y, classes, one.prototypes, one.neighbors, one.seed, threads)
        if one.recall < 1:
            index = approximate(index, one.neighbors, one.recall, one.seed, threads)
        fits[one] = index, targets
    return [fits[one] for one in settings]


def _assign(centres: np.ndarray, rows: np.ndarray, power: float, threads: int) -> np.ndarray:
    return NeighborIndex(centres, power).search(rows, 1, threads)[1][:, 0]


def _means(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The mean of each cluster that has a row."""
    from scipy import sparse

    sizes = np.bincount(labels)
    shares = sparse.csc_array((1 / sizes[labels], labels, np.arange(len(labels) + 1)))
    return (shares @ values)[sizes > 0]


def k_means(rows: np.ndarray, count: int, power: float, seed: int, threads: int) -> np.ndarray:
    """Up to `count` centres, by a few of Lloyd's iterations on a sample."""
    size = min(len(rows), count * _SAMPLED_PER_CENTRE)
    sample = rows[np.random.default_rng(seed).choice(len(rows), size, replace=False)].astype(np.float64)
    centres = sample[:count]
    for _ in range(_LLOYD_ITERATIONS):
        centres = _means(sample, _assign(centres, sample, power, threads))
    return centres


def approximate(index: NeighborIndex, count: int, recall: float, seed: int, threads: int) -> NeighborIndex:
    """An index that finds this share of the `count` nearest; the same one where exact search is as fast."""
    points, power = index.points, index.power
    if not index.can_quantize or len(points) <= max(_EXACT_TO_ROWS, count):
        return index
    centres = k_means(points, int(_CLUSTERS_PER_ROOT_ROW * len(points) ** 0.5), power, seed, threads)
    labels = _assign(centres, points, power, threads).astype(np.uint16)
    exhaustive = replace(index, clusters=Clusters(centres, labels, len(centres), 1.0))

    # A true neighbour is found just when its cluster is probed, so one exact search gives the recall of every setting.
    queries = np.random.default_rng([seed, 1]).choice(len(points), _RECALL_QUERIES, replace=False)
    neighbors = exhaustive.search(index.rows[queries], count + 1, threads)[1][:, 1:]
    ranks = np.argsort(NeighborIndex(centres, power).search(points[queries], len(centres), threads)[1], axis=1)
    needed = np.take_along_axis(ranks, labels[neighbors].astype(np.intp), axis=1)
    for probes in np.unique(needed) + 1:
        found = (needed < probes).mean(axis=1)
        if found.mean() - _STANDARD_ERRORS * found.std() / len(found) ** 0.5 >= recall:
            break
    probing = replace(index, clusters=Clusters(centres, labels, int(probes), float(found.mean())))
    probing._built.update(exhaustive._built)
    return probing


def _quotas(sizes: np.ndarray, budget: int, at_least: int) -> np.ndarray:
    """How many prototypes each class gets. A class that is smaller than its even share is kept whole."""
    floors = np.minimum(sizes, max(at_least, int(_EVEN_SHARE * budget / np.count_nonzero(sizes))))
    rest = sizes - floors
    return floors + rest * max(0, budget - floors.sum()) // max(1, rest.sum())


def prototypes(
    index: NeighborIndex, targets: np.ndarray, classes: int, budget: int, at_least: int, seed: int, threads: int
) -> tuple[NeighborIndex, np.ndarray]:
    """About `budget` cluster means with their targets. No class is cut to fewer than `at_least` rows."""
    if len(targets) <= budget:
        return index, targets
    rows = index.points[:, : index.rows.shape[1]]
    groups = targets if classes else np.zeros(len(targets), np.intp)
    sizes = np.bincount(groups)
    members = np.split(np.argsort(groups, kind="stable"), np.cumsum(sizes)[:-1])
    kept_rows, kept_targets = [], []
    for chosen, quota in zip(members, _quotas(sizes, budget, at_least), strict=True):
        part, values = rows[chosen], targets[chosen]
        if quota < len(chosen):
            labels = _assign(k_means(part, int(quota), 2.0, seed, threads), part, 2.0, threads)
            part = _means(part, labels)
            # Duplicates leave fewer clusters than were asked for, and the class must still be able to win a vote.
            repeats = np.arange(max(len(part), min(quota, at_least))) % len(part)
            part, values = part[repeats], values[repeats] if classes else _means(values, labels)[repeats]
        kept_rows.append(part)
        kept_targets.append(values)
    return replace(index, rows=np.concatenate(kept_rows)), np.concatenate(kept_targets)
