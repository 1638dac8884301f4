"""A block of rows' loss and its derivatives, from their scores."""

from typing import Any, NamedTuple

import numpy as np

from foldwise.runtime.elementary import exp, log
from foldwise.runtime.kernels import as_input, kernel
from foldwise.runtime.vectors import absolute, load, load_first, maximum, select, splat, store, total

SQUARED, BINARY, SOFTMAX = range(3)
BLOCK_ROWS = 256
_ONES = as_input(np.ones(8))


class Targets(NamedTuple):
    loss: int
    y: np.ndarray  # float64: values or class codes
    weight: np.ndarray  # float64: one for each row, or just eight ones
    weight_mask: int  # a row's weight is at `row & weight_mask`


def targets_of(loss: int, y: np.ndarray, weight: np.ndarray | None) -> Targets:
    weights = (_ONES, 0) if weight is None else (as_input(weight, np.float64), -1)
    return Targets(loss, as_input(y, np.float64), *weights)


@kernel(inline=True)
def read_targets(targets: Targets, row: int, left: int) -> Any:
    """Rows past the last have no weight."""
    return load_first(targets.y, row, left, 8), load_first(targets.weight, row & targets.weight_mask, left, 8)


@kernel(inline=True)
def _squared(targets: Targets, first: int, count: int, block: np.ndarray, kept: np.ndarray) -> Any:
    losses = splat(0.0, 8)
    for place in range(0, count, 8):
        y, weight = read_targets(targets, first + place, count - place)
        error = load(block, place, 8) - y
        store(kept, first + place, error)
        store(block, place, weight * error)
        losses += weight * error * error
    return losses * 0.5


@kernel(inline=True)
def _binary(targets: Targets, first: int, count: int, block: np.ndarray, kept: np.ndarray) -> Any:
    losses = splat(0.0, 8)
    for place in range(0, count, 8):
        y, weight = read_targets(targets, first + place, count - place)
        sign = 1.0 - 2.0 * y
        wrongness = load(block, place, 8) * sign
        odds = exp(0.0 - absolute(wrongness))
        likelier = 1.0 / (1.0 + odds)
        store(kept, first + place, odds * likelier * likelier * weight)
        store(block, place, select(wrongness > 0.0, likelier, odds * likelier) * sign * weight)
        losses += weight * (maximum(0.0, wrongness) + log(1.0 + odds))
    return losses


@kernel(inline=True)
def _softmax(targets: Targets, first: int, count: int, block: np.ndarray, kept: np.ndarray) -> Any:
    losses = splat(0.0, 8)
    classes, stride = kept.shape
    for place in range(0, count, 8):
        y, weight = read_targets(targets, first + place, count - place)
        largest = own = load(block, place, 8)
        for label in range(1, classes):
            score = load(block, label * BLOCK_ROWS + place, 8)
            largest, own = maximum(largest, score), select(y == label, score, own)
        sums = splat(0.0, 8)
        for label in range(classes):
            odds = exp(load(block, label * BLOCK_ROWS + place, 8) - largest)
            store(block, label * BLOCK_ROWS + place, odds)
            sums += odds
        losses += weight * (largest - own + log(sums))
        share = 1.0 / sums
        for label in range(classes):
            probability = load(block, label * BLOCK_ROWS + place, 8) * share
            store(kept, label * stride + first + place, probability)
            store(block, label * BLOCK_ROWS + place, weight * select(y == label, probability - 1.0, probability))
    return losses


@kernel(inner=True)
def differentiate(targets: Targets, first: int, count: int, block: np.ndarray, kept: np.ndarray) -> float:
    """Turn `block`, (outputs, BLOCK_ROWS) scores, into the weighted loss's derivatives, and give the loss.

    `kept`, (outputs, padded rows), receives each row's error (SQUARED), weighted second derivative (BINARY) or
    probabilities (SOFTMAX).
    """
    if targets.loss == SQUARED:
        return total(_squared(targets, first, count, block, kept))
    if targets.loss == BINARY:
        return total(_binary(targets, first, count, block, kept))
    return total(_softmax(targets, first, count, block, kept))
