import pickle

import numpy as np
import pytest
import sklearn.ensemble
from scipy import sparse

import foldwise
from foldwise import ExtraTreesRegressor, RandomForestClassifier, RandomForestRegressor
from tests.estimators.test_tree import LINE, NAMES, NOISY, PASSED, STUDENTS, table

FORESTS = NAMES[2:]


def prediction(model, X):
    return getattr(model, "predict_proba", model.predict)(X)


@pytest.mark.parametrize("name", FORESTS)
def test_a_forest_is_the_mean_of_its_trees_for_any_threads_or_warm_start(name):
    X, y, weight = table(3000, 11, 3 * ("Class" in name), missing=0.05, distinct=500)
    kind, options = getattr(foldwise, name), {"random_state": 0, "categorical_features": [1], "min_samples_leaf": 2}
    alone, shared = (kind(14, n_jobs=threads, **options).fit(X, y, weight) for threads in (1, 5))
    assert pickle.dumps(alone._grown) == pickle.dumps(shared._grown)
    warm = kind(5, warm_start=True, **options).fit(X, y, weight).set_params(n_estimators=14).fit(X, y, weight)
    np.testing.assert_array_equal(prediction(warm, X), prediction(alone, X))
    np.testing.assert_allclose(
        prediction(alone, X), np.mean([prediction(tree, X) for tree in alone.estimators_], axis=0), atol=1e-12
    )
    assert min(tree.tree_.n_node_samples.min() for tree in alone.estimators_) == 2
    paths, starts = alone.decision_path(X[:5])
    assert paths[np.arange(5)[:, None], alone.apply(X[:5]) + starts[:-1]].sum() == 5 * 14
    assert np.argsort(alone.feature_importances_)[-1] == 0


@pytest.mark.parametrize("name", FORESTS)
def test_error_and_size_against_scikit_learns(name):
    X, y, _ = table(4000, 6, 3 * ("Class" in name))
    X = np.exp(X / X.max() * 12) if "Forest" in name else X
    models = [
        getattr(library, name)(40, random_state=0).fit(X[:1500], y[:1500]) for library in (foldwise, sklearn.ensemble)
    ]
    truth = np.eye(3)[y[1500:]] if "Class" in name else y[1500:]
    ours, theirs = (((prediction(model, X[1500:]) - truth) ** 2).mean() for model in models)
    assert ours == pytest.approx(theirs, rel=0.03)
    assert len(pickle.dumps(models[0])) < 0.5 * len(pickle.dumps(models[1]))


def test_deep_trees_resolve_the_tail_of_a_skewed_column():
    X = np.random.default_rng(0).lognormal(0, 2, (20_000, 1))
    ours, theirs = (
        library.RandomForestRegressor(4, bootstrap=False).fit(X[::2], X[::2, 0])
        for library in (foldwise, sklearn.ensemble)
    )
    np.testing.assert_allclose(ours.predict(X[1::2]), theirs.predict(X[1::2]), rtol=1e-3)


def test_random_thresholds_are_uniform_in_the_values():
    X = np.array([[0.0], [1], [2], [100]])
    thresholds = [
        tree.tree_.threshold[0]
        for tree in ExtraTreesRegressor(600, max_depth=1, random_state=0).fit(X, X[:, 0]).estimators_
    ]
    np.testing.assert_allclose(np.percentile(thresholds, [10, 50, 90]), [10, 50, 90], atol=6)


def test_ties_favour_no_column():
    X = np.tile(np.arange(300.0)[:, None], 10)
    importances = (
        RandomForestRegressor(200, random_state=0)
        .fit(X, np.random.default_rng(0).normal(size=300))
        .feature_importances_
    )
    np.testing.assert_allclose(importances, 0.1, atol=0.01)


def test_a_bootstrap_of_eight_rows():
    samples = RandomForestClassifier(4000, random_state=0).fit(STUDENTS, PASSED).estimators_samples_
    assert np.mean([len(set(rows)) for rows in samples]) == pytest.approx(5.2511, abs=0.05)
    assert np.mean([3 not in rows for rows in samples]) == pytest.approx(0.343609, abs=0.025)


def test_a_bootstrap_follows_the_weights_and_max_samples():
    model = RandomForestRegressor(3, max_samples=20_000, random_state=0).fit(LINE[:4], [1, 2, 3, 4], [0, 1, 3, 0])
    np.testing.assert_allclose(
        np.bincount(model.estimators_samples_[0], minlength=4) / 20_000, [0, 0.25, 0.75, 0], atol=0.01
    )
    assert model.estimators_[0].tree_.weighted_n_node_samples[0] == 20_000
    assert len(RandomForestRegressor(1, max_samples=0.4).fit(LINE, NOISY).estimators_samples_[0]) == 10


