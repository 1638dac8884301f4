"""Fitting the steps that read no labels: date parts, levels, TF-IDF and standard scaling."""

import numpy as np

from foldwise.models.encoders.calendar import Calendar, date_parts
from foldwise.models.encoders.levels import Levels
from foldwise.models.encoders.scaling import Scaler
from foldwise.models.encoders.text import Vocabulary, count_terms, occurrences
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


def fit_vocabulary(texts: Words) -> Vocabulary:
    rows = len(texts.lengths)
    texts = texts.take(np.arange(0, rows, -(-rows // MAX_VOCABULARY_TEXTS)))
    words = fit_levels(texts.words, MIN_USES_OF_WORD, MAX_WORDS)
    keys, uses = np.unique(occurrences(words, texts)[1][1], return_counts=True)
    commonest = np.argsort(-uses, kind="stable")[:MAX_PAIRS]
    pairs = np.sort(keys[commonest[uses[commonest] >= MIN_USES_OF_PAIR]])
    counts = count_terms(words, pairs, texts)
    documents = np.bincount(counts.indices, minlength=counts.shape[1])
    return Vocabulary(words, pairs, 1 + np.log((1 + counts.shape[0]) / (1 + documents)))


def fit_scaler(numbers: np.ndarray) -> Scaler:
    """From (columns, rows) values."""
    step = max(1, _CELLS_AT_ONCE // numbers.shape[1])
    blocks = [_moments(numbers[start : start + step]) for start in range(0, len(numbers), step)]
    missing = np.isnan(numbers)
    return Scaler(np.hstack([np.empty((4, 0)), *blocks]), missing.any(axis=1) & ~missing.all(axis=1))


def _moments(numbers: np.ndarray) -> np.ndarray:
    finite = np.isfinite(numbers)
    counts = np.maximum(finite.sum(axis=1), 1)
    values = np.where(finite, numbers, np.nan)
    lowest, highest = np.nan_to_num([np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)])
    # In units of a power of two near the largest value, squares can neither overflow nor vanish.
    unit = np.ldexp(0.5, np.frexp(np.maximum(-lowest, highest))[1])
    values /= unit[:, None]
    mean = values.sum(axis=1, where=finite) / counts
    values -= mean[:, None]
    deviation = np.sqrt(np.square(values, out=values).sum(axis=1, where=finite) / counts) * unit
    return np.array([lowest, highest, mean * unit, np.where((lowest < highest) & (deviation > 0), deviation, 1.0)])
