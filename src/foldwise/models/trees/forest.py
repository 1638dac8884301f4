"""The predictors of decision trees, forests and AdaBoost."""

import numpy as np

from foldwise.models.trees.ensemble import TreeEnsemble
from foldwise.objectives.links import softmax
from foldwise.store.records import record


@record("forest")
class AveragedTrees:
    """The trees' sum, with their start, over `divisor`."""

    trees: TreeEnsemble
    divisor: float
    for_classes: bool

    def __post_init__(self) -> None:
        if not self.divisor > 0 or not (self.for_classes or len(self.trees.start) == 1):
            raise ValueError("the averaged trees have a wrong divisor or number of outputs")

    def predict(self, features: np.ndarray, threads: int = 1) -> np.ndarray:
        """(rows, classes) probabilities, or (rows,) values."""
        scores = self.trees.predict(features, threads)
        scores /= self.divisor
        return scores if self.for_classes else scores[:, 0]


@record("adaboost")
class WeightedVote:
    """Each tree adds its estimator weight to the class that it predicts."""

    trees: TreeEnsemble

    def predict(self, features: np.ndarray, threads: int = 1) -> np.ndarray:
        """Probabilities: the exponential loss is least where the totals are their logarithms."""
        return softmax(self.trees.predict(features, threads))
