"""Platt scaling: a sigmoid fitted to the decision values that a model gave to rows it was not fitted on."""

from collections.abc import Callable, Sequence
from itertools import combinations

import numpy as np

from foldwise.models.svm.predictor import logistic
from foldwise.runtime.blas import one_blas_thread

_MAX_STEPS = 100

type Splits = Sequence[tuple[np.ndarray, np.ndarray]]  # the training rows and the held-out rows of each


def class_rows(codes: np.ndarray, weights: np.ndarray, classes: int) -> list[np.ndarray]:
    """Each class's rows that have weight."""
    return [np.flatnonzero((codes == code) & (weights > 0)) for code in range(classes)]


def held_out_scores(
    score: Callable[[np.ndarray, np.ndarray], np.ndarray], weights: np.ndarray, splits: Splits, *shape: int
) -> np.ndarray:
    """(rows, *shape), and 0 for rows that no split holds out. `score(weights, rows)` fits, and scores those rows."""
    scores = np.zeros((len(weights), *shape))
    for training, held_out in splits:
        masked = np.zeros(len(weights))
        masked[training] = weights[training]
        scores[held_out] = score(masked, held_out)
    return scores


def fit_sigmoid(
    scores: np.ndarray, is_positive: np.ndarray, weights: np.ndarray, pairs_per_class: int = 1
) -> tuple[float, float]:
    """Platt's (1999) slope and offset, by Newton's method. Its soft targets keep them finite on separable scores.

    The smoothing of the targets is divided by `pairs_per_class`, since pairwise coupling adds it up again.
    """
    positives, negatives = (pairs_per_class * np.count_nonzero(side) for side in (is_positive, ~is_positive))
    if not positives or not negatives:
        # Nothing to learn from: a row on the margin is taken to be right about nine times in ten.
        return 2.0, 0.0
    targets = np.where(is_positive, (positives + 1) / (positives + 2), 1 / (negatives + 2))
    spread, weights = np.abs(scores).max() or 1.0, weights / weights.sum()
    design = np.stack([scores / spread, np.ones(len(scores))])

    def loss(sigmoid: np.ndarray) -> float:
        logits = sigmoid @ design
        return float(weights @ (np.logaddexp(0, logits) - targets * logits))

    sigmoid, value = np.zeros(2), np.log(2)
    for _ in range(_MAX_STEPS):
        proba = logistic(sigmoid @ design)
        gradient = design @ (weights * (proba - targets))
        step = np.linalg.solve((design * (weights * proba * (1 - proba))) @ design.T + 1e-12 * np.eye(2), gradient)
        while gradient @ step > 1e-10 and not (lower := loss(sigmoid - step)) < value:
            step /= 2
        if not gradient @ step > 1e-10:
            break
        sigmoid, value = sigmoid - step, lower
    return float(sigmoid[0] / spread), float(sigmoid[1])


@one_blas_thread()
def fit_pair_sigmoids(scores: np.ndarray, codes: np.ndarray, weights: np.ndarray, classes: int) -> np.ndarray:
    """(pairs, 2) slopes and offsets, from (rows, pairs) scores."""
    groups, sigmoids = class_rows(codes, weights, classes), []
    for number, (first, second) in enumerate(combinations(range(classes), 2)):
        rows = np.concatenate([groups[first], groups[second]])
        sigmoids.append(fit_sigmoid(scores[rows, number], codes[rows] == first, weights[rows], classes - 1))
    return np.array(sigmoids)
