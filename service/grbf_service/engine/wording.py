"""An alert in a sentence."""

import math
from datetime import UTC, datetime

from grbf_wire.events import Alert, Finding

SHOWN = 3  # features or keys that a sentence names


def when(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).strftime("%Y-%m-%d %H:%M:%S")


def duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} seconds"


def listed(items: list[str], separator: str = ", ") -> str:
    more = f"{separator}and {len(items) - SHOWN} more" if len(items) > SHOWN else ""
    return separator.join(items[:SHOWN]) + more


def describe(alert: Alert) -> str:
    if alert.kind == "stuck":
        return listed([f"{finding.feature} is stuck at {finding.value:.6g}" for finding in alert.findings])
    text = listed([_reading(finding) for finding in alert.findings], "; ") or "unlike what was learned"
    if alert.label is not None:
        return f"{alert.label}: {text}"
    if alert.nearest not in (None, "normal"):
        text += f"; the nearest known state is {alert.nearest}"
    if alert.previous:
        text += f"; the same as {alert.previous}"
        text += "" if alert.previous_time is None else f" on {when(alert.previous_time)} UTC"
    return text


def _reading(finding: Finding) -> str:
    low, high = finding.low or 0.0, finding.high or 0.0
    size, width = max(abs(low), abs(high)), high - low
    digits = min(15, 3 + max(0, math.ceil(math.log10(size / width)))) if 0 < width < math.inf else 6
    expected = f"{low:.{digits}g}" if low == high else f"{low:.{digits}g} to {high:.{digits}g}"
    verb = "averages" if finding.is_average else "reads"
    return f"{finding.feature} {verb} {finding.value:.{digits}g}, expected {expected}"
