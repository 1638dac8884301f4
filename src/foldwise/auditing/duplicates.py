"""Rows with equal features. On both sides of a split, they would reward a model for remembering."""

from collections.abc import Sequence

import numpy as np

from foldwise.auditing.statistics import keys, sample_positions
from foldwise.models.finding import Finding
from foldwise.table.fields import Field

_MIN_DISTINCT_ROWS = 50
_MAX_SHARE_OF_ONE = 0.2  # so common a row is part of the population, and no split could be even with it on one side
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def find_duplicates(fields: Sequence[Field], rows: int) -> np.ndarray | None:
    """For each row, the first row that equals it. None if there are no repeats, or only as many as chance gives."""
    candidates, hashes = np.arange(rows), np.zeros(rows, np.uint64)
    for number, field in enumerate(sorted(fields, key=lambda field: field.kind == "text"), start=1):
        values = keys(field if len(candidates) == rows else field.take(candidates))
        hashes = (hashes ^ (np.where(np.isnan(values), np.nan, values) + 0.0).view(np.uint64)) * _HASH_MULTIPLIER
        hashes ^= hashes >> np.uint64(29)
        hashes = hashes.byteswap()  # a float's information is in its high bits, which a product would lose
        if number in (2, 3, 5, 8, 16, 32, len(fields)):  # most rows soon prove unique
            ordered = np.sort(hashes)
            repeats = ordered[1:][ordered[1:] == ordered[:-1]]
            if not len(repeats):
                return None
            if 4 * len(repeats) < len(candidates):
                shared = np.isin(hashes, repeats)
                candidates, hashes = candidates[shared], hashes[shared]
    _, firsts, inverse, sizes = np.unique(hashes, return_index=True, return_inverse=True, return_counts=True)
    if rows - len(candidates) + len(sizes) < min(_MIN_DISTINCT_ROWS, rows / 4) or _is_chance(fields, sizes, rows):
        return None
    tied = sizes[inverse] <= max(2, _MAX_SHARE_OF_ONE * rows)
    clusters = np.arange(rows)
    clusters[candidates[tied]] = candidates[firsts[inverse[tied]]]
    return clusters if (clusters != np.arange(rows)).any() else None


def _is_chance(fields: Sequence[Field], sizes: np.ndarray, rows: int) -> bool:
    """With a few coarse columns, independent rows coincide. New rows will too, so nothing leaks."""
    sample, expected = sample_positions(rows, 20_000), rows * (rows - 1) / 2
    for field in fields:
        counts = np.unique(keys(field.take(sample)), return_counts=True)[1]
        expected *= (counts * (counts - 1)).sum() / (len(sample) * (len(sample) - 1))
        if expected < 1e-3:
            return False
    # The repeats of one fine column, such as a text, make up its own counts, so they cannot be checked against them.
    is_fine = len(fields) == 1 and (fields[0].kind == "text" or 3 * len(sizes) > rows)
    return not is_fine and (sizes * (sizes - 1)).sum() / 2 <= 1.5 * expected + 4 * np.sqrt(expected) + 1


def merge_groups(groups: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """Groups, merged where equal rows join them."""
    if np.array_equal(groups, groups[clusters]):
        return groups
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    size = int(groups.max()) + 1
    links = coo_array((np.ones(len(groups), bool), (groups, groups[clusters])), shape=(size, size))
    merged = connected_components(links, directed=False)[1][groups]
    # A chain of coincidences must not swallow the table.
    limit = max(_MAX_SHARE_OF_ONE * len(groups), 2 * int(np.bincount(groups).max()))
    return merged.astype(np.int64) if np.bincount(merged).max() <= limit else groups


def describe(clusters: np.ndarray, training: np.ndarray, y: np.ndarray) -> Finding:
    """`y` is that of the `training` rows."""
    sizes = np.bincount(clusters)
    _, firsts, inverse = np.unique(clusters[training], return_index=True, return_inverse=True)
    conflicts = len(np.unique(inverse[y != y[firsts][inverse]]))
    message = (
        f"{len(clusters) - np.count_nonzero(sizes):,} rows repeat the features of an earlier one (the commonest occurs "
        f"{sizes.max():,} times), and equal rows stay on one side of every split. "
        f"Sets of equal training rows with conflicting targets: {conflicts:,}."
    )
    return Finding("duplicates", (), "split", message, "split='random'")
