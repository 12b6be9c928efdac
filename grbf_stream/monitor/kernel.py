"""A stream's three stages, sample by sample: annealing, learning what is normal, and watching."""

import math

import numpy as np

from grbf_stream._compiled.compiler import kernel, step
from grbf_stream._compiled.lanes import LANES, finite, first_lanes, load, load_unpadded, select, store
from grbf_stream._compiled.state import State, axis, scratch, table
from grbf_stream.arrays import Doubles, Ints
from grbf_stream.density import tail
from grbf_stream.mixture import annealing, scaler
from grbf_stream.mixture.annealing import Age, Span
from grbf_stream.monitor import alarm, baseline, flatline, reservoir
from grbf_stream.monitor.alarm import Alarm
from grbf_stream.monitor.baseline import SUSTAINED_SHARE, Baseline
from grbf_stream.monitor.flatline import Flatline
from grbf_stream.monitor.reservoir import Reservoir
from grbf_stream.rows import batch
from grbf_stream.rows.batch import ASK, LEARN, UNLABELLED

# Events beside the alarm's. The last two stop the loop before its row, and the others after it.
STUCK, RENAMED, WARMED_UP, NEEDS_ROOM, NEEDS_LABELS = 8, 16, 32, 64, 128

LEAST_WARM_UP = 16
LABELLED_ROWS = 64  # the latest rows of each class, from which it joins the baseline


class MonitorState(State):
    features: int = axis()
    classes: int = axis()
    age: Age
    anneal: Span
    warm_up: Span
    is_watching: int
    reservoir: Reservoir
    flatline: Flatline
    baseline: Baseline
    alarm: Alarm
    missing: Doubles = table("features+", dtype=np.float64)  # values that each feature has lacked
    labelled: Doubles = table("classes", LABELLED_ROWS, "features", dtype=np.float64)
    labels_seen: Ints = table("classes", dtype=np.int64)
    labels_due: Ints = table("classes", dtype=np.int64)  # the count at which a class joins again
    is_fault: Ints = table("classes", dtype=np.int64)
    has_new_labels: int
    fault: int  # what the latest sample showed: 1 + a faulty class, minus a faulty state, or 0

    events: int = scratch()
    live: Doubles = table("features+", dtype=np.float64, scratch=True)


@step
def _keep_labelled(monitor: MonitorState, row: Doubles, label: int) -> None:
    for j in range(monitor.features):
        monitor.labelled[label, monitor.labels_seen[label] % LABELLED_ROWS, j] = row[j]
    monitor.labels_seen[label] += 1
    if monitor.labels_seen[label] >= monitor.labels_due[label]:
        monitor.has_new_labels = 1


@step
def _count_missing(monitor: MonitorState, row: Doubles) -> None:
    for i in range(0, monitor.features, LANES):
        absent = ~finite(load_unpadded(row, i)) & first_lanes(monitor.features - i)
        store(load(monitor.missing, i) + select(absent, 1.0, 0.0), monitor.missing, i)


@step
def _provisional_level(monitor: MonitorState, scores: Doubles) -> float:
    typical = scores[batch.TYPICAL]
    spike = typical - scores[batch.THRESHOLD]
    scores[batch.THRESHOLD] = typical - SUSTAINED_SHARE * spike
    if monitor.age.samples < LEAST_WARM_UP or annealing.progress(monitor.age, monitor.anneal) < 1.0:
        return 0.0
    alone = (typical - scores[batch.LOG_LIKELIHOOD]) / spike
    return max((typical - scores[batch.MOVING]) / (SUSTAINED_SHARE * spike), alone if alone > 1.0 else 0.0)


