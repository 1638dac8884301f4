"""Quantized gradients: a gradient, a hessian and a row count in one 64-bit word, so that one addition updates a bin.

From the high bits down: the signed gradient, the hessian, the count. Scales are powers of two that let the sum of all
rows' magnitudes fit, so no subset can overflow and an outlier costs the other rows no more than its share. Integer
sums do not depend on their order, which is why the model does not depend on the shards.

On large tables the count has too few bits and wraps, carrying a negligible amount into the hessian. A side is taken
to have enough rows if its wrapped count shows so, or its hessian is more than fewer rows could hold. That never
admits too small a leaf; it passes over at most one threshold in 64, and only among sides with a tiny hessian.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic

from foldwise.annotations import Vector
from foldwise.engines.trees.boosting.state import Params, Progress
from foldwise.runtime.kernels import kernel
from foldwise.runtime.randomness import scramble
from foldwise.runtime.vectors import VectorType, convert, floor, reinterpret, splat

_EXACT_COUNT_BITS = 14
# With fewer units than this for an average row, rounding to the nearest would be biased, so it is done at random.
_UNITS_FOR_PLAIN_ROUNDING = 128
# Leaves are summed with this many more bits, which brings the largest scale to 2^62.
FINE = 2.0**32


def layout(rows: int, min_leaf_rows: int) -> tuple[int, int, bool]:
    """The count's bits, the gradient's lowest bit, and whether to use stochastic rounding."""
    count_bits = max(rows.bit_length(), 2)
    if count_bits > _EXACT_COUNT_BITS:
        count_bits = min(count_bits, min_leaf_rows.bit_length() + 6)
    gradient_bits = (65 - count_bits) // 2
    return count_bits, 64 - gradient_bits, 2 ** (gradient_bits - 2) < _UNITS_FOR_PLAIN_ROUNDING * rows


@kernel(inline=True)
def _scale_for(magnitude: float, bits: int) -> float:
    """The power of two that takes `magnitude` to under 2^bits, with a tenth to spare for rounding."""
    return 2.0 ** min(math.floor(math.log2(0.9 / max(magnitude, 1e-30))) + bits, 100)


@kernel(inline=True)
def sum_runs(run_sums: np.ndarray, first: int, step: int) -> tuple[float, float, float]:
    """Σ|gradient|, Σ hessian and the largest hessian, over every `step`-th run of rows."""
    gradient = hessian = largest = 0.0
    for run in range(first, len(run_sums), step):
        gradient += run_sums[run, 0]
        hessian += run_sums[run, 1]
        largest = max(largest, run_sums[run, 2])
    return gradient, hessian, largest


@kernel(inline=True)
def set_scales(params: Params, progress: Progress, run_sums: np.ndarray) -> None:
    gradient, hessian, largest = sum_runs(run_sums, 0, 1)
    progress.gradient_scale = _scale_for(gradient, 63 - params.gradient_shift)
    progress.hessian_scale = _scale_for(hessian, params.gradient_shift - params.count_bits)
    row_hessian = np.ceil(largest * progress.hessian_scale * (1 + 1e-6))
    progress.sufficient_hessian = (params.min_leaf_rows - 1) * row_hessian + 2


@kernel(inline=True)
def make_pairs(gradient: Vector, hessian: Vector) -> Vector:
    high = convert(reinterpret(convert(gradient, np.float32), np.uint32), np.uint64)
    return high << 32 | convert(reinterpret(convert(hessian, np.float32), np.uint32), np.uint64)


@kernel(inline=True)
def pack(
    pairs: Vector, rows: Vector, scales: Vector, key: Vector, count_bits: int, gradient_shift: int, dither: bool
) -> Vector:
    """Eight pairs as words. `scales` is a pair too, and `rows` (uint32) key the random rounding."""
    offsets = splat(np.float32(0.5), 16)
    if dither:
        offsets = (convert(reinterpret(scramble(rows, key), np.uint16), np.float32) + 0.5) * 2.0**-16
    scaled = reinterpret(pairs, np.float32) * reinterpret(splat(scales, 8), np.float32)
    units = reinterpret(convert(floor(scaled + offsets), np.int32), np.uint64)
    return ((units >> 32) << gradient_shift) + ((units & 0xFFFFFFFF) << count_bits) + 1


@kernel(inline=True)
def unpack(words: Vector, count_bits: int, gradient_shift: int) -> tuple[Vector, Vector, Vector]:
    """The gradient, hessian and wrapped count of int64 words, each within 32 bits."""
    gradient = convert(words >> 32, np.int32) >> (gradient_shift - 32)
    hessian = convert(reinterpret(words, np.uint64) >> np.uint64(count_bits), np.int32)
    return (
        gradient,
        hessian & ((1 << (gradient_shift - count_bits)) - 1),
        convert(words, np.int32) & ((1 << count_bits) - 1),
    )


@intrinsic
def _halves(_: Any, first: Any, second: Any) -> Any:
    """The low and the high halves of two int64 vectors' lanes, as uint32."""
    half = VectorType(types.uint32, 2 * first.lanes)
    result = types.UniTuple(half, 2)

    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        kind = context.get_value_type(half)
        both = [builder.bitcast(value, kind) for value in values]
        orders = (ir.Constant(kind, list(range(start, 2 * half.lanes, 2))) for start in (0, 1))
        return context.make_tuple(builder, result, [builder.shuffle_vector(*both, order) for order in orders])

    return result(first, second), lower


@kernel(inline=True)
def unpack_two(first: Vector, second: Vector, count_bits: int, gradient_shift: int) -> tuple[Vector, Vector, Vector]:
    """As `unpack`, for two vectors at once, which takes a third of the shuffles."""
    low, high = _halves(first, second)
    hessian = (low >> count_bits | high << (32 - count_bits)) & ((1 << (gradient_shift - count_bits)) - 1)
    return (
        reinterpret(high, np.int32) >> (gradient_shift - 32),
        reinterpret(hessian, np.int32),
        reinterpret(low & ((1 << count_bits) - 1), np.int32),
    )
