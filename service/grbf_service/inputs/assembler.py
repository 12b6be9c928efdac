"""From readings of one tag at a time to samples. Files and live feeds share this."""

import math
from collections import Counter
from typing import NamedTuple

import msgspec

from grbf_service.errors import ServiceError
from grbf_wire.basics import MOST_FEATURES

GRACE = 2.0  # seconds that a live sample waits for its other readings
LONGEST_FILL = 60.0  # seconds, or ten intervals, that a live reading's own stamp may fill with held values


class Sample(NamedTuple):
    key: str
    time: float
    x: dict[str, float]


class Held(msgspec.Struct):
    """What is known of one key. The daemon stores this, so a new field needs a default."""

    due: float = math.inf  # the time of the next sample
    sent: float = -math.inf
    values: dict[str, tuple[float, float]] = {}  # each with the time that it was read
    unsent: dict[str, None] = {}  # the features whose readings are in no sample yet
    filled: float = -math.inf  # the time of the last sample that had nothing but held values
    clock: float = -math.inf  # for a live key: its last stamp, and the seconds that have been listened for since
    missed: float | None = None  # while its queued readings come in: the intervals of the outage still to be made up


class Assembler:
    """Holds each value for up to `max_age` seconds, and makes a sample every `interval` of them.

    With no interval it makes one for each distinct time. A sample is complete once a later reading has come for
    its key. Readings must come in the order of time.
    """

    def __init__(self, interval: float | None, max_age: float, held: dict[str, Held] | None = None) -> None:
        if interval is not None and interval < 1e-3:
            raise ServiceError("the interval must be a millisecond or more")
        self._interval = interval
        self._max_age = max_age
        self._longest_fill = max(LONGEST_FILL, 10 * (interval or 0.0))
        self.held = {} if held is None else held
        self.oddities: Counter[str] = Counter()

    def add(self, key: str, feature: str, time: float, value: float) -> list[Sample]:
        held = self._of(key)
        samples = self._until(key, held, time) if time > held.due else []
        if not self._has_room(held, feature):
            return samples
        if time <= held.sent:
            self.oddities["readings came too late for their own sample, and joined the next"] += 1
        held.values[feature] = value, time
        held.unsent[feature] = None
        if held.due == math.inf:
            held.due = self._slot(time)
            if self._interval and held.due <= held.sent < held.due + self._max_age:
                held.due = held.sent + self._interval
        return samples

    def finish(self) -> list[Sample]:
        """Each key's last sample."""
        return [sample for key, held in self.held.items() for sample in self._cut(key, held)]

    def _of(self, key: str) -> Held:
        return self.held.get(key) or self.held.setdefault(key, Held())

    def _has_room(self, held: Held, feature: str) -> bool:
        if feature not in held.values and len(held.values) >= MOST_FEATURES:
            self.oddities[f"readings were dropped, past {MOST_FEATURES} features for one key"] += 1
            return False
        return True

    def _slot(self, time: float) -> float:
        return math.ceil(time / self._interval - 1e-9) * self._interval if self._interval else time

    def _cut(self, key: str, held: Held) -> list[Sample]:
        """The sample that has been begun, if any. The next reading starts afresh, whatever its time."""
        samples = self._until(key, held, math.nextafter(held.due, math.inf)) if held.unsent else []
        held.due = math.inf
        held.sent = -math.inf
        return samples

    def _until(self, key: str, held: Held, end: float) -> list[Sample]:
        samples = []
        while held.due < end:
            oldest, newest = held.due - self._max_age, held.due + self._max_age
            x = {name: v for name, (v, time) in held.values.items() if oldest <= time <= newest or name in held.unsent}
            is_filled = not held.unsent and held.filled - self._longest_fill <= held.due <= held.filled
            if x and not is_filled:  # which it is once more if a tag's clock is ahead of the others'
                samples.append(Sample(key, held.due, x))
                held.filled = held.filled if held.unsent else held.due
                held.sent = held.due
                held.unsent.clear()
            held.due = (round(held.due / self._interval) + 1) * self._interval if x and self._interval else math.inf
        return samples


class LiveAssembler(Assembler):
    """For readings as they arrive, whose stamps may be wrong. Only an `interval` lets one replace another unsent."""

    def hear(self, key: str, feature: str, time: float, value: float, is_stamped: bool, outage: float) -> list[Sample]:
        """`time` is the reading's arrival unless it `is_stamped`. It may have been queued for `outage` seconds."""
        held = self._of(key)
        if not (is_stamped or self._interval):
            time = float(int(time) + 1)  # so that those of one second make one sample
        if is_stamped or not (outage and self._interval):
            held.missed = None
        elif held.missed is None:
            held.missed = outage // self._interval
        samples = self._cut(key, held) if self._breaks(held, feature, time) else []
        if samples and held.missed:
            held.missed -= 1
        if not held.unsent:
            held.values |= {name: (v, time) for name, (v, read) in held.values.items() if read == math.inf}
        samples += self.add(key, feature, time, value)
        held.clock = time
        return samples

    def remember(self, key: str, feature: str, time: float | None, value: float) -> None:
        """Hold an old value, unless the feature has a later one. With no time, it is as old as the next reading."""
        held = self._of(key)
        is_later = feature not in held.values or (time is not None and time > held.values[feature][1])
        if is_later and feature not in held.unsent and self._has_room(held, feature):
            held.values[feature] = value, time if time is not None else held.clock if held.unsent else math.inf

    def listen(self, seconds: float) -> tuple[list[Sample], set[str]]:
        """Let time pass in which any reading would have come. Returns the samples that fall due, and their keys."""
        samples, keys = [], set()
        for key, held in self.held.items():
            held.clock += seconds
            if held.due < held.clock - GRACE:
                samples += self._until(key, held, held.clock - GRACE)
                keys.add(key)
            elif held.unsent and held.due > held.clock + GRACE + (self._interval or 0.0):
                held.clock = held.due  # a late reading has joined it, and must not hold it back
        return samples, keys

    def complete(self) -> list[Sample]:
        """The samples that have been begun, and wait for no more readings."""
        whole = [(key, held) for key, held in self.held.items() if len(held.unsent) == len(held.values)]
        return [sample for key, held in whole for sample in self._cut(key, held)]

    def _breaks(self, held: Held, feature: str, time: float) -> bool:
        """Whether the reading cannot carry on from the samples before it."""
        if not self._interval:
            return feature in held.unsent
        if time > held.due:  # the gap is an outage or a wrong stamp, or `listen` would have filled it
            return time > held.due + (self._longest_fill if held.missed is None else GRACE)
        if feature not in held.unsent:
            return False
        if held.missed:  # queued readings with no time get a sample each, for as many intervals as they missed
            return True
        is_behind = time < held.due - self._interval - GRACE
        return is_behind and self._slot(time) != self._slot(held.values[feature][1])
