"""Fixed-width vectors for kernels.

They are LLVM's generic vector types, which it lowers to AVX-512, AVX2, NEON or plain code; a vector wider than a
register takes several. Arithmetic, bitwise and comparison operators work lane by lane, and a scalar operand is
converted to the vector's own type. The functions that work lane by lane also take scalars,
so one formula serves both. Offsets count elements of a contiguous array, whatever its shape.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from foldwise.runtime.memory import element_address

_INDEX = ir.IntType(32)


class VectorType(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype = dtype
        self.lanes = lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.lanes))


def _element(kind: Any) -> Any:
    return kind.dtype if isinstance(kind, VectorType) else types.unliteral(kind)


def _shaped_like(kind: Any, dtype: Any) -> Any:
    return VectorType(dtype, kind.lanes) if isinstance(kind, VectorType) else dtype


def _common(first: Any, second: Any) -> Any:
    return second if isinstance(second, VectorType) and not isinstance(first, VectorType) else types.unliteral(first)


def _shuffle(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INDEX, len(order)), order))


def _coerce(context: Any, builder: Any, value: Any, source: Any, target: Any) -> Any:
    if isinstance(source, VectorType):
        if source != target:
            raise TypeError(f"{source} is not {target}: convert it first")
        return value
    value = context.cast(builder, value, source, _element(target))
    if not isinstance(target, VectorType):
        return value
    unset = ir.Constant(ir.VectorType(value.type, target.lanes), ir.Undefined)
    return _shuffle(builder, builder.insert_element(unset, value, _INDEX(0)), unset, [0] * target.lanes)


def _operands(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    target = _common(*kinds)
    return [_coerce(context, builder, value, kind, target) for value, kind in zip(values, kinds, strict=True)]


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Call an LLVM intrinsic that is overloaded on its first argument's type."""
    kind = arguments[0].type
    prefix, element = (f"v{kind.count}", kind.element) if isinstance(kind, ir.VectorType) else ("", kind)
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, f"{name}.{prefix}{element.intrinsic_name}")
    return builder.call(function, arguments)


def _by_kind(dtype: Any, floating: str, signed: str, unsigned: str) -> str:
    return floating if isinstance(dtype, types.Float) else signed if getattr(dtype, "signed", False) else unsigned


def _compare(builder: Any, dtype: Any, symbol: str, first: Any, second: Any) -> Any:
    floating = "fcmp_unordered" if symbol == "!=" else "fcmp_ordered"
    return getattr(builder, _by_kind(dtype, floating, "icmp_signed", "icmp_unsigned"))(symbol, first, second)


def _define(functions: tuple[Any, ...], emit: Callable[..., Any], *, gives_mask: bool = False) -> None:
    def typer(first: Any, second: Any) -> Any:
        vector = _common(first, second)
        if not isinstance(vector, VectorType):
            return None
        return VectorType(types.boolean, vector.lanes) if gives_mask else vector

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, _common(*signature.args).dtype, *_operands(context, builder, signature.args, values))

    for function in functions:
        type_callable(function)(lambda _: typer)
        lower_builtin(function, VectorType, VectorType)(lower)
        for scalar in (types.Number, types.Boolean):
            lower_builtin(function, VectorType, scalar)(lower)
            lower_builtin(function, scalar, VectorType)(lower)


def _instruction(*names: str) -> Callable[..., Any]:
    return lambda builder, dtype, first, second: getattr(builder, _by_kind(dtype, *names))(first, second)


def _comparison(symbol: str) -> Callable[..., Any]:
    return lambda builder, dtype, first, second: _compare(builder, dtype, symbol, first, second)


for _name, _instructions in {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "truediv": ("fdiv", "", ""),
    "and": ("", "and_", "and_"),
    "or": ("", "or_", "or_"),
    "xor": ("", "xor", "xor"),
    "lshift": ("", "shl", "shl"),
    "rshift": ("", "ashr", "lshr"),
}.items():
    _define((getattr(operator, f"__{_name}__"), getattr(operator, f"__i{_name}__")), _instruction(*_instructions))
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _define((getattr(operator, _name),), _comparison(_symbol), gives_mask=True)


def _vector_address(context: Any, builder: Any, signature: Any, values: Any, vector: VectorType) -> Any:
    address = element_address(context, builder, signature.args[0], values[0], values[1], vector.lanes)
    return builder.bitcast(address, context.get_value_type(vector).as_pointer())


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, offset: Any, lanes: Any) -> Any:
    """`lanes` (a constant) elements of `array`."""
    vector = VectorType(array.dtype, lanes.literal_value)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_vector_address(context, builder, signature, values, vector), align=1)

    return vector(array, types.intp, lanes), lower


