import inspect
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn.ensemble
from sklearn.datasets import make_classification, make_regression
from sklearn.metrics import accuracy_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from foldwise import HistGradientBoostingClassifier as Classifier
from foldwise import HistGradientBoostingRegressor as Regressor


@pytest.mark.parametrize("kind", [Classifier, Regressor])
def test_scikit_learns_checks(kind):
    results = check_estimator(kind(max_iter=30, min_samples_leaf=5), on_fail=None, on_skip=None)
    assert {result["check_name"] for result in results if result["status"] == "failed"} <= {
        # min_samples_leaf counts rows, not weight.
        f"check_sample_weight_equivalence_on_{layout}_data"
        for layout in ("dense", "sparse")
    }


@pytest.mark.parametrize("kind", [Classifier, Regressor])
def test_parameters_begin_with_scikit_learns(kind):
    theirs = inspect.signature(getattr(sklearn.ensemble, kind.__name__)).parameters.values()
    for ours, other in zip(inspect.signature(kind).parameters.values(), theirs, strict=False):
        assert (ours.name, ours.default, ours.kind) == (other.name, other.default, other.kind)


LINE = np.arange(25.0)[:, None]
NOISY = np.where(LINE[:, 0] < 9.5, -1.0, 1.0) * np.where(np.isin(LINE[:, 0], [2, 5, 15, 19, 22]), -1, 1)
BETWEEN = LINE[:24] + 0.25


def stumps(l2, **options):
    defaults = {"max_iter": 5, "learning_rate": 1, "max_depth": 1, "min_samples_leaf": 1, "start_score": 0}
    return Regressor(l2_regularization=l2, **defaults | options).fit(LINE, NOISY)


def hits(model):
    return (np.sign(model.predict(LINE)) == NOISY).sum(), ((model.predict(BETWEEN) > 0) == (BETWEEN[:, 0] > 9.5)).sum()


@pytest.mark.parametrize(
    ("l2", "rounds", "at_22", "correct", "gain"),
    [
        (
            0,
            [
                (9.5, -0.6, 0.6),
                (14.5, 0.133333, -0.2),
                (22.5, -0.052174, 0.6),
                (21.5, 0.061265, -0.449275),
                (1.5, -0.542424, 0.047167),
            ],
            -0.054282,
            (21, 23),
            8.64,
        ),
        (
            1,
            [
                (9.5, -0.545455, 0.5625),
                (14.5, 0.102628, -0.147727),
                (22.5, -0.050648, 0.390152),
                (1.5, -0.337683, 0.056356),
                (5.5, 0.201541, -0.084606),
            ],
            0.335875,
            (20, 24),
            7.9891,
        ),
    ],
)
def test_newton_boosting_on_a_noisy_line(l2, rounds, at_22, correct, gain):
    model = stumps(l2)
    for number, (threshold, left, right) in enumerate(rounds):
        stages = [0, *model.staged_predict([[threshold], [np.nextafter(threshold, 99)]])]
        np.testing.assert_allclose(stages[number + 1] - stages[number], [left, right], atol=1e-6)
    assert model.predict([[22.25]])[0] == pytest.approx(at_22, abs=1e-6)
    assert hits(model) == correct
    assert [hits(stumps(l2, learning_rate=rate)) for rate in (0.1, 0.3, 0.5)] == [(20, 24)] * 3
    assert [len(set(stumps(l2, max_iter=1, min_gain=gain + step).predict(LINE))) for step in (-1e-4, 1e-4)] == [2, 1]


