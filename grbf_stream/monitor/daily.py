"""Each feature's mean and spread at each time of day. It is used for the features that it predicts."""

import math

from grbf_stream._compiled.compiler import long_step, step
from grbf_stream._compiled.lanes import LANES, finite, if_less, load, maximum, minimum, select, sqrt, store
from grbf_stream._compiled.state import State, axis, table
from grbf_stream.arrays import Floats
from grbf_stream.rows.lengths import DAY

SLOTS = 48
HELPS = 0.6  # the share of a feature's variance that the profile may leave, on days that it had not seen
POOLING = 0.3  # of a slot's variance comes from that of the whole day
SOONEST = 1.5 * DAY


class Profile(State):
    features: int = axis()
    slots: int = axis()  # SLOTS, or 0 where there is no profile
    slot: int
    count: Floats = table("slots", "features+")
    mean: Floats = table("slots", "features+")
    variance: Floats = table("slots", "features+")
    errors: Floats = table(2, "features+")  # summed squares: about the profile, and about the feature's mean
    pooled: Floats = table("features+")  # the variance that the profile leaves; 0 where it does not help
    # The present slot as it stood when it began. `expected` is NaN if it had not been seen.
    expected: Floats = table("features+")
    spread: Floats = table("features+")


@long_step
def enter(profile: Profile, slot: int) -> None:
    profile.slot = slot
    for i in range(0, profile.features, LANES):
        count, pooled = load(profile.count, slot, i), load(profile.pooled, i)
        prior = POOLING * maximum(count, 6.0)
        variance = (count * load(profile.variance, slot, i) + prior * pooled) / (count + prior)
        store(if_less(0.0, count, load(profile.mean, slot, i), math.nan), profile.expected, i)
        store(if_less(0.0, pooled, sqrt(variance), math.nan), profile.spread, i)


@step
def follow(profile: Profile, stamp: float) -> None:
    slot = int((stamp - DAY * math.floor(stamp / DAY)) * (SLOTS / DAY)) % SLOTS
    if slot != profile.slot and profile.slots:
        enter(profile, slot)


@step
def learn(profile: Profile, z: Floats, means: Floats, memory: float) -> None:
    """`memory` is the most samples that a slot stands for."""
    slot = profile.slot
    for i in range(0, profile.features if profile.slots else 0, LANES):
        values = load(z, i)
        present = finite(values)
        error, plain = values - load(profile.expected, i), values - load(means, i)
        store(load(profile.errors, 0, i) + select(finite(error), error * error, 0.0), profile.errors, 0, i)
        store(load(profile.errors, 1, i) + select(finite(error), plain * plain, 0.0), profile.errors, 1, i)
        count = minimum(load(profile.count, slot, i) + select(present, 1.0, 0.0), memory)
        gain = select(present, 1.0 / count, 0.0)
        offset = select(present, values - load(profile.mean, slot, i), 0.0)
        store(count, profile.count, slot, i)
        store(load(profile.mean, slot, i) + gain * offset, profile.mean, slot, i)
        store((1.0 - gain) * (load(profile.variance, slot, i) + gain * offset * offset), profile.variance, slot, i)


@step
def forget(profile: Profile, j: int) -> None:
    for slot in range(profile.slots):
        profile.count[slot, j] = 0.0
    profile.errors[0, j] = profile.errors[1, j] = profile.pooled[j] = 0.0
    profile.expected[j] = profile.spread[j] = math.nan


@step
def refresh(profile: Profile, variances: Floats, resolution: Floats, seconds: float, keep: float) -> None:
    for i in range(0, profile.features if seconds > SOONEST else 0, LANES):
        left = load(profile.errors, 0, i) / load(profile.errors, 1, i)
        pooled = left * load(variances, i) + load(resolution, i) * load(resolution, i)
        store(if_less(left, HELPS, pooled, 0.0), profile.pooled, i)
        for k in range(2):
            store(keep * load(profile.errors, k, i), profile.errors, k, i)
