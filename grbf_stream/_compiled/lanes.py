"""Sixteen values as one number, for kernels.

The rows here are often 4 to 32 values long, too short for LLVM's loop vectoriser to pay. These operations map
straight to its vector type: for float32, one AVX-512 register, two of AVX2 or four of NEON. `+ - * /` and `abs`
work on lanes, and a scalar operand is spread across them. An axis that is read this way is padded to whole lanes.
A *mask* is an integer with a bit for each lane.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import leading_zeros, trailing_zeros
from numba.extending import intrinsic

from grbf_stream._compiled.compiler import step
from grbf_stream._compiled.lane_type import INT, LANES, LanesType, as_lanes, constant, define, folded, llvm, repeated

Lanes = Any

_NUMBERS = constant(INT, range(LANES))
_FLAGS = ir.VectorType(ir.IntType(1), LANES)


def _arithmetic(instruction: str) -> Callable[..., Any]:
    return lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"])


def _elementwise(name: str) -> Callable[..., Any]:
    return lambda builder, a: llvm(builder, name, a.type, a)


def _if_less(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)


def _minimum(builder: Any, a: Any, b: Any) -> Any:
    return _if_less(builder, a, b, a, b)


def _maximum(builder: Any, a: Any, b: Any) -> Any:
    return _if_less(builder, b, a, a, b)


def _reduction(combine: Callable[..., Any]) -> Callable[..., Any]:
    return lambda builder, a: builder.extract_element(folded(builder, a, combine), INT(0))


def _below(builder: Any, a: Any, b: Any) -> Any:
    return builder.zext(builder.bitcast(builder.fcmp_ordered("<", a, b), ir.IntType(LANES)), ir.IntType(64))


def _select(builder: Any, mask: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.bitcast(builder.trunc(mask, ir.IntType(LANES)), _FLAGS), then, otherwise)


def _is_leading(builder: Any, count: Any) -> Any:
    return builder.icmp_signed("<", _NUMBERS, repeated(builder, count))


def _leading(builder: Any, count: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(_is_leading(builder, count), then, otherwise)


def _numbered(builder: Any, start: Any) -> Any:
    return builder.fadd(start, builder.sitofp(_NUMBERS, start.type))


def _layout(a: Any) -> tuple[Any, Any, Any]:
    """The integer vector of the same size, the bits of the mantissa, and the exponent's bias."""
    width, mantissa, bias = (64, 52, 1023) if a.type.element == ir.DoubleType() else (32, 23, 127)
    integer = ir.IntType(width)
    return ir.VectorType(integer, LANES), constant(integer, mantissa), constant(integer, bias)


def _exponent(builder: Any, a: Any) -> Any:
    integers, mantissa, bias = _layout(a)
    return builder.sitofp(builder.sub(builder.lshr(builder.bitcast(a, integers), mantissa), bias), a.type)


def _power_of_two(builder: Any, a: Any) -> Any:
    integers, mantissa, bias = _layout(a)
    return builder.bitcast(builder.shl(builder.add(builder.fptosi(a, integers), bias), mantissa), a.type)


for _name, _instruction in (("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv")):
    define(getattr(operator, _name), _arithmetic(_instruction))
    define(getattr(operator, "i" + _name), _arithmetic(_instruction))
define(abs, _elementwise("fabs"))

spread = define("spread", lambda builder, a: a)
numbered = define("numbered", _numbered)  # start, start + 1, ...
sqrt = define("sqrt", _elementwise("sqrt"))
copysign = define("copysign", lambda builder, size, sign: llvm(builder, "copysign", size.type, size, sign))
minimum = define("minimum", _minimum)
maximum = define("maximum", _maximum)
if_less = define("if_less", _if_less)  # (a, b, then, otherwise)
below = define("below", _below, types.int64)  # the mask of a < b
select = define("select", _select, whole=1)  # (mask, then, otherwise)
leading = define("leading", _leading, whole=1)  # (count, then, otherwise): `then` in the first `count` lanes
lane = define("lane", lambda builder, k, a: builder.extract_element(a, k), "item", whole=1)
total = define("total", _reduction(_arithmetic("fadd")), "item")
lowest = define("lowest", _reduction(_minimum), "item")
highest = define("highest", _reduction(_maximum), "item")
first_lane = trailing_zeros  # of a mask that is not 0
_floor = define("_floor", _elementwise("floor"))
_exponent_of = define("_exponent_of", _exponent)
_two_to = define("_two_to", _power_of_two)


