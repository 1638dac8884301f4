"""What a metric scores, with the sums and sorts that several metrics share."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from foldwise.table.target import Target


class Curve(NamedTuple):
    """One class against the rest. A *level* is a distinct probability of the class, numbered from the highest."""

    is_class: np.ndarray  # of each row
    levels: np.ndarray  # of each row
    positives: np.ndarray  # the class's share of all the weight, at each level
    negatives: np.ndarray  # that of the other rows


@dataclass(frozen=True)
class Outcome:
    """Predictions beside the labels that they are scored on."""

    target: Target
    y: np.ndarray
    prediction: np.ndarray
    weight: np.ndarray | None
    decided: np.ndarray | None = None  # class codes, if a rule other than the likeliest class gave them

    @cached_property
    def decisions(self) -> np.ndarray:
        return self.prediction.argmax(axis=1) if self.decided is None else self.decided

    @cached_property
    def shares(self) -> np.ndarray:
        """Each row's share of the weight."""
        weight = np.ones(len(self.y)) if self.weight is None else self.weight
        return weight / weight.sum()

    def mean(self, values: np.ndarray) -> float:
        if self.weight is None:
            return float(values.sum(dtype=np.float64) / len(values))
        return float((values * self.weight).sum() / self.weight.sum())

    def take(self, indices: np.ndarray | slice) -> "Outcome":
        weight, decided = (None if part is None else part[indices] for part in (self.weight, self.decided))
        return Outcome(self.target, self.y[indices], self.prediction[indices], weight, decided)

    @cached_property
    def class_totals(self) -> np.ndarray:
        """(3, classes): each class's share of the labels, of the decisions, and of the right decisions."""
        decided, classes = self.decisions, self.prediction.shape[1]
        weight = np.ones(len(decided)) if self.weight is None else self.weight
        parts = (self.y, weight), (decided, weight), (decided, weight * (decided == self.y))
        return np.array([np.bincount(codes, counted, classes) for codes, counted in parts]) / weight.sum()

    @cached_property
    def present_classes(self) -> np.ndarray:
        return np.flatnonzero(np.bincount(self.y))

    @property
    def scored_classes(self) -> np.ndarray:
        """The positive class of a binary task; otherwise every class present, to be averaged."""
        return self.present_classes if self.target.positive is None else np.array([self.target.positive])

    def curves(self) -> Iterator[Curve]:
        """One for each scored class."""
        for code, levels in zip(self.scored_classes, self._levels, strict=True):
            is_class = self.y == code
            positives = np.bincount(levels[is_class], self.shares[is_class], levels.max() + 1)
            yield Curve(is_class, levels, positives, np.bincount(levels, self.shares * ~is_class))

    @cached_property
    def _levels(self) -> np.ndarray:
        """Kept, because the sort is most of the cost of every score and interval that ranks rows."""
        levels = np.empty((len(self.scored_classes), len(self.y)), np.int32)
        for of_class, code in zip(levels, self.scored_classes, strict=True):
            negated = -self.prediction[:, code]
            order = np.argsort(negated)
            of_class[order] = np.cumsum(np.diff(negated[order], prepend=negated[order[0]]) != 0)
        return levels
