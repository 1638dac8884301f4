"""Rules that are tuned on validated rows: for a metric, or for a required precision or recall."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from foldwise.decision.rule import Aim, Rule
from foldwise.metrics import METRICS, Outcome

TUNED: dict[str, Aim] = {"f1": "f1", "balanced_accuracy": "balanced_accuracy", "mcc": "mcc"}
# With many classes, one number is tuned: how far rare classes are favoured. A scale for each class would overfit.
_FAVOURS = (0.0, 0.25, 0.5, 0.75, 1.0)


@dataclass(frozen=True)
class Cuts:
    """Every way to flag the rows above a threshold, from the fewest to all. Rows count as shares of the weight."""

    thresholds: np.ndarray  # midway between neighbouring probabilities
    hits: np.ndarray
    flagged: np.ndarray

    @classmethod
    def of(cls, outcome: Outcome) -> Self:
        positive = outcome.target.positive
        order = np.argsort(-outcome.response[:, positive])
        ordered = outcome.response[order, positive]
        weight = np.ones(len(order)) if outcome.weight is None else outcome.weight[order]
        weight = weight / weight.sum()
        ends = np.append(np.diff(ordered) != 0, True)
        above = ordered[ends]
        below = np.append(above[1:], 0)
        middle = (above + below) / 2
        hits = np.cumsum(weight * (outcome.truth[order] == positive))
        return cls(np.where(middle < above, middle, below), hits[ends], np.cumsum(weight)[ends])

    def scores(self, metric: str) -> np.ndarray:
        true = self.hits[-1]
        if metric == "f1":
            return 2 * self.hits / (true + self.flagged)
        covariance = self.hits - true * self.flagged
        if metric == "balanced_accuracy":
            return 0.5 + covariance / (2 * true * (1 - true))
        return covariance / np.sqrt(true * (1 - true) * np.maximum(self.flagged * (1 - self.flagged), 1e-18))


def tuned_rule(outcome: Outcome, metric: str) -> Rule:
    """The rule that scores best on these rows."""
    positive, classes = outcome.target.positive, outcome.response.shape[1]
    if metric not in TUNED or not np.ptp(outcome.truth):
        return Rule(positive=positive)
    if positive is not None:
        cuts = Cuts.of(outcome)
        return Rule(TUNED[metric], positive, float(np.clip(cuts.thresholds[cuts.scores(metric).argmax()], 0, 1)))
    rates = np.bincount(outcome.truth, outcome.weight, classes)
    rarity = np.divide(rates.max(), rates, out=np.ones(classes), where=rates > 0)

    def score(rule: Rule) -> float:
        decided = Outcome(
            outcome.target, outcome.truth, outcome.response, outcome.weight, rule.decide(outcome.response)
        )
        return METRICS[metric].score(decided) or 0.0

    return max((Rule(TUNED[metric], scales=rarity**favour) for favour in _FAVOURS), key=score)


def tuned_decisions(outcome: Outcome, metric: str) -> np.ndarray | None:
    """Class codes under the rule tuned for `metric` on these rows, or None if the metric has no rule to tune."""
    return tuned_rule(outcome, metric).decide(outcome.response) if metric in TUNED else None
