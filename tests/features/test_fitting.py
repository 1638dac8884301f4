from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

from foldwise.features.fitting import FITTERS, EncoderFitter, fit_encoder
from foldwise.features.preprocessing import fit_vocabulary
from foldwise.models.encoders import (
    BayesEncoder,
    DenseEncoder,
    Encoder,
    TreeEncoder,
)
from foldwise.models.encoders.bayes import MixedMatrix
from foldwise.store.archive import load_record, save_record
from foldwise.store.records import RECORD_NAMES
from foldwise.table.dataset import Dataset
from foldwise.table.inputs import Coded, Inputs, Words

ROWS = 400
ENCODERS = list(FITTERS)


def coded(cells):
    values = sorted({cell for cell in cells if cell is not None})
    return Coded(np.array([-1 if c is None else values.index(c) for c in cells], np.int32), np.array(values, object))


def labelled(inputs, y, **layout):
    return Dataset(inputs, y, None, np.arange(len(y)), **layout)


def mixed(seed=0):
    random = np.random.default_rng(seed)
    y, numbers = random.integers(0, 3, ROWS), random.normal(size=(3, ROWS)) * [[1], [1e300], [1e-300]]
    numbers[0, :3] = np.nan, np.inf, -np.inf
    dates = random.uniform(0, 1e9, (2, ROWS))
    dates[0, 5] = np.nan
    categories = [
        coded(random.choice(["a", "b", None], ROWS)),
        coded(random.integers(0, 60, ROWS).astype(str).tolist()),
    ]
    texts = [None, *(" ".join([*random.choice(list("abcdefgh"), 5), f"word{label}"]) for label in y[1:])]
    return labelled(Inputs.of(ROWS, numbers, dates, [True, False], categories, [Words.split(texts)]), y)


def dense(matrix):
    if isinstance(matrix, MixedMatrix):
        return np.hstack([matrix.numbers, matrix.codes, *([] if matrix.terms is None else [dense(matrix.terms)])])
    return matrix.toarray() if sparse.issparse(matrix) else matrix


@pytest.mark.parametrize("kind", ENCODERS)
def test_a_row_encodes_alike_alone_in_a_batch_and_after_saving(kind, tmp_path):
    encoder, training = fit_encoder(kind, mixed(), seed=0)
    save_record(encoder, tmp_path / "encoder")
    loaded, new = load_record(tmp_path / "encoder", kind), mixed(1).inputs
    batch = dense(encoder.transform(new))
    assert batch.shape == training.shape
    assert not issubclass(kind, DenseEncoder) or np.isfinite(batch).all()
    for row in range(8):
        np.testing.assert_array_equal(dense(loaded.transform(new.take(np.array([row]))))[0], batch[row])


@pytest.mark.parametrize("kind", ENCODERS)
def test_other_rows_of_the_table_leave_no_trace(kind):
    alone, among_others = mixed(), mixed(1).followed_by(mixed()).take(np.arange(ROWS, 2 * ROWS))
    np.testing.assert_array_equal(dense(fit_encoder(kind, alone, 0)[1]), dense(fit_encoder(kind, among_others, 0)[1]))


@pytest.mark.parametrize("kind", ENCODERS)
def test_rows_with_nothing_in_them_encode(kind):
    blank = np.full((1, 4), np.nan)
    inputs = Inputs.of(4, blank, blank, [False], [coded([None] * 4)], [Words.split([None] * 4)])
    encoder, matrix = fit_encoder(kind, labelled(inputs, np.arange(4.0)), 0)
    np.testing.assert_array_equal(dense(encoder.transform(inputs)), dense(matrix))


def test_every_encoder_can_be_fitted():
    assert {kind for kind in RECORD_NAMES if issubclass(kind, Encoder)} == set(FITTERS)


def test_sharing_a_fitter_changes_no_matrix():
    shared = EncoderFitter(mixed(), 0)
    matrices = [shared.fit(kind)[1] for kind in ENCODERS]
    for kind, matrix in zip(ENCODERS, matrices, strict=True):
        assert shared.fit(kind)[1] is matrix
        np.testing.assert_array_equal(dense(matrix), dense(fit_encoder(kind, mixed(), 0)[1]))


