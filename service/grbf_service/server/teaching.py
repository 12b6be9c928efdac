"""Teaching: look the rows up, and journal a message that carries them."""

import math

import msgspec
import numpy as np

from grbf_service.engine import episodes, messages, operations, scored
from grbf_service.engine.monitor import Monitor
from grbf_service.engine.scored import Table
from grbf_service.errors import ServiceError
from grbf_service.server import queries
from grbf_service.store.durable import DurableEngine
from grbf_wire import requests
from grbf_wire.events import Alert
from grbf_wire.replies import Done

MOST_VALUES = 1 << 17  # that a teaching carries; past this, evenly spaced runs of its rows
RUNS = 16
LAG = 60  # samples by which an alert may outlast its fault


class Record(msgspec.Struct):
    keys: list[str]
    renamed: list[str]  # the closed alerts that took the label


def teach(engine: DurableEngine, request: requests.Teach) -> Done:
    if request.label is None and not request.normal:
        raise ServiceError("give a label, or mark the samples normal")
    key, alert, (features, table) = _look_up(engine, request)
    rows, source = _thinned(table[:, scored.FEATURES :]), engine.prepare(key)
    lesson = messages.Teach(key, 0, request.label, not request.normal, features, rows.astype("<f8").tobytes())
    twins = [twin for twin in queries.matching(engine, request.also) if twin != key] if request.also else []
    for each in [key, *twins]:
        operations.check(engine.prepare(each), lesson)
    renamed = [kin for kin in engine.log.kin(alert) if not kin.is_open] if alert else []
    record = msgspec.msgpack.encode(Record([key, *twins], [kin.id for kin in renamed]))
    number = engine.database.write("INSERT INTO teachings (data) VALUES (?)", record)
    engine.apply(msgspec.structs.replace(lesson, number=number, group=alert and (alert.group or alert.id)))
    normal = dict(zip(source.models.columns.names, source.models.watch.normal_values().tolist(), strict=True))
    for twin in twins:
        moved = [normal.get(name, math.nan) for name in features]
        engine.apply(msgspec.structs.replace(lesson, key=twin, number=number, normal=moved))
    label = "normal" if request.label is None else request.label
    engine.events += [episodes.named(kin, label, not request.normal) for kin in renamed]
    return Done([key, *twins], number, len(rows))


def undo(engine: DurableEngine, number: int | None) -> Done:
    query = "SELECT number, data FROM teachings WHERE ?1 IS NULL OR number = ?1 ORDER BY number DESC LIMIT 1"
    if not (found := engine.database.read(query, number)):
        raise ServiceError(f"there is no teaching {number or 'to undo'}: `grbf status KEY` lists them", "unknown")
    number, record = found[0][0], engine.database.decode(found[0][1], Record)
    keys = [key for key in record.keys if key in engine.keys and number in engine.prepare(key).models.watch.lessons]
    for key in keys:
        engine.apply(messages.Undo(key, number))
    engine.events += [episodes.named(alert, None, False) for alert in engine.log.among(record.renamed)]
    engine.database.write("DELETE FROM teachings WHERE number = ?", number)
    return Done(keys, number)


def adopt(engine: DurableEngine, monitor: Monitor, is_foreign: bool) -> None:
    """Put a restored model's teachings on record, so that they can be undone. Another store's get new numbers."""
    watch, numbers = monitor.models.watch, {0: 0}
    for number in watch.lessons:
        found = [] if is_foreign else engine.database.read("SELECT data FROM teachings WHERE number = ?", number)
        record = engine.database.decode(found[0][0], Record) if found else Record([], [])
        record.keys = list(dict.fromkeys([*record.keys, monitor.key]))
        values = None if is_foreign else number, msgspec.msgpack.encode(record)
        numbers[number] = engine.database.write("REPLACE INTO teachings VALUES (?, ?)", *values)
    watch.lessons = {numbers[number]: lesson for number, lesson in watch.lessons.items()}
    watch.state.reference.lesson[:] = [numbers.get(number, 0) for number in watch.state.reference.lesson.tolist()]
    for group in monitor.life.episodes.groups:
        group.teaching = numbers.get(group.teaching, 0)


def _look_up(engine: DurableEngine, request: requests.Teach) -> tuple[str, Alert | None, Table]:
    by_number, by_time = (request.first, request.last) != (None, None), (request.since, request.until) != (None, None)
    if (request.alert is not None) + by_number + by_time != 1 or (request.alert is None and request.key is None):
        raise ServiceError("say what to label: an alert, or a key with either sample numbers or a range of times")
    alert = None if request.alert is None else engine.log.alert(request.alert)
    if alert and alert.kind in ("silent", "stuck"):
        raise ServiceError(f"a {alert.kind} alert is not a state of the machine: acknowledge or mute it instead")
    key = queries.known(engine, alert.key if alert else str(request.key))
    if alert:
        last = math.inf if alert.is_open else alert.sample
        table = _while_odd(engine.history.read(key, scored.SAMPLE, alert.opened_sample, last))
    else:
        low, high = (request.first, request.last) if by_number else (request.since, request.until)
        span = -math.inf if low is None else low, math.inf if high is None else high
        table = engine.history.read(key, scored.SAMPLE if by_number else scored.TIME, *span)
    if not len(table.rows):
        raise ServiceError(f"{key!r} has no stored samples there: check the range, and how old it is", "unknown")
    return key, alert, table


def _while_odd(table: Table) -> Table:
    """An alert's rows without the healthy ones at its end, while the averages were falling back."""
    level = table.rows[:, scored.LEVEL]
    if not (level > 1.0).any():
        return table
    rows = table.rows[: np.flatnonzero(level > 1.0)[-1] + 1]
    likelihood, after = rows[:, scored.LOG_LIKELIHOOD], table.rows[len(rows) :, scored.LOG_LIKELIHOOD]
    if len(after):
        oddness = np.cumsum(np.sign((np.quantile(likelihood, 0.25) + np.median(after)) / 2 - likelihood))
        earliest = max(len(rows) - LAG, 0)
        rows = rows[: earliest + int(oddness[earliest:].argmax()) + 1]
    return Table(table.features, rows)


def _thinned(rows: np.ndarray) -> np.ndarray:
    run = max(MOST_VALUES // rows.shape[1], 512) // RUNS
    if len(rows) <= RUNS * run:
        return rows
    starts = np.linspace(0, len(rows) - run, RUNS).astype(int)
    return rows[(starts[:, None] + np.arange(run)).ravel()]
