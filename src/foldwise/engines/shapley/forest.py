"""Trees as plain arrays, and what TreeSHAP needs to know of their shape."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, Self

import numpy as np

from foldwise.runtime.kernels import as_input, kernel
from foldwise.runtime.vectors import maximum, minimum

# A split's test. A number goes right if it is above the threshold; the two first kinds differ in where NaN goes.
MISSING_LEFT, MISSING_RIGHT, LEVELS, LEAF = range(4)
LANES = 8
_LEAST_COVER, _MOST_COVER = 1e-300, 1e300


class Forest(NamedTuple):
    """Sound trees: kernels trust every index. Children come after their parent, the right one after the left."""

    roots: np.ndarray  # (trees + 1,) int64
    outputs: np.ndarray  # (trees,) int64: the first output that a tree adds to
    kinds: np.ndarray  # (nodes,) uint8
    columns: np.ndarray  # (nodes,) int32
    children: np.ndarray  # (nodes,) int32: the left child, counted from the root; for a leaf, its row of `values`
    thresholds: np.ndarray  # (nodes,) float64: for LEVELS, a row of `level_sets`; for a leaf, its cover
    values: np.ndarray  # (leaves, width) float64
    level_sets: np.ndarray  # (sets, bytes) uint8: a bit for each whole value that goes right


class Paths(NamedTuple):
    """The int32 arrays have an entry for each node, and count nodes from their root."""

    covers: np.ndarray  # (nodes,) float64: the training weight below a node
    parents: np.ndarray
    depths: np.ndarray
    repeats: np.ndarray  # the node that the last earlier split on this split's column led to, or 0
    successors: np.ndarray  # a ring, in the order in which a depth-first search leaves the nodes
    points: np.ndarray  # (trees,) int64: how many points integrate a tree exactly
    rules: np.ndarray  # (most points + 1, 2, whole vectors) float64: the Gauss-Legendre points and weights on [0, 1]


@dataclass(frozen=True)
class Surveyed:
    forest: Forest
    paths: Paths
    depth: int
    largest: int  # the nodes of one tree
    expected: np.ndarray  # (outputs,): the mean of the trees' sum, by cover

    @classmethod
    def of(cls, forest: Forest, outputs: int) -> Self:
        types = np.int64, np.int64, np.uint8, np.int32, np.int32, np.float64, np.float64, np.uint8
        forest = Forest(*map(as_input, forest, types))
        covers, expected = np.empty(len(forest.kinds)), np.zeros(outputs)
        parents, depths, repeats, successors, firsts, distinct = np.zeros((6, len(covers)), np.int32)
        _survey_upwards(forest, covers, successors, firsts, expected)
        _trace_paths(forest, parents, depths, repeats, distinct)
        # A path through d distinct columns gives a polynomial of degree d - 1, and n points are exact to 2n - 1.
        points = (np.maximum.reduceat(distinct, forest.roots[:-1]).astype(np.int64) + 1) // 2
        rules = _rules(int(points.max(initial=1)))
        paths = Paths(*map(as_input, (covers, parents, depths, repeats, successors, points, rules)))
        return cls(forest, paths, int(depths.max(initial=0)), int(np.diff(forest.roots).max(initial=0)), expected)


@cache
def _rules(most: int) -> np.ndarray:
    rules = np.zeros((most + 1, 2, -(-most // LANES) * LANES))
    for count in range(1, most + 1):
        points, weights = np.polynomial.legendre.leggauss(count)
        rules[count, :, :count] = (points + 1) / 2, weights / 2
    return rules


@kernel
def _survey_upwards(
    forest: Forest, covers: np.ndarray, successors: np.ndarray, firsts: np.ndarray, expected: np.ndarray
) -> None:
    """`firsts` is scratch, for the leftmost leaf below each node."""
    for tree in range(len(forest.outputs)):
        root, stop = forest.roots[tree], forest.roots[tree + 1]
        for node in range(stop - 1, root - 1, -1):
            if forest.kinds[node] == LEAF:
                covers[node] = minimum(maximum(forest.thresholds[node], _LEAST_COVER), _MOST_COVER)
                firsts[node] = node - root
            else:
                left = root + forest.children[node]
                covers[node], firsts[node] = covers[left] + covers[left + 1], firsts[left]
                successors[left], successors[left + 1] = firsts[left + 1], node - root
        successors[root] = firsts[root]
        for node in range(root, stop):
            if forest.kinds[node] == LEAF:
                for output in range(forest.values.shape[1]):
                    value = forest.values[forest.children[node], output]
                    expected[forest.outputs[tree] + output] += covers[node] / covers[root] * value


@kernel
def _trace_paths(
    forest: Forest, parents: np.ndarray, depths: np.ndarray, repeats: np.ndarray, distinct: np.ndarray
) -> None:
    for tree in range(len(forest.outputs)):
        root = forest.roots[tree]
        for node in range(root, forest.roots[tree + 1]):
            if forest.kinds[node] == LEAF:
                continue
            below = node - root
            while below and forest.columns[root + parents[root + below]] != forest.columns[node]:
                below = parents[root + below]
            repeats[node] = below
            for child in range(root + forest.children[node], root + forest.children[node] + 2):
                parents[child], depths[child] = node - root, depths[node] + 1
                distinct[child] = distinct[node] + (repeats[node] == 0)
