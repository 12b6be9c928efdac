"""A key's status."""

import math

from grbf_service import config
from grbf_service.engine.names import Names
from grbf_service.engine.stream import Stream
from grbf_stream import stream as library
from grbf_stream.rows.lengths import DAY
from grbf_wire.events import StandingChange
from grbf_wire.replies import Forecast, Status, Teaching, Wear


def status_of(stream: Stream) -> Status:
    model, state = stream.model, stream.state
    trends, forecast = model.outlook()
    return Status(
        **model.summary()._asdict(),
        key=stream.key,
        samples=state.samples,
        time=state.latest if state.is_timed else None,
        features=list(model.columns.names),
        level=stream.level,
        odd_times=stream.clock.oddities,
        is_running=state.gate.is_running,
        is_muted=stream.is_muted,
        is_frozen=stream.is_frozen,
        unmatched=config.unmatched(stream.settings, model.columns.names),
        teachings=_teachings(model),
        standing=standing_changes(stream),
        wear=[_wear(trend, state.latest or 0.0) for trend in trends],
        forecast=_forecast(forecast),
    )


def standing_changes(stream: Stream) -> list[StandingChange]:
    """Those that nobody has named or accepted."""
    if not (changes := stream.state.episodes.standing):
        return []
    taught, accepted = Names.of(stream.model), stream.model.accepting()
    return [each for each in changes if each.feature not in accepted and not taught.explain(stream.key, each)]


def _teachings(model: library.StreamModel) -> list[Teaching]:
    replaced: dict[int, list[int]] = {}
    for number, successor in model.successors.items():
        replaced.setdefault(successor, []).extend([number] * (number != successor))
    features = model.columns.names
    return [
        Teaching(
            number, each.label, each.is_fault, each.samples, [features[j] for j in each.accepted], replaced[number]
        )
        for number, each in model.teachings.items()
        if number in replaced
    ]


def _wear(trend: library.Trend, now: float) -> Wear:
    return Wear(
        trend.feature,
        trend.baseline,
        trend.level,
        trend.distance,
        since=None if trend.since is None else now - trend.since,
        rate=None if trend.rate is None else DAY * trend.rate,
        limit=trend.limit,
        forecast=_forecast(trend.forecast),
    )


def _forecast(forecast: library.Forecast | None) -> Forecast | None:
    if not forecast:
        return None
    earliest, likeliest, latest = forecast.seconds
    return Forecast(forecast.limit, earliest, likeliest, latest if math.isfinite(latest) else None)
