"""What an operator's messages do to one key. Each checks first, so one that is refused changes nothing."""

import numpy as np

from grbf_service.engine import episodes as alerts
from grbf_service.engine import format1, messages, snapshot, tuning
from grbf_service.engine.episodes import Moment
from grbf_service.engine.lifecycle import Cause
from grbf_service.engine.stream import Stream
from grbf_service.errors import ServiceError
from grbf_stream.stream import LEAST_WARM_UP, StreamModel
from grbf_wire.events import Alert

MOST_TEACHINGS = 64  # for each key


def check(stream: Stream, message: messages.Message) -> None:
    """Raise if `message` would be refused."""
    model, key = stream.model, stream.key
    if isinstance(message, messages.Teach):
        if len(model.teachings) >= MOST_TEACHINGS:
            raise ServiceError(f"{key!r} has {MOST_TEACHINGS} teachings, the limit: undo one first", "limit")
        if not model.columns.index.keys() & message.features:
            raise ServiceError(f"{key!r} has none of the features of these samples")
    elif isinstance(message, messages.EndWarmUp) and model.warm_up_samples < LEAST_WARM_UP:
        raise ServiceError(f"{key!r} has learned {model.warm_up_samples} samples; a warm-up needs {LEAST_WARM_UP}")


def apply(stream: Stream, message: messages.Message, now: Moment) -> None:
    check(stream, message)
    episodes = stream.state.episodes
    match message:
        case messages.Configure():
            stream.configure(message.settings)
        case messages.Teach():
            _teach(stream, message, now)
        case messages.Undo():
            _undo(stream, message.number, now)
        case messages.Acknowledge():
            episodes.revise(now, message.alert, Cause.ACKNOWLEDGED)
        case messages.EndWarmUp() if not stream.model.is_watching:
            episodes.close(now)
            stream.model.end_warm_up()
        case messages.Mute():
            stream.state.muted_until = _begin_span(stream, message)
            episodes.refresh(stream.now(now.events))
        case messages.Freeze():
            stream.state.gate.frozen_until = _begin_span(stream, message)
        case messages.Reanneal():
            _replace(stream, StreamModel(tuning.of(stream.settings)), now)
        case messages.Restore():
            restored = snapshot.load(stream.key, message.model)
            restored.configure(stream.settings)
            _replace(stream, restored.model, now)
            episodes.groups = restored.state.episodes.groups
        case messages.Resume():
            _resume(stream, message.alerts, now)


def _begin_span(stream: Stream, span: messages.Span) -> float:
    """Returns its end on the key's clock. A pause that came before it must not count against it."""
    stream.clock.forget_pause()
    if span.is_on_clock or (latest := stream.state.latest) is None:
        return span.until
    return format1.end_of_span(span.until, latest) - latest + stream.clock.now


def _teach(stream: Stream, message: messages.Teach, now: Moment) -> None:
    model, episodes = stream.model, stream.state.episodes
    values = np.frombuffer(message.rows, "<f8").reshape(-1, len(message.features))
    rows = model.columns.arrange(message.features, values)
    if message.normal is not None:
        theirs = model.columns.arrange(message.features, np.array([message.normal]))
        rows = rows + np.nan_to_num(model.normal_values() - theirs)
    model.teach(message.number, message.label, message.is_fault, rows, message.group)
    if episodes.odd and message.group in (episodes.odd.group or episodes.odd.id, episodes.odd.id):
        if message.is_fault:
            episodes.revise(now, episodes.odd.id, label=message.label, kind="known fault")
        else:
            episodes.close(now)
            model.set_alarm(False)


def _undo(stream: Stream, number: int, now: Moment) -> None:
    undone, episodes = stream.model.forget(number), stream.state.episodes
    if (alert := episodes.odd) and undone.is_fault and alert.label == undone.label:
        earlier = alerts.by_group(stream.model.teachings).get(alert.group or alert.id)
        if earlier and earlier.is_fault:
            episodes.revise(now, alert.id, label=earlier.label)
        else:
            episodes.revise(now, alert.id, label=None, kind="novel", nearest="normal")


def _replace(stream: Stream, model: StreamModel, now: Moment) -> None:
    state = stream.state
    state.episodes.close_all(now)
    state.episodes.groups = []
    state.model_since = state.samples
    stream.model = model
    model.set_alarm(False)
    model.clear_flatlines()


def _resume(stream: Stream, published: list[Alert], now: Moment) -> None:
    """Carry on from the alerts that were published, and drop any that never were."""
    model, episodes = stream.model, stream.state.episodes
    episodes.odd = next((alert for alert in published if alert.kind != "stuck"), None)
    episodes.stuck = next((alert for alert in published if alert.kind == "stuck"), None)
    if episodes.odd and episodes.odd.provisional and model.is_watching:
        episodes.close(now)
    if model.is_alarmed != bool(episodes.odd):
        model.set_alarm(bool(episodes.odd))
    if bool(episodes.stuck) != bool((flatlines := model.flatlines()).values):
        episodes.see_flatlines(now, flatlines)
