"""Leaf values from fine sums of the gradients, and the update of every row's score.

Each row's leaf is noted first, so that both passes read the large arrays in order.
"""

import numpy as np

from foldwise.engines.trees.boosting.gain import newton_value
from foldwise.engines.trees.boosting.quantization import FINE
from foldwise.engines.trees.boosting.state import BoostingState, DataPartition, Params, Progress, seen_by
from foldwise.engines.trees.quantiles import weighted_quantile
from foldwise.runtime.kernels import kernel
from foldwise.runtime.memory import add, get, put
from foldwise.runtime.vectors import reinterpret


@kernel(inner=True)
def assign_leaves(nodes: np.ndarray, count: int, rows: DataPartition, shard: int) -> None:
    order, ranges, row_leaves = rows.order[shard], rows.ranges[shard], rows.row_leaves
    for leaf in range(count):
        if not nodes[leaf].child:
            for is_out_of_bag in range(2):
                for index in range(ranges[leaf, 2 * is_out_of_bag], ranges[leaf, 2 * is_out_of_bag + 1]):
                    put(row_leaves, get(order, index), 2 * leaf + is_out_of_bag)


@kernel(inner=True)
def sum_leaves(params: Params, progress: Progress, pairs: np.ndarray, rows: DataPartition, shard: int) -> None:
    sums, row_leaves = rows.leaf_sums[shard], rows.row_leaves
    for cell in range(4 * progress.nodes):
        put(sums, cell, 0)
    gradient_scale, hessian_scale = progress.gradient_scale * FINE, progress.hessian_scale * FINE
    for first in range(shard * params.stripe, params.rows, params.shards * params.stripe):
        for row in range(first, min(first + params.stripe, params.rows)):
            pair, first_cell = get(pairs, row), 2 * np.int64(get(row_leaves, row))
            add(sums, first_cell, np.int64(reinterpret(np.uint32(pair), np.float32) * hessian_scale))
            add(
                sums,
                first_cell + 1,
                np.int64(reinterpret(np.uint32(pair >> np.uint64(32)), np.float32) * gradient_scale),
            )


@kernel(inline=True)
def _shrink(params: Params, value: float) -> float:
    return min(max(value * params.learning_rate, -params.max_step), params.max_step)


@kernel(inner=True)
def set_leaf_values(params: Params, progress: Progress, nodes: np.ndarray, leaf_sums: np.ndarray) -> None:
    for leaf in range(progress.nodes):
        node = nodes[leaf]
        hessians = gradients = 0
        for shard in range(params.shards):
            hessians += leaf_sums[shard, leaf, 0]
            gradients += leaf_sums[shard, leaf, 1]
        gradient = gradients / (progress.gradient_scale * FINE) / params.gradient_unit
        hessian = hessians / (progress.hessian_scale * FINE) / params.hessian_unit
        # A leaf with no curvature has no Newton step, so it takes the allowed value nearest to 0.
        gradient, hessian = (gradient, hessian) if hessian + params.l2 > 0 else (0.0, 1.0)
        node.value = _shrink(params, newton_value(gradient, hessian, params.l1, params.l2, node.lower, node.upper))


@kernel
def renew_leaves(state: BoostingState, leaves: np.ndarray, share: float, scratch: np.ndarray) -> None:
    """Set `leaves` to a quantile of their residuals, since the pinball loss has no Newton step."""
    state_seen = seen_by(state, 0)
    params, data, rows = state.params[0], state_seen.data, state_seen.rows
    nodes = state_seen.frontier.nodes[state.progress[0].root :]
    for leaf in leaves:
        node = nodes[leaf]
        residuals, weights = scratch[0, : node.rows], scratch[1, : node.rows]
        # Merging the shards' stripes puts the rows in one order, so sums of weights round alike for any shards.
        cursors = scratch[2]
        for shard in range(params.shards):
            cursors[shard] = rows.ranges[shard, leaf, 0]
        count = stripe = 0
        while count < node.rows:
            shard = stripe % params.shards
            stripe += 1
            order, index, stop = rows.order[shard], np.int64(cursors[shard]), rows.ranges[shard, leaf, 1]
            while index < stop and get(order, index) < stripe * params.stripe:
                row = get(order, index)
                put(residuals, count, get(data.y, row) - get(data.raw, row))
                put(weights, count, get(data.weight, row) if len(data.weight) else 1.0)
                index += 1
                count += 1
            cursors[shard] = index
        value = weighted_quantile(residuals, weights, share)
        node.value = _shrink(params, min(max(value, node.lower), node.upper))


@kernel(inner=True)
def update_scores(params: Params, nodes: np.ndarray, row_leaves: np.ndarray, raw: np.ndarray, shard: int) -> None:
    for first in range(shard * params.stripe, params.rows, params.shards * params.stripe):
        for row in range(first, min(first + params.stripe, params.rows)):
            add(raw, row, get(nodes, np.int64(get(row_leaves, row)) >> 1).value)
