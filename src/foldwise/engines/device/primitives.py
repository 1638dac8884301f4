"""The device's versions of those primitives whose CPU form would be refused or slow."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from foldwise.runtime import vectors
from foldwise.runtime.memory import element_address
from foldwise.runtime.vectors import VectorType

_INDEX = ir.IntType(32)
_WIDEST_LOAD = 16


def _access(context: Any, builder: Any, signature: Any, values: Any, vector: VectorType) -> tuple[Any, int]:
    """A vector's address and its element's alignment. With the CPU's alignment of 1, each byte would move alone."""
    address = element_address(context, builder, signature.args[0], values[0], values[1], vector.lanes)
    return builder.bitcast(address, context.get_value_type(vector).as_pointer()), vector.dtype.bitwidth // 8


def _loader(least_alignment: int) -> Any:
    @intrinsic(prefer_literal=True)
    def load(_: Any, array: Any, offset: Any, lanes: Any) -> Any:
        vector = VectorType(array.dtype, lanes.literal_value)

        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            address, alignment = _access(context, builder, signature, values, vector)
            return builder.load(address, align=max(alignment, least_alignment))

        return vector(array, types.intp, lanes), lower

    return load


# For addresses that are multiples of 16 bytes.
load_aligned = _loader(_WIDEST_LOAD)


@intrinsic
def _store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], *_access(context, builder, signature, values, vector))

    return (types.void(array, types.intp, vector), lower) if vector.dtype == array.dtype else None


def _by_lanes(builder: Any, name: str, *operands: Any) -> Any:
    """Apply a scalar function of CUDA's own library."""
    result = operands[0]
    if isinstance(result.type, ir.VectorType):
        for lane in map(_INDEX, range(result.type.count)):
            scalars = (builder.extract_element(operand, lane) for operand in operands)
            result = builder.insert_element(result, _by_lanes(builder, name, *scalars), lane)
        return result
    signature = ir.FunctionType(result.type, [result.type] * len(operands))
    full_name = f"__nv_{name}{'f' * isinstance(result.type, ir.FloatType)}"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, full_name), operands)


def _unary(name: str) -> Any:
    @intrinsic
    def apply(_: Any, value: Any) -> Any:
        return value(value), lambda _, builder, __, values: _by_lanes(builder, name, *values)

    return apply


@intrinsic
def _whole_floor(_: Any, value: Any) -> Any:
    """An integer, as on the CPU. numba-cuda's is a float, and 2 to the power of a float need not be exact."""

    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.fptosi(_by_lanes(builder, "floor", *values), ir.IntType(64))

    return types.int64(value), lower


@intrinsic
def _multiply_add(_: Any, first: Any, second: Any, addend: Any) -> Any:
    """For three operands of one type."""
    return first(first, first, first), lambda _, builder, __, values: _by_lanes(builder, "fma", *values)


@intrinsic
def round_strictly(_: Any) -> Any:
    """Keep the kernel that calls this from fusing a product into a sum, which would round unlike the CPU.

    numba-cuda has no option for it, so this sets NVVM's own.
    """

    def lower(context: Any, *_: Any) -> Any:
        context.active_code_library._nvvm_options["fma"] = False

    return types.void(), lower


REPLACEMENTS = {
    vectors.load: _loader(1),
    vectors.store: _store,
    vectors.floor: _unary("floor"),
    vectors.absolute: _unary("fabs"),
    math.floor: _whole_floor,
    np.ceil: _unary("ceil"),
    vectors.multiply_add: _multiply_add,
}
