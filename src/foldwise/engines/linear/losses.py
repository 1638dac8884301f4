"""The squared, logistic and softmax losses, and their gradients in one read of X.

Each block of rows is used twice while it is in the cache: for its scores, and for its share of the gradient.
"""

from typing import NamedTuple

import numpy as np

from foldwise.annotations import Kernel, Vector
from foldwise.engines.linear.design import Dense, Design, task_count
from foldwise.engines.linear.products import add_dots, add_lines, padded
from foldwise.runtime.csr import CsrRows
from foldwise.runtime.elementary import exp, log
from foldwise.runtime.kernels import aligned_zeros, as_input, kernel
from foldwise.runtime.memory import add, get, put
from foldwise.runtime.threads import map_tasks
from foldwise.runtime.vectors import (
    absolute,
    lane,
    load,
    load_first,
    maximum,
    multiply_add,
    select,
    splat,
    store,
    total,
)

SQUARED, BINARY, SOFTMAX = range(3)
BLOCK_ROWS = 256
_ONES = as_input(np.ones(8))
_BLOCK_BYTES = 6000
_LOSS_COST = 3


class LossTargets(NamedTuple):
    loss: int
    y: np.ndarray  # float64: values or class codes
    weight: np.ndarray  # float64: one for each row, or just eight ones
    weight_mask: int  # a row's weight is at `row & weight_mask`


def targets_of(loss: int, y: np.ndarray, weight: np.ndarray | None) -> LossTargets:
    weights = (_ONES, 0) if weight is None else (as_input(weight, np.float64), -1)
    return LossTargets(loss, as_input(y, np.float64), *weights)


@kernel(inline=True)
def read_targets(targets: LossTargets, row: int, left: int) -> tuple[Vector, Vector]:
    """Rows past the last have no weight."""
    return load_first(targets.y, row, left, 8), load_first(targets.weight, row & targets.weight_mask, left, 8)


@kernel(inline=True)
def _squared(targets: LossTargets, first: int, count: int, block: np.ndarray, pointwise: np.ndarray) -> Vector:
    losses = splat(0.0, 8)
    for index in range(0, count, 8):
        y, weight = read_targets(targets, first + index, count - index)
        error = load(block, index, 8) - y
        store(pointwise, first + index, error)
        store(block, index, weight * error)
        losses += weight * error * error
    return losses * 0.5


@kernel(inline=True)
def _binary(targets: LossTargets, first: int, count: int, block: np.ndarray, pointwise: np.ndarray) -> Vector:
    losses = splat(0.0, 8)
    for index in range(0, count, 8):
        y, weight = read_targets(targets, first + index, count - index)
        sign = 1.0 - 2.0 * y
        negative_margin = load(block, index, 8) * sign
        odds = exp(0.0 - absolute(negative_margin))
        larger = 1.0 / (1.0 + odds)
        store(pointwise, first + index, odds * larger * larger * weight)
        store(block, index, select(negative_margin > 0.0, larger, odds * larger) * sign * weight)
        losses += weight * (maximum(0.0, negative_margin) + log(1.0 + odds))
    return losses


@kernel(inline=True)
def _softmax(targets: LossTargets, first: int, count: int, block: np.ndarray, pointwise: np.ndarray) -> Vector:
    losses = splat(0.0, 8)
    classes, stride = pointwise.shape
    for index in range(0, count, 8):
        y, weight = read_targets(targets, first + index, count - index)
        largest = own = load(block, index, 8)
        for label in range(1, classes):
            score = load(block, label * BLOCK_ROWS + index, 8)
            largest, own = maximum(largest, score), select(y == label, score, own)
        sums = splat(0.0, 8)
        for label in range(classes):
            odds = exp(load(block, label * BLOCK_ROWS + index, 8) - largest)
            store(block, label * BLOCK_ROWS + index, odds)
            sums += odds
        losses += weight * (largest - own + log(sums))
        share = 1.0 / sums
        for label in range(classes):
            probability = load(block, label * BLOCK_ROWS + index, 8) * share
            store(pointwise, label * stride + first + index, probability)
            store(block, label * BLOCK_ROWS + index, weight * select(y == label, probability - 1.0, probability))
    return losses


