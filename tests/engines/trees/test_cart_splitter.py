"""Subtrees on bit masks, strips and pairs, against a naive search and the general way."""

from dataclasses import replace

import numpy as np
import pytest

from foldwise.engines.trees.cart import grower
from foldwise.engines.trees.cart.settings import CartData, TreeSettings
from foldwise.engines.trees.cart.training import fit_many, group_settings
from foldwise.estimators.tree_structure import TreeStructure
from tests.engines.trees.growing import grow_forest, grow_tree

# These, or a single column, leave no ties, which the ways may settle differently.
SHALLOW = {"min_samples_leaf": 70, "max_depth": 5}


def table(rows, columns, classes, most_weight=1):
    random = np.random.default_rng([rows, columns, classes])
    features = random.normal(size=(rows, columns))
    features[:, ::2] = features[:, ::2].round()
    weight = random.integers(1, most_weight + 1, rows).astype(float) if most_weight > 1 else None
    return CartData(features, np.zeros(columns, bool), random.integers(classes, size=rows), weight, classes)


def risk(totals):
    return totals.sum() - (totals**2).sum() / totals.sum()


@pytest.mark.parametrize("least", [1, 3])
@pytest.mark.parametrize(
    "shape", [(64, 4, 2), (63, 1, 2), (64, 4, 9), (9, 3, 3, 12), (200, 3, 2, 3), (150, 2, 40)], ids=str
)
def test_every_small_node_takes_its_best_cut(shape, least):
    features, _, target, weight, classes = training = table(*shape)
    tree = TreeStructure(grow_forest(training, TreeSettings(min_samples_leaf=least), 1), depth_first=True)
    weighted = np.eye(classes)[target] * (1 if weight is None else weight[:, None])
    pending = [(0, np.arange(len(target)))]

    def risk_after(rows, left):
        return risk(weighted[rows[left]].sum(axis=0)) + risk(weighted[rows[~left]].sum(axis=0))

    while pending:
        node, rows = pending.pop()
        totals = weighted[rows].sum(axis=0)
        assert (tree.n_node_samples[node], tree.weighted_n_node_samples[node]) == (len(rows), totals.sum())
        assert tree.impurity[node] == pytest.approx(risk(totals) / totals.sum(), abs=1e-6)
        np.testing.assert_allclose(tree.value[node, 0], totals / totals.sum())
        cuts = [column <= value for column in features[rows].T for value in np.unique(column)]
        cuts = [left for left in cuts if least <= left.sum() <= len(rows) - least and totals.max() < totals.sum()]
        assert (tree.feature[node] >= 0) == bool(cuts)
        if cuts:
            values = features[rows, tree.feature[node]]
            left = values <= tree.threshold[node]
            assert tree.threshold[node] == pytest.approx((values[left].max() + values[~left].min()) / 2)
            if totals.sum() * np.count_nonzero(totals) <= 128:
                assert risk_after(rows, left) == pytest.approx(min(risk_after(rows, one) for one in cuts), abs=1e-4)
            pending += [(tree.children_left[node], rows[left]), (tree.children_right[node], rows[~left])]


@pytest.mark.parametrize(
    ("classes", "weighted", "options"),
    [
        *((classes, False, {"random_thresholds": True, "max_features": 1}) for classes in (2, 5)),
        *((classes, False, SHALLOW | {"random_thresholds": True, "max_features": 3}) for classes in (2, 5)),
        *((classes, True, SHALLOW | {"random_thresholds": True, "max_features": 3}) for classes in (0, 2, 5)),
        *((classes, True, SHALLOW | {"max_features": columns}) for classes in (0, 2, 5) for columns in (3, 4, 7)),
        (3, False, SHALLOW | {"random_thresholds": True, "max_features": 8, "entropy": True}),
    ],
    ids=str,
)
def test_splits_are_those_of_the_general_way(classes, weighted, options, monkeypatch):
    training, settings, random = table(3000, 11, classes or 99), TreeSettings(**options), np.random.default_rng(0)
    training = training._replace(classes=classes, weight=random.random(3000) if weighted else None)
    quick = grow_forest(training, settings, 2)
    monkeypatch.setattr(grower, "allow_shortcuts", lambda *_: None)
    general = grow_forest(training, settings, 2)
    assert quick.trees.nodes.tobytes() == general.trees.nodes.tobytes()
    np.testing.assert_array_equal(quick.trees.values, general.trees.values)


@pytest.mark.parametrize("random_thresholds", [False, True])
def test_trims_of_small_subtrees_equal_separate_growth(random_thresholds):
    training, limits = (
        table(400, 9, 3),
        ({}, {"max_depth": 6}, {"min_samples_split": 9}, {"min_impurity_decrease": 2e-3}),
    )
    forest = TreeSettings("forest", 3, random_thresholds=random_thresholds, max_features=3, bootstrap_size=400)
    settings = [replace(forest, **one) for one in limits]
    assert len(group_settings(training, settings)) == 1
    for one, trim in zip(settings, fit_many(training, settings), strict=True):
        alone = grow_tree(training, one)
        assert trim.trees.nodes.tobytes() == alone.trees.nodes.tobytes()
        np.testing.assert_array_equal(trim.stored_stats, alone.stored_stats)
        np.testing.assert_array_equal(trim.trees.values, alone.trees.values)


@pytest.mark.parametrize("random_thresholds", [False, True])
def test_ties_favour_no_column(random_thresholds):
    features, target = np.arange(60.0)[:, None] * [1, -1, 1, -1], np.random.default_rng(0).integers(2, size=60)
    training = CartData(features, np.zeros(4, bool), target, None, 2)
    forest = grow_forest(training, TreeSettings(random_thresholds=random_thresholds), 300)
    np.testing.assert_allclose(forest.feature_importances(), 0.25, atol=0.03)


def test_two_rows_are_split_on_any_column_where_they_differ():
    features = np.array([[1.0, 5, 0, 2], [3, 5, 0, -2]])
    training = CartData(features, np.zeros(4, bool), np.array([7.0, 9]), None, 0)
    forest = grow_forest(training, TreeSettings(), 400)
    np.testing.assert_allclose(forest.feature_importances(), [0.5, 0, 0, 0.5], atol=0.08)
    np.testing.assert_array_equal(forest.trees.predict(features), 400 * training.y[:, None])
    assert len(grow_forest(training, TreeSettings(min_impurity_decrease=1.01), 1).stats) == 1
    assert len(grow_forest(training._replace(features=features[[0, 0]]), TreeSettings(), 1).stats) == 1
