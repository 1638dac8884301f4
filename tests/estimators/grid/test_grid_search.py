"""The search behaves as scikit-learn's does."""

import inspect
import pickle
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import sklearn
from joblib import parallel_config
from sklearn import linear_model, model_selection, svm
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.exceptions import FitFailedWarning
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import f1_score, make_scorer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler, TargetEncoder
from sklearn.utils.estimator_checks import check_estimator

import foldwise as fw
from foldwise.estimators.grid import evaluation, scoring

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(120, 4)) + 1
VALUES = X[:, 0] - X[:, 1] + RANDOM.normal(size=120)
BINARY, CLASSES = (VALUES > 0).astype(int), np.array(["a", "b", "c"])[np.digitize(VALUES, [-0.7, 0.7])]
WEIGHT = RANDOM.uniform(0, 2, 120)
TREE, DEPTHS, ALPHAS = fw.DecisionTreeClassifier(random_state=0), {"max_depth": [1, 3]}, {"alpha": [0.1, 30]}


def compared(model, grid, X=X, y=BINARY, fit=None, rtol=1e-12, **options):
    """Our search, once it has been found to equal scikit-learn's, warnings included."""
    searches, warned = [], []
    for library in (fw, model_selection):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            searches.append(library.GridSearchCV(model, grid, **{"cv": 3} | options).fit(X, y, **fit or {}))
        warned.append({(one.category, str(one.message).strip()[:40]) for one in caught})
    ours, theirs = searches
    assert warned[0] == warned[1]
    assert list(ours.cv_results_) == list(theirs.cv_results_)
    for key, column in theirs.cv_results_.items():
        if "_test_" in key or "_train_" in key:
            np.testing.assert_allclose(ours.cv_results_[key], column, rtol=rtol, atol=rtol, err_msg=key)
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    assert {name for name in vars(ours) if name[0] != "_"} == {name for name in vars(theirs) if name[0] != "_"}
    if theirs.refit:
        assert ours.best_index_ == theirs.best_index_
        assert repr(ours.best_estimator_) == repr(theirs.best_estimator_)
        np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))
    return ours


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("model", "grid"), [(fw.Ridge(), {"alpha": [0.1, 1]}), (fw.LogisticRegression(), {"C": [0.1, 1]})], ids=repr
)
def test_scikit_learns_checks(model, grid):
    results = check_estimator(fw.GridSearchCV(model, grid, cv=2, error_score="raise"), on_fail=None, on_skip=None)
    assert [(one["check_name"], one["exception"]) for one in results if one["status"] == "failed"] == []


def test_parameters_are_scikit_learns():
    assert str(inspect.signature(fw.GridSearchCV)) == str(inspect.signature(model_selection.GridSearchCV))


@pytest.mark.parametrize("weight", [None, WEIGHT], ids=["unweighted", "weighted"])
@pytest.mark.parametrize(
    ("model", "grid", "y"),
    [
        (fw.Ridge(), ALPHAS, VALUES),
        (TREE, DEPTHS, BINARY),
        (fw.HistGradientBoostingClassifier(), {"max_iter": [5, 9]}, 2 * BINARY - 1),
        (fw.GaussianNB(), {"var_smoothing": [0, 1]}, CLASSES),
    ],
    ids=["values", "binary", "signs", "classes"],
)
def test_quick_scores_equal_scikit_learns(model, grid, y, weight, monkeypatch):
    task = {2: "binary", 3: "multiclass"}.get(len(set(y)))
    names = [
        name
        for name, fast in scoring._FAST_SCORERS.items()
        if (fast.reads == "values") == (not task) and (task or "regression") in fast.tasks
    ]
    monkeypatch.setattr(evaluation, "_score", None)
    options = {"refit": names[0], "return_train_score": True, "error_score": "raise"}
    compared(model, grid, y=y, fit={"sample_weight": weight}, scoring=names, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"scoring": {"hits": "accuracy", "f": make_scorer(f1_score, pos_label=0)}, "refit": "f"},
        {"scoring": lambda model, X, y: {"depth": model.get_depth(), "hits": model.score(X, y)}, "refit": "depth"},
        {"scoring": ["accuracy", "neg_brier_score"], "refit": False},
        {"refit": lambda results: 0},
        {"cv": model_selection.GroupKFold(3), "fit": {"groups": np.arange(120) % 7}, "n_jobs": 2},
        {"cv": model_selection.TimeSeriesSplit(3), "fit": {"sample_weight": WEIGHT.tolist()}},
        {"cv": [(np.arange(120) < 80, np.arange(120) >= 80)]},
        # Scores that are undefined, or not for these labels.
        {"cv": [(np.arange(100), np.flatnonzero(BINARY)[-5:])], "scoring": "roc_auc"},
        {"y": BINARY + 1, "scoring": "f1"},
        {"y": CLASSES, "scoring": "roc_auc"},
        {"y": (VALUES > 2).astype(int), "scoring": "precision"},
    ],
    ids=lambda options: "-".join(options),
)
def test_options(options):
    with parallel_config(backend="threading"):
        compared(TREE, DEPTHS, **options)


