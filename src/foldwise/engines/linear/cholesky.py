"""Cholesky factors: of a whole matrix, and one that kernels update a column at a time."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack, solve_triangular

from foldwise.engines.linear.products import add_multiple, dot
from foldwise.runtime.kernels import as_input, kernel
from foldwise.runtime.memory import get, put
from foldwise.runtime.threads import checkpoint, spans

# Columns are tried one by one within a panel, and BLAS takes each panel out of the rest.
_PANEL_COLUMNS = 96


class Cholesky(NamedTuple):
    """LAPACK's factor of a matrix scaled to a unit diagonal, so that the units of its columns do not matter."""

    upper: np.ndarray  # of the scaled matrix
    norms: np.ndarray  # the roots of the diagonal

    def solve(self, right: np.ndarray) -> np.ndarray:
        if not len(self.norms):
            return right
        norms = self.norms if right.ndim == 1 else self.norms[:, None]
        return lapack.dpotrs(self.upper, right / norms)[0] / norms

    def rcond(self) -> float:
        """The reciprocal condition number, roughly the least eigenvalue. Rounding errors are divided by it."""
        return lapack.dpocon(self.upper, 2.0)[0] if len(self.norms) else 1.0


def cholesky(matrix: np.ndarray, ridge: float | np.ndarray = 0.0) -> Cholesky | None:
    """Of `matrix` with `ridge` added to its diagonal; None unless that is positive definite."""
    diagonal = matrix.diagonal() + ridge
    if not len(diagonal):
        return Cholesky(matrix, diagonal)
    if not diagonal.min() > 0:
        return None
    inverse = 1 / (norms := np.sqrt(diagonal))
    scaled = matrix * inverse
    scaled *= inverse[:, None]
    scaled.flat[:: len(scaled) + 1] = 1
    upper, failed = lapack.dpotrf(scaled.T, overwrite_a=True)
    return None if failed else Cholesky(upper, norms)


class GrowingCholesky(NamedTuple):
    """RᵀR for some rows and columns of a symmetric matrix, which may join and leave one at a time."""

    upper: np.ndarray  # R, in the top left corner
    members: np.ndarray  # the matrix's column at each position of R
    size: np.ndarray  # one element
    work: np.ndarray


def empty_factor(columns: int) -> GrowingCholesky:
    # An odd stride spreads a column of R over the cache's sets.
    return GrowingCholesky(
        np.empty((columns, columns | 1)), np.empty(columns, np.intp), np.zeros(1, np.intp), np.empty(columns)
    )


@kernel(inner=True)
def _solve_transposed(factor: GrowingCholesky, vector: np.ndarray) -> None:
    size, stride = factor.size[0], factor.upper.shape[1]
    for index in range(size):
        value = get(vector, index) / get(factor.upper, index * stride + index)
        put(vector, index, value)
        add_multiple(vector, index + 1, -value, factor.upper, index * stride + index + 1, size - index - 1)


@kernel(inner=True)
def solve(factor: GrowingCholesky, vector: np.ndarray) -> None:
    """In place. The vector is in the order of the members."""
    size, stride = factor.size[0], factor.upper.shape[1]
    _solve_transposed(factor, vector)
    for index in range(size - 1, -1, -1):
        known = dot(factor.upper, index * stride + index + 1, vector, index + 1, size - index - 1)
        put(vector, index, (get(vector, index) - known) / get(factor.upper, index * stride + index))


@kernel(inner=True)
def append(factor: GrowingCholesky, matrix: np.ndarray, column: int, diagonal: float, least_pivot: float) -> bool:
    """Add a column, with `diagonal` for its diagonal element, unless the members leave only `least_pivot` of it."""
    upper, members, size, work = factor.upper, factor.members, factor.size[0], factor.work
    for index in range(size):
        put(work, index, get(matrix, column * len(matrix) + get(members, index)))
    _solve_transposed(factor, work)
    pivot = diagonal - dot(work, 0, work, 0, size)
    if not pivot > least_pivot:
        return False
    put(work, size, np.sqrt(pivot))
    for index in range(size + 1):
        put(upper, index * upper.shape[1] + size, get(work, index))
    members[size], factor.size[0] = column, size + 1
    return True


@kernel(inner=True)
def remove(factor: GrowingCholesky, index: int) -> None:
    """Close the gap that a member leaves, and make R triangular again with Givens rotations."""
    upper, size, stride = factor.upper, factor.size[0] - 1, factor.upper.shape[1]
    for row in range(size + 1):
        for cell in range(row * stride + max(index, row - 1), row * stride + size):
            put(upper, cell, get(upper, cell + 1))
    for row in range(index, size):
        factor.members[row] = factor.members[row + 1]
        top, below = row * stride, (row + 1) * stride
        length = np.hypot(get(upper, top + row), get(upper, below + row))
        cosine, sine = get(upper, top + row) / length, get(upper, below + row) / length
        for column in range(row, size):
            first, second = get(upper, top + column), get(upper, below + column)
            put(upper, top + column, cosine * first + sine * second)
            put(upper, below + column, cosine * second - sine * first)
    factor.size[0] = size


@kernel
def _append_independent(factor: GrowingCholesky, matrix: np.ndarray, least_pivots: np.ndarray) -> None:
    factor.size[0] = 0
    for column in range(len(matrix)):
        append(factor, matrix, column, matrix[column, column], least_pivots[column])


def independent_columns(gram: np.ndarray, least_share: float) -> np.ndarray:
    """The columns of which those before them leave more than `least_share` of the sum of squares unexplained."""
    factor, least_pivots = empty_factor(_PANEL_COLUMNS), least_share * gram.diagonal()
    upper, kept = np.empty(gram.shape), np.empty(0, np.intp)
    for first, last in spans(len(gram), _PANEL_COLUMNS):
        checkpoint()
        known = upper[: len(kept)]
        rest = gram[first:last, first:] - known[:, first:last].T @ known[:, first:]
        _append_independent(factor, as_input(rest[:, : last - first]), least_pivots[first:last])
        if size := factor.size[0]:
            added, corner = factor.members[:size], factor.upper[:size, :size]
            upper[len(kept) :][:size, last:] = solve_triangular(
                corner, rest[added, last - first :], "T", check_finite=False
            )
            kept = np.concatenate([kept, first + added])
    return kept
