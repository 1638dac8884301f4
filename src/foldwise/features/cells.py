"""The steps that all encodings share. Their cost is in NumPy calls, so each handles all its columns in one."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from foldwise.features.calendar import Calendar
from foldwise.features.levels import Levels
from foldwise.features.text import Vocabulary
from foldwise.table.inputs import Coded, Inputs


class Cells(NamedTuple):
    """Inputs after the shared steps. Several encoders may read one, so none writes to it."""

    amounts: list[np.ndarray]  # blocks: numbers, what dates measure, and the log lengths of texts
    cycles: np.ndarray  # recurring parts of dates
    slots: np.ndarray  # (categories, rows) int32
    terms: list[Any]  # for each text

    def keeping(self, numbers: np.ndarray | None) -> "Cells":
        """With only the numbers at these ascending positions, or with all."""
        if numbers is None:
            return self
        if len(numbers) and numbers[-1] >= len(self.amounts[0]):
            raise ValueError("the encoder keeps a number that is not there")
        return self._replace(amounts=[self.amounts[0][numbers], *self.amounts[1:]])


def cells_of(inputs: Inputs, calendar: Calendar, levels: Sequence[Levels], vocabularies: Sequence[Vocabulary]) -> Cells:
    cycles = calendar.cycles(inputs)
    return Cells(
        [inputs.numbers, calendar.amounts(inputs), *(np.log1p(texts.lengths)[None] for texts in inputs.texts)],
        cycles,
        _slots(levels, inputs.categories, len(inputs)),
        [known.terms(column) for known, column in zip(vocabularies, inputs.texts, strict=True)],
    )


def _slots(levels: Sequence[Levels], categories: Sequence[Coded], rows: int) -> np.ndarray:
    if len(levels) != len(categories):
        raise ValueError("the encoder does not fit the categories")
    found = list(map(Levels.first_slot if rows == 1 else Levels.slots, levels, categories))
    return np.array(found, np.int32).reshape(len(levels), rows)


class Codebook(NamedTuple):
    """A number for each slot of each category."""

    numbers: np.ndarray  # the categories' tables, end to end
    starts: np.ndarray  # (categories, 1)

    @classmethod
    def of(cls, tables: Sequence[np.ndarray]) -> "Codebook":
        starts = np.cumsum([0, *map(len, tables)], dtype=np.int32)[:-1, None]
        return cls(np.concatenate([np.empty(0, np.int32), *tables]), starts)

    def look_up(self, slots: np.ndarray) -> np.ndarray:
        """(categories, rows)"""
        return self.numbers[slots + self.starts]