@intrinsic(prefer_literal=True)
def load_indices(_: Any, array: Any, offset: Any, lanes: Any) -> Any:
    """`lanes` (a constant) integers for `gather`. They stay scalars, since that is what addresses are made of."""
    result = types.UniTuple(types.intp, lanes.literal_value)

    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        address = element_address(context, builder, array, values[0], values[1], result.count)
        loaded = (builder.load(builder.gep(address, [_INDEX(index)])) for index in range(result.count))
        return context.make_tuple(
            builder, result, [context.cast(builder, one, array.dtype, types.intp) for one in loaded]
        )

    return result(array, types.intp, lanes), lower


@intrinsic
def gather(_: Any, array: Any, offset: Any, indices: Any, step: Any) -> Any:
    """Lane i is the element at `offset + indices[i] * step`."""
    vector = VectorType(array.dtype, indices.count)

    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        result = ir.Constant(context.get_value_type(vector), None)
        for position, index in enumerate(cgutils.unpack_tuple(builder, values[2])):
            cell = builder.add(values[1], builder.mul(index, values[3]))
            element = builder.load(element_address(context, builder, array, values[0], cell, 1))
            result = builder.insert_element(result, element, _INDEX(position))
        return result

    return vector(array, types.intp, indices, types.intp), lower


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _vector_address(context, builder, signature, values, vector), align=1)

    return (types.void(array, types.intp, vector), lower) if vector.dtype == array.dtype else None


@intrinsic
def store_where(_: Any, array: Any, offset: Any, vector: Any, mask: Any) -> Any:
    """Store the lanes where `mask` holds, and do not touch the others' memory."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _vector_address(context, builder, signature, values, vector)
        _call(builder, "llvm.masked.store", ir.VoidType(), values[2], address, _INDEX(1), values[3])

    return (types.void(array, types.intp, vector, mask), lower) if vector.dtype == array.dtype else None


@intrinsic(prefer_literal=True)
def widen(_: Any, vector: Any, lanes: Any) -> Any:
    """The vector followed by zeros, up to `lanes` (a constant)."""
    result = VectorType(vector.dtype, lanes.literal_value)

    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        order = [min(index, vector.lanes) for index in range(result.lanes)]
        return _shuffle(builder, values[0], ir.Constant(values[0].type, None), order)

    return result(vector, lanes), lower


@intrinsic(prefer_literal=True)
def splat(_: Any, value: Any, lanes: Any) -> Any:
    """`value` in each of `lanes` (a constant) lanes."""
    vector = VectorType(types.unliteral(value), lanes.literal_value)
    return vector(value, lanes), lambda context, builder, _, values: _coerce(context, builder, values[0], value, vector)


@intrinsic
def lane(_: Any, vector: Any, index: Any) -> Any:
    return vector.dtype(vector, types.intp), lambda _, builder, __, values: builder.extract_element(*values)


@intrinsic
def permute(_: Any, vector: Any, order: Any) -> Any:
    """Lane i is `vector[order[i]]`. AVX2 has an instruction for it, which LLVM does not find by itself."""

    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        eight = ir.VectorType(_INDEX, 8)
        if values[0].type == values[1].type == eight and "+avx2" in context.codegen().magic_tuple()[2].split(","):
            signature = ir.FunctionType(eight, [eight, eight])
            return builder.call(
                cgutils.get_or_insert_function(builder.module, signature, "llvm.x86.avx2.permd"), values
            )
        result = values[0]
        for index in map(_INDEX, range(vector.lanes)):
            element = builder.extract_element(values[0], builder.extract_element(values[1], index))
            result = builder.insert_element(result, element, index)
        return result

    return vector(vector, order), lower


@intrinsic
def select(_: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    """`chosen` where `mask` holds, else `otherwise`, with no branch."""
    result = _common(chosen, otherwise)
    result = _shaped_like(mask, _element(result)) if isinstance(mask, VectorType) else result

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        sides = [_coerce(context, builder, values[i], signature.args[i], result) for i in (1, 2)]
        choice = builder.select(values[0], *sides)
        choice.set_metadata("unpredictable", builder.module.add_metadata([]))
        return choice

    return result(mask, chosen, otherwise), lower


def _extreme(symbol: str, first: Any, second: Any) -> Any:
    result = _common(first, second)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = _operands(context, builder, signature.args, values)
        return builder.select(_compare(builder, _element(result), symbol, *operands), *operands)

    return result(first, second), lower


@intrinsic
def minimum(_: Any, first: Any, second: Any) -> Any:
    """Gives `second` where either is NaN."""
    return _extreme("<", first, second)


@intrinsic
def maximum(_: Any, first: Any, second: Any) -> Any:
    """Gives `second` where either is NaN."""
    return _extreme(">", first, second)


@intrinsic
def convert(_: Any, value: Any, dtype: Any) -> Any:
    """The same numbers in another type. Floats become integers by truncation, and must fit."""
    source, target = _element(value), dtype.instance_type
    result = _shaped_like(value, target)
    widens = getattr(source, "bitwidth", 1) < target.bitwidth
    if isinstance(target, types.Float):
        name = _by_kind(source, "fpext" if widens else "fptrunc", "sitofp", "uitofp")
    elif isinstance(source, types.Float):
        name = "fptosi" if target.signed else "fptoui"
    else:
        name = _by_kind(source, "", "sext", "zext") if widens else "trunc"

    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return getattr(builder, name)(values[0], context.get_value_type(result))

    return result(value, dtype), lower


@intrinsic
def reinterpret(_: Any, value: Any, dtype: Any) -> Any:
    """The same bits as another type; a vector's lane count follows from the widths."""
    result = target = dtype.instance_type
    if isinstance(value, VectorType):
        result = VectorType(target, value.lanes * value.dtype.bitwidth // target.bitwidth)

    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(result))

    return result(value, dtype), lower


