"""Fitted regions as outlines, under one density or one set of dots that every picture shares."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from string import ascii_lowercase, ascii_uppercase
from typing import Any

import numpy as np
from contourpy import ContourGenerator, contour_generator
from markupsafe import Markup
from numpy.lib.stride_tricks import sliding_window_view

from foldwise.explain.grid import FEW_DOTS
from foldwise.fitted.regions import SHADES, PlotAxis, PlotDensity, PlotPanel, PlotPoints, Regions
from foldwise.report.bubbles import discs, pies, radii_of
from foldwise.report.charts import HEIGHT, WIDTH, Mark, Scale, date_ticks, line, markers, round_ticks
from foldwise.report.rendering import Context
from foldwise.report.wording import short

SURE = (0.7, 0.9)  # the shares of the votes at which a class's colour deepens
BANDS = 9  # of a regression's colours
_LEAST_DEPTH = 0.04  # of a region that gets its class's name, as a share of the picture
_LONGEST_TICK, _LONGEST_NAME = 9, 28
_LETTER, _NAME_HEIGHT = 0.011, 0.04  # as shares of a wide picture
_CROWDING = 2  # cells of depth that a name gives up, to cover one cell less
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
    vertical = axes[1] if len(axes) == 2 else outcome
    if len(axes) == 1 and len(outcome.levels) == 2:
        title = f"{'chance of' if regions.density else 'score for'} {outcome.levels[1]}"
        up, drawn = Scale.of_shares(title, margin=2 * _LANE), [*axes]
    else:
        up, drawn = scale_of(vertical, is_up=True), [axes[0], vertical]
    keys = [(axis.column, level_labels(axis.levels, bool(side))[1]) for side, axis in enumerate(drawn) if axis.levels]
    dots = list(_dots(regions, regions.dots, up)) if rows and regions.dots else []
    taken = _under_discs(regions, None if dots else regions.density)
    return {
        "record": regions,
        "across": scale_of(axes[0]),
        "up": up,
        "keys": [(name, key) for name, key in keys if key],
        "drawings": [_drawing(picture, regions, up, taken) for picture in regions.pictures],
        "seams": Markup("").join(_seams(axes)),
        "dots": dots,
        "density": [] if dots else list(_density(regions, up)),
        "shapes": [markers(0, 1, 5, shape) for shape in range(len(outcome.levels))],
        "ramp": scale_of(outcome) if len(axes) == 2 and not outcome.levels else None,
        "bands": BANDS,
        "sure": SURE,
        "queries": [],
        "answers": [],
    }


def scale_of(axis: PlotAxis, is_up: bool = False) -> Scale:
    if axis.levels:
        values, labels = np.arange(len(axis.levels)), level_labels(axis.levels, is_up)[0]
    else:
        values, labels = (date_ticks if axis.kind == "date" else round_ticks)(axis.low, axis.high)
    ticks = [(float(at), label) for at, label in zip(axis.position(values), labels, strict=True) if 0 <= at <= 1]
    if axis.has_missing:
        clear = (1 if axis.levels else 2.4) * axis.strip / axis.cells
        ticks = [(axis.strip / axis.cells / 2, "missing"), *(tick for tick in ticks if tick[0] > clear)]
    return Scale(axis.column, axis.low, axis.high, ticks)


def level_labels(levels: Sequence[str], is_up: bool = False) -> tuple[list[str], str]:
    """Ticks that fit a phone, and their key if they are not the levels themselves."""
    if max(map(len, levels)) <= _LONGEST_TICK:
        return list(levels), ""
    letters = (ascii_lowercase if is_up else ascii_uppercase)[: len(levels)]
    return list(letters), "; ".join(
        f"{letter}:\N{NO-BREAK SPACE}{short(name)}" for letter, name in zip(letters, levels, strict=False)
    )


def _drawing(picture: PlotPanel, regions: Regions, up: Scale, taken: np.ndarray) -> Drawing:
    surfaces, classes, is_flat = picture.shades / SHADES, regions.outcome.levels, len(regions.axes) == 1
    votes = surfaces if picture.votes is None else picture.votes / SHADES
    areas, boundaries, labels, curves = [], [], [], []
    for code, name in enumerate(classes):
        lead = votes[code] - np.delete(votes, code, axis=0).max(axis=0)
        # A hair above 0, so that a level vote belongs to no class.
        areas.append(Mark(_above(lead, 1e-6), f"region c{code}"))
        boundaries.append(Mark(_contour(lead, 1e-6), "boundary"))
        areas += [Mark(_above(votes[code], level), f"sure c{code}") for level in SURE]
        if not is_flat:
            labels += _labels(lead > 0, short(name, _LONGEST_NAME), taken)
    if not classes and not is_flat:
        areas = [Mark(_above(surfaces[0], step / BANDS - 1e-6), f"heat b{step}") for step in range(BANDS)]
    if is_flat and len(classes) <= 2:
        axis, heights = regions.axes[0], up.position(surfaces[-1, 0]) if classes else surfaces[0, 0]
        parts = [part for part in np.split(np.arange(axis.cells), [axis.strip]) if len(part)]
        curves = [Mark(line((part + 0.5) / axis.cells, heights[part]), "curve") for part in parts]
        if regions.threshold is not None:
            curves.append(Mark(line([0, 1], up.position([regions.threshold] * 2)), "guide"))
    return Drawing(picture, areas, boundaries + curves, labels)


def _contours(surface: np.ndarray) -> ContourGenerator:
    """Of a surface that is known at the cells' centres."""
    up, across = (np.concatenate([[0], (np.arange(size) + 0.5) / size, [1]]) for size in surface.shape)
    padded = np.pad(surface, 1, "edge")
    return contour_generator(across, up, padded, line_type="Separate", fill_type="ChunkCombinedOffset")


