"""Fitting each kind of encoder on one set of training rows, with every step that they share done once."""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import partial
from typing import cast

import numpy as np

from foldwise.features.crosses import add_crosses, split_gains
from foldwise.features.embedding import fit_embedding
from foldwise.features.preprocessing import fit_calendar, fit_scaler, fit_vocabulary, pool_levels
from foldwise.features.screening import screen
from foldwise.models.encoders import (
    BayesEncoder,
    CrossedEncoder,
    DenseEncoder,
    Encoder,
    LinearEncoder,
    Matrix,
    TreeEncoder,
    WeightedEncoder,
)
from foldwise.models.encoders.base import keep_numbers, preprocess, stack
from foldwise.models.encoders.embedding import LinearEmbedding
from foldwise.store.records import fields_of
from foldwise.table.dataset import Dataset

# One-hot columns for each category. Long tables get fewer, so that a fold's matrix stays near this many cells.
MAX_INDICATORS, MIN_INDICATORS, INDICATOR_CELLS = 64, 8, 30_000_000
# Gains are noisy, so a column's weight is only their fourth root, and an unused column keeps a tenth.
_GAIN_POWER, _MIN_GAIN = 0.25, 1e-4

type Kept = np.ndarray | None  # ascending indices of the numbers that an encoder reads, or None for all


class EncoderFitter:
    """Threads may share one. It keeps every matrix that it makes, so nobody may write to them."""

    def __init__(self, rows: Dataset, seed: int) -> None:
        self.rows, self.seed, inputs = rows, seed, rows.inputs
        self.levels = tuple(pool_levels(column, rows.min_count) for column in inputs.categories)
        vocabularies = tuple(fit_vocabulary(texts, rows.min_count) for texts in inputs.texts)
        self.steps = fit_calendar(inputs), self.levels, vocabularies  # `Encoder`'s fields
        self.columns = preprocess(inputs, *self.steps)
        self._results: dict[Hashable, object] = {}
        self._locks: dict[Hashable, threading.Lock] = defaultdict(threading.Lock)

    def fit[E: Encoder](self, kind: type[E], screened: bool = False) -> tuple[E, Matrix]:
        """The encoder, and the matrix to train on. That is cross-fitted, so `transform` would not give it."""
        return self.fit_on(kind, self._once("screen", lambda: screen(self.rows, self.seed)) if screened else None)

    def fit_on[E: Encoder](self, kind: type[E], kept: Kept) -> tuple[E, Matrix]:
        key = kind, None if kept is None else kept.tobytes()
        return cast(tuple[E, Matrix], self._once(key, lambda: FITTERS[kind](self, kept)))

    def embedding(self, of_text: bool) -> tuple[LinearEmbedding, list[np.ndarray]]:
        """Of the categories, and perhaps the texts, with its cross-fitted columns."""
        slots, terms = self.columns.slots, self.columns.terms if of_text else []
        return self._once(len(terms), lambda: fit_embedding(self.rows, self.levels, slots, terms, self.seed))

    def _once[T](self, key: Hashable, make: Callable[[], T]) -> T:
        with self._locks[key]:
            if key not in self._results:
                self._results[key] = make()
            return cast(T, self._results[key])


def fit_encoder[E: Encoder](kind: type[E], rows: Dataset, seed: int, screened: bool = False) -> tuple[E, Matrix]:
    """`EncoderFitter.fit`, where one encoder is all that is needed."""
    return EncoderFitter(rows, seed).fit(kind, screened)


def _fit_tree(fitter: EncoderFitter, kept: Kept) -> tuple[TreeEncoder, Matrix]:
    embedding, embedded = fitter.embedding(of_text=True)
    encoder = TreeEncoder(*fitter.steps, embedding, kept=kept)
    return encoder, encoder.assemble(keep_numbers(fitter.columns, kept), embedded)


def _fit_crossed(fitter: EncoderFitter, kept: Kept) -> tuple[CrossedEncoder, Matrix]:
    return add_crosses(*fitter.fit_on(TreeEncoder, kept), fitter.rows, fitter.seed)


def _fit_dense(fitter: EncoderFitter, kept: Kept, kind: type[DenseEncoder] = DenseEncoder) -> tuple[Encoder, Matrix]:
    columns = keep_numbers(fitter.columns, kept)
    embedding, embedded = fitter.embedding(kind.embeds_text)
    numbers = stack([*columns.amounts, *embedded])
    affordable = INDICATOR_CELLS // (len(fitter.rows) * max(1, len(columns.slots)))
    indicators = min(MAX_INDICATORS, max(MIN_INDICATORS, affordable))
    encoder = kind(*fitter.steps, embedding, fit_scaler(numbers, fitter.rows.min_count), indicators, kept=kept)
    return encoder, encoder.assemble(columns, numbers)


def _fit_weighted(fitter: EncoderFitter, kept: Kept) -> tuple[WeightedEncoder, Matrix]:
    """A column's weight follows the split gain of the input columns that it comes from."""
    rows, (dense, matrix) = fitter.rows, fitter.fit_on(DenseEncoder, kept)
    for_trees, tree_matrix = fitter.fit_on(TreeEncoder, kept)
    by_input = split_gains(for_trees, tree_matrix, rows, fitter.seed) @ for_trees.sources(rows.inputs).shares
    gains = dense.sources(rows.inputs).shares @ by_input
    weights = np.maximum(gains / (gains.max() or 1), _MIN_GAIN) ** _GAIN_POWER
    encoder = WeightedEncoder(**fields_of(dense), weights=weights)
    return encoder, encoder.weigh(matrix)


def _fit_bayes(fitter: EncoderFitter, kept: Kept) -> tuple[BayesEncoder, Matrix]:
    scaler = fit_scaler(np.vstack(keep_numbers(fitter.columns, kept).amounts), fitter.rows.min_count)
    encoder = BayesEncoder(*fitter.steps, scaler, kept=kept)
    return encoder, encoder.transform(fitter.rows.inputs, fitter.columns)


FITTERS: dict[type[Encoder], Callable[[EncoderFitter, Kept], tuple[Encoder, Matrix]]] = {
    TreeEncoder: _fit_tree,
    CrossedEncoder: _fit_crossed,
    DenseEncoder: _fit_dense,
    LinearEncoder: partial(_fit_dense, kind=LinearEncoder),
    WeightedEncoder: _fit_weighted,
    BayesEncoder: _fit_bayes,
}
