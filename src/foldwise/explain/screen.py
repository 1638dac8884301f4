"""Which columns of a wide table are worth measuring: those that members lean on, and those that follow the target."""

import numpy as np

from foldwise.engines.linear.model import LinearModel
from foldwise.engines.trees.ensemble import TreeEnsemble
from foldwise.engines.trees.nodes import FLAG_BITS, LEAF
from foldwise.families.blend import Blend
from foldwise.features.scaling import Scaler
from foldwise.features.sources import Sources
from foldwise.table.dataset import Dataset
from foldwise.table.inputs import Inputs

_CELLS, _LEAST_ROWS, _MOST_ROWS = 1_000_000, 300, 2_000
_CLASSES, _LEVELS_OF_TREES, _MOST_DEVIATIONS = 8, 5, 3


def promising(blend: Blend, rows: Dataset, count: int, seed: int) -> np.ndarray:
    """`count` places, taken in turn from the two rankings."""
    inputs = rows.inputs
    sample = rows.take(rows.layout.subset(min(max(_CELLS // inputs.columns, _LEAST_ROWS), _MOST_ROWS), seed))
    ranks = np.full(inputs.columns, np.inf)
    for scores in (_reliance(blend, inputs), _association(sample)):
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


def _association(rows: Dataset) -> np.ndarray:
    """How far each column's best chi-square lies above chance, in standard deviations. Dates and texts come first."""
    inputs = rows.inputs
    if rows.truth.dtype.kind == "i":
        outcomes = _unit(rows.truth == np.argsort(-np.bincount(rows.truth), kind="stable")[:_CLASSES, None])
    else:
        outcomes = _unit(np.unique(rows.truth, return_inverse=True)[1][None])
    scaler = Scaler.learn(inputs.numbers)
    scores, missing = scaler.filled(inputs.numbers)
    np.clip(scores, -_MOST_DEVIATIONS, _MOST_DEVIATIONS, out=scores)
    line, bend, gap = (np.square(_unit(shape) @ outcomes.T).max(axis=1) for shape in (scores, np.abs(scores), missing))
    shares = np.maximum(line, bend)
    shares[scaler.gappy] = np.maximum(shares[scaler.gappy], gap)
    categories = []
    for column in inputs.categories:
        _, codes, sizes = np.unique(column.codes, return_inverse=True, return_counts=True)
        share = max((np.square(np.bincount(codes, outcome)) / sizes).sum() for outcome in outcomes)
        categories.append((len(rows) * share - len(sizes) + 1) / np.sqrt(2 * max(len(sizes) - 1, 1)))
    first = np.full(inputs.columns, np.inf)
    return np.concatenate(
        [(len(rows) * shares - 1) / np.sqrt(2), first[: len(inputs.dates)], categories, first[: len(inputs.texts)]]
    )


def _unit(lines: np.ndarray) -> np.ndarray:
    centred = lines - lines.mean(axis=1, keepdims=True)
    centred /= np.maximum(np.sqrt(np.einsum("cr,cr->c", centred, centred)), 1e-12)[:, None]
    return centred
