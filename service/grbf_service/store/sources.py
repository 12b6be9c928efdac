"""What relays have handed over: the readings that wait to become samples, and receipts for the latest messages."""

import math
from collections import OrderedDict

import msgspec

from grbf_service.errors import ServiceError
from grbf_service.inputs.assembler import Held
from grbf_service.store.database import Database

MOST_SOURCES = 1000
# More than a relay can have unacknowledged, and less than the 65,535 after which MQTT's packet numbers come round.
KEPT_RECEIPTS = 32_768


class Source(msgspec.Struct):
    holder: str = ""
    note: bytes = b""
    receipts: int = 0  # ever
    listened_at: float = math.inf  # when the relay last knew that it was missing nothing, in seconds since 1970


class Sources:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.by_name = {name: database.decode(data, Source) for name, data in database.read("SELECT * FROM sources")}
        self._receipts: dict[str, OrderedDict[bytes, None]] = {}
        self._held: dict[str, dict[str, Held]] = {}

    def claim(self, name: str, holder: str) -> None:
        if name not in self.by_name and len(self.by_name) >= MOST_SOURCES:
            raise ServiceError(f"relays are limited to {MOST_SOURCES:,} sources", "limit")
        self.by_name.setdefault(name, Source()).holder = holder

    def held(self, name: str) -> dict[str, Held]:
        """By key. `write` stores the caller's changes."""
        if name not in self._held:
            rows = self._database.read("SELECT key, data FROM held WHERE source = ?", name)
            self._held[name] = {key: self._database.decode(data, Held) for key, data in rows}
        return self._held[name]

    def receipts(self, name: str) -> OrderedDict[bytes, None]:
        """The latest, oldest first."""
        if name not in self._receipts:
            rows = self._database.read("SELECT data FROM receipts WHERE source = ? ORDER BY last", name)
            stored = [receipt for (data,) in rows for receipt in self._database.decode(data, list[bytes])]
            self._receipts[name] = OrderedDict.fromkeys(stored[-KEPT_RECEIPTS:])
        return self._receipts[name]

    def drop_receipts(self, name: str) -> None:
        self._receipts[name] = OrderedDict()
        self._database.write("DELETE FROM receipts WHERE source = ?", name)

    def write(self, name: str, keys: set[str], receipts: list[bytes]) -> None:
        """Store the source, what it holds for these keys, and new receipts."""
        database = self._database
        source = self.by_name[name]
        encode = msgspec.msgpack.encode
        source.receipts += len(receipts)
        database.defer(database.write, "REPLACE INTO sources VALUES (?, ?)", name, encode(source))
        rows = [(name, key, encode(self._held[name][key])) for key in keys]
        database.defer(database.write_many, "REPLACE INTO held VALUES (?, ?, ?)", rows)
        if receipts:
            latest = self.receipts(name)
            for receipt in receipts:
                latest[receipt] = None
                latest.move_to_end(receipt)
            while len(latest) > KEPT_RECEIPTS:
                latest.popitem(last=False)
            stale = source.receipts - KEPT_RECEIPTS
            database.defer(database.write, "DELETE FROM receipts WHERE source = ? AND last < ?", name, stale)
            database.defer(
                database.write, "INSERT INTO receipts VALUES (?, ?, ?)", name, source.receipts, encode(receipts)
            )

    def forget(self, key: str) -> None:
        for held in self._held.values():
            held.pop(key, None)
        self._database.write_many(
            "DELETE FROM held WHERE source = ? AND key = ?", [(name, key) for name in self.by_name]
        )
