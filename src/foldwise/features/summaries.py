"""A few numbers for each category with many levels and for each text, most of them learned from the labels.

A training row's numbers are cross-fitted: they come from the other side of an inner split that obeys groups and time,
so that a model sees them as noisy as they will be for new rows. Rows that no fold holds out get 0, the average.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from foldwise.features.levels import Levels
from foldwise.runtime.threads import checkpoint
from foldwise.store.checks import require
from foldwise.store.records import record
from foldwise.table.dataset import Dataset

MANY_LEVELS = 24
# Forward in time, a statistic's values tell which inner fold a row is in. A model learns the drift from that clock, and
# misreads it on new rows. So there it is kept only where codes cannot hold the levels, and it explains this share.
MANY_LEVELS_IN_TIME, EXPLAINED_IN_TIME = 255, 0.05
MAX_OUTCOMES = 8  # classes that get a statistic each
PRIOR_ROWS = 10  # a level's mean is shrunk as if it had this many more average rows
INNER_FOLDS, INNER_FOLDS_IN_TIME = 5, 9
TOPICS = 12
MAX_TEXTS_FITTED = 30_000
_RIDGE_PENALTY, _RIDGE_STEPS = 1.0, 8
_POWER_STEPS = 2
# A term that is this many deviations from chance gets a column of its own. Of 40,000 useless ones, seldom is any.
_MOST_TELLING_TERMS, _TELLING_DEVIATIONS = 32, 5.0


@record("target_encoding_and_lsa")
class Summaries:
    """Linear maps from a level's slot, or a text's terms, to numbers."""

    effects: tuple[np.ndarray, ...]  # for each category: (slots, outcomes), with no outcomes if it has few levels
    projections: tuple[np.ndarray, ...]  # for each text: (terms, outcomes + topics + telling terms)

    def __post_init__(self) -> None:
        for name, dtype in (("effects", np.float64), ("projections", np.float32)):
            for table in getattr(self, name):
                require(self, name, table.dtype == dtype and table.ndim == 2 and np.isfinite(table).all())

    @classmethod
    def learn(
        cls, rows: Dataset, levels: Sequence[Levels], slots: np.ndarray, terms: Sequence[Any], seed: int
    ) -> tuple[Self, list[np.ndarray]]:
        """The maps for new rows, and cross-fitted blocks for these rows in the form that `blocks` gives."""
        many = MANY_LEVELS if rows.time is None else MANY_LEVELS_IN_TIME
        crowded = [len(column.values) > many for column in levels]
        labels = _Labels(rows, seed) if terms or any(crowded) else None
        effects, projections, blocks = [], [], []
        for column, cells, is_crowded in zip(levels, slots, crowded, strict=True):
            table, block = np.empty((column.unseen + 1, 0)), np.empty((0, len(rows)))
            if labels and is_crowded:
                table, block = labels.of_category(cells, column.unseen + 1)
            effects.append(table)
            blocks.append(block)
        for matrix in terms:
            assert labels
            table, block = labels.of_text(matrix)
            fitted = matrix[labels.fitted_texts]
            topics = np.hstack([_topics(fitted, seed), labels.telling_terms(fitted)])
            projections.append(np.hstack([table, topics]).astype(np.float32))
            blocks.append(np.vstack([block, (matrix @ topics).T]))
        return cls(tuple(effects), tuple(projections)), blocks

    @cached_property
    def _crowded(self) -> list[tuple[int, np.ndarray]]:
        return [(place, table.T.copy()) for place, table in enumerate(self.effects) if table.shape[1]]

    @cached_property
    def _wide_projections(self) -> list[np.ndarray]:
        """SciPy would otherwise convert a whole table for each product."""
        return [table.astype(np.float64) for table in self.projections]

    def fit_together(self, levels: Sequence[Levels]) -> bool:
        """Whether every slot of these categories has its effects."""
        return [len(table) for table in self.effects] == [known.unseen + 1 for known in levels]

    def blocks(self, slots: np.ndarray, terms: Sequence[Any]) -> list[np.ndarray]:
        """(numbers, rows) for each category that has any, then for each text."""
        blocks = [table.take(slots[place], axis=1) for place, table in self._crowded]
        return blocks + [(matrix @ table).T for table, matrix in zip(self._wide_projections, terms, strict=True)]


class _Labels:
    """The outcomes of training rows, and the inner folds that keep a row's own outcome out of its features."""

    def __init__(self, rows: Dataset, seed: int) -> None:
        if rows.y.dtype.kind == "i":
            commonest = np.argsort(-np.bincount(rows.y), kind="stable")[:MAX_OUTCOMES]
            classes = np.sort(commonest) if len(commonest) > 2 else np.array([1])
            self.outcomes = (rows.y == classes[:, None]).astype(np.float64)
        else:
            self.outcomes = rows.y[None] / (np.abs(rows.y).max() or 1.0)
        self.weight = np.ones(len(rows)) if rows.weight is None else rows.weight / rows.weight.mean()
        count = INNER_FOLDS if rows.time is None else INNER_FOLDS_IN_TIME
        self.is_in_time = rows.time is not None
        self.folds = rows.layout.folds(count, seed, earliest_share=1 / (count + 1))
        self.fitted_texts = np.arange(0, len(rows), -(-len(rows) // MAX_TEXTS_FITTED))

    def of_category(self, slots: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
        def effects(positions: Any) -> np.ndarray:
            cells, weight = slots[positions], self.weight[positions]
            sums = np.array([np.bincount(cells, weight * values[positions], size) for values in self.outcomes]).T
            totals = np.bincount(cells, weight, size)[:, None]
            return (sums - totals * sums.sum(axis=0) / totals.sum()) / (totals + PRIOR_ROWS)

        block = np.zeros_like(self.outcomes)
        for fold in self.folds:
            checkpoint()
            block[:, fold.held_out] = effects(fold.training)[slots[fold.held_out]].T
        if self.is_in_time and not self._explains(block):
            return np.empty((size, 0)), block[:0]
        return effects(slice(None)), block

    def _explains(self, block: np.ndarray) -> bool:
        centred = self.outcomes - np.average(self.outcomes, axis=1, weights=self.weight, keepdims=True)
        before, after = (centred**2 @ self.weight), ((centred - block) ** 2 @ self.weight)
        return bool((after < (1 - EXPLAINED_IN_TIME) * before).any())

    def of_text(self, terms: Any) -> tuple[np.ndarray, np.ndarray]:
        def coefficients(positions: np.ndarray) -> np.ndarray:
            positions = positions[:: -(-len(positions) // MAX_TEXTS_FITTED)]
            return _ridge(terms[positions], self.outcomes[:, positions].T, self.weight[positions, None])

        block = np.zeros_like(self.outcomes)
        for fold in self.folds:
            checkpoint()
            block[:, fold.held_out] = (terms[fold.held_out] @ coefficients(fold.training)).T
        return coefficients(np.arange(terms.shape[0])), block

    def telling_terms(self, terms: Any) -> np.ndarray:
        """(terms, chosen) with a 1 for each. One sum over all terms hides their thresholds and their interactions."""
        outcomes, weight = self.outcomes[:, self.fitted_texts].T, self.weight[self.fitted_texts, None]
        centred = _centred(outcomes, weight)
        # The larger of two variances, or a rare term would pass for meeting one row of a rare class, or none.
        means, squares, powers = terms.mean(axis=0)[:, None], centred**2, (terms * terms).T
        own = powers @ squares - 2 * means * (terms.T @ squares) + means**2 * squares.sum(axis=0)
        pooled = (powers.mean(axis=1)[:, None] - means**2) * squares.sum(axis=0)
        deviations = (np.abs(terms.T @ centred) / np.sqrt(np.maximum(own, pooled).clip(1e-12))).max(axis=1)
        best = np.argsort(-deviations, kind="stable")[:_MOST_TELLING_TERMS]
        return (np.arange(len(deviations))[:, None] == best[deviations[best] > _TELLING_DEVIATIONS]).astype(np.float32)


def _centred(outcomes: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """W (y - mean), for (rows, outcomes)."""
    return weight * (outcomes - (weight * outcomes).sum(axis=0) / weight.sum())


def _ridge(terms: Any, outcomes: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """A few steps of conjugate gradients on (X'WX + penalty) b = X'W (y - mean), for all outcomes at once."""
    transposed = terms.T
    residual = transposed @ _centred(outcomes, weight)
    solution, direction, size = np.zeros_like(residual), residual, (residual**2).sum(axis=0)
    tiny = np.finfo(np.float64).tiny
    for _ in range(_RIDGE_STEPS):
        image = transposed @ (weight * (terms @ direction)) + _RIDGE_PENALTY * direction
        step = size / ((direction * image).sum(axis=0) + tiny)
        solution += step * direction
        residual = residual - step * image
        size, before = (residual**2).sum(axis=0), size
        direction = residual + size / (before + tiny) * direction
    return solution


def _topics(terms: Any, seed: int) -> np.ndarray:
    """(terms, topics): the leading right singular vectors, by the randomised method of Halko et al. (2011)."""
    from foldwise.runtime.blas import one_blas_thread

    basis = np.random.default_rng(seed).normal(size=(terms.shape[1], min(TOPICS, *terms.shape)))
    with one_blas_thread():
        for _ in range(_POWER_STEPS + 1):
            basis = np.linalg.qr(terms.T @ (terms @ basis))[0]
        basis = basis @ np.linalg.svd(terms @ basis, full_matrices=False)[2].T
    return basis.astype(np.float32)
