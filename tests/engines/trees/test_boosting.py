from dataclasses import replace

import numpy as np
import pytest

from foldwise.engines.trees.binning import bin_table
from foldwise.engines.trees.boosting import BoostingProblem, BoostingSettings, boost, fit_many, quantization, workspace
from foldwise.engines.trees.boosting.parallelism import BY_CLASSES, BY_COLUMNS, BY_ROWS, Parallelism
from foldwise.models.trees.boosted import BoostingLoss
from foldwise.models.trees.nodes import FLAG_BITS, LEAF
from tests.engines.trees import naive

SQUARED, BINARY = BoostingLoss("squared_error"), BoostingLoss("log_loss", 2)


def fit(features, y, loss=SQUARED, weight=None, categorical=(), is_validation=None, threads=1, **settings):
    mask = np.isin(np.arange(features.shape[1]), categorical)
    table = bin_table(features, mask, is_validation=is_validation, threads=threads)
    return boost(table, y, weight, loss, BoostingSettings(**settings), threads)


def stump(features, y, **options):
    return fit(features, y, rounds=1, learning_rate=1, max_leaves=2, min_leaf_rows=1, **options).model


def mixed_table(rows, columns=19, classes=0):
    random = np.random.default_rng(rows)
    features = random.normal(size=(rows, columns))
    features[:, 0] = random.integers(0, 40, rows)
    y = np.sin(features[:, 0]) + features[:, 1] * features[:, 2] + features[:, -1] + random.normal(size=rows) / 2
    features[random.random(features.shape) < 0.05] = np.nan
    return features, np.digitize(y, np.linspace(-1, 1, classes - 1)) if classes else y


def assert_same(first, second):
    for name in ("start", "roots", "outputs", "nodes", "values", "level_sets"):
        np.testing.assert_array_equal(getattr(first.model.trees, name), getattr(second.model.trees, name))
    for name in ("gains", "training_loss", "validation_loss"):
        np.testing.assert_array_equal(getattr(first, name), getattr(second, name))


@pytest.mark.parametrize(("rows", "columns"), [(7, 1), (33, 9), (127, 8), (129, 3), (90, 17), (60, 70)])
@pytest.mark.parametrize(("l1", "l2", "min_rows"), [(0, 0, 1), (0, 2, 3), (0.4, 0.5, 2)])
def test_a_tree_equals_the_naive_one(rows, columns, l1, l2, min_rows):
    random = np.random.default_rng(rows)
    features, y, weight = (
        random.integers(0, 12, (rows, columns)) * 1.0,
        random.normal(size=rows),
        random.random(rows) + 0.1,
    )
    features[random.random(features.shape) < 0.1] = np.nan
    model = fit(
        features,
        y,
        weight=weight,
        rounds=1,
        learning_rate=1,
        max_leaves=6,
        min_leaf_rows=min_rows,
        l1=l1,
        l2=l2,
        start=(0,),
    )
    expected = naive.newton_tree(features, -y * weight, weight, 6, min_rows, l1, l2)
    np.testing.assert_allclose(model.model.predict(features), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("loss", "rows", "options"),
    [
        (SQUARED, 9000, {}),
        (SQUARED, 1500, {"max_leaves": None, "min_leaf_rows": 1}),
        (BINARY, 150_000, {"rounds": 2, "max_depth": 4}),
        (BoostingLoss("quantile", quantile=0.3), 3000, {"row_share": 0.7}),
        (
            BoostingLoss("log_loss", 5),
            3000,
            {"row_share": 0.5, "column_share": 0.4, "random_thresholds": True, "patience": 2},
        ),
        (BoostingLoss("log_loss", 3), 2000, {"max_leaves": None, "min_leaf_rows": 1, "rounds": 9}),
    ],
)
def test_no_way_of_sharing_the_work_changes_a_bit(monkeypatch, loss, rows, options):
    features, y = mixed_table(rows, classes=loss.classes)
    features[:, 1:13] = np.round(features[:, 1:13])  # the tasks decide which are grouped with taller columns
    random = np.random.default_rng(0)
    options = {"rounds": 4, "categorical": [0], "weight": random.random(rows) + 0.01} | options
    options["is_validation"] = random.random(rows) < 0.1 if "row_share" in options else None
    alone = fit(features, y, loss, **options)
    ways = [Parallelism(BY_ROWS, 2), Parallelism(BY_ROWS, 5), Parallelism(BY_COLUMNS, 2), Parallelism(BY_COLUMNS, 3)]
    for parallelism in ways + [Parallelism(BY_CLASSES, 2), Parallelism(BY_CLASSES, 3)] * (loss.outputs > 1):
        monkeypatch.setattr(workspace, "choose_parallelism", lambda *_, parallelism=parallelism: parallelism)
        assert_same(alone, fit(features, y, loss, threads=parallelism.tasks, **options))


