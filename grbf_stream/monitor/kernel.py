"""One sample through the monitor: conditioning, checks, its state, the charts, blame, the alarm, and learning."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from grbf_stream._compiled.compiler import kernel, long_step, step
from grbf_stream._compiled.state import State, axis, scratch, table
from grbf_stream._compiled.state_type import sibling
from grbf_stream.arrays import Doubles, Ints, oldest_first
from grbf_stream.density import tail
from grbf_stream.mixture import annealing, scaler
from grbf_stream.mixture.annealing import Age, Span
from grbf_stream.monitor import (
    alarm,
    baseline,
    blame,
    checks,
    conditioning,
    evidence,
    excursions,
    relevance,
    standing,
    states,
    wear,
)
from grbf_stream.monitor.alarm import Alarm
from grbf_stream.monitor.baseline import Baseline
from grbf_stream.monitor.blame import Blame
from grbf_stream.monitor.checks import Checks
from grbf_stream.monitor.conditioning import Conditioning
from grbf_stream.monitor.evidence import Evidence
from grbf_stream.monitor.states import States
from grbf_stream.monitor.views import LEVEL, VALUE, VALUE_NOW
from grbf_stream.monitor.wear import Wear
from grbf_stream.rows import batch
from grbf_stream.rows.batch import ASK, LEARN, UNLABELLED
from grbf_stream.rows.lengths import WEEK

# Events beside those of `blame` and `alarm`. The last two stop the loop before its row, and the others after it.
WARMED_UP, CHECKED, NEEDS_ROOM, NEEDS_LABELS = 64, 128, 1024, 2048  # CHECKED has a bit for each kind of check

LEAST_WARM_UP = 16
LABELLED_ROWS = 64  # that are kept of each class. A healthy class that is new after the warm-up is trusted for as many
BREAK = 4.0  # times the mean interval, past which a sample does not follow on from the last
MOVING_GAIN = 0.1  # of the moving average of ln A
SUSTAINED = 0.5  # of the fall in ln A that one sample shows at the rate of false alerts, for its moving average
LABEL_HOLD = 10  # samples for which a fault's label keeps the alarm open


class MonitorState(State):
    features: int = axis()
    classes: int = axis()
    age: Age
    seconds: float  # of all the samples that were followed, learned or not
    stamp: float  # the last one's
    anneal: Span
    warm_up: Span
    false_alerts: float  # a week
    conditioning: Conditioning
    checks: Checks
    baseline: Baseline
    states: States
    blame: Blame
    alarm: Alarm
    evidence: Evidence
    wear: Wear
    moving: float  # the moving average of ln A
    labelled: Doubles = table("classes", LABELLED_ROWS, "features", dtype=np.float64)
    labels_seen: Ints = table("classes", dtype=np.int64)
    labels_due: Ints = table("classes", dtype=np.int64)  # the count at which a class is fitted again
    is_late: Ints = table("classes", dtype=np.int64)  # it was not seen in the warm-up
    is_trusted: Ints = table("classes", dtype=np.int64)
    is_fault: Ints = table("classes", dtype=np.int64)
    has_new_labels: int
    fit_pause: int  # samples before another class may be fitted
    labelled_fault: int  # 1 + the faulty class that holds the alarm open, or 0
    named: int  # the source of the taught fault that names the alarm, or 0
    likeness: float  # and its `naming.Match`
    confidence: float

    events: int = scratch()

    def __init__(self) -> None:
        super().__init__()
        self.baselines = [self.baseline]  # of the states, whose addresses the kernel has
        self.states.resize(states=1)
        self.states.addresses[0] = self.baseline.address

    def widen(self, features: int, classes: int) -> None:
        """Make room for this many features and classes."""
        before, known = self.features, self.classes
        if features > before:
            self.clear_padding("features")
            for each in self.baselines:
                each.widen(features)
        self.resize(features=features, classes=classes)
        self.labelled[known:] = self.labelled[:, :, before:] = math.nan
        self.evidence.rows[:, before:] = self.alarm.recent[:, before:] = self.checks.bounds[:, before:] = math.nan
        self.labels_due[known:] = self.is_trusted[known:] = self.is_late[known:] = 1

    def run(
        self, rows: Doubles, steps: Doubles, stamps: Doubles, labels: Ints, modes: Ints, scores: Doubles
    ) -> Iterator[tuple[int, int]]:
        """Call the kernel until it has taken all the `rows`. At each event, yield how many it has, and the events."""
        done = 0
        while done < len(rows):
            done = run(self, rows, steps, stamps, labels, modes, scores, done)
            if self.events != NEEDS_ROOM:
                yield from [(done, self.events)] if self.events else ()
            elif evidence.needs_room(self.evidence):
                self.evidence.make_room()
            elif self.baseline.is_warm and wear.needs_room(self.wear):
                self.wear.make_room()
            else:
                self.present_baseline().make_room()

    def present_baseline(self) -> Baseline:
        """That of the healthy state which the machine is in."""
        return self.baselines[self.states.present]

    def labelled_rows(self, label: int) -> Doubles:
        """The latest rows of a class, oldest first."""
        return oldest_first(self.labelled[label], self.labels_seen[label])

    def normal_values(self) -> Doubles:
        """Each feature's healthy mean, without its offset; or NaN. A counter has none."""
        return self._in_units(self.baseline.charts.middle[VALUE_NOW])

    def commissioned_values(self) -> Doubles:
        """The same as the warm-up left it."""
        return self._in_units(self.baseline.commissioned())

    def _in_units(self, scaled: NDArray[np.floating]) -> Doubles:
        scale = self.baseline.scaler
        means = scale.origin + scaled / np.where(scale.per_unit, scale.per_unit, math.inf)
        return np.where((scale.seen > 0) & ~self.conditioning.is_counter(), means, np.nan)[: self.features]


