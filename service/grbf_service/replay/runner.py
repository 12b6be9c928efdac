"""Feeding chunks of rows to an engine."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from grbf_service.engine import messages
from grbf_service.engine.engine import Engine
from grbf_service.engine.heartbeats import Heartbeats
from grbf_service.engine.scored import Scored
from grbf_service.inputs.files.chunks import Chunk
from grbf_stream.arrays import Doubles, Ints
from grbf_stream.rows.batch import ASK, LEARN
from grbf_stream.rows.clock import IS_TRUSTED, PROBATION
from grbf_stream.threads import LEAST_ROWS
from grbf_wire.events import Alert

TICK = 10.0  # seconds of event time between looks for silent keys
FOREVER = 10**14  # the warm-up's length, where healthy ranges end it instead


@dataclass
class Taken:
    """One key's rows of a chunk."""

    key: str
    places: Ints | slice
    scored: list[Scored]


@dataclass
class Runner:
    engine: Engine
    healthy: list[tuple[float, float]] = field(default_factory=list)
    backfill: bool = False
    heartbeats: Heartbeats = field(default_factory=lambda: Heartbeats(now=-np.inf, next_look=-np.inf))

    def feed(self, chunk: Chunk) -> list[Taken]:
        for key in chunk.keys:
            self.engine.prepare(key)
        groups = list(chunk.by_key())
        if self.healthy and chunk.times is not None:
            found = [list(self._take_by_range(key, chunk, places, chunk.times[places])) for key, places in groups]
        else:
            batches = [self._samples(key, chunk, places, LEARN) for key, places in groups]
            is_shared = len(groups) > 1 and len(chunk) >= LEAST_ROWS * len(groups)  # among the cores
            begun = [self.engine.begin(batch) if is_shared else None for batch in batches]
            found = list(map(self.engine.apply, batches, begun, strict=True))
        taken = [Taken(key, places, scored) for (key, places), scored in zip(groups, found, strict=True)]
        if chunk.times is not None:
            self.engine.events += self._listen(chunk, chunk.times, taken)
        return taken

    def finish(self) -> None:
        """End the warm-ups whose healthy ranges ran to the end of the files, and the silences that cannot end."""
        for key in list(self.engine.keys) if self.healthy else ():
            self._end_warm_up(key)
        if self.backfill:
            for key in list(self.heartbeats.by_key):
                self.heartbeats.forget(key)
        self.engine.events += self.heartbeats.tick(self.heartbeats.now, _never_muted, self.backfill)

    def _take_by_range(self, key: str, chunk: Chunk, places: Ints | slice, times: Doubles) -> Iterator[Scored]:
        for part, mode, is_past in self._stretches(times):
            if is_past:
                self._end_warm_up(key)
            rows = part if isinstance(places, slice) else places[part]
            yield from self.engine.apply(self._samples(key, chunk, rows, mode))

    def _samples(self, key: str, chunk: Chunk, places: Ints | slice, mode: int) -> messages.Samples:
        times = None if chunk.times is None else chunk.times[places].tobytes()
        labels = None if chunk.labels is None else chunk.labels[places].tolist()
        return messages.Samples(key, chunk.features, chunk.values[places].tobytes(), times, labels, self.backfill, mode)

    def _stretches(self, times: Doubles) -> Iterator[tuple[slice, int, bool]]:
        """Rows are learned inside the healthy ranges, passed over between them, and watched after the last."""
        is_healthy = np.any([(times >= start) & (times <= end) for start, end in self.healthy], axis=0)
        kinds = np.where(times > max(end for _, end in self.healthy), 2, is_healthy)
        for start, stop in itertools.pairwise([0, *(np.flatnonzero(np.diff(kinds)) + 1).tolist(), len(times)]):
            yield slice(start, stop), LEARN if kinds[start] else ASK, kinds[start] == 2

    def _end_warm_up(self, key: str) -> None:
        if not self.engine.prepare(key).model.is_watching:
            self.engine.apply(messages.EndWarmUp(key))

    def _listen(self, chunk: Chunk, times: Doubles, taken: list[Taken]) -> list[Alert]:
        """Event time is the clock. It never runs backwards, and stamps from the future do not move it."""
        believed = np.minimum(times, np.append(times[1:], times[-1]))
        for part in taken:
            is_trusted = np.concatenate([scored.clock[IS_TRUSTED] for scored in part.scored])
            if not is_trusted.all():  # a jump counts only if the key's stamps stay there
                own = np.pad(times[part.places], (0, PROBATION - 1), "edge")
                least_ahead = np.lib.stride_tricks.sliding_window_view(own, PROBATION).min(axis=1)
                believed[part.places] = np.minimum(believed[part.places], np.where(is_trusted, np.inf, least_ahead))
        clock = np.maximum.accumulate(np.maximum(believed, self.heartbeats.now))
        ticks, keys = clock // TICK, chunk.key_numbers
        samples = np.empty(len(keys), np.int64)
        is_last = np.empty(len(keys), bool)  # of its key's rows in its tick
        for part in taken:
            own = ticks[part.places]
            samples[part.places] = part.scored[0].first + np.arange(len(own))
            is_last[part.places] = np.append(own[1:] != own[:-1], True)
        patience = [self.engine.streams[key].rules.silent_after for key in chunk.keys]
        events, heartbeats = list[Alert](), self.heartbeats
        for now, key, sample, time in zip(
            *(values[is_last].tolist() for values in (clock, keys, samples, times)), strict=True
        ):
            if now >= heartbeats.next_look or heartbeats.outages:
                events += heartbeats.tick(now, _never_muted, self.backfill)
            heartbeats.now = now
            heartbeats.hear(chunk.keys[key], sample, time, patience[key])
        return events


def _never_muted(key: str) -> bool:
    return False
