"""The memory that a fit's threads share.

Terms:
- A *task* is one thread's part of the work; `sharing.py` says how it is divided.
- A *shard* is one task's rows: stripes that are dealt in turn, so that sorted tables stay balanced.
- A *part* is one machine's consecutive rows, where several machines hold a table between them; see `parts.py`.
- A *passenger* is a row that is watched or left out of a round's sample. It is partitioned, but never counted.
- A *group* is up to LANES columns of similar bin counts. One word holds a row's bins for a group, and one vector
  holds a bin's sums for it. A *panel* is up to PANEL groups, whose words for a row fill one cache line.
- A *slot* is the space for one node's histogram: for each group, (bins, LANES) packed sums.

Arrays marked * have a first axis, not shown, with one copy for all tasks or a copy for each; see `seen_by`.
"""

from typing import NamedTuple

import numpy as np

from foldwise.models.trees.nodes import SET_BYTES, record
from foldwise.runtime.kernels import kernel

LANES = 8
PANEL = 8
# Rows gathered at a time. Enough to repay loading a group's 16 KB of histogram into the first-level cache.
CHUNK = 2048
# Hot loops read, and prefetch, up to this many entries past the end of their rows.
OVERRUN = 40
# Floating-point sums are taken over these fixed runs of rows and then added in order, whatever the shards.
RUN = 128
# The rounds whose losses are kept until Python reads them.
LOGGED_ROUNDS = 64

PADDING, TRAINING, WATCHED = range(3)
# The phases that have a task for each shard.
GRADIENTS, PLANT, HISTOGRAM, CHOOSE, PARTITION, TALLY, UPDATE = range(7)
# Where Python starts the kernel, and where the kernel stops for Python.
NEW_ROUND, NEW_TREE, NEW_SCORES, IDLE, REFIT, FULL = range(7, 13)


def _in_whole_lines(**fields: object) -> np.dtype:
    """Padded, so that tasks which write to neighbouring records share no pair of cache lines."""
    return record(**fields, padding=("u1", -record(**fields).itemsize % 128))


RULES = record(
    loss="i8", below="f8", above="f8", with_loss="?",
    # Gradients and hessians are multiplied by these, so that float32 holds them whatever the scale of the data.
    gradient_unit="f8", hessian_unit="f8",
    learning_rate="f8", max_step="f8", l1="f8", l2="f8", min_gain="f8", min_hessian="f8", level_smoothing="f8",
    max_leaves="i8", max_depth="i8", min_leaf_rows="i8", max_path_columns="i8", column_share="f8",
    row_share="f8",
    random_thresholds="?", plain="?", restricts_columns="?", leaf_limit_binds="?", seed="u8",
    count_bits="i8", gradient_shift="i8", dither="?",
    rows="i8", stripe="i8", shards="i8", shard_from_rows="i8", max_nodes="i8", batch_size="i8", slots="i8",
    # `meetings` has a bit for each phase that all tasks must finish before any goes on.
    output_step="i8", meetings="i8",
    # Only for a part: its place in the whole table, and a bit for each phase whose sums Python must complete.
    first_row="i8", pauses="i8",
)  # fmt: skip
PROGRESS = _in_whole_lines(
    phase="i8", batch="i8", output="i8", root="i8", key="u8",
    gradient_scale="f8", hessian_scale="f8", sure_hessian="f8",
    round="i8", last_round="i8", work="i8", parity="i8",
    nodes="i8", waiting="i8", free_slots="i8",
)  # fmt: skip
COLUMN = record(group="i8", lane="i8", bins="i8", categorical="?")
# `bins` is even, and `numeric` has a bit for each lane that is no category.
GROUP = record(offset="i8", bins="i8", width="i8", numeric="i8")
# Rows in bins 1 to `bin` go left; for a category, those whose bit in `level_set` is clear.
SPLIT = record(
    gain="f8", total="i8", left="i8", column="i4", bin="i2", missing_right="?", level_set=("u1", SET_BYTES)
)  # fmt: skip
NODE = record(
    split=SPLIT, key="u8", lower="f8", upper="f8", value="f8",
    parent="i4", child="i4", depth="i4", rows="i4", slot="i4", tree="i4",
)  # fmt: skip
# One piece of work in a batch. `built` gets its histogram from rows, and `derived` (or -1) by subtraction.
ENTRY = record(parent="i8", built="i8", derived="i8", sharded="?")


