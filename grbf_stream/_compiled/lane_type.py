"""The numba type behind `lanes`, and how an operation on it is defined.

Lanes hold float32 or float64 values. An operation is in float64 if any of its lane operands is.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

LANES = 16
INT = ir.IntType(32)


class LanesType(types.Type):
    def __init__(self, item: Any) -> None:
        self.item = item
        super().__init__(f"Lanes[{item}]")


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, ir.VectorType(manager[kind.item].get_value_type(), LANES))


FLOATS, DOUBLES = LanesType(types.float32), LanesType(types.float64)


def constant(item: Any, values: Any) -> Any:
    """A vector of `values`, or with one value in every lane."""
    values = list(values) if hasattr(values, "__iter__") else [values] * LANES
    return ir.Constant(ir.VectorType(item, len(values)), values)


def repeated(builder: Any, scalar: Any, count: int = LANES) -> Any:
    first = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, count), None), scalar, INT(0))
    return builder.shuffle_vector(first, first, constant(INT, [0] * count))


def swapped(builder: Any, a: Any, pattern: int) -> Any:
    """Lane k takes the value of lane k XOR `pattern`."""
    return builder.shuffle_vector(a, a, constant(INT, (k ^ pattern for k in range(LANES))))


def folded(builder: Any, a: Any, combine: Callable[..., Any]) -> Any:
    """All lanes combined, in every lane."""
    for half in (8, 4, 2, 1):
        a = combine(builder, a, swapped(builder, a, half))
    return a


def as_lanes(context: Any, builder: Any, value: Any, kind: Any, wanted: LanesType) -> Any:
    if not isinstance(kind, LanesType):
        return repeated(builder, context.cast(builder, value, kind, wanted.item))
    convert = builder.fpext if wanted == DOUBLES else builder.fptrunc
    return value if kind == wanted else convert(value, context.get_value_type(wanted))


def llvm(builder: Any, name: str, returns: Any, *operands: Any) -> Any:
    """Call the LLVM intrinsic `name`, in its form for the vector type that it `returns`."""
    function = cgutils.get_or_insert_function(
        builder.module,
        ir.FunctionType(returns, [operand.type for operand in operands]),
        f"llvm.{name}.v{returns.count}{returns.element.intrinsic_name}",
    )
    return builder.call(function, operands)


def define(name: Any, emit: Callable[..., Any], returns: Any = None, whole: int = 0) -> Any:
    """Give kernels the function `name`, or give lanes the built-in one.

    `emit` gets an IR builder and the operands: the first `whole` as integers, and the rest as vectors. `returns` is
    a numba type, or "item"; by default the result is lanes.
    """
    is_builtin, arity = not isinstance(name, str), emit.__code__.co_argcount - 1

    def placeholder(*operands: Any) -> Any:
        raise TypeError(f"{name} exists only inside kernels")

    def result(*kinds: Any) -> Any:
        if is_builtin and not {FLOATS, DOUBLES} & {*kinds}:
            return None
        return _widest(kinds).item if returns == "item" else returns or _widest(kinds)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs, wanted = list(zip(values, signature.args, strict=True)), _widest(signature.args)
        integers = [context.cast(builder, *pair, types.int32) for pair in pairs[:whole]]
        return emit(builder, *integers, *(as_lanes(context, builder, *pair, wanted) for pair in pairs[whole:]))

    function = name if is_builtin else placeholder
    typers = (
        lambda a: result(a),
        lambda a, b: result(a, b),
        lambda a, b, c: result(a, b, c),
        lambda a, b, c, d: result(a, b, c, d),
    )
    type_callable(function)(lambda context: typers[arity - 1])
    if is_builtin and arity == 2:
        for kinds in ((LanesType, LanesType), (LanesType, types.Number), (types.Number, LanesType)):
            lower_builtin(function, *kinds)(lower)
    else:
        lower_builtin(function, *[LanesType if is_builtin else types.Any] * arity)(lower)
    return function


def _widest(kinds: Any) -> LanesType:
    return DOUBLES if DOUBLES in kinds else FLOATS
