"""Prediction by sweeping: for trees of up to 256 leaves.

A block of rows becomes bytes once: each value's rank among the thresholds that the model has for its column. Then
every split is applied to the whole block with byte comparisons. Each row carries a label for the node that it has
reached: a left child keeps its parent's label, and the right child of a tree's i-th split takes the label i.
"""

from typing import NamedTuple

import numpy as np

from foldwise.engines.trees.nodes import CATEGORY, FLAG_BITS, LEAF, MISSING_RIGHT, SET_BYTES, Trees
from foldwise.engines.trees.search import BINS, BLOCK, Matrix, bin_block, clear_strangers, read_block, search_tables
from foldwise.runtime.kernels import aligned_zeros, kernel
from foldwise.runtime.memory import get, put
from foldwise.runtime.threads import map_tasks, spans
from foldwise.runtime.vectors import load, reinterpret, select, splat, store

_MAX_NODES = 2 * 256 - 1
# Ranks run from 1 to 255, and 0 or 255 stands for missing, so a column with more thresholds takes several lanes.
_LANE_EDGES = BINS - 2
# Trees whose leaves are added in one pass over a block's scores.
_BUNDLE = 4
# Rows whose labels, with the comparisons' results, fit AVX2's sixteen registers.
_PART = 128
# Splits times rows in one task: about half a millisecond.
_TASK_WORK = 1 << 24

LANE = np.dtype([("column", "i8"), ("edges", "i8"), ("categorical", "?")], align=True)
SPLIT = np.dtype(
    [
        ("lane", "i4"),
        ("level_set", "i4"),
        ("rank", "i1"),
        ("label", "u1"),
        ("right_label", "u1"),
        ("missing_right", "u1"),
    ],
    align=True,
)
TREE = np.dtype([("first", "i8"), ("stop", "i8"), ("leaves", "i8"), ("output", "i8")])


class Plan(NamedTuple):
    lanes: np.ndarray  # LANE: the byte columns
    edges: np.ndarray  # (lanes, BINS): thresholds or levels
    narrow_tables: np.ndarray  # search tables for float32
    wide_tables: np.ndarray  # and for float64
    splits: np.ndarray  # SPLIT, in node order
    trees: np.ndarray  # TREE, by output, and padded with empty trees so that a bundle has one output
    values: np.ndarray  # (width, labels): a tree's leaves, by label, start at its `leaves`
    level_sets: np.ndarray


def make_plan(trees: Trees) -> Plan | None:
    """None if a tree is too large to sweep."""
    if not len(trees.outputs) or np.diff(trees.roots).max() > _MAX_NODES:
        return None
    is_split = trees.nodes["test"] & LEAF == 0
    first_splits = np.concatenate([[0], np.cumsum(is_split)])[trees.roots]
    if np.diff(first_splits).max() > 255:
        return None
    lanes, edges, splits = _rank_thresholds(trees, trees.nodes[is_split])
    # Label 0 is the leaf of the padding trees, and adds nothing.
    first_leaves = 1 + first_splits + np.arange(len(first_splits))
    values = np.zeros((trees.values.shape[1], first_leaves[-1]))
    _label(trees, splits, values, np.zeros(len(trees.nodes), np.uint8))

    order = np.argsort(trees.outputs, kind="stable")
    outputs, counts = np.unique(trees.outputs, return_counts=True)
    padding = -counts % _BUNDLE
    bundled = np.zeros(len(order) + padding.sum(), TREE)
    bundled["output"] = np.repeat(outputs, counts + padding)
    places = np.arange(len(order)) + np.repeat(np.cumsum(padding) - padding, counts)
    for name, column in (("first", first_splits[:-1]), ("stop", first_splits[1:]), ("leaves", first_leaves[:-1])):
        bundled[name][places] = column[order]
    narrow, wide = (search_tables(edges, np.dtype(dtype)) for dtype in (np.float32, np.float64))
    return Plan(lanes, edges, narrow, wide, splits, bundled, values, trees.level_sets)


