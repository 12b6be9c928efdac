"""A stream's watch: its warm-up, its frozen reference and the lessons taught since."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from grbf_stream.kernels import schedule
from grbf_stream.kernels import watch as kernel
from grbf_stream.kernels.arrays import Doubles, Ints
from grbf_stream.kernels.reference import FAST, TO_HEALTHY
from grbf_stream.kernels.sampler import Sampler
from grbf_stream.models import examples, reference
from grbf_stream.models.explanation import Explanation, explain, explain_provisionally
from grbf_stream.models.reference import Care, Lesson

WEEK = 7 * 86400
LEAST_REST, REST_FACTOR = 10, 5  # a sensor is stuck after this many repeats, and this many times its longest rest
LEAST_COARSE_REST = 60  # for one that has ever repeated a value, since it will rest for longer on a quiet night
RESTING = 0.2  # one that repeats more often than this gets four times as long


@dataclass
class Policy:
    """The settings that shape a reference."""

    false_alerts: float = 1.0  # a week
    rule: str = "auto"
    cares: list[Care] = field(default_factory=list)  # for each column
    classes: Sequence[Any] = ()


class WatchModel:
    def __init__(self, state: kernel.Watch, policy: Policy) -> None:
        self.state, self.policy = state, policy
        self.lessons: dict[int, Lesson] = {}
        self.names: list[Any] = [None]  # of the reference's states
        self.covariances: Doubles = np.zeros(0, np.float32)  # of single samples, by shape, for explanations

    def fit_to(self, features: int, classes: int) -> None:
        """Make room for this many features and classes."""
        state, before, known = self.state, self.state.features, self.state.classes
        state.resize(skip="reference", features=features, classes=classes)
        state.labelled[known:], state.labels_due[known:] = np.nan, 1
        state.labelled[:, :, before:] = state.sampler.kept[:, :, before:] = np.nan
        if state.sampler.seen <= state.sampler.places:
            state.sampler.most = examples.places_for(features)

    @property
    def rate(self) -> float:
        """The false alerts allowed for each sample."""
        clock = self.state.clock
        interval = clock.seconds / (clock.samples - 1) if clock.samples > 1 else 1.0
        return min(max(self.policy.false_alerts * max(interval, 1e-3) / WEEK, 1e-15), 1e-3)

    @property
    def progress(self) -> float:
        """The share of the warm-up that has passed."""
        return 1.0 if self.state.is_watching else schedule.progress(self.state.clock, self.state.warm_up)

    def run(
        self, rows: Doubles, times: Doubles, labels: Ints, modes: Ints, scores: Doubles
    ) -> Iterator[tuple[int, int]]:
        """Follow the rows, pausing after each that has news to yield its place and the news."""
        state, done = self.state, 0
        while done < len(rows):
            done = kernel.run(state, rows, times, labels, modes, scores, done)
            if state.news == kernel.NEEDS_ROOM:
                state.sampler.resize(places=min(4 * state.sampler.places + 32, state.sampler.most))
            elif state.news == kernel.NEEDS_LABELS:
                self.refit()
            elif state.news:
                yield done - 1, state.news

    def end_warm_up(self) -> None:
        self.calm()
        self.state.is_watching = 1
        self.refit()

    def calm(self) -> None:
        """Forget the open episode and the averages that led to it."""
        state, ref = self.state, self.state.reference
        state.alarm.is_open = state.alarm.strikes = state.fault = 0
        ref.averages[:] = ref.levels[:] = ref.moving = 0.0

    def refit(self) -> None:
        """Fit the reference again, after a change to the lessons, the labelled samples or the policy."""
        state, old = self.state, self.state.reference
        if not state.is_watching:
            return
        by_label = self._labelled_lessons()
        lessons = by_label + list(self.lessons.values())
        ref, used, covariances = reference.fit(state.sampler, lessons, self.policy.cares, self.rate, self.policy.rule)
        if np.array_equal(ref.standard.unit, old.standard.unit) and old.states:
            ref.averages[0], ref.moving, ref.reviewed[:] = old.averages[0], old.moving, old.reviewed
            ref.levels[:] = old.levels
        state.attach("reference", ref)
        self.names = [None, *(lessons[place].name for place in used)]
        numbers = [0] * len(by_label) + list(self.lessons)
        ref.lesson[1:] = [numbers[place] for place in used]
        self.covariances = covariances.astype(np.float32)
        state.labels_due[:], state.has_new_labels, state.fault = 3 * state.labels_seen + 1, 0, 0
        self._limit_rests()

    def explain(self, row: Doubles, named: list[int]) -> Explanation:
        """Why the row just taken, and those before it, are odd. `named` are the columns already blamed."""
        state, ref = self.state, self.state.reference
        if not state.is_watching:
            return explain_provisionally(state.sampler, row)
        ref.reviewed[:] = ref.averages[ref.state, FAST]
        is_faulty = ref.is_fault[ref.state]
        healthy = int(np.where(ref.is_fault, np.inf, ref.surprise).argmin()) if is_faulty else ref.state
        return explain(ref, healthy, self.covariances[ref.shape[healthy]].astype(float), row, named)

    def fault(self) -> Any:
        """The name of the fault that the row just taken shows, or None."""
        state, ref = self.state, self.state.reference
        if state.fault:
            return self.policy.classes[state.fault - 1] if state.fault > 0 else self.names[-state.fault]
        if state.is_watching and ref.likeliest > 0 and ref.is_fault[ref.likeliest]:
            is_clear = ref.surprise[ref.is_fault == 0].min() - ref.surprise[ref.likeliest] > TO_HEALTHY
            return self.names[ref.likeliest] if is_clear else None
        return None

    def nearest_state(self) -> Any:
        """The name of the state that best fits the row just taken; None for the warm-up's."""
        return self.names[int(self.state.reference.surprise.argmin())] if self.state.is_watching else None

    def normal_values(self) -> Doubles:
        """Each feature's mean in the warm-up, or NaN."""
        seen = self.state.sampler.frame
        means = seen.origin + seen.mean / np.where(seen.per_unit, seen.per_unit, 1.0)
        return np.where(seen.seen, means, np.nan)[: seen.features]

    def dump(self) -> dict[str, Any]:
        lessons = [[number, *lesson[:2], lesson.draw.dump()] for number, lesson in self.lessons.items()]
        covariances = self.covariances.astype("<f4").tobytes()
        return {"state": self.state.dump(), "names": self.names, "lessons": lessons, "covariances": covariances}

    @classmethod
    def load(cls, data: dict[str, Any], policy: Policy) -> "WatchModel":
        model = cls(kernel.Watch.load(data["state"]), policy)
        model.names, ref = list(data["names"]), model.state.reference
        model.covariances = np.frombuffer(data["covariances"], "<f4").reshape(ref.shapes, ref.features, ref.features)
        for number, name, is_fault, draw in data["lessons"]:
            model.lessons[number] = Lesson(name, is_fault, Sampler.load(draw))
        return model

    def _labelled_lessons(self) -> list[Lesson]:
        state, lessons = self.state, []
        for label in np.flatnonzero(state.labels_seen).tolist():
            seen, is_fault = state.labels_seen[label], bool(state.is_fault[label])
            rows = np.roll(state.labelled[label, :seen], -seen, axis=0)
            lessons.append(Lesson(self.policy.classes[label], is_fault, examples.sample(rows), not is_fault))
        return lessons

    def _limit_rests(self) -> None:
        still = self.state.stillness
        resting = (still.repeats + 1) / (still.values + 2)
        by_chance = math.log(self.rate / 4 / max(still.features, 1)) / np.log(resting)
        limit = np.maximum(REST_FACTOR * still.longest, by_chance) * np.where(resting > RESTING, 4, 1)
        least = np.where(still.repeats > 0, LEAST_COARSE_REST, LEAST_REST)
        has_changed = still.repeats + 1 < still.values
        still.limit[:] = np.where(has_changed, np.floor(np.maximum(limit, least)), 0)
        still.limit[[j for j, care in enumerate(self.policy.cares) if care.is_context]] = 0
