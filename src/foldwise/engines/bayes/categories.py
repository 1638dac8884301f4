"""Columns of category numbers. The categories of all the columns lie end to end; `edges` marks each column's."""

from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np

from foldwise.engines.bayes.blocks import Table, require_within
from foldwise.engines.bayes.evidence import Evidence, Vetoed, linear_evidence
from foldwise.engines.bayes.reading import COUNTS
from foldwise.engines.bayes.tallies import Labels, Sums, sums_of, weight_of
from foldwise.errors import InputError
from foldwise.runtime.csr import CsrRows
from foldwise.runtime.kernels import as_input, kernel
from foldwise.runtime.memory import add, get, put
from foldwise.runtime.threads import map_tasks
from foldwise.runtime.vectors import lane, load_first, splat

MOST_COUNTS = 100_000_000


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
        base, times = get(codes, row) * stride, weight_of(weight, row)
        add(out, base + stride - 1, times)
        for column in range(columns):
            add(out, base + get(edges, column) + get(block, row * columns + column), times)


@kernel
def _score(block: np.ndarray, edges: np.ndarray, logs: np.ndarray, out: np.ndarray) -> int:
    """`logs` is (categories, classes). Gives the first cell whose category is out of range, or -1."""
    columns, (classes, stride) = block.shape[1], out.shape
    for row in range(len(block)):
        for label in range(0, classes, 4):
            even = odd = splat(0.0, 4)
            for column in range(columns):
                category, first = get(block, row * columns + column), get(edges, column)
                if np.uint64(category) >= np.uint64(get(edges, column + 1) - first):
                    return row * columns + column
                even, odd = odd, even + load_first(logs, (first + category) * classes + label, classes - label, 4)
            for index in range(min(classes - label, 4)):
                put(out, (label + index) * stride + row, lane(even + odd, index))
    return -1


def category_counts(table: Table, threads: int) -> np.ndarray:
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


def _refuse(column: int, category: Any) -> None:
    require_within(np.array(category), 0, np.inf)
    raise InputError(f"Column {column} holds the category {category:.0f}, above any seen. Raise min_categories.")


def _one_hot(block: CsrRows, edges: np.ndarray) -> CsrRows:
    """A 1 at the category of each stored cell."""
    cells = slice(block.starts[0], block.starts[-1])
    values, columns = block.values[cells], block.indices[cells]
    if not (is_known := (values >= 0) & (values < np.diff(edges)[columns])).all():
        _refuse(columns[is_known.argmin()], values[is_known.argmin()])
    places = as_input(edges[columns] + values.astype(np.int64), np.int32)
    return CsrRows(as_input(np.ones(len(values))), places, as_input(block.starts - block.starts[0]))


def count_categories(table: Table, labels: Labels, edges: np.ndarray, threads: int) -> Sums:
    """`edges` must have room for every number in the table."""
    if isinstance(table.source, CsrRows):
        weights, sums = sums_of(
            Table(_one_hot(table.source, edges), table.rows, int(edges[-1])), labels, COUNTS, threads
        )
        sums[:, edges[:-1]] += np.maximum(weights[:, None] - np.add.reduceat(sums, edges[:-1], axis=1), 0)
        return Sums(weights, sums)

    def count(span: tuple[int, int]) -> Sums:
        out = np.zeros((labels.classes, edges[-1] + 1))
        for rows, block in table.blocks(span, dtype=np.int64):
            _count(block, edges, *labels.of(rows), out)
        return Sums(out[:, -1], out[:, :-1])

    return reduce(Sums.merge, map_tasks(count, table.tasks(2 * table.cells, labels.classes * int(edges[-1])), threads))


@dataclass(frozen=True)
class CategoryEvidence:
    logs: np.ndarray  # (classes, categories), possibly -inf
    edges: np.ndarray

    @cached_property
    def _by_category(self) -> np.ndarray:
        return as_input(self.logs.T)

    @cached_property
    def _against_zero(self) -> Evidence | Vetoed:
        zeros, counts = self.edges[:-1], np.diff(self.edges)

        def terms(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return logs[:, zeros].sum(axis=1), logs - logs[:, zeros].repeat(counts, axis=1)

        return linear_evidence(COUNTS, self.logs, terms=terms)

    def width(self, is_sparse: bool) -> int:
        return len(self.logs)

    def score(self, block: Any, out: np.ndarray) -> np.ndarray:
        """As `Evidence.score`."""
        if isinstance(block, CsrRows):
            return self._against_zero.score(_one_hot(block, self.edges), out)
        if (cell := _score(block, as_input(self.edges), self._by_category, out)) >= 0:
            _refuse(cell % block.shape[1], block.flat[cell])
        return np.zeros(len(self.logs))
