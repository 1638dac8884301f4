"""Fit kernel SVMs: ε-SVR, or C-SVC one-vs-one. `fit_many` is the engine's entry.

Settings that differ only in C are one regularisation *path*. They share kernel values or Nyström features, and each
warm-starts from the next smaller C.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np

from foldwise.annotations import MatrixLike
from foldwise.engines.svm.dual import DualProblem, DualSolution, PathSolver, SmoOptions
from foldwise.engines.svm.kernel_cache import bytes_wanted
from foldwise.engines.svm.kernel_functions import AnyKernel, PairwiseExpansion
from foldwise.engines.svm.nystrom import NystromFeatures
from foldwise.engines.svm.platt import Splits, class_rows, fit_pair_sigmoids, held_out_scores
from foldwise.models.svm.expansion import KernelExpansion
from foldwise.models.svm.kernel_function import KernelFunction
from foldwise.runtime.threads import map_tasks


class SvmSettings(NamedTuple):
    kernel: AnyKernel
    C: float = 1.0
    epsilon: float = 0.1
    options: SmoOptions = SmoOptions()  # of the exact solver
    landmarks: int | None = None  # for the Nyström approximation, in place of the exact solver
    seed: int = 0  # of the landmarks


class FittedSvm(NamedTuple):
    """A classifier's output for classes (a, b), a < b, is positive for a. Pairs are in `combinations` order."""

    expansion: KernelExpansion
    converged: bool
    support: np.ndarray = np.empty(0, np.int64)  # from the exact solver: the training row of each vector,
    solutions: Sequence[DualSolution] = ()  # and the solution for each output
    sigmoids: np.ndarray = np.empty((0, 2))  # if calibrated: each pair's slope and offset


def fit_many(
    X: MatrixLike,
    y: np.ndarray,
    weights: np.ndarray,
    classes: int,
    settings: Sequence[SvmSettings],
    threads: int,
    calibration: Splits = (),
) -> list[FittedSvm]:
    """A fit for each of `settings`. `y` holds class codes, or values if `classes` is 0.

    With `calibration`, a classifier is refitted on each of those splits, for Platt scaling of held-out float64 scores.
    """
    paths: dict[SvmSettings, list[int]] = {}
    for index in sorted(range(len(settings)), key=lambda index: settings[index].C):
        paths.setdefault(settings[index]._replace(C=1.0), []).append(index)
    fits: dict[int, FittedSvm] = {}
    for shared, indices in paths.items():
        Cs = [settings[index].C for index in indices]
        path = (_NystromPath if shared.landmarks else _Path)(X, y, classes, shared, Cs, threads)
        fitted = path.fit_calibrated(weights, calibration) if calibration else path.fit(weights)
        fits.update(zip(indices, fitted, strict=True))
    return [fits[index] for index in range(len(settings))]


def expansion_of(
    kernel: AnyKernel, X: MatrixLike, groups: list[np.ndarray], weights: np.ndarray, outputs: np.ndarray
) -> KernelExpansion:
    """Over some groups of rows, with intercepts of 0. `weights` has a row for each of X."""
    chosen, starts = np.concatenate(groups), np.cumsum([0, *map(len, groups)], dtype=np.int64)
    terms = starts, weights[chosen], outputs, np.zeros(outputs.max() + 1)
    if isinstance(kernel, KernelFunction):
        return KernelExpansion(kernel, X[chosen].astype(np.float64, copy=False), *terms)
    return PairwiseExpansion(kernel, kernel.vectors(X, chosen), *terms)  # type: ignore[arg-type]


