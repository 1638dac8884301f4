"""A density as discs, whose areas follow their counts of rows."""

import numpy as np
from markupsafe import Markup

from foldwise.fitted.regions import PlotDensity
from foldwise.report.charts import HEIGHT, WIDTH, markers

_LEAST_RADIUS, _MOST_RADIUS = 6, 40
_FULLEST = 0.55  # the largest radius, over the height of a bin


def radii_of(density: PlotDensity) -> np.ndarray:
    largest = min(_FULLEST * HEIGHT / density.steps, _MOST_RADIUS)
    return np.maximum(largest * np.sqrt(density.rows / density.rows.max(initial=1)), _LEAST_RADIUS).round(1)


def discs(across: np.ndarray, up: np.ndarray, radii: np.ndarray) -> Markup:
    return Markup("").join(map(markers, across, up, radii.tolist()))


def pies(across: np.ndarray, up: np.ndarray, radii: np.ndarray, shares: np.ndarray) -> list[Markup]:
    """For each line of (classes, discs) `shares`, its slices. The last class's start at the top."""
    centres = np.round(WIDTH * across) + 1j * np.round(HEIGHT * (1 - up))
    turns = shares / np.maximum(shares.sum(axis=0), 1e-9)
    paths = []
    for own, ends in zip(turns, turns[::-1].cumsum(axis=0)[::-1], strict=True):
        # Two arcs, since one cannot be a whole circle.
        corners = centres - 1j * radii * np.exp(2j * np.pi * (ends - own * [[1], [0.5], [0]]))
        slices = []
        for disc in np.flatnonzero(own):
            centre, first, *others = (f"{at.real:.1f} {at.imag:.1f}" for at in (centres[disc], *corners[:, disc]))
            arcs = "".join(f"A{radii[disc]} {radii[disc]} 0 0 1 {corner}" for corner in others)
            slices.append(f"M{centre}L{first}{arcs}z")
        paths.append(Markup("".join(slices)))
    return paths
