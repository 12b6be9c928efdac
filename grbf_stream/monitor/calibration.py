"""The limits of the control charts, set anew at each refresh from what the charts have seen while healthy.

A limit lies some standard deviations out, or past the furthest that the chart has been if that is further. It is
widened for a heavy tail, and for how few independent values have been seen.
"""

import math

from grbf_stream._compiled.compiler import long_step, step
from grbf_stream._compiled.lanes import (
    LANES,
    Lanes,
    below,
    clip,
    exp,
    if_less,
    load,
    log,
    maximum,
    minimum,
    select,
    spread,
    sqrt,
    store,
)
from grbf_stream.arrays import Floats
from grbf_stream.monitor.charts import BEYOND, GROWTH, NOTHING, Charts
from grbf_stream.monitor.views import (
    COUNT,
    DRIFT,
    FAST,
    FIRST,
    GAINS,
    HOUR,
    JITTER,
    JITTER_SLOW,
    LEVEL_FAST,
    LEVEL_NOW,
    LEVEL_SLOW,
    MARGINS,
    RELATION,
    ROOT_TO_SPREAD,
    SLOW,
    STEP,
    SWING_SLOWEST,
    VIEW_OF,
)

LEAST_VALUES = 40.0  # before a chart has limits
SIGMAS = 6.4  # standard deviations within which nothing alerts, at one false alert a week
WEEK_RARITY = 13.3  # ln of the seconds in a week; another budget scales the limits as a normal quantile would
MIRROR = 0.85  # of the furthest on one side counts on the other
DOUBT = 2.6  # limits widen by this over the square root of the chart's independent values,
FEW = 4.2  # and by this over the number of its view's, which is what tells a random walk
NORMAL_REACH = 3.2  # standard deviations past which the furthest value shows a heavy tail
HEAVY = 3.3  # the power of that excess by which limits widen, times the share of the budget's rarity not yet seen
LOWER = 0.75  # of its upper limit, the lower limit of a spread,
FALL = 0.15  # and how far that is a ratio, and not a difference
TAME_SIGMAS = 9.0  # standard deviations at which a value is clipped for an average,
TAME = 1.1  # or this many times the average's limit
FADING = 0.22  # what was seen at a share s of the present age counts as s to this power
FITTED_FADING = 0.59  # the same for views that sharpen as the fit improves
LEAST_SHIFT = 0.05  # of a single value's least variance is left in any average's
FITTED_FLOOR = 0.47  # standard deviations
DRIFT_SHIFT = 0.33  # standard deviations that a steady feature may creep,
DRIFT_SIGMAS = 6.9  # or as many of its slow average's
WANDERING = 4.4  # a feature may creep further by its restlessness to this power,
PREDICTABLE = 2.6  # counting no more of that than its swing over its jitter, to this power, bears out


@step
def _power(base: Lanes, exponent: Lanes) -> Lanes:
    return exp(exponent * log(maximum(base, 1.0)))


@step
def _absorb(charts: Charts, c: int, i: int, fade: float, mature: int) -> None:
    """Merge what was seen since the last refresh into chart c's calibration."""
    middle, fresh = load(charts.middle, c, i), load(charts.sums, 0, c, i)
    weight = load(charts.weight, c, i) * (1.0 - fade) + fresh
    share = 1.0 / maximum(weight, 1e-9)
    kept = 1.0 - fresh * share
    shift = load(charts.sums, 1, c, i) * share
    variance = kept * load(charts.variance, c, i) + load(charts.sums, 2, c, i) * share - shift * shift
    store(maximum(variance, 0.0), charts.variance, c, i)
    store(kept * load(charts.roughness, c, i) + load(charts.sums, 3, c, i) * share, charts.roughness, c, i)
    is_fixed = mature & below(0.0, load(charts.count, c, i)) if c == DRIFT else 0
    store(select(is_fixed, middle, middle + shift), charts.middle, c, i)
    store(weight, charts.weight, c, i)
    store(load(charts.count, c, i) + fresh, charts.count, c, i)
    for side in range(2):
        centre = middle * (1.0 - 2.0 * side)
        old, limit = load(charts.extremes, side, c, i), load(charts.limits, side, c, i)
        most = select(mature & below(0.0, limit), centre + GROWTH * limit, NOTHING)
        faded = select(below(0.0, fresh) & below(centre, old), old - fade * (old - centre), old)
        store(maximum(faded, minimum(load(charts.peaks, side, c, i), most)), charts.extremes, side, c, i)
        store(-NOTHING, charts.peaks, side, c, i)
    for k in range(4):
        store(0.0, charts.sums, k, c, i)


@step
def _least_variance(charts: Charts, c: int, i: int, resolution: Lanes) -> Lanes:
    view, share = VIEW_OF[c], GAINS[c] / (2.0 - GAINS[c])
    least = resolution * resolution
    if view in (RELATION, HOUR):
        least = spread(FITTED_FLOOR**2)
    elif view >= JITTER:
        least = 0.25 * resolution
    return least * (share + LEAST_SHIFT) + 1e-30


@step
def _independent(charts: Charts, c: int, i: int, resolution: Lanes) -> Lanes:
    """How many independent values chart c has seen, judging by how far each moves from the last."""
    least = _least_variance(charts, c, i, resolution)
    share = (0.5 * load(charts.roughness, c, i) + GAINS[c] * least) / (load(charts.variance, c, i) + least)
    return load(charts.count, c, i) * minimum(share, 1.0) + 0.1


