"""Fitting target encodings for categories with many levels, and embeddings for texts.

A category gets the smoothed target encoding of Micci-Barreca (2001). A text's TF-IDF gets a ridge regression's score,
the components of latent semantic analysis (LSA), and the terms that univariate feature selection finds.

A training row's label-derived numbers are cross-fitted: they come from the other side of an inner split that obeys
groups and time, so that a model sees them as noisy as they will be for new rows. Rows that no fold holds out get 0, the
average.
"""

from collections.abc import Sequence

import numpy as np

from foldwise.annotations import SparseMatrix
from foldwise.engines.conjugate_gradients import conjugate_gradients
from foldwise.models.encoders.embedding import LinearEmbedding
from foldwise.models.encoders.levels import Levels
from foldwise.objectives.tasks import has_classes
from foldwise.runtime.blas import one_blas_thread
from foldwise.runtime.threads import checkpoint
from foldwise.table.dataset import Dataset

MANY_LEVELS = 24
# Forward in time, a target encoding tells which inner fold a row is in. A model learns the drift from that clock, and
# misreads it on new rows. So there it is kept only where codes cannot hold the levels, and it explains this share.
MANY_LEVELS_IN_TIME, EXPLAINED_IN_TIME = 255, 0.05
MAX_OUTCOMES = 8  # classes that get a column each
SMOOTHING = 10  # a level's mean is shrunk as if it had this many more average rows
INNER_FOLDS, INNER_FOLDS_IN_TIME = 5, 9
LSA_COMPONENTS = 12
MAX_TEXTS_FITTED = 30_000
_RIDGE_PENALTY, _RIDGE_STEPS = 1.0, 8
_POWER_STEPS = 2
# A term that is this many deviations from chance gets a column of its own. Of 40,000 useless ones, seldom is any.
_MAX_SELECTED_TERMS, _MIN_Z_SCORE = 32, 5.0


def fit_embedding(
    rows: Dataset, levels: Sequence[Levels], slots: np.ndarray, terms: Sequence[SparseMatrix], seed: int
) -> tuple[LinearEmbedding, list[np.ndarray]]:
    """The maps for new rows, and cross-fitted columns for these rows in the form that its `transform` gives."""
    many = MANY_LEVELS if rows.time is None else MANY_LEVELS_IN_TIME
    has_many = [column.cardinality > many and len(column.values) > 1 for column in levels]
    fitter = _CrossFitter(rows, seed) if terms or any(has_many) else None
    target_encodings, projections, blocks = [], [], []
    for column, cells, is_encoded in zip(levels, slots, has_many, strict=True):
        table, block = np.empty((column.unseen + 1, 0)), np.empty((0, len(rows)))
        if fitter and is_encoded:
            table, block = fitter.target_encoding(cells, column.unseen + 1)
        target_encodings.append(table)
        blocks.append(block)
    for matrix in terms:
        assert fitter
        coefficients, scores = fitter.ridge_scores(matrix)
        sample = matrix[fitter.sampled_texts]
        components = np.hstack([_lsa_components(sample, seed), fitter.selected_terms(sample)])
        projections.append(np.hstack([coefficients, components]).astype(np.float32))
        blocks.append(np.vstack([scores, (matrix @ components).T]))
    return LinearEmbedding(tuple(target_encodings), tuple(projections)), blocks


