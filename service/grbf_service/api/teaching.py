"""Teaching: look the rows up, and journal a message that carries them."""

import math

import numpy as np
from msgspec.structs import replace

from grbf_service.api import queries
from grbf_service.engine import lifecycle, messages, names, operations, scored
from grbf_service.engine.lifecycle import Cause
from grbf_service.engine.names import Names
from grbf_service.engine.scored import Table
from grbf_service.errors import ServiceError
from grbf_service.store.durable import DurableEngine
from grbf_stream.arrays import spaced_runs
from grbf_stream.stream import Subject, Teaching
from grbf_wire import requests
from grbf_wire.basics import matches
from grbf_wire.events import CHECKS, Alert
from grbf_wire.replies import Done

MOST_VALUES = 1 << 17  # that a teaching carries; past this, evenly spaced runs of its rows
RUNS = 16
SHORTEST_RUN = 32  # samples
MOST_READ = 16 * MOST_VALUES  # bytes
LAG = 60  # samples by which an alert may outlast its fault

_UNTEACHABLE = *CHECKS, "silent"


def teach(engine: DurableEngine, request: requests.Teach) -> Done:
    """A correction also reaches the keys that hold what it replaces."""
    if request.label is None and not request.normal:
        raise ServiceError("give a label, or mark the samples normal")
    key, alert, (features, table) = _look_up(engine, request)
    rows, stream = _thinned(table[:, scored.FEATURES :]), engine.prepare(key)
    first, last = table[[0, -1], scored.SAMPLE].astype(int).tolist()
    group = alert.group or alert.id if alert else None
    message = messages.Teach(
        key, 0, request.label, not request.normal, features, rows.astype("<f8").tobytes(), group, first=first, last=last
    )
    twins = queries.matching(engine, request.also) if request.also else []
    word = Teaching(request.label, not request.normal, rows, len(rows), Subject(key, first, last, group))
    for number, earlier in stream.model.teachings.items():
        if word.contradicts(earlier):
            twins += [holder for holder in engine.taught.keys(number) if holder in engine.keys]
    keys = list(dict.fromkeys([key, *twins]))
    for each in keys:
        operations.check(engine.prepare(each), message)
    message = replace(message, number=engine.taught.new_number())
    means = (
        stream.model.normal_values() + operations.offsets_at(stream, first),
        operations.commissioned_at(stream, first),
    )
    columns = [stream.model.columns.index.get(name) for name in features]
    normal, commissioned = ([math.nan if j is None else each.item(j) for j in columns] for each in means)
    moved = replace(message, source=key, normal=normal, commissioned=commissioned)
    for each in keys:
        _correct(engine, message if each == key else replace(moved, key=each))
    return Done(keys, message.number, len(rows))


def accept(engine: DurableEngine, request: requests.Accept) -> Done:
    """A pattern of keys passes over those that lack the feature."""
    keys, changes = queries.matching(engine, request.keys), []
    for key in keys:
        stream = engine.prepare(key)
        if features := [name for name in stream.model.columns.names if matches(name, request.feature or "*")]:
            changes.append(messages.Accept(key, 0, [name for name in features if name == request.feature] or features))
            operations.check(stream, changes[-1])
    if not changes:
        problem = f"has no feature {request.feature!r}" if request.feature else "has no features yet"
        raise ServiceError(f"{request.keys!r} {problem}: `grbf status KEY` lists them", "unknown")
    number = engine.taught.new_number()
    for change in changes:
        engine.apply(replace(change, number=number))
    return Done([change.key for change in changes], number)


def undo(engine: DurableEngine, number: int | None) -> Done:
    wanted = engine.taught.latest() if number is None else number
    if wanted is None or not (holders := engine.taught.keys(wanted)):
        raise ServiceError(f"there is no teaching {number or 'to undo'}: `grbf status KEY` lists them", "unknown")
    models = {key: engine.prepare(key).model for key in holders if key in engine.keys}
    keys = [key for key, model in models.items() if wanted in model.teachings]
    for key in set(holders) - set(keys):  # format 1 also listed the keys that had lost it
        engine.taught.update(key, models[key].teachings if key in models else ())
    for key in keys:
        _correct(engine, messages.Undo(key, wanted))
    return Done(keys, wanted)


def _correct(engine: DurableEngine, message: messages.Teach | messages.Undo) -> None:
    """Apply the message, and rename the closed alerts that it bears on."""
    model = engine.streams[message.key].model
    before = Names.of(model)
    engine.apply(message)
    engine.log_events()
    after = Names.of(model)
    both = {**before.teachings, **after.teachings}
    changed = [both[n] for n in both if before.successors.get(n) != after.successors.get(n)]
    groups = {each.subject.group for each in changed if each.subject.group}
    for alert in engine.log.closed_like(message.key, groups, {each.label for each in changed}):
        was, fields = before.fields(alert), after.fields(alert)
        if alert.kind not in _UNTEACHABLE and fields != was and names.differ(alert, fields):
            engine.events.append(lifecycle.advance(alert, Cause.REVISED, **fields))


def _look_up(engine: DurableEngine, request: requests.Teach) -> tuple[str, Alert | None, Table]:
    by_number, by_time = (request.first, request.last) != (None, None), (request.since, request.until) != (None, None)
    if (request.alert is not None) + by_number + by_time != 1 or (request.alert is None and request.key is None):
        raise ServiceError("say what to label: an alert, or a key with either sample numbers or a range of times")
    alert = None if request.alert is None else engine.log.alert(request.alert)
    if alert and alert.kind in _UNTEACHABLE:
        raise ServiceError(
            f"a {alert.kind} alert is not a state of the machine: acknowledge, mute or accept it instead"
        )
    key = queries.known(engine, alert.key if alert else str(request.key))
    if alert:
        last = math.inf if alert.is_open else alert.sample
        table = _while_odd(engine.history.read(key, scored.SAMPLE, alert.opened_sample, last, MOST_READ))
    else:
        low, high = (request.first, request.last) if by_number else (request.since, request.until)
        span = -math.inf if low is None else low, math.inf if high is None else high
        table = engine.history.read(key, scored.SAMPLE if by_number else scored.TIME, *span, MOST_READ)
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
    most = MOST_VALUES // rows.shape[1]
    if len(rows) <= most:
        return rows
    run = max(most // RUNS, SHORTEST_RUN)
    return spaced_runs(rows, most // run, run)
