"""What each family makes of one or two features, on a grid of cells. No exact value of any row is kept."""

import math
from typing import Literal

import numpy as np

from foldwise.store.checks import require, require_array
from foldwise.store.records import record

MAX_CLASSES = 8  # as many colours and marker shapes as a reader can tell apart
MAX_CELLS = 512
SHADES = 255
_MISSING_SHARE = 0.1


@record("plot_axis")
class PlotAxis:
    """Equal cells from `low` to `high`, after a strip for missing values. Level i of a category spans i ± 0.5."""

    column: str
    kind: Literal["number", "date", "category"]
    low: float
    high: float
    cells: int
    levels: tuple[str, ...] = ()
    has_missing: bool = False

    def __post_init__(self) -> None:
        require(self, "high", self.low < self.high and math.isfinite(self.high - self.low))
        require(self, "cells", 2 <= self.cells <= MAX_CELLS)
        require(self, "levels", bool(self.levels) == (self.kind == "category"))

    @property
    def strip(self) -> int:
        """The cells that stand for a missing value."""
        return round(_MISSING_SHARE * self.cells) * self.has_missing

    def centres(self) -> np.ndarray:
        """The value that each cell stands for."""
        count = self.cells - self.strip
        values = self.low + (np.arange(count) + 0.5) / count * (self.high - self.low)
        return np.append(np.full(self.strip, np.nan), values.round() if self.levels else values)

    def position(self, values: np.ndarray) -> np.ndarray:
        """How far along the axis each value lies: from 0 to 1 if it is on it."""
        start = self.strip / self.cells
        with np.errstate(over="ignore"):
            along = (values - self.low) / (self.high - self.low)
        positions = np.where(along < 0, -1, start + (1 - start) * along)
        return np.where(np.isnan(values), start / 2 if self.has_missing else -1, positions)


@record("plot_panel")
class PlotPanel:
    """One model. Shades from 0 to `SHADES` are probabilities, or positions along the target's axis."""

    name: str
    shades: np.ndarray  # (classes or 1, cells up or 1, cells across) uint8
    training: dict[str, float | None]  # by metric
    validation: dict[str, float | None]
    # Like `shades`, with the most for the class that the decision rule takes. None if it takes the likeliest.
    votes: np.ndarray | None = None
    lesson: str = ""  # what the picture shows in this data

    def __post_init__(self) -> None:
        require_array(self, "shades", np.uint8, None, None, None)
        if self.votes is not None:
            require_array(self, "votes", np.uint8, *self.shades.shape)


@record("plot_points")
class PlotPoints:
    """Some of the rows, each as the cell that it falls in."""

    cells: np.ndarray  # (axes, rows) int16
    outcomes: np.ndarray  # (rows,) uint8: a position among the classes shown, or a shade
    held_out: np.ndarray  # (rows,) bool

    def __post_init__(self) -> None:
        require_array(self, "outcomes", np.uint8, None)
        require_array(self, "cells", np.int16, None, len(self.outcomes))
        require_array(self, "held_out", np.bool_, len(self.outcomes))


@record("plot_density")
class PlotDensity:
    """The bins of a histogram that hold several rows, each as the cell at their mean."""

    cells: np.ndarray  # (axes, bins) int16
    rows: np.ndarray  # (bins,) int64
    shades: np.ndarray  # (classes or 1, bins) uint8: each class's share of the rows, or their mean target
    steps: int  # bins along the axis that has the most

    def __post_init__(self) -> None:
        require_array(self, "rows", np.int64, None)
        require(self, "rows", (self.rows > 0).all())
        require_array(self, "cells", np.int16, None, len(self.rows))
        require_array(self, "shades", np.uint8, None, len(self.rows))
        require(self, "steps", self.steps > 0)


@record("regions")
class Regions:
    """The same rows, and a picture for each model."""

    axes: tuple[PlotAxis, ...]  # across, then up
    outcome: PlotAxis  # the target: a range of values, or the classes shown, of which a positive one is the last
    pictures: tuple[PlotPanel, ...]
    dots: PlotPoints | None  # only with `store_rows`
    training_rows: int
    validation_rows: int
    rebalanced: bool = False  # whether rare classes have more than their share of the rows
    density: PlotDensity | None = None
    threshold: float | None = None  # of the decision rule that gave the pictures' votes
    notes: tuple[str, ...] = ()  # sentences on how the axes were made

    def __post_init__(self) -> None:
        classes, cells = len(self.outcome.levels), np.array([axis.cells for axis in self.axes])
        require(self, "axes", len(self.axes) in (1, 2))
        require(self, "outcome", classes != 1 and classes <= MAX_CLASSES)
        shape = (classes or 1, *(1, *cells[::-1])[-2:])
        require(self, "pictures", {picture.shades.shape for picture in self.pictures} == {shape})
        for name, marks in ("dots", self.dots), ("density", self.density):
            if marks is not None:
                require(self, name, len(marks.cells) == len(cells))
                require(self, name, ((marks.cells >= 0) & (marks.cells < cells[:, None])).all())
        require(self, "dots", not (classes and self.dots) or (self.dots.outcomes < classes).all())
        require(self, "density", self.density is None or len(self.density.shades) == shape[0])
