"""Which candidates tie with the best, and how much of the winner's score is selection bias.

Ties come from a paired t-test of out-of-fold scores, with the corrected variance of Nadeau and Bengio (2003) and a
Bonferroni correction. The bias is removed by bootstrap bias-corrected cross-validation (BBC-CV: Tsamardinos, Greasidou
and Borboudakis, 2018).
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import stdtrit

from foldwise.objectives.metrics import ROC_AUC
from foldwise.runtime.blas import one_blas_thread
from foldwise.selection.context import CVContext, CVResult
from foldwise.selection.scores import Score, cross_validated, standard_errors

LEVEL = 0.05
_ROUNDING = 1e-9


def tie_margins(scores: Sequence[Score], results: Sequence[CVResult], best: int, context: CVContext) -> np.ndarray:
    """How far behind the one at `best` each candidate may be before it counts as worse."""
    errors = standard_errors(scores, context, less=scores[best])
    if context.metric.measures_error:
        # One wild prediction widens the error as much as the gap, and would pass for a tie. Between models that are
        # equally good, the error of the difference is at most the sum of their own.
        errors = np.minimum(errors, 2 * standard_errors([scores[best]], context))
    plain, widened = _critical_values(len(scores) - 1, context)
    margins = widened * errors
    if context.metric.reads == "decisions":
        # Decisions discard most of the evidence. Where only the widening makes a tie, the order of the rows is asked.
        gaps = scores[best].mean - np.array([score.mean for score in scores])
        for index in np.flatnonzero((plain * errors < gaps) & (gaps <= margins)).tolist():
            if _orders_worse(results[index], results[best], widened, context):
                margins[index] = plain * errors[index]
    return margins + _ROUNDING * abs(scores[best].mean)


def _orders_worse(result: CVResult, best: CVResult, critical: float, context: CVContext) -> bool:
    """By ROC AUC. A loss would also count poor calibration, which a later step mends."""
    by_area = replace(context, objective=replace(context.objective, metric=ROC_AUC))
    own, other = cross_validated(result, by_area), cross_validated(best, by_area)
    return bool(own and other and other.mean - own.mean > critical * standard_errors([own], context, less=other)[0])


def _critical_values(rivals: int, context: CVContext) -> tuple[float, float]:
    """Student's, allowing for multiple comparisons; then also widened for shared training rows.

    The held-out rows cannot show the variance due to the training rows, so Nadeau and Bengio widen it by
    1 + held-out rows / training rows, which is 2.25 for five folds. The level is divided among the
    best's rivals. Under a loss, a model pays for the noise that it learns, and the larger allowance covers both.
    Under other metrics, useless models are exactly level with the baseline, and one of them would often pass it.
    """
    degrees_of_freedom = context.dependence.degrees_of_freedom
    widening = np.sqrt(1 + len(context.dependence.rows) / np.mean([len(fold.training) for fold in context.folds]))
    alone, among_rivals = stdtrit(degrees_of_freedom, [1 - LEVEL / 2, 1 - LEVEL / max(rivals, 1)])
    inflation = 1 if context.metric.measures_error else np.sqrt(context.variance_inflation)
    return float(max(alone, among_rivals)), float(max(alone * widening, among_rivals * inflation))


@one_blas_thread()
def corrected_score(
    apparent: Sequence[Score],
    out_of_bag: Sequence[Score],
    choose: Callable[[np.ndarray], np.ndarray],
    chosen: int,
    context: CVContext,
) -> float:
    """BBC-CV: the choice is made again on each bootstrap draw, and scored on the draw's out-of-bag units.

    `choose` picks a candidate for each row of (draws, candidates) scores, which are resampled from `apparent`. The
    picks are scored by `out_of_bag`, which differs for the ensemble, as its weights are a choice too. Without the
    variance inflation, about a third of the bias would stay.
    """
    counts = context.bootstrap.counts
    counts = counts[(counts == 0).any(axis=1)]
    if not len(counts):
        return out_of_bag[chosen].mean
    picks = choose(_resampled(apparent, counts, context))
    missed = _resampled(out_of_bag, counts == 0, context)
    # Measured against one candidate on the same draws, so that a choice that never changes is not moved by chance.
    return out_of_bag[chosen].mean + float((missed[np.arange(len(picks)), picks] - missed[:, chosen]).mean())


def _resampled(scores: Sequence[Score], counts: np.ndarray, context: CVContext) -> np.ndarray:
    units = context.bootstrap.units
    sums = np.array([units.sums(score.influence) for score in scores])
    deviations = counts @ sums.T / (counts @ units.shares)[:, None]
    return np.array([score.mean for score in scores]) + np.sqrt(context.variance_inflation) * deviations
