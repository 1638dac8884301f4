"""What a picture's axes could be, and the pair that shows most."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np

from foldwise.choices import MIN_COUNT
from foldwise.explain.columns import input_columns, values_at
from foldwise.explain.grid import level_axis, number_axis
from foldwise.explain.importance import by_importance
from foldwise.explain.keywords import word_associations
from foldwise.explain.points import bin_edges
from foldwise.explain.words import CYCLE_NAMES, exactly, level
from foldwise.features.preprocessing import fit_levels
from foldwise.fitted.record import Fitted
from foldwise.fitted.regions import PlotAxis
from foldwise.models.encoders.calendar import CYCLES, date_parts
from foldwise.table.dataset import Dataset
from foldwise.table.fields import Field
from foldwise.table.inputs import Coded, Words
from foldwise.table.schema import Column

CELLS = {1: 256, 2: 80}  # along each axis, by the number of axes
MAX_LEVELS, _MAX_CYCLE_LEVELS = 8, 12
_OTHERS = "(others)"
_COLUMNS = 12  # the most important, among which the axes are sought
_WORDS, _WORDS_NAMED, _LEAST_Z_SCORE = 100, 4, 2.5
_BINS, _SPREAD_BINS = 5, 10
_RANK_DISCOUNT = 0.97  # for each place down the importances, which know the other columns too
_SHRINKAGE = 2  # rows at the overall mean, added to each cell
_LEAST_GAIN = 1e-3  # of R²: what a useless feature is credited with, so that the other one still counts


@dataclass(frozen=True)
class Feature:
    """An axis, and each row's value on it. The value of a level is its position."""

    axis: PlotAxis
    values: np.ndarray
    is_nominal: bool = False  # whether its levels have no order
    is_cycle: bool = False
    note: str = ""  # how it was made, if it is no column of the table

    def field(self, values: np.ndarray) -> Field:
        """These values, for a family to learn from or to predict."""
        if not self.is_nominal:
            return Field(Column(self.axis.column, "number"), values)
        codes = np.nan_to_num(values, nan=-1).astype(np.int32)
        return Field(Column(self.axis.column, "category"), Coded(codes, np.array(self.axis.levels, object)))

    def binned(self, bins: int) -> tuple[np.ndarray, np.ndarray]:
        """Each row's bin, and the edges between the bins. The missing rows come last, after `len(edges)`."""
        if self.axis.levels:
            edges = np.arange(len(self.axis.levels) - 1.0)
        else:
            edges = bin_edges(self.values, bins, MIN_COUNT, self.axis.kind == "date")
        return np.where(np.isnan(self.values), len(edges) + 1, np.searchsorted(edges, self.values)), edges

    @cached_property
    def strips(self) -> np.ndarray:
        """Each row's place along the axis, coarsely."""
        count = len(self.axis.levels) * 2 or _SPREAD_BINS
        return (np.clip(self.axis.position(self.values), 0, 1 - 1e-9) * count).astype(np.int64)


def choose_features(fitted: Fitted, rows: Dataset, outcome: PlotAxis, learning: np.ndarray) -> list[Feature]:
    """Across, then up. `rows.y` lies on `outcome`, and only the labels at `learning` may make a feature."""
    if outcome.levels:
        outcomes = (rows.y == np.arange(len(outcome.levels))[:, None]).astype(float)
    else:
        outcomes = np.clip(outcome.position(rows.y), 0, 1)[None]
    columns = input_columns(fitted.schema)
    order = by_importance(fitted, fitted.insights.importances if fitted.insights else None)[:_COLUMNS]
    if len(order) <= 2:
        order.sort(key=lambda index: fitted.schema.columns.index(columns[index]))
    features: list[Feature] = []
    for index in order:
        if isinstance(values := values_at(rows.inputs, index), Words):
            features += _word_counts(columns[index].name, values, outcome, outcomes, learning)
        else:
            features += _features_of(columns[index], values, rows.min_count)
    features = [one for one in features if np.ptp(one.strips)]
    chosen = _best_pair(features, outcomes) if len(features) > 2 else features
    return [replace(one, axis=replace(one.axis, cells=CELLS[len(chosen)])) for one in chosen]


