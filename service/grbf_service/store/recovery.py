"""Reading keys back. A key is its last snapshot plus the journal."""

import logging
from collections.abc import Collection

from grbf_service.config import SettingsBook
from grbf_service.engine import envelope, messages, snapshot
from grbf_service.engine.engine import Engine
from grbf_service.engine.heartbeats import Heartbeat, Heartbeats
from grbf_service.engine.status import status_of
from grbf_service.engine.stream import Stream
from grbf_service.errors import ServiceError
from grbf_service.store.database import Database
from grbf_service.store.history import History, Retention
from grbf_service.store.journal import Journal
from grbf_service.store.snapshots import Snapshots
from grbf_stream.errors import StateError
from grbf_wire.replies import Status

_log = logging.getLogger(__name__)


class RecoveredEngine(Engine):
    """The engine as a state folder left it. Keys that the journal has not changed are loaded when they are needed."""

    def __init__(self, database: Database, book: SettingsBook, retention: Retention, most_keys: int) -> None:
        super().__init__(book, most_keys)
        self.database = database
        self.journal = Journal(database)
        self.snapshots = Snapshots(database)
        self.history = History(database, retention)
        self.heartbeats = database.get("heartbeats", Heartbeats, Heartbeats())
        self.unsaved: set[str] = set()  # keys that have changed since their snapshots
        self.damaged: dict[str, str] = {}
        self.fallbacks = 0
        self._keys = dict.fromkeys(self.snapshots.places)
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

    def _track(self, message: messages.Message) -> None:
        if isinstance(message, messages.Create):
            self._keys[message.key] = None
        elif isinstance(message, messages.Delete):
            self._keys.pop(message.key, None)
            self.unsaved.discard(message.key)
            self.damaged.pop(message.key, None)
            self.history.drop_waiting(message.key)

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

    def _rebuild(self, key: str, unwritten: Collection[messages.Message]) -> None:
        self.streams.pop(key, None)
        self.history.drop_waiting(key)
        place = self.snapshots.places.get(key)
        if place:
            self.load(key)
        self._redo_key(key, place.position if place else 0, self.journal.position, unwritten)
