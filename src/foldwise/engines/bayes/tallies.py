"""One pass over the rows gives each class's sums, or its means and spreads. Tallies of different rows merge."""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from foldwise.engines.bayes.blocks import Table, require_within
from foldwise.engines.bayes.reading import AMOUNT, FLAG, MEASUREMENTS, Reading, is_readable
from foldwise.errors import InputError
from foldwise.runtime.csr import CsrRows
from foldwise.runtime.kernels import as_input, kernel
from foldwise.runtime.memory import add, get, put
from foldwise.runtime.threads import map_tasks

_CHECKED_CELLS = 2048


class Labels(NamedTuple):
    codes: np.ndarray
    classes: int
    weight: np.ndarray | None

    def of(self, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        """Codes and weights for a kernel. With no weights, those are empty."""
        return as_input(self.codes[rows], np.int32), as_input([] if self.weight is None else self.weight[rows], float)


class Sums(NamedTuple):
    weights: np.ndarray  # (classes,)
    sums: np.ndarray  # (classes, columns)

    def merge(self, other: "Sums") -> "Sums":
        return Sums(self.weights + other.weights, self.sums + other.sums)


class Spreads(NamedTuple):
    weights: np.ndarray  # (classes, 1)
    means: np.ndarray  # (classes, columns)
    squares: np.ndarray  # summed about the means

    def merge(self, other: "Spreads") -> "Spreads":
        """By the formula of Chan, Golub and LeVeque, which subtracts no large sums."""
        weights, gap = self.weights + other.weights, other.means - self.means
        share = _ratio(other.weights, weights)
        return Spreads(weights, self.means + share * gap, self.squares + other.squares + self.weights * share * gap**2)

    @property
    def variances(self) -> np.ndarray:
        return _ratio(self.squares, self.weights)

    def overall_variances(self) -> np.ndarray:
        gaps = self.means - self.means[self.weights.argmax()]
        gaps -= (self.weights * gaps).sum(axis=0) / self.weights.sum()
        return (self.squares + self.weights * gaps**2).sum(axis=0) / self.weights.sum()


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return part / np.where(whole > 0, whole, np.inf)


@kernel(inline=True)
def weight_of(weight: np.ndarray, row: int) -> float:
    return get(weight, row) if len(weight) else 1.0


@kernel(inline=True)
def _tally_row(reading: Reading, block: np.ndarray, row: int, times: float, is_first: bool, to: int, out: Any) -> None:
    columns, plane = block.shape[1], out.shape[1] * out.shape[2]
    at = row * columns
    if reading.kind == AMOUNT:
        for column in range(columns):
            add(out, to + column, times * get(block, at + column))
    elif reading.kind == FLAG:
        for column in range(columns):
            add(out, to + column, times if get(block, at + column) > reading.threshold else 0.0)
    elif is_first:
        for column in range(columns):
            put(out, 2 * plane + to + column, get(block, at + column))
    else:
        for column in range(columns):
            gap = get(block, at + column) - get(out, 2 * plane + to + column)
            add(out, to + column, times * gap)
            add(out, plane + to + column, times * gap * gap)


@kernel
def _tally_dense(
    reading: Reading, block: np.ndarray, codes: np.ndarray, weight: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> bool:
    """`out` is (planes, classes, columns): sums, and for NORMAL squares and the class's first row, their origin."""
    rows, columns = block.shape
    step = max(1, _CHECKED_CELLS // columns)
    for first in range(0, rows, step):
        last = min(first + step, rows)
        if not is_readable(reading, block, first * columns, last * columns):
            return False
        for row in range(first, last):
            label, times = get(codes, row), weight_of(weight, row)
            if times > 0:
                _tally_row(reading, block, row, times, get(weights, label) == 0, label * columns, out)
                add(weights, label, times)
    return True


@kernel
def _tally_sparse(
    reading: Reading, block: CsrRows, codes: np.ndarray, weight: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> bool:
    """`out` is (classes, columns, planes). NORMAL has a fourth plane, the weight of the rows that store the cell."""
    values, indices, starts = block
    for row in range(len(codes)):
        start, stop, times = get(starts, row), get(starts, row + 1), weight_of(weight, row)
        if not is_readable(reading, values, start, stop):
            return False
        add(weights, get(codes, row), times)
        base = get(codes, row) * out.shape[1]
        if reading.kind == AMOUNT:
            for cell in range(start, stop):
                add(out, base + get(indices, cell), times * get(values, cell))
        elif reading.kind == FLAG:
            for cell in range(start, stop):
                add(out, base + get(indices, cell), times * (get(values, cell) > reading.threshold))
        elif times > 0:
            for cell in range(start, stop):
                to = 4 * (base + get(indices, cell))
                if get(out, to + 3) == 0:
                    put(out, to + 2, get(values, cell))
                gap = get(values, cell) - get(out, to + 2)
                add(out, to, times * gap)
                add(out, to + 1, times * gap * gap)
                add(out, to + 3, times)
    return True


def _tally(table: Table, labels: Labels, reading: Reading, threads: int, finish: Callable[..., Any]) -> Any:
    is_sparse, shape = isinstance(table.source, CsrRows), (labels.classes, table.columns)
    planes = 3 + is_sparse if reading is MEASUREMENTS else 1

    def tally(span: tuple[int, int]) -> Any:
        weights, out = np.zeros(labels.classes), np.zeros((*shape, planes) if is_sparse else (planes, *shape))
        for rows, block in table.blocks(span):
            if not (_tally_sparse if is_sparse else _tally_dense)(reading, block, *labels.of(rows), weights, out):
                require_within(block, reading.least, reading.most)
        with np.errstate(all="ignore"):
            return finish(weights, *(out.transpose(2, 0, 1) if is_sparse else out))

    tasks = table.tasks(table.cells + 8 * table.rows, planes * shape[0] * shape[1])
    with np.errstate(all="ignore"):
        result = reduce(lambda merged, part: merged.merge(part), map_tasks(tally, tasks, threads))
    if not np.isfinite(result[-1].max()):
        raise InputError("X holds numbers too large to add or square. Rescale them.")
    return result


def sums_of(table: Table, labels: Labels, reading: Reading, threads: int) -> Sums:
    return _tally(table, labels, reading, threads, Sums)


def _spreads(
    weights: np.ndarray, sums: np.ndarray, squares: np.ndarray, origins: np.ndarray, stored: Any = None
) -> Spreads:
    whole = weights[:, None]
    drift = _ratio(sums, whole if stored is None else stored)
    means, squares = origins + drift, np.maximum(squares - drift * sums, 0)
    if stored is not None:
        # The cells that are not stored are zeros, with no spread of their own.
        share = _ratio(stored, whole)
        means, squares = means * share, squares + (whole - stored) * share * means**2
    return Spreads(whole, means, squares)


def spreads_of(table: Table, labels: Labels, threads: int) -> Spreads:
    return _tally(table, labels, MEASUREMENTS, threads, _spreads)
