"""The distinct strings that training rows have: the levels of a category, or the words of a text."""

import unicodedata
from collections.abc import Sequence
from functools import cached_property
from itertools import repeat

import numpy as np

from foldwise.models.graph import Block, Graph
from foldwise.store.checks import require, require_array
from foldwise.store.records import record
from foldwise.table.inputs import Coded

MAX_CODES = 255  # what one byte of a binned table can tell apart, besides missing
MIN_FREQUENCY = 5  # of a level that gets a code, where not all levels can
POOL = "(rare)"  # the level that stands for those which too few rows have to be stored


@record("levels")
class Levels:
    """A cell's slot is its position in `values`, or else `missing`, or else that of the `POOL`, or else `unseen`."""

    values: tuple[str, ...]  # most frequent first, then alphabetical
    counts: np.ndarray  # for each value, then for missing cells
    rare_levels: int = 0  # how many levels of the training rows are not among the values

    def __post_init__(self) -> None:
        require_array(self, "counts", np.int64, len(self.values) + 1)
        if len(self._slots) != len(self.values):
            raise ValueError("levels must be distinct")
        require(self, "rare_levels", self.rare_levels >= 0)

    @cached_property
    def _slots(self) -> dict[str, int]:
        return dict(zip(self.values, range(len(self.values)), strict=True))

    @property
    def missing(self) -> int:
        return len(self.values)

    @property
    def unseen(self) -> int:
        return len(self.values) + 1

    @cached_property
    def _unknown(self) -> int:
        """The slot of a cell that is none of the values. A rare level cannot be told from an unseen one."""
        return self._slots.get(POOL, self.unseen) if self.rare_levels else self.unseen

    @property
    def cardinality(self) -> int:
        """The levels that training rows had."""
        return len(self.values) + self.rare_levels - (self._unknown != self.unseen)

    def slots(self, column: Coded) -> np.ndarray:
        """Each cell's slot."""
        column = column.pruned()
        found = map(self._slots.get, column.values, repeat(self._unknown))
        return np.append(np.fromiter(found, np.int32, len(column.values)), np.int32(self.missing))[column.codes]

    def first_slot(self, column: Coded) -> int:
        """As `slots`, for the first cell alone."""
        code = column.codes.item(0)
        return len(self.values) if code < 0 else self._slots.get(column.values[code], self._unknown)

    def translate(self, graph: Graph, name: str) -> Block:
        """`slots`, for the input of that name."""
        slots = self._slots | {"": self.missing}
        decomposed = {unicodedata.normalize("NFD", value): slot for value, slot in slots.items()}
        return graph.match(name, slots | decomposed, self._unknown)

    def codes(self, limit: int) -> np.ndarray:
        """For each slot, a number from 0, or -1. The leading levels have one, then missing cells if there were any."""
        kept, codes = self.leading(limit), np.full(self.unseen + 1, -1, np.int32)
        codes[:kept] = np.arange(kept)
        codes[self.missing] = kept if self.counts[-1] else -1
        return codes

    def leading(self, limit: int) -> int:
        """How many of the first levels get a code or a column of their own: all up to `limit`, or the frequent."""
        if len(self.values) <= limit:
            return len(self.values)
        return int(np.count_nonzero(self.counts[:limit] >= MIN_FREQUENCY))


def slots_of(levels: Sequence[Levels], categories: Sequence[Coded], rows: int) -> np.ndarray:
    """(categories, rows) int32"""
    if len(levels) != len(categories):
        raise ValueError("the encoder does not fit the categories")
    found = list(map(Levels.first_slot if rows == 1 else Levels.slots, levels, categories))
    return np.array(found, np.int32).reshape(len(levels), rows)


class Codebook:
    """Codes from 0 for the discrete columns: the cycles of dates, then categories, with up to `limit` levels each."""

    def __init__(self, periods: Sequence[int], levels: Sequence[Levels], limit: int) -> None:
        tables = [known.codes(limit) for known in levels]
        # For each column, the value or slot that has each code.
        self.coded_values = [*map(np.arange, periods), *(np.flatnonzero(table >= 0) for table in tables)]
        self.sizes = list(map(len, self.coded_values))
        self._codes = np.concatenate([np.empty(0, np.int32), *tables])
        self._starts = np.cumsum([0, *map(len, tables)], dtype=np.int32)[:-1, None]

    def transform(self, cycles: np.ndarray, slots: np.ndarray) -> np.ndarray:
        """(rows, cycles and categories) int32, with -1 for no code."""
        codes = np.concatenate([np.fmax(cycles, -1).astype(np.int32), self._codes[slots + self._starts]])
        return np.ascontiguousarray(codes.T)
