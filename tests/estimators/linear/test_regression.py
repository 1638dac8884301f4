import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn.linear_model as theirs
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.linalg import LinAlgWarning
from sklearn.model_selection import KFold, TimeSeriesSplit
from statsmodels.stats.outliers_influence import variance_inflation_factor

import foldwise as fw

STUDENTS = np.array([[1, 2, 2, 3, 3, 4, 3, 6], [3, 1, 3, 2, 4, 3, 5, 3]], float).T
WITH_SUM = np.column_stack([STUDENTS, STUDENTS.sum(axis=1)])
MARKS = np.array([10, 7, 10, 11, 15, 12, 16, 15])
pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
quiet = pytest.mark.filterwarnings("ignore::scipy.linalg.LinAlgWarning")


def table(rows=80, columns=4):
    random = np.random.default_rng(1)
    X = random.normal(size=(rows, columns)) + random.normal(size=(rows, 1)) + 2
    return X, X[:, :3] @ [1, -2, 0.5] + random.normal(size=rows), random.uniform(0.5, 2, rows)


def assert_fit(model, coefficients, intercept, atol=1e-6):
    assert_allclose([*model.coef_, model.intercept_], [*coefficients, intercept], atol=atol, rtol=0)


def test_least_squares_by_hand():
    model = fw.LinearRegression().fit(STUDENTS, MARKS)
    assert_fit(model, [1, 2], 3)
    assert_allclose(model.predict(STUDENTS), [10, 7, 11, 10, 14, 13, 16, 15])
    assert_allclose(model.score(STUDENTS, MARKS), 16 / 17)
    assert_allclose([model.vif_, fw.variance_inflation(STUDENTS)], 40 / 39)
    model.fit(np.array([[1, 2, 3, 4, 5], [1, 2, 3, 0, 4]]).T, [4, 7, 10, 9, 10])
    assert_fit(model, [9 / 7, 2 / 7], 25 / 7)
    model.fit(np.array([[0, 3, 3, 4, 4, 4], [0, 2, 4, 2, 2, 2]]).T, [5, 11, 11, 10, 11, 12])
    assert_fit(model, [1.2, 0.6], 5.2)
    assert_allclose(model.predict([[3, 2]]), 10)


def test_a_dependent_column_is_named_and_the_norm_is_least():
    with pytest.warns(LinAlgWarning, match="earlier ones: total"):
        model = fw.LinearRegression().fit(pd.DataFrame(WITH_SUM, columns=["hours", "tasks", "total"]), MARKS)
    assert_fit(model, [0, 1, 1], 3)
    assert (model.rank_, model.dependent_columns_, model.vif_.tolist()) == (2, ["total"], [np.inf] * 3)


@pytest.mark.parametrize(
    ("model", "X", "coefficients", "intercept"),
    [
        (fw.Ridge(1), STUDENTS, [176 / 183, 334 / 183], 3.639344),
        (fw.Ridge(1), WITH_SUM, [0.038095, 0.933333, 0.971429], 3.257143),
        (fw.Ridge(1e-13), WITH_SUM, [0, 1, 1], 3),
        (fw.Lasso(0.5), STUDENTS, [0.794872, 1.641026], 4.692308),
        (fw.Lasso(2.6), STUDENTS, [0, 0.12], 11.64),
        (fw.Lasso(2.75), STUDENTS, [0, 0], 12),
        (fw.Lasso(0), WITH_SUM, [0, 1, 1], 3),
    ],
)
def test_penalties_by_hand(model, X, coefficients, intercept):
    assert_fit(model.fit(X, MARKS), coefficients, intercept)


def test_ridge_does_not_scale_silently():
    assert_allclose(fw.Ridge(1).fit(STUDENTS * [1, 1000], MARKS).coef_, [0.939759, 0.002012048], rtol=1e-6)


