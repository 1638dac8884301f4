"""What a run measured."""

from collections.abc import Mapping
from typing import Literal

import numpy as np

from foldwise.choices import Kind, SplitKind
from foldwise.fitted.leaderboard import Ranking
from foldwise.fitted.options import OptionValue
from foldwise.models.finding import Finding
from foldwise.store.records import record


@record("split_comparison")
class SplitComparison:
    """One quick model's score on a sample of the training rows, under different splits."""

    rows: int
    random: float | None  # with shuffled rows, and with the raw time and the entity as features
    honest: float | None  # with the split that was chosen
    unseen: float | None  # in time, and only on entities that it was not trained on


@record("setup")
class Setup:
    """What the audit found and decided."""

    metric: str
    types: dict[str, Kind]  # of every column that could have been a feature
    split: SplitKind
    group: str | None
    time: str | None
    folds: int  # in each repeat
    repeats: int
    seed: int
    training_rows: int
    test_rows: int
    comparison: SplitComparison | None
    findings: tuple[Finding, ...]


@record("out_of_fold")
class OutOfFold:
    """The chosen candidate's validation predictions, before calibration. Some rows have none, and some several."""

    rows: np.ndarray  # positions in the fitted table
    folds: np.ndarray
    repeats: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    prediction: np.ndarray

    def __post_init__(self) -> None:
        indices = self.rows, self.folds, self.repeats
        if {array.shape for array in (*indices, self.y, self.weight)} != {self.prediction.shape[:1]}:
            raise ValueError("the out-of-fold arrays differ in length")
        kinds = self.prediction.dtype.kind, self.weight.dtype.kind
        if any(array.dtype != np.int64 for array in indices) or kinds != ("f", "f"):
            raise ValueError("an out-of-fold array has a wrong type")


@record("results")
class Results:
    """How the model was chosen, and how it scored."""

    setup: Setup
    refit: Literal["train", "all"]
    source: Literal["refit", "folds"]  # of the members: "folds" if there was no time to refit them all
    fits: int  # of candidates on folds and in refits; the baseline's folds do not count
    ranking: Ranking
    out_of_fold: OutOfFold | None  # None where the labels of the training rows are not to be kept
    options: dict[str, OptionValue]  # those of `fit` that were not at their defaults
    test: dict[str, float | None] | None = None
    test_intervals: dict[str, tuple[float, ...] | None] | None = None  # 95%: low and high, for each metric
    is_refit: bool = False  # made by `Model.refit`, so the ranking and the audit are those of an earlier search


def describe_settings(settings: Mapping[str, object]) -> str:
    """A candidate's settings on one line."""
    return ", ".join(f"{name}={value}" for name, value in settings.items())
