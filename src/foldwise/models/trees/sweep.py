"""Prediction by sweeping: for trees of up to several hundred leaves.

A block of rows becomes bytes once: each value's rank among the thresholds that the model has for its column. Then
every split is applied to the whole block with byte comparisons.

Each row carries a byte that labels the node it has reached: a left child keeps its parent's label, and the right child
of a piece's i-th split takes the label i. A tree with more leaves than labels is cut into *pieces*, each of which has
a run of the leaves, the splits above them, and the value 0 for rows that end elsewhere.
"""

from typing import NamedTuple

import numpy as np

from foldwise.models.trees.nodes import CATEGORY, FLAG_BITS, LEAF, MISSING_RIGHT, SET_BYTES, Trees, record
from foldwise.models.trees.search import BINS, BLOCK, Matrix, bin_block, clear_unseen, read_block, search_tables
from foldwise.runtime.kernels import aligned_zeros, kernel
from foldwise.runtime.memory import get, put
from foldwise.runtime.threads import map_tasks, spans
from foldwise.runtime.vectors import load, reinterpret, select, splat, store

# Rows whose labels, with the comparisons' results, fit AVX2's sixteen registers.
_PART = 128
# Splits times rows in one task: about half a millisecond.
_TASK_WORK = 1 << 24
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


class SweepPlan(NamedTuple):
    lanes: np.ndarray  # LANE: the byte columns
    edges: np.ndarray  # (lanes, BINS): thresholds or levels
    narrow_tables: np.ndarray  # search tables for float32
    wide_tables: np.ndarray  # and for float64
    splits: np.ndarray  # SPLIT: parents before children
    pieces: np.ndarray  # PIECE, by output, and padded with empty ones so that a bundle has one output
    values: np.ndarray  # (width, labels): a piece's leaves, by label, start at its `leaves`
    level_sets: np.ndarray


class _SweepScratch(NamedTuple):
    values: np.ndarray  # (BLOCK,) in the features' type
    ranks: np.ndarray  # (lanes, 2, BLOCK) uint8: see _rank_block
    has_missing: np.ndarray  # (lanes,) uint8
    labels: np.ndarray  # (BUNDLE, BLOCK) uint8
    sums: np.ndarray  # (outputs, BLOCK) float64


