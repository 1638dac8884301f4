"""Scalar quantisation of rows to 16-bit integers, of which a CPU multiplies twice as many at once as it does floats.

Rows are centred and scaled, projected onto a ball (Euclidean) or a cube (Manhattan), and rounded. Projection never
moves two rows apart, and each row's quantisation *error* is measured. So a quantised distance less the two errors is a
lower bound on the scaled true distance, whatever outliers there are.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from foldwise.runtime.kernels import aligned_zeros, kernel
from foldwise.runtime.memory import get, prefetch, put
from foldwise.runtime.randomness import below, derive
from foldwise.runtime.threads import map_tasks, spans
from foldwise.runtime.vectors import (
    VectorType,
    _shuffle,
    absolute,
    convert,
    floor,
    load,
    maximum,
    minimum,
    reinterpret,
    splat,
    store,
    total,
)

PANEL = 16
MAX_COLUMNS = 100_000
FAR = 2**30  # above every score
# With rounding, a row is shorter than 2^14. So twice a value fits 16 bits, and a squared distance 31.
_BALL_RADIUS = 16_000.0
_SAMPLED_ROWS = 128
_HEADROOM = 4.0
_FLOAT_ERROR = 0.01  # More than all rounding of floats, in quantised units.
_CELLS_PER_TASK = 1_000_000
_ROWS_AHEAD = 6

type _Pair = tuple[np.ndarray, np.ndarray]


class ScalarQuantizer(NamedTuple):
    centre: np.ndarray  # (columns,) float64
    scale: float
    radius: float
    is_euclidean: bool


@intrinsic
def paired_products(_: Any, first: Any, second: Any) -> Any:
    """The products of two int16 vectors as int32, with each two neighbours added: one instruction on x86."""

    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        if "+avx2" not in context.codegen().magic_tuple()[2].split(","):
            wide = builder.mul(*(builder.sext(value, ir.VectorType(cgutils.int32_t, 32)) for value in values))
            return builder.add(*(_shuffle(builder, wide, wide, list(range(start, 32, 2))) for start in (0, 1)))
        signature = ir.FunctionType(ir.VectorType(cgutils.int32_t, 8), [ir.VectorType(ir.IntType(16), 16)] * 2)
        function = cgutils.get_or_insert_function(builder.module, signature, "llvm.x86.avx2.pmadd.wd")
        halves = [list(range(start, start + 16)) for start in (0, 16)]
        low, high = (builder.call(function, [_shuffle(builder, one, one, half) for one in values]) for half in halves)
        return _shuffle(builder, low, high, list(range(16)))

    return VectorType(types.int32, PANEL)(first, second), lower


@kernel(inline=True)
def _sampled(rows: np.ndarray, number: int) -> int:
    return below(derive(0, number), len(rows)) * rows.shape[1]


@kernel(inline=True)
def _median(a: float, b: float, c: float) -> float:
    return minimum(maximum(minimum(a, b), c), maximum(a, b))


@kernel(inner=True)
def _median_at(rows: np.ndarray, first: int, column: int) -> float:
    a, b = get(rows, _sampled(rows, first) + column), get(rows, _sampled(rows, first + 1) + column)
    return _median(a, b, get(rows, _sampled(rows, first + 2) + column))


@kernel
def _estimate_range(rows: np.ndarray, is_euclidean: bool, centre: np.ndarray) -> float:
    """Fill in a centre, the median of three medians of three; give the second longest way from it to a sampled row."""
    columns, longest, second = rows.shape[1], 0.0, 0.0
    for column in range(columns):
        centre[column] = _median(_median_at(rows, 0, column), _median_at(rows, 3, column), _median_at(rows, 6, column))
    for sample in range(_SAMPLED_ROWS):
        first, length = _sampled(rows, sample), 0.0
        for column in range(columns):
            gap = get(rows, first + column) - get(centre, column)
            length = length + gap * gap if is_euclidean else maximum(length, gap * gap)
        longest, second = maximum(longest, length), maximum(second, minimum(longest, length))
    return np.sqrt(second)


def fit_quantizer(rows: np.ndarray, power: float) -> ScalarQuantizer:
    centre, is_euclidean = np.zeros(rows.shape[1]), power == 2
    radius = _BALL_RADIUS if is_euclidean else min(_BALL_RADIUS, 2.0**28 // len(centre))
    reach = _HEADROOM * _estimate_range(rows, is_euclidean, centre)
    return ScalarQuantizer(centre, radius / reach if 0 < reach < np.inf else 1.0, radius, is_euclidean)


def quantizer_buffers(columns: int) -> tuple[np.ndarray, np.ndarray]:
    return np.zeros(columns + 8), np.empty(columns // 2 + 4, np.int32)


@kernel
def quantize_rows(rows: np.ndarray, order: np.ndarray, quantizer: ScalarQuantizer, out: _Pair, buffers: _Pair) -> None:
    """Fill codes and errors. Codes are (groups, pairs + 1, width): column pairs in 32-bit words, then an own term.

    A width of 1 marks queries, whose Euclidean values are multiplied by -2. A negative row pads a panel.
    """
    (codes, errors), (work, words) = out, buffers
    columns, pairs, width = rows.shape[1], codes.shape[1] - 1, codes.shape[2]
    factor = -2 if quantizer.is_euclidean and width == 1 else 1
    for index in range(len(order)):
        row, first = order[index], index if width == 1 else index // PANEL
        first = first * (pairs + 1) * width + (index & (width - 1))
        if row < 0:
            put(codes, first + pairs * width, FAR)
            continue
        for column in range(0, min(columns, 64), 8):
            prefetch(rows, order[min(index + _ROWS_AHEAD, len(order) - 1)] * columns + column)
        for column in range(columns):
            value = (get(rows, row * columns + column) - get(quantizer.centre, column)) * quantizer.scale
            put(work, column, minimum(maximum(value, -quantizer.radius), quantizer.radius))
        squares, moved, terms = splat(0.0, 8), splat(0.0, 8), splat(np.int32(0), 8)
        for column in range(0, columns, 8):
            squares += load(work, column, 8) * load(work, column, 8)
        is_outside = quantizer.is_euclidean and total(squares) > quantizer.radius**2
        shrink = quantizer.radius / np.sqrt(total(squares)) if is_outside else 1.0
        for column in range(0, columns, 8):
            values = load(work, column, 8) * shrink
            whole, gaps = convert(floor(values + 0.5), np.int32), floor(values + 0.5) - values
            moved += gaps * gaps if quantizer.is_euclidean else absolute(gaps)
            terms += whole * whole if quantizer.is_euclidean else whole
            store(words, column // 2, reinterpret(convert(whole * factor, np.int16), np.int32))
        for pair in range(pairs):
            put(codes, first + pair * width, get(words, pair))
        put(codes, first + pairs * width, total(terms))
        errors[index] = (np.sqrt(total(moved)) if quantizer.is_euclidean else total(moved)) + _FLOAT_ERROR


def pack(
    rows: np.ndarray, order: np.ndarray, quantizer: ScalarQuantizer, width: int, threads: int = 1
) -> tuple[np.ndarray, np.ndarray]:
    """`rows[order]` quantised in groups of `width` (`PANEL` to be searched, 1 for queries), and their errors."""
    columns, errors = rows.shape[1], np.zeros(len(order))
    codes = aligned_zeros((len(order) // width, (columns + 1) // 2 + 1, width), np.int32)

    def fill(span: tuple[int, int]) -> None:
        part = slice(span[0] * width, span[1] * width)
        quantize_rows(rows, order[part], quantizer, (codes[slice(*span)], errors[part]), quantizer_buffers(columns))

    map_tasks(fill, spans(len(codes), _CELLS_PER_TASK // (columns * width) + 1), threads)
    return codes, errors
