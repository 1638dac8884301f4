import numpy as np
import pytest

from foldwise.runtime import vectors
from foldwise.runtime.elementary import exp, log
from foldwise.runtime.kernels import kernel


@kernel
def elementary(values, results):
    for index in range(0, len(values), 8):
        vectors.store(results[0], index, exp(vectors.load(values, index, 8)))
        vectors.store(results[1], index, log(vectors.load(results[0], index, 8)))
        results[2, index] = log(exp(values[index]))


def test_exp_and_log_hold_ten_digits_as_vectors_and_scalars():
    values = np.r_[np.linspace(-700, 700, 4000), np.linspace(-1, 1, 4000)]
    results = np.zeros((3, len(values)))
    elementary(values, results)
    np.testing.assert_allclose(results[0], np.exp(values), rtol=1e-10)
    np.testing.assert_allclose(results[1], np.log(results[0]), atol=1e-10)
    np.testing.assert_array_equal(results[2, ::8], results[1, ::8])


@kernel
def mixture(values, order, results):
    block = vectors.load(values, 1, 8)
    vectors.store(results, 0, vectors.select(block > 3, block >> 1, 7 - block))
    vectors.store(results, 8, vectors.permute(block, vectors.load(order, 0, 8)))
    vectors.store(results, 16, vectors.gather(values, 1, vectors.load_indices(order, 0, 8), 1))
    bits = vectors.mask_bits(block > 3)
    return vectors.total(vectors.maximum(block, 2)), vectors.count_bits(bits), vectors.lowest_bit(bits)


@pytest.mark.parametrize("dtype", [np.int32, np.uint8])
def test_lanes_equal_numpy(dtype):
    values, order = np.array([0, 1, 9, -2, 4, 3, 0, 11, 5]).astype(dtype), np.array([7, 0, 0, 3, 2, 6, 5, 1], np.int32)
    results, block = np.zeros(24, dtype), values[1:]
    assert mixture(values, order, results) == (np.maximum(block, 2).sum(dtype=dtype), (block > 3).sum(), 1)
    np.testing.assert_array_equal(
        results, np.r_[np.where(block > 3, block >> 1, 7 - block), block[order], block[order]]
    )
