"""Alerts that look alike: the same features, astray in the same proportions."""

import math
from collections.abc import Container

from msgspec import Struct

ALIKE = 0.85  # the cosine between two signatures
STILL_ALIKE = 0.75  # for an open alert to stay in its group
MOST_GROUPS = 256

Signature = dict[str, float]  # each implicated feature's deviation, in its own spreads


class Group(Struct):
    id: str  # its first alert's
    signature: Signature
    latest: str
    latest_time: float | None


def likeness(a: Signature, b: Signature) -> float:
    sizes = math.hypot(*a.values()) * math.hypot(*b.values())
    return sum(value * b.get(name, 0.0) for name, value in a.items()) / sizes if sizes else 0.0


def closest(groups: list[Group], signature: Signature) -> Group | None:
    best = max(groups, key=lambda group: likeness(group.signature, signature), default=None)
    return best if best and likeness(best.signature, signature) >= ALIKE else None


def remember(groups: list[Group], group: Group, named: Container[str]) -> None:
    """Add a group. At the limit, the oldest goes whose id is not among the `named`."""
    if len(groups) >= MOST_GROUPS:
        groups.remove(next((old for old in groups if old.id not in named), groups[0]))
    groups.append(group)
