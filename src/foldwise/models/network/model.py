"""A fitted network. Each member computes, in float32:

inputs = the embeddings' outputs, side by side
hidden = activation(previous @ weights[i] + biases[i]),  activation(x) = x * clip(1/2 + sharpness * x, 0, 1)
scores = last hidden @ weights[-1] + biases[-1]
"""

from dataclasses import field
from functools import reduce

import numpy as np

from foldwise.models.network.layers import ROWS, LayerLayout, forward, padded
from foldwise.objectives.links import softmax
from foldwise.runtime.kernels import aligned_zeros, as_input, kernel
from foldwise.runtime.memory import add, get, put
from foldwise.runtime.threads import map_tasks, spans
from foldwise.runtime.vectors import maximum, minimum
from foldwise.store.checks import require, require_array
from foldwise.store.records import record

_BLOCK_ROWS, _TASK_PRODUCTS = 128, 200_000_000
_SEARCHES = 16


@kernel
def _interpolate(
    features: np.ndarray, arrays: tuple[np.ndarray, ...], out: np.ndarray, start: int, lows: np.ndarray
) -> None:
    """Rows search a column's knots side by side, as many as `lows` has room for, so that none waits for another."""
    columns, knots, curves = arrays
    count, channels, stride = curves.shape[1], curves.shape[2], features.shape[1]
    for first in range(0, len(features), len(lows)):
        rows = min(len(lows), len(features) - first)
        for index in range(len(columns)):
            cell, left = first * stride + get(columns, index), count - 1
            for row in range(rows):
                put(lows, row, index * count)
            while left > 1:
                half = left >> 1
                left -= half
                for row in range(rows):
                    add(lows, row, half * (get(knots, get(lows, row) + half) <= get(features, cell + row * stride)))
            for row in range(rows):
                low, to = get(lows, row), (first + row) * out.shape[1] + start + index * channels
                # Halves, since the difference of two finite floats can overflow.
                value, below = get(features, cell + row * stride) / 2, get(knots, low) / 2
                part = (value - below) / (get(knots, low + 1) / 2 - below)
                share = np.float32(minimum(maximum(part, 0.0), 1.0))  # The NaN of a repeated knot becomes 0.
                for channel in range(channels):
                    before, after = get(curves, low * channels + channel), get(curves, (low + 1) * channels + channel)
                    put(out, to + channel, before + share * (after - before))


@record("embedding", eq=False)
class Embedding:
    """Piecewise-linear curves of some columns, level beyond the outer knots.

    Output `i * channels + c` is `np.interp(features[:, columns[i]], knots[i], curves[i, :, c])`. Knots may repeat, and
    the curves then repeat too, so there is no jump.
    """

    columns: np.ndarray  # (columns,) int64
    knots: np.ndarray  # (columns, knots) float64, never falling
    curves: np.ndarray  # (columns, knots, channels) float32

    def __post_init__(self) -> None:
        require_array(self, "columns", np.int64, None)
        require_array(self, "knots", np.float64, len(self.columns), None)
        require_array(self, "curves", np.float32, *self.knots.shape, None)
        is_sorted = np.isfinite(self.knots).all() and (self.knots[:, 1:] >= self.knots[:, :-1]).all()
        require(self, "knots", self.knots.shape[1] > 1 and is_sorted)
        require(self, "curves", self.curves.size and np.isfinite(self.curves).all())
        for name in ("columns", "knots", "curves"):
            object.__setattr__(self, name, as_input(getattr(self, name)))

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Embedding, (self.columns, self.knots, self.curves)

    @property
    def width(self) -> int:
        return len(self.curves) * self.curves.shape[2]


def embed(embeddings: tuple[Embedding, ...], features: np.ndarray, out: np.ndarray) -> None:
    """Write the outputs to the first columns of `out`. `features` is float64, from `as_input`."""
    start, lows = 0, np.empty(_SEARCHES, np.int64)
    for one in embeddings:
        _interpolate(features, (one.columns, one.knots, one.curves), out, start, lows)
        start += one.width


