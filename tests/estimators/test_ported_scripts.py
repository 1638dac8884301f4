"""Scripts as people write them, run with scikit-learn's classes and then with ours."""

from types import SimpleNamespace

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble, linear_model, model_selection, tree
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_iris
from sklearn.feature_selection import RFE
from sklearn.inspection import partial_dependence
from sklearn.metrics import accuracy_score, r2_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import foldwise as fw
from tests.estimators.test_tree import table

THEIRS = SimpleNamespace(**vars(tree) | vars(ensemble) | vars(linear_model) | vars(model_selection))
ROWS, VALUES, WEIGHTS = table(300, 4)
X = pd.DataFrame(ROWS, columns=list("abcd"), index=np.arange(300) * 3)
Y = pd.Series(np.where(VALUES > 0.6, "yes", "no"), index=X.index)
TWO = np.c_[VALUES, ROWS[:, 1] / ROWS.max()]
# With smaller leaves two splits tie, and each library picks either.
LIMITS = {"max_depth": 2, "min_samples_leaf": 35, "random_state": 0}


def pipeline_of_frames(library):
    columns = make_column_transformer((OneHotEncoder(sparse_output=False), ["town"]), remainder=StandardScaler())
    model = make_pipeline(columns, library.DecisionTreeClassifier(**LIMITS)).set_output(transform="pandas")
    return model_selection.cross_val_score(model, X.assign(town=list("xyz") * 100), Y, cv=2, scoring="roc_auc")


def routed_weights(library):
    with sklearn.config_context(enable_metadata_routing=True):
        model = library.DecisionTreeRegressor(**LIMITS).set_fit_request(sample_weight=True)
        model.set_score_request(sample_weight=False)
        return model_selection.cross_val_score(model, X, VALUES, cv=2, params={"sample_weight": WEIGHTS})


def search_over_a_boosted_tree(library):
    grid = {"estimator__max_depth": np.arange(1, 3), "estimator__class_weight": [None, "balanced"]}
    model = library.AdaBoostClassifier(library.DecisionTreeClassifier(**LIMITS), n_estimators=2)
    return library.GridSearchCV(model, grid, cv=2, scoring="neg_log_loss").fit(X, Y).cv_results_["mean_test_score"]


def wrapped(library):
    model = library.DecisionTreeClassifier(**LIMITS)
    members = [("tree", model), ("again", OneVsRestClassifier(model)), ("fewer", RFE(model, step=2))]
    calibrated = CalibratedClassifierCV(model, cv=2).fit(X, Y).predict_proba(X)
    return calibrated + ensemble.VotingClassifier(members, voting="soft").fit(X, Y).predict_proba(X)


def dependence(library):
    model = library.DecisionTreeRegressor(min_samples_leaf=20).fit(X, VALUES, WEIGHTS)
    return partial_dependence(model, X, ["a", "d"], grid_resolution=7)["average"]


def structure(library):
    fitted = library.DecisionTreeClassifier(**LIMITS).fit(X, Y).tree_
    predicted = fitted.predict(ROWS.astype(np.float32))
    return [fitted.max_n_classes, *fitted.compute_node_depths(), *predicted[:, 1]]


def balanced_weights(library):
    model = library.ExtraTreesClassifier(2, class_weight="balanced")
    return model.fit(X * 0, Y, np.where(Y == "yes", 6, 1)).predict_proba(X[:1])


@pytest.mark.parametrize(
    "script",
    [pipeline_of_frames, routed_weights, search_over_a_boosted_tree, wrapped, dependence, structure, balanced_weights],
)
def test_a_script_gives_scikit_learns_numbers(script):
    assert_allclose(script(fw), script(THEIRS), rtol=1e-6)


@pytest.mark.parametrize(("name", "target"), [("DecisionTreeClassifier", Y), ("DecisionTreeRegressor", VALUES)])
def test_scikit_learn_writes_out_our_tree_as_its_own(name, target):
    ours, theirs = (getattr(library, name)(**LIMITS).fit(X, target) for library in (fw, tree))
    assert tree.export_text(ours, show_weights=True) == tree.export_text(theirs, show_weights=True)
    assert tree.export_graphviz(ours, filled=True) == tree.export_graphviz(theirs, filled=True)


def test_a_plot_shows_whole_counts_and_the_first_of_equal_classes():
    figure = pytest.importorskip("matplotlib.backends.backend_agg").FigureCanvasAgg().figure
    model = fw.DecisionTreeClassifier(max_depth=4, random_state=0).fit(*load_iris(return_X_y=True))
    root = tree.plot_tree(model, class_names=list("abc"), filled=True, ax=figure.subplots(), fontsize=8)[0]
    assert root.get_text().endswith("value = [50, 50, 50]\nclass = a")


