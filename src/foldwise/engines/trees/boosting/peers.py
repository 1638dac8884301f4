"""Statistics of a table whose parts lie on several machines, with the digits that one machine would get."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from foldwise.engines.trees.boosting import losses
from foldwise.engines.trees.boosting.rules import Totals
from foldwise.models.trees.boosted import PINBALL, BoostingLoss

# NumPy adds up to this many values in one loop, and halves longer runs at a multiple of 8.
_PAIRWISE_BLOCK = 128
_SIGN = np.uint64(1 << 63)
_DIGIT_BITS = 4


class Peers(Protocol):
    """The holders of a table's parts, in the order of their rows. All make the same calls, and get the same answers."""

    rank: int

    def add(self, values: np.ndarray) -> np.ndarray:
        """The sum of everyone's array, which may overwrite it."""

    def gather(self, value: Any) -> list[Any]:
        """Everyone's value."""


def whole_totals(parts: Sequence[Totals]) -> Totals:
    rows, weights, sizes, hessians = map(np.array, zip(*parts, strict=True))
    mean_weight, hessian_size = (float(np.average(means, weights=rows)) for means in (weights, hessians))
    return Totals(int(rows.sum()), mean_weight, float(sizes.max()), hessian_size)


def best_constant(
    peers: Peers, counts: Sequence[int], target: np.ndarray, weight: np.ndarray | None, loss: BoostingLoss
) -> np.ndarray:
    """As `losses.best_constant`. `counts` are the rows of each part."""
    if loss.kind == PINBALL:
        return quantiles(peers, [(target, weight)], loss.quantile)
    if not loss.classes:
        weighted = _pairwise_sum(peers, counts, target if weight is None else target * weight)
        mean = weighted / (sum(counts) if weight is None else _pairwise_sum(peers, counts, weight))
        return losses.best_constant(loss, np.array([mean]), None)
    classes, codes = np.arange(loss.classes), target.astype(np.intp)
    if weight is None:
        return losses.best_constant(loss, classes, peers.add(np.bincount(codes, minlength=loss.classes)))
    totals: np.ndarray = np.zeros(loss.classes)
    for rank in range(len(counts)):  # one machine adds weights in the order of the rows
        if rank == peers.rank:
            totals = np.bincount(np.append(classes, codes), np.append(totals, weight))
        totals = peers.gather(totals)[rank]
    return losses.best_constant(loss, classes, totals)


def _pairwise_sum(peers: Peers, counts: Sequence[int], values: np.ndarray) -> float:
    """Follow NumPy's order of additions. Each part sums the runs within it, and gives the rows of the others."""
    ends = np.cumsum(counts)
    first = int(ends[peers.rank]) - len(values)

    def visit(start: int, stop: int, add_up: Callable[[int, int, bool], float]) -> float:
        is_within = not ((start < ends) & (ends < stop)).any()
        if is_within or stop - start <= _PAIRWISE_BLOCK:
            return add_up(start, stop, is_within)
        middle = start + (stop - start) // 16 * 8
        return visit(start, middle, add_up) + visit(middle, stop, add_up)

    own: dict[int, np.ndarray] = {}

    def offer(start: int, stop: int, is_within: bool) -> float:
        if len(run := values[max(start - first, 0) : max(stop - first, 0)]):
            own[start] = run.sum(keepdims=True) if is_within else run
        return 0.0

    visit(0, ends[-1], offer)
    offers = peers.gather(own)
    return visit(0, ends[-1], lambda start, *_: np.concatenate([one[start] for one in offers if start in one]).sum())


def quantiles(peers: Peers, sets: Sequence[tuple[np.ndarray, np.ndarray | None]], share: float) -> np.ndarray:
    """`weighted_quantile` of each set of float64 values and weights, found a few bits at a time."""
    keys, running = zip(*(_ordered(*one) for one in sets), strict=True)
    everything = peers.add(np.array([weights[-1] for weights in running]))
    wanted, slack = everything * share, everything * 1e-12
    pivots, digits = np.zeros(len(sets), np.uint64), np.arange(1 << _DIGIT_BITS, dtype=np.uint64)
    for shift in reversed(range(0, 64, _DIGIT_BITS)):
        ends = pivots[:, None] | digits << shift | (1 << shift) - 1
        own = [weights[one.searchsorted(end, "right")] for one, weights, end in zip(keys, running, ends, strict=True)]
        below = peers.add(np.array(own))
        chosen = ((below >= (wanted - slack)[:, None]) & (below > 0)).argmax(axis=1)
        pivots |= digits[chosen] << shift
    last = np.iinfo(np.uint64).max
    after = (one[one.searchsorted(pivot, "right") :] for one, pivot in zip(keys, pivots, strict=True))
    following = np.min(peers.gather(np.array([one[0] if len(one) else last for one in after], np.uint64)), axis=0)
    is_tied = (below[np.arange(len(sets)), chosen] <= wanted + slack) & (following != last)
    lows, highs = _values(pivots), _values(np.where(is_tied, following, pivots))
    return np.where(is_tied, lows / 2 + highs / 2, lows)


def _ordered(values: np.ndarray, weight: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Ascending integers that sort as the values do, and the weight before each and after the last."""
    bits = (values + 0.0).view(np.uint64)
    keys = np.where(bits & _SIGN, ~bits, bits | _SIGN)
    if weight is None:
        return np.sort(keys), np.arange(len(keys) + 1.0)
    keys, weight = keys[weight > 0], weight[weight > 0]
    order = np.argsort(keys)
    return keys[order], np.append(0.0, np.cumsum(weight[order]))


def _values(keys: np.ndarray) -> np.ndarray:
    return np.where(keys & _SIGN, keys ^ _SIGN, ~keys).view(np.float64)
