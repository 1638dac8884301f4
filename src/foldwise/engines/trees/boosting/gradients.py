"""Each row's gradient and hessian at the current scores, with the sums that set the scales."""

from typing import Any

import numpy as np

from foldwise.engines.trees.boosting.losses import one_class, single_output
from foldwise.engines.trees.boosting.packing import make_pairs
from foldwise.engines.trees.boosting.state import RUN, TRAINING, WATCHED, Objective
from foldwise.models.trees.boosted import MULTICLASS
from foldwise.runtime.elementary import exp, log
from foldwise.runtime.kernels import kernel
from foldwise.runtime.memory import put
from foldwise.runtime.vectors import absolute, lane, load, maximum, reinterpret, select, splat, store, total

_WIDTH = 8
_PLACES = np.arange(_WIDTH, dtype=np.int64)
# Anything smaller would be a subnormal float32, which some CPUs handle very slowly.
_SMALLEST = 1e-30


@kernel(inline=True)
def _load_rows(values: np.ndarray, row: int) -> Any:
    """Zeros past the end, so that the caller's array serves without a padded copy."""
    if row + _WIDTH <= len(values):
        return load(values, row, _WIDTH)
    block = splat(0.0, _WIDTH)
    for index in range(len(values) - row):
        block = select(load(_PLACES, 0, _WIDTH) == index, values[row + index], block)
    return block


@kernel(inline=True)
def _weights(objective: Objective, row: int, role: int) -> Any:
    weights = _load_rows(objective.weight, row) if len(objective.weight) else splat(1.0, _WIDTH)
    return select(load(objective.roles, row, _WIDTH) == role, weights, 0.0)


@kernel(inner=True)
def _softmax(objective: Objective, first: int, with_loss: bool) -> None:
    """Leave a run's probabilities in `pairs`, as float64, and record its loss."""
    outputs, size = objective.raw.shape
    training = watched = splat(0.0, _WIDTH)
    for row in range(first, first + RUN, _WIDTH):
        largest = y = load(objective.raw, row, _WIDTH)
        target = _load_rows(objective.target, row)
        for output in range(1, outputs):
            raw = load(objective.raw, output * size + row, _WIDTH)
            largest = maximum(largest, raw)
            y = select(target == output, raw, y)
        odds_sum = splat(0.0, _WIDTH)
        for cell in range(row, outputs * size, size):
            odds = exp(load(objective.raw, cell, _WIDTH) - largest)
            store(objective.pairs, cell, reinterpret(odds, np.uint64))
            odds_sum += odds
        inverse = 1.0 / odds_sum
        for cell in range(row, outputs * size, size):
            shares = reinterpret(load(objective.pairs, cell, _WIDTH), np.float64) * inverse
            store(objective.pairs, cell, reinterpret(shares, np.uint64))
        if with_loss:
            loss = log(odds_sum) + largest - y
            training += loss * _weights(objective, row, TRAINING)
            watched += loss * _weights(objective, row, WATCHED)
    put(objective.run_losses, first // RUN * 2, total(training))
    put(objective.run_losses, first // RUN * 2 + 1, total(watched))


@kernel(inner=True)
def compute_gradients(rules: Any, objective: Objective, start: int, stop: int) -> None:
    outputs, size = objective.raw.shape
    kind, with_loss, below, above = rules.loss, rules.with_loss, rules.below, rules.above
    gradient_unit, hessian_unit = rules.gradient_unit, rules.hessian_unit
    for first in range(start, stop, RUN):
        if kind == MULTICLASS:
            _softmax(objective, first, with_loss)
        for output in range(outputs):
            gradients = hessians = largest = training = watched = splat(0.0, _WIDTH)
            for row in range(first, first + RUN, _WIDTH):
                cell, target = output * size + row, _load_rows(objective.target, row)
                weights = _weights(objective, row, TRAINING)
                if kind == MULTICLASS:
                    shares = reinterpret(load(objective.pairs, cell, _WIDTH), np.float64)
                    gradient, hessian = one_class(shares, target == output)
                else:
                    raw = load(objective.raw, cell, _WIDTH)
                    loss, gradient, hessian = single_output(kind, raw, target, below, above, with_loss)
                    if with_loss:
                        training += loss * weights
                        watched += loss * _weights(objective, row, WATCHED)
                gradient *= weights * gradient_unit
                hessian *= weights * hessian_unit
                gradient = select(absolute(gradient) > _SMALLEST, gradient, 0.0)
                hessian = select(hessian > _SMALLEST, hessian, 0.0)
                store(objective.pairs, cell, make_pairs(gradient, hessian))
                gradients += absolute(gradient)
                hessians += hessian
                largest = maximum(largest, hessian)
            sums, peak = objective.run_sums[output, first // RUN], 0.0
            for index in range(_WIDTH):
                peak = maximum(peak, lane(largest, index))
            sums[0], sums[1], sums[2] = total(gradients), total(hessians), peak
            if kind != MULTICLASS:
                put(objective.run_losses, first // RUN * 2, total(training))
                put(objective.run_losses, first // RUN * 2 + 1, total(watched))
