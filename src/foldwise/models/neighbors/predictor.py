"""Predictions from the k nearest neighbours, and the predictor that a model file holds."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, Self

import numpy as np

from foldwise.errors import InputError
from foldwise.models.neighbors.index import NeighborBatch, NeighborIndex
from foldwise.store.checks import require, require_array
from foldwise.store.records import record

# Scaling the columns rounds them, which must not part rows that were equally far.
TIE_TOLERANCE = 1e-9
Weighting = Literal["uniform", "distance"]


class VoteSettings(NamedTuple):
    """Who votes, and with what weight."""

    neighbors: int
    weights: Weighting | Callable[[np.ndarray], np.ndarray]
    ties_vote: bool  # whether every row at the k-th distance votes, or just that many rows


def _tie_radius(distances: np.ndarray, count: int) -> np.ndarray:
    return distances[:, count - 1 : count] * (1 + TIE_TOLERANCE)


def _weights(settings: VoteSettings, distances: np.ndarray) -> np.ndarray:
    if callable(settings.weights):
        weights = np.asarray(settings.weights(distances), np.float64)
    elif settings.weights == "distance":
        # Relative to the nearest, so that nothing overflows. Rows at no distance outvote all others.
        weights = np.divide(distances[:, :1], distances, out=np.ones_like(distances), where=distances > 0)
    else:
        weights = np.ones_like(distances)
    return weights * (distances <= _tie_radius(distances, settings.neighbors)) if settings.ties_vote else weights


def _tally(
    settings: VoteSettings, batch: NeighborBatch, targets: np.ndarray, classes: int, row_weights: np.ndarray | None
) -> np.ndarray:
    voters = slice(None if settings.ties_vote else settings.neighbors)
    rows, weights = batch.rows[:, voters], _weights(settings, batch.distances[:, voters])
    if row_weights is not None:
        weights = weights * row_weights[rows]
    totals = weights.sum(axis=1)
    if not totals.all():
        raise InputError("All neighbors of some sample have zero weight. Change `weights` so that one has more.")
    if not classes:
        return (np.einsum("qk,qk...->q...", weights, targets[rows]).T / totals).T
    cells = targets[rows].reshape(*rows.shape, targets[0].size)
    cells = cells + classes * np.arange(cells[:, 0].size).reshape(len(rows), 1, cells.shape[2])
    votes = np.bincount(cells.ravel(), weights.repeat(cells.shape[2]), cells[:, 0].size * classes)
    return (votes.reshape(len(rows), *targets.shape[1:], classes).T / totals).T


def without_self(batch: NeighborBatch) -> NeighborBatch:
    """For queries that are the index's own rows. Where duplicates crowded a row out, the last neighbour goes."""
    is_other = batch.rows != batch.queries[:, None]
    is_other[is_other.all(axis=1), -1] = False
    shape = len(batch.queries), batch.rows.shape[1] - 1
    return NeighborBatch(batch.queries, batch.distances[is_other].reshape(shape), batch.rows[is_other].reshape(shape))


def vote(
    index: NeighborIndex,
    targets: np.ndarray,
    classes: int,
    queries: np.ndarray | None,
    candidates: Sequence[VoteSettings],
    threads: int,
    row_weights: np.ndarray | None = None,
) -> list[np.ndarray]:
    """For each candidate, the classes' shares of the vote or the mean target, all from one search.

    `targets` holds class codes or values, (rows,) or (rows, outputs). With no queries, the rest predict each row.
    """
    is_self = queries is None
    queries = index.rows if queries is None else queries
    tied = max((settings.neighbors for settings in candidates if settings.ties_vote), default=0)
    count = max(settings.neighbors + settings.ties_vote for settings in candidates) + is_self

    def suffices(distances: np.ndarray) -> np.ndarray:
        if not tied:
            return np.ones(len(distances), bool)
        return distances[:, -1] > _tie_radius(distances, tied + is_self)[:, 0]

    shape = (queries.shape[0], *targets.shape[1:], *([classes] if classes else []))
    predictions = [np.empty(shape) for _ in candidates]
    for found in index.search_until(queries, count, suffices, threads):
        batch = without_self(found) if is_self else found
        for settings, prediction in zip(candidates, predictions, strict=True):
            prediction[batch.queries] = _tally(settings, batch, targets, classes, row_weights)
    return predictions


@record("nearest_neighbors", eq=False)
class NeighborVote:
    """The class frequencies get one vote beside the k neighbours, so that no class is called impossible."""

    index: NeighborIndex
    targets: np.ndarray  # (rows,) int64 class codes, or float64 values
    row_weights: np.ndarray | None
    classes: int  # 0 for regression
    count: int
    weights: Weighting
    ties_vote: bool

    def __post_init__(self) -> None:
        rows = len(self.index.rows)
        require(self, "classes", 0 <= self.classes < 2**16)
        require_array(self, "targets", np.int64 if self.classes else np.float64, rows, below=self.classes or None)
        require(self, "count", 0 < self.count <= rows)
        if self.row_weights is not None:
            require_array(self, "row_weights", np.float64, rows)

    @property
    def prior(self) -> np.ndarray:
        """The class frequencies."""
        totals = np.bincount(self.targets, self.row_weights, self.classes)
        return totals / totals.sum()

    def predict(self, features: np.ndarray, threads: int = 1) -> np.ndarray:
        return self.predict_together([self], features, threads)[0]

    def shared_state(self) -> tuple[object, ...]:
        return self.classes, self.targets, self.row_weights, self.index

    @classmethod
    def predict_together(
        cls, models: Sequence[Self], features: np.ndarray, threads: int, index: NeighborIndex | None = None
    ) -> list[np.ndarray]:
        """One search at the largest k. An `index` stands in for the models' own, as its copy on a GPU does."""
        first, settings = models[0], [VoteSettings(model.count, model.weights, model.ties_vote) for model in models]
        votes = vote(index or first.index, first.targets, first.classes, features, settings, threads, first.row_weights)
        if not first.classes:
            return votes
        prior = first.prior
        return [(shares * model.count + prior) / (model.count + 1) for model, shares in zip(models, votes, strict=True)]
