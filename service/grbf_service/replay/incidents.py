"""How well the alerts of a replay match a list of known incidents, at several sensitivities."""

import math
import statistics
from dataclasses import dataclass, field
from typing import NamedTuple

from grbf_service import config
from grbf_service.engine.engine import Engine
from grbf_service.inputs.files.chunks import Chunk
from grbf_service.inputs.files.periods import Incident
from grbf_service.replay.runner import Runner
from grbf_stream.rows import batch
from grbf_stream.rows.lengths import WEEK
from grbf_wire.basics import matches
from grbf_wire.events import Alert
from grbf_wire.settings import Settings

SENSITIVITIES = ("1/hour", "1/day", "1/week", "1/month", "1/year")


class Verdict(NamedTuple):
    sensitivity: str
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
    watched: dict[str, tuple[float, float]] = field(default_factory=dict)

    @classmethod
    def of(cls, sensitivity: str, layers: list[tuple[str, Settings]], healthy: list[tuple[float, float]]) -> "Trial":
        book = config.SettingsBook([*layers, ("*", Settings(false_alerts=sensitivity))])
        return cls(sensitivity, Runner(Engine(book), healthy))

    def feed(self, chunk: Chunk) -> None:
        for own in self.runner.feed(chunk):
            for scored in own.scored:
                if len(times := scored.times[scored.scores[:, batch.PROGRESS] == 1.0]):
                    self.watched[own.key] = self.watched.get(own.key, (times[0],))[0], times[-1]
        self.alerts |= {alert.id: alert for alert in self.runner.engine.take_events() if not alert.provisional}

    def verdict(self, incidents: list[Incident], lead: float) -> Verdict:
        """An alert is true if it opens from `lead` seconds before an incident up to its end."""
        true, leads = set[str](), []
        alerts = [alert for alert in self.alerts.values() if alert.kind != "silent" and alert.opened_time is not None]
        for incident in incidents:
            openings = {
                alert.id: incident.start - (alert.opened_time or 0.0)
                for alert in alerts
                if matches(alert.key, incident.keys)
                and incident.start - lead <= (alert.opened_time or 0.0) <= incident.end
            }
            true |= openings.keys()
            leads += [max(openings.values())] if openings else []
        weeks, false = math.fsum(end - start for start, end in self.watched.values()) / WEEK, len(alerts) - len(true)
        median = statistics.median(leads) if leads else None
        return Verdict(self.sensitivity, len(leads), median, false, false / weeks if weeks > 0 else None)
