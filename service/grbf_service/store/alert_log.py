"""The numbered log of alert events, and each alert as it last stood."""

from collections import Counter
from collections.abc import Collection, Iterator

import msgspec
from msgspec.structs import replace

from grbf_service.errors import ServiceError
from grbf_service.store.connection import Connection
from grbf_service.store.database import Database
from grbf_wire.basics import Label, matches
from grbf_wire.events import Alert

KEPT_SECONDS = 365 * 86400
KEPT_EVENTS = 1_000_000
LEAST_SHOWN = 30.0  # seconds
PAGE = 500


class AlertLog:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.name = database.get("log", str, "")
        self.latest: int = database.last_number("events")
        self.open = {alert.id: alert for alert in _select(database, "alerts WHERE is_open")}
        self._open_ids: dict[str, set[str]] = {}  # by key, of the alerts that its model raised
        for alert in self.open.values():
            self._index(alert)
        self._young: dict[str, tuple[float, Alert]] = {}  # when each opened, and how it last stood while open
        self.opened: Counter[str] = Counter()  # by kind, since this process started

    def append(self, alert: Alert, now: float) -> Alert:
        self.latest += 1
        alert = replace(alert, offset=self.latest)
        data = msgspec.msgpack.encode(alert)
        self._database.write("INSERT INTO events VALUES (?, ?, ?, ?)", alert.offset, now, data, alert.key)
        span = (None, None) if alert.kind == "silent" else (alert.opened_sample, alert.sample)
        self._database.write(
            "INSERT INTO alerts VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET kin = excluded.kin,"
            " last = excluded.last, is_open = excluded.is_open, stored = excluded.stored, data = excluded.data",
            *(alert.id, alert.key, alert.group, *span, alert.is_open, now, data),
        )
        self.opened[alert.kind] += alert.event == "opened"
        if alert.event == "opened" or (alert.is_open and alert.id in self._young):
            self._young[alert.id] = self._young.get(alert.id, (now,))[0], alert
        while self._young and self._young[oldest := next(iter(self._young))][0] < now - LEAST_SHOWN:
            del self._young[oldest]
        self.open[alert.id] = alert
        if not alert.is_open:
            del self.open[alert.id]
        self._index(alert)
        return alert

    def open_of(self, key: str) -> list[Alert]:
        """The open alerts that the key's model raised, as it sent them."""
        return [replace(self.open[alert_id], offset=0) for alert_id in self._open_ids.get(key, ())]

    def brief(self, now: float) -> list[Alert]:
        """Those that have closed so soon after opening that a scrape could have missed them."""
        young = self._young.values()
        return [alert for opened, alert in young if opened > now - LEAST_SHOWN and alert.id not in self.open]

    def alert(self, alert_id: str) -> Alert:
        if not (found := _select(self._database, "alerts WHERE id = ?", alert_id)):
            raise ServiceError(f"there is no alert {alert_id!r}: `grbf alerts` lists them", "unknown")
        return found[0]

    def closed_like(self, key: str, groups: Collection[str], labels: Collection[Label | None]) -> list[Alert]:
        """The key's closed alerts that are in one of these groups or mention one of these labels, and perhaps more."""
        texts = [msgspec.msgpack.encode(label) for label in labels if label is not None]
        tests = ["coalesce(kin, id) IN (SELECT value FROM json_each(?))", *["instr(data, ?)"] * len(texts)]
        query = f"alerts WHERE key = ? AND NOT is_open AND ({' OR '.join(tests)}) ORDER BY rowid DESC"
        return _select(self._database, query, key, msgspec.json.encode(list(groups)).decode(), *texts)

    def forget(self, key: str) -> None:
        """Its events keep their places, so that subscribers see its alerts close, but lose their readings."""
        self._database.write("DELETE FROM alerts WHERE key = ? AND NOT is_open", key)
        blanks = [
            (msgspec.msgpack.encode(replace(alert, findings=[], message="its key was deleted")), alert.offset)
            for alert in _select(self._database, "events WHERE key = ?", key)
            if alert.findings
        ]
        self._database.write_many("UPDATE events SET data = ? WHERE offset = ?", blanks)

    def prune(self, now: float) -> Iterator[None]:
        oldest = "SELECT offset, stored FROM events ORDER BY offset LIMIT 200"
        while rows := self._database.read(oldest):
            stale = [row for row in rows if row[1] < now - KEPT_SECONDS or row[0] <= self.latest - KEPT_EVENTS]
            if not stale:
                return
            self._database.write("DELETE FROM events WHERE offset <= ?", stale[-1][0])
            if len(stale) < 200 or stale[-1][0] % 20_000 < 200:
                self._database.write("DELETE FROM alerts WHERE stored < ? AND NOT is_open", stale[-1][1])
            yield

    def _index(self, alert: Alert) -> None:
        if alert.kind != "silent":
            ids = self._open_ids.setdefault(alert.key, set())
            (ids.add if alert.is_open else ids.discard)(alert.id)
            if not ids:
                del self._open_ids[alert.key]


def events_between(connection: Connection, after: int, until: int) -> list[Alert]:
    """A page of events, oldest first."""
    return _select(connection, f"events WHERE offset > ? AND offset <= ? ORDER BY offset LIMIT {PAGE}", after, until)


def newest(connection: Connection, pattern: str, limit: int) -> list[Alert]:
    rows = connection.read("SELECT DISTINCT key FROM alerts")
    keys = msgspec.json.encode([key for (key,) in rows if matches(key, pattern)]).decode()
    query = "alerts WHERE key IN (SELECT value FROM json_each(?)) ORDER BY rowid DESC LIMIT ?"
    return _select(connection, query, keys, limit)


def overlapping(connection: Connection, key: str, first: int, last: int) -> list[Alert]:
    """The alerts that were open at any of these samples."""
    query = f"alerts WHERE key = ? AND first <= ? AND (last >= ? OR is_open) ORDER BY first LIMIT {PAGE}"
    return _select(connection, query, key, last, first)


def _select(connection: Connection, source: str, *values: object) -> list[Alert]:
    return [connection.decode(data, Alert) for (data,) in connection.read(f"SELECT data FROM {source}", *values)]
