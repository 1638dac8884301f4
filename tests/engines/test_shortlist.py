import numpy as np
import pytest

from foldwise.runtime.kernels import kernel
from foldwise.runtime.shortlist import NO_ROW, push_if_smaller, sort_ascending


@kernel
def keep_smallest(stream, order, values, rows):
    for row in order:
        push_if_smaller(values, rows, 1, len(values) - 2, stream[row], row)
    sort_ascending(values, rows, 1, len(values) - 2)


@pytest.mark.parametrize("size", [1, 2, 3, 39, 40, 41, 300])
def test_it_keeps_what_a_stable_sort_puts_first(size):
    random = np.random.default_rng(size)
    stream = random.integers(50, size=300).astype(float)
    values, rows = np.full(size + 2, np.inf), np.full(size + 2, NO_ROW)
    keep_smallest(stream, random.permutation(300), values, rows)
    assert rows.tolist() == [NO_ROW, *np.argsort(stream, kind="stable")[:size], NO_ROW]
