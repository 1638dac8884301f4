"""The leaderboard, from out-of-fold predictions alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from foldwise.errors import InputError
from foldwise.families import BASELINE, family_of
from foldwise.fitted.leaderboard import ENSEMBLE, Failure, LeaderboardRow, Ranking
from foldwise.selection.comparison import corrected_score, tie_margins
from foldwise.selection.context import CVContext, CVResult
from foldwise.selection.ensemble import make_ensemble
from foldwise.selection.scores import Score, cross_validated, is_finite, standard_errors, training_score


@dataclass(frozen=True)
class _Scored:
    result: CVResult
    apparent: Score
    out_of_bag: Score  # differs only for the ensemble, whose weights were fitted to the rows of `apparent`
    out_of_bag_result: CVResult

    @property
    def complexity(self) -> float:
        family = self.result.candidate.family
        return np.inf if family == ENSEMBLE else family_of(family).complexity


@np.errstate(over="ignore", invalid="ignore")  # The squares of wild predictions overflow, and fail as infinite.
def rank(results: Sequence[CVResult], failures: Sequence[Failure], context: CVContext) -> Ranking:
    """Enter the ensemble, order all by mean score, mark the ties, choose one, and remove its selection bias."""
    scored, failed = _admit(results, failures, context)
    shares: dict[str, float] = {}
    if context.ensembles and (ensemble := make_ensemble([one.result for one in scored], context)):
        apparent, out_of_bag = (
            cross_validated(ensemble.apparent, context),
            cross_validated(ensemble.out_of_bag, context),
        )
        if apparent and out_of_bag:
            out_of_bag = replace(
                out_of_bag, mean=apparent.mean + context.variance_inflation * (out_of_bag.mean - apparent.mean)
            )
            scored, shares = (
                [*scored, _Scored(ensemble.apparent, apparent, out_of_bag, ensemble.out_of_bag)],
                ensemble.shares,
            )
    sign = context.metric.sign
    scored.sort(key=lambda one: (-sign * one.apparent.mean, one.complexity))

    unbiased = [one.out_of_bag for one in scored]
    merits = sign * np.array([score.mean for score in unbiased])
    margins = tie_margins(unbiased, [one.out_of_bag_result for one in scored], int(merits.argmax()), context)
    tied = merits.max() - merits <= margins
    tied[0] = True
    order = _by_preference(scored, context)
    chosen = int(order[tied[order].argmax()])

    selected_on = unbiased
    if context.prefer == "accuracy":
        selected_on, margins = [one.apparent for one in scored], np.zeros(len(scored))
    corrected = corrected_score(selected_on, unbiased, partial(_choose, sign, margins, order), chosen, context)
    corrected = sign * min(sign * corrected, sign * scored[chosen].apparent.mean)
    corrected = float(np.clip(corrected, *context.metric.bounds))
    leaderboard = _leaderboard(scored, tied, context)
    return Ranking(leaderboard, tuple(failed), leaderboard[chosen].name, shares, corrected, context.prefer)


def _admit(
    results: Sequence[CVResult], failures: Sequence[Failure], context: CVContext
) -> tuple[list[_Scored], list[Failure]]:
    scored, failed = [], list(failures)
    for result in results:
        name = result.candidate.name
        if not is_finite(result):
            failed.append(Failure(name, "some of its predictions are not finite"))
        elif (score := cross_validated(result, context)) is None:
            failed.append(Failure(name, f"{context.metric.name} is undefined or infinite on its folds"))
        else:
            scored.append(_Scored(result, score, score, result))
    if not scored:
        reason = next((failure.reason for failure in failed if failure.name == BASELINE), "it did not finish")
        raise InputError(f"No model can be ranked, not even the baseline: {reason}. Change metric or folds.")
    return scored, failed


def _by_preference(scored: Sequence[_Scored], context: CVContext) -> np.ndarray:
    """Indices in the leaderboard, the most wanted first. Between equals, the better mean stays ahead."""
    complexity, cost = [one.complexity for one in scored], [one.result.cost for one in scored]
    if context.prefer == "accuracy":
        return np.arange(len(scored))
    return np.lexsort((cost, complexity) if context.prefer == "simple" else (complexity, cost))


def _choose(sign: int, margins: np.ndarray, order: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """For each row of scores, the most wanted candidate that is within its margin of the best."""
    merits = sign * scores
    tied = merits.max(axis=1, keepdims=True) - merits <= margins
    return order[tied[:, order].argmax(axis=1)]


def _leaderboard(scored: Sequence[_Scored], tied: np.ndarray, context: CVContext) -> tuple[LeaderboardRow, ...]:
    errors = standard_errors([one.apparent for one in scored], context)
    return tuple(
        LeaderboardRow(
            one.result.candidate.name,
            one.result.candidate.family,
            one.apparent.mean,
            float(error),
            training_score(one.result, context),
            bool(is_tied),
            float(one.result.cost),
            one.result.settled,
        )
        for one, error, is_tied in zip(scored, errors, tied, strict=True)
    )
