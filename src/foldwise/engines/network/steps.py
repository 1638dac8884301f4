"""Training steps: a forward pass with dropout, backpropagation, and an update by Adam (Kingma and Ba, 2015).

A *curved* column has `CHANNELS` inputs, which are learnt curves of it; a *plain* column has one, which is fixed. A
curve is its starting shape plus a running sum of learnt increments, less that sum's mean, so it stays smooth and
centred. Every input also has a learnt scale, kept as its logarithm.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from numba.extending import intrinsic

from foldwise.annotations import Vector
from foldwise.models.network.layers import LANES, ROWS, LayerLayout, activate, apply_layer, matmul
from foldwise.runtime.elementary import exp
from foldwise.runtime.kernels import aligned_zeros, kernel
from foldwise.runtime.memory import add, get, prefetch, put
from foldwise.runtime.randomness import derive, scramble
from foldwise.runtime.vectors import (
    _call,
    absolute,
    convert,
    gather,
    load,
    load_first,
    maximum,
    minimum,
    multiply_add,
    select,
    splat,
    store,
    total,
)

CHANNELS = 4
_BETA1, _BETA2, _EPSILON = 0.9, 0.95, 1e-8
_LANE_IDS = tuple(range(LANES))
# The least gradient. It keeps unused weights and Adam's moments clear of slow subnormal numbers.
_MIN_GRADIENT = 1e-12
_MIN_LOGIT = -30.0


class EncodedRows(NamedTuple):
    codes: np.ndarray  # (rows, columns) float32: curved columns as positions among their knots, then plain values
    y: np.ndarray  # (rows,) float32 class codes or standard scores
    smoothing: np.ndarray  # (classes,) float32: label smoothing, the share of each label that goes to each class


class Curves(NamedTuple):
    shapes: np.ndarray  # (curved columns, knots, CHANNELS) float32, at the start
    gaps: np.ndarray  # (curved columns, knots) float32: the factor of the increment that leads to each knot
    current: np.ndarray  # like `shapes`
    gradient: np.ndarray  # like `shapes`: of the loss by `current`; all zeros between steps


class NetworkState(NamedTuple):
    """The flat float32 arrays hold the layers' weights, the inputs' log scales, then the increments."""

    parameters: np.ndarray
    gradient: np.ndarray
    first_moment: np.ndarray  # Adam's
    second_moment: np.ndarray
    scales: np.ndarray  # (inputs,)
    units: np.ndarray  # a batch
    deltas: np.ndarray  # a batch: derivatives on the way forward, and the loss's gradient on the way back
    transposed: np.ndarray  # room for one layer's weights, transposed
    counter: np.ndarray  # uint32 0, 1, 2... for a vector's lanes

    @classmethod
    def zeros(cls, layout: LayerLayout, count: int, batch: int) -> Self:
        transposed = int(((layout.widths[:-1] + LANES) * layout.widths[1:]).max())
        return cls(
            parameters=aligned_zeros(count, np.float32),
            gradient=aligned_zeros(count, np.float32),
            first_moment=aligned_zeros(count, np.float32),
            second_moment=aligned_zeros(count, np.float32),
            scales=np.zeros(layout.widths[0], np.float32),
            units=layout.batch(batch),
            deltas=layout.batch(batch),
            transposed=aligned_zeros(transposed, np.float32),
            counter=np.arange(LANES, dtype=np.uint32),
        )


class OptimiserSettings(NamedTuple):
    """Parameters come in blocks of whole vectors; the float64 arrays have an element for each block."""

    blocks: np.ndarray  # (blocks + 1,) int64 bounds
    rates: np.ndarray
    penalties: np.ndarray  # L2: the loss includes half of this times each parameter's square
    decays: np.ndarray  # decoupled weight decay, as in AdamW
    dropout: float
    input_dropout: float
    sharpness: float
    key: int


@kernel(inner=True)
def _build_embedding(layout: LayerLayout, state: NetworkState, curves: Curves) -> None:
    """Compute the inputs' scales and the curves from the parameters."""
    parameters, inputs, knots = state.parameters, layout.widths[0], curves.gaps.shape[1]
    for unit in range(0, inputs, LANES):
        logs = convert(load(parameters, layout.weights[-1] + unit, LANES), np.float64)
        store(state.scales, unit, convert(exp(logs), np.float32))
    increments = layout.weights[-1] + inputs
    for first in range(0, curves.gaps.size, knots):
        height = mean = splat(np.float32(0), CHANNELS)
        for knot in range(first, first + knots):
            height = height + load(parameters, increments + knot * CHANNELS, CHANNELS) * get(curves.gaps, knot)
            mean = mean + height
            store(curves.current, knot * CHANNELS, height)
        for at in range(first * CHANNELS, (first + knots) * CHANNELS, CHANNELS):
            centred = load(curves.current, at, CHANNELS) - mean / knots
            store(curves.current, at, centred + load(curves.shapes, at, CHANNELS))


