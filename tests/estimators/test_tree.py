import inspect
import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn.ensemble
import sklearn.tree
from sklearn.utils.estimator_checks import check_estimator

import foldwise
from foldwise import DecisionTreeClassifier, DecisionTreeRegressor

STUDENTS = pd.DataFrame({"hours": [1, 2, 2, 3, 3, 4, 3, 6], "assignments": [3, 1, 3, 2, 4, 3, 5, 3]})
PASSED = np.repeat(["fail", "pass"], 4)
LINE = np.arange(25.0)[:, None]
NOISY = (LINE[:, 0] > 9.5) ^ np.isin(LINE[:, 0], [2, 5, 15, 19, 22])
NAMES = [
    f"{model}{task}" for model in ("DecisionTree", "RandomForest", "ExtraTrees") for task in ("Classifier", "Regressor")
]


def table(rows, columns=5, classes=0, missing=0.0, distinct=None):
    """Values that scikit-learn's float32 holds exactly, and weights that add up exactly but leave no splits tied."""
    random = np.random.default_rng(rows)
    X = random.integers(0, distinct or 2**20, (rows, columns)) / 64
    y = np.sin(X[:, 0] / X.max() * 7) + X[:, -1] / X.max() + random.normal(size=rows) / 2
    X[random.random(X.shape) < missing] = np.nan
    return (
        X,
        np.digitize(y, np.linspace(0.2, 1, classes - 1)) if classes else y,
        random.integers(200, 2000, rows) / 1024,
    )


@pytest.mark.parametrize("name", [*NAMES, "AdaBoostClassifier"])
def test_scikit_learns_checks_and_parameters(name):
    kind, theirs = getattr(foldwise, name), getattr(sklearn.tree if "Decision" in name else sklearn.ensemble, name)
    for ours, other in zip(
        inspect.signature(kind).parameters.values(), inspect.signature(theirs).parameters.values(), strict=False
    ):
        assert (ours.name, ours.kind) == (other.name, other.kind)
        # scikit-learn 1.10 adds this parameter with another default; see docs/differences.md.
        assert ours.default == other.default or ours.name == "categorical_features"
    results = check_estimator(kind() if "Decision" in name else kind(n_estimators=10), on_fail=None, on_skip=None)
    # A bootstrap draws differently from repeated rows.
    excused = {
        f"check_sample_weight_equivalence_on_{layout}_data" for layout in ("dense", "sparse") if "Forest" in name
    }
    assert {
        result["check_name"]: result["exception"]
        for result in results
        if result["status"] == "failed" and result["check_name"] not in excused
    } == {}


@pytest.mark.parametrize(
    ("criterion", "classes"), [("squared_error", 0), ("gini", 2), ("gini", 5), ("entropy", 2), ("entropy", 4)]
)
@pytest.mark.parametrize(
    ("shape", "limits"),
    [
        ({"rows": 3000}, {"min_samples_leaf": 25}),
        ({"rows": 3000, "distinct": 40, "columns": 9}, {"max_depth": 4}),
        ({"rows": 2000, "distinct": 900, "columns": 17}, {"max_leaf_nodes": 12}),
        ({"rows": 1500, "missing": 0.15}, {"min_weight_fraction_leaf": 0.02}),
        ({"rows": 1500, "missing": 0.15, "distinct": 30}, {"min_samples_split": 0.1, "min_samples_leaf": 15}),
        ({"rows": 700}, {"min_impurity_decrease": 0.006, "min_samples_leaf": 12}),
        ({"rows": 700}, {"ccp_alpha": 0.007, "min_samples_leaf": 12}),
        *(({"rows": rows, "columns": 1}, {}) for rows in (7, 8, 9, 17, 97, 400)),
    ],
)
def test_a_tree_equals_scikit_learns_where_no_splits_tie(criterion, classes, shape, limits):
    X, y, weight = table(classes=classes, **shape)
    name = "DecisionTreeClassifier" if classes else "DecisionTreeRegressor"
    ours, theirs = (
        getattr(library, name)(criterion=criterion, random_state=0, **limits).fit(X, y, weight)
        for library in (foldwise, sklearn.tree)
    )
    for attribute in (
        "children_left",
        "children_right",
        "feature",
        "threshold",
        "n_node_samples",
        "max_depth",
        "n_leaves",
    ):
        np.testing.assert_array_equal(getattr(ours.tree_, attribute), getattr(theirs.tree_, attribute))
    for attribute in ("impurity", "weighted_n_node_samples", "value"):
        np.testing.assert_allclose(getattr(ours.tree_, attribute), getattr(theirs.tree_, attribute), atol=1e-9)
    queries = table(300, X.shape[1], missing=0.1, distinct=shape.get("distinct"))[0]
    assert (ours.decision_path(queries) != theirs.decision_path(queries)).nnz == 0
    np.testing.assert_allclose(ours.predict(queries), theirs.predict(queries))
    np.testing.assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-9)


