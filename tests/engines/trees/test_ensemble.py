import pickle
from dataclasses import replace

import numpy as np
import pytest

from foldwise.models.trees.ensemble import TreeEnsemble, join
from foldwise.models.trees.nodes import CATEGORY, FLAG_BITS, LEAF, NODE
from tests.engines.trees import naive

LEVELS = np.r_[np.arange(200) * 1.5, np.full(56, np.nan)][None]


def random_tree(random, leaves, width, outputs):
    nodes, open_leaves = np.zeros(2 * leaves - 1, NODE), [0]
    sets = 0
    for child in range(1, len(nodes), 2):
        column = random.integers(3)
        threshold, flags = (sets, CATEGORY) if column == 2 else (random.normal(), random.integers(2))
        nodes[open_leaves.pop(random.integers(len(open_leaves)))] = threshold, child, column << FLAG_BITS | flags
        sets += column == 2
        open_leaves += [child, child + 1]
    nodes["test"][open_leaves], nodes["child"][open_leaves] = LEAF, np.arange(leaves)
    return TreeEnsemble(
        columns=3,
        start=np.arange(outputs) * 0.1,
        roots=np.array([0, len(nodes)]),
        outputs=random.integers(outputs - width + 1, size=1),
        nodes=nodes,
        values=random.normal(size=(leaves, width)),
        level_sets=random.integers(256, size=(sets, 32), dtype=np.uint8),
        category_columns=np.array([2]),
        levels=LEVELS,
    )


def random_trees(sizes, width=1, outputs=3):
    random = np.random.default_rng(len(sizes))
    return join([random_tree(random, leaves, width, outputs) for leaves in sizes])


def awkward_rows(trees, count, dtype):
    """Values on and next to thresholds, missing and infinite ones, and unknown levels."""
    random = np.random.default_rng(count)
    thresholds = trees.nodes["threshold"].astype(dtype)
    pool = np.r_[thresholds, np.nextafter(thresholds, 9), np.nextafter(thresholds, -9)]
    features = random.choice(pool, (count, 3))
    features[:, 2] = random.integers(0, 420, count) * 0.75
    special = random.random((count, 3)) < 0.1
    features[special] = random.choice([np.nan, np.inf, -np.inf], special.sum())
    return features


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("rows", [1, 23, 24, 257])
@pytest.mark.parametrize(
    ("sizes", "width"), [([1], 1), ([2, 31, 1, 9, 5, 17], 1), ([256] * 5, 1), ([257, 3], 1), ([8] * 5, 3), ([300], 3)]
)
def test_prediction_equals_following_each_row(sizes, width, rows, dtype):
    trees = random_trees(sizes, width)
    features = awkward_rows(trees, rows, dtype)
    expected = naive.predict(trees, features)
    np.testing.assert_array_equal(trees.predict(features), expected)
    np.testing.assert_array_equal(trees.predict(np.asfortranarray(features), threads=3), expected)


@pytest.mark.parametrize("leaves", [20, 256, 257, 690, 800])
def test_no_batch_size_changes_a_bit(leaves):
    trees = random_trees([leaves] * 9)
    features = awkward_rows(trees, 70_000, np.float64)
    scores = trees.predict(features, threads=2)
    np.testing.assert_array_equal(scores[-5:], trees.predict(features[-5:]))
    np.testing.assert_array_equal(scores[::7], trees.predict(features[::7]))
    assert trees.predict(features[:0]).shape == (0, 3)


def test_selected_trees_add_up_to_the_whole():
    trees = random_trees([4, 9, 2, 30])
    features = awkward_rows(trees, 50, np.float64)
    parts = [trees.select(np.array(chosen, int)).predict(features) - trees.start for chosen in ([3, 0], [], [1, 2])]
    np.testing.assert_allclose(sum(parts) + trees.start, trees.predict(features))


def test_a_pickle_holds_only_the_fields():
    trees = random_trees([30] * 4)
    features = awkward_rows(trees, 50, np.float64)
    before = pickle.dumps(trees)
    np.testing.assert_array_equal(trees.predict(features), pickle.loads(before).predict(features))
    assert pickle.dumps(trees) == before


def test_damaged_indices_are_refused_or_harmless():
    trees, random, refused = random_trees([6, 12]), np.random.default_rng(0), 0
    features = awkward_rows(trees, 30, np.float64)
    for _ in range(300):
        name = random.choice(["roots", "outputs", "category_columns", "child", "test", "threshold"])
        field = name if hasattr(trees, name) else "nodes"
        array = getattr(trees, field).copy()
        (array if field == name else array[name])[random.integers(len(array))] = random.choice(
            [-1, 0, 1, 5, 18, 40, 2**30]
        )
        try:
            damaged = replace(trees, **{field: array})
        except ValueError:
            refused += 1
        else:
            np.testing.assert_array_equal(damaged.predict(features[:9]), naive.predict(damaged, features[:9]))
            assert np.isfinite(damaged.predict(features)).all()
    assert refused > 100


def test_the_wrong_number_of_columns_is_refused():
    with pytest.raises(ValueError, match="3 columns"):
        random_trees([2]).predict(np.zeros((1, 2)))


def test_a_deep_chain_is_walked_where_it_cannot_be_cut_into_pieces():
    nodes = np.zeros(601, NODE)
    nodes["test"] = LEAF
    nodes[0:-1:2] = [(split, 2 * split + 1, 0) for split in range(300)]
    nodes["child"][nodes["test"] == LEAF] = np.arange(301)
    chain = replace(random_trees([301]), nodes=nodes, values=np.arange(301.0)[:, None], outputs=np.zeros(1, int))
    features = np.tile(np.arange(3000.0)[:, None] % 301, 3)
    np.testing.assert_array_equal(chain.predict(features)[:, 0], features[:, 0])
