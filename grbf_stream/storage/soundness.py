"""Checks on a restored model. Kernels do not check bounds, so whatever they use as an index is checked here.

Its tables' shapes need no check: the mapping made them.
"""

import numpy as np

from grbf_stream.classifier.kernel import Classifier
from grbf_stream.classifier.neighbours import MOST_EXEMPLARS
from grbf_stream.density.kernel import CAPS, Density
from grbf_stream.mixture.mixture import Mixture
from grbf_stream.mixture.scaler import PROBATION, Scaler
from grbf_stream.monitor.baseline import Baseline
from grbf_stream.monitor.examples import MOST_PLACES
from grbf_stream.monitor.fitting import MOST_NEURONS
from grbf_stream.monitor.model import Monitor
from grbf_stream.monitor.reservoir import Reservoir
from grbf_stream.stream import StreamModel


def check(model: StreamModel) -> None:
    """Raise `ValueError` if the model is not safe to run."""
    _need(len(model.columns.index) == len(model.columns), "features")
    _need(bool(model._classifier) == bool(model.classes), "classes")
    if model._classifier:
        _check_classifier(model._classifier.state)
    _check_density(model._density.state)
    _check_monitor(model._monitor)


def _check_classifier(state: Classifier) -> None:
    _check_scaler(state.scaler)
    _check_mixture(state.mixture, state.classes)
    _need(_within(state.neighbours.label[: min(state.neighbours.born, MOST_EXEMPLARS)], state.classes), "exemplars")
    _need(state.known_count <= state.mixture.count, "classes")


def _check_density(state: Density) -> None:
    _check_scaler(state.scaler)
    levels = state.mixture
    _check_mixture(levels, len(CAPS))
    sizes = np.bincount(levels.group[: levels.count].astype(int), minlength=len(CAPS))
    _need(bool((sizes <= CAPS).all() and sizes.all() == sizes.any()), "levels")
    masses = levels.mass[: levels.count]  # too large a one would split before there is room
    _need(bool(((masses > 0) & (masses <= levels.learned + 1)).all()), "masses")


def _check_monitor(monitor: Monitor) -> None:
    state = monitor.state
    for reservoir in (state.reservoir, *(teaching.reservoir for teaching in monitor.teachings.values())):
        _check_reservoir(reservoir)
    _need(_within(state.labels_seen, 2**53) and state.fault <= state.classes, "labels")
    _need(state.reservoir.seen > 0 or not state.is_watching, "samples")
    if state.baseline.states or state.baseline.mixture.count:
        _check_baseline(state.baseline, state.features)
        _need(-state.baseline.states < state.fault, "labels")


def _check_baseline(state: Baseline, features: int) -> None:
    _check_mixture(state.mixture, state.states, is_frozen=True)
    has_neurons = np.isin(np.arange(state.states), state.mixture.group[: state.mixture.count]).all()
    _need(state.state < state.states and bool(has_neurons), "states")
    _need(_within(state.shape, state.shapes), "shapes")
    _need(_within(state.residuals.columns, features) and _within(state.residuals.context_columns, features), "columns")


def _check_reservoir(state: Reservoir) -> None:
    _check_scaler(state.scaler)
    _need(state.most <= MOST_PLACES and state.places <= state.seen, "samples")


def _check_scaler(state: Scaler) -> None:
    _need(_within(state.changes, PROBATION + 1), "features")


def _check_mixture(state: Mixture, groups: int, is_frozen: bool = False) -> None:
    rank, rows = state.axes.rank, state.moments.rows
    _need(rank <= state.features and rows == (0 if rank else state.features), "fields")
    _need(state.moments.scatter_rows == (0 if is_frozen else rows), "fields")
    _need(state.count <= MOST_NEURONS + 32 and _within(state.group[: state.count], groups), "neurons")


def _within(values: np.ndarray, end: int) -> bool:
    return bool(((values >= 0) & (values < end)).all())


def _need(holds: bool, what: str) -> None:
    if not holds:
        raise ValueError(f"its {what} are inconsistent")
