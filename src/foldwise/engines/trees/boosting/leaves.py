"""Leaf values from fine sums of the gradients, and the update of every row's score.

Rows are first marked with their leaf, so that both passes read the large arrays in order.
"""

from typing import Any

import numpy as np

from foldwise.engines.trees.boosting.gain import newton_value
from foldwise.engines.trees.boosting.packing import FINE
from foldwise.engines.trees.boosting.state import Rows, State, seen_by
from foldwise.engines.trees.quantiles import weighted_quantile
from foldwise.runtime.kernels import kernel
from foldwise.runtime.memory import add, get, put
from foldwise.runtime.vectors import reinterpret


@kernel(inner=True)
def mark_rows(nodes: np.ndarray, count: int, rows: Rows, shard: int) -> None:
    order, ranges, marks = rows.order[shard], rows.ranges[shard], rows.marks
    for leaf in range(count):
        if not nodes[leaf].child:
            for is_passenger in range(2):
                for index in range(ranges[leaf, 2 * is_passenger], ranges[leaf, 2 * is_passenger + 1]):
                    put(marks, get(order, index), 2 * leaf + is_passenger)


@kernel(inner=True)
def tally(rules: Any, progress: Any, pairs: np.ndarray, rows: Rows, shard: int) -> None:
    sums, marks = rows.leaf_sums[shard], rows.marks
    for cell in range(4 * progress.nodes):
        put(sums, cell, 0)
    gradient_scale, hessian_scale = progress.gradient_scale * FINE, progress.hessian_scale * FINE
    for first in range(shard * rules.stripe, rules.rows, rules.shards * rules.stripe):
        for row in range(first, min(first + rules.stripe, rules.rows)):
            pair, place = get(pairs, row), 2 * np.int64(get(marks, row))
            add(sums, place, np.int64(reinterpret(np.uint32(pair), np.float32) * hessian_scale))
            add(sums, place + 1, np.int64(reinterpret(np.uint32(pair >> np.uint64(32)), np.float32) * gradient_scale))


@kernel(inline=True)
def _shrink(rules: Any, value: float) -> float:
    return min(max(value * rules.learning_rate, -rules.max_step), rules.max_step)


@kernel(inner=True)
def set_values(rules: Any, progress: Any, nodes: np.ndarray, leaf_sums: np.ndarray) -> None:
    for leaf in range(progress.nodes):
        node = nodes[leaf]
        hessians = gradients = 0
        for shard in range(rules.shards):
            hessians += leaf_sums[shard, leaf, 0]
            gradients += leaf_sums[shard, leaf, 1]
        gradient = gradients / (progress.gradient_scale * FINE) / rules.gradient_unit
        hessian = hessians / (progress.hessian_scale * FINE) / rules.hessian_unit
        # A leaf with no curvature has no Newton step, so it takes the allowed value nearest to 0.
        gradient, hessian = (gradient, hessian) if hessian + rules.l2 > 0 else (0.0, 1.0)
        node.value = _shrink(rules, newton_value(gradient, hessian, rules.l1, rules.l2, node.lower, node.upper))


@kernel
def refit_quantiles(state: State, leaves: np.ndarray, share: float, scratch: np.ndarray) -> None:
    """Set `leaves` to a quantile of their residuals, since the pinball loss has no Newton step."""
    state_seen = seen_by(state, 0)
    rules, objective, rows = state.rules[0], state_seen.objective, state_seen.rows
    nodes = state_seen.frontier.nodes[state.progress[0].root :]
    for leaf in leaves:
        node = nodes[leaf]
        residuals, weights = scratch[0, : node.rows], scratch[1, : node.rows]
        # Merging the shards' stripes puts the rows in one order, so sums of weights round alike for any shards.
        cursors = scratch[2]
        for shard in range(rules.shards):
            cursors[shard] = rows.ranges[shard, leaf, 0]
        count = stripe = 0
        while count < node.rows:
            shard = stripe % rules.shards
            stripe += 1
            order, index, stop = rows.order[shard], np.int64(cursors[shard]), rows.ranges[shard, leaf, 1]
            while index < stop and get(order, index) < stripe * rules.stripe:
                row = get(order, index)
                put(residuals, count, get(objective.target, row) - get(objective.raw, row))
                put(weights, count, get(objective.weight, row) if len(objective.weight) else 1.0)
                index += 1
                count += 1
            cursors[shard] = index
        value = weighted_quantile(residuals, weights, share)
        node.value = _shrink(rules, min(max(value, node.lower), node.upper))


@kernel(inner=True)
def update_scores(rules: Any, nodes: np.ndarray, marks: np.ndarray, raw: np.ndarray, shard: int) -> None:
    for first in range(shard * rules.stripe, rules.rows, rules.shards * rules.stripe):
        for row in range(first, min(first + rules.stripe, rules.rows)):
            add(raw, row, get(nodes, np.int64(get(marks, row)) >> 1).value)
