"""Rules that are tuned on validated rows: for a metric, or for a required precision or recall."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from foldwise.models.decision.rule import Aim, Rule
from foldwise.objectives.metrics import METRICS, Outcome

TUNED: dict[str, Aim] = {"f1": "f1", "balanced_accuracy": "balanced_accuracy", "mcc": "mcc"}
# With many classes, one number is tuned: how far rare classes are favoured. A scale for each class would overfit.
_FAVOURS = (0.0, 0.25, 0.5, 0.75, 1.0)


@dataclass(frozen=True)
class Cuts:
    """Every way to flag the rows above a threshold, from the fewest rows to all."""

    thresholds: np.ndarray  # midway between neighbouring probabilities
    order: np.ndarray  # rows, likeliest to be positive first
    ends: np.ndarray  # for each cut, the last place in `order` that it flags

    @classmethod
    def of(cls, chances: np.ndarray) -> Self:
        """`chances` has each row's probability of being positive."""
        order = np.argsort(-chances)
        ordered = np.append(chances[order], -1)
        ends = np.flatnonzero(np.diff(ordered))
        above, below = ordered[ends], np.maximum(ordered[ends + 1], 0)
        middle = (above + below) / 2
        return cls(np.clip(np.where(middle < above, middle, below), 0, 1), order, ends)

    def total(self, values: np.ndarray) -> np.ndarray:
        """For each cut, the sum of `values` over the rows that it flags."""
        return np.cumsum(values[self.order])[self.ends]


def _best_threshold(outcome: Outcome, metric: str) -> float:
    cuts = Cuts.of(outcome.prediction[:, outcome.target.positive])
    weight = np.ones(len(outcome.y)) if outcome.weight is None else outcome.weight
    shares = weight / weight.sum()
    hits, flagged = cuts.total(shares * (outcome.y == outcome.target.positive)), cuts.total(shares)
    if metric == "f1":
        merits = hits / (hits[-1] + flagged)
    else:  # balanced accuracy rises with the covariance of truth and decision, and MCC is their correlation
        merits = hits - hits[-1] * flagged
        if metric == "mcc":
            merits /= np.sqrt(np.maximum(flagged * (1 - flagged), 1e-12))
    return float(cuts.thresholds[merits.argmax()])


def tuned_rule(outcome: Outcome, metric: str) -> Rule:
    """The rule that scores best on these rows."""
    positive, classes = outcome.target.positive, outcome.prediction.shape[1]
    if metric not in TUNED or not np.ptp(outcome.y):
        return Rule(positive=positive)
    if positive is not None:
        return Rule(TUNED[metric], positive, _best_threshold(outcome, metric))
    rates = np.bincount(outcome.y, outcome.weight, classes)
    rarity = np.divide(rates.max(), rates, out=np.ones(classes), where=rates > 0)

    def score(rule: Rule) -> float:
        return METRICS[metric].score(replace(outcome, decided=rule.decide(outcome.prediction))) or 0.0

    return max((Rule(TUNED[metric], scales=rarity**favour) for favour in _FAVOURS), key=score)


def tuned_decisions(outcome: Outcome, metric: str) -> np.ndarray | None:
    """Class codes under the rule tuned for `metric` on these rows, or None if the metric has no rule to tune."""
    return tuned_rule(outcome, metric).decide(outcome.prediction) if metric in TUNED else None
