"""Which columns of a wide table are worth measuring: those that members lean on, and those that follow the target."""

from typing import Any

import numpy as np

from foldwise.features.screening import associations, outcomes_of
from foldwise.features.sources import Sources
from foldwise.models.blend import Blend
from foldwise.models.linear import LinearModel
from foldwise.models.trees.ensemble import TreeEnsemble
from foldwise.models.trees.nodes import FLAG_BITS, LEAF
from foldwise.table.dataset import Dataset
from foldwise.table.inputs import Coded, Inputs

_CELLS, _LEAST_ROWS, _MOST_ROWS = 1_000_000, 300, 2_000
_LEVELS_OF_TREES = 5


def promising(blend: Blend, rows: Dataset, count: int, seed: int) -> np.ndarray:
    """`count` places, taken in turn from the two rankings."""
    inputs = rows.inputs
    sampled = rows.layout.subset(min(max(_CELLS // inputs.columns, _LEAST_ROWS), _MOST_ROWS), seed)
    ranks = np.full(inputs.columns, np.inf)
    for scores in (_reliance(blend, inputs), _association(rows, sampled)):
        order = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores > 0)]
        ranks[order] = np.minimum(ranks[order], np.arange(len(order)))
    return np.sort(np.argsort(ranks, kind="stable")[:count])


def _reliance(blend: Blend, like: Inputs) -> np.ndarray:
    totals, sources = np.zeros(like.columns), {}
    for member in blend.members:
        if isinstance(member.predictor, LinearModel):
            uses = np.abs(member.predictor.coefficients).sum(axis=0)
        elif isinstance(trees := getattr(member.predictor, "trees", None), TreeEnsemble):
            uses = _splits_near_roots(trees)
        else:
            continue
        if member.encoder not in sources:
            sources[member.encoder] = Sources.of(blend.encoders[member.encoder], like)
        totals += member.weight * (uses / (uses.sum() or 1)) @ sources[member.encoder].shares
    return totals


def _splits_near_roots(trees: TreeEnsemble) -> np.ndarray:
    uses, roots = np.zeros(trees.columns), trees.roots[:-1]
    places = roots
    for depth in range(_LEVELS_OF_TREES):
        is_split = trees.nodes["test"][places] != LEAF
        splits, roots = trees.nodes[places[is_split]], roots[is_split]
        uses += np.bincount(splits["test"] >> FLAG_BITS, minlength=len(uses)) / 2**depth
        places, roots = np.append(roots + splits["child"], roots + splits["child"] + 1), np.tile(roots, 2)
    return uses


def _association(rows: Dataset, positions: np.ndarray) -> np.ndarray:
    """How far each column's chi-square lies above chance, in standard deviations. Dates and texts come first."""
    inputs, (outcomes, freedom) = rows.inputs, outcomes_of(rows, positions)

    def of_category(column: Coded) -> float:
        _, codes, sizes = np.unique(column.codes[positions], return_inverse=True, return_counts=True)
        share = sum((np.square(np.bincount(codes, outcome)) / sizes).sum() for outcome in outcomes)
        return _above_chance(len(positions) * share, freedom * max(len(sizes) - 1, 1))

    numbers, categories = _above_chance(*associations(rows, positions)), list(map(of_category, inputs.categories))
    return np.concatenate([numbers, [np.inf] * len(inputs.dates), categories, [np.inf] * len(inputs.texts)])


def _above_chance(statistic: Any, freedom: int) -> Any:
    return (statistic - freedom) / np.sqrt(2 * freedom)
