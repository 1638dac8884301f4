"""Trees as plain arrays, and what TreeSHAP needs to know of their shape."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, Self

import numpy as np

from foldwise.runtime.kernels import as_input, kernel
from foldwise.runtime.memory import get
from foldwise.runtime.vectors import maximum, minimum

# A split's test. A number goes right if it is above the threshold; the two first kinds differ in where NaN goes.
MISSING_LEFT, MISSING_RIGHT, LEVELS, LEAF = range(4)
LANES = 8
_LEAST_COVER, _MOST_COVER = 1e-300, 1e300


class FlatForest(NamedTuple):
    """Sound trees: kernels trust every index. Children come after their parent, the right one after the left."""

    roots: np.ndarray  # (trees + 1,) int64
    outputs: np.ndarray  # (trees,) int64: the first output that a tree adds to
    kinds: np.ndarray  # (nodes,) uint8
    columns: np.ndarray  # (nodes,) int32
    children: np.ndarray  # (nodes,) int32: the left child, counted from the root; for a leaf, its row of `values`
    thresholds: np.ndarray  # (nodes,) float64: for LEVELS, a row of `level_sets`; for a leaf, its cover
    values: np.ndarray  # (leaves, width) float64
    level_sets: np.ndarray  # (sets, bytes) uint8: a bit for each whole value that goes right


class TreePaths(NamedTuple):
    """The int32 arrays have an entry for each node, and count nodes from their root."""

    covers: np.ndarray  # (nodes,) float64: the training weight below a node
    parents: np.ndarray
    depths: np.ndarray
    repeats: np.ndarray  # the node that the last earlier split on this split's column led to, or 0
    successors: np.ndarray  # a ring, in the order in which a depth-first search leaves the nodes
    points: np.ndarray  # (trees,) int64: how many points integrate a tree exactly
    quadrature: (
        np.ndarray
    )  # (most points + 1, 2, whole vectors) float64: the Gauss-Legendre points and weights on [0, 1]


@dataclass(frozen=True)
class PreparedForest:
    forest: FlatForest
    paths: TreePaths
    depth: int
    max_nodes: int  # the nodes of one tree
    expected: np.ndarray  # (outputs,): the mean of the trees' sum, by cover

    @classmethod
    def of(cls, forest: FlatForest, outputs: int) -> Self:
        types = np.int64, np.int64, np.uint8, np.int32, np.int32, np.float64, np.float64, np.uint8
        forest = FlatForest(*map(as_input, forest, types))
        nodes, expected = len(forest.kinds), np.zeros(outputs)
        parents, depths, repeats, successors, firsts, distinct = np.zeros((6, nodes), np.int32)
        paths = TreePaths(
            np.empty(nodes), parents, depths, repeats, successors, np.empty_like(forest.outputs), _gauss_legendre(1)
        )
        depth, max_nodes, points = _trace_paths(forest, paths, firsts, distinct, expected)
        return cls(forest, paths._replace(quadrature=_gauss_legendre(points)), depth, max_nodes, expected)


@cache
def _gauss_legendre(most: int) -> np.ndarray:
    quadrature = np.zeros((most + 1, 2, -(-most // LANES) * LANES))
    for count in range(1, most + 1):
        points, weights = np.polynomial.legendre.leggauss(count)
        quadrature[count, :, :count] = (points + 1) / 2, weights / 2
    return quadrature


@kernel(inline=True)
def _trace_upwards(forest: FlatForest, paths: TreePaths, root: int, stop: int, firsts: np.ndarray) -> None:
    """`firsts` is scratch, for the leftmost leaf below each node."""
    covers, successors = paths.covers, paths.successors
    for node in range(stop - 1, root - 1, -1):
        if forest.kinds[node] == LEAF:
            covers[node] = minimum(maximum(forest.thresholds[node], _LEAST_COVER), _MOST_COVER)
            firsts[node] = node - root
        else:
            left = root + forest.children[node]
            covers[node], firsts[node] = covers[left] + covers[left + 1], firsts[left]
            successors[left], successors[left + 1] = firsts[left + 1], node - root
    successors[root] = firsts[root]


@kernel(inline=True)
def _trace_split(forest: FlatForest, paths: TreePaths, root: int, split: int, distinct: np.ndarray) -> None:
    below, column = split - root, forest.columns[split]
    while below and get(forest.columns, root + get(paths.parents, root + below)) != column:
        below = get(paths.parents, root + below)
    paths.repeats[split] = below
    for side in range(2):
        child = root + forest.children[split] + side
        paths.parents[child], paths.depths[child] = split - root, paths.depths[split] + 1
        distinct[child] = distinct[split] + (below == 0)


@kernel
def _trace_paths(
    forest: FlatForest, paths: TreePaths, firsts: np.ndarray, distinct: np.ndarray, expected: np.ndarray
) -> tuple[int, int, int]:
    """Fill `paths` and `expected`. Give the greatest depth, the most nodes in a tree, and the most points."""
    depth, max_nodes, most_points = 0, 0, 1
    for tree in range(len(forest.outputs)):
        root, stop, columns = forest.roots[tree], forest.roots[tree + 1], 0
        _trace_upwards(forest, paths, root, stop, firsts)
        for node in range(root, stop):
            if forest.kinds[node] != LEAF:
                _trace_split(forest, paths, root, node, distinct)
                continue
            depth, columns = max(depth, paths.depths[node]), max(columns, distinct[node])
            for output in range(forest.values.shape[1]):
                value = forest.values[forest.children[node], output]
                expected[forest.outputs[tree] + output] += paths.covers[node] / paths.covers[root] * value
        # A path through d distinct columns gives a polynomial of degree d - 1, and n points are exact to 2n - 1.
        paths.points[tree] = (columns + 1) // 2
        max_nodes, most_points = max(max_nodes, stop - root), max(most_points, paths.points[tree])
    return depth, max_nodes, most_points
