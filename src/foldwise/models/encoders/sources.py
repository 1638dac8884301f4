"""Which of the user's columns each encoded column comes from.

An input column's index is its position in `Inputs`: numbers and booleans first, then dates, categories and texts.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from foldwise.annotations import SparseMatrix

type SourceKind = Literal["number", "date", "gap", "length", "cycle", "statistic", "levels", "terms", "cross"]


@dataclass(frozen=True)
class Source:
    """Neighbouring encoded columns of one origin. Where there are several, each is a level, an outcome or a term."""

    kind: SourceKind
    inputs: tuple[int, ...]
    width: int = 1
    cycle: str = ""  # hour, weekday or month
    is_missing: bool = False  # whether the column only tells that the value is missing


@dataclass(frozen=True)
class Sources:
    """The sources of a matrix's columns."""

    runs: tuple[Source, ...]  # from left to right
    columns: int  # of the user

    @cached_property
    def starts(self) -> np.ndarray:
        """Each run's first column, and then the number of columns."""
        return np.cumsum([0, *(source.width for source in self.runs)])

    def at(self, column: int) -> tuple[Source, int]:
        """An encoded column's source, and its position within that."""
        run = int(np.searchsorted(self.starts, column, side="right")) - 1
        return self.runs[run], column - int(self.starts[run])

    @cached_property
    def shares(self) -> SparseMatrix:
        """(encoded columns, input columns), which splits each encoded column evenly among its inputs."""
        from scipy.sparse import csr_array

        if not self.runs:  # inputs with nothing to encode give one column of zeros
            return csr_array((1, self.columns))
        counts = np.array([len(source.inputs) for source in self.runs], np.int64)
        indices = np.array([index for source in self.runs for index in source.inputs], np.int64)
        of_runs = csr_array(
            (np.repeat(1 / counts, counts), indices, np.append(0, np.cumsum(counts))), (len(counts), self.columns)
        )
        return of_runs[np.repeat(np.arange(len(counts)), np.diff(self.starts))]
