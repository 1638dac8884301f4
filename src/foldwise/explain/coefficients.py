"""A linear model's coefficients in the user's units, with variance inflation factors and warnings of flipped signs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from foldwise.explain.columns import as_dense, input_columns
from foldwise.explain.losses import weights_of
from foldwise.explain.study import additive_form, best_of, dense_width, fit_alone
from foldwise.explain.words import CYCLE_NAMES, level, output_names, roughly, subject
from foldwise.families.base import LinearScores
from foldwise.fitted.insights import Coefficient, Coefficients
from foldwise.fitted.record import Fitted
from foldwise.models.encoders import DenseEncoder
from foldwise.models.encoders.sources import Source
from foldwise.table.dataset import Dataset
from foldwise.table.inputs import Inputs
from foldwise.table.schema import Column
from foldwise.table.target import Target

MAX_TERMS = 60
HIGH_VIF = 10
_CELLS, _LEAST_ROWS, _MOST_ROWS, _MOST_TEXTS = 200_000, 200, 3_000, 500
_SIDE_CELLS, _MOST_SIDE_CELLS, _LEAST_SIDE_ROWS, _SIDE_ROWS_PER_COLUMN = 300_000, 2_000_000, 1_000, 4
_MOST_COMPARED = 300
_CLEAR_SIGN = 2.0  # standard errors
_LARGEST_EXPONENT = 700
_AMOUNTS = ("number", "date", "gap", "length")


@dataclass(frozen=True)
class _LinearMember:
    name: str
    weight: float
    source: str
    encoder: DenseEncoder
    model: LinearScores


class _LinearTerms:
    """The columns of a linear model's matrix as terms that a user would name.

    A term has its column's index. A level is compared with its category's commonest one, and takes in the category's
    target encoding, which is then no term of its own.
    """

    def __init__(self, encoder: DenseEncoder, columns: Sequence[Column], sample: Inputs) -> None:
        self._encoder, self._columns, self._sources = encoder, columns, encoder.sources(sample)
        self._first_category = len(sample.numbers) + len(sample.dates)
        self._first_text = len(columns) - len(sample.texts)
        matrix, width = encoder.transform(sample), self._sources.starts[-1]
        self._matrix = matrix if isinstance(matrix, np.ndarray) else matrix.tocsc()
        means, squares = (np.asarray(one.mean(axis=0))[:width] for one in (matrix, matrix * matrix))
        scaled = len(encoder.scaler.has_missing)
        self.deviations = np.sqrt(np.maximum(squares - means**2, 0))
        self.deviations[:scaled] = encoder.scaler.moments[3]
        self.is_shown = np.ones(width, bool)
        self._references = np.full(width, -1)
        for source, span in self._spans():
            if source.kind in ("levels", "cycle"):
                self._references[span] = span.start + (means[span].argmax() if source.kind == "cycle" else 0)
            self.is_shown[span] = source.kind != "statistic" and (source.kind != "cycle" or means[span] > 0)
        self.is_shown[self._references[self._references >= 0]] = False
        amounts = sum(source.kind in _AMOUNTS and not source.is_missing for source in self._sources.runs)
        self.numbers = as_dense(self._matrix[:, :amounts])

    def _spans(self) -> Iterator[tuple[Source, slice]]:
        starts = self._sources.starts.tolist()
        return zip(self._sources.runs, map(slice, starts, starts[1:]), strict=False)

    def in_own_units(self, coefficients: np.ndarray) -> np.ndarray:
        """(outputs, terms), from the coefficients of the matrix."""
        encoder, values, statistics = self._encoder, coefficients[:, : len(self.is_shown)].copy(), {}
        values[:, : len(encoder.scaler.has_missing)] /= encoder.scaler.moments[3]
        for source, span in self._spans():
            if source.kind == "statistic":
                statistics[source.inputs] = values[:, span]
            elif source.kind == "levels" and source.inputs in statistics:
                category = source.inputs[0] - self._first_category
                has_column = encoder.levels[category].codes(encoder.indicators) >= 0
                encodings = encoder.embedding.target_encodings[category][has_column]
                values[:, span] += statistics[source.inputs] @ encodings.T
        return np.where(self._references >= 0, values - values[:, self._references], values)

    def compared(self, term: int) -> tuple[np.ndarray, np.ndarray]:
        """The sample's cells of a term, and the rows that it compares: for a level, its own and its reference's."""
        cells, reference = as_dense(self._matrix[:, [term]])[:, 0], self._references[term]
        if reference < 0:
            return cells, np.ones(len(cells), bool)
        return cells, cells + as_dense(self._matrix[:, [reference]])[:, 0] > 0

    def named(self, term: int) -> tuple[str, str]:
        """The user's column, and the term."""
        source, offset = self._sources.at(term)
        column, name = self._columns[source.inputs[-1]].name, subject(source, self._columns)
        if source.is_missing:
            return column, f"{name} is missing"
        if source.kind == "terms":
            vocabulary = self._encoder.vocabularies[source.inputs[0] - self._first_text]
            words = vocabulary.words.values
            slots = [offset] if offset < len(words) else divmod(vocabulary.pairs[offset - len(words)], len(words))
            return column, f"{name} has {level(' '.join(words[slot] for slot in slots))} (TF-IDF)"
        if source.kind in ("levels", "cycle"):
            own, other = (self._level(source, one) for one in (offset, offset + self._references[term] - term))
            return column, f"{name} = {own} (against {other})"
        return column, name

    def _level(self, source: Source, offset: int) -> str:
        if source.kind == "cycle":
            return CYCLE_NAMES[source.cycle][offset]
        levels = self._encoder.levels[source.inputs[0] - self._first_category]
        return level(levels.values[offset]) if offset < levels.leading(self._encoder.indicators) else "missing"


