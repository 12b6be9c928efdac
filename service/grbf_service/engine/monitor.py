"""One key: its models, and its samples on their way through them."""

import itertools
import math
from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np
from msgspec import Struct, field

from grbf_service.engine.episodes import Episodes, Moment, Sighting
from grbf_service.engine.gate import Gate
from grbf_service.engine.messages import Samples
from grbf_service.engine.models import Models
from grbf_service.engine.scored import Scored
from grbf_stream.kernels import alarm, batch, watch
from grbf_stream.kernels.arrays import Doubles, Ints
from grbf_stream.kernels.batch import ASK, LEARN, UNLABELLED
from grbf_stream.models.threads import side_by_side
from grbf_wire.basics import Label
from grbf_wire.events import Alert, Finding
from grbf_wire.replies import Prediction

STRETCH = 4096  # rows to a compiled call

_ALL_LEARN, _ALL_UNLABELLED = np.full(STRETCH, LEARN), np.full(STRETCH, UNLABELLED)
_ONE_TO_ASK, _NO_TIME = np.array([ASK]), np.array([math.nan])


class Life(Struct):
    """What stays with a key when its models are replaced."""

    samples: int = 0
    latest: float | None = None  # the last sample's time
    is_timed: bool = True
    is_backfill: bool = False
    gate: Gate = field(default_factory=Gate)
    episodes: Episodes = field(default_factory=Episodes)


