"""Lead the team from Python, and do what the kernel stops for: quantile leaves, and taking finished trees away."""

from typing import NamedTuple

import numpy as np

from foldwise.engines.trees.binning import Bins
from foldwise.engines.trees.boosting.grower import work
from foldwise.engines.trees.boosting.leaves import refit_quantiles
from foldwise.engines.trees.boosting.state import FULL, IDLE, NEW_SCORES, NEW_TREE, REFIT, State
from foldwise.models.trees.boosted import BoostingLoss
from foldwise.models.trees.ensemble import TreeEnsemble, join
from foldwise.models.trees.nodes import CATEGORY, FLAG_BITS, LEAF, NODE
from foldwise.runtime.threads import checkpoint, map_tasks

_ROWS_PER_REFIT_THREAD = 20_000


class Grown(NamedTuple):
    trees: TreeEnsemble
    numbers: np.ndarray  # each tree's place in the whole model
    columns: np.ndarray  # of each split
    gains: np.ndarray  # of each split


class Leader:
    def __init__(self, state: State, loss: BoostingLoss, bins: Bins, start: np.ndarray) -> None:
        self._state, self._loss, self._bins, self._start = state, loss, bins, start
        self._phases, self._work = state.progress["phase"], state.progress["work"]
        self._last_rounds = state.progress["last_round"]
        # Tasks hold equal trees unless each has its own classes.
        self._growers = int(state.rules[0]["output_step"])
        self._parts: list[Grown] = []

    def run(self, board: np.ndarray, phase: int, last_round: int) -> None:
        self._phases[:], self._last_rounds[:] = phase, last_round
        while (phases := set(self._phases.tolist())) != {IDLE}:
            if REFIT in phases:
                self._refit()
                self._phases[:] = NEW_SCORES
            if FULL in phases:
                full = np.flatnonzero(self._phases == FULL)
                self._collect(full)
                self._phases[full] = NEW_TREE
            self._work[:] = 0
            self._advance(board)
            checkpoint()

    def finish(self) -> tuple[TreeEnsemble, np.ndarray]:
        """The trees in order, and the gain of each column."""
        self._collect(np.arange(self._growers))
        trees = join([part.trees for part in self._parts])
        if self._growers > 1:
            trees = trees.select(np.argsort(np.concatenate([part.numbers for part in self._parts])))
        return trees, column_gains(self._parts)

    def _advance(self, board: np.ndarray) -> None:
        work(self._state, board, 0)

    def _refit(self) -> None:
        state, progress, tasks = self._state, self._state.progress[0], len(self._phases)
        copies = state.frontier.nodes[:, progress["root"] :][:, : progress["nodes"]]
        rows = copies[0]["rows"]
        leaves = np.flatnonzero(copies[0]["child"] == 0)
        leaves = leaves[np.argsort(-rows[leaves])]
        threads = max(1, min(tasks, rows[0] // _ROWS_PER_REFIT_THREAD, len(leaves)))

        def refit(first: int) -> None:
            scratch = np.empty((3, max(rows[leaves[first]], tasks)))
            refit_quantiles(state, leaves[first::threads].copy(), self._loss.quantile, scratch)

        map_tasks(refit, range(threads), threads)
        copies["value"][1:] = copies["value"][0]

    def _collect(self, tasks: np.ndarray) -> None:
        roots = self._state.progress["root"]
        for task in tasks[tasks < self._growers]:
            grown = self._state.frontier.nodes[task, : roots[task]]
            self._parts.append(convert(grown, self._loss, self._bins, self._start))
        roots[tasks] = 0


def convert(grown: np.ndarray, loss: BoostingLoss, bins: Bins, start: np.ndarray) -> Grown:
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
    return Grown(trees, numbers, columns[~is_leaf], splits["gain"][~is_leaf])


def column_gains(parts: list[Grown]) -> np.ndarray:
    columns, gains = np.concatenate([part.columns for part in parts]), np.concatenate([part.gains for part in parts])
    # Added in order of size, so that the sums do not depend on which task grew which tree.
    order = np.argsort(gains)
    return np.bincount(columns[order], gains[order], parts[0].trees.columns).astype(np.float64)
