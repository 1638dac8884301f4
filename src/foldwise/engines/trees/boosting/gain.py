"""The regularised gain, for scalars or vectors. G and H are a side's gradient and hessian sums."""

from typing import NamedTuple

import numpy as np

from foldwise.annotations import Vector
from foldwise.engines.trees.boosting.quantization import unpack
from foldwise.engines.trees.boosting.state import Params, Progress, Split
from foldwise.runtime.kernels import kernel
from foldwise.runtime.vectors import absolute, maximum, minimum


class GainTerms(NamedTuple):
    """What every split of one node is judged by, in the units of the packed sums."""

    total: int
    gradient: float
    hessian: float
    l1: float
    l2: float
    lower: float
    upper: float
    smoothing: float  # of the means by which levels are ranked
    min_hessian: int
    sufficient_hessian: int  # a side with this much must have enough rows
    min_rows: int
    count_bits: int
    gradient_shift: int


@kernel(inline=True)
def value_unit(params: Params, progress: Progress) -> float:
    """A leaf value of 1, in packed units."""
    return params.gradient_unit * progress.gradient_scale / (params.hessian_unit * progress.hessian_scale)


@kernel(inline=True)
def terms_for(params: Params, progress: Progress, total: int, lower: float, upper: float) -> GainTerms:
    gradient, hessian, _ = unpack(total, params.count_bits, params.gradient_shift)
    hessian_unit, unit = params.hessian_unit * progress.hessian_scale, value_unit(params, progress)
    return GainTerms(
        total,
        np.float64(gradient),
        np.float64(hessian),
        params.l1 * params.gradient_unit * progress.gradient_scale,
        params.l2 * hessian_unit,
        lower * unit,
        upper * unit,
        params.level_smoothing * hessian_unit,
        int(min(max(np.ceil(params.min_hessian * hessian_unit), 1.0), 2.0**31 - 1)),
        int(min(progress.sufficient_hessian, 2.0**31 - 1)),
        params.min_leaf_rows,
        params.count_bits,
        params.gradient_shift,
    )


@kernel(inline=True)
def is_large_enough(terms: GainTerms, hessian: Vector, count: Vector) -> Vector:
    return (hessian >= terms.min_hessian) & ((count >= terms.min_rows) | (hessian >= terms.sufficient_hessian))


@kernel(inline=True)
def has_enough(terms: GainTerms, side: int) -> bool:
    """`is_large_enough`, for a packed sum."""
    _, hessian, count = unpack(side, terms.count_bits, terms.gradient_shift)
    return is_large_enough(terms, hessian, count)


@kernel(inline=True)
def beats(gain: float, column: int, candidate: Split) -> bool:
    """Ties go to the first column, so that the grouping of columns into tasks cannot matter."""
    return gain > candidate.gain or (gain == candidate.gain and column < candidate.column)


@kernel(inline=True)
def newton_value(gradient: Vector, hessian: Vector, l1: float, l2: float, lower: float, upper: float) -> Vector:
    """The v within bounds that minimises G·v + (H + l2)·v²/2 + l1·|v|."""
    shrunk = minimum(maximum(gradient, 0.0 - l1), l1) - gradient
    return minimum(maximum(shrunk / (hessian + l2), lower), upper)


@kernel(inline=True)
def side_score(terms: GainTerms, gradient: Vector, hessian: Vector) -> tuple[Vector, Vector]:
    """A side's value, and twice the loss that it removes: G²/(H + l2) where no l1 or bound applies."""
    value = newton_value(gradient, hessian, terms.l1, terms.l2, terms.lower, terms.upper)
    return value, 0.0 - (2.0 * (gradient * value + terms.l1 * absolute(value)) + (hessian + terms.l2) * value * value)


@kernel(inline=True)
def split_score(terms: GainTerms, gradient: Vector, hessian: Vector) -> tuple[Vector, Vector, Vector]:
    """The left value, the right value and the sum of both sides' scores, from the left side's sums."""
    left, left_score = side_score(terms, gradient, hessian)
    right, right_score = side_score(terms, terms.gradient - gradient, terms.hessian - hessian)
    return left, right, left_score + right_score


@kernel(inline=True)
def fast_score(terms: GainTerms, gradient: Vector, hessian: Vector) -> Vector:
    """A stand-in for `split_score` where no l1 or bound applies, with one division and no cancellation.

    With a = H_L + l2, b = H_R + l2 and T = a + b:  G_L²/a + G_R²/b = G²/T + T·(G_L - a·G/T)²/(a·b).
    This is the last term without its factor T.
    """
    both = terms.hessian + 2 * terms.l2
    left = hessian + terms.l2
    surplus = gradient - left * (terms.gradient / both)
    return surplus * surplus / (left * (both - left))


@kernel(inline=True)
def from_fast_score(terms: GainTerms, score: float) -> float:
    both = terms.hessian + 2 * terms.l2
    return terms.gradient * terms.gradient / both + both * score
