"""The growing tree: which leaves to split next, on which columns, and where their histograms live."""

import numpy as np

from foldwise.engines.trees import heap
from foldwise.engines.trees.boosting.gain import beats, terms_for
from foldwise.engines.trees.boosting.quantization import set_scales
from foldwise.engines.trees.boosting.splitting import finalize_split, may_split
from foldwise.engines.trees.boosting.state import LANES, Frontier, GroupedTable, Node, Params, Progress
from foldwise.runtime.kernels import kernel
from foldwise.runtime.randomness import below, derive


@kernel(inline=True)
def _priority(params: Params, nodes: np.ndarray, node: int) -> float:
    """Best gain first. Where every leaf will be split anyway, newest first, which keeps few histograms alive."""
    return nodes[node].split.gain if params.leaf_limit_binds else np.float64(node)


@kernel(inline=True)
def _take_slot(params: Params, progress: Progress, nodes: np.ndarray, free: np.ndarray, holders: np.ndarray) -> int:
    """A free slot, or else that of the leaf that will wait longest, whose histogram must then be built again."""
    if progress.free_slots:
        progress.free_slots -= 1
        return free[progress.free_slots]
    victim, lowest = -1, np.inf
    for slot in range(params.slots):
        if holders[slot] >= 0:
            # Ties go by node, since several machines keep one node in different slots.
            priority = _priority(params, nodes, holders[slot])
            if victim < 0 or priority < lowest or (priority == lowest and holders[slot] > holders[victim]):
                victim, lowest = slot, priority
    nodes[holders[victim]].slot, holders[victim] = -1, -1
    return victim


@kernel(inline=True)
def _release(progress: Progress, free: np.ndarray, node: Node) -> None:
    free[progress.free_slots], node.slot = node.slot, -1
    progress.free_slots += 1


@kernel(inline=True)
def _start_node(node: Node, parent: int, depth: int, key: np.uint64, lower: float, upper: float) -> None:
    node.parent, node.child, node.depth, node.slot = parent, 0, depth, -1
    node.key, node.lower, node.upper, node.split.gain = key, lower, upper, 0.0


@kernel(inner=True)
def start_tree(params: Params, progress: Progress, frontier: Frontier, run_sums: np.ndarray, outputs: int) -> None:
    """Set the tree's random key and its gradients' scales, and make its root the first batch."""
    progress.key = derive(derive(params.seed, progress.iteration), progress.output)
    set_scales(params, progress, run_sums)
    root = frontier.nodes[progress.root]
    _start_node(root, -1, 0, progress.key, -np.inf, np.inf)
    root.tree = progress.iteration * outputs + progress.output
    progress.nodes, progress.waiting, progress.free_slots, progress.batch = 1, 0, params.slots, 1
    for slot in range(params.slots):
        frontier.free_slots[slot], frontier.slot_nodes[slot] = params.slots - 1 - slot, -1
    frontier.batch[0].parent, frontier.batch[0].smaller = -1, 0


@kernel(inner=True)
def plan_splits(params: Params, progress: Progress, table: GroupedTable, frontier: Frontier) -> None:
    """Fill the batch with waiting leaves to split, or to rebuild if they have lost their histogram."""
    nodes = frontier.nodes[progress.root :]
    progress.batch = 0
    while progress.waiting and progress.batch < params.batch_size and progress.nodes < 2 * params.max_leaves - 1:
        index = heap.pop(frontier.queue, progress.waiting)
        progress.waiting -= 1
        node, entry = nodes[index], frontier.batch[progress.batch]
        progress.batch += 1
        if node.slot < 0:
            entry.parent, entry.smaller = -1, index
            continue
        frontier.slot_nodes[node.slot] = -1
        entry.parent, node.child = index, progress.nodes
        progress.nodes += 2
        info = table.column_info[node.split.column]
        sign = table.lane_signs[info.group, info.lane]
        for side in range(2):
            # Under a monotonic constraint the children's ranges meet midway between their values.
            direction = sign if side else -sign
            lower, upper = node.value if direction > 0 else node.lower, node.value if direction < 0 else node.upper
            child = nodes[node.child + side]
            _start_node(child, np.int64(index), node.depth + 1, derive(node.key, side), lower, upper)
            child.split.total = node.split.total - node.split.left if side else node.split.left


