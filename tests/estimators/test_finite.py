import numpy as np
import pytest
from scipy import sparse

from foldwise import SVC, SVR, InputError, KernelVoteClassifier, KNeighborsClassifier

ROWS = np.random.default_rng(0).normal(size=(120, 6)).clip(0)
LABELS = np.arange(120) % 3
MODELS = [KNeighborsClassifier(), SVC(), SVR(), KernelVoteClassifier()]


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_narrow_sparse_rows_give_the_dense_model(model):
    found = model.fit(sparse.csc_matrix(ROWS), LABELS).predict(sparse.coo_array(ROWS))
    np.testing.assert_array_equal(found, model.fit(ROWS, LABELS).predict(ROWS))


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_huge_empty_rows_are_all_alike_and_a_broken_index_is_refused(model):
    empty = sparse.csr_array((120, 10**7))
    assert len(set(model.fit(empty, LABELS).predict(empty))) == 1
    broken = sparse.csr_array(np.tile(ROWS, 100) * (np.arange(600) < 6))
    broken.indices[-1] = 600
    with pytest.raises(InputError, match="out of range"):
        model.fit(broken, LABELS)


def test_a_metric_that_needs_dense_rows_refuses_huge_ones():
    with pytest.raises(InputError, match="up to 250,000,000 cells"):
        KNeighborsClassifier(metric="chebyshev").fit(sparse.csr_array((120, 10**7)), LABELS)