def _features_of(column: Column, values: np.ndarray | Coded, min_count: int) -> Iterator[Feature]:
    def banded(name: str, levels: Sequence[str], positions: np.ndarray) -> Feature:
        has_missing = bool(np.count_nonzero(np.isnan(positions)) >= min_count)
        return Feature(level_axis(name, list(levels), CELLS[2], has_missing), positions)

    if isinstance(values, Coded):
        yield replace(banded(column.name, *_commonest(values, min_count)), is_nominal=True)
    elif column.kind == "boolean":
        yield banded(column.name, ["false", "true"], values)
    elif not column.absolute:
        for cycle, part in zip(CYCLES, date_parts(values[None])[0], strict=True):
            name, names = f"{cycle} of {column.name}", CYCLE_NAMES[cycle]
            is_few = len(names) <= _MAX_CYCLE_LEVELS
            feature = (
                banded(name, names, part) if is_few else Feature(number_axis(name, part, CELLS[2], min_count), part)
            )
            yield replace(feature, is_cycle=True)
    elif column.kind == "number" and len(steps := _few_steps(values)):
        positions = np.where(np.isnan(values), np.nan, np.searchsorted(steps, values))
        yield banded(column.name, [*map(exactly, steps)], positions)
    else:
        axis = number_axis(column.name, values, CELLS[2], min_count)
        yield Feature(replace(axis, kind="date") if column.kind == "date" else axis, values)


def _commonest(values: Coded, min_count: int) -> tuple[list[str], np.ndarray]:
    """The levels to show, and each row's position among them. Too few other rows for a level count as missing."""
    levels = fit_levels(values, min_count, MAX_LEVELS)
    if np.count_nonzero(levels.slots(values) == levels.unseen) >= min_count:
        levels = fit_levels(values, min_count, MAX_LEVELS - 1)
    slots, names = levels.slots(values), list(levels.values)
    has_others = bool(np.count_nonzero(slots == levels.unseen) >= min_count)
    positions = np.append(np.arange(len(names)), [np.nan, len(names) if has_others else np.nan])
    return names + [_OTHERS] * has_others or [""], positions[slots]


def _few_steps(values: np.ndarray) -> np.ndarray:
    """The values of a rating or a code, which are few, common and evenly spaced; or else none."""
    steps, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    is_few = 2 <= len(steps) <= MAX_LEVELS and counts.min() >= MIN_COUNT and np.abs(steps).max() < 1e15
    return steps if is_few and not np.ptp(np.diff(steps)) else steps[:0]


def _word_counts(
    name: str, texts: Words, outcome: PlotAxis, outcomes: np.ndarray, learning: np.ndarray
) -> Iterator[Feature]:
    """For each class, or for high and low values: how many of a text's words go with it."""
    aims = [*map(level, outcome.levels)] or [f"{way} {outcome.column}" for way in ("low", "high")]
    lines = outcomes if outcome.levels else np.vstack([-outcomes, outcomes])
    codes, _, z_scores = word_associations(texts.take(learning), lines[:, learning])
    owners = np.repeat(np.arange(len(texts.lengths)), texts.lengths)
    for aim, scores in zip(aims, z_scores, strict=True):
        words = codes[np.argsort(-scores, kind="stable")[: min(np.count_nonzero(scores > _LEAST_Z_SCORE), _WORDS)]]
        if not len(words):
            continue
        counts = np.bincount(owners, np.isin(texts.words.codes, words), len(texts.lengths))
        examples = ", ".join(map(level, texts.words.values[words[:_WORDS_NAMED]]))
        note = f"The words for {aim} are the {len(words)} in {level(name)} that go with it most, such as {examples}."
        yield Feature(number_axis(f"count of words for {aim}", counts, CELLS[2], MIN_COUNT), counts, note=note)


def _best_pair(features: list[Feature], outcomes: np.ndarray) -> list[Feature]:
    """Both must tell something that the other does not, and together they must spread the rows over the picture.

    `features` start with the most important.
    """
    centred = outcomes - outcomes.mean(axis=1, keepdims=True)
    bins = [one.binned(_BINS)[0] for one in features]
    alone = [max(_explained(own, centred), 0) for own in bins]

    def merit(pair: tuple[int, ...]) -> float:
        first, second = pair
        both = max(_explained(_crossed(bins[first], bins[second]), centred), alone[first], alone[second], _LEAST_GAIN)
        gains = [max(both - alone[other], _LEAST_GAIN) for other in pair]
        shares = np.bincount(_crossed(features[first].strips, features[second].strips)) / centred.shape[1]
        entropy = -(shares[shares > 0] * np.log(shares[shares > 0])).sum()
        return float(entropy * np.cbrt(both * gains[0] * gains[1]) * _RANK_DISCOUNT ** (first + second))

    return [features[index] for index in max(combinations(range(len(features)), 2), key=merit)]


def _crossed(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return first * (second.max() + 1) + second


def _explained(cells: np.ndarray, centred: np.ndarray) -> float:
    """The leave-one-out R² of predicting each row by the shrunken mean of its cell."""
    counts, squares = np.bincount(cells), np.bincount(cells, np.square(centred).sum(axis=0))
    squared_sums = sum(np.square(np.bincount(cells, line)) for line in centred)
    # A row's error is (1 + share) * its outcome - share * the cell's sum.
    share = 1 / (counts - 1 + _SHRINKAGE)
    errors = (1 + share) ** 2 * squares - (2 * (1 + share) - counts * share) * share * squared_sums
    return float(1 - errors.sum() / (squares.sum() or 1.0))
