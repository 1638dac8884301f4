import numpy as np
import polars as pl
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn import linear_model, naive_bayes

import foldwise as fw
from foldwise.families import FAMILIES
from foldwise.families.base import Sample
from foldwise.models.encoders.bayes import MixedMatrix

RANDOM = np.random.default_rng(0)
NUMBERS, CODES = RANDOM.normal(size=(300, 3)), RANDOM.integers(0, 3, (300, 2), np.int32)
TERMS = sp.csr_array(RANDOM.poisson(0.3, (300, 9)) / 2)
VALUES = 50 * (NUMBERS[:, 0] + CODES[:, 0] + RANDOM.normal(size=300))
LABELS = np.digitize(VALUES, [20, 90])


def fits(family, features, y, classes, *candidates):
    return FAMILIES[family].fit(Sample(features, np.zeros(0, bool), y, None, classes), candidates, 0, 1)


def test_linear_candidates_are_the_models_that_their_settings_name():
    candidates = {"penalty": 5}, {"penalty": 30, "l1_ratio": 1}, {"penalty": 0, "l1_ratio": 1}
    peers = (
        linear_model.Ridge(5),
        linear_model.Lasso(30 / 300 * VALUES.std(), tol=1e-10),
        linear_model.LinearRegression(),
    )
    for fit, peer in zip(fits("linear", NUMBERS, VALUES, 0, *candidates), peers, strict=True):
        assert_allclose(fit.predictor.predict(NUMBERS), peer.fit(NUMBERS, VALUES).predict(NUMBERS), atol=1e-5)
    (fit,) = fits("linear", NUMBERS, LABELS, 3, {"penalty": 5})
    peer = linear_model.LogisticRegression(alpha=5, tol=1e-9).fit(NUMBERS, LABELS)
    assert_allclose(fit.predictor.predict(NUMBERS), peer.predict_proba(NUMBERS), atol=1e-4)


def test_separable_classes_show_in_the_settings():
    found = fits("linear", NUMBERS, (NUMBERS[:, 0] > 0) * 1, 2, {"penalty": 0}, {"penalty": 1})
    assert [fit.settings for fit in found] == [{"penalty": 0, "separable": True}, {"penalty": 1}]


def test_bayes_multiplies_the_three_kinds_of_evidence():
    parts = MixedMatrix(NUMBERS, CODES, np.array([3, 3]), TERMS)
    peers = naive_bayes.GaussianNB(), naive_bayes.CategoricalNB(alpha=1e-6), naive_bayes.MultinomialNB(alpha=1e-6)
    joint = sum(
        peer.fit(X, LABELS).predict_joint_log_proba(X) for peer, X in zip(peers, (NUMBERS, CODES, TERMS), strict=True)
    )
    (fit,) = fits("bayes", parts, LABELS, 3, {"alpha": 1e-6})
    assert_allclose(fit.predictor.predict(parts), softmax(joint - 2 * peers[1].class_log_prior_, axis=1), atol=1e-4)


def test_missing_numbers_unknown_levels_and_constants_leave_the_priors():
    numbers, levels = NUMBERS * [1, 1, 0], np.array([3, 3])
    (fit,) = fits("bayes", MixedMatrix(numbers, CODES, levels, None), LABELS, 3, {})
    blank = MixedMatrix(np.array([[np.nan, np.nan, 0]]), np.full((1, 2), -1, np.int32), levels, None)
    assert_allclose(fit.predictor.predict(blank)[0], np.bincount(LABELS) / 300, atol=1e-5)
    with pytest.raises(ValueError, match="do not fit"):
        fit.predictor.predict(MixedMatrix(numbers, CODES[:, :1], levels[:1], None))


@pytest.mark.parametrize(("family", "target"), [("linear", VALUES), ("linear", LABELS > 0), ("bayes", LABELS > 0)])
def test_held_out_rows_cannot_alter_a_fit(family, target):
    """One held-out row turns to garbage, and the others of its fold are predicted exactly as before."""

    def out_of_fold(garbage):
        numbers, levels = NUMBERS.copy(), np.array(list("abc"))[CODES[:, 0]]
        if garbage:
            numbers[0], levels[0] = [9, np.nan, -9], "z"
        table = pl.DataFrame({"u": numbers[:, 0], "v": numbers[:, 1], "w": numbers[:, 2], "level": levels, "y": target})
        settings = {"linear": {"penalty": [1e-3]}, "bayes": {"alpha": [1]}}[family]
        return fw.fit(table, "y", models={family: settings}, split="random", test_size=0).oof.sort("row")

    clean, dirty = out_of_fold(False), out_of_fold(True)
    same_fold = (clean["fold"] == clean["fold"][0]) & (clean["row"] > 0)
    assert_array_equal(clean.filter(same_fold).to_numpy(), dirty.filter(same_fold).to_numpy())
    assert not clean.filter(~same_fold).equals(dirty.filter(~same_fold))
