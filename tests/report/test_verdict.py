"""One headline for every face, which says "Ship" only when nothing argues against that."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import foldwise as fw
from foldwise.cli.printing import print_refit, print_summary
from foldwise.fitted.insights import Diagnosis, Insights
from foldwise.models.finding import Finding
from foldwise.report.verdict import verdict_of
from foldwise.report.wording import number, percent
from tests.fitted.make_fixtures import FORMAT_1
from tests.report.test_page import words_of

A, B, NOISE = np.random.default_rng(0).normal(size=(3, 600))
TABLE, VALUE = pl.DataFrame({"a": A, "b": B}), A + B + NOISE / 2


def fit(y, table=TABLE, **options):
    quick = {"models": "linear", "effort": "quick", "folds": 2, "diagnostics": False}
    return fw.fit(table.with_columns(y=pl.Series(y)), "y", **quick | options)


@pytest.fixture(scope="module")
def values():
    return fit(VALUE).fitted


@pytest.fixture(scope="module")
def classes():
    return fit(VALUE > 0.5, costs={"fp": 1, "fn": 5}).fitted


def blockers(fitted):
    verdict = verdict_of(fitted)
    assert verdict.ships == ("Ship" in verdict.headline)
    return [worry.title for worry in verdict.worries if worry.blocks]


def with_test(fitted, **scores):
    return fitted.with_results(test=fitted.results.test | scores)


@pytest.mark.parametrize("y", [VALUE, VALUE > 0, np.digitize(VALUE, [-1, 1])], ids=["values", "two", "three"])
def test_a_clean_good_model_ships(y):
    summary = fit(y, diagnostics=True).summary()
    assert summary["headline"] == "Ship the linear model" and summary["ships"]


@pytest.mark.parametrize(
    "make",
    [lambda: fit(VALUE), lambda: fit(NOISE), lambda: fit(A + NOISE / 10), lambda: fit(VALUE > 2.5, test_size=0)],
    ids=["good", "noise", "dominant", "untested"],
)
def test_every_face_says_the_same(make, capsys):
    model = make()
    summary, faces = model.summary(), [words_of(model.report().html), words_of(model._repr_html_())]
    for show in (print_summary, print_refit):
        show(summary, Path("model.fw"), None)
        faces.append(" ".join(capsys.readouterr().out.split()))
    worries = [f"{worry['title']}. {worry['evidence']}" for worry in summary["worries"]]
    for face in faces:
        assert all(said in face for said in (summary["headline"], summary["performance"], *worries))
        assert ("Ship " in face) == summary["ships"] == ("What to worry about" not in face)


def test_a_label_cannot_steer_the_terminal(capsys):
    print_summary(fit(np.where(VALUE > 1, "\x1b[2J", "no")).summary(), None, None)
    assert "\x1b" not in capsys.readouterr().out


def test_noise_is_not_shipped():
    assert fit(NOISE).summary()["headline"].startswith("Do not ship")


FINDINGS = {
    **dict.fromkeys([("leak", "kept"), ("dominant", "kept"), ("spelling", "none"), ("own_folds", "none")], "blocks"),
    ("interrupted", "none"): "blocks",
    **dict.fromkeys([("leak", "dropped"), ("imbalance", "kept"), ("group", "kept")], "is noted"),
    **{(kind, "none"): "is noted" for kind in ("no_refit", "task", "header", "time", "small", "wide")},
    **{(kind, "dropped"): "is quiet" for kind in ("constant", "identifier", "unlabelled", "group")},
    **{(kind, "split"): "is quiet" for kind in ("duplicates", "time", "group")},
    **dict.fromkeys([("collinear", "kept"), ("sample", "none"), ("no_signal", "none")], "is quiet"),
}


@pytest.mark.parametrize(("kind", "action"), FINDINGS)
def test_each_finding_blocks_is_noted_or_is_quiet(values, kind, action):
    worries = verdict_of(values.with_finding(Finding(kind, (), action, "The evidence."))).worries
    expected = {"blocks": [True], "is noted": [False], "is quiet": []}[FINDINGS[kind, action]]
    assert [worry.blocks for worry in worries] == expected


def test_no_kind_of_finding_is_left_undecided():
    source = "".join(path.read_text("utf-8") for path in Path(fw.__file__).parent.rglob("*.py"))
    assert set(re.findall(r'Finding\(\s*"(\w+)"', source)) | {"no_signal"} == {kind for kind, _ in FINDINGS}


@pytest.mark.parametrize("kind", ["overfitting", "underfitting", "overconfident", "support_vectors"])
@pytest.mark.parametrize("is_worry", [True, False])
def test_a_diagnosis_blocks_if_the_page_calls_it_a_worry(values, kind, is_worry):
    insights = Insights(diagnoses=(Diagnosis(kind, is_worry, "It ails.", "The evidence.", ()),))
    assert blockers(replace(values, insights=insights)) == ["It ails"] * is_worry


def test_the_test_rows_can_stand_in_the_way(values):
    results = values.results
    rmse, baseline = results.test["rmse"], results.test_baseline
    cases = {
        "It did not beat the baseline on the test rows": values.with_results(test_baseline=baseline | {"rmse": 0.1}),
        "The test rows do not confirm the gain": values.with_results(test_gain_intervals={"rmse": (-0.1, 2.0)}),
        "The test score hangs on a few rows": values.with_results(test_intervals={"rmse": (rmse / 2, 3 * rmse)}),
        "The test score has no interval": values.with_results(test_intervals={"rmse": None}),
        "The test rows could not score it": with_test(values, rmse=None),
        "Its typical error is no smaller": with_test(values, mae=baseline["mae"]),
        "There is no test score": fit(VALUE, test_size=0).fitted,
    }
    assert {title: blockers(fitted) for title, fitted in cases.items()} == {title: [title] for title in cases}


def test_a_rule_of_no_use_stands_in_the_way(classes):
    assert blockers(classes) == []
    assert blockers(with_test(classes, cost=classes.results.test_baseline["cost"])) == ["The rule saves nothing"]
    assert "never answers" in blockers(with_test(classes, recall=0.0))[0]
    plain, wanted = fit(VALUE > 0).fitted, fit(VALUE > 0, min_recall=0.8).fitted
    assert blockers(with_test(plain, accuracy=0.4)) == ["It is right no more often"]
    assert blockers(with_test(wanted, recall=0.6)) == ["The rule misses its aim"]


def test_the_model_and_the_baseline_are_compared_on_the_same_rows():
    later = TABLE[300:].with_columns(y=VALUE[300:] + 5)
    verdict = verdict_of(fit(VALUE[:300], TABLE[:300], test=later).fitted)
    error = np.abs(VALUE[300:] + 5 - VALUE[:300].mean()).mean()
    assert "On 300 test rows" in verdict.performance and f"against {number(error)}" in verdict.performance
    assert [figure.label for figure in verdict.figures] == ["Typical error", "Error saved"]
    assert [figure.rows for figure in verdict.metric_figures] == ["300 test rows", "300 validated rows"]


def test_the_cards_lead_with_the_cost_saved(classes):
    saved, caught, _ = verdict_of(classes).figures
    test, baseline = classes.results.test, classes.results.test_baseline
    assert (saved.label, saved.value) == ("Cost saved", percent(1 - test["cost"] / baseline["cost"]))
    assert (caught.label, caught.value, caught.rows) == ("Cases caught", percent(test["recall"]), "120 test rows")


@pytest.mark.parametrize("path", sorted(FORMAT_1.glob("*.fw")), ids=lambda path: path.stem)
def test_a_format_1_file_is_compared_on_its_validated_rows(path):
    model = fw.load(path)
    assert all("validated rows" in figure.rows for figure in verdict_of(model.fitted).figures)
    assert model.summary()["headline"] in words_of(model.report().html)
