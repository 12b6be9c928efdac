"""The numbered log of alert events, and each alert as it last stood."""

from collections import Counter
from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from grbf_service.errors import ServiceError
from grbf_service.store.database import Database
from grbf_wire.basics import matches
from grbf_wire.events import Alert

KEPT_SECONDS = 365 * 86400
KEPT_EVENTS = 1_000_000
LEAST_SHOWN = 30.0  # seconds
PAGE = 500


class AlertLog:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.name = database.get("log", str, "")
        self.latest: int = (database.read("SELECT seq FROM sqlite_sequence WHERE name = 'events'") or [[0]])[0][0]
        self.open = {alert.id: alert for alert in self._select("alerts WHERE is_open")}
        self._young: dict[str, tuple[float, Alert]] = {}  # when each opened, and how it last stood while open
        self.opened: Counter[str] = Counter()  # by kind, since this process started

    def append(self, alert: Alert, now: float) -> Alert:
        self.latest += 1
        alert = replace(alert, offset=self.latest)
        data = msgspec.msgpack.encode(alert)
        self._database.write("INSERT INTO events VALUES (?, ?, ?)", alert.offset, now, data)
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
        return alert

    def brief(self, now: float) -> list[Alert]:
        """Those that have closed so soon after opening that a scrape could have missed them."""
        young = self._young.values()
        return [alert for opened, alert in young if opened > now - LEAST_SHOWN and alert.id not in self.open]

    def after(self, offset: int) -> list[Alert]:
        return self._select(f"events WHERE offset > ? ORDER BY offset LIMIT {PAGE}", offset)

    def alert(self, alert_id: str) -> Alert:
        if not (found := self._select("alerts WHERE id = ?", alert_id)):
            raise ServiceError(f"there is no alert {alert_id!r}: `grbf alerts` lists them", "unknown")
        return found[0]

    def newest(self, pattern: str, limit: int) -> list[Alert]:
        rows = self._database.read("SELECT DISTINCT key FROM alerts")
        keys = msgspec.json.encode([key for (key,) in rows if matches(key, pattern)]).decode()
        return self._select(
            "alerts WHERE key IN (SELECT value FROM json_each(?)) ORDER BY rowid DESC LIMIT ?", keys, limit
        )

    def kin(self, alert: Alert) -> list[Alert]:
        """The alert, and the latest of those that looked like it."""
        query = f"alerts WHERE key = ? AND (kin = ? OR id = ?) ORDER BY id = ? DESC, rowid DESC LIMIT {PAGE}"
        return self._select(query, alert.key, alert.group, alert.id, alert.id)

    def among(self, ids: list[str]) -> list[Alert]:
        return self._select("alerts WHERE id IN (SELECT value FROM json_each(?))", msgspec.json.encode(ids).decode())

    def overlapping(self, key: str, first: int, last: int) -> list[Alert]:
        query = f"alerts WHERE key = ? AND first <= ? AND (last >= ? OR is_open) ORDER BY first LIMIT {PAGE}"
        return self._select(query, key, last, first)

    def forget(self, key: str) -> None:
        self._database.write("DELETE FROM alerts WHERE key = ? AND NOT is_open", key)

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

    def _select(self, source: str, *values: object) -> list[Alert]:
        rows = self._database.read(f"SELECT data FROM {source}", *values)
        return [self._database.decode(data, Alert) for (data,) in rows]
