"""What senders that do not speak the protocol send: a JSON or msgpack map of readings, or a bare number."""

import math
from datetime import UTC, datetime
from typing import Any

import msgspec

from grbf_service.errors import ServiceError
from grbf_wire.basics import LARGEST_MESSAGE, VERSION
from grbf_wire.requests import Batch, Publish

TIME_FIELDS = ("ts", "time", "timestamp")

_SWITCHES = {b"true": 1.0, b"on": 1.0, b"false": 0.0, b"off": 0.0}
_FAULTS = (msgspec.DecodeError, UnicodeError, RecursionError, OverflowError)


def decode(payload: bytes) -> Any:
    if len(payload) > LARGEST_MESSAGE:
        raise ServiceError(f"the payload takes {len(payload):,} bytes; the limit is {LARGEST_MESSAGE:,}", "limit")
    is_msgpack_map = payload[:1] and (payload[0] & 0xF0 == 0x80 or payload[0] in (0xDE, 0xDF))
    try:
        return msgspec.msgpack.decode(payload) if is_msgpack_map else msgspec.json.decode(payload)
    except _FAULTS as error:
        raise ServiceError(f"the payload is neither JSON nor a msgpack map: {error}", "malformed") from None


def request(topic: bytes, payload: bytes) -> Publish | Batch:
    """A `publish` or `batch` request, or a flat map of features whose key is its `key` or else the topic."""
    fields = decode(payload)
    if not isinstance(fields, dict):
        raise ServiceError("the payload must be a map of features")
    if "op" not in fields:
        key, label = fields.pop("key", topic.decode(errors="replace")), fields.pop("label", None)
        time = take_time(fields)
        x = fields.get("x") if isinstance(fields.get("x"), dict) else {name: number(v) for name, v in fields.items()}
        fields = {"v": VERSION, "op": "publish", "key": key, "x": x, "label": label, "ts": time}
    try:
        found: Publish | Batch = msgspec.convert(fields, Publish | Batch)
    except msgspec.ValidationError as error:
        raise ServiceError(f"the payload is not a sample: {error}") from None
    if found.v != VERSION:
        raise ServiceError(f"version {found.v} is unknown: send v = {VERSION}", "version")
    return found


def take_time(fields: dict[Any, Any]) -> float | None:
    """Remove the payload's time and return it in seconds. It may be seconds, milliseconds or RFC 3339."""
    given = [fields.pop(name) for name in TIME_FIELDS if name in fields]
    if not given or given[0] is None:
        return None
    try:
        time = msgspec.convert(given[0], float | datetime)
    except msgspec.ValidationError:
        raise ServiceError(f"{given[0]!r:.60} is not a time: send seconds since 1970, or RFC 3339") from None
    if isinstance(time, datetime):
        return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
    return time / 1000 if time > 1e11 else time


def number(value: Any) -> float:
    """A reading as a number. Text such as `I/O Timeout` is a missing value."""
    try:
        return _SWITCHES[value.lower()] if isinstance(value, bytes) and value.lower() in _SWITCHES else float(value)
    except TypeError, ValueError, OverflowError:
        return math.nan
