"""Labelled rows: features, target and weights, kept side by side through every split."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from foldwise.choices import MIN_COUNT
from foldwise.errors import InputError
from foldwise.folds import Layout
from foldwise.table.cells import Cells
from foldwise.table.inputs import Inputs
from foldwise.table.spelling import NUMBERS, Spelling, settle
from foldwise.table.target import Target

_TOTALLED_ROWS = 10  # among fewer, the last can equal the sum by chance


@dataclass(frozen=True)
class Dataset:
    """Rows that can be learned from or scored."""

    inputs: Inputs
    y: np.ndarray  # class codes as integers, or values as floats
    weight: np.ndarray | None
    rows: np.ndarray  # each row's position in its source table
    groups: np.ndarray | None = None
    time: np.ndarray | None = None
    min_count: int = MIN_COUNT  # the fewest of these rows that anything learned from them and stored may describe

    @classmethod
    def of(cls, inputs: Inputs, labels: "Labels") -> Self:
        """The labelled ones among all the rows of a table."""
        labelled = inputs if len(labels.rows) == len(inputs) else inputs.take(labels.rows)
        return cls(labelled, labels.y, labels.weight, labels.rows)

    def __len__(self) -> int:
        return len(self.y)

    @property
    def layout(self) -> Layout:
        return Layout(self.y, self.groups, self.time)

    def take(self, positions: np.ndarray) -> Self:
        """The rows at `positions`."""
        weight = None if self.weight is None else self.weight[positions]
        layout = self.layout.take(positions)
        inputs, rows = self.inputs.take(positions), self.rows[positions]
        return replace(
            self, inputs=inputs, y=layout.y, weight=weight, rows=rows, groups=layout.groups, time=layout.time
        )

    def positions_of(self, rows: np.ndarray) -> np.ndarray:
        """Where these rows of the source table are, among those here. One that is not here gets another's position."""
        order = np.argsort(self.rows, kind="stable")
        return order[np.searchsorted(self.rows[order], rows).clip(max=len(self) - 1)]

    def followed_by(self, other: Self) -> Self:
        """These rows, then those of `other`, which must have groups and times if these do."""
        weights = [np.ones(len(part)) if part.weight is None else part.weight for part in (self, other)]
        return type(self)(
            self.inputs.followed_by(other.inputs),
            np.concatenate([self.y, other.y]),
            None if self.weight is None else np.concatenate(weights),
            np.concatenate([self.rows, other.rows]),
            None if self.groups is None else np.append(self.groups, np.asarray(other.groups)),
            None if self.time is None else np.append(self.time, np.asarray(other.time)),
            self.min_count,
        )


@dataclass(frozen=True)
class Labels:
    """The rows of a table that have a target and a weight above zero."""

    y: np.ndarray
    weight: np.ndarray | None
    rows: np.ndarray


def read_labels(target: Target, cells: Cells, weights: Cells | None, spelling: Spelling | None) -> Labels:
    """`spelling` is that of the target's numbers."""
    y, table = target.encode(cells, spelling), cells.table
    usable = ~np.isnan(y)
    weight = None
    if weights is not None:
        weight = NUMBERS.values(weights, settle(NUMBERS, [weights], [spelling])[0]).to_numpy()
        if (wrong := usable & ~(np.isfinite(weight) & (weight >= 0))).any():
            raise InputError(f"{weights.describe(int(wrong.argmax()))}. Give every row a weight of 0 or more.")
        usable &= weight > 0
    if not usable.any():
        wanted = "a target" if weight is None else "a target and a weight above 0"
        raise InputError(f"No row of {table.origin} has {wanted}. Give labelled rows.")
    rows = np.flatnonzero(usable)
    if target.is_regression and not table.typed:
        _refuse_totals_row(y[rows], table.origin)
    return Labels(y[rows].astype(target.dtype, copy=False), None if weight is None else weight[rows], rows)


def _refuse_totals_row(y: np.ndarray, origin: str) -> None:
    """A spreadsheet's last line is often a sum, which as one more row would dominate every score."""
    others = y[:-1]
    if np.count_nonzero(others) >= _TOTALLED_ROWS and y[-1] > others.max() and np.isclose(y[-1], others.sum()):
        raise InputError(f"The target in the last row of {origin} is the sum of all the others. Remove the totals row.")
