"""What an operator's messages do to one key. Each checks first, so one that is refused changes nothing."""

import numpy as np

from grbf_service.engine import messages, snapshot
from grbf_service.engine.episodes import Moment
from grbf_service.engine.models import Models
from grbf_service.engine.monitor import Monitor
from grbf_service.errors import ServiceError
from grbf_stream.kernels.watch import LEAST_WARM_UP
from grbf_stream.models import examples
from grbf_stream.models.reference import Lesson

MOST_TEACHINGS = 64  # for each key


def check(monitor: Monitor, message: messages.Message) -> None:
    """Raise if `message` would be refused."""
    watch, key = monitor.models.watch, monitor.key
    if isinstance(message, messages.Teach):
        if len(watch.lessons) >= MOST_TEACHINGS:
            raise ServiceError(f"{key!r} has {MOST_TEACHINGS} teachings, the limit: undo one first", "limit")
        if not monitor.models.columns.index.keys() & message.features:
            raise ServiceError(f"{key!r} has none of the features of these samples")
    elif isinstance(message, messages.EndWarmUp) and watch.state.sampler.seen < LEAST_WARM_UP:
        raise ServiceError(f"{key!r} has learned {watch.state.sampler.seen} samples; a warm-up needs {LEAST_WARM_UP}")


def apply(monitor: Monitor, message: messages.Message, now: Moment) -> None:
    check(monitor, message)
    models, episodes = monitor.models, monitor.life.episodes
    match message:
        case messages.Configure():
            models.configure(message.settings)
        case messages.Teach():
            _teach(monitor, message, now)
        case messages.Undo():
            lesson = models.watch.lessons.pop(message.number)
            models.watch.refit()
            if episodes.odd and episodes.odd.label == lesson.name and lesson.is_fault:
                episodes.revise(now, episodes.odd.id, label=None, kind="novel", nearest="normal")
        case messages.Acknowledge():
            episodes.revise(now, message.alert, "acknowledged", acknowledged=True)
        case messages.EndWarmUp() if not models.watch.state.is_watching:
            monitor.end_warm_up(now)
        case messages.Mute():
            episodes.muted_until = message.until
            episodes.revise(monitor.now(now.events))
        case messages.Freeze():
            monitor.life.gate.frozen_until = message.until
        case messages.Reanneal():
            _replace(monitor, Models(models.settings), now)
        case messages.Restore():
            restored = snapshot.load(monitor.key, message.model)
            restored.models.configure(models.settings)
            _replace(monitor, restored.models, now)
            episodes.groups = restored.life.episodes.groups


def _teach(monitor: Monitor, message: messages.Teach, now: Moment) -> None:
    models, episodes = monitor.models, monitor.life.episodes
    values = np.frombuffer(message.rows, "<f8").reshape(-1, len(message.features))
    rows = models.columns.arrange(message.features, values)
    if message.normal is not None:
        theirs = models.columns.arrange(message.features, np.array([message.normal]))
        rows = rows + np.nan_to_num(models.watch.normal_values() - theirs)
    models.watch.lessons[message.number] = Lesson(message.label, message.is_fault, examples.sample(rows))
    models.watch.refit()
    for group in episodes.groups:
        if group.id == message.group:
            group.teaching = message.number
    if episodes.odd and message.group in (episodes.odd.group or episodes.odd.id, episodes.odd.id):
        if message.is_fault:
            episodes.revise(now, episodes.odd.id, label=message.label, kind="known fault")
        else:
            episodes.close(now)
            models.watch.calm()


def _replace(monitor: Monitor, models: Models, now: Moment) -> None:
    episodes = monitor.life.episodes
    episodes.close_all(now)
    episodes.groups, monitor.models = [], models
    models.watch.calm()
    still = models.watch.state.stillness
    still.stuck = still.is_stuck[:] = still.rest[:] = 0
