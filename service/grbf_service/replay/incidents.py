"""How well the alerts of a replay match a list of known incidents, at several sensitivities."""

import math
import statistics
from dataclasses import dataclass, field
from typing import NamedTuple

from grbf_service import config
from grbf_service.engine import wording
from grbf_service.engine.engine import Engine
from grbf_service.errors import ServiceError
from grbf_service.inputs.files.chunks import Chunk
from grbf_service.inputs.files.periods import Incident
from grbf_service.replay.runner import Runner
from grbf_stream.rows import batch
from grbf_stream.rows.lengths import WEEK
from grbf_wire.basics import matches
from grbf_wire.events import Alert
from grbf_wire.settings import Settings

SENSITIVITIES = ("1/hour", "1/day", "1/week", "1/month", "1/year")
HEADINGS = ("--false-alerts", "caught", "median lead", "false alerts", "a week for each key")


class Verdict(NamedTuple):
    caught: int
    median_lead: float | None  # seconds from the alert to the incident's start; negative if it came after
    false_alerts: int
    false_alerts_a_week: float | None  # for each key


@dataclass
class Trial:
    """The replay again, at one sensitivity."""

    sensitivity: str
    runner: Runner
    alerts: dict[str, Alert] = field(default_factory=dict)
    logged: dict[str, tuple[float, float]] = field(default_factory=dict)  # each key's first and last time
    watched: dict[str, tuple[float, float]] = field(default_factory=dict)  # the same after its warm-up

    @classmethod
    def of(cls, sensitivity: str, layers: list[tuple[str, Settings]], healthy: list[tuple[float, float]]) -> Trial:
        book = config.SettingsBook([*layers, ("*", Settings(false_alerts=sensitivity))])
        return cls(sensitivity, Runner(Engine(book), healthy))

    def feed(self, chunk: Chunk) -> None:
        for own in self.runner.feed(chunk):
            for scored in own.scored:
                first, last = self.logged.get(own.key, (math.inf, -math.inf))
                self.logged[own.key] = min(first, scored.times.min()), max(last, scored.times.max())
                if len(times := scored.times[scored.scores[:, batch.PROGRESS] == 1.0]):
                    self.watched[own.key] = self.watched.get(own.key, (times[0],))[0], times[-1]
        events = self.runner.engine.take_events()
        self.alerts |= {alert.id: alert for alert in events if not alert.provisional and alert.kind != "silent"}

    def verdict(self, incidents: list[Incident], lead: float) -> Verdict:
        """An alert is true if it is open at some time during an incident, or opened up to `lead` seconds before."""
        true, leads, by_key = set[str](), [], dict[str, list[Alert]]()
        for alert in self.alerts.values():
            by_key.setdefault(alert.key, []).append(alert)
        for incident in incidents:
            openings = {
                alert.id: incident.start - opened
                for key in self._keys_of(incident)
                for alert in by_key.get(key, ())
                if (opened := alert.opened_time or 0.0) <= incident.end and _is_open_at(alert, incident.start, lead)
            }
            true |= openings.keys()
            leads += [max(openings.values())] if openings else []
        weeks = math.fsum(end - start for start, end in self.watched.values()) / WEEK
        false = len(self.alerts) - len(true)
        return Verdict(
            len(leads), statistics.median(leads) if leads else None, false, false / weeks if weeks > 0 else None
        )

    def check(self, incident: Incident, lead: float) -> None:
        """Raise if the log has no row that could catch the incident."""
        name = f"the incident at {wording.when(incident.start)} UTC"
        if not (spans := [self.logged[key] for key in self._keys_of(incident)]):
            raise ServiceError(
                f"{name} is for {incident.keys!r}, which is no key: the log has {wording.listed(list(self.logged))}"
            )
        if not any(first <= incident.end and incident.start - lead <= last for first, last in spans):
            first, last = wording.when(min(first for first, _ in spans)), wording.when(max(last for _, last in spans))
            rows = "rows" if incident.keys == "*" else f"rows for {incident.keys!r}"
            raise ServiceError(
                f"{name} lies outside the log, whose {rows} run from {first} to {last}: check its date and zone"
            )

    def _keys_of(self, incident: Incident) -> list[str]:
        if incident.keys in self.logged:
            return [incident.keys]
        return [key for key in self.logged if matches(key, incident.keys)]


def table(trials: list[Trial], incidents: list[Incident], lead: float) -> list[list[str]]:
    """The headings, and then a row for each trial."""
    for incident in incidents:
        trials[0].check(incident, lead)
    rows = [list(HEADINGS)]
    for trial in trials:
        caught, early, false, weekly = trial.verdict(incidents, lead)
        timing = "" if early is None else f"{wording.duration(abs(early))} {'early' if early >= 0 else 'late'}"
        rate = "" if weekly is None else f"{weekly:.2f}"
        rows.append([trial.sensitivity, f"{caught} of {len(incidents)}", timing, str(false), rate])
    return rows


def _is_open_at(alert: Alert, start: float, lead: float) -> bool:
    """Whether it opened no sooner than `lead` before an incident's `start`, or was still open then."""
    return alert.is_open or (alert.opened_time or 0.0) >= start - lead or (alert.time or 0.0) > start
