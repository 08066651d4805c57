"""Eight float32 lanes as a Numba type. LLVM maps it to the machine's own vectors: AVX2, SSE or NEON.

Loads and stores take a flat index into a contiguous array, and check no bounds.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

LANES = 8
_I32 = ir.IntType(32)
_FLOATS, _INTS, _BITS = (ir.VectorType(element, LANES) for element in (ir.FloatType(), _I32, ir.IntType(1)))
_FUSE = ("contract",)


class VectorType(types.Type):
    """Eight floats."""


class MaskType(types.Type):
    """Eight truth values."""


vector, mask = VectorType("depthcast.vector"), MaskType("depthcast.mask")
register_model(VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))
register_model(MaskType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _BITS))


def _constant(value: float) -> Any:
    return ir.Constant(_FLOATS, [float(np.float32(value))] * LANES)


def _integers(value: int) -> Any:
    return ir.Constant(_INTS, [value] * LANES)


def _shuffle(builder: Any, a: Any, b: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(_INTS, order))


def _spread(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind in (vector, mask):
        return value
    empty = ir.Constant(_FLOATS, ir.Undefined)
    first = builder.insert_element(empty, context.cast(builder, value, kind, types.float32), _I32(0))
    return _shuffle(builder, first, empty, [0] * LANES)


def _call(builder: Any, name: str, *arguments: Any) -> Any:
    kind = ir.FunctionType(_FLOATS, [_FLOATS] * len(arguments))
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v8f32"), arguments)


def _define(function: Any, signatures: list[tuple[Any, ...]], result: Any, emit: Callable[..., Any]) -> None:
    """Give a Python function or operator a meaning on vectors. A float32 operand is spread over the lanes."""

    class Template(AbstractTemplate):
        key = function

        def generic(self, arguments: Any, keywords: Any) -> Any:
            return result(*arguments) if tuple(arguments) in signatures else None

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit(
            builder, *(_spread(context, builder, *pair) for pair in zip(arguments, signature.args, strict=True))
        )

    infer_global(function)(Template)
    for signature in signatures:
        lower_builtin(function, *signature)(lower)


def _polynomial(builder: Any, x: Any, coefficients: list[float]) -> Any:
    total = _constant(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = _call(builder, "fmuladd", total, x, _constant(coefficient))
    return total


_EXP2_SERIES = np.polynomial.Chebyshev.interpolate(np.exp2, 5, (-0.5, 0.5)).convert(kind=np.polynomial.Polynomial)


def _exp2(builder: Any, x: Any) -> Any:
    """Within 3e-7 for |x| < 126. Adding 1.5·2²³ rounds x, and leaves that integer in the low bits."""
    shifted = builder.fadd(x, _constant(1.5 * 2**23))
    fraction = builder.fsub(x, builder.fsub(shifted, _constant(1.5 * 2**23)))
    mantissa = builder.bitcast(_polynomial(builder, fraction, list(_EXP2_SERIES.coef)), _INTS)
    return builder.bitcast(builder.add(mantissa, builder.shl(builder.bitcast(shifted, _INTS), _integers(23))), _FLOATS)


def _least(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _greatest(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _exp(builder: Any, x: Any) -> Any:
    power = builder.fmul(x, _constant(math.log2(math.e)))
    return _exp2(builder, _least(builder, _constant(125), _greatest(builder, _constant(-125), power)))


def _log(builder: Any, x: Any) -> Any:
    """For normal, positive x: split off a power of two, and sum the series of 2·atanh((m − 1)/(m + 1))."""
    bits = builder.bitcast(x, _INTS)
    exponent = builder.ashr(builder.sub(bits, _integers(int(np.float32(0.5**0.5).view(np.int32)))), _integers(23))
    mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, _integers(23))), _FLOATS)
    ratio = builder.fdiv(builder.fsub(mantissa, _constant(1)), builder.fadd(mantissa, _constant(1)))
    series = builder.fmul(ratio, _polynomial(builder, builder.fmul(ratio, ratio), [2, 2 / 3, 2 / 5, 2 / 7, 2 / 9]))
    return _call(builder, "fmuladd", builder.sitofp(exponent, _FLOATS), _constant(math.log(2)), series)


_ONE, _TWO = [(vector,)], [(vector, vector), (vector, types.float32), (types.float32, vector)]
for _name in ("add", "sub", "mul", "truediv"):
    for _function in (getattr(operator, _name), getattr(operator, f"i{_name}")):
        _opcode = f"f{_name.removeprefix('true')}"
        _define(_function, _TWO, vector, lambda b, x, y, opcode=_opcode: getattr(b, opcode)(x, y, flags=_FUSE))
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _define(getattr(operator, _name), _TWO, mask, lambda b, x, y, symbol=_symbol: b.fcmp_ordered(symbol, x, y))
_define(operator.mul, [(mask, vector), (mask, types.float32)], vector, lambda b, m, x: b.select(m, x, _constant(0)))
for _function in (operator.and_, operator.iand):
    _define(_function, [(mask, mask)], mask, lambda b, x, y: b.and_(x, y))
for _function in (operator.or_, operator.ior):
    _define(_function, [(mask, mask)], mask, lambda b, x, y: b.or_(x, y))
_define(operator.invert, [(mask,)], mask, lambda b, x: b.not_(x))
_define(operator.neg, _ONE, vector, lambda b, x: b.fneg(x))
_define(abs, _ONE, vector, lambda b, x: _call(b, "fabs", x))
_define(min, _TWO, vector, _least)
_define(max, _TWO, vector, _greatest)
_define(math.sqrt, _ONE, vector, lambda b, x: _call(b, "sqrt", x))
_define(math.exp, _ONE, vector, _exp)
_define(math.log, _ONE, vector, _log)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.gep(data, [context.cast(builder, arguments[1], signature.args[1], types.intp)], inbounds=True)


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = builder.bitcast(_address(context, builder, signature, arguments), _FLOATS.as_pointer())
        return builder.load(address, align=4)

    return vector(array, index), emit


@intrinsic
def store(typing: Any, array: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, arguments), _FLOATS.as_pointer())
        builder.store(arguments[2], address, align=4)

    return types.void(array, index, vector), emit


@intrinsic
def gather(typing: Any, array: Any, indices: Any) -> Any:
    """An element for each lane, as a float. The flat `indices` are floats, so they are exact only below 2²⁴."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        places, result = builder.fptosi(arguments[1], _INTS), ir.Constant(_FLOATS, ir.Undefined)
        for number in map(_I32, range(LANES)):
            element = builder.load(builder.gep(data, [builder.extract_element(places, number)], inbounds=True))
            result = builder.insert_element(result, context.cast(builder, element, array.dtype, types.float32), number)
        return result

    return vector(array, vector), emit


