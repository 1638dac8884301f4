"""What every linear estimator promises."""

import inspect
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn.linear_model
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils.estimator_checks import check_estimator

import foldwise as fw

SINGLE = [
    fw.LinearRegression(),
    fw.Ridge(),
    fw.Lasso(0.01),
    fw.ElasticNet(0.01),
    fw.LogisticRegression(tol=1e-8),
    fw.LogisticRegression(l1_ratio=0.5, tol=1e-8),
]
VALIDATED = [fw.LassoCV(alphas=5, cv=3), fw.ElasticNetCV(alphas=5, cv=3), fw.LogisticRegressionCV(Cs=2, cv=3, tol=1e-8)]
every = pytest.mark.parametrize("model", SINGLE + VALIDATED, ids=repr)
pytestmark = pytest.mark.filterwarnings("ignore::scipy.linalg.LinAlgWarning")


def table(model, rows=120, columns=5):
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, columns))
    y = X[:, :3] @ [1, -2, 0.5] + random.normal(size=rows)
    return X, (y > 0).astype(int) if is_classifier(model) else y


def scores(model, X):
    return model.decision_function(X) if is_classifier(model) else model.predict(X)


@every
@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks(model):
    results = check_estimator(model, on_fail=None, on_skip=None)
    assert {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"} == {}


@every
def test_parameters_are_scikit_learns(model):
    ours = inspect.signature(type(model)).parameters
    theirs = inspect.signature(getattr(sklearn.linear_model, type(model).__name__)).parameters
    assert [name for name in ours if name in theirs] == list(theirs)
    assert set(ours) - set(theirs) <= {"n_jobs", "penalty"}
    assert [ours[name].default for name in theirs] == [parameter.default for parameter in theirs.values()]


@every
def test_scikit_learns_own_parameters_give_our_default_fit(model):
    kind, (X, y) = type(model), table(model)
    parameters = getattr(sklearn.linear_model, kind.__name__)().get_params()
    assert_array_equal(kind(**parameters).fit(X, y).coef_, kind().fit(X, y).coef_)


@every
@pytest.mark.parametrize("layout", [np.asfortranarray, np.float32, sp.csr_matrix, sp.coo_array, pd.DataFrame])
def test_the_layout_does_not_matter(model, layout):
    X, y = table(model)
    fitted = pickle.loads(pickle.dumps(clone(model).fit(layout(X), y)))
    assert_allclose(scores(fitted, layout(X)), scores(clone(model).fit(X, y), X), atol=1e-5)


@every
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("columns", [5, 400])
def test_offsets_and_constant_columns_change_nothing(model, layout, columns):
    X, y = table(model, 60, columns)
    X = np.round(X * 64) / 64
    model = clone(model).set_params(tol=1e-10, **({"max_iter": 9999} if hasattr(model, "max_iter") else {}))
    plain = clone(model).fit(X, y).coef_.ravel()
    moved = model.fit(layout(np.column_stack([X + 1e9 * (np.arange(columns) < 2), np.full(60, 0.1)])), y)
    assert_allclose(moved.coef_.ravel(), np.append(plain, 0), atol=1e-5)


@pytest.mark.parametrize("model", SINGLE, ids=repr)
@pytest.mark.parametrize("columns", [5, 200])
def test_weights_equal_duplicate_rows(model, columns):
    X, y = table(model, 60, columns)
    weight = np.arange(60) % 4
    repeated = clone(model).fit(X.repeat(weight, axis=0), y.repeat(weight))
    assert_allclose(scores(clone(model).fit(X, y, weight), X), scores(repeated, X), atol=1e-4)


@every
@pytest.mark.parametrize("shape", [(40_000, 40), (60, 12_000)])
def test_threads_change_nothing(model, shape):
    X, y = table(model, *shape)
    model = clone(model).set_params(tol=1e-3, **({"eps": 0.3} if hasattr(model, "eps") else {}))
    assert_array_equal(*(clone(model).set_params(n_jobs=jobs).fit(X, y).coef_ for jobs in (1, 3)))


@pytest.mark.parametrize("model", SINGLE, ids=repr)
def test_sparse_input_is_never_made_dense(model):
    random = np.random.default_rng(0)
    X = sp.random_array((3000, 30_000), density=2e-4, format="csr", rng=random)
    y = random.integers(2, size=3000)
    clone(model).fit(X[:50], y[:50])
    tracemalloc.start()
    clone(model).fit(X, y).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3000 * 30_000 * 8 / 10


@every
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(("columns", "value"), [(5, np.nan), (5, np.inf), (600, np.nan), (600, -np.inf)])
@pytest.mark.filterwarnings("error")
def test_a_value_that_is_not_finite_is_refused(model, layout, columns, value):
    X, y = table(model, 150, columns)
    X[77, -2] = value
    with pytest.raises(fw.InputError, match="NaN"):
        (model := clone(model)).fit(layout(X), y)
    with pytest.raises(NotFittedError):
        model.predict(X)


@pytest.mark.parametrize("model", SINGLE[2:] + VALIDATED, ids=repr)
def test_a_solver_that_did_not_converge_says_so(model):
    X, y = table(model, 100, 60)
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        clone(model).set_params(max_iter=1, tol=1e-9).fit(X + X[:, :1], y)


@pytest.mark.parametrize(("model", "name"), [(SINGLE[1], "alpha"), (SINGLE[3], "alpha"), (SINGLE[5], "C")], ids=repr)
def test_a_path_equals_separate_fits(model, name):
    X, y = table(model)
    for value, fitted in zip(values := [0.1, 1.0, 0.01], model.fit_path(X, y, values), strict=True):
        assert getattr(fitted, name) == value
        assert_allclose(scores(fitted, X), scores(clone(model).set_params(**{name: value}).fit(X, y), X), atol=1e-5)
    assert not hasattr(model, "n_features_in_")