@step
def _furthest(charts: Charts, c: int, i: int, side: int) -> Lanes:
    middle = load(charts.middle, c, i)
    up = maximum(load(charts.extremes, 0, c, i) - middle, 0.0)
    down = maximum(load(charts.extremes, 1, c, i) + middle, 0.0)
    mirror = MIRROR if VIEW_OF[c] < JITTER else 0.0
    return maximum(down, mirror * up) if side else maximum(up, mirror * down)


@step
def _set_limits(charts: Charts, c: int, i: int, resolution: Lanes, rarity: float, strictness: float) -> None:
    count, middle, single = load(charts.count, c, i), load(charts.middle, c, i), FIRST[VIEW_OF[c]]
    deviation = sqrt(load(charts.variance, c, i) + _least_variance(charts, c, i, resolution))
    store(deviation, charts.deviation, c, i)
    unseen = clip(rarity / log(count + 2.0) - 1.0, 0.0, 0.9)
    smoothed = single + 1 if VIEW_OF[c] < STEP else c
    doubt = DOUBT / sqrt(_independent(charts, c, i, resolution)) + FEW / _independent(charts, smoothed, i, resolution)
    usual = load(charts.deviation, single, i)
    for side in range(2):
        furthest = _furthest(charts, c, i, side)
        heaviness = _power(furthest / (NORMAL_REACH * deviation), HEAVY * unseen)
        limit = strictness * MARGINS[c] * (1.0 + doubt) * maximum(SIGMAS * deviation, BEYOND * furthest * heaviness)
        if VIEW_OF[c] < JITTER and c != single:
            excess = _furthest(charts, single, i, side) - NORMAL_REACH * usual
            limit += GAINS[c] * clip(excess, 0.0, TAME_SIGMAS * usual)  # room for one sample of a heavy tail
        elif VIEW_OF[c] >= JITTER and side and GAINS[c] < 0.5 * FAST:
            limit *= LOWER * middle / (middle + FALL * limit)
        store(if_less(count, LEAST_VALUES, 0.0, minimum(limit, NOTHING)), charts.limits, side, c, i)


@step
def _restlessness(charts: Charts, i: int) -> Lanes:
    single = load(charts.deviation, LEVEL_NOW, i) * load(charts.deviation, LEVEL_NOW, i)
    fast = load(charts.variance, LEVEL_FAST, i) / (single * (FAST / (2.0 - FAST)))
    slow = load(charts.variance, LEVEL_SLOW, i) / (single * (SLOW / (2.0 - SLOW)))
    return maximum(sqrt(sqrt(fast * slow)), 1.0)


@step
def _set_drift_limits(charts: Charts, i: int, resolution: Lanes, strictness: float) -> None:
    """From the charts that follow the feature, so that creep does not widen its own limits."""
    swing, count = load(charts.middle, SWING_SLOWEST, i), load(charts.count, SWING_SLOWEST, i)
    floor = 0.5 * sqrt(resolution)
    predictability = (swing + floor) / (load(charts.middle, JITTER_SLOW, i) + floor)
    restlessness = minimum(_power(predictability, spread(2.0 * PREDICTABLE)), load(charts.restlessness, i))
    robust = maximum(ROOT_TO_SPREAD * swing * swing, resolution)
    limit = maximum(DRIFT_SHIFT * robust, DRIFT_SIGMAS * load(charts.deviation, LEVEL_SLOW, i))
    limit *= strictness * MARGINS[DRIFT] * _power(restlessness, spread(WANDERING)) * (1.0 + DOUBT / sqrt(SLOW * count))
    limit = maximum(limit, charts.season * load(charts.deviation, LEVEL_NOW, i))
    store(load(charts.deviation, LEVEL_SLOW, i), charts.deviation, DRIFT, i)
    for side in range(2):
        store(if_less(count, LEAST_VALUES, 0.0, minimum(limit, NOTHING)), charts.limits, side, DRIFT, i)


@step
def _set_reach(charts: Charts, c: int, i: int) -> None:
    single, limit = FIRST[VIEW_OF[c]], maximum(load(charts.limits, 0, c, i), load(charts.limits, 1, c, i))
    reach = maximum(TAME_SIGMAS * load(charts.deviation, single, i), TAME * limit)
    is_average = c != single and VIEW_OF[c] < JITTER
    store(if_less(0.0, limit, reach, NOTHING) if is_average else spread(NOTHING), charts.reach, c, i)


@long_step
def refresh(charts: Charts, resolution: Floats, youth: Floats, ageing: float, budget: tuple[float, float]) -> None:
    """Set the limits anew.

    `youth` is above 0 for the features that are in their warm-up, and `ageing` is the share of the age that has
    passed since the last refresh. `budget` is the false alerts allowed for each sample, and for each week.
    """
    rarity = math.log(charts.features / budget[0])
    strictness = math.sqrt(max(1.0 - math.log(budget[1]) / WEEK_RARITY, 0.25))
    for i in range(0, charts.features, LANES):
        mature = ~below(0.0, load(youth, i))
        for c in range(COUNT):
            fading = FITTED_FADING if VIEW_OF[c] in (RELATION, HOUR) else FADING
            _absorb(charts, c, i, fading * ageing, mature)
        for c in range(COUNT):
            if c != DRIFT:
                _set_limits(charts, c, i, load(resolution, i), rarity, strictness)
        store(_restlessness(charts, i), charts.restlessness, i)
        _set_drift_limits(charts, i, load(resolution, i), strictness)
        for c in range(COUNT):
            _set_reach(charts, c, i)
