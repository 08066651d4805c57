"""Float32 lanes as a Numba type. LLVM maps it to the machine's own vectors: AVX2, SSE or NEON.

A vector has eight lanes, unless `loader` or `shuffler` gave it four or sixteen.
Loads and stores take a flat index into a contiguous array, and check no bounds.
"""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

LANES = 8
_I32 = ir.IntType(32)
_FUSE = ("contract",)


class _Lanes(types.Type):
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(f"depthcast.{type(self).__name__}{lanes}")


class VectorType(_Lanes):
    """Floats."""


class MaskType(_Lanes):
    """Truth values."""


def _floats(lanes: int) -> Any:
    return ir.VectorType(ir.FloatType(), lanes)


vector, mask = VectorType(LANES), MaskType(LANES)
_FLOATS, _INTS = _floats(LANES), ir.VectorType(_I32, LANES)
register_model(VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _floats(kind.lanes)))
register_model(MaskType)(
    lambda manager, kind: models.PrimitiveModel(manager, kind, ir.VectorType(ir.IntType(1), kind.lanes))
)


def _constant(value: float, like: Any) -> Any:
    return ir.Constant(like.type, [float(np.float32(value))] * like.type.count)


def _integers(value: int, like: Any) -> Any:
    return ir.Constant(ir.VectorType(_I32, like.type.count), [value] * like.type.count)


def _bits(builder: Any, x: Any) -> Any:
    return builder.bitcast(x, ir.VectorType(_I32, x.type.count))


def _shuffle(builder: Any, a: Any, b: Any, order: Sequence[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_I32, len(order)), list(order)))


def _spread(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """The arguments, with each number spread over as many lanes as the result has."""
    lanes = signature.return_type.lanes
    empty, result = ir.Constant(_floats(lanes), ir.Undefined), []
    for value, kind in zip(arguments, signature.args, strict=True):
        if not isinstance(kind, _Lanes):
            first = builder.insert_element(empty, context.cast(builder, value, kind, types.float32), _I32(0))
            value = _shuffle(builder, first, empty, [0] * lanes)
        result.append(value)
    return result


def _call(builder: Any, name: str, *arguments: Any) -> Any:
    floats = arguments[0].type
    kind = ir.FunctionType(floats, [floats] * len(arguments))
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{floats.count}f32")
    return builder.call(function, arguments)


def _define(function: Any, signatures: list[tuple[Any, ...]], result: type, emit: Callable[..., Any]) -> None:
    """Give a Python function or operator a meaning on vectors of one width. A float32 is spread over the lanes."""

    class Template(AbstractTemplate):
        key = function

        def generic(self, arguments: Any, keywords: Any) -> Any:
            widths = {kind.lanes for kind in arguments if isinstance(kind, _Lanes)}
            kinds = tuple(type(kind) if isinstance(kind, _Lanes) else kind for kind in arguments)
            return result(*widths)(*arguments) if len(widths) == 1 and kinds in signatures else None

    infer_global(function)(Template)
    for signature in signatures:
        lower_builtin(function, *signature)(lambda c, b, s, a: emit(b, *_spread(c, b, s, a)))


def _polynomial(builder: Any, x: Any, coefficients: list[float]) -> Any:
    total = _constant(coefficients[-1], x)
    for coefficient in reversed(coefficients[:-1]):
        total = _call(builder, "fmuladd", total, x, _constant(coefficient, x))
    return total


_EXP2_SERIES = np.polynomial.Chebyshev.interpolate(np.exp2, 5, (-0.5, 0.5)).convert(kind=np.polynomial.Polynomial)


def _exp2(builder: Any, x: Any) -> Any:
    """Within 3e-7 for |x| < 126. Adding 1.5·2²³ rounds x, and leaves that integer in the low bits."""
    shifted = builder.fadd(x, _constant(1.5 * 2**23, x))
    fraction = builder.fsub(x, builder.fsub(shifted, _constant(1.5 * 2**23, x)))
    mantissa = _bits(builder, _polynomial(builder, fraction, list(_EXP2_SERIES.coef)))
    return builder.bitcast(builder.add(mantissa, builder.shl(_bits(builder, shifted), _integers(23, x))), x.type)


def _least(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _greatest(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _exp(builder: Any, x: Any) -> Any:
    power = builder.fmul(x, _constant(math.log2(math.e), x))
    return _exp2(builder, _least(builder, _constant(125, x), _greatest(builder, _constant(-125, x), power)))


def _log(builder: Any, x: Any) -> Any:
    """For normal, positive x: split off a power of two, and sum the series of 2·atanh((m − 1)/(m + 1))."""
    bits, one, shift = _bits(builder, x), _constant(1, x), _integers(23, x)
    exponent = builder.ashr(builder.sub(bits, _integers(int(np.float32(0.5**0.5).view(np.int32)), x)), shift)
    mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, shift)), x.type)
    ratio = builder.fdiv(builder.fsub(mantissa, one), builder.fadd(mantissa, one))
    series = builder.fmul(ratio, _polynomial(builder, builder.fmul(ratio, ratio), [2, 2 / 3, 2 / 5, 2 / 7, 2 / 9]))
    return _call(builder, "fmuladd", builder.sitofp(exponent, x.type), _constant(math.log(2), x), series)


