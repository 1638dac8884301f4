"""Out-of-fold predictions: what the search hands to the ranking."""

from dataclasses import dataclass, field

import numpy as np

from foldwise.families.base import Predictor, Settings
from foldwise.features import Encoder
from foldwise.selection.plan import Candidate


@dataclass(frozen=True)
class Validated:
    """One candidate that finished every fold."""

    candidate: Candidate
    by_fold: list[np.ndarray]  # the response to each fold's held-out rows
    in_fold: np.ndarray  # one fold's model on some of its own training rows
    in_fold_rows: np.ndarray  # the same for every candidate
    settled: Settings  # for the refit
    cost: float  # microseconds to predict a row of a batch, estimated from the model's size so that it repeats
    models: dict[int, tuple[Encoder, Predictor]] = field(default_factory=dict)  # of some folds, by number
