"""Each kind is planted in one clean table, beside a twin that looks like it and must raise nothing."""

import numpy as np
import polars as pl
import pytest

import foldwise as fw

ROWS = 1_000
RANDOM = np.random.default_rng(0)
A, B, C, NOISE = RANDOM.normal(size=(4, ROWS))
VALUE = A + B + C + NOISE
LABEL = np.where(VALUE > 0, "yes", "no")
ROW, SHUFFLED, ENTITY = np.arange(ROWS), RANDOM.permutation(ROWS), RANDOM.integers(0, 120, ROWS)
DAYS = np.datetime64("2020-01-01") + SHUFFLED
SMALL = {"boosting": {"rounds": 30, "learning_rate": 0.3, "min_leaf_rows": 2}}


def table(y=LABEL, **columns):
    return pl.DataFrame({"a": A, "b": B, "c": C, "y": y} | columns)


def named(form, codes):
    return [form.format(code) for code in codes]


def only_where(mask, values):
    return np.where(mask, values, np.nan)


def found(data, **options):
    return [(finding.kind, finding.action, *finding.columns) for finding in fw.audit(data, "y", **options).findings]


PLANTED = {
    "counter": (table(x=ROW + 1), "identifier", "dropped", "x"),
    "restarting counter": (table(x=ROW % 400), "identifier", "dropped", "x"),
    "shuffled row numbers": (table(x=SHUFFLED), "identifier", "dropped", "x"),
    "text key": (table(x=named("K-{}", SHUFFLED * 7)), "identifier", "dropped", "x"),
    "64-bit key": (table(x=2**62 + SHUFFLED), "identifier", "dropped", "x"),
    "sparse key": (table(order_no=SHUFFLED * 37), "identifier", "dropped", "order_no"),
    "text entity": (table(x=named("u{}", ENTITY)), "group", "split", "x"),
    "named entity": (table(patientID=ENTITY * 13), "group", "split", "patientID"),
    "fingerprinted entity": (table(x=ENTITY, c=C[ENTITY]), "group", "split", "x"),
    "entity in runs": (table(x=np.sort(ENTITY)), "group", "split", "x"),
    "entity that the class reveals": (table(B[ENTITY] + NOISE / 3 > 0, x=ENTITY), "group", "split", "x"),
    "entity that the value reveals": (table(B[ENTITY] + A / 2, x=SHUFFLED[ENTITY] * 91), "group", "split", "x"),
    "shuffled dates": (table(x=DAYS), "time", "split", "x"),
    "the followed date": (table(other=DAYS, x=np.sort(DAYS)), "time", "split", "x"),
    "bare year": (table(year=2000 + ENTITY % 9), "time", "none", "year"),
    "relabelling": (table(x=np.where(VALUE > 0, 7, 3)), "leak", "dropped", "x"),
    "other units": (table(VALUE, x=VALUE * 1.8 + 32), "leak", "dropped", "x"),
    "logarithm": (table(np.exp(VALUE), x=VALUE), "leak", "dropped", "x"),
    "presence": (table(x=only_where(VALUE > 0, NOISE)), "leak", "dropped", "x"),
    "a date's presence": (table(x=np.where(VALUE > 0, DAYS, np.datetime64("NaT", "D"))), "leak", "dropped", "x"),
    "sum": (table(VALUE, x=A + NOISE, z=B + C), "leak", "dropped", "x", "z"),
    "threshold": (table(x=VALUE), "dominant", "kept", "x"),
    "nearly the target": (table(VALUE, x=VALUE + RANDOM.normal(0, 0.1, ROWS)), "dominant", "kept", "x"),
    "most of the gain": (table(x=(VALUE > 0) ^ (ROW % 100 == 0)), "dominant", "kept", "x"),
    "repeats": (table()[ROW % 800], "duplicates", "split"),
    "few positives": (table(VALUE > 3), "imbalance", "kept", "y"),
    "twin column": (table(x=2 * A + RANDOM.normal(0, 0.1, ROWS)), "collinear", "kept", "a", "x"),
    "sum of columns": (table(x=A - 2 * B), "collinear", "kept", "a", "b", "x"),
    "constant": (table(x=["same"] * ROWS), "constant", "dropped", "x"),
    "small": (table()[:200], "small", "none"),
}
TWINS = {
    "classes": table(),
    "values": table(VALUE),
    "unique floats": table(x=RANDOM.random(ROWS)),
    "unique amounts": table(x=RANDOM.choice(900_000, ROWS, replace=False)),
    "hours": table(x=ROW % 24),
    "days of the year": table(x=ROW % 365 + 1),
    "names": table(x=named("Mrs. Jane Doe {}", SHUFFLED)),
    "a key by name only": table(plan_id=ENTITY % 4),
    "ages": table(x=18 + ENTITY // 2),
    "a quantity that others follow": table(x=ENTITY, c=C + ENTITY / 30),
    "a quantity that the target follows": table(VALUE + 3 * np.sin(ENTITY / 6), x=ENTITY),
    "a quantity beside a rare class": table(np.where(VALUE > 1.5, "yes", "no"), x=ENTITY),
    "a skewed quantity that the target jumps with": table(B[ENTITY] + A, x=ENTITY**4),
    "postcodes": table(x=named("SW{} 1AA", ENTITY % 90), zip=named("0{}", 2000 + ENTITY)),
    "a crowded code": table(x=named("u{}", np.where(ROW % 3, ENTITY, 0))),
    "births": table(x=np.datetime64("1950-01-01") + SHUFFLED * 18),
    "expiries": table(card_expiry=DAYS),
    "telling blanks": table(x=only_where((VALUE > 0) | (ROW % 2 == 0), NOISE)),
    "nearly a sum": table(VALUE + RANDOM.normal(0, 0.3, ROWS), x=NOISE),
    "coarse columns": table(a=A > 0, b=B.round(), c=C.round()),
    "a tiny spread": table(x=1 + RANDOM.random(ROWS) * 1e-12),
    "one value or a blank": table(x=only_where(ROW % 2, 1)),
}


@pytest.mark.parametrize("name", PLANTED)
def test_a_planted_fault_is_the_only_finding(name):
    data, *finding = PLANTED[name]
    assert found(data) == [tuple(finding)]
    assert finding[1] != "dropped" or not set(finding[2:]) & set(fw.audit(data, "y").summary()["columns"])


@pytest.mark.parametrize("name", TWINS)
def test_a_clean_twin_raises_nothing(name):
    assert found(TWINS[name]) == []


def test_wide():
    features = RANDOM.normal(size=(500, 250))
    assert [finding.kind for finding in fw.audit(features, LABEL[:500]).findings] == ["wide"]


@pytest.mark.parametrize("options", [{}, {"drop": "x"}, {"keep": "x"}])
def test_labels_that_depend_only_on_an_entity_score_as_chance(options):
    generator = np.random.default_rng(1)
    entity = np.repeat(np.arange(400), 6)
    traits, label = generator.normal(size=(400, 2)), generator.random(400) < 0.5
    data = pl.DataFrame({"x": named("u{}", entity), "a": traits[entity, 0], "y": label[entity]})
    data = data.with_columns(b=traits[entity, 1] + generator.normal(0, 0.01, len(entity)))
    model = fw.fit(data, "y", models=SMALL, metric="roc_auc", **options)
    summary = model.summary()
    assert (summary["split"]["kind"], summary["split"]["column"]) == ("group", "x")
    assert ("x" in summary["columns"]) == ("keep" in options)
    assert summary["leaderboard"][0]["cv_mean"] == pytest.approx(0.5, abs=0.07)
    assert summary["test"]["roc_auc"] == pytest.approx(0.5, abs=0.13)
    assert summary["split"]["comparison"]["random"] > 0.9 > 0.6 > summary["split"]["comparison"]["honest"]
    assert model.oof.group_by(pl.col("row") // 6).agg(pl.col("fold").n_unique())["fold"].max() == 1


def test_an_entity_of_whole_numbers_in_no_order_cannot_be_memorised():
    generator = np.random.default_rng(1)
    entity, label = generator.integers(0, 200, 2_400), generator.random(200) < 0.5
    data = pl.DataFrame({"x": entity, "a": generator.normal(size=len(entity)), "y": label[entity]})
    summary = fw.fit(data, "y", models=SMALL, metric="roc_auc").summary()
    assert (summary["split"]["kind"], summary["split"]["column"], list(summary["columns"])) == ("group", "x", ["a"])
    assert summary["test"]["roc_auc"] == pytest.approx(0.5, abs=0.1)
    assert summary["split"]["comparison"]["random"] > 0.6 > summary["split"]["comparison"]["honest"]
    assert found(data, split="random") == []


def test_repeated_rows_and_relabelled_classes_are_no_entities():
    assert found(table(x=RANDOM.integers(0, 3 * ROWS, ROWS))[np.repeat(ROW, 3)]) == [("duplicates", "split")]
    classes = table(named("class {}", ROW % 60), x=SHUFFLED[ROW % 60])
    assert found(classes) == [("leak", "dropped", "x")]


def test_time_goes_forward_and_the_raw_date_is_no_feature():
    data = table(VALUE + SHUFFLED / 50, x=np.datetime64("2020-01-01") + SHUFFLED // 4)
    model = fw.fit(data, "y", models=SMALL)
    summary, order = model.summary(), SHUFFLED[model.oof["row"]] // 4
    assert (summary["split"]["kind"], summary["refit"], summary["rows"]["test"]) == ("time", "all", 200)
    assert order.max() == 199
    assert (np.diff(model.oof["fold"].to_numpy()[np.argsort(order)]) >= 0).all()
    assert summary["split"]["comparison"]["random"] < summary["split"]["comparison"]["honest"]
    messages = " ".join(finding["message"] for finding in summary["findings"])
    assert "under a year" in messages
    assert "target shifts" in messages
    # The calendar repeats after 28 years.
    np.testing.assert_array_equal(
        model.predict(data), model.predict(data.with_columns(pl.col("x").dt.offset_by("28y")))
    )


def test_a_class_that_time_would_leave_untrained_means_a_stratified_split():
    audit = fw.audit(table(np.where(SHUFFLED > 900, "late", LABEL), x=DAYS), "y")
    assert audit.summary()["split"]["kind"] == "random"
    assert "a class with no training rows" in audit.findings[0].message


@pytest.mark.parametrize(("name", "stays"), [("customer_id", False), ("tail", True)])
def test_an_entity_under_a_split_in_time(name, stays):
    summary = fw.audit(table(x=DAYS, **{name: named("u{}", ENTITY)}), "y").summary()
    assert (summary["split"]["kind"], name in summary["columns"]) == ("time", stays)
    assert (summary["split"]["comparison"]["unseen"] is None) == stays


def test_a_named_group_and_time_are_both_obeyed_with_a_separate_test_table():
    data = table(when=SHUFFLED / 2, who=ENTITY % 30)
    model = fw.fit(data[:800], "y", time="when", group="who", test=data[800:], models=SMALL)
    summary = model.summary()
    assert (summary["split"]["column"], summary["split"]["group"], summary["refit"]) == ("when", "who", "all")
    assert list(summary["columns"]) == ["a", "b", "c"]
    assert summary["test"]["roc_auc"] > 0.8


def test_equal_rows_share_a_side_even_if_a_dropped_leak_told_them_apart():
    part = RANDOM.normal(size=ROWS)
    data = table(VALUE)[ROW % 500].with_columns(x=part, z=VALUE[ROW % 500] - part)
    oof = fw.fit(data, "y", models="baseline").oof
    assert oof.group_by(pl.col("row") % 500).agg(pl.len(), pl.col("fold").n_unique())[:, 1:].unique().rows() == [(2, 1)]


def test_conflicting_labels_are_counted():
    data = table()[ROW % 900].with_columns(y=np.where(ROW >= 990, "other", LABEL[ROW % 900]))
    assert "conflicting targets: 10." in fw.audit(data, "y", test_size=0).findings[0].message


def test_the_user_overrules():
    data = table(key=ROW, copy=LABEL, who=named("u{}", ENTITY), when=DAYS)
    assert found(data, split="random") == [("identifier", "dropped", "key"), ("leak", "dropped", "copy")]
    summary = fw.audit(data, "y", keep=["key", "copy"], split="group").summary()
    assert (summary["split"]["column"], set(data.columns) - set(summary["columns"])) == ("who", {"y", "who"})
    assert "a" not in fw.audit(data, "y", types={"a": "identifier"}).summary()["columns"]


def test_the_labels_of_test_rows_change_no_finding():
    data = table(VALUE, x=VALUE)
    tested = np.setdiff1d(ROW, fw.fit(data, "y", models="baseline").oof["row"])
    spoiled = VALUE.copy()
    spoiled[tested] = 1e6
    assert fw.audit(data, "y").summary() == fw.audit(table(spoiled, x=VALUE), "y").summary()
