"""Explicit vectors for numba kernels.

LLVM's own vectoriser keeps accumulators in memory between loops. A `Vector` stays in
registers, and LLVM splits it to whatever width the processor has.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic, models, overload, register_model
lazy from scipy.sparse import csr_matrix

from pipeline.kernels.compilation import HAS_AVX512, kernel

CsrArrays = tuple[np.ndarray, np.ndarray, np.ndarray]  # CSR: row offsets, column indices, values
# The two vector widths, in float32 lanes.
NARROW_LANE_COUNT = 16
WIDE_LANE_COUNT = 64 if HAS_AVX512 else 16  # six rows of accumulators fit the register file

_INT32 = ir.IntType(32)
# Untyped for the checker: an intrinsic's first parameter is not passed by its callers.
_intrinsic: Callable[..., Any] = intrinsic(prefer_literal=True)


def convert_to_kernel_arrays(matrix: csr_matrix) -> CsrArrays:
    """Return the arrays of a CSR matrix, with unsigned indices so that numba omits wraparound."""
    indices = matrix.indices.astype(np.int32, copy=False).view(np.uint32)
    return matrix.indptr.astype(np.uint64), indices, matrix.data.astype(np.float32, copy=False)


class Vector(types.Type):
    """The numba type of an LLVM vector of `lanes` values: float32, or signed integers."""

    def __init__(self, lanes: int, dtype: types.Number = types.float32) -> None:
        self.lanes = lanes
        self.dtype = dtype
        super().__init__(f"Vector{lanes}_{dtype}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element_type = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element_type, vector.lanes))


def _is_float(vector: ir.Value) -> bool:
    return isinstance(vector.type.element, ir.FloatType)


def _format_type_suffix(vector_type: ir.VectorType) -> str:
    return f"v{vector_type.count}{vector_type.element.intrinsic_name}"


def _select_lanes(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, lanes: range) -> ir.Value:
    """Emit the vector of these `lanes` of `a` followed by `b`."""
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_INT32, len(lanes)), list(lanes)))


def _broadcast_scalar(builder: ir.IRBuilder, scalar: ir.Value, lanes: int) -> ir.Value:
    empty = ir.Constant(ir.VectorType(scalar.type, lanes), ir.Undefined)
    first = builder.insert_element(empty, scalar, _INT32(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(_INT32, lanes), None))


def _emit_call(
    builder: ir.IRBuilder, name: str, return_type: ir.Type, *arguments: ir.Value
) -> ir.Value:
    signature = ir.FunctionType(return_type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _define_lanewise_operation(emit_operation: Callable[..., Any], *operands: Any) -> Any:
    """Return an elementwise intrinsic's signature and code generator. Scalars are broadcast."""
    vector = next(operand for operand in operands if isinstance(operand, Vector))

    def generate_code(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> Any:
        vectors = [
            value
            if isinstance(value_type, Vector)
            else _broadcast_scalar(
                builder, context.cast(builder, value, value_type, vector.dtype), vector.lanes
            )
            for value_type, value in zip(signature.args, values, strict=True)
        ]
        return emit_operation(builder, *vectors)

    return vector(*operands), generate_code


def _create_llvm_emitter(name: str) -> Callable[..., ir.Value]:
    """Return a function that emits a call of the elementwise LLVM intrinsic `llvm.<name>`."""

    def emit_operation(builder: ir.IRBuilder, *vectors: ir.Value) -> ir.Value:
        suffix = _format_type_suffix(vectors[0].type)
        return _emit_call(builder, f"llvm.{name}.{suffix}", vectors[0].type, *vectors)

    return emit_operation


@_intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Return a * b + c in each lane, fused if the processor supports it."""
    return _define_lanewise_operation(_create_llvm_emitter("fmuladd"), a, b, c)


@_intrinsic
def sqrt(_: Any, a: Any) -> Any:
    """Return the square root of each lane."""
    return _define_lanewise_operation(_create_llvm_emitter("sqrt"), a)


@_intrinsic
def select_if_greater(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """Return `then` in the lanes where a > b, and `otherwise` in the others."""

    def emit_operation(builder: ir.IRBuilder, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        compare = builder.fcmp_ordered if _is_float(a) else builder.icmp_signed
        return builder.select(compare(">", a, b), then, otherwise)

    return _define_lanewise_operation(emit_operation, a, b, then, otherwise)


@_intrinsic
def round_to_nearest(_: Any, a: Any) -> Any:
    """Return each lane rounded to a whole number; a tie goes to the even one."""
    return _define_lanewise_operation(_create_llvm_emitter("roundeven"), a)


@_intrinsic
def multiply_high(_: Any, a: Any, b: Any) -> Any:
    """Return a * b >> 16 in each int16 lane."""

    def emit_operation(builder: ir.IRBuilder, a: Any, b: Any) -> Any:
        wide_type = ir.VectorType(_INT32, a.type.count)
        product = builder.mul(builder.sext(a, wide_type), builder.sext(b, wide_type))
        return builder.trunc(builder.lshr(product, wide_type([16] * a.type.count)), a.type)

    return _define_lanewise_operation(emit_operation, a, b)


@_intrinsic
def dot_pairs(_: Any, vector: Any, pair: Any) -> Any:
    """Return the dot product of each lane's two halves with the signed `pair`. This needs AVX2.

    `vector` has 512 bits. An int32 lane holds two int16, and the int32 `pair` does too. An int16
    lane holds two unsigned bytes, and `pair` then holds its two bytes twice.
    """
    name = "llvm.x86.avx2.pmadd." + ("wd" if vector.dtype == types.int32 else "ub.sw")
    half_size = vector.lanes // 2
    operand_type = ir.VectorType(ir.IntType(vector.dtype.bitwidth // 2), vector.lanes)

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, _: Any, values: Sequence[ir.Value]
    ) -> Any:
        factors = builder.bitcast(_broadcast_scalar(builder, values[1], 8), operand_type)
        products = []
        for lanes in (range(half_size), range(half_size, vector.lanes)):
            half = _select_lanes(builder, values[0], values[0], lanes)
            operand = builder.bitcast(half, operand_type)
            products.append(_emit_call(builder, name, half.type, operand, factors))
        return _select_lanes(builder, products[0], products[1], range(vector.lanes))

    return vector(vector, types.int32), generate_code


@_intrinsic
def cast(_: Any, vector: Any, dtype: Any) -> Any:
    """Convert each lane to `dtype`: between float32 and an integer, or to a narrower integer."""
    result = Vector(vector.lanes, dtype.instance_type)

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, _: Any, values: Sequence[ir.Value]
    ) -> Any:
        convert = builder.sitofp if result.dtype == types.float32 else builder.trunc
        convert = builder.fptosi if _is_float(values[0]) else convert
        return convert(values[0], context.get_value_type(result))

    return result(vector, dtype), generate_code


def _define_reduction(emit_operation: Callable[..., ir.Value]) -> Any:
    """Return an intrinsic that combines a vector's halves until one lane is left."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, _: Any, values: Sequence[ir.Value]
    ) -> Any:
        (vector,) = values
        while (count := vector.type.count) > 1:
            halves = range(count // 2), range(count // 2, count)
            vector = emit_operation(
                builder, *(_select_lanes(builder, vector, vector, lanes) for lanes in halves)
            )
        return builder.extract_element(vector, _INT32(0))

    return _intrinsic(lambda _, vector: (vector.dtype(vector), generate_code))


reduce_max = _define_reduction(_create_llvm_emitter("maxnum"))
reduce_sum = _define_reduction(ir.IRBuilder.fadd)


def _define_operator(symbol: Any, instruction: Callable[..., Any]) -> None:
    """Overload the binary operator `symbol` for `Vector` operands with an LLVM `instruction`."""
    apply_instruction = _intrinsic(lambda _, a, b: _define_lanewise_operation(instruction, a, b))

    @overload(symbol)
    def _(a, b):  # type: ignore[no-untyped-def]  # numba requires it to match the lambda
        if isinstance(a, Vector) or isinstance(b, Vector):
            return lambda a, b: apply_instruction(a, b)
        return None


_define_operator(
    operator.add, lambda builder, a, b: (builder.fadd if _is_float(a) else builder.add)(a, b)
)
_define_operator(operator.sub, ir.IRBuilder.fsub)
_define_operator(operator.mul, ir.IRBuilder.fmul)
_define_operator(operator.truediv, ir.IRBuilder.fdiv)


@_intrinsic
def splat(_: Any, value: Any, lanes: Any) -> Any:
    """Return a vector with `value` in each lane: of its type if int16 or int32, else float32.

    `lanes` is a compile-time constant, or a vector whose type the result then has.
    """
    result = lanes
    if not isinstance(lanes, Vector):
        result = Vector(
            lanes.literal_value, value if value in (types.int16, types.int32) else types.float32
        )

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, _: Any, values: Sequence[ir.Value]
    ) -> Any:
        return _broadcast_scalar(builder, values[0], result.lanes)

    return result(result.dtype, lanes), generate_code


