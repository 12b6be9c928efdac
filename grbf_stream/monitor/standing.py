"""Standing changes: faults that have been steady for so long that they are no longer news.

The feature's shift becomes its *offset*, which is taken from its values, so watching goes on from the new level.
Whatever else the fault did, such as adding noise, is excused within the *band* of shifts that it showed.
"""

import math

import numpy as np

from grbf_stream._compiled.compiler import long_step, step
from grbf_stream._compiled.state import State, axis, table
from grbf_stream.arrays import Doubles, Floats
from grbf_stream.monitor import baseline, excursions
from grbf_stream.monitor.baseline import Baseline
from grbf_stream.monitor.excursions import GAINS, Excursions
from grbf_stream.monitor.views import FIRST, VALUE, VALUE_NOW

HOURS = 40.0
FEWEST = 40.0  # samples; a quarter of the warm-up,
MOST = 200.0  # within these
WORSENING = 0.6  # of the slow average's standard deviation, from one half of that time to the next
BY_CHANCE = 3.0  # and as many standard errors
CONSTANT = 0.3  # of its resolution, the most standard deviation of a feature that counts as one
WIDER = 0.17  # of its width is added to each side of a band
GONE = 0.3  # of the offset may be left when the feature has returned,
RETURNING = 16.0  # for this many samples
PLAIN = 2.6  # standard deviations of its value, from which a change is not lost among the seasons


class Standing(State):
    features: int = axis()
    status: Floats = table("features+")  # 1 for a feature that has one
    listed: int  # how many do
    offset: Doubles = table("features+", dtype=np.float64)
    accepted: Doubles = table("features+", dtype=np.float64)  # the part of the offset that is there to stay
    accepted_width: Floats = table("features+")  # times its limits, within which an accepted feature is excused
    band: Doubles = table(2, len(GAINS), "features+", dtype=np.float64)  # the highest and lowest of each average
    back: Floats = table("features+")  # samples in a row for which the change has seemed gone
    # The present half of the time that a blamed feature must be steady for.
    began: Doubles = table("features+", dtype=np.float64)  # seconds
    stretch: Floats = table("features+")  # times its usual length; it doubles while the fault worsens
    count: Doubles = table("features+", dtype=np.float64)
    means: Doubles = table(2, "features+", dtype=np.float64)  # of the shift, in this half and the last (or NaN)
    seen: Doubles = table(2, len(GAINS), "features+", dtype=np.float64)  # like `band`


@step
def lasting(horizon: int) -> tuple[float, float]:
    """The seconds and the samples for which a fault must be steady, after a warm-up of `horizon` samples."""
    return 3600.0 * HOURS, min(max(0.25 * horizon, FEWEST), MOST)


@step
def change(standing: Standing, j: int) -> float:
    """The part of the offset that an excursion is measured with."""
    return standing.offset[j] - standing.accepted[j]


@step
def _begin_half(standing: Standing, j: int, seconds: float) -> None:
    standing.began[j] = seconds
    standing.count[j] = 0.0
    standing.means[1, j] = standing.means[0, j]
    for k in range(len(GAINS)):
        standing.seen[0, k, j], standing.seen[1, k, j] = -math.inf, math.inf


@long_step
def begin(standing: Standing, j: int, seconds: float) -> None:
    """The feature has been blamed, or has become worse."""
    _begin_half(standing, j, seconds)
    standing.means[1, j] = math.nan
    standing.stretch[j] = 1.0


