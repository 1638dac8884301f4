"""Exact machines: one for a regression, and one for each pair of classes."""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from foldwise.engines.svm import dual
from foldwise.engines.svm.expansion import Expansion
from foldwise.engines.svm.similarity import Kernel
from foldwise.runtime.threads import map_tasks


class Machine(NamedTuple):
    """A classifier's output for classes (a, b), a < b, is positive for a. Pairs are in `combinations` order."""

    expansion: Expansion
    support: np.ndarray  # the training row of each vector
    solutions: list[dual.Solution]  # one for each output

    @property
    def converged(self) -> bool:
        return all(solution.converged for solution in self.solutions)

    @property
    def margins(self) -> np.ndarray:
        """Each output's margin width, 2/‖w‖."""
        with np.errstate(divide="ignore"):
            return 2 / np.sqrt([max(solution.squared_norm, 0) for solution in self.solutions])


def _assemble(
    kernel: Kernel,
    rows: np.ndarray,
    groups: list[np.ndarray],
    weights: np.ndarray,
    outputs: np.ndarray,
    solutions: list[dual.Solution],
) -> Machine:
    kept = [group[weights[group].any(axis=1)] for group in groups]
    support, starts = np.concatenate(kept), np.cumsum([0, *map(len, kept)], dtype=np.int64)
    intercepts = np.array([solution.intercept for solution in solutions])
    is_single = kernel.name == "rbf" and all(solution.single_suffices for solution in solutions)
    vectors = rows[support].astype(np.float64, copy=False)
    return Machine(
        Expansion(kernel, vectors, starts, weights[support], outputs, intercepts, is_single), support, solutions
    )


def regress(
    kernel: Kernel,
    rows: np.ndarray,
    target: np.ndarray,
    costs: np.ndarray,
    epsilon: float,
    limits: dual.Limits,
    threads: int,
    start: Machine | None = None,
) -> Machine:
    """`costs` is C times each row's weight. `start` is a machine for the same rows and lower costs."""
    kept = np.flatnonzero(costs)
    problem = dual.Problem(rows[kept], target[kept], -costs[kept], costs[kept], epsilon)
    solution = dual.solve(kernel, problem, limits, threads, start and start.solutions[0].multipliers)
    weights = np.zeros((len(rows), 1))
    weights[kept, 0] = solution.multipliers
    return _assemble(kernel, rows, [kept], weights, np.zeros((1, 1), np.int64), [solution])


def class_rows(codes: np.ndarray, costs: np.ndarray, classes: int) -> list[np.ndarray]:
    """Each class's rows that have weight."""
    return [np.flatnonzero((codes == code) & (costs > 0)) for code in range(classes)]


def classify(
    kernel: Kernel,
    rows: np.ndarray,
    codes: np.ndarray,
    costs: np.ndarray,
    classes: int,
    limits: dual.Limits,
    threads: int,
    start: Machine | None = None,
) -> Machine:
    """As `regress`. A class with no rows loses to every class that has some."""
    groups, pairs = class_rows(codes, costs, classes), list(combinations(range(classes), 2))
    weights, outputs = np.zeros((len(rows), classes - 1)), np.empty((classes, classes - 1), np.int64)
    # Each pair may use the whole cache, so that no thread count changes its sums; pairs run together only if they fit.
    largest = sum(sorted(map(len, groups))[-2:])
    together = min(threads, len(pairs), max(1, limits.cache_bytes // dual.bytes_wanted(largest, rows.shape[1])))

    def solve_pair(number: int) -> dual.Solution:
        first, second = pairs[number]
        chosen, size = np.concatenate([groups[first], groups[second]]), len(groups[first])
        outputs[first, second - 1] = outputs[second, first] = number
        if size in (0, len(chosen)):
            return dual.Solution(np.zeros(len(chosen)), float(np.sign(2 * size - len(chosen))), 0, True, True, 0.0)
        signs = np.where(np.arange(len(chosen)) < size, 1.0, -1.0)
        ends = signs * costs[chosen]
        problem = dual.Problem(rows[chosen], signs, np.minimum(ends, 0), np.maximum(ends, 0))
        warm = start and start.solutions[number].multipliers
        solution = dual.solve(kernel, problem, limits, threads // together, warm, len(rows))
        weights[chosen[:size], second - 1], weights[chosen[size:], first] = np.split(solution.multipliers, [size])
        return solution

    return _assemble(kernel, rows, groups, weights, outputs, map_tasks(solve_pair, range(len(pairs)), together))
