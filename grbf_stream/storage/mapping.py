"""From a `StreamModel` to its stored record, and back."""

import typing
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grbf_stream._compiled.lane_type import LANES
from grbf_stream._compiled.manhattan import BLOCK
from grbf_stream.classifier import sketch
from grbf_stream.classifier.kernel import FIRST_WEIGHTS, Classifier
from grbf_stream.classifier.model import ClassifierModel
from grbf_stream.classifier.neighbours import MOST_EXEMPLARS, Neighbours
from grbf_stream.errors import StateError
from grbf_stream.mixture.mixture import Mixture
from grbf_stream.rows.clock import Clock
from grbf_stream.storage import monitor_mapping, schema, soundness
from grbf_stream.storage.arrays import F32
from grbf_stream.storage.records import WHOLE, copy, fill, record_of
from grbf_stream.storage.schema import classifier as stored
from grbf_stream.storage.schema import common
from grbf_stream.stream import ModelSettings, StreamModel


def store(model: StreamModel) -> schema.Model:
    """The `model` as a record that msgspec can encode."""
    return schema.Model(
        rule=typing.cast(Any, model.rule),
        features=model.columns.names,
        classes=model.classes.labels,
        outcomes=model._outcomes,
        classifier=_store_classifier(model._classifier.state) if model._classifier else None,
        monitor=monitor_mapping.store(model._monitor),
    )


def restore(record: schema.Model, settings: ModelSettings) -> StreamModel:
    """The model that `record` describes, given the `settings` that it was stored under. Raises `StateError`."""
    model = StreamModel(settings)
    try:
        model.rule = record.rule
        model._outcomes = record.outcomes
        model.columns.add(record.features)
        model.classes.add(record.classes)
        features, classes = len(record.features), len(record.classes)
        if record.classifier:
            model._classifier = ClassifierModel(_restore_classifier(record.classifier, features, classes), record.rule)
            soundness.check_classifier(model._classifier.state)
        soundness.need(len(model.columns.index) == features, "features")
        soundness.need(bool(record.classifier) == bool(classes), "classes")
        monitor_mapping.restore(model._monitor, record.monitor, features, classes, partial(model._apply, settings))
    except (ValueError, LookupError, OverflowError, MemoryError) as error:
        raise StateError(str(error)) from error
    return model


def store_clock(clock: Clock) -> common.Clock:
    """The `clock` as a record that msgspec can encode."""
    return record_of(common.Clock, clock)


def restore_clock(record: common.Clock) -> Clock:
    """The clock that `record` describes."""
    fill(clock := Clock(), record)
    return clock


def _store_mixture(state: Mixture) -> stored.Mixture:
    used = {"neurons": state.count}
    return record_of(
        stored.Mixture,
        state,
        used,
        moments=None if state.axes.rank else record_of(stored.Moments, state.moments, used),
        axes=record_of(stored.LocalAxes, state.axes, used) if state.axes.rank else None,
        whitened_centres=_from_lanes(state.beacons, state.count),
    )


def _restore_mixture(state: Mixture, record: stored.Mixture, features: int) -> None:
    state.count = len(record.centres)
    if record.axes and not record.moments:
        state.resize(features=features, neurons=state.count, rank=record.axes.variances.shape[1])
        fill(state.axes, record.axes)
    elif record.moments and not record.axes:
        state.resize(features=features, neurons=state.count, rows=features)
        fill(state.moments, record.moments)
    else:
        raise ValueError("a mixture needs fields of one form")
    fill(state, record, "moments", "axes", "whitened_centres")
    _to_lanes(state.beacons, record.whitened_centres, state.count)


def _store_classifier(state: Classifier) -> stored.Classifier:
    neighbours = state.neighbours
    classes = state.classes
    voters = state.layers
    return record_of(
        stored.Classifier,
        state,
        mixture=_store_mixture(state.mixture),
        centroid=record_of(
            stored.Centroid, state.centroid, whitened_centres=_from_lanes(state.centroid.beacons, classes)
        ),
        neighbours=record_of(
            stored.Neighbours,
            neighbours,
            {"places": min(neighbours.born, MOST_EXEMPLARS)},
            grid_origin=F32.of(neighbours.sketch.unpadded("origin", WHOLE)),
            grid_steps=F32.of(neighbours.sketch.unpadded("per_step", WHOLE)),
        ),
        smoothed=F32.of(np.where(state.known, state.smoothed, 0.0)[:classes]),
        stacking=stored.Stacking(
            weights=F32.of(state.stacking.weights[:voters]), uncertainty=F32.of(state.stacking.uncertainty[:, :voters])
        ),
    )


def _restore_classifier(record: stored.Classifier, features: int, classes: int) -> Classifier:
    state, voters = Classifier(), len(FIRST_WEIGHTS)
    _restore_mixture(state.mixture, record.mixture, features)
    state.resize(features=features, pairs=(features + 1) // 2, classes=classes, layers=voters)
    fill(state, record, "mixture", "centroid", "neighbours", "stacking")
    fill(state.centroid, record.centroid, "whitened_centres")
    _to_lanes(state.centroid.beacons, record.centroid.whitened_centres, classes)
    _restore_neighbours(state.neighbours, record.neighbours)
    copy(state.stacking.weights[:voters], record.stacking.weights)
    copy(state.stacking.uncertainty[:, :voters], record.stacking.uncertainty)
    state.known_count = int(np.count_nonzero(state.known))
    return state


def _restore_neighbours(state: Neighbours, record: stored.Neighbours) -> None:
    count = min(record.born, MOST_EXEMPLARS)
    blocks = -(-count // BLOCK)
    state.resize(places=blocks * BLOCK, blocks=blocks)
    fill(state, record, "grid_origin", "grid_steps", lengths={"places": count})
    copy(state.sketch.unpadded("origin", WHOLE), record.grid_origin)
    copy(state.sketch.unpadded("per_step", WHOLE), record.grid_steps)
    sketch.put_all(state.sketch, state.rows[:count])


def _from_lanes(blocks: NDArray[Any], count: int) -> F32:
    """Rows that lie sixteen to a block, along the lanes, as plain rows."""
    return F32.of(blocks.transpose(0, 2, 1).reshape(len(blocks) * LANES, blocks.shape[1])[:count])


def _to_lanes(blocks: NDArray[Any], array: F32, count: int) -> None:
    rows = np.zeros((len(blocks) * LANES, blocks.shape[1]), np.float32)
    copy(rows[:count], array)
    blocks[...] = rows.reshape(len(blocks), LANES, blocks.shape[1]).transpose(0, 2, 1)
