"""Log likelihoods that are a sum of one term for each column."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from foldwise.engines.bayes.blocks import require_within
from foldwise.engines.bayes.reading import AMOUNT, FLAG, NORMAL, Reading, is_readable
from foldwise.runtime.csr import CsrRows
from foldwise.runtime.kernels import as_input, kernel
from foldwise.runtime.memory import add, get, put
from foldwise.runtime.vectors import lane, load, load_first, multiply_add, select, splat, total

_CHECKED_CELLS = 2048
# Sparse rows start from the score of a row of zeros. A term larger than this there would swamp the others' digits.
_LARGEST_ZERO_TERM = 1e7


@kernel(inline=True)
def _add_term(kind: int, threshold: float, value: Any, slope: Any, centre: Any, sums: Any) -> Any:
    if kind == AMOUNT:
        return multiply_add(value, slope, sums)
    if kind == FLAG:
        return sums + select(value > threshold, slope, 0.0)
    gap = value - centre
    return multiply_add(gap * slope, gap, sums)


@kernel(inline=True)
def _score_pair(kind: int, threshold: float, block: np.ndarray, row: int, slopes: Any, centres: Any, out: Any) -> None:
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
            x, y = (
                load_first(block, row * columns + whole, rest, 4),
                load_first(block, other * columns + whole, rest, 4),
            )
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
def _score_dense(reading: Reading, block: np.ndarray, slopes: np.ndarray, centres: np.ndarray, out: np.ndarray) -> bool:
    """`slopes` and `centres` are (classes, columns), and `out` is (classes, at least the rows)."""
    rows, columns = block.shape
    step = 2 * max(1, _CHECKED_CELLS // (2 * columns))
    for first in range(0, rows, step):
        last = min(first + step, rows)
        for row in range(first, last, 2):
            # Each constant kind gets its own copy of the loop.
            if reading.kind == AMOUNT:
                _score_pair(np.int64(AMOUNT), 0.0, block, row, slopes, centres, out)
            elif reading.kind == FLAG:
                _score_pair(np.int64(FLAG), reading.threshold, block, row, slopes, centres, out)
            else:
                _score_pair(np.int64(NORMAL), 0.0, block, row, slopes, centres, out)
        if not is_readable(reading, block, first * columns, last * columns):
            return False
    return True


@kernel
def _score_sparse(reading: Reading, block: CsrRows, slopes: np.ndarray, centres: np.ndarray, out: np.ndarray) -> bool:
    """What the stored cells add to the score of a row of zeros. `slopes` and `centres` are (columns, classes)."""
    (values, indices, starts), (classes, stride) = block, out.shape
    for row in range(len(starts) - 1):
        start, stop = get(starts, row), get(starts, row + 1)
        if not is_readable(reading, values, start, stop):
            return False
        for label in range(0, classes, 8):
            sums, left = splat(0.0, 8), classes - label
            for cell in range(start, stop):
                at, value = get(indices, cell) * classes + label, get(values, cell)
                slope = load_first(slopes, at, left, 8)
                if reading.kind == NORMAL:
                    slope *= value - 2.0 * load_first(centres, at, left, 8)
                sums = multiply_add(slope, 1.0 * (value > reading.threshold) if reading.kind == FLAG else value, sums)
            for index in range(min(left, 8)):
                put(out, (label + index) * stride + row, lane(sums, index))
    return True


@kernel
def _copy_columns(block: CsrRows, places: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(out)):
        for cell in range(get(block.starts, row), get(block.starts, row + 1)):
            place = get(places, get(block.indices, cell))
            if place >= 0:
                add(out, row * out.shape[1] + place, get(block.values, cell))


@dataclass(frozen=True)
class Evidence:
    """A class's score is its constant, plus its slopes times the cells as they are read. All are finite."""

    reading: Reading
    constants: np.ndarray  # (classes,)
    slopes: np.ndarray  # (classes, columns)
    centres: np.ndarray | None = None  # for NORMAL

    @cached_property
    def _by_class(self) -> tuple[np.ndarray, np.ndarray]:
        slopes = as_input(self.slopes)
        return slopes, slopes if self.centres is None else as_input(self.centres)

    @cached_property
    def _for_sparse(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, Any]:
        """Tables by column, the constants for a row of zeros, and the columns to read densely with their evidence."""
        if self.centres is None:
            return (slopes := as_input(self.slopes.T)), slopes, self.constants, None
        at_zero = self.slopes * self.centres**2
        is_far = at_zero.min(axis=0) < -_LARGEST_ZERO_TERM
        far = Evidence(self.reading, 0 * self.constants, self.slopes[:, is_far], self.centres[:, is_far])
        apart = (np.where(is_far, is_far.cumsum() - 1, -1), far) if is_far.any() else None
        constants = self.constants + at_zero.sum(axis=1, where=~is_far)
        return as_input((self.slopes * ~is_far).T), as_input(self.centres.T), constants, apart

    def width(self, is_sparse: bool) -> int:
        """How many cells of memory scoring a row takes."""
        apart = self._for_sparse[3] if is_sparse else None
        return max(len(self.constants), apart[1].slopes.shape[1] if apart else 0)

    def score(self, block: Any, out: np.ndarray) -> np.ndarray:
        """Fill (classes, at least the rows) `out` with the scores less some constants, and give those."""
        if not isinstance(block, CsrRows):
            if not _score_dense(self.reading, block, *self._by_class, out):
                require_within(block, *self.reading[2:])
            return self.constants
        slopes, centres, constants, apart = self._for_sparse
        if not _score_sparse(self.reading, block, slopes, centres, out):
            require_within(block, *self.reading[2:])
        if apart:
            _copy_columns(block, apart[0], dense := np.zeros((len(block.starts) - 1, apart[1].slopes.shape[1])))
            apart[1].score(as_input(dense), more := np.zeros_like(out))
            out += more
        return constants


@dataclass(frozen=True)
class Vetoed:
    """Evidence in which some likelihoods are 0. `vetoes` counts how many of those a row meets."""

    evidence: Evidence
    vetoes: Evidence

    def width(self, is_sparse: bool) -> int:
        return self.evidence.width(is_sparse)

    def score(self, block: Any, out: np.ndarray) -> np.ndarray:
        constants, counts = self.evidence.score(block, out), np.zeros_like(out)
        counts += self.vetoes.score(block, counts)[:, None]
        out[counts > 0] = -np.inf
        return constants


def linear_evidence(reading: Reading, *logs: np.ndarray, terms: Any) -> Evidence | Vetoed:
    """`terms(*logs)` gives the constants and slopes, and is linear in the log likelihoods, which may be -inf."""
    if all(np.isfinite(table.min()) for table in logs):
        return Evidence(reading, *terms(*logs))
    possible = [np.where(np.isfinite(table), table, 0) for table in logs]
    return Vetoed(
        Evidence(reading, *terms(*possible)), Evidence(reading, *terms(*(1.0 * ~np.isfinite(table) for table in logs)))
    )
