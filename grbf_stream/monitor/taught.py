"""A monitor's teachings, and the states that are fitted to those and to its labelled samples.

A state's *source* is its teaching's number, or for class k of the labelled samples, −1 − k. A teaching is fitted on
another thread. Whatever could change the monitor, or needs the state, calls `link` first, so no answer depends on when.
"""

from collections.abc import Mapping
from concurrent.futures import Future
from functools import partial

import numpy as np

from grbf_stream import threads
from grbf_stream._compiled.panels import PANEL
from grbf_stream.arrays import Doubles, Floats, spaced_runs
from grbf_stream.monitor import fitting, states, teaching
from grbf_stream.monitor.evidence import MOST_PLACES
from grbf_stream.monitor.fitting import TaughtState
from grbf_stream.monitor.kernel import LABELLED_ROWS, MonitorState
from grbf_stream.monitor.teaching import Teaching

MOST_CLASS_STATES = 64
KEPT_RUNS = 7  # into which a long teaching's kept samples fall
PAUSE = 8  # samples between the fits of two classes, for each panel of features after the first
NEVER = 2**53


class Taught:
    def __init__(self, monitor: MonitorState) -> None:
        self._monitor = monitor
        self.teachings: dict[int, Teaching] = {}  # oldest first, with those that have been replaced
        self.successors: dict[int, int] = {}
        self.states: dict[int, TaughtState] = {}  # by source
        self.sources = [0]  # of the kernel's states
        self.is_linked = True
        self._fits: dict[int, Future[TaughtState]] = {}

    @property
    def in_force(self) -> dict[int, Teaching]:
        return {number: each for number, each in self.teachings.items() if self.successors[number] == number}

    @property
    def is_fitting(self) -> bool:
        return not all(fit.done() for fit in self._fits.values())

    def add(self, number: int, given: Teaching) -> None:
        self.teachings[number] = given._replace(rows=_kept(given.rows))
        self._begin_fit(number, given)
        self.review()

    def remove(self, number: int) -> None:
        del self.teachings[number]
        self.states.pop(number, None)
        self.review()

    def renumber(self, numbers: Mapping[int, int]) -> None:
        self.link()
        self.teachings = {numbers[number]: each for number, each in self.teachings.items()}
        self.states = {numbers.get(source, source): each for source, each in self.states.items()}
        self.sources = [numbers.get(source, source) for source in self.sources]
        self._monitor.named = numbers.get(self._monitor.named, self._monitor.named)
        self.review()

    def review(self) -> None:
        """After a change to the teachings, or to which classes are faults."""
        self.successors = teaching.successors(self.teachings)
        self.is_linked = False

    def refit(self) -> None:
        """Fit every teaching again, to a baseline that has changed."""
        self.link()
        for number, each in self.teachings.items():
            self._begin_fit(number, each)
        self.review()

    def link(self) -> None:
        """Wait for the fits, and tell the kernel of the states."""
        if self.is_linked:
            return
        fitted = {number: fit.result() for number, fit in self._fits.items()}
        self.states |= {number: each for number, each in fitted.items() if number in self.teachings}
        self._fits = {}
        monitor, choice = self._monitor, self._monitor.states
        cusums = dict(zip(self.sources, choice.cusum.tolist(), strict=True))
        present, suspected = self.sources[choice.present], self.sources[choice.suspected]
        baselines = {source: each.baseline for source, each in sorted(self.states.items()) if each.baseline}
        self.sources = [0, *baselines]
        monitor.baselines = [monitor.baseline, *baselines.values()]
        choice.resize(states=len(self.sources))
        choice.addresses[:] = [each.address for each in monitor.baselines]
        choice.teaching[1:] = [max(source, 0) for source in baselines]
        choice.is_fault[1:] = [self.is_fault(source) for source in baselines]
        choice.handicap[1:] = [
            self.states[source].handicap if self._holds(source) else states.REPLACED for source in baselines
        ]
        choice.cusum[:] = [cusums.get(source, 0.0) for source in self.sources]
        choice.present = self.sources.index(present) if present in baselines and not self.is_fault(present) else 0
        choice.suspected = self.sources.index(suspected) if suspected in baselines else 0
        choice.likeliest = 0
        self.is_linked = True

    def fit_class(self) -> None:
        """Fit the first class that is due. A wide key then pauses, so that no batch holds many fits."""
        monitor = self._monitor
        due = np.flatnonzero((monitor.labels_seen >= monitor.labels_due) & (monitor.labels_seen > 0)).tolist()
        monitor.has_new_labels = len(due) > 1
        for k in due[:1]:
            source, is_fault = -1 - k, bool(monitor.is_fault[k])
            has_room = sum(each < 0 for each in self.states) < MOST_CLASS_STATES
            if source in self.states or (has_room and (is_fault or monitor.is_late[k])):
                self.states[source] = fitting.fit_state(monitor.labelled_rows(k), monitor, is_fault, is_optional=True)
                monitor.fit_pause = PAUSE * ((monitor.features - 1) // PANEL)
                self.is_linked = False
            seen = int(monitor.labels_seen[k])
            later = 4 * seen if is_fault else NEVER
            monitor.labels_due[k] = min(4 * seen, LABELLED_ROWS) if seen < LABELLED_ROWS else later
        self.link()

    def is_fault(self, source: int) -> bool:
        return self.teachings[source].is_fault if source > 0 else bool(self._monitor.is_fault[-1 - source])

    def signatures(self) -> dict[int, Floats]:
        """Those of the faults that are in force, by source."""
        found = [(source, each) for source, each in sorted(self.states.items()) if len(each.signatures)]
        return {source: each.signatures for source, each in found if self.is_fault(source) and self._holds(source)}

    def _holds(self, source: int) -> bool:
        return self.successors.get(source, source) == source

    def _begin_fit(self, number: int, given: Teaching) -> None:
        """Samples from elsewhere wait for the warm-up, which says where this machine's normal lies."""
        monitor = self._monitor
        if len(given.rows) and (given.normal is None or monitor.baseline.is_warm):
            self._fits[number] = threads.queue(partial(_fit, given, monitor))


def moved(given: Teaching, monitor: MonitorState) -> Doubles:
    """A teaching's rows as this monitor would see them now: with all its columns, and about its own normal."""
    count, width = given.rows.shape
    rows = np.full((count, monitor.features), np.nan)
    rows[:, :width] = given.rows
    if given.normal is not None:
        rows[:, :width] += np.nan_to_num(monitor.normal_values()[:width] - given.normal)
    return rows


def _fit(given: Teaching, monitor: MonitorState) -> TaughtState:
    return fitting.fit_state(moved(given, monitor), monitor, given.is_fault)


def _kept(rows: Doubles) -> Doubles:
    return rows if len(rows) <= MOST_PLACES else spaced_runs(rows, KEPT_RUNS, MOST_PLACES // KEPT_RUNS)