@step
def rate(monitor: MonitorState) -> float:
    """The false alerts allowed for each sample."""
    return min(max(monitor.false_alerts * max(interval(monitor), 1e-3) / WEEK, 1e-15), 1e-3)


@step
def interval(monitor: MonitorState) -> float:
    age = monitor.age
    return age.seconds / (age.samples - 1) if age.samples > 1 else 1.0


@step
def threshold(monitor: MonitorState) -> float:
    """What the moving average of ln A stays above while the stream is healthy."""
    nlls = monitor.baseline.tail
    return -nlls.middle - SUSTAINED * (tail.beyond(nlls.edge, nlls.slope, rate(monitor)) - nlls.middle)


@step
def _present(monitor: MonitorState) -> Baseline:
    return sibling(monitor.baseline, monitor.states.addresses[monitor.states.present])


@step
def _is_example(monitor: MonitorState, label: int) -> bool:
    """Whether a sample with this label shows what its class is like, and is not judged by the baselines."""
    if label == UNLABELLED:
        return False
    return bool(monitor.is_fault[label] or (monitor.is_trusted[label] and monitor.baseline.is_warm))


@long_step
def _learn_label(monitor: MonitorState, label: int) -> None:
    for j in range(monitor.features):
        monitor.labelled[label, monitor.labels_seen[label] % LABELLED_ROWS, j] = monitor.conditioning.row[j]
    monitor.labels_seen[label] += 1
    if _is_example(monitor, label):
        monitor.has_new_labels |= monitor.labels_seen[label] >= monitor.labels_due[label]
    monitor.is_late[label] &= monitor.baseline.is_warm
    monitor.is_trusted[label] &= monitor.is_late[label] and monitor.labels_seen[label] < LABELLED_ROWS


@long_step
def _release_all(monitor: MonitorState) -> None:
    normal = _present(monitor)
    for j in range(monitor.features):
        blame.clear(monitor.blame, normal, j)


@long_step
def _release_failed(monitor: MonitorState, normal: Baseline) -> None:
    """A sensor that is stuck or missing has an alert of its own, and can show no recovery."""
    for j in range(monitor.features):
        if (
            monitor.blame.status[j]
            and monitor.checks.status[checks.STUCK, j] + monitor.checks.status[checks.MISSING, j]
        ):
            blame.clear(monitor.blame, normal, j)
            monitor.events |= alarm.EASED


@kernel
def release_all(monitor: MonitorState) -> None:
    """Stop blaming every feature, and forget what led to it."""
    _release_all(monitor)


@kernel
def restart_from(monitor: MonitorState, j: int, offset: float) -> None:
    """Watch feature j afresh, with this accepted offset and no standing change."""
    normal, blamed, lasting = _present(monitor), monitor.blame, monitor.blame.standing
    if blamed.status[j] == blame.BLAMED:
        alarm.hasten_review(monitor.alarm)
    if blamed.status[j] or lasting.status[j] or offset != lasting.offset[j]:
        if not (blamed.status[j] or lasting.status[j]):
            blamed.excursions.measured_in[j] = VALUE
        excursions.rebase(blamed.excursions, normal, j)
        blame.clear(blamed, normal, j)
    standing.set_status(lasting, j, False)
    lasting.offset[j] = lasting.accepted[j] = offset


