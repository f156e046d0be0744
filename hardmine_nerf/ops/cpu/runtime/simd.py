"""A vector type for Numba, which LLVM maps onto the host's registers, whatever their width.

Operators work lane by lane, and a scalar operand is spread over the lanes. Offsets count elements from the start of
a contiguous array of any shape, and are not checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_INT32 = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, dtype: types.Type, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(name=f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.lanes))


def instruction(result: Callable[..., types.Type]) -> Callable[[Callable[..., Any]], Any]:
    """Makes an intrinsic of a function of `Operand`s. `result` maps their types to the result's."""

    def decorate(emit: Callable[..., Any]) -> Any:
        def typer(_: Any, *packed: Any) -> Any:
            def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
                value = emit(builder, *Operand(context, builder, values[0], signature.args[0]).items())
                return context.get_dummy_value() if value is None else value

            return result(*packed)(types.StarArgTuple.from_types(packed)), codegen

        typer.__name__ = emit.__name__
        return intrinsic(typer)

    return decorate


class Operand:
    """An argument of an instruction while its code is being emitted."""

    def __init__(self, context: Any, builder: Any, value: Any, kind: Any) -> None:
        self.context, self.builder, self.value, self.kind = context, builder, value, kind

    def cast(self, kind: types.Type) -> Any:
        return self.context.cast(self.builder, self.value, self.kind, kind)

    def items(self) -> list["Operand"]:
        """Of a tuple."""
        pairs = zip(cgutils.unpack_tuple(self.builder, self.value), self.kind, strict=True)
        return [Operand(self.context, self.builder, *pair) for pair in pairs]

    def like(self, vector: Vector) -> Any:
        return (
            self.value if isinstance(self.kind, Vector) else spread(self.builder, self.cast(vector.dtype), vector.lanes)
        )

    def pointer(self, offset: Any, lanes: int | None = None) -> Any:
        data = self.context.make_array(self.kind)(self.context, self.builder, self.value).data
        element = self.builder.gep(data, [offset], inbounds=True)
        if lanes is None:
            return element
        return self.builder.bitcast(
            element, ir.VectorType(self.context.get_data_type(self.kind.dtype), lanes).as_pointer()
        )


def spread(builder: Any, scalar: Any, lanes: int) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, lanes), ir.Undefined)
    first = builder.insert_element(empty, scalar, _INT32(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(_INT32, lanes), [0] * lanes))


def call_llvm(builder: Any, name: str, *values: Any) -> Any:
    kind = values[0].type
    signature = ir.FunctionType(kind, [kind] * len(values))
    return builder.call(
        cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{kind.count}f32"), values
    )


def _first_vector(*kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, Vector)), None)


def _void(*_: Any) -> types.Type:
    return types.void


def _define_operator(symbol: Any, on_floats: str, on_integers: str) -> None:
    comparison = symbol in (operator.lt, operator.gt, operator.ge, operator.eq)

    def typer(left: Any, right: Any) -> Any:
        vector = _first_vector(left, right)
        return Vector(types.boolean, vector.lanes) if vector and comparison else vector

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = _first_vector(*signature.args)
        left, right = (
            Operand(context, builder, *pair).like(vector) for pair in zip(values, signature.args, strict=True)
        )
        if vector.dtype != types.float32:
            return (
                builder.icmp_signed(on_integers, left, right)
                if comparison
                else getattr(builder, on_integers)(left, right)
            )
        if comparison:
            return builder.fcmp_ordered(on_floats, left, right)
        return getattr(builder, on_floats)(left, right, flags=["contract"])

    type_callable(symbol)(lambda _: typer)
    for pair in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(symbol, *pair)(lower)


for _operator in (
    (operator.add, "fadd", "add"),
    (operator.sub, "fsub", "sub"),
    (operator.mul, "fmul", "mul"),
    (operator.truediv, "fdiv", "sdiv"),
    (operator.and_, "", "and_"),
    (operator.xor, "", "xor"),
    (operator.lshift, "", "shl"),
    (operator.rshift, "", "lshr"),
    (operator.lt, "<", "<"),
    (operator.gt, ">", ">"),
    (operator.ge, ">=", ">="),
    (operator.eq, "==", "=="),
):
    _define_operator(*_operator)


def _loader(lanes: int) -> Any:
    @instruction(lambda array, _: Vector(array.dtype, lanes))
    def load(builder: Any, array: Operand, offset: Operand) -> Any:
        return builder.load(array.pointer(offset.cast(types.intp), lanes), align=1)

    return load


def _filler(lanes: int) -> Any:
    @instruction(lambda _: Vector(types.float32, lanes))
    def fill(_: Any, scalar: Operand) -> Any:
        return scalar.like(Vector(types.float32, lanes))

    return fill


load4, load8, load16 = _loader(4), _loader(8), _loader(16)
fill4, fill8, fill16 = _filler(4), _filler(8), _filler(16)


@instruction(_void)
def store(builder: Any, array: Operand, offset: Operand, vector: Operand) -> None:
    builder.store(vector.value, array.pointer(offset.cast(types.intp), vector.kind.lanes), align=1)


@instruction(lambda array, _: array.dtype)
def read(builder: Any, array: Operand, offset: Operand) -> Any:
    """One element, without the test for a negative index."""
    return builder.load(array.pointer(offset.cast(types.intp)))


