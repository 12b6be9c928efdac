"""A stream's three stages, sample by sample: annealing, learning what is normal, and watching."""

import math

import numpy as np

from grbf_stream.kernels import alarm, batch, frame, reference, sampler, schedule, stillness, tail
from grbf_stream.kernels.alarm import Alarm
from grbf_stream.kernels.arrays import Doubles, Ints
from grbf_stream.kernels.batch import ASK, LEARN, UNLABELLED
from grbf_stream.kernels.compiler import kernel, step
from grbf_stream.kernels.lanes import LANES, finite, first_lanes, load, load_unpadded, select, store
from grbf_stream.kernels.reference import SUSTAINED_SHARE, Reference
from grbf_stream.kernels.sampler import Sampler
from grbf_stream.kernels.schedule import Clock, Span
from grbf_stream.kernels.state import State, axis, scratch, table
from grbf_stream.kernels.stillness import Stillness

# News beside the alarm's. The last two stop the loop before its row, and the others after it.
STUCK, RENAMED, WARMED_UP, NEEDS_ROOM, NEEDS_LABELS = 8, 16, 32, 64, 128

LEAST_WARM_UP = 16
LABELLED_ROWS = 64  # the latest rows of each class, from which it joins the reference


class Watch(State):
    features: int = axis()
    classes: int = axis()
    clock: Clock
    anneal: Span
    warm_up: Span
    is_watching: int
    sampler: Sampler
    stillness: Stillness
    reference: Reference
    alarm: Alarm
    missing: Doubles = table("features+", dtype=np.float64)  # values that each feature has lacked
    labelled: Doubles = table("classes", LABELLED_ROWS, "features", dtype=np.float64)
    labels_seen: Ints = table("classes", dtype=np.int64)
    labels_due: Ints = table("classes", dtype=np.int64)  # the count at which a class joins again
    is_fault: Ints = table("classes", dtype=np.int64)
    has_new_labels: int
    fault: int  # what the latest sample showed: 1 + a faulty class, minus a faulty state, or 0

    news: int = scratch()
    live: Doubles = table("features+", dtype=np.float64, scratch=True)


@step
def _keep_labelled(watch: Watch, row: Doubles, label: int) -> None:
    for j in range(watch.features):
        watch.labelled[label, watch.labels_seen[label] % LABELLED_ROWS, j] = row[j]
    watch.labels_seen[label] += 1
    if watch.labels_seen[label] >= watch.labels_due[label]:
        watch.has_new_labels = 1


@step
def _count_missing(watch: Watch, row: Doubles) -> None:
    for i in range(0, watch.features, LANES):
        absent = ~finite(load_unpadded(row, i)) & first_lanes(watch.features - i)
        store(load(watch.missing, i) + select(absent, 1.0, 0.0), watch.missing, i)


@step
def _provisional_level(watch: Watch, scores: Doubles) -> float:
    typical = scores[batch.TYPICAL]
    spike = typical - scores[batch.THRESHOLD]
    scores[batch.THRESHOLD] = typical - SUSTAINED_SHARE * spike
    if watch.clock.samples < LEAST_WARM_UP or schedule.progress(watch.clock, watch.anneal) < 1.0:
        return 0.0
    alone = (typical - scores[batch.LOG_LIKELIHOOD]) / spike
    return max((typical - scores[batch.MOVING]) / (SUSTAINED_SHARE * spike), alone if alone > 1.0 else 0.0)


@step
def _watched_level(watch: Watch, row: Doubles, is_followed: bool, scores: Doubles) -> float:
    ref, level = watch.reference, 0.0
    if is_followed and stillness.follow(watch.stillness, row, watch.live):
        watch.news |= STUCK
    reference.judge(ref, watch.live if is_followed else row)
    if is_followed:
        level = reference.follow(ref, row)
    state = ref.state if is_followed and ref.likeliest >= 0 else max(ref.likeliest, 0)
    odds = ref.surprise[0] - ref.surprise[state]
    if state and (is_followed or odds > reference.CONTESTED):
        scores[batch.LESSON], scores[batch.CONFIDENCE] = ref.lesson[state], 1.0 / (1.0 + math.exp(-max(odds, 0.0)))
    scores[batch.TYPICAL], scores[batch.THRESHOLD] = -ref.typical[0], -ref.typical[0] - SUSTAINED_SHARE * ref.spike
    scores[batch.LOG_LIKELIHOOD], scores[batch.MOVING] = -ref.typical[0] - ref.excess, -ref.typical[0] - ref.moving
    scores[batch.NOVELTY] = max(scores[batch.NOVELTY], tail.novelty(ref.excess, 0.0, ref.edge))
    return level


@step
def _sound(watch: Watch, level: float, label: int) -> float:
    ref, fault = watch.reference, 0
    if label != UNLABELLED:
        fault, level = (1 + label) * watch.is_fault[label], 0.0
    elif watch.is_watching and ref.is_fault[ref.state] and ref.levels[reference.SUSTAINED] < 1.0:
        fault = -ref.state
    if fault:
        level = max(level, 2.0)
        if fault != watch.fault:
            watch.news |= RENAMED
    watch.fault = fault
    has_moved = watch.is_watching != 0 and watch.alarm.is_open != 0 and reference.has_moved(ref)
    is_restless = watch.is_watching != 0 and label == UNLABELLED and ref.levels[reference.SUSTAINED] > alarm.CALM
    watch.news |= alarm.update(watch.alarm, level, is_restless, has_moved)
    return level


@step
def _learn(watch: Watch, row: Doubles, time: float, label: int) -> None:
    schedule.tick(watch.clock, time)
    if label != UNLABELLED:
        _keep_labelled(watch, row, label)
    if not watch.is_watching:
        if (label == UNLABELLED or not watch.is_fault[label]) and frame.has_values(row):
            sampler.take(watch.sampler, row)
            stillness.learn(watch.stillness, row)
        if watch.sampler.seen >= LEAST_WARM_UP and schedule.progress(watch.clock, watch.warm_up) == 1.0:
            watch.news |= WARMED_UP


@kernel
def run(watch: Watch, rows: Doubles, times: Doubles, labels: Ints, modes: Ints, scores: Doubles, start: int) -> int:
    """Follow the rows that the density has scored until there is `news`. Returns the first row not yet taken."""
    watch.news = 0
    for i in range(start, rows.shape[0]):
        row, label, mode = rows[i], labels[i], modes[i]
        if watch.is_watching and watch.has_new_labels and label == UNLABELLED and mode != ASK:
            watch.news = NEEDS_LABELS
        elif not watch.is_watching and mode == LEARN and sampler.is_full(watch.sampler):
            watch.news = NEEDS_ROOM
        if watch.news:
            return i
        scores[i, batch.LESSON] = scores[i, batch.CONFIDENCE] = scores[i, batch.LEVEL] = 0.0
        if watch.is_watching:
            level = _watched_level(watch, row, mode != ASK and label == UNLABELLED, scores[i])
        else:
            level = _provisional_level(watch, scores[i])
        if mode != ASK:
            scores[i, batch.LEVEL] = _sound(watch, level, label)
            _count_missing(watch, row)
        if mode == LEARN:
            _learn(watch, row, times[i], label)
        scores[i, batch.PROGRESS] = 1.0 if watch.is_watching else schedule.progress(watch.clock, watch.warm_up)
        scores[i, batch.ALERT] = watch.alarm.is_open or watch.stillness.stuck > 0
        if watch.news:
            return i + 1
    return rows.shape[0]
