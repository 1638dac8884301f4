"""Steps of training: a batch goes forward, its errors come back, and Adam moves every parameter."""

from typing import Any

import numpy as np
from numba.extending import intrinsic

from foldwise.engines.network.state import CHANNELS, Curves, Pace, Rows, State
from foldwise.models.network.layers import LANES, ROWS, Levels, activate, apply_layer, multiply
from foldwise.runtime.elementary import exp
from foldwise.runtime.kernels import kernel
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
    multiply_add,
    select,
    splat,
    store,
    total,
)

_MOMENTUM, _MEMORY = 0.9, 0.95
_PLACES = tuple(range(LANES))
# The least gradient. It keeps unused weights and Adam's moments clear of slow subnormal numbers.
_FAINT = 1e-12
_LEAST_SCORE = -30.0


@kernel(inner=True)
def _shape_inputs(levels: Levels, state: State, curves: Curves) -> None:
    values, inputs, knots = state.values, levels.widths[0], curves.gaps.shape[1]
    for unit in range(0, inputs, LANES):
        logs = convert(load(values, levels.weights[-1] + unit, LANES), np.float64)
        store(state.scales, unit, convert(exp(logs), np.float32))
    rises = levels.weights[-1] + inputs
    for first in range(0, curves.gaps.size, knots):
        height = mean = splat(np.float32(0), CHANNELS)
        for knot in range(first, first + knots):
            height = height + load(values, rises + knot * CHANNELS, CHANNELS) * get(curves.gaps, knot)
            mean = mean + height
            store(curves.current, knot * CHANNELS, height)
        for at in range(first * CHANNELS, (first + knots) * CHANNELS, CHANNELS):
            store(
                curves.current,
                at,
                load(curves.current, at, CHANNELS) - mean / knots + load(curves.shapes, at, CHANNELS),
            )


@kernel(inner=True)
def _read_batch(codes: np.ndarray, batch: np.ndarray, current: np.ndarray, units: np.ndarray) -> None:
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


@kernel(inner=True)
def _forward(levels: Levels, state: State, pace: Pace, step: int) -> None:
    units, errors, lanes = state.units, state.errors, load(state.counter, 0, LANES)
    key = np.uint32(derive(pace.key, step))
    for layer in range(len(levels.widths) - 1):
        dropout = pace.dropout if layer else pace.input_dropout
        limit, gain = np.uint32(dropout * 2.0**32), np.float32(1 / (1 - dropout))
        for row in range(len(units)):
            start = row * units.shape[1] + levels.units[layer]
            for unit in range(0, levels.widths[layer], LANES):
                at, sums = start + unit, load(units, start + unit, LANES)
                if layer:
                    outputs, slopes = activate(sums, pace.sharpness)
                else:
                    slopes = load(state.scales, unit, LANES)
                    outputs = sums * slopes
                kept = select(scramble(lanes + at, key) >= limit, gain, np.float32(0))
                store(units, at, outputs * kept)
                store(errors, at, slopes * kept)
        apply_layer(levels, layer, state.values, units, len(units))


@kernel(inner=True)
def _judge(rows: Rows, batch: np.ndarray, units: np.ndarray, errors: np.ndarray, first: int) -> float:
    """Write the gradient of the scores, and give the batch's squared error, or its chance of a wrong label."""
    classes, share, loss, sure = len(rows.smoothing), 1 / len(batch), 0.0, 1.0
    for code in range(classes):
        sure -= get(rows.smoothing, code)
    for row in range(len(batch)):
        start, y = row * units.shape[1] + first, get(rows.y, get(batch, row))
        if not classes:
            miss = get(units, start) - y
            put(errors, start, miss * share)
            loss += miss * miss
            continue
        top, odds = get(units, start), 0.0
        for at in range(start, start + classes):
            top = maximum(top, get(units, at))
        for at in range(start, start + classes, LANES):
            lowered = maximum(load(units, at, LANES) - top, _LEAST_SCORE)
            store(errors, at, convert(exp(convert(lowered, np.float64)), np.float32))
            odds += total(load_first(errors, at, start + classes - at, LANES))
        loss += 1 - get(errors, start + np.int64(y)) / odds
        for code in range(0, classes, LANES):
            chances = load_first(errors, start + code, classes - code, LANES) / odds
            store(errors, start + code, (chances - load_first(rows.smoothing, code, classes - code, LANES)) * share)
        add(errors, start + np.int64(y), -sure * share)
    return loss * share


