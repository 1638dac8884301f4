import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from foldwise import InputError
from foldwise.decision.calibration_set import CalibrationSet
from foldwise.decision.fitting import decide_classes
from foldwise.decision.stated import base_rates, cost_rule
from foldwise.decision.thresholds import required_rule, tuned_decisions
from foldwise.models.decision.calibrator import Calibrator
from foldwise.models.decision.record import Decision, Prevalence
from foldwise.models.decision.rule import DecisionRule
from foldwise.objectives.metrics import METRICS, Outcome
from foldwise.table.target import Target, class_code

BINARY = Target("y", "binary", np.array([False, True]), 1)
THREE = Target("y", "multiclass", np.array(["a", "b", "c"]))
PLAIN = Calibrator("none", np.ones(2))


def pair(proba):
    return np.column_stack([1 - np.asarray(proba), proba])


def draw(rows, seed, centre=-3.0):
    rng = np.random.default_rng(seed)
    proba = expit(rng.normal(centre, 2.5, rows))
    return CalibrationSet.of((rng.random(rows) < proba).astype(np.int64), pair(proba), np.ones(rows), np.arange(rows))


def test_a_posterior_follows_its_prior():
    decision = Decision(PLAIN, Prevalence(np.array([0.5, 0.5]), base_rates(0.0001, BINARY)))
    assert decision.adjust(pair([0.99]))[0, 1] == pytest.approx(0.009804, abs=1e-6)


@pytest.mark.parametrize(
    ("odds_ratio", "before", "after", "indices"),
    [(3.5, 0.01, 0.0341, 4), (3.5, 0.4, 0.7, 9), (3.3201, expit(0.8), 0.8808, 4), (0.6065, 0.6225, 0.5, 4)],
)
def test_a_prevalence_multiplies_the_odds(odds_ratio, before, after, indices):
    decision = Decision(PLAIN, Prevalence(np.array([0.5, 0.5]), base_rates(odds_ratio / (1 + odds_ratio), BINARY)))
    assert decision.adjust(pair([before]))[0, 1] == pytest.approx(after, abs=10.0**-indices)


def test_a_threshold_of_six_tenths():
    rule = cost_rule({"fp": 6, "fn": 4}, BINARY)
    assert rule.threshold == 0.6
    assert rule.decide(pair(expit([0.5, 0.0]))).tolist() == [1, 0]


def test_at_four_percent_always_saying_no_is_right_96_times_in_100_and_finds_nothing():
    even = CalibrationSet.of(np.arange(100) % 2, pair([0.5] * 100), np.ones(100), np.arange(100))
    rates = Prevalence(np.array([0.5, 0.5]), base_rates(0.04, BINARY))
    expected = decide_classes(PLAIN, rates, DecisionRule(positive=1), BINARY, even, None).summary()["expected"]
    assert np.array(expected["confusion"]) == pytest.approx(np.array([[0.96, 0], [0.04, 0]]))
    assert (expected["recall"], expected["precision"]) == (0, None)
    assert [expected["cost"], *expected["constant_costs"]] == pytest.approx([0.04, 0.04, 0.96])


@given(st.sampled_from([None, 0, 1]), st.integers(0, 999))
def test_the_cost_rule_takes_the_cheapest_answer(positive, seed):
    target = THREE if positive is None else Target("y", "binary", np.arange(2), positive)
    rng, classes = np.random.default_rng(seed), len(target.classes)
    costs = rng.uniform(0, 9, (classes, classes)) * (1 - np.eye(classes)) - np.diag(rng.random(classes))
    proba = rng.dirichlet(np.ones(classes), 50)
    naive = [min(range(classes), key=lambda answer: sum(row * costs[:, answer])) for row in proba]
    assert cost_rule(costs, target).decide(proba).tolist() == naive


def test_every_way_to_state_costs_or_rates_means_the_same():
    labelled = pd.DataFrame([[0, 7], [1, 0]], index=[True, False], columns=[True, False])
    for costs in ({"fn": 7}, [[0, 1], [7, 0]], {True: {False: 7}}, {"true": {"0": 7}}, labelled):
        assert cost_rule(costs, BINARY).costs.tolist() == [[0, 1], [7, 0]]
    assert cost_rule({"fn": 7}, Target("y", "binary", np.arange(2), 0)).costs.tolist() == [[0, 7], [1, 0]]
    for rates in (0.25, [0.75, 0.25], {False: 0.75}, {"True": 0.25}, pd.Series({True: 0.25, False: 0.75})):
        assert base_rates(rates, BINARY).tolist() == [0.75, 0.25]


