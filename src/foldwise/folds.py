"""Splits of rows. Each takes strata (class codes, or one value throughout) and spreads every stratum evenly.

scikit-learn's stratified splitters refuse a class of one row, which real tables have.
"""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Split:
    """Sorted row positions: those to learn from, and those kept from the learner."""

    training: np.ndarray
    held_out: np.ndarray


def hold_out(strata: np.ndarray, share: float, seed: int) -> Split:
    """Hold out about `share` of the rows, leaving at least one row of every stratum to train on."""
    order = _shuffled_within_strata(strata, seed)
    held_so_far = np.floor(np.arange(len(order) + 1) * share + 0.5)
    chosen = np.diff(held_so_far) > 0
    _, starts, sizes = np.unique(strata[order], return_index=True, return_counts=True)
    chosen[starts[np.add.reduceat(chosen, starts) == sizes]] = False
    return _split(order, chosen)


def make_folds(strata: np.ndarray, count: int, seed: int) -> list[Split]:
    """Deal the rows into `count` folds; each row is held out exactly once."""
    order = _shuffled_within_strata(strata, seed)
    dealt = np.arange(len(order)) % count
    return [_split(order, dealt == fold) for fold in range(count)]


def _shuffled_within_strata(strata: np.ndarray, seed: int) -> np.ndarray:
    shuffled = np.random.default_rng(seed).permutation(len(strata))
    return shuffled[np.argsort(strata[shuffled], kind="stable")]


def _split(order: np.ndarray, chosen: np.ndarray) -> Split:
    held = np.empty(len(order), dtype=bool)
    held[order] = chosen
    return Split(np.flatnonzero(~held), np.flatnonzero(held))
