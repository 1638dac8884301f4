"""The dual solver's loop: rounds on a working set, whose net change is then taken off every row's residual.

Once many rows have settled, the rest are solved as a smaller problem.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from foldwise.engines.svm import smo
from foldwise.models.svm.tiles import MOST_LANES
from foldwise.runtime.kernels import aligned_zeros

ROUNDING = 4 * np.finfo(np.float64).eps
_SHRINK_AT_SHARE = 0.5
_SHRUNK_GAP = 0.02


@dataclass(frozen=True)
class Limits:
    tolerance: float = 1e-3
    cache_bytes: int = 200 << 20
    max_steps: int = 2**62
    shrinks: bool = True


class Values(Protocol):
    """The kernel values among a problem's rows. See `values.py`."""

    rows: int
    bench: smo.Bench
    round_gap: float  # A round ends when its members' gap is this share of the whole gap,
    round_steps: int  # or after this many steps.
    shrinks: bool

    def gather(self, state: smo.State) -> int:
        """Put the next members and their block on the bench, and give how many there are."""

    def spread(self, state: smo.State) -> bool:
        """Take the members' moves off every residual. False if none moved."""

    def sums(self, rows: np.ndarray, weights: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Each target's weighted sum of its values with some rows."""

    def part(self, rows: np.ndarray) -> "Values":
        """The values among up to half of the rows. They borrow memory, so they last only until these are next used."""


def state_of(known: list[np.ndarray], epsilon: float) -> smo.State:
    """From the multipliers, the residuals and the two bounds."""
    vectors = aligned_zeros((6, -(-len(known[0]) // MOST_LANES) * MOST_LANES), np.float64)
    vectors[:4, : len(known[0])] = known
    state = smo.State(*vectors, float(epsilon))  # type: ignore[call-arg]
    smo.set_slopes(state)
    return state


class Rounds:
    """Counts the steps of a problem and of its smaller forms."""

    def __init__(self, limits: Limits) -> None:
        self._limits, self.steps = limits, 0

    def solve(self, values: Values, state: smo.State, tolerance: float) -> bool:
        """Close the gap to `tolerance`. False if the steps run out, or rounding stops all progress."""
        limits, may_shrink = self._limits, False
        while True:
            top, bottom, unsettled = smo.survey(state)
            gap = top - bottom
            if gap <= tolerance:
                return True
            if self.steps >= limits.max_steps or not gap > ROUNDING * (abs(top) + state.epsilon):
                return False
            if may_shrink and unsettled < _SHRINK_AT_SHARE * values.rows:
                self._shrink(values, state, top, bottom, max(tolerance, _SHRUNK_GAP * gap))
                may_shrink = False
                continue
            count, local = values.gather(state), max(limits.tolerance / 2, gap * values.round_gap)
            allowed = min(values.round_steps, limits.max_steps - self.steps)
            self.steps += smo.improve(state, values.bench, count, (top + bottom) / 2, local, allowed)
            if not values.spread(state):
                return False
            may_shrink = limits.shrinks and values.shrinks

    def _shrink(self, values: Values, state: smo.State, top: float, bottom: float, tolerance: float) -> None:
        is_open = ((state.residuals + state.rise >= bottom) | (state.residuals + state.fall <= top))[: values.rows]
        chosen, others = np.flatnonzero(is_open), np.flatnonzero(~is_open)
        part = state_of([vector[chosen] for vector in state[:4]], state.epsilon)
        self.solve(values.part(chosen), part, tolerance)
        change = state.multipliers[chosen] - part.multipliers[: len(chosen)]
        state.multipliers[chosen], state.residuals[chosen] = (vector[: len(chosen)] for vector in part[:2])
        smo.set_slopes(state)
        state.residuals[others] += values.sums(chosen[change != 0], change[change != 0], others)
