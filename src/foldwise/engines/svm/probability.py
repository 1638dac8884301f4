"""Platt scaling: a sigmoid fitted to the decision values that a model gave to rows it was not fitted on."""

from itertools import combinations

import numpy as np

from foldwise.models.svm.classifier import MIN_PROBABILITY as _SMALLEST  # noqa: F401  # forward
from foldwise.models.svm.classifier import CalibratedSVC as Calibrated  # noqa: F401  # forward
from foldwise.models.svm.classifier import logistic
from foldwise.runtime.blas import one_blas_thread

_MAX_STEPS = 100


def fit_sigmoid(
    scores: np.ndarray, is_positive: np.ndarray, weights: np.ndarray, rivals: int = 1
) -> tuple[float, float]:
    """Platt's (1999) slope and offset, by Newton's method. Its soft targets keep them finite on separable scores.

    The doubt that they leave is shared among a class's `rivals`, since coupling adds it up again.
    """
    positives, negatives = rivals * np.count_nonzero(is_positive), rivals * np.count_nonzero(~is_positive)
    if not positives or not negatives:
        # Nothing to learn from: a row on the margin is taken to be right about nine times in ten.
        return 2.0, 0.0
    targets = np.where(is_positive, (positives + 1) / (positives + 2), 1 / (negatives + 2))
    spread, weights = np.abs(scores).max() or 1.0, weights / weights.sum()
    design = np.stack([scores / spread, np.ones(len(scores))])

    def loss(line: np.ndarray) -> float:
        logits = line @ design
        return float(weights @ (np.logaddexp(0, logits) - targets * logits))

    line, value = np.zeros(2), np.log(2)
    for _ in range(_MAX_STEPS):
        chances = logistic(line @ design)
        gradient = design @ (weights * (chances - targets))
        step = np.linalg.solve((design * (weights * chances * (1 - chances))) @ design.T + 1e-12 * np.eye(2), gradient)
        while gradient @ step > 1e-10 and not (lower := loss(line - step)) < value:
            step /= 2
        if not gradient @ step > 1e-10:
            break
        line, value = line - step, lower
    return float(line[0] / spread), float(line[1])


@one_blas_thread()
def fit_pair_sigmoids(scores: np.ndarray, codes: np.ndarray, weights: np.ndarray, classes: int) -> np.ndarray:
    """(pairs, 2) slopes and offsets, from (rows, pairs) scores."""
    groups = [np.flatnonzero((codes == code) & (weights > 0)) for code in range(classes)]
    lines = []
    for number, (first, second) in enumerate(combinations(range(classes), 2)):
        rows = np.concatenate([groups[first], groups[second]])
        lines.append(fit_sigmoid(scores[rows, number], codes[rows] == first, weights[rows], classes - 1))
    return np.array(lines)
