"""The memory that a fit's threads share, and the phases of a round.

Terms:
- A *task* is one thread's share of the work; `parallelism.py` says how it is divided.
- A *shard* is one task's rows: stripes that are dealt in turn, so that sorted tables stay balanced.
- A row is *out of bag* if it is a validation row, or bagging left it out of the round. It is partitioned, so that its
  score can be updated, but is in no histogram.
- A *group* is up to LANES columns of similar bin counts. One word holds a row's bins for a group, and one vector
  holds a bin's sums for it. A *panel* is up to PANEL groups, whose words for a row fill one cache line.
- A *slot* is the space for one node's histogram: for each group, (bins, LANES) packed sums; see `quantization.py`.

Arrays marked * have a first axis, not shown, with one copy for all tasks or a copy for each; see `seen_by`.
"""

from enum import IntEnum, auto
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

PADDING, TRAINING, VALIDATION = range(3)


class Phase(IntEnum):
    """The parts of a round. `grower.py` says what each does and which follows it; their numbers mean nothing."""

    # Before a tree.
    GRADIENTS = auto()
    RECORD_LOSS = auto()
    START_TREE = auto()
    # For each batch of nodes: histogram, sum, choose, partition.
    PLAN_HISTOGRAMS = auto()
    BUILD_HISTOGRAMS = auto()
    SUM_HISTOGRAMS = auto()
    FIND_SPLITS = auto()
    CHOOSE_SPLITS = auto()
    PARTITION = auto()
    # After a tree.
    SUM_LEAVES = auto()
    SET_LEAF_VALUES = auto()
    UPDATE_SCORES = auto()
    NEXT_TREE = auto()
    # The kernel leaves these to Python; see `driver.py` and `distributed.py`.
    ALL_REDUCE_SCALES = auto()
    ALL_REDUCE_HISTOGRAMS = auto()
    ALL_REDUCE_LEAVES = auto()
    RENEW_LEAVES = auto()
    COLLECT_TREES = auto()
    DONE = auto()


def phase_set(*phases: Phase) -> int:
    """A set that a kernel can test: a bit for each phase."""
    return sum(1 << phase for phase in phases)


def _in_whole_lines(**fields: object) -> np.dtype:
    """Padded, so that tasks which write to neighbouring records share no pair of cache lines."""
    return record(**fields, padding=("u1", -record(**fields).itemsize % 128))


