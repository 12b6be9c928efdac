"""Upkeep of the state folder, in steps short enough to run between requests."""

import time
from collections.abc import Iterator

from grbf_service.engine import snapshot
from grbf_service.store.durable import DurableEngine
from grbf_stream.errors import StateError

LEAST_JOURNAL = 64 << 20  # bytes of journal before a round of snapshots; or the snapshots' own size, if that is more
MOST_WAITING = 32 << 20  # bytes of history in memory
ROUND_EVERY = 3600.0  # seconds
SWEEP_EVERY = 10.0
IDLE = 900.0  # seconds after which a key leaves memory
MEMORY = 4 << 30  # bytes of models, past which the least recently used leave
OVERHEAD = 48 << 10  # bytes of Python objects around a key's arrays


class Chores:
    def __init__(self, engine: DurableEngine, memory: int = MEMORY) -> None:
        self._engine, self._memory = engine, memory
        self._doing: Iterator[None] | None = None
        self._round_at = self._swept_at = time.monotonic()
        self._journal_limit = LEAST_JOURNAL
        self._pulses_position = engine.journal.position  # when what is known of each key's gaps was last written

    @property
    def is_busy(self) -> bool:
        return self._doing is not None

    @property
    def is_behind(self) -> bool:
        engine = self._engine
        return engine.journal.fresh_bytes > self._journal_limit or engine.history.waiting_bytes > 2 * MOST_WAITING

    def work(self, seconds: float) -> None:
        """Do what is due for about this long. The engine's changes must have been staged, and a commit must follow."""
        engine, now = self._engine, time.monotonic()
        if self._doing is None:
            is_overdue = engine.unsaved and now - self._round_at > ROUND_EVERY
            if engine.journal.fresh_bytes > self._journal_limit or is_overdue:
                self._doing = self._round()
            elif engine.history.waiting_bytes > MOST_WAITING or now - self._swept_at > SWEEP_EVERY:
                self._doing = self._sweep()
        for _ in self._doing or ():
            if time.monotonic() > now + seconds:
                return
        self._doing = None

    def finish(self) -> None:
        """Snapshot every key, so that the next start has no journal to replay."""
        for _ in self._round():
            pass
        self._engine.database.commit()

    def _round(self) -> Iterator[None]:
        """The journal is kept back to the round before, for a key that must fall back to its older snapshot."""
        engine, database = self._engine, self._engine.database
        position, engine.journal.fresh_bytes, self._round_at = engine.journal.position, 0, time.monotonic()
        single = {key for key, place in engine.snapshots.places.items() if not place.is_doubled}
        for key in engine.unsaved | single:
            if key in engine.unsaved:
                engine.save(key)
            elif key in engine.snapshots.places:
                self._double(key)
            yield
        previous = database.get("saved", int, 0)
        database.put("saved", position)
        database.put("silence", engine.silence)
        self._journal_limit = max(LEAST_JOURNAL, sum(place.size for place in engine.snapshots.places.values()))
        yield from engine.journal.prune(previous)
        engine.ledger.prune(time.time())
        yield from self._sweep()

    def _double(self, key: str) -> None:
        engine = self._engine
        position, data = engine.snapshots.read(key)[0]
        try:
            snapshot.unseal(data)
            engine.snapshots.write(key, position, data)
        except StateError:
            if key not in engine.damaged and (key in engine.monitors or engine.load(key)):
                engine.save(key)

    def _sweep(self) -> Iterator[None]:
        engine, now = self._engine, time.time()
        self._swept_at = time.monotonic()
        if engine.journal.position != self._pulses_position:
            self._pulses_position = engine.journal.position
            engine.database.put("silence", engine.silence)
        for key in engine.history.waiting_keys if engine.history.waiting_bytes > MOST_WAITING else ():
            engine.history.write(key, now)
            yield
        yield from engine.history.prune(now)
        yield from engine.log.prune(now)
        resident = 0
        for monitor in sorted(engine.monitors.values(), key=lambda monitor: -monitor.used):
            size = monitor.models.nbytes + OVERHEAD
            if resident + size <= self._memory and engine.silence.now - monitor.used < IDLE:
                resident += size
            elif engine.monitors.get(monitor.key) is monitor:
                if monitor.key in engine.unsaved:
                    engine.save(monitor.key)
                del engine.monitors[monitor.key]
            yield
