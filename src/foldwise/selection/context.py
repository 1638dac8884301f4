"""One cross-validation: the terms on which candidates are compared, and each one's out-of-fold predictions."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from foldwise.choices import Preference
from foldwise.families.base import Settings
from foldwise.folds import Split
from foldwise.objectives.dependence import Dependence, Units
from foldwise.objectives.metrics import Metric
from foldwise.objectives.objective import Objective
from foldwise.selection.plan import Candidate, FittedCandidate
from foldwise.table.dataset import Dataset

# On fewer rows, a fold's own RMSE, R2 or AUC is biased or undefined.
FEWEST_ROWS_TO_SCORE = 20
DRAWS = 200
_MOST_DRAWN_UNITS = 200
# The variance inflation is 2 for what models learn from noise and 1 for how they differ by design. On pure-noise
# labels, the middle brings the corrected score to chance, where 1 leaves it 0.03 above and 2 takes it 0.03 below.
_VARIANCE_INFLATION = 1.5


@dataclass(frozen=True)
class Bootstrap:
    """Draws of units with replacement. Those that a draw misses are out of bag."""

    units: Units
    counts: np.ndarray  # (draws, units)


@dataclass(frozen=True)
class CVContext:
    """The held-out rows of every fold, end to end. An *entry* is one of them, so with repeats a row has several."""

    rows: Dataset
    folds: Sequence[Split]
    objective: Objective
    prefer: Preference
    ensembles: bool  # whether the ensemble may enter
    seed: int
    ships_rows: bool = True  # whether a candidate that keeps training rows may ship

    @property
    def metric(self) -> Metric:
        return self.objective.metric

    def may_ship(self, result: "CVResult") -> bool:
        return self.ships_rows or not result.candidate.learner.keeps_rows

    @cached_property
    def positions(self) -> np.ndarray:
        """Each entry's row."""
        return np.concatenate([fold.held_out for fold in self.folds])

    @cached_property
    def y(self) -> np.ndarray:
        return self.rows.y[self.positions]

    @cached_property
    def weight(self) -> np.ndarray:
        return np.ones(len(self.positions)) if self.rows.weight is None else self.rows.weight[self.positions]

    @cached_property
    def spans(self) -> list[slice]:
        """Each fold's entries."""
        return [slice(*ends) for ends in pairwise(accumulate((len(fold.held_out) for fold in self.folds), initial=0))]

    @cached_property
    def pooled(self) -> bool:
        """Whether some fold is too small or too uniform to be scored alone, so that all are scored as one."""
        return any(len(self.y[span]) < FEWEST_ROWS_TO_SCORE or not np.ptp(self.y[span]) for span in self.spans)

    @cached_property
    def variance_inflation(self) -> float:
        """How many times a chance pattern counts in a score, for each time that the held-out rows show it.

        When two rows agree by chance, each predicts the other if both take turns to be held out. Resampling the
        predictions sees one of the two. With one fold, or forward in time, there is only one.
        """
        first, last = self.folds[0], self.folds[-1]
        take_turns = np.isin(first.held_out, last.training).any() and np.isin(last.held_out, first.training).any()
        return _VARIANCE_INFLATION if take_turns else 1.0

    @cached_property
    def dependence(self) -> Dependence:
        return Dependence.of(self.rows.layout.take(self.positions), self.weight, self.positions)

    @cached_property
    def bootstrap(self) -> Bootstrap:
        random = np.random.default_rng(self.seed)
        units = self.dependence.units.merged(_MOST_DRAWN_UNITS, random)
        drawn = random.integers(len(units), size=(DRAWS, len(units))) + len(units) * np.arange(DRAWS)[:, None]
        return Bootstrap(units, np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape).astype(float))


@dataclass(frozen=True)
class CVResult:
    """One candidate that finished every fold."""

    candidate: Candidate
    by_fold: list[np.ndarray]  # the predictions for each fold's held-out rows
    in_fold: np.ndarray  # one fold's model on some of its own training rows
    in_fold_rows: np.ndarray  # the same for every candidate
    settled: Settings  # for the refit
    cost: float  # microseconds to predict a row of a batch, estimated from the model's size so that it repeats
    models: dict[int, FittedCandidate] = field(default_factory=dict)  # of some folds, by index
