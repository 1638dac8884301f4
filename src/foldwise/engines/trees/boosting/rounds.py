"""The loop over rounds: start, stop early, and collect the trees."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from foldwise.engines.trees.binning import BinnedTable, Bins
from foldwise.engines.trees.boosting.grower import work
from foldwise.engines.trees.boosting.leaves import refit_quantiles
from foldwise.engines.trees.boosting.settings import BoostingSettings
from foldwise.engines.trees.boosting.state import IDLE, NEW_ROUND, NEW_SCORES, NEW_TREE, REFIT, State
from foldwise.engines.trees.boosting.workspace import allocate
from foldwise.engines.trees.ensemble import TreeEnsemble, join
from foldwise.engines.trees.losses import Loss
from foldwise.engines.trees.nodes import CATEGORY, FLAG_BITS, LEAF, NODE
from foldwise.runtime.team import team
from foldwise.runtime.threads import checkpoint, map_tasks

_ROWS_PER_REFIT_THREAD = 20_000


@dataclass(frozen=True)
class BoostedTrees:
    trees: TreeEnsemble
    loss: Loss

    def __post_init__(self) -> None:
        if len(self.trees.start) != self.loss.outputs or len(self.trees.outputs) % self.loss.outputs:
            raise ValueError("the trees do not match their loss")

    @property
    def rounds(self) -> int:
        return len(self.trees.outputs) // self.loss.outputs

    def first(self, rounds: int) -> "BoostedTrees":
        return replace(self, trees=self.trees.part(0, min(rounds, self.rounds) * self.loss.outputs))

    def predict(self, features: np.ndarray, threads: int = 1) -> np.ndarray:
        """(rows, classes) probabilities, or (rows,) values."""
        return self.loss.response(self.trees.predict(features, threads))


@dataclass(frozen=True)
class BoostingResult:
    """The losses are means, from before the first round on, and are recorded only with `patience` or watched rows."""

    model: BoostedTrees
    gains: np.ndarray  # (columns,): the gain of all splits on each
    training_loss: np.ndarray
    validation_loss: np.ndarray  # on the watched rows

    @property
    def best_rounds(self) -> int:
        return int(self.validation_loss.argmin()) if len(self.validation_loss) else self.model.rounds


def boost(
    table: BinnedTable,
    target: np.ndarray,
    weight: np.ndarray | None,
    loss: Loss,
    settings: BoostingSettings,
    threads: int = 1,
    *,
    resume: tuple[BoostingResult, np.ndarray] | None = None,
    judge: Callable[[np.ndarray], tuple[float, float]] | None = None,
    on_round: Callable[[int], object] | None = None,
) -> BoostingResult:
    """Fit to `target` (numbers, or class codes), which like `weight` has an entry for every row of `table`.

    `resume` is an earlier result to add rounds to, with its raw scores for these rows. `judge` takes all rows' raw
    scores and gives a training and a validation loss to use in place of the loss itself.
    """
    state = allocate(table, target, weight, loss, settings, threads)
    raw = state.objective.raw[:, : len(target)].T
    weights = [side.sum() if weight is None else weight.sum(where=side) for side in (~table.watched, table.watched)]
    histories: tuple[list[float], list[float]] = ([], [])
    if resume is None:
        raw[:] = start = _start(table, target, weight, loss, settings)
        grower = _Grower(state, loss, table.bins, start, [], np.zeros(len(table.columns)))
    else:
        earlier, raw[:] = resume
        grower = _Grower(state, loss, table.bins, earlier.model.trees.start, [earlier.model.trees], earlier.gains.copy())
        histories = (earlier.training_loss[:-1].tolist(), earlier.validation_loss[:-1].tolist())
    first = state.progress["round"] = 0 if resume is None else resume[0].model.rounds
    records = state.rules["with_loss"] = settings.patience is not None or bool(weights[1])

    with team(partial(work, state), int(state.rules["shards"][0])) as board:
        for done in range(first, settings.rounds + 1):
            if records:
                grower.run(board, NEW_ROUND)
                sums = state.progress[0]["training_loss"], state.progress[0]["watched_loss"]
                losses = judge(raw) if judge else (sums[0] / weights[0], sums[1] / (weights[1] or 1))
                for history, value, side_weight in zip(histories, losses, weights, strict=True):
                    history += [value] if side_weight else []
            if done == settings.rounds or (done > first and _has_stalled(histories[1] or histories[0], settings)):
                break
            grower.run(board, NEW_TREE if records else NEW_ROUND)
            if on_round:
                on_round(done + 1)
    grower.collect()
    return BoostingResult(BoostedTrees(join(grower.parts), loss), grower.gains, *map(np.array, histories))


def _start(table: BinnedTable, target: np.ndarray, weight: np.ndarray | None, loss: Loss, settings: BoostingSettings) -> np.ndarray:
    if settings.start is not None:
        return np.array(settings.start, np.float64)
    training = ~table.watched if table.watched.any() else slice(None)
    return loss.best_constant(target[training], None if weight is None else weight[training])


def _has_stalled(losses: list[float], settings: BoostingSettings) -> bool:
    if settings.patience is None or len(losses) <= settings.patience:
        return False
    return not min(losses[-settings.patience :]) < losses[-settings.patience - 1] - settings.tolerance


@dataclass
class _Grower:
    """Leads the team, and does what the kernel returns to Python for."""

    state: State
    loss: Loss
    bins: Bins
    start: np.ndarray
    parts: list[TreeEnsemble]
    gains: np.ndarray

    def run(self, board: np.ndarray, phase: int) -> None:
        progress = self.state.progress[0]
        progress["phase"] = phase
        while phase != IDLE:
            phase = work(self.state, board, 0)
            checkpoint()
            if phase == REFIT:
                self._refit()
                progress["phase"] = NEW_SCORES
            elif phase == NEW_TREE:
                self.collect()

    def _refit(self) -> None:
        state, progress = self.state, self.state.progress[0]
        nodes = state.frontier.nodes[progress["root"] :][: progress["nodes"]]
        leaves = np.flatnonzero(nodes["child"] == 0)
        leaves = leaves[np.argsort(-nodes["rows"][leaves])]
        shards = len(state.rows.order)
        threads = max(1, min(shards, nodes["rows"][0] // _ROWS_PER_REFIT_THREAD, len(leaves)))

        def refit(first: int) -> None:
            scratch, chosen = np.empty((3, max(nodes["rows"][leaves[first]], shards))), leaves[first::threads].copy()
            refit_quantiles(state.rules, state.objective, state.rows, nodes, chosen, self.loss.quantile, scratch)

        map_tasks(refit, range(threads), threads)

    def collect(self) -> None:
        """Move the finished trees out of the shared state."""
        grown, bins = self.state.frontier.nodes[: self.state.progress[0]["root"]], self.bins
        is_leaf, is_root, splits = grown["child"] == 0, grown["parent"] < 0, grown["split"]
        columns = np.where(is_leaf, 0, splits["column"])
        is_category = bins.categorical[columns] & ~is_leaf
        nodes = np.zeros(len(grown), NODE)
        nodes["threshold"] = np.where(is_leaf, 0, bins.edges[columns, splits["bin"] - 1])
        nodes["threshold"][is_category] = np.arange(is_category.sum())
        nodes["child"] = np.where(is_leaf, np.cumsum(is_leaf) - 1, grown["child"])
        flags = np.where(is_category, CATEGORY, splits["missing_right"])
        nodes["test"] = np.where(is_leaf, LEAF, columns << FLAG_BITS | flags)
        trees = TreeEnsemble(
            columns=len(bins.counts),
            start=self.start,
            roots=np.append(np.flatnonzero(is_root), len(grown)).astype(np.int64),
            outputs=grown["output"][is_root].astype(np.int64),
            nodes=nodes,
            values=grown["value"][is_leaf, None],
            level_sets=splits["level_set"][is_category],
            category_columns=np.flatnonzero(bins.categorical).astype(np.int64),
            levels=bins.levels[bins.categorical],
        )
        self.parts.append(trees)
        np.add.at(self.gains, columns[~is_leaf], splits["gain"][~is_leaf])
        self.state.progress["root"] = 0
