"""Samples on their way into the engine. Those that arrive together for one key become one compiled call.

Long batches are begun on other cores, and finished when their key is next needed.
"""

import itertools
import math
import struct
from typing import Any

import numpy as np
from msgspec.structs import replace

from grbf_service.engine.engine import Begun
from grbf_service.engine.messages import Samples
from grbf_service.engine.scored import Scored
from grbf_service.errors import ServiceError, StorageError
from grbf_service.store.durable import DurableEngine
from grbf_service.store.overlap import fingerprints
from grbf_stream.rows.classes import Classes
from grbf_stream.rows.columns import without_nones
from grbf_stream.threads import CORES, LEAST_ROWS
from grbf_wire.basics import EARLIEST_TIME, LATEST_TIME, LONGEST_NAME, MOST_ROWS, Label
from grbf_wire.replies import Done
from grbf_wire.requests import Batch, Publish

APART = 1e-6  # seconds between the stamps of samples that arrive together

# Where the transport sends an answer, the numbered client's name if it is one, and the request's number.
Sender = tuple[Any, str, int]
Waiting = tuple[list[bytes], list[float], list[Label | None], list[Sender]]


class Ingest:
    def __init__(self, engine: DurableEngine) -> None:
        self._engine = engine
        self._waiting: dict[str, Waiting] = {}
        self._begun: dict[str, tuple[Samples, Begun, Sender]] = {}
        self.scored: list[tuple[str, Scored]] = []  # since the caller last cleared it
        self._last_batched = ""  # a lone key gains nothing from another thread
        self._arrival = 0.0
        self.failed: list[tuple[Sender, Exception]] = []  # the senders of waiting samples that were not taken

    def publish(self, request: Publish, now: float, sender: Sender) -> None:
        key = request.key
        x = request.x
        label = request.label
        if not x:
            raise ServiceError(f"the sample for {key!r} has no features")
        if key not in self._engine.keys and not any(map(math.isfinite, _values(request).values())):
            raise ServiceError(f"the first sample for {key!r} has no values")
        if key in self._begun:
            self.drain_key(key)
        model = self._engine.prepare(key).model
        packed, time = model.columns.pack_exact(x), self._arrive(now) if request.ts is None else request.ts
        if packed is None or label not in model.classes.index:
            values = _values(request)
            if label not in model.classes.index or model.columns.unknown(values) or not model.columns.names:
                self.drain_key(key)
                row = struct.pack(f"<{len(values)}d", *values.values())
                self._take(Samples(key, list(values), row, struct.pack("<d", time), None if label is None else [label]))
                return
            packed = model.columns.pack(values)
        if (waiting := self._waiting.get(key)) is None:
            self._waiting[key] = ([packed], [time], [label], [sender])
        else:
            waiting[0].append(packed)
            waiting[1].append(time)
            waiting[2].append(label)
            waiting[3].append(sender)

    def batch(self, request: Batch, now: float, sender: Sender) -> Done | None:
        """Take a batch. It has an outcome only if rows were skipped."""
        rows, width = _packed_rows(request), len(request.features)
        count, labels = len(rows) // (8 * width), request.labels
        times = _packed_times(request, count, self._arrive(now))
        self._arrival += APART * count
        if labels is not None and len(labels) != count:
            raise ServiceError(f"the batch for {request.key!r} has {count} rows but {len(labels)} labels")
        if len(set(request.features)) < width:
            raise ServiceError(f"the batch for {request.key!r} names a feature twice")
        if not count:
            return None
        if request.key not in self._engine.keys:
            Classes().unknown(labels or ())
            if not np.isfinite(np.frombuffer(rows, "<f8")).any():
                raise ServiceError(f"the first batch for {request.key!r} has no values")
        self.drain_key(request.key)
        is_own = request.features == self._engine.prepare(request.key).model.columns.names
        samples = Samples(request.key, None if is_own else request.features, rows, times, labels, request.backfill)
        if request.source and request.ts is not None:
            return self._take_from_file(request, samples, now)
        is_numbered = bool(sender[1])  # others match replies to requests by their order
        if count < LEAST_ROWS or request.key == self._last_batched or not is_numbered:
            self._take(samples)
        else:
            self._begun[request.key] = samples, self._engine.begin(samples), sender
            if len(self._begun) > CORES:
                self.drain_key(next(iter(self._begun)))
        self._last_batched = request.key
        return None

    def drain(self) -> None:
        for key in [*self._begun, *self._waiting]:
            self.drain_key(key)

    def drain_key(self, key: str) -> None:
        if key in self._begun:
            samples, begun, sender = self._begun.pop(key)
            self._take_for([sender], samples, begun)
        elif key in self._waiting:
            rows, times, labels, senders = self._waiting.pop(key)
            stamps, is_labelled = struct.pack(f"<{len(times)}d", *times), labels.count(None) < len(labels)
            self._take_for(senders, Samples(key, None, b"".join(rows), stamps, labels if is_labelled else None))

    def _arrive(self, now: float) -> float:
        """The stamp for what has none."""
        self._arrival = now if now > self._arrival or now < self._arrival - 1.0 else self._arrival + APART
        return self._arrival

    def _take_from_file(self, request: Batch, samples: Samples, now: float) -> Done | None:
        overlap, stream = self._engine.overlap, self._engine.streams[samples.key]
        times = np.frombuffer(samples.times or b"", "<f8")
        rows = np.frombuffer(samples.rows, "<f8").reshape(len(times), -1)
        prints = fingerprints(request.features, rows, times)
        is_new, first = overlap.is_new(stream, request.source, prints, times), stream.state.samples + 1
        if is_new.any():
            labels = samples.labels and list(itertools.compress(samples.labels, is_new))
            self._take(replace(samples, rows=rows[is_new].tobytes(), times=times[is_new].tobytes(), labels=labels))
            overlap.add(samples.key, request.source, first, prints[is_new], times[is_new], now)
        return None if is_new.all() else Done([samples.key], skipped=int(np.count_nonzero(~is_new)))

    def _take_for(self, senders: list[Sender], samples: Samples, begun: Begun | None = None) -> None:
        try:
            self._take(samples, begun)
        except StorageError:
            raise
        except Exception as error:
            self.failed += [(sender, error) for sender in senders]

    def _take(self, samples: Samples, begun: Begun | None = None) -> None:
        engine, key = self._engine, samples.key
        for scored in engine.apply(samples, begun):
            self.scored.append((key, scored))
        stream = engine.streams[key]
        if not samples.backfill:
            engine.heartbeats.hear(key, stream.state.samples, stream.state.latest, stream.rules.silent_after)


