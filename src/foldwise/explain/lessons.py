"""What a picture shows in this data, in a few sentences."""

from collections.abc import Iterator, Sequence

import numpy as np

from foldwise.choices import MIN_COUNT
from foldwise.explain.axes import Feature
from foldwise.explain.losses import RowLoss, estimate
from foldwise.explain.words import exactly, level, moment, output_names, roughly
from foldwise.folds import Split
from foldwise.objectives.losses import Loss
from foldwise.objectives.outcome import Outcome

_BINS = 4
_LEAST_SHARE = 0.02  # of the rows, in a part that is named
_FLAT = 0.05  # of the target's standard deviation
_MEMORISED = 0.75  # the training loss, over the validation loss
_CLEAR = 2.0  # standard errors
_CLASSES_NAMED = 2

type Part = tuple[str, np.ndarray]  # a condition, and the rows that meet it


def parts_of(features: Sequence[Feature]) -> list[Part]:
    """The picture in boxes that can be named."""
    count = len(features[0].values)
    parts: list[Part] = [("", np.ones(count, bool))]
    for feature in features:
        own = list(_conditions(feature))
        parts = [(f"{text} and {more}" if text else more, rows & also) for text, rows in parts for more, also in own]
    return [(text, rows) for text, rows in parts if rows.sum() >= max(MIN_COUNT, _LEAST_SHARE * count)]


def _conditions(feature: Feature) -> Iterator[Part]:
    (bins, edges), axis = feature.binned(_BINS), feature.axis
    written = moment if axis.kind == "date" else exactly
    for index in np.unique(bins).tolist():
        values = feature.values[bins == index]
        if index > len(edges):
            text = "missing"
        elif axis.levels:
            text = level(axis.levels[index]) if feature.is_nominal else axis.levels[index]
        elif values.min() == values.max():
            text = written(values[0])
        else:
            ends = [f"over {written(edge)}" for edge in edges[:index][-1:]]
            text = " but ".join([*ends, *(f"at most {written(edge)}" for edge in edges[index:][:1])])
        yield f"{axis.column} is {text}", bins == index


def lesson_of(outcome: Outcome, parts: Sequence[Part], split: Split, loss: Loss) -> str:
    """`outcome` has the rows of `parts`, of which the model learned from `split.training`."""
    sentences = [_extremes(outcome, parts)] if len(parts) > 1 else []
    if len(split.held_out) >= MIN_COUNT:
        sentences += _answers(outcome.take(split.held_out))
        row_loss = RowLoss(loss, float(np.abs(outcome.y).max() * bool(loss.degree)) or 1.0)
        losses = row_loss(outcome.y, outcome.prediction)
        seen, unseen = (estimate(losses[part], outcome.shares[part]) for part in (split.training, split.held_out))
        is_clear = unseen.mean - seen.mean > _CLEAR * np.hypot(seen.error, unseen.error)
        if is_clear and row_loss.score(seen.mean) < _MEMORISED * row_loss.score(unseen.mean):
            sentences.append("It does much worse on the validation rows than on its own, so do not trust the detail.")
    return " ".join(sentences)


def _extremes(outcome: Outcome, parts: Sequence[Part]) -> str:
    target, names = outcome.target, output_names(outcome.target)
    prediction = outcome.prediction.reshape(len(outcome.y), -1)
    places = np.array([text for text, _ in parts], object)
    means = np.array([np.average(prediction[rows], 0, outcome.shares[rows]) for _, rows in parts])
    unit = np.abs(outcome.y).max() or 1.0
    spread = (
        unit * (outcome.y / unit).std() if target.is_regression else np.sqrt(np.prod(np.sort(means.mean(axis=0))[-2:]))
    )
    if np.ptp(means, axis=0).max() <= _FLAT * spread:
        return "It predicts about the same everywhere, so it has found nothing on these axes."
    if target.is_multiclass:
        surest = np.argsort(-means.max(axis=0), kind="stable")[:_CLASSES_NAMED]
        answers = [
            f"{level(names[code])} ({means[:, code].max():.0%}) where {places[means[:, code].argmax()]}"
            for code in surest
        ]
        return f"It is surest of {', and of '.join(answers)}."
    line = means[:, -1]
    high, low = (roughly(value) if target.is_regression else _percent(value) for value in (line.max(), line.min()))
    what = names[0] if target.is_regression else f"the chance of {level(names[-1])}"
    return f"It puts {what} at {high} where {places[line.argmax()]}, and at {low} where {places[line.argmin()]}."


def _answers(outcome: Outcome) -> Iterator[str]:
    target, names = outcome.target, output_names(outcome.target)
    if target.is_regression:
        return
    true, decided, right = outcome.class_totals
    if target.is_multiclass:
        if never := [level(names[code]) for code in np.flatnonzero((true > 0) & (decided == 0))]:
            named = [*never[:_CLASSES_NAMED], *[f"{len(never) - _CLASSES_NAMED} more"] * (len(never) > _CLASSES_NAMED)]
            listed = " or ".join(filter(None, [", ".join(named[:-1]), named[-1]]))
            yield f"On the validation rows it never answers {listed}."
    elif not decided.all():
        yield f"It answers {level(names[decided.argmax()])} for every validation row."
    elif true[-1]:
        yield (
            f"It answers {level(names[-1])} for {_percent(decided[-1])} of the validation rows, and so catches "
            f"{_percent(right[-1] / true[-1])} of those that really are."
        )


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.01 else f"{share:.1%}" if share >= 0.001 else "under 0.1%"
