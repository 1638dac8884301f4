"""The distinct strings that training rows have: the levels of a category, or the words of a text."""

from functools import cached_property
from itertools import repeat
from typing import Self

import numpy as np

from foldwise.store.checks import require_array
from foldwise.store.records import record
from foldwise.table.inputs import Coded

MIN_ROWS_OF_CROWDED_LEVEL = 5


@record("levels")
class Levels:
    """A cell's slot is its position in `values`, or else `missing`, or else `unseen`."""

    values: tuple[str, ...]  # most frequent first, then alphabetical
    counts: np.ndarray  # for each value, then for missing cells

    def __post_init__(self) -> None:
        require_array(self, "counts", np.int64, len(self.values) + 1)
        if len(self._slots) != len(self.values):
            raise ValueError("levels must be distinct")

    @classmethod
    def learn(cls, column: Coded, least: int = 1, most: int | None = None) -> Self:
        """The `most` commonest values among those that occur `least` times or more."""
        counts = np.bincount(column.codes + 1, minlength=len(column.values) + 1)
        kept = np.flatnonzero(counts[1:] >= least)
        kept = kept[np.argsort(column.values[kept], kind="stable")]
        kept = kept[np.argsort(-counts[1:][kept], kind="stable")[:most]]
        return cls(tuple(column.values[kept]), np.append(counts[1:][kept], counts[0]).astype(np.int64))

    @cached_property
    def _slots(self) -> dict[str, int]:
        return dict(zip(self.values, range(len(self.values)), strict=True))

    @property
    def missing(self) -> int:
        return len(self.values)

    @property
    def unseen(self) -> int:
        return len(self.values) + 1

    def slots(self, column: Coded) -> np.ndarray:
        """Each cell's slot."""
        column = column.pruned()
        found = map(self._slots.get, column.values, repeat(self.unseen))
        return np.append(np.fromiter(found, np.int32, len(column.values)), np.int32(self.missing))[column.codes]

    def first_slot(self, column: Coded) -> int:
        """As `slots`, for the first cell alone."""
        code, count = column.codes.item(0), len(self.values)
        return count if code < 0 else self._slots.get(column.values[code], count + 1)

    def codes(self, room: int) -> np.ndarray:
        """For each slot, a number from 0, or -1. The leading levels have one, then missing cells if there were any."""
        kept, codes = self.leading(room), np.full(self.unseen + 1, -1, np.int32)
        codes[:kept] = np.arange(kept)
        codes[self.missing] = kept if self.counts[-1] else -1
        return codes

    def leading(self, room: int) -> int:
        """How many of the first levels get a code or a column of their own: all if there is room, or the frequent."""
        if len(self.values) <= room:
            return len(self.values)
        return int(np.count_nonzero(self.counts[:room] >= MIN_ROWS_OF_CROWDED_LEVEL))
