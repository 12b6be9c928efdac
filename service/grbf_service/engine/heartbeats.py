"""Keys that have stopped sending. Time here is whatever the runner says has passed while it was listening."""

import math
import os
from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from grbf_service.engine import lifecycle, wording
from grbf_service.engine.lifecycle import Cause
from grbf_wire.events import Alert

LEAST_PATIENCE = 30.0  # seconds
PATIENCE = 5.0  # times the key's longest usual gap
LEAST_GAPS = 5  # that a key must have shown before it is expected to go on
FADING = 0.999
TOGETHER = 0.6  # a key this far towards its own deadline joins one that has reached it
MOST_LISTED = 1000


class Heartbeat(Struct, array_like=True, gc=False):
    heard: float
    sample: int = 0  # the key's latest, and its time
    time: float | None = None
    gap: float = 0.0
    gaps: int = 0
    fixed: float | None = None  # the `silent_after` setting
    alert: str | None = None

    @property
    def patience(self) -> float:
        if self.fixed is not None:
            return self.fixed
        return max(LEAST_PATIENCE, PATIENCE * self.gap) if self.gaps >= LEAST_GAPS else math.inf


class Outage(Struct):
    alert: Alert
    keys: dict[str, None]
    is_changed: bool = False
    has_spread: bool = False


class Heartbeats(Struct):
    now: float = 0.0
    by_key: dict[str, Heartbeat] = {}
    outages: dict[str, Outage] = {}
    next_look: float = 0.0

    def hear(self, key: str, sample: int, time: float | None, fixed: float | None) -> None:
        heartbeat = self.by_key.get(key)
        if heartbeat is None:
            heartbeat = self.by_key[key] = Heartbeat(self.now)
        else:
            # An outage counts for no more than the patience that it outlasted, so one does not teach the next.
            gap = (
                self.now - heartbeat.heard
                if heartbeat.alert is None
                else min(self.now - heartbeat.heard, heartbeat.patience / 2)
            )
            heartbeat.gap, heartbeat.gaps = max(gap, FADING * heartbeat.gap), heartbeat.gaps + 1
            if heartbeat.alert:
                self._leave(key, heartbeat)
        heartbeat.heard = self.now
        heartbeat.sample = sample
        heartbeat.time = time
        heartbeat.fixed = fixed
        if fixed is not None:
            self.next_look = min(self.next_look, self.now + fixed)

    def forget(self, key: str) -> None:
        heartbeat = self.by_key.pop(key, None)
        if heartbeat and heartbeat.alert:
            self._leave(key, heartbeat)

    def quiet_for(self, key: str) -> float:
        """The seconds since the key was last heard."""
        return self.now - self.by_key[key].heard if key in self.by_key else 0.0

    def time_of(self, key: str) -> float | None:
        """What the key's stamps would read now."""
        heartbeat = self.by_key.get(key)
        return None if heartbeat is None or heartbeat.time is None else heartbeat.time + self.now - heartbeat.heard

    def tick(self, now: float, is_muted: Callable[[str], bool], backfill: bool = False) -> list[Alert]:
        """Move on to `now`, and return the events that are due."""
        self.now = now
        events = []
        if now >= self.next_look:
            waiting = {key: heartbeat for key, heartbeat in self.by_key.items() if heartbeat.alert is None}
            if any(now - heartbeat.heard >= heartbeat.patience for heartbeat in waiting.values()):
                keys = [
                    key for key, heartbeat in waiting.items() if now - heartbeat.heard >= TOGETHER * heartbeat.patience
                ]
                events += self._open(sorted(keys), is_muted, backfill)
            deadlines = (
                heartbeat.heard + heartbeat.patience for heartbeat in waiting.values() if heartbeat.alert is None
            )
            self.next_look = min(now + LEAST_PATIENCE, min(deadlines, default=math.inf))
        for outage in list(self.outages.values()):
            if outage.is_changed or outage.alert.muted != all(map(is_muted, outage.keys)):
                cause = Cause.WORSE if outage.has_spread else Cause.REVISED
                events.append(self._report(outage, cause if outage.keys else Cause.ENDED, is_muted))
        return events

    def acknowledge(self, alert_id: str) -> Alert:
        outage = self.outages[alert_id]
        outage.alert = lifecycle.advance(outage.alert, Cause.ACKNOWLEDGED)
        return outage.alert

    def _leave(self, key: str, heartbeat: Heartbeat) -> None:
        outage = self.outages[str(heartbeat.alert)]
        heartbeat.alert = None
        del outage.keys[key]
        outage.is_changed = True

    def _open(self, keys: list[str], is_muted: Callable[[str], bool], backfill: bool) -> list[Alert]:
        first = self.by_key[keys[0]]
        for outage in self.outages.values():
            other = self.by_key[next(iter(outage.keys))] if outage.keys else None
            if other and abs(other.heard - first.heard) <= max(2 * other.gap, 2 * first.gap, first.patience / 2, 2.0):
                outage.is_changed = outage.has_spread = True
                self._join(outage, keys)
                return []
        name = f"{keys[0]}@{first.sample}-silent"
        while name in self.outages:  # the key was deleted, and has got as far again
            name += "-again"
        key = keys[0] if len(keys) == 1 else os.path.commonprefix(keys) + "*"  # noqa: RUF071
        alert = lifecycle.new(name, key, "silent", "warning", first.sample, first.time, backfill=backfill)
        outage = self.outages[alert.id] = Outage(alert, {})
        self._join(outage, keys)
        return [self._report(outage, Cause.WORSE, is_muted)]

    def _join(self, outage: Outage, keys: list[str]) -> None:
        for key in keys:
            outage.keys[key] = None
            self.by_key[key].alert = outage.alert.id

    def _report(self, outage: Outage, cause: Cause, is_muted: Callable[[str], bool]) -> Alert:
        keys, alert = list(outage.keys), outage.alert
        if keys:
            quiet = wording.duration(self.quiet_for(keys[0]))
            who = keys[0] if len(keys) == 1 else f"{len(keys)} keys ({wording.listed(keys)})"
            alert = replace(alert, keys=keys[:MOST_LISTED], message=f"nothing from {who} for {quiet}")
            alert = replace(alert, severity="critical" if len(keys) > 1 else "warning", muted=all(map(is_muted, keys)))
        else:
            del self.outages[alert.id]
        outage.alert = lifecycle.advance(alert, cause, time=self.time_of(alert.keys[0]))
        outage.is_changed = outage.has_spread = False
        return outage.alert