@kernel(inner=True)
def _embedding_forward(codes: np.ndarray, batch: np.ndarray, current: np.ndarray, units: np.ndarray) -> None:
    curved, knots, columns = len(current), current.shape[1], codes.shape[1]
    for row in range(len(batch)):
        source, to = get(batch, row) * columns, row * units.shape[1]
        prefetch(codes, get(batch, min(row + 8, len(batch) - 1)) * columns)
        for column in range(curved):
            position = get(codes, source + column)
            knot = min(np.int32(position), knots - 2)
            at = (column * knots + knot) * CHANNELS
            low, high = load(current, at, CHANNELS), load(current, at + CHANNELS, CHANNELS)
            store(units, to + column * CHANNELS, multiply_add(high - low, position - np.float32(knot), low))
        for column in range(curved, columns):
            put(units, to + curved * (CHANNELS - 1) + column, get(codes, source + column))


@kernel(inline=True)
def _derivative(sums: Vector, sharpness: float) -> Vector:
    """That of `activate`."""
    ramp = multiply_add(sums, sharpness, 0.5)
    gate = minimum(maximum(ramp, 0.0), 1.0)
    return select(gate == ramp, gate + ramp - 0.5, gate)


@kernel(inner=True)
def _forward(layout: LayerLayout, state: NetworkState, optimiser: OptimiserSettings, step: int) -> None:
    units, deltas, lanes = state.units, state.deltas, load(state.counter, 0, LANES)
    key = np.uint32(derive(optimiser.key, step))
    for layer in range(len(layout.widths) - 1):
        dropout = optimiser.dropout if layer else optimiser.input_dropout
        limit, gain = np.uint32(dropout * 2.0**32), np.float32(1 / (1 - dropout))
        for row in range(len(units)):
            start = row * units.shape[1] + layout.units[layer]
            for unit in range(0, layout.widths[layer], LANES):
                at, sums = start + unit, load(units, start + unit, LANES)
                if layer:
                    outputs, derivatives = activate(sums, optimiser.sharpness), _derivative(sums, optimiser.sharpness)
                else:
                    derivatives = load(state.scales, unit, LANES)
                    outputs = sums * derivatives
                kept = select(scramble(lanes + at, key) >= limit, gain, np.float32(0))
                store(units, at, outputs * kept)
                store(deltas, at, derivatives * kept)
        apply_layer(layout, layer, state.parameters, units, len(units))


@kernel(inner=True)
def _loss_backward(rows: EncodedRows, batch: np.ndarray, units: np.ndarray, deltas: np.ndarray, first: int) -> float:
    """Write the gradient of the scores, and give the batch's squared error, or its chance of a wrong label."""
    classes, share, loss, on_label = len(rows.smoothing), 1 / len(batch), 0.0, 1.0
    for code in range(classes):
        on_label -= get(rows.smoothing, code)
    for row in range(len(batch)):
        start, y = row * units.shape[1] + first, get(rows.y, get(batch, row))
        if not classes:
            residual = get(units, start) - y
            put(deltas, start, residual * share)
            loss += residual * residual
            continue
        top, normaliser = get(units, start), 0.0
        for at in range(start, start + classes):
            top = maximum(top, get(units, at))
        for at in range(start, start + classes, LANES):
            shifted = maximum(load(units, at, LANES) - top, _MIN_LOGIT)
            store(deltas, at, convert(exp(convert(shifted, np.float64)), np.float32))
            normaliser += total(load_first(deltas, at, start + classes - at, LANES))
        loss += 1 - get(deltas, start + np.int64(y)) / normaliser
        for code in range(0, classes, LANES):
            proba = load_first(deltas, start + code, classes - code, LANES) / normaliser
            store(deltas, start + code, (proba - load_first(rows.smoothing, code, classes - code, LANES)) * share)
        add(deltas, start + np.int64(y), -on_label * share)
    return loss * share


