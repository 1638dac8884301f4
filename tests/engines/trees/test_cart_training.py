"""Trees that are written out of a larger one's growth have every bit of those grown alone."""

from dataclasses import replace

import numpy as np
import pytest

from foldwise.engines.trees.cart.settings import CartData, TreeSettings
from foldwise.engines.trees.cart.training import fit_many, group_settings
from tests.engines.trees.growing import grow_forest, grow_tree

RANDOM = np.random.default_rng(0)
# Enough cells for one tree to be shared among threads.
FEATURES = np.column_stack([RANDOM.integers(0, 9, 3100), RANDOM.normal(size=(3100, 9))])
SIGNAL = FEATURES[:, 1] + FEATURES[:, 0] % 2 + RANDOM.normal(size=3100)
FEATURES[RANDOM.random(FEATURES.shape) < 0.03] = np.nan
DEPTH_FIRST = (
    {},
    {"max_depth": 3},
    {"min_samples_split": 30, "max_depth": 9},
    {"min_impurity_decrease": 1e-3},
    {"ccp_alpha": 1e-3},
)
BEST_FIRST = {"max_leaf_nodes": 50}, {"max_leaf_nodes": 7}, {"max_leaf_nodes": 2}


@pytest.mark.parametrize("limits", [DEPTH_FIRST, BEST_FIRST], ids=["depth first", "best first"])
@pytest.mark.parametrize("random_thresholds", [False, True])
@pytest.mark.parametrize("classes", [0, 3])
def test_trims_equal_separate_growth(classes, random_thresholds, limits):
    training = CartData(FEATURES, np.arange(10) == 0, np.digitize(SIGNAL, [0, 1]) if classes else SIGNAL, None, classes)
    settings = [TreeSettings(random_thresholds=random_thresholds, max_features=4, **one) for one in limits]
    bagged = [replace(one, method="forest", n_estimators=3, bootstrap_size=3100) for one in settings]
    assert len(group_settings(training, settings + bagged)) == 2
    trees, forests = fit_many(training, settings, 2), fit_many(training, bagged, 2)
    for one, tree, forest in zip(settings, trees, forests, strict=True):
        assert settings[0].covers(one)
        alone = grow_tree(training, one).trees
        assert (tree.trees.nodes.tobytes(), tree.trees.values.tobytes()) == (
            alone.nodes.tobytes(),
            alone.values.tobytes(),
        )
        fewer = grow_forest(training, one, 2, bootstrap_size=3100)
        np.testing.assert_array_equal(forest.first(2).trees.predict(FEATURES), fewer.trees.predict(FEATURES))


@pytest.mark.parametrize("change", [{"max_depth": None}, {"min_samples_leaf": 2}, {"max_leaf_nodes": 4}, {"seed": 1}])
def test_other_trees_are_not_covered(change):
    settings = TreeSettings(max_depth=5)
    assert not settings.covers(replace(settings, **change))


@pytest.mark.parametrize("weight", [None, RANDOM.random(3100)], ids=["unweighted", "weighted"])
def test_any_mix_of_settings_equals_separate_fits(weight):
    data = CartData(FEATURES, np.arange(10) == 0, np.digitize(SIGNAL, [0, 1]), weight, 3)
    settings = [
        TreeSettings("adaboost", 3, max_depth=1),
        TreeSettings(ccp_alpha=4.0, relative_alpha=True),
        TreeSettings("forest", 2, max_depth=4, bootstrap_size=500, balance=True),
        TreeSettings("adaboost", 5, max_depth=2),
        TreeSettings(max_depth=2, random_thresholds=True),
        TreeSettings("forest", 3, bootstrap_size=500, balance=True),
        TreeSettings("adaboost", 5, max_depth=1),
        TreeSettings(max_depth=3),
    ]
    assert [6, 0] in group_settings(data, settings)
    for one, together in zip(settings, fit_many(data, settings, 2), strict=True):
        alone = grow_tree(data, one)
        assert (len(together), together.estimator_weights) == (one.n_estimators, alone.estimator_weights)
        np.testing.assert_array_equal(together.trees.predict(FEATURES), alone.trees.predict(FEATURES))