def _contour(surface: np.ndarray, level: float) -> Markup:
    return Markup("").join(line(*np.asarray(part).T) for part in _contours(surface).lines(level))


def _above(surface: np.ndarray, level: float) -> Markup:
    """The outline of where `surface` is above `level`."""
    found: Any = _contours(surface).filled(level, 2)
    (points,), (starts,) = found
    rings = [] if points is None else np.split(points, starts[1:-1])
    return Markup("").join(line(ring[:, 0], ring[:, 1], closed=True) for ring in rings)


def _under_discs(regions: Regions, density: PlotDensity | None) -> np.ndarray:
    """For each cell, whether a disc covers it."""
    shape = regions.pictures[0].shades.shape[1:]
    if density is None or len(regions.axes) == 1:
        return np.zeros(shape, bool)
    up, across = np.indices(shape)[..., None] - density.cells[::-1, None, None]
    return (np.hypot(up * HEIGHT / shape[0], across * WIDTH / shape[1]) <= radii_of(density)).any(axis=2)


def _labels(inside: np.ndarray, name: str, taken: np.ndarray) -> list[Label]:
    """The name, deep in its region by binary erosion, and over as little as can be of what is `taken`."""
    core, depths = inside, np.zeros(inside.shape)
    while core.any():
        depths += core
        padded = np.pad(core, 1)
        core = core & padded[2:, 1:-1] & padded[:-2, 1:-1] & padded[1:-1, 2:] & padded[1:-1, :-2]
    if depths.max() <= _LEAST_DEPTH * len(inside):
        return []
    high, wide = np.ceil(np.multiply(inside.shape, [_NAME_HEIGHT, _LETTER * (len(name) + 2)]) / 2).astype(int)
    # The edge of the picture counts as taken.
    padded = np.pad(taken | ~inside, ((high, high), (wide, wide)), constant_values=True)
    covered = sliding_window_view(padded, (2 * high + 1, 2 * wide + 1)).sum(axis=(2, 3))
    best = np.unravel_index(np.where(depths > 1, depths - _CROWDING * covered, -np.inf).argmax(), inside.shape)
    up, across = np.add(best, 0.5) / inside.shape
    return [Label(across, up, name)]


def _seams(axes: tuple[PlotAxis, ...]) -> Iterator[Markup]:
    """Lines between levels, and beside the strip for missing values."""
    for axis in axes:
        edges = np.arange(0 if axis.has_missing else 1, max(1, len(axis.levels))) + axis.low
        for position in axis.position(edges):
            yield line([position, position], [0, 1]) if axis is axes[0] else line([0, 1], [position, position])


def _density(regions: Regions, up: Scale) -> Iterator[Mark]:
    """A disc for each bin: a pie of its classes, or in the colour of its mean target."""
    if not (density := regions.density) or not len(density.rows):
        return
    outcome, shades, radii = regions.outcome, density.shades / SHADES, radii_of(density)
    across, *height = ((cells + 0.5) / axis.cells for cells, axis in zip(density.cells, regions.axes, strict=True))
    if not height and len(outcome.levels) > 2:
        height = [outcome.position(shades.argmax(axis=0))]
    elif not height:
        height = [up.position(shades[1]) if outcome.levels else shades[0]]
    if outcome.levels:
        yield from (Mark(path, f"slice c{code}") for code, path in enumerate(pies(across, height[0], radii, shades)))
    elif len(regions.axes) == 1:
        yield Mark(discs(across, height[0], radii), "slice c0")
    else:
        bands = np.minimum((shades[0] * BANDS).astype(int), BANDS - 1)
        for band, own in ((band, bands == band) for band in np.unique(bands)):
            yield Mark(discs(across[own], height[0][own], radii[own]), f"slice b{band}")
    yield Mark(discs(across, height[0], radii), "rim")


def _dots(regions: Regions, dots: PlotPoints, up: Scale) -> Iterator[Mark]:
    outcome, is_flat = regions.outcome, len(regions.axes) == 1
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
