"""The order of the launches that grow a tree."""

from collections.abc import Callable, Iterable

import numpy as np

from foldwise.engines.device.boosting import histograms, planning
from foldwise.engines.device.boosting import rows as passes
from foldwise.engines.device.boosting.state import State
from foldwise.engines.device.launching import resident_blocks
from foldwise.engines.device.memory import read, write
from foldwise.engines.trees.boosting.state import PROGRESS
from foldwise.runtime.threads import checkpoint

# The most cycles between two looks at whether a tree is finished. Those after its end do nothing.
_MOST_CYCLES = 32


def _launch(launches: Iterable[Callable[[], None]]) -> None:
    for launch in launches:
        launch()


class Grower:
    def __init__(self, state: State) -> None:
        rules, progress, table, objective, rows, jobs, frontier, slots, offers, losses = self._state = state
        rule, nodes, blocks, groups = read(rules)[0], frontier.nodes, resident_blocks(), len(table.groups)
        self._max_nodes = rule["max_nodes"]
        self._cycles = max(1, min(_MOST_CYCLES, rule["max_leaves"] - 1))
        if not rule["leaf_limit_binds"]:
            self._cycles = min(self._cycles, rule["max_depth"])
        histograms.interleave.over(len(table.words), table)()

        sets, plans = -(-groups // histograms.GROUPS_PER_BLOCK), (rules, progress, table, frontier, rows.ranges, jobs)
        scans = min(blocks, 2 * groups * int(rule["batch_size"]))
        plan_histograms = planning.plan_histograms.bind(1, *plans, slots)
        self.compute_gradients = passes.compute_gradients.over(len(objective.run_losses), rules, objective)
        self._sum_losses = planning.sum_losses.bind(1, objective.run_losses, losses)
        self._opening = (
            planning.start_tree.bind(1, rules, progress, objective, frontier, rows.ranges),
            passes.plant.over(int(rule["rows"]) // passes.EIGHT, rules, progress, objective, rows),
            plan_histograms,
        )
        self._cycle = (
            histograms.count.bind(sets * max(1, blocks // sets), table.words, table.groups, rows, jobs, nodes, slots),
            histograms.choose.bind(scans, rules, progress, table, frontier, slots, offers),
            planning.plan_splits.bind(1, *plans, offers),
            passes.partition.bind(blocks, table, rows, jobs, nodes),
            plan_histograms,
        )
        self._closing = (
            planning.list_leaves.bind(1, progress, nodes, rows, jobs),
            passes.tally.bind(blocks, progress, objective.pairs, rows, jobs),
            planning.set_values.bind(1, rules, progress, nodes, rows.leaf_sums),
            passes.update_scores.bind(blocks, progress, objective.raw, rows.order, jobs, nodes),
        )

    def losses(self) -> np.ndarray:
        """The training and the watched sum, as of the last gradients."""
        self._sum_losses()
        return read(self._state.losses).sum(axis=0)

    def grow(self, round_number: int, output: int) -> np.ndarray:
        """Add one tree to the scores, and give its nodes."""
        progress = np.zeros(1, PROGRESS)
        progress["round"], progress["output"] = round_number, output
        write(self._state.progress, progress)
        _launch(self._opening)
        while True:
            _launch(self._cycle * self._cycles)
            now = read(self._state.progress)[0]
            checkpoint()
            if not now["batch"] and (not now["waiting"] or now["nodes"] >= self._max_nodes):
                break
        _launch(self._closing)
        return read(self._state.frontier.nodes[: int(now["nodes"])])
