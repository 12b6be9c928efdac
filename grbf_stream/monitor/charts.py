"""Control charts: moving averages of the views, and what they have seen, from which `calibration` sets their limits.

A chart's *level* is its distance from its middle as a share of the distance to its limit, so 1 is the threshold.
What is learned takes effect only at a refresh, so limits always come from earlier samples than they judge.
"""

import math

from grbf_stream._compiled.compiler import long_step, step
from grbf_stream._compiled.lanes import (
    LANES,
    Lanes,
    highest,
    if_less,
    load,
    maximum,
    minimum,
    spread,
    store,
)
from grbf_stream._compiled.state import State, axis, table
from grbf_stream.arrays import Floats
from grbf_stream.monitor.views import (
    COUNT,
    GAINS,
    VIEW_OF,
)

BEYOND = 1.2  # times the furthest that a chart has been, the least that its limit is
GROWTH = 2.9  # times its limit, the most that one excursion counts for
STEADY = 1.4  # the most restlessness of a steady feature
RAISED = 0.36  # the level of a slow average that may still hold a shift
ENDED = 0.42  # the shift has ended when a faster average shows less than this share of it,
ENDED_SIGMAS = 1.9  # by this many of its standard deviations,
ENDED_LATER = 0.5  # and this many more with the logarithm of the time for which it has been asked
NOTHING = 1e30


class Charts(State):
    features: int = axis()
    average: Floats = table(COUNT, "features+")
    gain: Floats = table(COUNT, "features+")  # falls to the chart's own, from 1 at its first value
    # Calibration.
    count: Floats = table(COUNT, "features+")
    weight: Floats = table(COUNT, "features+")  # the count, faded
    middle: Floats = table(COUNT, "features+")
    variance: Floats = table(COUNT, "features+")
    roughness: Floats = table(COUNT, "features+")  # the mean squared change from one value to the next
    extremes: Floats = table(2, COUNT, "features+")  # the highest average, and the lowest with its sign turned
    deviation: Floats = table(COUNT, "features+")  # the standard deviation, with its floor
    limits: Floats = table(2, COUNT, "features+")  # above and below the middle; 0 until there are any
    reach: Floats = table(COUNT, "features+")  # of the values that it takes, so that one cannot carry an average far
    # How many times as far a feature's averages wander as they would if its values were independent.
    restlessness: Floats = table("features+")
    season: float  # standard deviations that any feature may creep: see `creep`
    # Since the last refresh.
    sums: Floats = table(4, COUNT, "features+")  # of ones, offsets from the middle, their squares, squared changes
    peaks: Floats = table(2, COUNT, "features+")  # like `extremes`

    change: Floats = table(COUNT, "features+", scratch=True)  # NaN where there is nothing to learn
    level: Floats = table(COUNT, "features+", scratch=True)
    highest: Floats = table("features+", scratch=True)  # each feature's level


@step
def within_limits(charts: Charts, c: int, i: int, values: Lanes) -> Lanes:
    """The `values`, clipped at the limits of chart c. NaN stays."""
    middle, above, under = load(charts.middle, c, i), load(charts.limits, 0, c, i), load(charts.limits, 1, c, i)
    return if_less(0.0, above, minimum(middle + above, maximum(middle - under, values)), values)


@step
def _average(charts: Charts, c: int, i: int, values: Lanes) -> Lanes:
    """Move chart c by the `values`, and return their levels."""
    gain, average, middle = load(charts.gain, c, i), load(charts.average, c, i), load(charts.middle, c, i)
    reach = load(charts.reach, c, i)
    tame = minimum(middle + reach, maximum(middle - reach, values))
    moved = tame if GAINS[c] == 1.0 else average + gain * (tame - average) + 1e-20  # never subnormal
    store(if_less(-math.inf, moved, moved, average), charts.average, c, i)
    store(if_less(gain, 4.0 * GAINS[c], moved - average, math.nan), charts.change, c, i)
    store(if_less(-math.inf, moved, maximum(gain - 0.5 * gain * gain, GAINS[c]), gain), charts.gain, c, i)
    limit = if_less(middle, moved, load(charts.limits, 0, c, i), load(charts.limits, 1, c, i))
    return if_less(0.0, limit, maximum(abs(moved - middle) / limit, 0.0), 0.0)


