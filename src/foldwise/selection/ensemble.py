"""Bagged greedy ensemble selection (Caruana et al., 2004) over out-of-fold predictions.

Greedy selection runs once for each bootstrap draw and the weights are averaged, so that no candidate gets in on a few
lucky rows. All draws run at once on a quadratic model of the loss, in which a draw changes only the gradient. The
average has many small weights; the fewest candidates that predict like it are what ships.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from foldwise.fitted.leaderboard import ENSEMBLE
from foldwise.objectives.losses import Surrogate
from foldwise.runtime.blas import one_blas_thread
from foldwise.selection.context import CVContext, CVResult
from foldwise.selection.plan import Candidate
from foldwise.selection.scores import is_finite

PICKS = 40
MAX_MEMBERS = 8
NEGLIGIBLE_GAIN = 5e-4  # a share of the loss
_FIRST_MEMBERS = 4  # the first weights are even over the best few, among those with at most twice the least loss
# The loss is expanded once for each of these, around the latest weights with this share spread over all candidates.
# That keeps the centre off the pole of the log loss, where no quadratic holds. On few rows, a second step overfits.
_SPREADS, _SPREADS_ON_FEW_ROWS, _FEW_ROWS = (0.05, 0.01), (0.02,), 1_000


@dataclass(frozen=True)
class Ensemble:
    shares: dict[str, float]  # of its members
    apparent: CVResult
    out_of_bag: CVResult  # each row predicted by an ensemble that was selected without its unit


def greedy_shares(results: Sequence[CVResult], context: CVContext) -> dict[str, float]:
    """The ensemble's weight for each of its members. There may be just one."""
    usable = [result for result in results if is_finite(result)]
    return _named(_select(usable, context)[0], usable) if usable else {}


def make_ensemble(results: Sequence[CVResult], context: CVContext) -> Ensemble | None:
    """From candidates whose predictions are finite. None if no mix gains on one of them alone."""
    weights, out_of_bag_weights = _select(results, context)
    if np.count_nonzero(weights) < 2:
        return None
    members = [(weight, result) for weight, result in zip(weights, results, strict=True) if weight]
    by_fold = [
        reduce(np.add, [weight * one.by_fold[fold] for weight, one in members]) for fold in range(len(context.folds))
    ]
    in_fold = reduce(np.add, [weight * one.in_fold for weight, one in members])
    candidate, cost = Candidate(ENSEMBLE, ENSEMBLE, {}), float(sum(one.cost for _, one in members))
    apparent, out_of_bag = (
        CVResult(candidate, predictions, in_fold, results[0].in_fold_rows, {}, cost)
        for predictions in (by_fold, _mixed_by_unit(out_of_bag_weights, results, context))
    )
    return Ensemble(_named(weights, results), apparent, out_of_bag)


@one_blas_thread()
def _select(results: Sequence[CVResult], context: CVContext) -> tuple[np.ndarray, np.ndarray]:
    """The (candidates,) weights, and (units, candidates) weights from only the draws that missed each unit."""
    shares = context.weight / context.weight.sum()
    surrogate = context.metric.surrogate(context.objective.target, context.y, _stacked(results, context), shares)
    alone = surrogate.loss(surrogate.values) @ shares
    first = np.argsort(alone, kind="stable")[: np.clip(np.sum(alone <= 2 * alone.min()), 1, _FIRST_MEMBERS)]
    average = np.bincount(first, minlength=len(results)) / len(first)
    for spread in _SPREADS_ON_FEW_ROWS if len(context.dependence.rows) < _FEW_ROWS else _SPREADS:
        centre = average + spread * surrogate.has_pole * (1 / len(results) - average)
        gradients, hessian = _expand(surrogate, centre, shares, context)
        by_draw = _greedy(gradients, hessian)
        average = by_draw.mean(axis=0)

    by_size = _imitate(np.tile(average, (MAX_MEMBERS, 1)), hessian, np.arange(1, MAX_MEMBERS + 1))
    losses = surrogate.loss(by_size @ surrogate.values) @ shares
    distances = ((by_size - average) @ hessian * (by_size - average)).sum(axis=1) / 2
    # Both must be small: the loss alone would favour whichever members were lucky on these rows.
    shortfalls = np.maximum(losses - losses[-1], distances - distances[-1])
    size = int(np.argmax(shortfalls <= NEGLIGIBLE_GAIN * abs(losses[-1]))) + 1

    missed = (context.bootstrap.counts == 0) + 1e-9  # a unit that no draw missed gets the plain average
    return by_size[size - 1], _imitate(missed.T @ by_draw / missed.sum(axis=0)[:, None], hessian, np.array(size))


