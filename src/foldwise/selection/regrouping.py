"""Splits that stay put when columns come and go.

Which rows are duplicates depends on the columns, and a shuffled split of other groups is another split altogether. So
the rows are first *dealt* with no regard for duplicates, which gives each a *lot*: a side of the split, or a fold. Then
they are *regrouped*: rows that must stay together all take the lot of one of them, and no other row moves.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from foldwise.folds import Layout, Split

# Groups leave their first row's lot only while a lot has more or less than its share of a class by this part of it.
_TOLERANCE = 0.03
# Imbalance comes from the groups that hold much of a class. The many small ones cancel out.
_MOST_REBALANCED_GROUPS, _PASSES = 300, 3


@dataclass(frozen=True)
class Deal:
    """The training rows as they were dealt. Folds are dealt over these, since regrouping has changed a few."""

    layout: Layout
    positions: np.ndarray  # of each among the regrouped training rows, or -1 if it left them

    @classmethod
    def of(cls, layout: Layout, dealt: Split, regrouped: Split) -> Self:
        """`layout` is that of all rows, with no regard for duplicates."""
        positions = np.full(len(layout.y), -1)
        positions[regrouped.training] = np.arange(len(regrouped.training))
        return cls(layout.take(dealt.training), positions[dealt.training])

    def folds(self, layout: Layout, count: int, seed: int) -> list[Split]:
        """Up to `count` folds of the regrouped training rows, which `layout` describes."""
        if not (dealt := self.layout.folds(count, seed)):
            return []
        lots = np.full(len(layout.y), -1)
        for lot, fold in enumerate(dealt):
            lots[self.remaining(fold.held_out)] = lot
        lots = _regrouped(layout, lots, np.full(len(dealt), 1 / len(dealt)))
        folds = [
            RegroupedFold(np.flatnonzero(lots != lot), np.flatnonzero(lots == lot), deal=self, dealt=fold)
            for lot, fold in enumerate(dealt)
        ]
        return [fold for fold in folds if len(fold.training) and len(fold.held_out)]

    def remaining(self, dealt: np.ndarray) -> np.ndarray:
        """The regrouped positions of these dealt rows, less those that left."""
        positions = self.positions[dealt]
        return positions[positions >= 0]


@dataclass(frozen=True, kw_only=True)
class RegroupedFold(Split):
    """A fold that knows how it was dealt, so that a sample of it stays put too."""

    deal: Deal
    dealt: Split

    def sampled_like(self, sample: Split, layout: Layout, seed: int) -> Split:
        """The rows of a `sample` of the dealt fold that stayed on their side, and the same share of those that came."""

        def side(rows: np.ndarray, dealt: np.ndarray, drawn: np.ndarray) -> np.ndarray:
            came = rows[~np.isin(rows, self.deal.remaining(dealt))]
            came = came[layout.take(came).subset(round(len(came) * len(drawn) / len(dealt)), seed)]
            return rows[np.isin(rows, np.append(self.deal.remaining(drawn), came))]

        return Split(
            side(self.training, self.dealt.training, sample.training),
            side(self.held_out, self.dealt.held_out, sample.held_out),
            sample.repeat,
        )


def regrouped_hold_out(layout: Layout, dealt: Split) -> Split:
    """The `dealt` split with the groups of `layout` kept whole. Every class still trains."""
    lots, share = np.zeros(len(layout.y), np.int64), len(dealt.held_out) / len(layout.y)
    lots[dealt.held_out] = 1
    return layout.holding_out(_regrouped(layout, lots, np.array([1 - share, share])) == 1)


def _regrouped(layout: Layout, lots: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Each row's lot once its group is whole. -1 in `lots` is for a row with none; each lot should have its share."""
    rows = np.arange(len(lots))
    groups = rows if layout.groups is None else layout.groups
    # The first row leads whatever its lot, so each lot gets its share of the groups. A majority would favour training.
    leaders = np.full(groups.max() + 1, len(rows))
    np.minimum.at(leaders, groups[lots >= 0], rows[lots >= 0])
    is_led = leaders < len(rows)
    chosen = np.arange(len(leaders)) % len(shares)
    chosen[is_led] = lots[leaders[is_led]]
    torn = np.unique(groups[(lots >= 0) & (lots != chosen[groups])])
    _rebalance(chosen, torn, groups, lots, layout.strata, shares)
    return chosen[groups]


def _rebalance(
    chosen: np.ndarray, torn: np.ndarray, groups: np.ndarray, lots: np.ndarray, strata: np.ndarray, shares: np.ndarray
) -> None:
    """Moves `torn` groups, whose rows have different `lots`, to another of those, by changing the lot `chosen`."""
    counts = np.zeros((len(shares), int(strata.max()) + 1))
    np.add.at(counts, (chosen[groups], strata), 1)
    totals = counts.sum(axis=0)
    due = np.outer(shares, totals)
    slack = np.maximum(_TOLERANCE * due, 0.5)

    def imbalance(counts: np.ndarray) -> np.ndarray:
        """For each lot. By Hellinger's distance, a class that is absent from a lot counts for most."""
        return np.square(np.sqrt(counts) - np.sqrt(np.clip(counts, due - slack, due + slack))).sum(axis=1)

    if not imbalance(counts).any():
        return
    weights = np.bincount(groups, 1 / totals[strata])[torn]
    heaviest = torn[np.argsort(-weights, kind="stable")[:_MOST_REBALANCED_GROUPS]]
    movable = np.flatnonzero(np.isin(groups, heaviest))
    movable = movable[np.argsort(groups[movable], kind="stable")]
    starts, stops = (np.searchsorted(groups[movable], heaviest, side=side) for side in ("left", "right"))
    for _ in range(_PASSES):
        before = chosen[heaviest]
        for group, start, stop in zip(heaviest, starts, stops, strict=True):
            members = movable[start:stop]
            classes = np.bincount(strata[members], minlength=len(totals))
            counts[chosen[group]] -= classes
            costs = imbalance(counts + classes) - imbalance(counts)
            options = np.append(chosen[group], lots[members][lots[members] >= 0])  # a tie stays
            chosen[group] = options[costs[options].argmin()]
            counts[chosen[group]] += classes
            if not imbalance(counts).any():
                return
        if np.array_equal(chosen[heaviest], before):
            return
