"""Prediction by sweeping: for trees of up to several hundred leaves.

A block of rows becomes bytes once: each value's rank among the thresholds that the model has for its column. Then
every split is applied to the whole block with byte comparisons.
"""

from typing import NamedTuple

import numpy as np

from foldwise.models.trees.nodes import SET_BYTES
from foldwise.models.trees.search import BLOCK, Matrix, bin_block, clear_strangers, read_block
from foldwise.models.trees.sweep_plan import BUNDLE, Plan
from foldwise.runtime.kernels import aligned_zeros, kernel
from foldwise.runtime.memory import get, put
from foldwise.runtime.threads import map_tasks, spans
from foldwise.runtime.vectors import load, reinterpret, select, splat, store

# Rows whose labels, with the comparisons' results, fit AVX2's sixteen registers.
_PART = 128
# Splits times rows in one task: about half a millisecond.
_TASK_WORK = 1 << 24


class _Scratch(NamedTuple):
    values: np.ndarray  # (BLOCK,) in the features' type
    ranks: np.ndarray  # (lanes, 2, BLOCK) uint8: see _rank_block
    has_missing: np.ndarray  # (lanes,) uint8
    labels: np.ndarray  # (BUNDLE, BLOCK) uint8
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
def _sweep_piece(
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
        for bundle in range(0, len(plan.pieces), BUNDLE):
            for member in range(BUNDLE):
                piece = plan.pieces[bundle + member]
                _sweep_piece(plan.splits, plan.lanes, plan.level_sets, scratch, piece.first, piece.stop, member)
            _add_bundle(plan, bundle, count, scratch)
        for row in range(count):
            for output in range(outputs):
                put(scores, (first + row) * outputs + output, get(scratch.sums, output * BLOCK + row))
