"""A candidate's cross-validated score, and its standard error."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from foldwise.decision.thresholds import tuned_decisions, tuned_rule
from foldwise.families import BASELINE
from foldwise.objectives.metrics import Outcome
from foldwise.selection.context import CVContext, CVResult

# A rule is tuned on all parts but the one that it decides. On many rows, half of them find the same rule.
_RULE_PARTS, _MANY_ENTRIES = 5, 5_000


@dataclass(frozen=True)
class Score:
    mean: float
    by_fold: np.ndarray  # one value if the folds are pooled
    influence: np.ndarray  # each entry's, on the mean


def mean_score(result: CVResult, context: CVContext) -> float | None:
    """The `cv_mean` that the leaderboard would show, or None if the candidate cannot be ranked."""
    if not is_finite(result):
        return None
    scores = [context.metric.score(outcome) for outcome in _outcomes(result, context)]
    defined = [score for score in scores if score is not None]
    return float(np.mean(defined)) if len(defined) == len(scores) else None


def is_finite(result: CVResult) -> bool:
    return all(np.isfinite(prediction).all() for prediction in (*result.by_fold, result.in_fold))


def cross_validated(result: CVResult, context: CVContext) -> Score | None:
    """None if the metric is undefined."""
    outcomes, scores, influences = _outcomes(result, context), [], []
    for outcome in outcomes:
        if (assessed := context.metric.score_with_influence(outcome)) is None:
            return None
        scores.append(assessed[0])
        influences.append(assessed[1])
    by_fold = np.array(scores)
    mean = float(by_fold.mean())
    # A fold's distance from the mean is shared among its entries, or a fold that is one group would show no spread.
    offsets = [(score - mean) * outcome.shares for score, outcome in zip(scores, outcomes, strict=True)]
    return Score(mean, by_fold, (np.concatenate(influences) + np.concatenate(offsets)) / len(scores))


def training_score(result: CVResult, context: CVContext) -> float | None:
    rows, positions = context.rows, result.in_fold_rows
    outcome = Outcome(context.objective.target, rows.y[positions], result.in_fold, _at(rows.weight, positions))
    return context.metric.score(replace(outcome, decided=tuned_decisions(outcome, context.metric)))


def standard_errors(scores: Sequence[Score], context: CVContext, less: Score | None = None) -> np.ndarray:
    """Of each mean, or of its difference from `less`: by units, or by folds if they disagree more than units explain.

    Folds do when a fit is unstable. Repeats score the same rows again, so they do not count as more folds.
    """
    by_fold = np.array([score.by_fold for score in scores]) - (less.by_fold if less else 0)
    influences = (score.influence - less.influence if less else score.influence for score in scores)
    variance = np.array([context.dependence.variance(influence) for influence in influences])
    if (folds := by_fold.shape[1]) > 1:
        distinct_folds = folds * len(context.dependence.rows) / len(context.positions)
        variance = np.maximum(variance, by_fold.var(axis=1, ddof=1) / distinct_folds)
    return np.sqrt(variance)


def _outcomes(result: CVResult, context: CVContext) -> list[Outcome]:
    """What is scored: each fold, or all as one."""
    predictions, spans = result.by_fold, context.spans
    if context.pooled:
        predictions, spans = [np.concatenate(predictions)], [slice(None)]
        if result.candidate.family == BASELINE and not context.metric.measures_error:
            # Leaving a row out lowers its own class's share, so pooled shares would rank and decide every row wrongly.
            predictions = [np.broadcast_to(predictions[0].mean(axis=0), predictions[0].shape)]
    weight = None if context.rows.weight is None else context.weight
    decided = _decisions(np.concatenate(predictions), context) if context.metric.tunes_rule else None
    return [
        Outcome(context.objective.target, context.y[span], prediction, _at(weight, span), _at(decided, span))
        for span, prediction in zip(spans, predictions, strict=True)
    ]


def _decisions(prediction: np.ndarray, context: CVContext) -> np.ndarray:
    """Class codes under a rule tuned for the metric on other units, as one tuned on the same rows overfits."""
    count = _RULE_PARTS if len(prediction) < _MANY_ENTRIES else 2
    parts, decided = context.bootstrap.units.codes % count, np.zeros(len(prediction), np.int64)
    for part in range(count):
        own, others = np.flatnonzero(parts == part), np.flatnonzero(parts != part)
        if len(others):
            seen = Outcome(
                context.objective.target, context.y[others], prediction.take(others, 0), context.weight[others]
            )
            decided[own] = tuned_rule(seen, context.metric).decide(prediction.take(own, 0))
    return decided


def _at(values: np.ndarray | None, indices: np.ndarray | slice) -> np.ndarray | None:
    return None if values is None else values[indices]
