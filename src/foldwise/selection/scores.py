"""A candidate's cross-validated score, and how much of it could be chance."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from foldwise.decision.thresholds import TUNED, tuned_decisions, tuned_rule
from foldwise.objectives.metrics import METRICS, Outcome
from foldwise.selection.contest import CVContext
from foldwise.selection.validated import Validated

# A rule is tuned on all parts but the one that it decides. On many rows, half of them find the same rule.
_RULE_PARTS, _MANY_ENTRIES = 5, 5_000


@dataclass(frozen=True)
class Score:
    mean: float
    by_fold: np.ndarray  # one value if the folds are pooled
    influence: np.ndarray  # each entry's, on the mean


def mean_score(result: Validated, contest: CVContext) -> float | None:
    """The `cv_mean` that the leaderboard would show, or None if the candidate cannot be ranked."""
    if not is_finite(result):
        return None
    scores = [METRICS[contest.metric].score(outcome) for outcome in _outcomes(result, contest)]
    defined = [score for score in scores if score is not None]
    return float(np.mean(defined)) if len(defined) == len(scores) else None


def is_finite(result: Validated) -> bool:
    return all(np.isfinite(prediction).all() for prediction in (*result.by_fold, result.in_fold))


def cross_validated(result: Validated, contest: CVContext) -> Score | None:
    """None if the metric is undefined."""
    outcomes, scores, influences = _outcomes(result, contest), [], []
    for outcome in outcomes:
        if (assessed := METRICS[contest.metric].score_with_influence(outcome)) is None:
            return None
        scores.append(assessed[0])
        influences.append(assessed[1])
    by_fold = np.array(scores)
    mean = float(by_fold.mean())
    # A fold's distance from the mean is shared among its entries, or a fold that is one group would show no spread.
    offsets = [(score - mean) * outcome.shares for score, outcome in zip(scores, outcomes, strict=True)]
    return Score(mean, by_fold, (np.concatenate(influences) + np.concatenate(offsets)) / len(scores))


def training_score(result: Validated, contest: CVContext) -> float | None:
    rows, positions = contest.rows, result.in_fold_rows
    parts = contest.target, rows.y[positions], result.in_fold, _at(rows.weight, positions)
    return METRICS[contest.metric].score(Outcome(*parts, tuned_decisions(Outcome(*parts), contest.metric)))


def standard_errors(scores: Sequence[Score], contest: CVContext, less: Score | None = None) -> np.ndarray:
    """Of each mean, or of its difference from `less`: by units, or by folds if they disagree more than units explain.

    Folds do when a fit is unstable. Repeats score the same rows again, so they do not count as more folds.
    """
    by_fold = np.array([score.by_fold for score in scores]) - (less.by_fold if less else 0)
    influences = (score.influence - less.influence if less else score.influence for score in scores)
    variance = np.array([contest.dependence.variance(influence) for influence in influences])
    if (folds := by_fold.shape[1]) > 1:
        distinct_folds = folds * len(contest.dependence.rows) / len(contest.positions)
        variance = np.maximum(variance, by_fold.var(axis=1, ddof=1) / distinct_folds)
    return np.sqrt(variance)


def _outcomes(result: Validated, contest: CVContext) -> list[Outcome]:
    """What is scored: each fold, or all as one."""
    responses, spans = result.by_fold, contest.spans
    if contest.pooled:
        responses, spans = [np.concatenate(responses)], [slice(None)]
        if result.candidate.family == "baseline" and not contest.by_loss:
            # Leaving a row out lowers its own class's share, so pooled shares would rank and decide every row wrongly.
            responses = [np.broadcast_to(responses[0].mean(axis=0), responses[0].shape)]
    weight = None if contest.rows.weight is None else contest.weight
    decided = _decisions(np.concatenate(responses), contest) if contest.metric in TUNED else None
    return [
        Outcome(contest.target, contest.y[span], prediction, _at(weight, span), _at(decided, span))
        for span, prediction in zip(spans, responses, strict=True)
    ]


def _decisions(prediction: np.ndarray, contest: CVContext) -> np.ndarray:
    """Class codes under a rule tuned for the metric on other units, as one tuned on the same rows finds luck."""
    count = _RULE_PARTS if len(prediction) < _MANY_ENTRIES else 2
    parts, decided = contest.bootstrap.units.codes % count, np.zeros(len(prediction), np.int64)
    for part in range(count):
        own, others = np.flatnonzero(parts == part), np.flatnonzero(parts != part)
        if len(others):
            seen = Outcome(contest.target, contest.y[others], prediction.take(others, 0), contest.weight[others])
            decided[own] = tuned_rule(seen, contest.metric).decide(prediction.take(own, 0))
    return decided


def _at(values: np.ndarray | None, places: np.ndarray | slice) -> np.ndarray | None:
    return None if values is None else values[places]
