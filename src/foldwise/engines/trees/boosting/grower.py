"""The order of a round's phases, and the kernel in which a team of threads runs them.

Each task keeps its own copy of the growing tree and makes the same plans from the same sums. That repeats a little
work, but a cache line takes far longer to pass between cores, and this way only the sums do. All progress is in the
state, so the leader can return to Python between any two phases and carry on later.
"""

from typing import Any

import numpy as np

from foldwise.engines.trees.boosting import frontier, gradients, histogram, leaves, partition, splitting
from foldwise.engines.trees.boosting.packing import scale_for
from foldwise.engines.trees.boosting.state import (
    CHOOSE,
    FULL,
    GRADIENTS,
    HISTOGRAM,
    IDLE,
    LOGGED_ROUNDS,
    NEW_ROUND,
    NEW_SCORES,
    NEW_TREE,
    PANEL,
    PARTITION,
    PLANT,
    REFIT,
    TALLY,
    UPDATE,
    State,
    seen_by,
)
from foldwise.models.trees.boosted import PINBALL
from foldwise.runtime import team
from foldwise.runtime.kernels import kernel
from foldwise.runtime.randomness import derive

# Rows times groups that pass before a return to Python, so that Ctrl-C is seen about every 100 ms.
_WORK_BETWEEN_RETURNS = 20_000_000


@kernel(inline=True)
def _set_scales(rules: Any, progress: Any, run_sums: np.ndarray) -> None:
    gradient = hessian = largest = 0.0
    for run in range(len(run_sums)):
        gradient += run_sums[run, 0]
        hessian += run_sums[run, 1]
        largest = max(largest, run_sums[run, 2])
    progress.gradient_scale = scale_for(gradient, 63 - rules.gradient_shift)
    progress.hessian_scale = scale_for(hessian, rules.gradient_shift - rules.count_bits)
    progress.sure_hessian = (rules.min_leaf_rows - 1) * np.ceil(largest * progress.hessian_scale * (1 + 1e-6)) + 2


@kernel(inline=True)
def _next_phase(state: State) -> int:
    """Make the plans that follow the phase just ended, and give the next."""
    rules, progress = state.rules[0], state.progress[0]
    phase = progress.phase
    if phase == NEW_ROUND:
        return GRADIENTS
    if phase == GRADIENTS:
        training = watched = 0.0
        for run in range(len(state.objective.run_losses) * rules.with_loss):
            training += state.objective.run_losses[run, 0]
            watched += state.objective.run_losses[run, 1]
        sums = state.losses[progress.round % LOGGED_ROUNDS]
        sums[0], sums[1] = training, watched
        return IDLE if progress.round >= progress.last_round else NEW_TREE
    if phase == NEW_TREE:
        if progress.root + rules.max_nodes > len(state.frontier.nodes):
            return FULL
        progress.key = derive(derive(rules.seed, progress.round), progress.output)
        _set_scales(rules, progress, state.objective.run_sums[progress.output])
        frontier.start_tree(
            rules, progress, state.frontier, progress.round * len(state.objective.raw) + progress.output
        )
        return PLANT
    if phase in (PLANT, PARTITION):
        return (
            HISTOGRAM
            if frontier.plan_histograms(rules, progress, state.table, state.frontier, state.rows.ranges)
            else CHOOSE
        )
    if phase == HISTOGRAM:
        return CHOOSE
    if phase == CHOOSE:
        frontier.accept_offers(rules, progress, state.frontier, state.offers[progress.parity])
        progress.parity ^= 1
        frontier.plan_splits(rules, progress, state.table, state.frontier)
        return PARTITION if progress.batch else TALLY
    if phase == TALLY:
        leaves.set_values(rules, progress, state.frontier.nodes[progress.root :], state.rows.leaf_sums)
        return REFIT if rules.loss == PINBALL else UPDATE
    if phase == NEW_SCORES:
        return UPDATE
    progress.root += progress.nodes
    progress.output += rules.output_step
    if progress.output < len(state.objective.raw):
        return NEW_TREE
    progress.output %= rules.output_step
    progress.round += 1
    return IDLE if progress.round >= progress.last_round else GRADIENTS


@kernel(inline=True)
def _build(state: State, node: int, shard: int, first: int, stop: int, task: int, sums: np.ndarray) -> None:
    progress, ranges = state.progress[0], state.rows.ranges
    rows, count = state.rows.order[shard][ranges[shard, node, 0] :], ranges[shard, node, 1] - ranges[shard, node, 0]
    pairs, scratch = state.objective.pairs[progress.output], state.scratch.words[task]
    histogram.accumulate(state.rules[0], progress, state.table, pairs, rows, count, first, stop, scratch, sums)


@kernel(inline=True)
def _build_shard(state: State, nodes: np.ndarray, index: int, shard: int) -> None:
    built, groups = state.frontier.batch[index].built, len(state.table.groups)
    sums = state.histograms.slots[nodes[built].slot]
    if shard:
        sums = state.histograms.partials[index * (state.rules[0].shards - 1) + shard - 1]
    for first in range(0, groups, PANEL):
        stop = min(first + PANEL, groups)
        start, end = histogram.extent(state.table, first, stop)
        histogram.clear(sums, start, end)
        _build(state, built, shard, first, stop, shard, sums)