@kernel(inner=True)
def _backward(layout: LayerLayout, state: NetworkState, curved: int) -> None:
    parameters, units, deltas = state.parameters, state.units, state.deltas
    rows, stride, one = len(units), units.shape[1], np.int64(1)
    for layer in range(len(layout.widths) - 2, -1, -1):
        inputs, outputs, weights = layout.widths[layer], layout.widths[layer + 1], layout.weights[layer]
        below, above = layout.units[layer], layout.units[layer + 1]
        shape = (inputs + ROWS, rows, outputs, np.bool_(False))
        matmul((units, below, one), stride, (deltas, above, stride), (state.gradient, weights, outputs), shape)
        wanted = inputs if layer else -(-curved * CHANNELS // LANES) * LANES
        for unit in range(0, wanted, LANES):
            for output in range(outputs):
                column = gather(parameters, weights + unit * outputs + output, _LANE_IDS, outputs)
                store(state.transposed, output * (wanted + LANES) + unit, column)
        transposed, scaled = (state.transposed, np.int64(0), wanted + LANES), (rows, outputs, wanted, np.bool_(True))
        matmul((deltas, above, stride), one, transposed, (deltas, below, stride), scaled)
    # Scaling an input is scaling its weights, so the gradient of a log scale follows from theirs.
    for unit in range(layout.widths[0]):
        sums = splat(np.float32(0), LANES)
        for at in range(unit * layout.widths[1], (unit + 1) * layout.widths[1], LANES):
            sums = multiply_add(load(parameters, at, LANES), load(state.gradient, at, LANES), sums)
        put(state.gradient, layout.weights[-1] + unit, total(sums))


@kernel(inner=True)
def _embedding_backward(codes: np.ndarray, batch: np.ndarray, curves: Curves, state: NetworkState, start: int) -> None:
    """From the inputs' deltas to the knots, and on to the increments, whose gradient begins at `start`."""
    curved, knots, by_knot, deltas = len(curves.gaps), curves.gaps.shape[1], curves.gradient, state.deltas
    for row in range(len(batch)):
        source = get(batch, row) * codes.shape[1]
        for column in range(curved):
            position = get(codes, source + column)
            delta = load(deltas, row * deltas.shape[1] + column * CHANNELS, CHANNELS)
            knot = min(np.int32(position), knots - 2)
            at, upper = (column * knots + knot) * CHANNELS, delta * (position - np.float32(knot))
            store(by_knot, at, load(by_knot, at, CHANNELS) + delta - upper)
            store(by_knot, at + CHANNELS, load(by_knot, at + CHANNELS, CHANNELS) + upper)
    for first in range(0, curves.gaps.size, knots):
        zeros = suffix_sum = whole = splat(np.float32(0), CHANNELS)
        for knot in range(first, first + knots):
            whole = whole + load(by_knot, knot * CHANNELS, CHANNELS)
        for knot in range(first + knots - 1, first - 1, -1):
            suffix_sum = suffix_sum + load(by_knot, knot * CHANNELS, CHANNELS) - whole / knots
            store(state.gradient, start + knot * CHANNELS, suffix_sum * get(curves.gaps, knot))
            store(by_knot, knot * CHANNELS, zeros)


@intrinsic
def _sqrt(_: Any, vector: Any) -> Any:
    return vector(vector), lambda _, builder, __, values: _call(builder, "llvm.sqrt", values[0].type, values[0])


@kernel(inner=True)
def _adam(state: NetworkState, optimiser: OptimiserSettings, step: int, rate_factor: float) -> None:
    bias_correction = np.sqrt(1 - _BETA2 ** (step + 1.0)) / (1 - _BETA1 ** (step + 1.0))
    for block in range(len(optimiser.rates)):
        rate = optimiser.rates[block] * rate_factor * bias_correction
        kept, penalty = np.exp(-optimiser.decays[block] * rate_factor), optimiser.penalties[block]
        for at in range(optimiser.blocks[block], optimiser.blocks[block + 1], LANES):
            gradient = multiply_add(load(state.parameters, at, LANES), penalty, load(state.gradient, at, LANES))
            gradient = select(absolute(gradient) < _MIN_GRADIENT, np.float32(_MIN_GRADIENT), gradient)
            first = load(state.first_moment, at, LANES) * _BETA1 + gradient * (1 - _BETA1)
            second = load(state.second_moment, at, LANES) * _BETA2 + gradient * gradient * (1 - _BETA2)
            store(state.first_moment, at, first)
            store(state.second_moment, at, second)
            update = first * rate / (_sqrt(second) + _EPSILON)
            store(state.parameters, at, load(state.parameters, at, LANES) * kept - update)


@kernel
def train_steps(
    layout: LayerLayout,
    state: NetworkState,
    curves: Curves,
    rows: EncodedRows,
    optimiser: OptimiserSettings,
    order: np.ndarray,
    rate_factors: np.ndarray,
    first: int,
) -> float:
    """A step for each of `rate_factors`, on consecutive batches of `order`. Gives the mean of their losses.

    The curves and scales are left up to date with the last step.
    """
    size, loss = len(state.units), 0.0
    for step in range(len(rate_factors) + 1):
        _build_embedding(layout, state, curves)
        if step == len(rate_factors):
            break
        batch = order[step * size : (step + 1) * size]
        _embedding_forward(rows.codes, batch, curves.current, state.units)
        _forward(layout, state, optimiser, first + step)
        loss += _loss_backward(rows, batch, state.units, state.deltas, layout.units[-1])
        _backward(layout, state, len(curves.gaps))
        _embedding_backward(rows.codes, batch, curves, state, layout.weights[-1] + layout.widths[0])
        _adam(state, optimiser, first + step, rate_factors[step])
    return loss / len(rate_factors)
