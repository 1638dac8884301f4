from dataclasses import replace

import numpy as np
import pytest

from benchmarks.honesty_cases import context_of, layout_of, least_squares
from foldwise.fitted.leaderboard import Evidence, Gain
from foldwise.objectives.dependence import Dependence
from foldwise.objectives.metrics import METRICS
from foldwise.objectives.outcome import Outcome
from foldwise.selection.evidence import gain_interval, held_out_evidence, judged
from foldwise.selection.ranking import rank
from foldwise.table.target import Target
from tests.selection.test_ranking import entered, noisy

pytestmark = pytest.mark.filterwarnings("error")


def ranked(y, scheme="5 folds", terms=None, **predictions):
    context = context_of(y, "rmse", scheme, **terms or {})
    return rank(entered(context, **predictions), [], context)


def evidence(z, rows=400):
    return Evidence(rows, Gain(z, 1.0, 100.0), Gain(2 * z, 1.0, 100.0))


@pytest.mark.parametrize("scheme", ["5 folds", "time", "groups"])
@pytest.mark.parametrize("metric", ["rmse", "roc_auc"])
def test_the_best_of_many_models_of_noise_is_not_better(metric, scheme):
    better = 0
    for seed in range(40):
        random = np.random.default_rng(seed)
        y = random.standard_t(1.5, 320) if metric == "rmse" else random.integers(2, size=320)
        context = context_of(y, metric, scheme, seed, ensembles=False)
        better += rank(least_squares(random.normal(size=(15, 320, 1)), context), [], context).beats_baseline
    assert better <= 2


def test_a_better_constant_is_no_signal():
    random = np.random.default_rng(0)
    y = random.normal(size=400)
    ranking = ranked(y, baseline=np.full(400, 3.0), svm=0.01 * random.normal(size=400))
    assert gain_interval(ranking.evidence.over_baseline)[0] > 0
    assert ranking.against_baseline == "not_shown"


def test_a_model_that_wins_on_most_rows_and_loses_on_average_is_not_better():
    signal, y, _ = noisy(2000)
    reckless = signal + 15 * (np.arange(2000) % 40 == 0)
    assert np.mean(abs(y - reckless) < abs(y)) > 0.7
    assert ranked(y, terms={"ensembles": False}, baseline=0 * y, tree=reckless).against_baseline == "no_better"


def test_a_gain_that_comes_and_goes_with_the_seasons_is_found():
    random = np.random.default_rng(0)
    season = np.exp(np.linspace(-2, 2, 800))
    signal = season * random.normal(size=800)
    ranking = ranked(signal + random.normal(size=800), "time", baseline=0 * signal, tree=signal)
    assert ranking.tied == ["tree"]
    assert ranking.beats_baseline


def test_a_wild_rival_takes_nothing_from_the_verdict():
    signal, y, blurred = noisy()
    wild = signal + 1e4 * (np.arange(400) == 7)
    assert ranked(y, terms={"ensembles": False}, baseline=0 * y, linear=blurred(0.5), tree=wild).beats_baseline


@pytest.mark.parametrize(
    ("folds", "test", "expected"),
    [
        (1.0, None, "not_shown"),
        (-1.0, None, "no_better"),
        (1.5, 1.5, "better"),  # neither would do alone
        (5.0, -1.0, "better"),
        (9.0, -3.0, "no_better"),
        (-4.0, 1.0, "not_shown"),
        (-0.5, -0.5, "no_better"),
    ],
)
def test_everything_follows_the_answer_and_the_choice_stays(folds, test, expected):
    signal, y, _ = noisy()
    before = ranked(y, baseline=0 * y, tree=signal)
    ranking = judged(before, evidence(folds), test and evidence(test))
    summary = ranking.summary()
    assert (summary["against_baseline"], summary["chosen"]) == (expected, before.chosen)
    assert summary["beats_baseline"] is (expected == "better") is ("baseline" not in summary["tied"])
    assert ("not shown" in summary["verdict"]) == (expected == "not_shown")
    assert ("No model beats" in summary["verdict"]) == (expected == "no_better")
    with pytest.raises(ValueError, match="contradict"):
        replace(ranking, answer="not_shown" if ranking.beats_baseline else "better")


@pytest.mark.parametrize("kind", ["rows", "time"])
def test_the_interval_of_a_gain_covers_the_truth(kind):
    random, covered, truth = np.random.default_rng(0), 0, np.sqrt(2) - 1
    for seed in range(200):
        signal, noise = random.normal(size=(2, 200))
        outcome = Outcome(Target.unnamed(0), signal + noise, signal, None)
        dependence = Dependence.of(layout_of(outcome.y, kind), outcome.shares)
        found = held_out_evidence(outcome, replace(outcome, prediction=0 * signal), METRICS["rmse"], dependence, seed)
        low, high = gain_interval(found.over_baseline)
        covered += low <= truth <= high
    assert 0.92 <= covered / 200 <= 0.98


@pytest.mark.parametrize("prefer", ["accuracy", "simple", "fast"])
def test_a_model_that_keeps_rows_is_ranked_but_held_back(prefer):
    signal, y, blurred = noisy()
    predictions = {"baseline": 0 * y, "knn": signal, "linear": blurred(1), "tree": blurred(1)}
    ranking = ranked(y, terms={"ships_rows": False, "prefer": prefer}, **predictions)
    assert (ranking.held_back, ranking.leaderboard[0].name) == (("knn",), "knn")
    assert "knn" not in ranking.shares(ranking.chosen) | ranking.ensemble
    assert ranking.beats_baseline and ranking.cv_corrected > 1.1 * ranking.leaderboard[0].cv_mean
    assert "knn scored better" in ranking.verdict and "store_rows" in ranking.verdict
    assert ranked(y, **predictions).held_back == ()


def test_the_answer_is_about_the_model_that_ships():
    signal, y, _ = noisy()
    ranking = ranked(y, terms={"ships_rows": False}, baseline=0 * y, knn=signal, linear=-signal)
    assert (ranking.chosen, ranking.against_baseline) == ("baseline", "no_better")
    assert ranking.verdict.startswith("No model that may ship beats the baseline")
