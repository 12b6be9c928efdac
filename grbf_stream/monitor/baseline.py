"""A baseline: what one state of the machine looks like, learned sample by sample for as long as the key lives.

The first is the warm-up's. Each state that was taught as normal has another.
"""

import math

import numpy as np

from grbf_stream._compiled.compiler import kernel, long_step, step
from grbf_stream._compiled.lanes import (
    LANES,
    Lanes,
    below,
    clip,
    copysign,
    finite,
    if_less,
    load,
    load_unpadded,
    log,
    maximum,
    minimum,
    select,
    spread,
    sqrt,
    store,
    total,
)
from grbf_stream._compiled.panels import PANEL
from grbf_stream._compiled.state import State, axis, scratch, table
from grbf_stream.arrays import Doubles, Floats
from grbf_stream.density import tail
from grbf_stream.density.landmarks import scramble
from grbf_stream.density.tail import Tail
from grbf_stream.mixture import scaler
from grbf_stream.mixture.mixture import student_constant
from grbf_stream.mixture.scaler import Scaler
from grbf_stream.monitor import autoregression, calibration, charts, creep, daily, regimes
from grbf_stream.monitor.autoregression import Autoregression
from grbf_stream.monitor.charts import Charts
from grbf_stream.monitor.daily import Profile
from grbf_stream.monitor.regimes import Regimes
from grbf_stream.monitor.views import (
    DRIFT,
    FAST,
    FIRST,
    FOLLOWED,
    HOUR,
    JITTER,
    LEVEL,
    LEVEL_NOW,
    RELATION,
    ROOT_TO_SPREAD,
    STEP,
    SWING,
    VALUE,
    VALUE_NOW,
    VIEW_OF,
    VIEWS,
)
from grbf_stream.rows.lengths import DAY

NEURONS = 8.0
BLOCKS = 14.0  # refreshes in a stretch as long as the warm-up
SHORTEST_BLOCK, LONGEST_BLOCK = 8, 4096
FOLLOWING = 2.5  # the gain of the operating level, times the warm-up's length
RELATION_FOLLOWING = 6.0  # the same for the relation's
LEAST_HORIZON = 400.0  # samples that a shorter warm-up counts as, for those gains
FORGETTING = 0.5  # a sample from a share s of the present age counts, in the fits, as s to this power
DENSE = 4096  # samples that are all fitted; of an older baseline's, about as many in each doubling,
LONGEST_STRIDE = 16  # and never fewer than one in this many
RELATION_PULL = 0.1  # see `regimes.refresh`
STEP_PULL = 1.0
RESOLUTION = 0.7  # of a feature's smallest change, the least standard deviation that it is given
COUNTER_RESOLUTION = 0.1  # the same for the rate of a counter,
BUSY = 20.0  # once it has risen this often
ROUNDING = 1e-7  # a constant may differ by this share, as after a trip through float32
RELATED = 0.9  # of a feature's spread, the most that the others leave of one that is related to them
RISING = 0.45  # the level above which a refresh waits,
PATIENCE = 140.0  # for up to this many samples
WILD = 5.0  # times a feature's limits, the most that its past counts for
WILDEST = 1e5  # standard deviations
FINEST = 1e-6  # of a feature's first change, the least that counts as one
CONSTANT_RESOLUTION = 0.3  # for a feature that has never changed, so that a change that lasts is seen


