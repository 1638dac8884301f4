"""What diagnostics share: the training rows and fold models, a budget, and fits that exist only to be looked at.

The budget is in estimated microseconds of one core, and not on the clock, so that a seed repeats the results exactly.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from foldwise.families import FAMILIES, family_of
from foldwise.families.base import LinearScores, Sample, Settings, TreeScores
from foldwise.features.fitting import MAX_INDICATORS
from foldwise.fitted.leaderboard import LeaderboardRow
from foldwise.fitted.record import Fitted
from foldwise.folds import Split
from foldwise.models.blend import Blend, Member
from foldwise.table.dataset import Dataset
from foldwise.table.inputs import Inputs

# A run's allowance grows with its table, so that small ones stay quick.
_LEAST, _FOR_EACH_CELL, _FOR_EACH_WORD, _MOST = 70_000, 4.0, 2.0, 750_000
# What a row costs to copy, encode and score.
_ROW, _NUMBER, _OTHER_COLUMN, _WORD, _CLASS = 0.2, 0.012, 0.08, 0.2, 0.01
_GUEST = 20  # a guess; the leaderboard assumes the worst of them, which would leave too few rows to measure on

type FoldBlends = Sequence[tuple[Split, Blend]]


@dataclass(frozen=True)
class Study:
    """What diagnostics may read while `fit` still has the rows. The test rows are not among it."""

    rows: Dataset  # the training rows
    folds: FoldBlends  # one fold or more, each with the chosen candidate as it was fitted there
    seed: int
    threads: int
    splits: Sequence[Split]  # every fold, whether or not it kept its model
    predictions: Mapping[str, Sequence[np.ndarray]]  # each member's, on each of `splits`


def allowance(inputs: Inputs) -> float:
    for_row = _FOR_EACH_CELL * inputs.columns + _FOR_EACH_WORD * words_in_row(inputs)
    return min(_LEAST + for_row * len(inputs), _MOST)


def words_in_row(inputs: Inputs) -> float:
    return sum(len(texts.words.codes) for texts in inputs.texts) / max(len(inputs), 1)


def encoding_cost(inputs: Inputs) -> float:
    """Of a row like those of `inputs`, for one encoder."""
    others = inputs.columns - len(inputs.numbers)
    return _ROW + _NUMBER * len(inputs.numbers) + _OTHER_COLUMN * others + _WORD * words_in_row(inputs)


def row_cost(fitted: Fitted, inputs: Inputs) -> float:
    """Of the whole model."""
    blend, predicting = fitted.blend, fitted.results.ranking.choice.prediction_cost
    if any(member.family not in FAMILIES for member in blend.members):
        predicting = min(predicting, _GUEST * len(blend.members))
    mixing = _CLASS * fitted.target.n_classes * len(blend.members)
    return predicting + len({type(encoder) for encoder in blend.encoders}) * encoding_cost(inputs) + mixing


def best_of(fitted: Fitted, family: str) -> LeaderboardRow | None:
    """None if the family did not run, and so has not compiled its kernels."""
    return next((entry for entry in fitted.results.ranking.leaderboard if entry.family == family), None)


def fit_alone(
    fitted: Fitted, family: str, settings: Settings, rows: Dataset, seed: int, readable: bool = False
) -> Blend:
    """A `readable` fit ignores target statistics, which mean nothing to a user."""
    encoder, matrix = FAMILIES[family].encoder_for(settings).learn(rows, seed)
    if readable:
        sources = encoder.sources(rows.inputs)
        for source, start in zip(sources.runs, sources.starts, strict=False):
            if source.kind == "statistic":
                matrix[:, start : start + source.width] = 0
    sample = Sample.of(rows, encoder, matrix, fitted.target.n_classes)
    predictor = FAMILIES[family].fit(sample, [settings], seed, 1)[0].predictor
    return Blend((encoder,), (Member(family, family, 1.0, 0, predictor),))


def additive_form(member: Member) -> LinearScores | TreeScores | None:
    return family_of(member.family).additive_form(member.predictor)


def dense_width(fitted: Fitted) -> int:
    """About how many columns the table has once categories are one-hot, without its texts."""
    encoder = fitted.blend.encoders[0]
    indicators = sum(min(len(levels.values), MAX_INDICATORS) for levels in encoder.levels)
    return len(fitted.schema.columns) - len(encoder.levels) + indicators + sum(encoder.calendar.periods)
