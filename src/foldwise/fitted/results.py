"""What a run measured."""

from collections.abc import Mapping
from typing import Literal

import numpy as np

from foldwise.choices import Kind, SplitKind
from foldwise.fitted.leaderboard import Ranking
from foldwise.fitted.options import OptionValue
from foldwise.models.finding import Finding
from foldwise.objectives.metrics import METRICS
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
    test_baseline: dict[str, float | None] | None = None  # the keys of `test`, for the baseline on the same rows
    baseline_class: int | None = None  # the code of the class that it answered there
    test_gain_intervals: dict[str, tuple[float, ...] | None] | None = None  # 95%, paired: the metric, and any cost

    def __post_init__(self) -> None:
        if self.test is None:  # the baseline's scores are void with the model's
            for name in ("test_baseline", "baseline_class", "test_gain_intervals"):
                object.__setattr__(self, name, None)
        elif self.test_baseline is not None and self.test_baseline.keys() != self.test.keys():
            raise ValueError("the baseline's test scores do not match the model's")
        if any(ends is not None and len(ends) != 2 for ends in (self.test_gain_intervals or {}).values()):
            raise ValueError("an interval does not have two ends")

    def test_gain(self, name: str) -> float | None:
        """How far the model is ahead of the baseline on the test rows, for a key of `test`. Positive is better."""
        own, baseline = (self.test or {}).get(name), (self.test_baseline or {}).get(name)
        if own is None or baseline is None:
            return None
        return own - baseline if name in METRICS and METRICS[name].higher_is_better else baseline - own


def describe_settings(settings: Mapping[str, object]) -> str:
    """A candidate's settings on one line."""
    return ", ".join(f"{name}={value}" for name, value in settings.items())
