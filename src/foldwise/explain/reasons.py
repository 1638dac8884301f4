"""A row's largest contributions in words, and whether its prediction is a toss-up."""

from collections.abc import Iterator

import numpy as np

from foldwise.explain.columns import placed_columns, values_at
from foldwise.explain.contributions import Contributions, contribute
from foldwise.explain.keywords import keywords
from foldwise.explain.words import cell, level, output_names, roughly
from foldwise.families import family_of
from foldwise.fitted.record import Fitted
from foldwise.table.inputs import Inputs

# A row is on the boundary if moving its class's odds by this share changes the decision.
BOUNDARY = 1e-3
ROWS_WITH_KEYWORDS = 1_000
_NEGLIGIBLE = 1e-9  # of the base or the prediction: what rounding leaves


def top_reasons(fitted: Fitted, inputs: Inputs, count: int, threads: int) -> list[list[str]]:
    """Up to `count` sentences for each row. An undecided row's first one says so."""
    found = contribute(fitted, inputs, threads)
    return in_words(fitted, inputs, found, undecided(fitted, inputs, found.prediction, threads), count, threads)


def undecided(fitted: Fitted, inputs: Inputs, prediction: np.ndarray, threads: int) -> list[str | None]:
    """For each row that could as well have gone to another class, a sentence that says why."""
    notes: list[str | None] = [None] * len(inputs)
    if fitted.target.task == "regression":
        return notes
    names, tests = output_names(fitted.target), [(prediction, "the row lies on the boundary")]
    member, *others = fitted.blend.members
    if not others and (
        votes := family_of(member.family).raw_votes(member.predictor, lambda: fitted.blend.predict(inputs, threads))
    ):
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
    columns, names = placed_columns(fitted.schema), output_names(fitted.target)
    sizes, first_text = np.abs(found.parts) if sign is None else sign * found.parts, len(columns) - len(inputs.texts)
    least = _NEGLIGIBLE * np.maximum(np.abs(found.bases), np.abs(found.totals))

    def reason(row: int, place: int) -> str:
        value, name = cell(columns[place], values_at(inputs, place), row), names[found.outputs[row]]
        cause = f"{columns[place].name} being missing" if value is None else f"{columns[place].name} = {value}"
        effect = {
            "target": f"{name} by {roughly(sizes[row, place])}",
            "probability": f"the probability of {level(name)} by {roughly(100 * sizes[row, place])} points",
            "log_odds": f"the log odds of {level(name)} by {roughly(sizes[row, place])}",
        }[found.scale]
        way, words = np.sign(found.parts[row, place]), []
        if place >= first_text and row < ROWS_WITH_KEYWORDS:
            words = keywords(fitted, inputs.take(np.array([row])), place - first_text, found.outputs[row], way, threads)
        through = f", most of all through {', '.join(map(level, words))}" if words else ""
        return f"{cause} {'raises' if way > 0 else 'lowers'} {effect}{through}"

    reasons = []
    for row, (places, note) in enumerate(zip(np.argsort(-sizes, axis=1, kind="stable")[:, :count], notes, strict=True)):
        own = [reason(row, place) for place in places if sizes[row, place] > least[row]]
        reasons.append(([note] if note else [])[:count] + own[: max(count - bool(note), 0)])
    return reasons
