"""From raw values to float32 rows that do not depend on units or offsets.

A feature's origin is its first value and its unit is its first change. Both then stay fixed, so that what
the layers have learned keeps its meaning. Where they prove useless, the feature is *readmitted*: it gets a new
origin and unit, and the layers forget what they knew of it.
"""

import math

import numpy as np

from grbf_stream.kernels.compiler import step
from grbf_stream.kernels.state import Doubles, Floats, Ints, State, axis, scratch, table

UNSEEN, HIDDEN, LIVE = 0, 1, 2

HORIZON = 4096.0  # samples that the running mean and variance remember
REACH = 20.0  # standard deviations from the mean at which a value is clipped for learning
EARLY_REACH = 1000.0  # the same before the audit, while the spread is a guess
PROBATION = 16  # a feature that appears late is hidden for this many values; the audit takes as many changes
POISONED = 30.0  # the audit fails where the standard deviation is this many times the range of most values
FAR = 1e9  # units beyond which values grow only by their logarithm, to keep squares inside float32
ROUNDING = 1e-13  # a relative difference this small is not a change


class Frame(State):
    features: int = axis()
    started: int
    status: Ints = table("features", dtype=np.int64)
    origin: Doubles = table("features", dtype=np.float64)
    per_unit: Doubles = table("features", dtype=np.float64)  # 0 until the feature has changed
    seen: Doubles = table("features", dtype=np.float64)
    mean: Doubles = table("features", dtype=np.float64)
    variance: Doubles = table("features", dtype=np.float64)
    peak_variance: Doubles = table("features", dtype=np.float64)
    changes: Ints = table("features", dtype=np.int64)
    early: Doubles = table("features", PROBATION, dtype=np.float64)

    x: Floats = table("features+", scratch=True)  # the sample, with the mean where a value is missing
    tame: Floats = table("features+", scratch=True)  # the same, clipped
    gaps: int = scratch()
    missing: Ints = table("features", dtype=np.int64, scratch=True)
    readmissions: int = scratch()
    readmitted: Ints = table("features", dtype=np.int64, scratch=True)


@step
def variance_of(frame: Frame, j: int) -> float:
    """Feature j's variance. One that never changed has the variance that a first change would give it."""
    if frame.peak_variance[j] == 0.0:
        return 1.0 / (frame.seen[j] + 1.0)
    return max(frame.variance[j], 1e-4 * frame.peak_variance[j])


@step
def _in_units(frame: Frame, j: int, value: float) -> float:
    offset = value - frame.origin[j]
    if frame.per_unit[j] == 0.0:
        return math.copysign(1.0, offset) if abs(offset) > ROUNDING * abs(value) + 1e-290 else 0.0
    z = offset * frame.per_unit[j]
    if abs(z) > FAR:
        return math.copysign(FAR * (1.0 + math.log(min(abs(z), 1e308) / FAR)), z)
    return z


@step
def _clipped(frame: Frame, j: int, z: float) -> float:
    reach = REACH if frame.changes[j] >= PROBATION else EARLY_REACH
    limit = reach * reach * variance_of(frame, j)
    offset = z - frame.mean[j]
    return z if offset * offset <= limit else frame.mean[j] + math.copysign(math.sqrt(limit), offset)


@step
def read(frame: Frame, row: Doubles) -> None:
    """Make `row` the current sample. A value that is NaN or infinite is missing."""
    gaps = 0
    for j in range(frame.features):
        if frame.status[j] == LIVE and math.isfinite(row[j]):
            z = _in_units(frame, j, row[j])
            frame.x[j], frame.tame[j] = z, _clipped(frame, j, z)
        else:
            frame.x[j] = frame.tame[j] = frame.mean[j]
            frame.missing[gaps] = j
            gaps += 1
    frame.gaps = gaps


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


@step
def observe(frame: Frame, row: Doubles) -> None:
    """Learn the features' means and spreads from `row`, and list those that were readmitted."""
    frame.readmissions = 0
    is_first = not frame.started
    for j in range(frame.features):
        value = row[j]
        if not math.isfinite(value):
            continue
        frame.started = 1
        if frame.status[j] == UNSEEN:
            frame.origin[j], frame.status[j] = value, HIDDEN
        z = _in_units(frame, j, value)
        if frame.per_unit[j] == 0.0 and z != 0.0:
            frame.per_unit[j] = 1.0 / min(abs(value - frame.origin[j]), 1e300)
        offset = _clipped(frame, j, z) - frame.mean[j]
        frame.seen[j] = min(frame.seen[j] + 1.0, HORIZON)
        gain = 1.0 / frame.seen[j]
        frame.mean[j] += gain * offset
        frame.variance[j] = (1.0 - gain) * (frame.variance[j] + gain * offset * offset)
        frame.peak_variance[j] = max(frame.peak_variance[j], frame.variance[j])
        changes = frame.changes[j]
        if changes < PROBATION and frame.per_unit[j] and (changes == 0 or frame.early[j, changes - 1] != value):
            frame.early[j, changes] = value
            frame.changes[j] += 1
            if changes + 1 == PROBATION:
                _audit(frame, j)
        if frame.variance[j] > 1e12 and frame.changes[j] >= PROBATION:
            _rebase(frame, j, value, min(math.sqrt(frame.variance[j]) / frame.per_unit[j], 1e300))
        if frame.status[j] == HIDDEN and (is_first or frame.seen[j] >= PROBATION):
            _readmit(frame, j)


@step
def is_clipped(frame: Frame) -> bool:
    differences = 0
    for j in range(frame.features):
        differences += frame.x[j] != frame.tame[j]
    return differences > 0


@step
def has_values(row: Doubles) -> bool:
    present = 0
    for value in row:
        present += math.isfinite(value)
    return present > 0