class Baseline(State):
    features: int = axis()
    scaler: Scaler  # learns a feature only in its warm-up
    regimes: Regimes
    whole: Regimes  # one neuron for all the regimes, which says more than they do about samples far from them
    steps: Regimes  # one neuron, for what the autoregression leaves
    past: Autoregression
    profile: Profile
    charts: Charts
    tail: Tail
    learned: int  # samples
    refreshed: int  # the value of `learned` at the last refresh
    due: int  # and at the next
    horizon: int  # the length of the warm-up so far, in samples
    is_warm: int
    unsettled: int  # samples for which relations are not judged, while their operating levels catch up with a change
    young: int  # how many features are in their warm-up
    log_constant: float  # of ln A, in units of each feature's spread
    log_spreads: Floats = table("features+")  # the logarithms of those spreads, in the user's units; NaN for a constant
    youth: Floats = table("features+")  # the samples that each feature's warm-up still needs; 0 after it
    smallest: Floats = table("features+")  # change; 0 until there has been one
    resolution: Floats = table("features+")
    variances: Floats = table("features+")
    last: Floats = table("features+")
    operating: Floats = table(FOLLOWED, "features+")  # the slow averages that the first views are measured from
    trusted: Floats = table(FOLLOWED, "features+")  # those as of the last refresh, before any alert that is open
    followed: Floats = table("features+")  # values that they have followed
    relation_unit: Floats = table("features+")  # the standard deviation that the others left, for the last sample

    log_likelihood: float = scratch()
    is_far: int = scratch()  # relations are judged by `whole`
    z: Floats = table("features+", scratch=True)  # the sample, scaled
    healthy: Floats = table(2, "features+", scratch=True)  # it and its step, without the isolated features
    views: Floats = table(VIEWS, "features+", scratch=True)
    own_step: Floats = table("features+", scratch=True)
    masked: Doubles = table("features+", dtype=np.float64, scratch=True)

    def widen(self, features: int) -> None:
        """Make room for this many features. The new ones begin their warm-up with their first values."""
        before = self.features
        self.clear_padding("features")
        self.resize(features=features, width=min(features, PANEL))
        self.youth[before:features] = math.inf
        self.young += features - before
        self.log_spreads[before:] = math.nan
        self.charts.reach[:, before:] = charts.NOTHING
        self.profile.expected[before:] = self.profile.spread[before:] = math.nan
        for mixture in (self.regimes, self.whole, self.steps):
            mixture.resize(neurons=max(mixture.neurons, 1))
            mixture.count = max(mixture.count, 1)

    def end_warm_up(self) -> None:
        """Features that began late, or come seldom, go on with warm-ups of their own."""
        self.is_warm = 1
        self.due = min(self.due, self.learned)
        self.youth[(self.youth <= 1.0) & (self.charts.count[VALUE_NOW] >= calibration.LEAST_VALUES)] = 0.0

    def commissioned(self) -> Doubles:
        """Each feature's scaled mean, as its warm-up left it."""
        return np.where(self.charts.count[DRIFT] > 0, self.charts.middle[DRIFT], self.scaler.mean)

    def make_room(self) -> None:
        """For the neuron that `needs_room` asks for."""
        self.regimes.resize(neurons=self.regimes.neurons + 1)


@step
def needs_room(baseline: Baseline) -> bool:
    """Whether the next refresh could split a neuron. Wide keys get fewer, and a lone feature has no relations."""
    mixture = baseline.regimes
    most = min(NEURONS, NEURONS * PANEL / baseline.features) if baseline.features > 1 else 1.0
    if baseline.learned + 1 < baseline.due or mixture.count < mixture.neurons or mixture.count + 1 > most:
        return False
    is_crowded = False
    for r in range(mixture.count):
        is_crowded |= regimes.is_crowded(mixture, r)
    return is_crowded


@step
def _scaled(baseline: Baseline, i: int, values: Lanes, young: int) -> Lanes:
    """A constant has no unit: it reads as 0, or as ±1 and more, by the change's share of its size."""
    origin, per_unit = load(baseline.scaler.origin, i), load(baseline.scaler.per_unit, i)
    offsets = values - origin
    constant = ~below(0.0, per_unit) & finite(values)
    if not constant:
        return offsets * per_unit
    size = 1.0 + select(~young & below(0.0, abs(origin)), abs(offsets / origin), 0.0)
    changes = if_less(ROUNDING * abs(values), abs(offsets), copysign(size, offsets), 0.0)
    return select(constant, changes, offsets * per_unit)


@step
def _read(baseline: Baseline, row: Doubles) -> None:
    """Set `z`. Wild values are clipped, and more tightly while they may still be learned."""
    sample = baseline.scaler
    for i in range(0, baseline.features, LANES):
        values, young = load_unpadded(row, i), below(0.0, load(baseline.youth, i))
        spreads = sqrt(maximum(load(sample.peak_variance, i), scaler.variances(sample, i)))
        reach = if_less(load(sample.changes, i), scaler.PROBATION, scaler.EARLY_REACH, scaler.REACH)
        reach = select(young, reach, WILDEST) * spreads
        z = clip(_scaled(baseline, i, values, young), load(sample.mean, i) - reach, load(sample.mean, i) + reach)
        store(select(scaler.usable(sample, i, values), z, math.nan), baseline.z, i)


