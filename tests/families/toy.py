"""A nearest-centroid classifier, as a whole family. `test_toy.py` installs this file as `families/toy.py`."""

from collections.abc import Sequence

import numpy as np

from foldwise.families.base import Family, Fit, LinearScores, Problem, Sample, Settings
from foldwise.models.encoders import DenseEncoder
from foldwise.objectives.links import SOFTMAX
from foldwise.objectives.tasks import CLASSIFICATION
from foldwise.store.checks import require_array
from foldwise.store.records import record


@record("toy_centroids", eq=False)
class Centroids:
    means: np.ndarray  # (classes, columns)

    def __post_init__(self) -> None:
        require_array(self, "means", np.float64, None, None)

    @property
    def intercepts(self) -> np.ndarray:
        return -np.square(self.means).sum(axis=1) / 2

    def predict(self, features: np.ndarray, threads: int = 1) -> np.ndarray:
        return SOFTMAX.inverse(features @ self.means.T + self.intercepts)


class NearestCentroid(Family):
    tasks = CLASSIFICATION
    encoder = DenseEncoder
    export_formats = ("ONNX", "SQL")
    title = "the nearest centroid"
    caption = "Each class claims the points nearest to its mean."

    def portfolio(self, problem: Problem) -> list[Settings]:
        return [{}]

    def fit(self, sample: Sample, candidates: Sequence[Settings], seed: int, threads: int) -> list[Fit]:
        is_class = np.eye(sample.classes)[sample.y]
        means = is_class.T @ sample.features / np.maximum(is_class.sum(axis=0), 1)[:, None]
        return [Fit(Centroids(means), settings) for settings in candidates]

    def additive_form(self, predictor: Centroids) -> LinearScores:
        return LinearScores(predictor.means, predictor.intercepts, SOFTMAX)


FAMILY = NearestCentroid()
