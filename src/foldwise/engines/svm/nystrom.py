"""Kernel SVMs for tables too large for the exact solver, by the Nyström approximation.

The expansion may use only some *landmark* rows. Whitened kernel values with the landmarks are then ordinary features,
on which a linear SVM with the squared loss is fitted. The time is linear in the rows.
"""

from collections.abc import Sequence

import numpy as np

from foldwise.engines.svm.design import design_of
from foldwise.engines.svm.kernel_functions import check_range
from foldwise.engines.svm.primal import IntervalLoss, LinearSolution, margin_loss, solve
from foldwise.models.svm import tiles
from foldwise.models.svm.expansion import KernelExpansion
from foldwise.models.svm.kernel_function import KernelFunction, KernelRows
from foldwise.runtime.blas import one_blas_thread
from foldwise.runtime.kernels import aligned_zeros
from foldwise.runtime.threads import map_tasks, spans

_SMALLEST_EIGENVALUE = 1e-8  # relative to the largest
_ROWS_PER_TASK = 2048
_TOLERANCE = 1e-2
_MAX_STEPS = 200
_BIAS = 10.0  # A large constant column leaves the intercept almost free.


def _draw_landmarks(groups: Sequence[np.ndarray], count: int, seed: int) -> np.ndarray:
    """About `count` rows, shared among the groups by the root of their size, so that rare classes have some."""
    random, roots = np.random.default_rng(seed), np.sqrt([len(group) for group in groups])
    quotas = np.ceil(count * roots / roots.sum()).astype(int)
    return np.concatenate([random.permutation(group)[:quota] for group, quota in zip(groups, quotas, strict=True)])


def kernel_matrix(data: KernelRows, targets: np.ndarray, threads: int) -> np.ndarray:
    """(rows of `data`, targets) kernel values, for prepared targets."""
    panels, rows = tiles.to_panels(targets), np.arange(len(data.prepared), dtype=np.int64)
    cache = aligned_zeros((tiles.GROUP + len(rows), tiles.row_length(len(targets), targets.itemsize)), panels.dtype)
    sources = tiles.RowBatch(rows, rows + tiles.GROUP, np.empty((len(rows), 0)), len(rows))
    tiles.add_sums(data, panels, sources, cache, np.empty((0, 0)), threads)
    return cache[tiles.GROUP :, : len(targets)]


def _solve_path(features: np.ndarray, loss: IntervalLoss, Cs: Sequence[float], threads: int) -> list[LinearSolution]:
    design, solutions, start = design_of(features, _BIAS, threads), [], None
    for C in Cs:
        solutions.append(solve(design, loss._replace(costs=loss.costs * C), _TOLERANCE, _MAX_STEPS, threads, start))
        start = solutions[-1].coef
    return solutions


class NystromFeatures:
    """The rows' coordinates in the span of `count` landmarks, which every C shares. `strata` partitions the rows."""

    @one_blas_thread()
    def __init__(
        self, kernel: KernelFunction, X: np.ndarray, strata: list[np.ndarray], count: int, seed: int, threads: int
    ) -> None:
        self._kernel, self._threads = kernel, threads
        self._vectors = X[_draw_landmarks(strata, count, seed)].astype(np.float64)
        self._centre = kernel.centre(self._vectors)
        prepared = kernel.prepare(self._vectors, self._centre, np.float64)
        check_range(kernel, prepared)
        values, axes = np.linalg.eigh(kernel_matrix(kernel.bind(prepared), prepared, threads))
        kept = values > _SMALLEST_EIGENVALUE * max(values[-1], 0)
        self._whitening = axes[:, kept] / np.sqrt(values[kept])
        self._features = np.empty((len(X), self._whitening.shape[1]), np.float32)

        def project(span: tuple[int, int]) -> None:
            targets = kernel.prepare(X[slice(*span)], self._centre, np.float64)
            self._features[slice(*span)] = kernel_matrix(kernel.bind(prepared), targets, 1).T @ self._whitening

        map_tasks(project, spans(len(X), _ROWS_PER_TASK), threads)

    @one_blas_thread()
    def expansion(self, solutions: Sequence[LinearSolution]) -> KernelExpansion:
        """With an output for each solution."""
        coefs = np.array([solution.coef for solution in solutions]).T
        weights, intercepts = self._whitening @ coefs[: self._whitening.shape[1]], _BIAS * coefs[-1]
        if self._kernel.name == "linear":
            intercepts -= self._centre @ (self._vectors - self._centre).T @ weights
        starts, outputs = np.array([0, len(weights)], np.int64), np.arange(len(solutions), dtype=np.int64)[None]
        return KernelExpansion(self._kernel, self._vectors, starts, weights, outputs, intercepts)

    def regress(self, y: np.ndarray, weights: np.ndarray, epsilon: float, Cs: Sequence[float]) -> list[LinearSolution]:
        """A solution for each C, warm-started from the last."""
        return _solve_path(self._features, IntervalLoss(y - epsilon, y + epsilon, weights), Cs, self._threads)

    def separate(
        self, first: np.ndarray, second: np.ndarray, weights: np.ndarray, Cs: Sequence[float], threads: int
    ) -> list[LinearSolution]:
        """As `regress`, for the rows of two classes. The output is positive for the first."""
        if not len(first) or not len(second):
            coef = design_of(self._features, _BIAS, 1).zeros()
            coef[-1] = np.sign(len(first) - len(second)) / _BIAS
            return [LinearSolution(coef, np.empty(0), 0, True)] * len(Cs)
        loss = margin_loss(np.concatenate([weights[first], -weights[second]]))
        return _solve_path(self._features[np.concatenate([first, second])], loss, Cs, threads)
