"""Permutation importance (Breiman, 2001): how much worse held-out rows are predicted when a column is shuffled.

A wide table is screened first, for the columns that members rely on and those that are associated with the target.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from foldwise.explain.columns import column_groups, date_leaders, input_columns, mixed
from foldwise.explain.losses import RowLoss, estimate, stratified_sample
from foldwise.explain.study import additive_form, row_cost
from foldwise.families.base import LinearScores, TreeScores
from foldwise.features.screening import associations, outcomes_of
from foldwise.fitted.insights import Importance, Importances
from foldwise.fitted.record import Fitted
from foldwise.models.blend import Blend
from foldwise.models.trees.ensemble import TreeEnsemble
from foldwise.models.trees.nodes import FLAG_BITS, LEAF
from foldwise.runtime.threads import map_tasks, spans
from foldwise.table.dataset import Dataset
from foldwise.table.inputs import Coded, Inputs

# Columns are screened, rather than give each fewer rows than this.
_ROWS_BEFORE_COLUMNS = 240
_ALWAYS_MEASURED, _LEAST_COLUMNS = 40, 20
_LEAST_ROWS, _MOST_ROWS, _MOST_SHUFFLES = 120, 10_000, 5
_TASK_ROWS, _TASK_CELLS = 4_000, 500_000
_UNSHUFFLED = -1
_SCREEN_CELLS, _LEAST_SCREEN_ROWS, _MOST_SCREEN_ROWS = 1_000_000, 300, 2_000
_LEVELS_OF_TREES = 5


@dataclass(frozen=True)
class _Permutations:
    """One blend's sample of its held-out rows, once for each shuffle."""

    blend: Blend
    positions: np.ndarray
    weight: np.ndarray
    donors: np.ndarray  # (shuffles, rows): whose value each row gets


