"""The engine with a memory. Its state is always the last snapshots plus the journal."""

import logging
import time
from collections.abc import Collection

import msgspec

from grbf_service.config import SettingsBook
from grbf_service.engine import envelope, lifecycle, messages, snapshot
from grbf_service.engine.engine import MOST_KEYS, Begun, Engine
from grbf_service.engine.heartbeats import Heartbeat, Heartbeats
from grbf_service.engine.lifecycle import Cause
from grbf_service.engine.scored import Scored
from grbf_service.engine.status import status_of
from grbf_service.engine.stream import Stream
from grbf_service.errors import EXPECTED, ServiceError
from grbf_service.store import erasure
from grbf_service.store.alert_log import AlertLog
from grbf_service.store.database import Database
from grbf_service.store.deadlines import Deadlines
from grbf_service.store.deduplication import Deduplication
from grbf_service.store.history import History, Retention
from grbf_service.store.journal import Journal
from grbf_service.store.overlap import Overlap
from grbf_service.store.snapshots import DAILY, Snapshots
from grbf_service.store.sources import Sources
from grbf_service.store.teaching_index import TeachingIndex
from grbf_stream.errors import StateError
from grbf_wire.events import Alert
from grbf_wire.replies import Status
from grbf_wire.settings import Settings

_encode = msgspec.msgpack.encode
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
        self.database = database
        self.journal = Journal(database)
        self.snapshots = Snapshots(database)
        self.log = AlertLog(database)
        self.history = History(database, retention)
        self.overlap = Overlap(database, self.history)
        self.deduplication = Deduplication(database)
        self.deadlines = Deadlines(database)
        self.taught = TeachingIndex(database)
        self.sources = Sources(database)
        self.heartbeats = database.get("heartbeats", Heartbeats, Heartbeats())
        self.unsaved: set[str] = set()  # keys that have changed since their snapshots
        self.damaged: dict[str, str] = {}
        self.fallbacks = 0
        self.is_erasing = bool(erasure.due(database))  # deleted keys are still to be removed from the file
        self._keys = dict.fromkeys(self.snapshots.places)
        self._unwritten: list[messages.Message] = []
        self._logged: list[Alert] = []
        self._deleted: list[str] = []  # since the last commit
        book.live = database.get("settings", dict[str, Settings], {})
        book.stored = {
            key: database.decode(data, Settings) for key, data in database.read("SELECT * FROM key_settings")
        }
        self._recover()
        book.count_keys(len(self._keys))

    @property
    def keys(self) -> Collection[str]:
        return self._keys.keys()

    def find(self, key: str) -> Stream | None:
        stream = self.streams.get(key)
        if stream is None and key in self._keys:
            stream = self.load(key)
            if stream is None:
                raise ServiceError(self.damaged[key], "damaged")
        if stream:
            stream.used = self.heartbeats.now
        return stream

    def status(self, key: str) -> Status:
        stream = self.streams.get(key)
        return status_of(stream) if stream else self.snapshots.status(key)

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
            if isinstance(message, messages.Teach | messages.Undo | messages.Reanneal | messages.Restore):
                self.taught.update(key, self.streams[key].model.teachings)
        return scored

    def delete(self, key: str) -> None:
        """Remove the key with all that is stored of it. `Maintenance.erase` then takes it out of the journal."""
        self.streams.pop(key, None)
        self.apply(messages.Delete(key))
        self._close_orphans(key)
        for part in (self.log, self.deadlines, self.heartbeats, self.sources):
            part.forget(key)
        self._forget_model(key, versions_too=True)
        self.book.stored.pop(key, None)
        self.database.write("DELETE FROM key_settings WHERE key = ?", key)
        self._deleted.append(key)

    def set_settings(self, pattern: str, settings: Settings | None) -> None:
        """See `SettingsBook.set`."""
        self.book.set(pattern, settings)
        self.database.put("settings", self.book.live)

    def store_settings(self, key: str, settings: Settings) -> None:
        """Keep settings with the key, for any daemon that does not give its own."""
        if settings != self.book.stored.get(key, Settings()):
            self.book.stored[key] = settings
            self.database.write("REPLACE INTO key_settings VALUES (?, ?)", key, msgspec.msgpack.encode(settings))

    def log_events(self) -> None:
        if self.events:
            events, now = self.take_events(), time.time()
            self._logged += [self.log.append(alert, now) for alert in events]
            if any(alert.kind == "silent" for alert in events):
                self.database.put("heartbeats", self.heartbeats)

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
        if self._deleted:
            erasure.schedule(self.database, self._deleted, self.journal.position)
            self._deleted = []
            self.is_erasing = True
        self.deadlines.write()
        self.deduplication.write(now)
        events = self._logged
        self._logged = []
        return events

    def save(self, key: str) -> int:
        """Snapshot the key, after `stage`, with a version if the last is a day old. Returns the bytes to write."""
        stream, now = self.streams[key], time.time()
        data = snapshot.dump(stream)
        copies = 1 if key in self.snapshots.places else 2
        size = self.history.write(key, now)
        self.snapshots.write(key, self.journal.position, data)
        self.snapshots.write_status(status_of(stream))
        self.unsaved.discard(key)
        if stream.model.is_watching and now - stream.versioned > 86400:
            self.database.defer(self._save_daily, stream, now, stream.state.samples, data)
            copies += 1
        return size + copies * len(data)

    def start_over(self, key: str) -> None:
        """Give a key whose snapshots are all damaged an empty model, ready for one to be restored."""
        self._close_orphans(key)
        self._forget_model(key, versions_too=False)
        del self.damaged[key], self._keys[key]

    def _bring_up_to_date(self, stream: Stream) -> None:
        """What was published is a fact, even if the journal, replayed by other arithmetic, has come to another."""
        if stream.edition < 0:  # it has just been read from disk
            self.log_events()
            published = self.log.open_of(stream.key)
            if set(map(_encode, published)) != set(map(_encode, stream.state.episodes.open)):
                _log.info("%r carries on from the alerts that were published", stream.key)
                self.apply(messages.Resume(stream.key, published))
        super()._bring_up_to_date(stream)

    def _save_daily(self, stream: Stream, now: float, samples: int, data: bytes) -> None:
        daily = [version.saved for version in self.snapshots.versions(stream.key) if version.reason == DAILY]
        stream.versioned = max(daily, default=0.0)
        if now - stream.versioned > 86400:
            self.snapshots.save_version(stream.key, now, DAILY, samples, data)
            stream.versioned = now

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
        self.events += [lifecycle.advance(alert, Cause.ENDED) for alert in self.log.open_of(key)]
        self.log_events()

    def _forget_model(self, key: str, versions_too: bool) -> None:
        self.snapshots.forget(key, versions_too)
        self.history.forget(key)
        self.overlap.forget(key)
        self.taught.update(key, ())

    def _recover(self) -> None:
        places, stored = dict(self.snapshots.places), dict[str, int]()
        for position, entry in self.journal.entries(self.database.get("saved", int, 0), self.journal.position):
            for message in entry:
                key = message.key
                if key in places and position <= places[key].position:
                    continue
                if key in places and key not in self.streams and key not in self.damaged:
                    self.load(key)
                if key not in stored:
                    stored[key] = self.history.last_stored(key)
                self._redo(message, stored[key])
        self.journal.fresh_bytes = self.journal.bytes_after(self.database.get("saved", int, 0))
        for key, heartbeat in list(self.heartbeats.by_key.items()):
            if key not in self._keys:
                self.heartbeats.forget(key)
            elif not heartbeat.alert:
                heartbeat.heard = self.heartbeats.now
        for stream in self.streams.values():
            stream.used = self.heartbeats.now
            state = stream.state
            if state.samples and not state.is_backfill:
                heartbeat = self.heartbeats.by_key.setdefault(stream.key, Heartbeat(self.heartbeats.now))
                heartbeat.sample = state.samples
                heartbeat.time = state.latest
                heartbeat.fixed = stream.rules.silent_after

    def _redo(self, message: messages.Message, stored: int) -> None:
        """Apply a journalled message again. Its alerts were logged with it."""
        key, events = message.key, len(self.events)
        if key in self.streams or (isinstance(message, messages.Create) and key not in self.damaged):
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

    def load(self, key: str) -> Stream | None:
        """The key as it was at its newest snapshot."""
        found = self.snapshots.read(key)
        for age, (position, data) in enumerate(found):
            try:
                self.streams[key] = snapshot.load(key, data)
            except envelope.NewerFormatError:
                raise
            except StateError as error:
                _log.error("a snapshot of %r is damaged: %s", key, error)
                continue
            if age:
                _log.warning("%r falls back to the snapshot before, and the journal", key)
                self.fallbacks += 1
                self._redo_key(key, position, found[0][0])
                self.unsaved.add(key)
            return self.streams[key]
        self.damaged[key] = f"the snapshots of {key!r} are damaged: restore a backup, or roll back, import or delete it"
        _log.error("%s", self.damaged[key])
        return None

    def _rebuild(self, key: str) -> None:
        self.streams.pop(key, None)
        self.history.drop_waiting(key)
        place = self.snapshots.places.get(key)
        if place:
            self.load(key)
        self._redo_key(key, place.position if place else 0, self.journal.position, self._unwritten)
