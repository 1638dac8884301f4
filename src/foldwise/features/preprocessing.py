"""Fitting the steps that read no labels: date parts, levels, TF-IDF and standard scaling.

What is fitted is saved, so none of it describes fewer than `min_count` rows.
"""

import math
from itertools import compress

import numpy as np

from foldwise.models.encoders.calendar import Calendar, date_parts
from foldwise.models.encoders.levels import POOL, Levels
from foldwise.models.encoders.scaling import Scaler
from foldwise.models.encoders.text import Vocabulary, count_terms, occurrences
from foldwise.table.disclosure import mean_of_sorted
from foldwise.table.inputs import Coded, Inputs, Words

MAX_WORDS = MAX_PAIRS = 20_000
MIN_USES_OF_WORD, MIN_USES_OF_PAIR = 2, 3
MAX_VOCABULARY_TEXTS = 50_000
_CELLS_AT_ONCE = 1 << 18


def fit_calendar(inputs: Inputs) -> Calendar:
    parts = date_parts(inputs.dates)
    return Calendar(np.fmax.reduce(parts, axis=2) > np.fmin.reduce(parts, axis=2), inputs.absolute)


def fit_levels(column: Coded, min_count: int = 1, max_levels: int | None = None) -> Levels:
    """The commonest values."""
    counts = np.bincount(column.codes + 1, minlength=len(column.values) + 1)
    kept = np.flatnonzero(counts[1:] >= min_count)
    kept = kept[np.argsort(column.values[kept], kind="stable")]
    kept = kept[np.argsort(-counts[1:][kept], kind="stable")[:max_levels]]
    return Levels(tuple(column.values[kept]), np.append(counts[1:][kept], counts[0]).astype(np.int64))


def pool_levels(column: Coded, min_count: int) -> Levels:
    """A category's levels, with the rare ones as one. Too few of those, or of missing cells, count as unseen."""
    counts = np.bincount(column.codes + 1, minlength=len(column.values) + 1)[1:]
    is_rare = (counts > 0) & (counts < min_count)
    if is_rare.any():
        pooled = np.where(is_rare | (column.values == POOL), len(counts), np.arange(len(counts)))
        column = Coded(np.append(pooled, -1)[column.codes], np.append(column.values, np.array([POOL], object)))
    levels = fit_levels(column, min_count)
    stored = np.where(levels.counts < min_count, 0, levels.counts)
    return Levels(levels.values, stored, int(is_rare.sum()))


def fit_vocabulary(texts: Words, min_count: int) -> Vocabulary:
    rows = len(texts.lengths)
    texts = texts.take(np.arange(0, rows, -(-rows // MAX_VOCABULARY_TEXTS)))
    words = fit_levels(texts.words, max(MIN_USES_OF_WORD, min_count), MAX_WORDS)
    keys, uses = np.unique(occurrences(words, texts)[1][1], return_counts=True)
    commonest = np.argsort(-uses, kind="stable")[:MAX_PAIRS]
    pairs = np.sort(keys[commonest[uses[commonest] >= max(MIN_USES_OF_PAIR, min_count)]])
    counts = count_terms(words, pairs, texts)
    documents = np.bincount(counts.indices, minlength=counts.shape[1])
    # A few rows may have used a term many times. The words of a pair are in at least as many rows as it is.
    is_kept = documents >= min_count
    has_word, has_pair = np.split(is_kept, [len(words.values)])
    first, second = (np.cumsum(has_word) - 1)[np.array(np.divmod(pairs[has_pair], len(has_word)))]
    words = Levels(tuple(compress(words.values, has_word)), words.counts[np.append(has_word, True)])
    idf = 1 + np.log((1 + counts.shape[0]) / (1 + documents[is_kept]))
    return Vocabulary(words, first * len(words.values) + second, idf)


def fit_scaler(numbers: np.ndarray, min_count: int) -> Scaler:
    """From (columns, rows) values."""
    step = max(1, _CELLS_AT_ONCE // numbers.shape[1])
    blocks = [_moments(numbers[start : start + step], min_count) for start in range(0, len(numbers), step)]
    missing = np.count_nonzero(np.isnan(numbers), axis=1)
    has_missing = np.minimum(missing, numbers.shape[1] - missing) >= min_count
    return Scaler(np.hstack([np.empty((4, 0)), *blocks]), has_missing)


def _moments(numbers: np.ndarray, min_count: int) -> np.ndarray:
    finite = np.isfinite(numbers)
    counts, values = finite.sum(axis=1), np.where(finite, numbers, np.nan)
    size = min(min_count, numbers.shape[1])
    lows, highs = _least(values, size), -_least(-values, size)
    # The mean and a coefficient would give away the few rows that have a value, or that differ from all the others.
    usual = np.where(counts < min_count, 0.0, lows[:, -1])
    sharing = np.count_nonzero(values == usual[:, None], axis=1)
    is_constant = (counts < min_count) | ((sharing >= min_count) & (counts - sharing < min_count))
    counts = np.maximum(counts, 1)
    # In units of a power of two near the largest value, squares can neither overflow nor vanish.
    unit = np.ldexp(0.5, np.frexp(np.maximum(-lows[:, 0], highs[:, 0]))[1])
    values /= unit[:, None]
    mean = values.sum(axis=1, where=finite) / counts
    values -= mean[:, None]
    deviation = np.sqrt(np.square(values, out=values).sum(axis=1, where=finite) / counts) * unit
    lowest, highest = np.where(is_constant, usual, [mean_of_sorted(lows), mean_of_sorted(highs[:, ::-1])])
    mean = np.where(is_constant & (min_count > 1), usual, mean * unit)
    return np.array([lowest, highest, mean, np.where((lowest < highest) & (deviation > 0), deviation, 1.0)])


def _least(values: np.ndarray, size: int) -> np.ndarray:
    """(columns, size), ascending, with 0 where a column runs out of values.

    They lie in the `size` blocks with the least minima, and finding those is several times faster than a partition.
    """
    length = math.isqrt(values.shape[1])
    whole = values.shape[1] // length * length
    blocks = values[:, :whole].reshape(len(values), -1, length)
    chosen = np.argsort(np.fmin.reduce(blocks, axis=2), axis=1)[:, :size]
    candidates = blocks[np.arange(len(values))[:, None], chosen].reshape(len(values), -1)
    return np.nan_to_num(np.sort(np.hstack([candidates, values[:, whole:]]), axis=1)[:, :size])
