"""Which candidates the data cannot tell from the best: a paired test of their out-of-fold scores."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import stdtrit

from foldwise.selection.contest import CVContext
from foldwise.selection.scores import Score, cross_validated, standard_errors
from foldwise.selection.validated import Validated

LEVEL = 0.05
_ROUNDING = 1e-9


def tie_margins(scores: Sequence[Score], results: Sequence[Validated], best: int, contest: CVContext) -> np.ndarray:
    """How far behind the one at `best` each candidate may be before it counts as worse."""
    errors = standard_errors(scores, contest, less=scores[best])
    if contest.by_loss:
        # One wild prediction widens the error as much as the gap, and would pass for a tie. Between models that are
        # equally good, the error of the difference is at most the sum of their own.
        errors = np.minimum(errors, 2 * standard_errors([scores[best]], contest))
    plain, widened = _critical_values(len(scores) - 1, contest)
    margins = widened * errors
    if not contest.by_loss and contest.metric not in ("roc_auc", "average_precision"):
        # Decisions discard most of the evidence. Where only the widening makes a tie, the order of the rows is asked.
        gaps = scores[best].mean - np.array([score.mean for score in scores])
        for place in np.flatnonzero((plain * errors < gaps) & (gaps <= margins)).tolist():
            if _orders_worse(results[place], results[best], widened, contest):
                margins[place] = plain * errors[place]
    return margins + _ROUNDING * abs(scores[best].mean)


def _orders_worse(result: Validated, best: Validated, critical: float, contest: CVContext) -> bool:
    """By ROC AUC. A loss would also count poor calibration, which a later step mends."""
    by_area = replace(contest, metric="roc_auc")
    own, other = cross_validated(result, by_area), cross_validated(best, by_area)
    return bool(own and other and other.mean - own.mean > critical * standard_errors([own], contest, less=other)[0])


def _critical_values(rivals: int, contest: CVContext) -> tuple[float, float]:
    """Student's, allowing for the luck of being the best of many; then also widened for shared training rows.

    The held-out rows cannot show the luck of the training rows, so Nadeau and Bengio (2003) widen the variance by
    1 + held-out rows / training rows, which is 2.25 for five folds. For the luck of the best, the level is divided
    among its rivals. Under a loss, a model pays for the noise that it learns, and the larger allowance covers both.
    Under other metrics, useless models are exactly level with the baseline, and one of them would often pass it.
    """
    freedom = contest.dependence.freedom
    widening = np.sqrt(1 + len(contest.dependence.rows) / np.mean([len(fold.training) for fold in contest.folds]))
    alone, among_rivals = stdtrit(freedom, [1 - LEVEL / 2, 1 - LEVEL / max(rivals, 1)])
    echo = 1 if contest.by_loss else np.sqrt(contest.echo)
    return float(max(alone, among_rivals)), float(max(alone * widening, among_rivals * echo))
