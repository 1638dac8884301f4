"""Random forests (Breiman, 2001) and extra trees (Geurts, Ernst and Wehenkel, 2006), with out-of-bag estimates.

A tree depends only on the seed and its number, never on its thread.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from foldwise.engines.trees.cart.grower import CartGrower
from foldwise.engines.trees.cart.grown import GrownTrees, TreeCollector, as_batch
from foldwise.engines.trees.cart.keys import Presorted
from foldwise.engines.trees.cart.sampling import draw_counts, make_sampler
from foldwise.engines.trees.cart.settings import CartData, TreeSettings
from foldwise.models.trees.ensemble import TreeEnsemble
from foldwise.runtime.threads import map_tasks, spans

# Small trees are grown several to a call, up to about this many rows in all.
_BATCH_ROWS = 20_000
_MAX_BATCH = 10


def as_votes(trees: TreeEnsemble) -> TreeEnsemble:
    """Each leaf gives its whole vote to its likeliest class, the first among equals."""
    return replace(trees, values=np.eye(len(trees.start))[trees.values.argmax(axis=1)])


def grow_forests(
    data: CartData, settings: Sequence[TreeSettings], presorted: Presorted, threads: int, warm_start: GrownTrees | None
) -> list[GrownTrees]:
    """For each of a group's settings, as many trees as the first asks for, those of `warm_start` included."""
    count, batch = settings[0].n_estimators, min(max(_BATCH_ROWS // len(data.y), 1), _MAX_BATCH)
    settings = [replace(one, n_estimators=count) for one in settings]
    collectors = {one: TreeCollector(count, compact=True) for one in settings}
    grower = CartGrower(data, list(collectors), presorted, batch)
    if warm_start is not None:
        collectors[settings[0]].add(0, as_batch(warm_start))

    def grow(first: int) -> None:
        for collector, trees in zip(collectors.values(), grower.grow(first, min(first + batch, count)), strict=True):
            collector.add(first, trees)

    map_tasks(grow, range(len(warm_start or ()), count, batch), threads)
    forests = {one: collector.finish() for one, collector in collectors.items()}
    return [forests[one] for one in settings]


@dataclass(frozen=True)
class OutOfBag:
    """`correlation` is that of two trees' errors on a row that neither saw, taken about zero so that it includes what
    all trees get wrong. B trees then have correlation + (1 - correlation) / B of one tree's squared error."""

    predictions: np.ndarray  # (rows, width); NaN for a row that every tree drew
    curve: np.ndarray  # accuracy or R² of the first 1, 2, ... trees, on the rows that any of them left out
    correlation: float


def bootstrap_counts(rows: int, weight: np.ndarray | None, seed: int, size: int, trees: int) -> Iterator[np.ndarray]:
    """How often each tree drew each row."""
    sampler = make_sampler(np.arange(rows, dtype=np.int64), weight, bootstrap=True)
    for tree in range(trees):
        counts = np.empty(rows, np.uint32)
        draw_counts(sampler, np.uint64(seed), tree, size, counts)
        yield counts


def _left_out(
    trees: TreeEnsemble, data: CartData, settings: TreeSettings, threads: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each tree's out-of-bag rows, and its predictions for them."""
    all_counts = bootstrap_counts(len(data.y), data.weight, settings.seed, settings.bootstrap_size, len(trees.outputs))

    def predict(task: tuple[int, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        rows = np.flatnonzero(task[1] == 0)
        features = data.features
        left_out = features.take(rows, axis=0) if isinstance(features, np.ndarray) else features[rows]
        return rows, trees.select(np.array(task[:1])).predict(left_out)

    for start, stop in spans(len(trees.outputs), 2 * threads):
        yield from map_tasks(predict, zip(range(start, stop), all_counts, strict=False), threads)


def out_of_bag(trees: TreeEnsemble, data: CartData, settings: TreeSettings, threads: int) -> OutOfBag:
    target, classes = data.y, data.classes
    y = np.eye(classes)[target] if classes else target[:, None]
    sums, votes, squares, losses = np.zeros(y.shape), *np.zeros((3, len(y)))
    curve = []
    for rows, predicted in _left_out(trees, data, settings, threads):
        errors = predicted - y[rows]
        squares[rows] += np.einsum("ij,ij->i", errors, errors)
        sums[rows] = so_far = sums[rows] + predicted
        votes[rows] += 1
        losses[rows] = (
            so_far.argmax(axis=1) != target[rows] if classes else (so_far[:, 0] / votes[rows] - target[rows]) ** 2
        )
        scored = np.count_nonzero(votes)
        scale = scored if classes or not scored else scored * target.var(where=votes > 0)
        curve.append(1 - losses.sum() / scale if scale else np.nan)
    with np.errstate(invalid="ignore", divide="ignore"):
        # Over the ordered pairs of a row's trees, the products of errors add up to the squared sum less the squares.
        products = ((sums - votes[:, None] * y) ** 2).sum(axis=1) - squares
        correlation = (products / (votes * (votes - 1)))[votes > 1].sum() / (squares / votes)[votes > 1].sum()
        return OutOfBag(sums / votes[:, None], np.array(curve), float(correlation))
