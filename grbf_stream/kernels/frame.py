"""From raw values to float32 rows that do not depend on units or offsets.

A feature's origin is its first value and its unit is its first change. Both then stay fixed, so that what
the layers have learned keeps its meaning. Where they prove useless, the feature is *readmitted*: it gets a new
origin and unit, and the layers forget what they knew of it.
"""

import math

import numpy as np

from grbf_stream.kernels.arrays import Doubles, Floats, Ints
from grbf_stream.kernels.compiler import long_step, step
from grbf_stream.kernels.lanes import (
    LANES,
    Lanes,
    below,
    copysign,
    finite,
    first_lane,
    first_lanes,
    if_less,
    lane,
    load,
    load_unpadded,
    log,
    maximum,
    minimum,
    select,
    sqrt,
    store,
)
from grbf_stream.kernels.state import State, axis, scratch, table

UNSEEN, HIDDEN, LIVE = 0, 1, 2

HORIZON = 4096.0  # samples that the running mean and variance remember
REACH = 20.0  # standard deviations from the mean at which a value is clipped for learning
EARLY_REACH = 1000.0  # the same before the audit, while the spread is a guess
PROBATION = 16  # a feature that appears late is hidden for this many values; the audit takes as many changes
POISONED = 30.0  # the audit fails where the standard deviation is this many times the range of most values
FAR = 1e9  # units beyond which values grow only by their logarithm, to keep squares inside float32
WIDEST = 1e12  # the variance past which a feature needs a larger unit
ROUNDING = 1e-13  # a relative difference this small is not a change


class Frame(State):
    features: int = axis()
    started: int
    status: Floats = table("features+")
    origin: Doubles = table("features+", dtype=np.float64)
    per_unit: Doubles = table("features+", dtype=np.float64)  # 0 until the feature has changed
    seen: Doubles = table("features+", dtype=np.float64)
    mean: Doubles = table("features+", dtype=np.float64)
    variance: Doubles = table("features+", dtype=np.float64)
    peak_variance: Doubles = table("features+", dtype=np.float64)
    changes: Floats = table("features+")
    early: Doubles = table("features", PROBATION, dtype=np.float64)

    x: Floats = table("features+", scratch=True)  # the sample, with the mean where a value is missing
    tame: Floats = table("features+", scratch=True)  # the same, clipped
    gaps: int = scratch()
    missing: Ints = table("features", dtype=np.int64, scratch=True)
    readmissions: int = scratch()
    readmitted: Ints = table("features", dtype=np.int64, scratch=True)


@step
def variances(frame: Frame, i: int) -> Lanes:
    """Of the sixteen features from i on. One that never changed has the variance that a first change would give it."""
    peak = load(frame.peak_variance, i)
    return if_less(0.0, peak, maximum(load(frame.variance, i), 1e-4 * peak), 1.0 / (load(frame.seen, i) + 1.0))


@step
def variance_of(frame: Frame, j: int) -> float:
    return lane(j % LANES, variances(frame, j & -LANES))


@step
def _in_units(frame: Frame, i: int, values: Lanes) -> Lanes:
    offsets, per_unit = values - load(frame.origin, i), load(frame.per_unit, i)
    signs = if_less(ROUNDING * abs(values) + 1e-290, abs(offsets), copysign(1.0, offsets), 0.0)
    z = if_less(0.0, per_unit, offsets * per_unit, signs)
    far = below(FAR, abs(z))
    if far:
        return select(far, copysign(FAR * (1.0 + log(minimum(abs(z), 1e308) * (1.0 / FAR))), z), z)
    return z


@step
def _clipped(frame: Frame, i: int, z: Lanes) -> Lanes:
    limits = if_less(load(frame.changes, i), PROBATION, EARLY_REACH**2, REACH**2) * variances(frame, i)
    offsets = z - load(frame.mean, i)
    beyond = below(limits, offsets * offsets)
    if beyond:
        return select(beyond, load(frame.mean, i) + copysign(sqrt(limits), offsets), z)
    return z


@step
def usable(frame: Frame, i: int, values: Lanes) -> int:
    """The mask of the `values` that are present, and whose features are not hidden."""
    return finite(values) & below(HIDDEN, load(frame.status, i))


@step
def read(frame: Frame, row: Doubles) -> None:
    """Make `row` the current sample. A value that is NaN or infinite is missing."""
    frame.gaps = 0
    for i in range(0, frame.features, LANES):
        values = load_unpadded(row, i)
        present = usable(frame, i, values)
        z = select(present, _in_units(frame, i, values), load(frame.mean, i))
        store(z, frame.x, i)
        store(_clipped(frame, i, z), frame.tame, i)
        absent = ~present & first_lanes(frame.features - i)
        while absent:
            frame.missing[frame.gaps] = i + first_lane(absent)
            frame.gaps += 1
            absent &= absent - 1


