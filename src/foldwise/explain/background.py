"""Made-up rows that stand for the training rows. Each column is drawn alone, so none of them is anybody's."""

import numpy as np
from scipy.special import ndtri

from foldwise.explain.columns import date_leaders
from foldwise.fitted.insights import Background
from foldwise.fitted.record import Fitted
from foldwise.models.encoders import DenseEncoder, Encoder
from foldwise.models.encoders.levels import Levels
from foldwise.table.disclosure import microaggregate
from foldwise.table.inputs import Coded, Inputs, Words

QUANTILES = 64
_CELLS, _LEAST_ROWS, _MOST_ROWS, _MOST_WORDS = 400_000, 128, 10_000, 500


def summarise(inputs: Inputs, seed: int, min_count: int) -> Background:
    """A quantile is a value that `min_count` rows have, or the mean of that many."""
    count = min(max(_CELLS // inputs.columns, _LEAST_ROWS), _MOST_ROWS, len(inputs))
    rows = np.sort(np.random.default_rng(seed).choice(len(inputs), count, replace=False))
    blocks = [inputs.numbers[:, rows], inputs.dates[:, rows], *(texts.lengths[rows] for texts in inputs.texts)]
    ordered = np.sort(np.vstack(blocks), axis=1)
    # Means of runs that overlap would give single values away by their differences.
    runs = _evenly(QUANTILES, max(count // min_count, 1))
    quantiles = ordered[:, np.minimum(runs * min_count + min_count // 2 + count % min_count // 2, count - 1)]
    for line, values in zip(quantiles, ordered, strict=True):
        is_known, known = np.isfinite(line), values[np.isfinite(values)]
        line[is_known] = microaggregate(line[is_known], known, min_count) if len(known) >= min_count else np.nan
    return Background(np.ascontiguousarray(quantiles), date_leaders(inputs))


def background_of(fitted: Fitted) -> Background:
    """The stored one or, in a model without insights, what its encoders know. Dates and texts are then missing."""
    blank, stored = fitted.schema.blank_row(), fitted.insights and fitted.insights.background
    lines, dates = blank.columns - len(blank.categories), len(blank.dates)
    if stored and (len(stored.quantiles), len(stored.date_leaders)) == (lines, dates):
        return stored
    quantiles = np.full((lines, QUANTILES), np.nan)
    # A screened encoder knows only some of the numbers.
    for dense in (one for one in reversed(fitted.blend.encoders) if isinstance(one, DenseEncoder)):
        indices = dense.number_indices(blank)
        lowest, highest, mean, deviation = dense.scaler.moments[:, : len(indices), None]
        shares = (np.arange(QUANTILES) + 0.5) / QUANTILES
        # The same reach on both sides keeps the mean.
        reach = np.maximum(np.minimum(mean - lowest, highest - mean), 0)
        quantiles[indices] = mean + np.clip(deviation * ndtri(shares), -reach, reach)
    return Background(quantiles, np.arange(dates))


def background_rows(background: Background, encoder: Encoder, blank: Inputs, count: int) -> Inputs:
    """Each column's values are evenly spread."""
    random, numbers, dates = np.random.default_rng(0), len(blank.numbers), len(blank.dates)
    lines, steps = background.quantiles.shape
    ranks = random.permuted(np.tile(_evenly(count, steps), (lines, 1)), axis=1)
    ranks[numbers : numbers + dates] = ranks[numbers + background.date_leaders]
    values = np.take_along_axis(background.quantiles, ranks, axis=1)
    texts = []
    for vocabulary, lengths in zip(encoder.vocabularies, values[numbers + dates :], strict=True):
        lengths = np.clip(np.nan_to_num(lengths), 0, _MOST_WORDS * bool(vocabulary.words.values))
        starts = np.append(0, np.cumsum(lengths.astype(np.int64)))
        texts.append(Words(_levels(vocabulary.words, starts[-1], random), starts))
    categories = tuple(_levels(levels, count, random) for levels in encoder.levels)
    return Inputs(values[:numbers], values[numbers : numbers + dates], blank.absolute, categories, tuple(texts))


def _evenly(count: int, size: int) -> np.ndarray:
    return ((np.arange(count) + 0.5) * size / max(count, 1)).astype(np.int64)


def _levels(levels: Levels, count: int, random: np.random.Generator) -> Coded:
    ends = np.cumsum(np.maximum(levels.counts, 0))
    slots = np.searchsorted(ends, _evenly(count, ends[-1]), side="right")
    used, codes = np.unique(slots, return_inverse=True)
    values = np.array([levels.values[slot] for slot in used if slot < levels.missing], object)
    return Coded(random.permuted(np.where(slots < levels.missing, codes, -1)).astype(np.int32), values)
