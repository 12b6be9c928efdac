"""Model state that Python owns and kernels use, declared once.

    class Layer(State):
        neurons: int = axis()
        features: int = axis()
        count: int
        centres: Floats = table("neurons", "features+")

The declaration gives the numba type, growth along named axes, and plain data for storage. A state crosses
into a kernel as one pointer, to a header that holds its scalars and the places of its tables and parts, so a
call costs the same however many tables there are.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.imputils import lower_getattr_generic, lower_setattr_generic
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import NativeValue, models, register_model, unbox
from numba.np.numpy_support import from_dtype
from numpy.typing import NDArray

from grbf_stream.errors import StateError
from grbf_stream.kernels.compiler import SOURCES_DIGEST
from grbf_stream.kernels.lane_type import LANES

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Ints = NDArray[np.int64]
Places = NDArray[np.int32]
Shorts = NDArray[np.int16]

_ALIGNMENT = 64
_LARGEST_COUNT = 2**53
_LONGEST_AXIS = 4096  # as many items as a lane's tag can number
_AXIS = object()
_SCRATCH = object()


def axis() -> Any:
    """Declare an integer that sizes tables. `State.resize` changes it."""
    return _AXIS


def scratch() -> Any:
    """Declare a scalar that describes the current sample, and so is not stored."""
    return _SCRATCH


def table(*shape: str | int, dtype: type = np.float32, scratch: bool = False) -> Any:
    """Declare an array. A size is a number, an axis, `axis+` (padded to whole lanes) or `axis/` (in lanes).

    Scratch tables hold work on the current sample; they are neither stored nor kept through a resize.
    """
    return _Table(shape, np.dtype(dtype), scratch)


@dataclass
class _Table:
    sizes: tuple[str | int, ...]
    dtype: np.dtype
    scratch: bool
    slot: int = 0

    def shape(self, axes: dict[str, int]) -> tuple[int, ...]:
        def length(size: str | int) -> int:
            if isinstance(size, int):
                return size
            if size in axes:
                return axes[size]
            blocks = -(-axes[size[:-1]] // LANES)
            return blocks if size.endswith("/") else blocks * LANES

        return tuple(map(length, self.sizes))

    def __get__(self, state: "State", owner: type) -> NDArray[Any]:
        address, *shape = state._header[self.slot : self.slot + 1 + len(self.sizes)].tolist()
        return np.ndarray(shape, self.dtype, state._arena, address - state._arena_address)


@dataclass
class _Scalar:
    slot: int
    is_float: bool

    def __get__(self, state: "State", owner: type) -> Any:
        return (state._header_floats if self.is_float else state._header)[self.slot]

    def __set__(self, state: "State", value: Any) -> None:
        (state._header_floats if self.is_float else state._header)[self.slot] = value


class State:
    """Base of the declared states. Scalars and tables start at zero, and axes empty."""

    _axes: ClassVar[list[str]]
    _scalars: ClassVar[list[str]]
    _tables: ClassVar[dict[str, _Table]]
    _parts: ClassVar[dict[str, tuple[type["State"], int]]]
    _slots: ClassVar[int]
    _numba_type_: ClassVar[Any]

    def __init_subclass__(cls) -> None:
        cls._axes, cls._scalars, cls._tables, cls._parts = [], [], {}, {}
        fields, slot = [], 0
        for name, kind in cls.__annotations__.items():
            declared = vars(cls).get(name)
            if isinstance(declared, _Table):
                declared.slot = slot
                cls._tables[name] = declared
                fields.append((name, slot, types.Array(from_dtype(declared.dtype), len(declared.sizes), "C")))
                slot += len(declared.sizes)
            elif issubclass(kind, State):
                cls._parts[name] = kind, slot
                fields.append((name, slot, kind._numba_type_))
            else:
                if declared is _AXIS:
                    cls._axes.append(name)
                if declared is not _SCRATCH:
                    cls._scalars.append(name)
                setattr(cls, name, _Scalar(slot, kind is float))
                fields.append((name, slot, types.float64 if kind is float else types.int64))
            slot += 1
        cls._slots = slot
        cls._numba_type_ = _StateType(f"{cls.__name__}_{SOURCES_DIGEST}", tuple(fields))

    def __init__(self) -> None:
        header = np.zeros(self._slots, np.int64)
        self._address = header.ctypes.data
        self._header: Any = memoryview(header.data).cast("B").cast("q")
        self._header_floats: Any = self._header.cast("B").cast("d")
        self._allocate()
        for name, (kind, _) in self._parts.items():
            self.attach(name, kind())

    def attach(self, name: str, part: "State") -> None:
        """Make `part` this state's part called `name`."""
        vars(self)[name] = part
        self._header[self._parts[name][1]] = part._address

    def resize(self, **axes: int) -> None:
        """Set the named axes here and in every part that has them, keeping the values that still fit."""
        changed = {name: size for name, size in axes.items() if name in self._axes and getattr(self, name) != size}
        if changed:
            kept = self._stored_tables()
            for name, size in changed.items():
                setattr(self, name, size)
            self._allocate()
            for name, old in kept.items():
                if old.size:
                    new = getattr(self, name)
                    shared = tuple(slice(min(sizes)) for sizes in zip(old.shape, new.shape, strict=True))
                    new[shared] = old[shared]
        for name in self._parts:
            getattr(self, name).resize(**axes)

    def sizes(self, skip: str = "") -> Iterator[tuple[str, int]]:
        """Each axis and its length, here and in every part but the one called `skip`."""
        yield from ((name, getattr(self, name)) for name in self._axes)
        for name in self._parts.keys() - {skip}:
            yield from getattr(self, name).sizes()

    @property
    def nbytes(self) -> int:
        """The memory that the tables take, parts included."""
        return self._arena.nbytes + sum(getattr(self, name).nbytes for name in self._parts)

    def dump(self) -> dict[str, Any]:
        """The state as numbers, little-endian bytes and nested dictionaries."""
        data: dict[str, Any] = {name: getattr(self, name) for name in self._scalars}
        for name, values in self._stored_tables().items():
            data[name] = values.astype(values.dtype.newbyteorder("<"), copy=False).tobytes()
        return data | {name: getattr(self, name).dump() for name in self._parts}

    @classmethod
    def load(cls, data: dict[str, Any]) -> Self:
        """The state that `dump` described."""
        state = cls()
        try:
            state._fill(data)
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            raise StateError(f"the stored {cls.__name__} does not fit this version's layout: {error}") from error
        return state

    def copy(self) -> Self:
        """An independent state with the same values."""
        return self.load(self.dump())

    def __reduce__(self) -> tuple[Any, ...]:
        return self.load, (self.dump(),)

    def _fill(self, data: dict[str, Any]) -> None:
        for name in self._scalars:
            setattr(self, name, data[name])
            if isinstance(getattr(self, name), int) and abs(data[name]) > _LARGEST_COUNT:
                raise ValueError(f"{name} could overflow")
        axes = {name: getattr(self, name) for name in self._axes}
        if not all(0 <= size <= _LONGEST_AXIS for size in axes.values()):
            raise ValueError(f"impossible sizes {axes}")
        for name, declared in self._tables.items():
            if not declared.scratch and len(data[name]) != math.prod(declared.shape(axes)) * declared.dtype.itemsize:
                raise ValueError(f"{name} has the wrong length")
        self._allocate()
        for name, values in self._stored_tables().items():
            values[...] = np.frombuffer(data[name], values.dtype.newbyteorder("<")).reshape(values.shape)
        for name in self._parts:
            getattr(self, name)._fill(data[name])

    def _stored_tables(self) -> dict[str, NDArray[Any]]:
        return {name: getattr(self, name) for name, declared in self._tables.items() if not declared.scratch}

    def _allocate(self) -> None:
        axes = {name: getattr(self, name) for name in self._axes}
        places, size = [], 0
        for declared in self._tables.values():
            shape = declared.shape(axes)
            places.append((declared.slot, size, shape))
            size += -(-math.prod(shape) * declared.dtype.itemsize // _ALIGNMENT) * _ALIGNMENT
        self._arena = np.zeros(size + _ALIGNMENT, np.uint8)
        self._arena_address = self._arena.ctypes.data
        start = self._arena_address + -self._arena_address % _ALIGNMENT
        for slot, offset, shape in places:
            for i, value in enumerate((start + offset, *shape)):
                self._header[slot + i] = value


class _StateType(types.Type):
    def __init__(self, name: str, fields: tuple[tuple[str, int, Any], ...]) -> None:
        self.fields = {field: (slot, kind) for field, slot, kind in fields}
        super().__init__(name)


_WORD = ir.IntType(64)


@register_model(_StateType)
class _StateModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _WORD.as_pointer())


