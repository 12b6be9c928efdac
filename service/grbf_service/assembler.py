"""From readings of one tag at a time to samples. Files and the live feed share this."""

import math
import re
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from grbf_service.errors import ServiceError
from grbf_wire.basics import LONGEST_NAME, MOST_FEATURES

MOST_TAGS = 1_000_000


class Sample(NamedTuple):
    key: str
    time: float
    x: dict[str, float]


class TagPattern:
    """`plant/{key}/{feature}` or `{key}.{feature}`: `*` matches anything, and with no `{key}` all tags share one."""

    def __init__(self, pattern: str, key: str, is_key_greedy: bool = False) -> None:
        if pattern.count("{feature}") != 1 or pattern.count("{key}") > 1:
            raise ServiceError(f"the tag pattern {pattern!r} needs one {{feature}}, as in '{{key}}.{{feature}}'")
        parts = {
            "{key}": "(?P<key>.+)" if is_key_greedy else "(?P<key>.+?)",
            "{feature}": "(?P<feature>.+)",
            "*": ".*?",
        }
        pieces = re.split(r"(\{key\}|\{feature\}|\*)", pattern)
        self._regex = re.compile("".join(parts.get(piece) or re.escape(piece) for piece in pieces), re.S)
        self._key = key
        self._known: dict[str, tuple[str, str] | None] = {}

    def split(self, tag: str) -> tuple[str, str] | None:
        """The tag's key and feature, or None if it does not match."""
        if tag not in self._known:
            if len(self._known) >= MOST_TAGS:
                self._known.clear()
            match = self._regex.fullmatch(tag) if len(tag) <= 2 * LONGEST_NAME else None
            found = match and (match.groupdict().get("key", self._key), match["feature"])
            self._known[tag] = found if found and max(map(len, found)) <= LONGEST_NAME else None
        return self._known[tag]


@dataclass(slots=True)
class _Held:
    due: float = math.inf  # the time of the next sample
    sent: float = -math.inf
    values: dict[str, tuple[float, float]] = field(default_factory=dict)  # each with the time that it was read


class Assembler:
    """Holds each value for up to `max_age` seconds, and makes a sample every `interval` of them.

    With no interval it makes one for each distinct time. A sample is complete once a later reading has come for
    its key, or `advance` has passed its time.
    """

    def __init__(self, interval: float | None, max_age: float) -> None:
        if interval is not None and interval < 1e-3:
            raise ServiceError("the interval must be a millisecond or more")
        self._interval, self._max_age = interval, max_age
        self._keys: dict[str, _Held] = {}
        self.oddities: Counter[str] = Counter()

    def add(self, key: str, feature: str, time: float, value: float) -> list[Sample]:
        if (held := self._keys.get(key)) is None:
            held = self._keys[key] = _Held()
        samples = self._until(key, held, time) if time > held.due else []
        if feature not in held.values and len(held.values) >= MOST_FEATURES:
            self.oddities[f"readings were dropped, past {MOST_FEATURES} features for one key"] += 1
            return samples
        if time <= held.sent:
            self.oddities["readings came too late for their own sample, and joined the next"] += 1
        held.values[feature] = value, time
        if held.due == math.inf:
            held.due = math.ceil(time / self._interval - 1e-9) * self._interval if self._interval else time
            if self._interval and held.due <= held.sent < held.due + self._max_age:
                held.due = held.sent + self._interval
        return samples

    def advance(self, key: str, time: float) -> list[Sample]:
        """The key's samples from before `time`."""
        return self._until(key, self._keys[key], time)

    def finish(self) -> list[Sample]:
        """Each key's last sample."""
        waiting = [(key, held) for key, held in self._keys.items() if held.due < math.inf]
        return [
            sample for key, held in waiting for sample in self._until(key, held, math.nextafter(held.due, math.inf))
        ]

    def _until(self, key: str, held: _Held, end: float) -> list[Sample]:
        samples = []
        while held.due < end:
            oldest = held.due - self._max_age
            x = {name: value for name, (value, time) in held.values.items() if time >= oldest}
            if x:
                samples.append(Sample(key, held.due, x))
                held.sent = held.due
            held.due = (round(held.due / self._interval) + 1) * self._interval if x and self._interval else math.inf
        return samples