def _emit_address(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
) -> Any:
    """Emit the address of array[index], given as the first two arguments of an intrinsic."""
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, values[0])
    index = [
        context.cast(builder, value, value_type, types.intp)
        for value, value_type in zip(
            cgutils.unpack_tuple(builder, values[1]), index_type, strict=True
        )
    ]
    return cgutils.get_item_pointer(context, builder, array_type, array, index)


def _emit_access(
    context: BaseContext,
    builder: ir.IRBuilder,
    signature: Signature,
    values: Sequence[ir.Value],
    lanes: int,
    emit_masked_access: Callable[[ir.Value, ir.Value], object],
) -> None:
    """Call `emit_masked_access` with the address of array[index] and the first `count` lanes' mask.

    A whole vector takes a branch with a constant mask, since AVX2's masked moves are slow.
    """
    address = _emit_address(context, builder, signature, values)
    count = context.cast(builder, values[2], signature.args[2], types.int32)
    is_whole = builder.icmp_signed(">=", count, _INT32(lanes))
    with builder.if_else(is_whole, likely=True) as (whole, partial):
        with whole:
            emit_masked_access(
                address, ir.Constant(ir.VectorType(ir.IntType(1), lanes), [1] * lanes)
            )
        with partial:
            positions = ir.Constant(ir.VectorType(_INT32, lanes), list(range(lanes)))
            counts = _broadcast_scalar(builder, count, lanes)
            emit_masked_access(address, builder.icmp_signed("<", positions, counts))