@pytest.mark.parametrize("leaves", [60, None])
def test_too_little_room_for_histograms_changes_no_prediction(monkeypatch, leaves):
    features, y = mixed_table(3000)
    roomy = fit(features, y, rounds=2, max_leaves=leaves, min_leaf_rows=2, column_share=0.5).model
    monkeypatch.setattr(workspace, "HISTOGRAM_BYTES", 0)
    cramped = fit(features, y, rounds=2, max_leaves=leaves, min_leaf_rows=2, column_share=0.5).model
    np.testing.assert_array_equal(roomy.predict(features), cramped.predict(features))


@pytest.mark.parametrize(("rows", "min_rows"), [(2000, 20), (40_000, 3), (40_000, 700)])
def test_every_leaf_has_enough_rows_also_where_the_count_wraps(rows, min_rows):
    features, y = mixed_table(rows, 4, classes=2)
    trees = fit(features, y, BINARY, categorical=[0], rounds=12, learning_rate=0.7, min_leaf_rows=min_rows).model.trees
    assert min_rows <= naive.leaf_rows(trees, features).min() < 3 * min_rows


def test_depth_leaf_gain_and_hessian_limits_hold():
    features, y = mixed_table(2000)
    for limits, leaves in (
        ({"max_depth": 3}, 8),
        ({"max_leaves": 5}, 5),
        ({"min_gain": 1e9}, 1),
        ({"min_hessian": 900}, 2),
    ):
        assert len(fit(features, y, rounds=1, **limits).model.trees.values) == leaves


def test_whole_weights_equal_repeated_rows():
    random = np.random.default_rng(0)
    features, y, repeats = (
        random.integers(0, 30, (300, 3)) * 1.0,
        random.normal(size=300),
        random.integers(1, 4, 300),
    )
    options = {"rounds": 5, "min_leaf_rows": 1, "max_leaves": 6, "l2": 1.0}
    weighted = fit(features, y, weight=repeats * 1.0, **options).model
    repeated = fit(features.repeat(repeats, axis=0), y.repeat(repeats), **options).model
    np.testing.assert_allclose(weighted.predict(features), repeated.predict(features), atol=1e-6)


@pytest.mark.parametrize("name", ["squared_error", "absolute_error", "poisson", "gamma"])
@pytest.mark.parametrize(
    ("target_scale", "weight_scale"), [(2.0**200, 1), (2.0**-200, 1), (1, 2.0**150), (1, 2.0**-150)]
)
def test_the_scale_of_targets_and_weights_does_not_matter(name, target_scale, weight_scale):
    features, y = mixed_table(500, 4)
    y, weight = np.exp(y / 2), np.linspace(0.5, 2, 500)
    plain = fit(features, y, BoostingLoss(name), weight, rounds=3).model.predict(features)
    scaled = fit(features, y * target_scale, BoostingLoss(name), weight * weight_scale, rounds=3).model.predict(
        features
    )
    np.testing.assert_allclose(scaled / target_scale, plain, rtol=1e-5)


def test_an_outlier_leaves_the_other_rows_their_digits():
    features = np.random.default_rng(0).integers(0, 4, (20_000, 2)) * 1.0
    y = features[:, 0] - features[:, 1] / 8
    features[0], y[0] = 9, 1e7
    model = fit(features, y, rounds=30, learning_rate=1, min_leaf_rows=1).model
    np.testing.assert_allclose(model.predict(features), y, atol=1e-5)


