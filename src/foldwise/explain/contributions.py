"""Shapley values: each column's part in a prediction, on the scale that the user sees.

Every step after a member's own scores (its link, the blend's weights, the calibration) is replaced by a linear map that
is exact between the base and the row. So the explained output becomes a *direction*, weights on a member's prediction,
and the member shares out the change along it.
"""

import weakref
from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from foldwise.explain.background import background_of, background_rows
from foldwise.explain.columns import column_groups
from foldwise.explain.exact import exact_explainer
from foldwise.explain.importance import by_importance
from foldwise.explain.sampled import SamplingExplainer
from foldwise.fitted.record import Fitted
from foldwise.runtime.threads import spans
from foldwise.table.inputs import Inputs

PERMUTATIONS = 16
_BACKGROUND_ROWS = 256
_ROWS_AT_ONCE, _CELLS_AT_ONCE = 10_000, 2_000_000
_MIN_PROBABILITY = 1e-15


@dataclass(frozen=True)
class Contributions:
    """For each row, `bases` plus the sum of `parts` is `totals`."""

    prediction: np.ndarray  # as `FittedPipeline.predict` gives it
    outputs: np.ndarray  # the class that is explained; 0 for a regression
    bases: np.ndarray
    totals: np.ndarray
    parts: np.ndarray  # (rows, input columns)
    scale: str  # probability, log_odds or target
    sampled_share: float  # of the blend's weight


class _BlendExplainer:
    """What is prepared once for a model. It must not refer to the `Fitted`, which would then never be freed."""

    def __init__(self, fitted: Fitted, permutations: int) -> None:
        blend, blank, background = fitted.blend, fitted.schema.blank_row(), background_of(fitted)
        typical = background_rows(background, blend.encoders[0], blank, _BACKGROUND_ROWS)
        found = [(one, exact_explainer(one, blend.encoders[one.encoder], typical)) for one in blend.members]
        exact = [(member, explainer) for member, explainer in found if explainer]
        others = [member for member, explainer in found if not explainer]
        self.exact = blend.restricted_to([member for member, _ in exact]) if exact else None
        self.explainers = {id(member.predictor): explainer for member, explainer in exact}
        self.base = sum((member.weight * explainer.base for member, explainer in exact), np.zeros(()))
        self.sampler, self.sampled_share = None, sum(member.weight for member in others)
        if others:
            origins = background_rows(background, blend.encoders[0], blank, permutations)
            order = by_importance(fitted, fitted.insights.importances if fitted.insights else None)
            groups = column_groups(blank, background.date_leaders)
            self.sampler = SamplingExplainer(blend.restricted_to(others), origins, order, groups)
            self.base = self.base + self.sampled_share * self.sampler.base

    def shapley_values(self, inputs: Inputs, directions: np.ndarray, threads: int) -> np.ndarray:
        parts = np.zeros((len(inputs), inputs.columns))
        for member, features in self.exact.encoded(inputs) if self.exact else ():
            own = self.explainers[id(member.predictor)].shapley_values(features, directions, threads)
            parts += (1 - self.sampled_share) * member.weight * own
        if self.sampler:
            parts += self.sampled_share * self.sampler.shapley_values(inputs, directions, threads)
        return parts


# By the identity of a model, for as long as it lives, since a server explains one row at a time.
_prepared: dict[tuple[int, int], _BlendExplainer] = {}


def _explainer(fitted: Fitted, permutations: int) -> _BlendExplainer:
    if (key := (id(fitted), permutations)) not in _prepared:
        _prepared[key] = _BlendExplainer(fitted, permutations)
        weakref.finalize(fitted, _prepared.pop, key, None)
    return _prepared[key]


def contribute(
    fitted: Fitted,
    inputs: Inputs,
    threads: int,
    output: int | None = None,
    log_odds: bool = False,
    permutations: int = PERMUTATIONS,
) -> Contributions:
    """Explain the class `output`: by default a binary task's positive class, or each row's predicted class."""
    explainer, rows = _explainer(fitted, permutations), np.arange(len(inputs))
    prediction = fitted.blend.predict(inputs, threads)
    adjusted, is_regression = fitted.decision.adjust(prediction), fitted.target.is_regression
    output = fitted.target.positive if output is None else output
    outputs = (
        fitted.decision.decide(adjusted) if output is None and not is_regression else np.full(len(rows), output or 0)
    )
    if is_regression:
        bases, totals, directions = np.full(len(rows), explainer.base[0]), adjusted, np.ones((len(rows), 1))
    else:
        bases, totals = fitted.decision.adjust(explainer.base[None])[0, outputs], adjusted[rows, outputs]
        directions = _through_calibration(prediction - explainer.base, outputs, totals - bases)
    if log_odds:
        bases, totals = np.clip([bases, totals], _MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
        moved, slopes = directions * (prediction - explainer.base), 1 / (totals * (1 - totals))
        bases, totals, change = logit(bases), logit(totals), moved.sum(axis=1)
        directions *= np.divide(totals - bases, change, out=slopes, where=np.abs(totals - bases) > 1e-9)[:, None]
    parts = np.empty((len(rows), inputs.columns))
    for span in spans(len(rows), min(_ROWS_AT_ONCE, _CELLS_AT_ONCE // inputs.columns)):
        parts[slice(*span)] = explainer.shapley_values(inputs.take(np.arange(*span)), directions[slice(*span)], threads)
    scale = "target" if is_regression else "log_odds" if log_odds else "probability"
    return Contributions(adjusted, outputs, bases, totals, parts, scale, explainer.sampled_share)


def _through_calibration(steps: np.ndarray, outputs: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """The direction nearest to the output's own along which `steps` amount to `changes`. For two classes, a secant."""
    rows, lengths = np.arange(len(steps)), np.square(steps).sum(axis=1)
    excess = np.divide(changes - steps[rows, outputs], lengths, out=np.zeros(len(steps)), where=lengths > 1e-24)
    directions = excess[:, None] * steps
    directions[rows, outputs] += 1
    return directions
