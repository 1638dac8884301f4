"""The loop over rounds, on the device."""

from collections.abc import Callable

import numpy as np

from foldwise.engines.device.boosting.grower import Grower
from foldwise.engines.device.boosting.rows import fill_scores
from foldwise.engines.device.boosting.state import allocate
from foldwise.engines.device.launching import using_device
from foldwise.engines.device.memory import place, read, write
from foldwise.engines.trees.binning import BinnedTable, Bins
from foldwise.engines.trees.boosting import BoostedTrees, BoostingResult, BoostingSettings
from foldwise.engines.trees.boosting.leader import Leader
from foldwise.engines.trees.boosting.rounds import _has_stalled, _start
from foldwise.engines.trees.boosting.state import NODE
from foldwise.engines.trees.ensemble import join
from foldwise.engines.trees.losses import PINBALL, Loss
from foldwise.errors import InputError


class _Collector(Leader):
    """Only the leader's way of making an ensemble from grown nodes."""

    def __init__(self, grown: np.ndarray, loss: Loss, bins: Bins, start: np.ndarray) -> None:
        self._loss, self._bins, self._start, self._growers = loss, bins, start, 1
        self._parts = [self._convert(grown)]

    def _collect(self, tasks: np.ndarray) -> None:
        pass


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
    """As the CPU's `boost`, for a table from the device's `bin_table`. A `judge` costs a copy of the scores a round."""
    if loss.kind == PINBALL:
        raise InputError(f"device='cuda' has no loss={loss.name!r}. Choose another loss, or set device to 'cpu'.")
    weights = [side.sum() if weight is None else weight.sum(where=side) for side in (~table.watched, table.watched)]
    records, rows = settings.patience is not None or bool(weights[1]), len(target)
    histories: tuple[list[float], list[float]] = ([], [])
    grown = [np.zeros(0, NODE)]
    with using_device():
        state = allocate(table, target, weight, loss, settings, records)
        raw, grower = state.objective.raw, Grower(state)
        if resume is None:
            first, start = 0, _start(table, target, weight, loss, settings)
            fill_scores.over(rows, raw, place(start, "Boosting"), rows)()
        else:
            earlier, scores = resume
            write(raw, np.pad(scores.T, ((0, 0), (0, raw.shape[1] - rows))))
            first, start = earlier.model.rounds, earlier.model.trees.start
            histories = (earlier.training_loss[:-1].tolist(), earlier.validation_loss[:-1].tolist())
        for done in range(first, settings.rounds + 1):
            grower.compute_gradients()
            if records:
                losses = judge(read(raw).T[:rows]) if judge else grower.losses() / (weights[0], weights[1] or 1)
                for history, value, side_weight in zip(histories, losses, weights, strict=True):
                    history += [value] if side_weight else []
            if done == settings.rounds or (done > first and _has_stalled(histories[1] or histories[0], settings)):
                break
            grown += [grower.grow(done, output) for output in range(loss.outputs)]
            if on_round:
                on_round(done + 1)
    trees, gains = _Collector(np.concatenate(grown), loss, table.bins, start).finish()
    if resume is not None:
        trees, gains = join([earlier.model.trees, trees]), earlier.gains + gains
    return BoostingResult(BoostedTrees(trees, loss), gains, np.array(histories[0]), np.array(histories[1]))