_ONE, _TWO = [(VectorType,)], [(VectorType, VectorType), (VectorType, types.float32), (types.float32, VectorType)]
_MASKED = [(MaskType, VectorType), (MaskType, types.float32)]
for _name in ("add", "sub", "mul", "truediv"):
    for _function in (getattr(operator, _name), getattr(operator, f"i{_name}")):
        _opcode = f"f{_name.removeprefix('true')}"
        _define(_function, _TWO, VectorType, lambda b, x, y, opcode=_opcode: getattr(b, opcode)(x, y, flags=_FUSE))
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _define(getattr(operator, _name), _TWO, MaskType, lambda b, x, y, symbol=_symbol: b.fcmp_ordered(symbol, x, y))
_define(operator.mul, _MASKED, VectorType, lambda b, m, x: b.select(m, x, _constant(0, x)))
for _function in (operator.and_, operator.iand):
    _define(_function, [(MaskType, MaskType)], MaskType, lambda b, x, y: b.and_(x, y))
for _function in (operator.or_, operator.ior):
    _define(_function, [(MaskType, MaskType)], MaskType, lambda b, x, y: b.or_(x, y))
_define(operator.invert, [(MaskType,)], MaskType, lambda b, x: b.not_(x))
_define(operator.neg, _ONE, VectorType, lambda b, x: b.fneg(x))
_define(abs, _ONE, VectorType, lambda b, x: _call(b, "fabs", x))
_define(min, _TWO, VectorType, _least)
_define(max, _TWO, VectorType, _greatest)
_define(math.sqrt, _ONE, VectorType, lambda b, x: _call(b, "sqrt", x))
_define(math.exp, _ONE, VectorType, _exp)
_define(math.log, _ONE, VectorType, _log)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.gep(data, [context.cast(builder, arguments[1], signature.args[1], types.intp)], inbounds=True)