@pytest.mark.parametrize("columns", [6, 30])
@pytest.mark.parametrize("condition", [1e2, 1e4, 1e6, 1e8, 1e11])
def test_ill_conditioned_columns_keep_their_digits(columns, condition):
    random = np.random.default_rng(0)
    left = np.linalg.qr(np.column_stack([np.ones(500), random.normal(size=(500, columns))]))[0][:, 1:]
    X = left * np.geomspace(1, 1 / condition, columns) @ np.linalg.qr(random.normal(size=(columns, columns)))[0]
    y, units = X @ random.normal(size=columns), 2.0 ** random.integers(-30, 30, columns)
    model = fw.LinearRegression().fit(X * units, y)
    assert model.rank_ == columns
    assert_allclose(model.coef_ * units, np.linalg.lstsq(X, y, rcond=1e-15)[0], atol=max(1e-10, condition * 1e-14))
    u, values, v = np.linalg.svd(X, full_matrices=False)
    expected = values / (values**2 + 1e-14) * (u.T @ y) @ v
    assert_allclose(fw.Ridge(1e-14).fit(X, y).coef_, expected, atol=1e-7)


@pytest.mark.parametrize("closeness", [1, 0.1, 1e-3])
@pytest.mark.parametrize("unit", [1, 1e-25, 1e25])
def test_single_precision_input_keeps_its_digits(closeness, unit):
    X, y, _ = table(2000, 30)
    X = ((X[:, :1] + closeness * X) * unit).astype(np.float32)
    expected = fw.LinearRegression().fit(X.astype(float), y).coef_
    assert_allclose(fw.LinearRegression().fit(X, y).coef_, expected, atol=3e-5 * np.abs(expected).max())


@quiet
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("closeness", [1, 1e-7])
def test_dependence_is_found_through_rounding(layout, closeness):
    X, y, _ = table(300)
    start, levels = 1e9 + 1e5 * X[:, 0], np.eye(3)[np.arange(300) % 3]
    near, noisy_constant = X[:, 2] + closeness * X[:, 3], (X[:, 0] + 9.3) - X[:, 0]
    X = np.column_stack([start, start + X[:, 1], X[:, 1], X[:, 2], near, levels, noisy_constant])
    model = fw.LinearRegression().fit(layout(X), y)
    assert model.dependent_columns_ == ["x2", "x7", "x8"]
    assert_allclose(
        model.predict(X), fw.LinearRegression().fit(kept := X[:, [0, 2, 3, 4, 5, 6]], y).predict(kept), atol=1e-3
    )
    assert_allclose(model.coef_[5:8].sum(), 0, atol=1e-6)


@quiet
@pytest.mark.parametrize("shape", [(80, 4), (10, 30), (10, 10)])
@pytest.mark.parametrize("repeats", [1, 2])
def test_rank_and_singular_values(shape, repeats):
    X, y, _ = table(*shape)
    X, y = X.repeat(repeats, axis=0), y.repeat(repeats) + np.arange(len(y) * repeats) % 2
    ours, other = fw.LinearRegression().fit(X, y), theirs.LinearRegression().fit(X, y)
    assert ours.rank_ == min(shape[0] - 1, shape[1])
    assert ours.dependent_columns_ == [f"x{column}" for column in range(ours.rank_, shape[1])]
    assert_allclose(ours.singular_, other.singular_, atol=1e-7)
    assert_allclose(ours.predict(X), other.predict(X), atol=1e-7)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("noise", [1, 1e-7])
def test_inference_agrees_with_statsmodels(fit_intercept, noise):
    X, y, weight = table()
    y = X.sum(axis=1) + noise * y
    other = sm.WLS(y, sm.add_constant(X) if fit_intercept else X, weight).fit()
    found = fw.LinearRegression(fit_intercept=fit_intercept).fit(X, y, weight).coefficient_table(0.9)
    assert_allclose(found["standard_error"], other.bse, rtol=1e-6)
    assert_allclose(found["lower", "upper"].to_numpy(), other.conf_int(0.1), atol=1e-9)
    assert_allclose(found["p_value"], other.pvalues, atol=1e-5)
    factors = [variance_inflation_factor(sm.add_constant(X), column) for column in range(1, 5)]
    assert_allclose(fw.variance_inflation(sp.csr_array(X)), factors)


