from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

import foldwise as fw
from foldwise.cli import main
from foldwise.features.profiling import fit_profile
from foldwise.models.profile import Profile
from foldwise.pipeline import new_data
from foldwise.pipeline.drift import DriftCheck
from foldwise.serve.request import PredictRequest
from foldwise.serve.service import Service
from foldwise.store.records import arrays_in
from foldwise.table.dataset import Dataset
from foldwise.table.fields import Column
from foldwise.table.inputs import Inputs

QUICK = {"models": "linear", "effort": "quick", "folds": 2, "diagnostics": False, "threads": 1}
HALF_A_YEAR = timedelta(days=182)


def customers(rows, seed):
    rng = np.random.default_rng(seed)
    amount = rng.uniform(20, 120, rows)
    return pl.DataFrame(
        {
            "amount": amount,
            "balance": rng.normal(0, 3_000, rows),
            "claims": rng.lognormal(5, 1.5, rows) * (rng.random(rows) < 0.2),
            "age": pl.Series(np.where(rng.random(rows) < 0.2, np.nan, rng.integers(18, 80, rows)), nan_to_null=True),
            "joined": [date(2024, 1, 1) + timedelta(days=day) for day in rng.integers(0, 250, rows).tolist()],
            "plan": rng.choice(["basic", "plus"], rows),
            "town": [f"town {number}" for number in rng.zipf(1.7, rows)],
            "paper": rng.choice([True, False, None], rows).tolist(),
            "churn": amount + rng.normal(0, 30, rows) > 70,
        }
    )


@pytest.fixture(scope="module")
def model():
    return fw.fit(customers(1_000, 0), "churn", split="random", **QUICK)


@pytest.fixture
def warnings_of(caplog):
    def warnings_of(method, *arguments):
        caplog.clear()
        method(*arguments)
        return [record.getMessage() for record in caplog.records if record.name == new_data.__name__]

    return warnings_of


def broken(name, value, every=1):
    return pl.when(pl.int_range(pl.len()) % every == 0).then(value).otherwise(name).alias(name)