@kernel(inner=True)
def differentiate(targets: LossTargets, first: int, count: int, block: np.ndarray, pointwise: np.ndarray) -> float:
    """Turn `block`, (outputs, BLOCK_ROWS) scores, into the weighted loss's derivatives, and give the loss.

    `pointwise`, (outputs, padded rows), receives each row's error (SQUARED), weighted second derivative (BINARY) or
    probabilities (SOFTMAX).
    """
    if targets.loss == SQUARED:
        return total(_squared(targets, first, count, block, pointwise))
    if targets.loss == BINARY:
        return total(_binary(targets, first, count, block, pointwise))
    return total(_softmax(targets, first, count, block, pointwise))


@kernel(inner=True)
def _fill_intercepts(block: np.ndarray, count: int, intercepts: np.ndarray) -> None:
    for output in range(len(intercepts)):
        for index in range(0, count, 8):
            store(block, output * BLOCK_ROWS + index, splat(get(intercepts, output), 8))


@kernel(inner=True)
def _add_sums(block: np.ndarray, count: int, sums: np.ndarray) -> None:
    for output in range(len(sums)):
        part = splat(0.0, 8)
        for index in range(0, count, 8):
            part += load(block, output * BLOCK_ROWS + index, 8)
        add(sums, output, total(part))


