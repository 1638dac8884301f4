"""Grow a whole small subtree of a Gini forest on bit masks.

Most nodes are tiny, and on lists of rows their time goes to short loops whose ends are mispredicted. Here each unit of
a subtree's weight is a bit, so a row that was drawn three times has three. The keys are copied once, a vector for each
column. A node is then a *set* of bits, a cut is one comparison, and a class's weight is a count of bits.
"""

import numpy as np

from foldwise.annotations import Vector
from foldwise.engines.trees.cart.keys import LANES, MISSING, TOP, Keys
from foldwise.engines.trees.cart.sampling import draw_columns, put_back_columns, random_cut
from foldwise.engines.trees.cart.state import BITS, CartScratch, GrowingTree, start_node
from foldwise.runtime.kernels import kernel
from foldwise.runtime.memory import get, put
from foldwise.runtime.vectors import (
    count_bits,
    gather,
    largest,
    load,
    load_indices,
    lowest_bit,
    mask_bits,
    minimum,
    reinterpret,
    select,
    splat,
    store,
)

_HALF = BITS // 2
_SINGLE_BITS = (np.uint32(1) << np.arange(_HALF, dtype=np.uint32)).view(np.int32)
# Parts of `scratch.bit_keys`: each bit's row, with room for a vector's overrun; TOP for the current node's bits and
# MISSING for the others; and each column's keys.
_ROWS, _CEILING, _KEYS = 0, 2 * BITS, 3 * BITS
# Parts of `scratch.bit_sets`: each bit's class; the current node's classes; and the queue's sets and node numbers.
_CLASS_BITS, _CLASSES, _SETS, _NUMBERS = range(0, 8 * BITS, 2 * BITS)
# The ranks of a cut that leaves a side empty, and of one that leaves it too small.
_NO_SPLIT, _TOO_SMALL = -2, -1


@kernel(inline=True)
def _copy_rows(keys: Keys, order: np.ndarray, split: np.record, scratch: CartScratch) -> tuple[int, int]:
    """Give the set of all bits, and that of each row's first."""
    bit_keys, bit, firsts = scratch.bit_keys, 0, 0
    for index in range(split.rows):
        firsts |= 1 << bit
        first, bit = bit, bit + int(get(scratch.weights, index))
        while first < bit:
            store(bit_keys, _ROWS + first, splat(np.int32(get(order, index)), LANES))
            first += LANES
    for first in range(0, bit, LANES):
        row_ids = load_indices(bit_keys, _ROWS + first, LANES)
        for column in range(len(keys.categorical)):
            store(bit_keys, _KEYS + column * BITS + first, gather(keys.by_row, column, row_ids, keys.by_row.shape[1]))
    bit = everything = 0
    for segment in range(split.present):
        first, bit = bit, bit + int(scratch.totals[segment, 0])
        class_bits = ((2 << (bit - 1)) - 1) ^ everything
        everything |= class_bits
        while first < bit:
            store(scratch.bit_sets, _CLASS_BITS + first, splat(class_bits, LANES))
            first += LANES
    return everything, firsts


@kernel(inline=True)
def _class_of(tree: GrowingTree, bits: int, scratch: CartScratch) -> float:
    """That of the lowest bit, read from the class's first row, which is in the cache."""
    class_bits = get(scratch.bit_sets, _CLASS_BITS + lowest_bit(bits))
    return get(tree.targets, get(scratch.bit_keys, _ROWS + lowest_bit(class_bits)))


@kernel(inline=True)
def _gini(tree: GrowingTree, node: np.record, bits: int, scratch: CartScratch) -> int:
    """List the classes present, and give the bits of the majority."""
    present, majority, impurity = 0, 0, 0.0
    while bits:
        in_class = bits & get(scratch.bit_sets, _CLASS_BITS + lowest_bit(bits))
        put(scratch.bit_sets, _CLASSES + present, in_class)
        share = count_bits(in_class) / node.weight
        majority = select(count_bits(in_class) > count_bits(majority), in_class, majority)
        present, bits, impurity = present + 1, bits ^ in_class, impurity + share * (1 - share)
    node.value, node.impurity = _class_of(tree, majority, scratch), impurity
    scratch.split[0].present = present
    return majority


@kernel(inline=True)
def _left_of(column: int, cut: int, bits: int, scratch: CartScratch) -> int:
    return bits & ~reinterpret(mask_bits(load(scratch.bit_keys, _KEYS + column * BITS, BITS) > cut), np.int64)


@kernel(inline=True)
def _squares(left: int, bits: int, present: int, scratch: CartScratch) -> int:
    """The gain times the weights of the node and of each side."""
    squares = segment = 0
    # With two classes, their terms are equal.
    while segment < present - (present == 2):
        in_class = get(scratch.bit_sets, _CLASSES + segment)
        squares += (count_bits(left & in_class) * count_bits(bits) - count_bits(in_class) * count_bits(left)) ** 2
        segment += 1
    return squares << (present == 2)


@kernel(inline=True)
def _rank(
    params: np.record, split: np.record, index: int, cut: int, bits: int, firsts: int, scratch: CartScratch
) -> int:
    """Greatest for the best cut. It holds the score, the column's index in the draw, and the cut, inverted."""
    left = _left_of(get(scratch.drawn, index), cut, bits, scratch)
    lefts, rights = count_bits(left), count_bits(bits ^ left)
    score = np.float32(_squares(left, bits, split.present, scratch)) / np.float32(lefts * rights)
    rank = (np.int64(reinterpret(score, np.int32)) & -BITS | index) << 32 | ~np.int64(cut) & 0xFFFFFFFF
    if params.min_samples_leaf > 1 or split.min_weight > 1:
        rows = min(count_bits(left & firsts), count_bits((bits ^ left) & firsts))
        rank = select((rows >= params.min_samples_leaf) & (min(lefts, rights) >= split.min_weight), rank, _TOO_SMALL)
    return select(lefts * rights > 0, rank, _NO_SPLIT)


