import pytest

import foldwise as fw
from benchmarks import decisions

LINEAR = {"models": ["linear"]}


@pytest.mark.parametrize("heavy_tails", [False, True])
def test_intervals_cover_quiet_and_noisy_rows_alike(heavy_tails):
    overall, quiet, noisy = decisions.interval_coverage(4_000, 0, heavy_tails, **LINEAR)
    assert 0.88 <= overall <= 0.92
    assert 0.85 < noisy < 0.95 and 0.85 < quiet < 0.95


@pytest.mark.parametrize(("rates", "gap"), [([0.5, 0.5], 2), ([0.2] * 5, 2), ([0.5, 0.5], 4)])
def test_sets_cover(rates, gap):
    assert 0.88 <= decisions.set_coverage(4_000, 0, rates, gap, **LINEAR)[0] <= 0.92


@pytest.mark.parametrize(("trained", "rows"), [(0.002, 100_000), (0.5, 4_000)])
def test_sets_cover_a_rare_class_and_hold_it_for_flagged_rows(trained, rows):
    table = decisions.classes(rows, 0, [1 - trained, trained], 2.5)[:2]
    model = fw.fit(*table, costs={"fn": 200}, diagnostics=False, **decisions.QUICK, **LINEAR).with_prevalence(0.002)
    features, labels, _ = decisions.classes(20_000, 1, [0.5, 0.5], 2.5)
    sets = model.predict_set(features)
    assert 0.88 <= sets[labels == 0, 0].mean() <= 0.92
    assert 0.85 <= sets[labels == 1, 1].mean() <= 0.95  # the luck of 200 validated rows
    assert sets[model.predict(features) == 1, 1].all()


@pytest.mark.parametrize(
    ("rows", "rates", "costs"),
    [(40_000, [0.998, 0.002], [[0, 1], [200, 0]]), (4_000, [0.7, 0.2, 0.1], [[0, 1, 2], [5, 0, 1], [20, 5, 0]])],
)
def test_the_cost_rule_is_nearly_the_best_possible(rows, rates, costs):
    ours, likeliest = decisions.excess_cost(rows, 0, rates, costs, **LINEAR)
    assert ours < 0.05 < likeliest


def test_a_shifted_prevalence_is_calibrated():
    mean, error, unmoved = decisions.shifted_prevalence(8_000, 0, 0.02, **LINEAR)
    assert mean == pytest.approx(1, abs=0.08)
    assert error < 0.08 < 5 < unmoved