@record("perceptron", eq=False)
class Perceptron:
    """One member of a network."""

    embeddings: tuple[Embedding, ...]
    weights: tuple[np.ndarray, ...]  # each (inputs, outputs) float32
    biases: tuple[np.ndarray, ...]  # each (outputs,) float32
    sharpness: float
    _layout: LayerLayout = field(init=False, repr=False)
    _packed: np.ndarray = field(init=False, repr=False)

    def __post_init__(self) -> None:
        sizes = [sum(one.width for one in self.embeddings), *(biases.size for biases in self.biases)]
        require(self, "biases", len(self.weights) == len(self.biases) > 0 and all(sizes))
        require(self, "sharpness", 0 < self.sharpness <= 1e6)
        layers = list(enumerate(zip(self.weights, self.biases, strict=True)))
        for layer, (weights, biases) in layers:
            require(self, "weights", weights.dtype == np.float32 and weights.shape == (sizes[layer], sizes[layer + 1]))
            require(self, "biases", biases.dtype == np.float32 and biases.ndim == 1)
        layout = LayerLayout.of(sizes)
        packed = aligned_zeros(int(layout.weights[-1]), np.float32)
        for layer, (weights, biases) in layers:
            matrix = layout.matrix(packed, layer)[:, : len(biases)]
            matrix[: len(weights)], matrix[-1] = weights, biases
        require(self, "weights", np.isfinite(packed).all())
        object.__setattr__(self, "_layout", layout)
        object.__setattr__(self, "_packed", packed)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Perceptron, (self.embeddings, self.weights, self.biases, self.sharpness)

    def scores(self, features: np.ndarray) -> np.ndarray:
        """(rows, outputs) float64. `features` is as for `embed`."""
        outputs, start = len(self.biases[-1]), self._layout.units[-1]
        units, scores = self._layout.batch(min(len(features), _BLOCK_ROWS)), np.empty((len(features), outputs))
        for first, last in spans(len(features), _BLOCK_ROWS):
            embed(self.embeddings, features[first:last], units)
            forward(self._layout, self._packed, float(self.sharpness), units, padded(last - first, ROWS))
            scores[first:last] = units[: last - first, start : start + outputs]
        return scores


@record("network", eq=False)
class Network:
    """For classes, the mean of the members' softmaxes. For values, `clip(centre + spread * mean score, low, high)`."""

    members: tuple[Perceptron, ...]
    columns: int
    classes: int  # 0 for regression
    centre: float = 0.0
    spread: float = 1.0
    low: float = 0.0
    high: float = 0.0

    def __post_init__(self) -> None:
        require(self, "members", {len(member.biases[-1]) for member in self.members} == {self.classes or 1})
        for embedding in (one for member in self.members for one in member.embeddings):
            require_array(embedding, "columns", np.int64, None, below=self.columns)
        require(self, "low", np.isfinite([self.centre, self.spread, self.low, self.high]).all())
        require(self, "high", self.low <= self.high)

    def predict(self, features: np.ndarray, threads: int = 1) -> np.ndarray:
        """(rows, classes) probabilities, or (rows,) values."""
        features = as_input(features, np.float64)
        if features.ndim != 2 or features.shape[1] != self.columns:
            raise ValueError(f"the network takes {self.columns} columns")
        if len(features) <= _BLOCK_ROWS:
            return self._predict_block(features)
        rows = padded(_TASK_PRODUCTS // sum(len(member._packed) for member in self.members) + 1, _BLOCK_ROWS)
        blocks = [features[first:last] for first, last in spans(len(features), rows)]
        return np.concatenate(map_tasks(self._predict_block, blocks, threads))

    def _predict_block(self, features: np.ndarray) -> np.ndarray:
        scores = (member.scores(features) for member in self.members)
        if self.classes:
            return reduce(np.add, map(softmax, scores)) / len(self.members)
        return (self.centre + self.spread / len(self.members) * reduce(np.add, scores)[:, 0]).clip(self.low, self.high)
