"""A fitted map from a blend's probabilities to ones that mean what they say."""

from dataclasses import field
from typing import Literal

import numpy as np

from foldwise.store.checks import require, require_array
from foldwise.store.records import Json, record

MIN_PROBABILITY = 1e-12  # no probability is nearer to 0 or 1
MAX_POWER = 10.0  # MIN_PROBABILITY to this power, times any factor, is still a normal float
MAX_FACTOR = 1e30

Method = Literal["none", "temperature", "sigmoid", "isotonic"]


@record("calibrator", eq=False)
class Calibrator:
    """Scores that are proportional to the calibrated probabilities.

    With knots, of two classes only: s = interp(p[1], knots, levels), flat beyond the ends, and the scores are 1 - s, s.
    Without: score[k] = max(p[k], floor) ** power * factors[k].
    """

    method: Method
    factors: np.ndarray  # (classes,)
    power: float = 1.0  # 1 / temperature
    floor: float = MIN_PROBABILITY
    knots: np.ndarray = field(default_factory=lambda: np.empty(0))  # ascending
    levels: np.ndarray = field(default_factory=lambda: np.empty(0))
    losses: dict[str, float] = field(default_factory=dict)  # each method's cross-validated log loss

    def __post_init__(self) -> None:
        require_array(self, "factors", np.float64, None)
        require(self, "factors", ((self.factors >= 1 / MAX_FACTOR) & (self.factors <= MAX_FACTOR)).all())
        require(self, "power", 0 < self.power <= MAX_POWER)
        require(self, "floor", MIN_PROBABILITY <= self.floor < 1)
        require_array(self, "knots", np.float64, None)
        require(self, "knots", np.isfinite(self.knots).all() and (np.diff(self.knots) > 0).all())
        require(self, "knots", (len(self.knots) > 0) == (self.method == "isotonic"))
        require(self, "method", self.method != "isotonic" or len(self.factors) == 2)
        require_array(self, "levels", np.float64, len(self.knots))
        require(self, "levels", ((self.levels > 0) & (self.levels < 1)).all())

    def scores(self, prediction: np.ndarray) -> np.ndarray:
        """A new (rows, classes) array."""
        if len(self.knots):
            scores = np.empty(prediction.shape)
            scores[:, 1] = second = np.interp(prediction[:, 1], self.knots, self.levels)
            scores[:, 0] = 1 - second
            return scores
        scores = np.maximum(prediction, self.floor, dtype=np.float64)
        if self.power != 1:
            scores **= self.power
        scores *= self.factors
        return scores

    def summary(self) -> dict[str, Json]:
        temperature = 1 / self.power if self.method in ("temperature", "sigmoid") else None
        return {"method": self.method, "temperature": temperature, "log_loss": dict(self.losses)}


def normalised(scores: np.ndarray) -> np.ndarray:
    """In place: score / sum * (1 - classes * MIN_PROBABILITY) + MIN_PROBABILITY."""
    scores *= (1 - scores.shape[1] * MIN_PROBABILITY) / np.add.reduce(scores, axis=1, keepdims=True)
    scores += MIN_PROBABILITY
    return scores
