"""Kernel machines for tables too large for the exact solver, by Nyström's method.

The machine may use only some *landmark* rows. Whitened kernel values with the landmarks are then ordinary columns, on
which a linear machine with the squared loss is fitted. The time is linear in the rows.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from foldwise.engines.svm import primal
from foldwise.engines.svm.linear import margins_of, table_of
from foldwise.engines.svm.machines import class_rows
from foldwise.models.svm import tiles
from foldwise.models.svm.expansion import KernelExpansion
from foldwise.models.svm.similarity import KernelFunction
from foldwise.runtime.blas import one_blas_thread
from foldwise.runtime.threads import map_tasks, spans

_SMALLEST_EIGENVALUE = 1e-8  # relative to the largest
_ROWS_PER_TASK = 2048
_TOLERANCE = 1e-2
_MAX_STEPS = 200
_BIAS = 10.0  # A large constant column leaves the intercept almost free.


def draw_landmarks(groups: Sequence[np.ndarray], count: int, seed: int) -> np.ndarray:
    """About `count` rows, shared among the groups by the root of their size, so that rare classes have some."""
    random, roots = np.random.default_rng(seed), np.sqrt([len(group) for group in groups])
    quotas = np.ceil(count * roots / roots.sum()).astype(int)
    return np.concatenate([random.permutation(group)[:quota] for group, quota in zip(groups, quotas, strict=True)])


class Basis:
    """The rows' columns in the landmarks' span, which every C shares."""

    @one_blas_thread()
    def __init__(self, kernel: KernelFunction, rows: np.ndarray, landmarks: np.ndarray, threads: int) -> None:
        self._kernel, self._vectors, self._threads = kernel, rows[landmarks].astype(np.float64), threads
        self._centre = kernel.centre(self._vectors)
        prepared = kernel.prepare(self._vectors, self._centre, np.float64)
        kernel.check_range(prepared)
        values, axes = np.linalg.eigh(tiles.matrix(kernel.form, prepared, prepared, threads))
        kept = values > _SMALLEST_EIGENVALUE * max(values[-1], 0)
        self._whitening = axes[:, kept] / np.sqrt(values[kept])
        self._columns = np.empty((len(rows), self._whitening.shape[1]), np.float32)

        def project(span: tuple[int, int]) -> None:
            targets = kernel.prepare(rows[slice(*span)], self._centre, np.float64)
            self._columns[slice(*span)] = tiles.matrix(kernel.form, prepared, targets, 1).T @ self._whitening

        map_tasks(project, spans(len(rows), _ROWS_PER_TASK), threads)

    def _path(
        self, columns: np.ndarray, loss: primal.Intervals, costs: Sequence[float], threads: int
    ) -> list[primal.Line]:
        table, lines, start = table_of(columns, _BIAS, threads), [], None
        for cost in costs:
            lines.append(
                primal.solve(table, loss._replace(costs=loss.costs * cost), _TOLERANCE, _MAX_STEPS, threads, start)
            )
            start = lines[-1].vector
        return lines

    @one_blas_thread()
    def _expansion(self, lines: Sequence[primal.Line]) -> tuple[KernelExpansion, bool]:
        vectors = np.array([line.vector for line in lines]).T
        weights, intercepts = self._whitening @ vectors[: self._whitening.shape[1]], _BIAS * vectors[-1]
        if self._kernel.name == "linear":
            intercepts -= self._centre @ (self._vectors - self._centre).T @ weights
        starts, outputs = np.array([0, len(weights)], np.int64), np.arange(len(lines), dtype=np.int64)[None]
        expansion = KernelExpansion(self._kernel, self._vectors, starts, weights, outputs, intercepts)
        return expansion, all(line.converged for line in lines)

    def regress(
        self, target: np.ndarray, weights: np.ndarray, epsilon: float, costs: Sequence[float]
    ) -> list[tuple[KernelExpansion, bool]]:
        """A machine for each C, and whether it converged."""
        loss = primal.Intervals(target - epsilon, target + epsilon, weights)
        return [self._expansion([line]) for line in self._path(self._columns, loss, costs, self._threads)]

    def classify(
        self, codes: np.ndarray, weights: np.ndarray, classes: int, costs: Sequence[float]
    ) -> list[tuple[KernelExpansion, bool]]:
        """As `regress`, with the outputs of `machines.classify_path`."""
        groups, pairs = class_rows(codes, weights, classes), list(combinations(range(classes), 2))

        def solve_pair(pair: tuple[int, int]) -> list[primal.Line]:
            rows = np.concatenate([groups[code] for code in pair])
            if not all(len(groups[code]) for code in pair):
                vector = table_of(self._columns, _BIAS, 1).zeros()
                vector[-1] = np.sign(len(groups[pair[0]]) - len(groups[pair[1]])) / _BIAS
                return [primal.Line(vector, np.empty(0), 0, True)] * len(costs)
            loss = margins_of(np.where(codes[rows] == pair[0], weights[rows], -weights[rows]))
            return self._path(self._columns[rows], loss, costs, max(1, self._threads // len(pairs)))

        return [self._expansion(lines) for lines in zip(*map_tasks(solve_pair, pairs, self._threads), strict=True)]
