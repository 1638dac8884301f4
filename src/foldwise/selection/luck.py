"""The chosen model's score without the luck of having been chosen (Tsamardinos, Greasidou and Borboudakis, 2018).

The choice is made again on each bootstrap draw of the out-of-fold predictions, and scored on the units that it missed.
The draws' deviations are widened by the contest's echo, without which about a third of the luck would stay.
"""

from collections.abc import Callable, Sequence

import numpy as np

from foldwise.runtime.blas import one_blas_thread
from foldwise.selection.contest import CVContext
from foldwise.selection.scores import Score


@one_blas_thread()
def corrected_score(
    shown: Sequence[Score],
    unseen: Sequence[Score],
    choose: Callable[[np.ndarray], np.ndarray],
    chosen: int,
    contest: CVContext,
) -> float:
    """`choose` picks a candidate for each row of (draws, candidates) scores, which are resampled from `shown`.

    The picks are scored by `unseen`, which differs for the ensemble, as its weights are a choice too.
    """
    counts = contest.bootstrap.counts
    counts = counts[(counts == 0).any(axis=1)]
    if not len(counts):
        return unseen[chosen].mean
    picks = choose(_resampled(shown, counts, contest))
    missed = _resampled(unseen, counts == 0, contest)
    # Measured against one candidate on the same draws, so that a choice that never changes is not moved by chance.
    return unseen[chosen].mean + float((missed[np.arange(len(picks)), picks] - missed[:, chosen]).mean())


def _resampled(scores: Sequence[Score], counts: np.ndarray, contest: CVContext) -> np.ndarray:
    units = contest.bootstrap.units
    sums = np.array([units.sums(score.influence) for score in scores])
    deviations = counts @ sums.T / (counts @ units.shares)[:, None]
    return np.array([score.mean for score in scores]) + np.sqrt(contest.echo) * deviations
