import numpy as np
import pytest

from foldwise.features.embedding import LSA_COMPONENTS
from foldwise.features.fitting import fit_encoder
from foldwise.models.encoders import TreeEncoder
from foldwise.table.inputs import Inputs, Words
from tests.features.test_fitting import coded, labelled

ROWS, LENGTH = 6_000, 8


@pytest.mark.parametrize("rate", [0.5, 0.01])
def test_only_selected_terms_get_a_column(rate):
    random = np.random.default_rng(0)
    words = np.char.add("w", random.integers(1_000, size=(ROWS, LENGTH)).astype(str)).astype(object)
    y = (random.random(ROWS) < rate).astype(np.int64)
    if rate == 0.5:
        words[(y == 1) & (random.random(ROWS) < 0.3), 3] = "great"
    texts = Words(coded(words.ravel().tolist()), np.arange(ROWS + 1) * LENGTH)
    encoder, matrix = fit_encoder(TreeEncoder, labelled(Inputs.of(ROWS, texts=[texts]), y), 0)
    selected = matrix[:, 2 + LSA_COMPONENTS :]  # after the length, the ridge score and the LSA components
    expected = [(words == "great").any(axis=1)] if rate == 0.5 else np.empty((0, ROWS))
    np.testing.assert_array_equal(selected.T > 0, expected)
    np.testing.assert_array_equal(encoder.transform(Inputs.of(ROWS, texts=[texts]))[:, 2 + LSA_COMPONENTS :], selected)
