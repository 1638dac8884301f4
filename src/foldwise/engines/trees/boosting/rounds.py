"""The loop over rounds: start, stop early, and collect the trees."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from foldwise.engines.trees.binning import BinnedTable
from foldwise.engines.trees.boosting.grower import work
from foldwise.engines.trees.boosting.leader import Leader
from foldwise.engines.trees.boosting.settings import BoostingSettings
from foldwise.engines.trees.boosting.state import NEW_ROUND, NEW_TREE
from foldwise.engines.trees.boosting.workspace import allocate
from foldwise.engines.trees.ensemble import TreeEnsemble, join
from foldwise.engines.trees.losses import Loss
from foldwise.runtime.team import team

_SMALL_LOSS = 0.01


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
        return replace(self, trees=self.trees.select(np.arange(min(rounds, self.rounds) * self.loss.outputs)))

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


class Course:
    """Where a fit starts, its losses so far, and when it ends, whichever hardware grows the trees."""

    def __init__(
        self,
        table: BinnedTable,
        target: np.ndarray,
        weight: np.ndarray | None,
        loss: Loss,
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
        training, validation = self._histories
        return done == self._settings.rounds or (
            done > self.first and _has_stalled(validation or training, self._settings)
        )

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
    raw = state.objective.raw[:, :, : len(target)].transpose(0, 2, 1)
    course = Course(table, target, weight, loss, settings, resume[0] if resume else None)
    raw[:] = resume[1] if resume else course.start
    first = state.progress["round"] = course.first
    records = state.rules["with_loss"] = course.records
    leader = Leader(state, loss, table.bins, course.start)

    with team(partial(work, state), len(state.progress)) as board:
        # Rounds that nobody looks at run without a return to Python, unless tasks with their own classes must meet.
        step = 1 if records or on_round or state.rules["output_step"] > 1 else max(1, settings.rounds - first)
        for done in range(first, settings.rounds + 1, step):
            if records:
                leader.run(board, NEW_ROUND, done)
                sums = state.progress[0]["training_loss"], state.progress[0]["watched_loss"]
                course.record(judge(raw[0]) if judge else course.means(*sums))
            if course.is_over(done):
                break
            leader.run(board, NEW_TREE if records else NEW_ROUND, done + step)
            if on_round:
                on_round(done + 1)
    return course.result(*leader.finish())


def _start(
    table: BinnedTable, target: np.ndarray, weight: np.ndarray | None, loss: Loss, settings: BoostingSettings
) -> np.ndarray:
    if settings.start is not None:
        return np.array(settings.start, np.float64)
    training = ~table.watched if table.watched.any() else slice(None)
    return loss.best_constant(target[training], None if weight is None else weight[training])


def _has_stalled(losses: list[float], settings: BoostingSettings) -> bool:
    if settings.patience is None or len(losses) <= settings.patience:
        return False
    # On a target of tiny scale, a fixed tolerance would exceed the whole loss.
    tolerance = settings.tolerance * min(1.0, abs(losses[0]) / _SMALL_LOSS)
    return not min(losses[-settings.patience :]) < losses[-settings.patience - 1] - tolerance
