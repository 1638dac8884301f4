"""The step after the refit: calibrate, and set the decision rule."""

from dataclasses import dataclass
from typing import Any

from foldwise.decision import Decision
from foldwise.fitted.results import OutOfFold
from foldwise.table.dataset import Dataset
from foldwise.table.target import Target


@dataclass(frozen=True)
class Aims:
    """See `fit` for the fields."""

    costs: Any = None
    min_precision: float | None = None
    min_recall: float | None = None
    prevalence: Any = None
    calibration: str = "auto"

    def check(self, target: Target) -> None:
        """Refuse, before the search, what cannot be met."""


def decide(
    aims: Aims, target: Target, metric: str, training: Dataset, out_of_fold: OutOfFold, seed: int, threads: int
) -> Decision:
    """`out_of_fold.rows` are among `training.rows`."""
    return Decision()
