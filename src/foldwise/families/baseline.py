"""The score to beat: class shares, or the mean, whatever the features say."""

from collections.abc import Sequence

import numpy as np

from foldwise.families.base import Family, Fit, Problem, Sample, Settings
from foldwise.store.records import record


@record("constant")
class Constant:
    """The same response for every row."""

    prediction: np.ndarray  # (classes,) probabilities, or a value with no dimensions

    def __post_init__(self) -> None:
        if self.prediction.dtype != np.float64 or self.prediction.ndim > 1:
            raise ValueError("a constant is one float, or one for each class")

    def predict(self, features: np.ndarray, threads: int = 1) -> np.ndarray:
        return np.repeat(self.prediction[np.newaxis], len(features), axis=0)


class Baseline(Family):
    def portfolio(self, problem: Problem) -> list[Settings]:
        # The median is the best constant for absolute error; the mean would flatter every other model.
        return [{"median": True} if problem.metric == "mae" else {}]

    def work(self, problem: Problem, settings: Settings) -> float:
        return 0.0

    def fit(self, sample: Sample, candidates: Sequence[Settings], seed: int, threads: int) -> list[Fit]:
        return [Fit(Constant(np.asarray(_response(sample, settings))), settings) for settings in candidates]


def _response(sample: Sample, settings: Settings) -> np.ndarray | np.floating:
    if sample.classes:
        totals = np.bincount(sample.y, sample.weight, minlength=sample.classes)
        return totals / totals.sum()
    if settings.get("median"):
        return np.quantile(sample.y, 0.5, weights=sample.weight, method="inverted_cdf")
    return np.average(sample.y, weights=sample.weight)


FAMILY = Baseline()
