"""The class-conditional log likelihoods of Naive Bayes, which are a sum of one term for each column."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from foldwise.annotations import Vector
from foldwise.errors import InputError
from foldwise.models.bayes.blocks import (
    AMOUNT,
    CHECKED_CELLS,
    COUNTS,
    FLAG,
    NORMAL,
    CellRule,
    RowBlock,
    is_in_range,
    require_within,
)
from foldwise.runtime.csr import CsrRows
from foldwise.runtime.kernels import as_input, kernel
from foldwise.runtime.memory import add, get, put
from foldwise.runtime.vectors import lane, load, load_first, multiply_add, select, splat, total

# Sparse rows start from the score of a row of zeros. A term larger than this there would swamp the others' digits.
_LARGEST_ZERO_TERM = 1e7


@kernel(inline=True)
def _add_term(kind: int, threshold: float, value: Vector, slope: Vector, centre: Vector, sums: Vector) -> Vector:
    if kind == AMOUNT:
        return multiply_add(value, slope, sums)
    if kind == FLAG:
        return sums + select(value > threshold, slope, 0.0)
    gap = value - centre
    return multiply_add(gap * slope, gap, sums)


@kernel(inline=True)
def _score_pair(
    kind: int, threshold: float, block: np.ndarray, row: int, slopes: np.ndarray, centres: np.ndarray, out: np.ndarray
) -> None:
    """Two rows by two classes at a time. Where either runs out, the last is scored again."""
    (classes, columns), stride = slopes.shape, out.shape[1]
    other, whole = min(row + 1, len(block) - 1), columns & -4
    for label in range(0, classes, 2):
        second = min(label + 1, classes - 1)
        a = b = c = d = splat(0.0, 4)
        for column in range(0, whole, 4):
            x, y = load(block, row * columns + column, 4), load(block, other * columns + column, 4)
            at, then = label * columns + column, second * columns + column
            slope, centre = load(slopes, at, 4), load(centres, at, 4)
            a, b = _add_term(kind, threshold, x, slope, centre, a), _add_term(kind, threshold, y, slope, centre, b)
            slope, centre = load(slopes, then, 4), load(centres, then, 4)
            c, d = _add_term(kind, threshold, x, slope, centre, c), _add_term(kind, threshold, y, slope, centre, d)
        if whole < columns:
            rest = columns - whole
            x = load_first(block, row * columns + whole, rest, 4)
            y = load_first(block, other * columns + whole, rest, 4)
            at, then = label * columns + whole, second * columns + whole
            slope, centre = load_first(slopes, at, rest, 4), load_first(centres, at, rest, 4)
            a, b = _add_term(kind, threshold, x, slope, centre, a), _add_term(kind, threshold, y, slope, centre, b)
            slope, centre = load_first(slopes, then, rest, 4), load_first(centres, then, rest, 4)
            c, d = _add_term(kind, threshold, x, slope, centre, c), _add_term(kind, threshold, y, slope, centre, d)
        put(out, label * stride + row, total(a))
        put(out, label * stride + other, total(b))
        put(out, second * stride + row, total(c))
        put(out, second * stride + other, total(d))


@kernel
def _score_dense(rule: CellRule, block: np.ndarray, slopes: np.ndarray, centres: np.ndarray, out: np.ndarray) -> bool:
    """`slopes` and `centres` are (classes, columns), and `out` is (classes, at least the rows)."""
    rows, columns = block.shape
    step = 2 * max(1, CHECKED_CELLS // (2 * columns))
    for first in range(0, rows, step):
        last = min(first + step, rows)
        for row in range(first, last, 2):
            # Each constant kind gets its own copy of the loop.
            if rule.kind == AMOUNT:
                _score_pair(np.int64(AMOUNT), 0.0, block, row, slopes, centres, out)
            elif rule.kind == FLAG:
                _score_pair(np.int64(FLAG), rule.threshold, block, row, slopes, centres, out)
            else:
                _score_pair(np.int64(NORMAL), 0.0, block, row, slopes, centres, out)
        if not is_in_range(rule, block, first * columns, last * columns):
            return False
    return True


@kernel
def _score_sparse(rule: CellRule, block: CsrRows, slopes: np.ndarray, centres: np.ndarray, out: np.ndarray) -> bool:
    """What the stored cells add to the score of a row of zeros. `slopes` and `centres` are (columns, classes)."""
    (values, indices, starts), (classes, stride) = block, out.shape
    for row in range(len(starts) - 1):
        start, stop = get(starts, row), get(starts, row + 1)
        if not is_in_range(rule, values, start, stop):
            return False
        for label in range(0, classes, 8):
            sums, left = splat(0.0, 8), classes - label
            for cell in range(start, stop):
                at, value = get(indices, cell) * classes + label, get(values, cell)
                slope = load_first(slopes, at, left, 8)
                if rule.kind == NORMAL:
                    slope *= value - 2.0 * load_first(centres, at, left, 8)
                sums = multiply_add(slope, 1.0 * (value > rule.threshold) if rule.kind == FLAG else value, sums)
            for index in range(min(left, 8)):
                put(out, (label + index) * stride + row, lane(sums, index))
    return True


@kernel
def _copy_columns(block: CsrRows, positions: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(out)):
        for cell in range(get(block.starts, row), get(block.starts, row + 1)):
            position = get(positions, get(block.indices, cell))
            if position >= 0:
                add(out, row * out.shape[1] + position, get(block.values, cell))


@dataclass(frozen=True)
class AdditiveLikelihood:
    """A class's score is its constant, plus its slopes times the cells as they are read. All are finite."""

    rule: CellRule
    constants: np.ndarray  # (classes,)
    slopes: np.ndarray  # (classes, columns)
    centres: np.ndarray | None = None  # for NORMAL

    @cached_property
    def _by_class(self) -> tuple[np.ndarray, np.ndarray]:
        slopes = as_input(self.slopes)
        return slopes, slopes if self.centres is None else as_input(self.centres)

    @cached_property
    def _for_sparse(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, "tuple[np.ndarray, AdditiveLikelihood] | None"]:
        """Tables by column, the constants for a row of zeros, and the columns to read densely, with their terms."""
        if self.centres is None:
            return (slopes := as_input(self.slopes.T)), slopes, self.constants, None
        at_zero = self.slopes * self.centres**2
        is_far = at_zero.min(axis=0) < -_LARGEST_ZERO_TERM
        far = AdditiveLikelihood(self.rule, 0 * self.constants, self.slopes[:, is_far], self.centres[:, is_far])
        apart = (np.where(is_far, is_far.cumsum() - 1, -1), far) if is_far.any() else None
        constants = self.constants + at_zero.sum(axis=1, where=~is_far)
        return as_input((self.slopes * ~is_far).T), as_input(self.centres.T), constants, apart

    def width(self, is_sparse: bool) -> int:
        """How many cells of memory scoring a row takes."""
        apart = self._for_sparse[3] if is_sparse else None
        return max(len(self.constants), apart[1].slopes.shape[1] if apart else 0)

    def score(self, block: RowBlock, out: np.ndarray) -> np.ndarray:
        """Fill (classes, at least the rows) `out` with the scores less some constants, and give those."""
        if not isinstance(block, CsrRows):
            if not _score_dense(self.rule, block, *self._by_class, out):
                require_within(block, *self.rule[2:])
            return self.constants
        slopes, centres, constants, apart = self._for_sparse
        if not _score_sparse(self.rule, block, slopes, centres, out):
            require_within(block, *self.rule[2:])
        if apart:
            _copy_columns(block, apart[0], dense := np.zeros((len(block.starts) - 1, apart[1].slopes.shape[1])))
            apart[1].score(as_input(dense), more := np.zeros_like(out))
            out += more
        return constants