@intrinsic
def get(typing: Any, array: Any, index: Any) -> Any:
    """One element, without Numba's test for a negative index."""
    return array.dtype(array, index), lambda c, b, s, a: b.load(_address(c, b, s, a))


@intrinsic
def put(typing: Any, array: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments))

    return types.void(array, index, array.dtype), emit


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _I32, _I32, _I32])
        address = builder.bitcast(_address(context, builder, signature, arguments), cgutils.voidptr_t)
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _I32(0), _I32(3), _I32(1)])

    return types.void(array, index), emit


@intrinsic
def claim(typing: Any, counters: Any, index: Any, amount: Any) -> Any:
    """Add to a counter that threads share, and return its earlier value."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.atomic_rmw("add", _address(context, builder, signature, arguments), arguments[2], "monotonic")

    return types.int64(counters, index, types.int64), emit


@intrinsic
def spread(typing: Any, value: Any) -> Any:
    return vector(value), lambda c, b, s, a: _spread(c, b, a[0], s.args[0])


@intrinsic
def lane(typing: Any, x: Any, index: Any) -> Any:
    return types.float32(vector, index), lambda c, b, s, a: b.extract_element(*a)


@intrinsic
def lane_numbers(typing: Any) -> Any:
    return vector(), lambda c, b, s, a: ir.Constant(_FLOATS, [float(lane) for lane in range(LANES)])


@intrinsic
def exp2(typing: Any, x: Any) -> Any:
    """Lanes with |x| ≥ 126 hold nonsense, for the caller to mask."""
    return vector(vector), lambda c, b, s, a: _exp2(b, a[0])


@intrinsic
def floor(typing: Any, x: Any) -> Any:
    return vector(vector), lambda c, b, s, a: _call(b, "floor", a[0])


@intrinsic
def where(typing: Any, condition: Any, chosen: Any, otherwise: Any) -> Any:
    """Either choice may be a number."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(arguments, signature.args, strict=True)
        return builder.select(*(_spread(context, builder, *pair) for pair in pairs))

    return vector(mask, chosen, otherwise), emit


@intrinsic
def as_integers(typing: Any, x: Any) -> Any:
    """Whole numbers as int32 bits, to be stored and read back through an integer view."""
    return vector(vector), lambda c, b, s, a: b.bitcast(b.fptosi(a[0], _INTS), _FLOATS)


@intrinsic
def lane_bits(typing: Any, condition: Any) -> Any:
    """Bit i is set where lane i is true."""
    return types.int64(mask), lambda c, b, s, a: b.zext(b.bitcast(a[0], ir.IntType(LANES)), ir.IntType(64))


@intrinsic
def lowest_bit(typing: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda c, b, s, a: b.cttz(a[0], ir.IntType(1)(1))


_LOW, _HIGH = [0, 8, 1, 9, 4, 12, 5, 13], [2, 10, 3, 11, 6, 14, 7, 15]
_LOW_PAIRS, _HIGH_PAIRS = [0, 1, 8, 9, 4, 5, 12, 13], [2, 3, 10, 11, 6, 7, 14, 15]
_LOW_HALVES, _HIGH_HALVES = [0, 1, 2, 3, 8, 9, 10, 11], [4, 5, 6, 7, 12, 13, 14, 15]


@intrinsic
def transpose(typing: Any, rows: Any) -> Any:
    """Of a tuple of eight vectors."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        a = cgutils.unpack_tuple(builder, arguments[0])
        b = [_shuffle(builder, a[i], a[i + 1], order) for i in (0, 2, 4, 6) for order in (_LOW, _HIGH)]
        c = [_shuffle(builder, b[i], b[i + 2], order) for i in (0, 1, 4, 5) for order in (_LOW_PAIRS, _HIGH_PAIRS)]
        d = [_shuffle(builder, c[i], c[i + 4], order) for order in (_LOW_HALVES, _HIGH_HALVES) for i in range(4)]
        return context.make_tuple(builder, signature.return_type, d)

    return rows(rows), emit


@intrinsic
def sums(typing: Any, rows: Any) -> Any:
    """Of a tuple of two, four or eight vectors: lane i gets the sum over vector i, and the lanes then repeat."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        level = cgutils.unpack_tuple(builder, arguments[0])
        for orders in ((_LOW, _HIGH), (_LOW_PAIRS, _HIGH_PAIRS), (_LOW_HALVES, _HIGH_HALVES)):
            pairs = zip(level[::2], level[1::2] or level, strict=True)
            level = [builder.fadd(*(_shuffle(builder, a, b, order) for order in orders)) for a, b in pairs]
        return level[0]

    return vector(rows), emit