def predict(plan: SweepPlan, start: np.ndarray, matrix: Matrix, scores: np.ndarray, threads: int) -> None:
    tables = plan.narrow_tables if matrix.values.dtype == np.float32 else plan.wide_tables
    spare: list[_SweepScratch] = []

    def sweep(span: tuple[int, int]) -> None:
        try:
            scratch = spare.pop()
        except IndexError:
            scratch = _SweepScratch(
                aligned_zeros(BLOCK, tables.dtype),
                aligned_zeros((len(plan.lanes), 2, BLOCK), np.uint8),
                np.zeros(len(plan.lanes), np.uint8),
                aligned_zeros((BUNDLE, BLOCK), np.uint8),
                np.empty((len(start), BLOCK)),
            )
        _predict_rows(plan, tables, start, matrix, *span, scratch, scores)
        spare.append(scratch)

    row_work = len(plan.splits) + 32 * len(plan.pieces) + 128 * len(plan.lanes)
    blocks = -(-len(scores) // BLOCK)
    task_blocks = max(1, _TASK_WORK // (row_work * BLOCK))
    task_blocks = max(task_blocks, min(blocks // (8 * threads), 32 * task_blocks))
    map_tasks(sweep, spans(len(scores), task_blocks * BLOCK), threads)


@kernel(inline=True)
def _rank_block(
    plan: SweepPlan, tables: np.ndarray, matrix: Matrix, first: int, count: int, scratch: _SweepScratch
) -> None:
    """Fill each lane's two rows of bytes.

    Numbers: ranks with missing as the lowest, then (if any is missing) as the highest, both offset for a signed
    comparison. Categories: the byte of a level set that holds the bin, then the bin's bit in that byte.
    """
    ranks = scratch.ranks
    for index in range(len(plan.lanes)):
        lane, base = get(plan.lanes, index), index * 2 * BLOCK
        read_block(matrix, lane.column, first, count, scratch.values)
        has_missing = bin_block(scratch.values, tables, index, lane.edges, ranks, base)
        put(scratch.has_missing, index, has_missing)
        if lane.categorical:
            clear_unseen(scratch.values, count, plan.edges, index, ranks, base)
        for row in range(base, base + BLOCK, 64):
            found = load(ranks, row, 64)
            if lane.categorical:
                store(ranks, row, found >> 3)
                store(ranks, row + BLOCK, 1 << (found & 7))
            else:
                store(ranks, row, found ^ 128)
                if has_missing:
                    store(ranks, row + BLOCK, select(found == 0, 255, found) ^ 128)


@kernel(inner=True)
def _sweep_piece(
    splits: np.ndarray,
    lanes: np.ndarray,
    level_sets: np.ndarray,
    scratch: _SweepScratch,
    first: int,
    stop: int,
    member: int,
) -> None:
    ranks = scratch.ranks
    for part in range(0, BLOCK, _PART):
        labels = splat(np.uint8(0), _PART)
        for index in range(first, stop):
            split = get(splits, index)
            base = split.lane * 2 * BLOCK + part
            if split.level_set < 0:
                base += BLOCK * (split.missing_right & get(scratch.has_missing, split.lane))
                right = reinterpret(load(ranks, base, _PART), np.int8) > split.rank
                labels = select(right & (labels == split.label), split.right_label, labels)
            else:
                held = splat(np.uint8(0), _PART)
                for byte in range(get(lanes, split.lane).edges // 8 + 1):
                    bits = get(level_sets, split.level_set * SET_BYTES + byte)
                    held = select(load(ranks, base, _PART) == byte, bits, held)
                # Not the branch above's form: LLVM would merge the two, and take a mask across a branch lane by lane.
                right = (held & load(ranks, base + BLOCK, _PART)) != 0
                labels ^= select(
                    right & (labels == split.label), np.uint8(split.right_label ^ split.label), np.uint8(0)
                )
        store(scratch.labels, member * BLOCK + part, labels)


@kernel(inline=True)
def _add_bundle(plan: SweepPlan, bundle: int, count: int, scratch: _SweepScratch) -> None:
    values, labels, sums = plan.values, scratch.labels, scratch.sums
    for output in range(len(values)):
        base, cell = output * values.shape[1], (plan.pieces[bundle].output + output) * BLOCK
        first, second = base + plan.pieces[bundle].leaves, base + plan.pieces[bundle + 1].leaves
        third, fourth = base + plan.pieces[bundle + 2].leaves, base + plan.pieces[bundle + 3].leaves
        for row in range(count):
            score = get(sums, cell + row) + get(values, first + get(labels, row))
            score += get(values, second + get(labels, BLOCK + row))
            score += get(values, third + get(labels, 2 * BLOCK + row))
            put(sums, cell + row, score + get(values, fourth + get(labels, 3 * BLOCK + row)))


@kernel
def _predict_rows(
    plan: SweepPlan,
    tables: np.ndarray,
    start: np.ndarray,
    matrix: Matrix,
    begin: int,
    end: int,
    scratch: _SweepScratch,
    scores: np.ndarray,
) -> None:
    outputs = len(start)
    for first in range(begin, end, BLOCK):
        count = min(BLOCK, end - first)
        _rank_block(plan, tables, matrix, first, count, scratch)
        for output in range(outputs):
            for row in range(count):
                put(scratch.sums, output * BLOCK + row, get(start, output))
        for bundle in range(0, len(plan.pieces), BUNDLE):
            for member in range(BUNDLE):
                piece = plan.pieces[bundle + member]
                _sweep_piece(plan.splits, plan.lanes, plan.level_sets, scratch, piece.first, piece.stop, member)
            _add_bundle(plan, bundle, count, scratch)
        for row in range(count):
            for output in range(outputs):
                put(scores, (first + row) * outputs + output, get(scratch.sums, output * BLOCK + row))


def make_plan(trees: Trees) -> SweepPlan | None:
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
    return SweepPlan(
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
