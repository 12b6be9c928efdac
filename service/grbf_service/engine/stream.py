"""One key: its model and its clock, and its samples on their way through them."""

import itertools
import math
from collections.abc import Mapping

import numpy as np
from msgspec import Struct, field

from grbf_service.config import Rules
from grbf_service.engine import tuning
from grbf_service.engine.episodes import ODD, Episodes, Moment
from grbf_service.engine.gate import Gate
from grbf_service.engine.messages import Samples
from grbf_service.engine.names import Names
from grbf_service.engine.scored import Scored
from grbf_stream.arrays import Doubles, Ints
from grbf_stream.rows import batch
from grbf_stream.rows.batch import LEARN
from grbf_stream.rows.clock import NOW, STEP, Clock
from grbf_stream.stream import MOST_ROWS, Anomaly, Checked, Signal, Standing, StreamModel
from grbf_wire.basics import Label
from grbf_wire.events import Alert
from grbf_wire.replies import Prediction
from grbf_wire.settings import Settings

_ALL_LEARN = np.full(MOST_ROWS, LEARN)


class StreamState(Struct):
    """What stays with a key when its model is replaced. This is stored, so a new field needs a default."""

    samples: int = 0
    model_since: int = 0  # how many of them came before the present model
    latest: float | None = None  # the last sample's stamp, as it was given
    is_timed: bool = True
    is_backfill: bool = False
    muted_until: float = -math.inf  # on the key's clock
    gate: Gate = field(default_factory=Gate)
    episodes: Episodes = field(default_factory=Episodes)


