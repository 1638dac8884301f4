"""What a scikit-learn script relies on beyond fit and predict."""

import re

import numpy as np
import pytest
import scipy.sparse
import sklearn.linear_model
import sklearn.tree
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import make_classification, make_regression
from sklearn.metrics import brier_score_loss, log_loss, r2_score
from sklearn.model_selection import KFold
from sklearn.pipeline import Pipeline

import foldwise as fw

X, Y = make_classification(120, 6, n_informative=4, n_classes=3, random_state=0)
TREES = [
    fw.DecisionTreeClassifier(random_state=0),
    fw.RandomForestRegressor(5, random_state=0),
    fw.AdaBoostClassifier(n_estimators=5, random_state=0),
    fw.HistGradientBoostingClassifier(max_iter=5, random_state=0),
]


@pytest.mark.parametrize("model", TREES, ids=lambda model: type(model).__name__)
def test_sparse_input_gives_the_dense_model(model):
    dense = X * (X > 0.5)
    fitted = clone(model).fit(scipy.sparse.csc_matrix(dense), Y)
    assert_array_equal(fitted.predict(scipy.sparse.coo_array(dense)), clone(model).fit(dense, Y).predict(dense))


def test_boosting_refuses_a_sparse_table_that_is_too_large_to_fill():
    with pytest.raises(fw.InputError, match="up to 250,000,000 cells"):
        fw.HistGradientBoostingClassifier().fit(scipy.sparse.csr_array((len(Y), 10**8)), Y)


def test_a_cross_validated_logistic_regression_scores_by_its_scoring():
    model = fw.LogisticRegressionCV(Cs=3, scoring="neg_log_loss").fit(X, Y)
    assert model.score(X, Y, Y + 1) == pytest.approx(-log_loss(Y, model.predict_proba(X), sample_weight=Y + 1))
    own = fw.LogisticRegressionCV(Cs=3, scoring=lambda model, X, y: model.score(X, y)).fit(X, Y)
    plain = fw.LogisticRegressionCV(Cs=3).fit(X, Y)
    assert own.score(X, Y) == plain.score(X, Y) == np.mean(plain.predict(X) == Y)


def test_a_fold_that_lacks_a_class_is_scored_on_all_the_classes():
    rows, labels = X[np.argsort(Y > 0)], np.where(np.sort(Y > 0), "yes", "no")
    model = fw.LogisticRegressionCV(Cs=[1.0], cv=KFold(4), scoring="neg_brier_score").fit(rows, labels)
    chances = fw.LogisticRegression().fit(rows[:90], labels[:90]).predict_proba(rows[90:])[:, 1]
    assert -model.scores_[3, 0, 0] == pytest.approx(brier_score_loss(np.ones(30), chances), rel=1e-3)


@pytest.mark.filterwarnings("ignore::FutureWarning")  # scikit-learn is phasing these attributes out
@pytest.mark.parametrize("labels", [Y, Y > 0])
@pytest.mark.parametrize("options", [{}, {"l1_ratios": [0.0]}, {"refit": False}])
def test_the_older_attributes_of_cross_validation_are_scikit_learns(labels, options):
    ours, theirs = (
        home.LogisticRegressionCV(alphas=[100, 1], cv=3, tol=1e-8, use_legacy_attributes=True, **options).fit(X, labels)
        for home in (fw, sklearn.linear_model)
    )
    assert_array_equal([ours.alpha_, ours.C_], [theirs.alpha_, theirs.C_], strict=True)
    assert (ours.n_iter_.shape, ours.l1_ratio_.shape) == (theirs.n_iter_.shape, theirs.l1_ratio_.shape)
    assert ours.scores_.keys() == theirs.scores_.keys()
    for label in theirs.scores_:
        assert_allclose(ours.scores_[label], theirs.scores_[label], strict=True)
        assert_allclose(ours.coefs_paths_[label], theirs.coefs_paths_[label], atol=1e-4, strict=True)


def test_sparse_coefficients_predict_the_same():
    model = fw.LogisticRegression(C=0.1, l1_ratio=1).fit(X, Y)
    coefficients, odds, chances = model.coef_, model.odds_ratios_, model.predict_proba(X)
    assert model.sparsify().coef_.nnz == np.count_nonzero(coefficients) < coefficients.size
    assert_allclose(model.predict_proba(scipy.sparse.csr_array(X)), chances)
    assert_array_equal(model.odds_ratios_, odds)
    assert_array_equal(model.densify().coef_, coefficients)