class Table(NamedTuple):
    columns: np.ndarray  # (columns, padded rows) uint8, for partitioning
    words: np.ndarray  # uint64: for each panel, (padded rows, its groups)
    about: np.ndarray  # (columns,) COLUMN
    groups: np.ndarray  # (groups,) GROUP
    lane_columns: np.ndarray  # (groups, LANES) int32; -1 is unused
    lane_signs: np.ndarray  # (groups, LANES) float32: the monotonic constraint
    interactions: np.ndarray  # (sets, columns) bool
    owners: np.ndarray  # (scanners + 1,) int64: task t scans groups owners[t] to owners[t + 1] - 1


class Objective(NamedTuple):
    target: np.ndarray  # (rows,) float64
    weight: np.ndarray  # (rows,) float64, or empty
    roles: np.ndarray  # (padded rows,) uint8: PADDING, TRAINING or WATCHED
    raw: np.ndarray  # * (outputs, padded rows) float64
    pairs: np.ndarray  # * (outputs, padded rows) uint64: the gradient (high) and hessian (low) as float32
    run_sums: np.ndarray  # * (outputs, runs, 3) float64: Σ|gradient|, Σ hessian, the largest hessian
    run_losses: np.ndarray  # * (runs, 2) float64: training and watched


class Rows(NamedTuple):
    order: np.ndarray  # * (shards, capacity) uint32: each shard's rows, by node
    spare: np.ndarray  # * like `order`
    marks: np.ndarray  # * `spare`'s memory, flat: after growth, each row's 2 * leaf + is_passenger
    ranges: np.ndarray  # * (shards, nodes, 4) int64: start and stop in `order` of counted rows, then of passengers
    leaf_sums: np.ndarray  # * (shards, nodes, 4) int64: fine hessian and gradient sums; the last two are waste


class Histograms(NamedTuple):
    slots: np.ndarray  # * (slots, size) int64
    partials: np.ndarray  # (batch size * (shards - 1), size) int64; shard 0 writes into the slot itself


class Frontier(NamedTuple):
    """The tree as it grows."""

    nodes: np.ndarray  # * NODE: finished trees, then from `progress.root` the growing one
    batch: np.ndarray  # * (batch size,) ENTRY
    allowed: np.ndarray  # * (batch size, 2, groups * LANES) uint8: lanes that `built` and `derived` may split on
    queue: np.ndarray  # * a heap of the leaves that wait to be split
    slot_nodes: np.ndarray  # * (slots,) int32: the waiting leaf that holds a slot, or -1
    free_slots: np.ndarray  # * (slots,) int32: a stack
    shuffled: np.ndarray  # * (columns,) int32, scratch


class Scratch(NamedTuple):
    """A row for each task."""

    words: np.ndarray  # uint64 (PANEL + 1, CHUNK + OVERRUN)
    keys: np.ndarray  # int32 (2, BINS, LANES)
    sides: np.ndarray  # uint8 (BINS,)


class State(NamedTuple):
    rules: np.ndarray  # (1,) RULES
    progress: np.ndarray  # (tasks,) PROGRESS
    table: Table
    objective: Objective
    rows: Rows
    histograms: Histograms
    offers: np.ndarray  # * (parity, scanners, batch size, 2) SPLIT: each task's best for `built` and `derived`
    frontier: Frontier
    scratch: Scratch
    losses: np.ndarray  # * (LOGGED_ROUNDS, 2) float64, a ring: the training and the watched sum before each round


@kernel(inline=True)
def seen_by(state: State, task: int) -> State:
    """The state with the copies that one task uses, and its progress first."""
    objective, rows, plans = state.objective, state.rows, state.frontier
    scores, lists, sums = task % len(objective.raw), task % len(rows.order), task % len(state.offers)
    return State(
        state.rules,
        state.progress[task:],
        state.table,
        Objective(
            objective.target,
            objective.weight,
            objective.roles,
            objective.raw[scores],
            objective.pairs[scores],
            objective.run_sums[scores],
            objective.run_losses[scores],
        ),
        Rows(rows.order[lists], rows.spare[lists], rows.marks[lists], rows.ranges[lists], rows.leaf_sums[lists]),
        Histograms(state.histograms.slots[sums], state.histograms.partials),
        state.offers[sums],
        Frontier(
            plans.nodes[task],
            plans.batch[task],
            plans.allowed[task],
            plans.queue[task],
            plans.slot_nodes[task],
            plans.free_slots[task],
            plans.shuffled[task],
        ),
        state.scratch,
        state.losses[task],
    )