@dataclass(frozen=True)
class _Path:
    """A fit for each of `Cs`, which ascend, by the exact solver. A class with no rows loses to all that have some."""

    X: MatrixLike
    y: np.ndarray
    classes: int
    settings: SvmSettings
    Cs: list[float]
    threads: int

    def fit(self, weights: np.ndarray) -> list[FittedSvm]:
        costs = np.outer(self.Cs, weights)
        return self._classify(costs) if self.classes else self._regress(costs)

    def _solve(self, rows: np.ndarray, problems: list[DualProblem], threads: int) -> list[DualSolution]:
        return PathSolver(self.settings.kernel, self.X, rows, self.settings.options, threads).solve(problems)

    def _assemble(
        self, groups: list[np.ndarray], coef: np.ndarray, outputs: np.ndarray, solutions: Sequence[DualSolution]
    ) -> FittedSvm:
        kernel, kept = self.settings.kernel, [group[coef[group].any(axis=1)] for group in groups]
        expansion = expansion_of(kernel, self.X, kept, coef, outputs)
        is_single = kernel.name == "rbf" and all(one.float32_suffices for one in solutions)
        expansion = replace(expansion, intercepts=np.array([one.intercept for one in solutions]), is_single=is_single)
        return FittedSvm(expansion, all(one.converged for one in solutions), np.concatenate(kept), solutions)

    def _regress(self, costs: np.ndarray) -> list[FittedSvm]:
        kept, coefs, outputs = np.flatnonzero(costs[-1]), np.zeros((*costs.shape, 1)), np.zeros((1, 1), np.int64)
        problems = [DualProblem(self.y[kept], -bounds, bounds, self.settings.epsilon) for bounds in costs[:, kept]]
        solutions = self._solve(kept, problems, self.threads)
        coefs[:, kept, 0] = [solution.multipliers for solution in solutions]
        return [self._assemble([kept], coef, outputs, [one]) for coef, one in zip(coefs, solutions, strict=True)]

    def _classify(self, costs: np.ndarray) -> list[FittedSvm]:
        classes = self.classes
        groups, pairs = class_rows(self.y, costs[-1], classes), list(combinations(range(classes), 2))
        coefs, outputs = np.zeros((*costs.shape, classes - 1)), np.empty((classes, classes - 1), np.int64)
        # Each pair may use the whole cache, so that no thread count changes its sums. They run together if they fit.
        wanted = bytes_wanted(self.settings.kernel, sum(sorted(map(len, groups))[-2:]), self.X.shape[1])
        together = min(self.threads, len(pairs), max(1, self.settings.options.cache_bytes // wanted))

        def solve_pair(number: int) -> list[DualSolution]:
            first, second = pairs[number]
            chosen, size = np.concatenate([groups[first], groups[second]]), len(groups[first])
            outputs[first, second - 1] = outputs[second, first] = number
            if size in (0, len(chosen)):
                winner = float(np.sign(2 * size - len(chosen)))
                return [DualSolution(np.zeros(len(chosen)), winner, 0, True, True, 0.0)] * len(costs)
            signs = np.repeat([1.0, -1.0], [size, len(chosen) - size])
            problems = [DualProblem(signs, np.minimum(end, 0), np.maximum(end, 0)) for end in signs * costs[:, chosen]]
            solutions = self._solve(chosen, problems, self.threads // together)
            for coef, (multipliers, *_) in zip(coefs, solutions, strict=True):
                coef[groups[first], second - 1], coef[groups[second], first] = multipliers[:size], multipliers[size:]
            return solutions

        by_C = zip(*map_tasks(solve_pair, range(len(pairs)), together), strict=True)
        return [self._assemble(groups, coef, outputs, found) for coef, found in zip(coefs, by_C, strict=True)]

    def fit_calibrated(self, weights: np.ndarray, splits: Splits) -> list[FittedSvm]:
        def score(weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
            expansions = [replace(fit.expansion, is_single=False) for fit in self.fit(weights)]
            return np.stack([one.predict(self.X[rows], self.threads) for one in expansions], axis=1)

        fits, scored = self.fit(weights), np.concatenate([held_out for _, held_out in splits])
        scores = held_out_scores(score, weights, splits, len(fits), len(fits[0].expansion.intercepts))
        weights = weights * np.isin(np.arange(len(weights)), scored)
        sigmoids = [fit_pair_sigmoids(own, self.y, weights, self.classes) for own in scores.swapaxes(0, 1)]
        return [fit._replace(sigmoids=own) for fit, own in zip(fits, sigmoids, strict=True)]


class _NystromPath(_Path):
    def fit(self, weights: np.ndarray) -> list[FittedSvm]:
        features = self._features
        if self.classes:
            pairs = list(combinations(class_rows(self.y, weights, self.classes), 2))
            threads = max(1, self.threads // len(pairs))
            paths = map_tasks(lambda pair: features.separate(*pair, weights, self.Cs, threads), pairs, self.threads)
        else:
            paths = [features.regress(self.y, weights, self.settings.epsilon, self.Cs)]
        by_C = zip(*paths, strict=True)
        return [FittedSvm(features.expansion(found), all(one.converged for one in found)) for found in by_C]

    @cached_property
    def _features(self) -> NystromFeatures:
        kernel, landmarks = self.settings.kernel, self.settings.landmarks
        assert isinstance(kernel, KernelFunction) and landmarks
        strata = class_rows(self.y, np.ones(len(self.y)), self.classes) or [np.arange(len(self.y))]
        return NystromFeatures(kernel, self.X, strata, landmarks, self.settings.seed, self.threads)
