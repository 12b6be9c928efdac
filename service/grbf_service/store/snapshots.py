"""Each key's last two snapshots, its last status, and the versions that it can be rolled back to."""

from functools import partial
from typing import NamedTuple

import msgspec

from grbf_service.errors import ServiceError
from grbf_service.store.database import Database
from grbf_wire.replies import Status, Version

DAILY = "daily"
KEPT_VERSIONS = 3  # of the daily ones, and as many of those that commands saved


class Place(NamedTuple):
    generation: int
    position: int  # in the journal
    is_doubled: bool  # the snapshot before is the same, so neither needs the journal
    size: int


class Snapshots:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._defer = partial(database.defer, database.write)
        rows = database.read(
            "SELECT key, max(generation), max(position), min(position) = max(position), max(length(data))"
            " FROM snapshots GROUP BY key"
        )
        self.places = {key: Place(*place) for key, *place in rows}

    def read(self, key: str) -> list[tuple[int, bytes]]:
        """The key's snapshots and their positions, newest first."""
        query = "SELECT generation, position, data FROM snapshots WHERE key = ? ORDER BY generation DESC"
        rows, join = self._database.read(query, key), self._database.join
        return [(position, join(f"snapshot/{generation}/{key}", data)) for generation, position, data in rows]

    def write(self, key: str, position: int, data: bytes) -> None:
        old = self.places.get(key)
        generation = old.generation + 1 if old else 1
        self._database.defer(self._write, key, generation, position, data)
        self.places[key] = Place(generation, position, bool(old and old.position == position), len(data))
        if not old:
            self.write(key, position, data)

    def write_status(self, status: Status) -> None:
        self._defer("REPLACE INTO statuses VALUES (?, ?)", status.key, msgspec.msgpack.encode(status))

    def status(self, key: str) -> Status:
        return self._database.decode(self._database.read("SELECT data FROM statuses WHERE key = ?", key)[0][0], Status)

    def forget(self, key: str, versions_too: bool) -> None:
        self.places.pop(key, None)
        for table in ("snapshots", "statuses", "versions") if versions_too else ("snapshots", "statuses"):
            self._database.write(f"DELETE FROM {table} WHERE key = ?", key)

    def versions(self, key: str) -> list[Version]:
        query = "SELECT number, saved, reason, samples FROM versions WHERE key = ? ORDER BY number DESC"
        return [Version(*row) for row in self._database.read(query, key)]

    def save_version(self, key: str, now: float, reason: str, samples: int, data: bytes) -> None:
        alike = [version for version in self.versions(key) if (version.reason == DAILY) == (reason == DAILY)]
        for version in alike[KEPT_VERSIONS - 1 :]:
            self._database.write("DELETE FROM versions WHERE number = ?", version.number)
        number = self._database.last_number("versions") + 1
        first = self._database.split(f"version/{number}", data)
        self._database.write("INSERT INTO versions VALUES (?, ?, ?, ?, ?, ?)", number, key, now, reason, samples, first)

    def choose_version(self, key: str, number: int | None) -> int:
        """The version with this number; by default the last that a command saved, or else the last daily one."""
        versions = [version for version in self.versions(key) if number in (None, version.number)]
        if not versions:
            which = "no saved version" if number is None else f"no version {number}"
            raise ServiceError(f"{key!r} has {which}: `grbf versions` lists them", "unknown")
        return min(versions, key=lambda version: version.reason == DAILY).number

    def version(self, number: int) -> bytes:
        ((first,),) = self._database.read("SELECT data FROM versions WHERE number = ?", number)
        return self._database.join(f"version/{number}", first)

    def _write(self, key: str, generation: int, position: int, data: bytes) -> None:
        self._database.write("DELETE FROM snapshots WHERE key = ? AND generation < ?", key, generation - 1)
        first = self._database.split(f"snapshot/{generation}/{key}", data)
        self._database.write("INSERT INTO snapshots VALUES (?, ?, ?, ?)", key, generation, position, first)
