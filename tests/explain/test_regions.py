from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import foldwise as fw
from foldwise.explain.density import gathered
from foldwise.explain.grid import MAX_DOTS, grid_of, level_axis, number_axis, painted
from foldwise.explain.regions import MAX_ROWS, gains_of
from foldwise.fitted.regions import MAX_CLASSES, SHADES
from foldwise.models.decision.rule import DecisionRule
from foldwise.store.records import arrays_in, as_tree


def regions_of(columns, target, models=("linear", "tree"), **options):
    options = {"effort": "quick", "folds": 2, "split": "random"} | options
    return fw.fit(pl.DataFrame(columns), target, models=list(models), **options).fitted.regions


def arrays_of(record):
    return as_tree(record, lambda array: array.tobytes())


@pytest.mark.parametrize("positive", ["above", "below"])
def test_regions_and_dots_lie_on_the_right_sides_of_a_known_boundary(positive):
    a, b = np.random.default_rng(0).uniform([[0], [100]], [[1], [300]], (2, 400))
    regions = regions_of(
        {"a": a, "b": b}, np.where(b > 150 + 50 * a, "above", "below"), ["linear"], positive=positive, store_rows=True
    )
    assert [axis.column for axis in regions.axes] == ["a", "b"]
    assert regions.outcome.levels[-1] == positive
    across, up = (axis.centres() for axis in regions.axes)
    y = np.where(up[:, None] > 150 + 50 * across, "above", "below")
    names = np.array(regions.outcome.levels)
    assert (names[regions.pictures[0].shades.argmax(axis=0)] == y).mean() > 0.96
    assert (names[regions.dots.outcomes] == y[regions.dots.cells[1], regions.dots.cells[0]]).mean() > 0.97
    assert regions.pictures[0].validation["accuracy"] > 0.93


def test_the_two_most_important_columns_are_drawn_for_every_family():
    values = np.random.default_rng(0).normal(size=(6, 500))
    columns = dict(zip("abcdef", values, strict=True))
    model = fw.fit(pl.DataFrame(columns), 3 * values[4] + 2 * values[2] + values[0] / 9 > 0, effort="quick", folds=2)
    regions, families = model.fitted.regions, set(model.leaderboard["family"]) - {"baseline", "ensemble"}
    assert [axis.column for axis in regions.axes] == ["e", "c"]
    assert {picture.name for picture in regions.pictures} == families


def test_validation_scores_show_a_model_that_memorises():
    random = np.random.default_rng(0)
    table = pl.DataFrame({"a": random.random(300), "b": random.random(300)})
    model = fw.fit(table, random.random(300) < 0.5, models={"tree": {"pruning": 0}}, folds=2, store_rows=True)
    (picture,) = model.fitted.regions.pictures
    assert picture.training["accuracy"] > 0.95 and picture.validation["accuracy"] < 0.7
    assert "do not trust the detail" in picture.lesson


def test_one_feature_of_a_regression_gives_its_curve():
    x = np.random.default_rng(0).uniform(0, 10, 200)
    regions = regions_of({"x": x}, 5 * x + 3 + np.sin(99 * x), ["linear"])
    outcome, (shades,) = regions.outcome, regions.pictures[0].shades[0]
    curve = outcome.low + shades / SHADES * (outcome.high - outcome.low)
    np.testing.assert_allclose(curve[20:-20], 5 * regions.axes[0].centres()[20:-20] + 3, atol=1)


def test_levels_and_missing_values_get_bands_of_their_own():
    random = np.random.default_rng(0)
    city, age = random.choice(["Oslo", "Rome", "Lima"], 600), random.uniform(20, 70, 600)
    age[::4] = np.nan
    target = ((city == "Rome") | np.isnan(age)) ^ (random.random(600) < 0.03)
    regions = regions_of({"city": city, "age": age}, target, [{"tree": {"pruning": 8}}])
    across, up = regions.axes
    expected = (np.array(across.levels)[across.centres().astype(int)] == "Rome") | np.isnan(up.centres())[:, None]
    assert up.has_missing and (regions.pictures[0].shades.argmax(axis=0) == expected).mean() > 0.97


