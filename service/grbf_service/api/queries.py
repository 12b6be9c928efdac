"""Answers to the requests that change nothing."""

import math
from collections.abc import Callable

from grbf_service.engine import scored, snapshot
from grbf_service.engine.stream import Stream
from grbf_service.errors import ServiceError
from grbf_service.store import alert_log
from grbf_service.store.connection import Connection
from grbf_service.store.durable import DurableEngine
from grbf_service.store.history import LEAD_UP
from grbf_wire import replies, requests
from grbf_wire.basics import matches
from grbf_wire.events import SEVERITIES, Alert

LATEST_SAMPLES = 20_000  # in a key's report


LongRead = Callable[[Connection], replies.Reply]


def answer(engine: DurableEngine, query: requests.Query) -> replies.Reply | LongRead:
    match query:
        case requests.Predict():
            stream = engine.find(query.key)
            if stream is None or not stream.model.columns.names:
                return replies.Prediction(None, {}, math.nan, math.nan)
            return stream.predict(query.x)
        case requests.GetStatus():
            keys = matching(engine, query.keys) if query.keys != "*" else list(engine.keys)
            return replies.Statuses(statuses(engine, keys, query.skip, query.limit), len(keys))
        case requests.GetLog():
            return _log_page(engine, query.after)
        case requests.GetAlerts():
            latest, name = engine.log.latest, engine.log.name
            return lambda disk: replies.Alerts(alert_log.newest(disk, query.keys, query.limit), latest, name)
        case requests.GetSources():
            return replies.Sources({name: source.note for name, source in engine.sources.by_name.items()})
        case requests.GetSettings():
            return replies.KeySettings(engine.book.resolve(query.key))
        case requests.GetVersions():
            return replies.Versions(engine.snapshots.versions(known(engine, query.key)))
        case requests.GetHistory():
            return _history(engine, query)
        case requests.Export():
            return replies.Model(snapshot.dump(stream_of(engine, query.key)))
    raise TypeError(query)


def known(engine: DurableEngine, key: str) -> str:
    if key not in engine.keys:
        raise ServiceError(f"there is no key {key!r}: `grbf status` lists them", "unknown")
    return key


def stream_of(engine: DurableEngine, key: str) -> Stream:
    stream = engine.find(known(engine, key))
    assert stream
    return stream


def matching(engine: DurableEngine, pattern: str) -> list[str]:
    """The key of that name, or else those that match the pattern. There is at least one."""
    keys = [pattern] if pattern in engine.keys else [key for key in engine.keys if matches(key, pattern)]
    if not keys:
        raise ServiceError(f"no key matches {pattern!r}: `grbf status` lists them", "unknown")
    return keys


def open_alerts(engine: DurableEngine) -> dict[str, list[Alert]]:
    by_key: dict[str, list[Alert]] = {}
    for alert in engine.log.open.values():
        outage = engine.heartbeats.outages.get(alert.id)
        for key in outage.keys if outage else [alert.key]:
            by_key.setdefault(key, []).append(alert)
    return by_key


def statuses(engine: DurableEngine, keys: list[str], skip: int, limit: int) -> list[replies.Status]:
    """A page of the keys: those that page someone first, then by severity, by their wear, and by their level."""
    alerts, streams, ranking = open_alerts(engine), engine.streams, engine.ranking
    if not skip and len(keys) > 1:
        for key in ranking.stalest(keys):
            ranking.note(engine.status(key))

    def calm(key: str) -> tuple[float, ...]:
        level = streams[key].level if key in streams else 0.0
        urgency = (4 * alert.pages + 1 + SEVERITIES.index(alert.severity) for alert in alerts.get(key, ()))
        return -max(urgency) if key in alerts else 0, *ranking.of(key), -level if level > 0.5 else 0.0

    page = [engine.status(key) for key in sorted(keys, key=calm)[skip : skip + limit]]
    for status in page:
        status.alerts = alerts.get(status.key, [])
    return page


def _log_page(engine: DurableEngine, after: int) -> replies.Alerts | LongRead:
    latest, name = engine.log.latest, engine.log.name
    if after >= latest:
        return replies.Alerts([], latest, name)
    return lambda disk: replies.Alerts(alert_log.events_between(disk, after, latest), latest, name)


def _history(engine: DurableEngine, query: requests.GetHistory) -> LongRead:
    if (query.key is None) == (query.alert is None):
        raise ServiceError("ask for the history of either a key or an alert")
    alert = engine.log.alert(query.alert) if query.alert is not None else None
    key = known(engine, (alert.keys or [alert.key])[0] if alert else str(query.key))
    last = engine.status(key).samples
    first = alert.opened_sample - LEAD_UP if alert else last - LATEST_SAMPLES
    if alert and not alert.is_open:
        last = alert.sample + LEAD_UP // 4
    read_samples = engine.history.reader(key, scored.SAMPLE, first, last)

    def finish(disk: Connection) -> replies.History:
        features, rows = read_samples(disk)
        if not len(rows):
            raise ServiceError(f"those samples of {key!r} are no longer stored", "unknown")
        return replies.History(
            key, features, rows.astype("<f8").tobytes(), alert_log.overlapping(disk, key, first, last)
        )

    return finish
