"""Scales and SVG paths. A plot is `WIDTH` by `HEIGHT` at any size; its text is HTML, and so stays legible."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from markupsafe import Markup
from numpy.typing import ArrayLike

from foldwise.report.wording import short, signed

WIDTH, HEIGHT = 800, 600
_TICKS = 5
_ROUND_STEPS = np.array([1, 2, 5, 10])
_MARGIN = 0.05
_DATE_RANGE = (-6e10, 2.5e11)  # seconds, within the years 1 to 9999
# Outlines of about equal area around (0, 0): a square, two triangles, a diamond, a plus, a cross and an hourglass.
_OUTLINES = (
    [(-0.9, -0.9), (0.9, -0.9), (0.9, 0.9), (-0.9, 0.9)],
    [(0, -1.3), (1.25, 0.9), (-1.25, 0.9)],
    [(0, -1.3), (1.3, 0), (0, 1.3), (-1.3, 0)],
    [(0, 1.3), (1.25, -0.9), (-1.25, -0.9)],
    [(x, y) for a, b in ((1, 0), (0, 1), (-1, 0), (0, -1)) for u, v in ((0.4, -0.4), (1.3, -0.4), (1.3, 0.4))
     for x, y in [(a * u - b * v, b * u + a * v)]],
    [(-1.1, -1.1), (1.1, -1.1), (-1.1, 1.1), (1.1, 1.1)],
    [(1.3, 0), (-0.9, 1.25), (-0.9, -1.25)],
)  # fmt: skip


@dataclass(frozen=True)
class Scale:
    """An axis. A tick is a position from 0 to 1, and its label."""

    title: str
    low: float
    high: float
    ticks: Sequence[tuple[float, str]]

    @classmethod
    def of(cls, title: str, low: float, high: float) -> Self:
        values, labels = round_ticks(low, high)
        return cls(title, low, high, list(zip((values - low) / (high - low), labels, strict=True)))

    @classmethod
    def around(cls, title: str, values: ArrayLike) -> Self:
        bounded = np.clip(np.asarray(values, float), -1e300, 1e300)
        low, high = float(bounded.min()), float(bounded.max())
        margin = max(_MARGIN * (high - low), 1e-9 * abs(high), 1e-300) if high > low else _MARGIN * max(abs(high), 1)
        return cls.of(title, low - margin, high + margin)

    @classmethod
    def of_shares(cls, title: str, top: float = 1.0, margin: float = 0.02) -> Self:
        low, high = -margin * top, (1 + margin) * top
        return cls(title, low, high, [((at - low) / (high - low), f"{100 * at:.3g}%") for at in round_ticks(0, top)[0]])

    def position(self, values: ArrayLike) -> np.ndarray:
        """From 0 to 1 on the axis. What lies far outside comes nearer, so that paths stay short."""
        return np.clip((np.asarray(values, float) - self.low) / (self.high - self.low), -1, 2)


@dataclass(frozen=True)
class Mark:
    """A path, the CSS classes that style it, and its entry in the legend, if any."""

    path: Markup
    style: str
    label: str = ""


@dataclass(frozen=True)
class Chart:
    title: str
    across: Scale
    up: Scale
    marks: list[Mark]
    note: str = ""


def round_ticks(low: float, high: float) -> tuple[np.ndarray, list[str]]:
    rough = (high - low) / _TICKS
    steps = 10.0 ** math.floor(math.log10(rough)) * _ROUND_STEPS
    step = steps[np.abs(np.log(steps / rough) - 0.1).argmin()]
    values = step * np.arange(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1, dtype=float)
    size, power = max(abs(low), abs(high)), math.floor(math.log10(step) + 1e-9)
    if not 1e-4 <= size < 1e15:
        return values, [signed(f"{value:.{math.floor(math.log10(size)) - power + 1}g}") for value in values]
    unit, suffix = next(pair for pair in ((9, "G"), (6, "M"), (3, "k"), (0, "")) if pair[0] == 0 or power >= pair[0])
    form = f"{',' if size >= 1e4 else ''}.{max(0, unit - power)}f"
    return values, [signed(f"{value / 10**unit:{form}}") + suffix if value else "0" for value in values]


def date_ticks(low: float, high: float) -> tuple[np.ndarray, list[str]]:
    """Whole years, months, days, minutes or seconds: the largest unit of which a few fit."""
    ends = np.clip([low, high], *_DATE_RANGE).astype("datetime64[s]")
    for unit in "YMDms":
        first, last = ends.astype(f"datetime64[{unit}]").astype(np.int64)
        if last - first >= 2:
            break
    moments = np.arange(first + 1, last + 1, max(1, -(-(last - first) // 3))).astype(f"datetime64[{unit}]")
    return moments.astype("datetime64[s]").astype(float), [str(moment).replace("T", " ") for moment in moments]


def level_ticks(labels: Sequence[str]) -> tuple[np.ndarray, list[str]]:
    return np.arange(len(labels), dtype=float), [short(label, 24) for label in labels]


def _units(across: ArrayLike, up: ArrayLike) -> np.ndarray:
    return np.column_stack([np.round(WIDTH * np.ravel(across)), np.round(HEIGHT * (1 - np.ravel(up)))]).astype(int)


def line(across: ArrayLike, up: ArrayLike, closed: bool = False) -> Markup:
    """Through positions from 0 to 1. Points that would change nothing on the page are left out."""
    points = _units(across, up)
    steps = np.diff(points, axis=0)
    steps = steps[steps.any(axis=1)]
    if not len(steps):
        return Markup("")
    before, after = steps[:-1], steps[1:]
    turns = (before[:, 0] * after[:, 1] != before[:, 1] * after[:, 0]) | ((before * after).sum(axis=1) < 0)
    merged = np.add.reduceat(steps, np.flatnonzero(np.append(True, turns)))
    numbers = " ".join(map(str, merged.ravel().tolist())).replace(" -", "-")
    return Markup(f"M{points[0, 0]} {points[0, 1]}l{numbers}{'z' * closed}")


def band(across: np.ndarray, low: np.ndarray, high: np.ndarray) -> Markup:
    return line(np.append(across, across[::-1]), np.append(low, high[::-1]), closed=True)


def markers(across: ArrayLike, up: ArrayLike, radius: float, shape: int = 0) -> Markup:
    """Shape 0 is a circle."""
    if shape:
        corners = np.diff(radius * np.array([(0, 0), *_OUTLINES[shape - 1]]), axis=0)
        first, *others = (f"{x:.1f} {y:.1f}" for x, y in corners)
        outline = f"m{first}l{' '.join(others)}z"
    else:
        arc = f"a{radius} {radius} 0 1 0 "
        outline = f"m-{radius} 0{arc}{2 * radius} 0{arc}-{2 * radius} 0z"
    return Markup("".join(f"M{x} {y}{outline}" for x, y in _units(across, up).tolist()))
