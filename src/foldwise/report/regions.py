"""Fitted regions as outlines, over one set of dots that every picture shares."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from contourpy import contour_generator
from markupsafe import Markup

from foldwise.explain.grid import FEW_DOTS
from foldwise.fitted.regions import SHADES, PlotAxis, PlotPanel, Regions
from foldwise.report.charts import Mark, Scale, date_ticks, level_ticks, line, markers, round_ticks
from foldwise.report.rendering import Context
from foldwise.report.wording import short

SURE = (0.7, 0.9)  # the probabilities at which a class's colour deepens
BANDS = 9  # of a regression's colours
_LEAST_DEPTH = 0.04  # of a region that gets its class's name, as a share of the picture
_LANE = 0.07  # with one feature, the room for dots beyond probabilities of 0 and 1


@dataclass(frozen=True)
class Label:
    across: float
    up: float
    text: str


@dataclass(frozen=True)
class Drawing:
    picture: PlotPanel
    areas: list[Mark]
    curves: list[Mark]
    labels: list[Label]


def regions_view(regions: Regions, rows: bool) -> Context:
    outcome, axes = regions.outcome, regions.axes
    if len(axes) == 2:
        up = scale_of(axes[1])
    elif len(outcome.levels) == 2:
        up = Scale.of_shares(f"score for {short(outcome.levels[1], 30)}", margin=2 * _LANE)
    else:
        up = scale_of(outcome)
    return {
        "record": regions,
        "across": scale_of(axes[0]),
        "up": up,
        "drawings": [_drawing(picture, regions, up) for picture in regions.pictures],
        "seams": Markup("").join(_seams(axes)),
        "dots": list(_dots(regions, up)) if rows else [],
        "shapes": [markers(0, 1, 5, shape) for shape in range(len(outcome.levels))],
        "ramp": scale_of(outcome) if len(axes) == 2 and not outcome.levels else None,
        "bands": BANDS,
        "sure": SURE,
        "queries": [],
        "answers": [],
    }


def scale_of(axis: PlotAxis) -> Scale:
    if axis.levels:
        values, labels = level_ticks(axis.levels)
    else:
        values, labels = (date_ticks if axis.kind == "date" else round_ticks)(axis.low, axis.high)
    ticks = [(float(at), label) for at, label in zip(axis.position(values), labels, strict=True) if 0 <= at <= 1]
    if axis.has_missing:
        clear = (1 if axis.levels else 2.4) * axis.strip / axis.cells
        ticks = [(axis.strip / axis.cells / 2, "missing"), *(tick for tick in ticks if tick[0] > clear)]
    return Scale(axis.column, axis.low, axis.high, ticks)


def _drawing(picture: PlotPanel, regions: Regions, up: Scale) -> Drawing:
    surfaces, classes, is_flat = picture.shades / SHADES, regions.outcome.levels, len(regions.axes) == 1
    areas, labels, curves = [], [], []
    for code, name in enumerate(classes):
        lead = surfaces[code] - np.delete(surfaces, code, axis=0).max(axis=0)
        # A hair above 0, so that a level vote belongs to no class.
        areas.append(Mark(_above(lead, 1e-6), f"region c{code}"))
        areas += [Mark(_above(surfaces[code], level), f"sure c{code}") for level in SURE]
        if not is_flat:
            labels += _labels(lead > 0, name)
    if not classes and not is_flat:
        areas = [Mark(_above(surfaces[0], step / BANDS - 1e-6), f"heat b{step}") for step in range(BANDS)]
    if is_flat and len(classes) <= 2:
        axis, heights = regions.axes[0], up.position(surfaces[-1, 0]) if classes else surfaces[0, 0]
        parts = [part for part in np.split(np.arange(axis.cells), [axis.strip]) if len(part)]
        curves = [Mark(line((part + 0.5) / axis.cells, heights[part]), "curve") for part in parts]
    return Drawing(picture, areas, curves, labels)


def _above(surface: np.ndarray, level: float) -> Markup:
    """The outline of where `surface`, known at the cells' centres, is above `level`."""
    up, across = (np.concatenate([[0], (np.arange(size) + 0.5) / size, [1]]) for size in surface.shape)
    contours = contour_generator(across, up, np.pad(surface, 1, "edge"), fill_type="ChunkCombinedOffset")
    found: Any = contours.filled(level, 2)
    (points,), (starts,) = found
    rings = [] if points is None else np.split(points, starts[1:-1])
    return Markup("").join(line(ring[:, 0], ring[:, 1], closed=True) for ring in rings)


def _labels(inside: np.ndarray, name: str) -> list[Label]:
    """The name at the deepest point of the region, found by binary erosion."""
    core, depth = inside, 0
    while True:
        padded = np.pad(core, 1)
        eroded = core & padded[2:, 1:-1] & padded[:-2, 1:-1] & padded[1:-1, 2:] & padded[1:-1, :-2]
        if not eroded.any():
            break
        core, depth = eroded, depth + 1
    if depth < _LEAST_DEPTH * len(inside):
        return []
    cells = np.argwhere(core)
    up, across = (cells[len(cells) // 2] + 0.5) / inside.shape
    return [Label(across, up, short(name, 18))]


def _seams(axes: tuple[PlotAxis, ...]) -> Iterator[Markup]:
    """Lines between levels, and beside the strip for missing values."""
    for axis in axes:
        edges = np.arange(0 if axis.has_missing else 1, max(1, len(axis.levels))) + axis.low
        for position in axis.position(edges):
            yield line([position, position], [0, 1]) if axis is axes[0] else line([0, 1], [position, position])


def _dots(regions: Regions, up: Scale) -> Iterator[Mark]:
    dots, outcome, is_flat = regions.dots, regions.outcome, len(regions.axes) == 1
    is_crowded = len(dots.outcomes) > FEW_DOTS
    # Rows that share a cell, or a lane, are moved apart. The jitter is no part of the data.
    jitter = np.random.default_rng(0).uniform(-0.5, 0.5, (2, len(dots.outcomes))) * is_crowded
    positions = [(dots.cells[k] + 0.5 + jitter[k]) / axis.cells for k, axis in enumerate(regions.axes)]
    if is_flat and len(outcome.levels) == 2:
        outwards = 2.0 * dots.outcomes - 1
        positions.append(up.position(dots.outcomes + _LANE * (outwards * dots.held_out + jitter[1])))
    elif is_flat:
        positions.append(
            outcome.position(dots.outcomes + 0.6 * jitter[1]) if outcome.levels else dots.outcomes / SHADES
        )
    across, height = positions
    if outcome.levels:
        kinds, prefix = dots.outcomes.astype(int), "c"
    elif is_flat:
        kinds, prefix = np.zeros(len(across), int), "c"
    else:
        kinds, prefix = np.minimum(dots.outcomes.astype(int) * BANDS // SHADES, BANDS - 1), "rimmed b"
    for held_out in (False, True):
        for kind in np.unique(kinds):
            chosen = (kinds == kind) & (dots.held_out == held_out)
            is_hollow = held_out and prefix == "c"
            shape = int(kind) if prefix == "c" else 3 * held_out
            path = markers(across[chosen], height[chosen], 5 if is_crowded else 9, shape)
            yield Mark(path, f"dot {prefix}{kind}{' hollow' * is_hollow}")