@infer_getattr
class _StateAttributes(AttributeTemplate):
    key = _StateType

    def generic_resolve(self, state: Any, name: str) -> Any:
        return state.fields[name][1] if name in state.fields else None


def _field(builder: Any, header: Any, slot: int, kind: Any) -> Any:
    return builder.bitcast(builder.gep(header, [_WORD(slot)]), kind.as_pointer())


@lower_getattr_generic(_StateType)
def _read_field(context: Any, builder: Any, state: Any, header: Any, name: str) -> Any:
    def fixed(at: int, of: Any) -> Any:
        # No kernel resizes, so LLVM may keep places and shapes in registers across stores.
        value = builder.load(_field(builder, header, at, of))
        value.set_metadata("invariant.load", builder.module.add_metadata([]))
        return value

    slot, kind = state.fields[name]
    if isinstance(kind, types.Number):
        return builder.load(_field(builder, header, slot, context.get_value_type(kind)))
    if isinstance(kind, _StateType):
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


@lower_setattr_generic(_StateType)
def _write_field(context: Any, builder: Any, signature: Any, values: Any, name: str) -> None:
    slot, kind = signature.args[0].fields[name]
    value = context.cast(builder, values[1], signature.args[1], kind)
    builder.store(value, _field(builder, values[0], slot, context.get_value_type(kind)))


@unbox(_StateType)
def _unbox_state(kind: Any, state: Any, context: Any) -> Any:
    address = context.pyapi.object_getattr_string(state, "_address")
    header = context.builder.bitcast(context.pyapi.long_as_voidptr(address), _WORD.as_pointer())
    context.pyapi.decref(address)
    return NativeValue(header)
