"""A key's alerts as episodes: what opens, changes and closes them."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from grbf_service.engine import groups, wording
from grbf_service.engine.groups import Group, Signature
from grbf_stream.models.reference import Lesson
from grbf_wire.basics import Label
from grbf_wire.events import SEVERITIES, Alert, Finding, Kind, Severity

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


class Sighting(NamedTuple):
    findings: list[Finding]
    signature: Signature
    is_gradual: bool
    strength: float
    fault: Label | None
    nearest: Label | None
    is_provisional: bool


class Episodes(Struct):
    odd: Alert | None = None  # the open novel, known-fault or drift alert
    stuck: Alert | None = None
    groups: list[Group] = []
    muted_until: float = -math.inf
    signature: Signature = {}  # the open alert's

    def see(self, now: Moment, seen: Sighting, lessons: Mapping[int, Lesson]) -> None:
        """Open an alert, or change the open one if there is something new to say."""
        old = self.odd
        known = {finding.feature for finding in old.findings} if old else set()
        new = [finding for finding in seen.findings if finding.feature not in known][: MOST_FINDINGS - len(known)]
        alert = old or _opened(now, "", "novel", "info", provisional=seen.is_provisional)
        if seen.signature or not old:
            self.signature = seen.signature
        group = None if seen.is_provisional else self._group_for(alert, self.signature)
        lesson = lessons.get(group.teaching) if group else None
        label = seen.fault if seen.fault is not None else lesson.name if lesson and lesson.is_fault else None
        if old and not new and label is None:
            label = old.label
        kind: Kind = "known fault" if label is not None else "drift" if seen.is_gradual else "novel"
        severity = _severity(seen, kind, alert.severity)
        is_worse = not old or bool(new) or severity != old.severity
        if old and label is None and old.label is None and (seen.is_gradual or not is_worse):
            kind = old.kind
        if old and not new and (label, severity, group and group.id) == (old.label, old.severity, old.group):
            return
        current = {finding.feature: finding for finding in seen.findings}
        findings = new + [current.get(finding.feature, finding) for finding in alert.findings]
        alert = replace(alert, kind=kind, severity=severity, label=label, findings=findings, nearest=seen.nearest)
        if group and group.id != alert.group:
            earlier = (None, None) if group.id == alert.id else (group.latest, group.latest_time)
            alert = replace(alert, group=group.id, previous=earlier[0], previous_time=earlier[1])
        self.odd = _emit(now, alert, "changed" if old else "opened", acknowledged=alert.acknowledged and not is_worse)

    def see_stuck(self, now: Moment, findings: list[Finding]) -> None:
        if self.stuck and not findings:
            _emit(now, self.stuck, "closed", is_open=False)
            self.stuck = None
        elif findings:
            alert = self.stuck or _opened(now, "-stuck", "stuck", "warning")
            changes = {"findings": findings[:MOST_FINDINGS], "acknowledged": False}
            self.stuck = _emit(now, alert, "changed" if self.stuck else "opened", **changes)

    def close(self, now: Moment) -> None:
        if self.odd:
            for group in self.groups:
                if group.id == self.odd.group:
                    group.latest, group.latest_time = self.odd.id, self.odd.opened_time
            _emit(now, self.odd, "closed", is_open=False)
            self.odd = None

    def close_all(self, now: Moment) -> None:
        self.close(now)
        self.see_stuck(now, [])

    def revise(self, now: Moment, alert_id: str | None = None, event: str = "changed", **changes: Any) -> None:
        """Send an event for the open alert with this id, or for each whose muting or backfill has changed."""
        for name in ("odd", "stuck"):
            alert = getattr(self, name)
            is_stale = alert and not alert_id and (alert.muted, alert.backfill) != (now.muted, now.backfill)
            if is_stale or (alert and alert.id == alert_id):
                setattr(self, name, _emit(now, alert, event, **changes))

    def _group_for(self, alert: Alert, signature: Signature) -> Group | None:
        if not signature:
            return None
        others = [group for group in self.groups if group.id != alert.id]
        own = next((group for group in self.groups if group.id == alert.id), None)
        if own and own.teaching:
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
        groups.remember(self.groups, Group(alert.id, signature, alert.id, alert.opened_time))
        return self.groups[-1]


def named(alert: Alert, label: Label | None, is_fault: bool) -> Alert:
    """The event for a closed alert that has been given a name, or has lost it."""
    kind: Kind = "known fault" if is_fault and label is not None else "novel"
    alert = replace(alert, event="changed", label=label, kind=kind if kind != "novel" or alert.label else alert.kind)
    return replace(alert, message=wording.describe(alert))


def _severity(seen: Sighting, kind: Kind, before: Severity) -> Severity:
    if seen.is_provisional:
        return "info"
    now: Severity = "critical" if kind == "known fault" or seen.strength > CRITICAL else "warning"
    return max(now, before, key=SEVERITIES.index)


def _opened(now: Moment, suffix: str, kind: Kind, severity: Severity, **more: Any) -> Alert:
    more |= {"opened_sample": now.sample, "opened_time": now.time, "sample": now.sample, "time": now.time}
    return Alert(id=f"{now.key}@{now.sample}{suffix}", key=now.key, kind=kind, severity=severity, **more)


def _emit(now: Moment, alert: Alert, event: Any, **changes: Any) -> Alert:
    place = {"sample": now.sample, "time": now.time, "muted": now.muted, "backfill": now.backfill}
    alert = replace(alert, event=event, **place, **changes)
    now.events.append(replace(alert, message=wording.describe(alert)))
    return now.events[-1]
