"""A row's largest contributions in words, the keywords of its texts, and whether its prediction is a toss-up."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from foldwise.explain.columns import input_columns, values_at
from foldwise.explain.contributions import Contributions, contribute
from foldwise.explain.keywords import FILLER, without_words
from foldwise.explain.words import cell, level, output_names, roughly
from foldwise.families import family_of
from foldwise.fitted.record import Fitted
from foldwise.table.inputs import Inputs, Words

# A row is on the boundary if moving its class's odds by this share changes the decision.
BOUNDARY = 1e-3
ROWS_WITH_KEYWORDS = 1_000
_NEGLIGIBLE = 1e-9  # of the base or the prediction: what rounding leaves
_WORDS_NAMED, _WORDS_TRIED, _WORDS_READ = 3, 100, 1_000
_LEAST_SHARE = 0.2  # of the strongest word's push


def top_reasons(fitted: Fitted, inputs: Inputs, count: int, threads: int) -> list[list[str]]:
    """Up to `count` sentences for each row. An undecided row's first one says so."""
    found = contribute(fitted, inputs, threads)
    return in_words(fitted, inputs, found, undecided(fitted, inputs, found.prediction, threads), count, threads)


def undecided(fitted: Fitted, inputs: Inputs, prediction: np.ndarray, threads: int) -> list[str | None]:
    """For each row that could as well have gone to another class, a sentence that says why."""
    notes: list[str | None] = [None] * len(inputs)
    if fitted.target.is_regression:
        return notes
    names, tests = output_names(fitted.target), [(prediction, "the row lies on the boundary")]
    member, predict = fitted.blend.members[0], partial(fitted.blend.predict, inputs, threads)
    if len(fitted.blend.members) == 1 and (votes := family_of(member.family).raw_votes(member.predictor, predict)):
        tests.append(votes)
    for shares, why in tests:
        for row, decided, rival in _rivals(fitted, shares):
            notes[row] = f"Undecided between {level(names[decided])} and {level(names[rival])}: {why}"
    return notes


def _rivals(fitted: Fitted, shares: np.ndarray) -> Iterator[tuple[int, int, int]]:
    decided, nudged = fitted.decision.decide(shares), shares.copy()
    nudged[np.arange(len(shares)), decided] *= 1 - BOUNDARY
    rivals = fitted.decision.decide(nudged / nudged.sum(axis=1, keepdims=True))
    return ((row, decided[row], rivals[row]) for row in np.flatnonzero(decided != rivals).tolist())


def in_words(
    fitted: Fitted,
    inputs: Inputs,
    found: Contributions,
    notes: list[str | None],
    count: int,
    threads: int,
    sign: int | None = None,
) -> list[list[str]]:
    """With a `sign`, only the columns that move the explained output that way."""
    columns, names = input_columns(fitted.schema), output_names(fitted.target)
    sizes, first_text = np.abs(found.parts) if sign is None else sign * found.parts, len(columns) - len(inputs.texts)
    least = _NEGLIGIBLE * np.maximum(np.abs(found.bases), np.abs(found.totals))

    def reason(row: int, index: int) -> str:
        value, name = cell(columns[index], values_at(inputs, index), row), names[found.outputs[row]]
        cause = f"{columns[index].name} being missing" if value is None else f"{columns[index].name} = {value}"
        effect = {
            "target": f"{name} by {roughly(sizes[row, index])}",
            "probability": f"the probability of {level(name)} by {roughly(100 * sizes[row, index])} points",
            "log_odds": f"the log odds of {level(name)} by {roughly(sizes[row, index])}",
        }[found.scale]
        way, words = np.sign(found.parts[row, index]), []
        if index >= first_text and row < ROWS_WITH_KEYWORDS:
            alone = inputs.take(np.array([row]))
            words = _keywords(fitted, alone, index - first_text, found.outputs[row], way, threads)
        through = f", most of all through {', '.join(map(level, words))}" if words else ""
        return f"{cause} {'raises' if way > 0 else 'lowers'} {effect}{through}"

    reasons, largest = [], np.argsort(-sizes, axis=1, kind="stable")[:, :count]
    for row, (indices, note) in enumerate(zip(largest, notes, strict=True)):
        own = [reason(row, index) for index in indices if sizes[row, index] > least[row]]
        reasons.append(([note] if note else [])[:count] + own[: max(count - bool(note), 0)])
    return reasons


def _keywords(fitted: Fitted, row: Inputs, text: int, output: int, sign: float, threads: int) -> list[str]:
    """The words in `row.texts[text]` that move `output` most in the direction of `sign`, the strongest first."""
    texts = tuple(replace(one, words=one.words.pruned()) for one in row.texts)
    row = replace(row, categories=tuple(one.pruned() for one in row.categories), texts=texts)
    words = row.texts[text].words
    codes = words.codes[:_WORDS_READ]
    tried = np.array(list(dict.fromkeys(codes.tolist()))[:_WORDS_TRIED], codes.dtype)
    if not len(tried):
        return []
    read = Words(words.take(np.arange(len(codes))), np.array([0, len(codes)]))
    row = replace(row, texts=(*row.texts[:text], read, *row.texts[text + 1 :]))
    copies = without_words(row, text, np.zeros(len(tried) + 1, np.int64), np.append(tried, -1))  # the last is whole
    # Before calibration, whose flat steps would hide a word.
    prediction = fitted.blend.predict(copies, threads).reshape(len(copies), -1)[:, output]
    pushes = sign * (prediction[-1] - prediction[:-1])
    order = np.argsort(-pushes, kind="stable")
    strong = words.values[tried[order[pushes[order] > _LEAST_SHARE * abs(pushes.max())]]]
    return [word for word in strong if not FILLER.fullmatch(word)][:_WORDS_NAMED]
