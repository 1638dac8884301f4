"""What is random in a tree: its bootstrap sample, and each node's `max_features` columns and random thresholds.

A node's columns are the start of a Fisher-Yates shuffle of `scratch.drawn[0]`. Every draw is keyed by the seed, the
tree and the node, so none depends on the thread or on the order of growth.
"""

from typing import NamedTuple

import numpy as np

from foldwise.annotations import Vector
from foldwise.engines.trees.cart.keys import LANES, flip_negatives
from foldwise.engines.trees.cart.state import CartScratch, GrowingTree
from foldwise.runtime.kernels import kernel
from foldwise.runtime.memory import add, get, put
from foldwise.runtime.randomness import below, derive, scramble
from foldwise.runtime.vectors import convert, lane, maximum, minimum, reinterpret, splat


class RowSampler(NamedTuple):
    """What a tree's rows are drawn from."""

    by_class: np.ndarray  # (rows,) int64: each row's index in the caller's table
    weight: np.ndarray  # (rows,) float64, in the caller's order
    cumulative: np.ndarray  # float64: for a weighted bootstrap, running sums that end at `rows`; else empty
    guide: np.ndarray  # int64: for each whole number, the first row whose running sum is above it


def make_sampler(by_class: np.ndarray, weight: np.ndarray | None, bootstrap: bool) -> RowSampler:
    """A bootstrap draws rows in proportion to their weights, and its trees then weigh rows by their counts."""
    rows = len(by_class)
    cumulative = np.empty(0)
    if bootstrap and weight is not None:
        cumulative = np.cumsum(weight)
        cumulative = cumulative / cumulative[-1] * rows
    guide = np.searchsorted(cumulative, np.arange(len(cumulative)), side="right").astype(np.int64)
    return RowSampler(by_class, np.ones(rows) if weight is None else np.array(weight, np.float64), cumulative, guide)


@kernel
def draw_counts(sampler: RowSampler, seed: np.uint64, tree: int, bootstrap_size: int, counts: np.ndarray) -> None:
    """How often a tree's bootstrap draws each row."""
    rows, key = len(sampler.weight), derive(derive(seed, tree), -1)
    for row in range(rows):
        put(counts, row, 0)
    for draw in range(bootstrap_size):
        row = below(derive(key, draw), rows)
        if len(sampler.cumulative):
            point = row + below(derive(key, bootstrap_size + draw), 2**20) * 2.0**-20
            row = get(sampler.guide, row)
            while get(sampler.cumulative, row) <= point:
                row += 1
        add(counts, row, 1)


@kernel(inner=True)
def sample_rows(params: np.record, number: int, sampler: RowSampler, tree: GrowingTree, scratch: CartScratch) -> int:
    """Set each row's weight in tree `number`, list those that have any, and count them."""
    counts, weights, kept = scratch.buffer, tree.weights, 0
    if params.bootstrap_size:
        draw_counts(sampler, params.seed, number, params.bootstrap_size, counts)
    for row in range(len(weights)):
        original = get(sampler.by_class, row)
        weight = np.float64(get(counts, original)) if params.bootstrap_size else get(sampler.weight, original)
        put(weights, row, weight)
        put(tree.order, kept, row)
        kept += int(weight > 0)
    start = 0
    for stop in tree.class_ends[: params.classes * params.balance]:
        drawn = 0.0
        for weight in weights[start:stop]:
            drawn += weight
        for index in range(start, stop):
            weights[index] *= params.bootstrap_size / (params.classes * max(drawn, 1.0))
        start = stop
    return kept


@kernel(inline=True)
def _swap(columns: np.ndarray, index: int, other: int) -> None:
    column = get(columns, index)
    put(columns, index, get(columns, other))
    put(columns, other, column)


@kernel(inline=True)
def draw_columns(key: np.uint64, first: int, stop: int, available: int, scratch: CartScratch) -> None:
    for index in range(first, stop):
        other = index + below(derive(key, 3 + index), available - index)
        put(scratch.drawn[1], index, other)
        _swap(scratch.drawn, index, other)


@kernel(inline=True)
def put_back_columns(drawn: int, scratch: CartScratch) -> None:
    """Undo the shuffle, so that a node's draw depends on its key alone."""
    for index in range(drawn - 1, -1, -1):
        _swap(scratch.drawn, index, get(scratch.drawn[1], index))


@kernel(inline=True)
def column_bits(columns: Vector, key: np.uint64) -> Vector:
    """31 random bits for each lane's column. They set its random cut, and settle ties."""
    return reinterpret(scramble(reinterpret(columns, np.uint32), derive(key, 2)) >> 1, np.int32)


@kernel(inline=True)
def random_cuts(lowest: Vector, highest: Vector, bits: Vector) -> Vector:
    low, high = reinterpret(flip_negatives(lowest), np.float32), reinterpret(flip_negatives(highest), np.float32)
    position = low + (high - low) * (convert(bits >> 7, np.float32) * 2.0**-24)
    return maximum(minimum(flip_negatives(reinterpret(position, np.int32)), highest - 1), lowest)


@kernel(inline=True)
def random_cut(lowest: int, highest: int, column: int, key: np.uint64) -> tuple[int, int]:
    """One column's cut and bits."""
    bits = column_bits(splat(np.int32(column), LANES), key)
    cuts = random_cuts(splat(np.int32(lowest), LANES), splat(np.int32(highest), LANES), bits)
    return lane(cuts, 0), lane(bits, 0)
