"""Exact contributions: TreeSHAP (Lundberg et al., 2020) and linear SHAP, carried from raw scores to probabilities."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy.special import exprel

from foldwise.engines.shapley import forest
from foldwise.engines.shapley.trees import shapley_values
from foldwise.explain.columns import as_dense
from foldwise.explain.study import additive_form
from foldwise.families.base import LinearScores, TreeScores
from foldwise.models.blend import Member
from foldwise.models.encoders import DenseEncoder, Encoder, Matrix
from foldwise.models.encoders.sources import Sources
from foldwise.models.trees import nodes
from foldwise.models.trees.ensemble import TreeEnsemble
from foldwise.objectives.links import IDENTITY, LOGIT, SOFTMAX, Link
from foldwise.table.inputs import Inputs

# By the last three bits of a node's test. Only a leaf has the third.
_KINDS = np.array([forest.MISSING_LEFT, forest.MISSING_RIGHT, forest.LEVELS, forest.LEVELS, forest.LEAF], np.uint8)


def prepare_forest(trees: TreeEnsemble) -> forest.PreparedForest:
    tests = trees.nodes["test"]
    kinds = _KINDS.take(tests & 7)
    parts = tests >> nodes.FLAG_BITS, trees.nodes["child"], trees.nodes["threshold"], trees.values, trees.level_sets
    return forest.PreparedForest.of(forest.FlatForest(trees.roots, trees.outputs, kinds, *parts), len(trees.start))


def tree_shap(
    trees: TreeEnsemble, prepared: forest.PreparedForest, features: np.ndarray, directions: np.ndarray, threads: int = 1
) -> np.ndarray:
    """(rows, columns) Shapley values of `directions · trees.predict(features)`."""
    if features.shape[1] != trees.columns:
        raise ValueError(f"The trees take {trees.columns} columns, not an array of shape {features.shape}.")
    binned = np.array(features, np.float64) if len(trees.levels) else features
    for column, levels in zip(trees.category_columns, trees.levels, strict=True):
        indices = np.searchsorted(levels, binned[:, column])
        binned[:, column] = np.where(levels[indices] == binned[:, column], indices + 1, 0)
    return shapley_values(prepared, binned, directions, threads)


@dataclass(frozen=True)
class ExactExplainer(ABC):
    """A member whose raw scores are their expected value plus a part from each encoded column."""

    sources: Sources
    expected: np.ndarray  # (outputs,)
    link: Link

    @abstractmethod
    def _raw_scores(self, features: Matrix, threads: int) -> np.ndarray: ...

    @abstractmethod
    def _raw_values(self, features: Matrix, directions: np.ndarray, threads: int) -> np.ndarray:
        """(rows, input columns), which add up to `directions · (raw scores - expected)`."""

    @property
    def base(self) -> np.ndarray:
        """The prediction at the expected raw scores."""
        return self.expected if self.link is IDENTITY else self.link.inverse(self.expected[None])[0]

    def shapley_values(self, features: Matrix, directions: np.ndarray, threads: int) -> np.ndarray:
        """(rows, input columns), which add up to `directions · (prediction - base)`."""
        if self.link is not IDENTITY:
            ends = map(self.link.log_inverse, (self.expected[None], self._raw_scores(features, threads)))
            directions = _through_softmax(directions, *ends)[:, -len(self.expected) :]
        return self._raw_values(features, directions, threads)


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
    prepared: forest.PreparedForest
    divisor: float

    def _raw_scores(self, features: Matrix, threads: int) -> np.ndarray:
        return self.trees.predict(features, threads) / self.divisor

    def _raw_values(self, features: Matrix, directions: np.ndarray, threads: int) -> np.ndarray:
        return tree_shap(self.trees, self.prepared, features, directions / self.divisor, threads) @ self.sources.shares


@dataclass(frozen=True)
class _LinearExplainer(ExactExplainer):
    form: LinearScores
    means: np.ndarray  # of the encoded columns

    def _raw_scores(self, features: Matrix, threads: int) -> np.ndarray:
        return features @ self.form.coefficients.T + self.form.intercepts

    def _raw_values(self, features: Matrix, directions: np.ndarray, threads: int) -> np.ndarray:
        values = np.zeros((len(directions), self.sources.columns))
        for coefficients, direction in zip(self.form.coefficients, directions.T, strict=True):
            slopes = self.sources.shares.multiply(coefficients[:, None]).tocsr()
            values += direction[:, None] * (as_dense(features @ slopes) - self.means @ slopes)
        return values


def exact_explainer(member: Member, encoder: Encoder, background: Inputs) -> ExactExplainer | None:
    """None if the member's contributions must be sampled. `background` stands for the training rows."""
    form = additive_form(member)
    if form is None or form.link not in (IDENTITY, LOGIT, SOFTMAX):
        return None
    if isinstance(form, TreeScores):
        prepared = prepare_forest(form.trees)
        expected = (form.trees.start + prepared.expected) / form.divisor
        return _TreeExplainer(encoder.sources(background), expected, form.link, form.trees, prepared, form.divisor)
    if not isinstance(encoder, DenseEncoder):
        return None
    means = np.asarray(encoder.transform(background).mean(axis=0))
    means[: len(encoder.scaler.has_missing)] = 0  # standard scores
    expected = means @ form.coefficients.T + form.intercepts
    return _LinearExplainer(encoder.sources(background), expected, form.link, form, means)
