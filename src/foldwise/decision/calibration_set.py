"""Out-of-fold predictions to calibrate on: how much they weigh, how to split them, and how to test a gain on them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from foldwise.folds import Layout, Split

MIN_WEIGHT = 1e-100  # of the greatest, so that no square underflows


@dataclass(frozen=True)
class CalibrationSet:
    """One entry for each prediction. A row that several repeats validated has several, which share its weight."""

    y: np.ndarray
    prediction: np.ndarray
    weight: np.ndarray  # adds up to the number of equally weighted rows that would tell as much
    rows: np.ndarray
    appearances: np.ndarray  # how many entries the row has
    groups: np.ndarray | None = None
    time: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        y: np.ndarray,
        prediction: np.ndarray,
        weight: np.ndarray,
        rows: np.ndarray,
        groups: np.ndarray | None = None,
        time: np.ndarray | None = None,
    ) -> Self:
        """`weight` is that of the entry's whole row, on any scale."""
        appearances = np.bincount(rows)[rows]
        found = cls(y, np.asarray(prediction, np.float64), weight, rows, appearances, groups, time)
        return found.reweighted(weight / appearances)

    def __len__(self) -> int:
        return len(self.y)

    def reweighted(self, weight: np.ndarray) -> Self:
        """With these weights, scaled to Kish's effective number of rows."""
        weight = np.maximum(weight / weight.max(), MIN_WEIGHT)
        return replace(self, weight=weight * (weight.sum() / (weight**2 * self.appearances).sum()))

    def take(self, positions: np.ndarray) -> Self:
        parts = vars(self).items()
        return replace(self, **{name: part.take(positions, axis=0) for name, part in parts if part is not None})

    @property
    def distinct_rows(self) -> int:
        return round((1 / self.appearances).sum())

    @property
    def units(self) -> np.ndarray | None:
        """What entries that depend on each other have in common, if any do."""
        return self.groups if self.groups is not None or self.appearances.max() == 1 else self.rows

    def folds(self, count: int, seed: int) -> list[Split]:
        """Folds that obey groups and time, and keep a row's entries together.

        They are not stratified: if held-out rows mirrored the others' class counts, fitting those would seem to help.
        """
        return Layout(self.y.astype(np.float64), self.units, self.time).folds(count, seed)

    def z_score(self, gains: np.ndarray) -> float:
        """By how many standard errors the weighted mean of `gains` exceeds 0."""
        mean = np.average(gains, weights=self.weight)
        deviations = self.weight * (gains - mean)
        if self.units is not None:
            deviations = np.bincount(np.unique(self.units, return_inverse=True)[1], deviations)
        variance = (deviations**2).sum() / self.weight.sum() ** 2
        return float(mean * np.sqrt((1 - 1 / len(deviations)) / max(variance, 1e-300)))


def least_entries(min_count: int, appearances: np.ndarray) -> int:
    """How many entries are sure to come from `min_count` distinct rows."""
    return (min_count - 1) * int(appearances.max()) + 1


def spaced(ends: np.ndarray, least: int) -> Iterator[int]:
    """Of the ascending ends of runs that begin at 0, those left once runs shorter than `least` join a neighbour."""
    start, last = 0, int(ends[-1])
    for end in ends.tolist():
        if end - start >= least <= last - end:
            yield (start := end)
    yield last
