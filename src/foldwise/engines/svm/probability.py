"""Probabilities from scores that a machine gave to rows it was not fitted on."""

from itertools import combinations

import numpy as np

from foldwise.models.svm.expansion import KernelExpansion
from foldwise.runtime.blas import one_blas_thread
from foldwise.runtime.threads import map_tasks, spans
from foldwise.store.checks import require, require_array
from foldwise.store.records import record

_MAX_STEPS = 100
_SMALLEST = 1e-7
_CELLS_PER_TASK = 500_000


def _logistic(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(np.minimum(-logits, 700)))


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
        chances = _logistic(line @ design)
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


def _couple(wins: np.ndarray, classes: int) -> np.ndarray:
    """The class probabilities that best fit those of the pairs: the second method of Wu, Lin and Weng (2004)."""
    first, second = np.triu_indices(classes, 1)
    odds = np.zeros((len(wins), classes, classes))
    odds[:, first, second], odds[:, second, first] = wins, 1 - wins
    # Adding 1 throughout makes the system regular, and on the simplex it changes the objective by a constant.
    system = 1 - odds * odds.transpose(0, 2, 1)
    system[:, range(classes), range(classes)] += np.einsum("rji,rji->ri", odds, odds)
    shares = np.maximum(np.linalg.solve(system, np.ones((len(wins), classes, 1)))[:, :, 0], _SMALLEST**2)
    return shares / shares.sum(axis=1, keepdims=True)


@record("kernel_classifier", eq=False)
class Calibrated:
    """One machine for each pair of classes, with a sigmoid each."""

    expansion: KernelExpansion
    sigmoids: np.ndarray  # (pairs, 2) float64
    classes: int

    def __post_init__(self) -> None:
        pairs = len(self.expansion.intercepts)
        require_array(self, "sigmoids", np.float64, pairs, 2)
        require(self, "classes", self.classes > 1 and self.classes * (self.classes - 1) == 2 * pairs)

    def predict(self, features: np.ndarray, threads: int = 1) -> np.ndarray:
        """(rows, classes)."""
        chances = np.empty((features.shape[0], self.classes))
        tasks = spans(len(chances), _CELLS_PER_TASK // self.classes**2 + 1)

        def predict_span(span: tuple[int, int]) -> None:
            scores = self.expansion.predict(features[slice(*span)], max(1, threads // len(tasks)))
            wins = np.clip(_logistic(scores * self.sigmoids[:, 0] + self.sigmoids[:, 1]), _SMALLEST, 1 - _SMALLEST)
            chances[slice(*span)] = np.hstack([wins, 1 - wins]) if self.classes == 2 else _couple(wins, self.classes)

        with one_blas_thread():
            map_tasks(predict_span, tasks, threads)
        return chances
