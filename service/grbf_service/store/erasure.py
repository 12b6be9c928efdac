"""The part of a deletion that takes time: a deleted key's samples leave the journal, and the file shrinks.

What is due is on disk, so it is finished after a crash, and in a backup that is taken meanwhile.
"""

from collections.abc import Iterator, Sequence

from grbf_service.engine.messages import Delete, Message
from grbf_service.store.connection import Connection
from grbf_service.store.journal import DamagedEntryError, encode_entry, positions, read_entry, write_entry

PAGES = 128  # given back in one step


def schedule(connection: Connection, keys: Sequence[str], position: int) -> None:
    """`position` is that of the journal's entry which deletes the keys."""
    connection.put("erasing", due(connection) | dict.fromkeys(keys, position))


def due(connection: Connection) -> dict[str, int]:
    return connection.get("erasing", dict[str, int], {})


def steps(connection: Connection) -> Iterator[None]:
    """Oldest entries first, so that what is left of a key's messages never begins with its creation."""
    if not (deleted := due(connection)):
        return
    for position in positions(connection, 0, max(deleted.values())):
        _clear(connection, position, deleted)
        yield
    while connection.free_pages():
        connection.give_back(PAGES)
        yield
    connection.put("erasing", {key: at for key, at in due(connection).items() if deleted.get(key) != at})


def _clear(connection: Connection, position: int, deleted: dict[str, int]) -> None:
    try:
        entry = read_entry(connection, position)
    except DamagedEntryError:  # it may hold anything; and whatever needs it must still find it damaged
        connection.write("UPDATE journal SET data = x'' WHERE position = ?", position)
        return
    if len(kept := _without(entry, position, deleted)) < len(entry):
        connection.write("DELETE FROM journal WHERE position = ?", position)
        write_entry(connection, position, encode_entry(kept))


def _without(entry: Sequence[Message], position: int, deleted: dict[str, int]) -> list[Message]:
    """A key may have begun again after its deletion, in the same entry."""
    ends = {message.key: place for place, message in enumerate(entry) if isinstance(message, Delete)}
    return [
        message
        for place, message in enumerate(entry)
        if (position, place) > (deleted.get(message.key, 0), ends.get(message.key, -1))
    ]
