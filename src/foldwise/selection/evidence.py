"""Whether the model that ships beats the baseline: one answer, from the folds and the test rows together.

It is an intersection-union test (Berger, 1982), so its level is that of each part. Both parts are paired tests of the
metric itself (Diebold and Mariano, 1995). A test of ranks or of trimmed losses could pass a model whose mean is worse.

- The model is ahead of the baseline.
- It is ahead of its own predictions, dealt to other rows. Under heavy tails the training mean is a poor constant, which
  a model can beat with no help from the features; shuffling keeps that kind of lead and removes any other.

The folds and the test rows are strata, so a gain that differs between them is not taken for noise.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import stdtrit

from foldwise.fitted.leaderboard import BETTER, NO_BETTER, NOT_SHOWN, Answer, Evidence, Gain
from foldwise.objectives.dependence import Dependence
from foldwise.objectives.metrics import Metric
from foldwise.objectives.outcome import Outcome
from foldwise.selection.context import CVContext, CVResult
from foldwise.selection.scores import Score, cross_validated

LEVEL = 0.025  # one-sided, so that a 95% interval of the gain leaves out 0
_ROUNDING = 1e-9  # of the score

type Assessed = tuple[float, np.ndarray]  # a score, and each row's influence on it


def fold_evidence(result: CVResult, score: Score, baseline: Score, bias: float, context: CVContext) -> Evidence | None:
    """`bias` is how far `score` is flattered by the choice among candidates. None if the metric is undefined."""
    prediction = np.concatenate(result.by_fold)[_donors(context.weight, context.seed)]
    shuffled = cross_validated(replace(result, by_fold=[prediction[span] for span in context.spans]), context)
    if shuffled is None:
        return None

    def over(rival: Score) -> Gain:
        sign, dependence = context.metric.sign, context.dependence
        gain = paired_gain((score.mean, score.influence), (rival.mean, rival.influence), sign, dependence)
        return replace(
            gain,
            estimate=gain.estimate - bias,
            standard_error=gain.standard_error * float(np.sqrt(context.variance_inflation)),
        )

    return Evidence(len(context.dependence.rows), over(baseline), over(shuffled))


def held_out_evidence(
    outcome: Outcome, baseline: Outcome, metric: Metric, dependence: Dependence, seed: int
) -> Evidence | None:
    """Of rows that played no part in the choice. None if they are too few, or leave the metric undefined."""
    donors = outcome.take(_donors(outcome.shares, seed))
    shuffled = replace(outcome, prediction=donors.prediction, decided=donors.decided)
    own, constant, dealt = (metric.score_with_influence(one) for one in (outcome, baseline, shuffled))
    if own is None or constant is None or dealt is None or len(dependence.units) < 2:
        return None
    return Evidence(len(outcome.y), *(paired_gain(own, rival, metric.sign, dependence) for rival in (constant, dealt)))


def paired_gain(own: Assessed, rival: Assessed, sign: int, dependence: Dependence) -> Gain:
    """Two models that predict the same must not differ by their rounding errors, which have no variance."""
    error = np.sqrt(dependence.variance(own[1] - rival[1])) + _ROUNDING * abs(rival[0])
    return Gain(float(sign * (own[0] - rival[0])), float(error), float(dependence.degrees_of_freedom))


def gain_interval(gain: Gain) -> tuple[float, float]:
    reach = float(stdtrit(gain.degrees_of_freedom, 1 - LEVEL)) * gain.standard_error
    return gain.estimate - reach, gain.estimate + reach


def answer(folds: Evidence | None, test: Evidence | None = None) -> Answer:
    """`folds` is None if the baseline itself ships. Test rows on which it clearly wins overrule the folds."""
    if folds is None or (test is not None and gain_interval(test.over_baseline)[1] < 0):
        return NO_BETTER
    strata = [folds] if test is None else [folds, test]
    rows = [stratum.rows for stratum in strata]
    over_baseline = _pooled([stratum.over_baseline for stratum in strata], rows)
    over_shuffled = _pooled([stratum.over_shuffled for stratum in strata], rows)
    if min(gain_interval(over_baseline)[0], gain_interval(over_shuffled)[0]) > 0:
        return BETTER
    is_ahead = over_baseline.estimate > 0 or any(gain_interval(stratum.over_baseline)[0] > 0 for stratum in strata)
    return NOT_SHOWN if is_ahead else NO_BETTER


def _pooled(gains: Sequence[Gain], rows: Sequence[int]) -> Gain:
    """The mean over all rows, with the Welch-Satterthwaite degrees of freedom."""
    shares = np.array(rows) / sum(rows)
    errors = shares * [gain.standard_error for gain in gains]
    error = float(np.hypot.reduce(errors))
    freedom = 1 / np.sum((errors / error) ** 4 / [gain.degrees_of_freedom for gain in gains]) if error else 1
    return Gain(float(shares @ [gain.estimate for gain in gains]), error, float(freedom))


def _donors(weight: np.ndarray, seed: int) -> np.ndarray:
    """For each row, another whose prediction it takes. They are drawn by weight, with systematic resampling."""
    totals = np.cumsum(weight)
    points = (np.random.default_rng([seed, len(weight)]).permutation(len(weight)) + 0.5) / len(weight)
    return np.searchsorted(totals, points * totals[-1])