def loader(lanes: int) -> Any:
    """A function like `load`, for this many lanes."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = builder.bitcast(_address(context, builder, signature, arguments), _floats(lanes).as_pointer())
        return builder.load(address, align=4)

    return intrinsic(lambda typing, array, index: (VectorType(lanes)(array, index), emit))


load = loader(LANES)


@intrinsic
def store(typing: Any, array: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, arguments), arguments[2].type.as_pointer())
        builder.store(arguments[2], address, align=4)

    return (types.void(array, index, value), emit) if isinstance(value, VectorType) else None


def shuffler(order: Iterable[int]) -> Any:
    """A function of two vectors of one width, which picks these lanes. The second's are numbered after the first's."""
    picked = list(order)
    result = VectorType(len(picked))
    return intrinsic(lambda typing, x, y: (result(x, x), lambda c, b, s, a: _shuffle(b, a[0], a[1], picked)))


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


def _prefetcher(locality: int) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _I32, _I32, _I32])
        address = builder.bitcast(_address(context, builder, signature, arguments), cgutils.voidptr_t)
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _I32(0), _I32(locality), _I32(1)])

    return intrinsic(lambda typing, array, index: (types.void(array, index), emit))


prefetch, prefetch_far = _prefetcher(3), _prefetcher(2)  # into the first cache, or only into the second


@intrinsic
def claim(typing: Any, counters: Any, index: Any, amount: Any) -> Any:
    """Add to a counter that threads share, and return its earlier value."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.atomic_rmw("add", _address(context, builder, signature, arguments), arguments[2], "monotonic")

    return types.int64(counters, index, types.int64), emit


@intrinsic
def spread(typing: Any, value: Any) -> Any:
    return vector(value), lambda c, b, s, a: _spread(c, b, s, a)[0]


@intrinsic
def lane(typing: Any, x: Any, index: Any) -> Any:
    return types.float32(x, index), lambda c, b, s, a: b.extract_element(*a)


@intrinsic
def lane_numbers(typing: Any) -> Any:
    return vector(), lambda c, b, s, a: ir.Constant(_FLOATS, [float(lane) for lane in range(LANES)])


@intrinsic
def exp2(typing: Any, x: Any) -> Any:
    """Lanes with |x| ≥ 126 hold nonsense, for the caller to mask."""
    return x(x), lambda c, b, s, a: _exp2(b, a[0])


@intrinsic
def floor(typing: Any, x: Any) -> Any:
    return x(x), lambda c, b, s, a: _call(b, "floor", a[0])


@intrinsic
def where(typing: Any, condition: Any, chosen: Any, otherwise: Any) -> Any:
    """Either choice may be a number."""
    return VectorType(condition.lanes)(condition, chosen, otherwise), lambda c, b, s, a: b.select(*_spread(c, b, s, a))


@intrinsic
def as_integers(typing: Any, x: Any) -> Any:
    """Whole numbers as int32 bits, to be stored and read back through an integer view."""
    return vector(vector), lambda c, b, s, a: b.bitcast(b.fptosi(a[0], _INTS), _FLOATS)


@intrinsic
def lane_bits(typing: Any, condition: Any) -> Any:
    """Bit i is set where lane i is true."""
    bits = ir.IntType(condition.lanes)
    return types.int64(condition), lambda c, b, s, a: b.zext(b.bitcast(a[0], bits), ir.IntType(64))


@intrinsic
def lane_mask(typing: Any, bits: Any) -> Any:
    """Undoes `lane_bits`."""
    lanes = ir.VectorType(ir.IntType(1), LANES)
    return mask(types.int64), lambda c, b, s, a: b.bitcast(b.trunc(a[0], ir.IntType(LANES)), lanes)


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
def transpose_fours(typing: Any, rows: Any) -> Any:
    """Of a tuple of four vectors: each run of four lanes is a 4×4 matrix of its own."""
    width = rows.dtype.lanes

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        low, high, low_pairs, high_pairs = (
            [start + i % LANES + i // LANES * width for start in range(0, width, 4) for i in order[:4]]
            for order in (_LOW, _HIGH, _LOW_PAIRS, _HIGH_PAIRS)
        )
        a = cgutils.unpack_tuple(builder, arguments[0])
        b = [_shuffle(builder, a[i], a[i + 1], order) for i in (0, 2) for order in (low, high)]
        c = [_shuffle(builder, b[i], b[i + 2], order) for i in (0, 1) for order in (low_pairs, high_pairs)]
        return context.make_tuple(builder, signature.return_type, c)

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
