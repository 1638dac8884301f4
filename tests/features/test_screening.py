from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import chi2_contingency

from foldwise.features.fitting import EncoderFitter, fit_encoder
from foldwise.features.screening import MIN_KEPT, associations, screen
from foldwise.models.encoders import BayesEncoder, CrossedEncoder, DenseEncoder, TreeEncoder, WeightedEncoder
from tests.features.test_crosses import rows_of

ROWS, COLUMNS = 600, 400


@pytest.fixture(scope="module")
def noise():
    return np.random.default_rng(0).normal(size=(COLUMNS, ROWS))


@pytest.mark.parametrize("classes", [0, 2, 5])
def test_a_trend_a_bend_a_rare_flag_and_informative_blanks_are_kept(noise, classes):
    numbers = noise.copy()
    numbers[30] = noise[30] > -1.3
    signal = noise[10] + 1.5 * np.abs(noise[20]) + 3 * numbers[30] + 2 * (noise[41] > 0)
    numbers[40, noise[41] > 0], numbers[41] = np.nan, 1.0
    numbers[10] = 1e200 * np.exp(5 * noise[10])
    y = signal.argsort().argsort() * classes // ROWS if classes else signal
    kept = screen(rows_of(numbers, y), 0)
    assert {10, 20, 30, 40} <= set(kept) and len(kept) == MIN_KEPT and 41 not in kept


def test_a_signal_in_every_column_keeps_a_third(noise):
    shared = np.random.default_rng(1).normal(size=ROWS)
    assert len(screen(rows_of(noise + shared, shared), 0)) == COLUMNS // 3


def test_a_flags_statistic_is_pearsons(noise):
    flag, y = (noise[0] > 0.5).astype(float), np.digitize(noise[0] + 2 * noise[1], [-1, 1])
    statistics, freedom = associations(rows_of(flag[None], y), np.arange(ROWS))
    expected = chi2_contingency(np.histogram2d(flag, y, (2, 3))[0])
    assert (statistics[0], freedom) == (pytest.approx(expected.statistic, rel=1e-4), expected.dof)


def test_rows_with_next_to_no_weight_do_not_count(noise):
    is_heavy = np.arange(ROWS) % 4 == 0
    rows = rows_of(noise[:2], np.where(is_heavy, noise[0], noise[1]))
    for weight, leader in ((None, 1), (np.where(is_heavy, 1, 1e-6), 0)):
        assert associations(replace(rows, weight=weight), np.arange(ROWS))[0].argmax() == leader


@pytest.mark.parametrize("kind", [TreeEncoder, CrossedEncoder, DenseEncoder, WeightedEncoder, BayesEncoder])
def test_keeping_columns_equals_having_only_those(noise, kind):
    kept, y = np.array([3, 7, 50]), noise[3] * noise[7] + noise[50]
    wide, narrow = rows_of(noise, y), rows_of(noise[kept], y)
    (encoder, matrix), (_, expected) = EncoderFitter(wide, 0).fit_on(kind, kept), fit_encoder(kind, narrow, 0)
    for found in (matrix, encoder.transform(wide.inputs)):
        assert found.shape == expected.shape
        np.testing.assert_allclose(*(getattr(one, "numbers", one)[:, :3] for one in (found, expected)))
    assert {index for run in encoder.sources(wide.inputs).runs for index in run.inputs} == set(kept)
    with pytest.raises(ValueError, match="not there"):
        encoder.transform(narrow.inputs)


def test_weights_follow_the_columns_that_matter(noise):
    encoder, matrix = fit_encoder(WeightedEncoder, rows_of(noise[:20], np.abs(noise[4]) + noise[9] / 3), 0)
    assert list(np.argsort(-encoder.weights)[:2]) == [4, 9] and np.median(encoder.weights) < 0.3
    assert np.abs(matrix).max() <= 3