class Monitor:
    def __init__(self, key: str, models: Models, life: Life) -> None:
        self.key, self.models, self.life = key, models, life
        self.edition = -1  # of the settings book, when the settings were last compared with it
        self.level = 0.0
        self.used = self.versioned = 0.0  # for a store: when the key was last needed, and last saved as a version

    def take(self, samples: Samples, events: list[Alert]) -> list[Scored]:
        """Score and learn the samples. If this raises one of the library's errors, nothing has changed."""
        models, life = self.models, self.life
        names = models.columns.names if samples.features is None else samples.features
        values = np.frombuffer(bytearray(samples.rows), "<f8").reshape(-1, len(names))
        if samples.times is None:
            times = (life.latest or 0.0) + np.arange(1.0, len(values) + 1)
        else:
            times = np.frombuffer(bytearray(samples.times), "<f8")
        labels = samples.labels
        is_plain = samples.features is None and labels is None and len(values) <= STRETCH
        if is_plain and life.episodes.muted_until > -math.inf:
            is_plain = life.episodes.muted_until <= min(times.tolist())
        stretches = [] if is_plain else self._stretches(names, values, times, labels)
        life.is_timed, life.is_backfill = samples.times is not None, samples.backfill
        if is_plain:
            return [self._run(values, times, None, samples.mode, events)]
        scored, names = [], list(names)
        for part, new_features in stretches:
            new_classes = models.classes.unknown(labels[part]) if labels else []
            if new_features or new_classes:
                models.admit(new_features, new_classes)
            rows = models.columns.arrange(names, values[part])
            scored.append(self._run(rows, times[part], labels[part] if labels else None, samples.mode, events))
        return scored

    def predict(self, x: Mapping[str, float | bool | None]) -> Prediction:
        models = self.models
        packed = models.columns.pack_exact(x) or models.columns.pack(without_nones(x))
        rows, scores = np.ndarray((1, len(models.columns)), float, bytearray(packed)), np.zeros((1, batch.SCORES))
        answers = self._classify(rows, _NO_TIME, _ALL_UNLABELLED, _ONE_TO_ASK)
        models.density.run(rows, _NO_TIME, _ONE_TO_ASK, scores)
        watch.run(models.watch.state, rows, _NO_TIME, _ALL_UNLABELLED, _ONE_TO_ASK, scores, 0)
        score, lessons = scores.tolist()[0], models.watch.lessons
        probabilities = {} if answers is None else dict(zip(models.classes.labels, answers.tolist()[0], strict=True))
        if (lesson := lessons.get(int(score[batch.LESSON]))) and lesson.name is not None:
            probabilities = {label: p * (1 - score[batch.CONFIDENCE]) for label, p in probabilities.items()}
            probabilities[lesson.name] = probabilities.get(lesson.name, 0.0) + score[batch.CONFIDENCE]
        label = max(probabilities, key=probabilities.__getitem__) if any(probabilities.values()) else None
        return Prediction(label, probabilities, score[batch.LOG_LIKELIHOOD], score[batch.NOVELTY])

    def now(self, events: list[Alert]) -> Moment:
        life = self.life
        return self._moment(life.samples, life.latest or 0.0, events)

    def end_warm_up(self, now: Moment) -> None:
        self.life.episodes.close(now)
        self.models.watch.end_warm_up()

    def _stretches(
        self, names: list[str], values: Doubles, times: Doubles, labels: list[Label | None] | None
    ) -> list[tuple[slice, list[str]]]:
        """Cut where features appear, where the classifier is born, where muting ends, and every STRETCH rows."""
        starts: dict[int, list[str]] = {start: [] for start in range(0, len(values), STRETCH)}
        if labels and self.models.classes.unknown(labels) and not self.models.classifier:
            starts[next(i for i, label in enumerate(labels) if label is not None)] = []
        if self.life.episodes.muted_until > -math.inf:
            is_muted = times < self.life.episodes.muted_until
            starts |= {start + 1: [] for start in np.flatnonzero(is_muted[1:] != is_muted[:-1]).tolist()}
        if names != self.models.columns.names:
            starts |= {part.start: new for part, new in self.models.columns.stretches(names, values)}
        cuts = [*sorted(starts), len(values)]
        return [(slice(start, stop), starts[start]) for start, stop in itertools.pairwise(cuts) if stop > start]

    def _run(
        self, rows: Doubles, times: Doubles, labels: list[Label | None] | None, mode: int, events: list[Alert]
    ) -> Scored:
        models, life, first = self.models, self.life, self.life.samples + 1
        numbers = _ALL_UNLABELLED if labels is None else models.classes.numbers(labels)
        modes, clock = self._gate(rows, times, mode)
        scores = np.empty((len(rows), batch.SCORES))
        if life.episodes.odd or life.episodes.stuck:
            life.episodes.revise(self._moment(first, times.item(0), events))
        answers, tidings = None, self._follow(rows, clock, numbers, modes, scores)
        if models.classifier:
            # The other models run beside the classifier until they have news, which may need its answer.
            classify = partial(self._classify, rows, clock, numbers, modes)
            answers, earliest = side_by_side(len(rows), classify, partial(next, tidings, None))
            tidings = itertools.chain([earliest], tidings) if earliest else tidings
        if answers is not None and labels is not None:
            models.record((answers.argmax(axis=1) == numbers)[(numbers != UNLABELLED) & (answers[:, 0] > 0)])
        for i, news in tidings:
            guess = None if answers is None or not answers[i].any() else models.classes.labels[answers[i].argmax()]
            self._hear(news, self._moment(first + i, times.item(i), events), rows[i], guess)
        life.samples, life.latest, self.level = first + len(rows) - 1, times.item(-1), scores.item(-1, batch.LEVEL)
        return Scored(
            first, models.columns.names, rows, times, scores, answers, models.classes.labels, models.watch.lessons
        )

    def _follow(
        self, rows: Doubles, times: Doubles, labels: Ints, modes: Ints, scores: Doubles
    ) -> Iterator[tuple[int, int]]:
        self.models.density.run(rows, times, modes, scores)
        yield from self.models.watch.run(rows, times, labels, modes, scores)

    def _gate(self, rows: Doubles, times: Doubles, mode: int) -> tuple[Ints, Doubles]:
        gate, rules = self.life.gate, self.models.rules
        if mode == LEARN and not rules.running and gate.frozen_until == -math.inf and gate.is_running:
            return _ALL_LEARN, times - gate.paused if gate.paused else times
        column = self.models.columns.index.get(rules.running.feature) if rules.running else None
        modes = gate.modes(rules, None if column is None else rows[:, column], times, self.life.samples + 1, mode)
        return modes, gate.learning_times(times, self.life.latest, modes)

    def _classify(self, rows: Doubles, times: Doubles, labels: Ints, modes: Ints) -> Doubles | None:
        if not self.models.classifier:
            return None
        answers = np.empty((len(rows), len(self.models.classes)))
        self.models.classifier.run(rows, times, labels, modes, answers)
        return answers

    def _moment(self, sample: int, time: float, events: list[Alert]) -> Moment:
        life = self.life
        is_muted = time < life.episodes.muted_until
        return Moment(self.key, sample, time if life.is_timed else None, is_muted, life.is_backfill, events)

    def _hear(self, news: int, now: Moment, row: Doubles, guess: Label | None) -> None:
        model, episodes, names = self.models.watch, self.life.episodes, self.models.columns.names
        is_watching = bool(model.state.is_watching)
        if news & watch.STUCK:
            still = model.state.stillness
            episodes.see_stuck(now, [Finding(names[j], float(still.last[j])) for j in np.flatnonzero(still.is_stuck)])
        if news & alarm.CLOSED:
            episodes.close(now)
        elif news & alarm.OPENED or (news & (alarm.REVIEW | watch.RENAMED) and is_watching and episodes.odd):
            named = [self.models.columns.index[f.feature] for f in episodes.odd.findings] if episodes.odd else []
            found, strength = model.explain(row, named)
            found = [f for f in found if f.deviation]
            is_gradual = all(f.is_gradual for f in [f for f in found if f.column not in named] or found) and bool(found)
            findings = [Finding(names[f.column], f.value, f.low, f.high, f.is_average) for f in found]
            signature = {names[f.column]: float(f.deviation) for f in found}
            nearest = next((name for name in (model.nearest_state(), guess) if name is not None), "normal")
            seen = Sighting(findings, signature, is_gradual, strength, model.fault(), nearest, not is_watching)
            episodes.see(now, seen, model.lessons)
        if news & watch.WARMED_UP:
            self.end_warm_up(now)


def without_nones(x: Mapping[str, float | bool | None]) -> dict[str, float]:
    return {name: math.nan if value is None else value for name, value in x.items()}