@step
def move(charts: Charts, views: Floats, skipped: int) -> float:
    """Take one value of each view but the `skipped` one. NaN is missing. Returns the highest level."""
    top = spread(0.0)
    for i in range(0, charts.features, LANES):
        own = spread(0.0)
        for c in range(COUNT):
            level = _average(charts, c, i, spread(math.nan) if VIEW_OF[c] == skipped else load(views, VIEW_OF[c], i))
            store(level, charts.level, c, i)
            own = maximum(own, level)
        store(own, charts.highest, i)
        top = maximum(top, own)
    return highest(top)


@step
def note_peaks(charts: Charts) -> None:
    for i in range(0, charts.features, LANES):
        for c in range(COUNT):
            average = load(charts.average, c, i) + 0.0 * load(charts.change, c, i)  # NaN with the change
            store(maximum(average, load(charts.peaks, 0, c, i)), charts.peaks, 0, c, i)
            store(maximum(0.0 - average, load(charts.peaks, 1, c, i)), charts.peaks, 1, c, i)


@long_step
def learn(charts: Charts, weight: float) -> None:
    """Count the present averages towards the moments, as this many samples."""
    for i in range(0, charts.features, LANES):
        for c in range(COUNT):
            change = load(charts.change, c, i)
            share = if_less(-math.inf, change, weight, 0.0)
            offset = load(charts.average, c, i) - load(charts.middle, c, i)
            store(load(charts.sums, 0, c, i) + share, charts.sums, 0, c, i)
            store(load(charts.sums, 1, c, i) + share * offset, charts.sums, 1, c, i)
            store(load(charts.sums, 2, c, i) + share * offset * offset, charts.sums, 2, c, i)
            store(load(charts.sums, 3, c, i) + maximum(weight * change * change, 0.0), charts.sums, 3, c, i)


@step
def is_steady(charts: Charts, j: int) -> bool:
    return charts.restlessness[j] < STEADY


@long_step
def drop_peaks(charts: Charts, j: int) -> None:
    for c in range(COUNT):
        charts.peaks[0, c, j] = charts.peaks[1, c, j] = -NOTHING
        for k in range(4):
            charts.sums[k, c, j] = 0.0


@long_step
def admit_peaks(charts: Charts, j: int) -> None:
    """Widen a feature's limits to take in its peaks now, ahead of the next refresh."""
    for c in range(COUNT):
        for side in range(2):
            limit, furthest = charts.limits[side, c, j], charts.peaks[side, c, j] - (1 - 2 * side) * charts.middle[c, j]
            charts.limits[side, c, j] = max(limit, BEYOND * min(furthest, GROWTH * limit))


@long_step
def overlook(charts: Charts, j: int) -> None:
    """Learn nothing of feature j from this sample."""
    for c in range(COUNT):
        charts.change[c, j] = math.nan


@long_step
def settle(charts: Charts, j: int) -> None:
    """Put a feature's averages back at their middles."""
    charts.highest[j] = 0.0
    for c in range(COUNT):
        charts.level[c, j] = 0.0
        charts.average[c, j] = charts.middle[c, j]


@long_step
def forget(charts: Charts, j: int) -> None:
    drop_peaks(charts, j)
    for c in range(COUNT):
        charts.gain[c, j] = 1.0
        charts.reach[c, j] = NOTHING
        charts.average[c, j] = charts.middle[c, j] = charts.count[c, j] = charts.weight[c, j] = 0.0
        charts.variance[c, j] = charts.roughness[c, j] = 0.0
        for k in range(2):
            charts.extremes[k, c, j] = -NOTHING
            charts.limits[k, c, j] = 0.0


@step
def hasten(charts: Charts, j: int, length: float) -> None:
    """A slow average forgets a shift at once when a faster one shows that it has ended."""
    sigmas = ENDED_SIGMAS + ENDED_LATER * math.log1p(length / 100.0)
    for c in range(1, COUNT):
        if VIEW_OF[c] == VIEW_OF[c - 1] and GAINS[c - 1] < 1.0 and charts.level[c, j] > RAISED:
            shift = charts.average[c, j] - charts.middle[c, j]
            left = (charts.average[c - 1, j] - charts.middle[c, j]) / shift
            if left < ENDED and abs(shift) * (1.0 - left) > sigmas * charts.deviation[c - 1, j]:
                charts.average[c, j] = charts.middle[c, j] + max(left, 0.0) * shift
