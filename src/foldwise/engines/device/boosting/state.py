"""What a fit keeps on the device. `engines.trees.boosting.state` defines the terms and most of the types."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from foldwise.engines.device.launching import THREADS
from foldwise.engines.device.memory import Zeros, place
from foldwise.engines.trees import heap
from foldwise.engines.trees.binning import BinnedTable
from foldwise.engines.trees.boosting import BoostingSettings
from foldwise.engines.trees.boosting import state as layout
from foldwise.engines.trees.boosting.arrangement import arrange
from foldwise.engines.trees.boosting.rules import make_rules
from foldwise.engines.trees.boosting.sharing import BY_ROWS, Sharing
from foldwise.engines.trees.boosting.state import LANES, RUN
from foldwise.engines.trees.boosting.workspace import row_roles
from foldwise.models.trees.boosted import BoostingLoss
from foldwise.models.trees.nodes import record

# The nodes that one cycle of launches can split: a whole level, down to this many.
MAX_BATCH = 1024
HISTOGRAM_BYTES = 1 << 30
# A node's counted rows or its passengers, which are in `order[side]` from `start`.
JOB = record(node="i8", is_passenger="i8", side="i8", start="i8")


class Jobs(NamedTuple):
    """The rows that the next kernel works on. Blocks take equal shares of them, whatever the nodes' sizes."""

    count: Any  # (1,) int64
    parts: Any  # JOB
    ends: Any  # int64: 0, then the running total of their rows


class Rows(NamedTuple):
    order: Any  # (2, rows) int32: a node's rows are in the half that its depth's parity names
    ranges: Any  # (1, nodes, 4) int64, as on the CPU
    packed: Any  # (padded rows,) int64: each row's packed sums for this tree
    leaf_sums: Any  # (1, nodes, 2) int64


class State(NamedTuple):
    rules: Any
    progress: Any
    table: layout.Table  # its `words` are (padded rows, groups) int64
    objective: layout.Objective
    rows: Rows
    jobs: Jobs
    frontier: layout.Frontier
    slots: Any
    offers: Any  # (groups, batch size, 2) SPLIT
    losses: Any  # (THREADS, 2) float64: parts of the training and the watched loss


def allocate(
    table: BinnedTable,
    target: np.ndarray,
    weight: np.ndarray | None,
    loss: BoostingLoss,
    settings: BoostingSettings,
    with_loss: bool,
) -> State:
    (columns, padded), rows = table.columns.shape, len(target)
    rules = make_rules(table, target, weight, loss, settings, Sharing(BY_ROWS, 1))
    arranged = arrange(replace(table, columns=np.zeros((columns, 0), np.uint8)), settings, 1, 1)
    rule, groups, size = rules[0], len(arranged.groups), int(arranged.groups["bins"].sum()) * LANES
    leaves, affordable = int(rule["max_leaves"]), HISTOGRAM_BYTES // (size * 8)
    batch = 1 if rule["leaf_limit_binds"] else max(1, min(MAX_BATCH, -(-leaves // 2), affordable // 4))
    slots = max(2 * batch + 1, min(leaves, 8 * MAX_BATCH, affordable))
    rule["batch_size"], rule["slots"], rule["with_loss"] = batch, slots, with_loss
    frontier: Any = (
        Zeros(2 * leaves, layout.NODE),
        Zeros(batch, layout.ENTRY),
        np.tile((arranged.lane_columns >= 0).ravel().astype(np.uint8), (batch, 2, 1)),
        Zeros(leaves, heap.ENTRY),
        *(Zeros(count, np.int32) for count in (slots, slots, columns)),
    )
    plan = State(
        rules,
        Zeros(1, layout.PROGRESS),
        arranged._replace(columns=None, words=Zeros((padded, groups), np.int64)),  # type: ignore[arg-type]
        _objective(table, target, weight, loss),
        Rows(
            Zeros((2, rows), np.int32),
            Zeros((1, 2 * leaves, 4), np.int64),
            Zeros(padded, np.int64),
            Zeros((1, 2 * leaves, 2), np.int64),
        ),
        Jobs(Zeros(1, np.int64), Zeros(2 * leaves, JOB), Zeros(2 * leaves + 1, np.int64)),
        layout.Frontier(*frontier),
        Zeros((slots, size), np.int64),
        Zeros((groups, batch, 2), layout.SPLIT),
        Zeros((THREADS, 2), np.float64),
    )
    state = place(plan, "Boosting")
    return state._replace(table=state.table._replace(columns=table.columns))


def _objective(
    table: BinnedTable, target: np.ndarray, weight: np.ndarray | None, loss: BoostingLoss
) -> layout.Objective:
    padded, runs = table.columns.shape[1], -(-len(target) // RUN)
    roles = row_roles(table)
    blanks: Any = (
        Zeros((loss.outputs, padded), np.float64),
        Zeros((loss.outputs, padded), np.uint64),
        Zeros((loss.outputs, runs, 3), np.float64),
        Zeros((runs, 2), np.float64),
    )
    return layout.Objective(
        np.asarray(target, np.float64), np.asarray(() if weight is None else weight, np.float64), roles, *blanks
    )
