"""Alerts that look alike: the same features, astray in the same proportions, and by about as much."""

import math
from collections.abc import Container

from msgspec import Struct

from grbf_wire.events import Alert

ALIKE = 0.85  # the cosine between two signatures
STILL_ALIKE = 0.75  # for an open alert to stay in its group
WIDEST_RATIO = 5.0  # of their sizes
MOST_GROUPS = 256

Signature = dict[str, float]  # each implicated feature's deviation, in its own spreads


class Group(Struct):
    id: str  # its first alert's
    signature: Signature
    latest: str
    latest_time: float | None


def likeness(a: Signature, b: Signature) -> float:
    least, most = sorted((math.hypot(*a.values()), math.hypot(*b.values())))
    if not 0 < most <= WIDEST_RATIO * least:
        return 0.0
    return sum(value * b.get(name, 0.0) for name, value in a.items()) / (least * most)


def place(groups: list[Group], alert: Alert, signature: Signature, named: Container[str]) -> Group:
    """The group for an open alert, which may be a new one. At the limit, the oldest goes that is not `named`."""
    own = next((group for group in groups if group.id == alert.id), None)
    others = [group for group in groups if group is not own]
    joined = next((group for group in others if group.id == alert.group), None)
    if joined and likeness(joined.signature, signature) > STILL_ALIKE:
        return joined
    closest = max(others, key=lambda group: likeness(group.signature, signature), default=None)
    if closest and likeness(closest.signature, signature) >= ALIKE:
        groups[:] = others
        return closest
    if own:
        own.signature = signature
        return own
    if len(groups) >= MOST_GROUPS:
        groups.remove(next((old for old in groups if old.id not in named), groups[0]))
    groups.append(Group(alert.id, signature, alert.id, alert.opened_time))
    return groups[-1]


def note_end(groups: list[Group], alert: Alert) -> None:
    for group in groups:
        if group.id == alert.group:
            group.latest = alert.id
            group.latest_time = alert.opened_time
