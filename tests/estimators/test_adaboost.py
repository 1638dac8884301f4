import numpy as np
import pytest
import sklearn.ensemble
import sklearn.tree

from foldwise import AdaBoostClassifier, DecisionTreeClassifier, GaussianNB, InputError
from tests.estimators.test_tree import PASSED, STUDENTS, table


@pytest.mark.parametrize("seed", range(4))
def test_three_rounds_on_the_students(seed):
    model = AdaBoostClassifier(n_estimators=3, random_state=seed).fit(STUDENTS, PASSED)
    errors, alphas = model.estimator_errors_, model.estimator_weights_ / 2
    np.testing.assert_allclose(errors, [1 / 8, 1 / 7, 1 / 12])
    np.testing.assert_allclose(alphas, [0.9730, 0.8959, 1.1989], atol=1e-4)
    assert list(model.staged_score(STUDENTS, PASSED)) == [0.875, 0.875, 1]
    scores = np.array(list(model.staged_decision_function(STUDENTS))) / 2 * np.cumsum(alphas)[:, None]
    np.testing.assert_allclose(scores[:, 3], [0.9730, 0.0771, -1.1219], atol=1e-4)
    losses = np.exp(-scores * np.where(PASSED == "pass", 1, -1))
    np.testing.assert_allclose(losses[:, 3] / losses.sum(axis=1), [1 / 2, 7 / 24, 7 / 44])
    np.testing.assert_allclose(losses.mean(axis=1), np.cumprod([0.6614, 0.6999, 0.5528]), atol=1e-4)


def test_an_error_of_a_quarter():
    model = AdaBoostClassifier(n_estimators=1).fit(np.ones((4, 1)), [0, 0, 0, 1])
    assert model.estimator_weights_[0] / 2 == pytest.approx(0.5493, abs=1e-4)


@pytest.mark.parametrize(("classes", "depth", "rate"), [(2, 1, 1.0), (4, 1, 0.5), (3, 2, 1.0)])
def test_rounds_equal_scikit_learns(classes, depth, rate):
    X, y, weight = table(800, classes=classes)
    options = {
        "estimator": sklearn.tree.DecisionTreeClassifier(max_depth=depth, min_samples_leaf=9),
        "n_estimators": 12,
        "learning_rate": rate,
    }
    ours, theirs = (
        kind(**options).fit(X, y, weight) for kind in (AdaBoostClassifier, sklearn.ensemble.AdaBoostClassifier)
    )
    for name in ("estimator_errors_", "estimator_weights_", "feature_importances_"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-9)
    for name in ("decision_function", "predict_proba", "predict"):
        np.testing.assert_allclose(getattr(ours, name)(X), getattr(theirs, name)(X), atol=1e-9)
        np.testing.assert_allclose(
            list(getattr(ours, f"staged_{name}")(X)), list(getattr(theirs, f"staged_{name}")(X)), atol=1e-9
        )


def test_it_stops_at_zero_error_and_at_chance():
    perfect = AdaBoostClassifier(DecisionTreeClassifier(max_depth=2)).fit(STUDENTS, PASSED)
    assert (len(perfect.estimators_), perfect.estimator_errors_[0], perfect.score(STUDENTS, PASSED)) == (1, 0, 1)
    assert len(AdaBoostClassifier().fit(np.ones((4, 1)), [0, 0, 0, 1]).estimators_) == 1
    with pytest.raises(InputError, match="no better than chance"):
        AdaBoostClassifier().fit([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0])


def test_a_huge_rate_missing_values_and_zero_weights_stay_finite():
    X, y, _ = table(300, classes=2, missing=0.2)
    model = AdaBoostClassifier(learning_rate=40).fit(X, y, np.arange(300) % 3)
    assert np.isfinite(model.predict_proba(X)).all()
    assert {tree.tree_.n_node_samples[0] for tree in model.estimators_} == {200}


@pytest.mark.parametrize(
    "learner", [GaussianNB(), DecisionTreeClassifier(max_depth=1, class_weight="balanced", ccp_alpha=1e-3)]
)
def test_any_other_learner_is_boosted_as_by_scikit_learn(learner):
    X, y, weight = table(200, classes=3)
    theirs = sklearn.ensemble.AdaBoostClassifier(learner, n_estimators=4).fit(X, y, weight)
    ours = AdaBoostClassifier(n_estimators=4).fit(X, y).set_params(estimator=learner).fit(X, y, weight)
    np.testing.assert_allclose(ours.estimator_weights_, theirs.estimator_weights_)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X))
    np.testing.assert_array_equal(list(ours.staged_predict(X)), list(theirs.staged_predict(X)))
    assert [type(one) for one in ours] == [type(learner)] * len(ours)
    stumps = AdaBoostClassifier(n_estimators=4).fit(X, y)
    np.testing.assert_allclose(ours.set_params(estimator=None).fit(X, y).predict_proba(X), stumps.predict_proba(X))
    with pytest.raises(InputError, match="categorical_features"):
        AdaBoostClassifier(learner, categorical_features=[0]).fit(X, y)