@step
def _readmit(frame: Frame, j: int) -> None:
    frame.status[j] = LIVE
    if frame.readmissions == 0 or frame.readmitted[frame.readmissions - 1] != j:
        frame.readmitted[frame.readmissions] = j
        frame.readmissions += 1


@step
def _rebase(frame: Frame, j: int, origin: float, unit: float) -> None:
    frame.origin[j], frame.per_unit[j], frame.mean[j] = origin, 1.0 / unit, 0.0
    frame.variance[j] = frame.peak_variance[j] = 1.0
    frame.seen[j] = min(frame.seen[j], PROBATION)
    _readmit(frame, j)


@step
def _audit(frame: Frame, j: int) -> None:
    """Start feature j again if a wild value among its first ones set its origin, unit or variance."""
    values = frame.early[j]
    for i in range(1, PROBATION):
        while i > 0 and values[i - 1] > values[i]:
            values[i - 1], values[i] = values[i], values[i - 1]
            i -= 1
    usual = values[PROBATION - 3] - values[2]
    deviation = math.sqrt(variance_of(frame, j)) / frame.per_unit[j]
    if 1e-290 < usual < 1e308 and deviation > POISONED * usual:
        _rebase(frame, j, values[PROBATION // 2], usual / 2)


@long_step
def _look_after(frame: Frame, j: int, value: float, is_first: bool) -> None:
    changes = int(frame.changes[j])
    if changes < PROBATION and frame.per_unit[j] and (changes == 0 or frame.early[j, changes - 1] != value):
        frame.early[j, changes] = value
        frame.changes[j] += 1
        if changes + 1 == PROBATION:
            _audit(frame, j)
    if frame.variance[j] > WIDEST and frame.changes[j] >= PROBATION:
        _rebase(frame, j, value, min(math.sqrt(frame.variance[j]) / frame.per_unit[j], 1e300))
    if frame.status[j] == HIDDEN and (is_first or frame.seen[j] >= PROBATION):
        _readmit(frame, j)


@step
def _begin(frame: Frame, i: int, values: Lanes, present: int) -> Lanes:
    """Give features their origins and units, as they become known; return the `values` in those units."""
    unseen = present & below(load(frame.status, i), HIDDEN)
    if unseen:
        store(select(unseen, values, load(frame.origin, i)), frame.origin, i)
        store(select(unseen, HIDDEN, load(frame.status, i)), frame.status, i)
    z, per_unit = _in_units(frame, i, values), load(frame.per_unit, i)
    changed = present & ~below(0.0, per_unit) & below(0.0, abs(z))
    if changed:
        store(select(changed, 1.0 / minimum(abs(values - load(frame.origin, i)), 1e300), per_unit), frame.per_unit, i)
    return z


@step
def observe(frame: Frame, row: Doubles) -> None:
    """Learn the features' means and spreads from `row`, and list those that were readmitted."""
    frame.readmissions = 0
    is_first = not frame.started
    for i in range(0, frame.features, LANES):
        values, mean = load_unpadded(row, i), load(frame.mean, i)
        present = finite(values)
        frame.started |= present != 0
        offsets = _clipped(frame, i, select(present, _begin(frame, i, values, present), mean)) - mean
        seen = minimum(load(frame.seen, i) + select(present, 1.0, 0.0), HORIZON)
        gain = select(present, 1.0 / seen, 0.0)
        variance = (1.0 - gain) * (load(frame.variance, i) + gain * offsets * offsets)
        store(seen, frame.seen, i)
        store(mean + gain * offsets, frame.mean, i)
        store(variance, frame.variance, i)
        store(maximum(load(frame.peak_variance, i), variance), frame.peak_variance, i)
        young = below(load(frame.changes, i), PROBATION) & below(0.0, load(frame.per_unit, i))
        unsettled = present & (young | below(WIDEST, variance) | below(load(frame.status, i), LIVE))
        while unsettled:
            j = i + first_lane(unsettled)
            _look_after(frame, j, row[j], is_first)
            unsettled &= unsettled - 1


@step
def is_clipped(frame: Frame) -> bool:
    differences = 0
    for i in range(0, frame.features, LANES):
        differences |= below(0.0, abs(load(frame.x, i) - load(frame.tame, i)))
    return differences != 0


@step
def has_values(row: Doubles) -> bool:
    present = 0
    for i in range(0, row.size, LANES):
        present |= finite(load_unpadded(row, i))
    return present != 0
