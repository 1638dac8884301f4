"""Choosing the columns on which an L1 problem is solved, until none of the others wants to enter."""

import numpy as np

_LEAST_NEWCOMERS = 100
_CROWDED_SHARE = 0.75


def working_set(in_use: np.ndarray, pull: np.ndarray, l1: float, size_before: int) -> np.ndarray:
    """The columns `in_use` (a mask) and as many again with the strongest `pull`; more if the last set filled up."""
    used = int(in_use.sum())
    size = used + max(_LEAST_NEWCOMERS, used * (3 if used > _CROWDED_SHARE * size_before > 0 else 1))
    # A somewhat larger set is cheaper than another round, if it takes every column whose pull exceeds `l1`.
    wanted = int(((pull > l1) | in_use).sum())
    if used and size < wanted < 1.5 * size:
        size = wanted
    if 2 * size > len(pull):
        return np.arange(len(pull))
    return np.sort(np.argpartition(np.where(in_use, -np.inf, -pull), size)[:size])
