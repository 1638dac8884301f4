"""Splits of rows. Every split of a run, outer or inner, comes from a `Layout`, so all obey the same rules.

scikit-learn's stratified splitters refuse a class of one row, which real tables have, and none obeys groups and time.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from foldwise.objectives.tasks import has_classes

# Folds in time validate only the rows after this share, because a model of very few rows says little about the refit.
EARLIEST_SHARE = 0.4
# With groups and time, known groups give up their earlier rows until this share of the later rows can be held out.
LEAST_SHARE_OF_LATER_ROWS = 0.3


@dataclass(frozen=True)
class Split:
    """Sorted row positions: those to learn from, and those kept from the learner. In time, a row may be in neither."""

    training: np.ndarray
    held_out: np.ndarray
    repeat: int = 0  # within one repeat, no row is held out twice


@dataclass(frozen=True)
class Layout:
    """How rows depend on each other."""

    y: np.ndarray  # integers are class codes, which a shuffled split spreads evenly
    groups: np.ndarray | None = None  # integers: rows with the same one stay on one side
    time: np.ndarray | None = None  # floats: held-out rows come after all training rows, and ties stay together

    @property
    def strata(self) -> np.ndarray:
        """Each row's class, or 0."""
        return self.y if has_classes(self.y) else np.zeros(len(self.y), np.int8)

    def take(self, positions: np.ndarray) -> Self:
        """The layout of the rows at `positions`."""
        groups, time = (None if part is None else part[positions] for part in (self.groups, self.time))
        return type(self)(self.y[positions], groups, time)

    def hold_out(self, share: float, seed: int) -> Split:
        """Hold out about `share` of the rows: possibly none, never all. Unless by time, every class still trains."""
        if self.time is not None:
            cuts = _cuts(self.time, np.array([1 - share]))
            return self._forward(cuts[0] if len(cuts) else np.inf, np.inf, seed)
        units, strata, order = self._shuffled_units(seed)
        chosen = np.diff(np.floor(np.arange(len(order) + 1) * share + 0.5)) > 0
        _, starts, sizes = np.unique(strata[order], return_index=True, return_counts=True)
        chosen[starts[np.add.reduceat(chosen, starts) == sizes]] = False
        return self.holding_out(_by_row(chosen, order, units))

    def holding_out(self, held: np.ndarray) -> Split:
        """The split by this mask of whole groups, except that those with a class that would not train do."""
        if self.groups is not None and has_classes(self.y):
            untrained = ~np.isin(self.y, self.y[~held])
            held = held & ~np.isin(self.groups, self.groups[untrained])
        return Split(np.flatnonzero(~held), np.flatnonzero(held))

    def folds(self, count: int, seed: int, earliest_share: float = EARLIEST_SHARE) -> list[Split]:
        """Up to `count` folds: fewer if groups or times run out. In time, the earliest rows are held out by none."""
        if self.time is not None:
            cuts = [*_cuts(self.time, np.linspace(earliest_share, 1, count, endpoint=False)), np.inf]
            splits = [self._forward(cuts[fold], cuts[fold + 1], seed) for fold in range(len(cuts) - 1)]
        else:
            units, _, order = self._shuffled_units(seed)
            dealt = _by_row(np.arange(len(order)) % count, order, units)
            splits = [Split(np.flatnonzero(dealt != fold), np.flatnonzero(dealt == fold)) for fold in range(count)]
        return [split for split in splits if len(split.training) and len(split.held_out)]

    def subset(self, most_rows: int, seed: int) -> np.ndarray:
        """Sorted positions of about `most_rows` rows, drawn singly, with every class among them."""
        rows = len(self.y)
        if rows <= most_rows:
            return np.arange(rows)
        return Layout(self.y).hold_out(1 - most_rows / rows, seed).training

    def _shuffled_units(self, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's unit (its group, or itself), each unit's stratum, and the units in the order to deal them."""
        rows, strata = len(self.y), self.strata
        if self.groups is None:
            units, key = np.arange(rows), strata
        else:
            _, units, sizes = np.unique(self.groups, return_inverse=True, return_counts=True)
            # A group counts for its rarest class, and is dealt among groups of about its size.
            rarity = np.argsort(np.argsort(np.bincount(strata), kind="stable"))[strata]
            strata = np.full(len(sizes), rarity.max())
            np.minimum.at(strata, units, rarity)
            key = strata * 64 - np.log2(sizes).astype(np.int64)
        shuffled = np.random.default_rng(seed).permutation(len(key))
        compact = key[shuffled].astype(np.int16) if np.abs(key).max() < 2**15 else key[shuffled]  # for a radix sort
        return units, strata, shuffled[np.argsort(compact, kind="stable")]

    def _forward(self, start: float, stop: float, seed: int) -> Split:
        assert self.time is not None
        earlier, later = self.time < start, (self.time >= start) & (self.time < stop)
        if self.groups is not None and later.any():
            known, sizes = np.unique(
                self.groups[later & np.isin(self.groups, self.groups[earlier])], return_counts=True
            )
            wanted = LEAST_SHARE_OF_LATER_ROWS * later.sum() - (later.sum() - sizes.sum())
            order = np.random.default_rng(seed).permutation(len(known))
            moved = known[order][np.cumsum(sizes[order]) - sizes[order] < wanted]
            remaining = earlier & ~np.isin(self.groups, moved)
            earlier = remaining if remaining.any() else earlier
            later &= ~np.isin(self.groups, self.groups[earlier])
        return Split(np.flatnonzero(earlier), np.flatnonzero(later))


def _cuts(time: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The distinct times that have most nearly these shares of the rows before them, and at least one row."""
    ordered, wanted = np.sort(time), shares * len(time)
    middle = ordered[np.minimum(wanted.astype(np.int64), len(time) - 1)]
    below, above = np.searchsorted(ordered, middle), np.searchsorted(ordered, middle, side="right")
    before = np.where((below == 0) | ((above - wanted < wanted - below) & (above < len(time))), above, below)
    return np.unique(ordered[before[before < len(time)]])


def _by_row(dealt: np.ndarray, order: np.ndarray, units: np.ndarray) -> np.ndarray:
    by_unit = np.empty_like(dealt)
    by_unit[order] = dealt
    return by_unit[units]
