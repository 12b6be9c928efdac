"""A stream's monitor: its warm-up, the baseline fitted to that, and what it has been taught since."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from grbf_stream.arrays import Doubles, Ints
from grbf_stream.mixture import annealing
from grbf_stream.monitor import alarm, examples, fitting, kernel
from grbf_stream.monitor.baseline import FAST, SUSTAINED_SHARE, TO_HEALTHY
from grbf_stream.monitor.explanation import Explanation, explain, explain_provisionally
from grbf_stream.monitor.settings import Policy
from grbf_stream.monitor.signals import Anomaly, Deviation, Flatlines, Recovery, Signal
from grbf_stream.monitor.teaching import Teaching
from grbf_stream.rows.lengths import WEEK, Length

LEAST_REST, REST_FACTOR = 10, 5  # a sensor is stuck after this many repeats, and this many times its longest rest
LEAST_COARSE_REST = 60  # for one that has ever repeated a value, since it will rest for longer on a quiet night
RESTING = 0.2  # one that repeats more often than this gets four times as long


class Monitor:
    """The evidence is the warm-up's reservoir, the labelled rows and the teachings. The baseline is fitted to it."""

    def __init__(self) -> None:
        self.state = kernel.MonitorState()
        self.policy = Policy()
        self.teachings: dict[int, Teaching] = {}
        self.names: list[Any] = [None]  # of the baseline's states
        self.covariances: Doubles = np.zeros(0, np.float32)  # of single samples, by shape, for explanations

    def configure(self, policy: Policy, anneal: Length, warm_up: Length, is_fault: list[bool]) -> None:
        """`is_fault` has an entry for each class. This does not refit."""
        self.policy = policy
        self.state.anneal.set(anneal)
        self.state.warm_up.set(warm_up)
        self.state.is_fault[:] = is_fault

    def fitted_for(self) -> object:
        """The settings that a baseline depends on, to compare."""
        return self.policy.false_alerts, self.policy.features, self.state.is_fault.tolist()

    def fit_to(self, features: int, classes: int) -> None:
        """Make room for this many features and classes."""
        state = self.state
        before = self.state.features
        known = self.state.classes
        state.resize(skip="baseline", features=features, classes=classes)
        state.labelled[known:] = np.nan
        state.labels_due[known:] = 1
        state.labelled[:, :, before:] = state.reservoir.kept[:, :, before:] = np.nan
        if state.reservoir.seen <= state.reservoir.places:
            state.reservoir.most = examples.places_for(features)

    @property
    def rate(self) -> float:
        """The false alerts allowed for each sample."""
        age = self.state.age
        interval = age.seconds / (age.samples - 1) if age.samples > 1 else 1.0
        return min(max(self.policy.false_alerts * max(interval, 1e-3) / WEEK, 1e-15), 1e-3)

    @property
    def progress(self) -> float:
        """The share of the warm-up that has passed."""
        return 1.0 if self.state.is_watching else annealing.progress(self.state.age, self.state.warm_up)

    @property
    def neurons(self) -> int:
        return self.state.baseline.mixture.count

    def run(
        self, rows: Doubles, steps: Doubles, labels: Ints, modes: Ints, scores: Doubles
    ) -> Iterator[tuple[int, int]]:
        """Follow the rows, pausing after each that has events to yield its place and them, for `signals`."""
        state, done = self.state, 0
        while done < len(rows):
            done = kernel.run(state, rows, steps, labels, modes, scores, done)
            if not (events := state.events):
                return
            if events == kernel.NEEDS_ROOM:
                state.reservoir.resize(places=min(4 * state.reservoir.places + 32, state.reservoir.most))
            elif events == kernel.NEEDS_LABELS:
                self.refit()
            else:
                yield done - 1, events

    def signals(
        self, events: int, row: Doubles, names: Sequence[Any], blamed: Sequence[Any] | None, guess: Any
    ) -> Iterator[Signal]:
        """What the `events` of the `row` just taken mean. `guess` is the classifier's label for it."""
        is_review = events & (alarm.REVIEW | kernel.RENAMED) and self.state.is_watching and blamed is not None
        if events & kernel.STUCK:
            yield self.flatlines(names)
        if events & alarm.CLOSED:
            yield Recovery()
        elif events & alarm.OPENED or is_review:
            yield self._anomaly(row, names, [j for j, name in enumerate(names) if name in (blamed or ())], guess)
        if events & kernel.WARMED_UP:
            yield Recovery()
            self.end_warm_up()

    def flatlines(self, names: Sequence[Any]) -> Flatlines:
        flatline = self.state.flatline
        return Flatlines({names[j]: float(flatline.last[j]) for j in np.flatnonzero(flatline.is_stuck).tolist()})

    def clear_flatlines(self) -> None:
        flatline = self.state.flatline
        flatline.stuck = flatline.is_stuck[:] = flatline.rest[:] = 0

    def end_warm_up(self) -> None:
        self.set_alarm(False)
        self.state.is_watching = 1
        self.refit()

    def set_alarm(self, is_raised: bool) -> None:
        state, baseline = self.state, self.state.baseline
        if is_raised:
            state.alarm.is_open = 1
            state.alarm.calm = 0
        else:
            state.alarm.is_open = state.alarm.strikes = state.fault = 0
            baseline.averages[:] = baseline.levels[:] = baseline.moving = 0.0

    def teach(self, number: int, label: Any, is_fault: bool, rows: Doubles, group: str | None) -> None:
        self.teachings[number] = Teaching(label, is_fault, examples.sample(rows), group)
        self.refit()

    def forget(self, number: int) -> Teaching:
        teaching = self.teachings.pop(number)
        self.refit()
        return teaching

    def renumber(self, numbers: Mapping[int, int]) -> None:
        self.teachings = {numbers[number]: teaching for number, teaching in self.teachings.items()}
        taught = self.state.baseline.teaching
        taught[:] = [numbers.get(number, 0) for number in taught.tolist()]

    def refit(self) -> None:
        """Fit the baseline again, after a change to the teachings, the labelled samples or the policy."""
        state = self.state
        old = self.state.baseline
        policy = self.policy
        if not state.is_watching:
            return
        classes, taught = self._labelled_teachings(), list(self.teachings.values())
        baseline, used, covariances = fitting.fit(
            state.reservoir, classes, taught, policy.features, self.rate, policy.rule
        )
        if np.array_equal(baseline.residuals.unit, old.residuals.unit) and old.states:
            baseline.averages[0] = old.averages[0]
            baseline.moving = old.moving
            baseline.reviewed[:] = old.reviewed
            baseline.levels[:] = old.levels
        state.attach("baseline", baseline)
        labels = [teaching.label for teaching in classes + taught]
        numbers = [0] * len(classes) + list(self.teachings)
        self.names = [None, *(labels[place] for place in used)]
        baseline.teaching[1:] = [numbers[place] for place in used]
        self.covariances = covariances.astype(np.float32)
        state.labels_due[:] = 3 * state.labels_seen + 1
        state.has_new_labels = 0
        state.fault = 0
        self._limit_rests()

    def health(self, provisional: tuple[float, float, float]) -> tuple[float, float]:
        """The moving average of ln A, and its threshold. Until there is a baseline, they are the density's."""
        moving, typical, spike = provisional
        if self.state.is_watching:
            baseline = self.state.baseline
            typical = -baseline.typical.item(0)
            moving, spike = typical - baseline.moving, baseline.spike
        return moving, typical - SUSTAINED_SHARE * spike

    def unwatched(self) -> list[int]:
        """The columns that the baseline does not know."""
        if not self.state.is_watching:
            return []
        residuals = self.state.baseline.residuals
        watched = {*residuals.columns.tolist(), *residuals.context_columns.tolist()}
        return [j for j in range(self.state.features) if j not in watched]

    def missing(self) -> list[int]:
        """How many values each column has lacked."""
        return self.state.missing[: self.state.features].astype(int).tolist()

    def normal_values(self) -> Doubles:
        """Each feature's mean in the warm-up, or NaN."""
        seen = self.state.reservoir.scaler
        means = seen.origin + seen.mean / np.where(seen.per_unit, seen.per_unit, 1.0)
        return np.where(seen.seen, means, np.nan)[: seen.features]

    def labelled_rows(self, label: int) -> Doubles:
        """The latest rows of a class, oldest first."""
        seen = self.state.labels_seen[label]
        return np.roll(self.state.labelled[label, :seen], -seen, axis=0)

    def _anomaly(self, row: Doubles, names: Sequence[Any], blamed: list[int], guess: Any) -> Anomaly:
        found, strength = self._explain(row, blamed)
        found = [each for each in found if each.deviation]
        newest = [each for each in found if each.column not in blamed] or found
        return Anomaly(
            [Deviation(names[f.column], f.value, f.low, f.high, f.is_average, float(f.deviation)) for f in found],
            is_gradual=bool(found) and all(each.is_gradual for each in newest),
            strength=strength,
            fault=self._fault(),
            nearest=next((name for name in (self._nearest_state(), guess) if name is not None), "normal"),
            is_provisional=not self.state.is_watching,
        )

    def _explain(self, row: Doubles, named: list[int]) -> Explanation:
        """Why the row just taken, and those before it, are odd. `named` are the columns already blamed."""
        state, baseline = self.state, self.state.baseline
        if not state.is_watching:
            return explain_provisionally(state.reservoir, row)
        baseline.reviewed[:] = baseline.averages[baseline.state, FAST]
        is_faulty = baseline.is_fault[baseline.state]
        healthy = int(np.where(baseline.is_fault, np.inf, baseline.nll).argmin()) if is_faulty else baseline.state
        return explain(baseline, healthy, self.covariances[baseline.shape[healthy]].astype(float), row, named)

    def _fault(self) -> Any:
        """The name of the fault that the row just taken shows, or None."""
        state, baseline = self.state, self.state.baseline
        if state.fault:
            return self.policy.classes[state.fault - 1] if state.fault > 0 else self.names[-state.fault]
        if state.is_watching and baseline.likeliest > 0 and baseline.is_fault[baseline.likeliest]:
            is_clear = baseline.nll[baseline.is_fault == 0].min() - baseline.nll[baseline.likeliest] > TO_HEALTHY
            return self.names[baseline.likeliest] if is_clear else None
        return None

    def _nearest_state(self) -> Any:
        """The name of the state that best fits the row just taken; None for the warm-up's."""
        return self.names[int(self.state.baseline.nll.argmin())] if self.state.is_watching else None

    def _labelled_teachings(self) -> list[Teaching]:
        return [
            Teaching(self.policy.classes[k], bool(self.state.is_fault[k]), examples.sample(self.labelled_rows(k)))
            for k in np.flatnonzero(self.state.labels_seen).tolist()
        ]

    def _limit_rests(self) -> None:
        flatline = self.state.flatline
        resting = (flatline.repeats + 1) / (flatline.values + 2)
        by_chance = math.log(self.rate / 4 / max(flatline.features, 1)) / np.log(resting)
        limit = np.maximum(REST_FACTOR * flatline.longest, by_chance) * np.where(resting > RESTING, 4, 1)
        least = np.where(flatline.repeats > 0, LEAST_COARSE_REST, LEAST_REST)
        has_changed = flatline.repeats + 1 < flatline.values
        flatline.limit[:] = np.where(has_changed, np.floor(np.maximum(limit, least)), 0)
        flatline.limit[[j for j, setting in enumerate(self.policy.features) if setting.is_context]] = 0
