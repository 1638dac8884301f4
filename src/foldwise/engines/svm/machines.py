"""Exact machines: one for a regression, and one for each pair of classes.

A *path* is the machines for several C, from the least up. They share kernel values, and each starts from the last.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from foldwise.engines.svm import dual
from foldwise.engines.svm.pairwise import Pairwise, PairwiseExpansion
from foldwise.engines.svm.values import bytes_wanted
from foldwise.models.svm.expansion import KernelExpansion
from foldwise.models.svm.similarity import KernelFunction
from foldwise.runtime.threads import map_tasks


class Machine(NamedTuple):
    """A classifier's output for classes (a, b), a < b, is positive for a. Pairs are in `combinations` order."""

    expansion: KernelExpansion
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


def expansion_of(kernel: Any, rows: Any, groups: list[np.ndarray], weights: np.ndarray, *rest: Any) -> KernelExpansion:
    """Over some groups of rows. `weights` has a line for every row, and `rest` is the fields from `outputs` on."""
    chosen, starts = np.concatenate(groups), np.cumsum([0, *map(len, groups)], dtype=np.int64)
    if isinstance(kernel, KernelFunction):
        return KernelExpansion(kernel, rows[chosen].astype(np.float64, copy=False), starts, weights[chosen], *rest)
    return PairwiseExpansion(kernel, kernel.vectors(rows, chosen), starts, weights[chosen], *rest)


def _assemble(
    kernel: Any, rows: Any, groups: list[np.ndarray], weights: np.ndarray, outputs: Any, solutions: Sequence[Any]
) -> Machine:
    is_support: Any = weights.any(axis=1)
    kept, intercepts = [group[is_support[group]] for group in groups], np.array([one.intercept for one in solutions])
    is_single = kernel.name == "rbf" and all(solution.single_suffices for solution in solutions)
    expansion = expansion_of(kernel, rows, kept, weights, outputs, intercepts, is_single)
    return Machine(expansion, np.concatenate(kept), list(solutions))


def regress_path(
    kernel: KernelFunction | Pairwise,
    rows: Any,
    target: np.ndarray,
    costs: np.ndarray,
    epsilon: float,
    limits: dual.Limits,
    threads: int,
) -> list[Machine]:
    """`costs` is (machines, rows): each C times the rows' weights."""
    kept, weights = np.flatnonzero(costs[-1]), np.zeros((*costs.shape, 1))
    problems = [dual.Problem(target[kept], -bounds, bounds, epsilon) for bounds in costs[:, kept]]
    solutions = dual.solve(kernel, rows, kept, problems, limits, threads)
    weights[:, kept, 0] = [solution.multipliers for solution in solutions]
    outputs = np.zeros((1, 1), np.int64)
    return [_assemble(kernel, rows, [kept], own, outputs, [one]) for own, one in zip(weights, solutions, strict=True)]


def class_rows(codes: np.ndarray, costs: np.ndarray, classes: int) -> list[np.ndarray]:
    """Each class's rows that have weight."""
    return [np.flatnonzero((codes == code) & (costs > 0)) for code in range(classes)]


def classify_path(
    kernel: KernelFunction | Pairwise,
    rows: Any,
    codes: np.ndarray,
    costs: np.ndarray,
    classes: int,
    limits: dual.Limits,
    threads: int,
) -> list[Machine]:
    """As `regress_path`. A class with no rows loses to every class that has some."""
    groups, pairs = class_rows(codes, costs[-1], classes), list(combinations(range(classes), 2))
    weights, outputs = np.zeros((*costs.shape, classes - 1)), np.empty((classes, classes - 1), np.int64)
    # Each pair may use the whole cache, so that no thread count changes its sums; pairs run together only if they fit.
    largest = sum(sorted(map(len, groups))[-2:])
    together = min(threads, len(pairs), max(1, limits.cache_bytes // bytes_wanted(kernel, largest, rows.shape[1])))

    def solve_pair(number: int) -> list[dual.Solution]:
        first, second = pairs[number]
        chosen, size = np.concatenate([groups[first], groups[second]]), len(groups[first])
        outputs[first, second - 1] = outputs[second, first] = number
        if size in (0, len(chosen)):
            winner = float(np.sign(2 * size - len(chosen)))
            return [dual.Solution(np.zeros(len(chosen)), winner, 0, True, True, 0.0)] * len(costs)
        signs = np.ones(len(chosen))
        signs[size:] = -1
        problems = [dual.Problem(signs, np.minimum(end, 0), np.maximum(end, 0)) for end in signs * costs[:, chosen]]
        solutions = dual.solve(kernel, rows, chosen, problems, limits, threads // together)
        for own, (multipliers, *_) in zip(weights, solutions, strict=True):
            own[groups[first], second - 1], own[groups[second], first] = multipliers[:size], multipliers[size:]
        return solutions

    by_cost = zip(*map_tasks(solve_pair, range(len(pairs)), together), strict=True)
    return [_assemble(kernel, rows, groups, own, outputs, found) for own, found in zip(weights, by_cost, strict=True)]
