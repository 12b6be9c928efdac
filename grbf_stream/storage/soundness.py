"""Checks on a restored model. Kernels do not check bounds, so whatever they use as an index is checked here.

Its tables' shapes need no check: the mapping made them. Each check raises `ValueError`.
"""

import numpy as np

from grbf_stream.classifier.kernel import Classifier
from grbf_stream.classifier.neighbours import MOST_EXEMPLARS
from grbf_stream.mixture.mixture import Mixture
from grbf_stream.mixture.scaler import PROBATION, Scaler
from grbf_stream.monitor import daily
from grbf_stream.monitor.model import Monitor
from grbf_stream.monitor.views import VALUE

MOST_NEURONS = 4000  # a search can number only so many


def check_classifier(state: Classifier) -> None:
    _check_scaler(state.scaler)
    _check_mixture(state.mixture, state.classes)
    need(_within(state.neighbours.label[: min(state.neighbours.born, MOST_EXEMPLARS)], state.classes), "exemplars")
    need(state.known_count <= state.mixture.count, "classes")


def check_monitor(monitor: Monitor) -> None:
    state, teachings = monitor.state, monitor.taught.teachings
    for baseline in state.baselines:
        _check_scaler(baseline.scaler)
        need(
            all(0 < each.count <= each.neurons for each in (baseline.regimes, baseline.whole, baseline.steps)),
            "neurons",
        )
        need(baseline.profile.slots in (0, daily.SLOTS), "times of day")
    need(max(state.states.present, state.states.suspected) < state.states.states, "states")
    need(_within(state.blame.excursions.measured_in, VALUE + 1), "views")
    need(state.labelled_fault <= state.classes and state.named >= -state.classes, "labels")
    need(set(monitor.fresh) <= teachings.keys(), "teachings")
    need(state.wear.levels <= 56 and state.wear.seen >> state.wear.levels == 0, "trends")


def need(holds: bool, what: str) -> None:
    if not holds:
        raise ValueError(f"its {what} are inconsistent")


def _check_scaler(state: Scaler) -> None:
    need(_within(state.changes, PROBATION + 1), "features")


def _check_mixture(state: Mixture, classes: int) -> None:
    rank, rows = state.axes.rank, state.moments.rows
    need(rank <= state.features and rows == (0 if rank else state.features), "fields")
    need(state.count <= MOST_NEURONS and _within(state.group[: state.count], classes), "neurons")


def _within(values: np.ndarray, end: int) -> bool:
    return bool(((values >= 0) & (values < end)).all())
