"""The SVM predictors that a model file holds.

A classifier's probabilities are made as in LIBSVM: Platt scaling of each pair of classes, then pairwise coupling.
"""

import numpy as np

from foldwise.models.svm.expansion import KernelExpansion
from foldwise.runtime.blas import one_blas_thread
from foldwise.runtime.threads import map_tasks, spans
from foldwise.store.checks import require, require_array
from foldwise.store.records import record

MIN_PROBABILITY = 1e-7
_CELLS_PER_TASK = 500_000


def logistic(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(np.minimum(-logits, 700)))


def couple_pairs(pair_proba: np.ndarray, classes: int) -> np.ndarray:
    """Pairwise coupling: the class probabilities that best fit the pairs' (Wu, Lin and Weng, 2004, method 2)."""
    first, second = np.triu_indices(classes, 1)
    beats = np.zeros((len(pair_proba), classes, classes))
    beats[:, first, second], beats[:, second, first] = pair_proba, 1 - pair_proba
    # Adding 1 throughout makes the system regular, and on the simplex it changes the objective by a constant.
    system = 1 - beats * beats.transpose(0, 2, 1)
    system[:, range(classes), range(classes)] += np.einsum("rji,rji->ri", beats, beats)
    proba = np.maximum(np.linalg.solve(system, np.ones((len(pair_proba), classes, 1)))[:, :, 0], MIN_PROBABILITY**2)
    return proba / proba.sum(axis=1, keepdims=True)


@record("kernel_classifier", eq=False)
class CalibratedSVC:
    """A one-vs-one classifier, with a Platt sigmoid for each pair of classes."""

    expansion: KernelExpansion
    sigmoids: np.ndarray  # (pairs, 2) float64
    classes: int

    def __post_init__(self) -> None:
        pairs = len(self.expansion.intercepts)
        require_array(self, "sigmoids", np.float64, pairs, 2)
        require(self, "classes", self.classes > 1 and self.classes * (self.classes - 1) == 2 * pairs)

    def predict(self, features: np.ndarray, threads: int = 1) -> np.ndarray:
        """(rows, classes)."""
        proba, (slopes, offsets) = np.empty((features.shape[0], self.classes)), self.sigmoids.T
        tasks = spans(len(proba), _CELLS_PER_TASK // self.classes**2 + 1)

        def predict_span(span: tuple[int, int]) -> None:
            scores = self.expansion.predict(features[slice(*span)], max(1, threads // len(tasks)))
            wins = np.clip(logistic(scores * slopes + offsets), MIN_PROBABILITY, 1 - MIN_PROBABILITY)
            proba[slice(*span)] = np.hstack([wins, 1 - wins]) if self.classes == 2 else couple_pairs(wins, self.classes)

        with one_blas_thread():
            map_tasks(predict_span, tasks, threads)
        return proba


@record("kernel_regressor", eq=False)
class KernelRegression:
    expansion: KernelExpansion

    def __post_init__(self) -> None:
        require(self, "expansion", len(self.expansion.intercepts) == 1)

    def predict(self, features: np.ndarray, threads: int = 1) -> np.ndarray:
        return self.expansion.predict(features, threads)[:, 0]
