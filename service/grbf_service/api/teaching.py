"""Teaching: look the rows up, and journal a message that carries them."""

import math

import numpy as np
from msgspec.structs import replace

from grbf_service.api import queries
from grbf_service.engine import episodes, messages, operations, scored
from grbf_service.engine.scored import Table
from grbf_service.errors import ServiceError
from grbf_service.store.durable import DurableEngine
from grbf_wire import requests
from grbf_wire.events import Alert
from grbf_wire.replies import Done

MOST_VALUES = 1 << 17  # that a teaching carries; past this, evenly spaced runs of its rows
RUNS = 16
LAG = 60  # samples by which an alert may outlast its fault


def teach(engine: DurableEngine, request: requests.Teach) -> Done:
    if request.label is None and not request.normal:
        raise ServiceError("give a label, or mark the samples normal")
    key, alert, (features, table) = _look_up(engine, request)
    rows, model = _thinned(table[:, scored.FEATURES :]), engine.prepare(key).model
    message = messages.Teach(key, 0, request.label, not request.normal, features, rows.astype("<f8").tobytes())
    twins = [twin for twin in queries.matching(engine, request.also) if twin != key] if request.also else []
    for each in [key, *twins]:
        operations.check(engine.prepare(each), message)
    number, group = engine.taught.new_number(), alert and (alert.group or alert.id)
    closed = engine.log.closed_in_group(key, group) if group else []
    engine.apply(replace(message, number=number, group=group))
    normal = dict(zip(model.columns.names, model.normal_values().tolist(), strict=True))
    for twin in twins:
        engine.apply(
            replace(message, key=twin, number=number, normal=[normal.get(name, math.nan) for name in features])
        )
    engine.events += [episodes.renamed(each, model.teachings[number]) for each in closed]
    return Done([key, *twins], number, len(rows))


def undo(engine: DurableEngine, number: int | None) -> Done:
    wanted = engine.taught.latest() if number is None else number
    if wanted is None or not (holders := engine.taught.keys(wanted)):
        raise ServiceError(f"there is no teaching {number or 'to undo'}: `grbf status KEY` lists them", "unknown")
    models = {key: engine.prepare(key).model for key in holders if key in engine.keys}
    keys = [key for key, model in models.items() if wanted in model.teachings]
    for key in set(holders) - set(keys):  # format 1 also listed the keys that had lost it
        engine.taught.update(key, models[key].teachings if key in models else ())
    for key in keys:
        group = models[key].teachings[wanted].group
        engine.apply(messages.Undo(key, wanted))
        if group:
            standing = episodes.by_group(models[key].teachings).get(group)
            stale = [
                each for each in engine.log.closed_in_group(key, group) if each.label != episodes.name_from(standing)
            ]
            engine.events += [episodes.renamed(each, standing) for each in stale]
    return Done(keys, wanted)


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
