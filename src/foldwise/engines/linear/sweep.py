"""A loss and its gradient in one read of X: each block of rows is used twice while it is in the cache."""

from typing import Any

import numpy as np

from foldwise.engines.linear.design import Dense, Design, task_count
from foldwise.engines.linear.losses import BLOCK_ROWS, SQUARED, Targets, differentiate, targets_of
from foldwise.engines.linear.products import add_dots, add_lines, padded
from foldwise.runtime.csr import CsrRows
from foldwise.runtime.kernels import aligned_zeros, kernel
from foldwise.runtime.memory import add, get, put
from foldwise.runtime.threads import map_tasks
from foldwise.runtime.vectors import lane, load, multiply_add, splat, store, total

_BLOCK_BYTES = 6000
_LOSS_COST = 3


@kernel(inner=True)
def _begin(block: np.ndarray, count: int, intercepts: np.ndarray) -> None:
    for output in range(len(intercepts)):
        for place in range(0, count, 8):
            store(block, output * BLOCK_ROWS + place, splat(get(intercepts, output), 8))


@kernel(inner=True)
def _add_sums(block: np.ndarray, count: int, sums: np.ndarray) -> None:
    for output in range(len(sums)):
        part = splat(0.0, 8)
        for place in range(0, count, 8):
            part += load(block, output * BLOCK_ROWS + place, 8)
        add(sums, output, total(part))


@kernel
def _sweep_dense(
    stored: np.ndarray,
    by_column: bool,
    first: int,
    last: int,
    targets: Targets,
    coefficients: np.ndarray,
    intercepts: np.ndarray,
    kept: np.ndarray,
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
        _begin(block, count, intercepts)
        for output in range(outputs):
            if by_column:
                add_lines(stored, strip, ahead, coefficients, output * width, block, output * BLOCK_ROWS)
            else:
                add_dots(stored, strip, ahead, coefficients, output * width, block, output * BLOCK_ROWS)
        loss += differentiate(targets, row, count, block, kept)
        _add_sums(block, count, sums)
        for output in range(outputs):
            if by_column:
                add_dots(stored, strip, ahead + half, block, output * BLOCK_ROWS, gradient, output * width)
            else:
                add_lines(stored, strip, ahead + half, block, output * BLOCK_ROWS, gradient, output * width)
    return loss


@kernel(inline=True)
def _score_sparse(rows: CsrRows, row: int, coefficients: np.ndarray, block: np.ndarray, place: int) -> None:
    values, indices, starts = rows
    start, stop, width = get(starts, row), get(starts, row + 1), coefficients.shape[1]
    if width == 1:
        even = odd = 0.0
        for cell in range(start, stop):
            even, odd = odd, multiply_add(get(values, cell), get(coefficients, get(indices, cell)), even)
        add(block, place, even + odd)
        return
    for output in range(0, width, 8):
        scores = splat(0.0, 8)
        for cell in range(start, stop):
            scores = multiply_add(load(coefficients, get(indices, cell) * width + output, 8), get(values, cell), scores)
        for index in range(8):
            add(block, (output + index) * BLOCK_ROWS + place, lane(scores, index))


@kernel(inline=True)
def _spread_sparse(rows: CsrRows, row: int, block: np.ndarray, place: int, gradient: np.ndarray) -> None:
    values, indices, starts = rows
    start, stop, width = get(starts, row), get(starts, row + 1), gradient.shape[1]
    if width == 1:
        derivative = get(block, place)
        for cell in range(start, stop):
            add(gradient, get(indices, cell), derivative * get(values, cell))
        return
    spare = width * BLOCK_ROWS
    for output in range(0, width, 8):
        for index in range(8):
            put(block, spare + index, get(block, (output + index) * BLOCK_ROWS + place))
        derivatives = load(block, spare, 8)
        for cell in range(start, stop):
            to = get(indices, cell) * width + output
            store(gradient, to, multiply_add(derivatives, get(values, cell), load(gradient, to, 8)))


@kernel
def _sweep_sparse(
    rows: CsrRows,
    first: int,
    last: int,
    targets: Targets,
    coefficients: np.ndarray,
    intercepts: np.ndarray,
    kept: np.ndarray,
    block: np.ndarray,
    gradient: np.ndarray,
    sums: np.ndarray,
) -> float:
    """`coefficients` and `gradient` are (columns, 1) or (columns, padded outputs)."""
    gradient[:], sums[:], loss = 0.0, 0.0, 0.0
    for row in range(first, last, BLOCK_ROWS):
        count = min(BLOCK_ROWS, last - row)
        _begin(block, count, intercepts)
        for place in range(count):
            _score_sparse(rows, row + place, coefficients, block, place)
        loss += differentiate(targets, row, count, block, kept)
        _add_sums(block, count, sums)
        for place in range(count):
            _spread_sparse(rows, row + place, block, place, gradient)
    return loss


class Sweep:
    """Σ weight · loss(X·coefficients + intercepts, truth) for one design. One thread at a time may call it."""

    def __init__(
        self, design: Design, loss: int, y: np.ndarray, weight: np.ndarray | None, outputs: int, threads: int
    ) -> None:
        rows, columns = design.shape
        self._targets = targets_of(loss, y, weight)
        self._kept = np.empty((outputs, padded(rows)))
        self.kept = self._kept[:, :rows]  # of the last call: see `differentiate`
        self.cost = design.read_cost * (1 + (outputs - 1) / 2) + (loss != SQUARED) * _LOSS_COST * rows * outputs
        self._spans, self._threads = design.spans(task_count(self.cost, columns * outputs / 2)), threads
        tasks, lines = len(self._spans), 1 if outputs == 1 else padded(outputs)
        self._run: Any = _sweep_dense if isinstance(design, Dense) else _sweep_sparse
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

    def _sweep(self, task: int) -> float:
        sums = self._sums[task, : len(self._intercepts)]
        model = self._coefficients, self._intercepts
        results = self._kept, self._blocks[task], self._parts[task], sums
        return self._run(*self._source, *self._spans[task], self._targets, *model, *results)

    def __call__(self, coefficients: Any, intercepts: Any) -> tuple[float, np.ndarray, np.ndarray]:
        """The loss, and its gradients in the coefficients and the intercepts, which the next call overwrites."""
        self._given[...], self._intercepts[:] = coefficients, intercepts
        loss = sum(map_tasks(self._sweep, range(len(self._spans)), self._threads))
        for task in range(1, len(self._spans)):
            self._parts[0] += self._parts[task]
            self._sums[0, : len(self._intercepts)] += self._sums[task, : len(self._intercepts)]
        return loss, self._gradient, self._sums[0, : len(self._intercepts)]
