from dataclasses import replace

import numpy as np
import pytest

from foldwise import InputError
from foldwise.decision.calibration_set import CalibrationSet
from foldwise.decision.conformal import fit_conformal
from foldwise.decision.fitting import decide_values
from foldwise.models.decision.conformal import class_scores
from foldwise.table.inputs import Inputs


def errors(values, weight=None, rows=None):
    rows = np.arange(len(values)) if rows is None else rows
    return CalibrationSet.of(values, np.zeros(len(values)), np.ones(len(values)) if weight is None else weight, rows)


@pytest.mark.parametrize("rows", [19, 100, 20_000])
def test_the_bound_is_the_conformal_rank(rows):
    scores = np.random.default_rng(0).permutation(rows) + 1.0
    conformal = fit_conformal(errors(scores), scores, None)
    for percent in (50, 80, 90, 95):
        assert conformal.bound(percent / 100) == -(-percent * (rows + 1) // 100)
    assert len(conformal.scores) <= 1_200


def test_repeats_vouch_for_no_more_than_their_rows():
    rows = np.tile(np.arange(19), 10)
    conformal = fit_conformal(errors(rows * 1.0, rows=rows), rows * 1.0, None)
    assert conformal.bound(0.95) == 18
    with pytest.raises(InputError, match=r"19 validated rows .* at most 0\.9"):
        conformal.bound(0.96)


def test_weights_count():
    scores = np.arange(1_000.0)
    assert fit_conformal(errors(scores, np.where(scores < 500, 9.0, 1.0)), scores, None).bound(0.9) == pytest.approx(
        500, abs=9
    )


def test_errors_that_grow_with_time_show_in_the_caveat():
    folds = np.arange(4_000) // 1_000
    scores = np.abs(np.random.default_rng(0).normal(size=4_000))
    steady, growing = (fit_conformal(errors(one), one, folds) for one in (scores, scores * 2.0**folds))
    assert steady.later_coverage == pytest.approx(0.9, abs=0.02)
    assert growing.later_coverage < 0.6
    assert f"{growing.later_coverage:.1%}" in growing.caveat
    assert fit_conformal(errors(scores), scores, None).caveat is None


def of_classes(y, classes, weight):
    return CalibrationSet.of(y, np.zeros((len(y), classes)), weight, np.arange(len(y)))


@pytest.mark.parametrize("rare_weight", [1, 1e-3, 3])
def test_each_class_has_its_own_rank_at_any_prevalence(rare_weight):
    y, scores = np.repeat([0, 1], [999, 19]), np.append(np.arange(1.0, 1_000), np.arange(2_001, 2_020))
    conformal = fit_conformal(of_classes(y, 2, np.where(y, rare_weight, 1.0)), scores, None)
    assert conformal.class_bounds(0.9).tolist() == [900, 2_018]


def test_a_class_of_too_few_rows_shares_a_bound_and_never_shrinks_as_the_coverage_grows():
    y, scores = np.repeat([0, 1, 2], [993, 3, 3]), np.append(np.arange(4.0, 997), [1, 2, 3, 997, 998, 999])
    conformal = fit_conformal(of_classes(y, 4, np.ones(999)), scores, None)
    assert conformal.class_bounds(0.9)[1:].tolist() == [900, 999, 900]
    assert (np.diff([conformal.class_bounds(share / 100) for share in range(1, 100)], axis=0) >= 0).all()


def test_later_coverage_is_that_of_each_classs_own_bound():
    rng, folds = np.random.default_rng(0), np.arange(4_000) // 2_000
    y = (rng.random(4_000) < np.where(folds, 0.5, 0.1)).astype(int)
    conformal = fit_conformal(of_classes(y, 2, np.ones(4_000)), y + rng.random(4_000), folds)
    assert conformal.later_coverage == pytest.approx(0.9, abs=0.03)


def test_the_likeliest_class_enters_a_set_first():
    scores = class_scores(np.array([[0.34, 0.33, 0.33], [0.51, 0.49, 0.0]]))
    assert scores[:, 0].max() < scores[:, 1:].min()


def test_even_noise_and_exact_predictions_get_one_width():
    rng, rows = np.random.default_rng(0), np.arange(2_000)
    inputs = Inputs.of(2_000, rng.normal(size=(5, 2_000)))
    for values in (rng.normal(size=2_000), np.zeros(2_000)):
        assert decide_values(errors(values), inputs, rows, None, 0, 1).conformal.spread is None


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_the_spread_follows_the_prediction_at_any_scale_and_thread_count(scale):
    rng, rows = np.random.default_rng(0), np.arange(2_000)
    inputs, predictions = Inputs.of(2_000, rng.normal(size=(2, 2_000))), scale * rng.uniform(1, 10, 2_000)
    found = replace(errors(predictions * rng.normal(1, 0.1, 2_000)), prediction=predictions)
    one, two = (decide_values(found, inputs, rows, None, 0, threads).conformal for threads in (1, 2))
    bounds = one.interval(inputs, predictions, 1, 0.9)
    assert np.median(np.diff(bounds).ravel() / predictions) == pytest.approx(2 * 0.1645, rel=0.1)
    assert np.corrcoef(np.diff(bounds).ravel(), predictions)[0, 1] > 0.9
    assert (bounds == two.interval(inputs, predictions, 2, 0.9)).all()
