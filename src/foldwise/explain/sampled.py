"""Shapley values by sampling permutations (Štrumbelj and Kononenko, 2014), for members of any kind.

A permutation starts at a background row and takes on the explained row's values one column at a time. Each column is
credited with the change that its step makes, so every permutation adds up exactly. All rows use the same permutations,
so a row's result does not depend on its batch.
"""

from collections.abc import Sequence

import numpy as np

from foldwise.explain.columns import spliced
from foldwise.models.blend import Blend
from foldwise.runtime.threads import spans
from foldwise.table.inputs import Inputs

# In a wider table, the less important columns take the other steps in random groups, and share the credit evenly.
MAX_STEPS, OWN_STEPS = 64, 48
_ROWS_AT_ONCE, _CELLS_AT_ONCE = 30_000, 4_000_000


class SamplingExplainer:
    def __init__(self, blend: Blend, origins: Inputs, order: Sequence[int], column_groups: np.ndarray) -> None:
        """One permutation from each of `origins`. `order` starts with the most important column."""
        is_read = np.arange(origins.columns) >= len(origins.numbers)
        for encoder in blend.encoders:
            is_read[encoder.number_indices(origins)] = True
        order = [index for index in order if is_read[index]]  # one that was screened out must share no credit
        self._blend, self._origins, self._count = blend, origins, min(len(order), MAX_STEPS)
        self._starts = blend.predict(origins, 1).reshape(len(origins), -1)
        self.base = self._starts.mean(axis=0)
        random, self._steps = np.random.default_rng(0), np.zeros((len(origins), origins.columns), np.int64)
        groups = np.arange(len(order))
        groups[OWN_STEPS:] = OWN_STEPS + groups[: max(len(order) - OWN_STEPS, 0)] % (MAX_STEPS - OWN_STEPS)
        for permutation in range(0, len(origins), 2):
            random.shuffle(groups[OWN_STEPS:])
            self._steps[permutation, order] = random.permutation(self._count)[groups]
        # Antithetic sampling: each order is also taken backwards, which cancels most of its variance.
        self._steps[1::2] = self._count - 1 - self._steps[: len(origins) - 1 : 2]
        self._steps = self._steps[:, column_groups]
        sharers = np.array([np.bincount(steps, is_read)[steps] for steps in self._steps])
        self._shares = is_read / np.maximum(sharers, 1) / len(origins)

    def shapley_values(self, inputs: Inputs, directions: np.ndarray, threads: int) -> np.ndarray:
        """(rows, input columns), which add up to `directions · (prediction - base)`."""
        permutations, pool = len(self._origins), inputs.followed_by(self._origins)
        ends = (self._blend.predict(inputs, threads).reshape(len(inputs), -1) * directions).sum(axis=1)
        values = np.empty((len(inputs) * permutations, self._count + 1))  # for each row, its permutations
        values[:, 0], values[:, -1] = (directions @ self._starts.T).ravel(), np.repeat(ends, permutations)
        between = np.arange(self._count - 1)
        at_once = max(1, min(_ROWS_AT_ONCE, _CELLS_AT_ONCE // inputs.columns) // self._count)
        for span in spans(len(values) * bool(len(between)), at_once):
            rows, own = np.divmod(np.arange(*span), permutations)
            has_stepped = self._steps.T.take(own, axis=1)[:, :, None] <= between
            coalitions = spliced(pool, rows, len(inputs) + own, has_stepped)
            prediction = self._blend.predict(coalitions, threads).reshape(len(rows), len(between), -1)
            values[slice(*span), 1:-1] = np.einsum("wso,wo->ws", prediction, directions[rows])
        gains = np.diff(values).reshape(len(inputs), permutations, self._count)
        return sum((gains[:, k, steps] * self._shares[k] for k, steps in enumerate(self._steps)), np.zeros(()))
