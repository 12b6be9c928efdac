"""Upkeep of the state folder, in steps short enough to run between requests.

Steps defer what touches the disk to the commit's thread. Each yields the bytes that it has left there.
"""

import itertools
import math
import time
from collections.abc import Iterator

import msgspec

from grbf_service.engine import envelope
from grbf_service.store import erasure
from grbf_service.store.durable import DurableEngine
from grbf_stream.errors import StateError

LEAST_JOURNAL = 64 << 20  # bytes of journal before a round of snapshots; or the snapshots' own size, if that is more
MOST_WAITING = 32 << 20  # bytes of history in memory
ROUND_EVERY = 3600.0  # seconds
SWEEP_EVERY = 10.0
ERASE_AGAIN = 1.0  # seconds, while a reader such as a backup still needs what was deleted
MOST_FREED = 1536  # pages in one transaction: about as many as its other writes reuse, under load
IDLE = 900.0  # seconds after which a key leaves memory
MEMORY = 4 << 30  # bytes of models, past which the least recently used leave
OVERHEAD = 48 << 10  # bytes of Python objects around a key's arrays
WRITE_RATE = 400e6  # bytes a second, at which deferred writes count against the time for upkeep


class Maintenance:
    def __init__(self, engine: DurableEngine, memory: int = MEMORY) -> None:
        self._engine = engine
        self._memory = memory
        self._doing: Iterator[float] | None = None
        self._erasing: Iterator[None] | None = None
        self._erase_at = 0.0
        self._is_loaded = False
        self._slice = math.inf  # seconds that one transaction may spend on pruning
        self._round_at = self._swept_at = time.monotonic()
        self._journal_limit = LEAST_JOURNAL
        self._heartbeats_position = engine.journal.position  # when what is known of each key's gaps was last written

    @property
    def is_busy(self) -> bool:
        return self._doing is not None or self.must_erase

    @property
    def must_erase(self) -> bool:
        return self._engine.is_erasing and time.monotonic() >= self._erase_at

    @property
    def is_behind(self) -> bool:
        engine = self._engine
        return engine.journal.fresh_bytes > self._journal_limit or engine.history.waiting_bytes > 2 * MOST_WAITING

    def work(self, seconds: float, is_loaded: bool = False) -> None:
        """Do what is due for about this long. The engine's changes must have been staged, and a commit must follow."""
        deadline = time.monotonic() + seconds
        self._slice = seconds
        self._is_loaded = is_loaded
        for size in self._due():
            deadline -= size / WRITE_RATE
            if time.monotonic() > deadline:
                return
        self._doing = None

    def erase(self, seconds: float) -> None:
        """Go on removing deleted keys from the file for about this long. The engine's changes must have been staged."""
        engine, deadline = self._engine, time.monotonic() + seconds
        self._erasing = self._erasing or erasure.steps(engine.database)
        if all(time.monotonic() < deadline for _ in self._erasing):
            self._erasing = None
            if not erasure.due(engine.database):
                engine.is_erasing = not engine.database.empty_log()
                self._erase_at = time.monotonic() + ERASE_AGAIN * engine.is_erasing

    def catch_up(self) -> None:
        """`work` on this thread, until nothing is left."""
        for _ in self._due():
            self._engine.database.write_deferred()
        self._doing = None

    def finish(self) -> None:
        """Snapshot every key, so that the next start has no journal to replay."""
        self._doing = self._round()
        self._is_loaded = False
        self.catch_up()
        self._engine.database.commit()
        if self._engine.is_erasing:
            self.erase(math.inf)
            self._engine.database.commit()

    def _due(self) -> Iterator[float]:
        engine, now = self._engine, time.monotonic()
        if self._doing is None:
            is_overdue = engine.unsaved and now - self._round_at > ROUND_EVERY
            if engine.journal.fresh_bytes > self._journal_limit or is_overdue:
                self._doing = self._round()
            elif engine.history.waiting_bytes > MOST_WAITING or now - self._swept_at > SWEEP_EVERY:
                self._doing = self._sweep()
        return self._doing or iter(())

    def _round(self) -> Iterator[float]:
        engine = self._engine
        position = engine.journal.position
        engine.journal.fresh_bytes = 0
        self._round_at = time.monotonic()
        single = {key for key, place in engine.snapshots.places.items() if not place.is_doubled}
        for key in [*engine.unsaved, *(single - engine.unsaved)]:
            while key in engine.unsaved and engine.streams[key].model.is_fitting:
                yield math.inf
            if key in engine.unsaved:
                yield engine.save(key)
            elif key in engine.snapshots.places:
                self._double(key)
                yield 0
        self._save_heartbeats()
        self._journal_limit = max(LEAST_JOURNAL, sum(place.size for place in engine.snapshots.places.values()))
        yield from self._in_background(self._close_round(position))
        yield from self._sweep()

    def _close_round(self, position: int) -> Iterator[None]:
        """The journal is kept back to the round before, for a key that must fall back to its older snapshot."""
        engine = self._engine
        engine.journal.spent = engine.database.get("saved", int, 0)
        engine.database.put("saved", position)
        if not (self._is_loaded and engine.journal.is_recycling):
            yield from engine.journal.prune()
        engine.deduplication.prune(time.time())

    def _in_background(self, steps: Iterator[None]) -> Iterator[float]:
        """Take steps that use only the database, a slice to each commit."""
        database, is_over = self._engine.database, False

        def advance() -> None:
            nonlocal is_over
            deadline = time.monotonic() + self._slice
            most_free = math.inf if self.is_behind else database.free_pages() + MOST_FREED
            is_over = all(time.monotonic() < deadline and database.free_pages() < most_free for _ in steps)

        while not is_over:
            database.defer_first(advance)
            yield math.inf

    def _save_heartbeats(self) -> None:
        engine = self._engine
        self._heartbeats_position = self._engine.journal.position
        engine.database.defer(engine.database.put, "heartbeats", msgspec.Raw(msgspec.msgpack.encode(engine.heartbeats)))

    def _double(self, key: str) -> None:
        engine = self._engine
        position, data = engine.snapshots.read(key)[0]
        try:
            envelope.unseal(data)
            engine.snapshots.write(key, position, data)
        except StateError:
            if key not in engine.damaged and (key in engine.streams or engine.load(key)):
                engine.save(key)

    def _sweep(self) -> Iterator[float]:
        engine, now = self._engine, time.time()
        self._swept_at = time.monotonic()
        if engine.journal.position != self._heartbeats_position:
            self._save_heartbeats()
        for key in engine.history.waiting_keys if engine.history.waiting_bytes > MOST_WAITING else ():
            yield engine.history.write(key, now)
        pruned = engine.history, engine.log, engine.overlap
        yield from self._in_background(itertools.chain.from_iterable(part.prune(now) for part in pruned))
        resident = 0
        for stream in sorted(engine.streams.values(), key=lambda stream: -stream.used):
            size, written = stream.model.nbytes + OVERHEAD, 0
            if resident + size <= self._memory and engine.heartbeats.now - stream.used < IDLE:
                resident += size
            elif engine.streams.get(stream.key) is stream:
                if stream.key in engine.unsaved:
                    written = engine.save(stream.key)
                del engine.streams[stream.key]
            yield written
