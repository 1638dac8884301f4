"""No encoder or predictor describes fewer than `min_count` rows."""

from dataclasses import replace

import numpy as np
import pytest

from foldwise.families import FAMILIES
from foldwise.families.base import Sample
from foldwise.features.fitting import FITTERS, fit_encoder
from foldwise.features.preprocessing import fit_scaler, fit_vocabulary, pool_levels
from foldwise.models.encoders import BayesEncoder, CrossedEncoder, DenseEncoder, TreeEncoder
from foldwise.models.encoders.crossed import TargetEncodedCross, cells_of
from foldwise.models.encoders.levels import POOL
from foldwise.models.trees.nodes import LEAF
from foldwise.store.records import as_tree
from foldwise.table.dataset import Dataset
from foldwise.table.disclosure import microaggregate
from foldwise.table.inputs import Coded, Inputs, Words
from tests.features.test_fitting import dense

ROWS = 301


def labelled(y, **columns):
    return Dataset(Inputs.of(len(y), **columns), y, None, np.arange(len(y)))


def planted():
    """Every number and target is one row's, and so is each level or word that starts with "secret"."""
    random = np.random.default_rng(0)
    numbers = random.normal(size=(2, ROWS))
    levels = [f"secret{row // 2}" if row % 3 == 0 else f"level{row % 20}" for row in range(ROWS)]
    texts = [f"common{row % 4} word " + f"secret{row // 4} " * 6 for row in range(ROWS)]
    y = numbers[0] * numbers[1] + 3 * (np.arange(ROWS) % 3 == 0) + random.normal(size=ROWS) / 10
    return labelled(y, numbers=numbers, categories=[Coded.of(levels)], texts=[Words.split(texts)])


def stored(record):
    """Its JSON, and every float in that or in its arrays."""
    floats = []

    def store(array):
        floats.append(np.ravel(array["threshold"] if array.dtype.names else array))
        return 0

    def scalars(node):
        if isinstance(node, dict | list):
            return [one for item in (node.values() if isinstance(node, dict) else node) for one in scalars(item)]
        return [node] if isinstance(node, float) else []

    tree = as_tree(record, store)
    return str(tree), np.concatenate([*floats, scalars(tree)])


def fitted(name, rows, settings, classes=0):
    encoder, matrix = FAMILIES[name].encoder_for(settings).learn(rows, 0)
    return FAMILIES[name].fit(Sample.of(rows, encoder, matrix, classes), [settings], 0, 1)[0], matrix


def test_a_point_stays_only_if_enough_values_equal_it():
    values = np.array([0, 0, 0, 0, 0, 1, 2, 4, 8, 16, 1000.0])
    points = np.array([0, 4, 1000.0])
    np.testing.assert_allclose(microaggregate(points, values, 5), [0, 6.2, 206])
    np.testing.assert_array_equal(microaggregate(points, values, 1), points)
    assert microaggregate(np.array(1.0), np.array([1.0, 3.0]), 5) == 2
    assert (np.diff(microaggregate(np.linspace(-1, 20, 85), values, 5)) >= 0).all()


@pytest.mark.parametrize("kind", FITTERS)
def test_an_encoder_holds_no_rare_level_word_or_number(kind):
    rows = planted()
    text, floats = stored(fit_encoder(kind, rows, 0)[0])
    assert "secret" not in text and "level7" in text and "common2" in text
    assert not np.isin(floats, [*rows.inputs.numbers, rows.y]).any()
    assert "secret" in stored(fit_encoder(kind, replace(rows, min_count=1), 0)[0])[0]


