"""Trees in the form that `sweep.py` applies.

Each row carries a byte that labels the node it has reached: a left child keeps its parent's label, and the right child
of a piece's i-th split takes the label i. A tree with more leaves than labels is cut into *pieces*, each of which has
a run of the leaves, the splits above them, and the value 0 for rows that end elsewhere.
"""

from typing import NamedTuple

import numpy as np

from foldwise.models.trees.nodes import CATEGORY, FLAG_BITS, LEAF, MISSING_RIGHT, Trees, record
from foldwise.models.trees.search import BINS, search_tables
from foldwise.runtime.kernels import kernel

_MAX_SPLITS = 255
# A piece repeats the path to its first leaf, so in deeper trees little of it would be new.
_MAX_REPEATED = 64
# Ranks run from 1 to 255, and 0 or 255 stands for missing, so a column with more thresholds takes several lanes.
_LANE_EDGES = BINS - 2
# Pieces whose leaves are added in one pass over a block's scores.
BUNDLE = 4

LANE = record(column="i8", edges="i8", categorical="?")
SPLIT = record(lane="i4", level_set="i4", rank="i1", label="u1", right_label="u1", missing_right="u1")
PIECE = record(first="i8", stop="i8", leaves="i8", output="i8")


class Plan(NamedTuple):
    lanes: np.ndarray  # LANE: the byte columns
    edges: np.ndarray  # (lanes, BINS): thresholds or levels
    narrow_tables: np.ndarray  # search tables for float32
    wide_tables: np.ndarray  # and for float64
    splits: np.ndarray  # SPLIT: parents before children
    pieces: np.ndarray  # PIECE, by output, and padded with empty ones so that a bundle has one output
    values: np.ndarray  # (width, labels): a piece's leaves, by label, start at its `leaves`
    level_sets: np.ndarray


def make_plan(trees: Trees) -> Plan | None:
    """None if a large tree is too deep to cut into pieces."""
    most = len(trees.outputs) + len(trees.nodes) // (_MAX_SPLITS - _MAX_REPEATED)
    room = (
        len(trees.nodes) + most * (_MAX_REPEATED + 1)
        if np.diff(trees.roots).max() > 2 * _MAX_SPLITS + 1
        else len(trees.nodes)
    )
    pieces, splits, sources = np.zeros(most, PIECE), np.zeros(room, SPLIT), np.zeros(room, np.int64)
    values = np.zeros((trees.values.shape[1], room + 1))
    count = _cut(trees, pieces, splits, sources, values, np.zeros((len(trees.nodes), 3), np.int64))
    if count < 0:
        return None
    pieces, used = pieces[:count], pieces[count - 1]["stop"]
    lanes, edges = _rank_thresholds(trees, trees.nodes.take(sources[:used]), splits[:used])

    outputs, counts = np.unique(pieces["output"], return_counts=True)
    padding = -counts % BUNDLE
    bundled = np.zeros(count + padding.sum(), PIECE)
    bundled["output"] = np.repeat(outputs, counts + padding)
    bundled[np.arange(count) + np.repeat(np.cumsum(padding) - padding, counts)] = pieces[
        np.argsort(pieces["output"], kind="stable")
    ]
    narrow, wide = (search_tables(edges, np.dtype(dtype)) for dtype in (np.float32, np.float64))
    return Plan(
        lanes,
        edges,
        narrow,
        wide,
        splits[:used].copy(),
        bundled,
        values[:, : 1 + used + count].copy(),
        trees.level_sets,
    )


def _rank_thresholds(trees: Trees, nodes: np.ndarray, splits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fill in the splits' tests, and give the lanes and their edges."""
    columns, is_category = nodes["test"] >> FLAG_BITS, nodes["test"] & CATEGORY > 0
    thresholds, threshold_numbers = np.unique(np.where(is_category, 0, nodes["threshold"]), return_inverse=True)
    pairs, pair_numbers = np.unique(columns.astype(np.int64) << 32 | threshold_numbers, return_inverse=True)
    pair_columns = pairs >> 32
    ranks = (np.arange(len(pairs)) - np.searchsorted(pair_columns, pair_columns)) % _LANE_EDGES
    pair_lanes = np.cumsum(ranks == 0) - 1

    lanes = np.zeros((ranks == 0).sum(), LANE)
    lanes["column"], lanes["edges"] = pair_columns[ranks == 0], np.bincount(pair_lanes)
    lanes["categorical"] = categorical = np.isin(lanes["column"], trees.category_columns)
    edges = np.full((len(lanes), BINS), np.inf)
    edges[pair_lanes, ranks] = thresholds[pairs & 0xFFFFFFFF]
    edges[categorical] = trees.levels[np.searchsorted(trees.category_columns, lanes["column"][categorical])]
    lanes["edges"][categorical] = (~np.isnan(edges[categorical])).sum(axis=1)

    splits["lane"], splits["rank"] = pair_lanes[pair_numbers], ranks[pair_numbers] + 1 - 128
    splits["missing_right"] = nodes["test"] & MISSING_RIGHT
    splits["level_set"] = np.where(is_category, nodes["threshold"], -1)
    return lanes, edges


@kernel
def _cut(
    trees: Trees, pieces: np.ndarray, splits: np.ndarray, sources: np.ndarray, values: np.ndarray, path: np.ndarray
) -> int:
    """Walk each tree depth-first, starting a new piece whenever the labels run out. Give the count of pieces, or -1.

    `path` holds, for each split above the walk, its node, which child the walk is under, and its right child's label.
    Entry 0 of `values` belongs to the padding pieces.
    """
    count = used = 0
    for tree in range(len(trees.outputs)):
        root = trees.roots[tree]
        node, depth, label, piece, needs_piece = root, 0, 0, pieces[count], True
        while True:
            is_leaf = trees.nodes[node].test & LEAF
            if needs_piece or (not is_leaf and used - piece.first == _MAX_SPLITS):
                if depth > _MAX_REPEATED:
                    return -1
                piece, label, needs_piece = pieces[count], 0, False
                piece.first, piece.leaves, piece.output = used, 1 + used + count, trees.outputs[tree]
                count += 1
                for above in range(depth):
                    sources[used], splits[used].label, splits[used].right_label = path[above, 0], label, above + 1
                    label, path[above, 2] = above + 1 if path[above, 1] else label, above + 1
                    used += 1
            if not is_leaf:
                sources[used], splits[used].label, splits[used].right_label = node, label, used + 1 - piece.first
                used += 1
                path[depth, 0], path[depth, 1], path[depth, 2] = node, 0, used - piece.first
                node, depth, piece.stop = root + trees.nodes[node].child, depth + 1, used
                continue
            for output in range(len(values)):
                values[output, piece.leaves + label] = trees.values[trees.nodes[node].child, output]
            piece.stop = used
            while depth and path[depth - 1, 1]:
                depth -= 1
            if not depth:
                break
            path[depth - 1, 1] = 1
            node, label = root + trees.nodes[path[depth - 1, 0]].child + 1, path[depth - 1, 2]
    return count