@pytest.mark.parametrize(
    ("fault", "fewest_rows", "words"),
    [
        (pl.col("amount") * 100, 1, "Nearly all training rows were from 20 to 119. Its unit may have changed"),
        (pl.col("amount") / 100, 1, "Its unit may have changed"),
        (pl.col("balance") / 100, 20, "Its unit may have changed"),
        (pl.col("claims") * 100, 100, "Its unit may have changed"),
        (pl.col("claims") / 100, 100, "Its unit may have changed"),
        (broken("age", -999, 20), 1, "is -999 in"),
        (broken("balance", -999, 20), 1, "send a blank"),
        (broken("claims", -1, 20), 1, "send a blank"),
        (pl.col("age") * 0, 20, "send a blank"),
        (broken("amount", None), 1, "but never was in training"),
        (broken("plan", None), 1, "but never was in training"),
        (broken("age", None), 20, "% in training"),
        (pl.col("joined") + HALF_A_YEAR, 20, "refit"),
        (broken("joined", date(1970, 1, 1), 20), 1, "at 1970-01-01"),
        (pl.col("age") + 45, 20, "refit"),
        (pl.col("plan").str.to_uppercase(), 1, "new categories"),
        (pl.col("town").str.to_uppercase(), 20, "new or rare ones in training"),
        (pl.lit("maybe").alias("paper"), 1, "such as 'maybe'"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_fault_is_named_alike_in_a_table_and_in_dicts(model, warnings_of, fault, fewest_rows, words):
    for rows in (fewest_rows, 300):
        table = customers(rows, 1).with_columns(fault)
        [message] = warnings_of(model.predict, table)
        assert message.startswith(f"Column {fault.meta.output_name()!r}") and words in message
        assert warnings_of(model.predict, table.to_dicts()) == [message]


def test_ordinary_batches_are_quiet_though_rare_levels_look_new(model, warnings_of):
    table = customers(50_000, 2)
    assert not set(table["town"].head(300)) <= model.fitted.blend.known_levels[1]
    batches = [table, table.head(1_000), *table.head(300).iter_slices(30), *table.head(300).to_dicts()]
    assert [message for batch in batches for message in warnings_of(model.predict, batch)] == []


def test_the_screen_passes_no_row_that_the_whole_check_would_stop(model):
    pipeline, row = model.fitted.pipeline, customers(1, 3).row(0, named=True)
    numbers = [None, 0, 1e-9, -1e-9, 0.3, -1, -9, -99, -999, -9_999, 999, 9_999, 1e9, -1e9, np.inf, 50, 130]
    changes = [{name: value} for name in ("amount", "balance", "claims", "age") for value in numbers]
    changes += [{name: value} for name in ("plan", "town", "paper") for value in (None, "other")]
    for change in [*changes, {"joined": None}, {"joined": "2999-01-01"}]:
        for rows in ([row | change], [row | change] * 12, [row | change] * 3 + [row] * 9):
            values, warnings = new_data.read_rows(pipeline, rows)
            cells = pipeline.schema.row_reader.cells(rows)
            assert warnings == new_data._warnings_about_rows(pipeline, cells, values), change


def test_every_way_of_predicting_warns_once(model, warnings_of, tmp_path, capsys):
    table = customers(40, 4).with_columns(pl.col("amount") * 100)
    model.save(tmp_path / "model.fw")
    loaded = fw.load(tmp_path / "model.fw")
    [message] = warnings_of(model.predict, table)
    for method in ("predict_proba", "predict_frame", "predict_set", "evaluate", "explain"):
        assert warnings_of(getattr(loaded, method), table) == [message]
    request = PredictRequest.model_construct(rows=table.to_dicts())
    assert Service(loaded.fitted, 1).answer(request)["warnings"] == [message]
    for number, part in enumerate(table.iter_slices(2)):
        part.write_parquet(tmp_path / f"{number}.parquet")
    with pytest.raises(SystemExit):
        main(["predict", str(tmp_path / "model.fw"), str(tmp_path)])
    assert capsys.readouterr().err.count(message) == 1


def test_an_auto_estimator_warns(warnings_of):
    X = np.random.default_rng(0).uniform(1, 2, (100, 2))
    estimator = fw.AutoRegressor(models="linear", effort="quick", folds=2).fit(X, X @ [1, 1])
    assert len(warnings_of(estimator.predict, X * [1, 100])) == 1


def test_a_refit_has_the_range_of_its_own_rows(model, warnings_of):
    in_cents = customers(300, 5).with_columns(pl.col("amount") * 100)
    again = model.refit(in_cents, threads=1)
    assert not warnings_of(again.predict, in_cents)
    assert warnings_of(again.predict, customers(30, 6))


@pytest.mark.parametrize("keep", [[], ["day"]])
def test_in_time_later_rows_are_quiet_but_not_a_grown_gap(warnings_of, keep):
    rng, days = np.random.default_rng(0), np.arange(500)
    day = np.datetime64("2022-01-01") + days
    price = np.where(days < 400, 10, 30) + rng.random(500)  # the dear rows are the test rows
    columns = {"day": day, "born": day - rng.integers(30, 280, 500), "price": price, "y": rng.normal(size=500)}
    table = pl.DataFrame(columns)
    model = fw.fit(table, "y", time="day", keep=[*keep, "price"], **QUICK)
    assert not warnings_of(model.predict, table.tail(100).with_columns(pl.col("day", "born") + 10 * HALF_A_YEAR))
    [message] = warnings_of(model.predict, table.tail(100).with_columns(pl.col("day") + HALF_A_YEAR))
    assert message.startswith("The time from 'day' to 'born' is outside the training range")


def profile_of(numbers):
    rows = numbers.shape[1]
    return fit_profile(Dataset(Inputs.of(rows, numbers), np.zeros(rows), None, np.arange(rows)), [])


def messages(profile: Profile, numbers):
    check = DriftCheck([Column(f"x{index}", "number") for index in range(len(numbers))], [], profile)
    check.count(Inputs.of(numbers.shape[1], numbers), lambda *_: None, {})
    return check.messages()


def test_a_wide_table_with_heavy_tails_is_quiet_and_its_messages_are_capped():
    rng = np.random.default_rng(0)
    numbers = np.vstack([rng.standard_cauchy((150, 3_500)), rng.lognormal(0, 2, (150, 3_500))])
    profile = profile_of(numbers[:, :500])
    for size in (1, 10, 100, 1_000):
        assert not any(messages(profile, batch) for batch in np.split(numbers[:, 500:], 3_000 // size, axis=1)[:30])
    *named, rest = messages(profile, numbers * 100)
    assert len(named) == 20 and rest.endswith("and 275 more.")


def test_the_profile_holds_no_rows_value_and_four_rows_cannot_move_it():
    numbers = np.sort(np.random.default_rng(0).lognormal(5, 1, (3, 200)))
    profile = profile_of(numbers)
    assert not any(np.isin(array, numbers).any() for array in arrays_in(profile))
    numbers[:, -4:] *= 1e6
    moved = profile_of(numbers)
    np.testing.assert_array_equal([moved.bounds, moved.fences], [profile.bounds, profile.fences])
    assert not np.isin(moved.trained.strays, [1, 2, 3, 4]).any()


def test_the_bounds_hold_a_common_value_that_is_on_their_grid():
    ends = np.arange(1, 100) / 100
    low, high, least = profile_of(np.repeat([ends, ends + 0.5], 50, axis=0).T.copy()).bounds
    assert (low <= ends).all() and (least <= ends).all() and (high >= ends + 0.5).all()


@pytest.mark.parametrize("value", [0, 7, np.nan, np.inf, 1e308, -1e308, 5e-324])
def test_a_column_of_one_value_is_quiet_about_that_value(value):
    numbers = np.full((1, 50), float(value))
    assert messages(profile_of(numbers), numbers) == []
