"""The plans between phases: which leaves to split next, and where their histograms live."""

from typing import Any

import numpy as np

from foldwise.engines.trees import heap
from foldwise.engines.trees.boosting.constraints import allow_columns
from foldwise.engines.trees.boosting.gain import beats, terms_for
from foldwise.engines.trees.boosting.splitting import settle
from foldwise.engines.trees.boosting.state import Frontier, Table
from foldwise.runtime.kernels import kernel
from foldwise.runtime.randomness import derive


@kernel(inline=True)
def _priority(rules: Any, nodes: np.ndarray, node: int) -> float:
    """Best gain first. Where every leaf will be split anyway, newest first, which keeps few histograms alive."""
    return nodes[node].split.gain if rules.leaf_limit_binds else np.float64(node)


@kernel(inline=True)
def _take_slot(rules: Any, progress: Any, nodes: np.ndarray, free: np.ndarray, holders: np.ndarray) -> int:
    """A free slot, or else that of the leaf that will wait longest, whose histogram must then be built again."""
    if progress.free_slots:
        progress.free_slots -= 1
        return free[progress.free_slots]
    victim, lowest = -1, np.inf
    for slot in range(rules.slots):
        if holders[slot] >= 0:
            # Ties go by node, since the parts of a table keep one node in different slots.
            priority = _priority(rules, nodes, holders[slot])
            if victim < 0 or priority < lowest or (priority == lowest and holders[slot] > holders[victim]):
                victim, lowest = slot, priority
    nodes[holders[victim]].slot, holders[victim] = -1, -1
    return victim


@kernel(inline=True)
def _release(progress: Any, free: np.ndarray, node: Any) -> None:
    free[progress.free_slots], node.slot = node.slot, -1
    progress.free_slots += 1


@kernel(inline=True)
def may_split(rules: Any, node: Any) -> bool:
    return node.rows >= 2 * rules.min_leaf_rows and node.depth < rules.max_depth


@kernel(inline=True)
def _start_node(node: Any, parent: int, depth: int, key: Any, lower: float, upper: float) -> None:
    node.parent, node.child, node.depth, node.slot = parent, 0, depth, -1
    node.key, node.lower, node.upper, node.split.gain = key, lower, upper, 0.0


@kernel(inner=True)
def start_tree(rules: Any, progress: Any, frontier: Frontier, tree: int) -> None:
    root = frontier.nodes[progress.root]
    _start_node(root, -1, 0, progress.key, -np.inf, np.inf)
    root.tree = tree
    progress.nodes, progress.waiting, progress.free_slots, progress.batch = 1, 0, rules.slots, 1
    for slot in range(rules.slots):
        frontier.free_slots[slot], frontier.slot_nodes[slot] = rules.slots - 1 - slot, -1
    frontier.batch[0].parent, frontier.batch[0].built = -1, 0


@kernel(inner=True)
def plan_splits(rules: Any, progress: Any, table: Table, frontier: Frontier) -> None:
    """Fill the batch with waiting leaves to split, or to rebuild if they have lost their histogram."""
    nodes = frontier.nodes[progress.root :]
    progress.batch = 0
    while progress.waiting and progress.batch < rules.batch_size and progress.nodes < 2 * rules.max_leaves - 1:
        index = heap.pop(frontier.queue, progress.waiting)
        progress.waiting -= 1
        node, entry = nodes[index], frontier.batch[progress.batch]
        progress.batch += 1
        if node.slot < 0:
            entry.parent, entry.built = -1, index
            continue
        frontier.slot_nodes[node.slot] = -1
        entry.parent, node.child = index, progress.nodes
        progress.nodes += 2
        about = table.about[node.split.column]
        sign = table.lane_signs[about.group, about.lane]
        for side in range(2):
            # Under a monotonic constraint the children's ranges meet midway between their values.
            direction = sign if side else -sign
            lower, upper = node.value if direction > 0 else node.lower, node.value if direction < 0 else node.upper
            child = nodes[node.child + side]
            _start_node(child, np.int64(index), node.depth + 1, derive(node.key, side), lower, upper)
            child.split.total = node.split.total - node.split.left if side else node.split.left


@kernel(inner=True)
def plan_histograms(rules: Any, progress: Any, table: Table, frontier: Frontier, ranges: np.ndarray) -> bool:
    """Keep the entries that need a histogram, give them slots and columns, and say whether any is sharded."""
    nodes, kept, is_sharded = frontier.nodes[progress.root :], 0, False
    for index in range(progress.batch):
        parent, built = frontier.batch[index].parent, frontier.batch[index].built
        built, derived = (built, -1) if parent < 0 else (np.int64(nodes[parent].child), nodes[parent].child + 1)
        for node in range(built, max(built, derived) + 1):
            nodes[node].rows = 0
            for shard in range(rules.shards):
                nodes[node].rows += ranges[shard, node, 1] - ranges[shard, node, 0]
        if derived >= 0 and nodes[derived].rows < nodes[built].rows:
            built, derived = derived, built
        # A part does not yet know how many rows the others have.
        larger = nodes[built if derived < 0 else derived]
        is_needed = larger.depth < rules.max_depth if rules.pauses else may_split(rules, larger)
        if not is_needed or progress.nodes >= 2 * rules.max_leaves - 1:
            if parent >= 0:
                _release(progress, frontier.free_slots, nodes[parent])
            continue
        if parent >= 0:
            nodes[derived].slot = nodes[parent].slot
        nodes[built].slot = _take_slot(rules, progress, nodes, frontier.free_slots, frontier.slot_nodes)
        entry = frontier.batch[kept]
        entry.built, entry.derived, entry.sharded = built, derived, nodes[built].rows >= rules.shard_from_rows
        is_sharded |= entry.sharded
        for side in range((1 + (derived >= 0)) * rules.restricts_columns):
            node, allowed = derived if side else built, frontier.allowed[kept, side]
            allow_columns(rules, table.about, table.interactions, nodes, node, frontier.shuffled, allowed)
        kept += 1
    progress.batch = kept
    return is_sharded


@kernel(inner=True)
def accept_offers(rules: Any, progress: Any, frontier: Frontier, offers: np.ndarray) -> None:
    """Give each node of the batch the best of the tasks' offers, and queue it if that is worth taking."""
    nodes = frontier.nodes[progress.root :]
    for index in range(progress.batch):
        entry = frontier.batch[index]
        for side in range(1 + (entry.derived >= 0)):
            number = entry.derived if side else entry.built
            node, best = nodes[number], offers[0, index, side]
            for task in range(1, len(offers)):
                offer = offers[task, index, side]
                if beats(offer.gain, offer.column, best):
                    best = offer
            if best.gain > -np.inf:
                node.split = best
                # Until it is a leaf for good, a node's value is the midpoint of its children's.
                terms = terms_for(rules, progress, best.total, node.lower, node.upper)
                node.value = min(max(settle(rules, progress, terms, node.split), node.lower), node.upper)
            if node.split.gain > 0:
                frontier.slot_nodes[node.slot] = number
                heap.push(frontier.queue, progress.waiting, _priority(rules, nodes, number), number)
                progress.waiting += 1
            else:
                _release(progress, frontier.free_slots, node)
