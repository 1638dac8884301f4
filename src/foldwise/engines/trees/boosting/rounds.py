"""The loop over rounds: start, stop early, and collect the trees."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from foldwise.engines.trees.binning import BinnedTable, bin_table
from foldwise.engines.trees.boosting.grower import work
from foldwise.engines.trees.boosting.leader import Leader
from foldwise.engines.trees.boosting.losses import best_constant
from foldwise.engines.trees.boosting.settings import BoostingSettings
from foldwise.engines.trees.boosting.state import LOGGED_ROUNDS, NEW_ROUND, NEW_TREE
from foldwise.engines.trees.boosting.workspace import allocate
from foldwise.models.trees.boosted import BoostedTrees, BoostingLoss
from foldwise.models.trees.ensemble import TreeEnsemble, join
from foldwise.runtime.team import team

_SMALL_LOSS = 0.01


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


class Course:
    """Where a fit starts, its losses so far, and when it ends, whichever hardware grows the trees."""

    def __init__(
        self,
        table: BinnedTable,
        target: np.ndarray,
        weight: np.ndarray | None,
        loss: BoostingLoss,
        settings: BoostingSettings,
        earlier: BoostingResult | None,
    ) -> None:
        self._loss, self._settings, self._earlier = loss, settings, earlier
        sides = ~table.watched, table.watched
        self._weights = [side.sum() if weight is None else weight.sum(where=side) for side in sides]
        self.records = settings.patience is not None or bool(self._weights[1])
        self._histories: tuple[list[float], list[float]] = ([], [])
        if earlier is None:
            self.first, self.start = 0, _start(table, target, weight, loss, settings)
        else:
            self.first, self.start = earlier.model.rounds, earlier.model.trees.start
            self._histories = (earlier.training_loss[:-1].tolist(), earlier.validation_loss[:-1].tolist())

    def means(self, training_sum: float, watched_sum: float) -> tuple[float, float]:
        return training_sum / self._weights[0], watched_sum / (self._weights[1] or 1)

    def record(self, losses: tuple[float, float]) -> None:
        for history, value, side_weight in zip(self._histories, losses, self._weights, strict=True):
            history += [value] if side_weight else []

    def is_over(self, done: int) -> bool:
        settings, losses = self._settings, self._histories[1] or self._histories[0]
        if done == self.first or settings.patience is None:
            return done == settings.rounds
        size = max(abs(losses[0]), abs(losses[-1])) if settings.tolerance_shrinks else _SMALL_LOSS
        tolerance = settings.tolerance * min(1.0, size / _SMALL_LOSS)
        return done == settings.rounds or not _rounds_to_stall(losses, settings.patience, tolerance)

    def sure_rounds(self, done: int) -> int:
        """How many more rounds will run, whatever their losses."""
        settings, losses = self._settings, self._histories[1] or self._histories[0]
        if settings.patience is None:
            return settings.rounds - done
        return min(settings.rounds - done, max(1, _rounds_to_stall(losses, settings.patience, settings.tolerance)))

    def result(self, trees: TreeEnsemble, gains: np.ndarray) -> BoostingResult:
        """From the trees of the new rounds, and their gains."""
        if self._earlier is not None:
            trees, gains = join([self._earlier.model.trees, trees]), self._earlier.gains + gains
        training, validation = self._histories
        return BoostingResult(BoostedTrees(trees, self._loss), gains, np.array(training), np.array(validation))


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
    """Fit to `target` (numbers, or class codes), which like `weight` has an entry for every row of `table`.

    `resume` is an earlier result to add rounds to, with its raw scores for these rows. `judge` takes all rows' raw
    scores and gives a training and a validation loss to use in place of the loss itself.
    """
    state = allocate(table, target, weight, loss, settings, threads)
    raw = state.objective.raw[:, :, : len(target)].transpose(0, 2, 1)
    course = Course(table, target, weight, loss, settings, resume[0] if resume else None)
    raw[:] = resume[1] if resume else course.start
    done = state.progress["round"] = course.first
    records = state.rules["with_loss"] = course.records
    leader = Leader(state, loss, table.bins, course.start)

    # Rounds run without a return to Python, unless it must see each, or tasks with their own classes must meet.
    longest_step = LOGGED_ROUNDS if records else settings.rounds
    longest_step = 1 if judge or on_round or state.rules["output_step"] > 1 else longest_step

    with team(partial(work, state), len(state.progress)) as board:
        step = 1
        while True:
            if records:
                leader.run(board, NEW_ROUND, done)
                for sums in state.losses[0].take(range(done - step + 1, done + 1), axis=0, mode="wrap").tolist():
                    course.record(judge(raw[0]) if judge else course.means(*sums))
            if course.is_over(done):
                break
            step = 1 if longest_step == 1 else min(longest_step, course.sure_rounds(done))
            done += step
            leader.run(board, NEW_TREE if records else NEW_ROUND, done)
            if on_round:
                on_round(done)
    return course.result(*leader.finish())


def fit_small(
    features: np.ndarray,
    categorical: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray | None,
    settings: BoostingSettings,
    *,
    classes: int = 0,
    loss: str | None = None,
    max_bins: int = 63,
    threads: int = 1,
) -> BoostingResult:
    """Bin and boost in one call, for the small models that guide another step. They have no validation set."""
    table = bin_table(features, categorical, max_bins=max_bins, seed=settings.seed, threads=threads)
    return boost(table, y, weight, BoostingLoss.of(classes, loss), settings, threads)


def _start(
    table: BinnedTable, target: np.ndarray, weight: np.ndarray | None, loss: BoostingLoss, settings: BoostingSettings
) -> np.ndarray:
    if settings.start is not None:
        return np.array(settings.start, np.float64)
    training = ~table.watched if table.watched.any() else slice(None)
    return best_constant(loss, target[training], None if weight is None else weight[training])


def _rounds_to_stall(losses: list[float], patience: int, tolerance: float) -> int:
    """The fewest more rounds after which some loss can have gone `patience` rounds unbeaten by `tolerance`."""
    fewest, lowest = patience, np.inf
    for age, loss in enumerate(reversed(losses[-patience - 1 :])):
        if not lowest < loss - tolerance:
            fewest = patience - age
        lowest = min(lowest, loss)
    return fewest
