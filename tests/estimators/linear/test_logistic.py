import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.linear_model as theirs
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import logit
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV

import foldwise as fw

STUDENTS = np.array([[1, 2, 2, 3, 3, 4, 3, 6], [3, 1, 3, 2, 4, 3, 5, 3]], float).T
PASSED = np.repeat([0, 1], 4)
QUERIES = [[2, 5], [5, 2], [2.5, 3.5]]
pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def table(classes=2, rows=300, columns=4):
    random = np.random.default_rng(2)
    X = random.normal(1, 1, (rows, columns))
    scores = (X[:, :4] - 1) @ random.normal(size=(4, classes)) + random.gumbel(size=(rows, classes))
    return X, scores.argmax(axis=1), random.integers(1, 4, rows)


def fixed(coefficients, intercept):
    model = fw.LogisticRegression().fit(STUDENTS[:, : len(coefficients)], PASSED)
    model.coef_, model.intercept_ = np.array([coefficients]), np.array([intercept])
    return model


@pytest.mark.parametrize(("c", "loss"), [(0.5, 0.365707), (1, 0.200510), (2, 0.068620), (4, 0.009160)])
def test_a_fixed_model_by_hand(c, loss):
    model = fixed([c, c], -6 * c)
    assert model.score(STUDENTS, PASSED) == 1
    assert_allclose(log_loss(PASSED, model.predict_proba(STUDENTS)), loss, atol=1e-6)
    assert_allclose(model.predict_proba([QUERIES[2], STUDENTS[7]])[:, 1], [0.5, 1 / (1 + np.exp(-3 * c))])


def test_odds_ratios_by_hand():
    for coefficient, start, ratio, risks in [
        (1.2, 0.8, 3.3201, [0.69, 0.8808]),
        (-0.5, 0.5, 0.6065, [0.6225, 0.5]),
        (np.log(3.5), logit(0.01), 3.5, [0.01, 0.0341]),
        (np.log(3.5), logit(0.4), 3.5, [0.4, 0.7]),
    ]:
        model = fixed([coefficient], start)
        assert_allclose([model.odds_ratios_[0, 0], model.coefficient_table()["odds_ratio"][1]], ratio, atol=1e-4)
        assert_allclose(model.predict_proba([[0], [1]])[:, 1], risks, atol=1e-4)


def test_fits_by_hand():
    model = fw.LogisticRegression().fit(STUDENTS, PASSED)
    assert_allclose([*model.coef_[0], *model.intercept_], [0.988065, 0.936792, -5.768873], atol=1e-6, rtol=0)
    assert_allclose(model.predict_proba(QUERIES)[:, 1], [0.709141, 0.739821, 0.495016], atol=1e-6)
    model = fw.LogisticRegression(C=100).fit(STUDENTS, PASSED)
    assert_allclose([*model.coef_[0], *model.intercept_], [3.930653, 3.930346, -23.582992], atol=1e-6, rtol=0)
    model = fw.LogisticRegression(C=1e6).fit(STUDENTS, PASSED)
    assert_allclose(-model.intercept_ / model.coef_[0], 6, atol=1e-3)


def separable_tables():
    X, y, _ = table()
    yield STUDENTS, PASSED
    yield np.vstack([STUDENTS, [[3, 3], [3, 3]]]), np.append(PASSED, [0, 1])
    yield np.column_stack([X, (y == 1) & (np.arange(300) < 9)]), y
    yield sp.csr_array(np.column_stack([X, (y == 1) * 50.0 * (np.arange(300) < 9)])), y
    yield X, np.where(X[:, 0] > 2, 2, y)
    yield table(rows=30, columns=3000)[:2]


@pytest.mark.parametrize(("X", "y"), list(separable_tables()))
@pytest.mark.parametrize("options", [{"C": np.inf}, {"penalty": None, "tol": 1e-10}])
def test_an_unpenalised_fit_on_separable_classes_says_so(X, y, options):
    with pytest.warns(ConvergenceWarning, match="separable"):
        model = fw.LogisticRegression(**options).fit(X, y)
    assert model.separable_
    assert "standard_error" not in model.coefficient_table().columns


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_vanishing_penalty_on_separable_classes_converges(layout, classes, l1_ratio):
    X, y, _ = table(classes, rows=12, columns=20)
    assert fw.LogisticRegression(C=1e30, l1_ratio=l1_ratio).fit(layout(X), y).score(X, y) == 1


