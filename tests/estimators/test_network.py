import re
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import make_friedman1, make_moons
from sklearn.metrics import log_loss
from sklearn.neural_network import MLPRegressor
from sklearn.utils.estimator_checks import check_estimator

from foldwise import NetworkClassifier, NetworkRegressor
from foldwise.engines.network.settings import LIMITS

X, Y = make_friedman1(1500, noise=0.5, random_state=0)


@pytest.mark.parametrize("kind", [NetworkClassifier, NetworkRegressor])
def test_scikit_learns_checks(kind):
    results = check_estimator(kind(work=0.02), on_fail=None, on_skip=None)
    failed = [(one["check_name"], one["exception"]) for one in results if one["status"] == "failed"]
    # Weights set how often a row is drawn, so they equal repeated rows only on average.
    assert [one for one in failed if "sample_weight_equivalence" not in one[0]] == []


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_it_beats_scikit_learns_network():
    models = NetworkRegressor(random_state=0), MLPRegressor(learning_rate_init=0.02, max_iter=100, random_state=0)
    ours, theirs = (model.fit(X[:1000], Y[:1000]).score(X[1000:], Y[1000:]) for model in models)
    assert ours > max(theirs, 0.98)


def test_it_bends_on_a_tiny_table():
    rows, labels = make_moons(580, noise=0.15, random_state=0)
    assert NetworkClassifier(random_state=0).fit(rows[:80], labels[:80]).score(rows[80:], labels[80:]) > 0.93


@pytest.mark.parametrize("work", [1, 5])
def test_it_is_not_sure_of_noise(work):
    labels = np.random.default_rng(0).integers(0, 2, len(X))
    model = NetworkClassifier(work=work, random_state=0).fit(X[:1000], labels[:1000])
    assert log_loss(labels[1000:], model.predict_proba(X[1000:])) < np.log(2) + 0.03


def test_the_seed_decides_the_model_and_threads_do_not():
    first, second, other = (
        NetworkRegressor(work=0.05, members=3, random_state=seed, n_jobs=jobs).fit(X, Y).predict(X)
        for seed, jobs in ((0, 1), (0, 3), (1, 1))
    )
    np.testing.assert_array_equal(first, second)
    assert (first != other).any()


def test_weights_move_the_chances():
    rows, labels = np.tile([[0.0], [0], [1], [1]], (500, 1)), np.tile([0, 1], 1000)
    model = NetworkClassifier(work=0.2, random_state=0).fit(rows, labels, np.tile([1e-20, 3e-20, 9e-20, 1e-20], 500))
    np.testing.assert_allclose(model.predict_proba([[0], [1]])[:, 1], [0.75, 0.1], atol=0.04)


def test_rows_of_no_weight_change_nothing():
    model, kept = NetworkRegressor(work=0.02, random_state=0), np.arange(len(X)) % 3 > 0
    weighted = model.fit(np.where(kept[:, None], X, 99), np.where(kept, Y, -99), kept).predict(X)
    np.testing.assert_array_equal(weighted, model.fit(X[kept], Y[kept]).predict(X))


@pytest.mark.parametrize("name", LIMITS)
def test_each_setting_works_at_its_limits_and_is_refused_beyond(name):
    for value, beyond in zip(LIMITS[name], (-1, 1), strict=True):
        model = NetworkRegressor(**{"work": 0.01, "width": 8, "depth": 1, "members": 1, name: value}, random_state=0)
        predicted = model.fit(X[:30], Y[:30]).predict(9 * X[30:60])
        assert (Y[:30].min() <= predicted).all() and (predicted <= Y[:30].max()).all()
        with pytest.raises(ValueError, match=name):
            model.set_params(**{name: value + beyond}).fit(X, Y)


def test_the_manuals_example_runs(capsys):
    page = (Path(__file__).parents[2] / "docs" / "estimators" / "network.md").read_text("utf-8")
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0], {})
    assert float(capsys.readouterr().out) > 0.95
