"""Data-parallel boosting on a table whose consecutive rows, or *parts*, lie on several machines.

Each runs the ordinary grower on its part, which is one more level of shards: wherever the grower has summed over rows,
it stops for an all-reduce. So all choose the same splits, and grow the model that one machine would, to the last digit.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

import numpy as np

from foldwise.engines.trees.binning import Bins
from foldwise.engines.trees.boosting import losses
from foldwise.engines.trees.boosting.driver import Driver
from foldwise.engines.trees.boosting.grower import run_phases
from foldwise.engines.trees.boosting.settings import BoostingProblem, BoostingSettings, TargetStats
from foldwise.engines.trees.boosting.state import BoostingState, Phase
from foldwise.engines.trees.boosting.workspace import allocate
from foldwise.models.trees.boosted import PINBALL, BoostedTrees, BoostingLoss
from foldwise.runtime.team import team

# NumPy adds up to this many values in one loop, and halves longer runs at a multiple of 8.
_PAIRWISE_BLOCK = 128
_SIGN = np.uint64(1 << 63)
_DIGIT_BITS = 4


class Communicator(Protocol):
    """The machines, in the order of their rows. All make the same calls, and get the same answers."""

    rank: int
    size: int  # how many there are

    def all_reduce(self, values: np.ndarray) -> np.ndarray:
        """The sum of everyone's array, which may overwrite it."""


def all_gather(network: Communicator, values: np.ndarray) -> np.ndarray:
    """Everyone's array, stacked by rank. Each adds its bytes to the others' zeros, which changes no bit."""
    stacked = np.zeros((network.size, *values.shape), values.dtype)
    stacked[network.rank] = values
    return network.all_reduce(stacked.view(np.uint8)).view(values.dtype)


def boost_part(
    problem: BoostingProblem, settings: BoostingSettings, threads: int, network: Communicator
) -> BoostedTrees:
    """As `boost`, for a fixed number of rounds. Every part has rows, and the same bins, loss and settings."""
    table, y, weight, loss = problem
    if settings.patience is not None or table.is_validation.any():
        raise ValueError("a table in parts cannot stop early")
    stats = all_gather(network, np.array(problem.stats()))
    counts, threads = stats[:, 0].astype(np.int64).tolist(), int(all_gather(network, np.array([threads])).min())
    state = allocate(problem, settings, threads, _whole_table_stats(stats))
    data = state.data
    state.params["is_distributed"], state.params["first_row"] = True, sum(counts[: network.rank])
    if settings.start is None:
        start = best_constant(network, counts, data.y, None if weight is None else data.weight, loss)
    else:
        start = np.array(settings.start, np.float64)
    data.raw[:, :, : len(y)] = start[:, None]
    driver = _DistributedDriver(state, loss, table.bins, start, network)
    with team(partial(run_phases, state), len(state.progress)) as sync:
        driver.run(sync, Phase.GRADIENTS, settings.rounds)
    return BoostedTrees(driver.finish()[0], loss)


class _DistributedDriver(Driver):
    def __init__(
        self, state: BoostingState, loss: BoostingLoss, bins: Bins, start: np.ndarray, network: Communicator
    ) -> None:
        super().__init__(state, loss, bins, start)
        self._network = network
        self._local, self._totals = state.histograms.slots[0], state.histograms.totals[0]
        self._messages = np.empty((state.params[0]["batch_size"], self._local.shape[1] + 2), np.int64)
        self._roots, self._batches = state.progress["root"], state.progress["batch"]
        self._slots, self._rows = state.frontier.nodes["slot"][0], state.frontier.nodes["rows"]
        self._entries = state.frontier.batch[0][["smaller", "larger"]]

    def _run_phase(self, phase: int) -> int:
        if phase == Phase.ALL_REDUCE_HISTOGRAMS:
            self._reduce_histograms()
            return Phase.FIND_SPLITS
        if phase == Phase.ALL_REDUCE_SCALES:
            self._reduce_scales()
            return Phase.RECORD_LOSS
        if phase == Phase.ALL_REDUCE_LEAVES:
            self._reduce_leaves()
            return Phase.SET_LEAF_VALUES
        return super()._run_phase(phase)

    def _reduce_scales(self) -> None:
        runs = self._state.data.run_sums[0]
        own = [[one[:, 0].sum(), one[:, 1].sum(), one[:, 2].max()] for one in runs]
        parts = all_gather(self._network, np.array(own))
        runs[:] = 0
        runs[:, 0, :2], runs[:, 0, 2] = parts[:, :, :2].sum(axis=0), parts[:, :, 2].max(axis=0)

    def _reduce_histograms(self) -> None:
        """All send the left child, with both row counts. Agreeing first on the smaller would double the round trips."""
        totals, slots, rows = self._totals, self._slots[self._roots[0] :], self._rows[:, self._roots[0] :]
        entries = self._entries[: self._batches[0]].tolist()
        children = [(smaller, smaller) if larger < 0 else sorted((smaller, larger)) for smaller, larger in entries]
        message = self._messages[: len(entries)]
        for own, (left, right) in zip(message, children, strict=True):
            own[0], own[1], own[2:] = rows[0, left], rows[0, right], self._local[slots[left]]
        for (_, larger), (left, right), sums in zip(entries, children, self._network.all_reduce(message), strict=True):
            rows[:, left], rows[:, right] = sums[0], sums[1]
            if larger >= 0:  # its slot still holds the parent's total
                np.subtract(totals[slots[larger]], sums[2:], out=totals[slots[right]])
            totals[slots[left]] = sums[2:]

    def _reduce_leaves(self) -> None:
        root, count = self._roots[0], self._state.progress[0]["nodes"]
        ranges, leaf_sums = self._state.rows.ranges[0, :, :count], self._state.rows.leaf_sums[0, :, :count]
        own = np.column_stack([leaf_sums[:, :, :2].sum(axis=0), (ranges[:, :, 1] - ranges[:, :, 0]).sum(axis=0)])
        sums = self._network.all_reduce(own)
        leaf_sums[:] = 0
        leaf_sums[0, :, :2], self._rows[:, root : root + count] = sums[:, :2], sums[:, 2]

    def _renew_leaves(self) -> None:
        state, data = self._state, self._state.data
        nodes = state.frontier.nodes[:, self._roots[0] :][:, : state.progress[0]["nodes"]]
        leaves, residuals = np.flatnonzero(nodes[0]["child"] == 0), []
        for leaf in leaves:
            shards = zip(state.rows.order[0], state.rows.ranges[0, :, leaf], strict=True)
            rows = np.concatenate([order[start:stop] for order, (start, stop, *_) in shards])
            weight = data.weight[rows] if len(data.weight) else None
            residuals.append((data.y[rows] - data.raw[0, 0, rows], weight))
        values = quantiles(self._network, residuals, self._loss.quantile)
        bounded = np.clip(values, nodes[0]["lower"][leaves], nodes[0]["upper"][leaves])
        nodes["value"][:, leaves] = bounded * state.params[0]["learning_rate"]