@long_step
def judge(baseline: Baseline, row: Doubles) -> None:
    """Set the `log_likelihood` of `row`. This changes nothing that is kept."""
    _read(baseline, row)
    baseline.is_far = 0
    answer = regimes.judge(baseline.regimes, baseline.z)
    baseline.log_likelihood = answer + baseline.log_constant if baseline.refreshed else 0.0


@step
def _relation(baseline: Baseline, i: int) -> tuple[Lanes, Lanes]:
    """What the others leave of the sample just judged, in standard deviations; and those."""
    mixture = baseline.whole if baseline.is_far else baseline.regimes
    variance = 1.0 / load(mixture.diagonal, mixture.winner, i)
    unit = sqrt(variance + load(baseline.resolution, i) * load(baseline.resolution, i))
    residual = load(mixture.pull, mixture.winner, i) * variance / unit
    return select(finite(load(baseline.z, i)) if baseline.features > 1 else 0, residual, math.nan), unit


@step
def _relate(baseline: Baseline, i: int, chosen: int) -> None:
    residual, unit = _relation(baseline, i)
    residual -= load(baseline.operating, RELATION, i)
    store(select(chosen, residual, load(baseline.views, RELATION, i)), baseline.views, RELATION, i)
    store(select(chosen, unit, load(baseline.relation_unit, i)), baseline.relation_unit, i)


@step
def _step(baseline: Baseline, i: int, chosen: int) -> None:
    residual = load(baseline.steps.pull, 0, i) / load(baseline.steps.diagonal, 0, i)
    residual = select(finite(load(baseline.own_step, i)), residual, math.nan)
    store(select(chosen, residual, load(baseline.views, STEP, i)), baseline.views, STEP, i)


@step
def _lessen(baseline: Baseline, view: int, i: int, chosen: int, other: Lanes) -> None:
    views = load(baseline.views, view, i)
    store(select(chosen & below(abs(other), abs(views)), other, views), baseline.views, view, i)


@long_step
def _isolate(baseline: Baseline, isolated: Floats) -> None:
    """Judge the healthy features without the isolated ones, and each of those by whichever others suit it better."""
    mixture, steps = baseline.whole if baseline.is_far else baseline.regimes, baseline.steps
    regimes.judge(baseline.regimes, baseline.healthy[0])
    if baseline.is_far:
        regimes.judge_one(mixture, baseline.healthy[0])
    regimes.judge_one(steps, baseline.healthy[1])
    for i in range(0, baseline.features, LANES):
        apart = below(0.0, load(isolated, i))
        _relate(baseline, i, ~apart)
        _step(baseline, i, ~apart)
        expected = load(mixture.centres, mixture.winner, i) + load(mixture.deviation, mixture.winner, i)
        residual = (load(baseline.z, i) - expected) / load(baseline.relation_unit, i)
        _lessen(baseline, RELATION, i, apart, residual - load(baseline.operating, RELATION, i))
        expected = load(steps.centres, 0, i) + load(steps.deviation, 0, i)
        _lessen(baseline, STEP, i, apart, load(baseline.own_step, i) - expected)


@step
def _bounded(baseline: Baseline, i: int, values: Lanes) -> Lanes:
    """So that a wild value is soon forgotten. NaN stays."""
    limit = WILD * maximum(load(baseline.charts.limits, 0, LEVEL_NOW, i), load(baseline.charts.limits, 1, LEVEL_NOW, i))
    return if_less(0.0, limit, minimum(limit, maximum(0.0 - limit, values)), values)


@step
def _root(values: Lanes) -> Lanes:
    return sqrt(abs(values))