@kernel
def _evaluate_dense(
    stored: np.ndarray,
    by_column: bool,
    first: int,
    last: int,
    targets: LossTargets,
    coefficients: np.ndarray,
    intercepts: np.ndarray,
    pointwise: np.ndarray,
    block: np.ndarray,
    gradient: np.ndarray,
    sums: np.ndarray,
) -> float:
    """`coefficients` and `gradient` are (outputs, padded columns); `sums` is the intercepts' gradient."""
    lines, stride = stored.shape
    outputs, width = coefficients.shape
    step = BLOCK_ROWS if by_column else min(max(_BLOCK_BYTES // (stride * stored.itemsize) & -8, 8), BLOCK_ROWS)
    gradient[:], sums[:], loss = 0.0, 0.0, 0.0
    for row in range(first, last, step):
        count = min(step, last - row)
        strip = (row, stride, lines, count) if by_column else (row * stride, stride, count, stride)
        ahead, half = (step, count >> 1) if by_column else (step * stride, stride >> 1)
        _fill_intercepts(block, count, intercepts)
        for output in range(outputs):
            if by_column:
                add_lines(stored, strip, ahead, coefficients, output * width, block, output * BLOCK_ROWS)
            else:
                add_dots(stored, strip, ahead, coefficients, output * width, block, output * BLOCK_ROWS)
        loss += differentiate(targets, row, count, block, pointwise)
        _add_sums(block, count, sums)
        for output in range(outputs):
            if by_column:
                add_dots(stored, strip, ahead + half, block, output * BLOCK_ROWS, gradient, output * width)
            else:
                add_lines(stored, strip, ahead + half, block, output * BLOCK_ROWS, gradient, output * width)
    return loss


@kernel(inline=True)
def _score_sparse(rows: CsrRows, row: int, coefficients: np.ndarray, block: np.ndarray, index: int) -> None:
    values, indices, starts = rows
    start, stop, width = get(starts, row), get(starts, row + 1), coefficients.shape[1]
    if width == 1:
        even = odd = 0.0
        for cell in range(start, stop):
            even, odd = odd, multiply_add(get(values, cell), get(coefficients, get(indices, cell)), even)
        add(block, index, even + odd)
        return
    for output in range(0, width, 8):
        scores = splat(0.0, 8)
        for cell in range(start, stop):
            scores = multiply_add(load(coefficients, get(indices, cell) * width + output, 8), get(values, cell), scores)
        for slot in range(8):
            add(block, (output + slot) * BLOCK_ROWS + index, lane(scores, slot))


@kernel(inline=True)
def _scatter_sparse(rows: CsrRows, row: int, block: np.ndarray, index: int, gradient: np.ndarray) -> None:
    values, indices, starts = rows
    start, stop, width = get(starts, row), get(starts, row + 1), gradient.shape[1]
    if width == 1:
        derivative = get(block, index)
        for cell in range(start, stop):
            add(gradient, get(indices, cell), derivative * get(values, cell))
        return
    spare = width * BLOCK_ROWS
    for output in range(0, width, 8):
        for slot in range(8):
            put(block, spare + slot, get(block, (output + slot) * BLOCK_ROWS + index))
        derivatives = load(block, spare, 8)
        for cell in range(start, stop):
            to = get(indices, cell) * width + output
            store(gradient, to, multiply_add(derivatives, get(values, cell), load(gradient, to, 8)))


@kernel
def _evaluate_sparse(
    rows: CsrRows,
    first: int,
    last: int,
    targets: LossTargets,
    coefficients: np.ndarray,
    intercepts: np.ndarray,
    pointwise: np.ndarray,
    block: np.ndarray,
    gradient: np.ndarray,
    sums: np.ndarray,
) -> float:
    """`coefficients` and `gradient` are (columns, 1) or (columns, padded outputs)."""
    gradient[:], sums[:], loss = 0.0, 0.0, 0.0
    for row in range(first, last, BLOCK_ROWS):
        count = min(BLOCK_ROWS, last - row)
        _fill_intercepts(block, count, intercepts)
        for index in range(count):
            _score_sparse(rows, row + index, coefficients, block, index)
        loss += differentiate(targets, row, count, block, pointwise)
        _add_sums(block, count, sums)
        for index in range(count):
            _scatter_sparse(rows, row + index, block, index, gradient)
    return loss


class LinearLoss:
    """Σ weight · loss(X·coefficients + intercepts, y) for one design. One thread at a time may call it."""

    def __init__(
        self, design: Design, loss: int, y: np.ndarray, weight: np.ndarray | None, outputs: int, threads: int
    ) -> None:
        rows, columns = design.shape
        self._targets = targets_of(loss, y, weight)
        self._pointwise = np.empty((outputs, padded(rows)))
        self.pointwise = self._pointwise[:, :rows]  # of the last call: see `differentiate`
        self.cost = design.read_cost * (1 + (outputs - 1) / 2) + (loss != SQUARED) * _LOSS_COST * rows * outputs
        self._spans, self._threads = design.spans(task_count(self.cost, columns * outputs / 2)), threads
        tasks, lines = len(self._spans), 1 if outputs == 1 else padded(outputs)
        self._run: Kernel = _evaluate_dense if isinstance(design, Dense) else _evaluate_sparse
        self._source = (design.stored, design.by_column) if isinstance(design, Dense) else (design.rows,)
        shape = (outputs, padded(columns)) if isinstance(design, Dense) else (columns, lines)
        # The spare lines keep one task's writes off the cache lines of the next.
        self._gradients = aligned_zeros((tasks + 1, padded(shape[0] * shape[1]) + 16), np.float64)
        *self._parts, self._coefficients = (line[: shape[0] * shape[1]].reshape(shape) for line in self._gradients)
        self._blocks = aligned_zeros((tasks, lines + 1, BLOCK_ROWS), np.float64)
        self._sums, self._intercepts = np.empty((tasks, outputs + 16)), np.empty(outputs)
        self._given, self._gradient = (
            (part if isinstance(design, Dense) else part.T)[:outputs, :columns]
            for part in (self._coefficients, self._parts[0])
        )

    def _evaluate(self, task: int) -> float:
        sums = self._sums[task, : len(self._intercepts)]
        model = self._coefficients, self._intercepts
        results = self._pointwise, self._blocks[task], self._parts[task], sums
        return self._run(*self._source, *self._spans[task], self._targets, *model, *results)

    def __call__(
        self, coefficients: float | np.ndarray, intercepts: float | np.ndarray
    ) -> tuple[float, np.ndarray, np.ndarray]:
        """The loss, and its gradients in the coefficients and the intercepts, which the next call overwrites."""
        self._given[...], self._intercepts[:] = coefficients, intercepts
        loss = sum(map_tasks(self._evaluate, range(len(self._spans)), self._threads))
        for task in range(1, len(self._spans)):
            self._parts[0] += self._parts[task]
            self._sums[0, : len(self._intercepts)] += self._sums[task, : len(self._intercepts)]
        return loss, self._gradient, self._sums[0, : len(self._intercepts)]