@intrinsic
def mask_bits(_: Any, mask: Any) -> Any:
    """A mask of up to 64 lanes as an integer, lane 0 in the lowest bit."""

    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.zext(builder.bitcast(values[0], ir.IntType(mask.lanes)), ir.IntType(64))

    return types.uint64(mask), lower


@intrinsic
def count_bits(_: Any, word: Any) -> Any:
    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return _call(builder, "llvm.ctpop", values[0].type, values[0])

    return types.int64(types.uint64), lower


@intrinsic
def lowest_bit(_: Any, word: Any) -> Any:
    """The index of the lowest set bit, or 64 if there is none."""

    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.cttz(values[0], cgutils.false_bit)

    return types.int64(types.uint64), lower


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of a power-of-two number of lanes, added in halves so that every CPU rounds alike."""

    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        value, half = values[0], vector.lanes // 2
        add = getattr(builder, _by_kind(vector.dtype, "fadd", "add", "add"))
        while half:
            value = add(*(_shuffle(builder, value, value, list(range(start, start + half))) for start in (0, half)))
            half //= 2
        return builder.extract_element(value, _INDEX(0))

    return vector.dtype(vector), lower


@intrinsic
def largest(_: Any, vector: Any) -> Any:
    """The greatest lane."""

    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        name = f"llvm.vector.reduce.{_by_kind(vector.dtype, 'fmax', 'smax', 'umax')}"
        return _call(builder, name, values[0].type.element, values[0])

    return vector.dtype(vector), lower


@intrinsic
def floor(_: Any, value: Any) -> Any:
    return value(value), lambda _, builder, __, values: _call(builder, "llvm.floor", values[0].type, values[0])


@intrinsic
def absolute(_: Any, value: Any) -> Any:
    return value(value), lambda _, builder, __, values: _call(builder, "llvm.fabs", values[0].type, values[0])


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
    vector = VectorType(array.dtype, lanes.literal_value)

    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        kind = context.get_value_type(vector)
        limit = _coerce(context, builder, values[2], types.intp, VectorType(types.int32, vector.lanes))
        mask = builder.icmp_signed("<", ir.Constant(limit.type, list(range(vector.lanes))), limit)
        start = element_address(context, builder, array, values[0], values[1], int(context.enable_boundscheck))
        arguments = [builder.bitcast(start, kind.as_pointer()), ir.IntType(32)(1), mask, ir.Constant(kind, None)]
        signature = ir.FunctionType(kind, [argument.type for argument in arguments])
        name = f"llvm.masked.load.v{vector.lanes}{kind.element.intrinsic_name}.p0"
        return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)

    return vector(array, types.intp, types.intp, lanes), lower


def _across(symbol: str, vector: Any) -> Any:
    def lower(_: Any, builder: Any, __: Any, values: Any) -> Any:
        value, half = values[0], vector.lanes // 2
        while half:
            sides = [_shuffle(builder, value, value, list(range(start, start + half))) for start in (0, half)]
            value, half = builder.select(_compare(builder, vector.dtype, symbol, *sides), *sides), half // 2
        return builder.extract_element(value, cgutils.int32_t(0))

    return vector.dtype(vector), lower


@intrinsic
def least(_: Any, vector: Any) -> Any:
    """The smallest of a power-of-two number of lanes, none of which is NaN."""
    return _across("<", vector)


@intrinsic
def greatest(_: Any, vector: Any) -> Any:
    """The largest of a power-of-two number of lanes, none of which is NaN."""
    return _across(">", vector)