@pytest.mark.parametrize(
    ("read", "target", "stated", "fault"),
    [
        (cost_rule, THREE, {"fp": 1}, "need two classes"),
        (cost_rule, THREE, [[0, 1], [1, 0]], "3 by 3"),
        (cost_rule, THREE, {"a": {"z": 1}}, "no class 'z'"),
        (cost_rule, THREE, np.eye(3), "less than the right answer"),
        (cost_rule, BINARY, [[0, 1], [1]], "2 by 2"),
        (cost_rule, BINARY, {"fp": 0, "fn": 0}, "No mistake costs"),
        (cost_rule, BINARY, {"fp": -1}, "less than the right answer"),
        (cost_rule, BINARY, {"fp": np.nan}, "finite"),
        (cost_rule, BINARY, {"fp": "much"}, "Give a number"),
        (cost_rule, BINARY, {"tp": 1}, "The costs are"),
        (base_rates, BINARY, 2, "between 0 and 1"),
        (base_rates, BINARY, 0, "between 0 and 1"),
        (base_rates, BINARY, np.nan, "between 0 and 1"),
        (base_rates, THREE, 0.1, "for each class"),
        (base_rates, THREE, {"a": 0.5, "b": 0.5}, "2 of 3"),
        (base_rates, THREE, [0.5, 0.5, 0.5], "add up to 1.5"),
    ],
)
def test_nonsense_is_refused(read, target, stated, fault):
    with pytest.raises(InputError, match=fault):
        read(stated, target)


@given(st.sampled_from(["f1", "balanced_accuracy", "mcc"]), st.integers(0, 1), st.integers(0, 999))
def test_no_threshold_beats_the_tuned_one(metric, positive, seed):
    rows, target = draw(40, seed, centre=-1), Target("y", "binary", np.arange(2), positive)
    parts = target, rows.y, rows.prediction.round(1), np.random.default_rng(seed).uniform(0.1, 3, 40)
    naive = [np.where(parts[2][:, positive] > cut, positive, 1 - positive) for cut in np.arange(0.05, 1, 0.1)]
    tuned, *others = (
        METRICS[metric].score(Outcome(*parts, codes))
        for codes in (tuned_decisions(Outcome(*parts), METRICS[metric]), *naive)
    )
    assert tuned >= max(others) - 1e-12


def test_balanced_accuracy_favours_rare_classes_among_many():
    rng = np.random.default_rng(0)
    proba = rng.dirichlet([8, 1, 0.5], 3_000)
    parts = THREE, (rng.random((3_000, 1)) > proba.cumsum(axis=1)).sum(axis=1), proba, None
    score = METRICS["balanced_accuracy"].score
    assert (
        score(Outcome(*parts, tuned_decisions(Outcome(*parts), METRICS["balanced_accuracy"])))
        > score(Outcome(*parts)) + 0.1
    )
    assert tuned_decisions(Outcome(*parts), METRICS["log_loss"]) is None


@pytest.mark.parametrize("metric", ["precision", "recall"])
def test_a_requirement_mostly_holds_on_new_rows_and_is_not_far_exceeded(metric):
    later, scores = draw(100_000, 99), []
    for seed in range(20):
        rule = required_rule(DecisionRule(f"min_{metric}", 1, required=0.7), BINARY, draw(3_000, seed))
        scores.append(
            METRICS[metric].score(Outcome(BINARY, later.y, later.prediction, None, rule.decide(later.prediction)))
        )
    assert np.mean(np.array(scores) >= 0.7) >= 0.7
    assert np.mean(scores) < 0.75


def test_full_recall_or_precision_takes_the_last_row_that_allows_it():
    y = np.array([0, 0, 1, 0, 1, 1, 1, 1, 1, 1])
    rows = CalibrationSet.of(y, pair(np.arange(10) / 10), np.ones(10), np.arange(10))
    assert required_rule(DecisionRule("min_recall", 1, required=1), BINARY, rows).threshold == pytest.approx(0.15)
    assert required_rule(DecisionRule("min_precision", 1, required=1), BINARY, rows).threshold == pytest.approx(0.35)


def test_a_precision_out_of_reach_is_refused_though_the_top_row_is_a_hit():
    rows = CalibrationSet.of(np.arange(100) % 2, pair(np.arange(100) / 100), np.ones(100), np.arange(100))
    with pytest.raises(InputError, match=r"the best is 0\.555"):
        required_rule(DecisionRule("min_precision", 1, required=0.9), BINARY, rows)


@pytest.mark.parametrize(
    ("classes", "spellings"),
    [([False, True], [True, "TRUE", "1", 1]), (["No", "Yes"], ["Yes", "yes", " Yes "]), ([1.0, 2.0], [2, "2", "2.0"])],
)
def test_every_option_takes_the_same_spellings_of_a_label(classes, spellings):
    target = Target("y", "binary", np.array(classes), 1)
    for label in spellings:
        assert class_code(label, target.classes) == 1
        assert base_rates({label: 0.25}, target).tolist() == [0.75, 0.25]
