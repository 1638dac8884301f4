"""The sufficient statistics of Naive Bayes, from one pass over the rows. Those of different rows merge."""

import math
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np

from foldwise.errors import InputError
from foldwise.models.bayes.blocks import (
    AMOUNT,
    CHECKED_CELLS,
    COUNTS,
    FLAG,
    MEASUREMENTS,
    BlockedRows,
    CellRule,
    is_in_range,
    require_within,
)
from foldwise.models.bayes.likelihoods import one_hot
from foldwise.runtime.csr import CsrRows
from foldwise.runtime.kernels import as_input, kernel
from foldwise.runtime.memory import add, get, put
from foldwise.runtime.threads import map_tasks

MOST_COUNTS = 100_000_000


class ClassLabels(NamedTuple):
    codes: np.ndarray
    classes: int
    weight: np.ndarray | None

    def of(self, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        """Codes and weights for a kernel. With no weights, those are empty."""
        return as_input(self.codes[rows], np.int32), as_input([] if self.weight is None else self.weight[rows], float)


class ClassSums(NamedTuple):
    weights: np.ndarray  # (classes,)
    sums: np.ndarray  # (classes, columns)

    def merge(self, other: "ClassSums") -> "ClassSums":
        return ClassSums(self.weights + other.weights, self.sums + other.sums)


class ClassMoments(NamedTuple):
    weights: np.ndarray  # (classes, 1)
    means: np.ndarray  # (classes, columns)
    squares: np.ndarray  # summed about the means

    def merge(self, other: "ClassMoments") -> "ClassMoments":
        """By the formula of Chan, Golub and LeVeque, which subtracts no large sums."""
        weights, gap = self.weights + other.weights, other.means - self.means
        share = _ratio(other.weights, weights)
        return ClassMoments(
            weights, self.means + share * gap, self.squares + other.squares + self.weights * share * gap**2
        )

    @property
    def variances(self) -> np.ndarray:
        return _ratio(self.squares, self.weights)

    def overall_variances(self) -> np.ndarray:
        gaps = self.means - self.means[self.weights.argmax()]
        gaps -= (self.weights * gaps).sum(axis=0) / self.weights.sum()
        return (self.squares + self.weights * gaps**2).sum(axis=0) / self.weights.sum()


class CategoryCounts(NamedTuple):
    """The categories of all the columns lie end to end, and `edges` marks each column's."""

    weights: np.ndarray  # (classes,)
    sums: np.ndarray  # (classes, categories)
    edges: np.ndarray

    def merge(self, other: "CategoryCounts") -> "CategoryCounts":
        """`other` has at least as many categories in each column."""
        added = self.edges[1:].repeat(np.diff(other.edges) - np.diff(self.edges))
        sums = np.insert(self.sums, added, 0, axis=1) + other.sums
        return CategoryCounts(self.weights + other.weights, sums, other.edges)


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return part / np.where(whole > 0, whole, np.inf)


@kernel(inline=True)
def _weight_of(weight: np.ndarray, row: int) -> float:
    return get(weight, row) if len(weight) else 1.0


@kernel(inline=True)
def _add_row(
    rule: CellRule, block: np.ndarray, row: int, times: float, is_first: bool, to: int, out: np.ndarray
) -> None:
    columns, plane = block.shape[1], out.shape[1] * out.shape[2]
    at = row * columns
    if rule.kind == AMOUNT:
        for column in range(columns):
            add(out, to + column, times * get(block, at + column))
    elif rule.kind == FLAG:
        for column in range(columns):
            add(out, to + column, times if get(block, at + column) > rule.threshold else 0.0)
    elif is_first:
        for column in range(columns):
            put(out, 2 * plane + to + column, get(block, at + column))
    else:
        for column in range(columns):
            gap = get(block, at + column) - get(out, 2 * plane + to + column)
            add(out, to + column, times * gap)
            add(out, plane + to + column, times * gap * gap)


@kernel
def _add_dense(
    rule: CellRule, block: np.ndarray, codes: np.ndarray, weight: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> bool:
    """`out` is (planes, classes, columns): sums, and for NORMAL squares and the class's first row, their origin."""
    rows, columns = block.shape
    step = max(1, CHECKED_CELLS // columns)
    for first in range(0, rows, step):
        last = min(first + step, rows)
        if not is_in_range(rule, block, first * columns, last * columns):
            return False
        for row in range(first, last):
            label, times = get(codes, row), _weight_of(weight, row)
            if times > 0:
                _add_row(rule, block, row, times, get(weights, label) == 0, label * columns, out)
                add(weights, label, times)
    return True


@kernel
def _add_sparse(
    rule: CellRule, block: CsrRows, codes: np.ndarray, weight: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> bool:
    """`out` is (classes, columns, planes). NORMAL has a fourth plane, the weight of the rows that store the cell."""
    values, indices, starts = block
    for row in range(len(codes)):
        start, stop, times = get(starts, row), get(starts, row + 1), _weight_of(weight, row)
        if not is_in_range(rule, values, start, stop):
            return False
        add(weights, get(codes, row), times)
        base = get(codes, row) * out.shape[1]
        if rule.kind == AMOUNT:
            for cell in range(start, stop):
                add(out, base + get(indices, cell), times * get(values, cell))
        elif rule.kind == FLAG:
            for cell in range(start, stop):
                add(out, base + get(indices, cell), times * (get(values, cell) > rule.threshold))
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


def _accumulate[Statistics: (ClassSums, ClassMoments)](
    table: BlockedRows, labels: ClassLabels, rule: CellRule, threads: int, finish: Callable[..., Statistics]
) -> Statistics:
    is_sparse = isinstance(table.source, CsrRows)
    planes = 3 + is_sparse if rule is MEASUREMENTS else 1
    shape = (labels.classes, table.columns, planes) if is_sparse else (planes, labels.classes, table.columns)

    def accumulate(span: tuple[int, int]) -> Statistics:
        weights, out = np.zeros(labels.classes), np.zeros(shape)
        for rows, block in table.blocks(span):
            if not (_add_sparse if is_sparse else _add_dense)(rule, block, *labels.of(rows), weights, out):
                require_within(block, rule.least, rule.most)
        with np.errstate(all="ignore"):
            return finish(weights, *(out.transpose(2, 0, 1) if is_sparse else out))

    tasks = table.tasks(table.cells + 8 * table.rows, math.prod(shape))
    with np.errstate(all="ignore"):
        result = reduce(lambda merged, part: merged.merge(part), map_tasks(accumulate, tasks, threads))
    if not np.isfinite(result[-1].max()):
        raise InputError("X holds numbers too large to add or square. Rescale them.")
    return result


def class_sums(table: BlockedRows, labels: ClassLabels, rule: CellRule, threads: int) -> ClassSums:
    return _accumulate(table, labels, rule, threads, ClassSums)


def _moments(
    weights: np.ndarray, sums: np.ndarray, squares: np.ndarray, origins: np.ndarray, stored: np.ndarray | None = None
) -> ClassMoments:
    whole = weights[:, None]
    drift = _ratio(sums, whole if stored is None else stored)
    means, squares = origins + drift, np.maximum(squares - drift * sums, 0)
    if stored is not None:
        # The cells that are not stored are zeros, with no spread of their own.
        share = _ratio(stored, whole)
        means, squares = means * share, squares + (whole - stored) * share * means**2
    return ClassMoments(whole, means, squares)


def class_moments(table: BlockedRows, labels: ClassLabels, threads: int) -> ClassMoments:
    return _accumulate(table, labels, MEASUREMENTS, threads, _moments)


@kernel
def _raise_to_largest(block: np.ndarray, largest: np.ndarray) -> None:
    """`largest` is unsigned, so a negative number shows as a huge one."""
    for row in range(len(block)):
        for column in range(len(largest)):
            put(largest, column, max(get(largest, column), np.uint64(get(block, row * len(largest) + column))))


@kernel
def _count(block: np.ndarray, edges: np.ndarray, codes: np.ndarray, weight: np.ndarray, out: np.ndarray) -> None:
    """`out` is (classes, categories + 1); the last is the class's weight."""
    columns, stride = block.shape[1], out.shape[1]
    for row in range(len(block)):
        base, times = get(codes, row) * stride, _weight_of(weight, row)
        add(out, base + stride - 1, times)
        for column in range(columns):
            add(out, base + get(edges, column) + get(block, row * columns + column), times)


def _categories_seen(table: BlockedRows, threads: int) -> np.ndarray:
    """For each column, one more than its largest number."""
    if isinstance(table.source, CsrRows):
        require_within(table.source, 0, MOST_COUNTS)
        np.maximum.at(largest := np.zeros(table.columns), table.source.indices, table.source.values)
        return largest.astype(np.int64) + 1

    def scan(span: tuple[int, int]) -> np.ndarray:
        largest = np.zeros(table.columns, np.uint64)
        for _, block in table.blocks(span, dtype=np.int64):
            _raise_to_largest(block, largest)
            if largest.max() > MOST_COUNTS:
                require_within(block, 0, MOST_COUNTS)
        return largest

    return np.max(map_tasks(scan, table.tasks(table.cells), threads), axis=0).astype(np.int64) + 1


def edges_of(counts: np.ndarray, classes: int) -> np.ndarray:
    if counts.sum(dtype=float) * classes > MOST_COUNTS:
        raise InputError(
            f"X has category numbers up to {counts.max() - 1:,}, which need over {MOST_COUNTS:,} counts. "
            "Number each column's categories from 0, as OrdinalEncoder does."
        )
    return as_input(np.concatenate([[0], counts.cumsum()]), np.int64)


def category_counts(table: BlockedRows, labels: ClassLabels, least: int | np.ndarray, threads: int) -> CategoryCounts:
    """Each column has room for the numbers that it holds, and for `least` categories."""
    edges = edges_of(np.maximum(_categories_seen(table, threads), least), labels.classes)
    if isinstance(table.source, CsrRows):
        encoded = BlockedRows(one_hot(table.source, edges), table.rows, int(edges[-1]))
        weights, sums = class_sums(encoded, labels, COUNTS, threads)
        sums[:, edges[:-1]] += np.maximum(weights[:, None] - np.add.reduceat(sums, edges[:-1], axis=1), 0)
        return CategoryCounts(weights, sums, edges)

    def count(span: tuple[int, int]) -> np.ndarray:
        out = np.zeros((labels.classes, edges[-1] + 1))
        for rows, block in table.blocks(span, dtype=np.int64):
            _count(block, edges, *labels.of(rows), out)
        return out

    counts = reduce(np.add, map_tasks(count, table.tasks(2 * table.cells, labels.classes * int(edges[-1])), threads))
    return CategoryCounts(counts[:, -1], counts[:, :-1], edges)
