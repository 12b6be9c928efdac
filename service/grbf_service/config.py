"""Keys' settings: their defaults, how patterns combine, and what their texts mean."""

import math
import operator
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from grbf_service.errors import ServiceError
from grbf_stream.rows.lengths import Length
from grbf_wire.basics import matches
from grbf_wire.settings import FeatureSettings, Settings

DEFAULTS = Settings(anneal=200, warm_up="7d", rule="auto", faults=[], settle=0, pinned=False, features={})
DEFAULT_FALSE_ALERTS = "1/week"
MOST_PATTERNS = 10_000

_WEEKS = {"hour": 1 / 168, "day": 1 / 7, "week": 1.0, "month": 30 / 7, "year": 365 / 7}
_COMPARISONS = {">=": operator.ge, "<=": operator.le, "==": operator.eq, "!=": operator.ne, ">": operator.gt}
_COMPARISONS["<"] = operator.lt
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?"


class Condition(NamedTuple):
    feature: str
    compare: Callable[[Any, float], Any]
    value: float


@dataclass(frozen=True)
class Rules:
    """Complete settings, read."""

    anneal: Length
    warm_up: Length
    false_alerts: float  # a week
    running: Condition | None
    settle: Length
    silent_after: float | None  # seconds; None to learn it from the key's own gaps

    @classmethod
    def of(cls, settings: Settings) -> Rules:
        lengths = settings.anneal, settings.warm_up, settings.settle
        anneal, warm_up, settle = (Length.parse(length or 0) for length in lengths)
        if anneal.is_timed == warm_up.is_timed:
            anneal = min(anneal, warm_up)
        budget, silence = _per_week(settings.false_alerts or DEFAULT_FALSE_ALERTS), settings.silent_after
        _per_week(settings.fleet_false_alerts or DEFAULT_FALSE_ALERTS)
        silent_after = None if silence in (None, "auto") else math.inf if silence == "never" else seconds(str(silence))
        return cls(anneal, warm_up, budget, _condition(settings.running), settle, silent_after)


def seconds(text: str) -> float:
    length = Length.parse(text)
    if not length.is_timed:
        raise ServiceError(f"{text!r} needs a unit of time, as in 90s, 15m, 12h or 2d")
    return length.amount


def feature_settings(settings: Settings, name: str) -> FeatureSettings:
    given = [layer for pattern, layer in (settings.features or {}).items() if matches(name, pattern)]
    return _merge(FeatureSettings(), given)


def unmatched(settings: Settings, features: list[str]) -> list[str]:
    """The names and patterns in `settings` that fit none of these features."""
    asked = [*(settings.features or ()), *(_condition(settings.running) or ())[:1]]
    return [pattern for pattern in asked if not any(matches(name, pattern) for name in features)]


class SettingsBook:
    """The defaults; what a replay stored with a key; the configuration's patterns; and those set while running.

    Later ones win.
    """

    def __init__(self, configured: Iterable[tuple[str, Settings]] = ()) -> None:
        self._configured = list(configured)
        for _, settings in self._configured:
            _check(settings)
        self.stored: dict[str, Settings] = {}  # by key
        self.live: dict[str, Settings] = {}
        self.edition = 0  # changes whenever any key's settings may have
        self._shares = 1

    def set(self, pattern: str, settings: Settings | None) -> None:
        if settings is None and pattern not in self.live:
            raise ServiceError(f"nothing was set for {pattern!r}", "unknown")
        if settings is not None:
            _check(self.given(pattern, self._configured), self.live.get(pattern, Settings()), settings)
            if len(self.live) >= MOST_PATTERNS and pattern not in self.live:
                raise ServiceError(f"settings are limited to {MOST_PATTERNS:,} patterns", "limit")
        before = self.live.pop(pattern, Settings())
        if settings is not None:
            self.live[pattern] = _merge(before, [settings])
        self.edition += 1

    def count_keys(self, keys: int) -> None:
        """A fleet's budget is cut into a power of two of shares, so that a new key seldom changes the others'."""
        shares = 1 << max(keys - 1, 0).bit_length()
        if shares != self._shares:
            self._shares = shares
            self.edition = self.edition + 1

    def pinned_patterns(self) -> list[str]:
        return [pattern for pattern, layer in (*self._configured, *self.live.items()) if layer.pinned]

    def given(self, key: str, patterns: Iterable[tuple[str, Settings]]) -> Settings:
        """What is stored with a key, changed by the `patterns` that match it, without the defaults."""
        layers = [layer for pattern, layer in patterns if matches(key, pattern)]
        return _merge(self.stored.get(key, Settings()), layers)

    def resolve(self, key: str) -> Settings:
        settings = _merge(DEFAULTS, [self.given(key, (*self._configured, *self.live.items()))])
        if settings.fleet_false_alerts:
            share = _per_week(settings.fleet_false_alerts) / self._shares
            if not settings.false_alerts or share < _per_week(settings.false_alerts):
                return msgspec.structs.replace(settings, false_alerts=f"{share:.6g}/week")
        return msgspec.structs.replace(settings, false_alerts=settings.false_alerts or DEFAULT_FALSE_ALERTS)


def _check(*layers: Settings) -> None:
    """Limits that cross only where other patterns meet are let through, and make every reading alert."""
    settings = _merge(DEFAULTS, layers)
    Rules.of(settings)
    for name in layers[-1].features or ():
        feature = (settings.features or {})[name]
        if feature.min is not None and feature.max is not None and feature.min > feature.max:
            raise ServiceError(f"the min of {name!r}, {feature.min:g}, is above its max, {feature.max:g}")


def _merge[Layer: (Settings, FeatureSettings)](base: Layer, layers: Iterable[Layer]) -> Layer:
    for layer in layers:
        given = {name: value for name, value in msgspec.structs.asdict(layer).items() if value is not None}
        if isinstance(base, Settings) and "features" in given:
            old = dict(base.features or {})
            given["features"] = old | {
                name: _merge(old.get(name, FeatureSettings()), [new]) for name, new in given["features"].items()
            }
        base = msgspec.structs.replace(base, **given)
    return base


def _per_week(text: str) -> float:
    match = re.fullmatch(rf"({_NUMBER}) ?/ ?({'|'.join(_WEEKS)})", text.strip())
    if not match or not float(match[1]) > 0:
        raise ServiceError(f"{text!r} is not a rate of false alerts: write it like 1/week, 2/day or 1/month")
    return float(match[1]) / _WEEKS[match[2]]


def _condition(text: str | None) -> Condition | None:
    if text in (None, "always"):
        return None
    match = re.fullmatch(rf"(.*?\S) *({'|'.join(_COMPARISONS)}) *({_NUMBER})", str(text).strip())
    if not match:
        raise ServiceError(f"{text!r} is not a running condition: write it like 'Current > 0.5', or 'always'")
    return Condition(match[1], _COMPARISONS[match[2]], float(match[3]))
