"""Two vector operations that each fuse a pair: multiply and add; mask and load."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from foldwise.runtime.memory import element_address
from foldwise.runtime.vectors import Vector, _call, _coerce, _common


@intrinsic
def multiply_add(_: Any, first: Any, second: Any, addend: Any) -> Any:
    """`first * second + addend`, for float vectors or scalars. It rounds once where the CPU has the instruction."""
    result = _common(_common(addend, first), second)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = [_coerce(context, builder, *pair, result) for pair in zip(values, signature.args, strict=True)]
        return _call(builder, "llvm.fmuladd", operands[0].type, *operands)

    return result(first, second, addend), lower


@intrinsic(prefer_literal=True)
def load_first(_: Any, array: Any, offset: Any, count: Any, lanes: Any) -> Any:
    """Like `load`, but only the first `count` elements are read; the other lanes are 0. `count` is below 2^31."""
    vector = Vector(array.dtype, lanes.literal_value)

    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        kind = context.get_value_type(vector)
        limit = _coerce(context, builder, values[2], types.intp, Vector(types.int32, vector.lanes))
        mask = builder.icmp_signed("<", ir.Constant(limit.type, list(range(vector.lanes))), limit)
        start = element_address(context, builder, array, values[0], values[1], int(context.enable_boundscheck))
        arguments = [builder.bitcast(start, kind.as_pointer()), ir.IntType(32)(1), mask, ir.Constant(kind, None)]
        signature = ir.FunctionType(kind, [argument.type for argument in arguments])
        name = f"llvm.masked.load.v{vector.lanes}{kind.element.intrinsic_name}.p0"
        return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)

    return vector(array, types.intp, types.intp, lanes), lower