def _pointer(context: Any, builder: Any, kinds: Any, array: Any, index: Any) -> Any:
    array_kind, index_kinds = kinds
    if array_kind.ndim != len(index_kinds) or array_kind.layout != "C":
        raise TypeError("lanes need a contiguous array and an index for each of its axes")
    pairs = zip(cgutils.unpack_tuple(builder, index), index_kinds, strict=True)
    indices = [context.cast(builder, value, kind, types.intp) for value, kind in pairs]
    view = context.make_array(array_kind)(context, builder, array)
    item = cgutils.get_item_pointer(context, builder, array_kind, view, indices)
    return builder.bitcast(item, ir.VectorType(context.get_data_type(array_kind.dtype), LANES).as_pointer())


@intrinsic
def load(typing: Any, array: Any, *index: Any) -> Any:
    """The sixteen values of `array` that start at `index`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_pointer(context, builder, signature.args, *values), align=4)

    return LanesType(array.dtype)(array, types.StarArgTuple.from_types(index)), emit


@intrinsic
def load_unpadded(typing: Any, row: Any, *index: Any) -> Any:
    """`load` for a row that is not padded. Past its end, lanes are NaN."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        size = context.make_array(row)(context, builder, values[0]).nitems
        left = builder.trunc(builder.sub(size, builder.extract_value(values[1], 0)), INT)
        gaps = constant(context.get_data_type(row.dtype), math.nan)
        pointer = _pointer(context, builder, signature.args, *values)
        return llvm(builder, "masked.load", gaps.type, pointer, INT(4), _is_leading(builder, left), gaps)

    return LanesType(row.dtype)(row, types.StarArgTuple.from_types(index)), emit


@intrinsic
def store(typing: Any, value: Any, array: Any, *index: Any) -> Any:
    """Write `value` over the sixteen values of `array` that start at `index`. Integers must fit their type."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = _pointer(context, builder, signature.args[1:], *values[1:])
        is_whole = array.dtype in types.integer_domain
        vector = as_lanes(context, builder, values[0], value, LanesType(types.float32 if is_whole else array.dtype))
        builder.store(builder.fptosi(vector, pointer.type.pointee) if is_whole else vector, pointer, align=4)

    return types.none(value, array, types.StarArgTuple.from_types(index)), emit


@step
def finite(x: Lanes) -> int:
    """The mask of the values that are neither NaN nor infinite."""
    return below(abs(x), math.inf)


@step
def first_lanes(count: int) -> int:
    """The mask of the first `count` lanes, or of all."""
    return (1 << min(count, LANES)) - 1


@step
def last_lane(mask: int) -> int:
    """Of a mask that is not 0."""
    return 63 - leading_zeros(mask)


@step
def clip(x: Lanes, low: Lanes, high: Lanes) -> Lanes:
    """NaN becomes `low`."""
    return minimum(maximum(x, low), high)


@step
def exp(x: Lanes) -> Lanes:
    """eˣ to about 1e-6, with x held between -60 and 60 so that products of results stay normal floats."""
    x = clip(x, -60.0, 60.0)
    whole = _floor(x * 1.4426950408889634 + 0.5)
    r = x - whole * 0.6931471805599453
    r2 = r * r
    series = (1.0 + r) + r2 * ((1 / 2 + r * (1 / 6)) + r2 * ((1 / 24 + r * (1 / 120)) + r2 * (1 / 720)))
    return series * _two_to(whole)


@step
def log(x: Lanes) -> Lanes:
    """ln x to about 1e-6, for positive x."""
    whole = _exponent_of(x * 1.4142135623730951)
    power = _two_to(whole)
    s = (x - power) / (x + power)
    s2 = s * s
    return whole * 0.6931471805599453 + s * (2.0 + s2 * (2 / 3 + s2 * (2 / 5 + s2 * (2 / 7))))
