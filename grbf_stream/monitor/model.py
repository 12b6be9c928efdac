"""A stream's monitor: its running state, what it has been taught, and the signals that its events come to."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from grbf_stream.arrays import Doubles
from grbf_stream.mixture import annealing
from grbf_stream.monitor import acceptance, alarm, blame, checks, daily, kernel
from grbf_stream.monitor.reporting import Reporter
from grbf_stream.monitor.settings import FeatureSettings
from grbf_stream.monitor.signals import Recovery, Signal
from grbf_stream.monitor.taught import Taught
from grbf_stream.monitor.teaching import Teaching


class Monitor:
    """Commands reach the running state only at the next sample, in `settle`, so one that is undone leaves no trace."""

    def __init__(self) -> None:
        self.state = kernel.MonitorState()
        self.state.baseline.profile.resize(slots=daily.SLOTS)
        self.taught = Taught(self.state)
        self.fresh: list[int] = []  # the acceptances since the last sample
        self.is_settled = False

    @property
    def is_watching(self) -> bool:
        return bool(self.state.baseline.is_warm)

    @property
    def progress(self) -> float:
        """The share of the warm-up that has passed."""
        return 1.0 if self.is_watching else annealing.progress(self.state.age, self.state.warm_up)

    @property
    def accepting(self) -> set[int]:
        """The columns that have been accepted since the last sample."""
        return {j for number in self.fresh for j in self.taught.teachings[number].accepted}

    def pending_offsets(self) -> Doubles:
        """What `settle` will add to each feature's offset."""
        lasting, size, fresh = self.state.blame.standing, self.state.features, list(self.accepting)
        pending = acceptance.offsets(self.taught.teachings.values(), size) - lasting.accepted[:size]
        pending[fresh] -= (lasting.offset - lasting.accepted)[fresh]
        return pending

    def configure(self, false_alerts: float, features: list[FeatureSettings], is_fault: list[bool]) -> None:
        """`features` has an entry for each column, and `is_fault` for each class."""
        state, size = self.state, len(features)
        self.taught.link()
        if false_alerts != state.false_alerts:
            state.false_alerts = false_alerts
            for baseline in state.baselines:
                baseline.due = min(baseline.due, baseline.learned)
        state.blame.relevance.least_change[:size] = [each.least_change for each in features]
        state.blame.relevance.harmless[:size] = [each.harmless for each in features]
        state.blame.relevance.is_context[:size] = [each.is_context for each in features]
        state.conditioning.is_ignored[:size] = [each.is_ignored for each in features]
        state.checks.is_exempt[:size] = [each.is_context or each.is_ignored for each in features]
        state.checks.bounds[:, :size] = [[each.most for each in features], [each.least for each in features]]
        changed = (state.is_fault != is_fault) & (state.labels_seen > 0)
        state.is_fault[:] = is_fault
        if changed.any():
            state.labels_due[changed] = 0
            state.has_new_labels = 1
            self.taught.review()

    def teach(self, number: int, teaching: Teaching) -> None:
        self.taught.add(number, teaching._replace(seconds=self.state.seconds))
        self.fresh += [number] * bool(teaching.accepted)
        self.is_settled = False

    def forget(self, number: int) -> None:
        self.taught.remove(number)
        self.fresh = [each for each in self.fresh if each != number]
        self.is_settled = False

    def settle(self) -> None:
        """Bring the running state into line with the teachings and settings. Doing so twice changes nothing more."""
        state = self.state
        self.taught.link()
        acceptance.apply(state, acceptance.latest(self.taught.teachings.values()), self.accepting)
        is_watched = (state.blame.status > 0) | (state.blame.standing.status > 0)
        for j in np.flatnonzero(is_watched & (state.checks.is_exempt > 0)).tolist():
            kernel.restart_from(state, j, state.blame.standing.accepted[j])
        if state.named > 0 and self.taught.successors.get(state.named) != state.named:
            state.named = 0
        self.fresh = []
        self.is_settled = True

    def run(self, *batch: Any) -> Iterator[tuple[int, int]]:
        """Take a batch as `kernel.run` does, pausing after each row that has events to yield its place and them."""
        for done, events in self.state.run(*batch):
            if events == kernel.NEEDS_LABELS:
                self.taught.fit_class()
            else:
                yield done - 1, events

    def signals(self, events: int, reporter: Reporter, guess: Any) -> Iterator[Signal]:
        """What the `events` of the row just taken mean. `guess` is the classifier's label for it."""
        for kind in range(len(checks.KINDS)):
            if events & kernel.CHECKED << kind:
                yield reporter.checked(kind)
        if events & blame.STOOD:
            yield reporter.standing()
        if events & alarm.CLOSED:
            yield Recovery()
        elif events & (alarm.OPENED | alarm.REVIEW):
            anomaly = reporter.anomaly(guess, is_worse=bool(events & (alarm.OPENED | alarm.WORSE)))
            yield from [anomaly] if anomaly else ()
        if events & kernel.WARMED_UP:
            yield Recovery()
            self.end_warm_up()

    def end_warm_up(self) -> None:
        self.set_alarm(False)
        self.state.baseline.end_warm_up()
        self.taught.refit()
        self.taught.link()

    def set_alarm(self, is_raised: bool) -> None:
        state = self.state
        self.settle()
        if not is_raised:
            if state.alarm.is_open or state.blame.blamed:
                kernel.release_all(state)
            state.alarm.age = state.alarm.told = state.alarm.news = 0
            state.labelled_fault = state.named = state.states.suspected = 0
            state.states.cusum[:] = 0.0
        state.alarm.is_open = is_raised
        state.alarm.hold = alarm.RESUMED_HOLD if is_raised else 0

    def clear_checks(self) -> None:
        state = self.state.checks
        state.runs[state.status != checks.ACCEPTED] = state.status[state.status != checks.ACCEPTED] = 0
        state.row_rest = 0
        state.recount()

    def unwatched(self) -> list[int]:
        """The columns that are ignored, or still in a warm-up of their own."""
        state = self.state
        is_young = (state.baseline.youth > 0) & self.is_watching
        return np.flatnonzero((is_young | (state.conditioning.is_ignored > 0))[: state.features]).tolist()
