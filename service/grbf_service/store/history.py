"""Raw samples with their scores, kept for teaching and reports.

New ones wait in memory. The journal holds them until the key's next snapshot, which writes them out.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import msgspec
import numpy as np

from grbf_service.engine import scored
from grbf_service.engine.scored import SAMPLE, TIME, Scored, Table
from grbf_service.store.connection import Connection
from grbf_service.store.database import Database

CHUNK_BYTES = 256 << 10
PINNED_SECONDS = 365 * 86400
LEAD_UP, MOST_PINNED = 1000, 100_000  # samples before an alert, and from its opening on
MOST_READ = 16 << 20  # bytes; past this a range is read as evenly spaced chunks


@dataclass
class Retention:
    seconds: float = 7 * 86400
    size: int = 4 << 30  # bytes; alerts' samples may take as much again


@dataclass(slots=True)
class _Waiting:
    first: int
    next: int
    names: list[str]  # the model's own list, which grows
    width: int
    rows: bytearray = field(default_factory=bytearray)
    times: bytearray = field(default_factory=bytearray)
    scores: bytearray = field(default_factory=bytearray)

    def table(self) -> Table:
        rows, scores = (np.frombuffer(data).reshape(self.next - self.first, -1) for data in (self.rows, self.scores))
        return scored.table(self.first, self.names, rows, np.frombuffer(self.times), scores)


class History:
    def __init__(self, database: Database, retention: Retention) -> None:
        self._database = database
        self._retention = retention
        self._waiting: dict[str, list[_Waiting]] = {}
        self.waiting_bytes = 0
        self.full: set[str] = set()  # keys with a whole chunk waiting
        self._sizes = [0, 0]  # unpinned and pinned
        for is_pinned, size in database.read("SELECT is_pinned, sum(size) FROM history GROUP BY is_pinned"):
            self._sizes[is_pinned] = size

    @property
    def waiting_keys(self) -> list[str]:
        return list(self._waiting)

    def add(self, key: str, new: Scored) -> None:
        parts, (count, width) = self._waiting.setdefault(key, []), new.rows.shape
        if not parts or parts[-1].names is not new.features or parts[-1].width != width:
            parts.append(_Waiting(new.first, new.first, new.features, width))
        part = parts[-1]
        part.next += count
        part.rows += new.rows.data
        part.times += new.times.data
        part.scores += new.scores.data
        self.waiting_bytes += new.rows.nbytes + new.scores.nbytes
        if len(part.rows) + len(part.scores) > CHUNK_BYTES:
            self.full.add(key)

    def add_again(self, key: str, new: Scored, stored: int) -> None:
        """Add samples replayed from the journal, without those up to number `stored`."""
        skip = max(stored + 1 - new.first, 0)
        if skip < len(new.rows):
            parts = {name: getattr(new, name)[skip:] for name in ("rows", "times", "scores")}
            self.add(key, new._replace(first=new.first + skip, **parts))

    def last_stored(self, key: str) -> int:
        return self._database.read("SELECT max(last) FROM history WHERE key = ?", key)[0][0] or 0

    def drop_waiting(self, key: str) -> list[_Waiting]:
        parts = self._waiting.pop(key, [])
        self.full.discard(key)
        self.waiting_bytes -= sum(len(part.rows) + len(part.scores) for part in parts)
        return parts

    def write(self, key: str, now: float) -> int:
        """Returns the bytes to write."""
        before = self.waiting_bytes
        for part in self.drop_waiting(key):
            self._database.defer(self._write, key, part, now)
        return before - self.waiting_bytes

    def read(self, key: str, column: int, low: float, high: float, most: int = MOST_READ) -> Table:
        """The stored samples whose `column`, SAMPLE or TIME, lies from `low` to `high`: about `most` bytes at most."""
        return self.reader(key, column, low, high, most)(self._database)

    def reader(
        self, key: str, column: int, low: float, high: float, most: int = MOST_READ
    ) -> Callable[[Connection], Table]:
        """`read` as of now, to be finished later on any connection."""
        waiting = self._waiting_tables(key, column, low, high)
        last = self._waiting[key][0].first - 1 if key in self._waiting else math.inf  # these may be on disk by then

        def finish(connection: Connection) -> Table:
            chunks = _chunks(connection, key, column, low, high)
            count = math.ceil(len(chunks) * most / max(sum(size for _, size in chunks), most))
            places = np.linspace(0, len(chunks) - 1, count).round().astype(int)
            stored = [_table(connection, chunks[place][0]).where(column, low, high) for place in places]
            return scored.joined([table.where(SAMPLE, 0, last) for table in stored] + waiting)

        return finish

    def tables(self, key: str, column: int, low: float, high: float) -> Iterator[Table]:
        """The same samples a chunk at a time, however many there are."""
        for chunk, _ in _chunks(self._database, key, column, low, high):
            yield _table(self._database, chunk).where(column, low, high)
        yield from self._waiting_tables(key, column, low, high)

    def forget(self, key: str) -> None:
        self.drop_waiting(key)
        for row in self._database.read("SELECT id, size, is_pinned FROM history WHERE key = ?", key):
            self._remove(*row)

    def prune(self, now: float) -> Iterator[None]:
        """Drop what is too old or too much. Chunks near an alert are pinned instead, and last a year."""
        oldest = "SELECT id, size, stored, key, first, last FROM history WHERE is_pinned = ? ORDER BY id LIMIT 1"
        near_alert = (
            f"SELECT 1 FROM alerts WHERE key = ?1 AND first BETWEEN ?2 - {MOST_PINNED} AND ?3 + {LEAD_UP}"
            " AND (is_open OR last >= ?2) LIMIT 1"
        )
        for is_pinned, seconds in enumerate((self._retention.seconds, PINNED_SECONDS)):
            while rows := self._database.read(oldest, is_pinned):
                chunk, size, stored, *place = rows[0]
                if stored > now - seconds and self._sizes[is_pinned] <= self._retention.size:
                    break
                if not is_pinned and self._database.read(near_alert, *place):
                    self._database.write("UPDATE history SET is_pinned = 1 WHERE id = ?", chunk)
                    self._sizes[0], self._sizes[1] = self._sizes[0] - size, self._sizes[1] + size
                else:
                    self._remove(chunk, size, is_pinned)
                yield

    def _waiting_tables(self, key: str, column: int, low: float, high: float) -> list[Table]:
        return [part.table().where(column, low, high) for part in self._waiting.get(key, ())]

    def _write(self, key: str, part: _Waiting, now: float) -> None:
        features, whole = part.table()
        names = msgspec.msgpack.encode(features)
        for rows in np.array_split(whole, min(whole.nbytes // CHUNK_BYTES + 1, len(whole))):
            span = int(rows[0, SAMPLE]), int(rows[-1, SAMPLE]), rows[:, TIME].min(), rows[:, TIME].max()
            sql = "INSERT INTO history VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, 0)"
            chunk = self._database.write(sql, key, *span, now, rows.nbytes)
            self._database.write(
                "INSERT INTO samples VALUES (?, ?, ?)", chunk, names, np.asarray(rows, "<f8").tobytes()
            )
            self._sizes[0] += rows.nbytes

    def _remove(self, chunk: int, size: int, is_pinned: int) -> None:
        self._database.write("DELETE FROM history WHERE id = ?", chunk)
        self._database.write("DELETE FROM samples WHERE id = ?", chunk)
        self._sizes[is_pinned] -= size


def _chunks(connection: Connection, key: str, column: int, low: float, high: float) -> list[tuple[int, int]]:
    """The id and size of each chunk that reaches into the range."""
    start, end = ("first", "last") if column == SAMPLE else ("since", "until")
    query = f"SELECT id, size FROM history WHERE key = ? AND {end} >= ? AND {start} <= ? ORDER BY last"
    return connection.read(query, key, low, high)


def _table(connection: Connection, chunk: int) -> Table:
    ((names, data),) = connection.read("SELECT features, data FROM samples WHERE id = ?", chunk)
    return Table.of(connection.decode(names, list[str]), data)