@pytest.mark.parametrize("layout", ["groups", "time"])
def test_a_label_never_reaches_its_own_group_or_earlier_rows(layout):
    rows = replace(mixed(), y=np.linspace(-1, 1, ROWS), **{layout: np.arange(ROWS) // 10})
    changed = rows.y.copy()
    changed[200:210] = -0.9
    before, after = (fit_encoder(TreeEncoder, replace(rows, y=y), 0)[1] for y in (rows.y, changed))
    protected = slice(200 if layout == "groups" else 0, 210)
    np.testing.assert_array_equal(before[protected], after[protected])
    assert not np.array_equal(before, after, equal_nan=True)


def test_target_encodings_find_a_real_effect_and_invent_none():
    random = np.random.default_rng(0)
    codes = random.integers(0, 300, 3000)
    inputs = Inputs.of(3000, categories=[coded(codes.astype(str).tolist())])
    for y, expected in [(random.integers(0, 2, 3000), 0), (codes % 2, 0.95)]:
        statistic = fit_encoder(TreeEncoder, labelled(inputs, y), 0)[1][:, 0]
        assert np.corrcoef(statistic, y)[0, 1] == pytest.approx(expected, abs=0.06)


def test_scores_indicators_and_codes():
    inputs = Inputs.of(4, [[1, 3, np.nan, np.inf]], categories=[coded(["b", "b", "a", None])])
    rows, new = labelled(inputs, np.arange(4.0), min_count=1), Inputs.of(1, [[6]], categories=[coded(["c"])])
    encoder, matrix = fit_encoder(DenseEncoder, rows, 0)
    assert matrix.tolist() == [[-1, 0, 1, 0, 0], [1, 0, 1, 0, 0], [0, 1, 0, 1, 0], [1, 0, 0, 0, 1]]
    assert encoder.transform(new).tolist() == [[4, 0, 0, 0, 0]]
    encoder, matrix = fit_encoder(TreeEncoder, rows, 0)
    np.testing.assert_array_equal(matrix[:, encoder.categorical(2)].ravel(), [0, 0, 1, np.nan])
    encoder, parts = fit_encoder(BayesEncoder, rows, 0)
    assert (parts.codes.ravel().tolist(), parts.levels.tolist()) == ([0, 0, 1, 2], [3])
    assert encoder.transform(new).codes.tolist() == [[-1]]


def test_dates_become_recurring_parts_and_gaps():
    moments = np.array([["2024-02-29T13:59", "1969-12-31T23:00"], ["2024-03-01T13:59", "1970-01-03T23:00"]], "M8[s]")
    matrix = fit_encoder(TreeEncoder, labelled(Inputs.of(2, [], moments.astype(float), [False] * 2), np.zeros(2)), 0)[1]
    assert matrix.tolist() == [[1, 13, 3, 1, 13, 4, 2], [3, 23, 2, 11, 23, 5, 0]]


def test_terms_are_scikit_learns_tf_idf():
    texts = ["Good, very good tea", "not good", "Tea: not good!", "very BAD, not good", "", "bad café", "CAFÉ"]
    vocabulary = fit_vocabulary(Words.split(texts), min_count=1)
    terms = [*vocabulary.words.values, "not good"]
    peer = TfidfVectorizer(vocabulary=terms, ngram_range=(1, 2), sublinear_tf=True).fit_transform(texts)
    np.testing.assert_allclose(vocabulary.transform(Words.split(texts)).toarray(), peer.toarray())


@pytest.mark.parametrize(("levels", "effect", "statistics"), [(60, 3, 0), (300, 0, 0), (300, 3, 1)])
def test_in_time_a_target_encoding_is_kept_only_where_it_is_more_than_a_clock(levels, effect, statistics):
    random = np.random.default_rng(0)
    codes, time = random.integers(0, levels, 6000), np.arange(6000.0)
    y = 3 * (time < 600) + effect * (codes % 2) + random.normal(size=6000)
    inputs = Inputs.of(6000, categories=[coded(codes.astype(str).tolist())])
    encoder, matrix = fit_encoder(TreeEncoder, labelled(inputs, y, time=time), 0)
    assert matrix.shape == encoder.transform(inputs).shape == (6000, 1 + statistics)