def extract_coefficients(fitted: Fitted, rows: Dataset, seed: int) -> Coefficients | None:
    """Those of the shipped model's heaviest linear member or, failing that, of the leaderboard's best linear model."""
    shown = _heaviest_linear(fitted) or _refitted_linear(fitted, rows, seed)
    if shown is None:
        return None
    most = _MOST_TEXTS if rows.inputs.texts else min(max(_CELLS // dense_width(fitted), _LEAST_ROWS), _MOST_ROWS)
    sample = rows.take(rows.layout.subset(most, seed))
    terms = _LinearTerms(shown.encoder, input_columns(fitted.schema), sample.inputs)
    outputs, coefficients = _oriented(shown.model, fitted.target)
    values = terms.in_own_units(coefficients)
    standardised = values * terms.deviations
    largest = np.argsort(-np.abs(standardised), axis=None, kind="stable")
    largest = largest[np.tile(terms.is_shown, len(outputs))[largest]]
    cells = zip(*np.unravel_index(largest[:MAX_TERMS], values.shape), strict=True)
    chosen = [(outputs[line], int(term), values[line, term], standardised[line, term]) for line, term in cells]
    found = _described(chosen, terms, sample, fitted.target)
    omitted = max(len(largest) - MAX_TERMS, 0)
    return Coefficients(shown.name, shown.weight, shown.source, _how_to_read(fitted.target), tuple(found), omitted)


def odds_ratio(coefficient: float) -> float | None:
    return math.exp(coefficient) if coefficient < _LARGEST_EXPONENT else None


def inflation_factors(scores: np.ndarray) -> np.ndarray:
    """For each column, 1 / (1 - R²) on the others: infinite if they give it, and NaN if it is constant."""
    centred = scores - scores.mean(axis=0)
    lengths = np.linalg.norm(centred, axis=0)
    varying = lengths > 1e-9
    unit = centred[:, varying] / lengths[varying]
    strengths, directions = np.linalg.eigh(unit.T @ unit)
    is_null, factors = strengths < 1e-10, np.full(len(lengths), np.nan)
    is_given = np.square(directions[:, is_null]).sum(axis=1) > 1e-8
    factors[varying] = np.where(is_given, np.inf, np.square(directions[:, ~is_null]) @ (1 / strengths[~is_null]))
    return factors


def _heaviest_linear(fitted: Fitted) -> _LinearMember | None:
    for member in sorted(fitted.blend.members, key=lambda member: -member.weight):
        encoder, model = fitted.blend.encoders[member.encoder], additive_form(member)
        if isinstance(encoder, DenseEncoder) and isinstance(model, LinearScores):
            source = f"These are the coefficients of {member.name}, " + (
                "the shipped model." if member.weight == 1 else f"which is {member.weight:.0%} of the shipped model."
            )
            return _LinearMember(member.name, member.weight, source, encoder, model)
    return None


def _refitted_linear(fitted: Fitted, rows: Dataset, seed: int) -> _LinearMember | None:
    entry, width = best_of(fitted, "linear"), dense_width(fitted)
    cells = width * fitted.target.n_outputs
    count = min(len(rows), max(_SIDE_CELLS // cells, _LEAST_SIDE_ROWS, _SIDE_ROWS_PER_COLUMN * width))
    if entry is None or count * cells > _MOST_SIDE_CELLS or (rows.inputs.texts and count > _MOST_TEXTS):
        return None
    sample = rows.take(rows.layout.subset(count, seed))
    # The penalty is weighed against a sum over the rows.
    penalty = float(entry.settings.get("penalty", 1) or 0) * len(sample) / len(rows)
    blend = fit_alone(fitted, "linear", entry.settings | {"penalty": penalty}, sample, seed)
    ranking = fitted.results.ranking
    source = (
        f"The shipped model has no linear part. These are the coefficients of {entry.name}, fitted on "
        f"{len(sample):,} training rows; its cross-validated {fitted.results.setup.metric} is "
        f"{roughly(entry.cv_mean)}, against {roughly(ranking.choice.cv_mean)} for {ranking.chosen}."
    )
    encoder, model = blend.encoders[0], additive_form(blend.members[0])
    assert isinstance(encoder, DenseEncoder) and isinstance(model, LinearScores)
    return _LinearMember(entry.name, 0.0, source, encoder, model)


def _oriented(model: LinearScores, target: Target) -> tuple[list[int], np.ndarray]:
    """The outputs, and a line of coefficients for each."""
    if target.is_multiclass:
        return list(range(len(target.classes))), model.coefficients - model.coefficients.mean(axis=0)
    return [target.positive or 0], -model.coefficients if target.positive == 0 else model.coefficients


def _how_to_read(target: Target) -> str:
    changed = target.name if target.is_regression else "the log odds of a class against the average class"
    if target.is_binary:
        changed = f"the log odds of {output_names(target)[target.positive or 0]!r}"
    return (
        f"Each is the change in {changed} for one unit more of a number, a day more of a date, or a level in place of "
        "the one named, with all other terms held fixed. It describes the model, which shrinks them, and no cause."
    )


def _described(
    chosen: Sequence[tuple[int, int, float, float]], terms: _LinearTerms, sample: Dataset, target: Target
) -> Iterator[Coefficient]:
    numbers, weight, names = terms.numbers, weights_of(sample), output_names(target)
    factors = inflation_factors(numbers) if numbers.shape[1] <= min(_MOST_COMPARED, len(sample) / 2) else np.empty(0)
    for output, term, value, standardised in chosen:
        outcome = sample.y if target.is_regression else sample.y == output
        cells, is_compared = terms.compared(term)
        own = _clear_sign(cells[is_compared], outcome[is_compared], weight[is_compared])
        factor = factors[term] if term < len(factors) else np.nan
        notes = [
            f"Taken alone, it goes {'up' if own > 0 else 'down'} with {names[output]!r}: the sign turns only when the "
            "other columns are held fixed." * bool(own * value < 0),
            "The other numbers give it exactly, so only their joint effect is known." * bool(factor == np.inf),
            "The other numbers nearly give it, so its size is uncertain." * bool(HIGH_VIF <= factor < np.inf),
        ]
        ratio = None if target.is_regression else odds_ratio(value)
        vif = float(factor) if np.isfinite(factor) else None
        (column, name), note = terms.named(term), " ".join(filter(None, notes))
        yield Coefficient(column, name, names[output], float(value) + 0.0, float(standardised) + 0.0, ratio, vif, note)


def _clear_sign(cells: np.ndarray, outcome: np.ndarray, weight: np.ndarray) -> int:
    """The sign of the correlation, or 0 if chance could explain it."""
    if len(cells) < 3:
        return 0
    shares, outcome = weight / weight.sum(), outcome / (np.abs(outcome).max() or 1.0)
    x, y = cells - shares @ cells, outcome - shares @ outcome
    covariance, error = shares @ (x * y), math.sqrt((shares @ x**2) * (shares @ y**2) * (shares @ shares))
    return int(np.sign(covariance)) if abs(covariance) > _CLEAR_SIGN * error > 1e-12 else 0
