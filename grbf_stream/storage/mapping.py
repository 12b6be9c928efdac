"""The one place that ties the stored schema to the running state.

A field of the schema is copied to and from the state's field of the same name, unless it is given here by keyword.
A field of the state that the schema lacks is not stored, and starts at zero.
"""

import functools
import typing
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from grbf_stream._compiled.lane_type import LANES
from grbf_stream._compiled.manhattan import BLOCK
from grbf_stream._compiled.state import State
from grbf_stream.classifier import sketch
from grbf_stream.classifier.kernel import FIRST_WEIGHTS, Classifier
from grbf_stream.classifier.model import ClassifierModel
from grbf_stream.classifier.neighbours import MOST_EXEMPLARS, Neighbours
from grbf_stream.density.kernel import Density
from grbf_stream.density.landmarks import DEPTH
from grbf_stream.errors import StateError
from grbf_stream.mixture.mixture import Mixture
from grbf_stream.monitor import fitting
from grbf_stream.monitor.kernel import LABELLED_ROWS
from grbf_stream.monitor.model import Monitor
from grbf_stream.monitor.reservoir import Reservoir
from grbf_stream.monitor.teaching import Teaching
from grbf_stream.rows.clock import Clock
from grbf_stream.storage import schema, soundness
from grbf_stream.storage.arrays import F32, F64, I64, Array
from grbf_stream.stream import ModelSettings, StreamModel

Stored = TypeVar("Stored", bound=schema.Record)

_WHOLE: Mapping[str, int] = {}


def store(model: StreamModel) -> schema.Model:
    """The `model` as a record that msgspec can encode."""
    return schema.Model(
        rule=typing.cast(Any, model.rule),
        features=model.columns.names,
        classes=model.classes.labels,
        outcomes=model._outcomes,
        classifier=_store_classifier(model._classifier.state) if model._classifier else None,
        density=_store_density(model._density.state),
        monitor=_store_monitor(model._monitor),
    )


def restore(record: schema.Model, settings: ModelSettings) -> StreamModel:
    """The model that `record` describes, given the `settings` that it was stored under. Raises `StateError`."""
    model = StreamModel(settings)
    try:
        model.rule = model._density.rule = record.rule
        model._outcomes = record.outcomes
        model.columns.add(record.features)
        model.classes.add(record.classes)
        features, classes = len(record.features), len(record.classes)
        if record.classifier:
            model._classifier = ClassifierModel(_restore_classifier(record.classifier, features, classes), record.rule)
        _restore_density(model._density.state, record.density, features)
        _restore_monitor(model._monitor, record.monitor, features, classes)
        model._apply(settings)
        soundness.check(model)
        if record.monitor.is_watching and not record.monitor.baseline:
            _refit(model._monitor, record.monitor.tracking)
    except (ValueError, LookupError, OverflowError, MemoryError) as error:
        raise StateError(str(error)) from error
    return model


def store_clock(clock: Clock) -> schema.Clock:
    """The `clock` as a record that msgspec can encode."""
    return _record(schema.Clock, clock)


def restore_clock(record: schema.Clock) -> Clock:
    """The clock that `record` describes."""
    _fill(clock := Clock(), record)
    return clock


def _store_mixture(state: Mixture) -> schema.Mixture:
    used = {"neurons": state.count}
    return _record(
        schema.Mixture,
        state,
        used,
        moments=None if state.axes.rank else _record(schema.Moments, state.moments, used),
        axes=_record(schema.LocalAxes, state.axes, used) if state.axes.rank else None,
        whitened_centres=_from_lanes(state.beacons, state.count),
    )


def _restore_mixture(state: Mixture, record: schema.Mixture, features: int) -> None:
    state.count = len(record.centres)
    if record.axes and not record.moments:
        state.resize(features=features, neurons=state.count, rank=record.axes.variances.shape[1])
        _fill(state.axes, record.axes)
    elif record.moments and not record.axes:
        state.resize(
            features=features, neurons=state.count, rows=features, scatter_rows=record.moments.scatter.shape[1]
        )
        _fill(state.moments, record.moments)
    else:
        raise ValueError("a mixture needs fields of one form")
    _fill(state, record, "moments", "axes", "whitened_centres")
    _to_lanes(state.beacons, record.whitened_centres, state.count)


