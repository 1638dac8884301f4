"""A linear model's coefficients in the user's units, and what to beware of in reading them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from foldwise.explain.columns import placed_columns
from foldwise.explain.losses import weights_of
from foldwise.explain.refits import best_of, dense_width, fit_alone
from foldwise.explain.terms import Terms
from foldwise.explain.words import output_names, roughly
from foldwise.features import DenseEncoder
from foldwise.fitted.insights import Coefficient, Coefficients
from foldwise.fitted.record import Fitted
from foldwise.models.linear import LinearModel
from foldwise.table.dataset import Dataset
from foldwise.table.target import Target

MAX_TERMS = 60
HIGH_VIF = 10
_CELLS, _LEAST_ROWS, _MOST_ROWS, _MOST_TEXTS = 200_000, 200, 3_000, 500
_SIDE_CELLS, _MOST_SIDE_CELLS, _LEAST_SIDE_ROWS, _SIDE_ROWS_PER_COLUMN = 300_000, 2_000_000, 1_000, 4
_MOST_COMPARED = 300
_CLEAR_SIGN = 2.0  # standard errors
_LARGEST_EXPONENT = 700


@dataclass(frozen=True)
class _Shown:
    name: str
    weight: float
    source: str
    encoder: DenseEncoder
    model: LinearModel


def read_coefficients(fitted: Fitted, rows: Dataset, seed: int) -> Coefficients | None:
    """Those of the shipped model's heaviest linear member or, failing that, of the leaderboard's best linear model."""
    shown = _member(fitted) or _outsider(fitted, rows, seed)
    if shown is None:
        return None
    most = _MOST_TEXTS if rows.inputs.texts else min(max(_CELLS // dense_width(fitted), _LEAST_ROWS), _MOST_ROWS)
    sample = rows.take(rows.layout.subset(most, seed))
    terms = Terms(shown.encoder, placed_columns(fitted.schema), sample.inputs)
    outputs, coefficients = _oriented(shown.model, fitted.target)
    values = terms.in_own_units(coefficients)
    standardised = values * terms.deviations
    largest = np.argsort(-np.abs(standardised), axis=None, kind="stable")
    largest = largest[np.tile(terms.is_shown, len(outputs))[largest]]
    chosen = zip(*np.unravel_index(largest[:MAX_TERMS], values.shape), strict=True)
    found = _described(
        [(outputs[o], int(t), values[o, t], standardised[o, t]) for o, t in chosen], terms, sample, fitted.target
    )
    omitted = max(len(largest) - MAX_TERMS, 0)
    return Coefficients(shown.name, shown.weight, shown.source, _reading(fitted.target), tuple(found), omitted)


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


def _member(fitted: Fitted) -> _Shown | None:
    members = [member for member in fitted.blend.members if isinstance(member.predictor, LinearModel)]
    if not members:
        return None
    member = max(members, key=lambda member: member.weight)
    source = f"These are the coefficients of {member.name}, " + (
        "the shipped model." if member.weight == 1 else f"which is {member.weight:.0%} of the shipped model."
    )
    source += " They are from before it was retrained with the test rows." * (fitted.results.refit == "all")
    encoder = fitted.blend.encoders[member.encoder]
    assert isinstance(encoder, DenseEncoder) and isinstance(member.predictor, LinearModel)
    return _Shown(member.name, member.weight, source, encoder, member.predictor)


def _outsider(fitted: Fitted, rows: Dataset, seed: int) -> _Shown | None:
    standing, width = best_of(fitted, "linear"), dense_width(fitted)
    cells = width * (len(fitted.target.classes) if fitted.target.task == "multiclass" else 1)
    count = min(len(rows), max(_SIDE_CELLS // cells, _LEAST_SIDE_ROWS, _SIDE_ROWS_PER_COLUMN * width))
    if standing is None or count * cells > _MOST_SIDE_CELLS or (rows.inputs.texts and count > _MOST_TEXTS):
        return None
    sample = rows.take(rows.layout.subset(count, seed))
    # The penalty is weighed against a sum over the rows.
    penalty = float(standing.settings.get("penalty", 1) or 0) * len(sample) / len(rows)
    blend = fit_alone(fitted, "linear", standing.settings | {"penalty": penalty}, sample, seed)
    ranking = fitted.results.ranking
    source = (
        f"The shipped model has no linear part. These are the coefficients of {standing.name}, fitted on "
        f"{len(sample):,} training rows; its cross-validated {fitted.results.setup.metric} is "
        f"{roughly(standing.cv_mean)}, against {roughly(ranking.choice.cv_mean)} for {ranking.chosen}."
    )
    encoder, model = blend.encoders[0], blend.members[0].predictor
    assert isinstance(encoder, DenseEncoder) and isinstance(model, LinearModel)
    return _Shown(standing.name, 0.0, source, encoder, model)


def _oriented(model: LinearModel, target: Target) -> tuple[list[int], np.ndarray]:
    """The outputs, and a line of coefficients for each."""
    if target.task == "multiclass":
        return list(range(len(target.classes))), model.coefficients - model.coefficients.mean(axis=0)
    return [target.positive or 0], -model.coefficients if target.positive == 0 else model.coefficients


def _reading(target: Target) -> str:
    changed = {
        "regression": target.name,
        "binary": f"the log odds of {output_names(target)[target.positive or 0]!r}",
        "multiclass": "the log odds of a class against the average class",
    }[target.task]
    return (
        f"Each is the change in {changed} for one unit more of a number, a day more of a date, or a level in place of "
        "the one named, with all other terms held fixed. It describes the model, which shrinks them, and no cause."
    )


def _described(
    chosen: Sequence[tuple[int, int, float, float]], terms: Terms, sample: Dataset, target: Target
) -> Iterator[Coefficient]:
    numbers, weight, names = terms.numbers, weights_of(sample), output_names(target)
    factors = inflation_factors(numbers) if numbers.shape[1] <= min(_MOST_COMPARED, len(sample) / 2) else np.empty(0)
    for output, term, value, standardised in chosen:
        outcome = sample.y == output if target.task != "regression" else sample.y
        cells, is_compared = terms.compared(term)
        own = _clear_sign(cells[is_compared], outcome[is_compared], weight[is_compared])
        factor = factors[term] if term < len(factors) else np.nan
        notes = [
            f"Taken alone, it goes {'up' if own > 0 else 'down'} with {names[output]!r}: the sign turns only when the "
            "other columns are held fixed." * bool(own * value < 0),
            "The other numbers give it exactly, so only their joint effect is known." * bool(factor == np.inf),
            "The other numbers nearly give it, so its size is uncertain." * bool(HIGH_VIF <= factor < np.inf),
        ]
        ratio = None if target.task == "regression" else odds_ratio(value)
        vif = float(factor) if np.isfinite(factor) else None
        (column, name), note = terms.named(term), " ".join(filter(None, notes))
        yield Coefficient(column, name, names[output], float(value) + 0.0, float(standardised) + 0.0, ratio, vif, note)


def _clear_sign(cells: np.ndarray, outcome: np.ndarray, weight: np.ndarray) -> int:
    """The sign of the correlation, or 0 if luck could explain it."""
    if len(cells) < 3:
        return 0
    shares, outcome = weight / weight.sum(), outcome / (np.abs(outcome).max() or 1.0)
    x, y = cells - shares @ cells, outcome - shares @ outcome
    covariance, error = shares @ (x * y), math.sqrt((shares @ x**2) * (shares @ y**2) * (shares @ shares))
    return int(np.sign(covariance)) if abs(covariance) > _CLEAR_SIGN * error > 1e-12 else 0