@_intrinsic
def load(_: Any, array: Any, index: Any, count: Any, lanes: Any) -> Any:
    """Return a vector of `lanes` with up to `count` values from array[index] on, then zeros.

    `lanes` is as for `splat`.
    """
    vector = Vector(lanes.lanes if isinstance(lanes, Vector) else lanes.literal_value, array.dtype)

    def generate_code(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> Any:
        zeros = ir.Constant(context.get_value_type(vector), None)
        name = f"llvm.masked.load.{_format_type_suffix(zeros.type)}.p0"
        result = cgutils.alloca_once(builder, zeros.type)

        def emit_load(address: ir.Value, mask: ir.Value) -> None:
            loaded = _emit_call(builder, name, zeros.type, address, _INT32(1), mask, zeros)
            builder.store(loaded, result)

        _emit_access(context, builder, signature, values, vector.lanes, emit_load)
        return builder.load(result)

    return (vector(array, index, count, lanes), generate_code) if array.layout == "C" else None


@_intrinsic
def store(_: Any, array: Any, index: Any, count: Any, vector: Any) -> Any:
    """Write up to `count` lanes to array[index] onward."""

    def generate_code(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> Any:
        name = f"llvm.masked.store.{_format_type_suffix(values[3].type)}.p0"

        def emit_store(address: ir.Value, mask: ir.Value) -> None:
            _emit_call(builder, name, ir.VoidType(), values[3], address, _INT32(1), mask)

        _emit_access(context, builder, signature, values, vector.lanes, emit_store)

    is_valid = array.layout == "C" and array.dtype == vector.dtype
    return (types.void(array, index, count, vector), generate_code) if is_valid else None


@_intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start loading the cache line of array[index]."""

    def generate_code(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> Any:
        address = _emit_address(context, builder, signature, values)
        _emit_call(
            builder, "llvm.prefetch.p0", ir.VoidType(), address, _INT32(0), _INT32(3), _INT32(1)
        )

    return types.void(array, index), generate_code


def allocate_zeros(shape: tuple[int, ...]) -> np.ndarray:
    """Return float32 zeros that start on a cache line. Unlike numba, numpy asks for huge pages."""
    size = math.prod(shape)
    memory = np.zeros(size + 16, np.float32)
    return memory[-memory.ctypes.data % 64 // 4 :][:size].reshape(shape)


@kernel
def allocate_aligned(shape: tuple[int, ...]) -> Any:
    """Return an uninitialised float32 array that starts on a 64-byte cache line."""
    size = 1
    for extent in shape:
        size *= extent
    memory = np.empty(size + 16, np.float32)
    start = (64 - np.int64(memory.ctypes.data) % 64) % 64 // 4
    return memory[start : start + size].reshape(shape)
