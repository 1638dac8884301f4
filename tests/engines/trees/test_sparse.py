"""Trees grown on, and predicting, a sparse table, against the same table made dense."""

import numpy as np
import pytest
from scipy import sparse

from foldwise.engines.trees.cart.keys import make_sparse_keys
from foldwise.engines.trees.cart.settings import CartData, TreeSettings
from foldwise.models.trees import sparse_walk
from foldwise.models.trees.nodes import FLAG_BITS
from tests.engines.trees.growing import grow_forest, grow_tree


def tables(classes, rows=900, columns=40):
    """Columns from full to empty, of both signs, with repeated values and stored zeros."""
    random = np.random.default_rng(classes)
    matrix = sparse.csr_array(random.random((rows, columns)) < np.linspace(1, 0, columns) ** 4, dtype=float)
    matrix.data = random.normal(0.5, 1, matrix.nnz).round(1)
    dense = matrix.toarray()
    signal = dense[:, :24].sum(axis=1) + random.normal(size=rows)
    target = np.digitize(signal, np.linspace(1, 5, classes - 1)) if classes else signal
    training = CartData(dense, np.zeros(columns, bool), target, random.random(rows) + 0.5, classes)
    return training._replace(features=matrix), training


@pytest.mark.parametrize(("classes", "entropy"), [(0, False), (2, False), (4, False), (3, True)])
@pytest.mark.parametrize(
    "limits", [{}, {"max_features": 12}, {"max_leaf_nodes": 9}, {"min_weight_fraction_leaf": 0.03}], ids=str
)
def test_a_tree_equals_the_dense_tables(classes, entropy, limits):
    settings = TreeSettings(entropy=entropy, min_samples_leaf=20, **limits)
    ours, dense = (grow_tree(training, settings, threads=2) for training in tables(classes))
    assert len(ours.stats) > 15
    np.testing.assert_array_equal(ours.trees.nodes, dense.trees.nodes)
    np.testing.assert_array_equal(ours.trees.values, dense.trees.values)


@pytest.mark.parametrize("classes", [0, 2, 4])
@pytest.mark.parametrize("random_thresholds", [False, True])
@pytest.mark.parametrize("columns", [1, None])
def test_full_trees_fit_distinct_rows_with_any_weights(classes, random_thresholds, columns):
    training, dense = tables(classes)
    training = training._replace(weight=10 ** np.random.default_rng(0).uniform(-9, 9, 900))
    trees = grow_forest(training, TreeSettings(random_thresholds=random_thresholds, max_features=columns), 2, 2).trees
    y = np.eye(classes)[dense.y] if classes else dense.y[:, None]
    np.testing.assert_array_equal(sparse_walk.predict(trees.arrays, training.features, 2), 2 * y)


def test_random_thresholds_are_uniform_and_an_idle_draw_falls_to_any_column_that_varies():
    features = np.zeros((4, 300))
    features[:, [7, 150, 299]] = np.array([[-20.0], [0], [2], [80]])
    training = CartData(sparse.csr_array(features), np.zeros(300, bool), np.arange(4.0), None, 0)
    trees = grow_forest(training, TreeSettings(random_thresholds=True, max_features=2, max_depth=1), 900).trees
    roots = trees.nodes[trees.roots[:-1]]
    np.testing.assert_allclose(np.percentile(roots["threshold"], [10, 50, 90]), [-10, 30, 70], atol=5)
    np.testing.assert_allclose(np.bincount(roots["test"] >> FLAG_BITS)[[7, 150, 299]], 300, atol=45)


@pytest.mark.parametrize("columns", [1, 3])
def test_a_table_with_nothing_stored_grows_a_leaf(columns):
    training = CartData(sparse.csr_matrix((4, columns)), np.zeros(columns, bool), np.arange(4.0), None, 0)
    assert grow_tree(training, TreeSettings(max_features=1)).trees.values.tolist() == [[1.5]]


def test_adaboost_has_the_dense_tables_rounds():
    ours, dense = (grow_tree(training, TreeSettings("adaboost", 8, max_depth=1)) for training in tables(3))
    np.testing.assert_allclose(ours.estimator_errors, dense.estimator_errors)


def test_prediction_equals_the_dense_with_missing_values_and_categories():
    _, training = tables(3)
    training.features[::7, :6] = np.nan
    trees = grow_forest(training._replace(categorical=np.arange(40) % 4 == 1), TreeSettings(max_features=6), 5).trees
    queries = np.vstack([training.features, tables(2)[1].features * 1.5])
    np.testing.assert_array_equal(
        sparse_walk.predict(trees.arrays, sparse.coo_array(queries), 2), trees.predict(queries)
    )


@pytest.mark.parametrize("layout", [np.asarray, lambda dense: sparse.csr_array((dense[:, 0], [0] * 6, range(7)))])
def test_no_random_threshold_parts_zero_from_minus_zero(layout):
    features = layout(np.array([[-1], [-0.0], [0.0], [-0.0], [0.0], [1]]))
    training = CartData(features, np.zeros(1, bool), np.arange(6.0), None, 0)
    trees = grow_forest(training, TreeSettings(random_thresholds=True), 10).trees
    np.testing.assert_allclose(trees.predict(features)[:, 0], [0, 25, 25, 25, 25, 50])


def test_empty_columns_have_no_entries():
    keys = make_sparse_keys(sparse.csr_array(([-2.0, 3.0], [7, 7], [0, 1, 2]), (2, 10**5)), np.arange(2), False)
    assert (keys.keys.tolist(), keys.zero_keys[7]) == ([1, 2, 3], 2)
