"""A key as bytes. Snapshots, saved versions, exports and the cluster job's state all have this format."""

import msgspec

from grbf_service.engine import envelope, format1, tuning
from grbf_service.engine.stream import Stream, StreamState
from grbf_service.errors import ServiceError
from grbf_stream.errors import GRBFError, StateError
from grbf_stream.storage import mapping, schema
from grbf_stream.storage.schema.common import Clock
from grbf_wire.settings import Settings


class Snapshot(msgspec.Struct):
    settings: Settings
    state: StreamState
    clock: Clock
    model: schema.Model


_decode = msgspec.msgpack.Decoder(Snapshot).decode


def dump(stream: Stream) -> bytes:
    return write(
        Snapshot(stream.settings, stream.state, mapping.store_clock(stream.clock), mapping.store(stream.model))
    )


def load(key: str, data: bytes) -> Stream:
    """Raises `StateError` for bytes that are damaged, or of a later format."""
    stored = read(data)
    if not set(stored.model.features) >= {change.feature for change in stored.state.episodes.standing}:
        raise _unusable(ValueError("its standing changes are inconsistent"))
    try:
        model = mapping.restore(stored.model, tuning.of(stored.settings))
        return Stream(key, stored.settings, model, stored.state, mapping.restore_clock(stored.clock))
    except (GRBFError, ServiceError) as error:
        raise _unusable(error) from error


def write(snapshot: Snapshot) -> bytes:
    return envelope.seal(msgspec.msgpack.encode(snapshot))


def read(data: bytes) -> Snapshot:
    number, body = envelope.unseal(data)
    try:
        return msgspec.convert(format1.upgrade(body), Snapshot) if number == 1 else _decode(body)
    except (ValueError, LookupError, TypeError, ArithmeticError, RecursionError) as error:
        raise _unusable(error) from error


def _unusable(error: Exception) -> StateError:
    return StateError(f"the stored model cannot be used: {error}")
