"""Rare values and targets are planted in a table, and the bytes of every output are searched for them."""

import json
import re
from datetime import UTC, datetime
from functools import cache

import numpy as np
import polars as pl
import pytest

import foldwise as fw
from foldwise.choices import MIN_COUNT
from foldwise.families import FAMILIES
from foldwise.objectives.tasks import ALL_TASKS

ROWS = 300
DIGITS = 6  # of a number in text, from which it counts as that number
OPTIONS = {"effort": "quick", "folds": 2, "threads": 1, "drop": "private", "types": {"email": "category"}}
OPTIONS |= {"weight": "exposure"}
SAFE = [(name, task) for name, one in FAMILIES.items() if not one.keeps_rows for task in one.tasks]

_FLOAT = re.compile(rb"\d[\d,]*\.\d+(?:e[-+]?\d+)?|\d[\d,]{5,}")


@cache
def planted(task, kind="plain"):
    """No number, date or target repeats. Rare strings begin with zq, and the rarest rows have the wildest targets."""
    random, row = np.random.default_rng(0), np.arange(ROWS)
    amount, noise, plan = random.normal(size=(3, ROWS))
    is_rare, is_wild = row % 3 == 0, row % 30 == 0
    signal = amount + (plan > 0) + 0.7 * noise + 6 * is_wild * np.sign(noise)
    rank = signal.argsort().argsort() / ROWS
    y = {"binary": rank > 0.6, "multiclass": (3 * rank).astype(int), "regression": 7_000 + 431.7 * signal}[task]
    # Levels and words of one row, up to those of one row too few.
    owner = np.where(row < ROWS // 2, row, row // (3 * (MIN_COUNT - 1)) + ROWS)
    columns = {
        "amount": 52_000 + 3_141.59 * (amount + 9 * is_wild * amount),
        "balance": random.lognormal(9, 2, ROWS),
        "seldom": np.where(row % 100 == 7, random.uniform(1e4, 1e5, ROWS), np.nan),
        "born": (random.uniform(1e8, 9e8, ROWS) * 1e6).astype("datetime64[us]"),
        "plan": np.where(plan > 0, "gold", "basic"),
        "email": [f"zq{one}@example.org" if rare else "none" for one, rare in zip(owner, is_rare, strict=True)],
        "private": [f"zq{one}-dropped" for one in row],
        "customer_id": [f"zq{one:05}key" for one in row],
        "exposure": random.uniform(1, 2, ROWS),
    }
    if kind == "text":
        moods = np.where(signal > 0, "very pleased", "rather annoyed")
        names = [f"zq{one}name" if rare else "someone" for one, rare in zip(owner, is_rare, strict=True)]
        columns["note"] = [
            f"call {at} from {name}, who is {mood}" for at, name, mood in zip(row, names, moods, strict=True)
        ]
    if kind == "roles":
        columns["household"] = [f"zq{one // 3}-house" for one in row]
        coarse = (3 * rank).astype(int) if task == "regression" else y
        columns["outcome"] = [f"zq{one}-leak" if one % 90 == 0 else f"is {coarse[one]}" for one in row]
        columns["copy"] = [f"is {one}" for one in coarse]
        columns["invoice"] = 1.0731 * y + (0 if task == "regression" else 10 + random.normal(0, 0.1, ROWS))
    return pl.DataFrame(columns | {"y": y})


def numbers_of(table):
    """By column, every value that is a single row's. A date counts as its seconds."""
    columns = table.with_columns(pl.col("born").dt.epoch("us") / 1e6).select(pl.col(pl.Float64))
    return {column.name: column.drop_nans().to_numpy() for column in columns}


def outputs(model, folder, exports=True):
    model.save(folder / "model.fw")
    found = {
        "report": model.report().html.encode(),
        "summary": json.dumps(model.summary()).encode(),
        "notebook": model._repr_html_().encode(),
    }
    for name in ("model.onnx", "model.sql") if exports else ():
        model.export(folder / name, coverage=0.9)
    return found | {path.name: path.read_bytes() for path in folder.iterdir()}


def _as_floats(content, dtype):
    size = np.dtype(dtype).itemsize
    return np.concatenate([np.frombuffer(content, dtype, (len(content) - at) // size, at) for at in range(size)])


def leaks(content, table):
    """The columns whose rare values are in these bytes: as UTF-8, UTF-32, float64, float32 or decimal text."""
    found = set()
    strings = table.select(pl.col(pl.String))
    for name, cells in strings.to_dict(as_series=False).items():
        rare = set(re.findall(r"zq\d[\w@-]*", " ".join(cells)))
        if any(word.encode(code) in content for word in rare for code in ("utf-8", "utf-32-le")):
            found.add(name)
    written = np.array([float(text.replace(b",", b"")) for text in set(_FLOAT.findall(content))])
    doubles, singles = _as_floats(content, "<u8"), _as_floats(content, "<u4")
    for name, values in numbers_of(table).items():
        # Among hundreds of values, some are near a stored number by chance. So only the extremes count when rounded.
        ends = np.sort(values)[[0, 1, -2, -1]]
        rounded = [float(f"{end:.{digits}g}") for end in ends for digits in range(DIGITS, 18)]
        is_exact = np.isin(values.view("u8"), doubles).any() or np.isin(values, written).any()
        if is_exact or np.isin(ends.astype("f4").view("u4"), singles).any() or np.isin(rounded, written).any():
            found.add(name)
    moments = (datetime.fromtimestamp(seconds, UTC) for seconds in numbers_of(table)["born"])
    if any(f"{moment:%Y-%m-%d}{gap}{moment:%H:%M}".encode() in content for moment in moments for gap in "T "):
        found.add("born")
    return found


def leaks_by_output(model, table, folder, exports=True):
    found = {name: leaks(content, table) for name, content in outputs(model, folder, exports).items()}
    return {name: columns for name, columns in found.items() if columns}


def shipped(table, family, **options):
    """The family's best candidate, even if the baseline beat it."""
    model = fw.fit(table, "y", models=family, **OPTIONS | options)
    if model.summary()["members"][0]["family"] == family:
        return model
    return model.refit(table, model.leaderboard.filter(family=family)["name"][0])


@pytest.mark.parametrize(("family", "task"), SAFE)
def test_no_output_of_any_family_holds_a_rare_value_or_a_target(family, task, tmp_path):
    assert not leaks_by_output(shipped(planted(task), family), planted(task), tmp_path)


@pytest.mark.parametrize("task", ALL_TASKS)
def test_nor_do_those_of_a_whole_search_with_groups_and_leaks(task, tmp_path):
    model = fw.fit(table := planted(task, "roles"), "y", group="household", **OPTIONS)
    assert {"knn", "svm"} <= set(model.leaderboard["family"]) and not model.summary()["rows_kept_by"]
    assert {"leak", "identifier"} <= {finding["kind"] for finding in model.summary()["findings"]}
    assert not leaks_by_output(model, table, tmp_path)
    assert not leaks_by_output(fw.load(tmp_path / "model.fw").refit(table), table, tmp_path)


def test_nor_do_those_of_a_split_in_time_with_a_median_for_its_baseline(tmp_path):
    table = planted("regression")
    for family in ("baseline", "boosting"):
        assert not leaks_by_output(shipped(table, family, time="born", metric="mae"), table, tmp_path)


@pytest.mark.parametrize(("family", "task"), [("linear", "regression"), ("bayes", "binary"), ("tree", "multiclass")])
def test_nor_does_a_model_of_text_hold_a_rare_word(family, task, tmp_path):
    model = shipped(table := planted(task, "text"), family)
    assert model.summary()["types"]["note"] == "text"
    assert not leaks_by_output(model, table, tmp_path, exports=False)


def test_store_rows_keeps_them_also_through_a_refit(tmp_path):
    model = shipped(table := planted("regression"), "linear", store_rows=True)
    for one in (model, model.refit(table)):
        found = leaks_by_output(one, table, tmp_path)
        assert found["model.fw"] >= {"y", "email", "amount", "exposure"}
        assert "email" in found["model.sql"] & found["model.onnx"]
        assert fw.load(tmp_path / "model.fw").oof.equals(one.oof)
    words = shipped(table := planted("binary", "text"), "linear", store_rows=True)
    assert "note" in leaks_by_output(words, table, tmp_path, exports=False)["model.fw"]


@pytest.mark.parametrize(
    "spelled",
    [
        lambda value: value.tobytes(),
        lambda value: value.astype("f4").tobytes(),
        lambda value: repr(float(value)).encode(),
        lambda value: f"{value:,.2f}".encode(),
    ],
)
def test_the_search_finds_a_number_however_it_is_spelled(spelled):
    table = planted("regression")
    assert leaks(b"at " + spelled(table["y"].to_numpy().max()) + b" in a file", table) == {"y"}


@cache
def rings():
    points = np.random.default_rng(0).normal(size=(300, 4))
    return pl.DataFrame(points).with_columns(y=np.exp(-(points**2).sum(axis=1) / 4))


@pytest.mark.parametrize(
    ("options", "ships"),
    [({}, False), ({"store_rows": True}, True), ({"models": ["svm", "linear"]}, True), ({"models": "ensemble"}, False)],
)
def test_a_family_that_keeps_rows_competes_but_ships_only_if_asked_for(options, ships):
    model = fw.fit(rings(), "y", effort="quick", folds=2, threads=1, diagnostics=False, **options)
    assert "svm" in model.leaderboard["family"][:2]
    assert bool(model.summary()["rows_kept_by"]) == ships
    named = model.leaderboard.filter(family="svm")["name"][0]
    assert model.refit(rings(), named).summary()["rows_kept_by"] == [named]