@kernel(inner=True)
def _backward(levels: Levels, state: State, curved: int) -> None:
    values, units, errors = state.values, state.units, state.errors
    rows, stride, one = len(units), units.shape[1], np.int64(1)
    for layer in range(len(levels.widths) - 2, -1, -1):
        inputs, outputs, weights = levels.widths[layer], levels.widths[layer + 1], levels.weights[layer]
        below, above = levels.units[layer], levels.units[layer + 1]
        shape = (inputs + ROWS, rows, outputs, np.bool_(False))
        multiply(units, (below, one, stride), errors, (above, stride), state.gradient, (weights, outputs), shape)
        wanted = inputs if layer else -(-curved * CHANNELS // LANES) * LANES
        for unit in range(0, wanted, LANES):
            for output in range(outputs):
                column = gather(values, weights + unit * outputs + output, _PLACES, outputs)
                store(state.turned, output * (wanted + LANES) + unit, column)
        turned, scaled = (np.int64(0), wanted + LANES), (rows, outputs, wanted, np.bool_(True))
        multiply(errors, (above, stride, one), state.turned, turned, errors, (below, stride), scaled)
    # Scaling an input is scaling its weights, so the gradient of a log scale follows from theirs.
    for unit in range(levels.widths[0]):
        sums = splat(np.float32(0), LANES)
        for at in range(unit * levels.widths[1], (unit + 1) * levels.widths[1], LANES):
            sums = multiply_add(load(values, at, LANES), load(state.gradient, at, LANES), sums)
        put(state.gradient, levels.weights[-1] + unit, total(sums))


@kernel(inner=True)
def _blame_curves(codes: Any, batch: Any, curves: Curves, errors: Any, gradient: Any, rises: int) -> None:
    curved, knots, blame = len(curves.gaps), curves.gaps.shape[1], curves.errors
    for row in range(len(batch)):
        source = get(batch, row) * codes.shape[1]
        for column in range(curved):
            position, error = (
                get(codes, source + column),
                load(errors, row * errors.shape[1] + column * CHANNELS, CHANNELS),
            )
            knot = min(np.int32(position), knots - 2)
            at, upper = (column * knots + knot) * CHANNELS, error * (position - np.float32(knot))
            store(blame, at, load(blame, at, CHANNELS) + error - upper)
            store(blame, at + CHANNELS, load(blame, at + CHANNELS, CHANNELS) + upper)
    for first in range(0, curves.gaps.size, knots):
        zeros = later = whole = splat(np.float32(0), CHANNELS)
        for knot in range(first, first + knots):
            whole = whole + load(blame, knot * CHANNELS, CHANNELS)
        for knot in range(first + knots - 1, first - 1, -1):
            later = later + load(blame, knot * CHANNELS, CHANNELS) - whole / knots
            store(gradient, rises + knot * CHANNELS, later * get(curves.gaps, knot))
            store(blame, knot * CHANNELS, zeros)


@intrinsic
def _root(_: Any, vector: Any) -> Any:
    return vector(vector), lambda _, builder, __, values: _call(builder, "llvm.sqrt", values[0].type, values[0])


@kernel(inner=True)
def _adam(state: State, pace: Pace, step: int, speed: float) -> None:
    correction = np.sqrt(1 - _MEMORY ** (step + 1.0)) / (1 - _MOMENTUM ** (step + 1.0))
    for block in range(len(pace.rates)):
        rate, kept = pace.rates[block] * speed * correction, np.exp(-pace.decays[block] * speed)
        penalty = pace.penalties[block]
        for at in range(pace.blocks[block], pace.blocks[block + 1], LANES):
            gradient = multiply_add(load(state.values, at, LANES), penalty, load(state.gradient, at, LANES))
            gradient = select(absolute(gradient) < _FAINT, np.float32(_FAINT), gradient)
            mean = load(state.mean, at, LANES) * _MOMENTUM + gradient * (1 - _MOMENTUM)
            square = load(state.square, at, LANES) * _MEMORY + gradient * gradient * (1 - _MEMORY)
            store(state.mean, at, mean)
            store(state.square, at, square)
            store(state.values, at, load(state.values, at, LANES) * kept - mean * rate / (_root(square) + 1e-8))


@kernel
def take_steps(
    levels: Levels, state: State, curves: Curves, rows: Rows, pace: Pace, order: Any, speeds: Any, first: int
) -> float:
    """A step for each of `speeds`, on consecutive batches of `order`. Gives the mean of what `_judge` found.

    The curves and scales are left up to date with the last step.
    """
    size, loss = len(state.units), 0.0
    for step in range(len(speeds) + 1):
        _shape_inputs(levels, state, curves)
        if step == len(speeds):
            break
        batch = order[step * size : (step + 1) * size]
        _read_batch(rows.codes, batch, curves.current, state.units)
        _forward(levels, state, pace, first + step)
        loss += _judge(rows, batch, state.units, state.errors, levels.units[-1])
        _backward(levels, state, len(curves.gaps))
        _blame_curves(rows.codes, batch, curves, state.errors, state.gradient, levels.weights[-1] + levels.widths[0])
        _adam(state, pace, first + step, speeds[step])
    return loss / len(speeds)
