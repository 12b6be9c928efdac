"""An operator's commands. Each is checked for every key before any is changed."""

import math
import time

from grbf_service import config
from grbf_service.api import queries, teaching
from grbf_service.engine import lifecycle, messages, operations, snapshot
from grbf_service.engine.lifecycle import Cause
from grbf_service.errors import ServiceError
from grbf_service.store.durable import DurableEngine
from grbf_wire import requests
from grbf_wire.basics import matches
from grbf_wire.replies import Done

_SPANS: dict[str, type[messages.Mute | messages.Freeze]] = {"mute": messages.Mute, "freeze": messages.Freeze}


def carry_out(engine: DurableEngine, command: requests.Command) -> Done:
    engine.log_events()
    match command:
        case requests.Teach():
            return teaching.teach(engine, command)
        case requests.Accept():
            return teaching.accept(engine, command)
        case requests.Undo():
            return teaching.undo(engine, command.teaching)
        case requests.Acknowledge():
            return _acknowledge(engine, command.alert)
        case requests.Control():
            return _control(engine, command)
        case requests.Configure():
            return _configure(engine, command)
        case requests.Import():
            return _import(engine, command)
    raise TypeError(command)


def end_spans(engine: DurableEngine, now: float) -> None:
    """End each mute and freeze whose deadline has passed, and forget those that their keys' own clocks have ended."""
    for action, message in _SPANS.items():
        for key, deadline in list(engine.deadlines.of(action).items()):
            stream = engine.streams.get(key)
            if stream and not (stream.is_muted if action == "mute" else stream.is_frozen):
                engine.deadlines.set(action, key, None)
            elif deadline <= now:
                engine.deadlines.set(action, key, None)
                if key in engine.keys and (stream or engine.load(key)):
                    engine.prepare(key)
                    engine.apply(message(key, -math.inf))


def _acknowledge(engine: DurableEngine, alert_id: str) -> Done:
    alert = engine.log.alert(alert_id)
    if not lifecycle.allows(alert, Cause.ACKNOWLEDGED):
        raise ServiceError(f"the alert {alert_id!r} has already closed")
    if alert.kind == "silent":
        engine.events.append(engine.heartbeats.acknowledge(alert_id))
    else:
        engine.prepare(alert.key)
        engine.apply(messages.Acknowledge(alert.key, alert_id))
    return Done([alert.key])


def _configure(engine: DurableEngine, command: requests.Configure) -> Done:
    """Each key takes its new settings with its next sample, so that a large fleet is not held up."""
    engine.set_settings(command.keys, command.settings)
    keys = [key for key in engine.keys if matches(key, command.keys)]
    for key in keys:
        if heartbeat := engine.heartbeats.by_key.get(key):
            heartbeat.fixed = config.Rules.of(engine.book.resolve(key)).silent_after
    engine.heartbeats.next_look = 0.0
    return Done(keys)


def _import(engine: DurableEngine, command: requests.Import) -> Done:
    if (command.model is None) == (command.source is None):
        raise ServiceError("give either a model or the key to copy it from")
    model = command.model if command.source is None else snapshot.dump(queries.stream_of(engine, command.source))
    assert model is not None
    _restore(engine, command.key, model, "before import", is_foreign=command.source is None)
    return Done([command.key])


def _restore(engine: DurableEngine, key: str, model: bytes, reason: str, is_foreign: bool) -> None:
    restored = snapshot.load(key, model)
    if key in engine.keys and (key in engine.streams or engine.load(key)):
        _save_version(engine, key, reason)
    elif key in engine.keys:
        engine.start_over(key)
    engine.prepare(key)
    if is_foreign:  # its teachings' numbers may be in use here
        restored.model.renumber({number: engine.taught.new_number() for number in restored.model.teachings})
    engine.apply(messages.Restore(key, snapshot.dump(restored)))


def _save_version(engine: DurableEngine, key: str, reason: str) -> None:
    stream = engine.prepare(key)
    engine.snapshots.save_version(key, time.time(), reason, stream.state.samples, snapshot.dump(stream))


def _control(engine: DurableEngine, command: requests.Control) -> Done:
    keys, action = queries.matching(engine, command.keys), command.action
    if action == "rollback":
        versions = {key: engine.snapshots.choose_version(key, command.version) for key in keys}
        for key, number in versions.items():
            snapshot.load(key, engine.snapshots.version(number))
        for key, number in versions.items():
            _restore(engine, key, engine.snapshots.version(number), "before rollback", is_foreign=False)
        return Done(keys)
    if action == "delete":
        for key in keys:
            engine.delete(key)
        return Done(keys)
    span = math.inf if command.span is None else config.seconds(command.span)
    changes = [_change(engine, key, command, span) for key in keys]
    for key, change in zip(keys, changes, strict=True):
        if action in ("save", "reanneal"):
            _save_version(engine, key, "saved" if action == "save" else "before re-annealing")
        if change:
            engine.apply(change)
        if (subject := action.removeprefix("un")) in _SPANS:
            engine.deadlines.set(subject, key, time.time() + span if subject == action else None)
    return Done(keys)


def _change(engine: DurableEngine, key: str, command: requests.Control, span: float) -> messages.Message | None:
    stream = engine.prepare(key)
    # The clock of a key with no samples has not started, so only the deadline can end its span.
    until = stream.clock.now + engine.heartbeats.quiet_for(key) + span if stream.state.samples else math.inf
    change = {
        "end-warm-up": messages.EndWarmUp(key),
        "mute": messages.Mute(key, until, is_on_clock=True),
        "unmute": messages.Mute(key, -math.inf),
        "freeze": messages.Freeze(key, until, is_on_clock=True),
        "unfreeze": messages.Freeze(key, -math.inf),
        "reanneal": messages.Reanneal(key, command.keep_faults),
    }.get(command.action)
    if change:
        operations.check(stream, change)
    return change
