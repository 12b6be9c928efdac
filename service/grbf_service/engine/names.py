"""An alert's name. It follows from what the alert was recognised as and from its key's teachings, and nothing else."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from grbf_stream.stream import StreamModel, Teaching
from grbf_wire.events import Alert, StandingChange


class Names(NamedTuple):
    """A key's teachings at one moment."""

    teachings: Mapping[int, Teaching]
    successors: Mapping[int, int]

    @classmethod
    def of(cls, model: StreamModel) -> Names:
        return cls(dict(model.teachings), dict(model.successors))

    def in_force(self, number: int | None) -> Teaching | None:
        """The teaching with this number, or the one that has replaced it."""
        return self.teachings[self.successors[number]] if number and number in self.teachings else None

    def given_to(self, alert: Alert) -> Teaching | None:
        """The latest word on the alert's group since it opened."""
        for number, teaching in reversed(list(self.teachings.items())):
            key, _, _, group, given = teaching.subject
            if key == alert.key and group == (alert.group or alert.id) and given >= alert.opened_sample:
                return self.in_force(number)
        return None

    def verdict(self, alert: Alert) -> Teaching | None:
        return self.given_to(alert) or self.in_force(alert.match.teaching if alert.match else None)

    def fields(self, alert: Alert) -> dict[str, Any]:
        """The `kind`, `label` and `confidence` that the alert should have."""
        match, verdict = alert.match, self.verdict(alert)
        unnamed = "drift" if alert.is_gradual or alert.kind == "drift" else "novel"
        if verdict:
            label = "normal" if verdict.label is None else verdict.label
            confidence = match.confidence if match and not self.given_to(alert) else 1.0
            return {"kind": "known fault" if verdict.is_fault else unnamed, "label": label, "confidence": confidence}
        if match and match.teaching is None:
            return {"kind": "known fault", "label": match.label, "confidence": match.confidence}
        return {"kind": unnamed, "label": None, "confidence": None}

    def explain(self, key: str, change: StandingChange) -> bool:
        """Whether a standing change has been named, or marked normal, since it became one."""
        subjects = (teaching.subject for teaching in self.teachings.values() if not teaching.accepted)
        return any(
            each.key == key
            and each.given >= change.sample
            and (each.group == change.group or each.first <= change.sample <= each.last)
            for each in subjects
        )

    def groups(self) -> set[str]:
        return {teaching.subject.group for teaching in self.teachings.values() if teaching.subject.group}


def differ(alert: Alert, fields: Mapping[str, Any]) -> bool:
    return any(getattr(alert, name) != value for name, value in fields.items())
