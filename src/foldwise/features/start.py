"""The work that all encoders of the same rows share."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from foldwise.features.calendar import Calendar
from foldwise.features.cells import Cells, cells_of
from foldwise.features.levels import Levels
from foldwise.features.summaries import Summaries
from foldwise.features.text import Vocabulary
from foldwise.table.dataset import Dataset


@dataclass(frozen=True)
class Start:
    """What every encoder learns first from some rows with one seed, and the rows after those steps."""

    rows: Dataset
    seed: int
    steps: tuple[Calendar, tuple[Levels, ...], tuple[Vocabulary, ...]]
    cells: Cells
    _summaries: dict[int, tuple[Summaries, list[np.ndarray]]] = field(default_factory=dict)

    @classmethod
    def of(cls, rows: Dataset, seed: int) -> Self:
        inputs = rows.inputs
        levels, vocabularies = tuple(map(Levels.learn, inputs.categories)), tuple(map(Vocabulary.learn, inputs.texts))
        steps = Calendar.learn(inputs), levels, vocabularies
        return cls(rows, seed, steps, cells_of(inputs, *steps))

    def summaries(self, terms: list[Any]) -> tuple[Summaries, list[np.ndarray]]:
        """With all texts' terms, or with none. Two encoders that ask at once may both learn, to the same result."""
        if len(terms) not in self._summaries:
            self._summaries[len(terms)] = Summaries.learn(self.rows, self.steps[1], self.cells.slots, terms, self.seed)
        return self._summaries[len(terms)]
