"""All of an encoder's crosses in a few NumPy calls. One at a time, they would take most of a single row's time."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from foldwise.features.crosses import Axis, Formula, Statistic


class Bundle:
    """`Formula.values` and `Axis.steps` broadcast, so they also serve for many crosses whose fields are arrays."""

    def __init__(self, crosses: Sequence[Formula | Statistic]) -> None:
        starts = np.cumsum([0, *(1 if isinstance(one, Formula) else one.effects.shape[1] for one in crosses)])
        self._height = starts[-1]
        formulas = [(place, one) for place, one in zip(starts, crosses, strict=False) if isinstance(one, Formula)]
        self._formulas = []
        for operation in dict.fromkeys(one.operation for _, one in formulas):
            alike = [(place, one.left, one.right) for place, one in formulas if one.operation == operation]
            places, left, right = np.array(alike).T
            self._formulas.append((places, Formula(operation, left, right)))
        statistics = [one for one in crosses if isinstance(one, Statistic)]
        self._statistics = _Statistics(statistics) if statistics else None
        self._statistic_places = np.setdiff1d(np.arange(self._height), [place for place, _ in formulas])

    def values(self, columns: np.ndarray) -> np.ndarray:
        """The columns of each cross in turn: (generated columns, rows), from (columns, rows)."""
        values = np.empty((self._height, columns.shape[1]))
        for places, formula in self._formulas:
            values[places] = formula.values(columns)[0]
        if self._statistics:
            values[self._statistic_places] = self._statistics.values(columns)
        return values


class _Statistics:
    """Their cells are numbered in one sequence: each statistic's come after all that the one before could have."""

    def __init__(self, statistics: list[Statistic]) -> None:
        axes = [*(one.axes[0] for one in statistics), *(one.axes[-1] for one in statistics)]
        fields = {name: np.array([[getattr(axis, name)] for axis in axes]) for name in ("origin", "step", "size")}
        self._axes: Any = SimpleNamespace(column=np.array([axis.column for axis in axes]), **fields)
        strides = [(len(one.axes) - 1) * (one.axes[-1].size + 1) for one in statistics]
        counts = [
            one.axes[0].size * stride + one.axes[-1].size + 1 for one, stride in zip(statistics, strides, strict=True)
        ]
        if sum(counts) >= 2**63:
            raise ValueError("the statistics have too many cells")
        self._strides, self._firsts = np.array(strides)[:, None], np.cumsum([0, *counts[:-1]])[:, None]
        self._cells = np.concatenate([first + one.cells for first, one in zip(self._firsts, statistics, strict=True)])
        outcomes = [one.effects.shape[1] for one in statistics]
        padded = [np.pad(one.effects, [(0, 0), (0, max(outcomes) - one.effects.shape[1])]) for one in statistics]
        self._effects = np.vstack([*padded, np.zeros(max(outcomes))])  # the last line is for all other cells
        self._owners = np.repeat(np.arange(len(statistics)), outcomes)
        self._outcomes = np.concatenate([np.arange(count) for count in outcomes])[:, None]

    def values(self, columns: np.ndarray) -> np.ndarray:
        steps, count = Axis.steps(self._axes, columns), len(self._firsts)
        cells = self._firsts + steps[:count] * self._strides + steps[count:]
        places = self._cells.searchsorted(cells)
        places[self._cells.take(places, mode="clip") != cells] = -1
        return self._effects[places[self._owners], self._outcomes]
