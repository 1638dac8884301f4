"""Grow a whole small subtree of a Gini forest on bit masks.

Most nodes are tiny, and on lists of rows their time goes to short loops whose ends are mispredicted. Here each unit of
a subtree's weight is a bit, so a row that was drawn three times has three. The keys are copied once, a vector for each
column. A node is then a *set* of bits, a cut is one comparison, and a class's weight is a count of bits.
"""

from typing import Any

import numpy as np

from foldwise.engines.trees.cart.draws import draw_columns, put_back_columns, random_cut
from foldwise.engines.trees.cart.finishing import falls_short
from foldwise.engines.trees.cart.keys import LANES, MISSING, TOP, Keys
from foldwise.engines.trees.cart.state import BITS, Scratch, Tree, start_node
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
# Parts of `scratch.bit_keys`: each bit's row, with room for a vector's overrun; TOP for the visited node's bits and
# MISSING for the others; and each column's keys.
_ROWS, _CEILING, _KEYS = 0, 2 * BITS, 3 * BITS
# Parts of `scratch.bit_sets`: each bit's class; the visited node's classes; and the queue's sets and node numbers.
_MATES, _CLASSES, _SETS, _NUMBERS = range(0, 8 * BITS, 2 * BITS)
# The ranks of a cut that leaves a side empty, and of one that leaves it too small.
_IDLE, _BARRED = -2, -1


@kernel(inline=True)
def _copy_rows(keys: Keys, order: np.ndarray, visit: Any, scratch: Scratch) -> tuple[int, int]:
    """Give the set of all bits, and that of each row's first."""
    bit_keys, bit, firsts = scratch.bit_keys, 0, 0
    for index in range(visit.rows):
        firsts |= 1 << bit
        first, bit = bit, bit + int(get(scratch.weights, index))
        while first < bit:
            store(bit_keys, _ROWS + first, splat(np.int32(get(order, index)), LANES))
            first += LANES
    for first in range(0, bit, LANES):
        eight = load_indices(bit_keys, _ROWS + first, LANES)
        for column in range(len(keys.categorical)):
            store(bit_keys, _KEYS + column * BITS + first, gather(keys.by_row, column, eight, keys.by_row.shape[1]))
    bit = everything = 0
    for segment in range(visit.present):
        first, bit = bit, bit + int(scratch.totals[segment, 0])
        mates = ((2 << (bit - 1)) - 1) ^ everything
        everything |= mates
        while first < bit:
            store(scratch.bit_sets, _MATES + first, splat(mates, LANES))
            first += LANES
    return everything, firsts


@kernel(inline=True)
def _class_of(tree: Tree, bits: int, scratch: Scratch) -> float:
    """That of the lowest bit, read from the class's first row, which is in the cache."""
    mates = get(scratch.bit_sets, _MATES + lowest_bit(bits))
    return get(tree.targets, get(scratch.bit_keys, _ROWS + lowest_bit(mates)))


@kernel(inline=True)
def _summarise(tree: Tree, node: Any, bits: int, scratch: Scratch) -> int:
    """List the classes present, and give the bits of the heaviest."""
    present, heaviest, impurity = 0, 0, 0.0
    while bits:
        own = bits & get(scratch.bit_sets, _MATES + lowest_bit(bits))
        put(scratch.bit_sets, _CLASSES + present, own)
        share = count_bits(own) / node.weight
        heaviest = select(count_bits(own) > count_bits(heaviest), own, heaviest)
        present, bits, impurity = present + 1, bits ^ own, impurity + share * (1 - share)
    node.value, node.impurity = _class_of(tree, heaviest, scratch), impurity
    scratch.visit[0].present = present
    return heaviest


@kernel(inline=True)
def _left_of(column: int, cut: Any, bits: int, scratch: Scratch) -> int:
    return bits & ~reinterpret(mask_bits(load(scratch.bit_keys, _KEYS + column * BITS, BITS) > cut), np.int64)


@kernel(inline=True)
def _squares(left: int, bits: int, present: int, scratch: Scratch) -> int:
    """The gain times the weights of the node and of each side."""
    squares = segment = 0
    # With two classes, their terms are equal.
    while segment < present - (present == 2):
        own = get(scratch.bit_sets, _CLASSES + segment)
        squares += (count_bits(left & own) * count_bits(bits) - count_bits(own) * count_bits(left)) ** 2
        segment += 1
    return squares << (present == 2)


@kernel(inline=True)
def _rank(rules: Any, visit: Any, place: int, cut: Any, bits: int, firsts: int, scratch: Scratch) -> int:
    """Greatest for the best cut. It holds the score, the column's place in the draw, and the cut, inverted."""
    left = _left_of(get(scratch.drawn, place), cut, bits, scratch)
    lefts, rights = count_bits(left), count_bits(bits ^ left)
    score = np.float32(_squares(left, bits, visit.present, scratch)) / np.float32(lefts * rights)
    rank = (np.int64(reinterpret(score, np.int32)) & -BITS | place) << 32 | ~np.int64(cut) & 0xFFFFFFFF
    if rules.min_leaf_rows > 1 or visit.min_weight > 1:
        rows = min(count_bits(left & firsts), count_bits((bits ^ left) & firsts))
        rank = select((rows >= rules.min_leaf_rows) & (min(lefts, rights) >= visit.min_weight), rank, _BARRED)
    return select(lefts * rights > 0, rank, _IDLE)


