"""The loop over rounds, on the device."""

from collections.abc import Callable

import numpy as np

from foldwise.engines.device.boosting.grower import Grower
from foldwise.engines.device.boosting.rows import fill_scores
from foldwise.engines.device.boosting.state import allocate
from foldwise.engines.device.launching import using_device
from foldwise.engines.device.memory import place, read, write
from foldwise.engines.trees.binning import BinnedTable
from foldwise.engines.trees.boosting import BoostingResult, BoostingSettings
from foldwise.engines.trees.boosting.leader import column_gains, convert
from foldwise.engines.trees.boosting.rounds import Course
from foldwise.engines.trees.boosting.state import NODE
from foldwise.errors import InputError
from foldwise.models.trees.boosted import PINBALL, BoostingLoss


def boost(
    table: BinnedTable,
    target: np.ndarray,
    weight: np.ndarray | None,
    loss: BoostingLoss,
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
    course = Course(table, target, weight, loss, settings, resume[0] if resume else None)
    rows, grown = len(target), [np.zeros(0, NODE)]
    with using_device():
        state = allocate(table, target, weight, loss, settings, course.records)
        raw, grower = state.objective.raw, Grower(state)
        if resume is None:
            fill_scores.over(rows, raw, place(course.start, "Boosting"), rows)()
        else:
            write(raw, np.pad(resume[1].T, ((0, 0), (0, raw.shape[1] - rows))))
        for done in range(course.first, settings.rounds + 1):
            grower.compute_gradients()
            if course.records:
                course.record(judge(read(raw).T[:rows]) if judge else course.means(*grower.losses()))
            if course.is_over(done):
                break
            grown += [grower.grow(done, output) for output in range(loss.outputs)]
            if on_round:
                on_round(done + 1)
    whole = convert(np.concatenate(grown), loss, table.bins, course.start)
    return course.result(whole.trees, column_gains([whole]))
