"""A key as bytes: `GRBF`, the format's number and a CRC-32 (little-endian), and then msgpack. No pickle.

Snapshots, saved versions, exports and the cluster job's state all have this format.
"""

import struct
import zlib
from typing import Any, Literal

import msgspec

from grbf_service.engine.models import Models
from grbf_service.engine.monitor import Life, Monitor
from grbf_service.errors import ServiceError
from grbf_stream.errors import GRBFError, StateError
from grbf_wire.basics import Label, Name
from grbf_wire.settings import Settings

FORMAT = 1

_MAGIC = b"GRBF"
_HEADER = struct.Struct("<4sII")


class NewerFormatError(StateError):
    """The bytes were written by a later version."""


class _Watch(msgspec.Struct):
    state: dict[str, Any]
    names: list[Label | None]
    lessons: list[tuple[int, Label | None, bool, dict[str, Any]]]
    covariances: bytes


class _Models(msgspec.Struct):
    rule: Literal["auto", "moments", "published"]
    features: list[Name]
    classes: list[Label]
    classifier: dict[str, Any] | None
    density: dict[str, Any]
    watch: _Watch
    outcomes: bytes


class _Stored(msgspec.Struct):
    settings: Settings
    life: Life
    models: _Models


_decode = msgspec.msgpack.Decoder(_Stored).decode


def dump(monitor: Monitor) -> bytes:
    models = monitor.models
    return seal(msgspec.msgpack.encode({"settings": models.settings, "life": monitor.life, "models": models.dump()}))


def seal(body: bytes) -> bytes:
    return _HEADER.pack(_MAGIC, FORMAT, zlib.crc32(body)) + body


def unseal(data: bytes) -> memoryview:
    if len(data) < _HEADER.size or not data.startswith(_MAGIC):
        raise StateError("this is not a grbf-stream model: make one with `grbf export`")
    _, number, checksum = _HEADER.unpack_from(data)
    body = memoryview(data)[_HEADER.size :]
    if zlib.crc32(body) != checksum or number < 1:
        raise StateError("the stored bytes are damaged: their checksum is wrong")
    if number > FORMAT:
        raise NewerFormatError(f"this has format {number}, and this version reads up to {FORMAT}: upgrade grbf-stream")
    return body


def load(key: str, data: bytes) -> Monitor:
    body = unseal(data)
    try:
        stored = _decode(body)
        models = msgspec.structs.asdict(stored.models) | {"watch": msgspec.structs.asdict(stored.models.watch)}
        return Monitor(key, Models.load(models, stored.settings), stored.life)
    except (ValueError, TypeError, RecursionError, GRBFError, ServiceError) as error:
        raise StateError(f"the stored model cannot be used: {error}") from error