@long_step
def follow(baseline: Baseline, stamp: float, is_break: bool, is_far: bool, isolated: Floats) -> float:
    """After `judge`: move the charts by that sample, and return their highest level.

    Features that are above 0 in `isolated` are left out of what is expected of the others.
    A sample `is_far` if its context lies outside what has been learned.
    """
    if is_far and baseline.regimes.count > 1:
        baseline.is_far = 1
        regimes.judge_one(baseline.whole, baseline.z)
    profile, has_isolated = baseline.profile, False
    if is_break:
        autoregression.interrupt(baseline.past)
    daily.follow(profile, stamp)
    for i in range(0, baseline.features, LANES):
        z = load(baseline.z, i)
        first = finite(z) & ~below(0.0, load(baseline.followed, i))
        store(select(first, z, load(baseline.operating, LEVEL, i)), baseline.operating, LEVEL, i)
        level = z - load(baseline.operating, LEVEL, i)
        own_step = autoregression.residual(baseline.past, i, level)
        hour = (z - load(profile.expected, i)) / load(profile.spread, i) - load(baseline.operating, HOUR, i)
        tame = charts.within_limits(baseline.charts, LEVEL_NOW, i, level)
        store(z, baseline.views, VALUE, i)
        store(level, baseline.views, LEVEL, i)
        store(select(0 if is_break else -1, hour, math.nan), baseline.views, HOUR, i)
        store(_root(tame), baseline.views, SWING, i)
        store(_root(_bounded(baseline, i, own_step)), baseline.views, JITTER, i)
        store(own_step, baseline.own_step, i)
        _relate(baseline, i, -1)
        apart = below(0.0, load(isolated, i))
        has_isolated |= apart != 0
        store(select(apart, math.nan, z), baseline.healthy, 0, i)
        store(select(apart, math.nan, own_step), baseline.healthy, 1, i)
    regimes.judge_one(baseline.steps, baseline.own_step)
    for i in range(0, baseline.features, LANES):
        _step(baseline, i, -1)
    if has_isolated:
        _isolate(baseline, isolated)
    return charts.move(baseline.charts, baseline.views, RELATION if baseline.unsettled else -1)


@long_step
def restart(baseline: Baseline, j: int) -> None:
    """Forget all of feature j but its scale, and begin its warm-up."""
    baseline.young += baseline.youth[j] == 0.0
    baseline.youth[j] = max(baseline.horizon, 1)
    baseline.followed[j] = baseline.smallest[j] = 0.0
    baseline.last[j] = math.nan
    for view in range(FOLLOWED):
        baseline.operating[view, j] = baseline.trusted[view, j] = 0.0
    variance = scaler.variance_of(baseline.scaler, j)
    regimes.forget(baseline.regimes, j, baseline.scaler.mean[j], variance)
    regimes.forget(baseline.whole, j, baseline.scaler.mean[j], variance)
    regimes.forget(baseline.steps, j, 0.0, variance)
    autoregression.forget(baseline.past, j)
    daily.forget(baseline.profile, j)
    charts.forget(baseline.charts, j)


@long_step
def rescale(baseline: Baseline, j: int) -> None:
    """Forget feature j and its scale too."""
    restart(baseline, j)
    scaler.forget(baseline.scaler, j)


@step
def _learn_units(baseline: Baseline, row: Doubles) -> None:
    """A constant's first healthy change, such as a flicker in its last digit, becomes its unit."""
    sample = baseline.scaler
    for i in range(0, baseline.features, LANES):
        per_unit = load(sample.per_unit, i)
        changed = below(0.0, abs(load(baseline.healthy, 0, i))) & ~below(0.0, per_unit + load(baseline.youth, i))
        if changed:
            change = clip(abs(load_unpadded(row, i) - load(sample.origin, i)), 1e-290, 1e300)
            store(select(changed, 1.0 / change, per_unit), sample.per_unit, i)


@step
def _learn_young(baseline: Baseline, row: Doubles) -> None:
    young = spread(0.0)
    for i in range(0, baseline.features, LANES):
        youth = load(baseline.youth, i)
        store(select(below(0.0, youth), load_unpadded(row, i), math.nan), baseline.masked, i)
        is_ready = (
            below(calibration.LEAST_VALUES, load(baseline.charts.count, VALUE_NOW, i) + 1.0) if baseline.is_warm else 0
        )
        youth = select(below(0.0, youth), maximum(youth - 1.0, select(is_ready, 0.0, 1.0)), 0.0)
        store(youth, baseline.youth, i)
        young += if_less(0.0, youth, 1.0, 0.0)
    baseline.young = int(total(young))
    scaler.observe(baseline.scaler, baseline.masked[: baseline.features])
    for k in range(baseline.scaler.readmissions):
        restart(baseline, baseline.scaler.readmitted[k])