def test_an_outlier_or_a_dependent_column_is_not_separation():
    X, y, _ = table()
    model = fw.LogisticRegression(C=np.inf).fit(X, y)
    X[0], y[0] = 1e4 * model.coef_[0], 1
    errors = model.fit(X[:, [0, 1, 2, 3, 3]], y).coefficient_table()["standard_error"]
    assert not model.separable_
    assert errors.is_nan().to_list() == [True, False, False, False, True, True]


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_inference_agrees_with_statsmodels(classes, fit_intercept):
    X, y, weight = table(classes)
    repeated = (sm.add_constant(X) if fit_intercept else X).repeat(weight, axis=0)
    other = sm.MNLogit(y.repeat(weight), repeated).fit(disp=False)
    found = fw.LogisticRegression(C=np.inf, fit_intercept=fit_intercept).fit(X, y, weight).coefficient_table()
    assert_allclose(found["coefficient"], other.params.T.ravel(), atol=1e-8)
    assert_allclose(found["standard_error"], other.bse.T.ravel(), rtol=1e-5)
    assert_allclose(found["p_value"], other.pvalues.T.ravel(), atol=1e-5)
    assert_allclose(
        found["odds_ratio_lower", "odds_ratio_upper"].to_numpy(), np.exp(other.conf_int()).reshape(-1, 2), rtol=1e-5
    )


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 3}])
def test_fits_agree_with_scikit_learn(classes, class_weight):
    X, y, weight = table(classes)
    options = {"alpha": 10, "class_weight": class_weight, "tol": 1e-8}
    ours, other = (library.LogisticRegression(**options).fit(X, y, weight) for library in (fw, theirs))
    assert_allclose(ours.coef_, other.coef_, atol=1e-5)
    assert_allclose(ours.predict_log_proba(X), other.predict_log_proba(X), atol=1e-4)


@pytest.mark.parametrize("load", [load_breast_cancer, load_wine])
@pytest.mark.parametrize("C", [0.01, 1, 1e4])
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_the_default_tolerance_is_enough_on_unscaled_columns(load, C, l1_ratio):
    X, y = load(return_X_y=True)

    def objective(model):
        penalty = np.abs(model.coef_).sum() if l1_ratio else (model.coef_**2).sum() / 2
        return penalty - C * model.predict_log_proba(X)[np.arange(len(y)), y].sum()

    fits = (fw.LogisticRegression(C=C, l1_ratio=l1_ratio, tol=tol).fit(X, y) for tol in (1e-4, 1e-7))
    assert_allclose(*map(objective, fits), rtol=1e-5)


def test_a_class_of_no_weight_is_never_predicted():
    X, y, _ = table(3)
    found = fw.LogisticRegression().fit(X, y, y != 1).predict_proba(X)
    assert_allclose(found[:, [0, 2]], fw.LogisticRegression().fit(X[y != 1], y[y != 1]).predict_proba(X), atol=1e-9)
    assert (fw.LogisticRegression().fit(X, y > 0, y > 0).predict(X)).all()


def test_a_warm_start_reaches_the_same_answer():
    X, y, _ = table(3)
    warm = fw.LogisticRegression(warm_start=True).fit(X, y).set_params(C=0.1).fit(X, y)
    assert_allclose(warm.coef_, fw.LogisticRegression(C=0.1).fit(X, y).coef_, atol=1e-4)


