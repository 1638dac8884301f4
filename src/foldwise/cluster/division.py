"""The sample's split into training and test rows, carried over to every row of the table.

A *unit* stays on one side: a group, or else the rows with equal features. One that the sample has goes where the sample
put it, and any other by a draw on its key.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from foldwise.auditing.splitting import SplitStrategy, time_order
from foldwise.cluster.keys import TEST, draws, find_sorted, row_keys
from foldwise.folds import LEAST_SHARE_OF_LATER_ROWS, Layout, Split
from foldwise.table.cells import Table
from foldwise.table.schema import Column, Field, read_fields, spelled

TRAINING, HELD_OUT, NEITHER = range(3)
# With more repeats than this that the audit put down to chance, equal rows are independent.
_CHANCE_REPEATS = 0.01


@dataclass(frozen=True)
class Division:
    share: float  # of the units that the sample lacks, to hold out
    seed: int
    time: Column | None
    cut: float  # the first moment that is held out
    is_grouped: bool
    units: tuple[Column, ...]  # what a unit's rows agree in; with none, each row is a unit
    keys: np.ndarray  # of the sample's units, ascending
    unit_sides: np.ndarray  # NEITHER for one so common that the sample has it on both sides
    positions: np.ndarray  # of the sample's labelled rows
    sides: np.ndarray

    @classmethod
    def of(
        cls,
        arrangement: SplitStrategy,
        layout: Layout,
        split: Split,
        positions: np.ndarray,
        share: float,
        are_independent: bool,
        seed: int,
    ) -> Self:
        """`share` is to be held out. `are_independent` if the user declared the rows so."""
        group, time = arrangement.group, arrangement.time
        sides = np.full(len(positions), NEITHER, np.int8)
        sides[split.training], sides[split.held_out] = TRAINING, HELD_OUT
        units = [group.field] if group else [] if time or are_independent else arrangement.features
        keys, indices = np.unique(row_keys(units, len(positions)), return_inverse=True)
        trains, is_held = (np.bincount(indices, sides == side) > 0 for side in (TRAINING, HELD_OUT))
        if not group and layout.groups is None and len(keys) < (1 - _CHANCE_REPEATS) * len(positions):
            units = []
        return cls(
            LEAST_SHARE_OF_LATER_ROWS if time and share else share,
            seed,
            time.column if time else None,
            time_order(time)[split.held_out].min(initial=np.inf) if time else np.inf,
            group is not None,
            tuple(field.column for field in units),
            keys,
            np.where(trains, np.where(is_held, NEITHER, TRAINING), HELD_OUT).astype(np.int8),
            positions,
            sides,
        )

    def divide(
        self, table: Table, features: Sequence[Field], rows: np.ndarray, positions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | None]:
        """The side, unit and moment of a batch's labelled `rows`, which have these `positions` in the whole table."""

        def read(column: Column) -> Field:
            known = next((field for field in features if field.name == column.name), None)
            return (read_fields(table, spelled(table, [column]))[0] if known is None else known).take(rows)

        units, is_held = None, draws(positions, self.seed, TEST) < self.share
        is_alone = np.ones(len(rows), bool)
        if self.units:
            fields = [*map(read, self.units)]
            keys = row_keys(fields, len(rows))
            follows = draws(keys, self.seed, TEST) < self.share
            found, indices = find_sorted(self.keys, keys)
            follows[found] = self.unit_sides[indices] == HELD_OUT
            is_alone = fields[0].missing if self.is_grouped else ~is_alone
            is_alone[found] |= self.unit_sides[indices] == NEITHER
            units = np.where(is_alone, positions, keys.view(np.int64))
            is_held = np.where(is_alone, is_held, follows)
        sides, time = np.where(is_held, HELD_OUT, TRAINING), None
        if self.time is not None:
            time = time_order(read(self.time))
            by_time = np.where(time >= self.cut, HELD_OUT, TRAINING)
            sides = np.where(is_alone | (sides == by_time), by_time, NEITHER)
        found, indices = find_sorted(self.positions, positions)
        sides[found] = self.sides[indices]
        return sides, units, time
