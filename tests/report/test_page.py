import html
import re
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import confusion_matrix, roc_auc_score

import foldwise as fw
from foldwise.fitted.record import validated_outcome
from foldwise.models.finding import Finding
from foldwise.report import report_page, write_comparison
from foldwise.report.charts import HEIGHT, WIDTH, Scale, date_ticks, line, round_ticks
from foldwise.report.curves import classes_view
from foldwise.report.wording import number, percent

TASKS = ["binary", "multiclass", "regression"]


def page_of(fitted, folder, **options):
    report_page(fitted, **options).save(folder / "report.html")
    return (folder / "report.html").read_text("utf-8")


def words_of(page):
    return " ".join(
        html.unescape(re.sub(r"<style>.*</style>|<script>.*</script>|<[^>]*>", " ", page, flags=re.S)).split()
    )


def points_of(path):
    numbers = np.array(re.findall(r"-?\d+", path), float).reshape(-1, 2).cumsum(axis=0)
    return numbers[:, 0] / WIDTH, 1 - numbers[:, 1] / HEIGHT


def outcome_of(fitted):
    return validated_outcome(fitted.validated, fitted.pipeline)


def quick(columns, target, **options):
    options = {"models": ["linear"], "effort": "quick", "folds": 2} | options
    return fw.fit(pl.DataFrame(columns), target, **options).fitted


@pytest.mark.parametrize("task", TASKS)
def test_a_loaded_model_gives_the_same_page(models, task, tmp_path):
    models[task].save(tmp_path / "model.fw")
    page = page_of(models[task].fitted, tmp_path)
    assert page_of(fw.load(tmp_path / "model.fw").fitted, tmp_path) == page
    summary = models[task].summary()
    assert summary["verdict"] in words_of(page) and number(summary["test"][summary["metric"]]) in words_of(page)
    assert "default-src 'none'" in page and not re.search(r"https?:|\bnan\b", page)


def test_the_roc_curve_encloses_its_score_with_weights(models):
    fitted = models["binary"].fitted
    weight = np.random.default_rng(0).lognormal(size=len(fitted.results.out_of_fold.rows))
    results = replace(fitted.results, out_of_fold=replace(fitted.results.out_of_fold, weight=weight))
    outcome, positive = outcome_of(replace(fitted, results=results, pooled=None)), fitted.target.positive
    chart = classes_view(fitted, outcome, 1)["charts"][0]
    alarms, recall = (chart.up.low + at * (chart.up.high - chart.up.low) for at in points_of(chart.marks[-1].path))
    expected = roc_auc_score(outcome.y == positive, outcome.prediction[:, positive], sample_weight=weight)
    assert np.trapezoid(recall, alarms) == pytest.approx(expected, abs=0.003)


def test_the_confusion_matrix_is_scikit_learns(models):
    model = models["multiclass"]
    view = classes_view(model.fitted, outcome_of(model.fitted), len(model.oof))
    np.testing.assert_allclose(
        view["confusion"]["counts"], confusion_matrix(model.oof["truth"], model.oof["prediction"])
    )


def test_many_classes_have_a_list_of_pairs_in_place_of_a_matrix(tmp_path):
    random = np.random.default_rng(0)
    codes, names = np.arange(950) % 19, [f"a disease with a rather long name, number {code}" for code in range(19)]
    places = 10 * np.maximum(codes, 1) + random.normal(size=950)  # the first two lie together
    model = fw.fit(places[:, None], np.take(names, codes), models="bayes", effort="quick", folds=2, diagnostics=False)
    page = page_of(model.fitted, tmp_path)
    pairs = re.findall(r'<tr><td>([^<]*)</td><td>([^<]*)</td><td class="number"><b>(\d+)', page)
    mistakes = model.oof.filter(pl.col("truth") != pl.col("prediction")).group_by("truth", "prediction").len()
    assert {(true, answer, int(rows)) for true, answer, rows in pairs} == set(mistakes.rows())
    assert "matrix many" not in page and len(set(re.findall(r'class="line (c\d+)', page))) == 4


def test_the_slider_of_pooled_rows_is_exact_in_use_and_close_elsewhere(models):
    pooled = models["binary"].fitted
    rows, counts = len(np.unique(pooled.validated.rows)), []
    for fitted in (pooled, replace(pooled, pooled=None)):
        steps = classes_view(fitted, outcome_of(fitted), rows)["slider"]["steps"]
        counts.append({step["threshold"]: np.array([int(step["hits"]), int(step["alarms"])]) for step in steps})
    gaps = {at: abs(counts[0][at] - counts[1][at]).sum() for at in counts[0].keys() & counts[1].keys()}
    assert gaps["0.2"] == 0 and max(gaps.values()) < 10  # only the group that a threshold cuts can differ


def test_the_slider_follows_a_prevalence(models):
    moved = models["binary"].with_prevalence(0.05)
    slider, expected = (
        classes_view(moved.fitted, outcome_of(moved.fitted), 1000)["slider"],
        moved.summary()["decision"],
    )
    step = slider["steps"][slider["start"]]
    assert int(step["hits"]) + int(step["misses"]) == 50
    assert step["cost"] == number(expected["expected"]["cost"])


def test_the_verdict_does_not_ship_noise_or_a_kept_leak(tmp_path):
    a, noise = np.random.default_rng(0).normal(size=(2, 200))
    assert "<h1>Do not ship" in page_of(quick({"a": a}, noise), tmp_path)
    leaky = quick({"a": a, "fee": np.where(noise > 0, a, np.nan)}, noise > 0, keep="fee")
    assert "Check the leak before you ship" in page_of(leaky, tmp_path)


