"""Predictions from neighbours."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from foldwise.errors import InputError
from foldwise.models.neighbors.index import Batch, NeighborIndex

# Scaling the columns rounds them, which must not part rows that were equally far.
TIE_TOLERANCE = 1e-9


class Ballot(NamedTuple):
    """Who votes, and with what weight."""

    neighbors: int
    weights: Literal["uniform", "distance"] | Callable[[np.ndarray], np.ndarray]
    ties_vote: bool  # whether every row at the k-th distance votes, or just that many rows


def _tied_reach(distances: np.ndarray, count: int) -> np.ndarray:
    return distances[:, count - 1 : count] * (1 + TIE_TOLERANCE)


def _weights(ballot: Ballot, distances: np.ndarray) -> np.ndarray:
    if callable(ballot.weights):
        weights = np.asarray(ballot.weights(distances), np.float64)
    elif ballot.weights == "distance":
        # Relative to the nearest, so that nothing overflows. Rows at no distance outvote all others.
        weights = np.divide(distances[:, :1], distances, out=np.ones_like(distances), where=distances > 0)
    else:
        weights = np.ones_like(distances)
    return weights * (distances <= _tied_reach(distances, ballot.neighbors)) if ballot.ties_vote else weights


def _tally(
    ballot: Ballot, batch: Batch, targets: np.ndarray, classes: int, row_weights: np.ndarray | None
) -> np.ndarray:
    voters = slice(None if ballot.ties_vote else ballot.neighbors)
    rows, weights = batch.rows[:, voters], _weights(ballot, batch.distances[:, voters])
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


def without_self(batch: Batch) -> Batch:
    """For queries that are the index's own rows. Where duplicates crowded a row out, the last neighbour goes."""
    is_other = batch.rows != batch.queries[:, None]
    is_other[is_other.all(axis=1), -1] = False
    shape = len(batch.queries), batch.rows.shape[1] - 1
    return Batch(batch.queries, batch.distances[is_other].reshape(shape), batch.rows[is_other].reshape(shape))


def poll(
    index: NeighborIndex,
    targets: np.ndarray,
    classes: int,
    queries: np.ndarray | None,
    ballots: Sequence[Ballot],
    threads: int,
    row_weights: np.ndarray | None = None,
) -> list[np.ndarray]:
    """For each ballot, the classes' shares of the vote or the mean target, all from one search.

    `targets` holds class codes or values, (rows,) or (rows, outputs). With no queries, the rest predict each row.
    """
    is_self = queries is None
    queries = index.rows if queries is None else queries
    tied = max((ballot.neighbors for ballot in ballots if ballot.ties_vote), default=0)
    count = max(ballot.neighbors + ballot.ties_vote for ballot in ballots) + is_self

    def suffices(distances: np.ndarray) -> np.ndarray:
        if not tied:
            return np.ones(len(distances), bool)
        return distances[:, -1] > _tied_reach(distances, tied + is_self)[:, 0]

    shape = (queries.shape[0], *targets.shape[1:], *([classes] if classes else []))
    answers = [np.empty(shape) for _ in ballots]
    for found in index.search_until(queries, count, suffices, threads):
        batch = without_self(found) if is_self else found
        for ballot, answer in zip(ballots, answers, strict=True):
            answer[batch.queries] = _tally(ballot, batch, targets, classes, row_weights)
    return answers