def test_the_pruning_path_equals_scikit_learns_and_each_step_prunes():
    X, y, weight = table(400, 1)
    ours, theirs = (
        library.DecisionTreeRegressor().cost_complexity_pruning_path(X, y, weight)
        for library in (foldwise, sklearn.tree)
    )
    np.testing.assert_allclose(ours.ccp_alphas, theirs.ccp_alphas, atol=1e-12)
    np.testing.assert_allclose(ours.impurities, theirs.impurities, atol=1e-12)
    leaves = [
        DecisionTreeRegressor(ccp_alpha=alpha).fit(X, y, weight).get_n_leaves() for alpha in ours.ccp_alphas[-20:]
    ]
    assert (np.diff(leaves) < 0).all() and leaves[-1] == 1


def gains(model):
    tree, splits = model.tree_, np.flatnonzero(model.tree_.feature >= 0)
    risk = tree.impurity * tree.weighted_n_node_samples
    return (
        risk[splits] - risk[tree.children_left[splits]] - risk[tree.children_right[splits]]
    ) / tree.weighted_n_node_samples[splits]


@pytest.mark.parametrize(
    ("criterion", "split_gains", "tied_gain", "importances"),
    [("entropy", [0.5488, 0.7219], 0.1710, [0.548795, 0.451205]), ("gini", [0.3, 0.32], 0.0533, [0.6, 0.4])],
)
def test_eight_students(criterion, split_gains, tied_gain, importances):
    def fit(X=STUDENTS, **limits):
        return DecisionTreeClassifier(criterion=criterion, **limits).fit(X, PASSED)

    model, queries = fit(), pd.DataFrame([[2, 5], [5, 2], [2.5, 3.5]], columns=STUDENTS.columns)
    np.testing.assert_allclose(gains(model), split_gains, atol=1e-4)
    assert (model.get_depth(), model.get_n_leaves(), model.score(STUDENTS, PASSED)) == (2, 3, 1)
    assert model.predict(queries).tolist() == ["fail"] * 3
    assert np.flatnonzero(fit(max_depth=1).predict(STUDENTS) != PASSED).tolist() == [3]
    assert fit(min_samples_leaf=2).score(STUDENTS, PASSED) == 0.875
    assert gains(fit(min_samples_leaf=2))[1] == pytest.approx(tied_gain, abs=1e-4)
    np.testing.assert_allclose(model.feature_importances_, importances, atol=1e-6)
    alphas = model.cost_complexity_pruning_path(STUDENTS, PASSED).ccp_alphas
    np.testing.assert_allclose(alphas, [0, 0.451205, 0.548795] if criterion == "entropy" else [0, 0.2, 0.3], atol=1e-6)
    assert fit((STUDENTS - 3) / [1.41, 1e-9]).predict((queries[:2] - 3) / [1.41, 1e-9]).tolist() == ["fail"] * 2


@pytest.mark.parametrize(
    ("criterion", "impurity", "expected"), [("entropy", 0.8113, (0.3113, 0.0623)), ("gini", 0.375, (0.125, 0.03125))]
)
def test_a_node_of_twelve_and_four(criterion, impurity, expected):
    for counts, gain in zip(([8, 0, 4, 4], [7, 1, 5, 3]), expected, strict=True):
        model = DecisionTreeClassifier(criterion=criterion).fit(
            np.repeat([[0], [0], [1], [1]], counts, axis=0), np.repeat([1, 0, 1, 0], counts)
        )
        assert (model.tree_.impurity[0], gains(model)[0]) == pytest.approx((impurity, gain), abs=1e-4)


def test_a_noisy_line():
    model, between = DecisionTreeClassifier().fit(LINE, NOISY), LINE[:24] + 0.25
    assert (model.get_n_leaves(), model.score(LINE, NOISY), model.score(between, between[:, 0] > 9.5)) == (
        12,
        1,
        19 / 24,
    )


def test_rules_use_the_columns_and_levels_own_names():
    assert DecisionTreeClassifier().fit(STUDENTS, PASSED).rules().splitlines() == [
        "if hours <= 2.5: fail (100% of 3 rows)",
        "if hours > 2.5:",
        "    if assignments <= 2.5: fail (100% of 1 row)",
        "    if assignments > 2.5: pass (100% of 4 rows)",
    ]
    frame = pd.DataFrame({"town": pd.Categorical(["a", "b", "c", "b", "b"]), "size": [1, 1, 1, np.nan, 5]})
    model = DecisionTreeRegressor().fit(frame, [90, 0, 90, 3, 3])
    assert model.decision_rules(frame[2:4]) == [
        ["town in {'a', 'c'}"],
        ["town not in {'a', 'c'}", "size > 3 or missing"],
    ]
    assert model.rules(max_depth=0) == "37.2 (5 rows)"


