"""The rule that turns probabilities into a class, and what it is expected to do."""

import numpy as np

from foldwise.objectives.metrics import METRICS
from foldwise.store.checks import require, require_array
from foldwise.store.records import Json, record

_STATED_AIMS = ("likeliest", "costs", "min_precision", "min_recall")


@record("decision_rule", eq=False)
class DecisionRule:
    """The first of these that is set decides, and ties go to the earlier class.

    threshold   the positive class if p[positive] > threshold, else the other
    scales      argmax of p[k] * scales[k]
    costs       argmin over k of the sum over j of p[j] * costs[j, k]
    none        argmax of p[k]
    """

    aim: str = "likeliest"  # or another of `_STATED_AIMS`, or the name of the metric that it is tuned for
    positive: int | None = None  # the positive class's code, in a binary task
    threshold: float | None = None
    scales: np.ndarray | None = None  # (classes,)
    costs: np.ndarray | None = None  # (true class, decided class)
    required: float | None = None  # the precision or recall that was asked for

    def __post_init__(self) -> None:
        require(self, "aim", self.aim in _STATED_AIMS or (self.aim in METRICS and METRICS[self.aim].tunes_rule))
        require(self, "positive", self.positive in (None, 0, 1))
        require(self, "threshold", self.threshold is None or (self.positive is not None and 0 <= self.threshold <= 1))
        require(self, "required", (self.required is not None) == (self.aim in ("min_precision", "min_recall")))
        require(self, "required", self.required is None or (self.positive is not None and 0 < self.required <= 1))
        require(self, "costs", self.costs is not None or self.aim != "costs")
        if self.scales is not None:
            require_array(self, "scales", np.float64, None)
            require(self, "scales", np.isfinite(self.scales).all())
        if self.costs is not None:
            require_array(self, "costs", np.float64, None, None)
            require(self, "costs", np.isfinite(self.costs).all())

    def fits(self, classes: int) -> bool:
        return (
            (self.positive is not None) == (classes == 2)
            and (self.scales is None or len(self.scales) == classes)
            and (self.costs is None or self.costs.shape == (classes, classes))
        )

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        if self.threshold is not None:
            above = probabilities[:, self.positive] > self.threshold
            return (above if self.positive else ~above).astype(np.int64)
        if self.scales is not None:
            return (probabilities * self.scales).argmax(axis=1)
        if self.costs is not None:
            return (probabilities @ self.costs).argmin(axis=1)
        return probabilities.argmax(axis=1)

    def summary(self) -> dict[str, Json]:
        return {
            "aim": self.aim,
            "threshold": 0.5 if self.positive is not None and self.aim == "likeliest" else self.threshold,
            "required": self.required,
            "scales": None if self.scales is None else self.scales.tolist(),
            "costs": None if self.costs is None else self.costs.tolist(),
        }


@record("expected_outcomes", eq=False)
class ExpectedOutcomes:
    """The rule on the validated rows, at the base rates in use. Without costs, a mistake costs 1."""

    confusion: np.ndarray | None  # (true class, decided class) shares of all rows; None for very many classes
    cost: float  # for each row
    constant_costs: np.ndarray  # (classes,): the cost for each row of always answering that class

    def __post_init__(self) -> None:
        require_array(self, "constant_costs", np.float64, None)
        require(self, "constant_costs", np.isfinite(self.constant_costs).all())
        if self.confusion is not None:
            require_array(self, "confusion", np.float64, len(self.constant_costs), len(self.constant_costs))
            require(self, "confusion", (self.confusion >= 0).all() and abs(self.confusion.sum() - 1) < 1e-6)

    def summary(self, positive: int | None) -> dict[str, Json]:
        precision = recall = None
        if self.confusion is not None and positive is not None:
            true_positives = self.confusion[positive, positive]
            totals = self.confusion[:, positive].sum(), self.confusion[positive].sum()
            precision, recall = (float(true_positives / total) if total else None for total in totals)
        return {
            "confusion": None if self.confusion is None else self.confusion.tolist(),
            "precision": precision,
            "recall": recall,
            "cost": self.cost,
            "constant_costs": self.constant_costs.tolist(),
        }
