"""Rows, times and labels as the protocol takes them. Arrays enter through the buffer protocol."""

import array
import math
import sys
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from grbf_client.errors import Refused


def seconds(time: Any) -> Any:
    """A datetime as seconds since 1970. Anything else is left for the daemon to judge."""
    return time.timestamp() if isinstance(time, datetime) else time


def label(value: Any) -> Any:
    """Tables hold whole labels as floats, and missing ones as NaN."""
    if isinstance(value, float) and (math.isnan(value) or value.is_integer()):
        return None if math.isnan(value) else int(value)
    return value


def labels(values: Any) -> list[Any]:
    listed = values.tolist() if hasattr(values, "tolist") else list(values)
    return [label(value) for value in listed] if float in set(map(type, listed)) else listed


def times(values: Any) -> Any:
    return _doubles(values, 1) or [seconds(time) for time in values]


def rows(values: Any, width: int) -> bytes | Sequence[Any]:
    """The rows as packed doubles where they are all numbers; otherwise as lists."""
    if hasattr(values, "shape") and tuple(values.shape[1:]) != (width,):
        raise Refused(f"the rows have the shape {values.shape}, but {width} features are named")
    if packed := _doubles(values, 2):
        return packed
    listed = values.tolist() if hasattr(values, "tolist") else values
    if any(not hasattr(row, "__len__") or len(row) != width or hasattr(row, "keys") for row in listed):
        raise Refused(f"each row must be a list of {width} values, one for each named feature")
    try:
        packed_rows = array.array("d", [value for row in listed for value in row])
    except TypeError, OverflowError:
        return listed
    return _doubles(packed_rows, 1) or listed


def _doubles(values: Any, dimensions: int) -> bytes | None:
    try:
        view = memoryview(values)
    except TypeError, ValueError:
        return None
    return view.tobytes() if (view.format, view.ndim, sys.byteorder) == ("d", dimensions, "little") else None
