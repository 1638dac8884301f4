"""Least squares by tall-skinny QR, for designs too ill-conditioned for their cross-products to hold the answer."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular, svd

from foldwise.engines.linear.basis import ColumnBasis, basis_with
from foldwise.engines.linear.design import Dense, Design, task_count
from foldwise.engines.linear.problem import RegressionProblem
from foldwise.runtime.threads import checkpoint, map_tasks, spans

_BLOCK_ROWS = 1024
_ROUNDINGS = 30
# Only a column that those before it explain this nearly is compared with its own rounding errors.
_SUSPECT_SHARE = 1e-3


def _upper_of(blocks: list[np.ndarray]) -> np.ndarray:
    return np.linalg.qr(np.vstack(blocks), "r")


class ReducedProblem(NamedTuple):
    """A problem with as many rows as its rank, and the same answers."""

    basis: ColumnBasis
    targets: np.ndarray  # Qᵀ·y
    residual_squares: np.ndarray

    def coefficients(self, ridge: float) -> np.ndarray:
        """(columns, outputs)"""
        if not ridge or not len(self.targets):
            return self.basis.minimum_norm(solve_triangular(self.basis.upper, self.targets))
        matrix, columns = self.basis.upper @ self.basis.spanning(), self.basis.columns
        if columns > 2 * len(matrix):
            left, values, right = svd(matrix, full_matrices=False)
            return right.T @ ((values / (values**2 + ridge))[:, None] * (left.T @ self.targets))
        padding = np.zeros((columns, self.targets.shape[1]))
        upper = _upper_of([np.hstack([matrix, self.targets]), np.hstack([ridge**0.5 * np.eye(columns), padding])])
        return solve_triangular(upper[:columns, :columns], upper[:columns, columns:])


def rounding(design: Design) -> float:
    """The relative error with which X is stored."""
    return float(np.finfo(design.stored.dtype if isinstance(design, Dense) else np.float64).eps)


def _triangle(problem: RegressionProblem, means: np.ndarray, threads: int) -> np.ndarray:
    """R of the weighted [X, y] less their means. A first column of ones takes out what rounding left of those."""
    design, targets, weight, fit_intercept = problem
    rows, width = design.shape[0], fit_intercept + len(means)

    def factorise(span: tuple[int, int]) -> np.ndarray:
        upper = np.empty((0, width))
        for first, last in spans(span[1] - span[0], max(_BLOCK_ROWS, 4 * width)):
            checkpoint()
            chosen = slice(span[0] + first, span[0] + last)
            block = design.matrix[chosen] if isinstance(design, Dense) else design.matrix[chosen].toarray()
            block = np.hstack(
                [np.ones((last - first, int(fit_intercept))), np.hstack([block, targets[chosen]]) - means]
            )
            if weight is not None:
                block *= np.sqrt(weight[chosen])[:, None]
            upper = _upper_of([upper, block])
        return upper

    parts = min(task_count(rows * width * (5 + width / 5)), max(1, rows // (8 * width)), 16)
    uppers = map_tasks(factorise, spans(rows, -(-rows // parts)), threads)
    return (_upper_of(uppers) if parts > 1 else uppers[0])[int(fit_intercept) :, int(fit_intercept) :]


def _skip_dependent(upper: np.ndarray, kept: list[int], column: int, errors: np.ndarray, lengths: np.ndarray) -> int:
    """The first column from `column` that adds more than rounding `errors` to those `kept`. It clears the others."""
    rank, batch = len(kept), 1
    while column < len(errors):
        checkpoint()
        span = slice(column, min(column + batch, len(errors)))
        added = np.linalg.norm(upper[rank:, span], axis=0)
        if added[0] > max(_SUSPECT_SHARE * lengths[column], errors[column]):
            break
        combinations = solve_triangular(upper[:rank, kept], upper[:rank, span])
        is_dependent = added <= errors[span] + errors[kept] @ np.abs(combinations)
        stop = span.stop if is_dependent.all() else column + int(is_dependent.argmin())
        upper[rank:, column:stop] = 0
        upper[:rank, column:stop] *= np.linalg.norm(upper[:rank, column:stop], axis=0) > errors[column:stop]
        if stop < span.stop:
            return stop
        column, batch = stop, 4 * batch
    return column


def _keep_independent(upper: np.ndarray, errors: np.ndarray, lengths: np.ndarray) -> list[int]:
    """Take the columns in order, skip the dependent ones, and triangularise the rest by Householder reflections."""
    kept: list[int] = []
    while (rank := len(kept)) < len(upper):
        column = _skip_dependent(upper, kept, kept[-1] + 1 if kept else 0, errors, lengths)
        if column == len(errors):
            break
        rest = upper[rank : column + 1, column]
        if len(rest) > 1:
            mirror = rest.copy()
            mirror[0] += np.copysign(np.linalg.norm(rest), rest[0])
            below = upper[rank : column + 1, column:]
            below -= np.multiply.outer(mirror * (2 / (mirror @ mirror)), mirror @ below)
            rest[1:] = 0
        kept.append(column)
    return kept


def reduce_by_qr(problem: RegressionProblem, means: np.ndarray, offsets: np.ndarray, threads: int) -> ReducedProblem:
    """`means` are those of X's columns, then the targets'; `offsets` have already been taken from X."""
    upper, columns = _triangle(problem, means, threads), problem.design.shape[1]
    lengths = np.linalg.norm(upper[:, :columns], axis=0)
    stored_lengths = np.hypot(lengths, (means[:columns] + offsets) * problem.total_weight**0.5)
    errors = 2 * rounding(problem.design) * stored_lengths + _ROUNDINGS * np.finfo(float).eps * lengths
    kept = np.array(_keep_independent(upper, errors, lengths), np.intp)
    top = upper[: len(kept)]
    basis = basis_with(kept, top[:, kept], np.delete(top[:, :columns], kept, axis=1))
    return ReducedProblem(basis, top[:, columns:], (upper[len(kept) :, columns:] ** 2).sum(axis=0))
