"""The memory that trees are grown in.

A node's rows are a range of `order`. Rows are numbered in order of class and partitions keep their order, so within
every node each class is one *segment*, and no pass needs to look up labels.
"""

from typing import NamedTuple

import numpy as np

from foldwise.engines.trees import heap
from foldwise.engines.trees.cart.grown import NODE_STATS
from foldwise.engines.trees.cart.keys import LANES
from foldwise.models.trees.nodes import NODE as FITTED_NODE
from foldwise.models.trees.nodes import SET_BYTES, record
from foldwise.models.trees.search import BINS
from foldwise.runtime.kernels import aligned_zeros, kernel
from foldwise.runtime.randomness import derive

# The most cuts that one pass over eight columns scores.
CUTS = 256
RADIX_BITS = 11
PREFETCH_AHEAD = 16
# The most weight, and columns, of a subtree that is grown on masks.
BITS = 64
# A node's criterion: by one centred sum (squared error, and Gini on two classes), or class by class.
CENTRED, GINI, ENTROPY = range(3)

# Just below a gain of 0, which a split may have.
NO_GAIN = -1e-300

# `TreeSettings` as kernels read them, and the faster paths that the table allows.
PARAMS = record(
    classes="i8", entropy="?", random_thresholds="?", exact="?", best_first="?", balance="?", seed="u8",
    max_depth="i8", max_leaf_nodes="i8", min_samples_split="i8", min_samples_leaf="i8", min_weight_fraction_leaf="f8",
    min_impurity_decrease="f8", max_features="i8", bootstrap_size="i8",
    unweighted="?", by_strips="?", by_masks="?", by_pairs="?", has_trims="?",
)  # fmt: skip
PROGRESS = record(
    tree="i8", stop_tree="i8", growing="?", finishes="?", total_weight="f8",
    nodes="i8", visited="i8", expanded="i8", waiting="i8", defer_below="i8", deferred="i8", work="i8",
)  # fmt: skip
# A grown tree is written out once for each *trim*: limits at least as tight as the tree's, and what has been written.
TRIM = record(
    max_depth="i8", max_nodes="i8", min_samples_split="i8", min_impurity_decrease="f8",
    written_trees="i8", written_nodes="i8", written_values="i8", written_sets="i8",
)  # fmt: skip
# `value` is the mean, or the majority class. `low_row` and `high_row` hold the values on either side of the cut.
NODE = record(
    key="u8", weight="f8", impurity="f8", value="f8", gain="f8", start="i4", middle="i4", stop="i4", depth="i4",
    child="i4", column="i4", low_row="i4", high_row="i4", missing_right="?",
)  # fmt: skip
# The node being split, with its number of classes `present`, and its best split so far: keys up to `cut` go left.
SPLIT_INFO = record(
    rows="i8", present="i8", criterion="i8", weight="f8", parent_score="f8", centre="f8", spread="f8",
    weight_scale="f8", value_scale="f8", weight_units="i8", value_units="i8", ordering_class="i8",
    min_weight="f8", min_gain="f8", only_counts="?", in_strips="?",
    gain="f8", priority="i8", column="i8", cut="i8", missing_right="?", best_lane="i8",
)  # fmt: skip
# Rows of one key (and class) in a sorted scan. `value` is their centred sum, or their segment.
ITEM = record(key="i4", rows="i4", weight="f8", value="f8")


class GrowingTree(NamedTuple):
    """One tree as it grows. Tasks that grow its subtrees share this, each within its own ranges."""

    weights: np.ndarray  # (rows,) float64: in this tree
    targets: np.ndarray  # (rows,) float64
    class_ends: np.ndarray  # (classes,) int64: the row after each class's last
    order: np.ndarray  # (rows + PREFETCH_AHEAD,) uint32
    nodes: np.ndarray  # NODE
    level_sets: np.ndarray  # (nodes, SET_BYTES) uint8, if there are categories


