"""Greedy ensemble selection (Caruana et al., 2004) over out-of-fold predictions."""

from collections.abc import Sequence

import numpy as np

from foldwise.runtime.blas import one_blas_thread
from foldwise.selection.contest import Contest
from foldwise.selection.validated import Validated

PICKS = 25
MAX_MEMBERS = 8


@one_blas_thread()
def greedy_shares(results: Sequence[Validated], contest: Contest) -> dict[str, float]:
    """The ensemble's weight for each of its members."""
    results = [result for result in results if all(np.isfinite(part).all() for part in result.by_fold)]
    responses = (np.concatenate(result.by_fold) for result in results)
    regression = contest.target.task == "regression"
    places = np.arange(len(contest.truth))
    values = np.array([one - contest.truth if regression else one[places, contest.truth] + 1e-9 for one in responses])
    counts, total = np.zeros(len(results)), np.zeros(len(places))
    for _ in range(PICKS):
        losses = (np.square(total + values) if regression else -np.log(total + values)) @ contest.weight
        if np.count_nonzero(counts) == MAX_MEMBERS:
            losses[counts == 0] = np.inf
        counts[losses.argmin()] += 1
        total += values[losses.argmin()]
    return {result.candidate.name: float(count / PICKS) for result, count in zip(results, counts, strict=True) if count}