@pytest.mark.parametrize("loss", ["squared_error", "poisson", "gamma", 2, 3])
def test_predictions_equal_scikit_learns_where_the_bins_do(loss):
    random = np.random.default_rng(0)
    X = random.integers(0, 100, (2000, 4)) * 1.0
    y = np.exp((X[:, 0] - X[:, 1]) / 90 + random.normal(size=2000) / 3)
    X[random.random(X.shape) < 0.05] = np.nan
    kind, options = (Regressor, {"loss": loss}) if isinstance(loss, str) else (Classifier, {})
    y = y if options else np.minimum(y // 1, loss - 1)
    options |= {"max_iter": 8, "max_leaf_nodes": 7, "l2_regularization": 0.5}
    models = [one(**options).fit(X, y) for one in (kind, getattr(sklearn.ensemble, kind.__name__))]
    np.testing.assert_allclose(*(getattr(model, "predict_proba", model.predict)(X) for model in models), atol=1e-5)


@pytest.mark.parametrize(
    "labels", [["no", "yes"], [False, True], [2**62 + 1, 2**62 + 3, -5], np.array(["a", "é", ""], object), [7.0]]
)
def test_labels_come_back_in_their_own_type(labels):
    X = np.arange(120)[:, None] % len(labels)
    y = np.asarray(labels)[X[:, 0]]
    model = Classifier(max_iter=5).fit(X, y)
    assert model.predict(X).dtype == y.dtype
    np.testing.assert_array_equal(model.predict(X), y)
    assert model.predict_proba(X).shape == (120, len(labels))


def test_class_weights_are_sample_weights():
    X, y = make_classification(300, weights=[0.8], random_state=0)
    by_class = Classifier(max_iter=5, class_weight={"rare": 4}).fit(X, np.array(["usual", "rare"])[y])
    by_row = Classifier(max_iter=5).fit(X, 1 - y, sample_weight=1 + 3 * y)
    np.testing.assert_array_equal(by_class.predict_proba(X), by_row.predict_proba(X))


def test_rows_of_no_weight_are_as_good_as_absent():
    X, y = make_regression(600, 3, random_state=0)
    weight = np.arange(600) % 2
    weighted, cut = Regressor(max_iter=5).fit(X, y, weight), Regressor(max_iter=5).fit(X[1::2], y[1::2])
    np.testing.assert_allclose(weighted.predict(X), cut.predict(X))


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("early_stopping", [False, True])
def test_a_warm_start_equals_one_long_fit_and_its_stages(classes, early_stopping):
    X, y = make_classification(500, n_informative=5, n_classes=classes, random_state=0)
    options = {"subsample": 0.7, "max_features": 0.5, "random_state": 1, "early_stopping": early_stopping}
    whole, warm = (
        Classifier(max_iter=9, **options).fit(X, y),
        Classifier(max_iter=4, warm_start=True, **options).fit(X, y),
    )
    np.testing.assert_array_equal(list(whole.staged_predict_proba(X))[3], warm.predict_proba(X))
    warm = pickle.loads(pickle.dumps(warm)).set_params(max_iter=9).fit(X, y)
    np.testing.assert_array_equal(whole.decision_function(X), warm.decision_function(X))
    np.testing.assert_array_equal(whole.validation_score_, warm.validation_score_)
    assert warm.fit(X, y).n_iter_ == 9
    with pytest.raises(ValueError, match="max_iter=2"):
        warm.set_params(max_iter=2).fit(X, y)


@pytest.mark.parametrize("scoring", ["loss", "roc_auc", None, lambda model, X, y: accuracy_score(y, model.predict(X))])
def test_early_stopping_scores_the_given_rows(scoring):
    X, y = make_classification(600, flip_y=0.3, random_state=0)
    y = np.array(["a", "b"])[y]
    model = Classifier(scoring=scoring, n_iter_no_change=3).fit(X[:400], y[:400], X_val=X[400:], y_val=y[400:])
    scorer = sklearn.metrics.check_scoring(model, "neg_log_loss" if scoring == "loss" else scoring)
    assert len(model.validation_score_) == len(model.train_score_) == model.n_iter_ + 1 < 60
    assert model.validation_score_[-1] == pytest.approx(scorer(model, X[400:], y[400:]))


@pytest.mark.parametrize(
    ("loss", "scoring"), [("squared_error", lambda model, X, y: model.score(X, y)), ("poisson", "loss")]
)
def test_a_first_score_of_zero_keeps_the_tolerance(loss, scoring):
    X = np.random.default_rng(0).normal(size=(300, 2))
    y = np.exp(X[:, 0]) / np.exp(X[:, 0]).mean() * np.e  # where Poisson's loss starts at 0
    options = {"early_stopping": True, "validation_fraction": None, "n_iter_no_change": 3, "tol": 0.05}
    scores = Regressor(loss, scoring=scoring, **options).fit(X, y).train_score_
    gains = scores[3:] - scores[:-3]
    assert scores[0] == pytest.approx(0, abs=1e-6) and gains[-1] <= 0.05 < gains[:-1].min()


def test_early_stopping_is_automatic_on_large_tables_and_trains_on_every_class():
    X = np.random.default_rng(0).normal(size=(10_001, 2))
    y = np.r_[np.arange(10_000) % 2, 2]
    model = Classifier(random_state=0).fit(X, y)
    assert model.do_early_stopping_ and model.n_iter_ < 100
    assert not Classifier(max_iter=1).fit(X[1:], y[1:]).do_early_stopping_


@pytest.mark.parametrize(
    ("make", "chosen"),
    [
        (lambda words: pd.DataFrame({"n": 0.0, "word": pd.Categorical(words)}), "from_dtype"),
        (lambda words: pd.DataFrame({"n": 0.0, "word": words}), ["word"]),
        (
            lambda words: pl.DataFrame({"n": [0] * len(words), "word": pl.Series(words, dtype=pl.Categorical)}),
            "from_dtype",
        ),
        (lambda words: np.array([[0, word] for word in words], object), [False, True]),
        (lambda words: np.array([[0, np.nan if word is None else ord(word)] for word in words]), [1]),
    ],
)
def test_categories_match_by_value(make, chosen):
    model = Regressor(max_iter=3, learning_rate=1, categorical_features=chosen)
    model.fit(make(["a", "b", "c", None] * 30), [1, 5, 2, 9] * 30)
    assert model.is_categorical_.tolist() == [False, True]
    np.testing.assert_allclose(model.predict(make(["c", "z", "b", None])), [2, 9, 5, 9], atol=1e-5)


def test_integer_columns_keep_every_digit():
    X = np.array([[20180130], [20180131]] * 30, np.int32)
    assert Classifier(max_iter=3).fit(X, X[:, 0]).predict(X[:2]).tolist() == [20180130, 20180131]


def test_importances_are_shares_of_the_gain():
    X = np.random.default_rng(0).integers(0, 2, (4000, 3))
    model = Regressor().fit(X, 2.0 * X[:, 0] + X[:, 2])
    np.testing.assert_allclose(model.feature_importances_, [0.8, 0, 0.2], atol=0.01)


def test_columns_in_another_order_are_refused():
    frame = pd.DataFrame(np.eye(30)[:, :2], columns=["a", "b"])
    with pytest.raises(ValueError, match="same order"):
        Regressor(max_iter=1).fit(frame, frame["a"]).predict(frame[["b", "a"]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "gamma"}, "positive"),
        ({"loss": "quantile"}, "quantile"),
        ({"categorical_features": [5]}, "categorical_features"),
        ({"categorical_features": [0], "monotonic_cst": [1]}, "monotonic"),
        ({"interaction_cst": [[3]]}, "Interaction"),
        ({"start_score": [1, 2]}, "start_score"),
        ({"n_jobs": 0}, "thread count"),
        ({"early_stopping": True, "validation_fraction": 25}, "validation_fraction"),
    ],
)
def test_bad_parameters_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        Regressor(**options).fit(LINE, NOISY)


