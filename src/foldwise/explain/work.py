"""Diagnostics are bounded by estimates of work, in microseconds of one core, so that a seed repeats them exactly."""

from foldwise.families import FAMILIES
from foldwise.fitted.record import Fitted
from foldwise.table.inputs import Inputs

# A run's allowance grows with its table, so that small ones stay quick.
_LEAST, _FOR_EACH_CELL, _FOR_EACH_WORD, _MOST = 70_000, 4.0, 2.0, 750_000
# What a row costs to copy, encode and score.
_ROW, _NUMBER, _OTHER_COLUMN, _WORD, _CLASS = 0.2, 0.012, 0.08, 0.2, 0.01
_GUEST = 20  # a guess; the leaderboard assumes the worst of them, which would leave too few rows to measure on


def allowance(inputs: Inputs) -> float:
    return min(
        _LEAST + _FOR_EACH_CELL * len(inputs) * inputs.columns + _FOR_EACH_WORD * words_in_row(inputs) * len(inputs),
        _MOST,
    )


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
    mixing = _CLASS * len(fitted.target.classes) * len(blend.members)
    return predicting + len({type(encoder) for encoder in blend.encoders}) * encoding_cost(inputs) + mixing
