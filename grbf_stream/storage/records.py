"""Copying between records of the schema and running states.

A record's field is copied to and from the state's field of the same name, unless it is given by keyword, or skipped.
A field of the state that the schema lacks is not stored, and starts at zero.
"""

import functools
import typing
from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from grbf_stream._compiled.state import State
from grbf_stream.storage.arrays import Array
from grbf_stream.storage.schema.common import Record

WHOLE: Mapping[str, int] = {}


@functools.cache
def _fields(kind: type[Record]) -> list[tuple[str, Any, bool, bool]]:
    """Each field's name and type, and whether that is an array or a record."""
    hints = typing.get_type_hints(kind).items()
    bases = {name: getattr(hint, "__mro__", ()) for name, hint in hints}
    return [(name, hint, Array in bases[name], Record in bases[name]) for name, hint in hints]


def record_of[Stored: Record](
    kind: type[Stored], state: State, lengths: Mapping[str, int] = WHOLE, **given: Any
) -> Stored:
    """`lengths` cuts axes short that have spare room."""
    for name, hint, is_array, is_record in _fields(kind):
        if name in given:
            continue
        if is_array:
            given[name] = hint.of(state.unpadded(name, lengths))
        else:
            given[name] = record_of(hint, getattr(state, name)) if is_record else hint(getattr(state, name))
    return kind(**given)


def fill(state: State, record: Record, *skipped: str, lengths: Mapping[str, int] = WHOLE) -> None:
    for name, _, is_array, is_record in _fields(type(record)):
        if name in skipped:
            continue
        if is_array:
            copy(state.unpadded(name, lengths), getattr(record, name))
        elif is_record:
            fill(getattr(state, name), getattr(record, name))
        else:
            setattr(state, name, getattr(record, name))


def copy(table: NDArray[Any], array: Array) -> None:
    if table.shape != array.shape:
        raise ValueError(f"an array has the shape {array.shape}, where {table.shape} belongs")
    table[...] = array.values
