"""What a forest's trees say about the rows that they were not grown on."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from foldwise.engines.trees.cart.sampling import draw_counts, make_sample
from foldwise.engines.trees.cart.settings import Training
from foldwise.models.trees.ensemble import TreeEnsemble
from foldwise.runtime.threads import map_tasks, spans


@dataclass(frozen=True)
class OutOfBag:
    """`correlation` is that of two trees' errors on a row that neither saw, taken about zero so that it includes what
    all trees get wrong. B trees then have correlation + (1 - correlation) / B of one tree's squared error."""

    predictions: np.ndarray  # (rows, width); NaN for a row that every tree drew
    curve: np.ndarray  # accuracy or R² of the first 1, 2, ... trees, on the rows that any of them left out
    correlation: float


def bootstrap_counts(rows: int, weight: np.ndarray | None, seed: int, draws: int, trees: int) -> Iterator[np.ndarray]:
    """How often each tree drew each row."""
    sample = make_sample(np.zeros(rows, np.uint8), weight, bootstrap=True)
    for tree in range(trees):
        counts = np.empty(rows, np.uint32)
        draw_counts(sample, np.uint64(seed), tree, draws, counts)
        yield counts


def _left_out(
    trees: TreeEnsemble, training: Training, seed: int, draws: int, threads: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each tree's left-out rows, and its predictions for them."""
    all_counts = bootstrap_counts(len(training.target), training.weight, seed, draws, len(trees.outputs))

    def predict(task: tuple[int, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        rows = np.flatnonzero(task[1] == 0)
        features = training.features
        left_out = features.take(rows, axis=0) if isinstance(features, np.ndarray) else features[rows]
        return rows, trees.select(np.array(task[:1])).predict(left_out)

    for start, stop in spans(len(trees.outputs), 2 * threads):
        yield from map_tasks(predict, zip(range(start, stop), all_counts, strict=False), threads)


def out_of_bag(trees: TreeEnsemble, training: Training, seed: int, draws: int, threads: int) -> OutOfBag:
    target, classes = training.target, training.classes
    y = np.eye(classes)[target] if classes else target[:, None]
    sums, votes, squares, losses = np.zeros(y.shape), *np.zeros((3, len(y)))
    curve = []
    for rows, predicted in _left_out(trees, training, seed, draws, threads):
        errors = predicted - y[rows]
        squares[rows] += np.einsum("ij,ij->i", errors, errors)
        sums[rows] = so_far = sums[rows] + predicted
        votes[rows] += 1
        losses[rows] = (
            so_far.argmax(axis=1) != target[rows] if classes else (so_far[:, 0] / votes[rows] - target[rows]) ** 2
        )
        judged = np.count_nonzero(votes)
        scale = judged if classes or not judged else judged * target.var(where=votes > 0)
        curve.append(1 - losses.sum() / scale if scale else np.nan)
    with np.errstate(invalid="ignore", divide="ignore"):
        # Over the ordered pairs of a row's trees, the products of errors add up to the squared sum less the squares.
        products = ((sums - votes[:, None] * y) ** 2).sum(axis=1) - squares
        correlation = (products / (votes * (votes - 1)))[votes > 1].sum() / (squares / votes)[votes > 1].sum()
        return OutOfBag(sums / votes[:, None], np.array(curve), float(correlation))
