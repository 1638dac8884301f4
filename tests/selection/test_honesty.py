"""Quick versions of the simulations in benchmarks/honesty.py."""

import pytest

from benchmarks import honesty
from benchmarks.honesty_cases import POPULATIONS, UNTUNED


@pytest.mark.parametrize(("metric", "scheme"), [("accuracy", "5 folds"), ("roc_auc", "5 folds"), ("accuracy", "time")])
def test_on_noise_the_corrected_score_is_chance(metric, scheme):
    best, corrected, beats_baseline = honesty.on_noise(metric, scheme, runs=50)
    assert best > 0.55
    assert corrected == pytest.approx(0.5, abs=0.02)
    assert beats_baseline <= 0.05


@pytest.mark.parametrize("scheme", ["5 folds", "overlapping", "one fold", "groups", "time"])
def test_equal_models_are_tied_and_a_worse_one_is_not(scheme):
    equal, worse = honesty.ties("log_loss", scheme, runs=60)
    assert equal >= 0.9
    assert worse <= 0.05


def test_the_order_of_the_rows_breaks_a_tie_in_accuracy():
    equal, worse = honesty.ties("accuracy", "5 folds", runs=120)
    assert equal >= 0.9
    assert worse <= 0.03


@pytest.mark.parametrize("name", ["binary, few rows", "binary, groups", "lognormal(0.5) errors", "normal errors, time"])
def test_intervals_cover_the_truth(name):
    found = honesty.coverage(POPULATIONS[name], runs=600, many_rows=100_000)
    assert {metric: share for metric, share in found.items() if not 0.92 <= share <= 0.98} == {}


@pytest.mark.parametrize("case", [POPULATIONS["lognormal(1) errors"], UNTUNED["Weibull(0.6) errors"]])
def test_intervals_cover_the_truth_under_a_heavy_tail(case):
    """At full size, since under such tails the truth itself takes many rows."""
    found = honesty.coverage(case, honesty.TEST_SETS)
    assert all(0.92 <= share <= 0.98 for share in found.values()), found


def test_a_separate_test_table_changes_only_the_test_scores_and_the_verdict():
    scores = {"test", "test_interval", "test_intervals", "test_baseline"}
    gains = {"test_gain", "test_gain_interval", "test_gain_intervals"}
    answer = {"against_baseline", "beats_baseline", "verdict", "tied", "findings"}
    words = {"headline", "ships", "performance", "worries"}
    assert honesty.changed_by_test_rows(1) == scores | gains | answer | words
