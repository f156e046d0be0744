"""Matrix products, in blocks whose sums stay in registers. Offsets and strides count elements."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from hardmine_nerf.ops.cpu.runtime.jit import target_features
from hardmine_nerf.ops.cpu.runtime.simd import Operand, Vector, call_llvm, instruction, spread

_LANES = 16
_VECTOR = Vector(types.float32, _LANES)
_ZEROS = ir.Constant(ir.VectorType(ir.FloatType(), _LANES), None)


def _block_shapes() -> list[tuple[int, int]]:
    """Rows, and vectors across, that fit the host's registers. The squarest needs the fewest loads, and comes first."""
    features = target_features()
    if "avx512f" in features:
        return [(4, 4), (8, 2), (8, 1)]
    return [(4 if features & {"avx", "neon"} else 2, 1)]


_SHAPES = _block_shapes()
BLOCK_ROWS = _SHAPES[-1][0]


def _block_sums(builder: Any, a: Operand, b: Operand, places: Sequence[Any], rows: int, vectors: int) -> list[Any]:
    a_at, a_row, a_step, b_at, b_row, depth = places
    whole = depth.type
    sums = [cgutils.alloca_once_value(builder, _ZEROS) for _ in range(rows * vectors)]
    starts = [builder.add(a_at, builder.mul(a_row, whole(row))) for row in range(rows)]
    with cgutils.for_range_slice(builder, whole(0), depth, whole(1)) as (k, _):
        across, along = builder.add(b_at, builder.mul(k, b_row)), builder.mul(k, a_step)
        columns = [
            builder.load(b.pointer(builder.add(across, whole(index * _LANES)), _LANES), align=4)
            for index in range(vectors)
        ]
        factors = [spread(builder, builder.load(a.pointer(builder.add(start, along))), _LANES) for start in starts]
        for pair, total in zip(product(factors, columns), sums, strict=True):
            builder.store(call_llvm(builder, "fmuladd", *pair, builder.load(total)), total)
    return [builder.load(total) for total in sums]


@instruction(lambda *_: types.UniTuple(_VECTOR, BLOCK_ROWS))
def block_product(builder: Any, *operands: Operand) -> Any:
    """`BLOCK_ROWS` rows of A by 16 columns of B, as one vector a row.

    It takes (A, offset, stride between rows, stride along a row, B, offset, stride between rows, depth).
    """
    a, b = operands[0], operands[4]
    places = [operands[index].cast(types.intp) for index in (1, 2, 3, 5, 6, 7)]
    sums = _block_sums(builder, a, b, places, BLOCK_ROWS, 1)
    return a.context.make_tuple(builder, types.UniTuple(_VECTOR, BLOCK_ROWS), sums)


def _whole_product(finish: Callable[..., Any]) -> Any:
    """Makes an instruction that stores C = A B, with each vector passed through `finish(builder, sums, C, at, *rest)`.

    It takes A as (array, offset, stride between rows, stride along a row), B and C as (array, offset), and then (their
    stride between rows, rows, columns, depth). It may fill the rows up to a multiple of 8, and the columns of 16.
    """

    def multiply(builder: Any, left: Operand, right: Operand, result: Operand, sizes: Operand, *rest: Operand) -> None:
        (a, *in_a), (b, in_b), (c, in_c) = left.items(), right.items(), result.items()
        a_at, a_row, a_step, b_at, c_at, stride, height, width, depth = (
            each.cast(types.intp) for each in (*in_a, in_b, in_c, *sizes.items())
        )
        whole, add, mul = depth.type, builder.add, builder.mul
        first, width = whole(0), add(width, whole(_LANES - 1))
        for rows, vectors in _SHAPES:
            across = whole(vectors * _LANES)
            end = builder.and_(width, whole(-vectors * _LANES))
            with (
                cgutils.for_range_slice(builder, first, end, across) as (column, _),
                cgutils.for_range_slice(builder, whole(0), height, whole(rows)) as (row, _),
            ):
                places = add(a_at, mul(row, a_row)), a_row, a_step, add(b_at, column), stride, depth
                corner = add(add(c_at, column), mul(row, stride))
                for index, sums in enumerate(_block_sums(builder, a, b, places, rows, vectors)):
                    at = add(add(corner, mul(stride, whole(index // vectors))), whole(index % vectors * _LANES))
                    builder.store(finish(builder, sums, c, at, *rest), c.pointer(at, _LANES), align=4)
            first = end

    multiply.__name__, multiply.__doc__ = finish.__name__, finish.__doc__
    return instruction(lambda *_: types.void)(multiply)


@_whole_product
def floored_product(builder: Any, sums: Any, c: Operand, at: Any, floor: Operand) -> Any:
    """No lower than one more argument. NaN stays NaN."""
    least = floor.like(_VECTOR)
    return builder.select(builder.fcmp_ordered("<", sums, least), least, sums)


@_whole_product
def gated_product(builder: Any, sums: Any, c: Operand, at: Any, gates: Operand, floor: Operand) -> Any:
    """Zero where a further array, which is laid out like C, is no higher than the last argument."""
    gate = builder.load(gates.pointer(at, _LANES), align=4)
    return builder.select(builder.fcmp_ordered(">", gate, floor.like(_VECTOR)), sums, _ZEROS)


@_whole_product
def add_product(builder: Any, sums: Any, c: Operand, at: Any) -> Any:
    """Added to what C holds."""
    return builder.fadd(builder.load(c.pointer(at, _LANES), align=4), sums)
