"""Sharing changes no score, and reads no held-out row. The oracle is scikit-learn's search over our estimators."""

import numpy as np
import pytest
from sklearn import model_selection
from sklearn.base import is_classifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import foldwise as fw
from foldwise.engines.trees import binning, boosting
from foldwise.engines.trees.cart import grower, keys
from foldwise.estimators import bayes
from foldwise.models.neighbors.index import NeighborIndex

RANDOM = np.random.default_rng(0)
X = np.column_stack([RANDOM.integers(0, 4, 240), np.abs(RANDOM.normal(size=(240, 5)))])
VALUES = X[:, 1] - X[:, 2] + X[:, 0] % 2 + RANDOM.normal(size=240) / 2
LABELS = np.array(["a", "b", "c"])[np.digitize(VALUES, [0, 1])]
WEIGHTS = {"unweighted": None, "whole": RANDOM.integers(0, 3, 240), "fractions": RANDOM.choice([0.1, 0.3, 0.7], 240)}
FOLDS = list(model_selection.KFold(2).split(X))
PROBE = np.abs(RANDOM.normal(size=(40, 6))).clip(max=0.99) + np.eye(6)[0] * RANDOM.integers(0, 3, (40, 1))

LIMITS = [
    {"max_depth": [2, 5, None], "min_samples_leaf": [1, 4], "min_samples_split": [2, 0.2]},
    {"max_leaf_nodes": [2, 6, 20], "max_depth": [3, None]},
    {"ccp_alpha": [0, 0.01], "min_impurity_decrease": [0, 0.01], "max_features": [2]},
]
FOREST = [{"n_estimators": [2, 12], "max_depth": [3, None]}, {"max_leaf_nodes": [4, 9], "ccp_alpha": [0, 0.02]}]
BOOSTING = {"max_iter": [2, 12], "learning_rate": [0.1, 0.9], "max_bins": [8, 255]}
EXACT = [
    (fw.Ridge(), {"alpha": [0, 0.1, 30, np.array([2.0])], "fit_intercept": [True, False]}),
    (fw.DecisionTreeClassifier(random_state=0, categorical_features=[0]), LIMITS),
    (fw.DecisionTreeClassifier(random_state=0, class_weight="balanced"), LIMITS[0]),
    (fw.DecisionTreeRegressor(random_state=np.random.RandomState(0), splitter="random"), LIMITS),
    (fw.RandomForestClassifier(5, random_state=0), [*FOREST, {"voting": ["soft", "hard"]}]),
    (fw.RandomForestClassifier(5, random_state=0, class_weight="balanced_subsample"), FOREST[0]),
    (fw.RandomForestRegressor(5, random_state=0), FOREST),
    (fw.ExtraTreesClassifier(5, random_state=0), FOREST),
    (fw.AdaBoostClassifier(random_state=0), {"n_estimators": [1, 9, 4], "learning_rate": [0.5, 1.0]}),
    (fw.HistGradientBoostingClassifier(random_state=0, subsample=0.8), BOOSTING),
    (fw.HistGradientBoostingRegressor(random_state=0, early_stopping=True, n_iter_no_change=2), BOOSTING),
    (fw.KNeighborsClassifier(), {"n_neighbors": [1, 4, 30], "weights": ["uniform", "distance"], "p": [1, 2]}),
    (fw.KNeighborsRegressor(), {"n_neighbors": [2, 9], "ties": ["first", "all"], "prototypes": [None, 20]}),
    (fw.GaussianNB(), {"var_smoothing": [1e-9, 0.5], "priors": [None, [0.2, 0.3, 0.5]]}),
    (fw.MultinomialNB(), {"alpha": [0.1, 50], "fit_prior": [True, False]}),
    (fw.BernoulliNB(), {"alpha": [0.1, 50], "binarize": [0.5, 1.0]}),
    (fw.CategoricalNB(min_categories=6), {"alpha": [0.1, 50]}),
    (fw.LinearSVC(), {"C": [0.1, 1]}),
    # Fits that are cut short must not be warm-started.
    (fw.LogisticRegression(max_iter=1), {"C": [0.1, 1, 100]}),
    (fw.SVC(max_iter=5), {"C": [0.1, 1]}),
]
WARM = [
    (fw.LogisticRegression(tol=1e-8), {"C": [1, 0.01, 100], "l1_ratio": [0, 0.5]}),
    (fw.ElasticNet(tol=1e-9), {"alpha": [0.01, 0.1, 0], "l1_ratio": [0.5, 1]}),
    (fw.SVC(tol=1e-8, decision_function_shape="ovo"), {"C": [3, 0.3, 1, 100], "gamma": ["scale", 1]}),
    (fw.SVR(tol=1e-8), {"C": [0.1, 1, 3]}),
]
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def name_of(value):
    return type(value).__name__ if hasattr(value, "fit") else ""


def prediction(model, X):
    names = "decision_function", "predict_proba", "predict"
    return next(getattr(model, name) for name in names if hasattr(model, name))(X)


def fingerprint(model, X, y, sample_weight=None):
    """A score that depends on every bit of what was fitted, and on no held-out row."""
    answers = prediction(model, PROBE).ravel()
    return float(np.sum(answers * np.cos(np.arange(len(answers)))))