def test_a_script_that_seeds_the_global_generator_repeats():
    def script(seed):
        np.random.seed(seed)
        return [
            Regressor(max_iter=2, subsample=0.5, min_samples_leaf=1).fit(LINE, NOISY).predict(LINE).tolist()
            for _ in range(2)
        ]

    first, other, again = script(1), script(2), script(1)
    assert first == again != other and first[0] != first[1]


def test_global_random_state_is_untouched():
    np.random.seed(0)
    Regressor(max_iter=2, subsample=0.5, early_stopping=True).fit(LINE, NOISY)
    assert np.random.random() == np.random.RandomState(0).random()


@pytest.mark.parametrize("is_automatic", [False, True])
@pytest.mark.parametrize("kind", [Classifier, Regressor])
def test_a_pipeline_transforms_and_routes_the_validation_set(kind, is_automatic):
    X, y = make_classification(400, random_state=0)
    X, y, X_val, y_val = X[:300] * 9 + 50, y[:300], X[300:] * 9 + 50, y[300:]
    validation = {"y_val": y_val, "sample_weight_val": np.linspace(1, 2, 100)}
    scaler = StandardScaler().fit(X)
    expected = kind().fit(scaler.transform(X), y, X_val=scaler.transform(X_val), **validation)
    with sklearn.config_context(enable_metadata_routing=True, enable_metadata_auto_requests=is_automatic):
        model = kind() if is_automatic else kind().set_fit_request(X_val=True, y_val=True, sample_weight_val=True)
        make_pipeline(StandardScaler(), model, transform_input=["X_val"]).fit(X, y, X_val=X_val, **validation)
    assert len(model.validation_score_) == model.n_iter_ + 1
    np.testing.assert_array_equal(model.validation_score_, expected.validation_score_)