@kernel(inline=True)
def _choose(
    rules: Any, available: int, key: Any, bits: int, others: int, firsts: int, scratch: Scratch
) -> tuple[int, Any]:
    """The column (-1 if there is none) and cut. As in `choose_split`, drawing goes on until a column varies."""
    visit, bit_keys, best, first, stop = scratch.visit[0], scratch.bit_keys, _IDLE, 0, rules.columns
    # With no limit on leaves, the best cut never lies between rows of one class (Fayyad and Irani, 1992). So it is just
    # above or below one of the `others`, which are not of the heaviest class.
    is_free = (rules.min_leaf_rows == 1) & (visit.min_weight <= 1) & (2 * count_bits(others) < count_bits(bits))
    tried = 0 if rules.random_thresholds else select(is_free, others, bits) & firsts
    while best == _IDLE and first < available:
        draw_columns(key, first, stop, available, scratch)
        for place in range(first, stop * rules.random_thresholds):
            column, ceiling = get(scratch.drawn, place), load(bit_keys, _CEILING, BITS)
            own = load(bit_keys, _KEYS + column * BITS, BITS)
            cut = random_cut(~largest(minimum(own ^ -1, ceiling)), largest(minimum(own, ceiling)), column, key)[0]
            best = max(best, _rank(rules, visit, place, cut, bits, firsts, scratch))
        rest = tried
        while rest:
            for step in range(first << is_free, stop << is_free):
                place, less = step >> is_free, step & is_free
                cut = get(bit_keys, _KEYS + get(scratch.drawn, place) * BITS + lowest_bit(rest)) - less
                best = max(best, _rank(rules, visit, place, cut, bits, firsts, scratch))
            rest &= rest - 1
        first, stop = stop, stop + 1
    column = get(scratch.drawn, best >> 32 & (BITS - 1)) if best >= 0 else -1
    put_back_columns(first, scratch)
    return column, np.int32(~best)


@kernel(inline=True)
def _nearest_row(keys: Any, cut: Any, scratch: Scratch) -> int:
    """A row that has the node's greatest key up to `cut`."""
    nearest = largest(minimum(select(keys > cut, MISSING, keys), load(scratch.bit_keys, _CEILING, BITS)))
    return get(scratch.bit_keys, _ROWS + lowest_bit(mask_bits(keys == nearest)))


@kernel(inline=True)
def _split(
    rules: Any, progress: Any, available: int, node: Any, bits: int, others: int, firsts: int, scratch: Scratch
) -> int:
    """Give the bits that go left, or 0 if the node is a leaf."""
    if node.impurity == 0 or node.stop - node.start < rules.min_split_rows or node.depth >= rules.max_depth:
        return 0
    for first in (0, _HALF):
        inside = load(_SINGLE_BITS, 0, _HALF) & np.int32(bits >> first) != 0
        store(scratch.bit_keys, _CEILING + first, select(inside, np.int32(TOP), MISSING))
    column, cut = _choose(rules, available, node.key, bits, others, firsts, scratch)
    if column < 0:
        return 0
    left, own = _left_of(column, cut, bits, scratch), load(scratch.bit_keys, _KEYS + column * BITS, BITS)
    weights = count_bits(bits) * count_bits(left) * count_bits(bits ^ left)
    node.gain, node.column = _squares(left, bits, scratch.visit[0].present, scratch) / weights, column
    node.low_row, node.high_row = _nearest_row(own, cut, scratch), _nearest_row(own ^ -1, ~(cut + 1), scratch)
    node.middle = node.start + count_bits(left & firsts)
    node.missing_right = 2 * node.middle <= node.start + node.stop
    return 0 if falls_short(node.gain, rules.min_decrease, progress.total_weight) else left


@kernel(inline=True)
def grow_on_masks(rules: Any, progress: Any, keys: Keys, tree: Tree, root: int, scratch: Scratch) -> None:
    """Grow all that is below a summarised node, whose rows' weights are whole numbers that add up to at most BITS."""
    visit, sets = scratch.visit[0], scratch.bit_sets
    everything, firsts = _copy_rows(keys, tree.order[tree.nodes[root].start :], visit, scratch)
    sets[_SETS], sets[_NUMBERS], head, tail = everything, root, 0, 1
    # Breadth first, since the CPU can then start on a node before it has finished the last.
    while head < tail:
        bits, node, head = get(sets, _SETS + head), get(tree.nodes, get(sets, _NUMBERS + head)), head + 1
        others = bits ^ _summarise(tree, node, bits, scratch)
        left = _split(rules, progress, len(keys.categorical), node, bits, others, firsts, scratch)
        if not left:
            bits &= firsts
            for index in range(node.start, node.stop):
                put(tree.order, index, get(scratch.bit_keys, _ROWS + lowest_bit(bits)))
                bits &= bits - 1
            continue
        node.child = progress.nodes
        progress.nodes += 2
        for side in (0, 1):
            child, own = get(tree.nodes, node.child + side), bits ^ left if side else left
            start_node(child, node, side)
            child.weight, child.impurity, child.value = count_bits(own), 0.0, _class_of(tree, own, scratch)
            # A pure leaf's rows are never read, unless a trim makes a leaf of a node above it.
            put(sets, _SETS + tail, own)
            put(sets, _NUMBERS + tail, node.child + side)
            tail += (own & ~get(sets, _MATES + lowest_bit(own)) != 0) | rules.has_trims
