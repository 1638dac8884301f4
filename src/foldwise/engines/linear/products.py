"""Products of vectors and strips. A strip is `count` lines of `length` elements, `stride` apart from `start`.

Four lines are read at a time, the last of them again if they run out. The kernels that write work in whole vectors,
so their other arrays need room up to the next multiple of 8. Meanwhile they fetch half a line's length from
`ahead` of each line, so that two products of one strip between them fetch the next, and memory is never idle.
"""

import numpy as np

from foldwise.annotations import Vector
from foldwise.runtime.kernels import kernel
from foldwise.runtime.memory import add, get, prefetch
from foldwise.runtime.vectors import convert, load, load_first, multiply_add, splat, store, total

type Strip = tuple[int, int, int, int]  # start, stride, count, length


def padded(length: int) -> int:
    return -(-length // 8) * 8


@kernel(inline=True)
def _four_lines(start: int, stride: int, line: int, count: int) -> tuple[int, int, int, int]:
    first, last = start + line * stride, start + (count - 1) * stride
    return first, min(first + stride, last), min(first + 2 * stride, last), min(first + 3 * stride, last)


@kernel(inline=True)
def _read(matrix: np.ndarray, line: int, index: int, ahead: int) -> Vector:
    prefetch(matrix, line + ahead + (index >> 1))
    return convert(load(matrix, line + index, 8), np.float64)


@kernel(inline=True)
def _read_rest(matrix: np.ndarray, line: int, index: int, count: int, ahead: int) -> Vector:
    prefetch(matrix, line + ahead + (index >> 1))
    return convert(load_first(matrix, line + index, count, 8), np.float64)


@kernel(inline=True)
def add_dots(
    matrix: np.ndarray, strip: Strip, ahead: int, vector: np.ndarray, at: int, out: np.ndarray, to: int
) -> None:
    """out[to + i] += line i · vector[at:]."""
    start, stride, count, length = strip
    whole = length & -8
    for line in range(0, count, 4):
        a, b, c, d = _four_lines(start, stride, line, count)
        sum_a = sum_b = sum_c = sum_d = splat(0.0, 8)
        for index in range(0, whole, 8):
            factor = load(vector, at + index, 8)
            sum_a = multiply_add(_read(matrix, a, index, ahead), factor, sum_a)
            sum_b = multiply_add(_read(matrix, b, index, ahead), factor, sum_b)
            sum_c = multiply_add(_read(matrix, c, index, ahead), factor, sum_c)
            sum_d = multiply_add(_read(matrix, d, index, ahead), factor, sum_d)
        if whole < length:
            rest = length - whole
            factor = load(vector, at + whole, 8)
            sum_a = multiply_add(_read_rest(matrix, a, whole, rest, ahead), factor, sum_a)
            sum_b = multiply_add(_read_rest(matrix, b, whole, rest, ahead), factor, sum_b)
            sum_c = multiply_add(_read_rest(matrix, c, whole, rest, ahead), factor, sum_c)
            sum_d = multiply_add(_read_rest(matrix, d, whole, rest, ahead), factor, sum_d)
        add(out, to + line, total(sum_a))
        add(out, to + line + 1, total(sum_b))
        add(out, to + line + 2, total(sum_c))
        add(out, to + line + 3, total(sum_d))


@kernel(inline=True)
def add_lines(
    matrix: np.ndarray, strip: Strip, ahead: int, vector: np.ndarray, at: int, out: np.ndarray, to: int
) -> None:
    """out[to:] += Σ vector[at + i] · line i. `vector` must be 0 beyond the last line."""
    start, stride, count, length = strip
    whole = length & -8
    for line in range(0, count, 4):
        a, b, c, d = _four_lines(start, stride, line, count)
        times_a, times_b = get(vector, at + line), get(vector, at + line + 1)
        times_c, times_d = get(vector, at + line + 2), get(vector, at + line + 3)
        for index in range(0, whole, 8):
            part = _read(matrix, a, index, ahead) * times_a
            part = multiply_add(_read(matrix, b, index, ahead), times_b, part)
            part = multiply_add(_read(matrix, c, index, ahead), times_c, part)
            part = multiply_add(_read(matrix, d, index, ahead), times_d, part)
            store(out, to + index, load(out, to + index, 8) + part)
        if whole < length:
            rest = length - whole
            part = _read_rest(matrix, a, whole, rest, ahead) * times_a
            part = multiply_add(_read_rest(matrix, b, whole, rest, ahead), times_b, part)
            part = multiply_add(_read_rest(matrix, c, whole, rest, ahead), times_c, part)
            part = multiply_add(_read_rest(matrix, d, whole, rest, ahead), times_d, part)
            store(out, to + whole, load(out, to + whole, 8) + part)


@kernel(inner=True)
def dot(first: np.ndarray, at: int, second: np.ndarray, other_at: int, length: int) -> float:
    sums, whole = splat(0.0, 16), length & -16
    for index in range(0, whole, 16):
        sums = multiply_add(convert(load(first, at + index, 16), np.float64), load(second, other_at + index, 16), sums)
    result = total(sums)
    for index in range(whole, length):
        result += get(first, at + index) * get(second, other_at + index)
    return result


@kernel(inner=True)
def add_multiple(out: np.ndarray, to: int, times: float, source: np.ndarray, at: int, length: int) -> None:
    whole = length & -8
    for index in range(0, whole, 8):
        values = convert(load(source, at + index, 8), np.float64)
        store(out, to + index, multiply_add(values, times, load(out, to + index, 8)))
    for index in range(whole, length):
        add(out, to + index, times * get(source, at + index))
