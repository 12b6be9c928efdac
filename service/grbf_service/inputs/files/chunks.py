"""Rows as the engine takes them."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from grbf_stream.arrays import Doubles, Ints

MOST_TEXTS = 200  # kinds of gap that are counted apart


@dataclass
class Chunk:
    features: list[str]
    values: Doubles
    keys: list[str]
    key_numbers: Ints  # each row's place in `keys`
    times: Doubles | None
    labels: np.ndarray | None  # of text and None
    tags: np.ndarray | None = None
    file: int = 0  # its file's place among those that are read together

    def __len__(self) -> int:
        return len(self.values)

    @property
    def is_newest_first(self) -> bool:
        steps = np.diff([0.0] if self.times is None else self.times)
        return int(np.sum(steps < 0)) > max(3 * int(np.sum(steps > 0)), 2)

    def reversed(self) -> Chunk:
        return self.where(slice(None, None, -1))

    def where(self, chosen: slice | np.ndarray) -> Chunk:
        columns = {name: getattr(self, name) for name in ("values", "key_numbers", "times", "labels", "tags")}
        return replace(self, **{name: rows[chosen].copy() for name, rows in columns.items() if rows is not None})

    def by_key(self) -> Iterator[tuple[str, Ints | slice]]:
        """Each key, and the places of its rows."""
        if len(self.keys) == 1:
            yield self.keys[0], slice(None)
            return
        order = np.argsort(self.key_numbers, kind="stable")
        ends = np.cumsum(np.bincount(self.key_numbers, minlength=len(self.keys)))
        yield from ((key, rows) for key, rows in zip(self.keys, np.split(order, ends[:-1]), strict=True) if len(rows))


@dataclass
class Gaps:
    """What was not read as a value, for the summary."""

    missing: Counter[tuple[str, str]] = field(default_factory=Counter)  # by feature and cause
    has_values: dict[str, bool] = field(default_factory=dict)
    other: Counter[str] = field(default_factory=Counter)

    def count(self, feature: str, cause: str, count: int) -> None:
        if count:
            is_known = (feature, cause) in self.missing or len(self.missing) < MOST_TEXTS
            self.missing[feature, cause if is_known else "other text"] += int(count)

    def describe(self) -> list[str]:
        causes: dict[str, list[str]] = {}
        for (feature, cause), count in self.missing.most_common():
            causes.setdefault(feature, []).append(f"{count:,} {cause}")
        lines = [f"left out: {name} (no numbers)" for name, has in self.has_values.items() if not has]
        lines += [
            f"missing in {name}: {', '.join(found[:5])}"
            for name, found in causes.items()
            if self.has_values.get(name, True)
        ]
        return lines + [f"{count:,} {what}" for what, count in self.other.items() if count]