def _values(request: Publish) -> dict[str, float]:
    for name in request.x:
        if not 0 < len(name) <= LONGEST_NAME:
            problem = f"the feature {name[:300]!r} of {request.key!r} must have 1 to {LONGEST_NAME} characters"
            raise ServiceError(problem, "limit" if name else "invalid")
    return without_nones(request.x)


def _packed_rows(request: Batch) -> bytes:
    rows, width = request.rows, len(request.features)
    if isinstance(rows, bytes):
        if len(rows) % (8 * width):
            raise ServiceError(f"the batch for {request.key!r} has {len(rows)} bytes: not rows of {width} doubles")
        if len(rows) > 8 * width * MOST_ROWS:
            raise ServiceError(f"a batch may have {MOST_ROWS:,} rows at most", "limit")
        return rows
    if any(len(row) != width for row in rows):
        raise ServiceError(f"each row of the batch for {request.key!r} must have {width} values, one for each feature")
    return np.array(rows, "<f8").tobytes()


def _packed_times(request: Batch, count: int, arrival: float) -> bytes:
    if request.ts is None:
        return (arrival + APART * np.arange(count)).astype("<f8").tobytes()
    packed = request.ts if isinstance(request.ts, bytes) else np.array(request.ts, "<f8").tobytes()
    if len(packed) != 8 * count:
        raise ServiceError(f"the batch for {request.key!r} has {count} rows but {len(packed) / 8:g} times")
    times = np.frombuffer(packed, "<f8")
    if not ((times >= EARLIEST_TIME) & (times <= LATEST_TIME)).all():
        raise ServiceError(f"the times of the batch for {request.key!r} must be seconds since 1970")
    return packed
