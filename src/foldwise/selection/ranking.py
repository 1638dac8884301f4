"""The leaderboard, from out-of-fold predictions alone."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np

from foldwise.errors import InputError
from foldwise.families.base import Settings
from foldwise.folds import Split
from foldwise.metrics import METRICS, Outcome
from foldwise.selection.plan import Failure
from foldwise.selection.validated import Validated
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
    chosen: str

    def __post_init__(self) -> None:
        if not self.leaderboard:
            raise ValueError("the leaderboard is empty")

    @property
    def choice(self) -> Standing:
        return next(standing for standing in self.leaderboard if standing.name == self.chosen)

    def shares(self, name: str) -> dict[str, float]:
        """The candidates whose weighted mean is the entry `name`."""
        return {name: 1.0}

    def summary(self) -> dict[str, Any]:
        return {
            "leaderboard": [asdict(standing) for standing in self.leaderboard],
            "failed": [asdict(failure) for failure in self.failed],
            "chosen": self.chosen,
        }


@dataclass(frozen=True)
class Contest:
    """The terms on which candidates are compared."""

    rows: Dataset
    folds: Sequence[Split]
    target: Target
    metric: str
    prefer: Literal["accuracy", "simple", "fast"]
    ensembles: bool  # whether the ensemble may enter
    seed: int


RECORD_TYPES = (Ranking, Standing)


def rank(results: Sequence[Validated], failures: Sequence[Failure], contest: Contest) -> Ranking:
    """Order the candidates by their mean score over the folds on which the metric is defined."""
    rows, folds, target, metric = contest.rows, contest.folds, contest.target, contest.metric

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
    return Ranking(tuple(standings), tuple(failed), standings[0].name)
