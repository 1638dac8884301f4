"""The leaderboard, from out-of-fold predictions alone."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from foldwise.errors import InputError
from foldwise.families.base import Settings
from foldwise.metrics import METRICS, Outcome
from foldwise.selection.contest import Contest
from foldwise.selection.ensemble import greedy_shares
from foldwise.selection.plan import Candidate, Failure
from foldwise.selection.validated import Validated

__all__ = ["RECORD_TYPES", "Contest", "Ranking", "Standing", "mean_score", "rank"]


@dataclass(frozen=True)
class Standing:
    """One row of the leaderboard."""

    name: str
    family: str
    cv_mean: float
    cv_se: float
    train_score: float | None
    tied: bool  # the data cannot tell it from the best, which is itself marked
    prediction_cost: float  # estimated microseconds for a row of a batch
    settings: Settings


@dataclass(frozen=True)
class Ranking:
    """Standings from best to worst."""

    leaderboard: tuple[Standing, ...]
    failed: tuple[Failure, ...]
    chosen: str
    ensemble: dict[str, float]  # its members' weights; empty if it did not enter
    cv_corrected: float
    beats_baseline: bool
    verdict: str

    def __post_init__(self) -> None:
        if not self.leaderboard:
            raise ValueError("the leaderboard is empty")

    @property
    def choice(self) -> Standing:
        return next(standing for standing in self.leaderboard if standing.name == self.chosen)

    def shares(self, name: str) -> dict[str, float]:
        """The candidates whose weighted mean is the entry `name`."""
        return dict(self.ensemble) if name == "ensemble" else {name: 1.0}

    def summary(self) -> dict[str, Any]:
        return {
            "leaderboard": [asdict(standing) for standing in self.leaderboard],
            "failed": [asdict(failure) for failure in self.failed],
            "chosen": self.chosen,
            "cv_corrected": self.cv_corrected,
            "tied": [standing.name for standing in self.leaderboard if standing.tied],
            "beats_baseline": self.beats_baseline,
            "verdict": self.verdict,
        }


RECORD_TYPES = (Ranking, Standing)


def rank(results: Sequence[Validated], failures: Sequence[Failure], contest: Contest) -> Ranking:
    """Order the candidates by their mean score over the folds on which the metric is defined."""
    rows, folds, target, metric = contest.rows, contest.folds, contest.target, contest.metric

    def score(positions: np.ndarray, response: np.ndarray) -> float | None:
        weight = None if rows.weight is None else rows.weight[positions]
        return METRICS[metric].score(Outcome(target, rows.truth[positions], response, weight))

    standings, failed = [], list(failures)
    shares = greedy_shares(results, contest) if contest.ensembles else {}
    if len(shares) > 1:
        members = [(shares[one.candidate.name], one) for one in results if one.candidate.name in shares]
        mixed = [np.sum([share * one.by_fold[k] for share, one in members], axis=0) for k in range(len(folds))]
        in_fold = np.sum([share * one.in_fold for share, one in members], axis=0)
        cost = sum(one.cost for _, one in members)
        entry = Validated(Candidate("ensemble", "ensemble", {}), mixed, in_fold, results[0].in_fold_rows, {}, cost)
        results = [*results, entry]
    for result in results:
        name, family = result.candidate.name, result.candidate.family
        if not all(np.isfinite(response).all() for response in (*result.by_fold, result.in_fold)):
            failed.append(Failure(name, "some of its predictions are not finite"))
            continue
        by_fold = [score(fold.held_out, response) for fold, response in zip(folds, result.by_fold, strict=True)]
        scores = np.array([value for value in by_fold if value is not None])
        if not len(scores):
            failed.append(Failure(name, f"{metric} is undefined or infinite on its folds"))
            continue
        error = float(scores.std(ddof=len(scores) > 1) / np.sqrt(len(scores)))
        train_score = score(result.in_fold_rows, result.in_fold)
        mean = float(scores.mean())
        standings.append(Standing(name, family, mean, error, train_score, True, result.cost, result.settled))
    if not standings:
        reason = next(failure.reason for failure in failed if failure.name == "baseline")
        raise InputError(f"No model can be ranked, not even the baseline: {reason}. Change metric or folds.")
    standings.sort(key=lambda standing: standing.cv_mean, reverse=METRICS[metric].higher_is_better)
    best = standings[0]
    return Ranking(tuple(standings), tuple(failed), best.name, shares, best.cv_mean, best.family != "baseline", "")


def mean_score(result: Validated, contest: Contest) -> float | None:
    """The `cv_mean` that the leaderboard would show, or None if the metric is undefined."""
    outcome = Outcome(contest.target, contest.truth, np.concatenate(result.by_fold), contest.weight)
    return METRICS[contest.metric].score(outcome)
