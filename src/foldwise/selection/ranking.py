"""The leaderboard, from out-of-fold predictions alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from foldwise.errors import InputError
from foldwise.families import FAMILIES
from foldwise.fitted.leaderboard import LeaderboardRow, Ranking
from foldwise.objectives.metrics import METRICS
from foldwise.selection.contest import CVContext
from foldwise.selection.ensemble import make_ensemble
from foldwise.selection.luck import corrected_score
from foldwise.selection.plan import Failure
from foldwise.selection.scores import Score, cross_validated, is_finite, mean_score, standard_errors, training_score
from foldwise.selection.ties import tie_margins
from foldwise.selection.validated import Validated

__all__ = ["CVContext", "LeaderboardRow", "Ranking", "mean_score", "rank"]


@dataclass(frozen=True)
class _Entrant:
    result: Validated
    shown: Score
    unseen: Score  # the same, but for the ensemble, whose weights were fitted to the rows that `shown` is from
    unseen_result: Validated

    @property
    def complexity(self) -> int:
        """Families are listed simplest first. Guests follow them, and the ensemble is last."""
        family = self.result.candidate.family
        return list(FAMILIES).index(family) if family in FAMILIES else len(FAMILIES) + (family == "ensemble")


@np.errstate(over="ignore", invalid="ignore")  # The squares of wild predictions overflow, and fail as infinite.
def rank(results: Sequence[Validated], failures: Sequence[Failure], contest: CVContext) -> Ranking:
    """Enter the ensemble, order all by mean score, mark the ties, choose one, and take the luck out of its score."""
    entrants, failed = _admit(results, failures, contest)
    shares: dict[str, float] = {}
    if contest.ensembles and (ensemble := make_ensemble([one.result for one in entrants], contest)):
        shown, unseen = cross_validated(ensemble.entry, contest), cross_validated(ensemble.unseen, contest)
        if shown and unseen:
            unseen = replace(unseen, mean=shown.mean + contest.echo * (unseen.mean - shown.mean))
            entrants, shares = [*entrants, _Entrant(ensemble.entry, shown, unseen, ensemble.unseen)], ensemble.shares
    sign = 1 if METRICS[contest.metric].higher_is_better else -1
    entrants.sort(key=lambda one: (-sign * one.shown.mean, one.complexity))

    fair = [one.unseen for one in entrants]
    merits = sign * np.array([score.mean for score in fair])
    margins = tie_margins(fair, [one.unseen_result for one in entrants], int(merits.argmax()), contest)
    tied = merits.max() - merits <= margins
    tied[0] = True
    order = _by_preference(entrants, contest)
    chosen = int(order[tied[order].argmax()])

    if contest.prefer == "accuracy":
        seen, margins = [one.shown for one in entrants], np.zeros(len(entrants))
    else:
        seen = fair
    corrected = corrected_score(seen, fair, partial(_choose, sign, margins, order), chosen, contest)
    corrected = sign * min(sign * corrected, sign * entrants[chosen].shown.mean)
    if not contest.by_loss:
        corrected = max(corrected, -1.0 if contest.metric == "mcc" else 0.0)
    standings = _standings(entrants, tied, contest)
    return Ranking(standings, tuple(failed), standings[chosen].name, shares, corrected, contest.prefer)


def _admit(
    results: Sequence[Validated], failures: Sequence[Failure], contest: CVContext
) -> tuple[list[_Entrant], list[Failure]]:
    entrants, failed = [], list(failures)
    for result in results:
        if not is_finite(result):
            failed.append(Failure(result.candidate.name, "some of its predictions are not finite"))
        elif (score := cross_validated(result, contest)) is None:
            failed.append(Failure(result.candidate.name, f"{contest.metric} is undefined or infinite on its folds"))
        else:
            entrants.append(_Entrant(result, score, score, result))
    if not entrants:
        reason = next((failure.reason for failure in failed if failure.name == "baseline"), "it did not finish")
        raise InputError(f"No model can be ranked, not even the baseline: {reason}. Change metric or folds.")
    return entrants, failed


def _by_preference(entrants: Sequence[_Entrant], contest: CVContext) -> np.ndarray:
    """Places on the leaderboard, the most wanted first. Between equals, the better mean stays ahead."""
    complexity, cost = [one.complexity for one in entrants], [one.result.cost for one in entrants]
    if contest.prefer == "accuracy":
        return np.arange(len(entrants))
    return np.lexsort((cost, complexity) if contest.prefer == "simple" else (complexity, cost))


def _choose(sign: int, margins: np.ndarray, order: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """For each row of scores, the most wanted candidate that is within its margin of the best."""
    merits = sign * scores
    tied = merits.max(axis=1, keepdims=True) - merits <= margins
    return order[tied[:, order].argmax(axis=1)]


def _standings(entrants: Sequence[_Entrant], tied: np.ndarray, contest: CVContext) -> tuple[LeaderboardRow, ...]:
    errors = standard_errors([one.shown for one in entrants], contest)
    return tuple(
        LeaderboardRow(
            one.result.candidate.name,
            one.result.candidate.family,
            one.shown.mean,
            float(error),
            training_score(one.result, contest),
            bool(is_tied),
            float(one.result.cost),
            one.result.settled,
        )
        for one, error, is_tied in zip(entrants, errors, tied, strict=True)
    )
