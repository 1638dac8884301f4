"""From values to the cells and shades of `Regions`."""

import numpy as np

from foldwise.fitted.regions import SHADES, PlotAxis, PlotPoints
from foldwise.table.disclosure import microaggregate

MAX_DOTS = 500
FEW_DOTS = 80
_LEVEL = 1e-6  # scores this near to each other are a level vote
_MARGIN = 0.06
_OUTLYING_SHARE = 0.01
_LARGEST = 1e300  # so that the width of a range is finite


def number_axis(name: str, values: np.ndarray, cells: int, min_count: int = 1) -> PlotAxis:
    """Round ends around all but the outliers, which would squeeze the other rows into a corner."""
    known = np.clip(values[np.isfinite(values)], -_LARGEST, _LARGEST)
    known = np.sort(known) if len(known) else np.zeros(1)
    least = min(min_count - 1, (len(known) - 1) // 2)
    outliers = max(int(_OUTLYING_SHARE * len(known)), least)
    outliers = outliers if known[outliers] < known[-1 - outliers] else least
    low, high = microaggregate(known[[outliers, -1 - outliers]], known[least : len(known) - least], min_count)
    width = max(high - low, 1e-9 * abs(high), 1 / _LARGEST) if high > low else max(abs(high), 1)
    step = 10 ** np.floor(np.log10(width / 20))
    ends = np.floor((low - _MARGIN * width) / step) * step, np.ceil((high + _MARGIN * width) / step) * step
    has_missing = np.count_nonzero(np.isnan(values)) >= min_count
    return PlotAxis(name, "number", float(ends[0]), float(ends[1]), cells, (), bool(has_missing))


def level_axis(name: str, levels: list[str], cells: int, has_missing: bool = False) -> PlotAxis:
    return PlotAxis(name, "category", -0.5, len(levels) - 0.5, cells, tuple(levels), has_missing)


def grid_of(axes: tuple[PlotAxis, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The (axes, queries) values to predict, each once, and for every cell, up and across, which query it is."""
    distinct, indices = zip(*(np.unique(axis.centres(), return_inverse=True) for axis in axes), strict=True)
    queries = np.array([values.ravel() for values in np.meshgrid(*distinct)])
    rows = indices[1] if len(axes) == 2 else np.zeros(1, int)
    return queries, rows[:, None] * len(distinct[0]) + indices[0]


def shades_of(values: np.ndarray, outcome: PlotAxis) -> np.ndarray:
    """Probabilities, or values of a regression's target, in a byte each."""
    shares = values if outcome.levels else outcome.position(values)
    return np.round(SHADES * np.clip(shares, 0, 1)).astype(np.uint8)


def painted(prediction: np.ndarray, query_of_cell: np.ndarray, outcome: PlotAxis) -> np.ndarray:
    """`PlotPanel.shades`, from a model's prediction to the queries of `grid_of`."""
    shades = shades_of(prediction.reshape(len(prediction), -1), outcome)
    if outcome.levels:
        # Rounding must not turn a narrow lead into a level vote.
        leaders = winners(prediction)
        level = np.flatnonzero((leaders >= 0) & (winners(shades) < 0))
        shades[level] = np.minimum(shades[level], SHADES - 1)
        shades[level, leaders[level]] += 1
    return np.ascontiguousarray(shades.T[:, query_of_cell])


def winners(prediction: np.ndarray) -> np.ndarray:
    """Each row's likeliest class, or -1 for a level vote."""
    ordered = np.sort(prediction, axis=1)
    return np.where(ordered[:, -1] - ordered[:, -2] > _LEVEL, prediction.argmax(axis=1), -1)


def dots_of(
    axes: tuple[PlotAxis, ...], outcome: PlotAxis, values: np.ndarray, y: np.ndarray, held_out: np.ndarray, seed: int
) -> PlotPoints:
    """At most `MAX_DOTS` of the rows that lie on the axes, in random order. `values` is (axes, rows)."""
    random, cells = np.random.default_rng(seed), []
    for axis, along in zip(axes, values, strict=True):
        # The rows of one level, or of one whole number among few, would hide each other.
        known = along[np.isfinite(along)]
        is_coarse = len(along) > FEW_DOTS and axis.high - axis.low < axis.cells / 2 and not (known % 1).any()
        spread = random.uniform(-0.35, 0.35, len(along)) * (is_coarse or bool(axis.levels))
        cells.append(np.floor(np.clip(axis.position(along + spread), -1, 1) * axis.cells))
    inside = np.all([(along >= 0) & (along < axis.cells) for axis, along in zip(axes, cells, strict=True)], axis=0)
    kept = random.permutation(np.flatnonzero(inside))[:MAX_DOTS]
    outcomes = y.astype(np.uint8) if outcome.levels else shades_of(y, outcome)
    return PlotPoints(np.array(cells, np.int16).take(kept, axis=1), outcomes[kept], held_out[kept])
