"""The score to beat: class shares, or the mean, whatever the features say."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from foldwise.families.base import Family, Fit, Problem, Sample, Settings


@dataclass(frozen=True)
class Constant:
    """The same response for every row."""

    response: np.ndarray  # (classes,) probabilities, or a value with no dimensions

    def __post_init__(self) -> None:
        if self.response.dtype != np.float64 or self.response.ndim > 1:
            raise ValueError("a constant is one float, or one for each class")

    def predict(self, features: np.ndarray, threads: int = 1) -> np.ndarray:
        return np.repeat(self.response[np.newaxis], len(features), axis=0)


class Baseline(Family):
    record_types = (Constant,)

    def portfolio(self, problem: Problem) -> list[Settings]:
        # The median is the best constant for absolute error; the mean would flatter every other model.
        return [{"median": True} if problem.metric == "mae" else {}]

    def work(self, problem: Problem, settings: Settings) -> float:
        return 0.0

    def fit(self, sample: Sample, candidates: Sequence[Settings], seed: int, threads: int) -> list[Fit]:
        return [Fit(Constant(np.asarray(_response(sample, settings))), settings) for settings in candidates]


def _response(sample: Sample, settings: Settings) -> np.ndarray | np.floating:
    if sample.classes:
        totals = np.bincount(sample.truth, sample.weight, minlength=sample.classes)
        return totals / totals.sum()
    if settings.get("median"):
        return np.quantile(sample.truth, 0.5, weights=sample.weight, method="inverted_cdf")
    return np.average(sample.truth, weights=sample.weight)


FAMILY = Baseline()
