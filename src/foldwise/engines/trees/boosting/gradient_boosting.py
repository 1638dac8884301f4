"""The loop over rounds: start, stop early, and collect the trees."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from foldwise.engines.trees.binning import BinnedTable, bin_table
from foldwise.engines.trees.boosting.driver import Driver
from foldwise.engines.trees.boosting.grower import run_phases
from foldwise.engines.trees.boosting.losses import best_constant
from foldwise.engines.trees.boosting.settings import BoostingProblem, BoostingSettings
from foldwise.engines.trees.boosting.state import LOGGED_ROUNDS, Phase
from foldwise.engines.trees.boosting.workspace import allocate
from foldwise.models.trees.boosted import BoostedTrees, BoostingLoss
from foldwise.models.trees.ensemble import TreeEnsemble, join
from foldwise.runtime.team import team

_SMALL_LOSS = 0.01


@dataclass(frozen=True)
class BoostingResult:
    """The losses are means, from before the first round on, recorded only with `patience` or validation rows."""

    model: BoostedTrees
    gains: np.ndarray  # (columns,): the gain of all splits on each
    training_loss: np.ndarray
    validation_loss: np.ndarray  # on the validation rows

    @property
    def best_rounds(self) -> int:
        return int(self.validation_loss.argmin()) if len(self.validation_loss) else self.model.rounds

    def first(self, rounds: int) -> "BoostingResult":
        """What a shorter fit gives, except that the gains stay those of all the rounds."""
        if rounds >= self.model.rounds:
            return self
        training, validation = self.training_loss[: rounds + 1], self.validation_loss[: rounds + 1]
        return BoostingResult(self.model.first(rounds), self.gains, training, validation)


class TrainingHistory:
    """Where a fit starts, its losses so far, and when it ends, whichever hardware grows the trees."""

    def __init__(self, problem: BoostingProblem, settings: BoostingSettings, earlier: BoostingResult | None) -> None:
        table, _, weight, self._loss = problem
        self._settings, self._earlier = settings, earlier
        sides = ~table.is_validation, table.is_validation
        self._weights = [side.sum() if weight is None else weight.sum(where=side) for side in sides]
        self.records = settings.patience is not None or bool(self._weights[1])
        self._histories: tuple[list[float], list[float]] = ([], [])
        if earlier is None:
            self.first, self.start = 0, _start(problem, settings)
        else:
            self.first, self.start = earlier.model.rounds, earlier.model.trees.start
            self._histories = (earlier.training_loss[:-1].tolist(), earlier.validation_loss[:-1].tolist())

    def means(self, training_sum: float, validation_sum: float) -> tuple[float, float]:
        return training_sum / self._weights[0], validation_sum / (self._weights[1] or 1)

    def record(self, losses: tuple[float, float]) -> None:
        for losses_so_far, value, side_weight in zip(self._histories, losses, self._weights, strict=True):
            losses_so_far += [value] if side_weight else []

    def is_over(self, done: int) -> bool:
        settings, losses = self._settings, self._histories[1] or self._histories[0]
        if done == self.first or settings.patience is None:
            return done == settings.rounds
        size = max(abs(losses[0]), abs(losses[-1])) if settings.tolerance_shrinks else _SMALL_LOSS
        tolerance = settings.tolerance * min(1.0, size / _SMALL_LOSS)
        return done == settings.rounds or not _rounds_to_stall(losses, settings.patience, tolerance)

    def certain_rounds(self, done: int) -> int:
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
    """Fit to `y` (numbers, or class codes), which like `weight` has an entry for every row of `table`.

    `warm_start` is an earlier result to add rounds to, with its raw scores for these rows. `evaluate` takes all rows'
    raw scores, and gives a training and a validation loss to stop early by. `callback` gets the count of rounds done.
    """
    problem = BoostingProblem(table, y, weight, loss)
    state = allocate(problem, settings, threads)
    raw = state.data.raw[:, :, : len(y)].transpose(0, 2, 1)
    history = TrainingHistory(problem, settings, warm_start[0] if warm_start else None)
    raw[:] = warm_start[1] if warm_start else history.start
    done = state.progress["iteration"] = history.first
    records = state.params["with_loss"] = history.records
    driver = Driver(state, loss, table.bins, history.start)

    # Rounds run without a return to Python, unless it must see each, or tasks with their own classes need a barrier.
    longest_step = LOGGED_ROUNDS if records else settings.rounds
    longest_step = 1 if evaluate or callback or state.params["output_step"] > 1 else longest_step

    with team(partial(run_phases, state), len(state.progress)) as sync:
        step = 1  # the rounds of the last run, whose losses are still to be read; at first, the starting loss
        while True:
            if records:  # the losses come with the gradients, so Python sees them before the next tree starts
                driver.run(sync, Phase.GRADIENTS, done)
                for sums in state.losses[0].take(range(done - step + 1, done + 1), axis=0, mode="wrap").tolist():
                    history.record(evaluate(raw[0]) if evaluate else history.means(*sums))
            if history.is_over(done):
                break
            step = 1 if longest_step == 1 else min(longest_step, history.certain_rounds(done))
            done += step
            driver.run(sync, Phase.START_TREE if records else Phase.GRADIENTS, done)
            if callback:
                callback(done)
    return history.result(*driver.finish())


def shared_fits(settings: Sequence[BoostingSettings]) -> list[list[int]]:
    """The indices of the settings that differ only in their rounds, and so need one fit. The longest come first."""
    groups: dict[BoostingSettings, list[int]] = {}
    for index in sorted(range(len(settings)), key=lambda index: -settings[index].rounds):
        groups.setdefault(replace(settings[index], rounds=0), []).append(index)
    return list(groups.values())


def fit_many(
    problem: BoostingProblem,
    settings: Sequence[BoostingSettings],
    threads: int = 1,
    boost: Callable[..., BoostingResult] = boost,
) -> list[BoostingResult]:
    """A result for each of `settings`, from one binning. A shorter fit is the first rounds of a longer one.

    `boost` may be the GPU's, for a table that is there.
    """
    results: dict[int, BoostingResult] = {}
    for indices in shared_fits(settings):
        longest = boost(*problem, settings[indices[0]], threads)
        results |= {index: longest.first(settings[index].rounds) for index in indices}
    return [results[index] for index in range(len(settings))]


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


def _start(problem: BoostingProblem, settings: BoostingSettings) -> np.ndarray:
    if settings.start is not None:
        return np.array(settings.start, np.float64)
    table, y, weight, loss = problem
    training = ~table.is_validation if table.is_validation.any() else slice(None)
    return best_constant(loss, y[training], None if weight is None else weight[training])


def _rounds_to_stall(losses: list[float], patience: int, tolerance: float) -> int:
    """The fewest more rounds after which some loss can have gone `patience` rounds unbeaten by `tolerance`."""
    fewest, lowest = patience, np.inf
    for age, loss in enumerate(reversed(losses[-patience - 1 :])):
        if not lowest < loss - tolerance:
            fewest = patience - age
        lowest = min(lowest, loss)
    return fewest