# The hyperparameters and sizes, which are fixed for a fit.
PARAMS = record(
    # `below` and `above` are the slopes of the pinball loss, and `with_loss` is whether the losses are summed.
    loss="i8", below="f8", above="f8", with_loss="?",
    # Gradients and hessians are multiplied by these, so that float32 holds them whatever the scale of the data.
    gradient_unit="f8", hessian_unit="f8",
    learning_rate="f8", max_step="f8", l1="f8", l2="f8", min_gain="f8", min_hessian="f8", level_smoothing="f8",
    max_leaves="i8", max_depth="i8", min_leaf_rows="i8", max_path_columns="i8", column_share="f8",
    row_share="f8",
    random_thresholds="?", unconstrained="?", restricts_columns="?", leaf_limit_binds="?", seed="u8",
    count_bits="i8", gradient_shift="i8", dither="?",
    rows="i8", stripe="i8", shards="i8", shard_from_rows="i8", max_nodes="i8", batch_size="i8", slots="i8",
    # A task grows every `output_step`-th class's tree: that is 1 unless the tasks share the fit by classes.
    # `barriers` is the `phase_set` that all tasks must finish before any goes on.
    output_step="i8", barriers="i8",
    # Where several machines hold the table, `first_row` is the index of this one's first row in it.
    is_distributed="?", first_row="i8",
)  # fmt: skip
# Where one task stands. `root` is the growing tree's first node, `output` its class and `iteration` its round. `work`
# is what was done since the last return to Python. `batch`, `nodes`, `waiting` (leaves) and `free_slots` are counts.
PROGRESS = _in_whole_lines(
    phase="i8", batch="i8", output="i8", root="i8", key="u8",
    gradient_scale="f8", hessian_scale="f8", sufficient_hessian="f8",
    iteration="i8", last_iteration="i8", work="i8", parity="i8",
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
# A split leaf in a batch. The `smaller` child gets its histogram from rows, and the `larger` by subtraction.
# For a root, or a leaf whose histogram must be built again, `parent` and `larger` are -1.
ENTRY = record(parent="i8", smaller="i8", larger="i8", sharded="?")

# One element of the arrays above, as kernels see it.
type Params = np.record
type Progress = np.record
type Split = np.record
type Node = np.record


class GroupedTable(NamedTuple):
    columns: np.ndarray  # (columns, padded rows) uint8, for partitioning
    words: np.ndarray  # uint64: for each panel, (padded rows, its groups)
    column_info: np.ndarray  # (columns,) COLUMN
    groups: np.ndarray  # (groups,) GROUP
    lane_columns: np.ndarray  # (groups, LANES) int32; -1 is unused
    lane_signs: np.ndarray  # (groups, LANES) float32: the monotonic constraint
    interactions: np.ndarray  # (sets, columns) bool
    owners: np.ndarray  # (scanners + 1,) int64: task t scans groups owners[t] to owners[t + 1] - 1


class RowData(NamedTuple):
    y: np.ndarray  # (rows,) float64
    weight: np.ndarray  # (rows,) float64, or empty
    roles: np.ndarray  # (padded rows,) uint8: PADDING, TRAINING or VALIDATION
    raw: np.ndarray  # * (outputs, padded rows) float64
    pairs: np.ndarray  # * (outputs, padded rows) uint64: the gradient (high) and hessian (low) as float32
    run_sums: np.ndarray  # * (outputs, runs, 3) float64: Σ|gradient|, Σ hessian, the largest hessian
    run_losses: np.ndarray  # * (runs, 2) float64: training and validation


class DataPartition(NamedTuple):
    order: np.ndarray  # * (shards, capacity) uint32: each shard's rows, by node
    spare: np.ndarray  # * like `order`
    row_leaves: np.ndarray  # * `spare`'s memory, flat: after growth, each row's 2 * leaf + is_out_of_bag
    ranges: np.ndarray  # * (shards, nodes, 4) int64: start and stop in `order` of in-bag rows, then of out-of-bag ones
    leaf_sums: np.ndarray  # * (shards, nodes, 4) int64: fine hessian and gradient sums; the last two are waste


class Histograms(NamedTuple):
    slots: np.ndarray  # * (slots, size) int64
    partials: np.ndarray  # (batch size * (shards - 1), size) int64; shard 0 writes into the slot itself
    totals: np.ndarray  # * the sums over all machines, which splits are chosen from; on one machine, `slots` itself


class Frontier(NamedTuple):
    """The tree as it grows."""

    nodes: np.ndarray  # * NODE: finished trees, then from `progress.root` the growing one
    batch: np.ndarray  # * (batch size,) ENTRY
    allowed: np.ndarray  # * (batch size, 2, groups * LANES) uint8: lanes that `smaller` and `larger` may split on
    queue: np.ndarray  # * a heap of the leaves that wait to be split
    slot_nodes: np.ndarray  # * (slots,) int32: the waiting leaf that holds a slot, or -1
    free_slots: np.ndarray  # * (slots,) int32: a stack
    listed: np.ndarray  # * (columns,) int32, scratch for sampling columns


class TaskScratch(NamedTuple):
    """A row for each task."""

    words: np.ndarray  # uint64 (PANEL + 1, CHUNK + OVERRUN)
    keys: np.ndarray  # int32 (2, BINS, LANES)
    sides: np.ndarray  # uint8 (BINS,)


class BoostingState(NamedTuple):
    params: np.ndarray  # (1,) PARAMS
    progress: np.ndarray  # (tasks,) PROGRESS
    table: GroupedTable
    data: RowData
    rows: DataPartition
    histograms: Histograms
    candidates: np.ndarray  # * (parity, scanners, batch size, 2) SPLIT: each task's best for `smaller` and `larger`
    frontier: Frontier
    scratch: TaskScratch
    losses: np.ndarray  # * (LOGGED_ROUNDS, 2) float64, a ring: the training and the validation sum before each round


@kernel(inline=True)
def seen_by(state: BoostingState, task: int) -> BoostingState:
    """The state with the copies that one task uses, and its progress first."""
    data, rows, histograms, frontier = state.data, state.rows, state.histograms, state.frontier
    scores, lists, sums = task % len(data.raw), task % len(rows.order), task % len(state.candidates)
    return BoostingState(
        state.params,
        state.progress[task:],
        state.table,
        RowData(
            data.y,
            data.weight,
            data.roles,
            data.raw[scores],
            data.pairs[scores],
            data.run_sums[scores],
            data.run_losses[scores],
        ),
        DataPartition(
            rows.order[lists], rows.spare[lists], rows.row_leaves[lists], rows.ranges[lists], rows.leaf_sums[lists]
        ),
        Histograms(histograms.slots[sums], histograms.partials, histograms.totals[sums]),
        state.candidates[sums],
        Frontier(
            frontier.nodes[task],
            frontier.batch[task],
            frontier.allowed[task],
            frontier.queue[task],
            frontier.slot_nodes[task],
            frontier.free_slots[task],
            frontier.listed[task],
        ),
        state.scratch,
        state.losses[task],
    )