def test_a_path_takes_scikit_learns_options():
    options = {"alphas": 5, "tol": 1e-10, "return_n_iter": True, "precompute": False, "copy_X": True, "verbose": False}
    ours, theirs = (home.lasso_path(X, Y * 1.0, **options) for home in (fw, sklearn.linear_model))
    assert_allclose(ours[1], theirs[1], atol=1e-6)
    assert len(ours[3]) == 5


def test_a_trees_structure_has_scikit_learns_methods():
    rows, values = X.astype(np.float32), X[:, 0] * X[:, 1]
    model = fw.DecisionTreeRegressor(criterion="friedman_mse", max_depth=3, min_samples_leaf=10).fit(rows, values)
    peer = sklearn.tree.DecisionTreeRegressor(max_depth=3, min_samples_leaf=10).fit(rows, values)
    assert_array_equal(model.tree_.apply(rows), peer.tree_.apply(rows))
    assert_array_equal(*(one.tree_.decision_path(scipy.sparse.csr_array(rows)).toarray() for one in (model, peer)))
    for normalize in (True, False):
        assert_allclose(*(one.tree_.compute_feature_importances(normalize) for one in (model, peer)))
    assert sklearn.tree.export_graphviz(model).count("->") == peer.tree_.node_count - 1
    with pytest.raises(fw.InputError, match="2 columns"):
        model.tree_.apply(rows[:, :2])


@pytest.mark.parametrize("kind", [fw.RandomForestClassifier, fw.AdaBoostClassifier])
def test_an_ensemble_is_a_sequence_of_its_trees(kind):
    assert (model := kind(n_estimators=4))
    assert len(model.fit(X, Y)) == 4
    assert list(model) == model.estimators_
    assert model[-1] is model.estimators_[3]


def test_a_warm_start_that_adds_no_trees_warns():
    model = fw.RandomForestClassifier(4, warm_start=True).fit(X, Y)
    with pytest.warns(UserWarning, match="adds no trees"):
        model.fit(X[::2], Y[::2])


@pytest.mark.parametrize("scoring", [None, "r2"])
def test_early_stopping_keeps_its_tolerance_for_a_score_that_starts_at_zero(scoring):
    rows, values = make_regression(200, 5, random_state=0)
    options = {"early_stopping": True, "validation_fraction": None, "n_iter_no_change": 5, "tol": 0.1}
    model = fw.HistGradientBoostingRegressor(scoring=scoring, **options).fit(rows, values)
    gains = model.train_score_[5:] - model.train_score_[:-5]
    assert gains[-1] <= 0.1 < gains[:-1].min()
    assert model.train_score_[-1] == pytest.approx(r2_score(values, model.predict(rows)))


def test_each_query_may_have_its_own_radius():
    search, radii = fw.NearestNeighbors().fit(X), np.array([0.0, 2.0, 5.0])
    for query, radius, rows in zip(X, radii, search.radius_neighbors(X[:3], radii)[1], strict=False):
        assert sorted(rows) == np.flatnonzero(np.linalg.norm(X - query, axis=1) <= radius).tolist()
    with pytest.raises(fw.InputError, match="each of 2 queries"):
        search.radius_neighbors(X[:2], radii)


def test_a_kernel_machines_coefficients_cannot_be_edited():
    with pytest.raises(ValueError, match="read-only"):
        fw.SVC(kernel="linear").fit(X, Y).coef_[0, 0] = 0


def test_a_verbose_search_prints_training_scores(capsys):
    search = fw.GridSearchCV(fw.Ridge(), {"alpha": [1.0]}, cv=2, verbose=3, return_train_score=True).fit(X, Y)
    printed = re.findall(r"train=(\S+),", capsys.readouterr().out)
    assert printed == [f"{search.cv_results_[f'split{fold}_train_score'][0]:.3f}" for fold in (0, 1)]


def test_ensembles_may_be_the_values_of_a_grid():
    choices = [fw.RandomForestClassifier(3, random_state=0), fw.AdaBoostClassifier(n_estimators=3, random_state=0)]
    search = fw.GridSearchCV(Pipeline([("model", choices[0])]), {"model": choices}, cv=2).fit(X, Y)
    assert list(search.cv_results_["param_model"]) == choices
    assert len(search.best_estimator_["model"]) == 3