@step
def _keep_up(baseline: Baseline, isolated: Floats, is_healthy: bool) -> None:
    horizon = max(baseline.horizon, LEAST_HORIZON)
    for i in range(0, baseline.features, LANES):
        z = load(baseline.z, i)
        free = finite(z) & ~below(0.0, load(isolated, i))
        followed = load(baseline.followed, i) + select(free, 1.0, 0.0)
        store(followed, baseline.followed, i)
        for view in range(FOLLOWED):
            offset = load(baseline.views, view, i)
            gain = spread((RELATION_FOLLOWING if view == RELATION else FOLLOWING) / horizon)
            if view == LEVEL:
                gain = maximum(gain, 1.0 / followed)
            elif baseline.unsettled:
                gain = maximum(gain, FAST)
            else:  # another feature may be wild, and not yet isolated
                reach = load(baseline.charts.reach, FIRST[view] + 1, i)
                offset = minimum(reach, maximum(0.0 - reach, offset))
            moved = load(baseline.operating, view, i) + select(free & finite(offset), gain * offset + 1e-20, 0.0)
            back = load(baseline.trusted, view, i) - moved
            returning = clip(FAST * offset, minimum(back, 0.0), maximum(back, 0.0))
            store(moved + select(~free & finite(offset), returning, 0.0), baseline.operating, view, i)
        if is_healthy:
            change, smallest = abs(z - load(baseline.last, i)), load(baseline.smallest, i)
            is_finer = free & below(FINEST, change) & (below(change, smallest) | ~below(0.0, smallest))
            store(select(is_finer, change, smallest), baseline.smallest, i)
            store(select(free, z, load(baseline.last, i)), baseline.last, i)