@instruction(lambda _, offsets: offsets)
def gather_bytes(builder: Any, array: Operand, offsets: Operand) -> Any:
    result = offsets.value
    for index in map(_INT32, range(offsets.kind.lanes)):
        byte = builder.load(array.pointer(builder.extract_element(offsets.value, index)))
        result = builder.insert_element(result, builder.zext(byte, _INT32), index)
    return result


@instruction(_void)
def prefetch(builder: Any, array: Operand, offset: Operand) -> None:
    """Into the second-level cache, which has room for more reads in flight than the first."""
    address = builder.bitcast(array.pointer(offset.cast(types.intp)), cgutils.voidptr_t)
    signature = ir.FunctionType(ir.VoidType(), [address.type, _INT32, _INT32, _INT32])
    function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
    builder.call(function, [address, _INT32(0), _INT32(2), _INT32(1)])


@instruction(lambda *_: types.int64)
def claim(builder: Any, counters: Operand, which: Operand, amount: Operand) -> Any:
    """Adds to a counter that threads share, and returns what it held."""
    return builder.atomic_rmw("add", counters.pointer(which.cast(types.intp)), amount.cast(types.int64), "monotonic")


@instruction(lambda _, *choices: _first_vector(*choices))
def where(builder: Any, mask: Operand, chosen: Operand, otherwise: Operand) -> Any:
    vector = _first_vector(chosen.kind, otherwise.kind)
    return builder.select(mask.value, chosen.like(vector), otherwise.like(vector))


@instruction(lambda vector: vector)
def sqrt(builder: Any, vector: Operand) -> Any:
    return call_llvm(builder, "sqrt", vector.value)


@instruction(lambda vector: vector)
def absolute(builder: Any, vector: Operand) -> Any:
    return call_llvm(builder, "fabs", vector.value)


@instruction(lambda vector: Vector(types.int32, vector.lanes))
def truncate(builder: Any, vector: Operand) -> Any:
    return builder.fptosi(vector.value, ir.VectorType(_INT32, vector.kind.lanes))


@instruction(lambda vector: Vector(types.float32, vector.lanes))
def to_float(builder: Any, vector: Operand) -> Any:
    return builder.sitofp(vector.value, ir.VectorType(ir.FloatType(), vector.kind.lanes))


@instruction(lambda vector: Vector(types.float32, vector.lanes))
def bits_as_float(builder: Any, vector: Operand) -> Any:
    return builder.bitcast(vector.value, ir.VectorType(ir.FloatType(), vector.kind.lanes))


@instruction(lambda vector: Vector(types.int32, vector.lanes))
def float_as_bits(builder: Any, vector: Operand) -> Any:
    return builder.bitcast(vector.value, ir.VectorType(_INT32, vector.kind.lanes))


@instruction(lambda _: types.int64)
def low_bytes(builder: Any, vector: Operand) -> Any:
    """The lowest byte of each of eight lanes, as one integer."""
    return builder.bitcast(builder.trunc(vector.value, ir.VectorType(ir.IntType(8), 8)), ir.IntType(64))


@instruction(lambda _: types.int64)
def mask_bits(builder: Any, mask: Operand) -> Any:
    """A comparison's lanes as the bits of an integer, lowest first."""
    return builder.zext(builder.bitcast(mask.value, ir.IntType(mask.kind.lanes)), ir.IntType(64))


@instruction(lambda _: types.int64)
def lowest_bit(builder: Any, bits: Operand) -> Any:
    return builder.cttz(bits.cast(types.int64), cgutils.true_bit)


@instruction(lambda vector, _: vector.dtype)
def lane(builder: Any, vector: Operand, index: Operand) -> Any:
    return builder.extract_element(vector.value, index.cast(types.int32))


@instruction(lambda vector: vector.dtype)
def sum_lanes(builder: Any, vector: Operand) -> Any:
    value = vector.value
    while (half := value.type.count // 2) > 0:
        lanes = (ir.Constant(ir.VectorType(_INT32, half), list(range(first, first + half))) for first in (0, half))
        value = builder.fadd(*(builder.shuffle_vector(value, value, each) for each in lanes))
    return builder.extract_element(value, _INT32(0))


@instruction(lambda vector, *_: vector)
def sum_each(builder: Any, *vectors: Operand) -> Any:
    """Lane i is the sum of the i-th of eight vectors of eight lanes, for a third of the cost of summing each alone."""
    # Shuffles within a register's halves are the cheap ones, so only the last round crosses them.
    within, across = ([0, 2, 8, 10, 4, 6, 12, 14], 1), ([0, 1, 2, 3, 8, 9, 10, 11], 4)
    values = [vector.value for vector in vectors]
    for lanes, apart in (within, within, across):
        picks = [ir.Constant(ir.VectorType(_INT32, 8), [each + shift for each in lanes]) for shift in (0, apart)]
        pairs = zip(values[::2], values[1::2], strict=True)
        values = [builder.fadd(*(builder.shuffle_vector(*pair, pick) for pick in picks)) for pair in pairs]
    return values[0]


@instruction(lambda vector, *_: vector)
def with_lane(builder: Any, vector: Operand, index: Operand, value: Operand) -> Any:
    return builder.insert_element(vector.value, value.cast(vector.kind.dtype), index.cast(types.int32))
