from dataclasses import replace
from itertools import combinations
from math import comb

import numpy as np
import pytest

from foldwise.engines.trees.binning import bin_table
from foldwise.engines.trees.boosting import BoostingSettings, boost
from foldwise.engines.trees.cart.settings import CartData, TreeSettings
from foldwise.explain.exact import prepare_forest, tree_shap
from foldwise.models.trees.boosted import BoostingLoss
from foldwise.models.trees.nodes import FLAG_BITS, LEAF
from tests.engines.trees.growing import grow_forest, grow_tree
from tests.engines.trees.naive import _goes_right
from tests.engines.trees.test_ensemble import awkward_rows, random_trees


def expected_given(trees, row, known):
    """The trees' sum when only the `known` columns are read, and other splits are averaged by cover."""

    def visit(root, place):
        node = trees.nodes[root + place]
        if node["test"] == LEAF:
            return trees.values[node["child"]], node["threshold"]
        (left, on_left), (right, on_right) = (visit(root, node["child"] + side) for side in (0, 1))
        is_known = node["test"] >> FLAG_BITS in known
        share = _goes_right(trees, node, row) if is_known else on_right / (on_left + on_right)
        return (1 - share) * left + share * right, on_left + on_right

    scores = np.zeros(len(trees.start))
    for root, output in zip(trees.roots, trees.outputs, strict=False):
        scores[output : output + trees.values.shape[1]] += visit(root, 0)[0]
    return scores


def brute_force(trees, row):
    """(columns, outputs), from every subset of the columns."""
    count = trees.columns
    subsets = [frozenset(one) for size in range(count + 1) for one in combinations(range(count), size)]
    worth = {subset: expected_given(trees, row, subset) for subset in subsets}
    return np.array(
        [
            sum(
                (worth[one | {column}] - worth[one]) / count / comb(count - 1, len(one))
                for one in subsets
                if column not in one
            )
            for column in range(count)
        ]
    )


def table(rows=300, columns=6):
    random = np.random.default_rng(0)
    features = random.normal(size=(rows, columns))
    features[:, -1] = random.integers(7, size=rows)
    signal = features[:, 0] * features[:, 1] + features[:, 2:-1].sum(axis=1) + features[:, -1] % 3
    features[random.random(features.shape) < 0.1] = np.nan
    return features, np.arange(columns) == columns - 1, signal, np.digitize(signal, [0, 2])


def fitted_trees(kind):
    features, categorical, signal, classes = table()
    if kind == "boosting":
        settings = BoostingSettings(rounds=1, max_leaves=12, min_leaf_rows=3)
        return boost(bin_table(features, categorical), classes, None, BoostingLoss("log_loss", 3), settings).model.trees
    if kind == "forest":
        return grow_forest(CartData(features, categorical, classes, None, 3), TreeSettings(max_depth=5), 2).trees
    return grow_tree(CartData(features, categorical, signal, None, 0), TreeSettings(ccp_alpha=0.02)).trees


def check_against_brute_force(trees, rows):
    directions = np.random.default_rng(0).normal(size=(len(rows), len(trees.start)))
    wanted = [brute_force(trees, row) @ direction for row, direction in zip(rows, directions, strict=True)]
    found = tree_shap(trees, prepare_forest(trees), rows, directions)
    np.testing.assert_allclose(found, wanted, atol=1e-12)
    for few in (slice(start, start + 2) for start in range(0, len(rows), 2)):
        np.testing.assert_array_equal(tree_shap(trees, prepare_forest(trees), rows[few], directions[few]), found[few])


@pytest.mark.parametrize("kind", ["boosting", "forest", "pruned"])
def test_fitted_trees_match_brute_force(kind):
    check_against_brute_force(fitted_trees(kind), table()[0][:4])


@pytest.mark.parametrize("width", [1, 2])
def test_repeated_columns_and_awkward_values_match_brute_force(width):
    trees = random_trees([1, 2, 5, 25], width)
    nodes, is_leaf = trees.nodes.copy(), trees.nodes["test"] == LEAF
    nodes["threshold"][is_leaf] = 10 ** np.random.default_rng(0).uniform(-6, 6, is_leaf.sum())
    check_against_brute_force(replace(trees, nodes=nodes), awkward_rows(trees, 35, np.float64))


@pytest.mark.parametrize("kind", ["boosting", "pruned"])
def test_covers_are_the_training_rows(kind):
    trees = fitted_trees(kind)
    np.testing.assert_allclose(trees.start + prepare_forest(trees).expected, trees.predict(table()[0]).mean(axis=0))


@pytest.mark.parametrize("rows", [1, 7, 8, 9, 32, 33, 200])
def test_deep_trees_add_up_in_any_batch_on_any_threads(rows):
    features, categorical, signal, _ = table(1000, 25)
    trees = grow_forest(CartData(features, categorical, signal, None, 0), TreeSettings(), 2).trees
    surveyed, ones = prepare_forest(trees), np.ones((200, 1))
    values = tree_shap(trees, surveyed, features[:rows], ones[:rows], threads=3)
    np.testing.assert_allclose(values.sum(axis=1) + surveyed.expected, trees.predict(features[:rows])[:, 0], atol=1e-11)
    np.testing.assert_array_equal(values, tree_shap(trees, surveyed, features[:200], ones)[:rows])


def test_a_row_alone_equals_the_batch_on_paths_with_more_points_than_a_vector_holds():
    features = np.eye(30)
    trees = grow_tree(CartData(features, np.zeros(30, bool), 1.5 ** np.arange(30), None, 0), TreeSettings()).trees
    surveyed, ones = prepare_forest(trees), np.ones((30, 1))
    assert surveyed.paths.points[0] > 8
    alone = [tree_shap(trees, surveyed, row[None], ones[:1])[0] for row in features]
    np.testing.assert_array_equal(alone, tree_shap(trees, surveyed, features, ones))


@pytest.mark.parametrize("count", [1, 9])
def test_damaged_covers_and_no_trees_still_give_numbers(count):
    trees = random_trees([9, 9])
    nodes, rows = trees.nodes.copy(), awkward_rows(trees, count, np.float64)
    nodes["threshold"][nodes["test"] == LEAF] = np.resize([np.nan, np.inf, -1, 0], 18)
    for one in (replace(trees, nodes=nodes), trees.select(np.arange(0))):
        surveyed = prepare_forest(one)
        totals = tree_shap(one, surveyed, rows, np.ones((count, 3))).sum(axis=1) + (one.start + surveyed.expected).sum()
        np.testing.assert_allclose(totals, one.predict(rows).sum(axis=1))