def test_a_long_table_is_sampled_and_a_rare_class_still_shows():
    a, b = np.random.default_rng(0).normal(size=(2, 8000))
    regions = regions_of({"a": a, "b": b}, a + b / 2 > 2.5, ["linear"], store_rows=True)
    assert regions.rebalanced and regions.training_rows + regions.validation_rows < 1.2 * MAX_ROWS
    assert len(regions.dots.outcomes) == MAX_DOTS and regions.dots.outcomes.sum() > 10


def test_only_the_commonest_classes_are_drawn():
    random = np.random.default_rng(0)
    codes = np.repeat(np.arange(12), np.arange(12) * 5 + 20)
    regions = regions_of({"a": codes + random.normal(size=len(codes))}, [f"k{code:02}" for code in codes])
    assert regions.outcome.levels == tuple(f"k{code:02}" for code in range(12 - MAX_CLASSES, 12))


def test_a_text_is_drawn_by_its_words_for_each_class():
    random = np.random.default_rng(0)
    is_glad = np.arange(200) % 2 == 1
    pools = {True: ["love", "tasty", "fresh", "box"], False: ["late", "broken", "stale", "box"]}
    notes = [" ".join(random.choice(pools[glad], random.integers(3, 9))) for glad in is_glad]
    regions = regions_of({"note": notes}, np.where(is_glad, "glad", "sad"), ["bayes"], types={"note": "text"})
    assert [axis.column for axis in regions.axes] == ["count of words for 'glad'", "count of words for 'sad'"]
    assert "'tasty'" in regions.notes[0] and "'box'" not in " ".join(regions.notes)
    assert regions.pictures[0].validation["accuracy"] > 0.9


@pytest.mark.parametrize("positive", [False, True])
def test_the_boundary_is_the_rules_and_the_chances_are_at_the_true_rates(positive):
    a, b = np.random.default_rng(0).normal(size=(2, 6000))
    is_rare = 2 * a + b - 5 + np.random.default_rng(1).logistic(size=6000) > 0
    options = {"costs": {"fp": 1, "fn": 9}, "positive": positive}
    regions = regions_of({"a": a, "b": b}, is_rare == positive, ["linear"], **options)
    (picture,), (across, up) = regions.pictures, (axis.centres() for axis in regions.axes)
    chance = 1 / (1 + np.exp(5 - 2 * across - up[:, None]))
    assert regions.rebalanced and regions.threshold == pytest.approx(0.1)
    assert np.abs(picture.shades[1] / SHADES - chance).mean() < 0.03
    assert (picture.votes.argmax(axis=0) == (chance > 0.1)).mean() > 0.95
    assert (picture.shades.argmax(axis=0) == (chance > 0.1)).mean() < 0.9
    assert "where a is over" in picture.lesson and "cost" in picture.validation


@pytest.mark.parametrize(
    "rule",
    [
        DecisionRule("f1", 0, 0.3),
        DecisionRule("f1", 1, 0.3),
        DecisionRule("f1", scales=np.array([1.0, 3, 2])),
        DecisionRule("costs", costs=np.array([[0.0, 1, 7], [4, -1, 2], [1, 9, 0]])),
    ],
)
def test_gains_decide_as_the_rule_does(rule):
    chances = np.random.default_rng(0).dirichlet(np.ones(3 if rule.positive is None else 2), 500)
    assert gains_of(rule).min() >= 0
    np.testing.assert_array_equal((chances @ gains_of(rule)).argmax(axis=1), rule.decide(chances))


