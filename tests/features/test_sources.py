import numpy as np
import pytest

from foldwise.explain.columns import mixed
from foldwise.features import DenseEncoder, LinearEncoder, TreeEncoder
from foldwise.features.crosses import CrossAxis, CrossedEncoder, Formula, Statistic
from foldwise.features.sources import Sources
from foldwise.table.dataset import Dataset
from foldwise.table.inputs import Coded, Inputs, Words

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
    plain, matrix = TreeEncoder.learn(rows, 0)
    width, random = matrix.shape[1], np.random.default_rng(0)
    statistic = Statistic(
        (CrossAxis(0, -2.0, 1.0, 4), CrossAxis(width - 2, 0.0, 1.0, 3)), np.arange(20), random.random((20, 2))
    )
    crosses = Formula("ratio", 1, 2), statistic
    return CrossedEncoder(plain.calendar, plain.levels, plain.vocabularies, plain.summaries, width, crosses)


@pytest.mark.parametrize("kind", [TreeEncoder, DenseEncoder, LinearEncoder, CrossedEncoder])
def test_shuffling_a_column_changes_just_the_encoded_columns_that_come_from_it(kind):
    rows, positions = dataset(), np.arange(ROWS)
    encoder = crossed(rows) if kind is CrossedEncoder else kind.learn(rows, 0)[0]

    def encoded(picks):
        matrix = encoder.encode(mixed(rows.inputs, positions, picks))
        return np.nan_to_num(matrix if isinstance(matrix, np.ndarray) else matrix.toarray(), nan=-99)

    changed = [(encoded({place: np.roll(positions, 1)}) != encoded({})).any(axis=0) for place in range(9)]
    shares = Sources.of(encoder, rows.inputs).shares.toarray()
    np.testing.assert_array_equal(shares > 0, np.transpose(changed))
    np.testing.assert_allclose(shares.sum(axis=1), 1)
