"""Where the rows lie, told only of groups of them."""

import numpy as np

from foldwise.choices import MIN_COUNT
from foldwise.explain.grid import shades_of
from foldwise.fitted.regions import PlotAxis, PlotDensity

_BINS = (14, 11, 9, 7, 5, 3)  # along an axis of numbers: the most that leave few rows out
_LEAST_SHOWN = 0.9  # of the rows on the axes
_LEVELS_APART = 100  # rows of two levels are further apart than any two numbers


def density_of(
    axes: tuple[PlotAxis, ...], outcome: PlotAxis, values: np.ndarray, y: np.ndarray, weight: np.ndarray
) -> PlotDensity:
    """A histogram of the bins that hold `MIN_COUNT` rows, each placed at their mean. `values` is (axes, rows)."""
    positions = np.array([axis.position(along) for axis, along in zip(axes, values, strict=True)])
    inside = ((positions >= 0) & (positions < 1)).all(axis=0)
    positions, y, weight = positions[:, inside], y[inside], weight[inside] / weight.max()
    for most in _BINS:
        keys, sizes = np.zeros(len(y), np.int64), [len(axis.levels) or most for axis in axes]
        for axis, along, size in zip(axes, positions, sizes, strict=True):
            start = axis.strip / axis.cells
            keys = keys * (size + 1) + np.where(along < start, size, (along - start) / (1 - start) * size).astype(int)
        counts = np.bincount(keys)
        if counts[kept := np.flatnonzero(counts >= MIN_COUNT)].sum() >= _LEAST_SHOWN * len(y):
            break
    lines = [y == code for code in range(len(outcome.levels))] or [np.clip(y, outcome.low, outcome.high)]
    means = np.array([np.bincount(keys, line * weight)[kept] for line in lines]) / np.bincount(keys, weight)[kept]
    cells = [
        np.bincount(keys, along)[kept] / counts[kept] * axis.cells for axis, along in zip(axes, positions, strict=True)
    ]
    return PlotDensity(np.array(cells, np.int16), counts[kept], shades_of(means, outcome), max(sizes))


def gathered(axes: tuple[PlotAxis, ...], values: np.ndarray, min_count: int) -> np.ndarray:
    """`values`, with each row moved to the middle of its leaf in a k-d tree whose leaves hold `min_count` or more."""
    if min_count == 1:
        return values
    positions = np.array([np.clip(axis.position(along), 0, 1) for axis, along in zip(axes, values, strict=True)])
    positions *= [[_LEVELS_APART if axis.levels else 1] for axis in axes]
    moved, pending = values.copy(), [np.arange(values.shape[1])]
    while pending:
        members = pending.pop()
        if halves := _halved(positions[:, members], min_count):
            pending += [members[half] for half in halves]
        else:
            moved[:, members] = np.sort(values[:, members], axis=1)[:, [len(members) // 2]]
    return moved


def _halved(positions: np.ndarray, min_count: int) -> list[np.ndarray]:
    """Along the widest axis that can be cut between two values; or none."""
    count = positions.shape[1]
    for along in positions[np.argsort(-np.ptp(positions, axis=1), kind="stable")] if count >= 2 * min_count else ():
        order = np.argsort(along, kind="stable")
        cuts = min_count + np.flatnonzero(np.diff(along[order[min_count - 1 : count - min_count + 1]]))
        if len(cuts):
            return np.split(order, [cuts[np.abs(cuts - count / 2).argmin()]])
    return []