def _rank_thresholds(trees: Trees, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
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

    splits = np.zeros(len(nodes), SPLIT)
    splits["lane"], splits["rank"] = pair_lanes[pair_numbers], ranks[pair_numbers] + 1 - 128
    splits["missing_right"] = nodes["test"] & MISSING_RIGHT
    splits["level_set"] = np.where(is_category, nodes["threshold"], -1)
    return lanes, edges, splits


@kernel
def _label(trees: Trees, splits: np.ndarray, values: np.ndarray, labels: np.ndarray) -> None:
    done = 0
    for tree in range(len(trees.outputs)):
        root, first = trees.roots[tree], done
        for index in range(root, trees.roots[tree + 1]):
            node = trees.nodes[index]
            if node.test & LEAF:
                for output in range(len(values)):
                    values[output, 1 + first + tree + labels[index]] = trees.values[node.child, output]
            else:
                splits[done].label = labels[root + node.child] = labels[index]
                splits[done].right_label = labels[root + node.child + 1] = done + 1 - first
                done += 1


class _Scratch(NamedTuple):
    values: np.ndarray  # (BLOCK,) in the features' type
    ranks: np.ndarray  # (lanes, 2, BLOCK) uint8: see _rank_block
    has_missing: np.ndarray  # (lanes,) uint8
    labels: np.ndarray  # (_BUNDLE, BLOCK) uint8
    sums: np.ndarray  # (outputs, BLOCK) float64


def predict(plan: Plan, start: np.ndarray, matrix: Matrix, scores: np.ndarray, threads: int) -> None:
    tables = plan.narrow_tables if matrix.values.dtype == np.float32 else plan.wide_tables
    spare: list[_Scratch] = []

    def sweep(span: tuple[int, int]) -> None:
        try:
            scratch = spare.pop()
        except IndexError:
            scratch = _Scratch(
                aligned_zeros(BLOCK, tables.dtype),
                aligned_zeros((len(plan.lanes), 2, BLOCK), np.uint8),
                np.zeros(len(plan.lanes), np.uint8),
                aligned_zeros((_BUNDLE, BLOCK), np.uint8),
                np.empty((len(start), BLOCK)),
            )
        _predict_rows(plan, tables, start, matrix, *span, scratch, scores)
        spare.append(scratch)

    row_work = len(plan.splits) + 32 * len(plan.trees) + 128 * len(plan.lanes)
    blocks = -(-len(scores) // BLOCK)
    task_blocks = max(1, _TASK_WORK // (row_work * BLOCK))
    task_blocks = max(task_blocks, min(blocks // (8 * threads), 32 * task_blocks))
    map_tasks(sweep, spans(len(scores), task_blocks * BLOCK), threads)


@kernel(inline=True)
def _rank_block(plan: Plan, tables: np.ndarray, matrix: Matrix, first: int, count: int, scratch: _Scratch) -> None:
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
            clear_strangers(scratch.values, count, plan.edges, index, ranks, base)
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
def _sweep_tree(
    splits: np.ndarray, lanes: np.ndarray, level_sets: np.ndarray, scratch: _Scratch, first: int, stop: int, member: int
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
def _add_bundle(plan: Plan, bundle: int, count: int, scratch: _Scratch) -> None:
    values, labels, sums = plan.values, scratch.labels, scratch.sums
    for output in range(len(values)):
        base, cell = output * values.shape[1], (plan.trees[bundle].output + output) * BLOCK
        first, second = base + plan.trees[bundle].leaves, base + plan.trees[bundle + 1].leaves
        third, fourth = base + plan.trees[bundle + 2].leaves, base + plan.trees[bundle + 3].leaves
        for row in range(count):
            score = get(sums, cell + row) + get(values, first + get(labels, row))
            score += get(values, second + get(labels, BLOCK + row))
            score += get(values, third + get(labels, 2 * BLOCK + row))
            put(sums, cell + row, score + get(values, fourth + get(labels, 3 * BLOCK + row)))


@kernel
def _predict_rows(
    plan: Plan,
    tables: np.ndarray,
    start: np.ndarray,
    matrix: Matrix,
    begin: int,
    end: int,
    scratch: _Scratch,
    scores: np.ndarray,
) -> None:
    outputs = len(start)
    for first in range(begin, end, BLOCK):
        count = min(BLOCK, end - first)
        _rank_block(plan, tables, matrix, first, count, scratch)
        for output in range(outputs):
            for row in range(count):
                put(scratch.sums, output * BLOCK + row, get(start, output))
        for bundle in range(0, len(plan.trees), _BUNDLE):
            for member in range(_BUNDLE):
                tree = plan.trees[bundle + member]
                _sweep_tree(plan.splits, plan.lanes, plan.level_sets, scratch, tree.first, tree.stop, member)
            _add_bundle(plan, bundle, count, scratch)
        for row in range(count):
            for output in range(outputs):
                put(scores, (first + row) * outputs + output, get(scratch.sums, output * BLOCK + row))