@quiet
def test_only_coefficients_that_the_data_fix_have_errors():
    X, y, _ = table()
    errors = fw.LinearRegression().fit(X[:, [0, 1, 2, 2]], y).coefficient_table()["standard_error"]
    assert_allclose(errors, [np.nan, *sm.OLS(y, sm.add_constant(X[:, :3])).fit().bse[1:3], np.nan, np.nan])
    assert fw.Ridge().fit(X, y).coefficient_table().columns == ["term", "coefficient"]


@pytest.mark.parametrize("outputs", [None, 1, 2])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("LinearRegression", {}),
        ("LinearRegression", {"positive": True}),
        ("Ridge", {"fit_intercept": False}),
        ("Ridge", {"positive": True, "tol": 1e-10}),
        ("Lasso", {"alpha": 0.1, "tol": 1e-12}),
        ("ElasticNet", {"alpha": 0.1, "positive": True, "tol": 1e-12}),
    ],
)
def test_fits_agree_with_scikit_learn(name, options, outputs):
    X, y, weight = table()
    y = y if outputs is None else np.column_stack([y, -y])[:, :outputs]
    ours, other = (getattr(library, name)(**options).fit(X, y, weight) for library in (fw, theirs))
    assert_allclose(ours.coef_, other.coef_, atol=1e-5, strict=True)
    assert_allclose(ours.predict(X), other.predict(X), atol=1e-5, strict=True)


def test_each_target_may_have_its_own_ridge():
    X, y, _ = table()
    ours, other = (library.Ridge(np.array([1.0, 50])).fit(X, np.column_stack([y, y])) for library in (fw, theirs))
    assert_allclose(ours.predict(X), other.predict(X))
    with pytest.raises(fw.InputError, match="alpha has 2 values"):
        ours.fit(X, y)


@pytest.mark.parametrize("columns", [4, 500])
def test_a_warm_start_reaches_the_same_answer(columns):
    X, y, _ = table(80, columns)
    warm = fw.Lasso(0.02, warm_start=True).fit(X, y).set_params(alpha=0.2).fit(X, y)
    assert_allclose(warm.coef_, fw.Lasso(0.2).fit(X, y).coef_, atol=1e-6)


def test_paths_agree_with_scikit_learn():
    X, y, _ = table()
    for ours, other in zip(fw.lasso_path(X, y), theirs.lasso_path(X, y, tol=1e-13, max_iter=99999), strict=True):
        assert_allclose(ours, other, atol=1e-6)


@pytest.mark.parametrize(
    ("columns", "layout"), [(6, np.asarray), (6, sp.csr_array), (400, np.asarray), (400, sp.csc_array)]
)
@pytest.mark.parametrize("cv", [3, KFold(3, shuffle=True, random_state=0), TimeSeriesSplit(2)], ids=repr)
def test_cross_validation_agrees_with_scikit_learn(columns, layout, cv):
    X, y, weight = table(61, columns)
    options = {"alphas": np.geomspace(1, 0.1, 4), "l1_ratio": [0.5, 1], "cv": cv, "tol": 1e-9, "max_iter": 99999}
    ours, other = fw.ElasticNetCV(**options).fit(layout(X), y, weight), theirs.ElasticNetCV(**options).fit(X, y, weight)
    assert (ours.alpha_, ours.l1_ratio_) == (other.alpha_, other.l1_ratio_)
    assert_allclose(ours.mse_path_, other.mse_path_, rtol=1e-4)
    assert_allclose(ours.predict(X), other.predict(X), atol=1e-4)


def test_the_default_grid_is_scikit_learns():
    X, y, _ = table()
    assert_allclose(fw.LassoCV().fit(X, y).alphas_, theirs.LassoCV().fit(X, y).alphas_)
