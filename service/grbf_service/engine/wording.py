"""An alert in a sentence."""

import math
from datetime import UTC, datetime

from grbf_wire.events import CHECKS, Alert, Finding

SHOWN = 3  # features or keys that a sentence names

_VERBS = {"rate": "rises by", "spread": "has a spread of"}


def when(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).strftime("%Y-%m-%d %H:%M:%S")


def duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{round(seconds / size, int(seconds < 10 * size and size > 60)):g} {unit}"
    return f"{seconds:.0f} seconds"


def listed(items: list[str], separator: str = ", ") -> str:
    more = f"{separator}and {len(items) - SHOWN} more" if len(items) > SHOWN else ""
    return separator.join(items[:SHOWN]) + more


def describe(alert: Alert) -> str:
    findings = [describe_finding(alert.kind, finding) for finding in alert.findings]
    text = listed(findings, ", " if alert.kind in CHECKS else "; ") or "unlike what was learned"
    if len(alert.findings) > 1 and any(finding.feature == alert.first for finding in alert.findings):
        text += f"; {alert.first} moved first"
    if alert.label is not None:
        is_recognised = alert.confidence is not None and alert.confidence < 1
        return f"{alert.label}: {text}" + (
            f"; recognised with {min(alert.confidence or 0, 0.99):.0%} confidence" if is_recognised else ""
        )
    if alert.nearest not in (None, "normal"):
        text += f"; the nearest known state is {alert.nearest}"
    if alert.previous:
        text += f"; the same as {alert.previous}"
        text += "" if alert.previous_time is None else f" on {when(alert.previous_time)} UTC"
    return text


def describe_finding(kind: str, finding: Finding) -> str:
    feature, value, low, high = finding.feature, finding.value, finding.low, finding.high
    if kind == "stuck":
        return f"{feature} is stuck at {value:.6g}"
    if kind == "missing":
        return f"{feature} is missing"
    if kind == "limit":
        if high is not None and value > high:
            bound, excess = f"above its max of {high:.12g}", value - high
        else:
            bound, excess = f"below its min of {low or 0:.12g}", (low or 0) - value
        return f"{feature} reads {value:.{precision(abs(value), excess)}g}, {bound}"
    low, high = low or 0.0, high or 0.0
    digits = precision(max(abs(low), abs(high)), high - low)
    expected = f"{low:.{digits}g}" if low == high else f"{low:.{digits}g} to {high:.{digits}g}"
    verb = _VERBS.get(finding.measure) or ("averages" if finding.is_average else "reads")
    return f"{feature} {verb} {value:.{digits}g}{' a sample' * (finding.measure == 'rate')}, expected {expected}"


def precision(size: float, difference: float) -> int:
    """The digits that show a `difference` between numbers of this `size`."""
    return min(15, 3 + max(0, math.ceil(math.log10(size / difference)))) if 0 < difference < math.inf and size else 6
