"""The terms on which candidates are compared, and the held-out rows of every fold laid end to end."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from foldwise.folds import Split
from foldwise.table.dataset import Dataset
from foldwise.table.target import Target

Preference = Literal["accuracy", "simple", "fast"]


@dataclass(frozen=True)
class Contest:
    """An *entry* is one held-out row of one fold, so with repeats a row has several."""

    rows: Dataset
    folds: Sequence[Split]
    target: Target
    metric: str
    prefer: Preference
    ensembles: bool  # whether the ensemble may enter
    seed: int

    @cached_property
    def positions(self) -> np.ndarray:
        """Each entry's row."""
        return np.concatenate([fold.held_out for fold in self.folds])

    @cached_property
    def truth(self) -> np.ndarray:
        return self.rows.truth[self.positions]

    @cached_property
    def weight(self) -> np.ndarray:
        return np.ones(len(self.positions)) if self.rows.weight is None else self.rows.weight[self.positions]
