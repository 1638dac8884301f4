"""Boosting on a table that several machines hold between them.

Each runs the ordinary kernel on its part. The kernel pauses wherever it has summed over rows, and the sums are replaced
by those of all parts. So all choose the same splits, and grow the model that one machine would.
"""

from functools import partial

import numpy as np

from foldwise.engines.trees.binning import BinnedTable, Bins
from foldwise.engines.trees.boosting.grower import work
from foldwise.engines.trees.boosting.leader import Leader
from foldwise.engines.trees.boosting.peers import Peers, best_constant, quantiles, whole_totals
from foldwise.engines.trees.boosting.rules import Totals
from foldwise.engines.trees.boosting.settings import BoostingSettings
from foldwise.engines.trees.boosting.state import GRADIENTS, HISTOGRAM, NEW_ROUND, TALLY, State
from foldwise.engines.trees.boosting.workspace import allocate
from foldwise.models.trees.boosted import BoostedTrees, BoostingLoss
from foldwise.runtime.team import team


def boost_part(
    table: BinnedTable,
    target: np.ndarray,
    weight: np.ndarray | None,
    loss: BoostingLoss,
    settings: BoostingSettings,
    threads: int,
    peers: Peers,
) -> BoostedTrees:
    """As `boost`, for a fixed number of rounds. Every part has rows, and the same bins, loss and settings."""
    if settings.patience is not None or table.watched.any():
        raise ValueError("a table in parts cannot stop early")
    parts, offered = zip(*peers.gather((Totals.of(~table.watched, target, weight, loss), threads)), strict=True)
    counts = [part.rows for part in parts]
    state = allocate(table, target, weight, loss, settings, min(offered), whole_totals(parts))
    rules, objective = state.rules, state.objective
    rules["first_row"], rules["shard_from_rows"] = sum(counts[: peers.rank]), 0
    rules["pauses"] = 1 << GRADIENTS | 1 << HISTOGRAM | 1 << TALLY
    if settings.start is None:
        start = best_constant(peers, counts, objective.target, None if weight is None else objective.weight, loss)
    else:
        start = np.array(settings.start, np.float64)
    objective.raw[:, :, : len(target)] = start[:, None]
    leader = _PartLeader(state, loss, table.bins, start, peers)
    with team(partial(work, state), len(state.progress)) as board:
        leader.run(board, NEW_ROUND, settings.rounds)
    return BoostedTrees(leader.finish()[0], loss)


class _PartLeader(Leader):
    def __init__(self, state: State, loss: BoostingLoss, bins: Bins, start: np.ndarray, peers: Peers) -> None:
        super().__init__(state, loss, bins, start)
        self._peers = peers
        # The state's slots hold the sums of all parts, and these hold this part's share of them.
        self._own = np.zeros_like(state.histograms.slots[0])
        self._messages = np.empty((state.rules[0]["batch_size"], self._own.shape[1] + 2), np.int64)
        self._roots, self._batches = state.progress["root"], state.progress["batch"]
        self._slots, self._rows = state.frontier.nodes["slot"][0], state.frontier.nodes["rows"]
        self._entries = state.frontier.batch[0][["built", "derived"]]
        self._steps = {GRADIENTS: self._share_scales, HISTOGRAM: self._share_histograms, TALLY: self._share_leaves}

    def _advance(self, board: np.ndarray) -> None:
        super()._advance(board)
        if step := self._steps.get(self._phases[0]):
            step()

    def _share_scales(self) -> None:
        runs = self._state.objective.run_sums[0]
        own = [[one[:, 0].sum(), one[:, 1].sum(), one[:, 2].max()] for one in runs]
        parts = np.array(self._peers.gather(own))
        runs[:] = 0
        runs[:, 0, :2], runs[:, 0, 2] = parts[:, :, :2].sum(axis=0), parts[:, :, 2].max(axis=0)

    def _share_histograms(self) -> None:
        """Each part built whichever child it has fewer rows of, and all send the left one, with both row counts.

        Agreeing first on the smaller child would double the round trips.
        """
        own, (slots, partials), others = self._own, self._state.histograms, len(self._phases) - 1
        slots, slot_of, rows = slots[0], self._slots[self._roots[0] :], self._rows[:, self._roots[0] :]
        entries = self._entries[: self._batches[0]].tolist()
        message = self._messages[: len(entries)]
        for index, (built, derived) in enumerate(entries):
            own[slot_of[built]] = slots[slot_of[built]]
            for threads_sums in partials[index * others : (index + 1) * others]:
                own[slot_of[built]] += threads_sums
                threads_sums[:] = 0
            if derived >= 0:
                own[slot_of[derived]] -= own[slot_of[built]]
            left, right = (built, built) if derived < 0 else sorted((built, derived))
            message[index, 2:], message[index, 0], message[index, 1] = own[slot_of[left]], rows[0, left], rows[0, right]
        for (built, derived), sums in zip(entries, self._peers.add(message), strict=True):
            left, right = (built, built) if derived < 0 else sorted((built, derived))
            rows[:, left], rows[:, right] = sums[0], sums[1]
            if built == left:
                slots[slot_of[built]] = sums[2:]
            else:  # the derived child's slot still holds the parent
                np.subtract(slots[slot_of[derived]], sums[2:], out=slots[slot_of[built]])

    def _share_leaves(self) -> None:
        root, count = self._roots[0], self._state.progress[0]["nodes"]
        ranges, leaf_sums = self._state.rows.ranges[0, :, :count], self._state.rows.leaf_sums[0, :, :count]
        own = np.column_stack([leaf_sums[:, :, :2].sum(axis=0), (ranges[:, :, 1] - ranges[:, :, 0]).sum(axis=0)])
        sums = self._peers.add(own)
        leaf_sums[:] = 0
        leaf_sums[0, :, :2], self._rows[:, root : root + count] = sums[:, :2], sums[:, 2]

    def _refit(self) -> None:
        state, objective = self._state, self._state.objective
        nodes = state.frontier.nodes[:, self._roots[0] :][:, : state.progress[0]["nodes"]]
        leaves, residuals = np.flatnonzero(nodes[0]["child"] == 0), []
        for leaf in leaves:
            shards = zip(state.rows.order[0], state.rows.ranges[0, :, leaf], strict=True)
            rows = np.concatenate([order[start:stop] for order, (start, stop, *_) in shards])
            weight = objective.weight[rows] if len(objective.weight) else None
            residuals.append((objective.target[rows] - objective.raw[0, 0, rows], weight))
        values = quantiles(self._peers, residuals, self._loss.quantile)
        bounded = np.clip(values, nodes[0]["lower"][leaves], nodes[0]["upper"][leaves])
        nodes["value"][:, leaves] = bounded * state.rules[0]["learning_rate"]