class _CrossFitter:
    """The outcomes of training rows, and the inner folds that keep a row's own outcome out of its features."""

    def __init__(self, rows: Dataset, seed: int) -> None:
        if has_classes(rows.y):
            commonest = np.argsort(-np.bincount(rows.y), kind="stable")[:MAX_OUTCOMES]
            classes = np.sort(commonest) if len(commonest) > 2 else np.array([1])
            self.outcomes = (rows.y == classes[:, None]).astype(np.float64)
        else:
            self.outcomes = rows.y[None] / (np.abs(rows.y).max() or 1.0)
        self.weight = np.ones(len(rows)) if rows.weight is None else rows.weight / rows.weight.mean()
        count = INNER_FOLDS if rows.time is None else INNER_FOLDS_IN_TIME
        self.is_in_time, self.min_count = rows.time is not None, rows.min_count
        self.folds = rows.layout.folds(count, seed, earliest_share=1 / (count + 1))
        self.sampled_texts = np.arange(0, len(rows), -(-len(rows) // MAX_TEXTS_FITTED))

    def target_encoding(self, slots: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
        # A slot with few rows counts for nothing, not even in the mean, or the other slots would add up to its outcome.
        counted = self.weight * (np.bincount(slots) >= self.min_count)[slots]

        def encodings(positions: np.ndarray | slice) -> np.ndarray:
            cells, weight = slots[positions], counted[positions]
            sums = np.array([np.bincount(cells, weight * values[positions], size) for values in self.outcomes]).T
            totals = np.bincount(cells, weight, size)[:, None]
            return (sums - totals * sums.sum(axis=0) / (totals.sum() or 1.0)) / (totals + SMOOTHING)

        block = np.zeros_like(self.outcomes)
        for fold in self.folds:
            checkpoint()
            block[:, fold.held_out] = encodings(fold.training)[slots[fold.held_out]].T
        if self.is_in_time and not self._explains(block):
            return np.empty((size, 0)), block[:0]
        return encodings(slice(None)), block

    def _explains(self, block: np.ndarray) -> bool:
        centred = self.outcomes - np.average(self.outcomes, axis=1, weights=self.weight, keepdims=True)
        before, after = (centred**2 @ self.weight), ((centred - block) ** 2 @ self.weight)
        return bool((after < (1 - EXPLAINED_IN_TIME) * before).any())

    def ridge_scores(self, terms: SparseMatrix) -> tuple[np.ndarray, np.ndarray]:
        def coefficients(positions: np.ndarray) -> np.ndarray:
            positions = positions[:: -(-len(positions) // MAX_TEXTS_FITTED)]
            return _ridge(terms[positions], self.outcomes[:, positions].T, self.weight[positions, None])

        block = np.zeros_like(self.outcomes)
        for fold in self.folds:
            checkpoint()
            block[:, fold.held_out] = (terms[fold.held_out] @ coefficients(fold.training)).T
        return coefficients(np.arange(terms.shape[0])), block

    def selected_terms(self, terms: SparseMatrix) -> np.ndarray:
        """(terms, chosen) with a 1 for each. One sum over all terms hides their thresholds and their interactions."""
        outcomes, weight = self.outcomes[:, self.sampled_texts].T, self.weight[self.sampled_texts, None]
        centred = _centred(outcomes, weight)
        # The larger of two variances, or a rare term would pass for meeting one row of a rare class, or none.
        means, squares, powers = terms.mean(axis=0)[:, None], centred**2, (terms * terms).T
        own = powers @ squares - 2 * means * (terms.T @ squares) + means**2 * squares.sum(axis=0)
        pooled = (powers.mean(axis=1)[:, None] - means**2) * squares.sum(axis=0)
        z_scores = (np.abs(terms.T @ centred) / np.sqrt(np.maximum(own, pooled).clip(1e-12))).max(axis=1)
        best = np.argsort(-z_scores, kind="stable")[:_MAX_SELECTED_TERMS]
        return (np.arange(len(z_scores))[:, None] == best[z_scores[best] > _MIN_Z_SCORE]).astype(np.float32)


def _centred(outcomes: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """W (y - mean), for (rows, outcomes)."""
    return weight * (outcomes - (weight * outcomes).sum(axis=0) / weight.sum())


def _ridge(terms: SparseMatrix, outcomes: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """A few steps of conjugate gradients on (X'WX + penalty) b = X'W (y - mean), for all outcomes at once."""
    transposed = terms.T

    def multiply(direction: np.ndarray) -> np.ndarray:
        return transposed @ (weight * (terms @ direction)) + _RIDGE_PENALTY * direction

    return conjugate_gradients(multiply, transposed @ _centred(outcomes, weight), _RIDGE_STEPS).solution


def _lsa_components(terms: SparseMatrix, seed: int) -> np.ndarray:
    """(terms, components): the leading right singular vectors, by the randomised method of Halko et al. (2011)."""
    basis = np.random.default_rng(seed).normal(size=(terms.shape[1], min(LSA_COMPONENTS, *terms.shape)))
    with one_blas_thread():
        for _ in range(_POWER_STEPS + 1):
            basis = np.linalg.qr(terms.T @ (terms @ basis))[0]
        basis = basis @ np.linalg.svd(terms @ basis, full_matrices=False)[2].T
    return basis.astype(np.float32)
