"""Invariants of both ways of growing trees, on small tables of every awkward kind."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from foldwise.engines.trees.binning import bin_table
from foldwise.engines.trees.boosting import BoostingSettings, boost
from foldwise.engines.trees.cart.settings import CartData, TreeSettings
from foldwise.models.trees.boosted import BoostingLoss
from foldwise.models.trees.nodes import LEAF
from tests.engines.trees import naive
from tests.engines.trees.growing import grow_forest, grow_tree

EXTREMES = [-np.inf, -1e300, -1.0, -0.0, 0.0, 5e-324, 1e-40, 1.0, 1e60, np.inf]


@st.composite
def tables(draw):
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    rows, columns = random.choice([1, 2, 7, 8, 9, 17, 97, 130, 700]), random.choice([1, 3, 8, 9, 20, 40])
    features = np.empty((rows, columns), order=random.choice(["C", "F"]))
    for column in features.T:
        pools = [EXTREMES, [3.0], [0.0] * 20 + [1.0], np.arange(12.0), np.arange(400.0), random.lognormal(0, 4, 5000)]
        column[:] = random.choice(pools[random.integers(len(pools))], rows)
        column[random.random(rows) < random.choice([0, 0, 0, 0.1, 0.9, 1])] = np.nan
    classes = draw(st.sampled_from([0, 2, 3, 11]))
    target = random.integers(classes, size=rows) if classes else random.standard_cauchy(rows)
    weight = [None, random.random(rows) + 0.01, 10 ** random.uniform(-9, 9, rows)][random.integers(3)]
    return CartData(features, random.random(columns) < random.choice([0, 0.3]), target, weight, classes)


@settings(max_examples=150)
@given(
    tables(),
    st.builds(
        TreeSettings,
        entropy=st.booleans(),
        random_thresholds=st.booleans(),
        max_leaf_nodes=st.sampled_from([None, None, 5]),
        min_samples_leaf=st.sampled_from([1, 1, 4]),
        min_weight_fraction_leaf=st.sampled_from([0.0, 0.0, 0.05]),
        max_features=st.sampled_from([None, 1, 5, 10]),
        ccp_alpha=st.sampled_from([0.0, 0.0, 0.01]),
    ),
    st.booleans(),
)
def test_training_rows_are_predicted_into_the_leaves_that_they_built(training, limits, exact):
    grown = grow_tree(training, limits, threads=2) if exact else grow_forest(training, limits, 1)
    is_leaf = grown.trees.nodes["test"] == LEAF
    leaves = grown.with_values(np.arange(len(is_leaf))[:, None]).predict(training.features)[:, 0].astype(int)
    np.testing.assert_array_equal(np.bincount(leaves, minlength=len(is_leaf)), grown.stats["rows"] * is_leaf)
    assert grown.stats["rows"].min() >= min(limits.min_samples_leaf, len(leaves))
    y = np.eye(training.classes)[training.y] if training.classes else training.y[:, None]
    weight = np.ones(len(leaves)) if training.weight is None else training.weight
    for leaf, predicted in dict(zip(leaves, grown.trees.predict(training.features), strict=True)).items():
        expected = np.average(y[leaves == leaf], axis=0, weights=weight[leaves == leaf])
        np.testing.assert_allclose(predicted, expected, atol=1e-9 * np.abs(y).max())


@settings(max_examples=100)
@given(
    tables(),
    st.builds(
        BoostingSettings,
        rounds=st.just(3),
        max_leaves=st.sampled_from([None, 2, 31]),
        min_leaf_rows=st.sampled_from([1, 5]),
        l1=st.sampled_from([0.0, 0.0, 0.1]),
        l2=st.sampled_from([0.0, 1.0]),
        min_hessian=st.sampled_from([0.0, 1e-3]),
        column_share=st.sampled_from([1.0, 0.3]),
        random_thresholds=st.booleans(),
        patience=st.just(9),
    ),
)
def test_boosting_predicts_the_scores_that_it_trained_with(training, options):
    features, categorical, target, weight, classes = training
    scores = []

    def evaluate(raw):
        scores.append(raw.copy())
        return 0.0, 0.0

    loss = BoostingLoss("log_loss", classes) if classes else BoostingLoss("squared_error")
    trees = boost(
        bin_table(features, categorical), target, weight, loss, options, threads=2, evaluate=evaluate
    ).model.trees
    assert np.isfinite(scores[-1]).all()
    np.testing.assert_array_equal(trees.predict(features), scores[-1])
    assert naive.leaf_rows(trees, features).min() >= min(options.min_leaf_rows, len(target))
