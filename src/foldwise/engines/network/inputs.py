"""From columns to the network's inputs before training: knots, robust scores and the curves' starting shapes."""

from typing import NamedTuple

import numpy as np

from foldwise.engines.network.steps import CHANNELS, Curves
from foldwise.models.network.model import Embedding, embed
from foldwise.runtime.threads import map_tasks, spans

MOST_CURVED = 100
_SAMPLE_ROWS, _CELLS_PER_TASK = 2048, 2_000_000
_COLUMNS_PER_TASK = 128  # Placing knots takes several copies of their sample.
_CYCLES, _WAVE_HEIGHT = 1.5, 0.15
_CLIP = 3.0
# Knots closer than this, in robust scores, count as partly the same. Otherwise a curve could tell apart values that
# differ only by rounding, or by the fold that a target statistic came from.
_RESOLUTION = 0.02


class NetworkInputs(NamedTuple):
    curved: np.ndarray  # (curved,) int64 columns
    knots: np.ndarray  # (curved, knots) float64
    scores: np.ndarray  # (curved, knots): robust scores, smoothly clipped
    gaps: np.ndarray  # (curved, knots): each knot's distance from the last, as a share of the column's whole way
    plain: tuple[Embedding, ...]
    codes: np.ndarray  # as in `EncodedRows`

    @property
    def width(self) -> int:
        return self.codes.shape[1] + (CHANNELS - 1) * len(self.curved)


def _robust_scores(ordered: np.ndarray) -> np.ndarray:
    """Of (columns, values) in order: less the median, over the quartiles' distance, and smoothly within ±3."""
    values = ordered / np.maximum(-ordered[:, :1], ordered[:, -1:])
    low, middle, high = (values[:, [round(share * (values.shape[1] - 1))]] for share in (0.25, 0.5, 0.75))
    values = values - middle
    distances = np.sort(np.abs(values), axis=1)
    spread = np.maximum((high - low) / 1.35, distances[:, [distances.shape[1] // 2]])
    # Where most values are equal, the quartiles say nothing: take the deviation, unless a few wild values make it.
    middle_of_others = (distances.shape[1] + (distances == 0).sum(axis=1, keepdims=True)) // 2
    fallback = np.minimum(
        values.std(axis=1, keepdims=True), 2 * np.take_along_axis(distances, middle_of_others, axis=1)
    )
    return values / np.hypot(np.where(spread > 0, spread, fallback), values / _CLIP)


def _place_knots(ordered: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Knots, their scores and their gaps. They are even in the mean of rank and score, so that tails get some too."""
    scores = _robust_scores(ordered)
    reach = np.maximum(scores[:, -1:] - scores[:, :1], 1e-100)
    position = ((scores - scores[:, :1]) / reach + np.linspace(0, 1, scores.shape[1])) / 2
    marks = np.linspace(0, 1, count)
    indices = (
        np.array([one.searchsorted(marks) for one in position], np.int64)
        .reshape(-1, count)
        .clip(max=position.shape[1] - 1)
    )
    knots, centre = np.take_along_axis(ordered, indices, axis=1), scores.mean(axis=1, keepdims=True)
    scores = np.take_along_axis(scores, indices, axis=1) - centre
    increments = np.diff(scores, prepend=scores[:, :1])
    gaps = np.minimum(increments / _RESOLUTION, 1) * np.maximum(increments / reach / 2, 1 / count)
    return knots, scores, gaps / np.maximum(gaps.sum(axis=1, keepdims=True), 1e-100)


def _flags(sample: np.ndarray, columns: np.ndarray, low: np.ndarray, high: np.ndarray) -> Embedding:
    """0 or 1, less its mean in `sample`, which has only these columns."""
    ends = np.column_stack([low[columns], high[columns]])
    curves = (ends > ends[:, :1]) - (sample > low[columns]).mean(axis=0)[:, None]
    return Embedding(columns, ends, curves[:, :, None].astype(np.float32))


def prepare(features: np.ndarray, knots: int, random: np.random.Generator, threads: int) -> NetworkInputs:
    """Columns of two values become flags. The others are curved, or plain if there are more than `MOST_CURVED`.

    Constants are left out, unless there is nothing else.
    """
    parts = [slice(*span) for span in spans(len(features), _CELLS_PER_TASK // features.shape[1] + 1)]
    ends = np.vstack(map_tasks(lambda part: [features[part].min(axis=0), features[part].max(axis=0)], parts, threads))
    low, high = ends.min(axis=0), ends.max(axis=0)
    between = map_tasks(lambda part: ((features[part] > low) & (features[part] < high)).any(axis=0), parts, threads)
    is_number = np.any(between, axis=0)
    numbers, flags = np.flatnonzero(is_number), np.flatnonzero(~is_number & ((low < high) | (low == high).all()))
    sampled = random.choice(len(features), min(len(features), _SAMPLE_ROWS), replace=False)[:, None]

    def knots_of(some: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return _place_knots(np.sort(np.vstack([low[some], features[sampled, some], high[some]]).T, axis=1), knots)

    placed = map_tasks(knots_of, np.array_split(numbers, len(numbers) // _COLUMNS_PER_TASK + 1), threads)
    marks, scores, gaps = map(np.concatenate, zip(*placed, strict=True))
    plain, count = [], len(numbers) if len(numbers) <= MOST_CURVED else 0
    if count < len(numbers):
        plain.append(Embedding(numbers, marks, scores[:, :, None].astype(np.float32)))
    if len(flags):
        plain.append(_flags(features[sampled, flags], flags, low, high))
    positions = np.tile(np.arange(knots, dtype=np.float32)[:, None], (count, 1, 1))
    coding = (Embedding(numbers, marks, positions), *plain) if count else tuple(plain)
    codes = np.empty((len(features), len(numbers) + len(flags)), np.float32)
    map_tasks(lambda part: embed(coding, features[part], codes[part]), parts, threads)
    return NetworkInputs(numbers[:count], marks[:count], scores[:count], gaps[:count], tuple(plain), codes)


def starting_curves(inputs: NetworkInputs, random: np.random.Generator) -> Curves:
    """The robust score, then low random waves of up to about `_CYCLES` cycles over the column's way."""
    size = (len(inputs.curved), 1, CHANNELS - 1)
    cycles = _CYCLES * (np.arange(CHANNELS - 1) + random.uniform(0.5, 1.5, size)) / (CHANNELS - 1)
    waves = np.cos(2 * np.pi * (cycles * inputs.gaps.cumsum(axis=1)[:, :, None] + random.random(size)))
    waves -= waves.mean(axis=1, keepdims=True)
    shapes = np.concatenate([inputs.scores[:, :, None], _WAVE_HEIGHT * waves], axis=2).astype(np.float32, order="C")
    return Curves(shapes, inputs.gaps.astype(np.float32, order="C"), np.zeros_like(shapes), np.zeros_like(shapes))
