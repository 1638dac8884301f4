"""Least squares by QR, for designs too ill-conditioned for their cross-products to hold the answer."""

from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve_triangular, svd

from foldwise.engines.linear.basis import Basis, basis_with
from foldwise.engines.linear.design import Dense, Design, task_count
from foldwise.engines.linear.moments import Problem
from foldwise.runtime.threads import checkpoint, map_tasks, spans

_BLOCK_ROWS = 1024
_ROUNDINGS = 30
# Only a column that those before it explain this nearly is compared with its own rounding errors.
_SUSPECT_SHARE = 1e-3


class Reduced(NamedTuple):
    """A problem with as many rows as its rank, and the same answers."""

    basis: Basis
    targets: np.ndarray  # Qᵀ·y
    residual_squares: np.ndarray

    def coefficients(self, ridge: float) -> np.ndarray:
        """(columns, outputs)"""
        if not ridge or not len(self.targets):
            return self.basis.shortest(solve_triangular(self.basis.upper, self.targets))
        matrix, columns = self.basis.upper @ self.basis.spanning(), self.basis.columns
        if columns > 2 * len(matrix):
            left, values, right = svd(matrix, full_matrices=False)
            return right.T @ ((values / (values**2 + ridge))[:, None] * (left.T @ self.targets))
        padding = np.zeros((columns, self.targets.shape[1]))
        upper = np.linalg.qr(np.block([[matrix, self.targets], [ridge**0.5 * np.eye(columns), padding]]), "r")
        return solve_triangular(upper[:columns, :columns], upper[:columns, columns:])


def rounding(design: Design) -> float:
    """The relative error with which X is stored."""
    return float(np.finfo(design.stored.dtype if isinstance(design, Dense) else np.float64).eps)


def _triangle(problem: Problem, means: np.ndarray, threads: int) -> np.ndarray:
    """R of the weighted [X, y] less their means. A first column of ones takes out what rounding left of those."""
    design, targets, weight, centred = problem
    rows, width = design.shape[0], centred + len(means)

    def reduce(span: tuple[int, int]) -> np.ndarray:
        upper = np.empty((0, width))
        for first, last in spans(span[1] - span[0], max(_BLOCK_ROWS, 4 * width)):
            checkpoint()
            chosen = slice(span[0] + first, span[0] + last)
            block = design.matrix[chosen] if isinstance(design, Dense) else design.matrix[chosen].toarray()
            block = np.hstack([np.ones((last - first, int(centred))), np.hstack([block, targets[chosen]]) - means])
            if weight is not None:
                block *= np.sqrt(weight[chosen])[:, None]
            upper = np.linalg.qr(np.vstack([upper, block]), "r")
        return upper

    parts = min(task_count(rows * width * (5 + width / 5)), max(1, rows // (8 * width)), 16)
    uppers = map_tasks(reduce, spans(rows, -(-rows // parts)), threads)
    return (np.linalg.qr(np.vstack(uppers), "r") if parts > 1 else uppers[0])[int(centred) :, int(centred) :]


def _keep_independent(upper: np.ndarray, errors: np.ndarray, lengths: np.ndarray) -> list[int]:
    """Take the columns in order, pass over those that add only rounding `errors`, and keep the rest triangular."""
    kept: list[int] = []
    for column in range(len(errors)):
        if (rank := len(kept)) == len(upper):
            break
        rest = upper[rank : column + 1, column]
        length = np.linalg.norm(rest)
        if length <= max(_SUSPECT_SHARE * lengths[column], errors[column]):
            recipe = solve_triangular(upper[:rank, kept], upper[:rank, column])
            if length <= errors[column] + np.abs(recipe) @ errors[kept]:
                if np.linalg.norm(upper[:rank, column]) <= errors[column]:
                    upper[:rank, column] = 0
                rest[:] = 0
                continue
        if len(rest) > 1:
            mirror = rest.copy()
            mirror[0] += np.copysign(length, rest[0])
            below = upper[rank : column + 1, column:]
            below -= np.multiply.outer(mirror * (2 / (mirror @ mirror)), mirror @ below)
            rest[1:] = 0
        kept.append(column)
    return kept


def reduce(problem: Problem, means: np.ndarray, offsets: Any, threads: int) -> Reduced:
    """`means` are those of X's columns, then the targets'; `offsets` have already been taken from X."""
    upper, columns = _triangle(problem, means, threads), problem.design.shape[1]
    lengths = np.linalg.norm(upper[:, :columns], axis=0)
    stored_lengths = np.hypot(lengths, (means[:columns] + offsets) * problem.total_weight**0.5)
    errors = 2 * rounding(problem.design) * stored_lengths + _ROUNDINGS * np.finfo(float).eps * lengths
    kept = np.array(_keep_independent(upper, errors, lengths), np.intp)
    top = upper[: len(kept)]
    basis = basis_with(kept, top[:, kept], np.delete(top[:, :columns], kept, axis=1))
    return Reduced(basis, top[:, columns:], (upper[len(kept) :, columns:] ** 2).sum(axis=0))
