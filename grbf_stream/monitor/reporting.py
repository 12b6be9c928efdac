"""From the kernel's events and state to the signals that say what they mean."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from grbf_stream.monitor import blame, checks, excursions, explanation, naming
from grbf_stream.monitor.kernel import MonitorState
from grbf_stream.monitor.signals import Anomaly, Checked, Deviation, Recognition, Standing
from grbf_stream.monitor.taught import Taught

ROUNDING = 1e-5  # of a range, within which its end is 0
LASTING = 1.5  # by which an average must pass its limit, beside one sample, to be as grave


class Reporter(NamedTuple):
    state: MonitorState
    taught: Taught
    features: Sequence[Any]
    classes: Sequence[Any]

    def checked(self, kind: int) -> Checked:
        state = self.state.checks
        bounds = state.bounds if kind == checks.LIMIT else np.full_like(state.bounds, np.nan)
        values = state.passed if kind == checks.LIMIT else state.last

        def having(status: int) -> list[Deviation]:
            columns = np.flatnonzero(state.status[kind] == status).tolist()
            return [Deviation(self.features[j], values.item(j), bounds.item(1, j), bounds.item(0, j)) for j in columns]

        return Checked(checks.KINDS[kind], having(checks.RAISED), having(checks.STANDING))

    def standing(self) -> Standing:
        return Standing(
            [self.features[j] for j in np.flatnonzero(self.state.blame.standing.status).tolist()], self.blamed()
        )

    def blamed(self) -> list[Any]:
        return [self.features[j] for j in self._blamed_columns()]

    def anomaly(self, guess: Any, is_worse: bool) -> Anomaly | None:
        """For the sample just taken, whose label the classifier would `guess`. None if the fault seems to be ending."""
        state, blamed = self.state, self.state.blame
        columns = self._blamed_columns()
        if columns and not is_worse and blamed.recovery.calm[columns].all():
            return None
        newest = [j for j in columns if blamed.excursions.unreported[j] == 0] or columns
        found = explanation.explain(state, state.present_baseline(), columns)
        strength = max([1.0, *map(self._strength, columns)])
        recognition, nearest = self._recognise()
        return Anomaly(
            list(map(self._named, found)),
            is_gradual=bool(columns) and all(blamed.excursions.is_gradual[j] for j in newest),
            strength=float(strength),
            recognition=recognition,
            nearest=next((name for name in (nearest, guess) if name is not None), "normal"),
            is_provisional=not state.baseline.is_warm,
            is_worse=is_worse,
        )

    def _blamed_columns(self) -> list[int]:
        return np.flatnonzero(self.state.blame.status == blame.BLAMED).tolist()

    def _named(self, found: Deviation) -> Deviation:
        numbers = {name: float(getattr(found, name)) for name in ("value", "low", "high", "size", "guilt")}
        numbers |= {end: 0.0 for end in ("low", "high") if abs(numbers[end]) < ROUNDING * (found.high - found.low)}
        return Deviation(
            self.features[found.feature], is_average=bool(found.is_average), measure=found.measure, **numbers
        )

    def _strength(self, j: int) -> float:
        normal, excursion = self.state.present_baseline(), self.state.blame.excursions
        limit = excursions.limit(excursion, normal, 1, j)
        lasting = abs(excursion.shifts.item(1, j)) / limit / LASTING if limit > 0 else 0.0
        return max(float(normal.charts.level[explanation.SINGLE_CHARTS, j].max()), lasting)

    def _label(self, source: int) -> Any:
        return self.taught.teachings[source].label if source > 0 else self.classes[-1 - source]

    def _recognise(self) -> tuple[Recognition | None, Any]:
        """The known fault that the alarm's latest samples show, if any; and the label of the nearest known state."""
        state, sources = self.state, self.taught.sources
        if state.labelled_fault:
            label = self.classes[state.labelled_fault - 1]
            return Recognition(label, 1.0, None), label
        faults = {source: (self._label(source), each) for source, each in self.taught.signatures().items()}
        match, likeliest = naming.Match(0, 0.0, 0.0), sources[state.states.likeliest]
        if faults:
            named = naming.Match(state.named, state.likeness, state.confidence)
            suspected = 0 if state.blame.blamed else sources[state.states.suspected]
            match = naming.closest(naming.signature(state.baseline, state.alarm.rows()), faults, named, suspected)
        nearest = match.source if match.likeness > naming.NEAR else 0 if likeliest in faults else likeliest
        state.named, state.likeness, state.confidence = match if match.confidence else (0, 0.0, 0.0)
        if not state.named:
            return None, self._label(nearest) if nearest else None
        label = self._label(state.named)
        return Recognition(label, state.confidence, state.named if state.named > 0 else None), label
