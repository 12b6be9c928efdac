"""Telling a steady feature's creep from the seasons, before either has been learned as normal.

Creep that many steady features share, and that is as slow as weather, is a season: all of them may then go further.
Any other is kept out of the feature's limits, which would otherwise widen ahead of it.
"""

from grbf_stream._compiled.compiler import long_step, step
from grbf_stream._compiled.lanes import LANES, Lanes, below, first_lanes, load, maximum, select, store, total
from grbf_stream.arrays import Floats
from grbf_stream.monitor.charts import NOTHING, STEADY, Charts
from grbf_stream.monitor.views import COUNT, DRIFT, FIRST, LEVEL_NOW, VALUE

SHARED = 0.33  # of the steady features, and at least two, that make a season
WIDER = 5.0  # times as far as those have gone, that any may go
DAILY = 0.15  # standard deviations that a season can move in a day,
EACH_SAMPLE = 0.006  # and in a sample,
YOUNG = 300.0  # after this many, before which a drift chart cannot show how far a feature has gone
CREEPING = 0.4  # the level of a plain average from which a steady feature is not learned,
YOUNG_CREEPING = 0.28  # and the same while the baseline is young, and its limits are wide


@step
def _steady(charts: Charts, i: int) -> int:
    return below(load(charts.restlessness, i), STEADY) & first_lanes(charts.features - i)


@step
def _distance(charts: Charts, i: int) -> Lanes:
    """From the commissioned mean, in standard deviations; or 0 while there is none."""
    distance = abs(load(charts.average, DRIFT, i) - load(charts.middle, DRIFT, i)) / load(
        charts.deviation, LEVEL_NOW, i
    )
    return select(below(0.0, load(charts.count, DRIFT, i)), distance, 0.0)


@long_step
def allow_season(charts: Charts, days: float, samples: int) -> None:
    """For a baseline of this age."""
    most = min(DAILY * days, EACH_SAMPLE * (samples - YOUNG))
    while charts.season < most:
        wider, steady, moved = min(1.1 * charts.season + 0.1, most), 0.0, 0.0
        for i in range(0, charts.features, LANES):
            steady += total(select(_steady(charts, i), 1.0, 0.0))
            moved += total(select(_steady(charts, i) & below(wider, WIDER * _distance(charts, i)), 1.0, 0.0))
        if moved < max(SHARED * steady, 2.0):
            return
        charts.season = wider


@long_step
def hold(charts: Charts, youth: Floats, samples: int) -> None:
    """Drop what the charts of creeping features have seen since the last refresh."""
    for i in range(0, charts.features, LANES):
        level = load(charts.level, DRIFT, i)
        for c in range(FIRST[VALUE] + 1, DRIFT):
            level = maximum(level, load(charts.level, c, i))
        distance = _distance(charts, i)
        is_unexplained = ~below(0.0, distance) | ~below(distance, charts.season)
        held = (
            _steady(charts, i)
            & below(CREEPING if samples > YOUNG else YOUNG_CREEPING, level)
            & is_unexplained
            & ~below(0.0, load(youth, i))
        )
        for c in range(COUNT if held else 0):
            for k in range(4):
                store(select(held, 0.0, load(charts.sums, k, c, i)), charts.sums, k, c, i)
            for side in range(2):
                store(select(held, -NOTHING, load(charts.peaks, side, c, i)), charts.peaks, side, c, i)