def scores_of(kind, model, grid, X=X, y=None, weight=None, **options):
    y = (LABELS if is_classifier(model) else VALUES) if y is None else y
    search = kind(model, grid, cv=FOLDS, refit=False, error_score="raise", **options)
    results = search.fit(X, y, **({} if weight is None else {"sample_weight": weight})).cv_results_
    return np.array([results[f"split{fold}_test_score"] for fold in range(len(FOLDS))])


def cases():
    for tolerance, listed in ((0, EXACT), (1e-5, WARM)):
        for model, grid in listed:
            is_tree = "Tree" in name_of(model) and is_classifier(model)
            kinds = ["unweighted"] + ["fractions"] * ("Neighbors" not in name_of(model)) + ["whole"] * is_tree
            for kind in kinds:
                yield pytest.param(model, grid, WEIGHTS[kind], tolerance, id=f"{name_of(model)}-{kind}")


@pytest.mark.parametrize(("model", "grid", "weight", "tolerance"), list(cases()))
def test_shared_fits_equal_separate_ones(model, grid, weight, tolerance):
    separate = scores_of(model_selection.GridSearchCV, model, grid, weight=weight, scoring=fingerprint)
    shared = scores_of(fw.GridSearchCV, model, grid, weight=weight, scoring=fingerprint, n_jobs=3)
    np.testing.assert_allclose(shared, separate, rtol=0, atol=tolerance)
    assert len(np.unique(separate[0])) > 1


@pytest.mark.parametrize(("model", "grid"), [case for case in EXACT if "max_iter" in case[1]], ids=name_of)
def test_first_rounds_score_as_shorter_fits(model, grid):
    scoring = "neg_log_loss" if is_classifier(model) else "neg_mean_absolute_error"
    shared, separate = (scores_of(kind.GridSearchCV, model, grid, scoring=scoring) for kind in (fw, model_selection))
    np.testing.assert_array_equal(shared, separate)


def test_a_scorer_that_reads_the_model_sees_a_whole_one():
    def importance(model, X, y):
        return model.feature_importances_[1] + getattr(model, "oob_score_", 0)

    for model, grid in (
        (fw.HistGradientBoostingRegressor(), {"max_iter": [2, 6]}),
        (fw.RandomForestRegressor(random_state=0, oob_score=True), {"n_estimators": [25, 30], "max_depth": [2, 5]}),
    ):
        shared, separate = (
            scores_of(one.GridSearchCV, model, grid, scoring=importance) for one in (fw, model_selection)
        )
        np.testing.assert_array_equal(shared, separate)


SCALED = make_pipeline(StandardScaler(), fw.Ridge()), {"ridge__alpha": [1, 10]}


@pytest.mark.parametrize(("model", "grid"), [*EXACT, *WARM, SCALED], ids=name_of)
def test_garbage_in_held_out_rows_changes_no_fit(model, grid):
    y, weight = (LABELS if is_classifier(model) else VALUES).copy(), WEIGHTS["fractions"].copy()
    weighs = not name_of(model).startswith(("KNeighbors", "Pipeline"))

    def fitted(X):
        return scores_of(fw.GridSearchCV, model, grid, X, y, weight if weighs else None, scoring=fingerprint)

    before, garbage, held_out = fitted(X), X.copy(), FOLDS[1][1]
    garbage[held_out], y[held_out], weight[held_out] = 5 - X[held_out] % 5, y[held_out][::-1], 9
    after = fitted(garbage)
    np.testing.assert_array_equal(after[1], before[1])
    assert (after[0] != before[0]).any()


@pytest.mark.parametrize(
    ("model", "grid", "owner", "name", "per_fold"),
    [
        (fw.DecisionTreeClassifier(), LIMITS[0], keys, "make_keys", 1),
        (fw.DecisionTreeClassifier(), LIMITS[0], grower.CartGrower, "__init__", 2),
        (fw.RandomForestRegressor(), FOREST[0], grower.CartGrower, "__init__", 1),
        (fw.HistGradientBoostingRegressor(), BOOSTING, binning, "bin_table", 2),
        (fw.HistGradientBoostingRegressor(), BOOSTING, boosting, "boost", 4),
        (fw.KNeighborsClassifier(), {"n_neighbors": [1, 4, 30]}, NeighborIndex, "search", 1),
        (fw.GaussianNB(), {"var_smoothing": [1e-9, 0.5]}, bayes, "fit_many", 1),
    ],
    ids=name_of,
)
def test_work_is_done_once(model, grid, owner, name, per_fold, monkeypatch):
    calls, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments, **options: calls.append(1) or real(*arguments, **options))
    scores_of(fw.GridSearchCV, model, grid)
    assert len(calls) == per_fold * len(FOLDS)


def test_a_scorer_may_change_its_rows_between_predictions():
    def permuted(model, X, y):
        before = model.score(X, y)
        X[:, 1] = X[::-1, 1].copy()
        return before - model.score(X, y)

    model, grid = fw.KNeighborsRegressor(), {"n_neighbors": [2, 9]}
    shared, separate = (scores_of(kind.GridSearchCV, model, grid, scoring=permuted) for kind in (fw, model_selection))
    np.testing.assert_array_equal(shared, separate)
