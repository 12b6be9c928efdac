"""A state as kernels see it: a pointer to its header, whose fields read and write as attributes."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core.imputils import lower_getattr_generic, lower_setattr_generic
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import NativeValue, intrinsic, models, register_model, unbox


class StateType(types.Type):
    def __init__(self, name: str, fields: tuple[tuple[str, int, Any], ...]) -> None:
        self.fields = {field: (slot, kind) for field, slot, kind in fields}
        super().__init__(name)


_WORD = ir.IntType(64)


@register_model(StateType)
class _StateModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _WORD.as_pointer())


@infer_getattr
class _StateAttributes(AttributeTemplate):
    key = StateType

    def generic_resolve(self, state: Any, name: str) -> Any:
        return state.fields[name][1] if name in state.fields else None


def _field(builder: Any, header: Any, slot: int, kind: Any) -> Any:
    return builder.bitcast(builder.gep(header, [_WORD(slot)]), kind.as_pointer())


@lower_getattr_generic(StateType)
def _read_field(context: Any, builder: Any, state: Any, header: Any, name: str) -> Any:
    def fixed(at: int, of: Any) -> Any:
        # No kernel resizes, so LLVM may keep places and shapes in registers across stores.
        value = builder.load(_field(builder, header, at, of))
        value.set_metadata("invariant.load", builder.module.add_metadata([]))
        return value

    slot, kind = state.fields[name]
    if isinstance(kind, types.Number):
        return builder.load(_field(builder, header, slot, context.get_value_type(kind)))
    if isinstance(kind, StateType):
        return fixed(slot, _WORD.as_pointer())
    item = context.get_data_type(kind.dtype)
    shape = [fixed(slot + 1 + i, _WORD) for i in range(kind.ndim)]
    strides = [_WORD(context.get_abi_sizeof(item))]
    for length in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], length))
    array = context.make_array(kind)(context, builder)
    data = fixed(slot, item.as_pointer())
    context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None)
    return array._getvalue()


@lower_setattr_generic(StateType)
def _write_field(context: Any, builder: Any, signature: Any, values: Any, name: str) -> None:
    slot, kind = signature.args[0].fields[name]
    value = context.cast(builder, values[1], signature.args[1], kind)
    builder.store(value, _field(builder, values[0], slot, context.get_value_type(kind)))


@unbox(StateType)
def _unbox_state(kind: Any, state: Any, context: Any) -> Any:
    address = context.pyapi.object_getattr_string(state, "_address")
    header = context.builder.bitcast(context.pyapi.long_as_voidptr(address), _WORD.as_pointer())
    context.pyapi.decref(address)
    return NativeValue(header)


@intrinsic
def sibling(typing: Any, state: Any, address: Any) -> Any:
    """The state of the same class as `state` that lies at `address`. Its owner must keep it alive."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[1], _WORD.as_pointer())

    return state(state, address), emit
