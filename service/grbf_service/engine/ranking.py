"""A fleet's order of wear. Working it out for every key would hold up a query, so each key's last place is kept."""

import itertools
import math
from collections.abc import Iterable

from grbf_wire.replies import Status

MOST_REVIEWED = 100  # keys for each query; a key is also reviewed with each snapshot

Place = tuple[float, float, float]

_UNWORN = math.inf, 0.0, 0.0


class Ranking:
    def __init__(self) -> None:
        self._places: dict[str, Place] = {}  # the one that was noted longest ago first

    def of(self, key: str) -> Place:
        """Lower for the keys that are nearer to a limit, then for those with standing changes, then by their trends."""
        return self._places.get(key, _UNWORN)

    def note(self, status: Status) -> None:
        self.forget(status.key)
        furthest = max((abs(each.distance) for each in status.wear if each.rate is not None), default=0.0)
        left = status.forecast.likeliest if status.forecast else math.inf
        self._places[status.key] = left, -len(status.standing), -furthest

    def forget(self, key: str) -> None:
        self._places.pop(key, None)

    def stalest(self, keys: Iterable[str]) -> list[str]:
        """Those of the `keys` that most need a review."""
        wanted = dict.fromkeys(keys)
        unknown, known = (key for key in wanted if key not in self._places), filter(wanted.__contains__, self._places)
        return list(itertools.islice(itertools.chain(unknown, known), MOST_REVIEWED))
