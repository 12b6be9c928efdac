"""How far each feature is from normal while it is out of its limits, or has a standing change.

A chart's averages are clipped and its level follows the seasons. An excursion's are neither: they are measured from
where the feature was when it began, in the user's units.
"""

import math

import numpy as np

from grbf_stream._compiled.compiler import long_step, step
from grbf_stream._compiled.state import State, axis, table
from grbf_stream.arrays import Doubles, Floats
from grbf_stream.monitor import baseline, charts
from grbf_stream.monitor.baseline import Baseline
from grbf_stream.monitor.views import DRIFT, FAST, FIRST, FOLLOWED, HOUR, LEVEL, RELATION, SLOW, VALUE

GAINS = np.array([1.0, FAST, SLOW])
SHOWS = 0.7  # the level at which a view shows the excursion
UNSETTLED = 16.0  # samples
GRADUAL = 0.6
UNSEEN = 0.2  # of a feature's range, the furthest outside it that a value is expected
WORSE = 1.3  # times the shift that was last reported
SETTLING = 20.0  # samples after a report in which the averages still rise towards the same shift


class Excursions(State):
    features: int = axis()
    measured_in: Floats = table("features+")  # a view
    is_gradual: Floats = table("features+")  # it crept, so that its operating level kept up
    anchor: Floats = table("features+")  # that view's operating level when it began
    shifts: Doubles = table(len(GAINS), "features+", dtype=np.float64)
    reported: Doubles = table("features+", dtype=np.float64)  # the size of the fast shift
    unreported: Floats = table("features+")  # samples since


@step
def shown(normal: Baseline, view: int, j: int) -> float:
    """The highest level among the first three charts of a view."""
    levels = normal.charts.level
    return max(levels[FIRST[view], j], levels[FIRST[view] + 1, j], levels[FIRST[view] + 2, j])


@step
def limit(excursions: Excursions, normal: Baseline, k: int, j: int) -> float:
    """The shift at which average k would alert, in the user's units."""
    view = int(excursions.measured_in[j])
    return normal.charts.limits[0, FIRST[view] + k, j] * baseline.unit(normal, view, j)


@step
def _shift(excursions: Excursions, normal: Baseline, j: int, value: float) -> float:
    """From what was expected of the feature, which is never far outside the range that it has had."""
    view = int(excursions.measured_in[j])
    if not normal.scaler.per_unit[j]:
        return value - normal.scaler.origin[j]
    followed = normal.operating[view, j] if view < FOLLOWED else 0.0
    shift = (normal.views[view, j] + followed - excursions.anchor[j]) * baseline.unit(normal, view, j)
    (least, most), z = baseline.known_range(normal, j), normal.z[j]
    if not (least < most and abs(shift) < math.inf):
        return shift
    slack, unit = UNSEEN * (most - least), baseline.unit(normal, VALUE, j)
    return min(max(shift, (z - most - slack) * unit), (z - least + slack) * unit)


@long_step
def begin(excursions: Excursions, normal: Baseline, j: int, value: float, offset: float) -> None:
    view = LEVEL
    if shown(normal, RELATION, j) > SHOWS and baseline.is_related(normal, j):
        view = RELATION
    elif shown(normal, HOUR, j) > max(shown(normal, LEVEL, j), SHOWS):
        view = HOUR
    elif max(normal.charts.level[DRIFT, j], shown(normal, VALUE, j)) > 1.0 > shown(normal, LEVEL, j) / SHOWS:
        view = VALUE
    excursions.is_gradual[j] = view == VALUE and max(shown(normal, RELATION, j), shown(normal, LEVEL, j)) < GRADUAL
    is_steady = charts.is_steady(normal.charts, j) and normal.charts.count[DRIFT, j] > 0.0 and view != HOUR
    view = VALUE if is_steady else view
    excursions.measured_in[j] = view
    if view == VALUE:
        is_commissioned = is_steady or normal.charts.level[DRIFT, j] > SHOWS
        excursions.anchor[j] = normal.charts.middle[DRIFT if is_commissioned else FIRST[VALUE], j]
    else:
        excursions.anchor[j] = normal.operating[view, j]
    for k in range(len(GAINS)):
        average = normal.charts.average[FIRST[view] + k, j] - (excursions.anchor[j] if view == VALUE else 0.0)
        excursions.shifts[k, j] = offset + average * baseline.unit(normal, view, j)
    follow(excursions, normal, j, value, offset)


@long_step
def follow(excursions: Excursions, normal: Baseline, j: int, value: float, offset: float) -> bool:
    """Take the conditioned `value`, from which `offset` was taken. Returns whether there was a shift to measure."""
    shift = _shift(excursions, normal, j, value) + offset
    if not abs(shift) < 1e300:
        return False
    for k in range(len(GAINS)):
        excursions.shifts[k, j] += GAINS[k] * (shift - excursions.shifts[k, j])
    return True


@step
def report(excursions: Excursions, j: int) -> None:
    excursions.reported[j] = abs(excursions.shifts[1, j])
    excursions.unreported[j] = 0.0


@step
def is_worse(excursions: Excursions, normal: Baseline, j: int) -> bool:
    """Whether the shift has grown enough, since it was last reported, to be reported again."""
    size, reported = abs(excursions.shifts[1, j]), excursions.reported[j]
    excursions.unreported[j] += 1.0
    if excursions.unreported[j] < SETTLING:
        excursions.reported[j] = max(reported, size)
    elif size > max(WORSE * reported, reported + limit(excursions, normal, 1, j)):
        report(excursions, j)
        return True
    return False


@long_step
def rebase(excursions: Excursions, normal: Baseline, j: int) -> None:
    """The feature's offset has just changed, so that it stands where it did when the excursion began."""
    view = int(excursions.measured_in[j])
    if view != LEVEL:
        normal.followed[j] = 0.0
    if view < FOLLOWED:
        normal.operating[view, j] = normal.trusted[view, j] = excursions.anchor[j]
    normal.unsettled = int(UNSETTLED)
    normal.z[j] = normal.views[LEVEL, j] = normal.past.past[0, j] = math.nan  # this sample had the old offset
    charts.settle(normal.charts, j)
    charts.drop_peaks(normal.charts, j)
