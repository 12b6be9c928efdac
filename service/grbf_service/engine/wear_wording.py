"""Wear and standing changes in words."""

from grbf_service.engine.wording import duration, listed, precision, when
from grbf_wire.events import StandingChange
from grbf_wire.replies import Forecast, Status, Wear

MOST_SHOWN = 12  # features


def standing(change: StandingChange) -> str:
    since = "" if change.since is None else f" since {when(change.since)} UTC"
    return f"{change.message}{since} (alert {change.alert})"


def in_brief(status: Status) -> str:
    trending = [each for each in status.wear if each.rate is not None]
    parts = [f"standing: {listed([change.feature for change in status.standing])}"] if status.standing else []
    if status.forecast:
        parts.append(_forecast(status.forecast))
    elif trending:
        way = "rising" if (trending[0].rate or 0) > 0 else "falling"
        parts.append(f"{trending[0].feature} {way}, at {trending[0].distance:+.1f}σ")
    return "; ".join(parts) or ("no trend" if status.wear else "")


def in_full(status: Status) -> list[tuple[str, str]]:
    """Headings, each with a sentence."""
    moved = [
        each for each in status.wear if each.rate is not None or (each.since is not None and abs(each.distance) >= 1)
    ]
    lines = [("outlook", f"reaches {_forecast(status.forecast)}")] if status.forecast else []
    lines += [("wear", _feature(each, status.time is not None)) for each in moved[:MOST_SHOWN]]
    if len(moved) > MOST_SHOWN:
        lines.append(("wear", f"{len(moved) - MOST_SHOWN} more have moved"))
    if len(moved) < len(status.wear) and (moved or not status.forecast):
        lines.append(("wear", "no trend in the other features" if moved else "no trend"))
    return lines


def _feature(wear: Wear, is_timed: bool) -> str:
    digits = max(precision(max(abs(wear.level), abs(wear.baseline)), abs(wear.level - wear.baseline)) - 1, 3)
    text = f"{wear.feature} is at {wear.level:.{digits}g}, {wear.distance:+.1f}σ"
    text += f" from its baseline of {wear.baseline:.{digits}g}"
    if wear.since is not None and is_timed:
        text += f", since about {when(wear.since)[:-3]} UTC"
    if wear.rate is None:
        return f"{text}; no trend"
    text += f"; {'rising' if wear.rate > 0 else 'falling'} by {abs(wear.rate):.3g} a day"
    if wear.forecast and wear.limit is not None:
        text += f"; reaches {wear.limit:.{digits}g}, {_forecast(wear.forecast)}"
    return text


def _forecast(forecast: Forecast) -> str:
    limit = f"its {forecast.limit}" if forecast.limit in ("min", "max") else forecast.limit
    if not forecast.likeliest:
        return f"{limit} now"
    latest = "never" if forecast.latest is None else duration(forecast.latest)
    return f"{limit} in {duration(forecast.likeliest)} ({duration(forecast.earliest)} to {latest})"