@pytest.mark.parametrize("kind", [TreeEncoder, DenseEncoder, BayesEncoder])
def test_rare_and_unseen_levels_are_one_level_that_is_trained_on(kind):
    rows = planted()
    rows = labelled(rows.y, categories=rows.inputs.categories)
    encoder = fit_encoder(kind, rows, 0)[0]
    new = Inputs.of(4, categories=[Coded.of(["secret0", "unseen", "level1", None])])
    rare, unseen, common, missing = dense(encoder.transform(new))
    np.testing.assert_array_equal(rare, unseen)
    np.testing.assert_array_equal(dense(encoder.transform(new.take(np.array([1]))))[0], rare)
    assert np.isfinite(rare).all() and (rare != common).any() and (rare != missing).any()
    assert kind is BayesEncoder or rare[0] > missing[0] > common[0]  # the target encodings


def test_a_pool_needs_enough_rows_and_takes_in_a_level_of_its_name():
    few = pool_levels(Coded.of([*"aaaaaabbc", None]), 5)
    assert (few.values, few.counts.tolist(), few.cardinality) == (("a",), [6, 0], 3)
    assert few.slots(Coded.of(["b", None])).tolist() == [few.unseen, few.missing]
    named = pool_levels(Coded.of([*"aaaaaab", *[POOL] * 6]), 5)
    assert (named.values, named.counts.tolist()) == ((POOL, "a"), [7, 6, 0])


def test_the_target_encodings_do_not_add_up_to_a_left_over_rows_target():
    cells, y = ["alone", None, *map(str, np.arange(300) % 30)], np.random.default_rng(0).uniform(size=302)
    tables = [
        fit_encoder(TreeEncoder, labelled(np.r_[first, y[2:]], categories=[Coded.of(cells)]), 0)[0].embedding
        for first in ([0.1, 0.2], [0.8, 0.9])
    ]
    assert tables[0].widths == [1]
    np.testing.assert_array_equal(*(table.target_encodings[0] for table in tables))


def test_terms_count_by_rows():
    texts = Words.split(["x x x x x x x x good tea tea good tea good tea good tea good tea good", *["good tea"] * 4])
    vocabulary = fit_vocabulary(texts, 5)
    assert (vocabulary.words.values, vocabulary.pairs.tolist()) == (("good", "tea"), [1])
    assert vocabulary.transform(texts).toarray().all()
    assert fit_vocabulary(texts, 6).transform(texts).shape == (5, 0)


def test_a_scaler_ignores_a_column_that_few_rows_fill_or_change():
    numbers = np.full((3, 20), 7.0)
    numbers[0, 3], numbers[1, 1:], numbers[2, :5] = 1234.5, np.nan, 9
    scaler = fit_scaler(numbers, 5)
    assert scaler.moments.T[:2].tolist() == [[7, 7, 7, 1], [0, 0, 0, 1]] and not scaler.has_missing.any()
    assert scaler.moments[:3, 2].tolist() == [7, 9, 7.5]


@pytest.mark.parametrize("rows", [12, 37, 1_000])
def test_a_scalers_ends_are_means_of_the_outermost_values(rows):
    numbers = np.random.default_rng(0).normal(size=(4, rows))
    numbers[1], numbers[2, : rows // 2], numbers[3, ::3] = np.sort(numbers[1]), np.nan, np.inf
    ordered = [np.sort(column[np.isfinite(column)]) for column in numbers]
    expected = [(column[:5].mean(), column[-5:].mean()) for column in ordered]
    np.testing.assert_allclose(fit_scaler(numbers, 5).moments[:2].T, expected)


def test_a_crossed_cell_has_enough_rows():
    random = np.random.default_rng(0)
    numbers = random.binomial(20, 0.5, (2, 3_000))
    rows = labelled(random.normal(size=(21, 21))[*numbers] + random.normal(size=3_000), numbers=numbers)
    crosses = [one for one in fit_encoder(CrossedEncoder, rows, 0)[0].crosses if isinstance(one, TargetEncodedCross)]
    assert crosses
    for cross in crosses:
        counts = np.bincount(cells_of(cross.axes, [axis.bins(rows.inputs.numbers) for axis in cross.axes]))
        np.testing.assert_array_equal(cross.cells, np.flatnonzero(counts >= 5))
        assert len(cross.cells) < np.count_nonzero(counts)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("tree", {}),
        ("forest", {"trees": 5}),
        ("forest", {"trees": 5, "random_thresholds": True}),
        ("boosting", {"rounds": 5, "min_leaf_rows": 1, "max_leaves": None, "row_share": 0.8}),
        ("adaboost", {"rounds": 5, "max_depth": 6}),
    ],
)
def test_every_leaf_has_enough_rows(name, settings):
    rows = planted()
    classes = 2 * (name == "adaboost")
    rows = replace(rows, y=np.random.default_rng(0).integers(0, 2, ROWS)) if classes else rows

    def smallest_leaf(rows):
        fit, matrix = fitted(name, rows, settings, classes)
        trees = fit.predictor.trees
        numbered = replace(trees, start=np.zeros(1), values=np.arange(len(trees.values), dtype=float)[:, None])
        leaves = [numbered.select(np.array([tree])).predict(matrix) for tree in range(len(trees.outputs))]
        return np.unique(leaves, return_counts=True)[1].min(), fit.settings.get("min_leaf_rows", 1)

    assert min(smallest_leaf(rows)) == 5 > max(smallest_leaf(replace(rows, min_count=1)))