def _store_classifier(state: Classifier) -> schema.Classifier:
    neighbours = state.neighbours
    classes = state.classes
    voters = state.layers
    return _record(
        schema.Classifier,
        state,
        mixture=_store_mixture(state.mixture),
        centroid=_record(
            schema.Centroid, state.centroid, whitened_centres=_from_lanes(state.centroid.beacons, classes)
        ),
        neighbours=_record(
            schema.Neighbours,
            neighbours,
            {"places": min(neighbours.born, MOST_EXEMPLARS)},
            grid_origin=F32.of(neighbours.sketch.unpadded("origin", _WHOLE)),
            grid_steps=F32.of(neighbours.sketch.unpadded("per_step", _WHOLE)),
        ),
        smoothed=F32.of(np.where(state.known, state.smoothed, 0.0)[:classes]),
        stacking=schema.Stacking(
            weights=F32.of(state.stacking.weights[:voters]), uncertainty=F32.of(state.stacking.uncertainty[:, :voters])
        ),
    )


def _restore_classifier(record: schema.Classifier, features: int, classes: int) -> Classifier:
    state, voters = Classifier(), len(FIRST_WEIGHTS)
    _restore_mixture(state.mixture, record.mixture, features)
    state.resize(features=features, pairs=(features + 1) // 2, classes=classes, layers=voters)
    _fill(state, record, "mixture", "centroid", "neighbours", "stacking")
    _fill(state.centroid, record.centroid, "whitened_centres")
    _to_lanes(state.centroid.beacons, record.centroid.whitened_centres, classes)
    _restore_neighbours(state.neighbours, record.neighbours)
    _copy(state.stacking.weights[:voters], record.stacking.weights)
    _copy(state.stacking.uncertainty[:, :voters], record.stacking.uncertainty)
    state.known_count = int(np.count_nonzero(state.known))
    return state


def _restore_neighbours(state: Neighbours, record: schema.Neighbours) -> None:
    count = min(record.born, MOST_EXEMPLARS)
    blocks = -(-count // BLOCK)
    state.resize(places=blocks * BLOCK, blocks=blocks)
    _fill(state, record, "grid_origin", "grid_steps", lengths={"places": count})
    _copy(state.sketch.unpadded("origin", _WHOLE), record.grid_origin)
    _copy(state.sketch.unpadded("per_step", _WHOLE), record.grid_steps)
    sketch.put_all(state.sketch, state.rows[:count])


def _store_density(state: Density) -> schema.Density:
    marks, tail = state.landmarks, state.tail
    count = min(marks.offered, DEPTH * LANES)
    return _record(
        schema.Density,
        state,
        mixture=_store_mixture(state.mixture),
        landmarks=_record(
            schema.Landmarks,
            marks,
            rows=_from_lanes(marks.places, count),
            born=I64.of(marks.born[:count]),
            ripe=I64.of(marks.ripe.ravel()[:count]),
        ),
        tail=_record(schema.Tail, tail, nlls=F32.of(tail.nlls[: tail.seen])),
    )


def _restore_density(state: Density, record: schema.Density, features: int) -> None:
    _restore_mixture(state.mixture, record.mixture, features)
    state.resize(features=features)
    _fill(state, record, "mixture", "landmarks", "tail")
    marks, count = state.landmarks, min(record.landmarks.offered, DEPTH * LANES)
    _fill(marks, record.landmarks, "rows", "born", "ripe")
    _to_lanes(marks.places, record.landmarks.rows, count)
    _copy(marks.born[:count], record.landmarks.born)
    _copy(marks.ripe.ravel()[:count], record.landmarks.ripe)
    _fill(state.tail, record.tail, "nlls")
    _copy(state.tail.nlls[: record.tail.seen], record.tail.nlls)


def _store_reservoir(state: Reservoir) -> schema.Reservoir:
    return _record(schema.Reservoir, state, {"places": min(state.seen, state.places)})


def _restore_reservoir(state: Reservoir, record: schema.Reservoir, features: int) -> Reservoir:
    state.resize(features=features, places=len(record.kept))
    _fill(state, record)
    return state


def _store_monitor(monitor: Monitor) -> schema.Monitor:
    state, baseline = monitor.state, monitor.state.baseline
    teachings = [
        schema.Teaching(number=n, label=label, is_fault=is_fault, group=group, reservoir=_store_reservoir(reservoir))
        for n, (label, is_fault, reservoir, group) in monitor.teachings.items()
    ]
    tracking = fit = None
    if state.is_watching:
        tracking = _record(schema.Tracking, baseline)
        mixture, covariances = _store_mixture(baseline.mixture), F32.of(monitor.covariances)
        fit = _record(schema.Baseline, baseline, names=monitor.names, mixture=mixture, covariances=covariances)
    return _record(
        schema.Monitor,
        state,
        reservoir=_store_reservoir(state.reservoir),
        teachings=teachings,
        labelled=[F64.of(monitor.labelled_rows(label)) for label in range(state.classes)],
        tracking=tracking,
        baseline=fit,
    )


def _restore_monitor(monitor: Monitor, record: schema.Monitor, features: int, classes: int) -> None:
    state = monitor.state
    state.resize(skip="baseline", features=features, classes=classes)
    _fill(state, record, "reservoir", "teachings", "labelled", "tracking", "baseline")
    _restore_reservoir(state.reservoir, record.reservoir, features)
    state.flatline.stuck = int(np.count_nonzero(state.flatline.is_stuck))
    for ring, rows, seen in zip(state.labelled, record.labelled, state.labels_seen.tolist(), strict=True):
        _copy(ring[: min(max(seen, 0), LABELLED_ROWS)], F64.of(np.roll(rows.values, seen, axis=0)))
    for each in record.teachings:
        reservoir = _restore_reservoir(Reservoir(), each.reservoir, min(each.reservoir.kept.shape[-1], features))
        monitor.teachings[each.number] = Teaching(each.label, each.is_fault, reservoir, each.group)
    if record.baseline and record.tracking:
        _restore_baseline(monitor, record.baseline, record.tracking)
    elif record.baseline:
        raise ValueError("a baseline lacks its running state")


def _restore_baseline(monitor: Monitor, record: schema.Baseline, tracking: schema.Tracking) -> None:
    state, watched = monitor.state.baseline, min(len(record.residuals.columns), monitor.state.features)
    _restore_mixture(state.mixture, record.mixture, watched)
    contexts = len(record.residuals.context_columns)
    state.resize(features=watched, contexts=contexts, states=len(record.names), shapes=len(record.whiteners))
    _fill(state, record, "names", "mixture", "covariances")
    _fill(state, tracking)
    fitting.pass_through(state.scaler)
    monitor.names = record.names
    monitor.covariances = np.empty((state.shapes, watched, watched), np.float32)
    _copy(monitor.covariances, record.covariances)


def _refit(monitor: Monitor, tracking: schema.Tracking | None) -> None:
    """Fit a baseline to the evidence. The averages carry on where they still fit, so an open alert is not broken."""
    monitor.refit()
    state = monitor.state.baseline
    if tracking and tracking.averages.shape[1:] == (2, state.features):
        state.averages[0, :, : state.features] = tracking.averages.values[0]
        state.moving = tracking.moving


@functools.cache
def _fields(kind: type[schema.Record]) -> list[tuple[str, Any, bool, bool]]:
    """Each field's name and type, and whether that is an array or a record."""
    hints = typing.get_type_hints(kind).items()
    bases = {name: getattr(hint, "__mro__", ()) for name, hint in hints}
    return [(name, hint, Array in bases[name], schema.Record in bases[name]) for name, hint in hints]


def _record(kind: type[Stored], state: State, lengths: Mapping[str, int] = _WHOLE, **given: Any) -> Stored:
    """`lengths` cuts axes short that have spare room."""
    for name, hint, is_array, is_record in _fields(kind):
        if name in given:
            continue
        if is_array:
            given[name] = hint.of(state.unpadded(name, lengths))
        else:
            given[name] = _record(hint, getattr(state, name)) if is_record else hint(getattr(state, name))
    return kind(**given)


def _fill(state: State, record: schema.Record, *skipped: str, lengths: Mapping[str, int] = _WHOLE) -> None:
    for name, _, is_array, is_record in _fields(type(record)):
        if name in skipped:
            continue
        if is_array:
            _copy(state.unpadded(name, lengths), getattr(record, name))
        elif is_record:
            _fill(getattr(state, name), getattr(record, name))
        else:
            setattr(state, name, getattr(record, name))


def _copy(table: NDArray[Any], array: Array) -> None:
    if table.shape != array.shape:
        raise ValueError(f"an array has the shape {array.shape}, where {table.shape} belongs")
    table[...] = array.values


def _from_lanes(blocks: NDArray[Any], count: int) -> F32:
    """Rows that lie sixteen to a block, along the lanes, as plain rows."""
    return F32.of(blocks.transpose(0, 2, 1).reshape(len(blocks) * LANES, blocks.shape[1])[:count])


def _to_lanes(blocks: NDArray[Any], array: F32, count: int) -> None:
    rows = np.zeros((len(blocks) * LANES, blocks.shape[1]), np.float32)
    _copy(rows[:count], array)
    blocks[...] = rows.reshape(len(blocks), LANES, blocks.shape[1]).transpose(0, 2, 1)
