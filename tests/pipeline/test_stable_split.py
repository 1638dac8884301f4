"""Given the same rows and seed, the test rows and the folds stay put when columns come and go."""

import numpy as np
import polars as pl
import pytest

from foldwise.folds import Layout
from foldwise.pipeline.preparation import audit_table
from foldwise.pipeline.recipe import AuditRecipe

TEST = -1


def table(rows, regression=False):
    """Every tenth row repeats the features of the row before it."""
    random = np.random.default_rng(0)
    a, b, c = random.normal(size=(3, rows))[:, np.arange(rows) - (np.arange(rows) % 10 == 1)]
    value = a + random.normal(size=rows)
    return pl.DataFrame({"a": a, "b": b, "c": c, "y": value if regression else value > 0.5})


def with_noise(data):
    return data.with_columns(noise=np.random.default_rng(1).normal(size=len(data)))


def lots(data, **options):
    """(repeats, rows): each row's fold, or `TEST`. One that no fold holds out has -2."""
    audited = audit_table(AuditRecipe(data, "y", threads=1, **options))
    found = np.full((audited.setup.repeats, len(data)), -2)
    found[:, audited.test_split.held_out] = TEST
    for number, fold in enumerate(audited.folds):
        found[fold.repeat, audited.test_split.training[fold.held_out]] = number % audited.setup.folds
    return found


@pytest.mark.parametrize("regression", [False, True])
@pytest.mark.parametrize(
    ("rows", "options"),
    [(1000, {}), (300, {}), (1000, {"test_size": 0}), (1000, {"folds": 3, "repeats": 2, "seed": 7})],
)
def test_a_column_of_noise_moves_only_duplicates_and_one_of_each_stays(rows, options, regression):
    data = table(rows, regression)
    together, apart = lots(data, **options), lots(with_noise(data), **options)
    assert (together[:, 0::10] == together[:, 1::10]).all()
    stayed = together == apart
    assert stayed[:, np.arange(rows) % 10 > 1].all()
    assert (stayed[:, 0::10] | stayed[:, 1::10]).all()


def test_a_table_without_duplicates_is_dealt_plainly():
    data = with_noise(table(1000))
    layout = Layout(data["y"].to_numpy().astype(np.int64))
    split, [found] = layout.hold_out(0.2, 0), lots(data)
    assert np.array_equal(np.flatnonzero(found == TEST), split.held_out)
    for number, fold in enumerate(layout.take(split.training).folds(5, 0)):
        assert np.array_equal(np.flatnonzero(found == number), split.training[fold.held_out])


def test_dropping_or_reordering_columns_changes_nothing():
    data = table(1000)
    expected = lots(data)
    assert np.array_equal(lots(with_noise(data), drop=["noise"]), expected)
    assert np.array_equal(lots(data, drop=["b"]), expected)
    assert np.array_equal(lots(data[["y", "c", "a", "b"]]), expected)


def test_a_leak_that_hid_duplicates_moves_no_other_row():
    data = table(1000, regression=True)
    found = lots(data.with_columns(leak=2 * pl.col("y")))
    assert (found[:, 0::10] == found[:, 1::10]).all()
    assert (found == lots(data))[:, np.arange(1000) % 10 > 1].all()


def test_only_the_entities_that_duplicates_join_move():
    customer = (np.arange(1000) + 4) // 5  # rows 0 and 1 are in different ones
    data = with_noise(table(1000)).with_columns(
        customer=customer, b=pl.when(pl.int_range(1000) < 200).then(0).otherwise("noise")
    )
    together, apart = lots(data.drop("noise"), group="customer"), lots(data, group="customer")
    assert (together[:, 0:200:10] == together[:, 1:200:10]).all()
    assert (together[:, 1:-4:5] == together[:, 1:-4].reshape(-1, 5).T).all()
    assert (together == apart)[:, customer >= 40].all()


def test_a_split_in_time_stays_put_even_if_the_first_of_two_dates_is_dropped():
    days = np.datetime64("2020-01-01") + np.random.default_rng(0).integers(0, 900, (2, 500)).repeat(2, axis=1)
    data = table(1000).with_columns(first=days[0], second=days[1])
    expected = lots(data)
    assert np.array_equal(lots(with_noise(data)), expected)
    assert np.array_equal(lots(data, drop=["first"]), expected)
