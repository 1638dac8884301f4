"""Members whose contributions are exact on their own scale, and the way from that scale to probabilities."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import exprel, log_softmax

from foldwise.engines.shapley import forest
from foldwise.engines.shapley.trees import shapley_values
from foldwise.families import family_of
from foldwise.families.base import LinearScores, TreeScores
from foldwise.features import DenseEncoder, Encoder, Matrix
from foldwise.features.sources import Sources
from foldwise.models.blend import Member
from foldwise.models.linear import Solution
from foldwise.models.trees import nodes
from foldwise.models.trees.ensemble import TreeEnsemble
from foldwise.table.inputs import Inputs

# By the last three bits of a node's test. Only a leaf has the third.
_KINDS = np.array([forest.MISSING_LEFT, forest.MISSING_RIGHT, forest.LEVELS, forest.LEVELS, forest.LEAF], np.uint8)


def survey(trees: TreeEnsemble) -> forest.Surveyed:
    tests = trees.nodes["test"]
    kinds = _KINDS.take(tests & 7)
    parts = tests >> nodes.FLAG_BITS, trees.nodes["child"], trees.nodes["threshold"], trees.values, trees.level_sets
    return forest.Surveyed.of(forest.Forest(trees.roots, trees.outputs, kinds, *parts), len(trees.start))


def tree_shap(
    trees: TreeEnsemble, surveyed: forest.Surveyed, features: np.ndarray, directions: np.ndarray, threads: int = 1
) -> np.ndarray:
    """(rows, columns) Shapley values of `directions · trees.predict(features)`."""
    if features.shape[1] != trees.columns:
        raise ValueError(f"The trees take {trees.columns} columns, not an array of shape {features.shape}.")
    binned = np.array(features, np.float64) if len(trees.levels) else features
    for column, levels in zip(trees.category_columns, trees.levels, strict=True):
        indices = np.searchsorted(levels, binned[:, column])
        binned[:, column] = np.where(levels[indices] == binned[:, column], indices + 1, 0)
    return shapley_values(surveyed, binned, directions, threads)


@dataclass(frozen=True)
class ExactExplainer(ABC):
    """A member whose scores are a centre plus a part from each encoded column."""

    sources: Sources
    centre: np.ndarray  # (outputs,)
    is_logit: bool  # whether the scores are log odds, or else the prediction itself

    @abstractmethod
    def _scores(self, features: Matrix, threads: int) -> np.ndarray: ...

    @abstractmethod
    def _parts(self, features: Matrix, directions: np.ndarray, threads: int) -> np.ndarray:
        """(rows, indices), which add up to `directions · (scores - centre)`."""

    @property
    def base(self) -> np.ndarray:
        """The prediction at the centre."""
        return np.exp(_log_shares(self.centre[None])[0]) if self.is_logit else self.centre

    def shapley_values(self, features: Matrix, directions: np.ndarray, threads: int) -> np.ndarray:
        """(rows, indices), which add up to `directions · (prediction - base)`."""
        if self.is_logit:
            ends = _log_shares(self.centre[None]), _log_shares(self._scores(features, threads))
            directions = _through_softmax(directions, *ends)[:, -len(self.centre) :]
        return self._parts(features, directions, threads)


def _log_shares(scores: np.ndarray) -> np.ndarray:
    """Two classes have one score, the log odds of the second."""
    return log_softmax(np.pad(scores, ((0, 0), (int(scores.shape[1] == 1), 0))), axis=1)


def _through_softmax(directions: np.ndarray, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Directions for the scores z that change as much as `directions` for the probabilities p, from their logarithms.

    With L the logarithmic mean of a class's two probabilities, Δp = L · Δlog p, and Δlog p = Δz - c. The Δp add up to
    0, which makes c the mean of Δz weighted by L.
    """
    means = np.exp(np.maximum(start, end)) * exprel(-np.abs(end - start))
    return means * (directions - (directions * means).sum(axis=1, keepdims=True) / means.sum(axis=1, keepdims=True))


@dataclass(frozen=True)
class _TreeExplainer(ExactExplainer):
    trees: TreeEnsemble
    surveyed: forest.Surveyed
    divisor: float

    def _scores(self, features: Matrix, threads: int) -> np.ndarray:
        return self.trees.predict(features, threads) / self.divisor

    def _parts(self, features: Matrix, directions: np.ndarray, threads: int) -> np.ndarray:
        return tree_shap(self.trees, self.surveyed, features, directions / self.divisor, threads) @ self.sources.shares


@dataclass(frozen=True)
class _LinearExplainer(ExactExplainer):
    solution: Solution
    means: np.ndarray  # of the encoded columns

    def _scores(self, features: Matrix, threads: int) -> np.ndarray:
        return self.solution.scores(features)

    def _parts(self, features: Matrix, directions: np.ndarray, threads: int) -> np.ndarray:
        parts = np.zeros((len(directions), self.sources.columns))
        for coefficients, direction in zip(self.solution.coefficients, directions.T, strict=True):
            slopes = self.sources.shares.multiply(coefficients[:, None]).tocsr()
            own: Any = features @ slopes
            parts += direction[:, None] * (
                (own if isinstance(own, np.ndarray) else own.toarray()) - self.means @ slopes
            )
        return parts


def exact_explainer(member: Member, encoder: Encoder, typical: Inputs) -> ExactExplainer | None:
    """None if the member's contributions must be sampled. `typical` stands for the training rows."""
    match family_of(member.family).additive_form(member.predictor):
        case LinearScores(coefficients, intercepts, link) if isinstance(encoder, DenseEncoder) and link != "log":
            means = np.asarray(encoder.encode(typical).mean(axis=0))
            means[: len(encoder.scaler.has_missing)] = 0  # standard scores
            solution = Solution(coefficients, intercepts)
            return _LinearExplainer(
                Sources.of(encoder, typical), solution.scores(means), link == "logit", solution, means
            )
        case TreeScores(trees, link, divisor) if link != "log":
            surveyed = survey(trees)
            centre = (trees.start + surveyed.expected) / divisor
            return _TreeExplainer(Sources.of(encoder, typical), centre, link == "logit", trees, surveyed, divisor)
    return None
