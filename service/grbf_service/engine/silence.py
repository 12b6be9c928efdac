"""Keys that have stopped sending. Time here is whatever the runner says has passed while it was listening."""

import math
import os
from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from grbf_service.engine import wording
from grbf_wire.events import Alert

LEAST_PATIENCE = 30.0  # seconds
PATIENCE = 5.0  # times the key's longest usual gap
LEAST_GAPS = 5  # that a key must have shown before it is expected to go on
FADING = 0.999
TOGETHER = 0.6  # a key this far towards its own deadline joins one that has reached it
MOST_LISTED = 1000


class Pulse(Struct, array_like=True, gc=False):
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


class Silence(Struct):
    now: float = 0.0
    pulses: dict[str, Pulse] = {}
    outages: dict[str, Outage] = {}
    next_look: float = 0.0

    def hear(self, key: str, sample: int, time: float | None, fixed: float | None) -> None:
        pulse = self.pulses.get(key)
        if pulse is None:
            pulse = self.pulses[key] = Pulse(self.now)
        else:
            # An outage counts for no more than the patience that it outlasted, so one does not teach the next.
            gap = self.now - pulse.heard if pulse.alert is None else min(self.now - pulse.heard, pulse.patience / 2)
            pulse.gap, pulse.gaps = max(gap, FADING * pulse.gap), pulse.gaps + 1
            if pulse.alert:
                self._leave(key, pulse)
        pulse.heard, pulse.sample, pulse.time, pulse.fixed = self.now, sample, time, fixed
        if fixed is not None:
            self.next_look = min(self.next_look, self.now + fixed)

    def forget(self, key: str) -> None:
        pulse = self.pulses.pop(key, None)
        if pulse and pulse.alert:
            self._leave(key, pulse)

    def time_of(self, key: str) -> float | None:
        """What the key's own clock would read now."""
        pulse = self.pulses.get(key)
        return None if pulse is None or pulse.time is None else pulse.time + self.now - pulse.heard

    def tick(self, now: float, is_muted: Callable[[str], bool], backfill: bool = False) -> list[Alert]:
        """Move on to `now`, and return the events that are due."""
        self.now, events = now, []
        if now >= self.next_look:
            waiting = {key: pulse for key, pulse in self.pulses.items() if pulse.alert is None}
            if any(now - pulse.heard >= pulse.patience for pulse in waiting.values()):
                keys = [key for key, pulse in waiting.items() if now - pulse.heard >= TOGETHER * pulse.patience]
                events += self._open(sorted(keys), is_muted, backfill)
            deadlines = (pulse.heard + pulse.patience for pulse in waiting.values() if pulse.alert is None)
            self.next_look = min(now + LEAST_PATIENCE, min(deadlines, default=math.inf))
        for outage in list(self.outages.values()):
            if outage.is_changed or outage.alert.muted != all(map(is_muted, outage.keys)):
                events.append(self._report(outage, "changed" if outage.keys else "closed", is_muted))
        return events

    def acknowledge(self, alert_id: str) -> Alert:
        outage = self.outages[alert_id]
        outage.alert = replace(outage.alert, event="acknowledged", acknowledged=True)
        return outage.alert

    def _leave(self, key: str, pulse: Pulse) -> None:
        outage, pulse.alert = self.outages[str(pulse.alert)], None
        del outage.keys[key]
        outage.is_changed = True

    def _open(self, keys: list[str], is_muted: Callable[[str], bool], backfill: bool) -> list[Alert]:
        first = self.pulses[keys[0]]
        for outage in self.outages.values():
            other = self.pulses[next(iter(outage.keys))] if outage.keys else None
            if other and abs(other.heard - first.heard) <= max(2 * other.gap, 2 * first.gap, first.patience / 2, 2.0):
                outage.is_changed, outage.alert = True, replace(outage.alert, acknowledged=False)
                self._join(outage, keys)
                return []
        name = f"{keys[0]}@{first.sample}-silent"
        while name in self.outages:  # the key was deleted, and has got as far again
            name += "-again"
        alert = Alert(
            id=name,
            key=keys[0] if len(keys) == 1 else os.path.commonprefix(keys) + "*",  # noqa: RUF071
            kind="silent",
            severity="warning",
            opened_sample=first.sample,
            opened_time=first.time,
            sample=first.sample,
            time=None,
            backfill=backfill,
        )
        outage = self.outages[alert.id] = Outage(alert, {})
        self._join(outage, keys)
        return [self._report(outage, "opened", is_muted)]

    def _join(self, outage: Outage, keys: list[str]) -> None:
        for key in keys:
            outage.keys[key], self.pulses[key].alert = None, outage.alert.id

    def _report(self, outage: Outage, event: str, is_muted: Callable[[str], bool]) -> Alert:
        keys, alert = list(outage.keys), outage.alert
        if keys:
            quiet = wording.duration(self.now - self.pulses[keys[0]].heard)
            who = keys[0] if len(keys) == 1 else f"{len(keys)} keys ({wording.listed(keys)})"
            alert = replace(alert, keys=keys[:MOST_LISTED], message=f"nothing from {who} for {quiet}")
            alert = replace(alert, severity="critical" if len(keys) > 1 else "warning", muted=all(map(is_muted, keys)))
        else:
            del self.outages[alert.id]
        time = self.time_of(alert.keys[0])
        outage.alert, outage.is_changed = replace(alert, event=event, is_open=bool(keys), time=time), False
        return outage.alert
