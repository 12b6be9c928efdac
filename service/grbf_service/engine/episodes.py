"""A key's alerts: from the signals of its model to the events of their lives."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from grbf_service.engine import groups, lifecycle
from grbf_service.engine.groups import Group, Signature
from grbf_service.engine.lifecycle import Cause
from grbf_stream.stream import Anomaly, Flatlines, Teaching
from grbf_wire.events import SEVERITIES, Alert, Finding

CRITICAL = 2.5  # times the threshold
MOST_FINDINGS = 16


class Moment(NamedTuple):
    """Where a key's stream stands, and the list that takes its events."""

    key: str
    sample: int
    time: float | None
    muted: bool
    backfill: bool
    events: list[Alert]


class Episodes(Struct):
    """The open alerts are copies of their last events. If the log says otherwise, the log is right."""

    odd: Alert | None = None  # the open novel, known-fault or drift alert
    stuck: Alert | None = None
    groups: list[Group] = []
    signature: Signature = {}  # the open alert's

    @property
    def open(self) -> list[Alert]:
        return [alert for alert in (self.odd, self.stuck) if alert]

    def blamed(self) -> list[str] | None:
        return [finding.feature for finding in self.odd.findings] if self.odd else None

    def see(self, now: Moment, seen: Anomaly, teachings: Mapping[int, Teaching]) -> None:
        """Open an alert, or change the open one if there is something new to say."""
        old = self.odd
        known = self.blamed() or []
        names = by_group(teachings)
        current = {each.feature: Finding(*each[:-1]) for each in seen.deviations}
        new = [finding for name, finding in current.items() if name not in known][: MOST_FINDINGS - len(known)]
        alert = old or _new(now, "", "novel", "info", provisional=seen.is_provisional)
        if seen.deviations or not old:
            self.signature = {each.feature: each.size for each in seen.deviations}
        group = None if seen.is_provisional else self._group_for(alert, names)
        teaching = names.get(group.id) if group else None
        label = seen.fault if seen.fault is not None else teaching.label if teaching and teaching.is_fault else None
        if old and not new and label is None:
            label = old.label
        kind = "known fault" if label is not None else "drift" if seen.is_gradual else "novel"
        severity = _severity(seen, kind, alert.severity)
        is_worse = not old or bool(new) or severity != old.severity
        if old and label is None and old.label is None and (seen.is_gradual or not is_worse):
            kind = old.kind
        if old and not new and (label, severity, group and group.id) == (old.label, old.severity, old.group):
            return
        findings = new + [current.get(finding.feature, finding) for finding in alert.findings]
        alert = replace(alert, kind=kind, severity=severity, label=label, findings=findings, nearest=seen.nearest)
        if group and group.id != alert.group:
            earlier = (None, None) if group.id == alert.id else (group.latest, group.latest_time)
            alert = replace(alert, group=group.id, previous=earlier[0], previous_time=earlier[1])
        self.odd = _emit(now, alert, Cause.WORSE if is_worse else Cause.REVISED)

    def see_flatlines(self, now: Moment, seen: Flatlines) -> None:
        if seen.values:
            findings = [Finding(name, value) for name, value in seen.values.items()][:MOST_FINDINGS]
            alert = self.stuck or _new(now, "-stuck", "stuck", "warning")
            self.stuck = _emit(now, alert, Cause.WORSE, findings=findings)
        elif self.stuck:
            _emit(now, self.stuck, Cause.ENDED)
            self.stuck = None

    def close(self, now: Moment) -> None:
        if self.odd:
            for group in self.groups:
                if group.id == self.odd.group:
                    group.latest = self.odd.id
                    group.latest_time = self.odd.opened_time
            _emit(now, self.odd, Cause.ENDED)
            self.odd = None

    def close_all(self, now: Moment) -> None:
        self.close(now)
        self.see_flatlines(now, Flatlines({}))

    def revise(self, now: Moment, alert_id: str, cause: Cause = Cause.REVISED, **changes: Any) -> None:
        """Send an event for the open alert with this id."""
        if self.odd and self.odd.id == alert_id:
            self.odd = _emit(now, self.odd, cause, **changes)
        elif self.stuck and self.stuck.id == alert_id:
            self.stuck = _emit(now, self.stuck, cause, **changes)

    def refresh(self, now: Moment) -> None:
        """Send an event for each open alert whose muting or backfill has changed."""
        for alert in self.open:
            if (alert.muted, alert.backfill) != (now.muted, now.backfill):
                self.revise(now, alert.id)

    def _group_for(self, alert: Alert, names: Mapping[str, Teaching]) -> Group | None:
        if not (signature := self.signature):
            return None
        others = [group for group in self.groups if group.id != alert.id]
        own = next((group for group in self.groups if group.id == alert.id), None)
        if own and own.id in names:
            return own
        joined = next((group for group in others if group.id == alert.group), None)
        if joined and groups.likeness(joined.signature, signature) > groups.STILL_ALIKE:
            return joined
        if found := groups.closest(others, signature):
            self.groups = others
            return found
        if own:
            own.signature = signature
            return own
        groups.remember(self.groups, Group(alert.id, signature, alert.id, alert.opened_time), names)
        return self.groups[-1]


def by_group(teachings: Mapping[int, Teaching]) -> dict[str, Teaching]:
    """The teaching that names each group of alerts: the latest that still stands."""
    return {teaching.group: teaching for teaching in teachings.values() if teaching.group}


def name_from(teaching: Teaching | None) -> Any:
    """The label that a teaching gives to the closed alerts of its group."""
    return teaching and ("normal" if teaching.label is None else teaching.label)


def renamed(alert: Alert, teaching: Teaching | None) -> Alert:
    """The event for a closed alert that `teaching` now names, or that has lost its name."""
    kind = "known fault" if teaching and teaching.is_fault else alert.kind if alert.label is None else "novel"
    return lifecycle.advance(alert, Cause.REVISED, label=name_from(teaching), kind=kind)


def _severity(seen: Anomaly, kind: str, before: str) -> str:
    if seen.is_provisional:
        return "info"
    now = "critical" if kind == "known fault" or seen.strength > CRITICAL else "warning"
    return max(now, before, key=SEVERITIES.index)


def _new(now: Moment, suffix: str, kind: str, severity: str, **more: Any) -> Alert:
    return lifecycle.new(f"{now.key}@{now.sample}{suffix}", now.key, kind, severity, now.sample, now.time, **more)


def _emit(now: Moment, alert: Alert, cause: Cause, **changes: Any) -> Alert:
    place = {"sample": now.sample, "time": now.time, "muted": now.muted, "backfill": now.backfill}
    now.events.append(lifecycle.advance(alert, cause, **place, **changes))
    return now.events[-1]
