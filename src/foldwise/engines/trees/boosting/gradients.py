"""Each row's gradient and hessian at the current scores, with the sums that set the scales."""

import numpy as np

from foldwise.annotations import Vector
from foldwise.engines.trees.boosting.losses import single_output, softmax_gradient
from foldwise.engines.trees.boosting.quantization import make_pairs
from foldwise.engines.trees.boosting.state import RUN, TRAINING, VALIDATION, Params, RowData
from foldwise.models.trees.boosted import MULTICLASS
from foldwise.runtime.elementary import exp, log
from foldwise.runtime.kernels import kernel
from foldwise.runtime.memory import put
from foldwise.runtime.vectors import absolute, lane, load, maximum, reinterpret, select, splat, store, total

_WIDTH = 8
_LANE_INDICES = np.arange(_WIDTH, dtype=np.int64)
# Anything smaller would be a subnormal float32, which some CPUs handle very slowly.
_SMALLEST = 1e-30


@kernel(inline=True)
def _load_rows(values: np.ndarray, row: int) -> Vector:
    """Zeros past the end, so that the caller's array serves without a padded copy."""
    if row + _WIDTH <= len(values):
        return load(values, row, _WIDTH)
    block = splat(0.0, _WIDTH)
    for index in range(len(values) - row):
        block = select(load(_LANE_INDICES, 0, _WIDTH) == index, values[row + index], block)
    return block


@kernel(inline=True)
def _weights(data: RowData, row: int, role: int) -> Vector:
    weights = _load_rows(data.weight, row) if len(data.weight) else splat(1.0, _WIDTH)
    return select(load(data.roles, row, _WIDTH) == role, weights, 0.0)


@kernel(inner=True)
def _softmax(data: RowData, first: int, with_loss: bool) -> None:
    """Leave a run's probabilities in `pairs`, as float64, and record its loss."""
    outputs, size = data.raw.shape
    training = validation = splat(0.0, _WIDTH)
    for row in range(first, first + RUN, _WIDTH):
        largest = labelled = load(data.raw, row, _WIDTH)
        y = _load_rows(data.y, row)
        for output in range(1, outputs):
            raw = load(data.raw, output * size + row, _WIDTH)
            largest = maximum(largest, raw)
            labelled = select(y == output, raw, labelled)
        odds_sum = splat(0.0, _WIDTH)
        for cell in range(row, outputs * size, size):
            odds = exp(load(data.raw, cell, _WIDTH) - largest)
            store(data.pairs, cell, reinterpret(odds, np.uint64))
            odds_sum += odds
        inverse = 1.0 / odds_sum
        for cell in range(row, outputs * size, size):
            shares = reinterpret(load(data.pairs, cell, _WIDTH), np.float64) * inverse
            store(data.pairs, cell, reinterpret(shares, np.uint64))
        if with_loss:
            loss = log(odds_sum) + largest - labelled
            training += loss * _weights(data, row, TRAINING)
            validation += loss * _weights(data, row, VALIDATION)
    put(data.run_losses, first // RUN * 2, total(training))
    put(data.run_losses, first // RUN * 2 + 1, total(validation))


@kernel(inner=True)
def compute_gradients(params: Params, data: RowData, start: int, stop: int) -> None:
    outputs, size = data.raw.shape
    kind, with_loss, below, above = params.loss, params.with_loss, params.below, params.above
    gradient_unit, hessian_unit = params.gradient_unit, params.hessian_unit
    for first in range(start, stop, RUN):
        if kind == MULTICLASS:
            _softmax(data, first, with_loss)
        for output in range(outputs):
            gradients = hessians = largest = training = validation = splat(0.0, _WIDTH)
            for row in range(first, first + RUN, _WIDTH):
                cell, y = output * size + row, _load_rows(data.y, row)
                weights = _weights(data, row, TRAINING)
                if kind == MULTICLASS:
                    shares = reinterpret(load(data.pairs, cell, _WIDTH), np.float64)
                    gradient, hessian = softmax_gradient(shares, y == output)
                else:
                    raw = load(data.raw, cell, _WIDTH)
                    loss, gradient, hessian = single_output(kind, raw, y, below, above, with_loss)
                    if with_loss:
                        training += loss * weights
                        validation += loss * _weights(data, row, VALIDATION)
                gradient *= weights * gradient_unit
                hessian *= weights * hessian_unit
                gradient = select(absolute(gradient) > _SMALLEST, gradient, 0.0)
                hessian = select(hessian > _SMALLEST, hessian, 0.0)
                store(data.pairs, cell, make_pairs(gradient, hessian))
                gradients += absolute(gradient)
                hessians += hessian
                largest = maximum(largest, hessian)
            sums, peak = data.run_sums[output, first // RUN], 0.0
            for index in range(_WIDTH):
                peak = maximum(peak, lane(largest, index))
            sums[0], sums[1], sums[2] = total(gradients), total(hessians), peak
            if kind != MULTICLASS:
                put(data.run_losses, first // RUN * 2, total(training))
                put(data.run_losses, first // RUN * 2 + 1, total(validation))


@kernel(inline=True)
def compute_share(params: Params, data: RowData, task: int) -> None:
    """The gradients of a task's stripes of rows. Tasks that have their own copy of the scores do all the rows."""
    sharers = max(params.shards, params.output_step)
    for first in range(task % sharers * params.stripe, params.rows, sharers * params.stripe):
        compute_gradients(params, data, first, min(first + params.stripe, params.rows))


@kernel(inline=True)
def sum_losses(run_losses: np.ndarray, first: int, step: int, sums: np.ndarray) -> None:
    """The training and the validation loss of every `step`-th run."""
    training = validation = 0.0
    for run in range(first, len(run_losses), step):
        training += run_losses[run, 0]
        validation += run_losses[run, 1]
    sums[0], sums[1] = training, validation