def _stacked(results: Sequence[CVResult], context: CVContext) -> np.ndarray:
    """(candidates, entries): the predicted values, or the probabilities of the true classes."""
    stacked, n_classes = np.empty((len(results), len(context.y))), context.objective.target.n_classes
    for fold, span in enumerate(context.spans):
        true_cells = np.arange(span.stop - span.start) * n_classes + context.y[span]
        for row, result in zip(stacked, results, strict=True):
            row[span] = result.by_fold[fold].take(true_cells) if n_classes else result.by_fold[fold]
    return stacked


def _expand(
    surrogate: Surrogate, centre: np.ndarray, shares: np.ndarray, context: CVContext
) -> tuple[np.ndarray, np.ndarray]:
    """Each draw's gradient g, and one Hessian H, such that weights w that sum to 1 lose about g.w + w.H.w / 2."""
    mixed, units, counts = centre @ surrogate.values, context.bootstrap.units, context.bootstrap.counts
    moves = surrogate.values - mixed
    gradients = counts @ units.sums(moves * (surrogate.gradient(mixed) * shares)).T / (counts @ units.shares)[:, None]
    moves *= np.sqrt(surrogate.hessian(mixed) * shares)
    return gradients, moves @ moves.T


def _greedy(gradients: np.ndarray, hessian: np.ndarray, most: np.ndarray | None = None) -> np.ndarray:
    """For each row of gradients, the weights after picking, with replacement, whatever leaves the least loss.

    With counts n after t picks, adding candidate c leaves a loss that grows with (t + 1) g[c] + (H n)[c] + H[c, c] / 2.
    """
    rows, counts = np.arange(len(gradients)), np.zeros(gradients.shape)
    losses, sizes = np.tile(hessian.diagonal() / 2, (len(rows), 1)), np.zeros(len(rows))
    for _ in range(PICKS):
        losses += gradients
        picked = losses.argmin(axis=1)
        counts[rows, picked] += 1
        losses += hessian[picked]
        if most is not None:
            sizes += (is_new := counts[rows, picked] == 1)
            if (full := is_new & (sizes == most)).any():
                losses[full[:, None] & (counts == 0)] = np.inf
    return counts / PICKS


def _imitate(weights: np.ndarray, hessian: np.ndarray, most: np.ndarray) -> np.ndarray:
    """For each row of weights, at most `most` of its candidates, weighted to predict most nearly the same."""
    return _greedy(np.where(weights > 1e-6, -weights @ hessian, np.inf), hessian, most)


def _mixed_by_unit(weights: np.ndarray, results: Sequence[CVResult], context: CVContext) -> list[np.ndarray]:
    used = np.flatnonzero(weights.any(axis=0)).tolist()
    by_entry = weights[:, used][context.bootstrap.units.codes].T
    return [
        np.einsum("ce,ce...->e...", by_entry[:, span], np.array([results[index].by_fold[fold] for index in used]))
        for fold, span in enumerate(context.spans)
    ]


def _named(weights: np.ndarray, results: Sequence[CVResult]) -> dict[str, float]:
    return {result.candidate.name: float(weight) for result, weight in zip(results, weights, strict=True) if weight}
