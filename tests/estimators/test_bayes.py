import inspect
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn.naive_bayes
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.utils.estimator_checks import check_estimator

from foldwise import BernoulliNB, CategoricalNB, GaussianNB, InputError, MultinomialNB

STUDENTS = np.array([[1, 2, 2, 3, 3, 4, 3, 6], [3, 1, 3, 2, 4, 3, 5, 3]], float).T
PASSED = np.repeat([0, 1], 4)
QUERIES = np.array([[2, 5], [5, 2], [2.5, 3.5]])
every = pytest.mark.parametrize("kind", [GaussianNB, MultinomialNB, BernoulliNB, CategoricalNB])
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def table(rows=200, columns=6):
    random = np.random.default_rng(0)
    y = random.integers(3, size=rows)
    return random.poisson(random.uniform(0.3, 2, (3, columns))[y]), np.array(["a", "b", "c"])[y], random.random(rows)


@every
@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks(kind):
    results = check_estimator(kind(), on_fail=None, on_skip=None)
    assert {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"} == {}


@every
def test_parameters_begin_with_scikit_learns(kind):
    theirs = inspect.signature(getattr(sklearn.naive_bayes, kind.__name__)).parameters.values()
    ours = list(inspect.signature(kind).parameters.values())[:-1]
    assert [(one.name, one.default) for one in ours] == [(one.name, one.default) for one in theirs]


def test_gaussian_by_hand():
    model = GaussianNB(var_smoothing=0).fit(STUDENTS, PASSED)
    assert_allclose([model.theta_, model.var_], [[[2, 2.25], [4, 3.75]], [[0.5, 0.6875], [1.5, 0.6875]]])
    assert_allclose(model.predict_proba(QUERIES)[:, 1], [0.922799, 0.997363, 0.510399], atol=1e-6)


def test_bernoulli_by_hand():
    assert_allclose(BernoulliNB(binarize=3).fit(STUDENTS, PASSED).predict_proba(QUERIES[:2])[:, 1], 9 / 14)
    is_spam, place = np.arange(100) < 20, np.concatenate([np.arange(20), np.arange(80)])
    words = place[:, None] < np.where(is_spam[:, None], [11, 18], [6, 4])
    assert_allclose(BernoulliNB().fit(words, is_spam).predict_proba([[1, 1]])[0, 1], 0.9577, atol=1e-4)


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
def test_a_likelihood_of_zero_by_hand(layout):
    X, y = layout((np.arange(80) >= 60)[:, None] * 1.0), np.arange(80) >= 40
    assert_allclose(np.exp(BernoulliNB().fit(X, y).feature_log_prob_[0, 0]), 1 / 42)
    assert_allclose(BernoulliNB(alpha=0).fit(X, y).predict_proba(layout([[1], [0]])), [[0, 1], [2 / 3, 1 / 3]])


def test_priors_by_hand():
    X, y = (np.arange(200) % 100 < np.repeat([1, 99], 100))[:, None], np.repeat([0, 1], 100)
    for prior, expected in ((0.5, 0.99), (0.0001, 0.009804)):
        model = BernoulliNB(alpha=0, class_prior=[1 - prior, prior]).fit(X, y)
        assert_allclose(model.predict_proba([[1]])[0, 1], expected, atol=1e-6)
    rare = np.arange(100) < 4
    blind = BernoulliNB().fit(np.zeros((100, 1)), rare)
    assert (blind.score(np.zeros((100, 1)), rare), blind.predict([[0]])[0]) == (0.96, False)


def test_a_row_that_no_class_allows_keeps_the_priors():
    model = MultinomialNB(alpha=0).fit([[1, 0], [1, 0], [0, 1]], [0, 0, 1])
    assert_allclose(model.predict_proba([[1, 1], [0, 3]]), [[2 / 3, 1 / 3], [0, 1]])


@pytest.mark.parametrize(
    "layout", [np.asarray, np.asfortranarray, np.float32, sp.csr_matrix, sp.csc_array, pd.DataFrame]
)
@pytest.mark.parametrize(
    ("kind", "options", "attributes"),
    [
        (GaussianNB, {"priors": [0.2, 0.3, 0.5]}, ["theta_", "var_", "class_prior_"]),
        (MultinomialNB, {"alpha": np.arange(1, 7), "fit_prior": False}, ["feature_count_", "feature_log_prob_"]),
        (BernoulliNB, {"binarize": 1}, ["feature_count_", "feature_log_prob_", "class_log_prior_"]),
        (CategoricalNB, {"alpha": 0.3, "min_categories": 12}, ["category_count_", "feature_log_prob_"]),
    ],
)
def test_fits_agree_with_scikit_learn(layout, kind, options, attributes):
    X, y, weight = table()
    other = getattr(sklearn.naive_bayes, kind.__name__)(**options).fit(X, y, weight)
    ours = pickle.loads(pickle.dumps(kind(**options).fit(layout(X), y, weight)))
    for name in (*attributes, "class_count_"):
        assert_allclose(getattr(ours, name), getattr(other, name), atol=1e-8)
    for name in ("predict_proba", "predict_log_proba", "predict_joint_log_proba"):
        assert_allclose(getattr(ours, name)(layout(X)), getattr(other, name)(X), atol=1e-7)
    assert_array_equal(ours.predict(layout(X)), other.predict(X))


@every
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
def test_batches_equal_one_fit(kind, layout):
    X, y, weight = table()
    model = kind()
    for rows in np.array_split(np.argsort(y), 50):
        model.partial_fit(layout(X[rows]), y[rows], ["c", "a", "b"], weight[rows])
        assert_allclose(model.predict_proba(X[rows]).sum(axis=1), 1)
    with pytest.raises(InputError, match="not among the classes"):
        model.partial_fit(X[:1], ["d"])
    assert_allclose(model.predict_log_proba(X), kind().fit(X, y, weight).predict_log_proba(X), atol=1e-9)


@every
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
def test_threads_change_nothing(kind, layout):
    X, y, weight = table(30_000, 30)
    found = [kind(n_jobs=jobs).fit(layout(X), y, weight).predict_log_proba(layout(X)) for jobs in (1, 3)]
    assert_array_equal(*found)
    other = getattr(sklearn.naive_bayes, kind.__name__)().fit(X, y, weight)
    assert_allclose(found[0][::99], other.predict_log_proba(X[::99]), atol=1e-6)


@every
def test_wide_tables_and_constant_columns_do_not_underflow(kind):
    X, y, _ = table(30, 5000)
    X[:, :5] = 2
    assert (kind().fit(X, y).predict(X) == y).all()
    assert_allclose(kind().fit(X[:, :5], y).predict_proba(X[:, :5]).sum(axis=1), 1)


@every
def test_sparse_input_is_never_made_dense(kind):
    rows = np.arange(200_000)
    X = sp.csr_array((np.ones(len(rows)), (rows, rows // 2)))
    assert kind().fit(X, rows // 2 % 2).score(X, rows // 2 % 2) == 1


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
def test_an_offset_costs_no_digits(layout):
    X, y, weight = table()
    moved = layout(X + 1e10 * np.eye(6)[0])
    assert_allclose(
        GaussianNB().fit(moved, y, weight).predict_proba(moved),
        GaussianNB().fit(X, y, weight).predict_proba(X),
        atol=1e-4,
    )


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(
    ("model", "value", "message"),
    [
        *(
            (kind(), value, "NaN")
            for kind in (GaussianNB, MultinomialNB, BernoulliNB, CategoricalNB)
            for value in (np.nan, np.inf)
        ),
        (MultinomialNB(), -1, "Negative"),
        (CategoricalNB(), -1, "Negative"),
        (CategoricalNB(), 1e12, "Recode|min_categories"),
        (BernoulliNB(binarize=None), 2, "the most"),
    ],
)
def test_bad_values_are_refused(layout, model, value, message):
    good, bad = np.eye(4), np.eye(4)
    bad[3, 2] = value
    with pytest.raises(InputError, match=message):
        model.fit(layout(bad), PASSED[2:6])
    with pytest.raises(InputError, match=message):
        model.fit(good, PASSED[2:6]).predict(layout(bad))