@kernel(inner=True)
def plan_histograms(
    params: Params, progress: Progress, table: GroupedTable, frontier: Frontier, ranges: np.ndarray
) -> bool:
    """Keep the entries that need a histogram, give them slots and columns, and say whether any is sharded."""
    nodes, kept, is_sharded = frontier.nodes[progress.root :], 0, False
    for index in range(progress.batch):
        parent, smaller = frontier.batch[index].parent, frontier.batch[index].smaller
        smaller, larger = (smaller, -1) if parent < 0 else (np.int64(nodes[parent].child), nodes[parent].child + 1)
        for node in range(smaller, max(smaller, larger) + 1):
            nodes[node].rows = 0
            for shard in range(params.shards):
                nodes[node].rows += ranges[shard, node, 1] - ranges[shard, node, 0]
        if larger >= 0 and nodes[larger].rows < nodes[smaller].rows:
            smaller, larger = larger, smaller
        # A machine does not yet know how many rows the others have.
        largest = nodes[smaller if larger < 0 else larger]
        is_needed = largest.depth < params.max_depth if params.is_distributed else may_split(params, largest)
        if not is_needed or progress.nodes >= 2 * params.max_leaves - 1:
            if parent >= 0:
                _release(progress, frontier.free_slots, nodes[parent])
            continue
        if parent >= 0:
            nodes[larger].slot = nodes[parent].slot
        nodes[smaller].slot = _take_slot(params, progress, nodes, frontier.free_slots, frontier.slot_nodes)
        entry = frontier.batch[kept]
        entry.smaller, entry.larger, entry.sharded = smaller, larger, nodes[smaller].rows >= params.shard_from_rows
        is_sharded |= entry.sharded
        for side in range((1 + (larger >= 0)) * params.restricts_columns):
            node, allowed = larger if side else smaller, frontier.allowed[kept, side]
            _allow_columns(params, table.column_info, table.interactions, nodes, node, frontier.listed, allowed)
        kept += 1
    progress.batch = kept
    return is_sharded


@kernel(inner=True)
def choose_splits(params: Params, progress: Progress, frontier: Frontier, candidates: np.ndarray) -> None:
    """Give each node of the batch the best of the tasks' candidates, and queue it if that is worth taking."""
    nodes = frontier.nodes[progress.root :]
    for index in range(progress.batch):
        entry = frontier.batch[index]
        for side in range(1 + (entry.larger >= 0)):
            number = entry.larger if side else entry.smaller
            node, best = nodes[number], candidates[0, index, side]
            for task in range(1, len(candidates)):
                candidate = candidates[task, index, side]
                if beats(candidate.gain, candidate.column, best):
                    best = candidate
            if best.gain > -np.inf:
                node.split = best
                # Until it is a leaf for good, a node's value is the midpoint of its children's.
                terms = terms_for(params, progress, best.total, node.lower, node.upper)
                node.value = min(max(finalize_split(params, progress, terms, node.split), node.lower), node.upper)
            if node.split.gain > 0:
                frontier.slot_nodes[node.slot] = number
                heap.push(frontier.queue, progress.waiting, _priority(params, nodes, number), number)
                progress.waiting += 1
            else:
                _release(progress, frontier.free_slots, node)


@kernel(inner=True)
def _allow_columns(
    params: Params,
    info: np.ndarray,
    interactions: np.ndarray,
    nodes: np.ndarray,
    node: int,
    listed: np.ndarray,
    allowed: np.ndarray,
) -> None:
    """Fill `allowed`, a byte for each lane, by interaction constraints and then sampling. `listed` is scratch."""
    for index in range(len(allowed)):
        allowed[index] = 0
    on_path, ancestor = 0, nodes[node].parent
    while ancestor >= 0:
        column = nodes[ancestor].split.column
        lane = info[column].group * LANES + info[column].lane
        if not allowed[lane]:
            allowed[lane], listed[on_path] = 1, column
            on_path += 1
        ancestor = nodes[ancestor].parent
    may_grow = on_path < params.max_path_columns
    for members in range(len(interactions) * may_grow):
        holds_path = True
        for index in range(on_path):
            holds_path &= interactions[members, listed[index]]
        for column in range(len(info) * holds_path):
            allowed[info[column].group * LANES + info[column].lane] |= interactions[members, column]

    count = 0
    for column in range(len(info)):
        listed[count] = info[column].group * LANES + info[column].lane
        count += allowed[listed[count]]
    key = derive(nodes[node].key, 2)
    for remaining in range(count, max(1, int(np.ceil(params.column_share * count))), -1):
        dropped = below(derive(key, remaining), remaining)
        allowed[listed[dropped]] = 0
        listed[dropped] = listed[remaining - 1]
