"""How a model reads a cell of X."""

from typing import NamedTuple

import numpy as np

from foldwise.engines.bayes.blocks import LARGEST
from foldwise.runtime.kernels import kernel
from foldwise.runtime.memory import get

AMOUNT, FLAG, NORMAL = range(3)


class Reading(NamedTuple):
    """An AMOUNT counts as it is, a FLAG as whether it exceeds `threshold`, and a NORMAL by its squared distance."""

    kind: int
    threshold: float = 0.0
    least: float = -LARGEST
    most: float = LARGEST


COUNTS = Reading(AMOUNT, least=0.0)
MEASUREMENTS = Reading(NORMAL)


def flags(threshold: float | None) -> Reading:
    return Reading(AMOUNT, least=0.0, most=1.0) if threshold is None else Reading(FLAG, float(threshold))


@kernel(inline=True)
def is_readable(reading: Reading, values: np.ndarray, start: int, stop: int) -> bool:
    sound = 0
    for cell in range(start, stop):
        sound += (get(values, cell) >= reading.least) & (get(values, cell) <= reading.most)
    return sound == stop - start
