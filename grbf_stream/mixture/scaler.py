"""From raw values to float32 rows that do not depend on units or offsets.

A feature's origin is its first value and its unit is its first change. Both then stay fixed, so that what
the layers have learned keeps its meaning. Where they prove useless, the feature is *readmitted*: it gets a new
origin and unit, and the layers forget what they knew of it.
"""

import math

import numpy as np

from grbf_stream._compiled.compiler import long_step, step
from grbf_stream._compiled.lanes import (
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
from grbf_stream._compiled.state import State, axis, scratch, table
from grbf_stream.arrays import Doubles, Floats, Ints

UNSEEN, HIDDEN, LIVE = 0, 1, 2

HORIZON = 4096.0  # samples that the running mean and variance remember
REACH = 20.0  # standard deviations from the mean at which a value is clipped for learning
EARLY_REACH = 1000.0  # the same before the audit, while the spread is a guess
PROBATION = 16  # a feature that appears late is hidden for this many values; the audit takes as many changes
POISONED = 30.0  # the audit fails where the standard deviation is this many times the range of most values
FAR = 1e9  # units beyond which values grow only by their logarithm, to keep squares inside float32
WIDEST = 1e12  # the variance past which a feature needs a larger unit
ROUNDING = 1e-13  # a relative difference this small is not a change


class Scaler(State):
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
def variances(scaler: Scaler, i: int) -> Lanes:
    """Of the sixteen features from i on. One that never changed has the variance that a first change would give it."""
    peak = load(scaler.peak_variance, i)
    return if_less(0.0, peak, maximum(load(scaler.variance, i), 1e-4 * peak), 1.0 / (load(scaler.seen, i) + 1.0))


@step
def variance_of(scaler: Scaler, j: int) -> float:
    return lane(j % LANES, variances(scaler, j & -LANES))


@step
def _in_units(scaler: Scaler, i: int, values: Lanes) -> Lanes:
    offsets, per_unit = values - load(scaler.origin, i), load(scaler.per_unit, i)
    signs = if_less(ROUNDING * abs(values) + 1e-290, abs(offsets), copysign(1.0, offsets), 0.0)
    z = if_less(0.0, per_unit, offsets * per_unit, signs)
    far = below(FAR, abs(z))
    if far:
        return select(far, copysign(FAR * (1.0 + log(minimum(abs(z), 1e308) * (1.0 / FAR))), z), z)
    return z


@step
def _clipped(scaler: Scaler, i: int, z: Lanes) -> Lanes:
    limits = if_less(load(scaler.changes, i), PROBATION, EARLY_REACH**2, REACH**2) * variances(scaler, i)
    offsets = z - load(scaler.mean, i)
    beyond = below(limits, offsets * offsets)
    if beyond:
        return select(beyond, load(scaler.mean, i) + copysign(sqrt(limits), offsets), z)
    return z


@step
def usable(scaler: Scaler, i: int, values: Lanes) -> int:
    """The mask of the `values` that are present, and whose features are not hidden."""
    return finite(values) & below(HIDDEN, load(scaler.status, i))


@step
def read(scaler: Scaler, row: Doubles) -> None:
    """Make `row` the current sample. A value that is NaN or infinite is missing."""
    scaler.gaps = 0
    for i in range(0, scaler.features, LANES):
        values = load_unpadded(row, i)
        present = usable(scaler, i, values)
        z = select(present, _in_units(scaler, i, values), load(scaler.mean, i))
        store(z, scaler.x, i)
        store(_clipped(scaler, i, z), scaler.tame, i)
        absent = ~present & first_lanes(scaler.features - i)
        while absent:
            scaler.missing[scaler.gaps] = i + first_lane(absent)
            scaler.gaps += 1
            absent &= absent - 1


@step
def _readmit(scaler: Scaler, j: int) -> None:
    scaler.status[j] = LIVE
    if scaler.readmissions == 0 or scaler.readmitted[scaler.readmissions - 1] != j:
        scaler.readmitted[scaler.readmissions] = j
        scaler.readmissions += 1


@step
def _rebase(scaler: Scaler, j: int, origin: float, unit: float) -> None:
    scaler.origin[j] = origin
    scaler.per_unit[j] = 1.0 / unit
    scaler.mean[j] = 0.0
    scaler.variance[j] = scaler.peak_variance[j] = 1.0
    scaler.seen[j] = min(scaler.seen[j], PROBATION)
    _readmit(scaler, j)


@step
def forget(scaler: Scaler, j: int) -> None:
    """Take feature j as never seen."""
    scaler.status[j] = UNSEEN
    scaler.per_unit[j] = scaler.seen[j] = scaler.changes[j] = 0.0
    scaler.mean[j] = scaler.variance[j] = scaler.peak_variance[j] = 0.0


@step
def _audit(scaler: Scaler, j: int) -> None:
    """Start feature j again if a wild value among its first ones set its origin, unit or variance."""
    values = scaler.early[j]
    for i in range(1, PROBATION):
        while i > 0 and values[i - 1] > values[i]:
            values[i - 1], values[i] = values[i], values[i - 1]
            i -= 1
    usual = values[PROBATION - 3] - values[2]
    deviation = math.sqrt(variance_of(scaler, j)) / scaler.per_unit[j]
    if 1e-290 < usual < 1e308 and deviation > POISONED * usual:
        _rebase(scaler, j, values[PROBATION // 2], usual / 2)


@long_step
def _look_after(scaler: Scaler, j: int, value: float, is_first: bool) -> None:
    changes = int(scaler.changes[j])
    if changes < PROBATION and scaler.per_unit[j] and (changes == 0 or scaler.early[j, changes - 1] != value):
        scaler.early[j, changes] = value
        scaler.changes[j] += 1
        if changes + 1 == PROBATION:
            _audit(scaler, j)
    if scaler.variance[j] > WIDEST and scaler.changes[j] >= PROBATION:
        _rebase(scaler, j, value, min(math.sqrt(scaler.variance[j]) / scaler.per_unit[j], 1e300))
    if scaler.status[j] == HIDDEN and (is_first or scaler.seen[j] >= PROBATION):
        _readmit(scaler, j)


@step
def _begin(scaler: Scaler, i: int, values: Lanes, present: int) -> Lanes:
    """Give features their origins and units, as they become known; return the `values` in those units."""
    unseen = present & below(load(scaler.status, i), HIDDEN)
    if unseen:
        store(select(unseen, values, load(scaler.origin, i)), scaler.origin, i)
        store(select(unseen, HIDDEN, load(scaler.status, i)), scaler.status, i)
    z, per_unit = _in_units(scaler, i, values), load(scaler.per_unit, i)
    changed = present & ~below(0.0, per_unit) & below(0.0, abs(z))
    if changed:
        store(select(changed, 1.0 / minimum(abs(values - load(scaler.origin, i)), 1e300), per_unit), scaler.per_unit, i)
    return z


@step
def observe(scaler: Scaler, row: Doubles) -> None:
    """Learn the features' means and spreads from `row`, and list those that were readmitted."""
    scaler.readmissions = 0
    is_first = not scaler.started
    for i in range(0, scaler.features, LANES):
        values, mean = load_unpadded(row, i), load(scaler.mean, i)
        present = finite(values)
        scaler.started |= present != 0
        offsets = _clipped(scaler, i, select(present, _begin(scaler, i, values, present), mean)) - mean
        seen = minimum(load(scaler.seen, i) + select(present, 1.0, 0.0), HORIZON)
        gain = select(present, 1.0 / seen, 0.0)
        variance = (1.0 - gain) * (load(scaler.variance, i) + gain * offsets * offsets)
        store(seen, scaler.seen, i)
        store(mean + gain * offsets, scaler.mean, i)
        store(variance, scaler.variance, i)
        store(maximum(load(scaler.peak_variance, i), variance), scaler.peak_variance, i)
        young = below(load(scaler.changes, i), PROBATION) & below(0.0, load(scaler.per_unit, i))
        unsettled = present & (young | below(WIDEST, variance) | below(load(scaler.status, i), LIVE))
        while unsettled:
            j = i + first_lane(unsettled)
            _look_after(scaler, j, row[j], is_first)
            unsettled &= unsettled - 1


@step
def is_clipped(scaler: Scaler) -> bool:
    differences = 0
    for i in range(0, scaler.features, LANES):
        differences |= below(0.0, abs(load(scaler.x, i) - load(scaler.tame, i)))
    return differences != 0


@step
def has_values(row: Doubles) -> bool:
    present = 0
    for i in range(0, row.size, LANES):
        present |= finite(load_unpadded(row, i))
    return present != 0