def test_one_positive_in_a_thousand_is_learnt_without_overshoot():
    random = np.random.default_rng(0)
    features = random.normal(size=(200_000, 2))
    chance = np.where(features[:, 0] > 2.5, 0.15, 1e-4)
    shares = fit(features, random.random(200_000) < chance, BINARY, rounds=40, max_leaves=4).model.predict(features)[
        :, 1
    ]
    assert np.median(shares[chance > 0.1]) == pytest.approx(0.15, abs=0.03)
    assert np.median(shares[chance < 0.1]) < 3e-4


def test_more_rows_than_a_float32_can_count():
    features = (np.arange(2**24 + 77, dtype=np.int32) % 3).astype(np.float32)[:, None]
    assert quantization.layout(len(features), 20)[2]
    model = fit(features, features[:, 0] == 1, rounds=1, learning_rate=1, threads=2).model
    np.testing.assert_allclose(model.predict(features[:3]), [0, 1, 0], atol=1e-6)


@pytest.mark.parametrize(("missing_target", "expected"), [(0, [0, 1, 0]), (1, [0, 1, 1]), (50, [0.5, 0.5, 50])])
def test_missing_values_go_where_they_gain_most(missing_target, expected):
    model = stump(np.array([[1.0], [2], [np.nan]]), np.array([0.0, 1, missing_target]))
    np.testing.assert_allclose(model.predict(np.array([[-9.0], [np.inf], [np.nan]])), expected, atol=1e-6)


@pytest.mark.parametrize("categorical", [(), (0,)])
@pytest.mark.parametrize("heavier", [0, 1])
def test_unseen_values_follow_the_heavier_child(categorical, heavier):
    values = np.array([0.0, 1, heavier])
    unseen = np.array([[np.nan], [7 if categorical else np.nan]])
    np.testing.assert_allclose(
        stump(values[:, None], values, categorical=categorical).predict(unseen), heavier, atol=1e-6
    )


def test_one_split_separates_any_set_of_levels():
    codes = np.arange(600) % 30 * 1.0
    y = np.isin(codes, [1, 4, 5, 17, 29]) * 1.0
    np.testing.assert_allclose(stump(codes[:, None], y, categorical=[0]).predict(codes[:, None]), y, atol=1e-6)


@pytest.mark.parametrize("loss", [SQUARED, BoostingLoss("absolute_error"), BINARY])
@pytest.mark.parametrize("random_thresholds", [False, True])
def test_monotonic_constraints_hold(loss, random_thresholds):
    random = np.random.default_rng(0)
    features = random.uniform(-3, 3, (1500, 3))
    y = features[:, 0] - features[:, 1] + 3 * np.sin(3 * features).sum(axis=1)
    options = {"rounds": 25, "monotonic": (1, -1, 0), "random_thresholds": random_thresholds, "min_leaf_rows": 3}
    trees = fit(features, y > 0 if loss.classes else y, loss, **options).model.trees
    for column, sign in ((0, 1), (1, -1), (2, 0)):
        grid = np.repeat(features[:40, None], 60, axis=1)
        grid[:, :, column] = np.linspace(-3, 3, 60)
        steps = np.diff(trees.predict(grid.reshape(-1, 3)).reshape(40, 60))
        assert ((steps > 1e-12).any(), (steps < -1e-12).any()) == (sign >= 0, sign <= 0)


def path_columns(trees):
    for root in trees.roots[:-1]:
        pending = [(0, frozenset())]
        while pending:
            index, columns = pending.pop()
            node = trees.nodes[root + index]
            if node["test"] & LEAF:
                yield columns
            else:
                pending += [(node["child"] + side, columns | {node["test"] >> FLAG_BITS}) for side in (0, 1)]


def test_interaction_constraints_hold():
    features, y = mixed_table(2000, 5)
    paths = set(path_columns(fit(features, y, rounds=30, interactions=((0, 1), (1, 2), (4,))).model.trees))
    assert all(path <= {0, 1} or path <= {1, 2} or path == {4} for path in paths)
    assert {frozenset({0, 1}), frozenset({4})} <= paths
    for limit in (1, 2):
        assert max(map(len, path_columns(fit(features, y, rounds=9, max_path_columns=limit).model.trees))) == limit


