"""Trees that are written out of a larger one's growth have every bit of those grown alone."""

from dataclasses import replace

import numpy as np
import pytest

from foldwise.engines.trees.cart.forest import grow_forest, grow_forests
from foldwise.engines.trees.cart.grower import grow_tree, grow_trimmed
from foldwise.engines.trees.cart.settings import Training, TreeSettings

RANDOM = np.random.default_rng(0)
# Enough cells for one tree to be shared among threads.
FEATURES = np.column_stack([RANDOM.integers(0, 9, 3100), RANDOM.normal(size=(3100, 9))])
SIGNAL = FEATURES[:, 1] + FEATURES[:, 0] % 2 + RANDOM.normal(size=3100)
FEATURES[RANDOM.random(FEATURES.shape) < 0.03] = np.nan
DEPTH_FIRST = {}, {"max_depth": 3}, {"min_split_rows": 30, "max_depth": 9}, {"min_decrease": 1e-3}, {"pruning": 1e-3}
BEST_FIRST = {"max_leaves": 50}, {"max_leaves": 7}, {"max_leaves": 2}


@pytest.mark.parametrize("limits", [DEPTH_FIRST, BEST_FIRST], ids=["depth first", "best first"])
@pytest.mark.parametrize("random_thresholds", [False, True])
@pytest.mark.parametrize("classes", [0, 3])
def test_trims_equal_separate_growth(classes, random_thresholds, limits):
    training = Training(FEATURES, np.arange(10) == 0, np.digitize(SIGNAL, [0, 1]) if classes else SIGNAL, None, classes)
    settings = [TreeSettings(random_thresholds=random_thresholds, columns=4, **one) for one in limits]
    trees, forests = grow_trimmed(training, settings, 2), grow_forests(training, settings, 3, 2, draws=3100)
    for one, tree, forest in zip(settings, trees, forests, strict=True):
        assert settings[0].covers(one)
        alone = grow_tree(training, one).trees
        assert (tree.trees.nodes.tobytes(), tree.trees.values.tobytes()) == (
            alone.nodes.tobytes(),
            alone.values.tobytes(),
        )
        fewer = grow_forest(training, one, 2, draws=3100)
        np.testing.assert_array_equal(forest.first(2).trees.predict(FEATURES), fewer.trees.predict(FEATURES))


@pytest.mark.parametrize("change", [{"max_depth": None}, {"min_leaf_rows": 2}, {"max_leaves": 4}, {"seed": 1}])
def test_other_trees_are_not_covered(change):
    settings = TreeSettings(max_depth=5)
    assert not settings.covers(replace(settings, **change))