@step
def _watched_level(monitor: MonitorState, row: Doubles, is_followed: bool, scores: Doubles) -> float:
    fit, level = monitor.baseline, 0.0
    if is_followed and flatline.follow(monitor.flatline, row, monitor.live):
        monitor.events |= STUCK
    baseline.judge(fit, monitor.live if is_followed else row)
    if is_followed:
        level = baseline.follow(fit, row)
    state = fit.state if is_followed and fit.likeliest >= 0 else max(fit.likeliest, 0)
    odds = fit.nll[0] - fit.nll[state]
    if state and (is_followed or odds > baseline.CONTESTED):
        scores[batch.TEACHING] = fit.teaching[state]
        scores[batch.CONFIDENCE] = 1.0 / (1.0 + math.exp(-max(odds, 0.0)))
    scores[batch.TYPICAL] = -fit.typical[0]
    scores[batch.THRESHOLD] = -fit.typical[0] - SUSTAINED_SHARE * fit.spike
    scores[batch.LOG_LIKELIHOOD] = -fit.typical[0] - fit.excess
    scores[batch.MOVING] = -fit.typical[0] - fit.moving
    scores[batch.NOVELTY] = max(scores[batch.NOVELTY], tail.novelty(fit.excess, 0.0, fit.edge))
    return level


@step
def _sound(monitor: MonitorState, level: float, label: int) -> float:
    fit, fault = monitor.baseline, 0
    if label != UNLABELLED:
        fault, level = (1 + label) * monitor.is_fault[label], 0.0
    elif monitor.is_watching and fit.is_fault[fit.state] and fit.levels[baseline.SUSTAINED] < 1.0:
        fault = -fit.state
    if fault:
        level = max(level, 2.0)
        if fault != monitor.fault:
            monitor.events |= RENAMED
    monitor.fault = fault
    has_moved = monitor.is_watching != 0 and monitor.alarm.is_open != 0 and baseline.has_moved(fit)
    is_restless = monitor.is_watching != 0 and label == UNLABELLED and fit.levels[baseline.SUSTAINED] > alarm.CALM
    monitor.events |= alarm.update(monitor.alarm, level, is_restless, has_moved)
    return level


@step
def _learn(monitor: MonitorState, row: Doubles, seconds: float, label: int) -> None:
    annealing.count(monitor.age, seconds)
    if label != UNLABELLED:
        _keep_labelled(monitor, row, label)
    if not monitor.is_watching:
        if (label == UNLABELLED or not monitor.is_fault[label]) and scaler.has_values(row):
            reservoir.take(monitor.reservoir, row)
            flatline.learn(monitor.flatline, row)
        if monitor.reservoir.seen >= LEAST_WARM_UP and annealing.progress(monitor.age, monitor.warm_up) == 1.0:
            monitor.events |= WARMED_UP


@kernel
def run(
    monitor: MonitorState, rows: Doubles, steps: Doubles, labels: Ints, modes: Ints, scores: Doubles, start: int
) -> int:
    """Follow the rows that the density has scored until one has `events`. Returns the first row not yet taken."""
    monitor.events = 0
    for i in range(start, rows.shape[0]):
        row = rows[i]
        label = labels[i]
        mode = modes[i]
        if monitor.is_watching and monitor.has_new_labels and label == UNLABELLED and mode != ASK:
            monitor.events = NEEDS_LABELS
        elif not monitor.is_watching and mode == LEARN and reservoir.is_full(monitor.reservoir):
            monitor.events = NEEDS_ROOM
        if monitor.events:
            return i
        scores[i, batch.TEACHING] = scores[i, batch.CONFIDENCE] = scores[i, batch.LEVEL] = 0.0
        if monitor.is_watching:
            level = _watched_level(monitor, row, mode != ASK and label == UNLABELLED, scores[i])
        else:
            level = _provisional_level(monitor, scores[i])
        if mode != ASK:
            scores[i, batch.LEVEL] = _sound(monitor, level, label)
            _count_missing(monitor, row)
        if mode == LEARN:
            _learn(monitor, row, steps[i], label)
        scores[i, batch.PROGRESS] = 1.0 if monitor.is_watching else annealing.progress(monitor.age, monitor.warm_up)
        scores[i, batch.ALERT] = monitor.alarm.is_open or monitor.flatline.stuck > 0
        if monitor.events:
            return i + 1
    return rows.shape[0]
