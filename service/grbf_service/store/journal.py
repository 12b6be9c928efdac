"""The journal: every message that changed a key, one entry for each commit."""

import bisect
import itertools
from collections.abc import Iterator, Sequence

import msgspec

from grbf_service.engine import envelope
from grbf_service.engine.messages import AnyMessage, Message
from grbf_service.errors import ServiceError
from grbf_service.store.connection import Connection
from grbf_service.store.database import Database
from grbf_stream.errors import StateError

PRUNED_BYTES = 1 << 20
LONG_ENTRY = 64 << 10  # bytes

_decode = msgspec.msgpack.Decoder(list[AnyMessage]).decode


class DamagedEntryError(ServiceError):
    pass


class Journal:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.position = database.last_number("journal")
        self.fresh_bytes = 0  # written or replayed since the last round of snapshots began
        self.spent = 0  # entries up to this position are needed no more
        self.is_recycling = False  # the latest entry was long enough to take the place of spent ones

    def append(self, messages: list[Message]) -> None:
        self.position += 1
        self._database.defer(self._write, self.position, messages)

    def entries(self, after: int, until: int) -> Iterator[tuple[int, Sequence[Message]]]:
        return read_entries(self._database, after, until)

    def bytes_after(self, position: int) -> int:
        return int(self._database.read("SELECT total(length(data)) FROM journal WHERE position > ?", position)[0][0])

    def prune(self) -> Iterator[None]:
        """A step drops one long entry, or several short ones: a deletion reads all that it frees."""
        while self._drop(PRUNED_BYTES):
            yield

    def _drop(self, size: int) -> bool:
        """Drop spent entries of about this many bytes. False if there are none."""
        oldest = "SELECT position, length(data) FROM journal WHERE position <= ? ORDER BY position LIMIT 64"
        if rows := self._database.read(oldest, self.spent):
            count = bisect.bisect_left(list(itertools.accumulate(length for _, length in rows)), size)
            self._database.write("DELETE FROM journal WHERE position <= ?", rows[min(count, len(rows) - 1)][0])
        return bool(rows)

    def _write(self, position: int, messages: list[Message]) -> None:
        """A long entry takes the pages of spent ones, which then need not be zeroed as well."""
        data = encode_entry(messages)
        self.is_recycling = len(data) >= LONG_ENTRY
        if self.is_recycling:
            self._drop(len(data))
        write_entry(self._database, position, data)
        self.fresh_bytes += len(data)


def read_entries(connection: Connection, after: int, until: int) -> Iterator[tuple[int, Sequence[Message]]]:
    for position in positions(connection, after, until):
        yield position, read_entry(connection, position)


def positions(connection: Connection, after: int, until: int) -> Iterator[int]:
    """Each is looked up when it is wanted, so entries may go meanwhile."""
    query = "SELECT position FROM journal WHERE position > ? AND position <= ? ORDER BY position LIMIT 1"
    while rows := connection.read(query, after, until):
        yield (after := rows[0][0])


def read_entry(connection: Connection, position: int) -> Sequence[Message]:
    ((first,),) = connection.read("SELECT data FROM journal WHERE position = ?", position)
    try:
        return _decode(envelope.unseal(connection.join(f"journal/{position}", first))[1])
    except (StateError, msgspec.DecodeError) as error:
        where = f"entry {position} of the journal in {connection.path}"
        raise DamagedEntryError(f"{where} cannot be read ({error}): restore a backup", "damaged") from None


def encode_entry(messages: list[Message]) -> bytes:
    return envelope.seal(msgspec.msgpack.encode(messages))


def write_entry(connection: Connection, position: int, data: bytes) -> None:
    connection.write("INSERT INTO journal VALUES (?, ?)", position, connection.split(f"journal/{position}", data))
