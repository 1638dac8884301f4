"""Columns generated from other columns, which trees could only approach by many splits."""

from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from foldwise.features.encoders import Matrix, TreeEncoder
from foldwise.features.start import Start
from foldwise.models.encoders.cross_kernel import steps_of
from foldwise.store.checks import require_array
from foldwise.store.records import fields_of, record
from foldwise.table.dataset import Dataset

MAX_CELLS = 2**40


@record("arithmetic_feature")
class Formula:
    """Arithmetic on two columns. A ratio with a divisor of 0 is missing, and so is any result that is not finite."""

    operation: Literal["difference", "product", "ratio"]
    left: int
    right: int

    @property
    def columns(self) -> tuple[int, ...]:
        return self.left, self.right


@record("cross_axis")
class CrossAxis:
    """A column cut into `size` even steps. Step number `size` takes missing values and those outside."""

    column: int
    origin: float
    step: float
    size: int

    def __post_init__(self) -> None:
        if not (np.isfinite([self.origin, self.step]).all() and self.step > 0 and 0 < self.size < MAX_CELLS):
            raise ValueError("an axis has no steps")

    def steps(self, columns: np.ndarray) -> np.ndarray:
        return steps_of(columns[self.column], self.origin, self.step, self.size)


@record("crossed_target_encoding")
class Statistic:
    """What the labels say about each cell of one or two axes, beyond a rough model. Other cells get 0."""

    axes: tuple[CrossAxis, ...]
    cells: np.ndarray  # ascending: see `cells_of`
    effects: np.ndarray  # (cells, outcomes)

    def __post_init__(self) -> None:
        require_array(self, "cells", np.int64, None)
        require_array(self, "effects", np.float64, len(self.cells), None, finite=True)
        if not (0 < len(self.axes) <= 2 and len(self.cells) and (np.diff(self.cells) > 0).all()):
            raise ValueError("a statistic's cells are not in order")

    @property
    def columns(self) -> tuple[int, ...]:
        return tuple(axis.column for axis in self.axes)


def cells_of(axes: tuple[CrossAxis, ...], steps: list[np.ndarray]) -> np.ndarray:
    return steps[0] if len(axes) == 1 else steps[0] * (axes[1].size + 1) + steps[1]


@record("crossed_encoder")
class CrossedEncoder(TreeEncoder):
    """The `width` columns of `TreeEncoder`, then those of each cross in turn. Crosses read only the former."""

    width: int
    crosses: tuple[Formula | Statistic, ...]

    def __post_init__(self) -> None:
        super().__post_init__()
        if not all(0 <= column < self.width for cross in self.crosses for column in cross.columns):
            raise ValueError("a cross reads a column that is not there")

    @classmethod
    def learn(
        cls, rows: Dataset, seed: int, start: Start | None = None, kept: np.ndarray | None = None
    ) -> tuple[Self, Matrix]:
        return cls.extend(*TreeEncoder.learn(rows, seed, start, kept), rows, seed)

    @classmethod
    def extend(cls, plain: TreeEncoder, matrix: np.ndarray, rows: Dataset, seed: int) -> tuple[Self, Matrix]:
        """As `learn`, from what `TreeEncoder.learn` gave for these rows."""
        from foldwise.features.crossing import find_crosses

        crosses, columns = find_crosses(plain, matrix, rows, seed)
        encoder = cls(**fields_of(plain), width=matrix.shape[1], crosses=crosses)
        return encoder, columns.T

    def categorical(self, width: int) -> np.ndarray:
        return np.append(super().categorical(self.width), np.zeros(width - self.width, bool))

    @cached_property
    def _bundle(self) -> Any:
        from foldwise.features.bundle import Bundle

        return Bundle(self.crosses)

    def _encode(self, cells: Any) -> Matrix:
        columns = super()._encode(cells).T
        if len(columns) != self.width:
            raise ValueError("the crosses do not fit the columns")
        return self._bundle.after(columns).T
