"""Which candidates the data cannot tell from the best: a paired test of their out-of-fold scores."""

from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit

from foldwise.selection.contest import Contest
from foldwise.selection.scores import Score, standard_errors

LEVEL = 0.05
_UNBOUNDED = ("log_loss", "rmse", "mae", "r2")
_ROUNDING = 1e-9


def tie_margins(scores: Sequence[Score], best: Score, contest: Contest) -> np.ndarray:
    """How far behind `best` each candidate may be before it counts as worse."""
    errors = standard_errors(scores, contest, less=best)
    if contest.metric in _UNBOUNDED:
        # One wild prediction widens the error as much as the gap, and would pass for a tie. Between models that are
        # equally good, the error of the difference is at most the sum of their own.
        errors = np.minimum(errors, 2 * standard_errors([best], contest))
    return _critical_value(len(scores) - 1, contest) * errors + _ROUNDING * abs(best.mean)


def _critical_value(rivals: int, contest: Contest) -> float:
    """The larger of two allowances. Each is cautious by itself, and their product would tie plainly worse models.

    Folds share training rows, whose luck the held-out rows cannot show: Nadeau and Bengio (2003) widen the variance
    by 1 + held-out rows / training rows, which is 2.25 for five folds. And the best of many rivals is ahead by luck,
    for which the level is divided among them.
    """
    freedom = contest.dependence.freedom
    overlap = 1 + len(contest.dependence.rows) / np.mean([len(fold.training) for fold in contest.folds])
    return float(max(stdtrit(freedom, 1 - LEVEL / 2) * np.sqrt(overlap), stdtrit(freedom, 1 - LEVEL / max(rivals, 1))))
