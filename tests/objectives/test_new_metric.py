"""A metric that gives only its score, and is added by one line, works everywhere."""

import numpy as np
import polars as pl
import pytest
from scipy.special import softmax

import foldwise as fw
from foldwise.decision.thresholds import tuned_decisions
from foldwise.folds import Layout
from foldwise.objectives.dependence import Dependence
from foldwise.objectives.metrics import METRICS, Metric, Outcome
from foldwise.objectives.tasks import BINARY, REGRESSION
from foldwise.table.target import Target


class CubicError(Metric):
    name = "cubic_error"
    tasks = REGRESSION
    higher_is_better = False

    def compute(self, outcome):
        return outcome.mean(np.abs(outcome.y - outcome.prediction) ** 3) ** (1 / 3)


class Jaccard(Metric):
    name, title = "jaccard", "Jaccard index"
    tasks = BINARY
    higher_is_better = True
    reads = "decisions"
    bounds = (0, 1)
    tunes_rule = True

    def compute(self, outcome):
        true, decided, right = outcome.class_totals[:, outcome.target.positive]
        return right / (true + decided - right)


def table(is_binary, rows=600):
    random = np.random.default_rng(0)
    x, z, noise = random.normal(size=(3, rows))
    y = 2 * x + z + noise
    return pl.DataFrame({"x": x, "z": z, "y": y > 2 if is_binary else y})


@pytest.fixture(scope="module", params=[CubicError(), Jaccard()], ids=lambda metric: metric.name)
def case(request):
    metric = request.param
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(METRICS, metric.name, metric)  # the one line
        data = table(metric.tasks == BINARY)
        yield metric, data, fw.fit(data, "y", metric=metric.name, models=["linear", "ensemble"], effort="quick")


def test_it_ranks_the_search_with_ties_and_an_interval(case):
    metric, _, model = case
    summary = model.summary()
    merits = [metric.sign * row["cv_mean"] for row in summary["leaderboard"]]
    assert summary["metric"] == metric.name
    assert merits == sorted(merits, reverse=True)
    assert summary["beats_baseline"]
    assert len(summary["tied"]) > 1
    assert all(row["cv_se"] > 0 for row in summary["leaderboard"] if row["tied"])
    low, high = summary["test_interval"]
    assert low < summary["test"][metric.name] < high < 2 * low
    assert summary["cv_corrected"] == pytest.approx(summary["test"][metric.name], rel=0.25)


def test_it_is_saved_and_reported(case, tmp_path):
    metric, data, model = case
    model.save(tmp_path / "model.fw")
    loaded = fw.load(tmp_path / "model.fw")
    assert loaded.summary() == model.summary()
    assert loaded.evaluate(data)[metric.name] == model.evaluate(data)[metric.name]
    loaded.report(tmp_path / "report.html")
    assert metric.label in (tmp_path / "report.html").read_text("utf-8")


def test_the_export_follows_its_rule(case, tmp_path):
    duckdb = pytest.importorskip("duckdb")
    metric, data, model = case
    if metric.tunes_rule:
        assert model.summary()["decision"]["rule"]["aim"] == metric.name
        assert (model.predict(data) != (model.predict_proba(data)[:, 1] > 0.5)).any()
    model.export(tmp_path / "model.sql", table="data")
    connection = duckdb.connect()
    connection.register("data", data)
    exported = connection.sql((tmp_path / "model.sql").read_text("utf-8")).pl()["prediction"]
    assert exported.cast(pl.Float64).to_numpy() == pytest.approx(model.predict(data).astype(float))


def score_only(metric):
    """The same score, with every default."""
    facts = {name: getattr(metric, name) for name in ("name", "tasks", "higher_is_better", "compute", "tunes_rule")}
    return type("ScoreOnly", (Metric,), facts)()


def outcome_of(classes, rows):
    random = np.random.default_rng(0)
    signal, weight = random.normal(size=(rows, classes) if classes else rows), random.uniform(0.5, 2, rows)
    if not classes:
        return Outcome(Target.unnamed(0), signal + random.standard_t(5, rows), signal, weight)
    signal = 1.5 * signal + 2 * (np.arange(classes) == 0)
    y = (signal + random.gumbel(size=signal.shape)).argmax(axis=1)
    return Outcome(Target.unnamed(classes), y, softmax(signal, axis=1), weight)


@pytest.mark.parametrize("rows", [120, 2_000])
@pytest.mark.parametrize("classes", [0, 2, 3])
def test_the_default_standard_error_is_near_the_exact_one(classes, rows):
    outcome = outcome_of(classes, rows)
    dependence = Dependence.of(Layout(outcome.y), outcome.shares)
    for metric in METRICS.values():
        if outcome.target.task in metric.tasks:
            exact, default = (one.score_with_influence(outcome)[1] for one in (metric, score_only(metric)))
            ratio = np.sqrt(dependence.variance(default) / dependence.variance(exact))
            assert 0.85 < ratio < 1.2, metric.name
            assert np.corrcoef(exact, default)[0, 1] > 0.85, metric.name


@pytest.mark.parametrize("name", ["f1", "balanced_accuracy", "mcc"])
def test_the_default_threshold_is_near_the_best(name):
    outcome, metric = outcome_of(2, 2_000), METRICS[name]
    best, default = (
        metric.score(Outcome(outcome.target, outcome.y, outcome.prediction, outcome.weight, decided))
        for decided in (tuned_decisions(outcome, one) for one in (metric, score_only(metric)))
    )
    assert best - 0.01 < default <= best