@pytest.mark.parametrize("option", [{"row_share": 0.5}, {"column_share": 0.3}, {"random_thresholds": True}])
def test_sampling_follows_the_seed_and_still_learns(option):
    features, y = mixed_table(2000, 5)
    first, again, other = (fit(features, y, categorical=[0], seed=seed, **option) for seed in (1, 1, 2))
    assert_same(first, again)
    assert not np.allclose(first.model.predict(features), other.model.predict(features))
    assert np.std(first.model.predict(features) - y) < 0.5 * np.std(y)


def test_a_random_threshold_is_any_allowed_one_with_equal_chance():
    values = np.arange(20.0)
    options = {"rounds": 1200, "learning_rate": 1e-6, "max_leaves": 2, "min_leaf_rows": 7, "random_thresholds": True}
    trees = fit(values[:, None], values, **options).model.trees
    drawn, counts = np.unique(trees.nodes["threshold"][trees.roots[:-1]], return_counts=True)
    np.testing.assert_array_equal(drawn, np.arange(6.5, 13))
    np.testing.assert_allclose(counts, 1200 / 7, rtol=0.25)


@pytest.mark.parametrize("rows", [997, 1003])
def test_each_round_draws_its_share_of_the_rows(rows):
    features, y = mixed_table(rows, 3)
    trees = fit(features, y, is_validation=np.arange(rows) < 197, row_share=0.3, min_gain=1e9, rounds=300).model.trees
    assert trees.nodes["threshold"].mean() == pytest.approx(0.3 * (rows - 197), rel=0.01)
    assert trees.nodes["threshold"].std() == pytest.approx((0.21 * (rows - 197)) ** 0.5, rel=0.15)


@pytest.mark.parametrize(("patience", "tolerance"), [(1, 0), (7, 0), (7, 0.01), (90, 1e-3)])
def test_a_fit_stops_at_the_first_loss_that_stays_unbeaten(patience, tolerance):
    features, y = mixed_table(600, 4)
    options = {"is_validation": np.arange(600) % 4 == 0, "max_leaves": 4}
    losses = fit(features, y, rounds=400, **options).validation_loss
    unbeaten = next(at for at, loss in enumerate(losses) if min(losses[at + 1 :][:patience]) >= loss - tolerance)
    stopped = fit(features, y, rounds=400, patience=patience, tolerance=tolerance, **options)
    np.testing.assert_array_equal(stopped.validation_loss, losses[: unbeaten + patience + 1])
    for rounds in (0, 1, 63, stopped.model.rounds):
        errors = (stopped.model.first(rounds).predict(features) - y)[options["is_validation"]]
        assert losses[min(rounds, stopped.model.rounds)] == pytest.approx(np.mean(errors**2) / 2)


def test_validation_rows_change_no_tree_and_stop_the_fit():
    features, y = mixed_table(1000, 5)
    is_validation = np.arange(1000) % 4 == 0
    result = fit(features, y, is_validation=is_validation, rounds=500, learning_rate=0.5, patience=5)
    assert result.best_rounds < result.model.rounds <= result.best_rounds + 5
    features[is_validation], y[is_validation] = features[is_validation] * 99, 1e9
    spoiled = fit(features, y, is_validation=is_validation, rounds=result.model.rounds, learning_rate=0.5)
    assert_same(result, replace(spoiled, validation_loss=result.validation_loss))


def test_fits_that_share_their_rounds_equal_separate_ones():
    features, y = mixed_table(600)
    table = bin_table(features, np.zeros(19, bool), is_validation=np.arange(600) % 4 == 0)
    settings = [BoostingSettings(rounds, max_leaves=leaves) for rounds in (3, 7, 5) for leaves in (4, 6)]
    fitted = []

    def counted(*arguments):
        fitted.append(arguments[4].rounds)
        return boost(*arguments)

    for one, shared in zip(
        settings, fit_many(BoostingProblem(table, y, None, SQUARED), settings, boost=counted), strict=True
    ):
        alone = boost(table, y, None, SQUARED, one)
        assert_same(alone, replace(shared, gains=alone.gains))
    assert fitted == [7, 7]