@step
def _score(monitor: MonitorState, is_followed: bool, scores: Doubles) -> None:
    """Find the sample's state, and its ln A there, on the scale of the warm-up's baseline."""
    first, choice, row = monitor.baseline, monitor.states, monitor.conditioning.row
    baseline.judge(first, row)
    scores[batch.TEACHING] = scores[batch.CONFIDENCE] = 0.0
    log_likelihood = first.log_likelihood
    if choice.states > 1:
        states.judge(choice, first, row)
        if is_followed and states.follow(choice, first):
            for j in range(monitor.features):
                monitor.blame.excursions.measured_in[j] = LEVEL
                monitor.blame.excursions.anchor[j] = _present(monitor).operating[LEVEL, j]
        state = choice.present if is_followed else choice.likeliest
        if state and (is_followed or states.is_shown(choice, first, state)):
            scores[batch.TEACHING] = choice.teaching[state]
            scores[batch.CONFIDENCE] = states.confidence(choice, state)
        healthy = sibling(first, choice.addresses[choice.present if choice.is_fault[state] else state])
        log_likelihood = healthy.log_likelihood + healthy.tail.middle - first.tail.middle
    if is_followed and monitor.named > 0:
        scores[batch.TEACHING], scores[batch.CONFIDENCE] = monitor.named, monitor.confidence
    if is_followed:
        monitor.moving += max(MOVING_GAIN, 1.0 / (first.learned + 1)) * (log_likelihood - monitor.moving)
    scores[batch.LOG_LIKELIHOOD] = log_likelihood
    scores[batch.NOVELTY] = tail.novelty(-log_likelihood, first.tail.lasting_middle, first.tail.lasting_edge)
    scores[batch.MOVING] = monitor.moving


@step
def _watch(monitor: MonitorState, stamp: float, is_break: bool, mode: int, label: int) -> float:
    """Move the charts, blame features, and learn the sample if it is healthy. Returns its level."""
    normal, blamed, row = _present(monitor), monitor.blame, monitor.conditioning.row
    level = baseline.follow(normal, stamp, is_break, relevance.is_far(blamed.relevance, normal), blamed.isolated)
    is_healthy = True
    if level > 1.0 or blamed.watched:
        blamed.is_named = monitor.named != 0 or monitor.labelled_fault + monitor.states.suspected > 0
        monitor.events |= blame.update(blamed, normal, row, monitor.seconds, mode == LEARN)
        level, is_healthy = blamed.level, blamed.is_healthy != 0
    is_fault = label != UNLABELLED and monitor.is_fault[label]
    if mode == LEARN and not is_fault and not monitor.states.suspected and scaler.has_values(row):
        baseline.learn(normal, row, blamed.held, is_healthy)
        if is_healthy and not monitor.states.present:
            evidence.take(monitor.evidence, row, stamp)
    baseline.remember(normal)
    if baseline.is_due(normal, level) and is_healthy and mode == LEARN:
        annealed = annealing.progress(monitor.age, monitor.anneal)
        budget = rate(monitor), monitor.false_alerts
        baseline.refresh(
            normal, monitor.conditioning.rises, 1.0 if normal.is_warm else annealed, monitor.age.seconds, budget
        )
    return level


@step
def _sound(monitor: MonitorState, level: float, label: int) -> float:
    alert = monitor.alarm
    news = monitor.events & (alarm.WORSE | alarm.EASED)
    monitor.events -= news
    if alert.hold > LABEL_HOLD and news & alarm.WORSE:  # it was resumed, so what is blamed now is no news
        news = 0
        alarm.hasten_review(alert)
    is_labelled = label != UNLABELLED and monitor.is_fault[label] != 0
    if is_labelled:
        news |= alarm.WORSE if monitor.labelled_fault != 1 + label else 0
        monitor.labelled_fault = 1 + label
        alert.hold = LABEL_HOLD
    elif not alert.hold:
        monitor.labelled_fault = 0
    is_ready = monitor.baseline.is_warm or annealing.progress(monitor.age, monitor.anneal) == 1.0
    is_known = is_labelled or monitor.states.suspected > 0
    is_blamed = monitor.blame.blamed > 0 and is_ready and alert.is_open + monitor.blame.is_confirmed > 0
    is_faulty = bool(is_known or is_blamed)
    level = max(level, 2.0) if is_known and not monitor.blame.blamed else level if is_ready else 0.0
    monitor.events |= alarm.update(alert, monitor.conditioning.unchecked, is_faulty, news, level > 1.0)
    if monitor.events & alarm.OPENED:
        for k in range(monitor.classes):
            monitor.is_trusted[k] &= not monitor.labels_seen[k]
    if not alert.is_open:
        monitor.named = 0
    return level


