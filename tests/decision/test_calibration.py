from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression

from foldwise.decision.calibration import calibrate, methods_for
from foldwise.decision.calibration_set import CalibrationSet
from foldwise.models.decision.record import Decision


def draw(rows, classes, seed=0, sharpness=2.0, offsets=0.0):
    """Labels and their true probabilities."""
    rng = np.random.default_rng(seed)
    scores = sharpness * rng.normal(size=(rows, classes)) + offsets
    return (scores + rng.gumbel(size=scores.shape)).argmax(axis=1), softmax(scores, axis=1)


def distorted(proba, power=1.0, factors=1.0):
    return softmax(power * np.log(proba) + np.log(factors), axis=1)


def cal_set(y, prediction, weight=None, **layout):
    return CalibrationSet.of(y, prediction, np.ones(len(y)) if weight is None else weight, np.arange(len(y)), **layout)


def divergence(proba, said):
    return (proba * np.log(proba / said)).sum(axis=1).mean()


@pytest.mark.parametrize("classes", [2, 20])
def test_right_probabilities_are_mostly_left_alone(classes):
    methods = [calibrate(cal_set(*draw(200, classes, seed)), None, seed).method for seed in range(40)]
    assert methods.count("none") >= 33
    assert methods.count("sigmoid") <= 1


@pytest.mark.parametrize(
    ("rows", "classes", "power"), [(2_000, 2, 3), (2_000, 2, 0.5), (400, 20, 0.6), (9_000, 26, 0.8)]
)
def test_a_temperature_is_found(rows, classes, power):
    y, proba = draw(rows, classes, sharpness=3)
    found = calibrate(cal_set(y, distorted(proba, power)), None, 0)
    assert found.method == "temperature"
    assert found.power * power == pytest.approx(1, abs=0.12)


@pytest.mark.parametrize("seed", range(5))
def test_an_underconfident_vote_on_nearly_separable_rows_is_sharpened_but_not_to_certainty(seed):
    y, proba = draw(300, 3, seed, sharpness=30)
    found = calibrate(cal_set(y, distorted(proba, 0.15)), None, 0)
    _, later = draw(20_000, 3, 99, sharpness=30)
    before = distorted(later, 0.15)
    assert divergence(later, Decision(found).adjust(before)) < 0.4 * divergence(later, before)


@pytest.mark.parametrize(("rows", "offsets"), [(80_000, [8.5, 0]), (5_000, [4, 2, 0])])
def test_class_weights_are_undone(rows, offsets):
    y, proba = draw(rows, len(offsets), sharpness=1.5, offsets=np.array(offsets))
    weighted = distorted(proba, factors=1 / proba.mean(axis=0))
    said = Decision(calibrate(cal_set(y, weighted), None, 0)).adjust(weighted)
    assert said.mean(axis=0) == pytest.approx(np.bincount(y) / rows, rel=0.05)
    assert divergence(proba, said) < 0.01 * divergence(proba, weighted)


def test_a_bend_that_no_sigmoid_follows_gets_isotonic_which_keeps_the_order():
    y, proba = draw(6_000, 2)
    bent = 0.5 + 4 * (proba - 0.5) ** 3
    found = calibrate(cal_set(y, bent), None, 0)
    said = Decision(found).adjust(bent)[:, 1]
    assert found.method == "isotonic"
    assert np.abs(said - IsotonicRegression().fit_transform(bent[:, 1], y)).mean() < 0.02
    assert (np.diff(said[np.argsort(bent[:, 1])]) >= 0).all()


def test_the_sigmoid_is_a_weighted_logistic_regression_on_the_log_odds():
    y, proba = draw(5_000, 2)
    prediction, weight = distorted(proba, 1.7, [1, 3]), np.random.default_rng(0).uniform(0.5, 2, 5_000) + 2 * y
    log_odds = np.diff(np.log(prediction))
    peer = LogisticRegression(alpha=0.0).fit(log_odds, y, weight).predict_proba(log_odds)
    ours = Decision(calibrate(cal_set(y, prediction, weight), "sigmoid", 0)).adjust(prediction)
    assert ours == pytest.approx(peer, abs=0.003)


def test_repeats_of_a_row_or_copies_in_a_group_are_no_more_evidence():
    y, proba = draw(150, 2, seed=3)
    prediction, rows = distorted(proba, 0.9), np.tile(np.arange(150), 30)
    copies = cal_set(y[rows], prediction[rows])
    repeats = CalibrationSet.of(y[rows], prediction[rows], np.ones(len(rows)), rows)
    assert calibrate(copies, None, 0).method != "none"
    assert calibrate(repeats, None, 0).method == calibrate(replace(copies, groups=rows), None, 0).method == "none"
    assert repeats.weight.sum() == pytest.approx(150)
    assert not any(set(rows[fold.training]) & set(rows[fold.held_out]) for fold in repeats.folds(5, 0))


def test_a_fault_that_has_passed_is_not_corrected_in_time():
    y, proba = draw(4_000, 2)
    prediction = np.vstack([distorted(proba[:1_600], factors=[1, 6]), proba[1_600:]])
    assert calibrate(cal_set(y, prediction), None, 0).method == "sigmoid"
    assert calibrate(cal_set(y, prediction, time=np.arange(4_000.0)), None, 0).method == "none"


@given(st.integers(1, 90), st.integers(2, 4), st.sampled_from([0, 1, 1_000]), st.integers(0, 99), st.booleans())
def test_any_method_gives_probabilities_short_of_certainty(rows, classes, sharpness, seed, always_wrong):
    y, prediction = draw(rows, classes, seed, sharpness)
    found = cal_set((y + always_wrong) % classes, prediction, 10.0 ** np.linspace(-seed, 0, rows))
    for method in [None, *methods_for(classes)]:
        said = Decision(calibrate(found, method, seed)).adjust(np.vstack([prediction, np.eye(classes)]))
        assert ((said > 0) & (said < 1)).all()
        assert said.sum(axis=1) == pytest.approx(1, abs=1e-14)


@pytest.mark.parametrize(("shifts", "is_corrected"), [([0.5, -1, -1, -1, -1], False), ([-1] * 5, True)])
def test_in_time_only_a_lasting_fault_is_corrected(shifts, is_corrected):
    random = np.random.default_rng(0)
    odds = np.exp(random.normal(size=10_000))
    true_odds = odds * np.exp(np.repeat(shifts, 2_000))
    y = (random.random(10_000) < true_odds / (1 + true_odds)).astype(np.int64)
    prediction = np.column_stack([1 / (1 + odds), odds / (1 + odds)])
    assert (calibrate(cal_set(y, prediction, time=np.arange(10_000.0)), None, 0).method == "sigmoid") == is_corrected
