"""Boosting's losses. Each formula takes scalars or vectors and gives (loss, gradient, hessian) at a raw score."""

import numpy as np

from foldwise.annotations import Vector
from foldwise.engines.trees.quantiles import weighted_quantile
from foldwise.models.trees.boosted import BINARY, PINBALL, POISSON, SQUARED, BoostingLoss
from foldwise.runtime.elementary import exp, log
from foldwise.runtime.kernels import kernel
from foldwise.runtime.vectors import absolute, maximum, select

# A share of 0 would make a starting score infinite.
_SMALLEST_SHARE = 1e-15


def best_constant(loss: BoostingLoss, y: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
    """The raw scores, one for each output, of least loss."""
    if loss.classes:
        totals = np.bincount(y.astype(np.intp), weight, loss.classes)
        scores = np.log(np.maximum(totals / totals.sum(), _SMALLEST_SHARE))
        return scores[1:] - scores[0] if loss.classes == 2 else scores - scores.mean()
    if loss.kind == PINBALL:
        values = np.array(y, np.float64)
        weights = np.ones(len(y)) if weight is None else np.array(weight, np.float64)
        return np.array([weighted_quantile(values, weights, loss.quantile)])
    mean = np.average(y.astype(np.float64, copy=False), weights=weight)
    return np.array([mean if loss.kind == SQUARED else np.log(max(mean, np.finfo(float).tiny))])


def pinball_slopes(loss: BoostingLoss) -> tuple[float, float]:
    """The pinball loss's gradient below and above the target."""
    return (-1.0, 1.0) if loss.name == "absolute_error" else (-loss.quantile, 1 - loss.quantile)


@kernel(inline=True)
def single_output(
    kind: int, raw: Vector, y: Vector, below: float, above: float, with_loss: bool
) -> tuple[Vector, Vector, Vector]:
    """Vector loss but MULTICLASS. Without `with_loss`, the first result may be wrong."""
    if kind == BINARY:
        small = exp(0.0 - absolute(raw))
        larger = 1.0 / (1.0 + small)
        smaller = small * larger
        loss = maximum(raw, 0.0) - y * raw
        if with_loss:
            loss -= log(larger)
        # Each side is written so that no digits cancel when the row is well fitted.
        return loss, select(raw > 0.0, (1.0 - y) - smaller, smaller - y), smaller * larger
    error = raw - y
    one = error * 0.0 + 1.0
    if kind == SQUARED:
        return 0.5 * error * error, error, one
    if kind == PINBALL:
        slope = select(error > 0.0, above, below)
        return slope * error, slope, one
    mean = exp(raw)
    if kind == POISSON:
        return mean - y * raw, mean - y, mean
    ratio = y / mean
    return raw + ratio, 1.0 - ratio, ratio


@kernel(inline=True)
def softmax_gradient(share: Vector, is_label: Vector) -> tuple[Vector, Vector]:
    """The gradient and hessian of MULTICLASS for a class whose probability is `share`."""
    return share - select(is_label, 1.0, 0.0), share * (1.0 - share)
