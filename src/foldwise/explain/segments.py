"""Slice finding: the rows that are predicted worst, by one column at a time, with a Bonferroni correction."""

from collections.abc import Iterator, Sequence
from statistics import NormalDist

import numpy as np

from foldwise.explain.columns import input_columns, values_at
from foldwise.explain.losses import RowLoss, estimate, out_of_fold_sample, weights_of
from foldwise.explain.points import bin_edges
from foldwise.explain.words import cell
from foldwise.fitted.insights import Segment
from foldwise.fitted.record import Fitted
from foldwise.table.dataset import Dataset
from foldwise.table.inputs import Coded, Words
from foldwise.table.schema import Column

MAX_SEGMENTS = 5
_ROWS, _COLUMNS, _CELLS, _LEVELS, _BINS = 20_000, 100, 300_000, 30, 10
_LEAST_ROWS = 20
_LEAST_RATIO = 1.2  # of the scores
_FALSE_ALARMS = 0.05  # the chance of any, among all the segments that are tried


def worst_segments(fitted: Fitted, rows: Dataset, order: Sequence[int], seed: int) -> tuple[Segment, ...]:
    """At most one for each column. `order` has their indices, from the most important."""
    columns, loss, indices = input_columns(fitted.schema), RowLoss.of(fitted), order[:_COLUMNS]
    positions, prediction = out_of_fold_sample(fitted, rows, min(_ROWS, _CELLS // len(indices)), seed)
    losses, weight = loss(rows.y[positions], prediction), weights_of(rows)[positions]
    squared = [weight**2 * losses**power for power in range(3)]
    parts = np.array([np.ones(len(weight)), weight, weight * losses, *squared])
    best, tried = [], 0
    for index in indices:
        values = values_at(rows.inputs, index).take(positions)
        bins, unions = _binned(values, _edges(columns[index], values, rows.min_count))
        sums = unions @ np.array([np.bincount(bins, part, unions.shape[1]) for part in parts]).T
        usable = np.flatnonzero(np.minimum(sums[:, 0], len(weight) - sums[:, 0]) >= _LEAST_ROWS)
        tried += len(usable)
        if len(usable):
            (inside, variance), (outside, more) = _moments(sums[usable]), _moments(parts.sum(axis=1) - sums[usable])
            z_score = (inside - outside) / np.sqrt(np.maximum(variance + more, 1e-300))
            best.append((z_score.max(), columns[index], values, unions[usable[z_score.argmax()]][bins] > 0))
    needed, found = NormalDist().inv_cdf(1 - _FALSE_ALARMS / max(tried, 1)), []
    for z_score, column, values, is_inside in best:
        if z_score > needed:
            score, others = (loss.score(estimate(losses[side], weight[side]).mean) for side in (is_inside, ~is_inside))
            if score > _LEAST_RATIO * others:
                condition = _condition(column, values, is_inside, rows.min_count)
                found.append(Segment(column.name, condition, int(is_inside.sum()), loss.metric, score, others))
    return tuple(sorted(found, key=lambda segment: -segment.score)[:MAX_SEGMENTS])


def _moments(sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Weighted means, and their variances."""
    _, weight, total, squared, by_loss, by_square = sums.T
    mean = total / weight
    return mean, (by_square - 2 * mean * by_loss + mean**2 * squared) / weight**2


def _amounts(values: np.ndarray | Words) -> np.ndarray:
    return values.lengths.astype(float) if isinstance(values, Words) else values


def _edges(column: Column, values: np.ndarray | Coded | Words, min_count: int) -> np.ndarray:
    if isinstance(values, Coded):
        return np.empty(0)
    return bin_edges(_amounts(values), _BINS, min_count, column.kind == "date")


def _binned(values: np.ndarray | Coded | Words, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's bin, and (segments, bins) flags for those that make each segment."""
    if isinstance(values, Coded):
        counts = np.bincount(values.codes + 1)
        commonest = np.argsort(-counts, kind="stable")[:_LEVELS]
        bins = np.full(len(counts), len(commonest))
        bins[commonest] = np.arange(len(commonest))
        return bins[values.codes + 1], np.eye(len(commonest), len(commonest) + 1)
    numbers = _amounts(values)
    bins = np.where(np.isnan(numbers), len(edges) + 1, np.searchsorted(edges, numbers))
    every = np.arange(len(edges) + 2)
    firsts, lasts = np.array([*_ranges(len(edges) + 1), (every[-1], every[-1])]).T
    return bins, ((firsts[:, None] <= every) & (every <= lasts[:, None])).astype(float)


def _ranges(bins: int) -> Iterator[tuple[int, int]]:
    return ((first, last) for first in range(bins) for last in range(first, min(first + 3, bins)))


def _condition(column: Column, values: np.ndarray | Coded | Words, is_inside: np.ndarray, min_count: int) -> str:
    """A range ends at a value that `min_count` rows have, or else at the edge of its bin."""
    name, members = column.name, np.flatnonzero(is_inside)
    if not isinstance(values, Words) and cell(column, values, members[0]) is None:
        return f"{name} is missing"
    if isinstance(values, Coded):
        return f"{name} = {cell(column, values, members[0])}"
    name = f"words in {name}" if isinstance(values, Words) else name
    numbers, edges = _amounts(values), _edges(column, values, min_count)
    ends = np.array([numbers[members].min(), numbers[members].max()])
    is_bottom, is_top = ends[0] == np.nanmin(numbers), ends[1] == np.nanmax(numbers)
    if ends[0] == ends[1]:
        return f"{name} = {cell(column, ends, 0)}"
    if is_bottom and is_top:
        return f"{name} is not missing"
    is_shared = (numbers[:, None] == ends).sum(axis=0) >= min_count
    ends = np.where(is_shared, ends, np.r_[-np.inf, edges, np.inf][np.searchsorted(edges, ends) + np.arange(2)])
    low, high, equal = cell(column, ends, 0), cell(column, ends, 1), "=" * bool(is_shared[0])
    return f"{name} >{equal} {low}" if is_top else f"{low} <{equal} " * (not is_bottom) + f"{name} <= {high}"