@pytest.mark.parametrize("scoring", [None, "neg_log_loss", "roc_auc_ovr"])
@pytest.mark.parametrize("classes", [2, 3])
def test_cross_validation_equals_a_grid_search(scoring, classes):
    X, y, _ = table(classes)
    Cs, ratios, options = [1, 0.03], [0, 1], {"tol": 1e-8, "class_weight": "balanced"}
    ours = fw.LogisticRegressionCV(Cs=Cs, l1_ratios=ratios, cv=3, scoring=scoring, **options).fit(X, y)
    grid = [{"C": [C], "l1_ratio": [ratio]} for ratio in ratios for C in Cs]
    other = GridSearchCV(fw.LogisticRegression(**options), grid, scoring=scoring, cv=3).fit(X, y)
    assert_allclose(ours.scores_.mean(axis=0).ravel(), other.cv_results_["mean_test_score"], atol=1e-6)
    assert {"C": ours.C_, "l1_ratio": ours.l1_ratio_} == other.best_params_
    assert_allclose(ours.predict_proba(X), other.predict_proba(X), atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"l1_ratio": 1}, {"l1_ratio": 0.5, "solver": "newton-cd"}])
def test_the_solver_has_the_name_that_scikit_learn_gives_it(options):
    X, y, _ = table()
    ours, other = (library.LogisticRegression(alpha=9, tol=1e-8, **options).fit(X, y) for library in (fw, theirs))
    assert ours.solver_ == other.solver_
    assert_allclose(ours.coef_, other.coef_, atol=1e-5)


def test_cross_validation_may_choose_no_penalty():
    X, y, _ = table()
    model = fw.LogisticRegressionCV(alphas=[1e4, 0], scoring="neg_log_loss").fit(X, y)
    assert (model.alpha_, model.C_) == (0, np.inf)
    assert_allclose(model.coef_, fw.LogisticRegression(alpha=0).fit(X, y).coef_, atol=1e-6)


def test_an_unsupported_parameter_is_refused_by_name():
    with pytest.raises(fw.InputError, match="intercept_scaling"):
        fw.LogisticRegression(intercept_scaling=10).fit(STUDENTS, PASSED)


def test_alpha_is_the_inverse_of_c_alone_in_a_grid_and_cross_validated():
    X = np.random.default_rng(0).normal(size=(200, 3))
    y = X[:, 0] + X[:, 1] ** 2 > 1
    by_c, by_alpha = (fw.LogisticRegression(**one).fit(X, y) for one in ({"C": 0.25}, {"alpha": 4}))
    np.testing.assert_array_equal(by_c.coef_, by_alpha.coef_)
    grids = {"C": [4, 1, 0.01]}, {"alpha": [0.25, 1, 100]}
    first, second = (fw.GridSearchCV(fw.LogisticRegression(), grid, scoring="neg_log_loss").fit(X, y) for grid in grids)
    np.testing.assert_array_equal(*(one.cv_results_["mean_test_score"] for one in (first, second)))
    assert second.best_estimator_.alpha == 1 / first.best_estimator_.C
    chosen = fw.LogisticRegressionCV(alphas=[1e4, 2.0]).fit(X, y)
    assert (chosen.alpha_, chosen.C_, chosen.alphas_.tolist()) == (2, 0.5, [1e4, 2])
    for both in (fw.LogisticRegression(C=2, alpha=2), fw.LogisticRegressionCV(Cs=3, alphas=4)):
        with pytest.raises(fw.InputError, match="Give only one"):
            both.fit(X, y)


@pytest.mark.parametrize(
    ("rows", "classes", "factor", "layout"),
    [(2501, 7, 1e5, np.asarray), (2501, 7, 1e5, sp.csr_array), (9001, 4, 1e7, np.asarray)],
)
def test_one_far_row_does_not_end_a_fit_early(rows, classes, factor, layout):
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, 21))
    y = (X[:, :5].sum(axis=1) + random.normal(size=rows)).argsort().argsort() * classes // rows
    usual, least = X[4:].copy(), log_loss(y[4:], fw.LogisticRegression().fit(X, y).predict_proba(X[4:]))
    X[3] *= factor
    exact = fw.LogisticRegression(tol=1e-10, max_iter=300).fit(X, y)
    found = log_loss(y[4:], fw.LogisticRegression().fit(layout(X), y).predict_proba(usual))
    assert_allclose(found, log_loss(y[4:], exact.predict_proba(usual)), rtol=1e-3)
    assert found < 1.1 * least
