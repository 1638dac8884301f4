"""Partial dependence: the mean prediction when every row is given the same value of one column."""

from collections.abc import Sequence

import numpy as np

from foldwise.explain.columns import input_columns, mixed, values_at
from foldwise.explain.points import round_points
from foldwise.explain.study import row_cost
from foldwise.explain.words import cell, output_names, roughly
from foldwise.fitted.insights import PartialDependence
from foldwise.fitted.record import Fitted
from foldwise.table.inputs import Coded, Inputs, Words
from foldwise.table.schema import Column

_POINTS, _LEVELS, _CLASSES = 10, 8, 5
_LEAST_ROWS, _MOST_ROWS = 16, 400
_CELLS_AT_ONCE = 2_000_000


def has_curve(column: Column) -> bool:
    """A text has no scale, and nor has a date of which only the hour, weekday and month count."""
    return column.kind != "text" and column.absolute


def trace_dependence(
    fitted: Fitted,
    inputs: Inputs,
    weight: np.ndarray,
    indices: Sequence[int],
    work: float,
    seed: int,
    threads: int,
    min_count: int = 1,
) -> tuple[PartialDependence, ...]:
    """A curve for each of `indices` that has two values or more. None is at a value of under `min_count` rows."""
    columns = input_columns(fitted.schema)
    values = {index: own for index in indices if not isinstance(own := values_at(inputs, index), Words)}
    grids = {index: _grid(own, min_count, columns[index]) for index, own in values.items()}
    if not (grids := {index: grid for index, grid in grids.items() if len(grid) > 1}):
        return ()
    owners = np.repeat(list(grids), [*map(len, grids.values())])
    count = min(max(int(work / row_cost(fitted, inputs) / len(owners)), _LEAST_ROWS), _MOST_ROWS)
    sample, weight = _sampled(weight, count, seed)
    # After the sample comes a row for each point, which holds its value.
    inputs = inputs.take(np.append(sample, np.zeros(len(owners), np.int64)))
    sample, donors = np.arange(len(sample)), len(sample) + np.arange(len(owners))
    for index, grid in grids.items():
        own = values_at(inputs, index)
        assert not isinstance(own, Words)
        values[index] = own
        (own.codes if isinstance(own, Coded) else own)[donors[owners == index]] = grid

    def average(points: np.ndarray) -> np.ndarray:
        rows, point_of_row = np.tile(sample, len(points)), np.repeat(points, len(sample))
        picks = {
            index: np.where(owners[point_of_row] == index, donors[point_of_row], rows)
            for index in set(owners[points].tolist())
        }
        prediction = fitted.pipeline.predict(mixed(inputs, rows, picks), threads).reshape(len(points), len(sample), -1)
        return np.einsum("pro,r->po", prediction, weight / weight.sum())

    parts = min(len(owners), -(-len(owners) * len(sample) * inputs.columns // _CELLS_AT_ONCE))
    means = np.vstack([average(points) for points in np.array_split(np.arange(len(owners)), parts)])
    return tuple(
        _curve(fitted, columns[index], values[index], donors[owners == index], means[owners == index])
        for index in grids
    )


def _sampled(weight: np.ndarray, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    if len(weight) <= count:
        return np.arange(len(weight)), weight
    return np.random.default_rng(seed).choice(len(weight), count, p=weight / weight.sum()), np.ones(count)


def _grid(values: np.ndarray | Coded, min_count: int, column: Column) -> np.ndarray:
    """The values to try: the codes of the commonest levels, or numbers at even steps of rank."""
    if isinstance(values, Coded):
        counts = np.bincount(values.codes + 1)
        return np.argsort(-counts, kind="stable")[: min(_LEVELS, np.count_nonzero(counts >= min_count))] - 1
    ordered = np.sort(values[np.isfinite(values)])
    points = np.unique(ordered)
    if len(points) > _POINTS:
        middles = (np.arange(_POINTS) + 0.5) / _POINTS
        even = np.unique(ordered[(middles * len(ordered)).astype(int)])
        # Where most rows share one value, the others would go unseen.
        points = even if len(even) > _POINTS / 2 else np.union1d(even, points[(middles[::2] * len(points)).astype(int)])
    return round_points(points, ordered, min_count, column.kind == "date")


def _curve(
    fitted: Fitted, column: Column, values: np.ndarray | Coded, grid: np.ndarray, means: np.ndarray
) -> PartialDependence:
    moving = np.sort(np.argsort(-np.ptp(means, axis=0), kind="stable")[:_CLASSES])
    outputs, names = moving if fitted.target.positive is None else [fitted.target.positive], output_names(fitted.target)
    if isinstance(values, Coded):
        labels = ["(missing)" if code < 0 else str(values.values[code]) for code in values.codes[grid]]
    else:
        labels = [str(cell(column, values, row)) for row in grid]
        if column.kind == "number" and len(short := [*dict.fromkeys(map(roughly, values[grid]))]) == len(grid):
            labels = [min(pair, key=len) for pair in zip(labels, short, strict=True)]
    positions = tuple(values[grid].tolist()) if column.kind == "number" and isinstance(values, np.ndarray) else ()
    lines = tuple(tuple(means[:, output].tolist()) for output in outputs)
    return PartialDependence(column.name, tuple(labels), positions, tuple(names[output] for output in outputs), lines)