@long_step
def learn(baseline: Baseline, row: Doubles, isolated: Floats, is_healthy: bool) -> None:
    """After `follow`. The operating levels of features that are not `isolated` move even if the row is not healthy.

    So they may follow a fault some way. Those of the isolated ones move only back to where they were before it.
    """
    charts.note_peaks(baseline.charts)
    _keep_up(baseline, isolated, is_healthy)
    baseline.unsettled = max(baseline.unsettled - 1, 0)
    if not is_healthy:
        return
    baseline.learned += 1
    baseline.horizon += not baseline.is_warm
    stride = min(1 + baseline.learned // DENSE, LONGEST_STRIDE)
    if stride == 1 or scramble(baseline.learned) % stride == 0:
        weight = float(stride)
        charts.learn(baseline.charts, weight)
        regimes.learn(baseline.regimes, baseline.healthy[0], weight)
        regimes.learn(baseline.steps, baseline.healthy[1], weight)
        for i in range(0, baseline.features, LANES):
            level = load(baseline.healthy, 0, i) - load(baseline.z, i) + load(baseline.views, LEVEL, i)
            store(level, baseline.healthy, 1, i)
        autoregression.learn(baseline.past, baseline.healthy[1], weight)
        if baseline.refreshed:
            tail.learn(baseline.tail, -baseline.log_likelihood)
    memory = max(2.0 * baseline.horizon / daily.SLOTS, 8.0)
    daily.learn(baseline.profile, baseline.healthy[0], baseline.charts.middle[VALUE_NOW], memory)
    _learn_units(baseline, row)
    if baseline.young:
        _learn_young(baseline, row)


@step
def remember(baseline: Baseline) -> None:
    """The last call for a sample."""
    for i in range(0, baseline.features, LANES):
        autoregression.remember(baseline.past, i, _bounded(baseline, i, load(baseline.views, LEVEL, i)))


@step
def is_due(baseline: Baseline, level: float) -> bool:
    """Whether to refresh. That waits while a chart is on its way to its limit, which would move the limit away."""
    late = baseline.learned - max(baseline.due, 1)
    return late >= 0 and (level < RISING or late >= PATIENCE or not baseline.is_warm)


@long_step
def refresh(baseline: Baseline, counters: Floats, annealed: float, seconds: float, budget: tuple[float, float]) -> None:
    """Put what has been learned to use. `seconds` is the key's age, and `budget` is as `calibration` takes it.

    `counters` is `Conditioning.rises`. A counter's rounding cancels from one rate to the next, so it counts for less.
    """
    ageing = (baseline.learned - baseline.refreshed) / max(baseline.learned, 1)
    keep = 1.0 - FORGETTING * ageing
    baseline.refreshed = baseline.learned
    baseline.due = baseline.learned + min(max(int(baseline.horizon / BLOCKS), SHORTEST_BLOCK), LONGEST_BLOCK)
    for i in range(0, baseline.features, LANES):
        for view in range(FOLLOWED):
            store(load(baseline.operating, view, i), baseline.trusted, view, i)
        smallest = load(baseline.smallest, i)
        share = if_less(load(counters, i), BUSY, RESOLUTION, COUNTER_RESOLUTION)
        store(if_less(0.0, smallest, share * smallest, CONSTANT_RESOLUTION), baseline.resolution, i)
    creep.allow_season(baseline.charts, seconds / DAY, baseline.learned)
    creep.hold(baseline.charts, baseline.youth, baseline.learned)
    calibration.refresh(baseline.charts, baseline.resolution, baseline.youth, ageing, budget)
    for i in range(0, baseline.features, LANES):
        deviation = load(baseline.charts.deviation, VALUE_NOW, i)
        store(deviation * deviation, baseline.variances, i)
        per_unit = load(baseline.scaler.per_unit, i)
        store(if_less(0.0, per_unit, log(maximum(per_unit, 1e-300)), math.nan), baseline.log_spreads, i)
        store(log(deviation) - load(baseline.log_spreads, i), baseline.log_spreads, i)
    baseline.log_constant = student_constant(baseline.features)
    regimes.refresh(baseline.regimes, baseline.variances, baseline.resolution, annealed, RELATION_PULL, keep)
    if baseline.regimes.count > 1:
        regimes.merge(baseline.whole, baseline.regimes)
        regimes.refresh(baseline.whole, baseline.variances, baseline.resolution, annealed, RELATION_PULL, 1.0)
    regimes.refresh(baseline.steps, baseline.variances, baseline.resolution, 1.0, STEP_PULL, keep)
    autoregression.refresh(baseline.past, baseline.resolution, 1e-4 + 4.0 / (baseline.learned + 1), keep)
    daily.refresh(baseline.profile, baseline.variances, baseline.resolution, seconds, keep)


@step
def unit(baseline: Baseline, view: int, j: int) -> float:
    """What 1 on a view of feature j comes to in the user's units, for the sample just followed."""
    scale = baseline.relation_unit[j] if view == RELATION else baseline.profile.spread[j] if view == HOUR else 1.0
    return scale / baseline.scaler.per_unit[j] if baseline.scaler.per_unit[j] else 0.0


@step
def known_range(baseline: Baseline, j: int) -> tuple[float, float]:
    """The least and the most that feature j has been while healthy, scaled. They are reversed until there are any."""
    return -float(baseline.charts.extremes[1, VALUE_NOW, j]), float(baseline.charts.extremes[0, VALUE_NOW, j])


@step
def departure(baseline: Baseline, c: int, j: int) -> float:
    """How far chart c of feature j is from its middle, in the user's units. For a spread, that is its change."""
    average, middle = baseline.charts.average[c, j], baseline.charts.middle[c, j]
    size = ROOT_TO_SPREAD * (average * average - middle * middle) if VIEW_OF[c] >= JITTER else average - middle
    return size * unit(baseline, VIEW_OF[c], j)


@step
def is_related(baseline: Baseline, j: int) -> bool:
    """Whether the other features say much more about feature j than its own level does."""
    deviations = baseline.charts.deviation
    return deviations[FIRST[RELATION], j] * baseline.relation_unit[j] < RELATED * deviations[LEVEL_NOW, j]


@kernel
def view_all(baseline: Baseline, rows: Doubles, views: Floats) -> None:
    """Put each row's LEVEL and RELATION, in `views`, of shape (n, 2, padded features).

    They are from the trusted levels and the one neuron, which change little as the baseline goes on learning.
    """
    for n in range(rows.shape[0]):
        judge(baseline, rows[n])
        if baseline.regimes.count > 1:
            baseline.is_far = 1
            regimes.judge_one(baseline.whole, baseline.z)
        for i in range(0, baseline.features, LANES):
            store(load(baseline.z, i) - load(baseline.trusted, LEVEL, i), views, n, LEVEL, i)
            store(_relation(baseline, i)[0] - load(baseline.trusted, RELATION, i), views, n, RELATION, i)