def test_the_axes_are_neither_near_copies_nor_two_flags():
    random = np.random.default_rng(0)
    a, b, slip, noise = random.normal(size=(4, 1500))
    flags = random.random((2, 1500)) < 0.5
    columns = {"a": a, "copy": a + slip / 20, "b": b, "p": flags[0], "q": flags[1]}
    regions = regions_of(columns, 2 * a + b + 2.4 * flags.sum(axis=0) + noise, ["linear"])
    assert {axis.column for axis in regions.axes} in ({"a", "b"}, {"copy", "b"})


def test_a_season_is_an_axis_of_a_table_in_time():
    random = np.random.default_rng(0)
    days, size = np.arange(1000), random.normal(size=1000)
    columns = {"day": np.datetime64("2020-01-01") + days, "size": size}
    regions = regions_of(columns, 3 * np.cos(days / 58.1) + size, ["tree"], split="time", time="day")
    assert {axis.column for axis in regions.axes} == {"month of day", "size"} and "all times" in regions.notes[0]


def test_by_default_only_groups_of_rows_show():
    random = np.random.default_rng(0)
    a, b = random.uniform(size=(2, 300))
    city = np.append(["Rare"] * 4, random.choice(["Oslo", "Rome"], 296))
    regions = regions_of({"a": np.append(a[4:], [1e6] * 4), "city": city}, b + a, test_size=0)
    assert regions.dots is None and regions.density.rows.min() >= 5 and regions.density.rows.sum() > 260
    assert regions.axes[0].high < 2 and set(regions.axes[1].levels) == {"Oslo", "Rome"}
    with pytest.raises(ValueError, match="density"):
        replace(regions, density=replace(regions.density, cells=regions.density.cells + np.int16(500)))


def test_neighbours_learn_from_places_that_five_rows_share():
    values = np.random.default_rng(0).normal(size=(2, 300))
    values[1, ::9] = np.nan
    moved = gathered(tuple(number_axis("", along, 80) for along in values), values, 5)
    counts = np.unique(np.nan_to_num(moved, nan=9), axis=1, return_counts=True)[1]
    assert counts.min() >= 5 and len(counts) > 30 and np.nanmedian(np.abs(moved - values)) < 0.2


def test_no_exact_value_is_kept_and_threads_change_nothing():
    a, b, noise = np.random.default_rng(0).normal(size=(3, 150))
    target = a * b + noise
    one, two = (regions_of({"a": a, "b": b}, target, threads=threads, store_rows=True) for threads in (1, 2))
    assert arrays_of(one) == arrays_of(two)
    arrays = arrays_in(one)
    assert {array.dtype.kind for array in arrays} <= set("uib")
    assert not {end for axis in (*one.axes, one.outcome) for end in (axis.low, axis.high)} & {*a, *b, *target}
    with pytest.raises(ValueError, match="dots"):
        replace(one, dots=replace(one.dots, cells=one.dots.cells + np.int16(500)))
    with pytest.raises(ValueError, match="pictures"):
        replace(one, pictures=(replace(one.pictures[0], shades=one.pictures[0].shades[:, 1:]),))


@pytest.mark.parametrize(
    "values",
    [[0.0], [7.0, 7.0], [np.nan], [-1e308, 1e308], [1e18, 1e18 + 256], [0, 5e-324], [1, np.inf], [0] * 999 + [1]],
    ids=lambda values: str(values[-2:]),
)
def test_any_values_get_an_axis(values):
    axis = number_axis("x", np.array(values, float), 16)
    assert (np.diff(axis.centres()[axis.strip :]) > 0).all()


def test_rounding_keeps_the_leader_and_a_level_vote():
    queries, query_of_cell = grid_of((level_axis("x", ["a", "b"], 2),))
    assert queries.tolist() == [[0, 1]]
    prediction = np.array([[0.3999, 0.4001, 0.2], [0.4, 0.4, 0.2]])
    shades = painted(prediction, query_of_cell, level_axis("y", list("pqr"), 2))
    assert shades[1, 0, 0] > shades[0, 0, 0] and shades[1, 0, 1] == shades[0, 0, 1]
