"""The order of a round's phases, and the kernel in which a team of threads runs them.

All progress is in the shared state, so the leader can return to Python between any two phases and carry on later.
"""

from typing import Any

import numpy as np

from foldwise.engines.trees.boosting import frontier, gradients, histogram, leaves, partition, splitting
from foldwise.engines.trees.boosting.gain import terms_for
from foldwise.engines.trees.boosting.packing import scale_for
from foldwise.engines.trees.boosting.state import (
    CHOOSE,
    GRADIENTS,
    HISTOGRAM,
    IDLE,
    LANES,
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
)
from foldwise.engines.trees.losses import PINBALL
from foldwise.runtime import team
from foldwise.runtime.kernels import kernel
from foldwise.runtime.randomness import derive

# Rows times groups that the leader lets pass before it returns, so that Ctrl-C is seen about every 100 ms.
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
    """Do the leader's work that follows the phase just ended, and give the next."""
    rules, progress = state.rules[0], state.progress[0]
    phase = progress.phase
    if phase == NEW_ROUND:
        return GRADIENTS
    if phase == GRADIENTS:
        progress.training_loss = progress.watched_loss = 0.0
        for run in range(len(state.objective.run_losses) * rules.with_loss):
            progress.training_loss += state.objective.run_losses[run, 0]
            progress.watched_loss += state.objective.run_losses[run, 1]
        return IDLE if rules.with_loss else NEW_TREE
    if phase == NEW_TREE:
        progress.key = derive(derive(rules.seed, progress.round), progress.output)
        _set_scales(rules, progress, state.objective.run_sums[progress.output])
        frontier.start_tree(progress, state.frontier)
        return PLANT
    if phase in (PLANT, PARTITION):
        return HISTOGRAM if frontier.plan_histograms(rules, progress, state.table, state.frontier, state.rows.ranges) else CHOOSE
    if phase == HISTOGRAM:
        return CHOOSE
    if phase == CHOOSE:
        frontier.accept_offers(rules, progress, state.frontier)
        frontier.plan_splits(rules, progress, state.table, state.frontier)
        return PARTITION if progress.batch else TALLY
    if phase == TALLY:
        leaves.set_values(rules, progress, state.frontier.nodes[progress.root :], state.rows.leaf_sums)
        return REFIT if rules.loss == PINBALL else UPDATE
    if phase == NEW_SCORES:
        return UPDATE
    progress.root += progress.nodes
    progress.output = (progress.output + 1) % len(state.objective.raw)
    progress.round += progress.output == 0
    return NEW_TREE if progress.output else IDLE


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
    offer.total = node.split.total
    if node.parent < 0:
        offer.total = 0
        for level in range(table.groups[first].bins):
            offer.total += slot[table.groups[first].offset + level * LANES]
    terms = terms_for(rules, progress, offer.total, node.lower, node.upper)
    smoothing = rules.level_smoothing * rules.hessian_unit * progress.hessian_scale
    for group in range(first, stop):
        sums = slot[table.groups[group].offset :]
        splitting.scan_numbers(rules, terms, table, group, sums, allowed, node, state.scratch.keys[task], offer)
        for lane in range(table.groups[group].width):
            column = table.lane_columns[group, lane]
            if table.about[column].categorical and allowed[group * LANES + lane]:
                bins, keys = table.about[column].bins, state.scratch.keys[task]
                splitting.scan_levels(terms, smoothing, column, sums[lane:], bins, keys, offer)


@kernel(inline=True)
def _choose(state: State, nodes: np.ndarray, index: int, task: int) -> None:
    """Sum and scan this task's groups a panel at a time, while they are in the cache."""
    entry, offers = state.frontier.batch[index], state.frontier.offers[task, index]
    for side in range(2):
        offers[side].gain, offers[side].column = -np.inf, 0
    first, last = state.table.owners[task], state.table.owners[task + 1]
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
    phase, nodes = progress.phase, state.frontier.nodes[progress.root :]
    if phase == GRADIENTS:
        for first in range(task * rules.stripe, rules.rows, rules.shards * rules.stripe):
            gradients.compute_gradients(rules, objective, first, min(first + rules.stripe, rules.rows))
    elif phase == PLANT:
        partition.plant(rules, progress, objective.roles, state.rows, task)
    elif phase == TALLY:
        leaves.mark_rows(nodes, progress.nodes, state.rows, task)
        leaves.tally(rules, progress, objective.pairs[progress.output], state.rows, task)
    elif phase == UPDATE:
        leaves.update_scores(rules, nodes, state.rows.spare, objective.raw[progress.output], task)
    else:
        for index in range(progress.batch):
            entry = state.frontier.batch[index]
            if phase == CHOOSE:
                _choose(state, nodes, index, task)
            elif phase == HISTOGRAM and entry.sharded:
                _build_shard(state, nodes, index, task)
            elif phase == PARTITION and entry.parent >= 0:
                partition.partition(state.table, state.rows, task, entry.parent, nodes[entry.parent], state.scratch.sides[task])


@kernel
def work(state: State, board: np.ndarray, member: int) -> int:
    """Help until dismissed, or as member 0 lead until Python is needed; give the phase reached."""
    rules, progress = state.rules[0], state.progress[0]
    ticket = done = 0
    while True:
        if member:
            ticket = team.await_post(board, ticket)
            if not ticket:
                return IDLE
        else:
            is_full = progress.phase == NEW_TREE and progress.root + rules.max_nodes > len(state.frontier.nodes)
            if is_full or done > _WORK_BETWEEN_RETURNS or progress.phase in (IDLE, REFIT):
                return progress.phase
            progress.phase = _next_phase(state)
            if not GRADIENTS <= progress.phase <= UPDATE:
                continue
            for index in range(progress.batch * (progress.phase == CHOOSE)):
                built = state.frontier.nodes[progress.root + state.frontier.batch[index].built]
                done += (built.rows + 1000) * (len(state.table.groups) + 2)
            ticket = team.post(board)
        for task in range(member, member + 1 if member else rules.shards):
            if team.claim(board, task, ticket):
                _perform(state, task)
                team.finish(board, task, ticket)
        if not member and not team.await_tasks(board, rules.shards, ticket):
            return IDLE
