"""The leaderboard, from out-of-fold predictions alone."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from foldwise.errors import InputError
from foldwise.families.base import Predictor, Settings
from foldwise.features import Encoder
from foldwise.folds import Split
from foldwise.selection.metrics import METRICS, Outcome
from foldwise.selection.plan import Failure
from foldwise.selection.search import Search, Validated
from foldwise.table.dataset import Dataset
from foldwise.table.target import Target


@dataclass(frozen=True)
class Standing:
    """One row of the leaderboard."""

    name: str
    family: str
    cv_mean: float
    cv_se: float
    train_score: float | None
    settings: Settings


@dataclass(frozen=True)
class Ranking:
    """Standings from best to worst."""

    leaderboard: tuple[Standing, ...]
    failed: tuple[Failure, ...]

    def __post_init__(self) -> None:
        if not self.leaderboard:
            raise ValueError("the leaderboard is empty")


def rank(
    results: Sequence[Validated],
    failures: Sequence[Failure],
    rows: Dataset,
    folds: Sequence[Split],
    target: Target,
    metric: str,
) -> Ranking:
    """Order the candidates by their mean score over the folds on which the metric is defined."""

    def score(positions: np.ndarray, response: np.ndarray) -> float | None:
        weight = None if rows.weight is None else rows.weight[positions]
        return METRICS[metric].score(Outcome(target, rows.truth[positions], response, weight))

    standings, failed = [], list(failures)
    for result in results:
        name, family = result.candidate.name, result.candidate.family
        if not all(np.isfinite(response).all() for response in (*result.by_fold, result.in_fold)):
            failed.append(Failure(name, "some of its predictions are not finite"))
            continue
        by_fold = [score(fold.held_out, response) for fold, response in zip(folds, result.by_fold, strict=True)]
        scores = np.array([value for value in by_fold if value is not None])
        if len(scores) < 2:
            failed.append(Failure(name, f"{metric} is undefined or infinite on its folds"))
            continue
        error = float(scores.std(ddof=1) / np.sqrt(len(scores)))
        train_score = score(result.in_fold_rows, result.in_fold)
        standings.append(Standing(name, family, float(scores.mean()), error, train_score, result.settled))
    if not standings:
        reason = next(failure.reason for failure in failed if failure.name == "baseline")
        raise InputError(f"No model can be ranked, not even the baseline: {reason}. Change metric or folds.")
    standings.sort(key=lambda standing: standing.cv_mean, reverse=METRICS[metric].higher_is_better)
    return Ranking(tuple(standings), tuple(failed))


def refit_best(
    search: Search, ranking: Ranking, results: Sequence[Validated], rows: Dataset
) -> tuple[Ranking, Validated, Encoder, Predictor]:
    """Refit the leader. If that fails, it leaves the leaderboard and the next one leads."""
    while True:
        best, *others = ranking.leaderboard
        chosen = next(result for result in results if result.candidate.name == best.name)
        try:
            return ranking, chosen, *search.refit(chosen, rows)
        except Exception as error:
            if not others:
                raise
            ranking = Ranking(tuple(others), (*ranking.failed, Failure.of(best.name, error)))
