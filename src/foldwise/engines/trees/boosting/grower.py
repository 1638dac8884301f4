"""One boosting round, as a state machine that a team of threads runs inside one kernel.

Each task keeps its own copy of the growing tree and makes the same plans from the same sums. That repeats a little
work, but a cache line takes far longer to pass between cores, and this way only the sums do. All progress is in the
state, so the kernel can return to Python between any two phases and carry on later.
"""

import numpy as np

from foldwise.engines.trees.boosting import frontier, gradients, histogram, leaves, partition, splitting
from foldwise.engines.trees.boosting.state import LOGGED_ROUNDS, BoostingState, Phase, Progress, phase_set, seen_by
from foldwise.models.trees.boosted import PINBALL
from foldwise.runtime import team
from foldwise.runtime.kernels import kernel

# Rows times groups that pass before a return to Python, so that Ctrl-C is seen about every 100 ms.
_WORK_BETWEEN_RETURNS = 20_000_000
_ALL_REDUCES = Phase.ALL_REDUCE_SCALES, Phase.ALL_REDUCE_HISTOGRAMS, Phase.ALL_REDUCE_LEAVES
_PYTHON_PHASES = phase_set(*_ALL_REDUCES, Phase.RENEW_LEAVES, Phase.COLLECT_TREES, Phase.DONE)


@kernel(inline=True)
def _run_phase(state: BoostingState, task: int) -> Phase:
    """Do one task's share of the current phase, and give the phase that follows."""
    params, progress, data = state.params[0], state.progress[0], state.data
    phase, nodes, shard = progress.phase, state.frontier.nodes[progress.root :], task % params.shards

    if phase == Phase.GRADIENTS:
        gradients.compute_share(params, data, task)
        return Phase.ALL_REDUCE_SCALES if params.is_distributed else Phase.RECORD_LOSS
    if phase == Phase.RECORD_LOSS:
        if params.with_loss:
            gradients.sum_losses(data.run_losses, 0, 1, state.losses[progress.iteration % LOGGED_ROUNDS])
        return Phase.START_TREE if progress.iteration < progress.last_iteration else Phase.DONE
    if phase == Phase.START_TREE:
        if params.max_nodes > len(nodes):
            return Phase.COLLECT_TREES
        frontier.start_tree(params, progress, state.frontier, data.run_sums[progress.output], len(data.raw))
        partition.init_root(params, progress, data.roles, state.rows, shard)
        progress.work += params.rows
        return Phase.PLAN_HISTOGRAMS

    if phase == Phase.SUM_LEAVES:
        leaves.assign_leaves(nodes, progress.nodes, state.rows, shard)
        leaves.sum_leaves(params, progress, data.pairs[progress.output], state.rows, shard)
        return Phase.ALL_REDUCE_LEAVES if params.is_distributed else Phase.SET_LEAF_VALUES
    if phase == Phase.SET_LEAF_VALUES:
        leaves.set_leaf_values(params, progress, nodes, state.rows.leaf_sums)
        return Phase.RENEW_LEAVES if params.loss == PINBALL else Phase.UPDATE_SCORES
    if phase == Phase.UPDATE_SCORES:
        leaves.update_scores(params, nodes, state.rows.row_leaves, data.raw[progress.output], shard)
        return Phase.NEXT_TREE
    if phase == Phase.NEXT_TREE:
        progress.root += progress.nodes
        progress.output += params.output_step
        if progress.output < len(data.raw):
            return Phase.START_TREE
        progress.output %= params.output_step
        progress.iteration += 1
        return Phase.GRADIENTS if progress.iteration < progress.last_iteration else Phase.DONE

    return _grow(state, nodes, task, shard)  # from PLAN_HISTOGRAMS to PARTITION


