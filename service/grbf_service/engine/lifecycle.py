"""An alert's life, as one table. Every event of every kind of alert is made by `advance`."""

from enum import Enum, auto
from typing import Any

from msgspec.structs import replace

from grbf_service.engine import wording
from grbf_wire.events import Alert


class Phase(Enum):
    NEW = auto()
    OPEN = auto()
    ACKNOWLEDGED = auto()
    CLOSED = auto()


class Cause(Enum):
    WORSE = auto()  # it has begun, spread or become graver
    REVISED = auto()  # anything else about it has changed: its name, its muting, the keys that it covers
    ACKNOWLEDGED = auto()
    ENDED = auto()
    REOPENED = auto()  # the command that closed it has been undone


# From a phase and what has happened, to the next phase and the event that says so.
TRANSITIONS = {
    (Phase.NEW, Cause.WORSE): (Phase.OPEN, "opened"),
    (Phase.OPEN, Cause.WORSE): (Phase.OPEN, "changed"),
    (Phase.OPEN, Cause.REVISED): (Phase.OPEN, "changed"),
    (Phase.OPEN, Cause.ACKNOWLEDGED): (Phase.ACKNOWLEDGED, "acknowledged"),
    (Phase.OPEN, Cause.ENDED): (Phase.CLOSED, "closed"),
    (Phase.ACKNOWLEDGED, Cause.WORSE): (Phase.OPEN, "changed"),
    (Phase.ACKNOWLEDGED, Cause.REVISED): (Phase.ACKNOWLEDGED, "changed"),
    (Phase.ACKNOWLEDGED, Cause.ACKNOWLEDGED): (Phase.ACKNOWLEDGED, "acknowledged"),
    (Phase.ACKNOWLEDGED, Cause.ENDED): (Phase.CLOSED, "closed"),
    (Phase.CLOSED, Cause.REVISED): (Phase.CLOSED, "changed"),
    (Phase.CLOSED, Cause.REOPENED): (Phase.OPEN, "opened"),
}


def new(alert_id: str, key: str, kind: str, severity: str, sample: int, time: float | None, **more: Any) -> Alert:
    """An alert that has had no event yet."""
    place: dict[str, Any] = {"opened_sample": sample, "opened_time": time, "sample": sample, "time": time}
    return Alert(id=alert_id, key=key, event="", kind=kind, severity=severity, **place, **more)


def phase_of(alert: Alert) -> Phase:
    if not alert.event:
        return Phase.NEW
    return Phase.CLOSED if not alert.is_open else Phase.ACKNOWLEDGED if alert.acknowledged else Phase.OPEN


def allows(alert: Alert, cause: Cause) -> bool:
    return (phase_of(alert), cause) in TRANSITIONS


def advance(alert: Alert, cause: Cause, **changes: Any) -> Alert:
    """The alert's next event. Closing and reopening leave it acknowledged, if it was."""
    phase, event = TRANSITIONS[phase_of(alert), cause]
    is_acknowledged = alert.acknowledged if Phase.CLOSED in (phase, phase_of(alert)) else phase is Phase.ACKNOWLEDGED
    alert = replace(alert, event=event, is_open=phase is not Phase.CLOSED, acknowledged=is_acknowledged, **changes)
    return alert if alert.kind == "silent" else replace(alert, message=wording.describe(alert))
