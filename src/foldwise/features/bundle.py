"""Crosses as the arrays that their kernel reads."""

from collections.abc import Sequence

import numpy as np

from foldwise.features.crosses import Formula, Statistic
from foldwise.models.encoders.cross_kernel import CROSS, DIFFERENCE, PRODUCT, RATIO, STATISTIC, generate

_KINDS = {"difference": DIFFERENCE, "product": PRODUCT, "ratio": RATIO}


class Bundle:
    def __init__(self, crosses: Sequence[Formula | Statistic]) -> None:
        records: list[tuple[object, ...]] = []
        cells, effects, first, offset = [np.empty(0, np.int64)], [np.empty(0)], 0, 0
        for one in crosses:
            if isinstance(one, Formula):
                records.append((_KINDS[one.operation], one.left, one.right, 0, 0, 0, 1, 0, 0, 0))
                continue
            left, right, last = one.axes[0], one.axes[-1], first + len(one.cells)
            axes = (left.origin, right.origin), (left.step, right.step), (left.size * (len(one.axes) - 1), right.size)
            records.append((STATISTIC, left.column, right.column, first, last, offset, one.effects.shape[1], *axes))
            cells.append(one.cells)
            effects.append(one.effects.ravel())
            first, offset = last, offset + one.effects.size
        self._arrays = np.array(records, CROSS), np.concatenate(cells), np.concatenate(effects)
        self._height = int(self._arrays[0]["outcomes"].sum())

    def after(self, columns: np.ndarray) -> np.ndarray:
        """The (columns, rows) given, which must hold all that the crosses read, then those of each cross in turn."""
        lines = np.empty((len(columns) + self._height, columns.shape[1]))
        lines[: len(columns)] = columns
        generate(*self._arrays, len(columns), lines)
        return lines