def _whole_table_stats(stats: np.ndarray) -> TargetStats:
    """From a row of `TargetStats` for each part."""
    rows, weights, sizes, hessians = stats.T.copy()
    mean_weight, hessian_size = (float(np.average(means, weights=rows)) for means in (weights, hessians))
    return TargetStats(int(rows.sum()), mean_weight, float(sizes.max()), hessian_size)


def best_constant(
    network: Communicator, counts: Sequence[int], y: np.ndarray, weight: np.ndarray | None, loss: BoostingLoss
) -> np.ndarray:
    """As `losses.best_constant`. `counts` are the rows of each part."""
    if loss.kind == PINBALL:
        return quantiles(network, [(y, weight)], loss.quantile)
    if not loss.classes:
        weighted = _pairwise_sum(network, counts, y if weight is None else y * weight)
        mean = weighted / (sum(counts) if weight is None else _pairwise_sum(network, counts, weight))
        return losses.best_constant(loss, np.array([mean]), None)
    classes, codes = np.arange(loss.classes), y.astype(np.intp)
    if weight is None:
        return losses.best_constant(loss, classes, network.all_reduce(np.bincount(codes, minlength=loss.classes)))
    totals: np.ndarray = np.zeros(loss.classes)
    for rank in range(len(counts)):  # one machine adds weights in the order of the rows
        if rank == network.rank:
            totals = np.bincount(np.append(classes, codes), np.append(totals, weight))
        totals = all_gather(network, totals)[rank]
    return losses.best_constant(loss, classes, totals)


def _pairwise_sum(network: Communicator, counts: Sequence[int], values: np.ndarray) -> float:
    """Follow NumPy's order of additions. Each part sums the runs within it, and gives the rows of the others."""
    ends = np.cumsum(counts)
    first = int(ends[network.rank]) - len(values)

    def visit(start: int, stop: int, add_up: Callable[[int, int, bool], float]) -> float:
        is_within = not ((start < ends) & (ends < stop)).any()
        if is_within or stop - start <= _PAIRWISE_BLOCK:
            return add_up(start, stop, is_within)
        middle = start + (stop - start) // 16 * 8
        return visit(start, middle, add_up) + visit(middle, stop, add_up)

    own: list[np.ndarray] = []

    def contribute(start: int, stop: int, is_within: bool) -> float:
        own.append(np.full(1 if is_within else stop - start, -0.0))  # adding this zero changes no bit
        if len(run := values[max(start - first, 0) : max(stop - first, 0)]):
            own[-1][max(first - start, 0) :][: len(run)] = run.sum() if is_within else run
        return 0.0

    visit(0, ends[-1], contribute)
    runs = iter(np.split(network.all_reduce(np.concatenate(own)), np.cumsum([len(run) for run in own])))
    return visit(0, ends[-1], lambda *_: next(runs).sum())


def quantiles(network: Communicator, sets: Sequence[tuple[np.ndarray, np.ndarray | None]], share: float) -> np.ndarray:
    """`weighted_quantile` of each set of float64 values and weights, found a few bits at a time."""
    keys, running = zip(*(_ordered(*one) for one in sets), strict=True)
    everything = network.all_reduce(np.array([weights[-1] for weights in running]))
    wanted, slack = everything * share, everything * 1e-12
    pivots, digits = np.zeros(len(sets), np.uint64), np.arange(1 << _DIGIT_BITS, dtype=np.uint64)
    for shift in reversed(range(0, 64, _DIGIT_BITS)):
        ends = pivots[:, None] | digits << shift | (1 << shift) - 1
        own = [weights[one.searchsorted(end, "right")] for one, weights, end in zip(keys, running, ends, strict=True)]
        below = network.all_reduce(np.array(own))
        chosen = ((below >= (wanted - slack)[:, None]) & (below > 0)).argmax(axis=1)
        pivots |= digits[chosen] << shift
    last = np.iinfo(np.uint64).max
    after = (one[one.searchsorted(pivot, "right") :] for one, pivot in zip(keys, pivots, strict=True))
    following = all_gather(network, np.array([one[0] if len(one) else last for one in after], np.uint64)).min(axis=0)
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
