import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import check_estimator

import foldwise
from foldwise import AutoClassifier, AutoRegressor, InputError

QUICK = {"models": ["linear"], "effort": "quick", "repeats": 1}


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    size, colour = random.normal(size=150), random.choice(["red", "green", "blue"], 150)
    value = size + 2 * (colour == "red") + random.normal(size=150) / 2
    return pd.DataFrame({"size": np.where(np.arange(150) % 30, size, np.nan), "colour": colour}), value


@pytest.mark.parametrize("kind", [AutoClassifier, AutoRegressor])
def test_scikit_learns_checks(kind):
    results = check_estimator(kind(**QUICK), on_fail=None, on_skip=None)
    assert {result["check_name"] for result in results if result["status"] == "failed"} <= {
        "check_sample_weight_equivalence_on_dense_data"  # Repeating rows changes the folds.
    }


def test_it_is_the_pipeline_on_every_row_with_weights_and_groups(table):
    (X, y), weight, groups = table, 1 + np.arange(150) % 3, np.arange(150) // 5
    estimator = AutoRegressor(random_state=3, **QUICK).fit(X, y, sample_weight=weight, groups=groups)
    model = foldwise.fit(X, y, weight=weight, group=groups, test_size=0, seed=3, diagnostics=False, **QUICK)
    assert np.array_equal(estimator.predict(X), model.predict(X))
    assert estimator.best_score_ == model.summary()["cv_corrected"]
    assert estimator.leaderboard_.equals(model.leaderboard)
    assert estimator.model_.summary()["split"]["kind"] == "group"


@pytest.mark.parametrize("labels", [("no", "yes"), (" b", "a"), ("Yes", "yes"), ("", "x"), ("10", "9"), (-1.0, 1.0)])
def test_labels_come_back_as_they_were_given(table, labels):
    X, value = table
    y = np.where(value > 1, *labels)
    estimator = AutoClassifier(metric="f1", positive=labels[0], **QUICK).fit(X, y)
    assert estimator.classes_.tolist() == sorted(labels)
    assert estimator.classes_[estimator.model_.fitted.target.positive] == labels[0]
    assert estimator.score(X, y) > 0.8


def test_mixed_columns_may_come_in_any_container(table):
    X, y = table
    polars = pl.DataFrame({name: column.tolist() for name, column in X.items()})
    expected = AutoRegressor(**QUICK).fit(X, y).predict(X)
    for data in (polars, polars.to_arrow(), X.to_numpy(), X.set_axis([5, 2], axis=1), X.to_numpy().tolist()):
        assert AutoRegressor(**QUICK).fit(data, y).predict(data) == pytest.approx(expected)
    assert cross_val_score(AutoRegressor(**QUICK), X, y, cv=2).min() > 0.7


def test_mistakes_are_named(table):
    X, y = table
    with pytest.raises(InputError, match="no effort 'hard'"):
        AutoRegressor(effort="hard").fit(X, y)
    with pytest.raises(InputError, match="Both group and groups"):
        AutoRegressor(group="colour").fit(X, y, groups=np.arange(150))
    with pytest.raises(InputError, match="positive class 'maybe'"):
        AutoClassifier(positive="maybe").fit(X, y > 0)
