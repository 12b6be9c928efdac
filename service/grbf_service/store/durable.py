"""The engine with a memory. Whatever changes it is written to the state folder."""

import logging
import time

import msgspec

from grbf_service.config import SettingsBook
from grbf_service.engine import lifecycle, messages, snapshot
from grbf_service.engine.engine import MOST_KEYS, Begun
from grbf_service.engine.lifecycle import Cause
from grbf_service.engine.ranking import Ranking
from grbf_service.engine.scored import Scored
from grbf_service.engine.status import status_of
from grbf_service.engine.stream import Stream
from grbf_service.errors import EXPECTED, ServiceError
from grbf_service.store import erasure
from grbf_service.store.alert_log import AlertLog
from grbf_service.store.database import Database
from grbf_service.store.deadlines import Deadlines
from grbf_service.store.deduplication import Deduplication
from grbf_service.store.history import Retention
from grbf_service.store.overlap import Overlap
from grbf_service.store.recovery import RecoveredEngine
from grbf_service.store.snapshots import DAILY
from grbf_service.store.sources import Sources
from grbf_service.store.teaching_index import TeachingIndex
from grbf_wire.events import Alert
from grbf_wire.settings import Settings

_encode = msgspec.msgpack.encode
_log = logging.getLogger(__name__)


class DurableEngine(RecoveredEngine):
    """Messages are applied in memory, and `commit` writes them with their alerts in one transaction.

    Nothing may be acknowledged or published before that returns. After a `StorageError`, this object is ahead of
    the disk: roll the database back, and make a new one.
    """

    def __init__(
        self, database: Database, book: SettingsBook, retention: Retention, most_keys: int = MOST_KEYS
    ) -> None:
        super().__init__(database, book, retention, most_keys)
        self.log = AlertLog(database)
        self.overlap = Overlap(database, self.history)
        self.deduplication = Deduplication(database)
        self.deadlines = Deadlines(database)
        self.taught = TeachingIndex(database)
        self.sources = Sources(database)
        self.ranking = Ranking()
        self.is_erasing = bool(erasure.due(database))  # deleted keys are still to be removed from the file
        self._unwritten: list[messages.Message] = []
        self._logged: list[Alert] = []
        self._deleted: list[str] = []  # since the last commit
        book.live = database.get("settings", dict[str, Settings], {})
        book.stored = {
            key: database.decode(data, Settings) for key, data in database.read("SELECT * FROM key_settings")
        }

    def apply(self, message: messages.Message, begun: Begun | None = None) -> list[Scored]:
        key, events = message.key, len(self.events)
        try:
            scored = super().apply(message, begun)
        except EXPECTED:
            raise
        except Exception as error:
            _log.exception("a request for %r failed, so the key is read back from disk", key)
            del self.events[events:]
            self._rebuild(key, self._unwritten)
            raise ServiceError(f"the request for {key!r} failed ({error!r}) and changed nothing", "internal") from error
        self._unwritten.append(message)
        self.unsaved.add(key)
        for part in scored:
            self.history.add(key, part)
        if not scored:
            self._track(message)
            if isinstance(
                message, messages.Teach | messages.Accept | messages.Undo | messages.Reanneal | messages.Restore
            ):
                self.taught.update(key, self.streams[key].model.teachings)
        return scored

    def delete(self, key: str) -> None:
        """Remove the key with all that is stored of it. `Maintenance.erase` then takes it out of the journal."""
        self.streams.pop(key, None)
        self.apply(messages.Delete(key))
        self._close_orphans(key)
        for part in (self.log, self.deadlines, self.heartbeats, self.sources, self.ranking):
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
        self.snapshots.write_status(status := status_of(stream))
        self.ranking.note(status)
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
            if set(map(_encode, published)) != set(map(_encode, stream.state.episodes.alerts.values())):
                _log.info("%r carries on from the alerts that were published", stream.key)
                self.apply(messages.Resume(stream.key, published))
        super()._bring_up_to_date(stream)

    def _save_daily(self, stream: Stream, now: float, samples: int, data: bytes) -> None:
        daily = [version.saved for version in self.snapshots.versions(stream.key) if version.reason == DAILY]
        stream.versioned = max(daily, default=0.0)
        if now - stream.versioned > 86400:
            self.snapshots.save_version(stream.key, now, DAILY, samples, data)
            stream.versioned = now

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
