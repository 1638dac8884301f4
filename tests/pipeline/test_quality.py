"""A fit with every default must predict new rows about as well as a good model that suits the table."""

import numpy as np
import polars as pl
import pytest
from sklearn import datasets
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import foldwise as fw


@pytest.mark.parametrize(("table", "allowance"), [("breast_cancer", 1.5), ("digits", 0.9)])
def test_classes_of_real_tables_against_logistic_regression(table, allowance):
    """The first table is linear and small, and the reference has our test rows too. On the second it must lose."""
    features, y = getattr(datasets, f"load_{table}")(return_X_y=True)
    X, X_new, y, y_new = train_test_split(features, y, test_size=0.4, random_state=0, stratify=y)
    reference = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1_000)).fit(X, y)
    ours, theirs = (log_loss(y_new, model.predict_proba(X_new)) for model in (fw.fit(X, y), reference))
    assert ours < allowance * theirs


def test_values_of_a_real_table_against_ridge():
    X, X_new, y, y_new = train_test_split(*datasets.load_diabetes(return_X_y=True), test_size=0.4, random_state=0)
    reference = make_pipeline(StandardScaler(), RidgeCV()).fit(X, y)
    ours, theirs = (root_mean_squared_error(y_new, model.predict(X_new)) for model in (fw.fit(X, y), reference))
    assert ours < 1.05 * theirs


def test_a_nonlinear_function_against_its_noise():
    """No model can reach an RMSE below 1 on Friedman's first problem, and a linear one has 2.6."""
    X, y = datasets.make_friedman1(6_000, noise=1.0, random_state=0)
    assert root_mean_squared_error(y[1_500:], fw.fit(X[:1_500], y[:1_500]).predict(X[1_500:])) < 1.2


def test_categories_gaps_and_an_interaction_against_the_true_probabilities():
    random, rows = np.random.default_rng(0), 8_000
    size, noise, plan = random.normal(size=rows), random.normal(size=rows), random.integers(4, size=rows)
    is_missing = random.random(rows) < 0.15
    chance = 1 / (1 + np.exp(-np.where(is_missing, 2.0, 2 * size * np.array([-1, 1, -1, 1])[plan])))
    y = random.random(rows) < chance
    table = pl.DataFrame(
        {"size": np.where(is_missing, np.nan, size), "noise": noise, "plan": np.array([*"abcd"])[plan]}
    )
    model = fw.fit(table[:2_000], y[:2_000])
    assert log_loss(y[2_000:], model.predict_proba(table[2_000:])) < 1.04 * log_loss(y[2_000:], chance[2_000:])