@kernel(inline=True)
def _grow(state: BoostingState, nodes: np.ndarray, task: int, shard: int) -> Phase:
    """The four steps over a batch of nodes, which repeat from the root until no leaf is left to split."""
    params, progress, batch = state.params[0], state.progress[0], state.frontier.batch
    phase = progress.phase

    # 1. A histogram for each shard of the smaller child's rows.
    if phase == Phase.PLAN_HISTOGRAMS:
        if frontier.plan_histograms(params, progress, state.table, state.frontier, state.rows.ranges):
            return Phase.BUILD_HISTOGRAMS
        return Phase.SUM_HISTOGRAMS
    if phase == Phase.BUILD_HISTOGRAMS:
        for index in range(progress.batch):
            if batch[index].sharded:
                histogram.build_shard(state, nodes, index, shard)
        return Phase.SUM_HISTOGRAMS

    # 2. Their sum, and the larger child's by subtraction. One machine leaves it to `_find_splits`, which is faster.
    if phase == Phase.SUM_HISTOGRAMS:
        if not (params.is_distributed and progress.batch):
            return Phase.FIND_SPLITS
        for index in range(progress.batch):
            first, last = _owned_groups(state, task)
            while first < last:
                first = histogram.sum_shards(state, nodes, index, first, last, task)
        return Phase.ALL_REDUCE_HISTOGRAMS

    # 3. The best split: among each task's columns, and then of all. The leaves that gain most are the next batch.
    if phase == Phase.FIND_SPLITS:
        for index in range(progress.batch):
            _find_splits(state, nodes, index, task)
            progress.work += (nodes[batch[index].smaller].rows + 1000) * (len(state.table.groups) + 2)
        return Phase.CHOOSE_SPLITS
    if phase == Phase.CHOOSE_SPLITS:
        frontier.choose_splits(params, progress, state.frontier, state.candidates[progress.parity])
        progress.parity ^= 1  # a task that runs ahead must not overwrite candidates that another has yet to read
        frontier.plan_splits(params, progress, state.table, state.frontier)
        return Phase.PARTITION if progress.batch else Phase.SUM_LEAVES

    # 4. `Phase.PARTITION`, of those leaves' rows.
    for index in range(progress.batch):
        parent = batch[index].parent
        if parent >= 0:
            partition.partition(state.table, state.rows, shard, parent, nodes[parent], state.scratch.sides[task])
    return Phase.PLAN_HISTOGRAMS


@kernel(inline=True)
def _owned_groups(state: BoostingState, task: int) -> tuple[int, int]:
    owners = state.table.owners
    return owners[task % (len(owners) - 1)], owners[task % (len(owners) - 1) + 1]


@kernel(inline=True)
def _find_splits(state: BoostingState, nodes: np.ndarray, index: int, task: int) -> None:
    """Each sibling's best split among a task's groups. A panel is scanned as soon as it is summed, from the cache."""
    params, entry = state.params[0], state.frontier.batch[index]
    candidates = state.candidates[state.progress[0].parity, task % (len(state.table.owners) - 1), index]
    for side in range(2):
        candidates[side].gain, candidates[side].column = -np.inf, 0
    first, last = _owned_groups(state, task)
    while first < last:
        stop = last if params.is_distributed else histogram.sum_shards(state, nodes, index, first, last, task)
        for side in range(1 + (entry.larger >= 0)):
            node, allowed = nodes[entry.larger if side else entry.smaller], state.frontier.allowed[index, side]
            if splitting.may_split(params, node):
                splitting.scan_groups(state, node, allowed, first, stop, task, candidates[side])
        first = stop


@kernel(inline=True)
def _needs_python(progress: Progress) -> bool:
    return _PYTHON_PHASES >> progress.phase & 1 != 0 or progress.work >= _WORK_BETWEEN_RETURNS


@kernel(inline=True)
def _run_to_barrier(state: BoostingState, task: int) -> None:
    progress, is_at_barrier = state.progress[0], False
    while not is_at_barrier and not _needs_python(progress):
        is_at_barrier = state.params[0].barriers >> progress.phase & 1 != 0
        progress.phase = _run_phase(state, task)


@kernel
def run_phases(state: BoostingState, sync: np.ndarray, member: int) -> None:
    """The way in, for each thread. Member 0 leads until Python is needed, and the others help until dismissed."""
    tasks, progress, ticket = len(state.progress), state.progress[member], 0
    while True:
        ticket = team.await_post(sync, ticket) if member else team.post(sync)
        if not ticket:
            return
        for task in range(member, member + 1 if member else tasks):
            if team.claim(sync, task, ticket, member):
                _run_to_barrier(seen_by(state, task), task)
                team.finish(sync, task, ticket)
        if not member and (not team.await_tasks(sync, tasks, ticket) or _needs_python(progress)):
            return
