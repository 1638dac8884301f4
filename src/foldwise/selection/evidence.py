"""Whether the model that ships beats the baseline: one answer, from the folds and the test rows together.

It is an intersection-union test (Berger, 1982), so its level is that of each part. Both parts are paired tests of the
metric itself (Diebold and Mariano, 1995). A test of ranks or of trimmed losses could pass a model whose mean is worse.

- The model is ahead of the baseline.
- It is ahead of its own predictions, dealt to other rows. Under heavy tails the training mean is a poor constant, which
  a model can beat with no help from the features; shuffled, it keeps that lead and loses any other. For a real signal
  this gap is about twice as wide as the first, so it can be held to a stricter level at little cost in power.

The folds and the test rows are strata, so a gain that differs between them is not taken for noise.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import stdtrit

from foldwise.fitted.leaderboard import BETTER, NO_BETTER, NOT_SHOWN, Answer, Evidence, Gain, Ranking
from foldwise.objectives.dependence import Dependence
from foldwise.objectives.intervals import TAIL
from foldwise.objectives.metrics import Metric
from foldwise.objectives.outcome import Outcome
from foldwise.selection.context import CVContext, CVResult
from foldwise.selection.scores import cross_validated

BASELINE_LEVEL, SHUFFLED_LEVEL = 0.05, 0.01  # one-sided
# A shuffle adds noise of its own. Where rows are few, and so is the work, several are averaged.
_MOST_SHUFFLES, _SHUFFLED_ROWS = 8, 20_000
_ROUNDING = 1e-9  # of the score

type Assessed = tuple[float, np.ndarray]  # a score, and each row's influence on it


def fold_evidence(result: CVResult, baseline: CVResult, bias: float, context: CVContext) -> Evidence | None:
    """`bias` is how far the score of `result` is flattered by its having been chosen."""
    prediction = np.concatenate(result.by_fold)
    dealt = (prediction[donors] for donors in _shuffles(context.weight, context.seed))
    shuffled = (replace(result, by_fold=[one[span] for span in context.spans]) for one in dealt)
    scores = (cross_validated(one, context) for one in (result, baseline, *shuffled))
    assessed = [None if one is None else (one.mean, one.influence) for one in scores]
    evidence = _evidence(assessed, context.metric, context.dependence)
    if evidence is None:
        return None
    over_baseline, over_shuffled = (
        replace(gain, estimate=gain.estimate - bias) for gain in (evidence.over_baseline, evidence.over_shuffled)
    )
    # All of a gain over shuffled predictions may be noise that was learned, which is what the inflation is for.
    error = over_shuffled.standard_error * math.sqrt(context.variance_inflation)
    return Evidence(evidence.rows, over_baseline, replace(over_shuffled, standard_error=error))


def held_out_evidence(
    outcome: Outcome, baseline: Outcome, metric: Metric, dependence: Dependence, seed: int
) -> Evidence | None:
    """Of rows that played no part in the choice. None if they are too few, or leave the metric undefined."""
    if len(dependence.units) < 2:
        return None
    dealt = map(outcome.take, _shuffles(outcome.shares, seed))
    shuffled = (replace(outcome, prediction=one.prediction, decided=one.decided) for one in dealt)
    return _evidence([metric.score_with_influence(one) for one in (outcome, baseline, *shuffled)], metric, dependence)


def _evidence(scores: Sequence[Assessed | None], metric: Metric, dependence: Dependence) -> Evidence | None:
    """From the model's score, the baseline's, and that of each shuffle."""
    if len(defined := [score for score in scores if score is not None]) < len(scores):
        return None
    own, baseline, *shuffles = defined
    shuffled = float(np.mean([one[0] for one in shuffles])), np.mean([one[1] for one in shuffles], axis=0)
    gains = (paired_gain(own, rival, metric.sign, dependence) for rival in (baseline, shuffled))
    return Evidence(len(dependence.rows), *gains)


def paired_gain(own: Assessed, rival: Assessed, sign: int, dependence: Dependence) -> Gain:
    """Two models that predict the same must not differ by their rounding errors, which have no variance."""
    error = np.sqrt(dependence.variance(own[1] - rival[1])) + _ROUNDING * abs(rival[0])
    return Gain(float(sign * (own[0] - rival[0])), float(error), float(dependence.degrees_of_freedom))


def gain_interval(gain: Gain, tail: float = TAIL) -> tuple[float, float]:
    reach = float(stdtrit(gain.degrees_of_freedom, 1 - tail)) * gain.standard_error
    return gain.estimate - reach, gain.estimate + reach


def judged(ranking: Ranking, folds: Evidence | None, test: Evidence | None = None) -> Ranking:
    """With the answer that this evidence for its chosen model gives."""
    if ranking.choice is ranking.baseline:
        return replace(ranking, evidence=None).with_answer(NO_BETTER)
    return replace(ranking, evidence=folds).with_answer(_answer(folds, test))


def _answer(folds: Evidence | None, test: Evidence | None) -> Answer:
    """`folds` is None for a model that trails the baseline. Test rows on which it clearly trails overrule the folds."""
    if folds is None or (test is not None and gain_interval(test.over_baseline)[1] < 0):
        return NO_BETTER
    both = pooled(folds, test)
    leads = gain_interval(both.over_baseline, BASELINE_LEVEL)[0], gain_interval(both.over_shuffled, SHUFFLED_LEVEL)[0]
    if min(leads) > 0:
        return BETTER
    is_ahead = any(one.over_baseline.estimate > 0 for one in (folds, test) if one)
    return NOT_SHOWN if is_ahead else NO_BETTER


def pooled(first: Evidence, second: Evidence | None) -> Evidence:
    """The means over the rows of both, with the Welch-Satterthwaite degrees of freedom."""
    if second is None:
        return first
    rows = first.rows + second.rows
    shares = np.array([first.rows, second.rows]) / rows

    def mean(*gains: Gain) -> Gain:
        errors = shares * [gain.standard_error for gain in gains]
        error = math.hypot(*errors)
        freedom = 1 / np.sum((errors / error) ** 4 / [gain.degrees_of_freedom for gain in gains]) if error else 1
        return Gain(float(shares @ [gain.estimate for gain in gains]), error, float(freedom))

    over_baseline = mean(first.over_baseline, second.over_baseline)
    return Evidence(rows, over_baseline, mean(first.over_shuffled, second.over_shuffled))


def _shuffles(weight: np.ndarray, seed: int) -> Iterator[np.ndarray]:
    """For each row, another whose prediction it takes. They are drawn by weight, with systematic resampling."""
    rows, totals, random = len(weight), np.cumsum(weight), np.random.default_rng([seed, len(weight)])
    donors = np.searchsorted(totals, (np.arange(rows) + 0.5) / rows * totals[-1])
    return (random.permutation(donors) for _ in range(min(_MOST_SHUFFLES, math.ceil(_SHUFFLED_ROWS / rows))))
