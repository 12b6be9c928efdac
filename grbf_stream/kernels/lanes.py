"""Sixteen float32 values as one number, for kernels.

The rows here are often 4 to 32 values long, too short for LLVM's loop vectoriser to pay. These operations map
straight to its vector type: one AVX-512 register, two of AVX2 or four of NEON. `+ - * /` and `abs` work on
lanes, and a scalar operand is spread across them. An axis that is read this way is padded to whole lanes.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from grbf_stream.kernels.compiler import step

LANES = 16
TAG_MASK = 0xFFF

Lanes = Any

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTS = ir.VectorType(ir.IntType(32), LANES)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


_lanes = _LanesType()


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _FLOATS)


def _ints(value: int) -> Any:
    return ir.Constant(_INTS, [value] * LANES)


def _spread(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == _lanes:
        return value
    scalar = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(ir.Constant(_FLOATS, None), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _ints(0))


def _define(name: Any, arity: int, emit: Callable[..., Any], returns: Any = _lanes) -> Any:
    """Give kernels the function `name`. `emit` gets an IR builder and the operands, all as vectors."""
    is_builtin = not isinstance(name, str)

    def placeholder(*operands: Any) -> Any:
        raise TypeError(f"{name} exists only inside kernels")

    def result(*kinds: Any) -> Any:
        return None if is_builtin and _lanes not in kinds else returns

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *(_spread(context, builder, *pair) for pair in zip(values, signature.args, strict=True)))

    function = name if is_builtin else placeholder
    typers = {1: lambda a: result(a), 2: lambda a, b: result(a, b), 4: lambda a, b, c, d: result(a, b, c, d)}
    type_callable(function)(lambda context: typers[arity])
    if is_builtin and arity == 2:
        for kinds in ((_LanesType, _LanesType), (_LanesType, types.Number), (types.Number, _LanesType)):
            lower_builtin(function, *kinds)(lower)
    else:
        lower_builtin(function, *[_LanesType if is_builtin else types.Any] * arity)(lower)
    return function


def _arithmetic(instruction: str) -> Callable[..., Any]:
    return lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"])


def _llvm(name: str) -> Callable[..., Any]:
    def emit(builder: Any, a: Any) -> Any:
        signature = ir.FunctionType(_FLOATS, [_FLOATS])
        return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v16f32"), [a])

    return emit


def _if_less(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)


def _minimum(builder: Any, a: Any, b: Any) -> Any:
    return _if_less(builder, a, b, a, b)


def _maximum(builder: Any, a: Any, b: Any) -> Any:
    return _if_less(builder, b, a, a, b)


def _reduction(combine: Callable[..., Any]) -> Callable[..., Any]:
    def emit(builder: Any, a: Any) -> Any:
        for half in (8, 4, 2, 1):
            partners = ir.Constant(_INTS, [lane ^ half for lane in range(LANES)])
            a = combine(builder, a, builder.shuffle_vector(a, a, partners))
        return builder.extract_element(a, ir.IntType(32)(0))

    return emit


def _tag(builder: Any, a: Any, numbers: Any) -> Any:
    kept = builder.and_(builder.bitcast(a, _INTS), _ints(~TAG_MASK))
    return builder.bitcast(builder.or_(kept, builder.fptosi(numbers, _INTS)), _FLOATS)


def _tag_of(builder: Any, a: Any) -> Any:
    bits = builder.and_(builder.bitcast(a, _INTS), _ints(TAG_MASK))
    return builder.zext(builder.extract_element(bits, ir.IntType(32)(0)), ir.IntType(64))


def _exponent(builder: Any, a: Any) -> Any:
    return builder.sitofp(builder.sub(builder.lshr(builder.bitcast(a, _INTS), _ints(23)), _ints(127)), _FLOATS)


def _power_of_two(builder: Any, a: Any) -> Any:
    return builder.bitcast(builder.shl(builder.add(builder.fptosi(a, _INTS), _ints(127)), _ints(23)), _FLOATS)


def _numbered(builder: Any, start: Any) -> Any:
    return builder.fadd(start, ir.Constant(_FLOATS, [float(lane) for lane in range(LANES)]))


for _name, _instruction in (("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv")):
    _define(getattr(operator, _name), 2, _arithmetic(_instruction))
    _define(getattr(operator, "i" + _name), 2, _arithmetic(_instruction))
_define(abs, 1, _llvm("fabs"))

spread = _define("spread", 1, lambda builder, a: a)
numbered = _define("numbered", 1, _numbered)  # start, start + 1, ...
sqrt = _define("sqrt", 1, _llvm("sqrt"))
minimum = _define("minimum", 2, _minimum)
maximum = _define("maximum", 2, _maximum)
if_less = _define("if_less", 4, _if_less)  # (a, b, then, otherwise)
total = _define("total", 1, _reduction(_arithmetic("fadd")), types.float32)
lowest = _define("lowest", 1, _reduction(_minimum), types.float32)
highest = _define("highest", 1, _reduction(_maximum), types.float32)
# A tag is a whole number kept in a positive value's last 12 bits, so that it travels through `minimum`.
tag = _define("tag", 2, _tag)
tag_of = _define("tag_of", 1, _tag_of, types.int64)
_floor = _define("_floor", 1, _llvm("floor"))
_exponent_of = _define("_exponent_of", 1, _exponent)
_two_to = _define("_two_to", 1, _power_of_two)


def _pointer(context: Any, builder: Any, kinds: Any, array: Any, index: Any) -> Any:
    array_kind, index_kinds = kinds
    if array_kind.dtype != types.float32 or array_kind.ndim != len(index_kinds):
        raise TypeError("lanes need a float32 array and an index for each of its axes")
    pairs = zip(cgutils.unpack_tuple(builder, index), index_kinds, strict=True)
    indices = [context.cast(builder, value, kind, types.intp) for value, kind in pairs]
    view = context.make_array(array_kind)(context, builder, array)
    item = cgutils.get_item_pointer(context, builder, array_kind, view, indices)
    return builder.bitcast(item, _FLOATS.as_pointer())


@intrinsic
def load(typing: Any, array: Any, *index: Any) -> Any:
    """The sixteen values of `array` that start at `index`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_pointer(context, builder, signature.args, *values), align=4)

    return _lanes(array, types.StarArgTuple.from_types(index)), emit


@intrinsic
def store(typing: Any, value: Any, array: Any, *index: Any) -> Any:
    """Write `value` over the sixteen values of `array` that start at `index`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vector = _spread(context, builder, values[0], signature.args[0])
        builder.store(vector, _pointer(context, builder, signature.args[1:], *values[1:]), align=4)

    return types.none(value, array, types.StarArgTuple.from_types(index)), emit


@step
def exp(x: Lanes) -> Lanes:
    """eˣ to about 1e-6, with x held between -60 and 60 so that products of results stay normal floats."""
    x = minimum(maximum(x, -60.0), 60.0)
    whole = _floor(x * 1.4426950408889634 + 0.5)
    r = x - whole * 0.6931471805599453
    series = 1.0 + r * (1.0 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720))))))
    return series * _two_to(whole)


@step
def log(x: Lanes) -> Lanes:
    """ln x to about 1e-6, for positive x."""
    whole = _exponent_of(x * 1.4142135623730951)
    mantissa = x * _two_to(0.0 - whole)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    s2 = s * s
    return whole * 0.6931471805599453 + s * (2.0 + s2 * (2 / 3 + s2 * (2 / 5 + s2 * (2 / 7))))
