"""Boosting's losses. Each formula takes scalars or vectors and gives (loss, gradient, hessian) at a raw score."""

from typing import Any

import numpy as np

from foldwise.engines.trees.quantiles import weighted_quantile
from foldwise.objectives.links import softmax
from foldwise.runtime.elementary import exp, log
from foldwise.runtime.kernels import kernel
from foldwise.runtime.vectors import absolute, maximum, select
from foldwise.store.records import record

SQUARED, PINBALL, POISSON, GAMMA, BINARY, MULTICLASS = range(6)
_KINDS = {"squared_error": SQUARED, "absolute_error": PINBALL, "quantile": PINBALL, "poisson": POISSON, "gamma": GAMMA}
# A share of 0 would make a starting score infinite.
_SMALLEST_SHARE = 1e-15


@record("boosting_loss")
class BoostingLoss:
    name: str
    classes: int = 0
    quantile: float = 0.5

    def __post_init__(self) -> None:
        if self.name not in ("log_loss", *_KINDS) or (self.name == "log_loss") != (self.classes >= 2):
            raise ValueError(f"there is no loss {self.name!r} for {self.classes} classes")

    @property
    def kind(self) -> int:
        return _KINDS.get(self.name, BINARY if self.classes == 2 else MULTICLASS)

    @property
    def outputs(self) -> int:
        """Raw scores for each row, and so trees in each round."""
        return self.classes if self.classes > 2 else 1

    @property
    def slopes(self) -> tuple[float, float]:
        """The pinball loss's gradient below and above the target."""
        return (-1.0, 1.0) if self.name == "absolute_error" else (-self.quantile, 1 - self.quantile)

    def best_constant(self, target: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
        """The raw scores, one for each output, of least loss."""
        if self.classes:
            totals = np.bincount(target.astype(np.intp), weight, self.classes)
            scores = np.log(np.maximum(totals / totals.sum(), _SMALLEST_SHARE))
            return scores[1:] - scores[0] if self.classes == 2 else scores - scores.mean()
        if self.kind == PINBALL:
            values = np.array(target, np.float64)
            weights = np.ones(len(target)) if weight is None else np.array(weight, np.float64)
            return np.array([weighted_quantile(values, weights, self.quantile)])
        mean = np.average(target.astype(np.float64, copy=False), weights=weight)
        return np.array([mean if self.kind == SQUARED else np.log(max(mean, np.finfo(float).tiny))])

    def prediction(self, raw: np.ndarray) -> np.ndarray:
        """(rows, classes) probabilities or (rows,) values, from (rows, outputs) raw scores."""
        if self.classes > 2:
            return softmax(raw)
        if self.classes == 2:
            odds, shares = np.exp(np.minimum(raw[:, 0], 700.0)), np.empty((len(raw), 2))
            np.multiply(np.divide(1.0, odds + 1.0, out=shares[:, 0]), odds, out=shares[:, 1])
            return shares
        return np.exp(raw[:, 0]) if self.kind in (POISSON, GAMMA) else raw[:, 0]


@kernel(inline=True)
def single_output(
    kind: int, raw: Any, target: Any, below: float, above: float, with_loss: bool
) -> tuple[Any, Any, Any]:
    """Any loss but MULTICLASS. Without `with_loss`, the first result may be wrong."""
    if kind == BINARY:
        small = exp(0.0 - absolute(raw))
        larger = 1.0 / (1.0 + small)
        smaller = small * larger
        loss = maximum(raw, 0.0) - target * raw
        if with_loss:
            loss -= log(larger)
        # Each side is written so that no digits cancel when the row is well fitted.
        return loss, select(raw > 0.0, (1.0 - target) - smaller, smaller - target), smaller * larger
    error = raw - target
    one = error * 0.0 + 1.0
    if kind == SQUARED:
        return 0.5 * error * error, error, one
    if kind == PINBALL:
        slope = select(error > 0.0, above, below)
        return slope * error, slope, one
    mean = exp(raw)
    if kind == POISSON:
        return mean - target * raw, mean - target, mean
    ratio = target / mean
    return raw + ratio, 1.0 - ratio, ratio


@kernel(inline=True)
def one_class(share: Any, is_truth: Any) -> tuple[Any, Any]:
    """The gradient and hessian of MULTICLASS for a class whose probability is `share`."""
    return share - select(is_truth, 1.0, 0.0), share * (1.0 - share)
