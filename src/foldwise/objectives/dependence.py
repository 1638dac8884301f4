"""A *unit* is a set of rows that is taken to be independent of the others: a group, a block of time, or one row."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from foldwise.folds import Layout

# Few blocks are long, so they hold slow drift; at 15 degrees of freedom an interval is only 9% wider than at many.
TIME_BLOCKS = 16
_FEWEST_TIME_BLOCKS = 4


@dataclass(frozen=True)
class Units:
    codes: np.ndarray  # each row's unit, with no number skipped
    shares: np.ndarray  # each unit's share of the weight

    @classmethod
    def of(cls, labels: np.ndarray, weight: np.ndarray) -> Self:
        codes = np.unique(labels, return_inverse=True)[1]
        return cls(codes, np.bincount(codes, weight) / weight.sum())

    def __len__(self) -> int:
        return len(self.shares)

    @cached_property
    def degrees_of_freedom(self) -> float:
        """Degrees of freedom, from Kish's count: unequal units count for fewer."""
        return max(1 / float(np.square(self.shares).sum()) - 1, 1.0)

    def sums(self, values: np.ndarray) -> np.ndarray:
        """(..., units) from (..., rows)."""
        if values.ndim == 1:
            return np.bincount(self.codes, values)
        return np.array([np.bincount(self.codes, row) for row in values])

    def variance(self, influence: np.ndarray) -> np.ndarray:
        """Of a score. A unit pulls the score towards itself by its share, which hides that much of its variance."""
        return (np.square(self.sums(influence)) / np.maximum(1 - self.shares, 1e-9)).sum(axis=-1)

    def merged(self, most: int, random: np.random.Generator) -> Self:
        """Independent units can be joined at random, which keeps the variance of their sum."""
        joined = random.permutation(len(self)) % most
        return type(self)(joined[self.codes], np.bincount(joined, self.shares))


@dataclass(frozen=True)
class Dependence:
    """The ways in which scored rows depend on each other."""

    rows: Units
    groups: Units | None
    blocks: Units | None

    @classmethod
    def of(cls, layout: Layout, weight: np.ndarray, positions: np.ndarray | None = None) -> Self:
        """`positions` names the row behind each scored one, where a row may be scored more than once."""
        alone = Units(np.arange(len(weight)), weight / weight.sum())
        rows = alone if positions is None else Units.of(positions, weight)
        groups = None if layout.groups is None or not np.ptp(layout.groups) else Units.of(layout.groups, weight)
        return cls(rows, groups, None if layout.time is None else _blocks(layout.time, rows, weight))

    @property
    def units(self) -> Units:
        """What to resample."""
        return self.blocks or self.groups or self.rows

    @property
    def degrees_of_freedom(self) -> float:
        return min(self.units.degrees_of_freedom, (self.groups or self.units).degrees_of_freedom)

    def variance(self, influence: np.ndarray) -> np.ndarray:
        """With groups and time, each adds what it has beyond independent rows (two-way clustering)."""
        variance = self.units.variance(influence)
        if self.blocks and self.groups:
            variance = variance + np.maximum(self.groups.variance(influence) - self.rows.variance(influence), 0)
        return variance


def _blocks(time: np.ndarray, rows: Units, weight: np.ndarray) -> Units:
    """Equal times stay together, unless that leaves too few blocks: then the rows' order splits them."""
    _, moments, sizes = np.unique(time, return_inverse=True, return_counts=True)
    before = (np.cumsum(sizes) - sizes)[moments]
    blocks = Units.of(before * TIME_BLOCKS // len(time), weight)
    if len(blocks) >= _FEWEST_TIME_BLOCKS:
        return blocks
    indices = np.unique(before * len(rows) + rows.codes, return_inverse=True)[1]
    return Units.of(indices * TIME_BLOCKS // (indices.max() + 1), weight)