@pytest.mark.parametrize("classes", [0, 2, 3])
@pytest.mark.parametrize("splitter", ["best", "random"])
def test_full_trees_fit_distinct_rows_of_any_kind(classes, splitter):
    X, y, _ = table(900, 11, classes, missing=0.2)
    X[:, 0], X[:, 1], X[:, 2] = np.arange(900) % 60, 7, np.nan
    X[:, 3] = 20180130 + np.arange(900) * 1e-6
    X[:4, 4] = np.inf, -np.inf, 1e300, 5e-324
    model = (DecisionTreeClassifier if classes else DecisionTreeRegressor)(
        splitter=splitter, max_features=2, categorical_features=[0]
    )
    np.testing.assert_array_equal(model.fit(X, y).predict(X), y)


@pytest.mark.parametrize("kind", [DecisionTreeClassifier, DecisionTreeRegressor])
def test_one_split_separates_any_set_of_levels(kind):
    codes = np.arange(600)[:, None] % 30
    y = np.isin(codes[:, 0], [1, 4, 5, 17, 29]) * 1
    model = kind(categorical_features=[0]).fit(codes, y)
    assert model.get_n_leaves() == 2
    assert model.predict([[4], [6], [99], [np.nan]]).tolist() == [1, 0, 0, 0]


def test_a_tree_thousands_of_levels_deep():
    X, y = np.arange(5000.0)[:, None], np.arange(5000) % 2
    model = pickle.loads(pickle.dumps(DecisionTreeClassifier(ccp_alpha=1e-9).fit(X, y)))
    assert model.get_depth() > 3000
    assert model.score(X, y) == 1
    assert model.decision_path(X[::500]).sum(axis=1).max() > 2000
    assert len(model.rules().splitlines()) == 9998


@pytest.mark.parametrize("kind", [DecisionTreeClassifier, DecisionTreeRegressor])
def test_zero_weights_and_constant_columns(kind):
    X, y, _ = table(500, classes=3)
    weighted, cut = kind(random_state=0).fit(X, y, np.arange(500) % 2), kind(random_state=0).fit(X[1::2], y[1::2])
    np.testing.assert_array_equal(weighted.predict(X[1::2]), y[1::2])
    assert weighted.tree_.n_node_samples[0] == 250
    assert weighted.tree_.threshold[0] == cut.tree_.threshold[0]
    assert kind().fit(np.ones((500, 3)), y).get_n_leaves() == 1


@pytest.mark.parametrize(("offset", "scale"), [(1e9, 1), (0, 1e-100), (0, 1e100)])
def test_the_targets_offset_and_scale_change_no_split(offset, scale):
    X, y, _ = table(800)
    trees = [DecisionTreeRegressor(min_samples_leaf=20).fit(X, target).tree_ for target in (y, y * scale + offset)]
    np.testing.assert_array_equal(trees[0].threshold, trees[1].threshold)


@pytest.mark.parametrize("options", [{}, {"max_features": 3, "categorical_features": [1]}])
def test_the_thread_count_changes_nothing(options):
    X, y, _ = table(6000, 9, 3, missing=0.05, distinct=200)
    trees = [DecisionTreeClassifier(random_state=3, n_jobs=threads, **options).fit(X, y) for threads in (1, 2, 7)]
    assert len({pickle.dumps(tree._grown) for tree in trees}) == 1


@pytest.mark.parametrize("options", [{"criterion": "poisson"}, {"monotonic_cst": [1]}])
def test_unsupported_parameters_are_refused_by_name(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        DecisionTreeRegressor(**options).fit(LINE, NOISY)


@pytest.mark.parametrize("kind", [DecisionTreeClassifier, DecisionTreeRegressor])
def test_check_input_is_accepted_and_is_no_metadata(kind):
    tree = kind(random_state=0).fit(LINE, NOISY, check_input=False)
    np.testing.assert_array_equal(tree.predict(LINE, check_input=False), NOISY)
    np.testing.assert_array_equal(tree.apply(LINE, check_input=False), tree.apply(LINE))
    assert "check_input" not in str(tree.get_metadata_routing())


def test_split_kinds_tell_numbers_from_levels():
    X, y = [[0, 0], [1, 0], [2, 0], [2, 1]], [9.0, 0.0, 9.0, 10.0]
    tree = DecisionTreeRegressor(categorical_features=[0]).fit(X, y).tree_
    assert tree.split_kind.tolist() == [1, -1, 0, -1, -1]
