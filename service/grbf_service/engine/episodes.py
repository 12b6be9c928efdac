"""A key's alerts and standing changes: from the signals of its model to the events of their lives."""

import math
from collections.abc import Collection
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from grbf_service.engine import groups, lifecycle, names, wording
from grbf_service.engine.groups import Group, Signature
from grbf_service.engine.lifecycle import Cause
from grbf_service.engine.names import Names
from grbf_stream.stream import Anomaly, Checked, Deviation, Standing
from grbf_wire.events import CHECKS, SEVERITIES, Alert, Finding, Match, StandingChange

ODD = "odd"  # the subject of novel, drift and known-fault alerts; each check is a subject too
CRITICAL = 2.5  # times the threshold
OVERTAKES = 1.2  # times the first feature's guilt, at which another is news
EASES = 0.5  # of its deviation, at which the first feature is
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

    alerts: dict[str, Alert] = {}  # those that are open, by subject
    withdrawn: dict[str, Alert] = {}  # those that commands have closed since the last sample, which undo reopens
    standing: list[StandingChange] = []
    groups: list[Group] = []
    signature: Signature = {}  # of the odd alert's last event
    is_grave: bool = False  # it has been far past its threshold

    def see(self, now: Moment, seen: Anomaly, taught: Names) -> None:
        """Open an alert, or change the open one if there is something new to say."""
        old, shown = self.alerts.get(ODD), seen.deviations[:MOST_FINDINGS]
        alert = old or _new(now, "", "novel", "info", provisional=seen.is_provisional, is_gradual=seen.is_gradual)
        known = {finding.feature for finding in alert.findings}
        is_worse = (
            not old
            or seen.is_worse
            or any(
                each.guilt and each.feature not in known and each.feature not in self.signature for each in shown[:1]
            )
        )
        self.is_grave = seen.strength > CRITICAL or (self.is_grave and bool(old))
        alert = replace(
            alert,
            findings=list(map(_finding, shown)) or alert.findings,
            first=alert.first or next((each.feature for each in shown), None),
            is_gradual=alert.is_gradual and (seen.is_gradual or not is_worse),
            match=Match(*seen.recognition) if seen.recognition else None,
            nearest=seen.nearest,
        )
        signature = {each.feature: each.size for each in seen.deviations}
        if (
            signature
            and not alert.provisional
            and (is_worse or known <= signature.keys())
            and not taught.given_to(alert)
        ):
            alert = self._grouped(alert, signature, taught)
        if not (verdict := taught.verdict(alert)) or verdict.is_fault:
            alert = replace(alert, **taught.fields(replace(alert, kind="novel")))
        alert = replace(alert, severity=self._severity(alert, is_worse))
        if is_worse or (old and self._is_news(old, alert, shown)):
            self.signature = signature if shown or not old else self.signature
            self.alerts[ODD] = _emit(now, alert, Cause.WORSE if is_worse else Cause.REVISED)

    def see_checks(self, now: Moment, seen: Checked) -> None:
        old, kind = self.alerts.get(seen.kind), seen.kind
        stood = self._list(now, kind, [each.feature for each in seen.standing], ())
        findings = list(map(_finding, seen.raised[:MOST_FINDINGS]))
        before = {finding.feature for finding in old.findings} if old else set()
        if not findings:
            self.close(now, kind, standing=stood)
        elif (features := {finding.feature for finding in findings}) != before or (
            old and kind == "limit" and findings != old.findings
        ):
            alert = old or _new(now, f"-{kind}", kind, "critical" if kind == "limit" else "warning")
            self.alerts[kind] = _emit(
                now, alert, Cause.WORSE if features - before else Cause.REVISED, findings=findings
            )

    def see_standing(self, now: Moment, seen: Standing) -> None:
        self._list(now, ODD, seen.features, seen.blamed)

    def close(self, now: Moment, subject: str = ODD, standing: bool = False) -> None:
        if alert := self.alerts.pop(subject, None):
            groups.note_end(self.groups, alert)
            standing |= any((change.alert, change.sample) == (alert.id, now.sample) for change in self.standing)
            _emit(now, alert, Cause.ENDED, standing=standing)

    def close_all(self, now: Moment) -> None:
        self.standing = []
        self.let_go()
        for subject in list(self.alerts):
            self.close(now, subject)

    def revise(self, now: Moment, alert_id: str, cause: Cause = Cause.REVISED) -> None:
        """Send an event for the open alert with this id."""
        for subject, alert in self.alerts.items():
            if alert.id == alert_id:
                self.alerts[subject] = _emit(now, alert, cause)

    def refresh(self, now: Moment) -> None:
        """Send an event for each open alert whose muting or backfill has changed."""
        for alert in list(self.alerts.values()):
            if (alert.muted, alert.backfill) != (now.muted, now.backfill):
                self.revise(now, alert.id)

    def reconcile(self, now: Moment, taught: Names, accepted: set[str], causes: dict[str, list[str]]) -> None:
        """After a teaching or an undo: close, reopen and rename alerts as the teachings now say.

        `accepted` has the features that were so since the last sample, and `causes` those that alert, by subject.
        """
        for subject, alert in (self.alerts | self.withdrawn).items():
            verdict, fields = (taught.verdict(alert), taught.fields(alert)) if subject == ODD else (None, {})
            is_normal = verdict and not verdict.is_fault and verdict.subject.given == now.sample
            is_over = is_normal or (accepted and subject != "limit" and accepted.issuperset(causes[subject]))
            if subject in self.alerts and is_over:
                self.withdrawn[subject] = self.alerts.pop(subject)
                _emit(now, alert, Cause.ENDED, **fields)
            elif subject in self.withdrawn and not is_over:
                closed = replace(self.withdrawn.pop(subject), is_open=False)
                self.alerts[subject] = _emit(now, closed, Cause.REOPENED, **fields)
            elif not is_over and fields and names.differ(alert, fields):
                self.alerts[subject] = _emit(now, alert, Cause.REVISED, **fields)

    def let_go(self) -> None:
        """The withdrawn alerts can no longer be reopened."""
        for alert in self.withdrawn.values():
            groups.note_end(self.groups, alert)
        self.withdrawn = {}

    def _list(self, now: Moment, subject: str, features: list[str], alerting: Collection[str]) -> bool:
        """Make these the subject's standing changes. Returns whether any has just become one."""
        others = [change for change in self.standing if subject_of(change.kind) != subject]
        own = {
            each.feature: each
            for each in self.standing
            if subject_of(each.kind) == subject and each.feature in features
        }
        alert, has_stood = self.alerts.get(subject), False
        findings = {finding.feature: finding for finding in alert.findings} if alert else {}
        for feature in features:
            is_fresh = feature not in own or (feature in findings and alert and own[feature].alert != alert.id)
            if alert and is_fresh and feature not in alerting:
                message = wording.describe_finding(alert.kind, findings[feature]) if feature in findings else feature
                place = alert.id, alert.group or alert.id, alert.opened_time, now.sample
                own[feature], has_stood = StandingChange(feature, alert.kind, message, *place), True
        self.standing = sorted([*others, *own.values()], key=lambda change: (change.sample, change.feature))
        return has_stood

    def _grouped(self, alert: Alert, signature: Signature, taught: Names) -> Alert:
        group = groups.place(self.groups, alert, signature, taught.groups())
        if group.id == alert.group:
            return alert
        earlier = (None, None) if group.id == alert.id else (group.latest, group.latest_time)
        return replace(alert, group=group.id, previous=earlier[0], previous_time=earlier[1])

    def _severity(self, alert: Alert, is_worse: bool) -> str:
        """An acknowledged alert gets graver only with its fault."""
        severity = "info" if alert.provisional else "critical" if self.is_grave or alert.match else "warning"
        return min(severity, alert.severity, key=SEVERITIES.index) if alert.acknowledged and not is_worse else severity

    def _is_news(self, old: Alert, new: Alert, shown: list[Deviation]) -> bool:
        if (old.kind, old.label, old.severity, old.group) != (new.kind, new.label, new.severity, new.group):
            return True
        if not shown or not old.findings:
            return bool(shown)
        current, leader = {each.feature: each for each in shown}, old.findings[0].feature
        if leader not in current or not current.keys() >= {each.feature for each in old.findings[: wording.SHOWN]}:
            return True
        if current[leader].measure != old.findings[0].measure:
            return True
        size, before = abs(current[leader].size), abs(self.signature.get(leader, 0.0))
        return size < EASES * before or shown[0].guilt > OVERTAKES * current[leader].guilt


def subject_of(kind: str) -> str:
    return kind if kind in CHECKS else ODD


def _finding(deviation: Deviation) -> Finding:
    feature, value, low, high, is_average, measure, *_ = deviation
    return Finding(
        feature, value, None if math.isnan(low) else low, None if math.isnan(high) else high, is_average, measure
    )


def _new(now: Moment, suffix: str, kind: str, severity: str, **more: Any) -> Alert:
    return lifecycle.new(f"{now.key}@{now.sample}{suffix}", now.key, kind, severity, now.sample, now.time, **more)


def _emit(now: Moment, alert: Alert, cause: Cause, **changes: Any) -> Alert:
    place = {"sample": now.sample, "time": now.time, "muted": now.muted, "backfill": now.backfill}
    now.events.append(lifecycle.advance(alert, cause, **place, **changes))
    return now.events[-1]
