"""Array access for hot loops: flat offsets into a contiguous array, with no test for a negative index."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

_INDEX = ir.IntType(32)


def element_address(context: Any, builder: Any, kind: Any, array: Any, offset: Any, count: int) -> Any:
    """The address of `count` elements from a flat offset, checked when Numba checks bounds."""
    if kind.layout != "C":
        raise TypeError("flat offsets need a C-ordered array")
    record = context.make_array(kind)(context, builder, array)
    if context.enable_boundscheck and count:
        for index in (offset, builder.add(offset, offset.type(count - 1))):
            cgutils.do_boundscheck(context, builder, index, record.nitems)
    return builder.gep(record.data, [offset])


@intrinsic
def get(_: Any, array: Any, offset: Any) -> Any:
    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return context.unpack_value(
            builder, array.dtype, element_address(context, builder, array, values[0], values[1], 1)
        )

    return array.dtype(array, types.intp), lower


@intrinsic
def put(_: Any, array: Any, offset: Any, value: Any) -> Any:
    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        context.pack_value(
            builder, array.dtype, values[2], element_address(context, builder, array, values[0], values[1], 1)
        )

    return types.void(array, types.intp, array.dtype), lower


@intrinsic
def add(_: Any, array: Any, offset: Any, value: Any) -> Any:
    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        address = element_address(context, builder, array, values[0], values[1], 1)
        plus = builder.fadd if isinstance(array.dtype, types.Float) else builder.add
        builder.store(plus(builder.load(address), values[2]), address)

    return types.void(array, types.intp, array.dtype), lower


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start fetching an element's cache line. An offset past the end does no harm."""

    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        address = builder.bitcast(
            element_address(context, builder, array, values[0], values[1], count=0), cgutils.voidptr_t
        )
        signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INDEX, _INDEX, _INDEX])
        function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        builder.call(function, [address, _INDEX(0), _INDEX(3), _INDEX(1)])

    return types.void(array, types.intp), lower
