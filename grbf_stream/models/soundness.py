"""Checks on loaded state. Kernels do not check bounds, so whatever they use as an index is checked here."""

import numpy as np

from grbf_stream.errors import StateError
from grbf_stream.kernels import classifier, density, frame, growth
from grbf_stream.kernels.exemplars import MOST_EXEMPLARS
from grbf_stream.kernels.frame import Frame
from grbf_stream.kernels.mixture import Mixture
from grbf_stream.kernels.sampler import Sampler
from grbf_stream.kernels.sketch import BLOCK
from grbf_stream.kernels.state import State
from grbf_stream.kernels.watch import Watch
from grbf_stream.models.examples import MOST_PLACES


def check_classifier(state: classifier.Classifier, features: int, classes: int) -> None:
    _agree(state, features=features, classes=classes, layers=len(classifier.FIRST_WEIGHTS))
    _check_frame(state.frame)
    _check_mixture(state.slow, classes)
    fine = state.fine
    _agree(fine, places=fine.sketch.blocks * BLOCK, pairs=(features + 1) // 2)
    kept = min(fine.born, MOST_EXEMPLARS)
    _need(0 <= kept <= fine.places <= MOST_EXEMPLARS and _within(fine.label[:kept], classes), "exemplars")
    _need(0 <= state.known_count <= min(classes, state.slow.count), "classes")


def check_density(state: density.Density, features: int) -> None:
    _agree(state, features=features)
    _check_frame(state.frame)
    levels = state.mixture
    _check_mixture(levels, len(density.CAPS))
    sizes = np.bincount(levels.group[: levels.count].astype(int), minlength=len(density.CAPS))
    _need(bool((sizes <= density.CAPS).all() and sizes.all() == sizes.any()), "levels")
    masses = levels.mass[: levels.count]  # too large a one would split before there is room
    _need(bool(((masses > 0) & (masses <= levels.learned + 1)).all()), "masses")
    _need(state.tail.seen >= 0 and state.landmarks.offered >= 0, "counts")


def check_watch(state: Watch, features: int, classes: int) -> None:
    ref = state.reference
    _agree(state, skip="reference", features=features, classes=classes)
    check_sampler(state.sampler, features)
    _need(_within(state.labels_seen, 2**53) and -max(ref.states, 1) < state.fault <= classes, "labels")
    _need(0 <= state.alarm.strikes < 32, "alarm")
    if state.is_watching:
        _agree(ref, features=ref.features)
        _check_mixture(ref.mixture, ref.states, is_frozen=True)
        has_neurons = np.isin(np.arange(ref.states), ref.mixture.group[: ref.mixture.count]).all()
        _need(0 <= ref.state < ref.states and bool(has_neurons) and state.sampler.seen > 0, "states")
        _need(_within(ref.shape, ref.shapes), "shapes")
        _need(_within(ref.standard.columns, features) and _within(ref.standard.context_columns, features), "columns")


def check_sampler(state: Sampler, most_features: int) -> None:
    _agree(state, features=min(state.features, most_features))
    _check_frame(state.frame)
    _need(state.seen >= 0 and state.most <= MOST_PLACES, "draw")


def _check_frame(state: Frame) -> None:
    _need(_within(state.changes, frame.PROBATION + 1), "features")


def _check_mixture(state: Mixture, groups: int, is_frozen: bool = False) -> None:
    _agree(state, neurons=state.neurons, scatter_rows=0 if is_frozen else state.moments.rows)
    rank, rows = state.axes.rank, state.moments.rows
    _need(rank <= state.features and rows == (0 if rank else state.features), "fields")
    _need(0 <= state.count <= state.neurons and _within(state.group[: state.count], groups), "neurons")
    _need(state.neurons < 4096 - 16 * growth.ROOM, "neurons")


def _agree(state: State, skip: str = "", **sizes: int) -> None:
    for name, size in state.sizes(skip):
        _need(sizes.get(name, size) == size, name)


def _within(values: np.ndarray, end: int) -> bool:
    return bool(((values >= 0) & (values < end) & (values == np.floor(values))).all())


def _need(holds: bool, what: str) -> None:
    if not holds:
        raise StateError(f"the stored model's {what} are inconsistent")
