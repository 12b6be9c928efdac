"""Model state that Python owns and kernels use, declared once.

    class Layer(State):
        neurons: int = axis()
        features: int = axis()
        count: int
        centres: Floats = table("neurons", "features+")

The declaration gives the numba type and growth along named axes; `storage` says what lasts. A state crosses
into a kernel as one pointer, to a header that holds its scalars and the places of its tables and parts, so a
call costs the same however many tables there are.
"""

import copy
import ctypes
import functools
import math
import struct
from array import array
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numba import types
from numba.np.numpy_support import from_dtype
from numpy.typing import NDArray

from grbf_stream._compiled.lane_type import LANES
from grbf_stream._compiled.state_type import StateType

_ALIGNMENT = 64
_DOUBLE = struct.Struct("d")
_AXIS = object()
_SCRATCH = object()


def axis() -> Any:
    """Declare an integer that sizes tables. `State.resize` changes it."""
    return _AXIS


def scratch() -> Any:
    """Declare a scalar that describes the current sample, and so is not kept."""
    return _SCRATCH


def table(*shape: str | int, dtype: type = np.float32, scratch: bool = False) -> Any:
    """Declare an array. A size is a number, an axis, `axis+` (padded to whole lanes) or `axis/` (in lanes).

    Scratch tables hold work on the current sample; they are not copied, and a resize may clear them.
    """
    return _Table(shape, np.dtype(dtype), scratch)


@dataclass
class _Table:
    sizes: tuple[str | int, ...]
    dtype: np.dtype
    scratch: bool
    slot: int = 0

    @functools.cached_property
    def axes(self) -> list[str | None]:
        return [size.rstrip("+") if isinstance(size, str) and "/" not in size else None for size in self.sizes]

    def shape(self, lengths: dict[str, int]) -> list[int]:
        return [lengths[size] if isinstance(size, str) else size for size in self.sizes]

    def __get__(self, state: State, owner: type) -> NDArray[Any]:
        address, *shape = state._header[self.slot : self.slot + 1 + len(self.sizes)]
        return np.ndarray(shape, self.dtype, state._arena, address - state._arena_address)


@dataclass
class _Int:
    slot: int

    def __get__(self, state: State, owner: type) -> int:
        return state._header[self.slot]

    def __set__(self, state: State, value: int) -> None:
        state._header[self.slot] = value


@dataclass
class _Float:
    slot: int

    def __get__(self, state: State, owner: type) -> float:
        return _DOUBLE.unpack_from(state._header, 8 * self.slot)[0]

    def __set__(self, state: State, value: float) -> None:
        _DOUBLE.pack_into(state._header, 8 * self.slot, value)


