import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from foldwise.runtime.sparse_products import row_sums, sparse_products


@pytest.mark.parametrize("count", [1, 31, 32, 33, 70])
@pytest.mark.parametrize("density", [0, 0.05, 1])
def test_products_and_overlaps(count, density):
    random = np.random.default_rng(count)
    rows, queries = (random.normal(size=(size, 20)) * (random.random((size, 20)) < density) for size in (9, count))
    stored, asked = csr_array(rows), csr_array(queries)
    np.testing.assert_allclose(sparse_products(stored, asked), rows @ queries.T, atol=1e-12)
    own, others = (row_sums(matrix.indptr, np.abs(matrix.data)) for matrix in (stored, asked))
    distances = own[:, None] + others - 2 * sparse_products(stored, asked, overlaps=True)
    np.testing.assert_allclose(distances, cdist(rows, queries, "cityblock"), atol=1e-12)
