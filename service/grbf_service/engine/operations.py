"""What an operator's messages do to one key. Each checks first, so one that is refused changes nothing."""

import numpy as np

from grbf_service.engine import format1, messages, snapshot, tuning
from grbf_service.engine.episodes import ODD, Moment, subject_of
from grbf_service.engine.lifecycle import Cause
from grbf_service.engine.names import Names
from grbf_service.engine.stream import Stream
from grbf_service.errors import ServiceError
from grbf_stream.arrays import Doubles
from grbf_stream.stream import LEAST_WARM_UP, StreamModel, Subject, Teaching
from grbf_wire.events import Alert

MOST_TEACHINGS = 64  # for each key


def check(stream: Stream, message: messages.Message) -> None:
    """Raise if `message` would be refused."""
    model, key = stream.model, stream.key
    if isinstance(message, messages.Teach | messages.Accept):
        if len(model.teachings) >= MOST_TEACHINGS:
            raise ServiceError(f"{key!r} has {MOST_TEACHINGS} teachings, the limit: undo one first", "limit")
        if not model.columns.index.keys() & message.features:
            raise ServiceError(f"{key!r} has none of these features")
    elif isinstance(message, messages.EndWarmUp) and model.warm_up_samples < LEAST_WARM_UP:
        raise ServiceError(f"{key!r} has learned {model.warm_up_samples} samples; a warm-up needs {LEAST_WARM_UP}")


def apply(stream: Stream, message: messages.Message, now: Moment) -> None:
    check(stream, message)
    episodes = stream.state.episodes
    match message:
        case messages.Configure():
            stream.configure(message.settings)
        case messages.Teach():
            _teach(stream, message)
            _reconcile(stream, now)
        case messages.Accept():
            stream.model.accept(message.number, message.features, Subject(stream.key, given=now.sample))
            _reconcile(stream, now)
        case messages.Undo():
            stream.model.forget(message.number)
            _reconcile(stream, now)
        case messages.Acknowledge():
            episodes.revise(now, message.alert, Cause.ACKNOWLEDGED)
        case messages.EndWarmUp() if not stream.model.is_watching:
            episodes.close(now)
            episodes.withdrawn.pop(ODD, None)
            stream.model.end_warm_up()
        case messages.Mute():
            stream.state.muted_until = _begin_span(stream, message)
            episodes.refresh(stream.now(now.events))
        case messages.Freeze():
            stream.state.gate.frozen_until = _begin_span(stream, message)
        case messages.Reanneal():
            model = StreamModel(tuning.of(stream.settings))
            if message.keep_faults and stream.model.columns.names:
                model.keep_faults(stream.model)
            _replace(stream, model, now)
        case messages.Restore():
            restored = snapshot.load(stream.key, message.model)
            restored.configure(stream.settings)
            _replace(stream, restored.model, now)
            episodes.groups = restored.state.episodes.groups
            episodes.standing = [each for each in restored.state.episodes.standing if subject_of(each.kind) == ODD]
        case messages.Resume():
            _resume(stream, message.alerts, now)


def _begin_span(stream: Stream, span: messages.Span) -> float:
    """Returns its end on the key's clock. A pause that came before it must not count against it."""
    stream.clock.forget_pause()
    if span.is_on_clock or (latest := stream.state.latest) is None:
        return span.until
    return format1.end_of_span(span.until, latest) - latest + stream.clock.now


def offsets_at(stream: Stream, sample: int) -> Doubles:
    """What was taken from each feature's readings at that sample, for accepted and standing changes."""
    standing = [
        each for each in stream.state.episodes.standing if subject_of(each.kind) == ODD and each.sample < sample
    ]
    return stream.model.offsets(_given_before(stream, sample), [each.feature for each in standing])


def commissioned_at(stream: Stream, sample: int) -> Doubles:
    """What each feature would have read at that sample, with no wear."""
    return stream.model.commissioned_values() + stream.model.offsets(_given_before(stream, sample), [])


def _given_before(stream: Stream, sample: int) -> list[Teaching]:
    teachings = stream.model.teachings.values()
    return [each for each in teachings if each.subject.key != stream.key or each.subject.given < sample]


def _teach(stream: Stream, message: messages.Teach) -> None:
    model = stream.model
    rows = model.columns.arrange(
        message.features, np.frombuffer(message.rows, "<f8").reshape(-1, len(message.features))
    )
    subject = Subject(message.source or stream.key, message.first, message.last, message.group, stream.state.samples)
    teaching = Teaching(message.label, message.is_fault, rows, len(rows), subject)
    if message.normal is None:
        teaching = teaching._replace(commissioned=commissioned_at(stream, message.first))
        model.teach(message.number, teaching, offsets_at(stream, message.first))
    else:
        theirs = np.array([message.normal, message.commissioned or message.normal])
        normal, commissioned = model.columns.arrange(message.features, theirs)
        model.teach(message.number, teaching._replace(normal=normal, commissioned=commissioned))


def _reconcile(stream: Stream, now: Moment) -> None:
    model, episodes = stream.model, stream.state.episodes
    if episodes.alerts or episodes.withdrawn:
        causes = {each.kind: [deviation.feature for deviation in each.raised] for each in model.checked()}
        causes[ODD] = model.standing().blamed or list(model.columns.names)
        episodes.reconcile(now, Names.of(model), model.accepting(), causes)


def _replace(stream: Stream, model: StreamModel, now: Moment) -> None:
    state = stream.state
    state.episodes.close_all(now)
    state.episodes.groups = []
    state.model_since = state.samples
    stream.model = model
    model.set_alarm(False)
    model.clear_checks()


def _resume(stream: Stream, published: list[Alert], now: Moment) -> None:
    """Carry on from the alerts that were published, and drop any that never were."""
    model, episodes = stream.model, stream.state.episodes
    episodes.alerts = {subject_of(alert.kind): alert for alert in published}
    episodes.withdrawn = {
        subject: alert for subject, alert in episodes.withdrawn.items() if subject not in episodes.alerts
    }
    if ODD in episodes.alerts and episodes.alerts[ODD].provisional and model.is_watching:
        episodes.close(now)
    if model.is_alarmed != (ODD in episodes.alerts | episodes.withdrawn):
        model.set_alarm(not model.is_alarmed)
    for checked in model.checked():
        if checked.kind not in episodes.withdrawn:
            episodes.see_checks(now, checked)