class State:
    """Base of the declared states. Scalars and tables start at zero, and axes empty."""

    _axes: ClassVar[list[str]]
    _scalars: ClassVar[list[str]]
    _tables: ClassVar[dict[str, _Table]]
    _parts: ClassVar[dict[str, tuple[type[State], int]]]
    _sizes: ClassVar[list[str]]  # the named sizes that the tables use
    _reach: ClassVar[set[str]]  # the axes here and in the parts
    _slots: ClassVar[int]
    _numba_type_: ClassVar[Any]
    _arena = np.zeros(2 * _ALIGNMENT, np.uint8)  # shared by the states whose tables are all empty
    _arena_address = _arena.ctypes.data

    def __init_subclass__(cls) -> None:
        cls._axes = []
        cls._scalars = []
        cls._tables = {}
        cls._parts = {}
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
                setattr(cls, name, _Float(slot) if kind is float else _Int(slot))
                fields.append((name, slot, types.float64 if kind is float else types.int64))
            slot += 1
        cls._sizes = sorted({size for each in cls._tables.values() for size in each.sizes if isinstance(size, str)})
        cls._reach = set(cls._axes).union(*(kind._reach for kind, _ in cls._parts.values()))
        cls._slots = slot
        cls._numba_type_ = StateType(cls.__name__, tuple(fields))

    def __init__(self) -> None:
        self._header = array("q", [0]) * self._slots  # never resized, so its address stays
        self._address = self._header.buffer_info()[0]
        self._allocate()
        for name, (kind, _) in self._parts.items():
            self.attach(name, kind())

    def attach(self, name: str, part: State) -> None:
        """Make `part` this state's part called `name`."""
        vars(self)[name] = part
        self._header[self._parts[name][1]] = part._address

    def resize(self, **axes: int) -> None:
        """Set the named axes here and in every part, keeping the values that still fit."""
        before = self._lengths()
        for name in axes.keys() & self._axes:
            setattr(self, name, axes[name])
        if self._lengths() != before:  # often not, for an axis that is padded
            kept = self._kept_tables() if self._arena is not State._arena else {}
            self._allocate()
            for name, old in kept.items():
                if old.size:
                    new = getattr(self, name)
                    if new.shape == old.shape:
                        new[...] = old
                    else:
                        shared = tuple(map(slice, map(min, old.shape, new.shape, strict=True)))
                        new[shared] = old[shared]
        for name, (kind, _) in self._parts.items():
            if not kind._reach.isdisjoint(axes):
                getattr(self, name).resize(**axes)

    def clear_padding(self, axis: str) -> None:
        """Zero what kernels have left in the padding of this `axis`, here and in the parts, before it grows into it."""
        for name, declared in self._tables.items():
            if declared.sizes[-1] == f"{axis}+":
                getattr(self, name)[..., getattr(self, axis) :] = 0
        for name in self._parts:
            getattr(self, name).clear_padding(axis)

    def unpadded(self, name: str, lengths: Mapping[str, int]) -> NDArray[Any]:
        """A view of the table `name` without its padding, and with the axes in `lengths` cut that short."""
        return getattr(self, name)[
            tuple([slice(axis and lengths.get(axis, getattr(self, axis))) for axis in self._tables[name].axes])
        ]

    @property
    def address(self) -> int:
        """Where a kernel finds it, with `state_type.sibling`."""
        return self._address

    @property
    def nbytes(self) -> int:
        """The memory that the tables take, parts included."""
        return self._arena.nbytes + sum(getattr(self, name).nbytes for name in self._parts)

    def __getstate__(self) -> dict[str, Any]:
        """For copies and pickles, which last only as long as this version."""
        return {name: getattr(self, name) for name in (*self._scalars, *self._parts)} | self._kept_tables()

    def __setstate__(self, values: dict[str, Any]) -> None:
        State.__init__(self)
        for name in self._scalars:
            setattr(self, name, values[name])
        self._allocate()
        for name, table in self._kept_tables().items():
            table[...] = values[name]
        for name in self._parts:
            self.attach(name, values[name])

    def copy(self) -> Self:
        """An independent state with the same values."""
        return copy.deepcopy(self)

    def _kept_tables(self) -> dict[str, NDArray[Any]]:
        return {name: getattr(self, name) for name, declared in self._tables.items() if not declared.scratch}

    def _lengths(self) -> tuple[int, ...]:
        """What each of `_sizes` now comes to."""
        return self._measure(tuple([getattr(self, name) for name in self._axes]))

    def _allocate(self) -> None:
        size, places = self._layout(self._lengths())
        if size:
            self._arena = np.zeros(size + _ALIGNMENT, np.uint8)
            self._arena_address = ctypes.addressof(ctypes.c_char.from_buffer(self._arena.data))
        header, start = self._header, self._arena_address + -self._arena_address % _ALIGNMENT
        for slot, end, offset, words in places:
            header[slot:end] = words
            header[slot] = start + offset

    @classmethod
    @functools.lru_cache(4096)
    def _measure(cls, axes: tuple[int, ...]) -> tuple[int, ...]:
        lengths: dict[str, int] = {}
        for name, length in zip(cls._axes, axes, strict=True):
            blocks = -(-length // LANES)
            lengths |= {name: length, f"{name}/": blocks, f"{name}+": blocks * LANES}
        return tuple(lengths[size] for size in cls._sizes)

    @classmethod
    @functools.lru_cache(4096)
    def _layout(cls, lengths: tuple[int, ...]) -> tuple[int, list[tuple[int, int, int, array[int]]]]:
        """The bytes that the tables take; and for each, its stretch of the header, its offset and that stretch."""
        named = dict(zip(cls._sizes, lengths, strict=True))
        places = []
        size = 0
        for declared in cls._tables.values():
            shape = declared.shape(named)
            places.append((declared.slot, declared.slot + 1 + len(shape), size, array("q", [0, *shape])))
            size += -(-math.prod(shape) * declared.dtype.itemsize // _ALIGNMENT) * _ALIGNMENT
        return size, places