@kernel(inline=True)
def _sum_shards(state: State, nodes: np.ndarray, index: int, first: int, stop: int, task: int) -> None:
    """Finish an entry's histograms for some groups. A small node's rows are read here, which saves a phase."""
    entry, shards, slots = state.frontier.batch[index], state.rules[0].shards, state.histograms.slots
    sums = slots[nodes[entry.built].slot]
    start, end = histogram.extent(state.table, first, stop)
    if entry.sharded:
        for other in range(shards - 1):
            histogram.combine(sums, state.histograms.partials[index * (shards - 1) + other], start, end, False)
    else:
        histogram.clear(sums, start, end)
        for shard in range(shards):
            _build(state, entry.built, shard, first, stop, task, sums)
    if entry.derived >= 0:
        histogram.combine(slots[nodes[entry.derived].slot], sums, start, end, True)


@kernel(inline=True)
def _scan_groups(state: State, node: Any, allowed: np.ndarray, first: int, stop: int, task: int, offer: Any) -> None:
    rules, progress, table, slot = state.rules[0], state.progress[0], state.table, state.histograms.slots[node.slot]
    groups, scratch = table.groups, state.scratch.keys[task]
    terms = splitting.open_offer(rules, progress, node, slot[groups[first].offset :], groups[first].bins, offer)
    for group in range(first, stop):
        splitting.scan_group(rules, terms, table, group, node, allowed, slot[groups[group].offset :], scratch, offer)


@kernel(inline=True)
def _choose(state: State, nodes: np.ndarray, index: int, task: int) -> None:
    """Sum and scan this task's groups a panel at a time, while they are in the cache."""
    scanner = task % (len(state.table.owners) - 1)
    entry, offers = state.frontier.batch[index], state.offers[state.progress[0].parity, scanner, index]
    for side in range(2):
        offers[side].gain, offers[side].column = -np.inf, 0
    first, last = state.table.owners[scanner], state.table.owners[scanner + 1]
    while first < last:
        stop = min(first // PANEL * PANEL + PANEL, last)
        _sum_shards(state, nodes, index, first, stop, task)
        for side in range(1 + (entry.derived >= 0)):
            node = nodes[entry.derived if side else entry.built]
            if frontier.may_split(state.rules[0], node):
                _scan_groups(state, node, state.frontier.allowed[index, side], first, stop, task, offers[side])
        first = stop


@kernel(inline=True)
def _perform(state: State, task: int) -> None:
    rules, progress, objective = state.rules[0], state.progress[0], state.objective
    phase, nodes, shard = progress.phase, state.frontier.nodes[progress.root :], task % rules.shards
    if phase == GRADIENTS:
        sharers = max(rules.shards, rules.output_step)
        for first in range(task % sharers * rules.stripe, rules.rows, sharers * rules.stripe):
            gradients.compute_gradients(rules, objective, first, min(first + rules.stripe, rules.rows))
    elif phase == PLANT:
        partition.plant(rules, progress, objective.roles, state.rows, shard)
    elif phase == TALLY:
        leaves.mark_rows(nodes, progress.nodes, state.rows, shard)
        leaves.tally(rules, progress, objective.pairs[progress.output], state.rows, shard)
    elif phase == UPDATE:
        leaves.update_scores(rules, nodes, state.rows.marks, objective.raw[progress.output], shard)
    else:
        for index in range(progress.batch):
            entry = state.frontier.batch[index]
            if phase == CHOOSE:
                _choose(state, nodes, index, task)
            elif phase == HISTOGRAM and entry.sharded:
                _build_shard(state, nodes, index, shard)
            elif phase == PARTITION and entry.parent >= 0:
                partition.partition(
                    state.table, state.rows, shard, entry.parent, nodes[entry.parent], state.scratch.sides[task]
                )


@kernel(inline=True)
def _advance(state: State, task: int) -> None:
    """Run phases until one that the other tasks must also finish, or until Python is needed."""
    rules, progress = state.rules[0], state.progress[0]
    while progress.phase < IDLE and progress.work < _WORK_BETWEEN_RETURNS:
        progress.phase = _next_phase(state)
        for index in range(progress.batch * (progress.phase == CHOOSE)):
            built = state.frontier.nodes[progress.root + state.frontier.batch[index].built]
            progress.work += (built.rows + 1000) * (len(state.table.groups) + 2)
        progress.work += rules.rows * (progress.phase == PLANT)
        if progress.phase <= UPDATE:
            _perform(state, task)
        if rules.pauses >> progress.phase & 1:
            progress.work = _WORK_BETWEEN_RETURNS
        if rules.meetings >> progress.phase & 1:
            break


@kernel
def work(state: State, board: np.ndarray, member: int) -> None:
    """Help until dismissed, or as member 0 lead until Python is needed."""
    tasks, progress, ticket = len(state.progress), state.progress[member], 0
    while True:
        ticket = team.await_post(board, ticket) if member else team.post(board)
        if not ticket:
            return
        for task in range(member, member + 1 if member else tasks):
            if team.claim(board, task, ticket, member):
                _advance(seen_by(state, task), task)
                team.finish(board, task, ticket)
        if not member and (
            not team.await_tasks(board, tasks, ticket)
            or progress.phase >= IDLE
            or progress.work >= _WORK_BETWEEN_RETURNS
        ):
            return
