"""The loop over rounds on the device, and the launches that grow a tree."""

from collections.abc import Callable, Iterable

import numpy as np

from foldwise.engines.device.boosting import histograms, planning
from foldwise.engines.device.boosting import rows as passes
from foldwise.engines.device.boosting.state import DeviceState, allocate
from foldwise.engines.device.launching import resident_blocks, using_device
from foldwise.engines.device.memory import read, to_device, write
from foldwise.engines.trees.binning import BinnedTable
from foldwise.engines.trees.boosting import BoostingResult, BoostingSettings
from foldwise.engines.trees.boosting.driver import column_gains, to_ensemble
from foldwise.engines.trees.boosting.gradient_boosting import TrainingHistory
from foldwise.engines.trees.boosting.settings import BoostingProblem
from foldwise.engines.trees.boosting.state import NODE, PROGRESS
from foldwise.errors import InputError
from foldwise.models.trees.boosted import PINBALL, BoostingLoss
from foldwise.runtime.threads import checkpoint

# The most cycles between two looks at whether a tree is finished. Those after its end do nothing.
_MOST_CYCLES = 32


def boost(
    table: BinnedTable,
    y: np.ndarray,
    weight: np.ndarray | None,
    loss: BoostingLoss,
    settings: BoostingSettings,
    threads: int = 1,
    *,
    warm_start: tuple[BoostingResult, np.ndarray] | None = None,
    evaluate: Callable[[np.ndarray], tuple[float, float]] | None = None,
    callback: Callable[[int], object] | None = None,
) -> BoostingResult:
    """As the CPU's `boost`, for a table from the device's `bin_table`. `evaluate` copies the scores each round."""
    if loss.kind == PINBALL:
        raise InputError(f"device='cuda' has no loss={loss.name!r}. Choose another loss, or set device to 'cpu'.")
    problem = BoostingProblem(table, y, weight, loss)
    history = TrainingHistory(problem, settings, warm_start[0] if warm_start else None)
    rows, grown = len(y), [np.zeros(0, NODE)]
    with using_device():
        state = allocate(problem, settings, history.records)
        raw, grower = state.data.raw, DeviceGrower(state)
        if warm_start is None:
            passes.fill_scores.over(rows, raw, to_device(history.start, "Boosting"), rows)()
        else:
            write(raw, np.pad(warm_start[1].T, ((0, 0), (0, raw.shape[1] - rows))))
        for done in range(history.first, settings.rounds + 1):
            grower.compute_gradients()
            if history.records:
                history.record(evaluate(read(raw).T[:rows]) if evaluate else history.means(*grower.losses()))
            if history.is_over(done):
                break
            grown += [grower.grow(done, output) for output in range(loss.outputs)]
            if callback:
                callback(done + 1)
    whole = to_ensemble(np.concatenate(grown), loss, table.bins, history.start)
    return history.result(whole.trees, column_gains([whole]))


def _launch(launches: Iterable[Callable[[], None]]) -> None:
    for launch in launches:
        launch()


class DeviceGrower:
    def __init__(self, state: DeviceState) -> None:
        params, progress, table, data, rows, jobs, frontier, slots, candidates, losses = self._state = state
        param, nodes, blocks, groups = read(params)[0], frontier.nodes, resident_blocks(), len(table.groups)
        self._max_nodes = param["max_nodes"]
        self._cycles = max(1, min(_MOST_CYCLES, param["max_leaves"] - 1))
        if not param["leaf_limit_binds"]:
            self._cycles = min(self._cycles, param["max_depth"])
        histograms.interleave.over(len(table.words), table)()

        sets, plans = -(-groups // histograms.GROUPS_PER_BLOCK), (params, progress, table, frontier, rows.ranges, jobs)
        scans = min(blocks, 2 * groups * int(param["batch_size"]))
        plan_histograms = planning.plan_histograms.bind(1, *plans, slots)
        self.compute_gradients = passes.compute_gradients.over(len(data.run_losses), params, data)
        self._sum_losses = planning.sum_losses.bind(1, data.run_losses, losses)
        self._opening = (
            planning.start_tree.bind(1, params, progress, data, frontier, rows.ranges),
            passes.init_root.over(int(param["rows"]) // passes.EIGHT, params, progress, data, rows),
            plan_histograms,
        )
        self._cycle = (
            histograms.build_histograms.bind(
                sets * max(1, blocks // sets), table.words, table.groups, rows, jobs, nodes, slots
            ),
            histograms.find_splits.bind(scans, params, progress, table, frontier, slots, candidates),
            planning.plan_splits.bind(1, *plans, candidates),
            passes.partition.bind(blocks, table, rows, jobs, nodes),
            plan_histograms,
        )
        self._closing = (
            planning.list_leaves.bind(1, progress, nodes, rows, jobs),
            passes.sum_leaves.bind(blocks, progress, data.pairs, rows, jobs),
            planning.set_leaf_values.bind(1, params, progress, nodes, rows.leaf_sums),
            passes.update_scores.bind(blocks, progress, data.raw, rows.order, jobs, nodes),
        )

    def losses(self) -> np.ndarray:
        """The training and the validation sum, as of the last gradients."""
        self._sum_losses()
        return read(self._state.losses).sum(axis=0)

    def grow(self, round_number: int, output: int) -> np.ndarray:
        """Add one tree to the scores, and give its nodes."""
        progress = np.zeros(1, PROGRESS)
        progress["iteration"], progress["output"] = round_number, output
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
