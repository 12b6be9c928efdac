"""The engine with a memory. Its state is always the last snapshots plus the journal."""

import logging
import time
from collections.abc import Collection

from msgspec.structs import replace

from grbf_service.config import SettingsBook
from grbf_service.engine import messages, snapshot
from grbf_service.engine.engine import MOST_KEYS, Begun, Engine
from grbf_service.engine.monitor import Monitor
from grbf_service.engine.scored import Scored
from grbf_service.engine.silence import Pulse, Silence
from grbf_service.engine.status import status_of
from grbf_service.errors import EXPECTED, ServiceError
from grbf_service.store.alert_log import AlertLog
from grbf_service.store.database import Database
from grbf_service.store.history import History, Retention
from grbf_service.store.journal import Journal
from grbf_service.store.ledger import Ledger
from grbf_service.store.snapshots import DAILY, Snapshots
from grbf_stream.errors import StateError
from grbf_wire.events import Alert
from grbf_wire.replies import Status
from grbf_wire.settings import Settings

_log = logging.getLogger(__name__)


class DurableEngine(Engine):
    """Messages are applied in memory, and `commit` writes them with their alerts in one transaction.

    Nothing may be acknowledged or published before that returns. After a `StorageError`, this object is ahead of
    the disk: roll the database back, and make a new one.
    """

    def __init__(
        self, database: Database, book: SettingsBook, retention: Retention, most_keys: int = MOST_KEYS
    ) -> None:
        super().__init__(book, most_keys)
        self.database, self.journal, self.snapshots = database, Journal(database), Snapshots(database)
        self.log, self.history, self.ledger = AlertLog(database), History(database, retention), Ledger(database)
        self.silence = database.get("silence", Silence, Silence())
        self.unsaved: set[str] = set()  # keys that have changed since their snapshots
        self.damaged: dict[str, str] = {}
        self.fallbacks = 0
        self.muted = database.get("muted", dict[str, float], {})  # until when, for keys that may not be in memory
        self._keys = dict.fromkeys(self.snapshots.places)
        self._unwritten: list[messages.Message] = []
        self._logged: list[Alert] = []
        self._is_muting_unwritten = False
        book.live = database.get("settings", dict[str, Settings], {})
        self._recover()
        book.count_keys(len(self._keys))

    @property
    def keys(self) -> Collection[str]:
        return self._keys.keys()

    def find(self, key: str) -> Monitor | None:
        monitor = self.monitors.get(key)
        if monitor is None and key in self._keys:
            monitor = self.load(key)
            if monitor is None:
                raise ServiceError(self.damaged[key], "damaged")
        if monitor:
            monitor.used = self.silence.now
        return monitor

    def status(self, key: str) -> Status:
        monitor = self.monitors.get(key)
        return status_of(monitor) if monitor else self.snapshots.status(key)

    def apply(self, message: messages.Message, begun: Begun | None = None) -> list[Scored]:
        key, events = message.key, len(self.events)
        try:
            scored = super().apply(message, begun)
        except EXPECTED:
            raise
        except Exception as error:
            _log.exception("a request for %r failed, so the key is read back from disk", key)
            del self.events[events:]
            self._rebuild(key)
            raise ServiceError(f"the request for {key!r} failed ({error!r}) and changed nothing", "internal") from error
        self._unwritten.append(message)
        self.unsaved.add(key)
        for part in scored:
            self.history.add(key, part)
        if not scored:
            self._track(message)
            if isinstance(message, messages.Delete):
                self._erase(key)
            elif isinstance(message, messages.Mute):
                self.muted[key], self._is_muting_unwritten = message.until, True
        return scored

    def log_events(self) -> None:
        if self.events:
            events, now = self.take_events(), time.time()
            self._logged += [self.log.append(alert, now) for alert in events]
            if any(alert.kind == "silent" for alert in events):
                self.database.put("silence", self.silence)

    def commit(self) -> list[Alert]:
        """Make everything durable, and return the alert events that may now be published."""
        events = self.stage()
        self.database.commit()
        return events

    def stage(self) -> list[Alert]:
        """The first half of `commit`: hand everything to the database."""
        now = time.time()
        self.log_events()
        if self._unwritten:
            self.journal.append(self._unwritten)
            self._unwritten = []
        for key in list(self.history.full):
            self.history.write(key, now)
        if self._is_muting_unwritten:
            self.database.put("muted", self.muted)
            self._is_muting_unwritten = False
        self.ledger.write(now)
        events, self._logged = self._logged, []
        return events

    def save(self, key: str) -> int:
        """Snapshot the key, after `stage`, with a version if the last is a day old. Returns the bytes to write."""
        monitor, now = self.monitors[key], time.time()
        data = snapshot.dump(monitor)
        copies = 1 if key in self.snapshots.places else 2
        size = self.history.write(key, now)
        self.snapshots.write(key, self.journal.position, data)
        self.snapshots.write_status(status_of(monitor))
        self.unsaved.discard(key)
        if monitor.models.watch.state.is_watching and now - monitor.versioned > 86400:
            self.database.defer(self._save_daily, monitor, now, monitor.life.samples, data)
            copies += 1
        return size + copies * len(data)

    def start_over(self, key: str) -> None:
        """Give a key whose snapshots are all damaged an empty model, ready for one to be restored."""
        self._close_orphans(key)
        self.snapshots.forget(key, versions_too=False)
        self.history.forget(key)
        del self.damaged[key], self._keys[key]

    def _save_daily(self, monitor: Monitor, now: float, samples: int, data: bytes) -> None:
        daily = [version.saved for version in self.snapshots.versions(monitor.key) if version.reason == DAILY]
        monitor.versioned = max(daily, default=0.0)
        if now - monitor.versioned > 86400:
            self.snapshots.save_version(monitor.key, now, DAILY, samples, data)
            monitor.versioned = now

    def _track(self, message: messages.Message) -> None:
        if isinstance(message, messages.Create):
            self._keys[message.key] = None
        elif isinstance(message, messages.Delete):
            self._keys.pop(message.key, None)
            self.unsaved.discard(message.key)
            self.damaged.pop(message.key, None)
            self.history.drop_waiting(message.key)

    def _close_orphans(self, key: str) -> None:
        """Close the alerts of a key that has no model left to do it."""
        self.log_events()
        orphans = [alert for alert in self.log.open.values() if alert.key == key and alert.kind != "silent"]
        self.events += [replace(alert, event="closed", is_open=False) for alert in orphans]
        self.log_events()

    def _erase(self, key: str) -> None:
        self._close_orphans(key)
        self.log.forget(key)
        self.snapshots.forget(key, versions_too=True)
        self.history.forget(key)
        self.silence.forget(key)
        self._is_muting_unwritten |= self.muted.pop(key, None) is not None

    def _recover(self) -> None:
        places, stored = dict(self.snapshots.places), dict[str, int]()
        for position, entry in self.journal.entries(self.database.get("saved", int, 0), self.journal.position):
            for message in entry:
                key = message.key
                if key in places and position <= places[key].position:
                    continue
                if key in places and key not in self.monitors and key not in self.damaged:
                    self.load(key)
                if key not in stored:
                    stored[key] = self.history.last_stored(key)
                self._redo(message, stored[key])
        self.journal.fresh_bytes = self.journal.bytes_after(self.database.get("saved", int, 0))
        for key, pulse in list(self.silence.pulses.items()):
            if key not in self._keys:
                self.silence.forget(key)
            elif not pulse.alert:
                pulse.heard = self.silence.now
        for monitor in self.monitors.values():
            monitor.used, life = self.silence.now, monitor.life
            if life.samples and not life.is_backfill:
                pulse = self.silence.pulses.setdefault(monitor.key, Pulse(self.silence.now))
                pulse.sample, pulse.time, pulse.fixed = life.samples, life.latest, monitor.models.rules.silent_after

    def _redo(self, message: messages.Message, stored: int) -> None:
        """Apply a journalled message again. Its alerts were logged with it."""
        key, events = message.key, len(self.events)
        if key in self.monitors or (isinstance(message, messages.Create) and key not in self.damaged):
            for part in Engine.apply(self, message):
                self.history.add_again(key, part, stored)
            del self.events[events:]
            self.unsaved.add(key)
            self._track(message)

    def _redo_key(self, key: str, after: int, until: int, more: Collection[messages.Message] = ()) -> None:
        stored = self.history.last_stored(key)
        entries = (entry for _, entry in self.journal.entries(after, until))
        for source in (entries, [more]):
            for message in (message for entry in source for message in entry if message.key == key):
                self._redo(message, stored)

    def load(self, key: str) -> Monitor | None:
        """The key as it was at its newest snapshot."""
        found = self.snapshots.read(key)
        for age, (position, data) in enumerate(found):
            try:
                self.monitors[key] = snapshot.load(key, data)
            except snapshot.NewerFormatError:
                raise
            except StateError as error:
                _log.error("a snapshot of %r is damaged: %s", key, error)
                continue
            if age:
                _log.warning("%r falls back to the snapshot before, and the journal", key)
                self.fallbacks += 1
                self._redo_key(key, position, found[0][0])
                self.unsaved.add(key)
            return self.monitors[key]
        self.damaged[key] = f"the snapshots of {key!r} are damaged: restore a backup, or roll back, import or delete it"
        _log.error("%s", self.damaged[key])
        return None

    def _rebuild(self, key: str) -> None:
        self.monitors.pop(key, None)
        self.history.drop_waiting(key)
        place = self.snapshots.places.get(key)
        if place:
            self.load(key)
        self._redo_key(key, place.position if place else 0, self.journal.position, self._unwritten)
