"""What the steps of training read and write.

A *curved* column has `CHANNELS` inputs, which are learnt curves of it; a *plain* column has one, which is fixed. A
curve is its starting shape plus a running sum of learnt rises, less that sum's mean, so it stays smooth and centred.
Every input also has a learnt scale, kept as its logarithm.
"""

from typing import NamedTuple, Self

import numpy as np

from foldwise.models.network.layers import LANES, Levels
from foldwise.runtime.kernels import aligned_zeros

CHANNELS = 4


class Rows(NamedTuple):
    codes: np.ndarray  # (rows, columns) float32: curved columns as positions among their knots, then plain values
    y: np.ndarray  # (rows,) float32 class codes or standard scores
    smoothing: (
        np.ndarray
    )  # (classes,) float32: the share of every row's label that goes to each class; empty for values


class Curves(NamedTuple):
    shapes: np.ndarray  # (curved columns, knots, CHANNELS) float32, at the start
    gaps: np.ndarray  # (curved columns, knots) float32: the factor of the rise that leads to each knot
    current: np.ndarray  # like `shapes`
    errors: np.ndarray  # like `shapes`


class State(NamedTuple):
    """The flat float32 arrays hold the layers' weights, the inputs' log scales, then the rises."""

    values: np.ndarray
    gradient: np.ndarray
    mean: np.ndarray
    square: np.ndarray
    scales: np.ndarray  # (inputs,)
    units: np.ndarray  # a batch
    errors: np.ndarray  # a batch: slopes on the way forward, and the loss's gradient on the way back
    turned: np.ndarray  # room for one layer's weights, transposed
    counter: np.ndarray  # uint32 0, 1, 2... for a vector's lanes

    @classmethod
    def zeros(cls, levels: Levels, count: int, batch: int) -> Self:
        turned = int(((levels.widths[:-1] + LANES) * levels.widths[1:]).max())
        return cls(
            values=aligned_zeros(count, np.float32),
            gradient=aligned_zeros(count, np.float32),
            mean=aligned_zeros(count, np.float32),
            square=aligned_zeros(count, np.float32),
            scales=np.zeros(levels.widths[0], np.float32),
            units=levels.batch(batch),
            errors=levels.batch(batch),
            turned=aligned_zeros(turned, np.float32),
            counter=np.arange(LANES, dtype=np.uint32),
        )


class Pace(NamedTuple):
    """Parameters come in blocks of whole vectors; the float64 arrays have an element for each block."""

    blocks: np.ndarray  # (blocks + 1,) int64 bounds
    rates: np.ndarray
    penalties: np.ndarray  # the loss includes half of this times each parameter's square
    decays: np.ndarray  # the share that each step takes off a parameter, whatever its gradient
    dropout: float
    input_dropout: float
    sharpness: float
    key: int
