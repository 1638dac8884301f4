"""The score to beat: class shares, or the mean, whatever the features say."""

from collections.abc import Sequence

import numpy as np

from foldwise.families.base import Family, Fit, Problem, Sample, Settings
from foldwise.models.graph import Block
from foldwise.models.predictor import Constant
from foldwise.table.disclosure import microaggregate


class Baseline(Family):
    complexity = 0
    priority = 0
    export_formats = ("ONNX", "SQL")
    title = "the baseline"

    def portfolio(self, problem: Problem) -> list[Settings]:
        # The median is the best constant for absolute error; the mean would flatter every other model.
        return [{"median": True} if problem.objective.loss.quantile == 0.5 else {}]

    def work(self, problem: Problem, settings: Settings) -> float:
        return 0.0

    def fit(self, sample: Sample, candidates: Sequence[Settings], seed: int, threads: int) -> list[Fit]:
        return [Fit(Constant(np.asarray(_best_constant(sample, settings))), settings) for settings in candidates]

    def translate(self, predictor: Constant, features: Block) -> Block:
        return features.graph.constant(np.atleast_1d(predictor.prediction))


def _best_constant(sample: Sample, settings: Settings) -> np.ndarray | np.floating:
    if sample.classes:
        totals = np.bincount(sample.y, sample.weight, minlength=sample.classes)
        return totals / totals.sum()
    if settings.get("median"):
        median = np.quantile(sample.y, 0.5, weights=sample.weight, method="inverted_cdf")
        return microaggregate(np.asarray(median), sample.y, sample.min_count)
    return np.average(sample.y, weights=sample.weight)


FAMILY = Baseline()
