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

_decode = msgspec.msgpack.Decoder(list[AnyMessage]).decode


class DamagedEntryError(ServiceError):
    pass


class Journal:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.position = database.last_number("journal")
        self.fresh_bytes = 0  # written or replayed since the last round of snapshots began

    def append(self, messages: list[Message]) -> None:
        self.position += 1
        self._database.defer(self._write, self.position, messages)

    def entries(self, after: int, until: int) -> Iterator[tuple[int, Sequence[Message]]]:
        return read_entries(self._database, after, until)

    def bytes_after(self, position: int) -> int:
        return int(self._database.read("SELECT total(length(data)) FROM journal WHERE position > ?", position)[0][0])

    def prune(self, until: int) -> Iterator[None]:
        """A step drops one long entry, or several short ones: a deletion reads all that it frees."""
        oldest = "SELECT position, length(data) FROM journal WHERE position <= ? ORDER BY position LIMIT 64"
        while rows := self._database.read(oldest, until):
            count = bisect.bisect(list(itertools.accumulate(size for _, size in rows)), PRUNED_BYTES)
            self._database.write("DELETE FROM journal WHERE position <= ?", rows[max(count - 1, 0)][0])
            yield

    def _write(self, position: int, messages: list[Message]) -> None:
        self.fresh_bytes += write_entry(self._database, position, messages)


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


def write_entry(connection: Connection, position: int, messages: list[Message]) -> int:
    """Returns its bytes."""
    data = envelope.seal(msgspec.msgpack.encode(messages))
    connection.write("INSERT INTO journal VALUES (?, ?)", position, connection.split(f"journal/{position}", data))
    return len(data)