def measure_importances(
    fitted: Fitted, rows: Dataset, held_out: Sequence[tuple[np.ndarray, Blend]], work: float, seed: int, threads: int
) -> Importances:
    """`held_out` has blends, each with the positions of rows that it did not learn from."""
    columns, loss, random = input_columns(fitted.schema), RowLoss.of(fitted), np.random.default_rng(seed)
    pooled = np.concatenate([positions for positions, _ in held_out])
    predictions = int(work / row_cost(fitted, rows.inputs))
    affordable = max(_LEAST_COLUMNS, predictions // min(len(pooled), _ROWS_BEFORE_COLUMNS))
    is_wide = len(columns) > max(affordable, _ALWAYS_MEASURED)
    measured = _screen_columns(fitted.blend, rows, affordable, seed) if is_wide else np.arange(len(columns))
    indices = np.append(_UNSHUFFLED, measured)
    count = min(max(predictions // len(indices), _LEAST_ROWS), _MOST_ROWS, len(pooled))
    shuffles = min(max(predictions // (len(indices) * count), 1), _MOST_SHUFFLES)
    samples = []
    for among, blend in held_out:
        positions, weight = stratified_sample(rows, among, -(-count * len(among) // len(pooled)), random)
        donors = [random.choice(pooled, len(positions), replace=False) for _ in range(shuffles)]
        samples.append(_Permutations(blend, positions, weight, np.array(donors)))
    losses = _all_losses(samples, rows, indices, loss, threads)
    weight = np.concatenate([sample.weight for sample in samples])
    before, found = estimate(losses[0], weight).mean, []
    for index, after in zip(measured, losses[1:], strict=True):
        rise, error = estimate(after - losses[0], weight)
        scores = [loss.score(before + step) for step in (0, rise, rise + error)]
        found.append(Importance(columns[index].name, scores[1] - scores[0], scores[2] - scores[1]))
    found.sort(key=lambda one: -one.mean)
    return Importances(loss.metric, len(weight), tuple(found), len(columns) - len(found))


def _all_losses(
    samples: list[_Permutations], rows: Dataset, indices: np.ndarray, loss: RowLoss, threads: int
) -> np.ndarray:
    """(columns, rows of all samples): the mean loss over the shuffles."""
    leaders = column_groups(rows.inputs, date_leaders(rows.inputs))

    def run(task: tuple[_Permutations, np.ndarray]) -> np.ndarray:
        sample, own = task
        positions = np.broadcast_to(sample.positions, (len(own), *sample.donors.shape))
        shuffled = np.append(leaders, _UNSHUFFLED)[own]
        picks = {
            index: np.where((shuffled == leaders[index])[:, None, None], sample.donors, positions).ravel()
            for index in np.flatnonzero(np.isin(leaders, shuffled)).tolist()
        }
        prediction = sample.blend.predict(mixed(rows.inputs, positions.ravel(), picks), 1)
        return loss(rows.y[positions.ravel()], prediction).reshape(positions.shape).mean(axis=1)

    at_once = min(_TASK_ROWS, _TASK_CELLS // rows.inputs.columns)
    cuts = [spans(len(indices), max(1, at_once // sample.donors.size)) for sample in samples]
    tasks = [(sample, indices[slice(*span)]) for sample, own in zip(samples, cuts, strict=True) for span in own]
    results = iter(map_tasks(run, tasks, threads))
    return np.hstack([np.vstack([next(results) for _ in own]) for own in cuts])


def by_importance(fitted: Fitted, importances: Importances | None) -> list[int]:
    """Every index: the measured ones from the most important, then the rest."""
    ranks = {one.column: rank for rank, one in enumerate(importances.columns if importances else ())}
    columns = input_columns(fitted.schema)
    return sorted(range(len(columns)), key=lambda index: ranks.get(columns[index].name, len(ranks)))


def _screen_columns(blend: Blend, rows: Dataset, count: int, seed: int) -> np.ndarray:
    """`count` columns, taken in turn from the two rankings."""
    inputs = rows.inputs
    sampled = rows.layout.subset(min(max(_SCREEN_CELLS // inputs.columns, _LEAST_SCREEN_ROWS), _MOST_SCREEN_ROWS), seed)
    ranks = np.full(inputs.columns, np.inf)
    for scores in (_reliance(blend, inputs), _association(rows, sampled)):
        order = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores > 0)]
        ranks[order] = np.minimum(ranks[order], np.arange(len(order)))
    return np.sort(np.argsort(ranks, kind="stable")[:count])


def _reliance(blend: Blend, like: Inputs) -> np.ndarray:
    totals, shares = np.zeros(like.columns), cache(lambda index: blend.encoders[index].sources(like).shares)
    for member in blend.members:
        match additive_form(member):
            case LinearScores(coefficients):
                uses = np.abs(coefficients).sum(axis=0)
            case TreeScores(trees):
                uses = _splits_near_roots(trees)
            case _:
                continue
        totals += member.weight * (uses / (uses.sum() or 1)) @ shares(member.encoder)
    return totals


def _splits_near_roots(trees: TreeEnsemble) -> np.ndarray:
    uses, roots = np.zeros(trees.columns), trees.roots[:-1]
    indices = roots
    for depth in range(_LEVELS_OF_TREES):
        is_split = trees.nodes["test"][indices] != LEAF
        splits, roots = trees.nodes[indices[is_split]], roots[is_split]
        uses += np.bincount(splits["test"] >> FLAG_BITS, minlength=len(uses)) / 2**depth
        indices, roots = np.append(roots + splits["child"], roots + splits["child"] + 1), np.tile(roots, 2)
    return uses


def _association(rows: Dataset, positions: np.ndarray) -> np.ndarray:
    """How far each column's chi-square lies above chance, in standard deviations. Dates and texts come first."""
    inputs, (outcomes, degrees_of_freedom) = rows.inputs, outcomes_of(rows, positions)

    def of_category(column: Coded) -> np.ndarray:
        _, codes, sizes = np.unique(column.codes[positions], return_inverse=True, return_counts=True)
        share = sum((np.square(np.bincount(codes, outcome)) / sizes).sum() for outcome in outcomes)
        return _chi_square_z_score(len(positions) * share, degrees_of_freedom * max(len(sizes) - 1, 1))

    numbers, categories = _chi_square_z_score(*associations(rows, positions)), list(map(of_category, inputs.categories))
    return np.concatenate([numbers, [np.inf] * len(inputs.dates), categories, [np.inf] * len(inputs.texts)])


def _chi_square_z_score(statistic: np.ndarray | float, degrees_of_freedom: int) -> np.ndarray:
    return (statistic - degrees_of_freedom) / np.sqrt(2 * degrees_of_freedom)
