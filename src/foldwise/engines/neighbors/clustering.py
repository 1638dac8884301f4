"""k-means, and its two uses: an approximate index, and a few prototypes in place of many rows."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from foldwise.models.neighbors.index import Clusters, NeighborIndex

_ROUNDS = 5
_SAMPLED_PER_CENTRE = 32
_EXACT_TO_ROWS = 10_000
_CLUSTERS_PER_ROOT_ROW = 0.5
_RECALL_QUERIES = 400
_STANDARD_ERRORS = 2  # by which the measured recall must clear the one asked for
_EVEN_SHARE = 0.5  # of the prototypes, which the classes share equally before their sizes count


def _homes(centres: np.ndarray, rows: np.ndarray, power: float, threads: int) -> np.ndarray:
    return NeighborIndex(centres, power).search(rows, 1, threads)[1][:, 0]


def _means(values: np.ndarray, homes: np.ndarray) -> np.ndarray:
    """The mean of each cluster that has a row."""
    sizes = np.bincount(homes)
    shares = sparse.csc_array((1 / sizes[homes], homes, np.arange(len(homes) + 1)))
    return (shares @ values)[sizes > 0]


def k_means(rows: np.ndarray, count: int, power: float, seed: int, threads: int) -> np.ndarray:
    """Up to `count` centres, by a few of Lloyd's rounds on a sample."""
    size = min(len(rows), count * _SAMPLED_PER_CENTRE)
    sample = rows[np.random.default_rng(seed).choice(len(rows), size, replace=False)].astype(np.float64)
    centres = sample[:count]
    for _ in range(_ROUNDS):
        centres = _means(sample, _homes(centres, sample, power, threads))
    return centres


def approximate(index: NeighborIndex, count: int, recall: float, seed: int, threads: int) -> NeighborIndex:
    """An index that finds this share of the `count` nearest; the same one where exact search is as fast."""
    points, power = index.points, index.power
    if not index.can_scan or len(points) <= max(_EXACT_TO_ROWS, count):
        return index
    centres = k_means(points, int(_CLUSTERS_PER_ROOT_ROW * len(points) ** 0.5), power, seed, threads)
    homes = _homes(centres, points, power, threads).astype(np.uint16)
    everywhere = replace(index, clusters=Clusters(centres, homes, len(centres), 1.0))

    # A true neighbour is found just when its cluster is probed, so one exact search gives the recall of every setting.
    asked = np.random.default_rng([seed, 1]).choice(len(points), _RECALL_QUERIES, replace=False)
    neighbors = everywhere.search(index.rows[asked], count + 1, threads)[1][:, 1:]
    ranks = np.argsort(NeighborIndex(centres, power).search(points[asked], len(centres), threads)[1], axis=1)
    needed = np.take_along_axis(ranks, homes[neighbors].astype(np.intp), axis=1)
    for probes in np.unique(needed) + 1:
        found = (needed < probes).mean(axis=1)
        if found.mean() - _STANDARD_ERRORS * found.std() / len(found) ** 0.5 >= recall:
            break
    return everywhere.probing(int(probes), float(found.mean()))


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
            homes = _homes(k_means(part, int(quota), 2.0, seed, threads), part, 2.0, threads)
            part = _means(part, homes)
            # Duplicates leave fewer clusters than were asked for, and the class must still be able to win a vote.
            repeats = np.arange(max(len(part), min(quota, at_least))) % len(part)
            part, values = part[repeats], values[repeats] if classes else _means(values, homes)[repeats]
        kept_rows.append(part)
        kept_targets.append(values)
    return replace(index, rows=np.concatenate(kept_rows)), np.concatenate(kept_targets)