@dataclass(frozen=True)
class LikelihoodWithZeros:
    """Some likelihoods are 0, as without smoothing. `zeros_met` counts how many of those a row meets."""

    finite: AdditiveLikelihood
    zeros_met: AdditiveLikelihood

    def width(self, is_sparse: bool) -> int:
        return self.finite.width(is_sparse)

    def score(self, block: RowBlock, out: np.ndarray) -> np.ndarray:
        constants, counts = self.finite.score(block, out), np.zeros_like(out)
        counts += self.zeros_met.score(block, counts)[:, None]
        out[counts > 0] = -np.inf
        return constants


def linear_likelihood(
    rule: CellRule, *logs: np.ndarray, terms: Callable[..., tuple[np.ndarray, np.ndarray]]
) -> AdditiveLikelihood | LikelihoodWithZeros:
    """`terms(*logs)` gives the constants and slopes, and is linear in the log likelihoods, which may be -inf."""
    if all(np.isfinite(table.min()) for table in logs):
        return AdditiveLikelihood(rule, *terms(*logs))
    possible = [np.where(np.isfinite(table), table, 0) for table in logs]
    impossible = [1.0 * ~np.isfinite(table) for table in logs]
    return LikelihoodWithZeros(
        AdditiveLikelihood(rule, *terms(*possible)), AdditiveLikelihood(rule, *terms(*impossible))
    )


@kernel
def _score_categories(block: np.ndarray, edges: np.ndarray, logs: np.ndarray, out: np.ndarray) -> int:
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


def _refuse(column: int, category: float) -> None:
    require_within(np.array(category), 0, np.inf)
    raise InputError(f"Column {column} holds the category {category:.0f}, above any seen. Raise min_categories.")


def one_hot(block: CsrRows, edges: np.ndarray) -> CsrRows:
    """A 1 at the category of each stored cell."""
    cells = slice(block.starts[0], block.starts[-1])
    values, columns = block.values[cells], block.indices[cells]
    if not (is_known := (values >= 0) & (values < np.diff(edges)[columns])).all():
        _refuse(columns[is_known.argmin()], values[is_known.argmin()])
    positions = as_input(edges[columns] + values.astype(np.int64), np.int32)
    return CsrRows(as_input(np.ones(len(values))), positions, as_input(block.starts - block.starts[0]))


@dataclass(frozen=True)
class CategoricalLikelihood:
    """The categories of all the columns lie end to end, and `edges` marks each column's."""

    logs: np.ndarray  # (classes, categories), possibly -inf
    edges: np.ndarray

    @cached_property
    def _by_category(self) -> np.ndarray:
        return as_input(self.logs.T)

    @cached_property
    def _against_zero(self) -> AdditiveLikelihood | LikelihoodWithZeros:
        zeros, counts = self.edges[:-1], np.diff(self.edges)

        def terms(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return logs[:, zeros].sum(axis=1), logs - logs[:, zeros].repeat(counts, axis=1)

        return linear_likelihood(COUNTS, self.logs, terms=terms)

    def width(self, is_sparse: bool) -> int:
        return len(self.logs)

    def score(self, block: RowBlock, out: np.ndarray) -> np.ndarray:
        """As `AdditiveLikelihood.score`."""
        if isinstance(block, CsrRows):
            return self._against_zero.score(one_hot(block, self.edges), out)
        if (cell := _score_categories(block, as_input(self.edges), self._by_category, out)) >= 0:
            _refuse(cell % block.shape[1], block.flat[cell])
        return np.zeros(len(self.logs))


type LogLikelihood = AdditiveLikelihood | LikelihoodWithZeros | CategoricalLikelihood
