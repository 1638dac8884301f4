"""The fitted decision: all that comes after a blend's prediction."""

from dataclasses import field
from functools import cached_property

import numpy as np

from foldwise.models.decision.calibrator import Calibrator, normalised
from foldwise.models.decision.conformal import Conformal
from foldwise.models.decision.rule import DecisionRule, ExpectedOutcomes
from foldwise.store.checks import require, require_array
from foldwise.store.records import Json, record

MIN_RATE = 1e-9


@record("prevalence", eq=False)
class Prevalence:
    """Each class's share of the rows."""

    trained: np.ndarray  # what the calibrated probabilities assume
    real: np.ndarray | None = None  # what the user says

    def __post_init__(self) -> None:
        for name, rates in ("trained", self.trained), ("real", self.real):
            if rates is not None:
                require_array(self, name, np.float64, len(self.trained))
                require(self, name, rates.min() >= MIN_RATE / 2 and abs(rates.sum() - 1) < 1e-5)

    @cached_property
    def shift(self) -> np.ndarray | None:
        """By Bayes' rule, what multiplies each class's score."""
        return None if self.real is None else self.real / self.trained

    def weights(self, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """`weight`, scaled within each class so that these rows have the real base rates."""
        return weight if self.real is None else weight * self.real[y] / np.bincount(y, weight)[y]

    def summary(self) -> dict[str, Json]:
        return {"trained": self.trained.tolist(), "real": None if self.real is None else self.real.tolist()}


@record("decision", eq=False)
class Decision:
    """A regression has only `conformal`. `Decision()` leaves any prediction as it is, and picks the likeliest class."""

    calibrator: Calibrator | None = None
    prevalence: Prevalence | None = None
    rule: DecisionRule = field(default_factory=DecisionRule)
    expected: ExpectedOutcomes | None = None
    conformal: Conformal | None = None

    def __post_init__(self) -> None:
        require(self, "prevalence", self.calibrator is not None or self.prevalence is None)

    def fits(self, classes: int) -> bool:
        """Whether every part is for this many classes, or for a regression at 0."""
        if self.conformal is not None and len(self.conformal.by_class) not in (0, classes):
            return False
        if self.calibrator is None:
            return self.rule.aim == "likeliest" and self.expected is None
        return (
            len(self.calibrator.factors) == classes > 0
            and self.rule.fits(classes)
            and (self.prevalence is None or len(self.prevalence.trained) == classes)
            and (self.expected is None or len(self.expected.constant_costs) == classes)
        )

    @property
    def shift(self) -> np.ndarray | None:
        return None if self.prevalence is None else self.prevalence.shift

    def adjust(self, prediction: np.ndarray) -> np.ndarray:
        """The probabilities or values that users see: normalised(calibrator.scores(prediction) * shift)."""
        if self.calibrator is None:
            return prediction
        scores = self.calibrator.scores(prediction)
        if (shift := self.shift) is not None:
            scores *= shift
        return normalised(scores)

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """A class code for each row of adjusted probabilities."""
        return self.rule.decide(probabilities)

    def summary(self) -> dict[str, Json]:
        """Lists and matrices follow the order of the classes. A regression has None for all but `conformal`."""
        return {
            "calibration": None if self.calibrator is None else self.calibrator.summary(),
            "prevalence": None if self.prevalence is None else self.prevalence.summary(),
            "rule": None if self.calibrator is None else self.rule.summary(),
            "expected": None if self.expected is None else self.expected.summary(self.rule.positive),
            "conformal": None if self.conformal is None else self.conformal.summary(),
        }