@long_step
def _forget(monitor: MonitorState, j: int) -> None:
    """Give feature j a new warm-up: it has become a counter or ceased to be one, or it is a constant no longer."""
    monitor.blame.excursions.measured_in[j] = LEVEL
    monitor.blame.excursions.anchor[j] = 0.0
    for s in range(monitor.states.states):
        baseline.rescale(sibling(monitor.baseline, monitor.states.addresses[s]), j)
    blame.clear(monitor.blame, _present(monitor), j)
    evidence.forget(monitor.evidence, j)
    wear.forget(monitor.wear, j)


@step
def _take(
    monitor: MonitorState, readings: Doubles, seconds: float, stamp: float, mode: int, label: int, scores: Doubles
) -> None:
    first, inputs = monitor.baseline, monitor.conditioning
    is_break = abs(stamp - monitor.stamp) > BREAK * max(interval(monitor), 1.0)
    conditioning.apply(inputs, readings, monitor.blame.standing.offset, is_break and mode != ASK)
    if mode != ASK:
        monitor.seconds += seconds
        monitor.stamp = stamp
        lasting = standing.lasting(first.horizon)
        changed = checks.follow(
            monitor.checks,
            readings,
            inputs.row,
            first.youth,
            first.is_warm != 0,
            rate(monitor),
            monitor.seconds,
            lasting,
        )
        monitor.events |= CHECKED * changed
        if changed and monitor.blame.watched:
            _release_failed(monitor, _present(monitor))
    _score(monitor, mode != ASK, scores)
    scores[batch.LEVEL] = 0.0
    if mode == ASK:
        return
    if first.is_warm and not monitor.states.present:
        wear.take(monitor.wear, first, monitor.blame.standing.offset, monitor.seconds)
    monitor.fit_pause = max(monitor.fit_pause - 1, 0)
    level = 0.0
    if not _is_example(monitor, label) or monitor.is_fault[label]:
        level = _watch(monitor, stamp, is_break, mode, label)
    elif monitor.blame.blamed:
        _release_all(monitor)
    scores[batch.LEVEL] = _sound(monitor, level, label)
    conditioning.remember(inputs, readings, first.youth)
    for k in range(inputs.flips):
        _forget(monitor, inputs.flipped[k])
    if monitor.blame.revived:
        _forget(monitor, monitor.blame.revived - 1)
        monitor.blame.revived = 0
    if mode == LEARN:
        annealing.count(monitor.age, seconds)
        if label != UNLABELLED:
            _learn_label(monitor, label)
        if (
            not first.is_warm
            and first.learned >= LEAST_WARM_UP
            and annealing.progress(monitor.age, monitor.warm_up) == 1.0
        ):
            monitor.events |= WARMED_UP


@kernel
def run(
    monitor: MonitorState,
    rows: Doubles,
    steps: Doubles,
    stamps: Doubles,
    labels: Ints,
    modes: Ints,
    scores: Doubles,
    start: int,
) -> int:
    """Take rows until one has `events`. Returns the first row not yet taken."""
    monitor.events = 0
    for i in range(start, rows.shape[0]):
        label, mode = labels[i], modes[i]
        is_watched = mode != ASK and monitor.baseline.is_warm
        if monitor.has_new_labels and is_watched and not monitor.fit_pause and not _is_example(monitor, label):
            monitor.events = NEEDS_LABELS
        elif (is_watched and wear.needs_room(monitor.wear)) or (
            mode == LEARN and (evidence.needs_room(monitor.evidence) or baseline.needs_room(_present(monitor)))
        ):
            monitor.events = NEEDS_ROOM
        if monitor.events:
            return i
        _take(monitor, rows[i], steps[i], stamps[i], mode, label, scores[i])
        scores[i, batch.THRESHOLD] = threshold(monitor)
        scores[i, batch.PROGRESS] = (
            1.0 if monitor.baseline.is_warm else annealing.progress(monitor.age, monitor.warm_up)
        )
        scores[i, batch.ALERT] = monitor.alarm.is_open or monitor.checks.raised > 0
        scores[i, batch.STANDING] = monitor.blame.standing.listed + monitor.checks.standing > 0
        if monitor.events:
            return i + 1
    return rows.shape[0]
