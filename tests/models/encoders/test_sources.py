import numpy as np
import pytest

from foldwise.explain.columns import mixed
from foldwise.features.fitting import FITTERS, fit_encoder
from foldwise.models.encoders import TreeEncoder
from foldwise.models.encoders.crossed import ArithmeticCross, CrossAxis, CrossedEncoder, TargetEncodedCross
from foldwise.table.dataset import Dataset
from foldwise.table.inputs import Coded, Inputs, Words
from tests.features.test_fitting import dense

ROWS = 200


def dataset():
    random = np.random.default_rng(0)
    numbers, dates = random.normal(size=(3, ROWS)), random.uniform(0, 1e8, (3, ROWS))
    numbers[1, ::7] = dates[0, ::8] = dates[1, ::11] = dates[2, ::9] = np.nan
    categories = [
        Coded(random.integers(-1, count, size=ROWS, dtype=np.int32), np.arange(count).astype(str).astype(object))
        for count in (3, 30)
    ]
    texts = [Words.split(" ".join(random.choice(list("abcdef"), size)) for size in random.integers(9, size=ROWS))]
    inputs = Inputs.of(ROWS, numbers, dates, [True, False, True], categories, texts)
    return Dataset(inputs, random.integers(3, size=ROWS), None, np.arange(ROWS))


def crossed(rows):
    plain, matrix = fit_encoder(TreeEncoder, rows, 0)
    width, random = matrix.shape[1], np.random.default_rng(0)
    statistic = TargetEncodedCross(
        (CrossAxis(0, -2.0, 1.0, 4), CrossAxis(width - 2, 0.0, 1.0, 3)), np.arange(20), random.random((20, 2))
    )
    crosses = ArithmeticCross("ratio", 1, 2), statistic
    return CrossedEncoder(plain.calendar, plain.levels, plain.vocabularies, plain.embedding, width, crosses)


@pytest.mark.parametrize("kind", FITTERS)
def test_shuffling_a_column_changes_just_the_encoded_columns_that_come_from_it(kind):
    rows, positions = dataset(), np.arange(ROWS)
    encoder = crossed(rows) if kind is CrossedEncoder else fit_encoder(kind, rows, 0)[0]

    def encoded(picks):
        return np.nan_to_num(dense(encoder.transform(mixed(rows.inputs, positions, picks))), nan=-99)

    changed = [(encoded({index: np.roll(positions, 1)}) != encoded({})).any(axis=0) for index in range(9)]
    shares = encoder.sources(rows.inputs).shares.toarray()
    np.testing.assert_array_equal(shares > 0, np.transpose(changed))
    np.testing.assert_allclose(shares.sum(axis=1), 1)