@kernel(inline=True)
def _best_split(
    params: np.record, available: int, key: np.uint64, bits: int, minority: int, firsts: int, scratch: CartScratch
) -> tuple[int, np.int32]:
    """The column (-1 if there is none) and cut. As in `find_best_split`, drawing goes on until a column varies."""
    split, bit_keys, best, first, stop = scratch.split[0], scratch.bit_keys, _NO_SPLIT, 0, params.max_features
    # With no limit on leaves, the best cut never lies between rows of one class (Fayyad and Irani, 1992). So it is just
    # above or below one of the `minority`, which are not of the majority class.
    is_free = (params.min_samples_leaf == 1) & (split.min_weight <= 1) & (2 * count_bits(minority) < count_bits(bits))
    tried = 0 if params.random_thresholds else select(is_free, minority, bits) & firsts
    while best == _NO_SPLIT and first < available:
        draw_columns(key, first, stop, available, scratch)
        for index in range(first, stop * params.random_thresholds):
            column, ceiling = get(scratch.drawn, index), load(bit_keys, _CEILING, BITS)
            keys = load(bit_keys, _KEYS + column * BITS, BITS)
            cut = random_cut(~largest(minimum(keys ^ -1, ceiling)), largest(minimum(keys, ceiling)), column, key)[0]
            best = max(best, _rank(params, split, index, cut, bits, firsts, scratch))
        rest = tried
        while rest:
            for step in range(first << is_free, stop << is_free):
                index, less = step >> is_free, step & is_free
                cut = get(bit_keys, _KEYS + get(scratch.drawn, index) * BITS + lowest_bit(rest)) - less
                best = max(best, _rank(params, split, index, cut, bits, firsts, scratch))
            rest &= rest - 1
        first, stop = stop, stop + 1
    column = get(scratch.drawn, best >> 32 & (BITS - 1)) if best >= 0 else -1
    put_back_columns(first, scratch)
    return column, np.int32(~best)


@kernel(inline=True)
def _nearest_row(keys: Vector, cut: int, scratch: CartScratch) -> int:
    """A row that has the node's greatest key up to `cut`."""
    nearest = largest(minimum(select(keys > cut, MISSING, keys), load(scratch.bit_keys, _CEILING, BITS)))
    return get(scratch.bit_keys, _ROWS + lowest_bit(mask_bits(keys == nearest)))


@kernel(inline=True)
def _split_node(
    params: np.record, available: int, node: np.record, bits: int, minority: int, firsts: int, scratch: CartScratch
) -> int:
    """Give the bits that go left, or 0 if the node is a leaf."""
    if node.impurity == 0 or node.stop - node.start < params.min_samples_split or node.depth >= params.max_depth:
        return 0
    for first in (0, _HALF):
        inside = load(_SINGLE_BITS, 0, _HALF) & np.int32(bits >> first) != 0
        store(scratch.bit_keys, _CEILING + first, select(inside, np.int32(TOP), MISSING))
    column, cut = _best_split(params, available, node.key, bits, minority, firsts, scratch)
    if column < 0:
        return 0
    left, keys = _left_of(column, cut, bits, scratch), load(scratch.bit_keys, _KEYS + column * BITS, BITS)
    weights = count_bits(bits) * count_bits(left) * count_bits(bits ^ left)
    node.gain, node.column = _squares(left, bits, scratch.split[0].present, scratch) / weights, column
    node.low_row, node.high_row = _nearest_row(keys, cut, scratch), _nearest_row(keys ^ -1, ~(cut + 1), scratch)
    node.middle = node.start + count_bits(left & firsts)
    node.missing_right = 2 * node.middle <= node.start + node.stop
    return 0 if node.gain < scratch.split[0].min_gain else left


@kernel(inline=True)
def grow_on_masks(
    params: np.record, progress: np.record, keys: Keys, tree: GrowingTree, root: int, scratch: CartScratch
) -> None:
    """Grow all that is below a node with its impurity computed, whose weights are whole and total at most BITS."""
    split, sets = scratch.split[0], scratch.bit_sets
    everything, firsts = _copy_rows(keys, tree.order[tree.nodes[root].start :], split, scratch)
    sets[_SETS], sets[_NUMBERS], head, tail = everything, root, 0, 1
    # Breadth first, since the CPU can then start on a node before it has finished the last.
    while head < tail:
        bits, node, head = get(sets, _SETS + head), get(tree.nodes, get(sets, _NUMBERS + head)), head + 1
        minority = bits ^ _gini(tree, node, bits, scratch)
        left = _split_node(params, len(keys.categorical), node, bits, minority, firsts, scratch)
        if not left:
            bits &= firsts
            for index in range(node.start, node.stop):
                put(tree.order, index, get(scratch.bit_keys, _ROWS + lowest_bit(bits)))
                bits &= bits - 1
            continue
        node.child = progress.nodes
        progress.nodes += 2
        for side in (0, 1):
            child, subset = get(tree.nodes, node.child + side), bits ^ left if side else left
            start_node(child, node, side)
            child.weight, child.impurity, child.value = count_bits(subset), 0.0, _class_of(tree, subset, scratch)
            # A pure leaf's rows are never read, unless a trim makes a leaf of a node above it.
            put(sets, _SETS + tail, subset)
            put(sets, _NUMBERS + tail, node.child + side)
            tail += (subset & ~get(sets, _CLASS_BITS + lowest_bit(subset)) != 0) | params.has_trims
