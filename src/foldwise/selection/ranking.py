"""The leaderboard, from out-of-fold predictions alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress

import numpy as np

from foldwise.errors import InputError
from foldwise.families import BASELINE, family_of
from foldwise.fitted.leaderboard import ENSEMBLE, Evidence, Failure, LeaderboardRow, Ranking
from foldwise.selection.comparison import corrected_score, tie_margins
from foldwise.selection.context import CVContext, CVResult
from foldwise.selection.ensemble import make_ensemble
from foldwise.selection.evidence import fold_evidence, judged
from foldwise.selection.scores import Score, cross_validated, is_finite, mean_score, standard_errors, training_score


@dataclass(frozen=True)
class _Scored:
    result: CVResult
    apparent: Score
    out_of_bag: Score  # differs only for the ensemble, whose weights were fitted to the rows of `apparent`
    out_of_bag_result: CVResult

    @property
    def name(self) -> str:
        return self.result.candidate.name

    @property
    def complexity(self) -> float:
        family = self.result.candidate.family
        return np.inf if family == ENSEMBLE else family_of(family).complexity


@np.errstate(over="ignore", invalid="ignore")  # The squares of wild predictions overflow, and fail as infinite.
def rank(results: Sequence[CVResult], failures: Sequence[Failure], context: CVContext) -> Ranking:
    """Enter the ensemble, order all by mean score, mark the ties, choose one, and set it against the baseline.

    Candidates that may not ship get their place on the leaderboard, and play no other part.
    """
    scored, failed = _admit(results, failures, context)
    held_back = tuple(one.name for one in scored if not context.may_ship(one.result))
    ensemble, shares = _ensemble([one.result for one in scored if one.name not in held_back], context)
    sign = context.metric.sign
    scored = sorted([*scored, *ensemble], key=lambda one: (-sign * one.apparent.mean, one.complexity))
    may_ship = np.array([one.name not in held_back for one in scored])
    contenders, first = list(compress(scored, may_ship)), int(may_ship.argmax())

    merits = sign * np.array([one.out_of_bag.mean for one in scored])
    best = int(np.where(may_ship, merits, -np.inf).argmax())
    margins = tie_margins([one.out_of_bag for one in scored], [one.out_of_bag_result for one in scored], best, context)
    tied = merits[best] - merits <= margins
    tied[: first + 1] = True

    corrected = _corrected(contenders, 0, None, context)
    leaderboard, chosen = _leaderboard(scored, tied, context), contenders[0].name
    ranking = Ranking(leaderboard, tuple(failed), chosen, shares, corrected, context.prefer, held_back)
    ranking = judged(ranking, _evidence(contenders, 0, context))
    if context.prefer == "accuracy":
        return ranking

    order, is_open = _by_preference(contenders, context), np.array([row.tied for row in ranking.leaderboard])
    preferred = int(order[is_open[may_ship][order].argmax()])
    margins[tied & ~is_open] = 0  # the baseline, once it is beaten, and those behind it
    corrected = _corrected(contenders, preferred, margins[may_ship], context)
    ranking = replace(ranking, chosen=contenders[preferred].name, cv_corrected=corrected)
    return judged(ranking, _evidence(contenders, preferred, context))


def _ensemble(results: Sequence[CVResult], context: CVContext) -> tuple[list[_Scored], dict[str, float]]:
    """The ensemble, if it enters, and its members' weights."""
    if not context.ensembles or (ensemble := make_ensemble(results, context)) is None:
        return [], {}
    apparent, out_of_bag = cross_validated(ensemble.apparent, context), cross_validated(ensemble.out_of_bag, context)
    if apparent is None or out_of_bag is None:
        return [], {}
    mean = apparent.mean + context.variance_inflation * (out_of_bag.mean - apparent.mean)
    return [_Scored(ensemble.apparent, apparent, replace(out_of_bag, mean=mean), ensemble.out_of_bag)], ensemble.shares


def _corrected(scored: Sequence[_Scored], chosen: int, margins: np.ndarray | None, context: CVContext) -> float:
    """The score of the one at `chosen`: the best by its mean, or the most wanted within `margins` of the best."""
    sign, unbiased = context.metric.sign, [one.out_of_bag for one in scored]
    if margins is None:
        selected_on, margins, order = [one.apparent for one in scored], np.zeros(len(scored)), np.arange(len(scored))
    else:
        selected_on, order = unbiased, _by_preference(scored, context)
    corrected = corrected_score(selected_on, unbiased, partial(_choose, sign, margins, order), chosen, context)
    return float(np.clip(sign * min(sign * corrected, sign * scored[chosen].apparent.mean), *context.metric.bounds))


def _evidence(scored: Sequence[_Scored], chosen: int, context: CVContext) -> Evidence | None:
    """The selection bias is that of taking the best of the models that lead the baseline. None if `chosen` does not.

    Those behind it are left out. One wild prediction puts a model there, and every draw that misses that row may pick
    it. That is a risk of choosing, which `cv_corrected` counts, but it says nothing of the model that was chosen.
    """
    baseline = next((index for index, one in enumerate(scored) if one.result.candidate.family == BASELINE), 0)
    if chosen >= baseline:
        return None
    result, corrected = scored[chosen].out_of_bag_result, _corrected(scored[: baseline + 1], 0, None, context)
    sign, score = context.metric.sign, mean_score(result, context) or 0.0
    return fold_evidence(result, scored[baseline].result, max(sign * (score - corrected), 0), context)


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
    if not any(context.may_ship(one.result) for one in scored):
        reason = next((failure.reason for failure in failed if failure.name == BASELINE), "it did not finish")
        raise InputError(f"No model can be ranked, not even the baseline: {reason}. Change metric or folds.")
    return scored, failed


def _by_preference(scored: Sequence[_Scored], context: CVContext) -> np.ndarray:
    """Indices in the leaderboard, the most wanted first. Between equals, the better mean stays ahead."""
    complexity, cost = [one.complexity for one in scored], [one.result.cost for one in scored]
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
            one.name,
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