@pytest.mark.parametrize("class_weight", ["balanced", "balanced_subsample", {0: 9, 1: 1}])
@pytest.mark.parametrize("bootstrap", [False, True])
def test_class_weights_even_out_the_root(class_weight, bootstrap):
    model = RandomForestClassifier(9, class_weight=class_weight, bootstrap=bootstrap, random_state=0)
    assert model.fit(np.ones((2000, 1)), np.arange(2000) % 10 > 0).predict_proba([[1]])[0, 0] == pytest.approx(
        0.5, abs=0.02
    )


@pytest.mark.parametrize("kind", [RandomForestClassifier, RandomForestRegressor])
def test_out_of_bag_results_equal_the_naive_ones(kind):
    X, y, _ = table(300, classes=3 * (kind is RandomForestClassifier))
    model = kind(30, oob_score=True, random_state=0).fit(X, y)
    predicted = np.array([prediction(tree, X).reshape(300, -1) for tree in model.estimators_])
    for one, rows in zip(predicted, model.estimators_samples_, strict=True):
        one[rows] = np.nan
    ours = model.oob_decision_function_ if kind is RandomForestClassifier else model.oob_prediction_[:, None]
    np.testing.assert_allclose(ours, np.nanmean(predicted, axis=0))
    assert model.oob_curve_[-1] == pytest.approx(model.oob_score_)
    with pytest.warns(UserWarning, match="drawn by every tree"):
        assert model.oob_curve_[2] == pytest.approx(kind(3, oob_score=True, random_state=0).fit(X, y).oob_score_)


def test_the_correlation_predicts_what_more_trees_gain():
    X, y, _ = table(6000)
    model = RandomForestRegressor(60, oob_score=True, random_state=0).fit(X[:2000], y[:2000])
    errors = np.array([tree.predict(X[2000:]) - y[2000:] for tree in model.estimators_])
    for trees in (3, 60):
        measured = (errors.reshape(-1, trees, 4000).mean(axis=1) ** 2).mean() / (errors**2).mean()
        assert model.relative_error(trees) == pytest.approx(measured, abs=0.02)
    for model.tree_correlation_, trees, expected in ((0.3, 500, 0.30140), (0.3, 5000, 0.30014), (0.5, 200, 0.5025)):
        assert model.relative_error(trees) == pytest.approx(expected, abs=1e-5)


def test_a_majority_vote_on_a_noisy_line():
    between, scores = LINE[:24] + 0.25, []
    for seed in range(60):
        model = RandomForestClassifier(20, max_depth=6, voting="hard", random_state=seed).fit(LINE, NOISY)
        scores.append((round(25 * model.score(LINE, NOISY)), round(24 * model.score(between, between[:, 0] > 9.5))))
    assert (np.percentile(scores, 5, axis=0) >= [22, 18]).all()
    assert (np.percentile(scores, 95, axis=0) <= [25, 22]).all()
    assert np.median(scores, axis=0)[1] == 19
    np.testing.assert_allclose(
        model.predict_proba(between)[:, 1], np.mean([tree.predict(between) for tree in model.estimators_], axis=0)
    )


def test_each_tree_is_pruned():
    X, y, _ = table(500)
    leaves = [
        [tree.get_n_leaves() for tree in RandomForestRegressor(12, ccp_alpha=cost).fit(X, y).estimators_]
        for cost in (0, 0.01)
    ]
    assert 1 < min(leaves[1]) <= max(leaves[1]) < min(leaves[0]) / 5


def test_settings_that_cannot_work_are_refused():
    with pytest.raises(ValueError, match="bootstrap=True"):
        ExtraTreesRegressor(oob_score=True).fit(LINE, NOISY)
    model = RandomForestRegressor(40, warm_start=True, oob_score=True, random_state=0).fit(LINE, NOISY)
    with pytest.raises(ValueError, match="n_estimators=2"):
        model.set_params(n_estimators=2).fit(LINE, NOISY)
    with pytest.raises(ValueError, match="same rows"):
        model.set_params(n_estimators=50).fit(LINE[1:], NOISY[1:])


@pytest.mark.parametrize("name", [*NAMES, "AdaBoostClassifier"])
def test_a_sparse_table_too_large_to_fill(name):
    random = np.random.default_rng(0)
    words = np.column_stack([random.integers(2, size=600), random.integers(2, 500_000, (600, 4))])
    X = sparse.coo_array((np.ones(3000, int), (np.arange(600).repeat(5), words.ravel())), (600, 500_000))
    options = {} if "Decision" in name else {"n_estimators": 3}
    model = getattr(foldwise, name)(random_state=0, **options).fit(X, words[:, 0])
    assert model.score(X, words[:, 0]) > 0.8
    np.testing.assert_array_equal(model.predict(X)[:1], model.predict(X.tocsr()[:1].toarray()))
    with pytest.raises(ValueError, match="500000 features"):
        model.predict(X.tocsr()[:, 1:])
