"""Random forests and extra trees. A tree depends only on the seed and its number, never on its thread."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from foldwise.engines.trees.cart.collection import Collection, Part, as_part
from foldwise.engines.trees.cart.grower import Grower, Ranked, rank_columns
from foldwise.engines.trees.cart.grown import GrownTrees
from foldwise.engines.trees.cart.settings import Training, TreeSettings
from foldwise.models.trees.ensemble import TreeEnsemble
from foldwise.models.trees.forest import AveragedTrees  # noqa: F401  # forward
from foldwise.runtime.threads import map_tasks

# Small trees are grown several to a call, up to about this many rows in all.
_BATCH_ROWS = 20_000
_MAX_BATCH = 10


def as_votes(trees: TreeEnsemble) -> TreeEnsemble:
    """Each leaf gives its whole vote to its likeliest class, the first among equals."""
    return replace(trees, values=np.eye(len(trees.start))[trees.values.argmax(axis=1)])


def grow_forests(
    training: Training,
    settings: Sequence[TreeSettings],
    count: int,
    threads: int = 1,
    *,
    draws: int = 0,
    balance: bool = False,
    earlier: GrownTrees | None = None,
    ranked: Ranked | None = None,
) -> list[GrownTrees]:
    """`count` trees, those of `earlier` included, for each of the settings, of which the first covers the others.

    Each is grown on `draws` rows drawn with replacement, or if that is 0 on all. With `balance`, each tree gives the
    classes of its draw equal weight.
    """
    batch, done = min(max(_BATCH_ROWS // len(training.target), 1), _MAX_BATCH), 0
    collections = [Collection(count, compact=True) for _ in settings]

    def add(first: int, parts: list[Part]) -> None:
        for collection, part in zip(collections, parts, strict=True):
            collection.add(first, part)

    if earlier is not None:
        add(0, [as_part(earlier)])
        done, ranked = (
            len(earlier),
            rank_columns(training, settings[0].random_thresholds, threads, earlier.trees.levels),
        )
    options: dict[str, Any] = {"batch": batch, "draws": draws, "balance": balance, "ranked": ranked}
    grower = Grower(training, settings[0], threads, exact=False, trims=settings[1:], **options)
    map_tasks(
        lambda first: add(first, grower.grow(first, min(first + batch, count))), range(done, count, batch), threads
    )
    return [collection.finish() for collection in collections]


def grow_forest(training: Training, settings: TreeSettings, count: int, threads: int = 1, **options: Any) -> GrownTrees:
    return grow_forests(training, [settings], count, threads, **options)[0]