class Stream:
    def __init__(self, key: str, settings: Settings, model: StreamModel, state: StreamState, clock: Clock) -> None:
        self.key = key
        self.settings = settings
        self.rules = Rules.of(settings)
        self.model = model
        self.state = state
        self.clock = clock
        self.edition = -1  # of the settings book, when the settings were last compared with it
        self.level = 0.0
        self.used = self.versioned = 0.0  # for a store: when the key was last needed, and last saved as a version

    @classmethod
    def new(cls, key: str, settings: Settings) -> Stream:
        return cls(key, settings, StreamModel(tuning.of(settings)), StreamState(), Clock())

    @property
    def is_muted(self) -> bool:
        return self.clock.now < self.state.muted_until

    @property
    def is_frozen(self) -> bool:
        return self.clock.now < self.state.gate.frozen_until

    def configure(self, settings: Settings) -> None:
        self.model.configure(tuning.of(settings))
        self.settings = settings
        self.rules = Rules.of(settings)

    def take(self, samples: Samples, events: list[Alert]) -> list[Scored]:
        """Score and learn the samples. If this raises one of the library's errors, nothing has changed."""
        model = self.model
        state = self.state
        labels = samples.labels
        names = model.columns.names if samples.features is None else samples.features
        values = np.frombuffer(bytearray(samples.rows), "<f8").reshape(-1, len(names))
        if samples.times is None:
            stamps = (state.latest or 0.0) + np.arange(1.0, len(values) + 1)
        else:
            stamps = np.frombuffer(bytearray(samples.times), "<f8")
        is_plain = samples.features is None and labels is None and len(values) <= MOST_ROWS
        starts = {0: []} if is_plain else model.stretches(names, values, labels)
        times = (
            self._cross_backfill(stamps, samples)
            if samples.backfill or state.is_backfill
            else self.clock.advance(stamps)
        )
        state.is_timed = samples.times is not None
        state.is_backfill = samples.backfill
        if times.item(NOW, 0) < state.muted_until <= times.item(NOW, -1):
            starts.setdefault(int(np.searchsorted(times[NOW], state.muted_until)), [])
        elif is_plain:
            return [self._run(values, stamps, times, None, samples.mode, events)]
        scored, names = [], list(names)
        for start, stop in itertools.pairwise(sorted({*starts, len(values)})):
            part, own_labels = slice(start, stop), labels[start:stop] if labels else None
            new_classes = model.classes.unknown(own_labels or ())
            if starts[start] or new_classes:
                model.admit(starts[start], new_classes)
            rows = model.columns.arrange(names, values[part])
            scored.append(self._run(rows, stamps[part], times[:, part], own_labels, samples.mode, events))
        return scored

    def predict(self, x: Mapping[str, float | bool | None]) -> Prediction:
        probabilities, log_likelihood, novelty = self.model.predict(x)
        label = max(probabilities, key=probabilities.__getitem__) if any(probabilities.values()) else None
        return Prediction(label, probabilities, log_likelihood, novelty)

    def now(self, events: list[Alert]) -> Moment:
        return self._moment(self.state.samples, self.state.latest or 0.0, self.clock.now, events)

    def _cross_backfill(self, stamps: Doubles, samples: Samples) -> Doubles:
        """Advance the clock. Old samples, and the gap from them to the first live one, use up no mute or freeze."""
        state = self.state
        clock = self.clock
        before = self.clock.now
        count = len(stamps) if samples.backfill else 1
        uncounted = clock.advance(stamps[:count])
        if not samples.backfill:
            clock.forget_pause()
        if state.samples and state.muted_until > before:
            state.muted_until += clock.now - before
        if state.samples and state.gate.frozen_until > before:
            state.gate.frozen_until += clock.now - before
        return np.hstack([uncounted, clock.advance(stamps[count:])])

    def _run(
        self,
        rows: Doubles,
        stamps: Doubles,
        times: Doubles,
        labels: list[Label | None] | None,
        mode: int,
        events: list[Alert],
    ) -> Scored:
        model = self.model
        state = self.state
        episodes = self.state.episodes
        first = state.samples + 1

        def hear(row: int, signal: Signal) -> None:
            now = self._moment(first + row, stamps.item(row), times.item(NOW, row), events)
            if isinstance(signal, Anomaly):
                episodes.see(now, signal, Names.of(model))
            elif isinstance(signal, Checked):
                episodes.see_checks(now, signal)
            elif isinstance(signal, Standing):
                episodes.see_standing(now, signal)
            else:
                episodes.close(now)

        if episodes.withdrawn or not model.is_settled:
            self._settle(self._moment(first, stamps.item(0), times.item(NOW, 0), events))
        if episodes.alerts:
            episodes.refresh(self._moment(first, stamps.item(0), times.item(NOW, 0), events))
        scores, answers = model.run(rows, times[STEP], stamps, labels, self._modes(rows, times, mode), hear)
        state.samples += len(rows)
        state.latest = stamps.item(-1)
        self.level = scores.item(-1, batch.LEVEL)
        return Scored(
            first, model.columns.names, rows, stamps, scores, answers, model.classes.labels, model.teachings, times
        )

    def _settle(self, now: Moment) -> None:
        """Let the commands since the last sample take effect."""
        model, episodes = self.model, self.state.episodes
        model.settle()
        if ODD in episodes.withdrawn:
            model.set_alarm(False)
        episodes.let_go()
        if episodes.alerts or episodes.standing:
            episodes.see_standing(now, model.standing()._replace(blamed=model.columns.names))
            for checked in model.checked():
                episodes.see_checks(now, checked)

    def _modes(self, rows: Doubles, times: Doubles, mode: int) -> Ints:
        gate, running = self.state.gate, self.rules.running
        if mode == LEARN and not running and gate.is_running and gate.frozen_until <= times.item(NOW, 0):
            return _ALL_LEARN
        column = self.model.columns.index.get(running.feature) if running else None
        switch = None if column is None else rows[:, column]
        return gate.modes(self.rules, switch, times[NOW], self.state.samples + 1, mode)

    def _moment(self, sample: int, stamp: float, time: float, events: list[Alert]) -> Moment:
        state = self.state
        return Moment(
            self.key, sample, stamp if state.is_timed else None, time < state.muted_until, state.is_backfill, events
        )