def test_the_verdict_does_not_ship_a_dominant_column(tmp_path):
    a, b, noise = np.random.default_rng(0).normal(size=(3, 200))
    assert "<h1>Check the dominant column" in page_of(quick({"a": a, "b": b}, a + noise / 10), tmp_path)
    assert "<h1>Ship the linear model" in page_of(quick({"a": a, "b": b}, a + b + noise), tmp_path)


@pytest.mark.parametrize("kind", ["own_folds", "no_refit"])
def test_doubtful_folds_and_a_missing_refit_are_worries(models, kind, tmp_path):
    page = page_of(models["regression"].fitted.with_finding(Finding(kind, (), "none", "The evidence.")), tmp_path)
    assert "The evidence." in re.search(r'<div class="worries.*?</div>', page, re.S)[0]


_RANDOM = np.random.default_rng(0)
_X = _RANDOM.normal(size=120)
_DAYS = np.datetime64("2020-01-01") + _RANDOM.permutation(120).astype("timedelta64[D]")
_NOTES = [f"the parcel {number} came {'late and broken' if x > 0 else 'on time'}" for number, x in enumerate(_X)]


@pytest.mark.parametrize(
    ("columns", "target", "options", "said"),
    [
        ({"a": _X[:8]}, np.arange(8) % 2, {"test_size": 0}, "There is no test score"),
        ({"a": _X}, np.digitize(_X + _X[::-1] / 2, [-0.5, 0.5]), {}, "axis is the data"),
        ({"a": _X * 1e150}, (_X + _X[::-1]) * 1e99, {}, "e+150"),
        ({"a": _X * 1e-100}, (_X + _X[::-1]) * 1e-100, {}, "100"),
        ({"day": _DAYS, "flag": _X > 0}, _X, {"keep": "day"}, "2020-03"),
        ({"note": _NOTES}, _X > 0, {"types": {"note": "text"}}, "There are no pictures"),
        ({"a": _X}, _X > 0, {"models": ["baseline"]}, "Only the baseline was ranked"),
        ({"a": _X}, np.arange(120) < 3, {}, "never answers"),
        ({"a": _X}, [f"k{code}" for code in np.arange(120) % 30], {}, "8 commonest of the 30 classes"),
    ],
    ids=["tiny", "one feature", "huge", "minute", "date", "text", "baseline", "rare", "many classes"],
)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_awkward_runs_have_a_report(columns, target, options, said, tmp_path):
    page = page_of(quick(columns, target, **options), tmp_path)
    assert said in words_of(page) and not re.search(r"\b(nan|inf)\b", page)


def test_a_run_without_insights_or_regions_has_a_report(models, tmp_path):
    words = words_of(page_of(replace(models["binary"].fitted, insights=None, regions=None), tmp_path))
    assert "There are no pictures" in words and "measured no importances" in words


def test_the_page_stays_small_whatever_the_run_holds(models, tmp_path):
    fitted, random, long = models["regression"].fitted, np.random.default_rng(0), "<" * 5000
    results, regions = fitted.results, fitted.regions
    static = random.integers(0, 256, regions.pictures[0].shades.shape, np.uint8)
    record = results.out_of_fold
    repeated = replace(record, **{name: np.tile(array, 300) for name, array in vars(record).items()})
    results = replace(
        results,
        setup=replace(results.setup, findings=(Finding("leak", (), "dropped", long, long),) * 1000),
        ranking=replace(results.ranking, leaderboard=results.ranking.leaderboard * 300),
        out_of_fold=repeated,
        options={"drop": long},
    )
    regions = replace(regions, pictures=(replace(regions.pictures[0], shades=static),) * 10)
    assert len(page_of(replace(fitted, results=results, regions=regions), tmp_path).encode()) < 8e6


def test_a_bad_path_is_refused(models, tmp_path):
    with pytest.raises(fw.InputError, match="folder does not exist"):
        models["binary"].report(tmp_path / "absent" / "report.html")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"training": (np.eye(4), [0, 1, 0, 1])}, "4 features"),
        ({"training": (["a", "b"], [0, 1])}, "cannot be read"),
        ({"training": ([1, 2], [0, 0])}, "1 classes"),
        ({"validation": ([[1, 2]], [0])}, "cannot be read"),
        ({"models": {}}, "0 models"),
        ({"models": {"flat": lambda rows: rows[:, 0]}}, "scores of 'flat'"),
        ({"queries": {"M": (1, 2)}}, "queries do not fit"),
    ],
)
def test_a_comparison_refuses_what_it_cannot_draw(changes, cause, tmp_path):
    arguments = {"models": {"even": lambda rows: np.full((len(rows), 2), 0.5)}, "training": ([1, 2], [0, 1])}
    with pytest.raises(fw.InputError, match=cause):
        write_comparison(tmp_path / "page.html", **arguments | changes)


def test_a_line_keeps_its_turns_only():
    assert line([0, 0.25, 0.25, 0.5, 0.25, 0.25], [1, 1, 1, 1, 1, 0]) == "M0 0l400 0-200 0 0 600"


@pytest.mark.parametrize("ends", [(0, 1), (1999, 2004), (-3e6, 4e7), (1e9, 1e9 + 1), (0.001, 0.0012), (1e20, 1.1e20)])
def test_ticks_are_few_distinct_and_on_the_axis(ends):
    labels = round_ticks(*ends)[1]
    assert 2 <= len(set(labels)) == len(labels) <= 8
    assert all(-1e-6 <= index <= 1 + 1e-6 for index, _ in Scale.of("", *ends).ticks)


def test_dates_and_shares_read_well():
    assert date_ticks(1.58e9, 1.66e9)[1] == ["2021", "2022"]
    assert [*map(percent, (0, 0.00002, 0.002, 0.5, 0.99996, 1))] == ["0%", "0.002%", "0.2%", "50.0%", "99.996%", "100%"]
