import numpy as np
import pytest

from foldwise.features.fitting import fit_encoder
from foldwise.models.encoders import CrossedEncoder, TreeEncoder
from foldwise.models.encoders.crossed import ArithmeticCross, CrossAxis, PackedCrosses, TargetEncodedCross
from foldwise.table.dataset import Dataset
from foldwise.table.inputs import Inputs

ROWS = 4_000


def rows_of(numbers, y, **layout):
    return Dataset(Inputs.of(len(y), numbers), y, None, np.arange(len(y)), **layout)


def of_kind(encoder, kind):
    return [cross for cross in encoder.crosses if isinstance(cross, kind)]


@pytest.fixture(scope="module")
def grid():
    """Each cell of the first two columns has an effect of its own."""
    random = np.random.default_rng(0)
    numbers = random.integers(0, 15, (3, ROWS))
    effects = random.normal(size=(15, 15))[numbers[0], numbers[1]]
    return numbers, effects, effects + random.normal(size=ROWS)


def test_the_ratio_behind_a_target_is_found():
    numbers = np.random.default_rng(0).uniform(1, 5, (4, ROWS))
    rows = rows_of(numbers, numbers[1] / numbers[3])
    encoder, matrix = fit_encoder(CrossedEncoder, rows, 0)
    assert (encoder.crosses[0].operation, set(encoder.crosses[0].columns)) == ("ratio", {1, 3})
    np.testing.assert_array_equal(matrix[:, :5], encoder.transform(rows.inputs)[:, :5])
    np.testing.assert_array_equal(matrix[:, :4], fit_encoder(TreeEncoder, rows, 0)[1])


def test_a_cells_target_encoding_is_found_and_holds_no_rows_own_label(grid):
    numbers, effects, y = grid
    encoder, matrix = fit_encoder(CrossedEncoder, rows_of(numbers, y), 0)
    assert set(of_kind(encoder, TargetEncodedCross)[0].columns) == {0, 1}
    column = encoder.width + len(of_kind(encoder, ArithmeticCross))
    trained, later = matrix[:, column], encoder.transform(rows_of(numbers, y).inputs)[:, column]
    assert np.corrcoef(trained, effects)[0, 1] > 0.7
    assert abs(np.corrcoef(trained, y - effects)[0, 1]) < 0.04 < np.corrcoef(later, y - effects)[0, 1]


def test_noise_and_splits_in_time_get_no_target_encodings(grid):
    numbers, effects, y = grid
    for rows in (rows_of(numbers, y - effects), rows_of(numbers, y, time=np.arange(float(ROWS)))):
        assert not of_kind(fit_encoder(CrossedEncoder, rows, 0)[0], TargetEncodedCross)


def test_odd_values_are_missing_or_neutral():
    columns = np.array([[1, 0, np.nan, np.inf, 1e308, -3], [0, 0, 1, 1, 1e-9, 2.0]])
    np.testing.assert_array_equal(
        PackedCrosses([ArithmeticCross("ratio", 0, 1)]).append_to(columns)[2:], [[np.nan] * 5 + [-1.5]]
    )
    statistic = TargetEncodedCross((CrossAxis(0, -0.5, 1.0, 3),), np.array([1, 2]), np.array([[7.0], [8.0]]))
    np.testing.assert_array_equal(PackedCrosses([statistic]).append_to(columns)[2:], [[7, 0, 0, 0, 0, 0]])
