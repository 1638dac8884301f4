"""Columns generated from others, all in one call: one at a time, they would take most of a single row's time."""

import numpy as np

from foldwise.runtime.kernels import as_input, kernel

DIFFERENCE, PRODUCT, RATIO, STATISTIC = range(4)
# A formula reads `left` and `right`. So does a statistic, as axes of `sizes` steps; with one axis, the first has none.
# Its cells are `cells[first:last]`, and each has `outcomes` effects, from `offset` on.
CROSS = np.dtype(
    [
        *((name, np.int64) for name in ("kind", "left", "right", "first", "last", "offset", "outcomes")),
        *((name, np.float64, 2) for name in ("origins", "steps")),
        ("sizes", np.int64, 2),
    ]
)


@kernel(inline=True)
def _step(value: float, origin: float, step: float, size: int) -> int:
    number = np.floor((value - origin) / step)
    return int(number) if 0 <= number < size else size


@kernel
def _fill_steps(values: np.ndarray, origin: float, step: float, size: int, out: np.ndarray) -> None:
    for row in range(len(values)):
        out[row] = _step(values[row], origin, step, size)


def steps_of(values: np.ndarray, origin: float, step: float, size: int) -> np.ndarray:
    """Each value's step from 0, or `size` for one that is missing or outside."""
    _fill_steps(as_input(values, np.float64), float(origin), float(step), size, out := np.empty(len(values), np.int64))
    return out


@kernel(inline=True)
def _find(cells: np.ndarray, first: int, last: int, cell: int) -> int:
    """Where `cell` is, if it is there."""
    count = last - first
    while count > 1:
        half = count >> 1
        first, count = first + half * (cells[first + half] <= cell), count - half
    return first


@kernel
def generate(crosses: np.ndarray, cells: np.ndarray, effects: np.ndarray, width: int, lines: np.ndarray) -> None:
    """Fill the (columns, rows) `lines` after the first `width`, from those."""
    line = width
    for place in range(len(crosses)):
        cross = crosses[place]
        kind, sizes = cross.kind, cross.sizes
        for row in range(lines.shape[1]):
            left, right = lines[cross.left, row], lines[cross.right, row]
            if kind != STATISTIC:
                value = left - right if kind == DIFFERENCE else left * right if kind == PRODUCT else left / right
                lines[line, row] = value if np.isfinite(value) else np.nan
                continue
            cell = _step(left, cross.origins[0], cross.steps[0], sizes[0]) * (sizes[1] + 1)
            cell += _step(right, cross.origins[1], cross.steps[1], sizes[1])
            found = _find(cells, cross.first, cross.last, cell)
            start = cross.offset + (found - cross.first) * cross.outcomes
            for outcome in range(cross.outcomes):
                lines[line + outcome, row] = effects[start + outcome] if cells[found] == cell else 0.0
        line += cross.outcomes