FRAME = pd.DataFrame(X, columns=list("abcd"))
MIXED = FRAME.assign(d=pd.Categorical(CLASSES), c=(X[:, 2] * 3).astype(int))


@pytest.mark.parametrize(
    ("model", "grid", "X", "y"),
    [
        (fw.Ridge(), ALPHAS, FRAME, pd.Series(VALUES)),
        (fw.Ridge(), ALPHAS, pl.from_pandas(FRAME), pl.Series(VALUES)),
        (fw.Ridge(), ALPHAS, scipy.sparse.coo_array(X), np.column_stack([VALUES, BINARY])),
        (fw.Ridge(), ALPHAS, X.tolist(), VALUES.tolist()),
        (TREE, DEPTHS, MIXED, pd.Series(CLASSES)),
        (TREE, DEPTHS | {"categorical_features": [["c"]]}, MIXED[["a", "c"]], pd.Series(CLASSES, dtype="category")),
        (fw.KNeighborsClassifier(), {"n_neighbors": [1, 5]}, X, np.column_stack([BINARY, VALUES > 1])),
    ],
)
def test_kinds_of_input(model, grid, X, y):
    search = compared(model, grid, X, y, error_score="raise")
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(search)).predict(X), search.predict(X))


@pytest.mark.parametrize("error_score", [np.nan, -1])
def test_a_failure_spares_the_other_candidates(error_score):
    compared(TREE, {"max_depth": [1, -1, 3]}, error_score=error_score, return_train_score=True)
    compared(fw.KNeighborsClassifier(), {"n_neighbors": [1, 500, 5]}, error_score=error_score)
    compared(fw.MultinomialNB(), {"class_prior": [None, [1.0]]}, np.abs(X), error_score=error_score)
    compared(make_pipeline(PCA(), TREE), {"pca__n_components": [2, 9]}, error_score=error_score)
    with pytest.warns(FitFailedWarning, match="5 fits failed out of a total of 10"):
        fw.GridSearchCV(TREE, {"max_depth": [1, -1]}, error_score=0).fit(X, BINARY)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"param_grid": {"max_depth": [1, -1]}, "error_score": "raise"}, "'max_depth' parameter"),
        ({"param_grid": {"max_depth": [-1]}}, "All the 5 fits failed"),
        ({"param_grid": {"depth": [1]}}, "Invalid parameter 'depth'"),
        ({"param_grid": []}, "No fits were performed"),
        ({"param_grid": DEPTHS, "cv": []}, "No fits were performed"),
        ({"param_grid": DEPTHS, "scoring": ["accuracy", "f1"]}, "refit must be set"),
        ({"param_grid": DEPTHS, "error_score": "no"}, "'error_score' parameter"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        fw.GridSearchCV(TREE, **options).fit(X, BINARY)


class Counted(TransformerMixin, BaseEstimator):
    fits = []  # noqa: RUF012

    def __init__(self, label="", power=1):
        self.label, self.power = label, power

    def fit(self, X, y=None):
        self.fits.append(self.label)
        return self

    def transform(self, X):
        X **= self.power
        return X


@pytest.mark.parametrize("last", [fw.Ridge(), linear_model.Ridge(copy_X=False)], ids=["ours", "foreign"])
def test_each_prefix_is_fitted_once_a_fold_and_may_write_to_its_input(last):
    pipeline = Pipeline([("first", Counted("first")), ("second", Counted("second")), ("last", last)])
    grid = {"first__power": [1, 3], "second__power": [2, 1], "last__alpha": [0.1, 30]}
    Counted.fits.clear()
    ours, theirs = (library.GridSearchCV(pipeline, grid, cv=3, refit=False) for library in (fw, model_selection))
    ours.fit(X, VALUES)
    assert (Counted.fits.count("first"), Counted.fits.count("second")) == (2 * 3, 4 * 3)
    np.testing.assert_allclose(*(one.cv_results_["mean_test_score"] for one in (ours, theirs.fit(X, VALUES))), 1e-12)


STEPS = Pipeline([("scale", StandardScaler()), ("model", linear_model.LogisticRegression())])
SWAPS = [
    {"scale": [StandardScaler(), "passthrough", None], "model__C": [0.01, 1]},
    {"model": [TREE, fw.RandomForestClassifier(3, random_state=0)], "model__max_depth": [1, 3]},
]


@pytest.mark.parametrize(
    ("model", "grid", "options"),
    [
        (linear_model.LogisticRegression(), {"C": [0.01, 1]}, {}),
        (STEPS, SWAPS, {"return_train_score": True}),
        (STEPS, SWAPS, {"scoring": lambda model, X, y: model.score(X, y) + len(model.named_steps)}),
        (STEPS, SWAPS, {"n_jobs": 2}),
        (STEPS, {"model__C": [0.01, 1]}, {"fit": {"scale__sample_weight": WEIGHT, "model__sample_weight": WEIGHT}}),
        (STEPS, {"memory": [None], "model__C": [0.01, 1]}, {}),
        (make_pipeline(svm.SVC()), {"svc__kernel": ["precomputed"]}, {"X": X @ X.T}),
        (
            make_pipeline(CountVectorizer(), fw.MultinomialNB()),
            {"multinomialnb__alpha": [1, 90], "countvectorizer__ngram_range": [(1, 1), (1, 2)]},
            {"X": [f"{label}{label} row{row % 9}" for row, label in enumerate(CLASSES)]},
        ),
        (
            make_pipeline(make_column_transformer((TargetEncoder(cv=model_selection.KFold(3)), ["c", "d"])), TREE),
            {"decisiontreeclassifier__max_depth": [1, 3]},
            {"X": MIXED, "return_train_score": True},
        ),
        # A held-out level that the encoder refuses.
        (make_pipeline(OneHotEncoder(), fw.BernoulliNB()), {"bernoullinb__alpha": [1, 2]}, {"refit": False}),
    ],
)
def test_foreign_steps_give_scikit_learns_result(model, grid, options):
    with parallel_config(backend="threading"):
        compared(model, grid, rtol=0, **options)


def test_slow_transformers_go_to_workers(monkeypatch):
    monkeypatch.setattr(evaluation, "_WORTH_PROCESSES_SECONDS", 0)
    with parallel_config(backend="threading"):
        compared(make_pipeline(StandardScaler(), fw.Ridge()), {"ridge__alpha": [1, 9, 80]}, y=VALUES, n_jobs=2, cv=4)


def test_a_subclass_has_its_own_fit_called():
    class Halved(fw.Ridge):
        def fit(self, X, y):
            return super().fit(X, y / 2)

    compared(Halved(), ALPHAS, y=VALUES)


def test_routed_weights():
    with sklearn.config_context(enable_metadata_routing=True):
        model = fw.Ridge().set_fit_request(sample_weight=True).set_score_request(sample_weight=False)
        compared(model, ALPHAS, y=VALUES, fit={"sample_weight": WEIGHT})
        compared(model, ALPHAS, y=VALUES)


def test_progress_has_a_line_for_each_fit(capsys):
    fw.GridSearchCV(TREE, DEPTHS, cv=3, verbose=3).fit(X, BINARY)
    heading, *lines = capsys.readouterr().out.splitlines()
    assert heading == "Fitting 3 folds for each of 2 candidates, totalling 6 fits"
    assert len(lines) == 6
    assert sorted(lines)[0].startswith("[CV 1/3] END max_depth=1; score=0.")


def test_the_manuals_example_runs(capsys):
    page = (Path(__file__).parents[3] / "docs" / "estimators" / "grid-search.md").read_text("utf-8")
    exec(page.partition("```python\n")[2].partition("```")[0], {})
    assert "logisticregression__C" in capsys.readouterr().out