@long_step
def is_steady(standing: Standing, excursion: Excursions, normal: Baseline, j: int, seconds: float) -> bool:
    """Take a blamed feature's latest shift. True at the end of a half in which it was no worse than in the last."""
    standing.count[j] += 1.0
    mean = standing.means[0, j] if standing.count[j] > 1.0 else 0.0
    standing.means[0, j] = mean + (excursion.shifts[0, j] - mean) / standing.count[j]
    for k in range(len(GAINS)):
        standing.seen[0, k, j] = max(standing.seen[0, k, j], excursion.shifts[k, j])
        standing.seen[1, k, j] = min(standing.seen[1, k, j], excursion.shifts[k, j])
    least_seconds, least_samples = lasting(normal.horizon)
    half = 0.5 * standing.stretch[j]
    if seconds - standing.began[j] < half * least_seconds or standing.count[j] < half * least_samples:
        return False
    view = int(excursion.measured_in[j])
    single, slow = normal.charts.deviation[FIRST[view], j], normal.charts.deviation[FIRST[view] + 2, j]
    noise = max(
        WORSENING * slow * (1.0 - 1.0 / normal.charts.restlessness[j]),
        BY_CHANCE * single * math.sqrt(2.0 / standing.count[j]),
    )
    growth = abs(standing.means[0, j]) - abs(standing.means[1, j])
    if growth <= noise * baseline.unit(normal, view, j):
        return True
    standing.stretch[j] = min(2.0 * standing.stretch[j], 4.0) if growth > 0.0 else 1.0
    _begin_half(standing, j, seconds)
    return False


@step
def has_come_alive(standing: Standing, normal: Baseline, j: int) -> bool:
    """Whether a feature that was constant has varied in this half, as a standby machine's does once it is in use."""
    was_constant = normal.charts.variance[VALUE_NOW, j] < (CONSTANT * normal.resolution[j]) ** 2
    return was_constant and standing.seen[0, 0, j] > standing.seen[1, 0, j]


@step
def set_status(standing: Standing, j: int, is_standing: bool) -> None:
    standing.listed += int(is_standing) - int(standing.status[j] != 0.0)
    standing.status[j] = is_standing
    standing.back[j] = 0.0


@long_step
def stand(standing: Standing, excursion: Excursions, normal: Baseline, j: int) -> None:
    """Make the present half's shifts a standing change."""
    mean = standing.means[0, j]
    is_shifted = abs(mean) > GONE * excursions.limit(excursion, normal, 2, j)
    standing.offset[j] = standing.accepted[j] + (mean if is_shifted else 0.0)
    for k in range(len(GAINS)):
        high, low = standing.seen[0, k, j], standing.seen[1, k, j]
        usual = excursions.limit(excursion, normal, k, j)
        standing.band[0, k, j] = max(high + WIDER * (high - low), usual, mean + 0.5 * usual)
        standing.band[1, k, j] = min(low - WIDER * (high - low), -usual, mean - 0.5 * usual)
    set_status(standing, j, True)
    excursions.rebase(excursion, normal, j)


@step
def excuses(standing: Standing, excursion: Excursions, normal: Baseline, j: int) -> bool:
    """Whether the feature lies within what was accepted, or between its standing change and where it was before."""
    is_within = standing.status[j] != 0.0
    is_accepted = standing.accepted_width[j] > 0.0
    for k in range(len(GAINS)):
        shift = excursion.shifts[k, j]
        is_within &= standing.band[1, k, j] <= shift <= standing.band[0, k, j]
        is_accepted &= abs(shift) <= standing.accepted_width[j] * excursions.limit(excursion, normal, k, j)
    return is_within or is_accepted


@step
def _is_plainly_back(normal: Baseline, j: int, offset: float) -> bool:
    """By its value alone. What is expected of a restless feature can follow it back, so that no shift shows."""
    charts, shift = normal.charts, offset * normal.scaler.per_unit[j]
    left = charts.average[FIRST[VALUE] + 2, j] - charts.middle[VALUE_NOW, j] + shift
    return abs(shift) > PLAIN * charts.deviation[VALUE_NOW, j] and left / shift < GONE


@long_step
def has_ended(standing: Standing, excursion: Excursions, normal: Baseline, j: int, is_odd: bool) -> bool:
    """Take a sample of a feature that has a standing change, and end the change if it has gone."""
    offset = change(standing, j)
    is_back = (excursion.shifts[1, j] / offset < GONE or _is_plainly_back(normal, j, offset)) if offset else not is_odd
    standing.back[j] = standing.back[j] + 1.0 if is_back else 0.0
    if standing.back[j] < (RETURNING if offset else lasting(normal.horizon)[1]):
        return False
    set_status(standing, j, False)
    standing.offset[j] = standing.accepted[j]
    if offset:
        excursions.rebase(excursion, normal, j)
    return True
