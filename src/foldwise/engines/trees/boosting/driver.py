"""Run the grower from Python, and do the phases that it stops for: quantile leaves, and collecting finished trees."""

from typing import NamedTuple

import numpy as np

from foldwise.engines.trees.binning import Bins
from foldwise.engines.trees.boosting.grower import run_phases
from foldwise.engines.trees.boosting.leaves import renew_leaves
from foldwise.engines.trees.boosting.state import BoostingState, Phase
from foldwise.models.trees.boosted import BoostingLoss
from foldwise.models.trees.ensemble import TreeEnsemble, join
from foldwise.models.trees.nodes import CATEGORY, FLAG_BITS, LEAF, NODE
from foldwise.runtime.threads import checkpoint, map_tasks

_ROWS_PER_RENEWING_THREAD = 20_000


class FinishedTrees(NamedTuple):
    trees: TreeEnsemble
    numbers: np.ndarray  # each tree's index in the whole model
    columns: np.ndarray  # of each split
    gains: np.ndarray  # of each split


class Driver:
    """Calls the grower as the leader of its team, again after each return, until the rounds asked for are done."""

    def __init__(self, state: BoostingState, loss: BoostingLoss, bins: Bins, start: np.ndarray) -> None:
        self._state, self._loss, self._bins, self._start = state, loss, bins, start
        self._phases, self._work = state.progress["phase"], state.progress["work"]
        self._last_rounds = state.progress["last_iteration"]
        # Tasks hold equal trees unless each has its own classes.
        self._growers = int(state.params[0]["output_step"])
        self._parts: list[FinishedTrees] = []

    def run(self, sync: np.ndarray, phase: Phase, last_round: int) -> None:
        """From `phase`, until `last_round` rounds are done."""
        self._phases[:], self._last_rounds[:] = phase, last_round
        while True:
            self._work[:] = 0
            run_phases(self._state, sync, 0)
            checkpoint()
            if (phases := set(self._phases.tolist())) == {Phase.DONE}:
                return
            for waiting in phases:
                self._phases[self._phases == waiting] = self._run_phase(waiting)

    def finish(self) -> tuple[TreeEnsemble, np.ndarray]:
        """The trees in order, and the gain of each column."""
        self._collect_trees(np.arange(self._growers))
        trees = join([part.trees for part in self._parts])
        if self._growers > 1:
            trees = trees.select(np.argsort(np.concatenate([part.numbers for part in self._parts])))
        return trees, column_gains(self._parts)

    def _run_phase(self, phase: int) -> int:
        """Run a phase if it is Python's, and give the one to go on with."""
        if phase == Phase.RENEW_LEAVES:
            self._renew_leaves()
            return Phase.UPDATE_SCORES
        if phase == Phase.COLLECT_TREES:
            self._collect_trees(np.flatnonzero(self._phases == phase))
            return Phase.START_TREE
        return phase

    def _renew_leaves(self) -> None:
        state, progress, tasks = self._state, self._state.progress[0], len(self._phases)
        copies = state.frontier.nodes[:, progress["root"] :][:, : progress["nodes"]]
        rows = copies[0]["rows"]
        leaves = np.flatnonzero(copies[0]["child"] == 0)
        leaves = leaves[np.argsort(-rows[leaves])]
        threads = max(1, min(tasks, rows[0] // _ROWS_PER_RENEWING_THREAD, len(leaves)))

        def renew(first: int) -> None:
            scratch = np.empty((3, max(rows[leaves[first]], tasks)))
            renew_leaves(state, leaves[first::threads].copy(), self._loss.quantile, scratch)

        map_tasks(renew, range(threads), threads)
        copies["value"][1:] = copies["value"][0]

    def _collect_trees(self, tasks: np.ndarray) -> None:
        roots = self._state.progress["root"]
        for task in tasks[tasks < self._growers]:
            grown = self._state.frontier.nodes[task, : roots[task]]
            self._parts.append(to_ensemble(grown, self._loss, self._bins, self._start))
        roots[tasks] = 0


def to_ensemble(grown: np.ndarray, loss: BoostingLoss, bins: Bins, start: np.ndarray) -> FinishedTrees:
    """From the grower's nodes of whole trees."""
    is_leaf, roots, splits = grown["child"] == 0, np.flatnonzero(grown["parent"] < 0), grown["split"]
    columns, numbers = np.where(is_leaf, 0, splits["column"]), grown["tree"][roots].astype(np.int64)
    is_category = bins.categorical[columns] & ~is_leaf
    nodes = np.zeros(len(grown), NODE)
    nodes["threshold"] = np.where(is_leaf, grown["rows"], bins.edges[columns, splits["bin"] - 1])
    nodes["threshold"][is_category] = np.arange(is_category.sum())
    nodes["child"] = np.where(is_leaf, np.cumsum(is_leaf) - 1, grown["child"])
    nodes["test"] = np.where(
        is_leaf, LEAF, columns << FLAG_BITS | np.where(is_category, CATEGORY, splits["missing_right"])
    )
    trees = TreeEnsemble(
        columns=len(bins.counts),
        start=start,
        roots=np.append(roots, len(grown)).astype(np.int64),
        outputs=numbers % loss.outputs,
        nodes=nodes,
        values=grown["value"][is_leaf, None],
        level_sets=splits["level_set"][is_category],
        category_columns=np.flatnonzero(bins.categorical).astype(np.int64),
        levels=bins.levels[bins.categorical],
    )
    return FinishedTrees(trees, numbers, columns[~is_leaf], splits["gain"][~is_leaf])


def column_gains(parts: list[FinishedTrees]) -> np.ndarray:
    columns, gains = np.concatenate([part.columns for part in parts]), np.concatenate([part.gains for part in parts])
    # Added in order of size, so that the sums do not depend on which task grew which tree.
    order = np.argsort(gains)
    return np.bincount(columns[order], gains[order], parts[0].trees.columns).astype(np.float64)
