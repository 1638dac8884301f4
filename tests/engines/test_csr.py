import numpy as np
import pytest
import scipy.sparse as sp

from foldwise import InputError
from foldwise.runtime.csr import checked_rows, even_spans


def matrix(indices, starts=(0, 2, 4)):
    result = sp.csr_array((2, 3))
    result.data, result.indices, result.indptr = np.arange(1.0, 5), np.array(indices), np.array(starts)
    return result


def test_unsorted_rows_are_not_copied():
    given = matrix([2, 0, 1, 0])
    assert np.shares_memory(checked_rows(given).values, given.data)


def test_repeated_cells_are_summed_in_a_copy():
    given = matrix([2, 0, 1, 1])
    rows = checked_rows(given)
    assert (rows.values.tolist(), rows.indices.tolist(), rows.starts.tolist()) == ([2, 1, 7], [0, 2, 1], [0, 2, 3])
    assert given.data.tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    "given",
    [matrix([0, 3, 0, 1]), matrix([-1, 0, 0, 1]), matrix([0, 1, 0, 1], (0, 2, 5)), matrix([0, 1, 0, 1], (0, 9, 4))],
)
def test_an_index_out_of_range_is_refused(given):
    with pytest.raises(InputError, match="out of range"):
        checked_rows(given)


def test_spans_share_the_cells():
    starts = np.concatenate([[0], np.repeat([30, 10], [16, 48]).cumsum()])
    assert even_spans(starts, 2) == [(0, 16), (16, 64)]
