"""Rules that are tuned on validated rows: for a metric, or for a required precision or recall."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from foldwise.decision.calibration_set import CalibrationSet
from foldwise.errors import InputError
from foldwise.models.decision.rule import DecisionRule
from foldwise.objectives.metrics import Metric, Outcome
from foldwise.objectives.objective import Objective
from foldwise.table.target import Target

# With many classes, one number is tuned: how far rare classes are favoured. A scale for each class would overfit.
_FAVOURS = (0.0, 0.25, 0.5, 0.75, 1.0)
_GRID_THRESHOLDS = 64  # that are scored for a metric with no `threshold_merits`
# A threshold that only just meets the requirement on validated rows would miss it on half of all new tables.
MARGIN = 1.0  # standard errors
MIN_TRUE_POSITIVES = 5  # a precision that rests on fewer rows is noise


@dataclass(frozen=True)
class ThresholdSweep:
    """Every way to flag the rows above a threshold, from the fewest rows to all."""

    thresholds: np.ndarray  # midway between neighbouring probabilities
    order: np.ndarray  # rows, likeliest to be positive first
    ends: np.ndarray  # for each cut, the last index in `order` that it flags

    @classmethod
    def of(cls, proba: np.ndarray) -> Self:
        """`proba` has each row's probability of being positive."""
        order = np.argsort(-proba)
        ordered = np.append(proba[order], -1)
        ends = np.flatnonzero(np.diff(ordered))
        above, below = ordered[ends], np.maximum(ordered[ends + 1], 0)
        middle = (above + below) / 2
        return cls(np.clip(np.where(middle < above, middle, below), 0, 1), order, ends)

    def total(self, values: np.ndarray) -> np.ndarray:
        """For each cut, the sum of `values` over the rows that it flags."""
        return np.cumsum(values[self.order])[self.ends]


def default_rule(objective: Objective) -> DecisionRule:
    """The rule where the user states none, short of any threshold that has to be tuned."""
    metric = objective.metric
    return DecisionRule(metric.name if metric.tunes_rule else "likeliest", objective.target.positive)


def tuned_rule(outcome: Outcome, metric: Metric) -> DecisionRule:
    """The rule that scores best on these rows."""
    positive, classes = outcome.target.positive, outcome.prediction.shape[1]
    if not metric.tunes_rule or not np.ptp(outcome.y):
        return DecisionRule(positive=positive)

    def merit(rule: DecisionRule) -> float:
        score = metric.score(replace(outcome, decided=rule.decide(outcome.prediction)))
        return -np.inf if score is None else metric.sign * score

    if positive is None:
        rates = np.bincount(outcome.y, outcome.weight, classes)
        rarity = np.divide(rates.max(), rates, out=np.ones(classes), where=rates > 0)
        return max((DecisionRule(metric.name, scales=rarity**favour) for favour in _FAVOURS), key=merit)
    sweep = ThresholdSweep.of(outcome.prediction[:, positive])
    true_positives, flagged = sweep.total(outcome.shares * (outcome.y == positive)), sweep.total(outcome.shares)
    if (merits := metric.threshold_merits(true_positives, flagged)) is not None:
        return DecisionRule(metric.name, positive, float(sweep.thresholds[merits.argmax()]))
    # Evenly spaced in the share of rows flagged plus recall, which resolves a rare class too.
    progress = flagged + true_positives / true_positives[-1]
    grid = np.unique(np.searchsorted(progress, np.linspace(0, progress[-1], _GRID_THRESHOLDS)))
    return max(
        (DecisionRule(metric.name, positive, threshold) for threshold in sweep.thresholds[grid].tolist()), key=merit
    )


def tuned_decisions(outcome: Outcome, metric: Metric) -> np.ndarray | None:
    """Class codes under the rule tuned for `metric` on these rows, or None if the metric has no rule to tune."""
    return tuned_rule(outcome, metric).decide(outcome.prediction) if metric.tunes_rule else None


def required_rule(rule: DecisionRule, target: Target, cal_set: CalibrationSet) -> DecisionRule:
    """The most recall at `rule`'s precision, or the fewest false positives at its recall; with a margin if possible."""
    required, is_positive = float(rule.required or 0), cal_set.y == target.positive
    if not is_positive.any():
        raise InputError(f"No validated row is of the positive class, so {rule.aim} cannot be set. Give more rows.")
    sweep = ThresholdSweep.of(cal_set.prediction[:, target.positive])

    def tally(members: np.ndarray) -> np.ndarray:
        """(2, cuts): the weight of the flagged members, and its variance. A row's repeats do not vary apart."""
        weight = cal_set.weight * members
        return np.array([sweep.total(weight), sweep.total(weight**2 * cal_set.appearances)])

    good = tally(is_positive)
    bad = tally(~is_positive) if rule.aim == "min_precision" else good[:, -1:] - good
    # One more bad row may be just out of sight, which matters when few were seen or each weighs much.
    kind = ~is_positive if rule.aim == "min_precision" else is_positive
    unseen = (cal_set.weight * cal_set.appearances)[kind].mean() ** 2 if kind.any() else 1.0
    surplus = (1 - required) * good[0] - required * bad[0]
    margins = surplus / np.sqrt((1 - required) ** 2 * good[1] + required**2 * (bad[1] + unseen))
    if rule.aim == "min_precision":
        true_positives = sweep.total(is_positive / cal_set.appearances)
        trusted = true_positives >= min(MIN_TRUE_POSITIVES, true_positives[-1]) - 1e-9
        margins[~trusted] = -np.inf
        if margins.max() < -1e-9:
            best = np.floor(1000 * (good[0] / (good[0] + bad[0]))[trusted].max()) / 1000
            raise InputError(
                f"No threshold reaches a precision of {required:g} on the validated rows; the best is {best:g}. "
                "Ask for less, or give costs instead."
            )
    meeting = np.flatnonzero(margins >= min(MARGIN, margins.max()) - 1e-9)
    threshold = sweep.thresholds[meeting[-1 if rule.aim == "min_precision" else 0]]
    return DecisionRule(rule.aim, target.positive, float(threshold), required=required)