def test_dependence_on_every_column_is_the_prediction():
    frame = pd.DataFrame({"town": pd.Categorical(list("pqrst") * 60), "a": np.where(WEIGHTS > 1.8, np.nan, ROWS[:, 0])})
    model = fw.DecisionTreeRegressor().fit(frame, VALUES)
    means = model._compute_partial_dependence_recursion(frame.to_numpy(), [0, 1])
    assert_allclose(means, model.predict(frame))
    curve = partial_dependence(model.fit(frame[["town"]], VALUES), frame[["town"]], ["town"], categorical_features=[0])
    assert_allclose(curve["average"][0], VALUES.reshape(-1, 5).mean(axis=0))


@pytest.mark.filterwarnings("error")
def test_a_forests_trees_take_arrays_and_number_the_classes(tmp_path):
    joblib.dump(fw.RandomForestClassifier(5, random_state=0).fit(X, Y), tmp_path / "forest")
    model = joblib.load(tmp_path / "forest", mmap_mode="r")
    votes = np.array([member.predict(X.to_numpy()) for member in model.estimators_])
    assert_array_equal(model.classes_[np.median(votes, axis=0).astype(int)], model.predict(X))
    assert model[0].max_features_ == 2
    assert "if a <= " in model[0].rules() and ": yes (" in model[0].rules()
    with pytest.raises(fw.InputError, match="would change no prediction"):
        model.estimators_ = model.estimators_[:2]


def test_a_forest_of_several_outputs_is_a_forest_for_each():
    model = fw.RandomForestRegressor(20, random_state=0, oob_score=True).fit(X, VALUES).fit(X, TWO)
    alone = [fw.RandomForestRegressor(20, random_state=0, oob_score=True).fit(X, column) for column in TWO.T]
    assert_array_equal(model.predict(X).T, [one.predict(X) for one in alone])
    assert_allclose(model.feature_importances_, np.mean([one.feature_importances_ for one in alone], axis=0))
    assert model.oob_score_ == pytest.approx(np.mean([one.oob_score_ for one in alone]))
    assert model.oob_score_ == pytest.approx(r2_score(TWO, model.oob_prediction_))
    with pytest.raises(AttributeError, match="forests_"):
        model.apply(X)
    warm = fw.RandomForestRegressor(3, random_state=0, warm_start=True).fit(X, TWO).set_params(n_estimators=20)
    assert_array_equal(warm.fit(X, TWO).predict(X), model.predict(X))
    with pytest.raises(fw.InputError, match="keep its 2"):
        warm.fit(X, VALUES)
    assert_array_equal(model.fit(X, VALUES).predict(X), alone[0].predict(X))


def test_a_forest_of_several_labels_has_scikit_learns_shapes():
    labels, options = (TWO > 0.5) * 1, {"oob_score": True, "class_weight": [{0: 1, 1: 2}, {0: 3, 1: 1}]}
    ours, theirs = (one.RandomForestClassifier(30, random_state=0, **options).fit(X, labels) for one in (fw, ensemble))
    for name in ("classes_", "n_classes_", "n_outputs_", "feature_names_in_"):
        assert_array_equal(getattr(ours, name), getattr(theirs, name))
    assert np.shape(ours.predict_proba(X)) == np.shape(theirs.predict_proba(X))
    assert ours.oob_score_ == accuracy_score(labels, ours.oob_decision_function_.argmax(axis=1))
    assert ours.oob_score_ == pytest.approx(theirs.oob_score_, abs=0.05)
    searches = [
        one.GridSearchCV(fw.ExtraTreesClassifier(3, random_state=0), {"max_depth": [1, 4]}, cv=2, error_score="raise")
        for one in (fw, model_selection)
    ]
    assert_array_equal(*(search.fit(X, labels).cv_results_["mean_test_score"] for search in searches))


def test_a_warm_start_warns_that_it_balances_its_own_rows():
    with pytest.warns(UserWarning, match="class_weight as a dict"):
        fw.ExtraTreesClassifier(2, warm_start=True, class_weight="balanced").fit(X, Y)


def test_a_single_tree_refuses_several_outputs_and_names_the_cure():
    with pytest.raises(fw.InputError, match=r"2 columns.*MultiOutputRegressor"):
        fw.DecisionTreeRegressor().fit(X, TWO)
    assert_array_equal(MultiOutputRegressor(fw.DecisionTreeRegressor()).fit(X, TWO).predict(X), TWO)


def test_a_frames_columns_are_held_to_their_names():
    model = fw.Ridge().fit(X, VALUES)
    assert_array_equal(model.feature_names_in_, linear_model.Ridge().fit(X, VALUES).feature_names_in_, strict=True)
    assert_allclose(model.predict(X.astype({"a": "Float64"})), model.predict(X))
    with pytest.raises(ValueError, match="same order"):
        model.predict(X[list("bacd")])
