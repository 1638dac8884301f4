"""Naive Bayes over mixed columns: normal numbers, categorical codes and multinomial words.

A missing number and an unknown level say nothing. So that a missing number can drop out, a normal log density is
written as a sum over whether the number is there, its value and its square.
"""

import numpy as np

from foldwise.models.bayes.blocks import ANY_AMOUNT, COUNTS, blocked_rows
from foldwise.models.bayes.likelihoods import AdditiveLikelihood, CategoricalLikelihood, LogLikelihood
from foldwise.models.bayes.posterior import JOINT, posterior
from foldwise.models.encoders.bayes import MixedMatrix
from foldwise.objectives.links import softmax
from foldwise.store.checks import require, require_array
from foldwise.store.records import record


def powers_of(parts: MixedMatrix) -> np.ndarray:
    is_there = ~np.isnan(parts.numbers)
    values = np.where(is_there, parts.numbers, 0)
    return np.hstack([is_there, values, values * values])


@record("naive_bayes")
class MixedBayes:
    """Each table has a line for each class."""

    log_priors: np.ndarray
    number_slopes: np.ndarray  # of `powers_of`
    level_logs: np.ndarray  # each code column's unknown level, then its known ones
    edges: np.ndarray
    term_logs: np.ndarray

    def __post_init__(self) -> None:
        require_array(self, "log_priors", np.float64, None)
        require_array(self, "edges", np.int64, None)
        require(self, "edges", len(self.edges) and self.edges[0] == 0 and (self.edges[1:] > self.edges[:-1]).all())
        require(self, "log_priors", len(self.log_priors) and np.isfinite(self.log_priors).all())
        for name, width in (("number_slopes", None), ("level_logs", self.edges[-1]), ("term_logs", None)):
            require_array(self, name, np.float64, len(self.log_priors), width)
            require(self, name, np.isfinite(getattr(self, name)).all())

    def predict(self, features: MixedMatrix, threads: int = 1) -> np.ndarray:
        joint, zeros = np.tile(self.log_priors, (features.shape[0], 1)), np.zeros(len(self.log_priors))
        numbers = AdditiveLikelihood(ANY_AMOUNT, zeros, self.number_slopes)
        parts: list[tuple[np.ndarray, int, LogLikelihood]] = [
            (powers_of(features), self.number_slopes.shape[1], numbers),
            (features.codes + 1, len(self.edges) - 1, CategoricalLikelihood(self.level_logs, self.edges)),
            (features.terms, self.term_logs.shape[1], AdditiveLikelihood(COUNTS, zeros, self.term_logs)),
        ]
        for matrix, width, likelihood in parts:
            if width != (0 if matrix is None else matrix.shape[1]):
                raise ValueError("the features do not fit the Naive Bayes model")
            if width and len(joint):
                joint += posterior(blocked_rows(matrix, threads), likelihood, zeros, JOINT, threads)
        return softmax(joint)
