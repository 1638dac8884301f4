"""Which candidates the data cannot tell from the best: a paired test of their out-of-fold scores."""

from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit

from foldwise.selection.contest import Contest
from foldwise.selection.scores import Score, standard_errors

LEVEL = 0.05
_ROUNDING = 1e-9


def tie_margins(scores: Sequence[Score], best: Score, contest: Contest) -> np.ndarray:
    """How far behind `best` each candidate may be before it counts as worse."""
    errors = standard_errors(scores, contest, less=best)
    if contest.by_loss:
        # One wild prediction widens the error as much as the gap, and would pass for a tie. Between models that are
        # equally good, the error of the difference is at most the sum of their own.
        errors = np.minimum(errors, 2 * standard_errors([best], contest))
    return _critical_value(len(scores) - 1, contest) * errors + _ROUNDING * abs(best.mean)


def _critical_value(rivals: int, contest: Contest) -> float:
    """Student's, with allowances for shared training rows and for the luck of being the best of many.

    The held-out rows cannot show the luck of the training rows, so Nadeau and Bengio (2003) widen the variance by
    1 + held-out rows / training rows, which is 2.25 for five folds. For the luck of the best, the level is divided
    among its rivals. Under a loss, a model pays for the noise that it learns, and the larger allowance covers both.
    Under other metrics, useless models are exactly level with the baseline, and one of them would often pass it.
    """
    freedom = contest.dependence.freedom
    widening = np.sqrt(1 + len(contest.dependence.rows) / np.mean([len(fold.training) for fold in contest.folds]))
    among_rivals = stdtrit(freedom, 1 - LEVEL / max(rivals, 1)) * (1 if contest.by_loss else np.sqrt(contest.echo))
    return float(max(stdtrit(freedom, 1 - LEVEL / 2) * widening, among_rivals))