def test_a_forest_makes_up_for_larger_leaves_with_more_columns():
    random = np.random.default_rng(0)
    rows = labelled(np.arange(40) % 2, numbers=random.normal(size=(100, 40)))
    grids = {"min_leaf_rows": 1}, {"min_leaf_rows": 1, "column_share": 0.2}, {"min_leaf_rows": 5}
    found = [fitted("forest", rows, {"trees": 2} | grid, 2)[0].settings.get("column_share") for grid in grids]
    assert found == [0.5, 0.2, None]


def test_boosted_medians_are_no_rows_target():
    rows, settings = planted(), {"rounds": 10, "loss": "absolute_error", "learning_rate": 0.5, "min_leaf_rows": 5}
    rows = labelled(rows.y, numbers=rows.inputs.numbers)
    found = []
    for min_count in (5, 1):
        fit, matrix = fitted("boosting", replace(rows, min_count=min_count), settings)
        trees = fit.predictor.trees
        first = trees.nodes[: trees.roots[1]]
        medians = trees.start + np.append(0, trees.values[first["child"][first["test"] == LEAF]] / 0.5)
        found.append((np.isclose(medians[:, None], rows.y, 0, 1e-9).sum(), fit.predictor.predict(matrix)))
    assert found[0][0] == 0 < found[1][0]
    np.testing.assert_allclose(found[0][1], found[1][1], atol=0.02)


def test_a_networks_knots_and_range_are_no_rows_values():
    rows = planted()
    rows = labelled(rows.y, numbers=[*rows.inputs.numbers, np.arange(ROWS) % 3 == 0])
    (safe, matrix), (full, _) = (fitted("network", replace(rows, min_count=one), {"work": 0.1}) for one in (5, 1))
    cells = [*matrix.T[:2], rows.y]
    assert not np.isin(stored(safe.predictor)[1], cells).any() and np.isin(stored(full.predictor)[1], cells).any()
    assert np.median(np.abs(safe.predictor.predict(matrix) - full.predictor.predict(matrix))) < 0.02


def test_naive_bayes_keeps_nothing_of_a_rare_class_but_its_share():
    rows = planted()
    y = np.r_[2, np.arange(ROWS - 1) % 2]
    numbers = rows.inputs.numbers.copy()
    numbers[1, 3::2] = np.nan  # one row of class 0 has the number
    rows = replace(rows, y=y, inputs=replace(rows.inputs, numbers=numbers))
    model = fitted("bayes", rows, {}, 3)[0].predictor
    means = model.number_slopes[:, 3:5]
    assert (means == 0).tolist() == [[False, True], [False, False], [True, True]]
    assert np.ptp(model.level_logs[2, 1:]) == np.ptp(model.term_logs[2]) == 0