class CartScratch(NamedTuple):
    """One task's. Arrays with an entry for each row hold the current node's rows, in order."""

    split: np.ndarray  # (1,) SPLIT_INFO
    weights: np.ndarray  # float64
    values: np.ndarray  # float64: the weight times the distance from the mean
    packed: np.ndarray  # int32 (rows + 1, 2): those two in fixed point; the last is (1, 0), to count rows with
    segments: np.ndarray  # int64 (classes + 1,): where each starts
    class_units: np.ndarray  # int64 (classes,): each segment's weight in fixed point
    totals: np.ndarray  # float64 (classes, 2): each segment's weight, and its weight left of a cut
    drawn: np.ndarray  # int32 (2, columns + LANES): the columns, and the swaps that shuffled them
    block: np.ndarray  # int32 (2, rows + LANES, LANES): a group's keys, and the same with missing ones filled in
    cells: np.ndarray  # uint16 (rows + LANES, LANES): their cells in the histogram
    histogram: np.ndarray  # int64 (CUTS, LANES)
    sums: np.ndarray  # int32 (7, CUTS, LANES): see criterion.py
    levels: np.ndarray  # float64 (4, BINS): see `rank_levels`
    sorted: np.ndarray  # int64 (2, rows or a sparse table's entries)
    digits: np.ndarray  # int64 (2^RADIX_BITS,)
    items: np.ndarray  # ITEM (2 * rows,)
    buffer: np.ndarray  # uint32, twice the rows
    bit_keys: np.ndarray  # int32 (3 + BITS, BITS): see masks.py
    bit_sets: np.ndarray  # int64 (8 * BITS,)
    row_marks: np.ndarray  # int32 (rows + 1,): for a sparse table, one more than the row's index in the node, or 0
    column_marks: np.ndarray  # bool (columns,): and whether the column is drawn
    frontier: np.ndarray  # heap entries; the deferred nodes fill it from the end


class TreeBuffers(NamedTuple):
    """Finished trees, by trim. For classes, the first rows of a trim's `values` are the pure leaves', one a class."""

    roots: np.ndarray
    nodes: np.ndarray
    stats: np.ndarray
    values: np.ndarray
    level_sets: np.ndarray


@kernel(inline=True)
def start_node(node: np.record, parent: np.record, side: int) -> None:
    node.start, node.stop = (parent.middle, parent.stop) if side else (parent.start, parent.middle)
    node.depth, node.key, node.child = parent.depth + 1, derive(parent.key, side), 0


# Most of these arrays are sized for the worst case; the system gives memory only to the pages that get used.


def make_tree(targets: np.ndarray, classes: int, has_categories: bool) -> GrowingTree:
    # Twice the room that a tree needs, since a subtree's nodes are numbered by where its rows start.
    nodes, order = np.empty(4 * len(targets), NODE), np.zeros(len(targets) + PREFETCH_AHEAD, np.uint32)
    class_ends = np.searchsorted(targets, np.arange(classes), side="right").astype(np.int64)
    level_sets = np.empty((len(nodes) * has_categories, SET_BYTES), np.uint8)
    return GrowingTree(np.zeros(len(targets)), targets, class_ends, order, nodes, level_sets)


def make_scratch(rows: int, columns: int, classes: int, entries: int) -> CartScratch:
    scratch = CartScratch(
        split=aligned_zeros(4, SPLIT_INFO),
        weights=np.empty(rows + LANES),
        values=np.empty(rows + LANES),
        packed=np.empty((rows + LANES + 1, 2), np.int32),
        segments=np.empty(classes + 2, np.int64),
        class_units=np.empty(classes, np.int64),
        totals=np.empty((classes + 1, 2)),
        drawn=np.zeros((2, columns + LANES), np.int32),
        block=aligned_zeros((2, rows + LANES, LANES), np.int32),
        cells=np.empty((rows + LANES, LANES), np.uint16),
        histogram=aligned_zeros((CUTS, LANES), np.int64),
        sums=aligned_zeros((7, CUTS, LANES), np.int32),
        levels=np.zeros((4, BINS)),
        sorted=np.empty((2, max(rows, entries)), np.int64),
        digits=np.empty(1 << RADIX_BITS, np.int64),
        items=np.empty(2 * rows, ITEM),
        buffer=np.empty(2 * rows + 3 * LANES, np.uint32),
        bit_keys=aligned_zeros((3 + BITS, BITS), np.int32),
        bit_sets=np.empty(8 * BITS, np.int64),
        row_marks=np.zeros(rows + 1, np.int32),
        column_marks=np.zeros(columns, np.bool_),
        frontier=np.empty(rows + 1, heap.ENTRY),
    )
    scratch.packed[-1] = 1, 0
    scratch.drawn[0, :columns] = np.arange(columns)
    return scratch


def make_output(trims: int, trees: int, leaves: int, classes: int, has_categories: bool) -> TreeBuffers:
    values = np.empty((trims, classes + trees * leaves, max(classes, 1)))
    values[:, :classes, :classes] = np.eye(classes)
    return TreeBuffers(
        np.zeros((trims, trees + 1), np.int64),
        np.empty((trims, 2 * trees * leaves), FITTED_NODE),
        np.empty((trims, 2 * trees * leaves), NODE_STATS),
        values,
        np.empty((trims, trees * leaves * has_categories, SET_BYTES), np.uint8),
    )
